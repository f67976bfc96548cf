"""Asking the scheduler about jobs whose own files leave something open."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_daemon.polling.meter import on_request
from qdeck_store.db.watching import is_unconfirmed, unconfirmed_in
from qdeck_store.errors import QdeckError, Refused
from qdeck_store.records import Job
from qdeck_store.states import State

# The pause before each look at one job. One command covers all the jobs in doubt.
_PAUSES: tuple[float, ...] = (1, 2, 5, 10)
# However many jobs are in doubt, there are no more looks than this in so many seconds. The polls see to the rest.
_MOST_LOOKS, _SPAN = 6, 300
_MOST_JOBS = 200
# For someone who wants the scheduler's facts about a job that has only just ended.
_PAUSES_TO_CONFIRM: tuple[float, ...] = (0, 0.5, 1, 1.5, 2, 3, 4, 5)
_LONG_AGO = 120


class _Doubt(NamedTuple):
    state: State
    looks: int
    due: float


class Doubts:
    def __init__(self, link: ClusterLink) -> None:
        self._link = link
        self._doubts: dict[int, _Doubt] = {}
        self._looked_at: deque[float] = deque(maxlen=_MOST_LOOKS)
        self._task: asyncio.Task[None] | None = None

    def add(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            if len(self._doubts) < _MOST_JOBS and not (job.state.is_final or job.killed_at):
                self._doubts[job.uid] = _Doubt(job.state, 0, time.monotonic() + _PAUSES[0])
        if self._doubts and (self._task is None or self._task.done()):
            self._task = self._link.spawn(self._run())

    async def _run(self) -> None:
        on_request.set(False)
        while self._doubts:
            await asyncio.sleep(_PAUSES[0])
            now, jobs = time.monotonic(), self._open()
            if not any(doubt.due <= now for doubt in self._doubts.values()):
                continue
            if len(self._looked_at) == _MOST_LOOKS and now - self._looked_at[0] < _SPAN:
                self._doubts.clear()
                return
            self._looked_at.append(now)
            self._doubts = {
                uid: _Doubt(doubt.state, doubt.looks + 1, now + _PAUSES[doubt.looks + 1])
                for uid, doubt in self._doubts.items()
                if doubt.looks + 1 < len(_PAUSES)
            }
            # The next poll reports an outage.
            with suppress(QdeckError):
                await self._link.tracker.look(jobs)

    def _open(self) -> list[Job]:
        """Forgets the jobs that the scheduler has moved on meanwhile, and gives the others."""
        stored = self._link.reader.jobs_by_uid(self._doubts)
        jobs = [job for job in stored if job.state in (self._doubts[job.uid].state, State.FINISHING)]
        self._doubts = {job.uid: self._doubts[job.uid] for job in jobs}
        return jobs


async def confirm(link: ClusterLink, job: Job) -> None:
    """Have the scheduler's own facts stored about a job that its files have ended. It gives up before long."""
    for pause in _PAUSES_TO_CONFIRM:
        await asyncio.sleep(pause)
        if not (asked := unconfirmed_in(link.reader, job)):
            return
        await link.tracker.look(asked)
        ends = [each.ended_at or 0 for each in unconfirmed_in(link.reader, job) if each.state.is_final]
        is_accounting_down = link.reader.cluster(link.name).accounting_error
        if not ends or max(ends) < link.clock.now() - _LONG_AGO or is_accounting_down:
            return


async def with_hosts(link: ClusterLink, job: Job) -> Job:
    """A running job's own files don't name its nodes, so going there takes the scheduler's word."""
    if job.hosts or not is_unconfirmed(job):
        return job
    (job,) = await link.tracker.look([job])
    if job.state is not State.RUNNING:
        raise Refused(f"{job.ref} {job.state.predicate}; this needs a running job.")
    return job
