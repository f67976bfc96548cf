"""Waiting tasks that squeue lists in their array's range though they are in another state, such as held.

It then gives the range's own reason, followed by the others' with commas. 24.11 has no option to list them apart.
"""

import re
from collections.abc import Sequence

from qdeck_backends.slurm import values
from qdeck_backends.slurm.commands import Tools, slurm
from qdeck_backends.slurm.states import JobReport, job_state
from qdeck_store.ranges import IdSet
from qdeck_store.records import Job
from qdeck_store.text.safe import decode

_MOST_ARRAYS = 20
_BETWEEN_REASONS = re.compile(r",(?=[A-Za-z])")
_TASK = re.compile(
    r"^JobId=(\d+) ArrayJobId=(\d+) ArrayTaskId=(\d+) .* JobState=PENDING Reason=(\S+) Dependency=", re.MULTILINE
)


def is_merged(reason: str) -> bool:
    return "," in reason and len({job_state("PENDING", each) for each in _BETWEEN_REASONS.split(reason)}) > 1


async def told_apart(tools: Tools, reports: Sequence[JobReport], user: str | None) -> Sequence[JobReport]:
    """scontrol shows such tasks on their own. It is asked only about the user's, and others' count as their range."""
    merged = [report.job for report in reports if _is_in_merged_range(report.job)]
    if not merged:
        return reports
    own = list(dict.fromkeys(job.parent_id or "" for job in merged if job.user == user))[:_MOST_ARRAYS]
    results = await tools.run_all([slurm("scontrol", "--oneliner", "show", "job", each) for each in own])
    # An array that has left meanwhile is an error, and has no tasks to show.
    shown = (match for each in results for match in _TASK.findall(decode(each.stdout)))
    facts = {f"{array}_{task}": (raw_id, reason) for raw_id, array, task, reason in shown}
    apart = IdSet(facts)
    found = []
    for report in reports:
        if not _is_in_merged_range(job := report.job):
            found.append(report)
            continue
        for row in apart.cut(job) if job.task_count else [job]:
            raw_id, reason = facts.get(row.id) or (None, _BETWEEN_REASONS.split(job.reason or "")[0])
            row = row._replace(state=job_state("PENDING", reason), reason=values.text(reason), extra=raw_id)
            found.append(report._replace(job=row))
    return found


def _is_in_merged_range(job: Job) -> bool:
    return job.native_state == "PENDING" and bool(job.parent_id) and not job.extra and is_merged(job.reason or "")
