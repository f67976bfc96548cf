"""Nodes and partitions, from scontrol. `sinfo --Node` takes time that grows with the square of the nodes."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from qdeck_backends.interface import Capacity
from qdeck_backends.slurm import values
from qdeck_backends.slurm.commands import Tools, slurm
from qdeck_backends.slurm.reservations import Reservation, Reservations
from qdeck_backends.slurm.site import SHOW_PARTITIONS, Partition, Site, parse_partitions
from qdeck_store.errors import BadReply
from qdeck_store.records import Gpus, Node, Pool
from qdeck_store.states import NodeState
from qdeck_store.text.safe import decode, one_line

_SHOW_NODES = ("scontrol", "--all", "--oneliner", "--details", "show", "node")
# Features, the OS, a reason and a comment are free text, so each field is known by its neighbours and its place.
_NODE = re.compile(
    r"(?P<name>\S+) (?>.*?\bCPUAlloc=(?P<used>\d+) )(?:CPUErr=\d+ )?(?:CPUEfctv=(?P<usable>\d+) )?CPUTot=(?P<cpus>\d+)"
    r"(?>.*? Gres=(?P<gres>\S*) +(?=GresDrain=|GresUsed=|NodeAddr=|RealMemory=))"
    r"(?:GresDrain=\S* )?(?:GresUsed=(?P<gres_used>\S*) )?"
    r"(?>.*?\bRealMemory=(?P<memory>\d+) AllocMem=(?P<memory_used>\d+) FreeMem=)"
    r"(?>.*? State=(?P<state>\S+) ThreadsPerCore=)"
    r"(?>.*? AllocTRES=)(?P<rest>.*)",
    re.DOTALL,
)
# A reason's first line ends in who gave it and when, and its other lines are indented.
_REASON = re.compile(
    r"(.*?) \[[^\s@]+@\d+\](?: {8}(.*?)(?= (?:Comment|Extra|InstanceId|ReservationName)=|\s*$))?", re.DOTALL
)
_NEXT_TEXT = re.compile(r" (Reason|Comment|Extra)=")
_MOST_UNCLEAR = 20
_RESERVED = frozenset({"reserved", "maintenance", "maint"})
# Slurm doesn't expect a node to answer while it is off, or on its way up.
_POWER_STATES = frozenset({"powering_up", "powering_down", "powered_down", "power", "reboot_issued"})
# The first match decides. A node that is only powered down to save energy still takes jobs.
_OUT_OF_SERVICE = (
    (NodeState.STARTING, {"reboot_issued"}),
    (NodeState.DOWN, {"down", "not_responding", "fail", "failing", "error", "future", "invalid_reg", "inval"}),
    (NodeState.DRAINED, {"drain", "drained", "draining", "blocked", *_RESERVED}),
    (NodeState.STARTING, {"powering_up"}),
    (NodeState.UNKNOWN, {"unknown"}),
)
# 20.11 writes some flags as signs.
_SIGNS = {"*": "not_responding", "~": "powered_down", "#": "powering_up", "%": "powering_down", "$": "maintenance"}
_SHARED_GPUS = re.compile(r"\b(?:shard|mps)(?::[^:,]+)??:(\d+)(?:\(([^)]*)\))?(?=,|$)")
_WARNINGS = {
    "down": "The partition is down: it accepts jobs but starts none.",
    "drain": "The partition is draining: it accepts no new jobs.",
    "inactive": "The partition is inactive: it neither accepts nor starts jobs.",
}


class Record(NamedTuple):
    state: str
    cpus: int
    # Without those that are set aside for the system.
    usable: int
    used: int
    memory: str
    memory_used: str
    gres: str
    gres_used: str
    reason: str | None


class NodeLister:
    def __init__(self) -> None:
        self._records: dict[str, Record] = {}
        self._partitions: dict[str, Partition] = {}

    async def capacity(self, tools: Tools, site: Site, reservations: Reservations, wanted: Collection[str]) -> Capacity:
        """Hidden partitions are left out, but for those that are `wanted`."""
        of_partitions, of_nodes = await tools.run_all([SHOW_PARTITIONS, slurm(*_SHOW_NODES)])
        partitions = parse_partitions(decode(of_partitions.output("scontrol")), site.groups)
        records, unclear = parse_records(decode(of_nodes.output("scontrol")))
        if unclear:
            records |= await _ask_singly(tools, unclear & set(_members(partitions)))
        self._records, self._partitions = records, partitions
        shown = {name: each for name, each in partitions.items() if not each.is_hidden or name in wanted}
        reserved = {name for name, record in records.items() if _flags(record.state) & _RESERVED}
        return parse_capacity(records, shown, await reservations.of_nodes(reserved))

    def last_known(self, names: Sequence[str]) -> list[tuple[Partition, list[Node]]]:
        """These partitions with their nodes, as of the last listing. Empty unless it had them all."""
        if not self._partitions.keys() >= set(names):
            return []
        partitions = {name: self._partitions[name] for name in names}
        nodes = parse_capacity(self._records, partitions, {}).nodes
        return [(each, [node for node in nodes if name in node.pools]) for name, each in partitions.items()]


async def _ask_singly(tools: Tools, names: Collection[str]) -> dict[str, Record]:
    """The first record of such a reply is the node's own."""
    if len(names) > _MOST_UNCLEAR:
        raise BadReply(f"scontrol's records of {len(names):,} nodes are repeated or not recognised.")
    results = await tools.run_all([slurm(*_SHOW_NODES, name) for name in names])
    return {
        name: record
        for wanted, result in zip(names, results, strict=True)
        for name, record in parse_records(decode(result.output("scontrol")))[0].items()
        if name == wanted
    }


