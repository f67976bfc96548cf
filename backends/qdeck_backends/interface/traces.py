"""Files on the login host that tell of a job's start or end before a poll does."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple, Protocol, runtime_checkable

from qdeck_store.records import Job


class TraceKind(Enum):
    # What qdeck's job script writes.
    RECORD = auto()
    # What the scheduler writes about its jobs.
    EVENTS = auto()
    # The job's output, of which only the appearance tells anything.
    LOG = auto()


class Trace(NamedTuple):
    path: str
    kind: TraceKind


class Sign(NamedTuple):
    """What a trace says of a job's latest run. With no time in it, only the scheduler can say what has happened."""

    started_at: float | None = None
    ended_at: float | None = None
    # Set only if the scheduler is sure to give the job this exit code, and to let it go.
    exit_code: int | None = None
    # Tells apart two signs that have no times.
    step: int = 0


@runtime_checkable
class LeavesTraces(Protocol):
    def trace_of(self, job: Job, *, has_record: bool) -> Trace | None:
        """The file to watch for a live job or task. It does no I/O."""

    def signs_in(self, data: bytes, jobs: Sequence[Job]) -> dict[str, Sign]:
        """By id, what the end of a record or of a log of events says. A job that it says nothing of is left out."""
