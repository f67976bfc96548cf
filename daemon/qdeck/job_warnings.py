"""Bringing in what a job's own script has written about it: its warnings, its exit code and its resuming."""

from collections.abc import Sequence

from msgspec.structs import replace

from qdeck.freshness import is_stale
from qdeck.session import Session
from qdeck_store.errors import QdeckError
from qdeck_store.records import Job, JobRecord


def with_warnings(session: Session, jobs: Sequence[Job]) -> list[Job]:
    """Reads the jobs' own records first, where the store may be behind them."""
    errors = update_records(session, jobs)
    current = []
    for job in jobs:
        stored = job if job.task_count else session.reader.job(job.uid) or job
        # A record can also settle the exit code.
        updated = stored if stored.state is job.state else replace(job, record=stored.record)
        current.append(with_read_error(updated, errors.get(job.uid)))
    return current


def update_records(session: Session, jobs: Sequence[Job]) -> dict[int, str]:
    """Have the daemon read the records that the store may be behind. Gives the errors, by uid."""
    clusters = session.clusters()
    uids = [job.uid for job in jobs if _is_worth_reading(job, is_healthy=not is_stale(job.cluster, clusters))]
    if not uids:
        return {}
    from qdeck_daemon.rpc.messages import ReadRecords

    try:
        return session.client.call(ReadRecords(uids))
    except QdeckError as error:
        return dict.fromkeys(uids, str(error))


def _is_worth_reading(job: Job, *, is_healthy: bool) -> bool:
    if job.record and job.record.is_due:
        return is_healthy or not job.record.error
    has_run = job.started_at is not None or bool(job.restarts)
    return is_healthy and job.keeps_record and has_run and not job.state.is_final


def with_read_error(job: Job, error: str | None) -> Job:
    """The job with a warning that its record could not be read, if there is an error."""
    return replace(job, record=(job.record or JobRecord())._replace(error=error)) if error else job


def resumption(job: Job) -> str | None:
    """What follows the label "Resumed"."""
    if job.resumed_from is None:
        return None
    return f"one task or more, such as from {job.resumed_from}" if job.has_many_tasks else f"from {job.resumed_from}"
