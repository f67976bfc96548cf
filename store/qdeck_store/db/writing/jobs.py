"""Writing jobs, their state changes and their submissions."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from qdeck_store.db import rows
from qdeck_store.db.rows import IN_LIST
from qdeck_store.db.writing.manifests import keep_folders
from qdeck_store.db.writing.writer import Transaction
from qdeck_store.records import MANAGER, Job, StateChange
from qdeck_store.runs import Run, with_run
from qdeck_store.spec import JobSpec
from qdeck_store.states import FINAL, LIVE, State
from qdeck_store.text.typed_json import from_json, to_json

# How long an ended job stays on the Jobs tab.
BOARD_TIME = 12 * 3600
_PRUNE_BATCH = 20_000

# These two take the cluster as ?1, and the user as ?2.
_RUNNING_ON_BOARD = (
    f"SELECT uid FROM jobs WHERE {rows.ON_BOARD} AND state = 'running' AND cluster = ?1 AND coalesce(user = ?2, 1)"
)
_RUNNING_OF_USER = (
    f"(uid IN ({_RUNNING_ON_BOARD}) OR parent_uid IN ({_RUNNING_ON_BOARD})) AND state = 'running' AND tasks IS NULL"
    f" AND {rows.IN_SCHEDULER}"
)


class TaskGroup(NamedTuple):
    """An array's tasks in one state."""

    size: int
    first: Job
    first_start: float | None
    last_end: float | None


class Unanswered(NamedTuple):
    """A submit that is about to be sent, or whose reply has not come."""

    tag: str
    created_at: float
    receipt: str | None


async def select(db: Transaction, clause: str, *parameters: Any) -> list[Job]:
    found = await db.run(f"SELECT {rows.JOB_COLUMNS} FROM jobs WHERE {clause}", *parameters)
    return list(map(rows.job_from_row, found))


async def by_uid(db: Transaction, uids: Collection[int]) -> list[Job]:
    return await select(db, f"uid {IN_LIST}", list(uids))


async def names_by_uid(db: Transaction, uids: Collection[int]) -> list[Job]:
    """With only what names each, which costs a fraction of the whole."""
    found = await db.run(f"SELECT id, state, name, cluster FROM jobs WHERE uid {IN_LIST} ORDER BY uid", list(uids))
    return [Job(job_id, State(state), name, cluster=cluster) for job_id, state, name, cluster in found]


async def latest(db: Transaction, cluster: str, ids: Collection[str]) -> dict[str, Job]:
    """The newest job under each of these ids."""
    clause = f"id {IN_LIST} AND cluster = ? AND {rows.IN_SCHEDULER} ORDER BY +uid"
    return {job.id: job for job in await select(db, clause, list(ids), cluster)}


async def live_ids(db: Transaction, cluster: str, uids: Collection[int] | None = None) -> set[str]:
    """The ids of live plain jobs and tasks: all of the cluster's, or those that these uids stand for."""
    live = f"state IN {rows.sql_states(LIVE)}"
    chosen = f"{rows.ON_BOARD} AND cluster = ?" if uids is None else f"uid {IN_LIST}"
    own = f"SELECT id FROM jobs WHERE {live} AND {rows.IN_SCHEDULER} AND tasks IS NULL"
    arrays = "IN (SELECT uid FROM chosen WHERE tasks NOT NULL)"
    # An unlisted task may still be in the queue when the array that it belongs to has ended.
    others = "head_uid NOT NULL AND cluster = ?1" if uids is None else f"(head_uid {arrays} OR part_uid {arrays})"
    found = await db.run(
        f"WITH chosen AS (SELECT uid, id, tasks, is_owed FROM jobs WHERE {chosen} AND {live})"
        f" SELECT id FROM chosen WHERE tasks IS NULL AND {rows.IN_SCHEDULER}"
        f" UNION ALL {own} AND parent_uid {arrays} UNION ALL {own} AND {others}",
        cluster if uids is None else list(uids),
    )
    return {job_id for (job_id,) in found}


async def tasks_of(db: Transaction, array_uid: int) -> list[Job]:
    return await select(db, rows.scheduler_tasks_of("?1"), array_uid)


async def running_tasks_of(db: Transaction, array_uid: int, limit: int) -> list[Job]:
    return await select(
        db, f"{rows.tasks_of('?1')} AND {rows.IN_SCHEDULER} AND state = 'running' LIMIT ?2", array_uid, limit
    )


async def running_of(db: Transaction, cluster: str, user: str | None, limit: int) -> list[Job]:
    """Some of a user's running plain jobs and tasks."""
    return await select(db, f"{_RUNNING_OF_USER} LIMIT ?3", cluster, user, limit)


async def running_with_memory_limit(db: Transaction, cluster: str, user: str | None, limit: int) -> list[Job]:
    return await select(db, f"{_RUNNING_OF_USER} AND memory LIMIT ?3", cluster, user, limit)


