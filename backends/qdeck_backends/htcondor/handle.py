"""What is needed about a job after it has left the queue. It travels in `Job.extra`."""

from functools import lru_cache

import msgspec

from qdeck_store.records import Job
from qdeck_store.text.typed_json import from_json, to_json

# Stores of the first release hold only this word.
_OWN_LIMIT = "own-limit"


class Handle(msgspec.Struct, frozen=True, omit_defaults=True):
    # Whether the job is ended by qdeck's own periodic_remove, which reads QdeckTimeLimit.
    has_own_limit: bool = False
    # Whether it stops itself ahead of that limit.
    is_staged: bool = False
    event_log: str | None = None
    # How many processes its cluster has. None for a rerun, some of whose processes are no jobs.
    processes: int | None = None
    # Which of a description's queue statements made it, counting from 1.
    statement: int | None = None
    # The ad's AllowedExecuteDuration, where that stands beside qdeck's own limit.
    other_limit: int | None = None
    # The description's success_exit_code, which no event log has.
    success_code: int = 0
    # Whether it is DAGMan. Of a node: the cluster of its DAGMan, its name, and its parents' with commas between.
    is_dagman: bool = False
    dag: int | None = None
    node: str | None = None
    parents: str | None = None
    # Of a DAG's task, whose id is qdeck's own: the id that it would have as an ordinary job.
    job_id: str | None = None


@lru_cache(maxsize=256)
def to_extra(handle: Handle) -> str | None:
    return None if handle == Handle() else to_json(handle)


def handle_of(job: Job) -> Handle:
    if job.extra == _OWN_LIMIT:
        return Handle(has_own_limit=True)
    return from_json(job.extra, Handle) if job.extra else Handle()
