"""The rules for believing a job's own files, and for letting the scheduler overrule them. No I/O.

A job that its files have moved on has the native state UNCONFIRMED, until the scheduler reports the same or otherwise.
"""

from qdeck_backends.interface.traces import Sign
from qdeck_daemon.polling import reconcile
from qdeck_store.db.watching import UNCONFIRMED, is_unconfirmed
from qdeck_store.records import Job
from qdeck_store.states import Cause, State

# How long a scheduler may go on listing a job as running after its script has ended.
_TIME_TO_NOTICE = 120
# A script that ends this near its limit may be found to have overrun it.
_NEAR_LIMIT = 15
# From here on an exit code may stand for a signal. The other is how qdeck's script ends at the time limit.
_FIRST_SIGNAL, _TIMED_OUT = 128, 124
_OUTCOME = ("state", "ended_at", "exit_code", "cause", "reason")


def moved_on(job: Job, sign: Sign, *, since: float, now: float, has_retries: bool) -> Job:
    """The job as the sign makes it. A node's clock may be wrong, but the sign is known to be no older than `since`."""
    if job.state.is_final or job.killed_at:
        return job

    def within(at: float, earliest: float) -> float:
        return min(max(at, int(earliest)), int(now))

    if job.state.is_waiting and (began := sign.started_at or sign.ended_at):
        job = job._replace(state=State.RUNNING, started_at=within(began, since), exit_code=None, signal=None)
        job = job._replace(native_state=UNCONFIRMED, reason=None, hosts=None, scheduler_warnings=None)
    if sign.ended_at is None:
        return job
    ended = job._replace(ended_at=within(sign.ended_at, max(since, job.started_at or 0)))
    ended = ended._replace(native_state=UNCONFIRMED, reason=None)
    if not _is_outcome(ended, sign.exit_code, has_retries=has_retries):
        return job if job.state is State.FINISHING else ended._replace(state=State.FINISHING)
    if sign.exit_code == 0:
        return ended._replace(state=State.SUCCEEDED, exit_code=0)
    return ended._replace(state=State.FAILED, exit_code=sign.exit_code, cause=Cause.EXIT_CODE)


def _is_outcome(job: Job, exit_code: int | None, *, has_retries: bool) -> bool:
    elapsed = (job.ended_at or 0) - (job.started_at or job.ended_at or 0)
    if exit_code is None or (job.time_limit and elapsed >= job.time_limit - _NEAR_LIMIT):
        return False
    # The scheduler may know a cause that calls for a retry. Another node may have failed, or had a signal first.
    may_have_other_cause = has_retries or job.is_pack or (job.nodes or 1) > 1
    return exit_code == 0 or not (may_have_other_cause or exit_code >= _FIRST_SIGNAL or exit_code == _TIMED_OUT)


def in_place_of_accounting(given_up: Job, job: Job, sign: Sign, now: float) -> Job:
    """The report that a job's outcome is not known, unless the sign gives it."""
    ended = moved_on(job, sign, since=job.submitted_at or 0, now=now, has_retries=False)
    if not ended.state.is_final:
        return given_up
    return given_up._replace(
        **{key: getattr(ended, key) for key in _OUTCOME}, started_at=job.started_at or sign.started_at
    )


def as_scheduler_knew(job: Job) -> Job:
    """Without what only its files have told. A scheduler that has shown it running has named its hosts."""
    if not is_unconfirmed(job) or job.tasks is not None:
        return job
    job = job._replace(ended_at=None, exit_code=None, cause=None)
    if job.hosts is None:
        return job._replace(state=State.FINISHING if job.left_at else State.PENDING, started_at=None)
    return job._replace(state=State.FINISHING if job.left_at else State.RUNNING)


def is_same_job(old: Job, new: Job) -> bool:
    return reconcile.is_same_job(as_scheduler_knew(old), new)


def merge(old: Job, new: Job, now: float) -> Job:
    """An unconfirmed job after the scheduler's report about it."""
    known = as_scheduler_knew(old)
    if new.state.is_waiting:
        # It has run, and was queued again.
        known = known._replace(state=State.RUNNING, started_at=old.started_at)
    job = reconcile.merge(known, new, now)
    if job.started_at is None and not new.state.is_waiting:
        job = job._replace(started_at=old.started_at)
    outcome = {key: getattr(old, key) for key in _OUTCOME}
    if old.ended_at and _is_behind(old, new, now):
        return job._replace(**outcome, native_state=UNCONFIRMED)
    if old.state.is_final and job.state is State.ENDED:
        return job._replace(**outcome)
    if job.other_exit_code is not None and old.exit_code in (job.exit_code, job.other_exit_code):
        return job._replace(exit_code=old.exit_code, other_exit_code=None)
    return job


def _is_behind(old: Job, new: Job, now: float) -> bool:
    """Whether the report is of the run that has ended, and only doesn't know that yet."""
    ended_at = old.ended_at or now
    if (new.restarts or 0) > (old.restarts or 0) or now > ended_at + _TIME_TO_NOTICE:
        return new.state is State.FINISHING and old.state.is_final
    return new.state in (State.RUNNING, State.UNKNOWN) or (new.state is State.FINISHING and old.state.is_final)


def departed(job: Job, now: float) -> Job:
    """An ended job keeps its outcome while accounting is asked."""
    return job._replace(left_at=job.left_at or now) if job.state.is_final else reconcile.departed(job, now)


def awaits_outcome(job: Job) -> bool:
    """Whether it has left the queue, and accounting is still to say how."""
    return job.left_at is not None and (job.state is State.FINISHING or is_unconfirmed(job))
