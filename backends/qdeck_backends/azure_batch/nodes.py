"""Listing Batch's pools and nodes, as qdeck's records."""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from qdeck_backends.azure_batch import formula, sizes, wire
from qdeck_backends.azure_batch.formula import Policy
from qdeck_backends.azure_batch.logs import read_file
from qdeck_backends.azure_batch.service import Declined, Service, together, understood
from qdeck_backends.azure_batch.settings import Settings
from qdeck_backends.azure_batch.wire import Json
from qdeck_backends.interface import Capacity
from qdeck_store.config.alert_rules import Event
from qdeck_store.errors import Refused, UsageError, suggestion
from qdeck_store.records import Gpus, Node, Pool
from qdeck_store.states import NodeState
from qdeck_store.text.safe import decode, one_line
from qdeck_store.text.units import format_duration, plural

POOL_FIELDS = (
    "id,state,allocationState,vmSize,virtualMachineConfiguration,resizeErrors,currentDedicatedNodes,"
    "currentLowPriorityNodes,targetDedicatedNodes,targetLowPriorityNodes,enableAutoScale,autoScaleFormula,"
    "autoScaleRun,enableInterNodeCommunication,taskSlotsPerNode,networkConfiguration,mountConfiguration,"
    "applicationPackageReferences,userAccounts,metadata"
)
NODE_FIELDS = "id,state,schedulingState,stateTransitionTime,runningTaskSlotsCount,isDedicated,startTaskInfo,errors"

PRICE, MEMORY, GPUS = "qdeck-price-per-hour", "qdeck-node-memory", "qdeck-node-gpus"

_STOPPED = "The last resize was stopped before it reached its target."
_GAVE_UP = "It gave its nodes back, because tasks waited and none started. The next submit or resize tries again."
_UNBILLED = ("preempted", "deallocated")
_IMAGE_PARTS = ("publisher", "offer", "sku", "virtualMachineImageId", "sharedGalleryImageId", "communityGalleryImageId")
_NODE_STATES = {
    **dict.fromkeys(("creating", "starting", "waitingforstarttask", "rebooting"), NodeState.STARTING),
    **dict.fromkeys(("reimaging", "upgradingos"), NodeState.STARTING),
    **dict.fromkeys(("offline", "leavingpool", "deallocating", "deallocated"), NodeState.DRAINED),
    **dict.fromkeys(("unusable", "starttaskfailed", "preempted"), NodeState.DOWN),
}

_OUTPUT_BYTES = 300
# When a start task fails on hundreds of nodes, it fails alike; a few outputs tell the story.
_OUTPUTS_PER_POOL = 3


