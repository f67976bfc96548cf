"""Keeping a scheduler's record that can't be read, or that holds an impossible value, from affecting any other job."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from qdeck_store.errors import BadReply
from qdeck_store.records import UNREAD, Job
from qdeck_store.states import State
from qdeck_store.text.safe import one_line

# What a parser raises when a record is not as it expects.
PARSING_ERRORS = (BadReply, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)

_UNREADABLE = "The scheduler's record of it can't be read:"
# The year 2920. Python's dates end in 9999, and SQLite's integers at 2**63.
_TIMES = (0, 3e10)
_COUNTS = (-(2**40), 2**40)
_AMOUNTS = (-(2**62), 2**62)
_BOUNDS: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("submitted_at", "started_at", "ended_at"), _TIMES),
    **dict.fromkeys(("slots", "nodes", "gpus", "restarts", "exit_code", "other_exit_code", "signal"), _COUNTS),
    **dict.fromkeys(("memory", "peak_memory", "priority", "cpu_time"), _AMOUNTS),
    "time_limit": (-3e10, 3e10),
}
_FIELDS_OF_A_RUN = ("started_at", "ended_at", "exit_code", "signal", "cpu_time", "peak_memory")
_WORDS = {"submitted_at": "time of submission", "started_at": "start", "ended_at": "end"}


def unreadable(job_id: str, error: Exception | str, parent_id: str | None = None, task_id: str | None = None) -> Job:
    """The report of a job whose record gives its id, and nothing else that can be trusted."""
    reason = f"{_UNREADABLE} {one_line(str(error), 200)}"
    return Job(job_id, State.UNKNOWN, reason=reason, parent_id=parent_id, task_id=task_id)


def as_unread_tasks(array: Job, separator: str = ".") -> Job:
    """Such a report of an array, as one of some of its tasks that can't be named."""
    return array._replace(id=f"{array.id}{separator}{UNREAD}", parent_id=array.id, task_id=UNREAD)


def as_recorded(job: Job) -> Job:
    """Such a report, where it comes from accounting. The job's outcome is not known."""
    return job._replace(state=State.ENDED)


def is_unreadable(job: Job) -> bool:
    return job.reason is not None and job.reason.startswith(_UNREADABLE)


def without_impossible_values(jobs: Sequence[Job]) -> Sequence[Job]:
    """Each such value becomes unknown, and its job gets a warning."""
    # Most jobs share most values, so this is far quicker than a check of each job.
    doubted = [
        name
        for name, (low, high) in _BOUNDS.items()
        if not all(_is_within(value, low, high) for value in set(map(attrgetter(name), jobs)))
    ]
    if not doubted and not any(map(attrgetter("earlier_runs"), jobs)):
        return jobs
    return [_mended(job, doubted) for job in jobs]


def _mended(job: Job, doubted: Sequence[str]) -> Job:
    if job.earlier_runs and any(_impossible(run, _FIELDS_OF_A_RUN) for run in job.earlier_runs):
        runs = (run._replace(**_impossible(run, _FIELDS_OF_A_RUN)) for run in job.earlier_runs)
        job = job._replace(earlier_runs=tuple(runs))
    if not (blanks := _impossible(job, doubted)):
        return job
    names = " and ".join(_WORDS.get(name, name.replace("_", " ")) for name in blanks)
    warning = f"The scheduler gave an impossible value for its {names}."
    return job._replace(**blanks, scheduler_warnings=(*(job.scheduler_warnings or ()), warning))


def _impossible(record: object, names: Sequence[str]) -> dict[str, Any]:
    """None under each of these names whose value is out of bounds."""
    return {name: None for name in names if not _is_within(getattr(record, name), *_BOUNDS[name])}


def _is_within(value: object, low: float, high: float) -> bool:
    return value is None or (isinstance(value, (int, float)) and low <= value <= high)
