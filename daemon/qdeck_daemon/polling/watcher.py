"""Seeing jobs start and end by their files on the login host, between polls and with no scheduler command."""

import asyncio
import logging
import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from qdeck_backends.interface.traces import LeavesTraces, Sign, Trace, TraceKind
from qdeck_backends.jobscript.file_watch import FileWatch, can_watch
from qdeck_backends.jobscript.record import MAX_RECORD_BYTES
from qdeck_daemon.failures import as_qdeck_error
from qdeck_daemon.polling import own_word
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_daemon.polling.doubts import Doubts
from qdeck_store.db import watching
from qdeck_store.errors import NotConnected
from qdeck_store.records import Job
from qdeck_store.states import Health, State
from qdeck_store.text.units import MIB

log = logging.getLogger(__name__)

# The seconds between looks grow with the time since anything changed, by this share of it.
_QUICKEST, _SLOWEST_WHILE_WATCHED, _SLOWEST, _SLOWING = 0.5, 1.0, 5.0, 1 / 60
# A log tells only of a start, which nothing waits for.
_QUICKEST_FOR_LOGS = 2.0
# A look takes in this many files each time, and as many of the others in turn.
_FILES_IN_A_TURN = 100
_MOST_FILES_A_SECOND = 200
_LONGEST_READ = MIB
# After a look that takes this long, the watch is not relied on.
_OVERDUE = 3
_LONGEST_PAUSE = 60
# A listing may be this far behind a job's own files.
_LISTING_LAG = 5


@dataclass
class _Watched:
    job: Job
    trace: Trace
    has_retries: bool
    # As of the last look at its file, which was at `looked_at` by the cluster's clock.
    size: int | None = None
    sign: Sign | None = None
    looked_at: float | None = None


