"""Reading the rows that stand for ranges of tasks, and the rows that such a one has been divided into."""

from qdeck_store.db import rows
from qdeck_store.db.reader import Reader
from qdeck_store.ranges import IdSet, count_by_state, labels_of, tasks_in
from qdeck_store.records import Job
from qdeck_store.states import array_state


def ranges_of(reader: Reader, array_id: str, cluster: str | None) -> list[Job]:
    """Those of the newest array with this id, on one cluster or on each."""
    newest = "SELECT max(uid) FROM jobs AS whole WHERE whole.id = ?1 AND whole.cluster = jobs.cluster"
    clause = (
        "task_count NOT NULL AND parent_id = ?1 AND (?2 IS NULL OR cluster = ?2)"
        f" AND coalesce(part_uid, parent_uid) = ({newest})"
    )
    return list(reader.select_jobs(clause, (array_id, cluster)))


def task_in_range(reader: Reader, cluster: str, job_id: str) -> list[Job]:
    """The task with this id, if a range has it. It has that row's uid."""
    tasks = tasks_in(job_id)
    return list(IdSet([job_id]).within(ranges_of(reader, tasks.prefix[:-1], cluster))) if tasks else []


def ids_among(reader: Reader, array: Job, prefix: str, named: IdSet) -> list[str]:
    """The ids of an array's rows that start with the prefix and are wholly among those named."""
    query = "SELECT DISTINCT id FROM jobs WHERE id > ?1 AND id < ?1 || '~' AND cluster = ?2 AND +uid > ?3"
    found = reader.db.execute(query, (prefix, array.cluster, array.uid)).fetchall()
    return [job_id for (job_id,) in found if named.covers(job_id)]


def current_rows(reader: Reader, job: Job) -> list[Job]:
    """The rows that a range's tasks have now, in their order. Any other job is given as it is.

    A range's row is only ever divided, so a row belongs to it if its first task does.
    """
    if not job.task_count:
        return [job]
    if (stored := reader.job(job.uid)) and stored.id == job.id:
        return [stored]
    labels, number = labels_of(job), rows.TASK_NUMBER
    clause = f"{rows.tasks_of('?1')} AND {number} BETWEEN ?2 AND ?3 AND ({number} - ?2) % ?4 = 0 ORDER BY {number}"
    return list(reader.select_jobs(clause, (job.parent_uid, labels[0], labels[-1], labels.step))) or [job]


def as_one(reader: Reader, job: Job) -> Job:
    """A range as it is now. If it has been divided, it has the counts and the state that an array would have."""
    found = current_rows(reader, job)
    if len(found) == 1:
        return found[0]
    counts = count_by_state(found)
    like = next(row for row in found if row.state is array_state(counts))
    return like._replace(uid=job.uid, id=job.id, task_id=job.task_id, task_count=job.task_count, tasks=counts)
