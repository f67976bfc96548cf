"""Writing clusters, and their nodes, pools and scratch."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from qdeck_store.config.loading import ClusterConfig
from qdeck_store.db import rows
from qdeck_store.db.rows import IN_LIST
from qdeck_store.db.writing.writer import Transaction
from qdeck_store.profile import Profile
from qdeck_store.records import Node, Pool, Scratch
from qdeck_store.states import LIVE, Health
from qdeck_store.text.typed_json import to_json

UNWATCHED = "qdeck stopped watching its cluster before it ended."

SAMPLE_INTERVAL = 300
SAMPLE_LIFETIME = 7 * 86400
# Meta keys are TOPIC:CLUSTER, but for this topic, which is followed by an event.
_OTHER_TOPIC = "alerted"


class AccountingMarks(NamedTuple):
    """How far a cluster's accounting has been read; the schema describes each."""

    watched_since: float | None
    accounted_until: float | None
    unread_since: float | None


async def register(db: Transaction, config: ClusterConfig, profile: Profile) -> None:
    """Enter a cluster whose polling is about to start. What is stored about it stays, as stale until polled."""
    await db.run(
        "INSERT INTO clusters (name, scheduler, host, read_only, profile, position, configured, is_default, health)"
        " VALUES (?, ?, ?, ?, ?, 0, 1, 0, ?) ON CONFLICT DO UPDATE SET scheduler = excluded.scheduler,"
        " host = excluded.host, read_only = excluded.read_only, configured = 1, health = excluded.health, error = NULL,"
        " profile = iif((scheduler, read_only) = (excluded.scheduler, excluded.read_only), profile, excluded.profile)",
        config.name,
        config.scheduler,
        config.host,
        config.read_only,
        to_json(profile),
        Health.CONNECTING,
    )
    await db.run(
        f"UPDATE jobs SET archived = 0 WHERE {rows.ARCHIVED} AND {rows.END_TIME} IS NULL AND cluster = ?", config.name
    )
    if config.scratch:
        await db.run(f"DELETE FROM scratch WHERE cluster = ? AND path NOT {IN_LIST}", config.name, list(config.scratch))


async def arrange(db: Transaction, names: list[str], default: str | None) -> None:
    """Put these clusters in order, and retire the others. Their jobs stay in the history."""
    order = [(position, name == default, name) for position, name in enumerate(names)]
    await db.run_many("UPDATE clusters SET position = ?, is_default = ? WHERE name = ?", order)
    for (name,) in await db.run(f"SELECT name FROM clusters WHERE name NOT {IN_LIST}", names):
        await retire(db, name)


async def retire(db: Transaction, name: str) -> None:
    """Its live jobs are `unknown` from here on. They have no time of ending, by which `register` finds them again."""
    live = f"state IN {rows.sql_states(LIVE)}"
    await update(db, name, configured=False)
    await db.run(
        f"UPDATE jobs SET archived = 1, left_at = iif({live}, NULL, left_at) WHERE {rows.ON_BOARD} AND cluster = ?",
        name,
    )
    unended = f"{rows.ARCHIVED} AND {rows.END_TIME} IS NULL AND cluster = ?1"
    unwatched = f"SELECT uid FROM jobs WHERE {unended} AND state != 'unknown'"
    await db.run(
        "UPDATE jobs SET state = 'unknown', native_state = NULL, reason = ?2"
        f" WHERE {live} AND (uid IN ({unwatched}) OR parent_uid IN ({unwatched}))",
        name,
        UNWATCHED,
    )
    await db.run(
        "UPDATE jobs SET tasks = (SELECT json_group_object(state, size) FROM ("
        f" SELECT state, {rows.TASK_TOTAL} AS size FROM jobs AS task WHERE task.parent_uid = jobs.uid GROUP BY state))"
        f" WHERE {unended} AND tasks NOT NULL",
        name,
    )
    for table in ("nodes", "pools", "scratch", "limits"):
        await db.run(f"DELETE FROM {table} WHERE cluster = ?", name)


async def update(db: Transaction, name: str, **columns: Any) -> None:
    assignments = ", ".join(f"{column} = ?" for column in columns)
    await db.run(f"UPDATE clusters SET {assignments} WHERE name = ?", *columns.values(), name)


async def accounting_marks(db: Transaction, name: str) -> AccountingMarks:
    (row,) = await db.run(f"SELECT {', '.join(AccountingMarks._fields)} FROM clusters WHERE name = ?", name)
    return AccountingMarks._make(row)


async def replace_all(
    db: Transaction,
    table: str,
    cluster: str,
    records: Iterable[Node | Pool],
    written: Mapping[str, Node | Pool] | None = None,
) -> bool:
    """Make `nodes` or `pools` hold just these, writing only what differs. True if anything did.

    `written` has the records of the last call by name, which spares reading them back.
    """
    fields = Node._fields if table == "nodes" else Pool._fields
    columns = ", ".join(fields)
    wanted = {record.name: record for record in records}
    # The cluster is the last field of both.
    changed = [(*rows.to_row(each)[:-1], cluster) for name, each in wanted.items() if each != (written or {}).get(name)]
    if written is None:
        stored = {row[0]: row for row in await db.run(f"SELECT {columns} FROM {table} WHERE cluster = ?", cluster)}
        changed = [row for row in changed if stored.get(row[0]) != row]
        gone = stored.keys() - wanted.keys()
    else:
        gone = written.keys() - wanted.keys()
    await db.run_many(f"REPLACE INTO {table} ({columns}) VALUES ({rows.placeholders(len(fields))})", changed)
    if gone:
        await db.run(f"DELETE FROM {table} WHERE cluster = ? AND name {IN_LIST}", cluster, gone)
    return bool(changed or gone)


