"""Job ids: `7`, an array's `7_3` and `7_[1-99:2%3]`, and a heterogeneous job's `7+1`."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from qdeck_backends.transport.base import batches
from qdeck_store.bad_records import as_unread_tasks, unreadable
from qdeck_store.errors import BadReply, UsageError
from qdeck_store.jobfile.task_ranges import format_run, parse_runs, tidied
from qdeck_store.ranges import task_rows, tasks_in
from qdeck_store.records import Job

_ID = re.compile(r"(\d+)(?:[_+](\d+)|_\[([\d,:-]*)(?:%\d+)?\])?", re.ASCII)
_RUNS_IN_A_WORD = 20


class JobId(NamedTuple):
    id: str
    parent_id: str | None = None
    task_id: str | None = None
    task_count: int | None = None


def expand(text: str) -> list[JobId]:
    """The rows that an id stands for. The parts of a heterogeneous job count as its tasks."""
    if text.isdigit() and text.isascii():
        return [JobId(text)]
    match = _ID.fullmatch(text)
    if not match:
        raise BadReply(f"{text[:60]!r} is not a Slurm job id.")
    parent, task, runs = match.groups()
    if runs is None:
        return [JobId(text, parent, task) if task else JobId(text)]
    try:
        rows = task_rows(f"{parent}_", tidied(parse_runs(runs))) if runs else ()
    except UsageError as error:
        raise BadReply(f"The tasks of array {parent}: {error}") from None
    return [JobId(row.id, parent, row.task_id, row.task_count) for row in rows]


def unreadable_jobs(text: str, error: Exception) -> list[Job]:
    """The reports for a record with this id that can't be read. Without even a job's number, the reply is in doubt."""
    with suppress(BadReply):
        return [unreadable(each.id, error)._replace(**each._asdict()) for each in expand(text)]
    if array := re.match(r"(\d+)_", text, re.ASCII):
        return [as_unread_tasks(unreadable(array[1], error), "_")]
    raise BadReply(str(error))


def whole_part(text: str) -> str:
    """sacct 20.11 cuts a long list of tasks short. This gives those that it named in full."""
    array, is_list, tasks = text.partition("_[")
    return f"{array}_[{tasks.rpartition(',')[0]}]" if is_list and not tasks.endswith("]") else text


def compress(ids: Iterable[str], longest_run: int = 2**32) -> list[str]:
    """The same jobs in few words: the controller handles a range of tasks in one request."""
    words, by_prefix = [], defaultdict(list)
    for each in ids:
        if tasks := tasks_in(each):
            by_prefix[tasks.prefix].append(tasks.numbers)
        else:
            words.append(each)
    for prefix, runs in by_prefix.items():
        words += (f"{prefix}[{','.join(some)}]" for some in batches(_without_steps(runs, longest_run), _RUNS_IN_A_WORD))
    return words


def _without_steps(runs: Iterable[range], longest: int) -> list[str]:
    """scancel and scontrol don't read steps."""
    spans = sorted(
        span for run in runs for span in ([(run[0], run[-1])] if run.step == 1 else zip(run, run, strict=True))
    )
    joined: list[list[int]] = []
    for first, last in spans:
        if joined and first <= joined[-1][1] + 1:
            joined[-1][1] = max(joined[-1][1], last)
        else:
            joined.append([first, last])
    return [
        format_run(range(start, min(start + longest, last + 1)))
        for first, last in joined
        for start in range(first, last + 1, longest)
    ]


def job_number(job_id: str) -> str:
    """The number of the whole job, from its own id or that of a task, a range or a part."""
    return job_id.partition("_")[0].partition("+")[0]


def raw_id(job: Job) -> str:
    """The plain number that srun and sstat need. A task that has started keeps it in `extra`."""
    return job.extra or job.id
