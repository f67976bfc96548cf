"""What notebooks and kept shells share: finding the job that runs one, and waiting for it to start."""

from qdeck import explaining
from qdeck.refs import read_back
from qdeck.running import Following
from qdeck.session import Session
from qdeck_store.db.sessions import kept_in_live_jobs
from qdeck_store.errors import Refused
from qdeck_store.records import Job
from qdeck_store.sessions import Serves
from qdeck_store.states import State


def jobs_serving(session: Session, kind: Serves, cluster: str | None = None) -> list[Job]:
    """Those that wait or run, newest first."""
    uids = [uid for uid, kept in kept_in_live_jobs(session.reader).items() if kept.serves is kind]
    jobs = [read_back(session, job) for job in session.reader.jobs_by_uid(uids) if cluster in (None, job.cluster)]
    live = [job for job in jobs if not (job.state.is_final or job.state is State.FINISHING or job.killed_at)]
    return sorted(live, key=lambda job: -job.uid)


def is_serving(session: Session, job: Job, kind: Serves) -> bool:
    spec = session.reader.spec(job)
    return spec is not None and spec.serves is kind


def until_running(session: Session, job: Job) -> Job:
    """Says why it waits, and raises if it ends instead."""
    job = Following(session, [job]).until_started()
    if job.state is State.ERROR or job.state.is_final:
        raise _ended_early(session, job)
    return job


def _ended_early(session: Session, job: Job) -> Refused:
    if job.state in (State.FAILED, State.ERROR):
        return Refused(f"{job.ref} {job.state.predicate}. {explaining.why(session, job).in_short()}")
    return Refused(f"{job.ref} {job.state.predicate}.")
