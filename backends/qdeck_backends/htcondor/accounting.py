"""Finished jobs. condor_history reads its files from the newest back, so every request says where to stop."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace

from qdeck_backends.htcondor.classads import Records
from qdeck_backends.htcondor.handle import handle_of
from qdeck_backends.htcondor.ids import selection
from qdeck_backends.htcondor.jobs import HISTORY, NOT_SKIPPED, read_job
from qdeck_backends.transport.base import Transport
from qdeck_store.bad_records import as_recorded, is_unreadable
from qdeck_store.errors import NoAccounting
from qdeck_store.ranges import JobsById, count_tasks
from qdeck_store.records import Job

SCAN_LIMIT = 200_000
# A search of more than a day may scan this much for each, and takes longer than a listing is allowed.
_DAY, _FAR_BACK_TIMEOUT = 86400, 600
_MOST_DAYS = 15
# The files are in the order of leaving the queue, a little after the last change of state; and clocks differ.
_SLACK = 3600


def left_before(moment: int) -> str:
    """Where condor_history may stop. A job that was left in the queue enters the history long after it ended."""
    return f'EnteredCurrentStatus < {moment} && unparse(LeaveJobInQueue) == "false"'


class Accounting:
    def __init__(self, transport: Transport, *, is_kept: bool = True) -> None:
        self._transport = transport
        self._is_kept = is_kept

    async def select(self, constraint: str, since: float, most: int | None = None) -> list[Job]:
        """The newest record of each matching job that left the queue after about `since`."""
        if not self._is_kept:
            raise NoAccounting("This schedd keeps no history: HISTORY is not set.")
        days = min(max(1, math.ceil((self._transport.clock.now() - since) / _DAY)), _MOST_DAYS)
        bounds = ["-since", left_before(int(since) - _SLACK), "-scanlimit", str(SCAN_LIMIT * days + (most or 0))]
        bounds += ["-match", str(most)] if most else []
        command = HISTORY.command(*bounds, "-constraint", f"{constraint} && {NOT_SKIPPED}")
        if days > 1:
            command = replace(command, timeout=_FAR_BACK_TIMEOUT)
        records, jobs = Records("condor_history"), []
        async with aclosing(self._transport.stream(command)) as chunks:
            async for chunk in chunks:
                jobs += [read_job(HISTORY, record) for record in records.feed(chunk)]
                await asyncio.sleep(0)
        records.finish()
        return list({job.id: as_recorded(job) if is_unreadable(job) else job for job in reversed(jobs)}.values())

    async def outcomes(self, jobs: Sequence[Job]) -> list[Job]:
        if not jobs:
            return []
        wanted = JobsById(jobs)
        constraint, is_exact = selection(wanted.rows)
        since = min(job.started_at or job.submitted_at or 0 for job in jobs)
        found = await self.select(constraint, since, count_tasks(wanted.rows.values()) if is_exact else None)
        return [job for job in found if (known := wanted.get(job.id)) and _is_same(known, job)]

    async def tasks(self, arrays: Sequence[Job]) -> list[Job]:
        """The recorded processes of these clusters."""
        if not arrays:
            return []
        wanted = {array.id: array for array in arrays}
        constraint, is_exact = selection(wanted)
        sizes = [handle_of(array).processes or 0 for array in arrays]
        since = min(array.submitted_at or 0 for array in arrays)
        found = await self.select(constraint, since, sum(sizes) if is_exact and all(sizes) else None)
        return [task for task in found if (array := wanted.get(task.parent_id or "")) and _is_same(array, task)]


def _is_same(known: Job, recorded: Job) -> bool:
    """A schedd whose queue was wiped counts from 1 again."""
    if known.tag and recorded.tag:
        return known.tag == recorded.tag
    return recorded.ended_at is None or recorded.ended_at >= (known.submitted_at or 0)
