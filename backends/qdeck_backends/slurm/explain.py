"""Why a job waits, and whether it could ever start."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from qdeck_backends.slurm import values
from qdeck_backends.slurm.commands import Tools
from qdeck_backends.slurm.details import Request, read_request
from qdeck_backends.slurm.jobs import look
from qdeck_backends.slurm.nodes import NodeLister
from qdeck_backends.slurm.reservations import Reservations
from qdeck_backends.slurm.site import Partition, Site
from qdeck_backends.transport.base import CommandFailed
from qdeck_store.answers import Explanation, Rank
from qdeck_store.records import Job, Node
from qdeck_store.states import State
from qdeck_store.text.units import MIB, format_duration, format_size

_PLAIN = {
    "None": "The scheduler has not looked at it yet.",
    "Priority": "Jobs with a higher priority are ahead of it.",
    "Resources": "It is next in line, and waits for enough slots, memory or GPUs to come free.",
    "Dependency": "It waits for another job.",
    "DependencyNeverSatisfied": "A job that it depends on ended the wrong way, so it will never start.",
    "BeginTime": "Its earliest start time has not come.",
    "JobHeldUser": "It is held; release it to let it start.",
    "JobHeldAdmin": "An administrator holds it, and only one can release it.",
    "JobHoldMaxRequeue": "It was held after being requeued too often.",
    "job requeued in held state": "It was requeued and held; release it to let it run again.",
    "launch failed requeued held": "It failed to launch on its node, and was held; clear it to try again.",
    "user env retrieval failed requeued held": "Your login environment did not load on its node; clear it to retry.",
    "JobArrayTaskLimit": "As many of the array's tasks are running as its throttle allows.",
    "PartitionDown": "Its partition is down.",
    "PartitionInactive": "Its partition is inactive.",
    "PartitionTimeLimit": "It asks for more time than its partition allows.",
    "PartitionNodeLimit": "It asks for more or fewer nodes than its partition allows or has working.",
    "PartitionConfig": "It asks for more than its partition has or allows.",
    "BadConstraints": "No set of nodes can meet its constraints.",
    "MaxMemPerLimit": "It asks for more memory for each slot or node than is allowed.",
    "ReqNodeNotAvail": "Nodes that it needs are down, drained or reserved.",
    "NodeDown": "A node that it needs is down.",
    "Reservation": "It waits for its reservation to begin or to have room.",
    "ReservationDeleted": "Its reservation was deleted.",
    "Licenses": "It waits for a licence.",
    "Cleaning": "Its last run is still being cleaned up.",
    "Prolog": "The site's prolog is still running for it.",
    "SchedDefer": "The site starts jobs in batches, and the next has not come yet.",
    "InvalidAccount": "Its account is not valid.",
    "InvalidQOS": "Its QOS is not valid.",
    "AccountNotAllowed": "Its account may not use this partition.",
    "QOSNotAllowed": "Its QOS is not allowed in this partition or account.",
    "QOSUsageThreshold": "Your share of recent use is above what its QOS allows.",
    "AccountingPolicy": "A limit in the site's accounting holds it back.",
}
_NEVER = frozenset(
    {"DependencyNeverSatisfied", "PartitionTimeLimit", "PartitionConfig", "BadConstraints", "MaxMemPerLimit"}
)
_BY_A_PARTITION = ("PartitionTimeLimit", "PartitionNodeLimit", "PartitionConfig")
# The limits are many, and named by rule: who sets it, on what, and for whom.
_LIMIT = re.compile(r"(?P<owner>QOS|Assoc(?:iation)?)?(?P<kind>Grp|Max|Min|Job|Resource|Time)(?P<rest>[A-Za-z]*)")
_BY_A_RULE = re.compile(r"^(?:QOS|Assoc|Max|Account)|maintenance|[Rr]eserv|ReqNodeNotAvail|PartitionConfig")
_RESOURCES = (
    ("submit", "queued-job"),
    ("cpu", "CPU"),
    ("mem", "memory"),
    ("gres", "GPU or other GRES"),
    ("wall", "run time"),
    ("time", "run time"),
    ("billing", "billing"),
    ("license", "licence"),
    # Last, because a limit on any other resource may end in PerNode.
    ("node", "node"),
)


async def explain(tools: Tools, site: Site, lister: NodeLister, reservations: Reservations, job: Job) -> Explanation:
    waiting = next((each for each in await look(tools, [job.id]) if each.state.is_waiting), None)
    if waiting is None:
        return Explanation("It is no longer waiting.")
    request = await read_request(tools, waiting)
    summary, impossible = plain_reason(waiting.reason)
    facts = {"Reason": waiting.reason, "Dependency": request.dependency, "Constraint": request.features}
    details = tuple(f"{label}: {text}" for label, text in facts.items() if text)
    if failed := values.failed_dependencies(request.dependency or "") if impossible else ():
        return Explanation(summary, details, impossible=True, failed_dependencies=failed)
    # Slurm accepts such requests, and may give any reason for them.
    queues = (waiting.queue or "").split(",")
    obstacles = _obstacles(waiting, request, lister.last_known(queues))
    if all(obstacles):
        # Only nodes as they are now can rule a job out. Where they are private, Slurm's own reason has to do.
        obstacles = [None]
        with suppress(CommandFailed):
            await lister.capacity(tools, site, reservations, queues)
            obstacles = _obstacles(waiting, request, lister.last_known(queues)) or [None]
    if (first := obstacles[0]) and all(obstacles):
        never = f"It can never start: {'; '.join(each.words for each in obstacles if each)}."
        summary = never if waiting.state is State.PENDING else f"{summary} {never}"
        return Explanation(summary, details, impossible=True, smaller=first.smaller)
    if waiting.state is not State.PENDING:
        return Explanation(summary, details, impossible=impossible)
    rank = Rank(priority=request.priority) if request.priority and not impossible else None
    is_limited = bool(_BY_A_RULE.search(waiting.reason or ""))
    starts = None if impossible else request.expected_start
    return Explanation(
        summary, details, starts, impossible, has_whole_nodes=request.has_whole_nodes, is_limited=is_limited, rank=rank
    )


class Obstacle(NamedTuple):
    words: str
    # As in Explanation.
    smaller: dict[str, int] = {}


def _obstacles(job: Job, request: Request, queues: Sequence[tuple[Partition, list[Node]]]) -> list[Obstacle | None]:
    return [obstacle(job, request, partition, nodes) for partition, nodes in queues]


def obstacle(job: Job, request: Request, partition: Partition, nodes: Sequence[Node]) -> Obstacle | None:
    """What stops the job even if the whole partition were idle. A QOS can lift a partition's own limits."""
    if not nodes:
        return None
    too_large = _too_large(job, request, partition.name, nodes)
    if job.reason not in _BY_A_PARTITION or not partition.time_limit or (job.time_limit or 0) <= partition.time_limit:
        return too_large
    asked, allowed = format_duration(job.time_limit or 0), format_duration(partition.time_limit)
    too_long = Obstacle(f"it asks for {asked}, and {partition.name} allows {allowed}", {"time": partition.time_limit})
    if too_large is None:
        return too_long
    return Obstacle(f"{too_large.words}; {too_long.words}", too_large.smaller and too_large.smaller | too_long.smaller)