class Watcher:
    """Acts only when what a file says has changed, so a scheduler that disagrees has the last word."""

    def __init__(self, link: ClusterLink) -> None:
        self._link = link
        self._doubts = Doubts(link)
        self._watched: dict[int, _Watched] = {}
        self._by_path: dict[str, list[_Watched]] = {}
        self._covered: set[int] = set()
        self._store_changed = asyncio.Event()
        self._changed_at = time.monotonic()
        self._answer_due = 0.0
        self._turn = 0
        self._last_known_poll = link.reader.cluster(link.name).polled_at
        if isinstance(link.backend, LeavesTraces):
            self._backend = link.backend
            link.is_covered = self._covers
            link.spawn(self._note_changes())
            link.spawn(self._run())

    def _covers(self, job: Job) -> bool:
        is_in_hand = not job.killed_at and job.state is not State.FINISHING
        return is_in_hand and job.uid in self._covered and time.monotonic() < self._answer_due

    async def _note_changes(self) -> None:
        with self._link.hub.watching(clusters=()) as notices:
            while True:
                if not (await notices.take()).get(self._link.name, set()).isdisjoint(("jobs", "clusters")):
                    self._store_changed.set()

    async def _run(self) -> None:
        link, pause = self._link, _QUICKEST
        while True:
            await self._store_changed.wait()
            began = time.monotonic()
            try:
                # Jobs that no poll has checked since the daemon was last up may be long gone.
                cluster = link.reader.cluster(link.name)
                if self._choose_files() and cluster.health is Health.OK and cluster.polled_at != self._last_known_poll:
                    with closing(await FileWatch.start(link.transport)) as files:
                        await self._watch(files)
                elif not self._watched:
                    # Choosing costs queries for each array, so it is done no oftener than while files are watched.
                    await asyncio.sleep(_QUICKEST)
            except NotConnected:
                # It is tried again after the next poll or action.
                pass
            except Exception as error:
                log.debug("%s: watching jobs' files: %s", link.name, as_qdeck_error(error, link.writer))
                pause = _QUICKEST if time.monotonic() - began > _LONGEST_PAUSE else min(2 * pause, _LONGEST_PAUSE)
                self._answer_due = 0
                await asyncio.sleep(pause)
                self._store_changed.set()
            self._answer_due = 0

    async def _watch(self, files: FileWatch) -> None:
        """Until there is nothing to watch."""
        while self._choose_files():
            paths = self._next_paths()
            self._answer_due = time.monotonic() + _OVERDUE
            await self._look(files, paths)
            self._answer_due = float("inf")
            await self._pause(len(paths))

    async def _pause(self, files: int) -> None:
        link, began = self._link, time.monotonic()
        await asyncio.sleep(max(_QUICKEST, files / _MOST_FILES_A_SECOND))
        while not self._store_changed.is_set():
            slowest = _SLOWEST_WHILE_WATCHED if link.hub.is_watched(link.name) else _SLOWEST
            pause = min((began - self._changed_at) * _SLOWING, slowest)
            left = began + (pause if self._covered else max(pause, _QUICKEST_FOR_LOGS)) - time.monotonic()
            if left <= 0:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._store_changed.wait(), min(left, _SLOWEST_WHILE_WATCHED))

    def _choose_files(self) -> bool:
        """False if there are none."""
        if not self._store_changed.is_set():
            return bool(self._watched)
        link = self._link
        jobs = watching.jobs_to_watch(link.reader, link.name, link.profile.user)
        submits = watching.submits(link.reader, {job.tag for job in jobs if job.tag})
        self._store_changed.clear()
        before, self._watched, self._by_path, self._covered = self._watched, {}, defaultdict(list), set()
        for job in jobs:
            submit = submits.get(job.tag or "", watching.Submit(has_record=False, has_retries=False))
            trace = self._backend.trace_of(job, has_record=submit.has_record)
            if trace is None or not can_watch(trace.path):
                continue
            each = before.get(job.uid)
            if each is None or each.trace != trace:
                each, self._changed_at = _Watched(job, trace, submit.has_retries), time.monotonic()
            each.job = job
            self._watched[job.uid] = each
            self._by_path[trace.path].append(each)
            if trace.kind is not TraceKind.LOG:
                self._covered |= {job.uid, *job.counted_in}
        return bool(self._watched)

    def _next_paths(self) -> list[str]:
        paths = list(self._by_path)
        turns = range(_FILES_IN_A_TURN, len(paths), _FILES_IN_A_TURN)
        if not turns:
            return paths
        self._turn += 1
        start = turns[self._turn % len(turns)]
        return paths[:_FILES_IN_A_TURN] + paths[start : start + _FILES_IN_A_TURN]

    async def _look(self, files: FileWatch, paths: Sequence[str]) -> None:
        now = self._link.clock.now()
        sizes = await files.sizes(paths)
        looked = [each for path in paths for each in self._by_path[path]]
        grown = [each for each in looked if sizes.get(each.trace.path, each.size) != each.size]
        signs = await self._read_signs(files, grown, sizes)
        if news := {uid: sign for uid, sign in signs.items() if sign != self._watched[uid].sign}:
            self._changed_at = time.monotonic()
            await self._act_on(news)
        for each in looked:
            each.size, each.looked_at = sizes.get(each.trace.path), now
            each.sign = signs.get(each.job.uid, each.sign)

    async def _read_signs(
        self, files: FileWatch, grown: Sequence[_Watched], sizes: Mapping[str, int]
    ) -> dict[int, Sign]:
        signs = {
            each.job.uid: sign
            for each in grown
            if each.trace.kind is TraceKind.LOG and each.size is None and (sign := self._sign_of_log(each))
        }
        to_read: dict[str, list[Job]] = defaultdict(list)
        growth = 0
        for each in (each for each in grown if each.trace.kind is not TraceKind.LOG):
            to_read[each.trace.path].append(each.job)
            if each.size is not None:
                growth = max(growth, sizes[each.trace.path] - each.size)
        ends = await files.ends(list(to_read), min(MAX_RECORD_BYTES + growth, _LONGEST_READ)) if to_read else {}
        for path, data in ends.items():
            by_id = self._backend.signs_in(data, to_read[path])
            signs |= {job.uid: by_id[job.id] for job in to_read[path] if job.id in by_id}
        return signs

    def _sign_of_log(self, each: _Watched) -> Sign | None:
        """Only a log that was seen to appear, and has the job's id in its name, is sure to be of this job's start."""
        job, path = each.job, each.trace.path
        numbers = re.findall(r"[1-9]\d*|0(?!\d)", path)
        is_its_own = all(number in numbers for number in re.findall(r"\d+", job.id)) and len(self._by_path[path]) == 1
        if each.looked_at is None:
            return Sign() if is_its_own and not job.restarts else None
        return Sign(started_at=self._link.clock.now()) if is_its_own else Sign()

    async def _act_on(self, signs: Mapping[int, Sign]) -> None:
        link = self._link
        cluster, now = link.reader.cluster(link.name), link.clock.now()
        listed_at = (cluster.polled_at or 0) + cluster.clock_offset - _LISTING_LAG
        doubted: list[Job] = []

        def moved_on(job: Job) -> Job:
            each, sign = self._watched[job.uid], signs[job.uid]
            latest = sign.ended_at or sign.started_at
            if latest is None:
                is_news = each.looked_at or (job.submitted_at or 0) > listed_at or each.trace.kind is TraceKind.LOG
                doubted.extend([job] if is_news and job.state not in (State.HELD, State.ERROR) else [])
                return job
            # What a file said before it was watched, a later listing has answered.
            if each.looked_at is None and latest < listed_at and not job.left_at:
                return job
            since = each.looked_at or job.submitted_at or 0
            new = own_word.moved_on(job, sign, since=since, now=now, has_retries=each.has_retries)
            doubted.extend([new] if sign.ended_at and not new.state.is_final else [])
            return new

        changed = await link.tracker.record_own_word(list(signs), moved_on)
        # An array that may have unseen tasks has no outcome until accounting is asked.
        arrays = link.reader.jobs_by_uid({uid for job in changed if job.state.is_final for uid in job.counted_in})
        self._doubts.add([*doubted, *(array for array in arrays if array.state is State.FINISHING and array.left_at)])
