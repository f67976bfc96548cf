"""What a job's record, or the appearance of its log, tells while the job is still in the queue."""

import posixpath
from collections.abc import Sequence

from qdeck_backends.interface.traces import Sign, Trace, TraceKind
from qdeck_backends.jobscript.record import parse_record, record_name
from qdeck_store.records import Job


def record_or_log(job: Job, *, has_record: bool) -> Trace | None:
    if has_record and job.tag and job.workdir:
        return Trace(posixpath.join(job.workdir, record_name(job.tag, job.task_id)), TraceKind.RECORD)
    return Trace(job.stdout, TraceKind.LOG) if job.stdout and job.state.is_waiting else None


def signs_in_record(data: bytes, jobs: Sequence[Job]) -> dict[str, Sign]:
    runs = parse_record(data).runs
    if not runs:
        return {}
    run, signs = runs[-1], {}
    for job in jobs:
        if len(runs) > 1 or job.restarts or any(each.interruption for each in job.earlier_runs or ()):
            # Nothing in the record says whether its last run is the scheduler's last. So the sign only changes
            # with each start and each end.
            signs[job.id] = Sign(step=2 * len(runs) + bool(run.ended_at))
        elif run.started_at or run.ended_at:
            ending = f"\nexit {run.exit_code}\nfinal {job.id}\nend ".encode(errors="replace")
            is_final = run.ended_at and ending in data
            signs[job.id] = Sign(run.started_at, run.ended_at, run.exit_code if is_final else None)
    return signs
