"""Which nodes a change to a pool takes, and what runs on them."""

import re
from collections.abc import Collection
from typing import NamedTuple

from qdeck_backends.azure_batch import wire
from qdeck_backends.azure_batch.lister import JobLister
from qdeck_backends.azure_batch.nodes import PoolView
from qdeck_backends.azure_batch.service import Service, understood
from qdeck_backends.azure_batch.wire import Json
from qdeck_store.records import Job
from qdeck_store.text.safe import listed
from qdeck_store.text.units import plural

# The most nodes that one request can remove by name.
_MAX_NAMED = 100
_TASKS_SHOWN = 5


class Work(NamedTuple):
    """What runs on a pool at this moment."""

    nodes: list[Json]
    tasks: list[Job]
    # The nodes on which this daemon has shells open.
    shells: frozenset[str]

    @classmethod
    async def on(cls, service: Service, job_lister: JobLister, pool: PoolView, shells: frozenset[str]) -> "Work":
        fields = "id,state,isDedicated,runningTasksCount"
        nodes = await service.list_all(wire.path("pools", pool.id, "nodes"), select=fields)
        return cls(nodes, await job_lister.running_on(service, pool.id) if nodes else [], shells)

    def load(self, node: Json) -> int:
        """The tasks on a node. Its own count lags, but only that covers the further nodes of a multi-instance task."""
        known = sum(task.hosts == node["id"] for task in self.tasks) + (node["id"] in self.shells)
        return max(known, int(node.get("runningTasksCount", 0)), int(node["state"].lower() == "running"))

    def only(self, names: Collection[str]) -> "Work":
        nodes = [node for node in self.nodes if node["id"] in names]
        return Work(nodes, [task for task in self.tasks if task.hosts in names], self.shells.intersection(names))

    @property
    def is_idle(self) -> bool:
        with understood():
            return not any(map(self.load, self.nodes))

    def describe(self) -> str:
        if not self.shells:
            return self._describe_tasks()
        shells = f"the shells on {plural(len(self.shells), 'node')}"
        return f"{self._describe_tasks()} and {shells}" if self.tasks else shells

    def _describe_tasks(self) -> str:
        if not self.tasks:
            return f"the work on {plural(sum(self.load(node) > 0 for node in self.nodes), 'busy node')}"
        names = listed([task.id for task in self.tasks], _TASKS_SHOWN)
        return f"{plural(len(self.tasks), 'running task')} ({names})"


class Shrink(NamedTuple):
    # The nodes that may go, with their tasks.
    work: Work
    # Whether all of them will.
    is_certain: bool
    # Whether they are to be removed by name. Left to choose, Batch may take a busy node and keep an idle one.
    by_name: bool = False


def plan_shrink(pool: PoolView, work: Work, wanted: tuple[int, int]) -> Shrink:
    """`wanted` is the numbers of dedicated and Spot nodes."""
    candidates: list[str] = []
    least_busy: list[str] = []
    grows = False
    with understood():
        for is_dedicated, count in zip((True, False), wanted, strict=True):
            kind = [node for node in work.nodes if node.get("isDedicated", True) == is_dedicated]
            names = [node["id"] for node in sorted(kind, key=work.load, reverse=True)]
            grows |= count > len(names)
            if count < len(names):
                candidates += names
                least_busy += names[count:]
    is_certain = len(candidates) == len(least_busy)
    can_name = not grows and len(least_busy) <= _MAX_NAMED and pool.nodes("current") == pool.nodes("target")
    if can_name and not is_certain and not work.only(candidates).is_idle:
        return Shrink(work.only(least_busy), is_certain=True, by_name=True)
    return Shrink(work.only(candidates), is_certain)


def spares_tasks(formula: str) -> bool:
    """Whether an autoscale formula lets tasks finish. Batch's default is to requeue them."""
    options = re.findall(r"\$NodeDeallocationOption\s*=([^;]*)", re.sub(r"//.*", "", formula))
    return bool(options) and all(option.strip().lower() in ("taskcompletion", "retaineddata") for option in options)
