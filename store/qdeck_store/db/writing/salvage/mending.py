"""Making the rows that were saved agree with each other again."""

import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Collection, Mapping

from qdeck_store import ranges
from qdeck_store.config.alert_rules import Event
from qdeck_store.db import rows
from qdeck_store.db.writing.salvage.copying import StoreFile, insert
from qdeck_store.db.writing.salvage.tables import LARGEST, Row, TableFormat
from qdeck_store.errors import UsageError
from qdeck_store.jobfile.task_ranges import format_run, parse_runs
from qdeck_store.states import FINAL, LIVE, State, array_state

_IS_FINAL = f"state IN {rows.sql_states(FINAL)}"
_SHARED_WITH_TASKS = ("name", "user", "queue", "tag", "workdir", "submitted_at")
_OUTCOME_LOST = "Its outcome was lost when the store was damaged."


def indexed_jobs(db: sqlite3.Connection, source: StoreFile, jobs: TableFormat) -> dict[int, Row]:
    """What the indexes know of the jobs whose rows could not be read."""
    saved = {uid for (uid,) in db.execute("SELECT uid FROM jobs")}
    known: dict[int, Row] = defaultdict(dict)
    for index in jobs.indexes:
        for uid, values in filter(None, source.entries(index)):
            if uid not in saved and 0 < uid < LARGEST:
                known[uid] |= jobs.sound(values) or {}
    return known


def rebuild_jobs(db: sqlite3.Connection, known: Mapping[int, Row], jobs: TableFormat) -> None:
    """What the indexes say is laid over a row from the backup, which is older."""
    last_change = "SELECT new_state FROM state_changes WHERE job_uid = ? ORDER BY seq DESC LIMIT 1"
    for uid, facts in known.items():
        row = {"uid": uid, "archived": 0} | facts
        if "state" not in row and (changes := db.execute(last_change, (uid,)).fetchall()):
            row["state"] = changes[0][0]
        if jobs.is_enough(row):
            insert(db, "jobs", row)
        if facts:
            settings = ", ".join(f"{name} = ?" for name in facts)
            db.execute(f"UPDATE jobs SET {settings} WHERE uid = ?", (*facts.values(), uid))


def mend_ranges(db: sqlite3.Connection) -> None:
    """Make each range agree with its id, and give each of its tasks one row. A backup's range may have been divided."""
    query = "SELECT uid, id, task_id, task_count FROM jobs WHERE parent_uid != 0 AND (task_count OR id GLOB '*]')"
    for uid, job_id, task_id, task_count in db.execute(query).fetchall():
        tasks = ranges.tasks_in(job_id)
        if tasks and len(tasks.numbers) > 1:
            labels = task_id if _is_one_run(task_id, len(tasks.numbers)) else format_run(tasks.numbers)
            db.execute("UPDATE jobs SET task_id = ?, task_count = ? WHERE uid = ?", (labels, len(tasks.numbers), uid))
        elif task_count:
            db.execute("UPDATE jobs SET task_id = NULL, task_count = NULL WHERE uid = ?", (uid,))
    for (array_uid,) in db.execute("SELECT DISTINCT parent_uid FROM jobs WHERE task_count NOT NULL").fetchall():
        _take_out_repeated_tasks(db, array_uid)


def _is_one_run(text: str | None, length: int) -> bool:
    try:
        return [len(run) for run in parse_runs(text or "")] == [length]
    except UsageError:
        return False


def _take_out_repeated_tasks(db: sqlite3.Connection, array_uid: int) -> None:
    """Ranges are only ever divided, so of two rows with the same task the smaller is the newer."""
    query = f"SELECT {rows.JOB_COLUMNS} FROM jobs WHERE parent_uid = ? AND {rows.IN_SCHEDULER}"
    tasks = [rows.job_from_row(row) for row in db.execute(query, (array_uid,))]
    everything = ranges.IdSet(task.id for task in tasks)
    for job in tasks:
        if not job.task_count or len(everything.shared(job.id)) == 1:
            continue
        smaller = ranges.IdSet(task.id for task in tasks if (task.task_count or 1) < job.task_count)
        pieces = list(smaller.outside([job]))
        if pieces == [job]:
            continue
        db.execute("DELETE FROM jobs WHERE uid = ?", (job.uid,))
        for piece in pieces:
            row = {name: value for name, (value,) in rows.job_columns([piece]).items()}
            # The last piece keeps the uid, and with it the changes of state.
            insert(db, "jobs", row | {"uid": job.uid if piece is pieces[-1] else None})


