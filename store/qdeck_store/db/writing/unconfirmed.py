"""Keeping track of the jobs that their own files have ended, until the scheduler has had its say."""

from collections.abc import Collection

from qdeck_store.db.watching import IS_UNCONFIRMED, KEY, UNCONFIRMED
from qdeck_store.db.writing.writer import Transaction


async def add(db: Transaction, uids: Collection[int]) -> None:
    await db.run_many("REPLACE INTO meta VALUES (?, ?)", [(f"{KEY}{uid}", uid) for uid in uids])


async def ids(db: Transaction, cluster: str) -> set[str]:
    found = await db.run(f"SELECT id FROM jobs WHERE {IS_UNCONFIRMED} AND +cluster = ?2", UNCONFIRMED, cluster)
    return {job_id for (job_id,) in found}


async def drop_confirmed(db: Transaction) -> None:
    is_still = "SELECT 1 FROM jobs WHERE uid = CAST(meta.value AS INTEGER) AND native_state = ?"
    await db.run(f"DELETE FROM meta WHERE key GLOB '{KEY}*' AND NOT EXISTS ({is_still})", UNCONFIRMED)
