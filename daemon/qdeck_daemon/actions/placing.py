"""Judging each of a cluster's queues for a job, as the job would be sent to that queue."""

from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from qdeck_backends.interface import Forecasts, Plan, StatesDemands
from qdeck_backends.interface.defaults import directed_by
from qdeck_daemon.actions import job_setup, planning
from qdeck_daemon.fleet import Worker
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_daemon.polling.standing import HOURLY
from qdeck_store.answers import Fit, Placement
from qdeck_store.db.reader import NODES_OLD
from qdeck_store.errors import QdeckError, Refused, UsageError
from qdeck_store.insight import placement
from qdeck_store.insight.placement import Verdict
from qdeck_store.jobfile.task_ranges import parse_tasks
from qdeck_store.limits import Demand, Standing
from qdeck_store.records import Pool
from qdeck_store.spec import JobSpec
from qdeck_store.states import Health

# How many queues the scheduler is asked about, each at the cost of a command.
_MOST_FORECASTS = 12
_FRESH = 2


async def place(worker: Worker, spec: JobSpec, *, is_draft: bool) -> list[Placement]:
    """For a draft, which changes as the user types, the limits may be an hour old and no start is asked for."""
    link = worker.link
    if link.reader.cluster(link.name).health is Health.OK:
        if not is_draft:
            await worker.poller.refresh()
        elif link.reader.cluster(link.name).capacity_error == NODES_OLD:
            await worker.poller.freshen(capacity=True)
    cluster, pools = link.reader.cluster(link.name), link.reader.pools(link.name)
    refusals = {pool.name: why for pool in pools if (why := placement.refusal(cluster, pool, spec))}
    verdicts = {name: Verdict(Fit.NEVER, why) for name, why in refusals.items()}
    named: list[str] = []
    if open_pools := [pool for pool in pools if pool.name not in refusals]:
        try:
            # A sweep is split to fit the limits.
            tasks = len(parse_tasks(spec.array)) if spec.array and not spec.sweep else 1
            spec = await _without_files(link, spec)
            named = _named_queues(link, spec)
            verdicts |= await _verdicts(worker, spec, open_pools, named, tasks, is_draft=is_draft)
        except QdeckError as error:
            verdicts |= {pool.name: _failed(error) for pool in open_pools}
    return [placement.placement(pool, verdicts[pool.name], named) for pool in pools]


async def _without_files(link: ClusterLink, spec: JobSpec) -> JobSpec:
    """And without what has no bearing on where one task fits."""
    if spec.remote_file and spec.native is None:
        spec = await job_setup.with_remote_file(link, spec)
    spec = replace(spec, sweep=None, pack=None)
    return replace(spec, hold=False, id_file=None, venv=None, array=None, throttle=None, unset=(*spec.unset, "venv"))


def _named_queues(link: ClusterLink, spec: JobSpec) -> list[str]:
    named = spec.queue or directed_by(link.backend, spec).get("queue", "")
    return [name.partition("@")[0] for name in named.split(",") if name and "*" not in name]


def _failed(error: QdeckError) -> Verdict:
    return Verdict(Fit.NEVER if isinstance(error, UsageError | Refused) else Fit.UNKNOWN, str(error))


async def _verdicts(
    worker: Worker, spec: JobSpec, pools: list[Pool], named: list[str], tasks: int, *, is_draft: bool
) -> dict[str, Verdict]:
    link, backend = worker.link, worker.link.backend
    cluster, members = link.reader.cluster(link.name), placement.nodes_by_pool(link.reader, link.name)
    now = link.clock.now()
    if cluster.health is not Health.OK:
        demand = Demand.of_spec(spec)
        return {
            pool.name: placement.judge(cluster, pool, members[pool.name], demand, Standing(), now) for pool in pools
        }
    standing = Standing()
    with suppress(QdeckError):
        standing = await worker.standing.current(HOURLY if is_draft else _FRESH)
    verdicts: dict[str, Verdict] = {}
    plans: dict[str, Plan] = {}
    for pool in pools:
        in_pool = replace(spec, queue=pool.name) if "queue" in link.profile.submit_keys else spec
        try:
            plan = plans[pool.name] = (await planning.plan(link, in_pool, planning.new_tag())).plan
        except (UsageError, Refused) as error:
            verdicts[pool.name] = _failed(error)
            continue
        demand = backend.demand_of(plan) if isinstance(backend, StatesDemands) else Demand.of_spec(plan.spec)
        has_dependency = demand.has_dependency or bool(plan.spec.after)
        demand = structs.replace(demand, tasks=max(tasks, demand.tasks), has_dependency=has_dependency)
        verdicts[pool.name] = placement.judge(cluster, pool, members[pool.name], demand, standing, now)
    if is_draft or not isinstance(backend, Forecasts):
        return verdicts
    placed = (placement.placement(pool, verdicts[pool.name], named) for pool in pools)
    best = placement.in_order(placed, {link.name: cluster})
    asked = [each.pool for each in best if each.fit is not Fit.NEVER][:_MOST_FORECASTS]
    with suppress(QdeckError):
        forecasts = await backend.forecast([plans[name] for name in asked]) if asked else []
        for name, forecast in zip(asked, forecasts, strict=True):
            verdicts[name] = placement.with_forecast(verdicts[name], forecast, link.clock.now())
    return verdicts
