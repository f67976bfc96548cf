"""Recording nodes and pools, with the demand that waits for them."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence

from qdeck_backends.interface import Capacity
from qdeck_store.records import Pool
from qdeck_store.writing import clusters, jobs
from qdeck_store.writing.writer import Transaction


async def record_capacity(db: Transaction, cluster: str, capacity: Capacity, default_queue: str | None) -> list[str]:
    """Gives the names of the tables that changed."""
    now = time.time()
    demand = await jobs.waiting_demand(db, cluster)
    pools = _with_demand(capacity.pools, demand, default_queue)
    changed = []
    if await clusters.replace_all(db, "nodes", cluster, capacity.nodes):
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
