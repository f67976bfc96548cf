"""Finding a change with which a job that can never start would, by having qsub try each on an empty cluster."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from qdeck_backends.gridengine import values
from qdeck_backends.gridengine.details import Details
from qdeck_backends.gridengine.site import MEMORY_NAMES, Site
from qdeck_backends.transport.base import Command, Transport
from qdeck_store.records import Job

_MOST_TRIALS = 12


class Remedy(NamedTuple):
    # As in Explanation.
    smaller: dict[str, int] = {}
    queue: str | None = None


async def find_remedy(
    transport: Transport, site: Site, job: Job, facts: Details, offers: Sequence[tuple[str, str]]
) -> Remedy:
    """`offers` has what nodes offer of the resources that they lack."""
    trials = [] if facts.has_other_requests else list(_trials(site, job, facts, offers))[:_MOST_TRIALS]
    results = await transport.run_all([command for _, command in trials])
    return next((remedy for (remedy, _), result in zip(trials, results, strict=True) if not result.status), Remedy())


def _trials(
    site: Site, job: Job, facts: Details, offers: Sequence[tuple[str, str]]
) -> Iterator[tuple[Remedy, Command]]:
    """The smallest changes first."""
    for queue in [name for name in site.queues if name not in facts.queues][:4] if facts.queues else ():
        yield Remedy(queue=queue), _trial(facts, [queue], facts.slots, facts.requests)
    for name in dict.fromkeys(name for name, _ in offers):
        offered = [value for each, value in offers if each == name]
        if name in MEMORY_NAMES and (most := max(values.size(each) or 0 for each in offered)):
            requests = {**facts.requests, name: str(int(most // facts.slots))}
            yield Remedy({"memory": int(most)}), _trial(facts, facts.queues, facts.slots, requests)
        elif name == "h_rt" and (most := max(values.seconds(each) or 0 for each in offered)):
            requests = {**facts.requests, name: str(int(most))}
            yield Remedy({"time": int(most)}), _trial(facts, facts.queues, facts.slots, requests)
    for slots in (2**power for power in reversed(range((facts.slots - 1).bit_length()))):
        memory = {"memory": job.memory // facts.slots * slots} if job.memory else {}
        yield Remedy({"slots": slots} | memory), _trial(facts, facts.queues, slots, facts.requests)


def _trial(facts: Details, queues: Sequence[str], slots: int, requests: Mapping[str, str]) -> Command:
    argv = ["qsub", "-clear", "-w", "v", *(["-pe", facts.pe, str(slots)] if facts.pe else [])]
    argv += ["-q", ",".join(queues)] if queues else []
    argv += ["-P", project] if (project := facts.submitted.option("-P")) else []
    argv += [word for name, value in requests.items() for word in ("-l", f"{name}={value}")]
    return Command([*argv, "-b", "y", "true"])
