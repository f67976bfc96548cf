"""Between what the user sees as one job and what the scheduler has for it: parts, packs and attempts."""

import json
from collections.abc import Collection, Sequence

from qdeck_store.db import rows
from qdeck_store.db.reader import Reader
from qdeck_store.db.task_facts import manager_of
from qdeck_store.records import Job
from qdeck_store.states import LIVE, State

_LIVE = f"state IN {rows.sql_states(LIVE)}"


def in_scheduler(reader: Reader, job: Job) -> Job:
    """For a stand-in, the pack that runs it, or else its last attempt, if it has had one."""
    if not job.is_stand_in:
        return job
    if job.pack_uid:
        return reader.job(job.pack_uid) or job
    earlier = earlier_attempts(reader, job)
    return in_scheduler(reader, earlier[-1]) if earlier else job


def earlier_attempts(reader: Reader, job: Job) -> list[Job]:
    """The rows of the times that it was submitted before, oldest first."""
    clause = "head_uid = ? AND replaced_by AND task_number IS ? AND coalesce(task_number, task_id) IS ?"
    label = job.task_id if job.task_number is None else job.task_number
    found = reader.select_jobs(f"{clause} ORDER BY uid", (job.parent_uid or job.uid, job.task_number, label))
    return [each for each in found if each.pack_uid or not each.is_stand_in]


def has_parts(reader: Reader, job: Job) -> bool:
    query = "SELECT 1 FROM jobs WHERE head_uid = ? LIMIT 1"
    return bool(job.tasks and reader.db.execute(query, (job.uid,)).fetchall())


def arrays_with_tasks_in(reader: Reader, job: Job, states: Collection[State]) -> list[Job]:
    """Of a first array and its parts, those in which the scheduler has a task in one of these states."""
    query = (
        "SELECT DISTINCT coalesce(part_uid, parent_uid) FROM jobs WHERE (parent_uid = ?1 OR head_uid = ?1)"
        f" AND tasks IS NULL AND {rows.IN_SCHEDULER} AND state IN {rows.sql_states(states)}"
    )
    return reader.jobs_by_uid([uid for (uid,) in reader.db.execute(query, (job.uid,)).fetchall()])


def count_queued(reader: Reader, head: Job) -> dict[int, int]:
    """By the uid of the scheduler's array, how many of its tasks are still in the queue."""
    query = (
        f"SELECT coalesce(part_uid, parent_uid), {rows.TASK_TOTAL} FROM jobs WHERE (parent_uid = ?1 OR head_uid = ?1)"
        f" AND tasks IS NULL AND {rows.IN_SCHEDULER} AND {_LIVE} AND left_at IS NULL GROUP BY 1"
    )
    return dict(reader.db.execute(query, (head.uid,)).fetchall())


def tasks_in_pack(reader: Reader, pack_uid: int) -> list[Job]:
    return list(reader.select_jobs("pack_uid = ? ORDER BY uid", (pack_uid,)))


def owed_in(reader: Reader, jobs: Sequence[Job]) -> list[Job]:
    """Of these jobs and their tasks, those that the daemon has still to submit, in the order of their numbers."""
    uids = json.dumps([job.uid for job in jobs if job.tasks or job.is_owed])
    # The plus signs make SQLite go through what is owed, and not through all of an array's tasks.
    clause = f"is_owed AND (+uid {rows.IN_LIST} OR +parent_uid {rows.IN_LIST}) ORDER BY {rows.TASK_NUMBER}"
    return list(reader.select_jobs(clause, (uids, uids)))


def heads_with_owed(reader: Reader) -> list[Job]:
    query = (
        "SELECT DISTINCT coalesce(parent_uid, uid) FROM jobs INDEXED BY jobs_owed WHERE is_owed AND state = 'pending'"
    )
    return reader.jobs_by_uid([uid for (uid,) in reader.db.execute(query).fetchall()])


def has_unanswered_part(reader: Reader, head_uid: int) -> bool:
    query = (
        "SELECT 1 FROM submissions WHERE job_uid IS NULL AND status = 'sending' AND json_extract(spec, '$.part_of') = ?"
    )
    return bool(reader.db.execute(query, (head_uid,)).fetchall())


def ended_submits(reader: Reader, tags: Collection[str]) -> set[str]:
    """Those of the submits that can lead to no other: their job, or what it is part of, has ended."""
    query = (
        "SELECT submissions.tag FROM submissions LEFT JOIN jobs AS own ON own.uid = job_uid"
        " LEFT JOIN jobs AS head ON head.uid = coalesce(own.head_uid, own.uid)"
        f" WHERE submissions.tag {rows.IN_LIST} AND (status = 'lost' OR NOT head.{_LIVE})"
    )
    return {tag for (tag,) in reader.db.execute(query, (json.dumps(list(tags)),)).fetchall()}


def tasks_with_ids(reader: Reader, cluster: str, ids: Collection[str], since_uid: int) -> list[Job]:
    """The newest row under each id, as its latest attempt."""
    clause = f"id {rows.IN_LIST} AND cluster = ? AND +uid > ? ORDER BY +uid"
    newest = {job.id: job for job in reader.select_jobs(clause, (json.dumps(list(ids)), cluster, since_uid))}
    return [reader.latest_attempt(newest[each]) for each in ids if each in newest]


def has_manager(reader: Reader, array_uid: int) -> bool:
    return manager_of(reader, array_uid) is not None


def parts_elsewhere(reader: Reader, job: Job) -> list[Job]:
    """For each other folder in which tasks of this array ran again, the last array that ran there."""
    by_folder = {part.workdir: part for part in (reader.parts(job) if job.tasks else ())}
    return [part for folder, part in by_folder.items() if folder not in (None, job.workdir)]
