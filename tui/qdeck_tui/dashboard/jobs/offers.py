"""What can be done to a job, given its state and its cluster's profile."""

from contextlib import suppress
from typing import NamedTuple

from qdeck_store.errors import StoreError
from qdeck_store.profile import Ability
from qdeck_store.records import Job
from qdeck_store.states import LIVE, State
from qdeck_tui.dashboard.session import Session

_SIZES = ("slots", "nodes", "memory", "time")


class Action(NamedTuple):
    ability: Ability
    states: frozenset[State]
    doing: str
    done: str


ACTIONS = {
    "kill": Action(Ability.KILL, LIVE - {State.FINISHING}, "killing", "Killed"),
    "hold": Action(Ability.HOLD, frozenset({State.PENDING}), "holding", "Held"),
    "release": Action(Ability.HOLD, frozenset({State.HELD}), "releasing", "Released"),
    "clear": Action(Ability.CLEAR, frozenset({State.ERROR}), "clearing", "Cleared"),
}


def states_of(job: Job) -> set[State]:
    """Its state, or those of an array's tasks."""
    return {State(state) for state, number in job.tasks.items() if number} if job.tasks else {job.state}


def applies(session: Session, action: str, job: Job) -> bool:
    if action == "restart":
        return restartable(session, job)
    return session.can(job.cluster, ACTIONS[action].ability) and bool(states_of(job) & ACTIONS[action].states)


def restart_keys(session: Session, job: Job) -> tuple[str, ...]:
    """The sizes that a restart can change, which takes the job's recorded spec."""
    return _honoured(session, job) if _recorded(session, job) else ()


def restartable(session: Session, job: Job) -> bool:
    started = job.state in (State.RUNNING, State.SUSPENDED)
    if started and session.can(job.cluster, Ability.REQUEUE):
        return True
    return (started or job.state.is_final or State.FAILED in states_of(job)) and _recorded(session, job)


def resizable(session: Session, job: Job) -> tuple[str, ...]:
    """The sizes that can change in place."""
    if not session.can(job.cluster, Ability.RESIZE):
        return ()
    profile = session.clusters[job.cluster].profile
    return profile.resize_waiting if job.state.is_waiting else profile.resize_running * (job.state is State.RUNNING)


def resizable_by_restart(session: Session, job: Job) -> tuple[str, ...]:
    return restart_keys(session, job) if job.state is State.RUNNING else ()


def has_logs(session: Session, job: Job) -> bool:
    return session.can(job.cluster, Ability.LOGS) and (
        job.started_at is not None or not all(state.is_waiting for state in states_of(job))
    )


def attachable(session: Session, job: Job) -> bool:
    return session.can(job.cluster, Ability.ATTACH) and job.state is State.RUNNING and not job.tasks


def _honoured(session: Session, job: Job) -> tuple[str, ...]:
    return tuple(key for key in _SIZES if key in session.clusters[job.cluster].profile.submit_keys)


def _recorded(session: Session, job: Job) -> bool:
    query = "SELECT 1 FROM submissions WHERE job_uid = ?"
    with suppress(StoreError):
        uid = job.parent_uid or job.uid
        return session.can(job.cluster, Ability.RESTART) and session.store.glance(
            lambda reader: bool(reader.db.execute(query, (uid,)).fetchall())
        )
    return False
