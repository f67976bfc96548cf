"""Finished jobs. condor_history reads its files from the newest back, so every request says where to stop."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing

from qdeck_backends.htcondor.classads import Records
from qdeck_backends.htcondor.ids import selection
from qdeck_backends.htcondor.jobs import HISTORY, NOT_SKIPPED, job_of
from qdeck_backends.transport.base import Transport
from qdeck_store.errors import NoAccounting
from qdeck_store.records import Job

SCAN_LIMIT = 200_000
# The files are in the order of leaving the queue, a little after the last change of state; and clocks differ.
_SLACK = 3600


class History:
    def __init__(self, transport: Transport, *, is_kept: bool = True) -> None:
        self._transport = transport
        self._is_kept = is_kept

    async def select(self, constraint: str, since: float, most: int | None = None) -> list[Job]:
        """The newest record of each matching job that left the queue after about `since`."""
        if not self._is_kept:
            raise NoAccounting("This schedd keeps no history: HISTORY is not set.")
        # A job that was left in the queue enters the history long after it ended.
        stop = f'EnteredCurrentStatus < {int(since) - _SLACK} && unparse(LeaveJobInQueue) == "false"'
        bounds = ["-since", stop, "-scanlimit", str(SCAN_LIMIT + (most or 0)), *(["-match", str(most)] if most else [])]
        command = HISTORY.command(*bounds, "-constraint", f"{constraint} && {NOT_SKIPPED}")
        records, jobs = Records("condor_history"), []
        async with aclosing(self._transport.stream(command)) as chunks:
            async for chunk in chunks:
                jobs += [job_of(HISTORY.row(record)) for record in records.feed(chunk)]
                await asyncio.sleep(0)
        records.finish()
        return list({job.id: job for job in reversed(jobs)}.values())

    async def outcomes(self, jobs: Sequence[Job]) -> list[Job]:
        if not jobs:
            return []
        wanted = {job.id: job for job in jobs}
        constraint, is_exact = selection(wanted)
        since = min(job.started_at or job.submitted_at or 0 for job in jobs)
        found = await self.select(constraint, since, len(wanted) if is_exact else None)
        return [job for job in found if job.id in wanted and _is_same(wanted[job.id], job)]


def _is_same(known: Job, recorded: Job) -> bool:
    """A schedd whose queue was wiped counts from 1 again."""
    if known.tag and recorded.tag:
        return known.tag == recorded.tag
    return recorded.ended_at is None or recorded.ended_at >= (known.submitted_at or 0)
