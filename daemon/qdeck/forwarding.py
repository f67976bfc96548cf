"""Ports of this machine that lead to a job's node."""

import re

from msgspec import Struct

from qdeck.session import Session
from qdeck_daemon.rpc.messages import ForwardProblems, StartForward, StopForwards
from qdeck_store.db.sessions import kept_in_live_jobs
from qdeck_store.errors import Refused, UsageError
from qdeck_store.records import Job
from qdeck_store.sessions import Forward
from qdeck_store.states import State

_HIGHEST_PORT = 65535


class ForwardFields(Struct, frozen=True):
    ref: str
    """The job's REF."""
    kind: str
    """Either `forward` or `notebook`."""
    port: int
    """The port on the job's node."""
    local_port: int
    """The port on this machine."""
    url: str
    """The address to open."""
    state: str
    """It is `open`, `waiting` for its job, or `lost`."""
    problem: str | None
    """Why it was lost."""


def read_ports(text: str) -> tuple[int, int | None]:
    """From [LOCAL:]PORT, the node's port and the one on this machine."""
    if not (found := re.fullmatch(r"\s*(?:([0-9]{1,9})\s*:)?\s*([0-9]{1,9})\s*", text)):
        raise UsageError(f"{text!r} is not a port; write it like 6006, or 8000:6006 to choose the one on this machine.")
    return int(found[2]), int(found[1]) if found[1] else None


def start(session: Session, job: Job, port: int, local_port: int | None = None) -> ForwardFields:
    for number in (port, local_port):
        if number is not None and not 1 <= number <= _HIGHEST_PORT:
            raise UsageError(f"A port is from 1 to {_HIGHEST_PORT}, so {number} can't be one.")
    forward, is_served = session.client.call(StartForward(job.uid, port, local_port or 0))
    fields = _fields(session.reader.job(forward.job_uid) or job, forward, None)
    if fields.state == "waiting":
        session.note(f"{job.ref} has not started yet. The address works once it has.")
    elif not is_served:
        session.note(f"Nothing listens on port {port} of the node yet. The address works once something does.")
    return fields


def listed(session: Session, job: Job | None = None) -> list[ForwardFields]:
    """It starts the daemon if there are any, as they work only while that runs."""
    problems = session.client.call(ForwardProblems()) if _forwards(session, job) else {}
    return [_fields(each, forward, problems.get(forward.local_port)) for each, forward in _forwards(session, job)]


def stop(
    session: Session, job: Job | None, port: int | None = None, local_port: int | None = None
) -> list[ForwardFields]:
    """A port on its own may be either end. Gives those that were stopped."""
    chosen = [
        (each, forward)
        for each, forward in _forwards(session, job)
        if (port, local_port) in ((None, None), (forward.port, forward.local_port), *_either_end(forward))
    ]
    if not chosen:
        what = f"forward{f' of port {port}' if port else ''}"
        raise Refused(f"{job.ref} has no {what}." if job else f"There is no {what}.")
    session.client.call(StopForwards([forward.local_port for _, forward in chosen]))
    return [_fields(each, forward, None) for each, forward in chosen]


def _either_end(forward: Forward) -> list[tuple[int, None]]:
    return [(forward.port, None), (forward.local_port, None)]


def _forwards(session: Session, job: Job | None) -> list[tuple[Job, Forward]]:
    kept = kept_in_live_jobs(session.reader)
    jobs = [
        each for each in session.reader.jobs_by_uid(kept.keys()) if not job or job.uid in (each.uid, each.parent_uid)
    ]
    return [(each, forward) for each in sorted(jobs, key=lambda each: each.uid) for forward in kept[each.uid].forwards]


def _fields(job: Job, forward: Forward, problem: str | None) -> ForwardFields:
    state = "lost" if problem else "open" if job.state is State.RUNNING else "waiting"
    kind = "notebook" if forward.is_notebook else "forward"
    return ForwardFields(job.ref, kind, forward.port, forward.local_port, forward.url, state, problem)
