"""Alerts about jobs, read from the recorded changes of state.

A cursor for each event moves in the transaction that raises the alert, so a restart loses and repeats nothing.
"""

import time
from collections import defaultdict
from collections.abc import Sequence

from qdeck_daemon.alerting.outbox import Outbox
from qdeck_store.alert_rules import Event
from qdeck_store.insight.failures import failure_sentence
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text import one_line
from qdeck_store.writing import jobs
from qdeck_store.writing.writer import Transaction

_EVENTS = {
    State.RUNNING: (Event.STARTED, "started"),
    State.ERROR: (Event.ERROR, "got stuck in an error state"),
    State.SUCCEEDED: (Event.SUCCEEDED, "succeeded"),
    State.FAILED: (Event.FAILED, "failed"),
    State.CANCELLED: (Event.CANCELLED, "got cancelled"),
    State.ENDED: (Event.ENDED, "ended, with no outcome known"),
}
# Changes are gathered until they pause for QUIET seconds, or the first is _LONGEST_HOLD old.
QUIET = 3
_LONGEST_HOLD = 60
_JOBS_NAMED = 3

# The user's own jobs and arrays. An array runs again whenever a throttle lets a task in, which is no new start.
_CHANGES = """
    SELECT job_uid, at FROM state_changes AS change JOIN jobs ON uid = job_uid JOIN clusters ON clusters.name = cluster
    WHERE seq > ?1 AND new_state = ?2 AND parent_uid IS NULL
    AND (tag NOT NULL OR coalesce(user = json_extract(profile, '$.user'), 1))
    AND NOT (new_state = 'running' AND (old_state IS 'suspended' OR tasks NOT NULL AND EXISTS (
        SELECT 1 FROM state_changes WHERE job_uid = change.job_uid AND seq < change.seq
        AND 'running' IN (old_state, new_state))))
"""


async def raise_job_alerts(db: Transaction, outbox: Outbox) -> bool:
    """True if some changes are being held for a digest."""
    now = time.time()
    ((last,),) = await db.run("SELECT coalesce(max(seq), 0) FROM state_changes")
    cursors = dict(await db.run("SELECT key, CAST(value AS INTEGER) FROM meta WHERE key GLOB 'alerted:*'"))
    holding = False
    for state, (event, verb) in _EVENTS.items():
        if (cursor := cursors.get(f"alerted:{event}", 0)) >= last:
            continue
        changes = await db.run(_CHANGES, cursor, state)
        times = [at for _, at in changes]
        if times and 0 <= now - min(times) < _LONGEST_HOLD and await _is_burst(db, event, now - max(times), now):
            holding = True
            continue
        by_cluster: dict[str, list[Job]] = defaultdict(list)
        for job in await jobs.by_uid(db, {uid for uid, _ in changes}):
            by_cluster[job.cluster].append(job)
        for cluster, group in by_cluster.items():
            await outbox.add(db, event, cluster, _summary(group, state, verb), [job.ref for job in group])
        await db.set_meta(f"alerted:{event}", str(last))
    return holding


async def _is_burst(db: Transaction, event: Event, quiet_for: float, now: float) -> bool:
    """Whether more are likely to follow: these have only just come, or the last alert was a digest."""
    query = "SELECT 1 FROM alerts WHERE event = ? AND at > ? AND json_array_length(refs) > ? LIMIT 1"
    return quiet_for < QUIET or bool(await db.run(query, event, now - _LONGEST_HOLD, _JOBS_NAMED))


def label(job: Job) -> str:
    return f"{job.ref} ({one_line(job.name, 60)})" if job.name else job.ref


def _summary(group: Sequence[Job], state: State, verb: str) -> str:
    if len(group) > 1:
        rest = f" and {len(group) - _JOBS_NAMED:,} more" if len(group) > _JOBS_NAMED else ""
        return f"{len(group):,} jobs {verb}: {', '.join(map(label, group[:_JOBS_NAMED]))}{rest}."
    job = group[0]
    detail = None
    if job.tasks and sum(job.tasks.values()) > 1 and state.is_final:
        counts = ", ".join(f"{count:,} {name}" for name, count in job.tasks.items())
        detail = f"of {sum(job.tasks.values()):,} tasks, {counts}."
    elif job.state is state and state in (State.FAILED, State.ERROR):
        detail = failure_sentence(job) if state is State.FAILED else job.reason
    return f"{label(job)} {verb}{': ' + one_line(detail) if detail else '.'}"
