"""Moving a waiting job to another partition, and lowering its priority."""

import re
from collections.abc import Mapping
from typing import Any

from qdeck_backends.batch.operations import MOVE, priority_operation, read_priority
from qdeck_backends.slurm import actions
from qdeck_backends.slurm.commands import Tools, slurm
from qdeck_backends.slurm.details import parse_options
from qdeck_backends.slurm.jobs import listing, look
from qdeck_backends.slurm.options import as_words
from qdeck_store.errors import Refused, UsageError
from qdeck_store.profile import Operation
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text.safe import decode

PRIORITY = priority_operation("0 is the usual. A negative number is taken off Slurm's own figure.", State.PENDING)
OPERATIONS = (MOVE, PRIORITY)
_LOWEST = -2_147_483_645


async def operate(tools: Tools, operation: Operation, job: Job, values: Mapping[str, Any]) -> str:
    waiting = [each for each in await look(tools, [job.id]) if each.state.is_waiting]
    if not waiting:
        raise Refused(f"{job.ref} is not waiting, and Slurm changes that only before a job starts.")
    if operation.name == MOVE.name:
        return await _move(tools, job, {each.id for each in waiting}, values["queue"])
    # With priority/basic, 22.05 gives a held job a priority, and so starts it.
    if any(each.state is not State.PENDING for each in waiting):
        raise Refused(f"{job.ref} is held, and a new priority could start it; release it first.")
    return await _set_priority(tools, job, read_priority(values["priority"], _LOWEST, 0, "Slurm"))


async def _move(tools: Tools, job: Job, waiting: set[str], queue: str) -> str:
    if not re.fullmatch(r"[\w.,+-]+", queue):
        raise UsageError(f"queue: {queue!r} is not a partition's name.")
    await _check_nodes_suit(tools, job, min(waiting), queue)
    complaint = await _update(tools, job, f"Partition={queue}")
    now = [each for each in await look(tools, [job.id]) if each.id in waiting]
    if stayed := [each for each in now if not set((each.queue or "").split(",")) <= set(queue.split(","))]:
        raise Refused(f"{job.cluster}:{stayed[0].id} is still in {stayed[0].queue}. {complaint or ''}".strip())
    return f"{job.ref} is now in {queue}." if not job.tasks else f"The waiting tasks of {job.ref} are now in {queue}."


async def _check_nodes_suit(tools: Tools, job: Job, waiting_id: str, queue: str) -> None:
    """scontrol would move a job to where no node has its features or GPUs."""
    options = parse_options(decode((await tools.run(slurm("scontrol", "show", "job", waiting_id))).stdout))
    trial = await tools.run(slurm("sbatch", "--test-only", *as_words(options | {"partition": queue}), "--wrap=true"))
    if trial.status and b"Requested node configuration is not available" in trial.stderr:
        raise Refused(f"{job.ref} stays where it is, because no node of {queue} could run it.")


async def _set_priority(tools: Tools, job: Job, priority: int) -> str:
    complaint = await _update(tools, job, f"Nice={-priority}")
    table = listing(f"--jobs={job.id}", fields=("State", "Nice"))
    rows = await table.ask(tools)
    if any(
        row["Nice"] != str(-priority) for row in rows if row["State"] == "PENDING" or (complaint and len(rows) == 1)
    ):
        raise Refused(f"{job.ref} keeps its priority. {complaint or ''}".strip())
    return f"{job.ref} now has {f'its priority lowered by {-priority:,}' if priority else 'its usual priority'}."


async def _update(tools: Tools, job: Job, setting: str) -> str | None:
    """Gives Slurm's complaint, which may be only about an array's tasks that have started."""
    result = await actions.update(tools, job.id, setting)
    return f"Slurm says: {result.complaint}" if result.status else None
