"""A few quick looks at jobs just acted on, unless their files will show their progress before the next poll."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_store.errors import QdeckError
from qdeck_store.records import Job
from qdeck_store.states import State

# How long after an action a job is looked at. One command covers all the jobs that are being followed.
_LOOK_AT_SECONDS = (1, 3, 7, 15, 30)
_MOST_JOBS = 200


class Follower:
    def __init__(self, link: ClusterLink) -> None:
        self._link = link
        self._ages: dict[int, int] = {}
        self._task: asyncio.Task[None] | None = None

    def follow(self, acted_on: Iterable[Job]) -> None:
        for job in acted_on:
            if _may_move_soon(job) and len(self._ages) < _MOST_JOBS:
                self._ages[job.uid] = 0
        if self._ages and (self._task is None or self._task.done()):
            self._task = self._link.spawn(self._run())

    async def _run(self) -> None:
        while self._ages:
            await asyncio.sleep(1)
            self._ages = {uid: age + 1 for uid, age in self._ages.items() if age < _LOOK_AT_SECONDS[-1]}
            if any(age in _LOOK_AT_SECONDS for age in self._ages.values()):
                await self._look()

    async def _look(self) -> None:
        uids = set(self._ages)
        moving: list[Job] = []
        # The next poll reports an outage; adding to it here would help nobody.
        with suppress(QdeckError):
            stored = await self._link.tracker.stored(uids)
            watched = [job for job in stored if _may_move_soon(job) and not self._link.is_covered(job)]
            moving = list(filter(_may_move_soon, await self._link.tracker.look(watched))) if watched else []
        for uid in uids - {job.uid for job in moving}:
            self._ages.pop(uid, None)


def _may_move_soon(job: Job) -> bool:
    return not job.state.is_final and job.state is not State.HELD
