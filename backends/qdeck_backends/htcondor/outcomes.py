"""How jobs ended: by the schedd's history, or failing that by their own event logs."""

from collections.abc import Sequence

from qdeck_backends.htcondor import event_logs
from qdeck_backends.htcondor.accounting import Accounting
from qdeck_backends.htcondor.handle import handle_of
from qdeck_backends.htcondor.jobs import MOST_PROCESSES
from qdeck_backends.htcondor.lister import Lister
from qdeck_backends.transport.base import Transport
from qdeck_store.errors import NoAccounting, QdeckError
from qdeck_store.ranges import IdSet, task_rows
from qdeck_store.records import Job
from qdeck_store.states import State

_UNRECORDED = "Neither the schedd's history nor an event log has its outcome."


async def outcomes(transport: Transport, accounting: Accounting, jobs: Sequence[Job]) -> list[Job]:
    try:
        found = await accounting.outcomes(jobs)
    except QdeckError:
        # What the logs don't settle is asked about again, and meets the error then.
        if logged := await event_logs.outcomes(transport, jobs):
            return logged
        raise
    answered = IdSet(job.id for job in found)
    try:
        return found + await event_logs.outcomes(transport, answered.outside(jobs))
    except QdeckError:
        if found:
            return found
        raise


async def tasks(transport: Transport, accounting: Accounting, lister: Lister, arrays: Sequence[Job]) -> list[Job]:
    """Every ad gives the size of its cluster. So once a cluster is over, a process without a trace is `ended`."""
    try:
        found = {task.id: task for task in await accounting.tasks(arrays)}
    except NoAccounting:
        if not all(handle_of(array).processes for array in arrays):
            raise
        found = {}
    missing = list(IdSet(found).outside(task for array in arrays for task in _processes(array)))
    found |= {task.id: task for task in await event_logs.outcomes(transport, missing)}
    over = {array.id: array for array in arrays if array.left_at}
    if untraced := [task for task in IdSet(found).outside(missing) if task.parent_id in over]:
        queued = {
            task.id for task in await lister.look([over[each] for each in {task.parent_id or "" for task in untraced}])
        }
        found |= {task.id: task._replace(extra=None) for task in IdSet(queued).outside(untraced)}
    return list(found.values())


def _processes(array: Job) -> list[Job]:
    """Its processes as far as its own row tells. Those of qdeck's arrays have task numbers of their own."""
    model = Job(array.id, State.ENDED, array.name, user=array.user, reason=_UNRECORDED, submitted_at=array.submitted_at)
    model = model._replace(parent_id=array.id, time_limit=array.time_limit, tag=array.tag, extra=array.extra)
    rows = task_rows(f"{array.id}.", [range(min(handle_of(array).processes or 0, MOST_PROCESSES))])
    return [
        model._replace(id=row.id, task_id=None if array.tag else row.task_id, task_count=row.task_count) for row in rows
    ]
