"""Reading which jobs wait for which, and which jobs are runs of one another."""

import json
from collections.abc import Collection

from qdeck_store.db.reader import Reader
from qdeck_store.db.rows import IN_LIST, TASK_LABEL
from qdeck_store.records import Job

# Spelt exactly as in the index.
_RESTART_OF = "iif(json_valid(spec), json_extract(spec, '$.restart_of'), NULL)"
_ITS_JOB = "CROSS JOIN jobs ON uid = job_uid"
ALL = -1


def ids_before(reader: Reader, job: Job, limit: int = ALL) -> list[str]:
    """The ids that it waits or waited for. A task has its own, or else its array's."""
    query = "SELECT after_id FROM dependencies WHERE job_uid = ? ORDER BY length(after_id), after_id LIMIT ?"
    for uid in filter(None, (job.uid, job.parent_uid, job.part_uid)):
        if found := reader.db.execute(query, (uid, limit)).fetchall():
            return [job_id for (job_id,) in found]
    return []


def naming(reader: Reader, cluster: str, ids: Collection[str], limit: int = ALL) -> list[tuple[int, str]]:
    """The uid of each job that waits or waited for one of these ids, with that id."""
    query = f"SELECT job_uid, after_id FROM dependencies {_ITS_JOB} WHERE after_id {IN_LIST} AND cluster = ? LIMIT ?"
    return reader.db.execute(query, (json.dumps(list(ids)), cluster, limit)).fetchall()


def naming_a_task(reader: Reader, array: Job, limit: int = ALL) -> list[tuple[int, str]]:
    """The same for jobs outside an array that name one of its tasks, whose ids are the array's, a mark and more."""
    query = (
        "SELECT job_uid, after_id FROM json_each(?) AS mark CROSS JOIN dependencies"
        f" ON after_id > ?2 || mark.value AND after_id < ?2 || char(unicode(mark.value) + 1) {_ITS_JOB}"
        " WHERE cluster = ?3 AND parent_uid IS NOT ?4 LIMIT ?5"
    )
    return reader.db.execute(query, (json.dumps(list("./_")), array.id, array.cluster, array.uid, limit)).fetchall()


def restarts_of(reader: Reader, uids: Collection[int]) -> list[Job]:
    restarts = f"SELECT job_uid FROM submissions WHERE {_RESTART_OF} {IN_LIST}"
    return list(reader.select_jobs(f"uid IN ({restarts}) ORDER BY uid", (json.dumps(list(uids)),)))


def restarted_by(reader: Reader, uids: Collection[int]) -> list[Job]:
    """The jobs that these were submitted to run again."""
    earlier = f"SELECT {_RESTART_OF} FROM submissions WHERE job_uid {IN_LIST}"
    return list(reader.select_jobs(f"uid IN ({earlier})", (json.dumps(list(uids)),)))


def rows_under(reader: Reader, job: Job) -> list[Job]:
    """A job's earlier attempts, or an array's further arrays."""
    return list(reader.select_jobs("head_uid = ? AND parent_id IS NULL", (job.uid,)))


def earlier_attempts_of_task(reader: Reader, task: Job) -> list[Job]:
    clause = f"head_uid = ? AND replaced_by NOT NULL AND {TASK_LABEL} = ?"
    return list(reader.select_jobs(clause, (task.parent_uid, task.task_label)))


def task_like(reader: Reader, array: Job, task: Job) -> Job | None:
    """The array's task with the same number."""
    clause = f"parent_uid = ? AND {TASK_LABEL} = ? LIMIT 1"
    return next(iter(list(reader.select_jobs(clause, (array.uid, task.task_label)))), None)