def _too_large(job: Job, request: Request, name: str, nodes: Sequence[Node]) -> Obstacle | None:
    wanted_nodes = job.nodes or 1
    cpus = max(request.min_cpus_per_node, request.cpus_per_task * max(1, request.tasks_per_node))
    memory = request.memory_per_node or (request.memory_per_cpu or 0) * cpus
    most_cpus = max(node.slots_total or 0 for node in nodes)
    most_memory = max(node.memory_total or 0 for node in nodes)
    most_gpus = max(node.gpus_total or 0 for node in nodes)
    # Where memory isn't scheduled, nodes are said to have 1M.
    counts_memory = most_memory > MIB
    less_memory = {"memory": most_memory * wanted_nodes} if counts_memory and memory > most_memory else {}
    if request.gpus_per_node > most_gpus:
        return Obstacle(f"it needs {request.gpus_per_node} GPUs on one node, and the most in {name} is {most_gpus}")
    if cpus > most_cpus:
        words = f"it needs {cpus} slots on one node, and the largest in {name} has {most_cpus}"
        fewer = {"slots": most_cpus * wanted_nodes}
        return Obstacle(words, fewer | less_memory if request.memory_per_node else fewer)
    if less_memory:
        words = f"it needs {format_size(memory)} on one node, and the largest in {name} has {format_size(most_memory)}"
        return Obstacle(words, less_memory)
    fitting = [
        node.slots_total or 0
        for node in nodes
        if (node.slots_total or 0) >= cpus
        and (not counts_memory or (node.memory_total or 0) >= memory)
        and (node.gpus_total or 0) >= request.gpus_per_node
    ]
    if len(fitting) < wanted_nodes:
        words = f"it needs {wanted_nodes} nodes, and {name} has {len(fitting)} that are large enough"
        slots = (job.slots or 1) // wanted_nodes * len(fitting)
        return Obstacle(words, {"nodes": len(fitting), "slots": slots} if fitting else {})
    if (job.slots or 1) > sum(fitting):
        words = f"it needs {job.slots} slots, and the nodes of {name} that suit it have {sum(fitting)} in all"
        return Obstacle(words, {"slots": sum(fitting)})
    return None


def plain_reason(reason: str | None) -> tuple[str, bool]:
    """A sentence, and whether the job can never start as it is."""
    parts = [part.strip() for part in (reason or "None").split(",")]
    code = next((part for part in parts if part != "None"), "None")
    if "maintenance" in (reason or ""):
        return "It would not end before a planned maintenance; a shorter time limit may let it start sooner.", False
    if code.startswith("Nodes required for job are"):
        return "The nodes that it needs are down, drained, or kept for partitions with a higher priority.", False
    if known := _PLAIN.get(code.replace("_", " ")):
        return known, code in _NEVER
    limit = _LIMIT.fullmatch(code)
    if limit and (limit["owner"] or limit["kind"] == "Max"):
        return _limit(limit["owner"], limit["kind"], limit["rest"])
    return f"Slurm gives the reason {code}.", False


def _limit(owner: str | None, kind: str, rest: str) -> tuple[str, bool]:
    setter = "your account" if owner and owner != "QOS" else "its QOS"
    resource = next((name for word, name in _RESOURCES if word in f"{kind}{rest}".lower()), "job")
    if re.search("Min(ute)?s", rest):
        resource += " time"
    if kind == "Min":
        return f"It asks for less than the {resource} minimum of {setter}.", True
    if re.search("Per(Job|Node)", rest):
        return f"It asks for more than the {resource} limit that {setter} sets for one job.", True
    if kind == "Grp" and re.search("(?<!Run)Min(ute)?s|Wall", rest):
        return f"It would overdraw the {resource} budget of {setter}.", False
    whose = "your jobs" if "PerUser" in rest else "your account's jobs" if "PerAcc" in rest else "the running jobs"
    return f"It would take {whose} past the {resource} limit of {setter}.", False
