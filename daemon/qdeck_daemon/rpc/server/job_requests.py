"""Requests about jobs, pools and nodes."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from msgspec import structs

from qdeck_backends.interface import Operates, WarnsOfStoppedWork
from qdeck_daemon.actions import control, deletion, leftovers, parts, planning
from qdeck_daemon.actions import recall as recalling
from qdeck_daemon.actions import resize as resizing
from qdeck_daemon.actions import restart as restarting
from qdeck_daemon.actions import submit as submitting
from qdeck_daemon.actions.read_back import require_same
from qdeck_daemon.actions.shells import find_node
from qdeck_daemon.failures import to_the_end
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_daemon.polling.doubts import confirm
from qdeck_daemon.rpc import messages
from qdeck_daemon.rpc.server.caller import Caller
from qdeck_daemon.rpc.server.services import Handlers, Services
from qdeck_store.actions import ACTIONS
from qdeck_store.answers import ActionResult, Leftover, LogChunk
from qdeck_store.db.parts import owed_in
from qdeck_store.db.writing.jobs import update_spec
from qdeck_store.errors import QdeckError, Refused, StoreError, UsageError
from qdeck_store.forms import parse_values
from qdeck_store.profile import Operation, TargetKind
from qdeck_store.ranges import IdSet
from qdeck_store.records import Job, Node
from qdeck_store.spec import JobSpec
from qdeck_store.states import LIVE, WAITING, State

handles = Handlers()


@handles(messages.Preview)
async def preview(services: Services, caller: Caller, request: messages.Preview) -> str:
    worker = services.fleet.worker(request.cluster)
    return await planning.preview(worker.link, await submitting.fitted(worker, request.spec))


@handles(messages.Submit)
async def submit(services: Services, caller: Caller, request: messages.Submit) -> ActionResult:
    submitted = await submitting.submit(services.fleet.worker(request.cluster), request.spec, caller.report)
    return await _with_the_rest(services, submitted.result("Submitted"))


async def _with_the_rest(services: Services, result: ActionResult) -> ActionResult:
    """Submits as much of a split sweep as the site takes now, and says if some of it has to wait."""
    reader = services.fleet.reader
    if result.status or not (job := reader.find(result.ref)):
        return result
    await services.owed.send_now(job)
    if not (left := [each for each in owed_in(reader, [job]) if each.state is State.PENDING]):
        return result
    note = (
        f"{len(left):,} of the tasks of {job.ref} can't be queued yet. qdeck submits them as the site's limits allow,"
        " so its daemon has to be running and connected."
    )
    return structs.replace(result, notes=(*result.notes, note))


@handles(messages.Act)
async def act(services: Services, caller: Caller, request: messages.Act) -> list[ActionResult]:
    """A result for each uid, in order."""
    fleet = services.fleet
    if request.action not in ACTIONS:
        raise UsageError(f"There is no action {request.action!r}.")
    groups: dict[tuple[str, str], list[Job]] = defaultdict(list)
    for job in fleet.reader.jobs_by_uid(request.uids):
        job = job._replace(**request.ranges[job.uid]._asdict()) if job.uid in request.ranges else job
        stuck = request.action == "release" and job.state is State.ERROR
        groups[job.cluster, "clear" if stuck else request.action].append(job)
    workers = {cluster: fleet.worker(cluster) for cluster, _ in groups}

    async def act_on_all() -> dict[int, ActionResult]:
        each = (
            control.act(workers[cluster], ACTIONS[verb], group, caller.report, request.filters)
            for (cluster, verb), group in groups.items()
        )
        return {uid: result for results in await asyncio.gather(*each) for uid, result in results.items()}

    results = await to_the_end(act_on_all())
    gone = ActionResult("?", control.FAILED, "That job is no longer in the store.")
    return [results.get(uid, gone) for uid in request.uids]


@handles(messages.RestartJobs)
async def restart(services: Services, caller: Caller, request: messages.RestartJobs) -> list[ActionResult]:
    named = [services.fleet.job(uid)[1] for uid in request.uids]
    results = await restarting.restart_all(services.fleet, named, request.how, request.environment, caller.report)
    return [await _with_the_rest(services, result) for result in results]


@handles(messages.ResizeJob)
async def resize(services: Services, caller: Caller, request: messages.ResizeJob) -> str:
    return await to_the_end(resizing.resize(*services.fleet.job(request.uid), request.change))


@handles(messages.PreviewDeletion)
async def preview_deletion(services: Services, caller: Caller, request: messages.PreviewDeletion) -> list[ActionResult]:
    return await deletion.preview(services.fleet, request.uids)


@handles(messages.DeleteJobs)
async def delete_jobs(services: Services, caller: Caller, request: messages.DeleteJobs) -> list[ActionResult]:
    return await deletion.delete(services.fleet, request.uids, caller.report)


@handles(messages.WorkAtRisk)
async def work_at_risk(services: Services, caller: Caller, request: messages.WorkAtRisk) -> str | None:
    backend, operation, target, values = await _checked(services, request.call)
    return await backend.work_at_risk(operation, target, values) if isinstance(backend, WarnsOfStoppedWork) else None


@handles(messages.Operate)
async def operate(services: Services, caller: Caller, request: messages.Operate) -> str:
    worker = services.fleet.worker(request.call.cluster)
    backend, operation, target, values = await _checked(services, request.call)
    subjects: Sequence[Job | Node | str] = [target]
    if isinstance(target, Job):
        (target,) = await require_same(worker, [target])
        subjects = parts.whole_targets(worker.link.reader, target, WAITING if operation.name == "move" else LIVE)
    try:
        answer = " ".join([await to_the_end(backend.operate(operation, each, values)) for each in subjects])
        if isinstance(target, Job) and operation.name == "move":
            await _remember_queue(worker.link, target, values["queue"])
        return answer
    finally:
        with suppress(QdeckError):
            await (worker.link.tracker.look([target]) if isinstance(target, Job) else worker.poller.refresh())


async def _remember_queue(link: ClusterLink, job: Job, queue: str) -> None:
    """For a restart."""
    if (spec := link.reader.spec(job)) and not job.parent_uid:
        with suppress(StoreError):
            async with link.writer.transaction() as db:
                await update_spec(db, job.uid, replace(spec, queue=queue))


async def _checked(
    services: Services, call: messages.OperationCall
) -> tuple[Operates, Operation, Job | Node | str, dict[str, Any]]:
    link = services.fleet.worker(call.cluster).link
    link.check_writable()
    await link.survey_if_due()
    operation = link.profile.operation(call.target, call.name)
    if operation is None or not isinstance(link.backend, Operates):
        raise Refused(f"{call.cluster} ({link.profile.title}) has no {call.name!r} for a {call.target}.")
    values = parse_values(operation.fields, call.values)
    if isinstance(call.subject, int):
        return link.backend, operation, services.fleet.job(call.subject)[1], values
    target = find_node(link, call.subject) if operation.target is TargetKind.NODE else call.subject
    return link.backend, operation, target, values


@handles(messages.ReadLog)
async def read_log(services: Services, caller: Caller, request: messages.ReadLog) -> LogChunk:
    worker, job = services.fleet.job(request.uid)
    return await services.inquiries.read_log(worker.link, job, request.stream, request.offset, request.length)


@handles(messages.Look)
async def look(services: Services, caller: Caller, request: messages.Look) -> None:
    worker, job = services.fleet.job(request.uid)
    await worker.link.survey_if_due()
    await (confirm(worker.link, job) if job.state.is_final else worker.link.tracker.look([job]))


@handles(messages.DivideRanges)
async def divide_ranges(services: Services, caller: Caller, request: messages.DivideRanges) -> None:
    rows = services.fleet.reader.jobs_by_uid(request.uids)
    for cluster in {row.cluster for row in rows}:
        uids = [row.uid for row in rows if row.cluster == cluster]
        await services.fleet.worker(cluster).link.tracker.divide(uids, IdSet(request.ids), singly=request.singly)


@handles(messages.ReadRecords)
async def read_records(services: Services, caller: Caller, request: messages.ReadRecords) -> dict[int, str]:
    async def read(uid: int) -> str | None:
        try:
            worker, job = services.fleet.job(uid)
        except UsageError as error:
            return str(error)
        return await worker.records.bring_up_to_date(job)

    errors = await asyncio.gather(*map(read, request.uids))
    return {uid: error for uid, error in zip(request.uids, errors, strict=True) if error}


@handles(messages.Recall)
async def recall(services: Services, caller: Caller, request: messages.Recall) -> JobSpec:
    return await recalling.recall(*services.fleet.job(request.uid))


@handles(messages.FindLeftovers)
async def find_leftovers(services: Services, caller: Caller, request: messages.FindLeftovers) -> list[Leftover]:
    return await leftovers.find(services.fleet.worker(request.cluster).link)


@handles(messages.RemoveLeftovers)
async def remove_leftovers(services: Services, caller: Caller, request: messages.RemoveLeftovers) -> list[str | None]:
    return await leftovers.remove(services.fleet.worker(request.cluster).link, request.leftovers)
