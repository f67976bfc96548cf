"""Job ids, array indexes, and the labels that carry qdeck's own facts through a listing.

An array can only be one range that starts above zero. Any other set of indexes is submitted as 1 to N, where task K
stands for the Kth index. A listing shows neither a job's context nor its environment, but it does show the names given
to -hold_jid, and a name that no job has holds nothing back. So the tag and the indexes travel as such names.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from qdeck_store.errors import BadReply, UsageError
from qdeck_store.jobfile.task_ranges import format_tasks, parse_runs, tidied
from qdeck_store.ranges import labelled, numbers_of, task_rows
from qdeck_store.records import Job

MAX_INDEX_TEXT = 20_000

_TAG, _INDEXES = "qdeck.tag.", "qdeck.tasks."
# A job's name has at most 511 characters, and neither `,` nor `:` can be in this list of names.
_LABEL_LENGTH = 400
_ENCODE, _DECODE = str.maketrans(",:", "+_"), str.maketrans("+_", ",:")


class Array(NamedTuple):
    numbers: range
    # The indexes that the numbers stand for, as in `0-3,7`, where they are not the numbers themselves.
    indexes: str | None = None

    @property
    def option(self) -> str:
        return f"{self.numbers[0]}-{self.numbers[-1]}:{self.numbers.step}"


def plan_array(indexes: Sequence[int]) -> Array:
    """How to submit these sorted indexes."""
    numbers = range(indexes[0], indexes[-1] + 1, indexes[1] - indexes[0] if len(indexes) > 1 else 1)
    if indexes[0] > 0 and indexes[-1] < 2**31 and len(numbers) == len(indexes) and list(numbers) == list(indexes):
        return Array(numbers)
    text = format_tasks(indexes)
    if len(text) > MAX_INDEX_TEXT:
        raise UsageError(
            f"array: the list of indexes is longer than {MAX_INDEX_TEXT:,} characters; submit it in parts."
        )
    return Array(range(1, len(indexes) + 1), text)


def labels(tag: str, indexes: str | None) -> list[str]:
    text = (indexes or "").translate(_ENCODE)
    starts = range(0, len(text), _LABEL_LENGTH)
    return [_TAG + tag, *(f"{_INDEXES}{start:05}.{text[start : start + _LABEL_LENGTH]}" for start in starts)]


def read_labels(names: Iterable[str]) -> tuple[str | None, str | None]:
    """The tag and the indexes among the names that a job was told to wait for."""
    ordered = sorted(set(names))
    tag = next((name.removeprefix(_TAG) for name in ordered if name.startswith(_TAG)), None)
    text = "".join(name.rpartition(".")[2] for name in ordered if name.startswith(_INDEXES))
    return tag, text.translate(_DECODE) or None


def task_numbers(text: str) -> list[range]:
    try:
        return tidied(parse_runs(text))
    except UsageError as error:
        raise BadReply(f"Grid Engine listed tasks that can't be read: {error}") from None


@lru_cache(maxsize=64)
def _runs(indexes: str) -> list[range]:
    try:
        return parse_runs(indexes)
    except UsageError:
        # Anybody can give a job such a label.
        return []


def index_of(number: int, indexes: str | None) -> int:
    position = number - 1
    for run in _runs(indexes) if indexes else ():
        if 0 <= position < len(run):
            return run[position]
        position -= len(run)
    return number


def as_tasks(job: Job, numbers: Sequence[range], indexes: str | None = None) -> list[Job]:
    rows = task_rows(f"{job.id}.", *labelled(numbers, _runs(indexes) if indexes else (), 1))
    return [job._replace(parent_id=job.id, id=row.id, task_id=row.task_id, task_count=row.task_count) for row in rows]


def with_indexes(task: Job, indexes: str) -> list[Job]:
    """A task, or a range, that is known only by Grid Engine's numbers."""
    if task.task_count:
        return as_tasks(task._replace(id=task.parent_id), [numbers_of(task)], indexes)
    return [task._replace(task_id=str(index_of(int(task.task_id or 0), indexes)))]


def split_id(job_id: str) -> tuple[str, int | None]:
    """The job's number, and the task's if it is one. For a range, that is its first task's."""
    match = re.fullmatch(r"(\d{1,19})(?:\.(\d{1,10})|\.\[(\d{1,10})-[\d:]+\])?", job_id, re.ASCII)
    if not match:
        raise UsageError(f"{job_id!r} is not the id of a Grid Engine job.")
    return match[1], int(task) if (task := match[2] or match[3]) else None
