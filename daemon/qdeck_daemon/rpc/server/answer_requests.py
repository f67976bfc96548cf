"""Requests that only ask: why a job waits, what it uses, where one would fit, and what limits the user."""

import asyncio

from qdeck_backends.interface import ListsOthers
from qdeck_daemon.actions import placing, spending
from qdeck_daemon.actions.recorded_use import recorded_samples
from qdeck_daemon.actions.shells import job_to_reach
from qdeck_daemon.polling.meter import on_request
from qdeck_daemon.polling.reconcile import with_array_rows
from qdeck_daemon.rpc import messages
from qdeck_daemon.rpc.server.caller import Caller
from qdeck_daemon.rpc.server.services import Handlers, Services
from qdeck_store.activity import Activity, Sample
from qdeck_store.answers import Explanation, Placement, Progress, Rank, Spending, Usage
from qdeck_store.db.parts import in_scheduler
from qdeck_store.log_search import LogExcerpt
from qdeck_store.records import Job

_SECONDS_BETWEEN_SIGNS_OF_LIFE = 0.2

handles = Handlers()


@handles(messages.Explain)
async def explain(services: Services, caller: Caller, request: messages.Explain) -> Explanation:
    return await services.inquiries.explain(*services.fleet.job(request.uid), is_unasked=request.is_unasked)


@handles(messages.FindRank)
async def find_rank(services: Services, caller: Caller, request: messages.FindRank) -> Rank | None:
    return await services.inquiries.rank(*services.fleet.job(request.uid))


@handles(messages.MeasureUsage)
async def usage(services: Services, caller: Caller, request: messages.MeasureUsage) -> Usage:
    worker, job = services.fleet.job(request.uid)
    return await services.inquiries.usage(worker.link, job, is_unasked=request.is_unasked)


@handles(messages.ReadSamples)
async def read_samples(services: Services, caller: Caller, request: messages.ReadSamples) -> list[Sample]:
    worker, job = services.fleet.job(request.uid)
    reader = worker.link.reader
    return await recorded_samples(worker.link, in_scheduler(reader, reader.representative_task(job.uid) or job))


@handles(messages.Probe)
async def probe(services: Services, caller: Caller, request: messages.Probe) -> Activity:
    worker, job = services.fleet.job(request.uid)
    return await services.probes.sample(worker.link, await job_to_reach(worker.link, job))


@handles(messages.ReadLimits)
async def read_limits(services: Services, caller: Caller, request: messages.ReadLimits) -> list[str]:
    worker = services.fleet.worker(request.cluster)
    # Without jobs, it is a dashboard's hourly look for maintenance, which counts towards the budget.
    on_request.set(request.with_jobs)
    if request.with_jobs and not worker.standing.is_younger_than(request.unless_within):
        await worker.poller.refresh(capacity=False)
    return list((await worker.standing.current(request.unless_within)).gaps)


@handles(messages.Place)
async def place(services: Services, caller: Caller, request: messages.Place) -> list[Placement]:
    worker = services.fleet.worker(request.cluster)
    return await placing.place(worker, request.spec, is_draft=request.is_draft)


@handles(messages.AddUpSpending)
async def add_up_spending(
    services: Services, caller: Caller, request: messages.AddUpSpending
) -> tuple[list[Spending], str | None]:
    return await spending.spending(services.fleet.worker(request.cluster).link, request.seconds)


@handles(messages.ListOthers)
async def list_others(services: Services, caller: Caller, request: messages.ListOthers) -> list[Job] | None:
    link = services.fleet.worker(request.cluster).link
    await link.survey_if_due()
    if not isinstance(link.backend, ListsOthers):
        return None
    return with_array_rows(await link.backend.jobs_of(request.user, request.account), link.name, link.clock.now())


@handles(messages.SearchLog)
async def search_log(services: Services, caller: Caller, request: messages.SearchLog) -> LogExcerpt | None:
    worker, job = services.fleet.job(request.uid)
    searching = asyncio.create_task(services.inquiries.search_log(worker.link, job, request.stream, request.search))
    try:
        while not (await asyncio.wait([searching], timeout=_SECONDS_BETWEEN_SIGNS_OF_LIFE))[0]:
            caller.report(Progress("searching", 0, request.search.length))
        return searching.result()
    finally:
        searching.cancel()
