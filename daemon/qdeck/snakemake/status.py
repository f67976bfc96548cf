"""What Snakemake is told of a job. It asks often, so this imports little.

Snakemake knows a job as REF#TAG. It keeps that from one run to the next, by when the id may be another job's.
"""

from contextlib import suppress
from typing import Literal

from qdeck import waiting
from qdeck.session import Session
from qdeck_store.db.manifests import jobs_tagged
from qdeck_store.errors import QdeckError, StoreError, Unreachable, UsageError
from qdeck_store.records import Job
from qdeck_store.states import State

Status = Literal["running", "success", "failed"]


def id_of(job: Job) -> str:
    return f"{job.ref}#{job.tag}"


def status(session: Session, job_id: str) -> Status:
    """Only the store is read. Whatever isn't known to have ended is running."""
    try:
        job = find(session, job_id)
    except (StoreError, Unreachable) as error:
        session.note(str(error))
        return "running"
    if job.state is State.SUCCEEDED:
        return "success"
    if job.state in (State.FAILED, State.CANCELLED):
        session.note(f"{job.ref} {job.state.predicate}; see `qdeck why {job.ref}`.")
        return "failed"
    if job.state is State.ENDED and not (job.record and job.record.is_due):
        return _by_its_record(job)
    if job.state is State.ERROR:
        session.note(f"{job.ref} is stuck in error until it is cleared or killed; see `qdeck why {job.ref}`.")
    with suppress(QdeckError):
        waiting.show_interest(session, job.cluster)
    return "running"


def _by_its_record(job: Job) -> Status:
    """Where there is no accounting. A job that left the queue without noting its end was cut short."""
    if not (job.record and job.record.runs):
        raise QdeckError(
            f"{job.ref} has left the queue, and neither accounting nor the job's own record says whether it succeeded."
        )
    run = job.record.runs[-1]
    return "success" if run.ended_at and run.exit_code == 0 else "failed"


def find(session: Session, job_id: str) -> Job:
    """Its latest attempt."""
    ref, _, tag = job_id.rpartition("#")
    for name in dict.fromkeys([ref.partition(":")[0], *session.clusters()]):
        if found := jobs_tagged(session.reader, name, [tag]):
            return session.reader.latest_attempt(found[-1])
    raise UsageError(
        f"qdeck's store has no job {job_id}. If it is from an earlier run, use `snakemake --cleanup-metadata`."
    )
