"""Rows that stand for many tasks of an array, at a cost that doesn't grow with their number.

Such a row has evenly spaced tasks. Its id is `7_[5-900]` or `7.[1-99:2]`, where theirs are `7_5` and `7.1`. Its
`task_id` has their own task ids in the same order, and its log paths have a `place_for_number`.
"""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from qdeck_store.errors import Refused
from qdeck_store.jobfile.task_ranges import format_run, overlap, parse_runs, without
from qdeck_store.records import Job
from qdeck_store.states import State

# A scheduler's list of up to this many tasks gives each a row of its own.
MOST_LISTED_SINGLY = 2000
# The most tasks of ranges that one restart may name, as each then needs a row for its earlier attempt.
MOST_MADE_SINGLE = 50_000

_TASK_ID = re.compile(r"(.+[_./])(?:(0|[1-9]\d{0,9})|\[(\d{1,10})-(\d{1,10})(?::([1-9]\d{0,9}))?\])", re.ASCII)
PLACE = re.compile(r"\[(\*+)\]")


class Tasks(NamedTuple):
    """What the ids of some tasks start with, and the numbers that they end in."""

    prefix: str
    numbers: range

    @property
    def id(self) -> str:
        if len(self.numbers) == 1:
            return f"{self.prefix}{self.numbers[0]}"
        return f"{self.prefix}[{format_run(self.numbers)}]"


class TaskRow(NamedTuple):
    """The fields that tell one row of an array from another."""

    id: str
    task_id: str | None
    task_count: int | None = None


def tasks_in(job_id: str) -> Tasks | None:
    """None unless it is spelt as the id of a task or a range is."""
    if not (match := _TASK_ID.fullmatch(job_id)):
        return None
    prefix, number, first, last, step = match.groups()
    numbers = range(int(number or first), int(number or last) + 1, int(step or 1))
    return Tasks(prefix, numbers) if numbers else None


def place_for_number(digits: int = 1) -> str:
    """Stands in a range's path for the number in each task's id, padded with zeros to this many digits."""
    return f"[{'*' * digits}]"


def task_rows(prefix: str, runs: Sequence[range], labels: Sequence[range] | None = None) -> Iterator[TaskRow]:
    """The rows for a scheduler's list of tasks. `labels` has each run's task ids, where they aren't its numbers."""
    are_few = sum(map(len, runs)) <= MOST_LISTED_SINGLY
    for numbers, own in zip(runs, labels or runs, strict=True):
        if are_few or len(numbers) == 1:
            yield from (TaskRow(f"{prefix}{number}", str(label)) for number, label in zip(numbers, own, strict=True))
        else:
            yield TaskRow(Tasks(prefix, numbers).id, format_run(own), len(numbers))


def labelled(runs: Iterable[range], labels: Sequence[range], first: int) -> tuple[list[range], list[range]]:
    """Arguments for `task_rows`, where the numbers from `first` on stand for these labels in turn."""
    pairs: list[tuple[range, range]] = []
    for run in runs:
        start = first
        for own in labels:
            if start <= run[-1] and (shared := overlap(run, range(start, start + len(own)))):
                pairs.append((shared, own[shared[0] - start : shared[-1] - start + 1 : shared.step]))
            start += len(own)
        pairs += [(rest, rest) for rest in without(run, [range(first, start)])]
    return [numbers for numbers, _ in pairs], [own for _, own in pairs]


def labels_of(job: Job) -> range:
    """The task ids in a range's row."""
    return parse_runs(job.task_id)[0] if job.task_id else numbers_of(job)


def numbers_of(job: Job) -> range:
    """The numbers in the ids of a row's tasks."""
    tasks = tasks_in(job.id)
    return tasks.numbers if tasks else range(0)


def piece(job: Job, numbers: range) -> Job:
    """The row for some of a range's tasks."""
    whole = tasks_in(job.id)
    if whole is None or numbers == whole.numbers:
        return job
    first, last = whole.numbers.index(numbers[0]), whole.numbers.index(numbers[-1])
    stride = (last - first) // (len(numbers) - 1) if len(numbers) > 1 else 1
    task_id = job.task_id and format_run(labels_of(job)[first : last + 1 : stride])
    named = job._replace(id=whole._replace(numbers=numbers).id, task_id=task_id, task_count=len(numbers))
    return named if len(numbers) > 1 else _as_one_task(named, numbers[0])


def _as_one_task(job: Job, number: int) -> Job:
    def filled(path: str | None) -> str | None:
        return path and PLACE.sub(lambda place: str(number).zfill(len(place[1])), path)

    return job._replace(task_count=None, stdout=filled(job.stdout), stderr=filled(job.stderr))


def first_task(job: Job) -> Job:
    """For asking a scheduler about a range. Any other job is given as it is."""
    return piece(job, numbers_of(job)[:1]) if job.task_count else job


def each_task(jobs: Iterable[Job]) -> Iterator[Job]:
    """These jobs, with each range's tasks in its place. Those have no row in the store, and so the uid 0."""
    for job in jobs:
        if not (job.task_count and (tasks := tasks_in(job.id))):
            yield job
            continue
        for number, label in zip(tasks.numbers, labels_of(job), strict=True):
            yield _as_one_task(job._replace(uid=0, id=f"{tasks.prefix}{number}", task_id=str(label)), number)


