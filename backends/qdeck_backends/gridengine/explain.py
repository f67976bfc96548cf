"""Why a job waits, in plain words."""

import re
from collections import Counter
from collections.abc import Sequence

from msgspec import structs

from qdeck_backends.gridengine import details, values
from qdeck_backends.gridengine.commands import query
from qdeck_backends.gridengine.details import Details
from qdeck_backends.gridengine.ids import split_id
from qdeck_backends.gridengine.objections import FORCED
from qdeck_backends.gridengine.remedies import find_remedy
from qdeck_backends.gridengine.site import Site
from qdeck_backends.transport.base import Transport
from qdeck_store.answers import Explanation
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text.safe import decode, one_line
from qdeck_store.text.units import format_size

MAX_DETAILS = 20

# The scheduler's messages, the most telling first.
_PHRASES = (
    (r"exceeds limit|resource quota", "a resource quota is used up"),
    (r"maxujobs|running job limit|user limitations", "you already run as many jobs as the site allows"),
    (r"max_aj_instances", "as many of the array's tasks run as may run at once"),
    (r"no permission|has no access|not in.*access list|project", "you or your project have no access to the queue"),
    (r"until clean up of", "it is barred from nodes that it used before a requeue; a restart lets it use them again"),
    (r"offers only \w+:(?!slots=)(\w+)=", "no node has enough {0} left"),
    (r"unknown resource \((\w+)\)", "no node that is free has the resource {0}"),
    (r'PE "([^"]+)".*(?:only offers|not in pe list|slots)', "the parallel environment {0} has too few free slots"),
    (r":slots=|\bfull\b", "all slots that it could use are taken"),
    (r"overloaded", "the nodes that it could use are overloaded"),
    (r"disabled|not available|not accepting", "the nodes that it could use are disabled or down"),
    (r"calendar|reserv", "a calendar or a reservation keeps it out"),
)
_BY_A_RULE = re.compile(r"exceeds limit|resource quota|maxujobs|running job limit|user limitations|reserv")
_ERRORS = (
    (r"can't chdir to (.*?):", "its working directory {0} can't be entered on the node"),
    (r"can't (?:open|stat\(\)) (?:output file )?\"(.*?)\"", "its log {0} can't be opened on the node"),
    (r"unable to find shell \"(.*?)\"", "its shell {0} is not on the node"),
    (r"exit_status of job start = 100", "it exited with status 100, which asks Grid Engine to stop and keep it"),
    (r"password entry|get_?pwnam|unknown user", "the node does not know your account"),
)


async def explain(transport: Transport, site: Site, job: Job, largest_memory: int | None) -> Explanation:
    number, task = split_id(job.id)
    facts = await details.of_queued(transport, job)
    if known := without_scheduler(job, task, facts, transport.clock.now()):
        return known
    # These change nothing: they try the request on an empty cluster, and on the cluster as it is.
    replies = await transport.run_all([query("qalter", "-w", level, number) for level in "vp"])
    empty, now = (decode(reply.stdout + reply.stderr).splitlines() for reply in replies)
    explanation = from_messages(facts, empty, now, largest_memory)
    if not explanation.impossible:
        return explanation
    remedy = await find_remedy(transport, site, job, facts, _offers(empty))
    return structs.replace(explanation, smaller=remedy.smaller, other_queue=remedy.queue)


def without_scheduler(job: Job, task: int | None, facts: Details, now: float) -> Explanation | None:
    """The reasons that keep a job from being considered at all."""
    if job.state is State.ERROR:
        errors = [error for number, each in facts.tasks.items() if task in (None, number) for error in each.errors]
        summary = f"It is stuck: {error_words(errors[-1])}" if errors else "It is stuck after an error"
        return Explanation(f"{summary}. Put that right, then clear the error.", _shown(errors))
    if job.state is State.HELD:
        return Explanation("It is held, and waits to be released.", _shown(facts.messages))
    if facts.predecessors:
        return Explanation(f"It waits for job {', '.join(facts.predecessors[:10])} to end.", _shown(facts.messages))
    if facts.not_before and facts.not_before > now:
        return Explanation("It asked not to start before a set time.", _shown(facts.messages), facts.not_before)
    return None


def from_messages(facts: Details, empty: Sequence[str], now: Sequence[str], largest_memory: int | None) -> Explanation:
    is_limited = any(_BY_A_RULE.search(line) for line in (*facts.messages, *now))
    return structs.replace(_from_messages(facts, empty, now, largest_memory), is_limited=is_limited)


