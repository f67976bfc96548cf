"""A few words on a job, for tables, questions and messages."""

from typing import TYPE_CHECKING

from qdeck_store.insight.failures import failure_sentence
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text.units import exact_duration, exact_size

if TYPE_CHECKING:
    from qdeck_store.answers import Rank
    from qdeck_store.spec import Resize


def state_note(job: Job) -> str | None:
    """The most telling thing about a job's state."""
    if job.tasks and job.has_many_tasks:
        # An array that may have unseen tasks is in a state of its own, and says why.
        return task_counts(job) if job.state in job.tasks else f"{task_counts(job)}. {job.reason}"
    if job.task_count:
        return ": ".join(filter(None, [f"{job.task_count:,} tasks", job.reason]))
    return failure_sentence(job) if job.state is State.FAILED else job.reason


def task_counts(job: Job) -> str | None:
    counts = job.tasks or ({job.state: job.task_count} if job.task_count else {})
    return ", ".join(f"{count:,} {state}" for state, count in counts.items()) or None


def as_typed(sizes: "Resize") -> dict[str, str]:
    """The sizes that are given, as they would be typed."""
    # Imported here to spare `qdeck jobs` its cost.
    from qdeck_store.spec import given

    writers = {"memory": exact_size, "time": exact_duration}
    return {name: writers[name](value) if name in writers else str(value) for name, value in given(sizes).items()}


def as_flags(sizes: "Resize") -> str:
    return " ".join(f"--{name} {value}" for name, value in as_typed(sizes).items())


def gpu_request(job: Job) -> str | None:
    return f"{job.gpus} {job.gpu_type or ''}".strip() if job.gpus else None


def rank_words(rank: "Rank") -> str:
    sentences = []
    if rank.priority is not None:
        parts = ", ".join(f"{name} {_figure(amount)}" for name, amount in rank.parts.items())
        sentences.append(f"Its priority is {_figure(rank.priority)}{f' ({parts})' if parts else ''}.")
    if rank.place:
        among = "of your own waiting jobs" if rank.is_among_own else "in line"
        sentences.append(f"It is number {rank.place:,} of {rank.waiting:,} {among}.")
    return " ".join(sentences)


def _figure(amount: float) -> str:
    return f"{amount:,.5f}".rstrip("0").removesuffix(".")
