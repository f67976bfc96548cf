"""Waiting for jobs to end, through outages and restarts of the daemon."""

import math
import time
from collections.abc import Sequence

from qdeck.freshness import outage_note
from qdeck.job_warnings import with_warnings
from qdeck.refs import as_stored
from qdeck.session import Session
from qdeck_store.actions import states_of
from qdeck_store.db.reader import OVERDUE
from qdeck_store.records import Job
from qdeck_store.states import Health, State

# Sockets can't wait for ever in one go on every platform.
_LONGEST_WAIT = 3600
_STEP_OF_A_PAUSE = 0.2


def wait(session: Session, jobs: Sequence[Job], timeout: float | None = None) -> list[Job]:
    """The jobs once all have ended, with their warnings, or as they are when the time runs out."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    noted: set[str] = set()
    while _any_is_live(jobs) and time.monotonic() < deadline:
        with session.client.watch(sorted({job.cluster for job in jobs})) as notices:
            while _any_is_live(jobs) and (left := deadline - time.monotonic()) > 0:
                if not notices.wait(min(left, _LONGEST_WAIT)):
                    break
                jobs = [job if job.state.is_final else as_stored(session, job) for job in jobs]
                _note_delays(session, [job for job in jobs if not job.state.is_final], noted)
    ended = {job.uid: job for job in with_warnings(session, [job for job in jobs if job.state.is_final])}
    return [ended.get(job.uid, job) for job in jobs]


def pause(session: Session, job: Job, seconds: float) -> None:
    """Sleep, but only while the job stays in its state."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0 and as_stored(session, job).state is job.state:
        time.sleep(min(left, _STEP_OF_A_PAUSE))


def show_interest(session: Session, cluster: str) -> None:
    """For a caller that does its own waiting: starts the daemon if need be, and tells it that somebody waits."""
    with session.client.watch([cluster]) as notices:
        notices.wait()


def _any_is_live(jobs: Sequence[Job]) -> bool:
    return not all(job.state.is_final for job in jobs)


def _note_delays(session: Session, live: Sequence[Job], noted: set[str]) -> None:
    """Once for each cluster that is out of reach, and each job that is stuck."""
    for name in {job.cluster for job in live} - noted:
        cluster = session.reader.cluster(name)
        if cluster.health in (Health.STALE, Health.NEEDS_LOGIN) and cluster.error != OVERDUE:
            noted.add(name)
            session.note(f"{outage_note(cluster)} Still waiting.")
    for job in live:
        if State.ERROR in states_of(job) and job.ref not in noted:
            noted.add(job.ref)
            session.note(f"{job.ref} is stuck in error until it is cleared; see `qdeck why {job.ref}`. Still waiting.")
