"""One tunnel for each job or login host, shared by all who need it, so that it costs one session on the server."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from qdeck_backends.interface import DialsNodes, JobMarks, StreamsToJobs
from qdeck_backends.transport.base import Command
from qdeck_daemon.actions.shells import check_login_host
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_daemon.polling.doubts import with_hosts
from qdeck_daemon.sessions.tunnel import Tunnel
from qdeck_store.errors import QdeckError
from qdeck_store.profile import Ability
from qdeck_store.records import Job

# Seconds for which one stays after its last use. An ssh tool connects several times in a row.
_LINGER = 20
# A browser tries again at once, and each try would start a step or a job.
_PAUSE_AFTER_FAILURE = 2


class _Shared:
    def __init__(self, link: ClusterLink, job: Job | None) -> None:
        self.users = 0
        self.opened: asyncio.Future[Tunnel | QdeckError] = asyncio.get_running_loop().create_future()
        self.task = asyncio.create_task(self._run(link, job))
        self.closing: asyncio.Task[None] | None = None

    @property
    def is_over(self) -> bool:
        outcome = self.opened.result() if self.opened.done() and not self.opened.cancelled() else None
        return self.task.done() or bool(self.task.cancelling()) or (isinstance(outcome, Tunnel) and outcome.is_lost)

    async def close_when_idle(self) -> None:
        await asyncio.sleep(_LINGER)
        with suppress(Exception):
            while isinstance(tunnel := self.opened.result(), Tunnel) and await tunnel.has_background_work():
                await asyncio.sleep(_LINGER)
        self.task.cancel()

    async def _run(self, link: ClusterLink, job: Job | None) -> None:
        try:
            tunnel = await _open(link, job)
        except QdeckError as error:
            self.opened.set_result(error)
            await asyncio.sleep(_PAUSE_AFTER_FAILURE)
            return
        except Exception as error:
            self.opened.set_exception(error)
            return
        self.opened.set_result(tunnel)
        try:
            with suppress(QdeckError):
                await tunnel.until_lost()
        finally:
            tunnel.close()


class Tunnels:
    def __init__(self) -> None:
        # By the transport, which outlasts a change of the cluster's settings or name, and by the job's uid.
        self._shared: dict[tuple[object, int | None], _Shared] = {}
        # When the user last worked in each job, by its uid.
        self.used_at: dict[int, float] = {}

    @asynccontextmanager
    async def to(self, link: ClusterLink, job: Job | None) -> AsyncIterator[Tunnel]:
        """To the first node of a running job or task, or else to the login host."""
        link.check_writable()
        key = (link.transport, job.uid if job else None)
        self._shared = {key: each for key, each in self._shared.items() if not each.is_over}
        shared = self._shared[key] = self._shared.get(key) or _Shared(link, job)
        shared.users += 1
        if shared.closing:
            shared.closing.cancel()
        try:
            outcome = await asyncio.shield(shared.opened)
            if isinstance(outcome, QdeckError):
                raise type(outcome)(str(outcome))
            yield outcome
        finally:
            shared.users -= 1
            if not shared.users:
                shared.closing = asyncio.create_task(shared.close_when_idle())

    def note_use(self, job: Job | None) -> None:
        if job and job.uid in self.used_at:
            self.used_at[job.uid] = time.time()

    def close(self) -> None:
        for shared in self._shared.values():
            shared.task.cancel()


async def _open(link: ClusterLink, job: Job | None) -> Tunnel:
    if job is None:
        await check_login_host(link)
        shell = Command(["/bin/sh"], cwd="~")
        return await Tunnel.open([partial(link.transport.open_stream, shell)], JobMarks())
    backend: StreamsToJobs | DialsNodes = await link.require(Ability.STREAM, StreamsToJobs | DialsNodes)
    job = await with_hosts(link, job)
    if isinstance(backend, DialsNodes):
        return await Tunnel.open([partial(backend.dial_node, job)], await backend.marks_of(job))
    ways = [partial(link.transport.open_stream, way) for way in await backend.ways_into_job(job)]
    return await Tunnel.open(ways, await backend.marks_of(job))
