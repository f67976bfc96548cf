"""What the service does as time passes: it samples pools, applies their formulas, and ends jobs at their limits."""

import asyncio
from datetime import timedelta

from . import allocator, clock, formulas, scheduler
from .wire import NO_LIMIT, Refusal, now, seconds

TARGET_FIELDS = ("targetDedicatedNodes", "targetLowPriorityNodes")
# A sample reaches formulas about a minute after it was taken.
SAMPLE_DELAY = timedelta(seconds=60)


def _measure(account, pool):
    """Tasks count as one each, whatever slots or nodes they need."""
    jobs = [job for job in account.jobs.values() if job.view["poolInfo"]["poolId"].lower() == pool.id.lower()]
    tasks = [task for job in jobs for task in job.tasks.values()]
    ready = [task for task in tasks if task.state == "active" and scheduler.is_unblocked(task)]
    active = sum(task.job.state == "active" or account.counts_stopped_jobs for task in ready)
    running = sum(task.state == "running" for task in tasks)
    results = [task.view["executionInfo"].get("result") for task in tasks]
    return {
        "$ActiveTasks": active,
        "$RunningTasks": running,
        "$PendingTasks": active + running,
        "$SucceededTasks": results.count("success"),
        "$FailedTasks": results.count("Failure"),
        "$UsableNodeCount": sum(node.state in ("idle", "running") for node in pool.nodes.values()),
        "$PreemptedNodeCount": sum(node.state == "preempted" for node in pool.nodes.values()),
        "$CPUPercent": 100 if running else 0,
    }


def _text(value):
    return f"{value:g}" if isinstance(value, float) else str(value)


def evaluate(account, pool, formula):
    """The run as the service reports it, and the formula's variables unless it failed."""
    moment = clock.moment()
    arrived = [(taken, sample) for taken, sample in pool.samples if taken <= moment - SAMPLE_DELAY]
    variables = {
        name: formulas.Metric(name, [(taken, float(sample[name])) for taken, sample in arrived], moment)
        for name in _measure(account, pool)
    }
    for field in (*TARGET_FIELDS, "currentDedicatedNodes", "currentLowPriorityNodes", "taskSlotsPerNode"):
        variables[f"${field[0].upper()}{field[1:]}"] = float(pool.view[field])
    try:
        values = formulas.evaluate(formula, variables | {formulas.DEALLOCATION: "requeue"}, moment)
    except formulas.Invalid as error:
        raise Refusal("AutoScalingFormulaSyntaxError", Message=error) from None
    except formulas.Failed as error:
        return {"timestamp": now(), "error": {"code": error.code, "message": str(error)}}, None
    results = ";".join(f"${name.lstrip('$')}={_text(value)}" for name, value in values.items())
    return {"timestamp": now(), "results": results}, values


def apply_formula(account, pool):
    pool.view["autoScaleRun"], values = evaluate(account, pool, pool.view["autoScaleFormula"])
    pool.evaluated_at = clock.time()
    if values is None:
        return
    targets = {field: int(values[name]) for field, name in zip(TARGET_FIELDS, formulas.TARGETS, strict=True)}
    is_short = pool.view["allocationState"] == "steady" and len(pool.nodes) != sum(targets.values())
    if is_short or not targets.items() <= pool.view.items():
        pool.view.update(targets)
        allocator.begin_resize(account, pool, values[formulas.DEALLOCATION])


def _tick(account):
    moment = clock.moment()
    for job in list(account.jobs.values()):
        limit = job.view.get("constraints", {}).get("maxWallClockTime", NO_LIMIT)
        age = moment - job.created
        if job.state not in ("terminating", "completed") and age.total_seconds() >= seconds(limit):
            scheduler.end_job(account, job, "MaxWallClockTimeExpiry")
            scheduler.schedule(account)
    for pool in account.pools.values():
        if pool.state != "active" or not pool.view["enableAutoScale"]:
            continue
        if account.takes_samples and (not pool.samples or moment - pool.samples[-1][0] >= formulas.SAMPLE_PERIOD):
            pool.samples.append((moment, _measure(account, pool)))
        if clock.time() - pool.evaluated_at >= seconds(pool.view["autoScaleEvaluationInterval"]):
            apply_formula(account, pool)


async def keep_time(account):
    while True:
        await asyncio.sleep(5)
        _tick(account)


def _is_changing(pool):
    """Whether something is under way that takes this machine's time, and none of the service's."""
    nodes = pool.nodes.values()
    if any(node.state in ("starting", "waitingforstarttask") and node.ready_at <= clock.time() for node in nodes):
        return True
    is_draining = any(node.state == "leavingpool" and node.tasks for node in nodes)
    return pool.view["allocationState"] == "resizing" and not is_draining


async def settle(account):
    while any(map(_is_changing, account.pools.values())):
        await asyncio.sleep(0.01)


async def pass_time(account, duration):
    period = formulas.SAMPLE_PERIOD.total_seconds()
    await settle(account)
    for _ in range(round(duration / period)):
        clock.advance(period)
        _tick(account)
        await settle(account)