async def constraint_met_by(tools: Tools, node: str, usual: str) -> str:
    """The usual one if the node has all that it names, or else one of the node's own features."""
    result = await tools.run(slurm("sinfo", "--all", "--noheader", f"--nodes={node}", "--format=%f"))
    features = [each for each in re.findall(r"[^,\s]+", decode(result.stdout)) if values.text(each)]
    named: list[str] = re.findall(r"[\w.-]+", usual)
    if not features or set(named) <= set(features):
        return usual
    return next((each for each in named if each in features), features[0])


def parse_records(text: str) -> tuple[dict[str, Record], set[str]]:
    """The first record for each name, and the names that have several, or one that is not recognised.

    A comment may hold line breaks, and so imitate the record of any node.
    """
    _, *chunks = f"\n{text}".split("\nNodeName=")
    if not chunks and "No nodes in the system" in text:
        return {}, set()
    if not chunks or not text.endswith("\n"):
        raise BadReply(f"scontrol's list of nodes is cut short or not recognised: {one_line(text, 80) or 'nothing'}")
    records: dict[str, Record] = {}
    unclear = set()
    for chunk in chunks:
        if (found := _NODE.match(chunk)) is None:
            if not records:
                raise BadReply(f"scontrol's record of a node is not recognised: {one_line(chunk, 80)}")
            unclear.update(chunk.split()[:1])
            continue
        name, used, usable, cpus, gres, gres_used, memory, memory_used, state, rest = found.groups("")
        free_text = _NEXT_TEXT.search(rest)
        reason = _reason(rest[free_text.end() :]) if free_text and free_text[1] == "Reason" else None
        if name in records:
            unclear.add(name)
        else:
            counts = int(cpus), int(usable or cpus), int(used)
            records[name] = Record(state.lower(), *counts, memory, memory_used, gres, gres_used, reason)
    return records, unclear


def _reason(text: str) -> str | None:
    if stamped := _REASON.match(text):
        return values.text(" ".join(" ".join(stamped.groups("")).split()))
    return values.text(_NEXT_TEXT.split(text)[0].strip())


def _members(partitions: Mapping[str, Partition]) -> dict[str, list[Partition]]:
    """Each node's partitions."""
    members = defaultdict(list)
    for partition in partitions.values():
        for name in values.hosts(partition.nodes):
            members[name].append(partition)
    return members


