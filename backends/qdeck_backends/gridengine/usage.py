"""What a job has used: a running one by the queue's figures, and a finished one by accounting."""

from collections.abc import Iterable
from contextlib import suppress

from msgspec import structs

from qdeck_backends.gridengine import details, outcomes
from qdeck_backends.gridengine.accounting import Accounting
from qdeck_backends.gridengine.ids import split_id
from qdeck_backends.gridengine.site import Site
from qdeck_backends.transport.base import Transport
from qdeck_store.answers import Usage
from qdeck_store.errors import QdeckError
from qdeck_store.records import Job
from qdeck_store.runs import Run


async def usage(transport: Transport, accounting: Accounting, site: Site, job: Job) -> Usage:
    number, task = split_id(job.id)
    if job.state.is_waiting:
        return Usage()
    queued = None if job.state.is_final else await details.if_queued(transport, number)
    if queued and (running := queued.tasks.get(task or 1)):
        names = ("maxvmem", "maxrss") if site.limits_virtual_memory else ("maxrss", "maxvmem")
        peak = next((int(running.usage[name]) for name in names if running.usage.get(name)), None)
        earlier = await _earlier_peak(accounting, site, job, queued.submitted_at) if job.earlier_runs else None
        return Usage(running.usage.get("cpu"), peak, earlier)
    runs = await accounting.runs_of([job], masters_only=False)
    earlier = _highest(outcomes.interrupted(runs[job.id][:-1], site))
    return structs.replace(outcomes.used(runs[job.id], site), earlier_peak_memory=earlier)


async def _earlier_peak(accounting: Accounting, site: Site, job: Job, requeued_at: float | None) -> int | None:
    with suppress(QdeckError):
        runs = await accounting.runs_of([job._replace(started_at=requeued_at)], masters_only=False)
        return _highest(outcomes.interrupted(runs[job.id], site))
    return None


def _highest(runs: Iterable[Run]) -> int | None:
    return max((run.peak_memory or 0 for run in runs), default=0) or None
