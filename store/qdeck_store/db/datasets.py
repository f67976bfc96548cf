"""What each tab lists, and how it can be sorted and filtered."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from qdeck_store.db import limits, rows
from qdeck_store.db.filters import (
    Condition,
    Term,
    amount,
    join,
    like,
    meant_by,
    name_in,
    parse_filter,
    text_in,
    word_of,
)
from qdeck_store.db.job_filters import (
    ELAPSED,
    JOB_MATCHERS,
    TASK_MATCHERS,
    applies_to_array_row,
    job_condition,
    job_text,
    matching,
    state_is,
    task_condition,
)
from qdeck_store.db.paging import Dataset, Order, Query
from qdeck_store.db.reader import Reader
from qdeck_store.limits import Limit, LimitKind
from qdeck_store.records import Job, Node, Pool, Scratch
from qdeck_store.states import FINAL, STATE_WORDS, NodeState, State
from qdeck_store.text.units import parse_size

# These two are spelt exactly as in the indexes, or SQLite won't use them.
_FINAL = "state IN ('failed', 'cancelled', 'ended', 'succeeded')"
_LIVE_FIRST = f"uid - ({_FINAL}) * 1000000000000"

# Past this many blocks of `history_words`, it is quicker to walk history in order than to read the blocks and sort.
_MOST_BLOCKS_READ = 200


def _text(column: str) -> Order:
    return Order(f"coalesce({column}, '') COLLATE NOCASE")


def _number(sql: str) -> Order:
    return Order(sql, descending_first=True, nullable=True)


def _rank(words: Sequence[str]) -> Order:
    return Order(f"instr('{' '.join(words)}', state)")


_JOB_ORDERS = {
    "id": Order("CAST(id AS INTEGER)"),
    "state": _rank(list(State)),
    "cluster": Order("cluster COLLATE NOCASE"),
    **{name: _text(name) for name in ("name", "user", "queue", "reason", "hosts")},
    **{name: _text(name) for name in ("account", "qos", "reservation", "gpu_type")},
    **{name: _number(name) for name in ("slots", "nodes", "gpus", "memory", "priority")},
    "time": _number(ELAPSED),
    "limit": _number("time_limit"),
    "submitted": _number("submitted_at"),
    "ended": Order(rows.HISTORY_TIME, descending_first=True, indexed=True),
}


def _tasks(uid: int) -> Dataset[Job]:
    """An array's tasks, in their own order."""
    return replace(
        JOBS,
        table="jobs AS task",
        scope=rows.tasks_of(str(int(uid))),
        orders={"task": Order(rows.TASK_NUMBER)},
        fields=TASK_MATCHERS,
        condition=task_condition,
    )


JOBS: Dataset[Job] = Dataset(
    "jobs",
    rows.JOB_COLUMNS,
    rows.job_from_row,
    identity="uid",
    scope=rows.ON_BOARD,
    orders={"default": Order(_LIVE_FIRST, descending_first=True, indexed=True), **_JOB_ORDERS},
    fields=JOB_MATCHERS,
    free_text=job_text,
    group="state",
    children=_tasks,
    condition=job_condition,
)


def _words_to_look_up(term: Term, value: str) -> list[str]:
    """Words of which `history_words` has one for any job that matches; none if that table can't tell."""
    match term.field:
        case None:
            cluster, colon, job_id = value.partition(":")
            words = [value, *STATE_WORDS.get(value.lower(), ())]
            if colon:
                words.append(job_id or cluster)
            return words
        case "state":
            return meant_by(value, STATE_WORDS)
        case "exit" if term.operator in (":", "="):
            return [f"exit={int(value)};"]
        case "name" | "id" | "user" | "queue" | "cluster" | "cause":
            return [value]
    return []


