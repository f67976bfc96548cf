"""The user's standing in each leaf queue. YARN may go past its limits by a container, so they are only shown."""

from collections.abc import Iterator
from typing import Any

from qdeck_backends.yarn.nodes import fair_leaves, short_name
from qdeck_backends.yarn.replies import Json, expecting, items
from qdeck_store.limits import Limit, LimitKind, Per, Resource, Standing
from qdeck_store.text.units import MIB

# What YARN gives where there is no limit.
_UNLIMITED = 2**31 - 1
_NOTHING = {"memory": 0, "vCores": 0}


def read_standing(reply: Any, user: str) -> Standing:
    with expecting("scheduler"):
        info = reply["scheduler"]["schedulerInfo"]
        found = _of_fair(info["rootQueue"]) if "rootQueue" in info else _of_capacity(info, user)
        return Standing(limits=tuple(each for each in found if 0 < each.limit < _UNLIMITED * _scale(each)))


def _scale(limit: Limit) -> int:
    return MIB if limit.resource == Resource.MEMORY else 1


def _of_capacity(parent: Json, user: str) -> Iterator[Limit]:
    for queue in items(parent.get("queues"), "queue"):
        if queue.get("type") != "capacitySchedulerLeafQueueInfo":
            yield from _of_capacity(queue, user)
            continue
        name = short_name(queue.get("queuePath") or queue["queueName"])
        own = next((each for each in items(queue.get("users"), "user") if each["username"] == user), {})
        most = own.get("userResourceLimit") or _most_for_a_user(queue)
        yield from _of_resources(name, most, own.get("resourcesUsed") or _NOTHING)
        applications = own.get("numActiveApplications", 0) + own.get("numPendingApplications", 0)
        yield _limit(name, Resource.QUEUED_JOBS, queue.get("maxApplicationsPerUser", 0), applications)
        masters = (queue.get("userAMResourceLimit") or _NOTHING)["memory"] * MIB
        used = (own.get("AMResourceUsed") or _NOTHING)["memory"] * MIB
        yield _limit(name, Resource.MEMORY, masters, used, scope=f"ApplicationMasters in queue {name}")


def _most_for_a_user(queue: Json) -> Json:
    """The manager gives the figure only for a user who has applications there."""
    shares = items(queue.get("capacities"), "queueCapacitiesByPartition")
    share = next((each for each in shares if not each.get("partitionName")), {})
    least, most = (share.get(key) or _NOTHING for key in ("effectiveMinResource", "effectiveMaxResource"))
    factor = queue.get("userLimitFactor", 1)
    return {key: most[key] if factor < 0 else min(most[key], int(least[key] * factor)) for key in _NOTHING}


def _of_fair(root: Json) -> Iterator[Limit]:
    for queue in fair_leaves(root):
        name, used = short_name(queue["queueName"]), queue["usedResources"]
        yield from _of_resources(name, queue["maxResources"], used, Per.ALL)
        yield _limit(name, Resource.RUNNING_JOBS, queue.get("maxApps", 0), queue["numActiveApps"], Per.ALL)
        if total := (queue.get("clusterResources") or _NOTHING)["memory"]:
            share, scope = queue["steadyFairResources"]["memory"] / total, f"queue {name}"
            kind = LimitKind.FAIR_SHARE
            yield Limit(scope=scope, resource=Resource.SHARE, limit=share, used=used["memory"] / total, kind=kind)


def _of_resources(queue: str, most: Json, used: Json, per: Per = Per.USER) -> Iterator[Limit]:
    yield _limit(queue, Resource.MEMORY, most["memory"] * MIB, used["memory"] * MIB, per)
    # A scheduler that counts only memory gives 1 here.
    if most["vCores"] > 1:
        yield _limit(queue, Resource.CPUS, most["vCores"], used["vCores"], per)


def _limit(queue: str, resource: Resource, most: float, used: float, per: Per = Per.USER, scope: str = "") -> Limit:
    scope = scope or f"queue {queue}"
    return Limit(scope=scope, resource=resource, limit=most, used=used, per=per, queues=(queue,), is_certain=False)
