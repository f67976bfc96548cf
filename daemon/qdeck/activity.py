"""What a job's processes and GPUs do now, and what they did over its run."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct

from qdeck import offers
from qdeck.refs import as_stored, read_back
from qdeck.session import Session
from qdeck_daemon.rpc.messages import Probe, ReadSamples
from qdeck_store.activity import GpuUse, NodeUse, Sample, sample_of
from qdeck_store.errors import QdeckError, Refused, UsageError
from qdeck_store.profile import Ability
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text.plots import sparkline
from qdeck_store.text.times import iso
from qdeck_store.text.units import format_size

# How often a live view asks, in seconds.
PAUSE = 2
_MOST_KEPT = 300


class Top(Struct, frozen=True, kw_only=True):
    """One sample of a whole job. CPU is in cores, memory in bytes, and a GPU's utilization in percent."""

    ref: str
    """The job's REF."""
    at: str | None
    """When the sample was taken."""
    cpu: float
    """How many cores it keeps busy."""
    memory: int
    """The memory that it uses."""
    gpus: list[GpuUse]
    """Each GPU, with its utilization in percent."""
    nodes: list[NodeUse]
    """The same figures for each node, with its busiest processes."""
    notes: list[str]
    """Sentences on what is missing from the sample."""


def top(session: Session, job: Job) -> Top:
    cluster = session.cluster(job.cluster)
    if job.has_many_tasks:
        task = session.reader.representative_task(job.uid) or job
        raise UsageError(f"{job.ref} is an array; name a task, such as {task.ref}.")
    if cluster.profile.abilities and not offers.can(cluster, Ability.STREAM):
        why = "is read-only in the config" if cluster.read_only else f"({cluster.profile.title}) has no way into a job"
        raise Refused(f"{cluster.name} {why}; `qdeck usage {job.ref}` gives what the scheduler knows.")
    activity = session.client.call(Probe(job.uid))
    return Top(
        ref=job.ref,
        at=iso(activity.at),
        cpu=round(sum(node.cpu for node in activity.nodes), 2),
        memory=sum(node.memory for node in activity.nodes),
        gpus=activity.gpus,
        nodes=activity.nodes,
        notes=activity.notes,
    )


class Watch:
    """The samples of a live view, node by node."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.latest: Top | None = None
        self.by_node: dict[str, list[Sample]] = {}
        # Why the latest look failed, and a sentence once the job no longer runs.
        self.trouble: str | None = None
        self.ending: str | None = None

    def look(self, session: Session) -> None:
        """Only the first look can fail. Later ones wait through an outage."""
        try:
            latest = top(session, self.job)
        except QdeckError as error:
            if self.latest is None:
                raise
            self.trouble = str(error)
            with suppress(QdeckError):
                self.job = read_back(session, self.job)
            if self.job.state is not State.RUNNING:
                self.trouble, self.ending = None, f"{self.job.ref} {self.job.state.predicate}."
            return
        self.job, now = as_stored(session, self.job), time.time()
        self.by_node = {
            node.node: [*self.by_node.get(node.node, [])[-_MOST_KEPT:], sample_of(now, [node])] for node in latest.nodes
        }
        self.latest, self.trouble = latest, None


def recorded(session: Session, task: Job) -> list[Sample]:
    """What qdeck's job script noted each minute, on the job's first node."""
    return session.client.call(ReadSamples(task.uid)) if task.keeps_record and task.started_at else []


class Plot(NamedTuple):
    label: str
    line: str
    figures: str


def plots(samples: Sequence[Sample], slots: int | None, memory: int | None, width: int) -> list[Plot]:
    """Each is scaled to what the job asked for, unless it used more."""
    found = []
    if cores := [each.cpu for each in samples if each.cpu is not None]:
        line = sparkline([each.cpu for each in samples], max(slots or 1, *cores), width)
        found.append(Plot("CPU", line, f"mean {sum(cores) / len(cores):.1f} cores"))
    if sizes := [each.memory for each in samples]:
        found.append(
            Plot("Memory", sparkline(sizes, max(memory or 0, *sizes), width), f"peak {format_size(max(sizes))}")
        )
    if busy := [each.gpu for each in samples if each.gpu is not None]:
        found.append(
            Plot("GPU", sparkline([each.gpu for each in samples], 100, width), f"mean {sum(busy) / len(busy):.0f}%")
        )
    if peak := max((each.gpu_memory or 0 for each in samples), default=0):
        line = sparkline([each.gpu_memory for each in samples], peak, width)
        found.append(Plot("GPU memory", line, f"peak {format_size(peak)}"))
    return found
