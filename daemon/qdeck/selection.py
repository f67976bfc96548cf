"""Which jobs and tasks an action is for: of those that were chosen, exactly the ones that the filter matches."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from qdeck_store.db.job_filters import can_stop_matching, matching, one_of_each_kind
from qdeck_store.db.reader import Reader
from qdeck_store.ranges import count_tasks
from qdeck_store.records import Job
from qdeck_store.states import State

# From some filters to the uids of the rows that were chosen under them.
Selection = dict[tuple[str, ...], list[int]]


class Part(NamedTuple):
    """A chosen row, and what of it matches."""

    row: Job
    # The row itself where it is taken whole; otherwise some tasks of the array that it is.
    jobs: list[Job]
    filters: tuple[str, ...]

    @property
    def is_whole(self) -> bool:
        return self.jobs == [self.row]

    @property
    def is_every_task(self) -> bool:
        return self.is_whole or (
            bool(self.row.tasks) and count_tasks(self.jobs) == sum((self.row.tasks or {}).values())
        )

    @property
    def is_every_failed_task(self) -> bool:
        failed = (self.row.tasks or {}).get(State.FAILED)
        return (
            not self.is_whole
            and count_tasks(self.jobs) == failed
            and all(job.state is State.FAILED for job in self.jobs)
        )


def read_parts(reader: Reader, selection: Selection) -> list[Part]:
    """A part for each row that is still stored, oldest first. No task is in two of them."""
    parts = [part for filters, uids in selection.items() for part in _parts(reader, uids, filters)]
    in_arrays = {job.uid for part in parts if part.row.tasks for job in part.jobs}
    return sorted(
        (part for part in parts if not (part.row.parent_uid and {part.row.uid, part.row.parent_uid} & in_arrays)),
        key=lambda part: part.row.uid,
    )


def _parts(reader: Reader, uids: Collection[int], filters: tuple[str, ...]) -> Iterator[Part]:
    chosen = reader.jobs_by_uid(uids)
    if not filters:
        yield from (Part(row, [row], filters) for row in chosen)
        return
    by_row: dict[int | None, list[Job]] = defaultdict(list)
    for job in matching(reader, uids, filters):
        by_row[job.uid].append(job)
        by_row[job.parent_uid].append(job)
    # Where a task can stop matching, even an array whose tasks all match is named task by task, so each can be spared.
    can_change = can_stop_matching(filters)
    for row in chosen:
        part = Part(row, by_row[row.uid], filters)
        yield part._replace(jobs=[row]) if part.is_every_task and not can_change else part


def read_kinds(reader: Reader, selection: Selection) -> list[Job]:
    """One matching job of each kind, which is enough to tell what can be done to them all."""
    kinds: list[Job] = []
    for filters, uids in selection.items():
        kinds += one_of_each_kind(reader, uids, filters)
    return kinds


def jobs_of(parts: Sequence[Part]) -> list[Job]:
    return [job for part in parts for job in part.jobs]
