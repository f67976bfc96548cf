"""Finding the jobs that no poll saw: those that came and went between two, and those from before the first.

The store holds how far accounting has been read, so a failure or a restart of the daemon skips nothing.
"""

import logging
import time
from collections.abc import Iterator, Sequence

from qdeck_backends.interface import CatchesUp
from qdeck_daemon.polling.clock import has_passed
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_daemon.polling.meter import Budget
from qdeck_daemon.polling.reconcile import by_job
from qdeck_store.db.writing import clusters
from qdeck_store.errors import NoAccounting, QdeckError
from qdeck_store.records import Job

log = logging.getLogger(__name__)

_HOUR, _DAY = 3600, 86400
_HISTORY_SPAN = 14 * _DAY
# Where all of that span may be too much to ask for, it is approached by these steps.
_STEPS = (_HOUR, _DAY, _HISTORY_SPAN)
# Everyone's history is left out where the next step would bring more jobs and tasks than this.
MOST_OF_EVERYONE = 50_000
# Beside the backend's usual lag, for a record that is later still.
_OVERLAP = 300
_TRIES = 3
# It takes at most one command of the budget in this many.
_COMMANDS_APART = 5
_JOBS_IN_A_TRANSACTION = 5000


class UnseenJobs:
    def __init__(self, link: ClusterLink) -> None:
        self._link = link
        self._caught_up_at = self._import_failed_at = float("-inf")
        self._failures = self._import_failures = 0
        self._start_import()

    def _start_import(self) -> None:
        self._steps = list(_STEPS if self._link.config.users == "all" else _STEPS[-1:])
        self._only_own = self._has_shortened_steps = False

    def retry_soon(self) -> None:
        """The cluster answers again, so what failed meanwhile says nothing about its accounting."""
        self._caught_up_at = self._import_failed_at = float("-inf")

    def is_due(self) -> bool:
        link, config = self._link, self._link.config
        budget = Budget.of(config, watched=link.hub.is_watched(link.name))
        interval = max(config.idle_poll, 4 * config.poll, _COMMANDS_APART * budget.seconds_per_command)
        interval *= 2 if config.users == "all" else 1
        # It is asked after a poll, so just missing one would double the wait.
        return has_passed(interval * 2 ** min(self._failures, 3) - config.poll / 2, self._caught_up_at)

    async def catch_up(self) -> None:
        """Read what accounting has recorded since the last time."""
        link = self._link
        if not isinstance(link.backend, CatchesUp):
            return
        self._caught_up_at, now = time.time(), link.clock.now()
        async with link.writer.transaction() as db:
            read = await clusters.accounting_marks(db, link.name)
            since = self._resumed_at(read, now)
            if since < now - _HOUR and (link.config.users == "all" or self._failures >= _TRIES):
                # A long gap may be too much for one question, so most of it is left to the import.
                unread_since = since if read.unread_since is None else min(since, read.unread_since)
                await clusters.update(db, link.name, unread_since=unread_since)
                self._start_import()
                since = now - _HOUR
        try:
            await self._read(link.backend, since)
        except NoAccounting:
            return
        except QdeckError:
            self._failures += 1
            raise
        self._failures = 0
        async with link.writer.transaction() as db:
            await clusters.update(db, link.name, accounted_until=now)

    async def import_history(self) -> bool:
        """Take the import's next step, if one is due. True if that has caught up as well."""
        link = self._link
        pause = min(link.config.poll * 2 ** min(self._import_failures, 20), _DAY)
        if not isinstance(link.backend, CatchesUp) or not has_passed(pause, self._import_failed_at):
            return False
        async with link.writer.transaction() as db:
            read = await clusters.accounting_marks(db, link.name)
        if read.unread_since is None:
            return False
        began, now = time.time(), link.clock.now()
        earliest = max(read.unread_since, now - _HISTORY_SPAN)
        since = earliest if self._only_own else max(earliest, now - self._steps[0])
        try:
            count = await self._read_own(since) if self._only_own else await self._read(link.backend, since)
        except QdeckError as error:
            self._note_import_failure(error)
            return False
        self._import_failures = 0
        has_caught_up = not self._only_own and since <= self._resumed_at(read, now)
        async with link.writer.transaction() as db:
            if has_caught_up:
                self._caught_up_at = began
                await clusters.update(db, link.name, accounted_until=now)
            if since == earliest:
                await clusters.update(db, link.name, unread_since=None)
                return has_caught_up
        span = self._steps.pop(0)
        expected = count * min(self._steps[0], now - earliest) / span
        self._only_own = link.config.users == "all" and expected > MOST_OF_EVERYONE
        return has_caught_up

    def _note_import_failure(self, error: QdeckError) -> None:
        if not isinstance(error, NoAccounting):
            log.warning("%s: importing history: %s", self._link.name, error)
        self._import_failed_at = time.time()
        self._import_failures += 1
        if self._link.config.users == "all":
            self._only_own |= self._import_failures >= _TRIES
        elif self._import_failures == _TRIES and not self._has_shortened_steps:
            self._has_shortened_steps = True
            self._steps = list(_STEPS[1:])

    def _resumed_at(self, read: clusters.AccountingMarks, now: float) -> float:
        since = min(read.accounted_until or now, now) - self._link.backend.accounting_lag - _OVERLAP
        return max(since, now - _HISTORY_SPAN)

    async def _read_own(self, since: float) -> int:
        backend = self._link.backend_of_own_jobs()
        assert isinstance(backend, CatchesUp)
        try:
            await backend.survey()
            return await self._read(backend, since)
        finally:
            await backend.close()

    async def _read(self, backend: CatchesUp, since: float) -> int:
        """Gives the number of jobs and tasks in accounting's answer."""
        link = self._link
        asked_at = time.monotonic()
        ended = [job for job in await backend.ended_since(since) if job.state.is_final]
        async with link.writer.transaction() as db:
            watched_since = (await clusters.accounting_marks(db, link.name)).watched_since or link.clock.now()
        old: list[list[Job]] = []
        new: list[list[Job]] = []
        for group in sorted(by_job(ended).values(), key=_end):
            # Ends are in whole seconds.
            if _end(group) < int(watched_since):
                old.append(group)
            else:
                new.append(group)
        for batch in _batches(new):
            await link.tracker.record_unseen(asked_at, batch, as_import=False)
        for batch in _batches(old):
            await link.tracker.record_unseen(asked_at, batch, as_import=True)
        return len(ended)


def _end(group: Sequence[Job]) -> float:
    return max(job.ended_at or 0 for job in group)


def _batches(groups: Sequence[Sequence[Job]]) -> Iterator[list[Job]]:
    batch: list[Job] = []
    for group in groups:
        batch += group
        if len(batch) >= _JOBS_IN_A_TRANSACTION:
            yield batch
            batch = []
    if batch:
        yield batch