async def running_with_gpus(db: Transaction, cluster: str, user: str | None, limit: int) -> list[Job]:
    return await select(db, f"{_RUNNING_OF_USER} AND gpus LIMIT ?3", cluster, user, limit)


async def running_near_time_limit(
    db: Transaction, cluster: str, user: str | None, now: float, share: float
) -> list[Job]:
    """Those that have used at least this share of their time."""
    return await select(db, f"{_RUNNING_OF_USER} AND ?3 - started_at >= ?4 * time_limit", cluster, user, now, share)


async def newest_ended_of(db: Transaction, cluster: str, user: str | None, limit: int) -> list[Job]:
    """A user's ended plain jobs and tasks, newest first."""
    ended = f"tasks IS NULL AND {rows.IN_SCHEDULER} AND state IN {rows.sql_states(FINAL)}"
    clause = f"cluster = ? AND coalesce(user = ?, 1) AND {ended} ORDER BY uid DESC LIMIT ?"
    return await select(db, clause, cluster, user, limit)


async def next_uid(db: Transaction) -> int:
    found = await db.run("SELECT seq FROM sqlite_sequence WHERE name = 'jobs'")
    return int(found[0][0]) + 1 if found else 1


async def save(db: Transaction, jobs: Sequence[Job], changes: Sequence[StateChange] = ()) -> None:
    if jobs:
        await db.replace_columns("jobs", rows.job_columns(jobs))
    await db.run_many(f"INSERT INTO state_changes ({', '.join(StateChange._fields)}) VALUES (?, ?, ?, ?, ?)", changes)


async def task_groups(db: Transaction, parent_uids: Collection[int]) -> dict[int, dict[State, TaskGroup]]:
    first_uid = f"coalesce(min(iif(task_id = '{MANAGER}', uid, NULL)), min(uid))"
    sums = f"{first_uid}, {rows.TASK_TOTAL}, min(started_at), max(ended_at) FROM jobs"
    found = await db.run(
        f"SELECT parent_uid, {sums} WHERE parent_uid {IN_LIST} GROUP BY parent_uid, state"
        f" UNION ALL SELECT part_uid, {sums} WHERE part_uid {IN_LIST} AND head_uid IS NOT part_uid"
        f" AND {rows.IN_SCHEDULER} GROUP BY part_uid, state",
        *[list(parent_uids)] * 2,
    )
    first = {job.uid: job for job in await by_uid(db, [row[1] for row in found])}
    groups: dict[int, dict[State, TaskGroup]] = defaultdict(dict)
    for array_uid, uid, size, first_start, last_end in found:
        groups[array_uid][first[uid].state] = TaskGroup(size, first[uid], first_start, last_end)
    return groups


async def mark_killed(db: Transaction, uids: Collection[int], at: float | None) -> None:
    """Note, or with None withdraw, that these jobs and their live tasks were asked to end."""
    for column in rows.OWNER_COLUMNS:
        query = f"UPDATE jobs SET killed_at = ? WHERE {column} {IN_LIST} AND state IN {rows.sql_states(LIVE)}"
        await db.run(query, at, list(uids))


async def note_peak_memory(db: Transaction, job: Job, peak: int) -> None:
    """Keep what was measured of a run that is under way, in case it is requeued and nothing else remembers."""
    for stored in await by_uid(db, [job.uid]):
        runs = with_run(stored.earlier_runs or (), Run(job.started_at, peak_memory=peak))
        await db.run("UPDATE jobs SET earlier_runs = ? WHERE uid = ?", rows.runs_to_json(runs), job.uid)


async def waiting_demand(db: Transaction, cluster: str) -> list[tuple[str | None, int, int]]:
    """Queues as jobs name them, with how many jobs and tasks are pending, and their slots. A queue may repeat."""
    return await db.run(
        "SELECT queue, sum(n), CAST(total(n * coalesce(slots, 1)) AS INTEGER) FROM ("
        " SELECT state, queue, slots,"
        " iif(tasks IS NULL, 1, iif(head_uid IS NULL, json_extract(tasks, '$.pending'), 0)) AS n FROM jobs"
        f" WHERE {rows.ON_BOARD} AND cluster = ? AND state IN ('running', 'error', 'pending')"
        " AND (+state = 'pending' OR tasks NOT NULL)) WHERE n GROUP BY state, queue",
        cluster,
    )


async def forget_other_users(db: Transaction, cluster: str, user: str) -> None:
    """Drop live jobs that are no longer listed only because they are someone else's."""
    live = f"{rows.ON_BOARD} AND state IN {rows.sql_states(LIVE)} AND tag IS NULL"
    found = await db.run(f"SELECT uid FROM jobs WHERE {live} AND cluster = ? AND user != ?", cluster, user)
    await _delete(db, [uid for (uid,) in found])


