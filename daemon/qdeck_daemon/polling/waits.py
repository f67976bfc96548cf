"""Jobs that the daemon holds until others have succeeded. They show as pending, and keep the user's hold apart."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence

from msgspec.structs import replace

from qdeck_backends.interface import Refusals
from qdeck_store.answers import Explanation
from qdeck_store.db.reader import Reader
from qdeck_store.db.waits import Wait, wait_of, waits_of
from qdeck_store.db.writing import waits
from qdeck_store.db.writing.writer import Writer
from qdeck_store.insight.pipelines import as_listed
from qdeck_store.ranges import IdSet
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text.dependencies import AWAITS_RELEASE, after_failed_dependency

_MOST_NAMED = 5


class Waits:
    def __init__(self, cluster: str, reader: Reader, writer: Writer) -> None:
        self._cluster, self._reader, self._writer = cluster, reader, writer
        # Held while a wait is acted on, so that a release and the user's hold can't cross.
        self.lock = asyncio.Lock()
        # Set when a wait may be over.
        self.changed = asyncio.Event()

    async def save(self, wait: Wait) -> None:
        async with self._writer.transaction(durable=True) as db:
            await waits.save(db, wait)

    def as_shown(self, reports: Iterable[Job]) -> Iterable[Job]:
        """The scheduler's reports, with the daemon's own holds shown as the waits that they are."""
        by_tag = waits_of(self._reader, self._cluster, even_if_over=True)
        if not by_tag:
            return reports
        return (_as_shown(job, by_tag[job.tag]) if job.tag in by_tag else job for job in reports)

    async def act(
        self, verb: str, jobs: Sequence[Job], send: Callable[[Sequence[Job]], Awaitable[Refusals]]
    ) -> Refusals:
        """The user's action. A hold or a release is only noted for a job that has to stay held anyway."""
        if verb not in ("hold", "release"):
            return await send(jobs)
        async with self.lock:
            by_tag = waits_of(self._reader, self._cluster)
            for tag in {job.tag or "" for job in jobs} & by_tag.keys():
                await self._note_hold(by_tag[tag], [job for job in jobs if job.tag == tag], verb == "hold")
            noted = {job.uid for job in jobs if job.tag in by_tag and (verb == "release" or is_kept(job))}
            others = [job for job in jobs if job.uid not in noted]
            return await send(others) if others else {}

    async def _note_hold(self, wait: Wait, jobs: Sequence[Job], is_held: bool) -> None:
        named = IdSet(row.id for job in jobs for row in self._reader.tasks_or_itself(job))
        holds = {job_id: held for job_id, held in wait.holds.items() if not named.covers(job_id)}
        await self.save(replace(wait, holds=holds | {job.id: is_held for job in jobs}))

    def explain(self, job: Job) -> Explanation | None:
        """None unless the daemon is to release it."""
        wait = wait_of(self._reader, job.tag)
        if wait is None or wait.is_over or job.state not in (State.PENDING, State.HELD):
            return None
        if wait.failed:
            return Explanation("It is about to be cancelled.", impossible=True, failed_dependencies=wait.failed)
        stored = [as_listed(self._reader, each) for each in self._reader.jobs_by_uid(wait.awaited.values())]
        awaited = [each for each in stored if each.state is not State.SUCCEEDED]
        names = [f"{each.ref}, which {each.state.predicate}" for each in awaited[:_MOST_NAMED]]
        names += [f"{len(awaited) - _MOST_NAMED:,} more"] if len(awaited) > _MOST_NAMED else []
        if not names:
            return Explanation("The jobs that it waited for have succeeded, and the daemon has yet to release it.")
        waits_for = f"waits for {', and for '.join(names)}"
        if job.state is State.HELD:
            return Explanation(f"It is held until you release it, and it also {waits_for}.")
        return Explanation(f"It {waits_for}. The daemon then releases it, so this machine has to be awake.")


def is_kept(job: Job) -> bool:
    """Whether only the daemon holds it."""
    return job.state is State.PENDING and job.reason == AWAITS_RELEASE


def _as_shown(job: Job, wait: Wait) -> Job:
    if job.state is State.HELD and not (wait.is_over or wait.user_holds(job)):
        return job._replace(state=State.PENDING, reason=AWAITS_RELEASE)
    if job.state is State.CANCELLED and wait.failed and job.started_at is None:
        return job._replace(reason=after_failed_dependency(wait.failed))
    return job