def _history_shortcut(reader: Reader, text: str) -> Condition | None:
    """A quick condition that every ended job meets if it matches the filter."""
    needed = []
    with_arrays = False
    for term in parse_filter(text, JOB_MATCHERS):
        if term.negated:
            continue
        if words := [word for value in term.values for word in _words_to_look_up(term, value)]:
            needed.append(join("OR", [like("words", word) for word in words]))
            # The table has the words of an array's own row, and not those of its tasks.
            with_arrays |= not applies_to_array_row(term)
    if not needed:
        return None
    wanted = join("AND", needed)
    found = reader.db.execute(f"SELECT block FROM history_words WHERE {wanted.sql}", wanted.parameters)
    return _in_blocks([block for (block,) in found], with_arrays=with_arrays)


def _in_blocks(blocks: list[int], *, with_arrays: bool) -> Condition:
    """The jobs in these blocks, and those whose words `history_words` lacks."""
    others = f"SELECT uid FROM jobs WHERE {rows.ON_BOARD} AND state IN {rows.sql_states(FINAL)}"
    if with_arrays:
        others += " UNION ALL SELECT DISTINCT parent_uid FROM jobs WHERE parent_uid IS NOT NULL"
    size = rows.UIDS_IN_A_BLOCK
    if len(blocks) > _MOST_BLOCKS_READ:
        sql = f"(uid / {size} {rows.IN_LIST} OR +uid IN ({others}))"
    else:
        span = f"uid BETWEEN value * {size} AND value * {size} + {size - 1}"
        sql = f"uid IN (SELECT uid FROM json_each(?) CROSS JOIN jobs WHERE {span} UNION ALL {others})"
    return Condition(sql, (json.dumps(blocks),))


HISTORY = replace(
    JOBS,
    scope=f"parent_uid IS NULL AND {_FINAL}",
    orders={"ended": _JOB_ORDERS["ended"], **_JOB_ORDERS},
    group="",
    shortcut=_history_shortcut,
)


def search_jobs(reader: Reader, filter_text: str, *, cluster: str | None, unfold: bool) -> Iterator[Job]:
    """Live and ended jobs and arrays, oldest first. `unfold` gives an array's matching tasks in its place."""
    where = Query(replace(JOBS, scope="parent_uid IS NULL"), filter=filter_text).where
    clause = f"{where.sql} AND (? IS NULL OR cluster = ?) ORDER BY uid"
    for job in reader.select_jobs(clause, (*where.parameters, cluster, cluster)):
        yield from matching(reader, [job.uid], [filter_text]) if unfold and job.tasks else [job]


def search_history(
    reader: Reader, filter_text: str = "", *, cluster: str | None = None, since: float = 0, limit: int | None = None
) -> Iterator[Job]:
    """Ended jobs and arrays, newest first. `since` is by this machine's clock. A bad filter raises UsageError."""
    where = Query(HISTORY, filter=filter_text).narrowed(reader)
    clause = (
        f"{where.sql} AND {rows.HISTORY_TIME} >= ? + {rows.CLOCK_OFFSET} AND (? IS NULL OR cluster = ?)"
        f" ORDER BY {rows.HISTORY_TIME} DESC LIMIT ?"
    )
    return reader.select_jobs(clause, (*where.parameters, since, cluster, cluster, -1 if limit is None else limit))


_BY_NAME = Order("cluster || ' ' || natural_key(name)")

NODES: Dataset[Node] = Dataset(
    "nodes",
    rows.NODE_COLUMNS,
    rows.node_from_row,
    identity="cluster || ':' || name",
    scope="1",
    orders={
        "cluster": _BY_NAME,
        "node": Order("natural_key(name)"),
        "state": _rank(list(NodeState)),
        "slots": _number("1.0 * slots_used / slots_total"),
        "free": _number("slots_free"),
        "memory": _number("1.0 * memory_used / memory_total"),
        "gpus": _number("gpus_total - gpus_used"),
        "pools": _text("pools"),
    },
    fields={
        "state": word_of({state.value: [state.value] for state in NodeState}, state_is),
        "cluster": name_in("cluster"),
        **dict.fromkeys(("node", "name"), text_in("name")),
        **dict.fromkeys(("pool", "queue"), text_in("pools")),
        "free": amount("slots_free", of="How many slots are free"),
        "slots": amount("slots_total"),
        "gpus": amount("gpus_total"),
        "gpu_type": text_in("gpu_types"),
        "memory": amount("memory_total", parse_size, of="Its memory, like `64G`"),
    },
    free_text=text_in("cluster || ':' || name", "state", "pools", "reason"),
    group="state",
)


