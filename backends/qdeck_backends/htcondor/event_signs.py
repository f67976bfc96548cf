"""What an event log tells of jobs that are still in the queue. It says "terminated" only once their files are back."""

import re
from collections.abc import Sequence

from qdeck_backends.htcondor.dag_nodes import is_of_a_dag
from qdeck_backends.htcondor.handle import handle_of
from qdeck_backends.htcondor.jobs import UNMADE
from qdeck_backends.interface.traces import Sign, Trace, TraceKind
from qdeck_store.records import Job

_EVENT = re.compile(
    rb"^(\d{3}) \((\d{1,12})\.(\d{1,12})\.\d+\) [\d/-]+[ T]\d\d:(\d\d):(\d\d).*\n((?:[ \t].*\n|\n)*)\.\.\.$",
    re.MULTILINE,
)
_EXIT = re.compile(rb"\s*\(1\) Normal termination \(return value (\d{1,3})\)")
_SUBMITTED, _EXECUTING, _TERMINATED = 0, 1, 5
# It could not be run, was evicted, lost its shadow, was removed or held, or could not be reconnected to.
_INTERRUPTED = (2, 4, 7, 9, 12, 24)
# A log names no time zone, but all zones are a multiple of this apart.
_ZONE_STEP = 900
_CLOCK_SLACK = 10


def event_log_of(job: Job) -> Trace | None:
    """DAGMan has the last word on a node. A process that is not made yet may be taken for an older job in its log."""
    path = handle_of(job).event_log
    if not path or is_of_a_dag(job) or (job.native_state == UNMADE and not path.endswith(f"/{job.tag}.log")):
        return None
    return Trace(path, TraceKind.EVENTS)


def signs_in_events(data: bytes, jobs: Sequence[Job], now: float) -> dict[str, Sign]:
    """A submit begins an id's story afresh, so an older job with that id counts for nothing."""
    ids = {job.id if job.parent_id else f"{job.id}.0": job.id for job in jobs}
    # A sign's exit code is read in the usual way, so the schedd must judge a job that has its own code for success.
    unusual = {job.id for job in jobs if handle_of(job).success_code}
    signs: dict[str, Sign] = {}
    for code, cluster, process, minute, second, body in _EVENT.findall(data):
        if (job_id := ids.get(f"{int(cluster)}.{int(process)}")) is None:
            continue
        event, at = int(code), _latest_time(int(minute) * 60 + int(second), now)
        if event == _SUBMITTED:
            signs.pop(job_id, None)
        elif event == _EXECUTING:
            signs[job_id] = Sign(started_at=at)
        elif event == _TERMINATED:
            exited = None if job_id in unusual else _EXIT.match(body)
            signs[job_id] = Sign(signs.get(job_id, Sign()).started_at, at, int(exited[1]) if exited else None)
        elif event in _INTERRUPTED:
            signs[job_id] = Sign(step=at)
    return signs


def _latest_time(into_the_hour: int, now: float) -> int:
    """Right for an event of the last quarter of an hour. A poll has seen any older one."""
    latest = int(now) + _CLOCK_SLACK
    return latest - (latest - into_the_hour) % _ZONE_STEP
