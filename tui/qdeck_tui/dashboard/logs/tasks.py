"""An array has no log of its own, so the viewer shows one task's at a time."""

from contextlib import suppress
from typing import Any

from qdeck_store.errors import StoreError
from qdeck_store.records import Job
from qdeck_tui.dashboard.session import Session

_NUMBER = "coalesce(CAST(task_id AS INTEGER), 0)"


def telling_task(session: Session, job: Job) -> Job:
    """Of an array, the first task that failed, else that runs, else that has started."""
    order = f"state != 'failed', state != 'running', started_at IS NULL, {_NUMBER}"
    return _first(session, f"parent_uid = ? ORDER BY {order}", job.uid) or job if job.tasks else job


def neighbour(session: Session, task: Job, step: int) -> Job:
    sign, way = (">", "ASC") if step > 0 else ("<", "DESC")
    beyond = f"({_NUMBER}, uid) {sign} (SELECT {_NUMBER}, uid FROM jobs WHERE uid = ?)"
    clause = f"parent_uid = ? AND {beyond} ORDER BY {_NUMBER} {way}, uid {way}"
    return _first(session, clause, task.parent_uid, task.uid) or task


def _first(session: Session, clause: str, *parameters: Any) -> Job | None:
    with suppress(StoreError):
        return session.store.glance(lambda reader: next(reader.select_jobs(f"{clause} LIMIT 1", parameters), None))
    return None