class NodeSlots(NamedTuple):
    """As much of a node as a map of thousands needs."""

    cluster: str
    name: str
    state: str
    used: int
    free: int
    total: int


def node_slots(reader: Reader, query: Query) -> list[NodeSlots]:
    """Every node that a query on NODES finds, by cluster and name."""
    sql = (
        "SELECT cluster, name, state, coalesce(slots_used, 0), coalesce(slots_free, 0), coalesce(slots_total, 0)"
        f" FROM nodes WHERE {query.where.sql} ORDER BY cluster, natural_key(name)"
    )
    return list(map(NodeSlots._make, reader.db.execute(sql, query.where.parameters)))


POOLS: Dataset[Pool] = Dataset(
    "pools",
    rows.POOL_COLUMNS,
    rows.pool_from_row,
    identity="cluster || ':' || name",
    scope="1",
    orders={
        "cluster": _BY_NAME,
        "pool": Order("natural_key(name)"),
        "state": _text("state"),
        "slots": _number("1.0 * slots_used / slots_total"),
        "free": _number("slots_free"),
        "waiting": _number("slots_waiting"),
        "nodes": _number("nodes"),
        "limit": _number("time_limit"),
    },
    fields={
        "cluster": name_in("cluster"),
        "state": text_in("state"),
        **dict.fromkeys(("pool", "queue", "name"), text_in("name")),
        "free": amount("slots_free", of="How many slots are free"),
        "waiting": amount("slots_waiting", of="How many slots jobs are waiting for"),
        "nodes": amount("nodes"),
        "gpu_type": text_in("gpu_types"),
    },
    free_text=text_in("cluster || ':' || name", "state"),
)

SCRATCH: Dataset[Scratch] = Dataset(
    "scratch",
    rows.SCRATCH_COLUMNS,
    rows.scratch_from_row,
    identity="cluster || ':' || node || ':' || path",
    scope="1",
    orders={
        # Measured disks first: at a large site, most nodes have no figures.
        "cluster": Order("cluster || ' ' || (bytes_total IS NULL) || natural_key(node) || ' ' || path"),
        "node": Order("natural_key(node)"),
        "path": _text("path"),
        "used": _number("1.0 * bytes_used / (bytes_used + bytes_free)"),
        "free": _number("bytes_free"),
        "inodes": _number("1.0 * inodes_used / inodes_total"),
        "quota": _number("1.0 * quota_used / quota_bytes"),
        "measured": _number("measured_at"),
    },
    fields={
        "cluster": name_in("cluster"),
        "node": text_in("node"),
        "path": text_in("path"),
        "free": amount("bytes_free", parse_size, of="The free space, like `100G`"),
        "used": amount("(100.0 * bytes_used / (bytes_used + bytes_free))", of="How full it is, in percent"),
    },
    free_text=text_in("cluster", "node", "path"),
)

LIMITS: Dataset[Limit] = Dataset(
    "limits",
    limits.COLUMNS,
    limits.limit_from_row,
    identity="cluster || ':' || position",
    scope="1",
    orders={
        "cluster": Order("cluster || printf(' %06d', position)"),
        "scope": _text("scope"),
        "name": _text("name"),
        "used": _number("fullness"),
    },
    fields={
        "cluster": name_in("cluster"),
        "kind": word_of(
            {kind.value: [kind.value] for kind in LimitKind},
            lambda kinds: Condition(f"kind IN ({rows.placeholders(len(kinds))})", tuple(kinds)),
        ),
        "scope": text_in("scope"),
        "name": text_in("name"),
        "used": amount("(100 * fullness)", of="How much of it is used, in percent"),
    },
    free_text=text_in("cluster", "scope", "name"),
)
