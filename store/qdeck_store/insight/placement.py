"""Where a job could run, going by the nodes, the site's limits and what the scheduler expects."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from qdeck_store.answers import Fit, Forecast, Placement
from qdeck_store.db.reader import Reader
from qdeck_store.insight import standing as rules
from qdeck_store.limits import Demand, Limit, LimitKind, Standing
from qdeck_store.profile import Ability
from qdeck_store.records import Cluster, Node, Pool
from qdeck_store.spec import JobSpec
from qdeck_store.states import Health
from qdeck_store.text.times import epoch, format_moment, iso
from qdeck_store.text.units import exact_duration, format_duration, format_size, plural

# A scheduler that expects a start within this many seconds has room.
_AT_ONCE = 60


class Verdict(NamedTuple):
    fit: Fit
    why: str
    start: float | None = None


class _Resources(NamedTuple):
    slots: int
    memory: float
    gpus: int


def in_order(placements: Iterable[Placement], clusters: Mapping[str, Cluster]) -> list[Placement]:
    """The best first. Where all else is equal, a cluster's default queue is the one with the fewest strings."""

    def order(each: Placement) -> tuple[object, ...]:
        profile = clusters[each.cluster].profile
        return (
            each.fit is Fit.NEVER,
            each.needs_queue,
            list(Fit).index(each.fit),
            profile.last_resort,
            epoch(each.expected_start) or math.inf,
            profile.default_queue not in (None, each.pool),
            (each.slots_waiting or 0) - (each.slots_free or 0),
        )

    return sorted(placements, key=order)


def placement(pool: Pool, verdict: Verdict, named_queues: Sequence[str] = ()) -> Placement:
    needs_queue = bool(named_queues) and pool.name not in named_queues
    why = verdict.why
    if needs_queue and verdict.fit is not Fit.NEVER:
        why += f" The job names {', '.join(named_queues)}, so this takes --queue {pool.name}."
    start = iso(verdict.start)
    return Placement(pool.cluster, pool.name, verdict.fit, why, pool.slots_free, pool.slots_waiting, start, needs_queue)


def nodes_by_pool(reader: Reader, cluster: str) -> dict[str, list[Node]]:
    members: dict[str, list[Node]] = defaultdict(list)
    for node in reader.nodes(cluster):
        for name in node.pools:
            members[name].append(node)
    return members


def refusal(cluster: Cluster, pool: Pool, spec: JobSpec) -> str | None:
    """Why the job can't even be put to this queue."""
    profile = cluster.profile
    if not profile.can(Ability.SUBMIT):
        return "The cluster is read-only."
    if missing := spec.keys_beyond(profile.submit_keys):
        return f"{profile.title} can't honour {', '.join(missing)}."
    if spec.pe and spec.pe not in pool.parallel_environments:
        return f"It has no parallel environment {spec.pe}."
    return None


def judge(
    cluster: Cluster, pool: Pool, nodes: Sequence[Node], demand: Demand, standing: Standing, now: float
) -> Verdict:
    demand = rules.with_usual_names(replace(demand, queue=pool.name), standing)
    demand = demand.on_nodes_of(node.slots_total for node in nodes)
    if demand.time and pool.time_limit and demand.time > pool.time_limit:
        return Verdict(Fit.NEVER, f"Its time limit is {format_duration(pool.time_limit)}.")
    obstacle = rules.obstacle(demand, standing, is_queued=False)
    if obstacle and obstacle.is_lasting:
        return Verdict(Fit.NEVER, _sentence(obstacle.words))
    if pool.cores_per_slot:
        demand = _in_whole_nodes(demand, pool.cores_per_slot)
    if not nodes:
        return Verdict(Fit.WAIT if pool.nodes == 0 else Fit.UNKNOWN, "It has no nodes now.")
    own = next((each for each in standing.limits if each.nodes and each.reservation == demand.reservation), None)
    if own:
        reserved = set(own.nodes)
        nodes = [node for node in nodes if node.name in reserved]
    if lack := _shortage(nodes, demand, counts_free=False):
        return Verdict(Fit.NEVER, lack)
    if cluster.health is not Health.OK:
        return Verdict(Fit.UNKNOWN, f"It is large enough, but the cluster is {cluster.health}.")
    if cluster.capacity_error:
        return Verdict(Fit.UNKNOWN, "It is large enough, but what is known of the nodes is stale.")
    if obstacle:
        return Verdict(Fit.WAIT, _sentence(obstacle.words))
    if demand.has_dependency:
        return Verdict(Fit.WAIT, "It is to follow another job.")
    if own and own.starts_at and own.starts_at > now:
        return Verdict(Fit.WAIT, f"Its reservation begins at {format_moment(own.starts_at)}.", own.starts_at)
    closures = rules.closures_for(replace(demand, time=demand.time or pool.time_limit), standing, now)
    return _by_room(pool, nodes, demand, closures, now)


