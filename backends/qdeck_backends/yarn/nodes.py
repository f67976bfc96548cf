"""Nodes and their disks, and the leaf queues of the capacity, fair and FIFO schedulers as pools."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from qdeck_backends.interface import Capacity
from qdeck_backends.yarn.replies import Json, expecting, items
from qdeck_store.errors import BadReply
from qdeck_store.records import Node, Pool, Scratch
from qdeck_store.states import NodeState
from qdeck_store.text.safe import one_line
from qdeck_store.text.units import MIB, format_size

GPU = "yarn.io/gpu"
# The label of nodes that have none.
NO_LABEL = ""
# The row of a node with no bad folder: YARN names only the bad ones.
ALL_FOLDERS = "local-dirs"
_STATES = {
    "NEW": NodeState.STARTING,
    "UNHEALTHY": NodeState.DRAINED,
    "DECOMMISSIONING": NodeState.DRAINED,
    "DECOMMISSIONED": NodeState.DRAINED,
    "LOST": NodeState.DOWN,
    "SHUTDOWN": NodeState.DOWN,
    "REBOOTED": NodeState.DOWN,
}
_BAD_FOLDERS = re.compile(r"\d+/\d+ (?:local|log)-dirs ([^:\[]*)[:\[]([^;]*)")
_FOLDER = re.compile(r"(/[^\s,]*)(?: : ([^,\]]*))?")


class LabelShare(NamedTuple):
    """What a queue may use of the nodes with one label."""

    fraction: float
    # In vcores.
    used: int


class LeafQueue(NamedTuple):
    # As the scheduler takes it.
    native: str
    state: str
    used: int | None
    waiting: int | None
    # By label. None for a scheduler that knows no labels, whose queues have `limit` vcores of all the nodes.
    shares: Mapping[str, LabelShare] | None = None
    limit: int | None = None
    details: tuple[tuple[str, str], ...] = ()
    # The label that its applications get unless they name one.
    usual_label: str | None = None

    @property
    def name(self) -> str:
        return short_name(self.native)

    def reaches(self, label: str) -> bool:
        return self.shares is None or label in self.shares


def label_of(node: Json) -> str:
    return str((node.get("nodeLabels") or [NO_LABEL])[0])


def current_nodes(listed: Sequence[Json]) -> list[Json]:
    """Without the entries that a restarted NodeManager leaves behind under its old port."""
    with expecting("list of nodes"):
        gone = [node for node in listed if _is_gone(node)]
        here = [node for node in listed if not _is_gone(node)]
        hosts = {node["nodeHostName"] for node in here}
        last = {node["nodeHostName"]: node for node in sorted(gone, key=lambda node: node.get("lastHealthUpdate", 0))}
        return here + [node for host, node in last.items() if host not in hosts]


def read_node(node: Json, name: str) -> Node:
    with expecting("node"):
        native = node["state"]
        slots_used, slots_total = _used_of(node.get("usedVirtualCores"), node.get("availableVirtualCores"))
        memory_used, memory_total = _used_of(node.get("usedMemoryMB"), node.get("availMemoryMB"))
        gpus_used, gpus_total = _used_of(
            node.get("usedGPUs", gpus(node.get("usedResource"))),
            node.get("availableGPUs", gpus(node.get("availableResource"))),
        )
        # A node that takes no containers is unknown to the scheduler, and shows all zeros.
        if not slots_total and (total := node.get("totalResource")):
            slots_total, memory_total, gpus_total = total["vCores"], total["memory"], gpus(total)
        free: int | None = 0
        state = _STATES.get(native, NodeState.UNKNOWN)
        if native == "RUNNING":
            # Many sites schedule by memory alone, so a node without any is full, whatever its vcores.
            free = 0 if node.get("availMemoryMB", 1) <= 0 else node.get("availableVirtualCores")
            free = None if free is None else max(free, 0)
            if free == 0:
                state = NodeState.FULL
            elif memory_used:
                state = NodeState.MIXED
            else:
                state = NodeState.IDLE
        return Node(
            name=name,
            state=state,
            slots_total=slots_total or None,
            slots_used=slots_used,
            slots_free=free,
            gpus_total=gpus_total,
            gpus_used=gpus_used,
            memory_total=memory_total * MIB if memory_total else None,
            memory_used=None if memory_used is None else memory_used * MIB,
            native_state=native,
            reason=one_line(node.get("healthReport") or "") or None,
        )


def read_disks(node: Json, name: str) -> list[Scratch]:
    """A row for each bad folder. YARN gives no sizes."""
    at = node.get("lastHealthUpdate", 0) / 1000 or None
    problems = {
        path: one_line(detail or trouble)
        for trouble, folders in _BAD_FOLDERS.findall(node.get("healthReport") or "")
        for path, detail in _FOLDER.findall(folders)
    }
    rows = [Scratch(name, path, measured_at=at, error=problem) for path, problem in problems.items()]
    return rows or ([] if _is_gone(node) else [Scratch(name, ALL_FOLDERS, measured_at=at)])


def gpus(resource: Any) -> int | None:
    kinds = items((resource or {}).get("resourceInformations"), "resourceInformation")
    return next((int(kind["value"]) for kind in kinds if kind["name"] == GPU), None)


def _is_gone(node: Json) -> bool:
    return node["state"] in ("LOST", "SHUTDOWN", "REBOOTED", "DECOMMISSIONED")


def _used_of(used: int | None, available: int | None) -> tuple[int | None, int | None]:
    return used, None if used is None or available is None else used + available


def short_name(queue: str) -> str:
    return queue.removeprefix("root.")


def names_of(queues: Sequence[LeafQueue]) -> dict[str, LeafQueue]:
    """Each queue under every name that means it: its path, with or without `root.`, and its leaf if unique."""
    leaves = Counter(queue.name.rpartition(".")[2] for queue in queues)
    names = {leaf: queue for queue in queues if leaves[leaf := queue.name.rpartition(".")[2]] == 1}
    return names | {name: queue for queue in queues for name in (queue.name, f"root.{queue.name}")}


def read_queues(reply: Any) -> list[LeafQueue]:
    with expecting("scheduler"):
        info = reply["scheduler"]["schedulerInfo"]
        if info["type"] == "capacityScheduler":
            return list(_capacity_leaves(info, stopped=False))
        if info["type"] == "fairScheduler":
            return [_fair_leaf(queue) for queue in fair_leaves(info["rootQueue"])]
        if info["type"] == "fifoScheduler":
            return [LeafQueue("default", str(info["qstate"]).lower(), used=None, waiting=None)]
    raise BadReply(f"The ResourceManager's scheduler, {info['type']!r}, is not one that qdeck knows.")


def _capacity_leaves(parent: Json, *, stopped: bool) -> Iterator[LeafQueue]:
    for queue in items(parent.get("queues"), "queue"):
        state = "stopped" if stopped else str(queue["state"]).lower()
        if queue.get("type") != "capacitySchedulerLeafQueueInfo":
            yield from _capacity_leaves(queue, stopped=state == "stopped")
        else:
            yield _capacity_leaf(queue, state)


def _capacity_leaf(queue: Json, state: str) -> LeafQueue:
    usages = items(queue.get("resources"), "resourceUsagesByPartition")
    used = {usage.get("partitionName") or NO_LABEL: usage["used"]["vCores"] for usage in usages}
    used = used or {NO_LABEL: queue["resourcesUsed"]["vCores"]}
    shares, details = {}, []
    for label, partition in _partitions(queue).items():
        shares[label] = LabelShare(partition["absoluteMaxCapacity"] / 100, used.get(label, 0))
        suffix, where = (f" ({label})", f"the nodes labelled {label}") if label else ("", "the nodes without a label")
        details.append((f"Guaranteed{suffix}", f"{partition['absoluteCapacity']:.3g}% of {where}"))
        details.append((f"At most{suffix}", f"{partition['absoluteMaxCapacity']:.3g}% of {where}"))
    details += _usage(queue["resourcesUsed"], queue.get("numActiveApplications"), queue.get("numPendingApplications"))
    return LeafQueue(
        native=queue.get("queuePath") or queue["queueName"],
        state=state,
        used=sum(used.values()),
        waiting=sum(usage["pending"]["vCores"] for usage in usages) if usages else None,
        shares=shares,
        details=tuple(details),
        usual_label=usual if (usual := queue.get("defaultNodeLabelExpression")) in shares else None,
    )


def _partitions(queue: Json) -> dict[str, Json]:
    """A queue's figures for each label that it has a share of, or that its applications get by default.

    The queue's own figures are about the nodes that have no label, and are all that there is before Hadoop 2.8.
    """
    listed = items(queue.get("capacities"), "queueCapacitiesByPartition")
    partitions = {NO_LABEL: queue} | {each.get("partitionName") or NO_LABEL: each for each in listed}
    default = queue.get("defaultNodeLabelExpression")
    if default not in partitions:
        default = NO_LABEL
    return {
        label: partition
        for label, partition in sorted(partitions.items())
        if partition["absoluteMaxCapacity"] > 0 and (partition["absoluteCapacity"] > 0 or label == default)
    }


def fair_leaves(queue: Json) -> Iterator[Json]:
    for child in items(queue.get("childQueues"), "queue"):
        yield from fair_leaves(child)
    if "numActiveApps" in queue:
        yield queue


def _fair_leaf(queue: Json) -> LeafQueue:
    used, demand = queue["usedResources"], queue.get("demandResources")
    details = [
        ("Fair share", format_size(queue["fairResources"]["memory"] * MIB)),
        ("At most", format_size(queue["maxResources"]["memory"] * MIB)),
        ("Policy", str(queue["schedulingPolicy"])),
        *_usage(used, queue["numActiveApps"], queue["numPendingApps"]),
    ]
    waiting = max(0, demand["vCores"] - used["vCores"]) if demand else None
    limit = queue["maxResources"]["vCores"]
    return LeafQueue(queue["queueName"], "running", used["vCores"], waiting, limit=limit, details=tuple(details))


def _usage(used: Json, active: int | None, pending: int | None) -> list[tuple[str, str]]:
    applications = [] if active is None else [("Applications", f"{active} active, {pending} waiting")]
    return [("Memory in use", format_size(used["memory"] * MIB)), *applications]


def read_capacity(listed: Sequence[Json], queues: Sequence[LeafQueue]) -> Capacity:
    by_label: dict[str, list[Node]] = {}
    nodes, scratch = [], []
    for name, entry in _named(current_nodes(listed)).items():
        label = label_of(entry)
        pools = tuple(queue.name for queue in queues if queue.reaches(label))
        nodes.append(read_node(entry, name)._replace(pools=pools))
        by_label.setdefault(label, []).append(nodes[-1])
        scratch += read_disks(entry, name)
    totals = {label: _Totals.of(each) for label, each in by_label.items()}
    return Capacity(nodes, [_pool(queue, totals) for queue in queues], scratch)


def _named(entries: Sequence[Json]) -> dict[str, Json]:
    hosts = Counter(entry["nodeHostName"] for entry in entries)
    named = {}
    for number, entry in enumerate(entries, 1):
        host = entry["nodeHostName"]
        if not host:
            # Knox blanks the name, and encrypts the id afresh in every reply.
            named[f"hidden-{number}"] = entry
        else:
            named[host if hosts[host] == 1 else entry["id"]] = entry
    return named


class _Totals(NamedTuple):
    nodes: int
    slots: int
    free: int

    @classmethod
    def of(cls, nodes: Sequence[Node]) -> "_Totals":
        serving = [node for node in nodes if node.native_state == "RUNNING"]
        slots = sum(node.slots_total or 0 for node in serving)
        return cls(len(nodes), slots, sum(node.slots_free or 0 for node in serving))


def _pool(queue: LeafQueue, by_label: Mapping[str, _Totals]) -> Pool:
    reached = {label: totals for label, totals in by_label.items() if queue.reaches(label)}
    total = free = 0
    if queue.shares is None:
        total = sum(totals.slots for totals in reached.values())
        free = sum(totals.free for totals in reached.values())
        used = total - free if queue.used is None else queue.used
        total = total if queue.limit is None else min(total, queue.limit)
        free = max(0, min(free, total - used))
    else:
        used = queue.used or 0
        for label, totals in reached.items():
            share = queue.shares[label]
            # Percentages come as floats that may be a little under their value.
            most = int(totals.slots * share.fraction + 0.001)
            total += most
            free += max(0, min(totals.free, most - share.used))
    is_open = queue.state == "running"
    return Pool(
        name=queue.name,
        state="up" if is_open else queue.state,
        slots_total=total,
        slots_used=used,
        slots_free=free if is_open else 0,
        slots_waiting=queue.waiting,
        nodes=sum(totals.nodes for totals in reached.values()),
        warnings=() if is_open else (f"The queue is {queue.state}, and takes no new applications.",),
        details=queue.details,
    )
