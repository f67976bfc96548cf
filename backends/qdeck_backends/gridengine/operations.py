"""Moving a waiting job to another queue, and lowering its priority."""

from collections.abc import Mapping
from typing import Any

from qdeck_backends.batch.operations import MOVE, priority_operation, read_priority
from qdeck_backends.gridengine import details, submit
from qdeck_backends.gridengine.commands import query
from qdeck_backends.gridengine.request import checked_queue
from qdeck_backends.gridengine.site import Site
from qdeck_backends.transport.base import Transport
from qdeck_store.errors import Refused
from qdeck_store.profile import Operation
from qdeck_store.records import Job
from qdeck_store.states import State

PRIORITY = priority_operation("From -1023 to 0. Only an operator can raise it again.", State.PENDING, State.HELD)
OPERATIONS = (MOVE, PRIORITY)


async def operate(transport: Transport, site: Site, operation: Operation, job: Job, values: Mapping[str, Any]) -> str:
    if operation.name == MOVE.name:
        queue = checked_queue(values["queue"], site)
        await alter(transport, job, "-hard", "-q", queue)
        if set((await details.of_queued(transport, job)).queues) != set(queue.split(",")):
            raise Refused(f"qalter accepted the change, but {job.ref} does not ask for {queue}.")
        return f"{job.ref} now waits for {queue}."
    priority = read_priority(values["priority"], -1023, 0, "Grid Engine")
    await alter(transport, job, "-p", str(priority))
    shown = (await details.of_queued(transport, job)).submitted.option("-p")
    if priority and shown != str(priority):
        raise Refused(f"qalter accepted the change, but {job.ref} does not have priority {priority}.")
    return f"{job.ref} now has priority {priority}."


async def alter(transport: Transport, job: Job, *options: str) -> None:
    result = await transport.run(query("qalter", *options, job.id))
    if result.status:
        raise Refused(f"qalter refused: {submit.reason_in('qalter', result)}")