def _from_messages(facts: Details, empty: Sequence[str], now: Sequence[str], largest_memory: int | None) -> Explanation:
    if obstacle := _obstacle(facts, empty, now, largest_memory):
        return Explanation(f"It can never start: {obstacle}.", _shown(empty), impossible=True)
    own = [*facts.messages, *(line for line in now if not line.startswith("verification"))]
    shown = _shown([*own, *facts.cluster_messages])
    if facts.throttle and sum(bool(each.started_at) for each in facts.tasks.values()) >= facts.throttle:
        return Explanation(f"Its array is throttled to {facts.throttle} at a time.", shown)
    if any("verification: found" in line for line in now) and not _phrase(facts.messages):
        return Explanation("There is room for it; it waits for the scheduler's next run, or behind other jobs.", shown)
    reason = _phrase(own) or _phrase(facts.cluster_messages)
    return Explanation(f"It waits because {reason}." if reason else "It waits for free slots, or for its turn.", shown)


def error_words(message: str) -> str:
    for pattern, words in _ERRORS:
        if match := re.search(pattern, message):
            return words.format(*match.groups())
    return one_line(re.sub(r"^.*?\[\d+:\d+\]: (error: )?", "", message)).rstrip(".")


def _obstacle(facts: Details, empty: Sequence[str], now: Sequence[str], largest_memory: int | None) -> str | None:
    if not all(any("no suitable queues" in line for line in reply) for reply in (empty, now)):
        return None
    # An empty cluster has no load values, such as mem_free, so a request for one always fails there.
    if any("unknown resource" in line and line not in now for line in empty) and not _offers(empty):
        asked = values.size(facts.requests.get("mem_free") or facts.requests.get("virtual_free"))
        if asked and largest_memory and asked > largest_memory:
            return f"it asks for {format_size(asked)} of memory, and no node has over {format_size(largest_memory)}"
        return None
    if any(re.search(r"disabled|not available", line) for line in (*empty, *facts.cluster_messages)) and len(empty) < 2:
        return None
    if forced := FORCED.search("\n".join(empty)):
        return f"this site runs only jobs that ask for {forced[1]}"
    if offers := _offers(empty):
        name = Counter(name for name, _ in offers).most_common(1)[0][0]
        best = max((value for each, value in offers if each == name), key=lambda value: values.size(value) or 0)
        asked_for = f"{facts.slots} slots" if name == "slots" else f"{name}={facts.requests.get(name, 'more')}"
        each = f" for each of {facts.slots} slots" if facts.slots > 1 and name != "slots" else ""
        return f"it asks for {asked_for}{each}, and the best that a node offers is {best.removesuffix('.000000')}"
    if limited := re.search(r'\(-l (\S+)\) cannot run in queue "(.*?)" because of cluster queue', "\n".join(empty)):
        return f"the queue {limited[2]} does not allow {limited[1]}"
    if unknown := re.search(r"unknown resource \((\w+)\)", "\n".join(empty)):
        return f"no node has the resource {unknown[1]}"
    if facts.pe and any("PE " in line for line in empty):
        asked_for = f"{facts.slots} slots{' with all that they ask for' if facts.requests else ''}"
        return f"the parallel environment {facts.pe} can't give {asked_for}, even on an empty cluster"
    return _phrase(empty) or "no queue accepts its request"


def _offers(lines: Sequence[str]) -> list[tuple[str, str]]:
    return re.findall(r"offers only \w+:(\w+)=(\S+)", "\n".join(lines))


def _phrase(messages: Sequence[str]) -> str | None:
    for pattern, words in _PHRASES:
        if match := next(filter(None, (re.search(pattern, message) for message in messages)), None):
            return words.format(*match.groups())
    return None


def _shown(messages: Sequence[str]) -> tuple[str, ...]:
    """A big cluster repeats a message for each node, so each kind is given once, with a count."""
    kinds: dict[str, list[str]] = {}
    for message in dict.fromkeys(filter(str.strip, messages)):
        kinds.setdefault(re.sub(r'"[^"]*"|=\S+', "", message), []).append(message)
    lines = (one_line(each[0]) + (f" (and {len(each) - 1} like it)" if each[1:] else "") for each in kinds.values())
    return tuple(lines)[:MAX_DETAILS]