async def archive(db: Transaction, uids: Collection[int]) -> None:
    """Take these jobs and arrays off the board."""
    if uids:
        await db.run(f"UPDATE jobs SET archived = 1 WHERE uid {IN_LIST}", list(uids))


async def prune(db: Transaction, now: float, keep: float) -> bool:
    """Move ended jobs off the board, and delete a batch of those older than `keep`. True if more are left."""
    await db.run(
        f"UPDATE jobs SET archived = 1 WHERE {rows.ON_BOARD} AND state IN {rows.sql_states(FINAL)}"
        f" AND {rows.END_TIME} < ? + {rows.CLOCK_OFFSET}",
        now - min(BOARD_TIME, keep),
    )
    old = await db.run(
        f"SELECT uid FROM jobs WHERE {rows.ARCHIVED} AND {rows.END_TIME} < ? LIMIT ?", now - keep, _PRUNE_BATCH
    )
    await keep_folders(db, [uid for (uid,) in old])
    await _delete(db, [uid for (uid,) in old])
    if old:
        size = rows.UIDS_IN_A_BLOCK
        in_block = f"SELECT 1 FROM jobs WHERE uid BETWEEN block * {size} AND block * {size} + {size - 1}"
        await db.run(f"DELETE FROM history_words WHERE NOT EXISTS ({in_block})")
    await db.run("DELETE FROM submissions WHERE job_uid IS NULL AND created_at < ?", now - max(keep, 86400))
    return len(old) == _PRUNE_BATCH


async def _delete(db: Transaction, uids: list[int]) -> None:
    belonging = f"SELECT uid FROM jobs WHERE parent_uid {IN_LIST} OR head_uid {IN_LIST}"
    uids += [uid for (uid,) in await db.run(belonging, uids, uids)]
    for table, column in (
        ("state_changes", "job_uid"),
        ("submissions", "job_uid"),
        ("partial_arrays", "uid"),
        ("jobs", "uid"),
    ):
        await db.run(f"DELETE FROM {table} WHERE {column} {IN_LIST}", uids)


async def begin_submission(db: Transaction, cluster: str, sent: Unanswered, spec: JobSpec) -> None:
    # A sweep that was refused for its size is sent again with fewer tasks.
    await db.run("DELETE FROM submissions WHERE tag = ? AND status = 'refused'", sent.tag)
    query = (
        "INSERT INTO submissions (tag, created_at, receipt, cluster, status, spec) VALUES (?, ?, ?, ?, 'sending', ?)"
    )
    await db.run(query, sent.tag, sent.created_at, sent.receipt, cluster, to_json(spec.without_secrets()))


async def settle_submission(db: Transaction, tag: str, status: str, uid: int | None, error: str | None = None) -> None:
    await db.run("UPDATE submissions SET status = ?, job_uid = ?, error = ? WHERE tag = ?", status, uid, error, tag)


async def reattach_submissions(db: Transaction, cluster: str) -> None:
    """A job that was lost with a damaged store comes back under a new uid, and is matched to its spec by its tag."""
    await db.run(
        "UPDATE submissions SET job_uid = jobs.uid FROM jobs WHERE job_uid NOT IN (SELECT uid FROM jobs)"
        f" AND {rows.ON_BOARD} AND jobs.tag = submissions.tag AND jobs.cluster = ?1 AND submissions.cluster = ?1",
        cluster,
    )


async def has_submission(db: Transaction, tag: str) -> bool:
    return bool(await db.run("SELECT 1 FROM submissions WHERE tag = ?", tag))


async def submitted_spec(db: Transaction, tag: str) -> JobSpec | None:
    found = await db.run("SELECT spec FROM submissions WHERE tag = ?", tag)
    return from_json(found[0][0], JobSpec) if found else None


async def copy_submission(db: Transaction, tag: str, job: Job) -> None:
    """A further job of one submit has a row of its own, under TAG+ID."""
    await db.run(
        "REPLACE INTO submissions (tag, job_uid, cluster, created_at, status, spec)"
        " SELECT tag || '+' || ?, ?, cluster, created_at, status, spec FROM submissions WHERE tag = ?",
        job.id,
        job.uid,
        tag,
    )


async def unanswered_submissions(db: Transaction, cluster: str) -> list[Unanswered]:
    query = (
        "SELECT tag, created_at, receipt FROM submissions WHERE job_uid IS NULL AND status = 'sending' AND cluster = ?"
    )
    return list(map(Unanswered._make, await db.run(query, cluster)))


async def update_spec(db: Transaction, uid: int, spec: JobSpec) -> None:
    await db.run("UPDATE submissions SET spec = ? WHERE job_uid = ?", to_json(spec.without_secrets()), uid)