async def save_scratch(db: Transaction, cluster: str, disks: Sequence[Scratch], now: float) -> None:
    """Each path named keeps just these rows. A row without figures leaves the last measured ones in place."""
    query = f"SELECT {rows.SCRATCH_COLUMNS} FROM scratch WHERE cluster = ? AND path {IN_LIST}"
    found = map(rows.scratch_from_row, await db.run(query, cluster, {disk.path for disk in disks}))
    stored = {(disk.node or "", disk.path): disk for disk in found}
    changed, samples = [], []
    for disk in disks:
        key = (disk.node or "", disk.path)
        old = stored.pop(key, None)
        if disk.bytes_total is None and disk.bytes_free is None and disk.bytes_used is None:
            new = old._replace(error=disk.error or old.error) if old else disk._replace(cluster=cluster)
        else:
            new = disk._replace(cluster=cluster, measured_at=disk.measured_at or now)
            if old is None or (old.bytes_used, old.bytes_free) != (disk.bytes_used, disk.bytes_free):
                samples.append((cluster, disk.node or "", disk.path, new.measured_at, disk.bytes_used, disk.bytes_free))
        if new != old:
            changed.append(new._replace(node=disk.node or ""))
    values = rows.placeholders(len(Scratch._fields))
    await db.run_many(f"REPLACE INTO scratch ({rows.SCRATCH_COLUMNS}) VALUES ({values})", changed)
    await db.run_many(
        "DELETE FROM scratch WHERE cluster = ? AND node = ? AND path = ?",
        [(cluster, node, path) for node, path in stored],
    )
    await db.run_many(
        "INSERT INTO scratch_samples SELECT ?1, ?2, ?3, ?4, ?5, ?6 WHERE NOT EXISTS (SELECT 1 FROM scratch_samples"
        f" WHERE cluster = ?1 AND node = ?2 AND path = ?3 AND at > ?4 - {SAMPLE_INTERVAL})",
        samples,
    )


async def sample_load(db: Transaction, cluster: str, now: float, nodes: Sequence[Node], jobs_waiting: int) -> None:
    total = sum(node.slots_total or 0 for node in nodes)
    used = sum(node.slots_used or 0 for node in nodes)
    slot = now - now % SAMPLE_INTERVAL
    await db.run("REPLACE INTO load_samples VALUES (?, ?, ?, ?, ?)", cluster, slot, total, used, jobs_waiting)


async def prune_samples(db: Transaction, now: float, keep: float) -> None:
    await db.run("DELETE FROM load_samples WHERE at < ?", now - min(keep, SAMPLE_LIFETIME))
    # There is a row for each node, so a day of these already outweighs the rest.
    await db.run("DELETE FROM scratch_samples WHERE at < ?", now - min(keep, 86400))


async def rename_cluster(db: Transaction, old: str, new: str, folder: str) -> None:
    """Give all that the store has of a cluster another name, which not even a removed cluster may have.

    `folder` is the old one's `folder_name`.
    """
    await db.set_meta(f"folder:{old}", folder)
    await db.run("UPDATE clusters SET name = ? WHERE name = ?", new, old)
    with_column = (
        "SELECT tables.name FROM sqlite_schema AS tables, pragma_table_info(tables.name) AS columns"
        " WHERE tables.type = 'table' AND columns.name = 'cluster'"
    )
    for (table,) in await db.run(with_column):
        await db.run(f"UPDATE OR REPLACE {table} SET cluster = ? WHERE cluster = ?", new, old)
    await db.run(
        "UPDATE history_words SET words = words || ?1 || ' '"
        f" WHERE block IN (SELECT uid / {rows.UIDS_IN_A_BLOCK} FROM jobs WHERE {rows.ARCHIVED} AND cluster = ?1)",
        new,
    )
    for (key,) in await db.run("SELECT key FROM meta"):
        parts = key.split(":")
        if parts[1:2] == [old] and parts[0] != _OTHER_TOPIC:
            await db.run("UPDATE OR REPLACE meta SET key = ? WHERE key = ?", ":".join([parts[0], new, *parts[2:]]), key)
    await _rename_in_refs(db, old, new)


async def _rename_in_refs(db: Transaction, old: str, new: str) -> None:
    def renamed(refs: str) -> str:
        prefix = f"{old}:"
        listed = [ref.strip() for ref in json.loads(refs)]
        return json.dumps([f"{new}:{ref.removeprefix(prefix)}" if ref.startswith(prefix) else ref for ref in listed])

    after = "json_extract(spec, '$.after')"
    specs = await db.run(f"SELECT {after}, tag FROM submissions WHERE instr({after}, ?)", f"{old}:")
    await db.run_many(
        "UPDATE submissions SET spec = json_set(spec, '$.after', json(?)) WHERE tag = ?",
        [(renamed(refs), tag) for refs, tag in specs],
    )
    # A `workdir` may be a REF too, unlike CLUSTER:/PATH and CLUSTER:~/PATH.
    workdir = "json_extract(spec, '$.workdir')"
    await db.run(
        f"UPDATE submissions SET spec = json_set(spec, '$.workdir', ?2 || substr({workdir}, length(?1) + 1))"
        f" WHERE cluster = ?2 AND {workdir} GLOB ?1 || ':[^/~]*'",
        old,
        new,
    )
    alerts = await db.run("SELECT refs, id FROM alerts WHERE cluster = ?", new)
    await db.run_many("UPDATE alerts SET refs = ? WHERE id = ?", [(renamed(refs), key) for refs, key in alerts])
