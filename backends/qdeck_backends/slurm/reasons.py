"""Slurm's reasons for a wait, in plain words."""

import re

_PLAIN = {
    "None": "The scheduler has not looked at it yet.",
    "Priority": "Jobs with a higher priority are ahead of it.",
    "Resources": "It is next in line, and waits for enough slots, memory or GPUs to come free.",
    "Dependency": "It waits for another job.",
    "DependencyNeverSatisfied": "A job that it depends on ended the wrong way, so it will never start.",
    "BeginTime": "Its earliest start time has not come; Slurm sets one two minutes ahead after a requeue.",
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
# The limits are many, and named by rule: who sets it, on what, and for whom.
_LIMIT = re.compile(r"(?P<owner>QOS|Assoc(?:iation)?)?(?P<kind>Grp|Max|Min|Job|Resource|Time)(?P<rest>[A-Za-z]*)")
_RESOURCES = (
    *(("submit", "queued-job"), ("cpu", "CPU"), ("mem", "memory"), ("node", "node"), ("gres", "GPU or other GRES")),
    *(("wall", "run time"), ("time", "run time"), ("billing", "billing"), ("license", "licence")),
)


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
    whose = "Your jobs" if "PerUser" in rest else "Your account's jobs" if "PerAcc" in rest else "Running jobs"
    return f"{whose} have reached the {resource} limit of {setter}; it starts when some end.", False