class PoolView(NamedTuple):
    """A pool's JSON, with the facts that take some digging."""

    json: Json
    settings: Settings

    @property
    def id(self) -> str:
        return str(self.json["id"])

    @property
    def state(self) -> str:
        """`steady`, `resizing`, `stopping` or `deleting`."""
        state = self.json["state"].lower()
        return str(self.json.get("allocationState", state).lower() if state == "active" else state)

    @property
    def slots_per_node(self) -> int:
        return int(self.json.get("taskSlotsPerNode", 1))

    @property
    def is_windows(self) -> bool:
        machine = self.json.get("virtualMachineConfiguration")
        return machine is None or "windows" in machine["nodeAgentSKUId"].lower()

    @property
    def vm_size(self) -> str:
        return str(self.json.get("vmSize", ""))

    @property
    def has_inter_node(self) -> bool:
        return bool(self.json.get("enableInterNodeCommunication"))

    @property
    def is_autoscaled(self) -> bool:
        return bool(self.json.get("enableAutoScale"))

    @property
    def policy(self) -> Policy | None:
        """Set on an automatic pool: one whose formula is qdeck's."""
        return Policy.of(self.json.get("autoScaleFormula", "")) if self.is_autoscaled else None

    @property
    def gave_up(self) -> bool:
        return self.policy is not None and formula.gave_up(self.json.get("autoScaleRun", {}).get("results", ""))

    @property
    def gpus(self) -> int | None:
        """Of each node."""
        stated, known = self._stated(GPUS), sizes.gpu_size(self.vm_size)
        if stated:
            return int(stated)
        return known.gpus if known else None

    @property
    def has_containers(self) -> bool:
        return "containerConfiguration" in self.json.get("virtualMachineConfiguration", {})

    def container_for(self, image: str | None) -> str | None:
        """The image for a task that names this one, or none. A pool runs all its tasks in containers, or none."""
        if not self.has_containers:
            if image:
                raise UsageError(f"container: pool {self.id} runs no containers; make one with `--container IMAGE`.")
            return None
        prefetched = self.json["virtualMachineConfiguration"]["containerConfiguration"].get("containerImageNames")
        if not (image or prefetched):
            raise UsageError(f"container: pool {self.id} runs only containers; name an image in [options].")
        return image or str(prefetched[0])

    def has_user(self, name: str) -> bool:
        return any(user["name"] == name for user in self.json.get("userAccounts", ()))

    @property
    def node_memory(self) -> int | None:
        stated = self._stated(MEMORY)
        known = sizes.cores_and_memory(self.vm_size)[1]
        return int(stated) if stated else known or self.settings.node_memory

    @property
    def price(self) -> float | None:
        return self._stated(PRICE) or self.settings.price_per_hour

    @property
    def share_mount(self) -> str | None:
        """Where nodes have the cluster's file share: a folder under their mounts, or a drive letter."""
        for mount in self.json.get("mountConfiguration", ()):
            share = mount.get("azureFileShareConfiguration")
            if share and share["azureFileUrl"].rstrip("/").lower() == (self.settings.share_url or "").lower():
                return str(share["relativeMountPath"])
        return None

    def nodes(self, which: str) -> tuple[int, int]:
        """The `current` or `target` numbers of dedicated and Spot nodes."""
        return self.json.get(f"{which}DedicatedNodes", 0), self.json.get(f"{which}LowPriorityNodes", 0)

    def allocation_problems(self) -> list[str]:
        problems = [
            _STOPPED if error.get("code") == "ResizeStopped" else f"Resize failed: {wire.describe(error)}."
            for error in self.json.get("resizeErrors", ())
        ]
        if error := self.json.get("autoScaleRun", {}).get("error"):
            problems.append(f"Autoscale failed: {wire.describe(error)}.")
        if self.gave_up:
            problems.append(_GAVE_UP)
        return problems

    def obstacle(self, slots: int, instances: int | None) -> str | None:
        """Why the pool can never run a task of these slots, or a multi-instance task; Batch would let it wait."""
        if self.state == "deleting":
            return f"pool {self.id} is being deleted"
        if instances and not self.has_inter_node:
            return f"a communicating job needs a pool made with inter_node = true, and {self.id} was not"
        if instances and self.slots_per_node != 1:
            return f"a communicating job needs a pool with slots_per_node = 1, and {self.id} has {self.slots_per_node}"
        if (policy := self.policy) and (instances or 1) > policy.most_nodes > 0:
            return f"a task needs {instances} nodes, and pool {self.id} may grow to {policy.describe_limit()} only"
        if slots > self.slots_per_node:
            return (
                f"a task needs {slots} slots on one node, and pool {self.id} has slots_per_node = {self.slots_per_node}"
            )
        return None

    def _stated(self, name: str) -> float | None:
        with suppress(KeyError, ValueError):
            if 0 < (value := float(wire.metadata(self.json)[name])) < 2**62:
                return value
        return None


def node_problem(node: Json, start_output: str | None) -> str | None:
    state, start = node["state"].lower(), node.get("startTaskInfo", {})
    if state == "starttaskfailed":
        code = start.get("exitCode")
        how = f"exit code {code}" if code else wire.describe(start.get("failureInfo", {}))
        return f"the start task failed ({how})" + (f": {start_output}" if start_output else "")
    if errors := node.get("errors"):
        return "; ".join(map(wire.describe, errors))
    return {"preempted": "Azure took this Spot node back", "unusable": "Batch gave no cause"}.get(state)


