"""What a job has used: finished steps from sacct, running ones from sstat."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from qdeck_backends.slurm import values
from qdeck_backends.slurm.accounting import Accounting
from qdeck_backends.slurm.ids import raw_id
from qdeck_backends.slurm.tables import Ledger, Row
from qdeck_backends.transport.base import Transport
from qdeck_store.answers import Usage
from qdeck_store.errors import NoAccounting
from qdeck_store.records import Job
from qdeck_store.states import State

FINISHED_FIELDS = ("JobID", "Start", "End", "TotalCPU", "TRESUsageInTot")
RUNNING_FIELDS = ("JobID", "TRESUsageInTot")


class Step(NamedTuple):
    start: float
    end: float
    cpu_time: float | None
    memory: int | None


async def usage(transport: Transport, accounting: Accounting, job: Job) -> Usage:
    is_live = job.state in (State.RUNNING, State.SUSPENDED)
    running: list[Row] = []
    if is_live:
        ledger = Ledger("sstat", RUNNING_FIELDS, "--allsteps", f"--jobs={raw_id(job)}")
        running = ledger.rows((await transport.run(ledger.command)).output("sstat"))
    try:
        finished = await accounting.rows(Ledger("sacct", FINISHED_FIELDS, f"--jobs={job.id}"))
    except NoAccounting:
        if not is_live:
            raise
        finished = []
    return add_up([row for row in finished if row["JobID"].startswith(f"{job.id}.")], running)


def add_up(finished: Sequence[Row], running: Sequence[Row]) -> Usage:
    """Peak memory is the largest sum of steps that ran at the same time."""
    steps = [
        Step(values.number(row["Start"]) or 0, end, values.duration(row["TotalCPU"]), _memory(row))
        for row in finished
        if (end := values.number(row["End"]))
    ]
    now = max((step.end for step in steps), default=0) + 1
    steps += (Step(now, math.inf, values.duration(_used(row, "cpu")), _memory(row)) for row in running)
    # At equal times ends sort first, so a step doesn't overlap the one that follows it.
    changes = sorted(
        change
        for step in steps
        if step.memory
        for change in ((step.start, step.memory), (max(step.end, step.start + 0.5), -step.memory))
    )
    peak = held = 0
    for _, change in changes:
        held += change
        peak = max(peak, held)
    times = [step.cpu_time for step in steps if step.cpu_time is not None]
    return Usage(sum(times) if times else None, peak or None)


def _used(row: Row, resource: str) -> str:
    return values.tres(row["TRESUsageInTot"]).get(resource, "")


def _memory(row: Row) -> int | None:
    return values.size(_used(row, "mem"), bare=1)