def _by_room(pool: Pool, nodes: Sequence[Node], demand: Demand, closures: Sequence[Limit], now: float) -> Verdict:
    lack = _lack_of_room(pool, nodes, demand)
    for closure in closures:
        closed = set(closure.nodes)
        others = [node for node in nodes if node.name not in closed]
        if not could_hold(others, demand):
            return _behind(closure, now, has_room=not lack)
        lack_here = _lack_of_room(pool, others, demand)
        if lack_here and not lack and closure.kind is LimitKind.MAINTENANCE:
            lack_here = _behind(closure, now, has_room=True).why
        nodes, lack = others, lack or lack_here
    if lack:
        return Verdict(Fit.WAIT, lack)
    if pool.slots_waiting:
        waiting = plural(pool.slots_waiting, "slot is", "slots are")
        return Verdict(Fit.NOW, f"There is room; {waiting} waiting, and may go first.")
    return Verdict(Fit.NOW, "There is room.")


def could_hold(nodes: Sequence[Node], demand: Demand) -> bool:
    """If they were idle."""
    return _shortage(nodes, demand, counts_free=False) is None


def _lack_of_room(pool: Pool, nodes: Sequence[Node], demand: Demand) -> str | None:
    if pool.slots_free is not None and pool.slots_free < demand.slots:
        return f"It has {plural(pool.slots_free, 'slot')} free ({pool.state})."
    return _shortage(nodes, demand, counts_free=True)


def _behind(closure: Limit, now: float, *, has_room: bool) -> Verdict:
    why = _sentence(rules.closure_words(closure, now))
    if has_room and (shorter := rules.time_before(closure, now)):
        why += f" It would start after that, or now with a shorter time: --time {exact_duration(shorter)}."
    return Verdict(Fit.WAIT, why, closure.ends_at)


def with_forecast(verdict: Verdict, forecast: Forecast, now: float) -> Verdict:
    """The scheduler knows of rules that qdeck doesn't, but its times overlook limits and backfilling."""
    if forecast.refusal:
        if forecast.is_lasting:
            return Verdict(Fit.NEVER, forecast.refusal)
        return verdict if verdict.fit is Fit.WAIT else Verdict(Fit.WAIT, forecast.refusal)
    if forecast.start is None or forecast.start < now + _AT_ONCE:
        is_news = forecast.start is not None and verdict.fit is Fit.UNKNOWN
        return Verdict(Fit.NOW, "The scheduler expects it to start at once.") if is_news else verdict
    if forecast.is_chosen:
        return Verdict(
            Fit.WAIT, f"It asks to start later. Expected start: {format_moment(forecast.start)}.", forecast.start
        )
    if verdict.fit is Fit.NOW and not forecast.is_firm:
        return verdict
    why = verdict.why if verdict.fit is Fit.WAIT else "The free slots are promised to other jobs, or don't suit it."
    start = max(forecast.start, verdict.start or 0)
    return Verdict(Fit.WAIT, f"{why} Expected start: {format_moment(start)}.", start)


def _sentence(clause: str) -> str:
    """A name that a clause starts with keeps its spelling."""
    first, _, rest = clause.partition(" ")
    first = first.capitalize() if first in ("it", "the", "maintenance") else first
    return f"{first} {rest}."


def _in_whole_nodes(demand: Demand, cores: int) -> Demand:
    count = demand.nodes or demand.slots
    return replace(demand, slots=count, nodes=count) if demand.slots <= count * cores else demand


def _resources(node: Node, gpu_type: str | None, *, counts_free: bool) -> _Resources:
    gpus = (node.gpus_total or 0) - ((node.gpus_used or 0) if counts_free else 0)
    if gpu_type and node.gpu_types:
        suitable = [each for each in node.gpu_types if each.is_of_type(gpu_type)]
        # Those whose type is not known may suit it once they are free.
        unknown = max(0, gpus - sum(each.total for each in node.gpu_types))
        gpus = sum(each.free for each in suitable) if counts_free else unknown + sum(each.total for each in suitable)
    memory = node.memory_total or math.inf
    if counts_free:
        return _Resources(node.slots_free or 0, memory - (node.memory_used or 0), gpus)
    return _Resources(node.slots_total or 0, memory, gpus)


def _shortage(members: Sequence[Node], demand: Demand, *, counts_free: bool) -> str | None:
    """What keeps the job from fitting in these nodes, if anything."""
    nodes = [_resources(node, demand.gpu_type, counts_free=counts_free) for node in members]
    count = demand.nodes or 1
    if len(nodes) < count:
        return f"It needs {plural(count, 'node')}, and there {'is' if len(nodes) == 1 else 'are'} {len(nodes)}."
    slots_each = math.ceil(demand.slots / demand.nodes) if demand.nodes else 1
    memory_each = (demand.memory or 0) / (demand.nodes or demand.slots)
    needs: list[tuple[str, Callable[[_Resources], bool]]] = [
        (plural(demand.gpus, f"{demand.gpu_type or ''} GPU".strip()), lambda node: node.gpus >= demand.gpus),
        (plural(slots_each, "slot"), lambda node: node.slots >= slots_each),
        (f"{format_size(memory_each)} of memory", lambda node: node.memory >= memory_each),
    ]
    ending = " free." if counts_free else "."
    for need, is_met in needs:
        nodes = [node for node in nodes if is_met(node)]
        if len(nodes) < count:
            subject = f"Only {len(nodes)} of the {count} nodes needed would have" if nodes else "No node has"
            return f"{subject} {need}{ending}"
    ranks = sum(int(min(node.slots, node.memory / memory_each)) if memory_each else node.slots for node in nodes)
    return (
        f"It has room for {ranks} of the {demand.slots} ranks."
        if demand.nodes is None and ranks < demand.slots
        else None
    )