def node_record(pool: PoolView, node: Json, start_output: str | None) -> Node:
    native, total = node["state"].lower(), pool.slots_per_node
    used = node.get("runningTaskSlotsCount", None if native == "running" else 0)
    state, free = _NODE_STATES.get(native, NodeState.UNKNOWN), 0
    if native in ("idle", "running"):
        if node.get("schedulingState", "").lower() == "disabled":
            state = NodeState.DRAINED
        elif used is not None:
            state, free = NodeState.of_load(used, total), max(0, total - used)
    size = sizes.gpu_size(pool.vm_size)
    return Node(
        name=node["id"],
        state=state,
        slots_total=total,
        slots_used=used,
        slots_free=free,
        gpus_total=pool.gpus,
        memory_total=pool.node_memory,
        pools=(pool.id,),
        native_state=native,
        reason=node_problem(node, start_output),
        gpu_types=(Gpus(size.model, size.gpus, size.gpus * free // total),) if size else (),
    )


def _broken_nodes(nodes: list[Node]) -> list[str]:
    causes = Counter(
        node.reason if node.native_state == "starttaskfailed" else f"unusable: {node.reason}"
        for node in nodes
        if node.native_state in ("starttaskfailed", "unusable")
    )
    return [f"{plural(count, 'node')} billed but taking no work; {cause}" for cause, count in causes.items()]


def _idle_nodes(pool: PoolView, nodes: list[Json], now: float) -> list[str]:
    spans = [
        now - (wire.timestamp(node.get("stateTransitionTime")) or now)
        for node in nodes
        if node["state"].lower() in ("idle", "offline")
    ]
    # An automatic pool is expected to keep its nodes for a while.
    policy = pool.policy
    allowed = max(pool.settings.idle_warning, policy.idle_timeout + 2 * formula.INTERVAL if policy else 0)
    if not (spans := [span for span in spans if span >= allowed]):
        return []
    warning = f"{plural(len(spans), 'node')} idle for up to {_roughly(max(spans))}"
    if pool.price:
        so_far = pool.price * sum(spans) / 3600
        warning += f", costing {pool.price * len(spans):,.2f} an hour ({so_far:,.2f} so far)"
    return [f"{warning}."]


def _roughly(seconds: float) -> str:
    return format_duration(seconds if seconds < 60 else seconds // 60 * 60)


def _billed(pool: PoolView, nodes: list[Node]) -> int:
    """Nodes that are starting, broken or leaving are billed too."""
    return max(len(nodes), sum(pool.nodes("current"))) - sum(node.native_state in _UNBILLED for node in nodes)


def _details(pool: PoolView, nodes: list[Node]) -> tuple[tuple[str, str], ...]:
    data, current, target = pool.json, pool.nodes("current"), pool.nodes("target")
    machine, policy = data.get("virtualMachineConfiguration", {}), pool.policy
    scaling = f"it {policy.describe()}" if policy else data.get("autoScaleFormula")
    image = machine.get("imageReference", {})
    states = Counter(node.native_state for node in nodes)
    packages = [
        ":".join(filter(None, [package["applicationId"].rpartition("/")[2], package.get("version")]))
        for package in data.get("applicationPackageReferences", ())
    ]
    facts = {
        "VM size": pool.vm_size,
        "Image": ":".join(image[part] for part in _IMAGE_PARTS if part in image),
        "GPUs per node": pool.gpus and str(pool.gpus),
        "Containers": ", ".join(machine.get("containerConfiguration", {}).get("containerImageNames", ())),
        "Dedicated": f"{current[0]} of {target[0]}",
        "Spot": f"{current[1]} of {target[1]}",
        "Node states": ", ".join(f"{count} {state}" for state, count in states.most_common()),
        "Slots per node": str(pool.slots_per_node),
        "Inter-node": "on" if pool.has_inter_node else "off",
        "Autoscale": scaling if pool.is_autoscaled else "off",
        "Packages": ", ".join(packages),
        "Share mounted at": pool.share_mount,
        "Cost an hour": pool.price and f"{pool.price * _billed(pool, nodes):,.2f}",
    }
    return tuple((label, text) for label, text in facts.items() if text)


def pool_record(pool: PoolView, listed: list[Json], nodes: list[Node], now: float) -> Pool:
    used = [node.slots_used for node in nodes if node.slots_used is not None]
    problems, idle = [*pool.allocation_problems(), *_broken_nodes(nodes)], _idle_nodes(pool, listed, now)
    failures = [problem for problem in problems if problem != _STOPPED]
    policy, billed = pool.policy, _billed(pool, nodes)
    return Pool(
        name=pool.id,
        state=pool.state,
        slots_total=len(nodes) * pool.slots_per_node,
        slots_used=sum(used) if len(used) == len(nodes) else None,
        slots_free=sum(node.slots_free or 0 for node in nodes),
        nodes=sum(pool.nodes("current")),
        target_nodes=sum(pool.nodes("target")),
        max_nodes=policy.most_nodes if policy else None,
        billed_nodes=billed,
        cost_per_hour=pool.price * billed if pool.price else None,
        cores_per_slot=sizes.cores_and_memory(pool.vm_size)[0] if pool.slots_per_node == 1 else None,
        warnings=(*problems, *idle),
        alerts=(*((Event.POOL_FAILED, text) for text in failures[:1]), *((Event.POOL_IDLE, text) for text in idle)),
        details=_details(pool, nodes),
    )


class PoolLister:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # For each pool, the output of failed start tasks by node and time of failure.
        self._outputs: dict[str, dict[tuple[str, str], str]] = {}

    async def all_pools(self, service: Service) -> list[PoolView]:
        listed = await service.list_all("/pools", select=POOL_FIELDS)
        return [PoolView(pool, self._settings) for pool in listed]

    async def find_pool(self, service: Service, name: str) -> PoolView | None:
        found = await service.find(wire.path("pools", name), select=POOL_FIELDS)
        return PoolView(found, self._settings) if found else None

    async def pool(self, service: Service, name: str) -> PoolView:
        if wire.ID.fullmatch(name) and (found := await self.find_pool(service, name)):
            return found
        names = [pool.id for pool in await self.all_pools(service)]
        raise Refused(f"{self._settings.cluster} has no pool named {name!r}{suggestion(name, names)}")

    async def capacity(self, service: Service) -> Capacity:
        with understood():
            views = await self.all_pools(service)
            found = await together(self.describe(service, pool) for pool in views)
        self._outputs = {pool.id: self._outputs.get(pool.id, {}) for pool in views}
        return Capacity([node for _, nodes in found for node in nodes], [pool for pool, _ in found])

    async def describe(self, service: Service, pool: PoolView) -> tuple[Pool, list[Node]]:
        listed = await self._nodes(service, pool)
        outputs = await self._start_outputs(service, pool, listed)
        nodes = [node_record(pool, node, outputs.get(node["id"])) for node in listed]
        return pool_record(pool, listed, nodes, service.now()), nodes

    async def _nodes(self, service: Service, pool: PoolView) -> list[Json]:
        if pool.state == "steady" and not any(pool.nodes("current")):
            return []
        try:
            return await service.list_all(wire.path("pools", pool.id, "nodes"), select=NODE_FIELDS)
        except Declined as refusal:
            if refusal.code in ("PoolNotFound", "PoolBeingDeleted"):
                return []
            raise

    async def _start_outputs(self, service: Service, pool: PoolView, nodes: list[Json]) -> dict[str, str]:
        failed = [
            (node["id"], node.get("stateTransitionTime", ""))
            for node in nodes
            if node["state"].lower() == "starttaskfailed"
        ]
        known = self._outputs.get(pool.id, {})
        self._outputs[pool.id] = outputs = {
            failure: known[failure] if failure in known else await _start_output(service, pool.id, failure[0])
            for failure in failed[:_OUTPUTS_PER_POOL]
        }
        return {node: output for (node, _), output in outputs.items()}


async def _start_output(service: Service, pool: str, node: str) -> str:
    """The end of what a start task wrote to stderr, or else to stdout."""
    for name in ("stderr.txt", "stdout.txt"):
        try:
            file = wire.path("pools", pool, "nodes", node, "files", "startup", name)
            chunk = await read_file(service, file, -_OUTPUT_BYTES, _OUTPUT_BYTES)
        except Refused:
            continue
        if lines := [line for line in decode(chunk.data).splitlines() if line.strip()]:
            return ("…" if chunk.offset else "") + one_line(" / ".join(lines))
    return ""
