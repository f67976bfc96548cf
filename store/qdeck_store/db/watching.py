"""The jobs whose files are watched, and those that the scheduler has yet to confirm. No query reads many rows."""

import json
from collections.abc import Collection
from typing import NamedTuple

from qdeck_store.db import rows
from qdeck_store.db.reader import Reader
from qdeck_store.records import Job
from qdeck_store.states import LIVE, State

# The native state of a job that its own files have moved on, until the scheduler has had its say.
UNCONFIRMED = "unconfirmed"
# A key in `meta` for each job or task that its own files have ended, as no index finds those.
KEY = "unconfirmed:"
IS_UNCONFIRMED = f"uid IN (SELECT CAST(value AS INTEGER) FROM meta WHERE key GLOB '{KEY}*') AND +native_state = ?1"

_LATEST_SUBMITS = 5000
_MOST_SUBMITS = 1000
_OTHERS_SEARCHED, _MOST_OTHERS = 2000, 50
# Tasks start in order, so only the first of those that wait are about to.
_NEXT_TASKS = 100
MOST_WATCHED = 2000
_HAS_STARTED = rows.sql_states([State.RUNNING, State.SUSPENDED, State.FINISHING])


class Submit(NamedTuple):
    has_record: bool
    has_retries: bool


def is_unconfirmed(job: Job) -> bool:
    return job.native_state == UNCONFIRMED


def jobs_to_watch(reader: Reader, cluster: str, user: str | None) -> list[Job]:
    """The user's live plain jobs, and then tasks. qdeck's own come first."""
    latest = "SELECT job_uid FROM submissions WHERE job_uid NOT NULL AND +cluster = ? ORDER BY job_uid DESC LIMIT ?"
    clause = f"uid IN ({latest}) AND +state IN {rows.sql_states(LIVE)} ORDER BY state != 'running', uid LIMIT ?"
    found = {job.uid: job for job in reader.select_jobs(clause, (cluster, _LATEST_SUBMITS, _MOST_SUBMITS))}
    for state in (State.RUNNING, State.PENDING):
        some = f"SELECT uid FROM jobs WHERE {rows.ON_BOARD} AND state = '{state}' AND cluster = ? LIMIT ?"
        clause = f"uid IN ({some}) AND user = ? ORDER BY uid LIMIT ?"
        found |= {job.uid: job for job in reader.select_jobs(clause, (cluster, _OTHERS_SEARCHED, user, _MOST_OTHERS))}
    watched = {uid: job for uid, job in found.items() if job.tasks is None and not job.is_stand_in}
    for array in (job for job in found.values() if job.tasks):
        for states, most in ((_HAS_STARTED, MOST_WATCHED), ("('pending')", _NEXT_TASKS)):
            clause = f"{rows.scheduler_tasks_of('?1')} AND state IN {states} AND task_count IS NULL LIMIT ?2"
            room = max(0, min(most, MOST_WATCHED - len(watched)))
            watched |= {task.uid: task for task in reader.select_jobs(clause, (array.uid, room))}
    return list(watched.values())


def submits(reader: Reader, tags: Collection[str]) -> dict[str, Submit]:
    """Those of the tags that were submitted from this store. A user's own script has a record only in a sweep."""
    query = (
        "SELECT tag, json_extract(spec, '$.native') IS NULL OR json_extract(spec, '$.sweep') NOT NULL,"
        f" json_extract(spec, '$.retries') FROM submissions WHERE tag {rows.IN_LIST}"
    )
    found = reader.db.execute(query, (json.dumps(list(tags)),)).fetchall()
    return {tag: Submit(bool(has_record), bool(retries)) for tag, has_record, retries in found}


def unconfirmed_in(reader: Reader, job: Job) -> list[Job]:
    """What the scheduler must be asked about, to confirm the job, its pack or its ended tasks."""
    if job.tasks is not None:
        clause = f"{IS_UNCONFIRMED} AND ?2 IN (parent_uid, part_uid, head_uid)"
        return list(reader.select_jobs(clause, (UNCONFIRMED, job.uid)))
    asked = reader.job(job.pack_uid or job.uid)
    return [asked] if asked and is_unconfirmed(asked) else []
