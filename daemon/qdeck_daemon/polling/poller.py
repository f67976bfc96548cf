"""When one cluster is polled, and what a poll does.

A poll lists the jobs. It also starts the other questions, which go on beside it and fail on their own.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass, field

from qdeck_daemon.failures import as_qdeck_error
from qdeck_daemon.polling.accounting import Accounting, AccountingRound
from qdeck_daemon.polling.capacity import CapacityWatch
from qdeck_daemon.polling.clock import ClockKeeper, has_passed
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_daemon.polling.first_listing import FirstListing
from qdeck_daemon.polling.job_records import RecordReader
from qdeck_daemon.polling.meter import Budget, on_request
from qdeck_daemon.polling.releaser import Releaser
from qdeck_daemon.polling.scratch import ScratchWatch
from qdeck_daemon.polling.submissions import Submissions
from qdeck_store.db.writing import clusters, jobs
from qdeck_store.db.writing.writer import Transaction
from qdeck_store.errors import NeedsLogin, NotConnected, QdeckError, StoreError
from qdeck_store.states import Health
from qdeck_store.text.typed_json import to_json

log = logging.getLogger(__name__)

_LONGEST_BACKOFF = 600
# Timers stand still while a laptop sleeps, so the wall clock is checked this often.
_LONGEST_SLEEP = 15
_SHORTEST_GAP = 0.1
# How long a request waits for nodes and accounting once the jobs are listed.
_WAIT_LIMIT: float = 10
# How long a person waits in all before being shown older data.
_WAIT_LIMIT_AT_A_TERMINAL: float = 5


@dataclass
class _Poll:
    """One poll, shared by all who ask before it starts."""

    # Whether it is to start at once, and whether it is then counted apart from the budget.
    is_urgent: bool = False
    is_requested: bool = False
    searches: bool = False
    listed: asyncio.Event = field(default_factory=asyncio.Event)
    error: str | None = None
    capacity: asyncio.Task[None] | None = None
    accounting: AccountingRound | None = None

    async def answered(self, *, capacity: bool, unseen_jobs: bool) -> None:
        await self.listed.wait()
        if self.accounting:
            answered = self.accounting.done if unseen_jobs else self.accounting.settled
            await answered.wait()
        if capacity and self.capacity:
            await asyncio.wait([self.capacity])


class Poller:
    def __init__(
        self, link: ClusterLink, submissions: Submissions, scratch: ScratchWatch, records: RecordReader
    ) -> None:
        self._link = link
        self._scratch = scratch
        self._records = records
        self._clock = ClockKeeper(link)
        self._capacity = CapacityWatch(link)
        self._accounting = Accounting(link, submissions)
        self._polled_at = link.reader.cluster(link.name).polled_at
        self._first = self._latest = self._next = _Poll()
        self._tried_at = 0.0
        self._failures = 0
        # Whether the next poll lists the nodes too.
        self._capacity_due = True
        self.error: str | None = None

    async def refresh(self, *, capacity: bool = True, search: bool = False) -> str | None:
        """Wait for a poll that starts after now, and gives the error of its listing.

        With `search`, accounting is asked for jobs that no poll saw.
        """
        poll = await self._request(capacity=capacity, search=search)
        await self._wait(poll.answered(capacity=capacity, unseen_jobs=search), _WAIT_LIMIT)
        return poll.error

    async def search(self, *, lists_jobs: bool = True) -> str | None:
        """Look for new jobs in the queue and in accounting. Gives the reason if one might have been missed."""
        if lists_jobs:
            poll = await self._request(capacity=False, search=True)
            if poll.accounting is None:
                return poll.error
            questions = poll.accounting
        else:
            questions = self._accounting.search()
        timeout = self._link.config.timeout
        if not await self._wait(questions.done.wait(), timeout):
            return f"Accounting has not answered within {timeout:g} seconds."
        return self._accounting.error

    async def freshen(self, *, capacity: bool) -> None:
        """For a person who is about to see old data, who waits briefly.

        Jobs are polled early if the budget has room. Nodes are listed in any case, as nothing else keeps them fresh.
        """
        poll = self._latest
        if poll.listed.is_set() and self._may_poll_early():
            poll = self._next
            poll.is_urgent = True
            self._link.schedule_changed.set()
        if capacity and self._tried_at and not self._failures and self._capacity.is_old:
            poll.capacity = self._capacity.start(poll.listed)
        await self._wait(poll.answered(capacity=capacity, unseen_jobs=not capacity), _WAIT_LIMIT_AT_A_TERMINAL)

    async def first_try(self) -> str | None:
        await self._link.unless_closed(self._first.listed.wait())
        if self._first.capacity:
            await self._wait(asyncio.wait([self._first.capacity]), _WAIT_LIMIT)
        return self.error

    @property
    def is_recent(self) -> bool:
        return not self.error and time.time() - (self._polled_at or 0) < 2 * self._link.config.idle_poll

    async def run(self) -> None:
        link = self._link
        link.spawn(Releaser(link).run())
        while True:
            await self._until_due()
            if self._tried_at:
                self._end_wait()
            poll = self._latest = self._next
            self._next = _Poll()
            on_request.set(poll.is_requested)
            link.wants_poll = False
            self._clock.note_jump()
            try:
                await self._poll(poll)
                self._failures, self.error = 0, None
            except Exception as error:
                await self._fail(as_qdeck_error(error, link.writer), poll)
            self._tried_at = time.time()
            poll.error = self.error
            poll.listed.set()

    async def _request(self, *, capacity: bool, search: bool) -> _Poll:
        poll = self._next
        poll.is_urgent = True
        poll.is_requested |= on_request.get()
        poll.searches |= search
        self._capacity_due |= capacity
        self._link.schedule_changed.set()
        await self._link.unless_closed(poll.listed.wait())
        return poll

    async def _wait(self, waiting: Awaitable[object], seconds: float) -> bool:
        try:
            await asyncio.wait_for(self._link.unless_closed(waiting), seconds)
        except TimeoutError:
            return False
        return True

    async def _until_due(self) -> None:
        while not self._next.is_urgent and (wait := self._seconds_left()) > 0:
            self._link.schedule_changed.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._link.schedule_changed.wait(), min(wait, _LONGEST_SLEEP))

    def _seconds_left(self) -> float:
        link = self._link
        if link.must_wait_for_login and self._failures:
            return float("inf")
        budget = Budget.of(link.config, watched=link.hub.is_watched(link.name), awaited=link.hub.is_awaited(link.name))
        if self._failures:
            gap = max(budget.interval, self._backoff())
        elif link.wants_poll or self._clock.has_jumped:
            gap = _SHORTEST_GAP
        else:
            gap = budget.interval * link.meter.intervals_to_wait(budget)
        since = time.time() - self._tried_at
        self._capacity_due |= link.wants_poll and link.backend.keeps_nodes_fresh
        return gap - since if since >= 0 else 0

    def _end_wait(self) -> None:
        """A poll that someone or something brings forward goes by the budget for an open dashboard."""
        link = self._link
        is_wanted = self._next.is_urgent or link.wants_poll or link.hub.is_watched(link.name)
        budget = Budget.of(link.config, watched=is_wanted, awaited=link.hub.is_awaited(link.name))
        link.meter.end_wait(max(0, time.time() - self._tried_at), budget)

    def _backoff(self) -> float:
        return float(min(self._link.config.poll * 2 ** min(self._failures - 1, 3), _LONGEST_BACKOFF))

    def _may_poll_early(self) -> bool:
        link = self._link
        if link.must_wait_for_login:
            return False
        gap = max(link.config.poll, self._backoff()) if self._failures else link.config.poll
        return has_passed(gap, self._tried_at) and link.meter.has_room(Budget.of(link.config, watched=True))

    async def _poll(self, poll: _Poll) -> None:
        link = self._link
        await link.survey_if_due(retry_login=True)
        with_capacity = self._capacity_due or self._capacity.is_due
        self._capacity_due = link.backend.keeps_nodes_fresh and not with_capacity
        # Over SSH both share a round trip, unless the cluster is in trouble and one question is enough.
        if with_capacity and not link.transport.is_local and not self._failures:
            poll.capacity = self._capacity.start(poll.listed)
        try:
            gone = await self._list_jobs(poll)
        except Exception as error:
            # Nodes may be listed where jobs are not. Once both have failed, the jobs alone are asked for.
            if not poll.capacity and not self._capacity.error and not isinstance(error, NotConnected):
                poll.capacity = self._capacity.start(poll.listed)
                self._scratch.measure_if_due(after_failure=False)
            raise
        if with_capacity and not poll.capacity:
            poll.capacity = self._capacity.start(poll.listed)
        after_failure = bool(self._failures)
        if after_failure:
            log.info("%s: answering again", link.name)
        link.login_needed = None
        poll.accounting = self._accounting.after_poll(gone, search=poll.searches, after_failure=after_failure)
        self._scratch.measure_if_due(after_failure=after_failure, after=poll.capacity)
        self._records.cluster_answers(after_failure=after_failure)
        link.waits.changed.set()

    async def _list_jobs(self, poll: _Poll) -> set[str]:
        """Gives the ids of the jobs that have left the queue and have no outcome yet."""
        link = self._link
        is_first = self._polled_at is None
        progress = FirstListing(link, self._narrow_to_own_jobs).write_if_due if is_first else None
        listing = await link.tracker.list_jobs(progress)
        if self._failures:
            await link.check_identity()
        await self._clock.read_if_due(anyway=poll.searches or bool(self._failures))
        now = time.time()
        async with link.writer.transaction() as db:
            await self._narrow_to_own_jobs(db)
            gone = await link.tracker.record_listing(db, listing, as_history=is_first)
            if is_first:
                await jobs.reattach_submissions(db, link.name)
            if (await clusters.accounting_marks(db, link.name)).watched_since is None:
                began = link.clock.now() - (time.monotonic() - listing.asked_at)
                await clusters.update(db, link.name, watched_since=began, accounted_until=began)
            fresh_until = now + 3 * link.config.idle_poll + link.config.timeout
            await self._record_health(
                db, Health.OK, None, polled_at=now, fresh_until=fresh_until, clock_offset=link.clock.offset
            )
        link.notify("clusters")
        self._polled_at = now
        return gone

    async def _narrow_to_own_jobs(self, db: Transaction) -> None:
        """Once `users` is changed to "me", others' jobs vanish from the listing without having ended."""
        link = self._link
        key = f"users:{link.name}"
        if (listed := link.reader.meta(key)) != link.config.users:
            if listed == "all" and link.profile.user:
                await jobs.forget_other_users(db, link.name, link.profile.user)
            await db.set_meta(key, link.config.users)

    async def _fail(self, error: QdeckError, poll: _Poll) -> None:
        link = self._link
        if str(error) != self.error:
            log.warning("%s: %s", link.name, error)
        self._failures += 1
        self._capacity_due = True
        self.error = str(error)
        link.login_needed = error if isinstance(error, NeedsLogin) else None
        # With the disk full even this fails, and readers go by the last poll's age.
        with suppress(StoreError):
            async with link.writer.transaction() as db:
                await self._record_health(db, Health.NEEDS_LOGIN if link.login_needed else Health.STALE, self.error)
                # Until nodes answer for themselves, they are in the same doubt.
                if self._failures == 1 or not poll.capacity:
                    await clusters.update(db, link.name, capacity_error=self._capacity.error or self.error)
        link.notify("clusters")

    async def _record_health(self, db: Transaction, health: Health, error: str | None, **times: float) -> None:
        meter = self._link.meter
        rates = {"poll_rate": meter.rate(requested=False), "request_rate": meter.rate(requested=True)}
        profile = {"profile": to_json(self._link.profile)} if health is Health.OK else {}
        await clusters.update(db, self._link.name, health=health, error=error, **rates, **times, **profile)
