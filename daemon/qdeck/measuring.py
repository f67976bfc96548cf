"""What a job used, against what it asked for."""

from contextlib import suppress
from typing import Any

from msgspec import Struct

from qdeck import activity
from qdeck.job_words import as_flags
from qdeck.refs import read_back
from qdeck.session import Session
from qdeck_store.activity import Sample
from qdeck_store.answers import Usage
from qdeck_store.db.parts import tasks_in_pack
from qdeck_store.errors import QdeckError, Refused
from qdeck_store.insight.sizing import Sizing, hungriest_task, longest_run, sizing
from qdeck_store.records import Job
from qdeck_store.spec import Resize, given
from qdeck_store.text.safe import printable
from qdeck_store.text.units import plural

_PLOT_WIDTH = 48


class UsageReport(Struct, frozen=True, kw_only=True):
    """As text, it is what `qdeck usage` prints."""

    ref: str
    """The job's REF. For an array, it is that of the task that used the most."""
    slots: int | None
    """Its slots."""
    cpu_time: float | None
    """The CPU time that it used."""
    cpu_efficiency: float | None
    """The share of its slots that it kept busy, where 1 is all of them."""
    memory: int | None
    """The memory that it asked for."""
    peak_memory: int | None
    """The most memory that it used."""
    time_limit: int | None
    """Its time limit."""
    elapsed: float | None
    """How long it ran."""
    warnings: list[str]
    """Sentences on what it wasted or nearly ran out of."""
    suggested: dict[str, int]
    """What to ask for next time, by job-file key."""
    attempts: int | None
    """How many times it has started."""
    samples: list[Sample]
    """One sample for each minute, from the job's first node. Here `at` is in seconds since 1970."""

    def __str__(self) -> str:
        size = Sizing(**{name: getattr(self, name) for name in Sizing._fields})
        lines = [f"{label:<12}{text}" for label, text in [("Job", self.ref), *size.lines()]] + self.warnings
        if self.suggested:
            lines.append(f"Next time, ask for {as_flags(Resize(**self.suggested))}")
        if plots := activity.plots(self.samples, self.slots, self.memory, _PLOT_WIDTH):
            lines += ["", "Over its run:", *(f"{each.label:<12}{each.line}  {each.figures}" for each in plots)]
        return "\n".join(map(printable, lines))


def measure(session: Session, task: Job) -> Usage:
    """What the latest run of a plain job or a task has used. The daemon asks the cluster only if it must."""
    from qdeck_daemon.rpc.messages import MeasureUsage

    return session.client.call(MeasureUsage(task.uid, session.is_unasked))


def usage(session: Session, job: Job) -> UsageReport:
    job = read_back(session, job)
    if job.started_at is None and not job.runs:
        raise Refused(f"{job.ref} {job.state.predicate}, and has not run.")
    reader = session.reader
    task = hungriest_task(reader, job)
    size = sizing(task, measure(session, task), reader.now(job.cluster), longest_run(reader, job))
    facts: dict[str, Any] = size._asdict()
    facts |= {"warnings": list(size.warnings), "suggested": given(size.suggested)}
    ref = task.ref
    if task.is_pack and (packed := tasks_in_pack(reader, task.uid)):
        ref = packed[0].ref
        facts["warnings"].insert(0, f"These figures are for its whole pack, of {plural(len(packed), 'task')}.")
    samples = []
    with suppress(QdeckError):
        samples = activity.recorded(session, task)
    return UsageReport(ref=ref, samples=samples, **facts)
