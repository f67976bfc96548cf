"""What the daemon reads and writes while it divides ranges of tasks."""

from collections.abc import Collection, Mapping, Sequence

from qdeck_store.db import rows
from qdeck_store.db.rows import IN_LIST
from qdeck_store.db.writing.jobs import select
from qdeck_store.db.writing.writer import Transaction
from qdeck_store.ranges import PLACE, labels_of, tasks_in
from qdeck_store.records import JOB_FIELDS, Job


async def of_arrays(db: Transaction, cluster: str, array_ids: Collection[str]) -> list[Job]:
    """The ranges of every array that has had one of these ids."""
    return await select(db, f"task_count NOT NULL AND parent_id {IN_LIST} AND cluster = ?", list(array_ids), cluster)


async def task_ids(db: Transaction, array_uid: int) -> list[str]:
    """The id of each row that the scheduler has in an array."""
    return [
        job_id for (job_id,) in await db.run(f"SELECT id FROM jobs WHERE {rows.scheduler_tasks_of('?1')}", array_uid)
    ]


async def remove_unless_alone(db: Transaction, task: Job) -> bool:
    """Delete a task's row, if its array has another."""
    others = f"SELECT 1 FROM jobs WHERE {rows.scheduler_tasks_of('?1')} AND uid != ?2 LIMIT 1"
    if not await db.run(others, task.array_uid, task.uid):
        return False
    await _remove(db, task)
    return True


async def replace_with_tasks(
    db: Transaction, whole: Job, values: Sequence[tuple[int, Mapping[str, str]] | None]
) -> list[str]:
    """Give each task of a range a row, with its number in a sweep and its parameters. Gives their ids.

    SQLite copies the rest of the range's row, which costs far less than storing a Job for each.
    """
    tasks, labels = tasks_in(whole.id), labels_of(whole)
    assert tasks
    number = f"({tasks.numbers.start} + key * {tasks.numbers.step})"
    own = {
        "uid": "NULL",
        "id": f"?3 || {number}",
        "task_id": f"{labels.start} + key * {labels.step}",
        "task_count": "NULL",
        "task_number": "json_extract(value, '$[0]')",
        "params": "nullif(json_extract(value, '$[1]'), '{}')",
        "stdout": _with_number("stdout", whole.stdout, number),
        "stderr": _with_number("stderr", whole.stderr, number),
    }
    columns = ", ".join(own.get(name, f"jobs.{name}") for name in JOB_FIELDS)
    await db.run(
        f"INSERT INTO jobs ({rows.JOB_COLUMNS}) SELECT {columns} FROM jobs CROSS JOIN json_each(?2) WHERE uid = ?1",
        *(whole.uid, list(values), tasks.prefix),
    )
    await _remove(db, whole)
    return [f"{tasks.prefix}{each}" for each in tasks.numbers]


def _with_number(column: str, path: str | None, number: str) -> str:
    """SQL for a task's own path, given its range's."""
    for stars in set(PLACE.findall(path or "")):
        column = f"replace({column}, '[{stars}]', printf('%0{len(stars)}d', {number}))"
    return column


async def _remove(db: Transaction, task: Job) -> None:
    await db.run("DELETE FROM state_changes WHERE job_uid = ?", task.uid)
    await db.run("DELETE FROM jobs WHERE uid = ?", task.uid)
