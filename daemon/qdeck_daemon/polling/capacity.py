"""Listing nodes and pools beside the jobs, and recording them with the demand that waits for them."""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from qdeck_backends.interface import Capacity
from qdeck_daemon.failures import as_qdeck_error
from qdeck_daemon.polling.clock import has_passed
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_store.db.writing import clusters, jobs
from qdeck_store.db.writing.writer import Transaction
from qdeck_store.errors import StoreError
from qdeck_store.records import Gpus, Node, Pool

log = logging.getLogger(__name__)

# Where nodes are listed at every second poll, the budget may stretch each to three intervals.
_IDLE_INTERVALS_FRESH = 6
# Elsewhere, whoever looks at the nodes asks for them at every second interval.
_INTERVALS_FRESH, _SLOW_LISTING = 3, 30
# While nobody looks, they are still listed now and then, for the load plots and for their names and sizes.
_IDLE_INTERVALS_APART = 8


class CapacityWatch:
    def __init__(self, link: ClusterLink) -> None:
        self._link = link
        self._task: asyncio.Task[None] | None = None
        self._tried_at = 0.0
        self._failures = 0
        # The nodes as they were last written, if that is known.
        self._written: dict[str, Node] | None = None
        self.error: str | None = None

    @property
    def is_old(self) -> bool:
        return has_passed(self._link.config.poll, self._tried_at)

    @property
    def is_due(self) -> bool:
        intervals = min(self._failures or _IDLE_INTERVALS_APART, _IDLE_INTERVALS_APART)
        config = self._link.config
        # It is asked with a poll, so just missing one would add a whole wait.
        return has_passed(intervals * config.idle_poll - config.poll / 2, self._tried_at)

    def start(self, jobs_listed: asyncio.Event) -> asyncio.Task[None]:
        """A question that is under way is never joined by another."""
        if self._task is None or self._task.done():
            self._task = self._link.spawn(self._ask(jobs_listed))
        return self._task

    async def _ask(self, jobs_listed: asyncio.Event) -> None:
        link = self._link
        try:
            capacity = await link.backend.capacity()
            now = time.time()
            # The waiting demand is counted from the jobs.
            await jobs_listed.wait()
            fresh_until = now + self._lifetime()
            written, self._written = self._written, None
            async with link.writer.transaction() as db:
                changed = await record_capacity(db, link.name, capacity, link.profile.default_queue, written)
                await clusters.update(
                    db, link.name, capacity_at=now, capacity_fresh_until=fresh_until, capacity_error=None
                )
            self._written, self.error = {node.name: node for node in capacity.nodes}, None
            self._failures = 0
        except Exception as error:
            changed = []
            await self._fail(f"Nodes can't be listed: {as_qdeck_error(error, link.writer)}")
        self._tried_at = time.time()
        link.notify("clusters", *changed)

    def _lifetime(self) -> float:
        config = self._link.config
        if self._link.backend.keeps_nodes_fresh:
            return _IDLE_INTERVALS_FRESH * config.idle_poll + 2 * config.timeout
        return _INTERVALS_FRESH * config.poll + _SLOW_LISTING

    async def _fail(self, error: str) -> None:
        self._failures += 1
        if error != self.error:
            log.warning("%s: %s", self._link.name, error)
        self.error = error
        with suppress(StoreError):
            async with self._link.writer.transaction() as db:
                await clusters.update(db, self._link.name, capacity_error=error)


async def record_capacity(
    db: Transaction, cluster: str, capacity: Capacity, default_queue: str | None, written: Mapping[str, Node] | None
) -> list[str]:
    """Gives the names of the tables that changed."""
    now = time.time()
    demand = await jobs.waiting_demand(db, cluster)
    pools = _with_gpus(_with_demand(capacity.pools, demand, default_queue), capacity.nodes)
    changed = []
    if await clusters.replace_all(db, "nodes", cluster, capacity.nodes, written):
        changed.append("nodes")
    if await clusters.replace_all(db, "pools", cluster, pools):
        changed.append("pools")
    if capacity.scratch:
        await clusters.save_scratch(db, cluster, capacity.scratch, now)
        changed.append("scratch")
    await clusters.sample_load(db, cluster, now, capacity.nodes, sum(count for _, count, _ in demand))
    return changed


def _with_demand(
    pools: Sequence[Pool], demand: Iterable[tuple[str | None, int, int]], default_queue: str | None
) -> list[Pool]:
    """A job that several pools could run counts in each."""
    waiting: Counter[str] = Counter()
    for queues, _, slots in demand:
        named = queues or default_queue
        for name in named.split(",") if named else (pool.name for pool in pools):
            waiting[name] += slots
    return [pool._replace(slots_waiting=waiting[pool.name]) if pool.slots_waiting is None else pool for pool in pools]


def _with_gpus(pools: Sequence[Pool], nodes: Sequence[Node]) -> list[Pool]:
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    free: dict[str, Counter[str]] = defaultdict(Counter)
    for node in nodes:
        for gpus in node.all_gpus:
            for pool in node.pools:
                totals[pool][gpus.name] += gpus.total
                free[pool][gpus.name] += gpus.free
    return [
        pool._replace(
            gpu_types=tuple(Gpus(name, n, free[pool.name][name]) for name, n in sorted(totals[pool.name].items()))
        )
        for pool in pools
    ]
