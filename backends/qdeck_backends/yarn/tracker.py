"""Following the tasks of qdeck's own applications."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path

from cachetools import TTLCache

from qdeck_backends.transport.clock import Clock
from qdeck_backends.transport.concurrency import MOST_AT_ONCE
from qdeck_backends.yarn.applications import Application
from qdeck_backends.yarn.journal import Journal, task_jobs
from qdeck_backends.yarn.log_reader import LogFile, LogReader, NoLog
from qdeck_backends.yarn.master_api import MasterApi
from qdeck_backends.yarn.tags import JobTags, read_tags
from qdeck_store.errors import Refused, Unreachable, UsageError
from qdeck_store.records import Job
from qdeck_store.text.units import MIB

NODE_SECONDS = 10
# A node that doesn't answer is left alone this long, so that it doesn't slow every poll.
REST_SECONDS = 30
# For so long after its end, an application without a journal never had one; later, the node may have deleted it.
LOGS_KEPT_SECONDS = 600
PIECE = 4 * MIB
# As in master/WebServer.java.
MASTERS_PIECE = MIB
MOST_FINISHED = 200
MOST_RESTING = 10_000


@dataclass(slots=True)
class _Followed:
    journal: Journal = field(default_factory=Journal)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    # The progress and finality up to which the journal is read.
    read_up_to: tuple[float, bool] = (0, False)
    shown: tuple[object, ...] = ()
    jobs: list[Job] = field(default_factory=list)


class Tracker:
    """Reads an application's journal from its master or its master's node, but only when its progress has moved."""

    def __init__(self, logs: LogReader, masters: MasterApi, task_lists: Path, clock: Clock) -> None:
        self._logs = logs
        self._masters = masters
        self._task_lists = task_lists
        self._clock = clock
        self._followed: dict[str, _Followed] = {}
        # Nodes and applications that did not answer.
        self._resting: TTLCache[str, bool] = TTLCache(MOST_RESTING, REST_SECONDS)
        self._turns = asyncio.Semaphore(MOST_AT_ONCE)

    def request(self, app: Application) -> JobTags | None:
        return read_tags(app.tags, self._task_lists) if app.tags else None

    async def jobs(self, app: Application, whole: Job, request: JobTags) -> list[Job]:
        followed, current = await self._follow(app)
        shown = (whole, app.progress, followed.journal.offset, current)
        if shown != followed.shown:
            try:
                followed.jobs = task_jobs(app, whole, request, followed.journal, current=current)
            except UsageError:
                return [whole]  # Only its tags were qdeck's.
            followed.shown = shown
        return followed.jobs

    async def journal(self, app: Application) -> tuple[Journal, bool]:
        """The journal, and whether it has all that has happened."""
        followed, current = await self._follow(app)
        return followed.journal, current

    def keep_only(self, live: set[str]) -> None:
        """Forget all but these and the latest few others."""
        for app_id in [each for each in self._followed if each not in live][:-MOST_FINISHED]:
            del self._followed[app_id]

    async def _follow(self, app: Application) -> tuple[_Followed, bool]:
        followed = self._followed.setdefault(app.id, _Followed())
        now = (app.progress, app.is_final)
        async with followed.lock:
            if followed.read_up_to != now and await self._read(app, followed.journal):
                followed.read_up_to = now
            if app.is_final:
                followed.journal.feed_summary(app.diagnostics)
        return followed, followed.read_up_to == now

    async def _read(self, app: Application, journal: Journal) -> bool:
        if not app.has_master or not app.launched:
            return True
        async with self._turns:
            return await self._read_from_master(app, journal) or await self._read_from_node(app, journal)

    async def _read_from_master(self, app: Application, journal: Journal) -> bool:
        request = self.request(app)
        if not request or not request.listens or app.state != "RUNNING" or app.id in self._resting:
            return False
        try:
            address = await self._masters.address(app.id)
            while True:
                before = journal.offset
                piece = await self._masters.journal(address, request.tag, before)
                journal.feed(piece)
                if len(piece) < MASTERS_PIECE or journal.offset == before:
                    return True
        except (Unreachable, Refused):
            self._resting[app.id] = True
            return False

    async def _read_from_node(self, app: Application, journal: Journal) -> bool:
        if not app.master or app.master[1] in self._resting:
            return False
        file = LogFile(*app.master, "tasks")
        try:
            while True:
                chunk = await self._logs.read(file, journal.offset, PIECE, NODE_SECONDS)
                journal.feed(chunk.data)
                if len(chunk.data) < PIECE or journal.offset == chunk.offset:
                    return True
        except NoLog:
            return app.is_final and self._clock.now() - app.finished / 1000 < LOGS_KEPT_SECONDS
        except (Unreachable, Refused):
            self._resting[file.node] = True
            return False
