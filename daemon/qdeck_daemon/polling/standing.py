"""Asking a cluster for the user's standing, which happens only on request, and storing it."""

import asyncio
import time
from contextlib import suppress

from msgspec.structs import replace

from qdeck_backends.interface import ReadsLimits
from qdeck_daemon.polling.clock import has_passed
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_store.db.spending import own_jobs_since, own_live_jobs
from qdeck_store.db.writing.limits import save_limits
from qdeck_store.errors import StoreError
from qdeck_store.insight.spending import hours_within
from qdeck_store.insight.standing import with_forecast, with_own_use
from qdeck_store.limits import Demand, Limit, LimitKind, Standing
from qdeck_store.profile import Ability

HOURLY = 3600
# An allocation's rate is at least that of the user's own jobs over this time.
_RATE_SPAN = 7 * 86400


class StandingWatch:
    def __init__(self, link: ClusterLink) -> None:
        self._link = link
        self._standing = Standing()
        self._read_at = float("-inf")
        self._turn = asyncio.Lock()

    def is_younger_than(self, seconds: float) -> bool:
        return not has_passed(seconds, self._read_at)

    async def current(self, unless_within: float = 0) -> Standing:
        """Empty for a cluster that has no limits to tell of. Those who ask together share one question."""
        link, asked_at = self._link, time.time()
        await link.survey_if_due()
        if not (link.profile.can(Ability.LIMITS) and isinstance(link.backend, ReadsLimits)):
            return Standing()
        async with self._turn:
            if not self.is_younger_than(unless_within + time.time() - asked_at):
                began = time.time()
                found = await link.backend.standing()
                self._standing, self._read_at = replace(found, limits=self._with_own_jobs(found)), began
                with suppress(StoreError):
                    async with link.writer.transaction() as db:
                        await save_limits(db, link.name, self._standing.limits, began)
                link.notify("limits")
            return self._standing

    def _with_own_jobs(self, found: Standing) -> tuple[Limit, ...]:
        link, now = self._link, self._link.clock.now()
        if not found.limits:
            return ()
        ordered = sorted(found.limits, key=lambda each: list(LimitKind).index(each.kind))
        limits = with_own_use(ordered, own_live_jobs(link.reader, link.name), link.name)
        if all(each.kind is not LimitKind.ALLOCATION for each in limits):
            return tuple(limits)
        recent = own_jobs_since(link.reader, link.name, now - _RATE_SPAN)
        hours = [(Demand.of_job(job), hours_within(job, now - _RATE_SPAN, now).held) for job in recent]
        return tuple(with_forecast(each, hours, _RATE_SPAN, now) for each in limits)
