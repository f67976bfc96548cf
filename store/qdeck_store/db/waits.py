"""Submits that were held, for the daemon to release once other jobs have succeeded."""

from msgspec import Struct

from qdeck_store.db.reader import Reader
from qdeck_store.db.rows import scheduler_tasks_of
from qdeck_store.ranges import IdSet
from qdeck_store.records import Job
from qdeck_store.text.typed_json import from_json


class Wait(Struct, frozen=True):
    tag: str
    # By id, the uids of the jobs that have yet to succeed.
    awaited: dict[str, int]
    # The user's own hold: as submitted, and as changed since for single jobs and tasks, by id.
    is_held: bool = False
    holds: dict[str, bool] = {}
    # The ids of the jobs that did not succeed. It is then never released.
    failed: tuple[str, ...] = ()
    # Whether its jobs have been cancelled. It stays, to give later reports of them the reason.
    is_over: bool = False

    def user_holds(self, job: Job) -> bool:
        if job.parent_id and job.id not in self.holds:
            # It may have been part of a range that has been divided since.
            for job_id in reversed(self.holds):
                if job_id.endswith("]") and IdSet([job_id]).covers(job.id):
                    return self.holds[job_id]
        return self.holds.get(job.id, self.holds.get(job.parent_id or "", self.is_held))


def waits_of(reader: Reader, cluster: str, *, even_if_over: bool = False) -> dict[str, Wait]:
    """By tag, with those whose submit is still under way."""
    query = (
        "SELECT tag, facts FROM waits CROSS JOIN submissions USING (tag)"
        " WHERE cluster = ? AND status IN ('sending', 'accepted')"
        " AND NOT EXISTS (SELECT 1 FROM jobs WHERE uid = job_uid AND archived) ORDER BY waits.rowid"
    )
    found = (from_json(facts, Wait) for _, facts in reader.db.execute(query, (cluster,)).fetchall())
    return {wait.tag: wait for wait in found if even_if_over or not wait.is_over}


def wait_of(reader: Reader, tag: str | None) -> Wait | None:
    found = reader.db.execute("SELECT facts FROM waits WHERE tag = ?", (tag,)).fetchall()
    return from_json(found[0][0], Wait) if found else None


def jobs_made_by(reader: Reader, tag: str) -> list[Job]:
    """A native file may make several jobs or arrays. Each further one has its submission under TAG+ID."""
    made = "SELECT job_uid FROM submissions WHERE tag BETWEEN ?1 AND ?1 || ','"
    return list(reader.select_jobs(f"uid IN ({made}) ORDER BY uid", (tag,)))


def scheduler_rows(reader: Reader, job: Job) -> list[Job]:
    """A plain job itself, or the tasks that the scheduler has in an array."""
    return list(reader.select_jobs(scheduler_tasks_of("?1"), (job.uid,))) if job.tasks else [job]
