"""Following the job of a new shell: saying why it waits, withdrawing it, and telling how it ended."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from qdeck_backends.interface import Explains, FollowsShells, Kills
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_store.answers import Explanation
from qdeck_store.errors import QdeckError, Refused
from qdeck_store.profile import Ability
from qdeck_store.records import Job
from qdeck_store.spec import ShellSpec

# Seconds. The wait between looks doubles from the first, up to the cluster's polling interval.
_FIRST_LOOK = 1.0
# A wait that is this short needs no explaining.
_USUAL_WAIT = 2.5
_EXPLAIN_EVERY = 60
# A job that is not found for this long can't be followed.
_SEARCH_TIME = 10


class ShellJob:
    def __init__(self, link: ClusterLink, backend: FollowsShells, spec: ShellSpec) -> None:
        self._link, self._backend, self._spec = link, backend, spec
        self._job: Job | None = None

    async def wait_for_slots(self, say: Callable[[str], Awaitable[None]]) -> None:
        """Returns once the job has started, or if it can't be found. Raises Refused if it never will start."""
        began, pause, misses = time.monotonic(), _FIRST_LOOK, 0
        said, explained_at, explained_reason = "", -float(_EXPLAIN_EVERY), None
        while True:
            await asyncio.sleep(pause)
            pause = min(2 * pause, max(_FIRST_LOOK, self._link.config.poll))
            waited = time.monotonic() - began
            try:
                job = await self._backend.find_shell(self._spec)
            except QdeckError:
                # A failed look is no miss, and starts the count again.
                job, misses = None, -1
            if job is None or job.state.is_final:
                misses += 1
                # At the first miss, the shell's program may be about to say what happened.
                if self._job and misses > 1:
                    raise Refused(f"The shell's job, {self._job.id}, was removed from the queue while it waited.")
                if not self._job and waited > _SEARCH_TIME:
                    return
                continue
            self._job, misses = job, 0
            if not job.state.is_waiting:
                return
            if waited > _USUAL_WAIT and (waited - explained_at > _EXPLAIN_EVERY or job.reason != explained_reason):
                explained_at, explained_reason = waited, job.reason
                why = await self._explain(job)
                if why.impossible:
                    raise Refused(f"{self._link.name} can't run such a shell. {why.summary}")
                if why.summary != said:
                    said = why.summary
                    await say(f"The shell is job {job.id} on {self._link.name}. {said} Ctrl-C gives up.")

    async def withdraw(self) -> None:
        """Some programs leave their request in the queue when they are hung up on."""
        backend = self._link.backend
        job = await self._backend.find_shell(self._spec)
        if job and not job.state.is_final and isinstance(backend, Kills):
            refusals = await backend.kill([job])
            # The program may have withdrawn it in between.
            if refusals and (job := await self._backend.find_shell(self._spec)) and job.state.is_waiting:
                raise Refused(refusals[job.id])

    async def why_it_ended(self, status: int, output: bytes) -> str | None:
        return await self._backend.why_shell_ended(self._spec, self._job, status, output)

    async def _explain(self, job: Job) -> Explanation:
        backend = self._link.backend
        if self._link.profile.can(Ability.EXPLAIN) and isinstance(backend, Explains):
            with suppress(QdeckError):
                return await backend.explain(job._replace(cluster=self._link.name))
        return Explanation(f"It waits: {job.reason}." if job.reason else "It waits for its slots.")
