"""Job ids. A cluster is `12`, whether it is one job or an array; a process of an array is `12.3`."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from qdeck_backends.htcondor.classads import among
from qdeck_backends.htcondor.handle import handle_of
from qdeck_store.ranges import tasks_in
from qdeck_store.records import Job

# Linux allows 128 KiB for one argument.
_LONGEST_CONSTRAINT = 60_000
_MOST_TERMS = 200


class Selection(NamedTuple):
    constraint: str
    # If not, the constraint takes in other jobs too.
    is_exact: bool


def cluster_of(job_id: str) -> int:
    return int(job_id.partition(".")[0])


def native_id(job: Job) -> str:
    """What HTCondor's tools take for just this job, task or array."""
    if job.parent_id and (job_id := handle_of(job).job_id):
        return job_id if "." in job_id else f"{job_id}.0"
    return job.id if job.parent_id or job.tasks is not None else f"{job.id}.0"


def selection(job_ids: Iterable[str]) -> Selection:
    """One constraint, short enough for a command line, that holds for all these jobs."""
    whole: set[int] = set()
    processes: dict[int, list[int]] = defaultdict(list)
    ranges = []
    for job_id in job_ids:
        cluster, _, process = job_id.partition(".")
        if process.endswith("]") and (tasks := tasks_in(job_id)):
            ranges.append((int(cluster), tasks.numbers))
        elif process:
            processes[int(cluster)].append(int(process))
        else:
            whole.add(int(cluster))
    terms = [among("ClusterId", whole)] if whole or not (processes or ranges) else []
    terms += (f"(ClusterId == {cluster} && {among('ProcId', each)})" for cluster, each in processes.items())
    terms += (
        f"(ClusterId == {cluster} && ProcId >= {run[0]} && ProcId <= {run[-1]}"
        f" && ProcId % {run.step} == {run[0] % run.step})"
        for cluster, run in ranges
    )
    if len(terms) <= _MOST_TERMS and len(exact := " || ".join(terms)) <= _LONGEST_CONSTRAINT:
        return Selection(f"({exact})", True)
    clusters = whole | processes.keys() | {cluster for cluster, _ in ranges}
    if len(listed := among("ClusterId", clusters)) <= _LONGEST_CONSTRAINT:
        return Selection(listed, False)
    return Selection(f"(ClusterId >= {min(clusters)} && ClusterId <= {max(clusters)})", False)
