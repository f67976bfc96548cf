"""What the daemon reads and writes while it divides ranges of tasks."""

from collections.abc import Collection

from qdeck_store.db import rows
from qdeck_store.db.rows import IN_LIST
from qdeck_store.db.writing.jobs import select
from qdeck_store.db.writing.writer import Transaction
from qdeck_store.records import Job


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
    await db.run("DELETE FROM state_changes WHERE job_uid = ?", task.uid)
    await db.run("DELETE FROM jobs WHERE uid = ?", task.uid)
    return True