def parse_capacity(
    records: Mapping[str, Record], partitions: Mapping[str, Partition], reservations: Mapping[str, Reservation]
) -> Capacity:
    """A node is left out unless one of these partitions names it."""
    members = _members(partitions)
    nodes = [
        _node(name, record, members[name], reservations.get(name))
        for name, record in records.items()
        if name in members
    ]
    by_pool = defaultdict(list)
    for node in nodes:
        for name in node.pools:
            by_pool[name].append(node)
    return Capacity(nodes, [_pool(partition, by_pool[name]) for name, partition in partitions.items()])


@lru_cache(maxsize=256)
def _flags(native: str) -> frozenset[str]:
    flags = {*re.findall("[a-z_]+", native.lower()), *(_SIGNS[sign] for sign in native if sign in _SIGNS)}
    return frozenset(flags - {"not_responding"} if flags & _POWER_STATES else flags)


@lru_cache(maxsize=256)
def _trouble(native: str, is_reserved_for_me: bool) -> NodeState | None:
    """The state of a node that is out of service."""
    flags = _flags(native) - _RESERVED if is_reserved_for_me else _flags(native)
    return next((state for state, words in _OUT_OF_SERVICE if flags & words), None)


@lru_cache(maxsize=1024)
def _gpus_used(gres: str, used: str) -> int:
    """A GPU of which any shard is in use can't be had whole. Older releases don't say which those are."""
    total, shared = values.gpu_count(gres), 0
    all_shares = sum(int(count) for count, _ in _SHARED_GPUS.findall(gres))
    for count, by_gpu in _SHARED_GPUS.findall(used):
        if shares := re.findall(r"(\d+)/\d+", by_gpu):
            shared += sum(share != "0" for share in shares)
        elif all_shares:
            shared += math.ceil(int(count) * total / all_shares)
    return min(total, values.gpu_count(used) + shared) if shared else values.gpu_count(used)


@lru_cache(maxsize=1024)
def _gpu_types(gres: str, used: str, takes_jobs: bool) -> tuple[Gpus, ...]:
    totals, taken = values.gpus_by_type(gres), values.gpus_by_type(used)
    # Shards take whole GPUs out of use too, and not every release says of which type.
    most = values.gpu_count(gres) - _gpus_used(gres, used) if takes_jobs else 0
    found = []
    for name, total in totals.items():
        shards = re.findall(r"(\d+)/\d+", "".join(re.findall(rf"(?:shard|mps):{re.escape(name)}:\d+\([^)]*", used)))
        free = total - taken.get(name, 0) - sum(share != "0" for share in shards)
        found.append(Gpus(name, total, max(0, min(free, most))))
    return tuple(found)


def _reserved_for(reservation: Reservation | None) -> str | None:
    if reservation is None:
        return None
    if reservation.is_mine:
        return f"Reserved for you; a job needs --reservation={reservation.name}"
    return f"Reserved for others ({reservation.name})"


def _node(name: str, record: Record, partitions: Sequence[Partition], reservation: Reservation | None) -> Node:
    trouble = _trouble(record.state, bool(reservation and reservation.is_mine))
    takes_jobs = not trouble and any(each.state == "up" for each in partitions)
    return Node(
        name,
        trouble or NodeState.of_load(record.used, record.usable),
        slots_total=record.cpus,
        slots_used=record.used,
        slots_free=max(0, record.usable - record.used) if takes_jobs else 0,
        gpus_total=values.gpu_count(record.gres),
        gpus_used=_gpus_used(record.gres, record.gres_used),
        memory_total=values.size(record.memory),
        memory_used=values.size(record.memory_used),
        pools=tuple(each.name for each in partitions),
        native_state=record.state,
        reason=record.reason or _reserved_for(reservation),
        gpu_types=_gpu_types(record.gres, record.gres_used, takes_jobs),
    )


def _pool(partition: Partition, nodes: Sequence[Node]) -> Pool:
    state = partition.state
    return Pool(
        partition.name,
        state,
        slots_total=sum(node.slots_total or 0 for node in nodes),
        slots_used=sum(node.slots_used or 0 for node in nodes),
        slots_free=sum(node.slots_free or 0 for node in nodes) if state == "up" else 0,
        nodes=len(nodes),
        time_limit=partition.time_limit,
        warnings=(_WARNINGS[state],) if state in _WARNINGS else (),
        details=partition.details,
    )