def mend_arrays(db: sqlite3.Connection) -> set[int]:
    """Give all tasks an array, and all arrays tasks. Gives the uids of the arrays that were made from their tasks."""
    counts: dict[int, dict[str, int]] = defaultdict(dict)
    for uid, state, number in db.execute(
        f"SELECT parent_uid, state, {rows.TASK_TOTAL} FROM jobs WHERE parent_uid != 0 GROUP BY parent_uid, state"
    ):
        counts[uid][state] = number
    made = set()
    for uid, tasks in counts.items():
        if db.execute(
            "INSERT OR IGNORE INTO jobs (uid, cluster, id, state, started_at, ended_at)"
            " SELECT ?1, cluster, max(parent_id), ?2, min(started_at), iif(?3, max(ended_at), NULL) FROM jobs"
            " WHERE parent_uid = ?1",
            (uid, array_state(tasks).value, array_state(tasks).is_final),
        ).rowcount:
            made.add(uid)
        db.execute("UPDATE jobs SET tasks = ? WHERE uid = ? AND tasks IS NULL", (json.dumps(tasks), uid))
    db.execute("DELETE FROM jobs WHERE parent_uid != 0 AND parent_uid NOT IN (SELECT uid FROM jobs)")
    arrays = db.execute("SELECT uid, state FROM jobs WHERE tasks NOT NULL").fetchall()
    for uid, state in arrays:
        tasks = counts.get(uid, {})
        # Only a task's ending ends an array, so this one would stay live for good. A poll that lists it revives it.
        if state in LIVE and LIVE.isdisjoint(tasks):
            query = "UPDATE jobs SET state = ?, reason = ?, tasks = ?, left_at = ? WHERE uid = ?"
            db.execute(query, (State.ENDED.value, _OUTCOME_LOST, json.dumps(tasks), time.time(), uid))
        if not tasks:
            db.execute("UPDATE jobs SET tasks = NULL WHERE uid = ?", (uid,))
    return made


def fill_in(db: sqlite3.Connection, uids: Collection[int]) -> None:
    """Give jobs that lost some of their values what other rows know of them."""

    def fill(column: str, query: str, only: str = "1") -> None:
        sql = f"UPDATE jobs SET {column} = ({query}) WHERE uid {rows.IN_LIST} AND {column} IS NULL AND {only}"
        db.execute(sql, (json.dumps(list(uids)),))

    # A further job of one submit is filed under TAG+ID.
    fill("tag", "SELECT substr(tag, 1, instr(tag || '+', '+') - 1) FROM submissions WHERE job_uid = uid")
    fill("name", "SELECT json_extract(spec, '$.name') FROM submissions WHERE job_uid = uid")
    fill("workdir", "SELECT folder FROM manifests WHERE manifests.tag = jobs.tag")
    for column in _SHARED_WITH_TASKS:
        fill(column, f"SELECT min(task.{column}) FROM jobs AS task WHERE task.parent_uid = jobs.uid")
        fill(column, f"SELECT parent.{column} FROM jobs AS parent WHERE parent.uid = jobs.parent_uid")
    fill("parent_id", "SELECT parent.id FROM jobs AS parent WHERE parent.uid = jobs.parent_uid")
    # Where the array's other tasks show that a task's number is the end of its id.
    fill(
        "task_id",
        "SELECT substr(jobs.id, length(jobs.parent_id) + 2) FROM jobs AS other WHERE other.parent_uid = jobs.parent_uid"
        " AND other.task_id = substr(other.id, length(other.parent_id) + 2)",
    )
    fill("left_at", f"SELECT coalesce(max(at), {time.time()}) FROM state_changes WHERE job_uid = uid", _IS_FINAL)


def rebuild_history_words(db: sqlite3.Connection) -> None:
    """The schema's trigger writes the digest that history is searched by."""
    db.execute(f"UPDATE jobs SET archived = 1 WHERE {rows.ARCHIVED}")


def never_reuse_numbers(db: sqlite3.Connection, *, counters_lost: bool) -> None:
    """Lost rows may have had the highest numbers. The time in seconds is beyond any that was counted up to."""
    floor = int(time.time()) if counters_lost else 0
    for table in ("jobs", "state_changes", "alerts"):
        query = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = ? AND seq < ?"
        ((highest,),) = db.execute(query, (table, LARGEST)).fetchall()
        db.execute("DELETE FROM sqlite_sequence WHERE name = ?", (table,))
        db.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", (table, max(highest, floor)))


def count_changes_as_alerted(db: sqlite3.Connection) -> None:
    """For when the notes of how far the alerts have come may be lost."""
    query = "REPLACE INTO meta SELECT ?, coalesce(max(seq), 0) FROM state_changes"
    db.executemany(query, [(f"alerted:{event}",) for event in Event])


def poll_as_if_first(db: sqlite3.Connection) -> None:
    """A first poll raises no alert for the jobs that it finds. What ended since the last one is still caught up on."""
    db.execute(
        "UPDATE clusters SET watched_since = coalesce(accounted_until, polled_at), unread_since = 0, polled_at = NULL"
    )
    # Tasks may have been lost, so accounting is asked for them before a live array gets an outcome.
    db.execute(
        "INSERT OR IGNORE INTO partial_arrays (uid, seen_at, was_listed, is_history) SELECT uid, ?, 1, 0 FROM jobs"
        f" WHERE {rows.ON_BOARD} AND tasks NOT NULL AND state IN {rows.sql_states(LIVE)}",
        (time.time(),),
    )
