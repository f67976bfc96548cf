"""What the daemon reads and writes while it joins parts, packs and attempts into one job."""

from collections.abc import Collection

from qdeck_store.db import rows
from qdeck_store.db.rows import IN_LIST
from qdeck_store.db.writing.jobs import select
from qdeck_store.db.writing.writer import Transaction
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec
from qdeck_store.states import LIVE
from qdeck_store.text.typed_json import from_json


async def specs_to_place(db: Transaction, uids: Collection[int]) -> dict[int, JobSpec]:
    """By uid, the specs of those jobs that are sweeps or parts of another."""
    query = (
        f"SELECT job_uid, spec FROM submissions WHERE job_uid {IN_LIST}"
        " AND (json_type(spec, '$.sweep') = 'object' OR json_extract(spec, '$.part_of'))"
    )
    return {uid: from_json(text, JobSpec) for uid, text in await db.run(query, list(uids))}


async def tags_with_retries(db: Transaction, tags: Collection[str]) -> set[str]:
    query = (
        f"SELECT tag FROM submissions WHERE tag {IN_LIST} AND job_uid NOT NULL AND json_extract(spec, '$.retries') > 0"
    )
    return {tag for (tag,) in await db.run(query, list(tags))}


async def unplaced_tasks(db: Transaction, array_uid: int, *, is_part: bool) -> list[Job]:
    """Those that are still as the scheduler reported them."""
    unplaced = "" if is_part else " AND task_number IS NULL"
    return await select(db, f"parent_uid = ? AND {rows.IN_SCHEDULER}{unplaced} ORDER BY uid", array_uid)


async def shown_tasks(db: Transaction, head_uid: int, labels: Collection[str]) -> dict[str, Job]:
    clause = f"parent_uid = ? AND {rows.TASK_LABEL} {IN_LIST}"
    return {task.task_label or "": task for task in await select(db, clause, head_uid, list(labels))}


async def packed_in(db: Transaction, pack_uids: Collection[int]) -> list[Job]:
    return await select(db, f"pack_uid {IN_LIST} AND replaced_by IS NULL", list(pack_uids))


async def attempts_before(db: Transaction, head_uid: int, uids: Collection[int]) -> dict[int, Job]:
    """By the uid of the row that replaced each."""
    found = await select(db, f"head_uid = ? AND replaced_by {IN_LIST}", head_uid, list(uids))
    return {job.replaced_by or 0: job for job in found}


async def live_parts(db: Transaction, uids: Collection[int]) -> list[Job]:
    return await select(db, f"head_uid {IN_LIST} AND tasks NOT NULL AND state IN {rows.sql_states(LIVE)}", list(uids))


async def change_head(db: Transaction, old_uid: int, new_uid: int) -> None:
    """A plain job's earlier attempts belong to whichever row is listed for it."""
    await db.run("UPDATE jobs SET head_uid = ? WHERE head_uid = ?", new_uid, old_uid)


async def any_task(db: Transaction, array_uid: int) -> Job | None:
    return next(iter(await select(db, f"{rows.scheduler_tasks_of('?1')} ORDER BY uid LIMIT 1", array_uid)), None)


async def packs_among(db: Transaction, uids: Collection[int]) -> list[Job]:
    return [job for job in await select(db, f"uid {IN_LIST} AND head_uid NOT NULL", list(uids)) if job.is_pack]
