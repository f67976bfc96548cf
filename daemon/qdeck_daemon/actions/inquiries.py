"""Questions about one job, asked on demand and remembered briefly so that many windows cost one call."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from qdeck_backends.interface import Explains, MeasuresUsage, Ranks, ReadsLogs, SearchesLogs, Stream
from qdeck_daemon.actions.limiting import with_figures
from qdeck_daemon.fleet import Worker
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_daemon.polling.meter import Budget
from qdeck_store.answers import Explanation, LogChunk, Rank, Usage
from qdeck_store.db.parts import in_scheduler
from qdeck_store.db.watching import is_unconfirmed
from qdeck_store.db.writing import jobs
from qdeck_store.errors import PutOff, Refused, StoreError
from qdeck_store.log_search import LogExcerpt, LogSearch
from qdeck_store.profile import Ability
from qdeck_store.ranges import first_task
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text.units import MIB

T = TypeVar("T")

MAX_LOG_READ = 4 * MIB
_MOST_ANSWERS = 512
_LONGEST_PAUSE = 300


class _Question(NamedTuple):
    first_asked_at: float
    asked_at: float
    answer: asyncio.Future[Any]

    def stands(self, lifetime: float, *, backs_off: bool) -> bool:
        """Whoever follows a log keeps asking, so "not yet" and "no" last as long again as they have held."""
        if not self.answer.done():
            return True
        if self.answer.cancelled() or not isinstance(error := self.answer.exception(), Refused | None):
            return False
        pause = min(self.asked_at - self.first_asked_at, _LONGEST_PAUSE) if error or backs_off else 0
        return time.monotonic() - self.asked_at < max(pause, 0 if error else lifetime)


class Inquiries:
    def __init__(self) -> None:
        self._answers: dict[Hashable, _Question] = {}
        # Counts the user's actions, after any of which a job may wait for another reason.
        self.changes = 0
        # Searches of one cluster take turns, so that its polls always find a free session.
        self._searching: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def read_log(self, link: ClusterLink, job: Job, stream: Stream, offset: int, length: int) -> LogChunk:
        backend: ReadsLogs = await link.require(Ability.LOGS, ReadsLogs)
        length = min(length, MAX_LOG_READ)
        return await self._on_log(link, backend, job, stream, lambda place: backend.read_log(place, offset, length))

    async def search_log(self, link: ClusterLink, job: Job, stream: Stream, search: LogSearch) -> LogExcerpt | None:
        backend: ReadsLogs = await link.require(Ability.LOGS, ReadsLogs)
        if not isinstance(backend, SearchesLogs):
            return None
        async with self._searching[link.name]:
            return await self._on_log(link, backend, job, stream, lambda place: backend.search_log(place, search))

    async def _on_log(
        self, link: ClusterLink, backend: ReadsLogs, job: Job, stream: Stream, use: Callable[[str], Awaitable[T]]
    ) -> T:
        job = in_scheduler(link.reader, link.reader.representative_task(job.uid) or job)
        if job.is_stand_in:
            raise Refused(f"{job.ref} has not been submitted, and has no log.")
        lacks_path = (job.stdout if stream == "stdout" else job.stderr) is None
        may_have_started = job.state.is_waiting and not job.restarts and (lacks_path or not link.is_covered(job))
        if may_have_started or (lacks_path and is_unconfirmed(job)):
            await self._once(("look", job.uid, job.state), 2, lambda: link.tracker.look([job]), backs_off=True)
            job = link.reader.job(job.uid) or job
        try:
            key = ("log", job.uid, job.state, job.started_at, is_unconfirmed(job), stream)
            location = await self._once(key, 3600, lambda: backend.locate_log(job, stream))
            return await use(location)
        except Refused:
            if job.state.is_waiting:
                raise Refused(f"{job.ref} {job.state.predicate}, and has no log yet.") from None
            raise

    async def explain(self, worker: Worker, job: Job, *, is_unasked: bool = False) -> Explanation:
        link = worker.link
        backend: Explains = await link.require(Ability.EXPLAIN, Explains)
        job = _first_task(link, job, State.ERROR, State.PENDING, State.HELD)
        if job.is_owed:
            return Explanation("It is held." if job.state is State.HELD else job.reason or "")
        job = in_scheduler(link.reader, job) if job.pack_uid else job
        if not job.state.is_waiting:
            raise Refused(f"{job.ref} {job.state.predicate}, so it isn't waiting.")
        if explanation := link.waits.explain(job):
            return explanation
        key = ("explain", job.uid, job.state, job.reason, job.queue, job.slots, job.memory, job.time_limit)

        async def ask() -> Explanation:
            _charge_if(is_unasked, link)
            return await with_figures(worker, job, await backend.explain(first_task(job)))

        return await self._once((*key, self.changes), link.config.poll, ask)

    async def rank(self, worker: Worker, job: Job) -> Rank | None:
        link, backend = worker.link, worker.link.backend
        await link.survey_if_due()
        if not isinstance(backend, Ranks):
            return (await self.explain(worker, job)).rank if link.profile.can(Ability.EXPLAIN) else None
        job = _first_task(link, job, State.PENDING)
        job = in_scheduler(link.reader, job) if job.pack_uid else job
        if job.is_owed or job.state is not State.PENDING:
            return None
        return await self._once(("rank", job.uid, self.changes), link.config.poll, lambda: backend.rank(job))

    async def usage(self, link: ClusterLink, job: Job, *, is_unasked: bool = False) -> Usage:
        job = link.reader.representative_task(job.uid) or job
        job = in_scheduler(link.reader, job) if job.pack_uid else job
        is_stored = job.state.is_final and job.cpu_time is not None and job.peak_memory
        if job.started_at is None or (is_stored and not (link.backend.rounds_up_slots and (job.slots or 1) > 1)):
            return Usage(job.cpu_time, job.peak_memory)
        backend: MeasuresUsage = await link.require(Ability.USAGE, MeasuresUsage)
        lifetime = 600 if job.state.is_final else link.config.poll
        key = ("usage", job.uid, job.state, job.started_at, is_unconfirmed(job))
        return await self._once(key, lifetime, lambda: _measure(link, backend, job, is_unasked=is_unasked))

    async def _once(
        self, key: Hashable, lifetime: float, ask: Callable[[], Awaitable[T]], *, backs_off: bool = False
    ) -> T:
        question, now = self._answers.pop(key, None), time.monotonic()
        if question is None or not question.stands(lifetime, backs_off=backs_off):
            question = _Question(question.first_asked_at if question else now, now, asyncio.ensure_future(ask()))
        self._answers[key] = question
        if len(self._answers) > _MOST_ANSWERS:
            del self._answers[next(iter(self._answers))]
        result: T = await asyncio.shield(question.answer)
        return result


def _charge_if(is_unasked: bool, link: ClusterLink) -> None:
    if is_unasked and not link.meter.begin_unasked(Budget.of(link.config, watched=True)):
        raise PutOff(f"The polling budget of {link.name} has no room for that now.")


async def _measure(link: ClusterLink, backend: MeasuresUsage, job: Job, *, is_unasked: bool) -> Usage:
    _charge_if(is_unasked, link)
    usage = await backend.usage(job)
    if usage.peak_memory and job.state is State.RUNNING:
        with suppress(StoreError):
            async with link.writer.transaction() as db:
                await jobs.note_peak_memory(db, job, usage.peak_memory)
    return usage


def _first_task(link: ClusterLink, job: Job, *states: State) -> Job:
    for state in states if job.tasks else ():
        if task := link.reader.any_task(job.uid, [state]):
            return task
    return job
