"""Writing what was copied, and what must be known of a job after its history has gone."""

import asyncio
from collections.abc import Mapping

from qdeck_store.db.manifests import ABOVE_OR_BELOW
from qdeck_store.db.rows import IN_LIST
from qdeck_store.db.writing.writer import Transaction
from qdeck_store.manifests import OLD_JOB_FIELDS, Copy, Manifest, add_copy, pack, unpack_copies
from qdeck_store.text.safe import storable


async def save_manifest(db: Transaction, cluster: str, tag: str, manifest: Manifest, sent_at: float | None) -> None:
    """`sent_at` is by the storage's clock."""
    data = await asyncio.to_thread(pack, [manifest.files, manifest.inputs, manifest.inputs_digest])
    query = "REPLACE INTO manifests (tag, cluster, folder, is_own_folder, since, sent_at, files)"
    values = (tag, cluster, manifest.folder, manifest.is_own_folder, manifest.since, sent_at, data)
    await db.run(f"{query} VALUES (?, ?, ?, ?, ?, ?, ?)", *values)


async def add_copies(db: Transaction, cluster: str, folder: str, made: Mapping[str, Copy]) -> None:
    found = await db.run("SELECT files FROM copies WHERE cluster = ? AND folder = ?", cluster, folder)

    def merged() -> bytes:
        copies = unpack_copies(found[0][0]) if found else {}
        for name, copy in made.items():
            add_copy(copies, name, copy)
        return pack(copies)

    data = await asyncio.to_thread(merged)
    await db.run("REPLACE INTO copies (cluster, folder, files) VALUES (?, ?, ?)", cluster, folder, data)


async def forget_copies(db: Transaction, cluster: str, removed: str) -> None:
    """What was fetched from there is now the only copy, so no later file of the same name may replace it."""
    start = f"{storable(removed).rstrip('/')}/"

    def without_removed(folder: str, data: bytes) -> bytes:
        copies = unpack_copies(data)
        return pack({name: own for name, own in copies.items() if not f"{folder}/{name}/".startswith(start)})

    query = f"SELECT folder, files FROM copies WHERE cluster = ?1 AND {ABOVE_OR_BELOW}"
    for folder, data in await db.run(query, cluster, start):
        rest = await asyncio.to_thread(without_removed, folder.rstrip("/"), data)
        await db.run("UPDATE copies SET files = ? WHERE cluster = ? AND folder = ?", rest, cluster, folder)


async def keep_folders(db: Transaction, uids: list[int]) -> None:
    """Note where the user's own, among these jobs, have their files."""
    columns = ", ".join(OLD_JOB_FIELDS)
    owner = "(SELECT json_extract(profile, '$.user') FROM clusters WHERE clusters.name = cluster)"
    await db.run(
        f"REPLACE INTO old_jobs ({columns}) SELECT {columns} FROM jobs WHERE uid {IN_LIST}"
        f" AND workdir NOT NULL AND (tag NOT NULL OR coalesce(user = {owner}, 1))",
        uids,
    )