def count_tasks(jobs: Iterable[Job]) -> int:
    return sum(job.task_count or 1 for job in jobs)


def refuse_too_many_rows(jobs: Iterable[Job]) -> None:
    """Before each task of these ranges is given a row."""
    if (count := sum(job.task_count or 0 for job in jobs)) > MOST_MADE_SINGLE:
        raise Refused(f"That is {count:,} tasks; name at most {MOST_MADE_SINGLE:,} at a time, or the whole array.")


def count_by_state(jobs: Iterable[Job]) -> dict[str, int]:
    """As an array's `tasks` has them."""
    counts: Counter[State] = Counter()
    for job in jobs:
        counts[job.state] += job.task_count or 1
    return {str(state): counts[state] for state in State if state in counts}


class IdSet:
    """Ids of jobs, tasks and ranges, which can be asked what they have in common with another."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._ids = set(ids)
        self._has_ranges = any(each.endswith("]") for each in self._ids)
        # By prefix: the runs in order, their starts, and the highest number so far. Made when first needed.
        self._sorted: dict[str, tuple[list[range], list[int], list[int]]] | None = None

    def shared(self, job_id: str) -> list[range]:
        """The numbers of those of its tasks that are among these."""
        if (tasks := tasks_in(job_id)) is None:
            return []
        return [numbers for run in self._near(tasks) if (numbers := overlap(run, tasks.numbers))][::-1]

    def _near(self, tasks: Tasks) -> Iterator[range]:
        """The runs that may have some of these tasks, from the last to the first."""
        runs, starts, reach = self._by_prefix().get(tasks.prefix, ([], [], []))
        at = bisect_right(starts, tasks.numbers[-1]) - 1
        while at >= 0 and reach[at] >= tasks.numbers[0]:
            yield runs[at]
            at -= 1

    def meets(self, job_id: str) -> bool:
        """Whether it, or some task of it, is among these."""
        if job_id in self._ids:
            return True
        if job_id.endswith("]"):
            return bool(self.shared(job_id))
        task = tasks_in(job_id) if self._has_ranges else None
        return task is not None and any(task.numbers[0] in run for run in self._near(task))

    def covers(self, job_id: str) -> bool:
        """Whether all of it is."""
        if job_id in self._ids:
            return True
        if not job_id.endswith("]"):
            return self.meets(job_id)
        tasks = tasks_in(job_id)
        return tasks is not None and not without(tasks.numbers, self.shared(job_id))

    def within(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """As much of these jobs as the ids name. An array's id names all its tasks."""
        for job in jobs:
            if job.id in self._ids or job.parent_id in self._ids:
                yield job
            elif job.task_count:
                yield from (piece(job, numbers) for numbers in self._without_repeats(job))
            elif job.parent_id and (self.meets(job.id) or (job.is_unread and job.id[:-1] in self._by_prefix())):
                yield job

    def outside(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """As much of these jobs and tasks as is not among the ids."""
        for job in jobs:
            if job.task_count:
                yield from (piece(job, numbers) for numbers in without(numbers_of(job), self.shared(job.id)))
            elif not self.meets(job.id):
                yield job

    def cut(self, job: Job) -> list[Job]:
        """A range as rows of which each is wholly within one of the ids, or outside them all."""
        shared = self._without_repeats(job)
        runs = sorted([*shared, *without(numbers_of(job), shared)], key=lambda run: run[0])
        return [piece(job, numbers) for numbers in runs]

    def _without_repeats(self, job: Job) -> list[range]:
        """Where ids overlap, the tasks that they share are set apart from the rest of each."""
        done: list[range] = []
        last: list[range] = []
        for run in sorted(self.shared(job.id), key=lambda run: run[0]):
            done += [each for each in last if each[-1] < run[0]]
            last = [each for each in last if each[-1] >= run[0]]
            both = [shared for each in last if (shared := overlap(each, run))]
            last = [*(rest for each in last for rest in without(each, [run])), *both, *without(run, both)]
        return done + last

    def _by_prefix(self) -> dict[str, tuple[list[range], list[int], list[int]]]:
        if self._sorted is None:
            grouped = defaultdict(list)
            for tasks in filter(None, map(tasks_in, self._ids)):
                grouped[tasks.prefix].append(tasks.numbers)
            self._sorted = {}
            for prefix, runs in grouped.items():
                runs.sort(key=lambda run: (run[0], run[-1], run.step))
                self._sorted[prefix] = runs, [run[0] for run in runs], list(accumulate((run[-1] for run in runs), max))
        return self._sorted


class JobsById:
    """Finds a job by its id, or the piece of a range that has that id."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self.rows = {job.id: job for job in jobs}
        self._ranges = [(tasks, job) for job in self.rows.values() if job.task_count and (tasks := tasks_in(job.id))]

    def get(self, job_id: str) -> Job | None:
        if job_id in self.rows or not (self._ranges and (task := tasks_in(job_id))):
            return self.rows.get(job_id)
        for tasks, job in self._ranges:
            if tasks.prefix == task.prefix and overlap(tasks.numbers, task.numbers) == task.numbers:
                return piece(job, task.numbers)
        return None


def laid_over(below: Iterable[Job], above: Sequence[Job]) -> list[Job]:
    """The jobs of both, each once: as `above` has it, if it does."""
    return [*IdSet(job.id for job in above).outside(below), *above]
