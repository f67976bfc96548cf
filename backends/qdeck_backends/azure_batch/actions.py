"""Killing, holding, requeueing and changing jobs and tasks."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from qdeck_backends.azure_batch import stopping, wire
from qdeck_backends.azure_batch.account import BatchAccount
from qdeck_backends.azure_batch.jobs import ABSENT, ENDED_CODES, STAGED, traits
from qdeck_backends.azure_batch.lister import JobLister
from qdeck_backends.azure_batch.service import Declined, Service, together
from qdeck_backends.interface import Refusals
from qdeck_backends.transport.concurrency import for_each
from qdeck_store.errors import NeedsLogin, NotConnected, OutcomeUnknown, QdeckError, Refused, Unreachable
from qdeck_store.records import Job
from qdeck_store.states import State

Action = Callable[[Service, Job], Awaitable[None]]
Step = Callable[[], Awaitable[None]]

# How long a killed job gets to copy its results back from scratch.
COPY_BACK_TIME = 45
OUTAGE_PAUSES = (1, 2, 4, 8, 15)
_SETTLING_PAUSES = (0, 0.25, 0.5, 1, 2, 4, 8, 15, 30)


def address(job: Job, *more: str) -> str:
    """The path of a job or a task."""
    name, _, task = job.id.partition("/")
    return wire.path("jobs", name, *(("tasks", task) if task else ()), *more)


async def apply(action: Action, service: Service, jobs: Sequence[Job]) -> Refusals:
    """Each job takes requests of its own, so one that fails says nothing of the others."""
    failures: dict[str, QdeckError] = {}

    async def attempt(job: Job) -> None:
        try:
            await action(service, job)
        except QdeckError as error:
            failures[job.id] = error

    await together(map(attempt, jobs))
    for error in failures.values():
        if not isinstance(error, Refused | NotConnected):
            raise error
    unsent = [error for error in failures.values() if isinstance(error, NotConnected)]
    if unsent and len(unsent) == len(jobs):
        raise unsent[0]
    return {job_id: str(error) for job_id, error in failures.items()}


def require_whole(job: Job, verb: str) -> None:
    if job.parent_id:
        raise Refused(f"Azure Batch can {verb} only a whole job, such as {job.parent_id}.")


async def kill(account: BatchAccount, service: Service, job: Job) -> None:
    if job.parent_id and job.native_state == ABSENT:
        raise Refused(f"Azure Batch doesn't have this task yet; try again later, or kill all of {job.parent_id}.")
    if STAGED not in traits(job) or job.state is not State.RUNNING:
        await _terminate(service, job)
        return
    with suppress(QdeckError, TimeoutError):
        async with asyncio.timeout(COPY_BACK_TIME):
            await _ask_to_stop(account, service, job)
    try:
        await _see_through(lambda: _terminate(service, job))
    except QdeckError as error:
        raise Unreachable(f"its tasks may have stopped, but it has not ended; kill it again. {error}") from None


async def _terminate(service: Service, job: Job) -> None:
    body = None if job.parent_id else {"terminateReason": "Killed with qdeck"}
    try:
        await service.request("POST", address(job, "terminate"), body, repeatable=True)
    except Declined as refusal:
        # Perhaps by this very request, if it was sent twice; reading the job back tells how it ended.
        if refusal.code not in (*ENDED_CODES, "TaskCompleted"):
            raise


async def _see_through(step: Step) -> None:
    """For the last step of an action, which is worth waiting out a short outage for."""
    for pause in OUTAGE_PAUSES:
        try:
            return await step()
        except NeedsLogin:
            raise
        except Unreachable:
            await asyncio.sleep(pause)
    return await step()


async def _ask_to_stop(account: BatchAccount, service: Service, job: Job) -> None:
    """Leaves the file that the job's script watches for, and waits while it copies its results back."""
    if not job.parent_id:
        await service.request("POST", address(job, "disable"), {"disableTasks": "wait"}, repeatable=True)
    await stopping.ask_to_stop(account, job)
    while await _state(service, job) in ("running", "disabling"):
        await asyncio.sleep(1)


async def hold(service: Service, job: Job) -> None:
    require_whole(job, "hold")
    if job.state is State.RUNNING and not (job.tasks or {}).get(State.PENDING):
        raise Refused("All its tasks have started, and Azure Batch can hold only those that wait.")
    await service.request("POST", address(job, "disable"), {"disableTasks": "wait"}, repeatable=True)


async def release(service: Service, job: Job) -> None:
    require_whole(job, "release")
    try:
        await service.request("POST", address(job, "enable"), repeatable=True)
    except Declined as refusal:
        if refusal.status == 409 and await _state(service, job) == "disabling":
            raise Refused("Azure Batch releases a held job only once its running tasks have ended.") from None
        raise


async def requeue(account: BatchAccount, job_lister: JobLister, service: Service, job: Job) -> None:
    """Start a job's running tasks afresh, or a failed task again while its job is live."""
    if job.parent_id and job.state.is_final:
        await service.request("POST", address(job, "reactivate"))
        return
    require_whole(job, "requeue")
    if job.state is not State.RUNNING or await _state(service, job) != "active":
        raise Refused("Azure Batch requeues only a running job that isn't held.")
    tasks = await job_lister.tasks_of(service, job.id)
    await interrupt(account, service, job, [task for task in tasks if task.state is State.RUNNING], "requeued")


async def interrupt(
    account: BatchAccount, service: Service, job: Job, running: Sequence[Job], done: str, meanwhile: Step | None = None
) -> None:
    """Disables an active job, which requeues its tasks, and enables it again whatever becomes of `meanwhile`."""
    try:
        async with stopping.paused(account, service, running):
            await service.request("POST", address(job, "disable"), {"disableTasks": "requeue"}, repeatable=True)
    except NotConnected:
        raise
    except Unreachable as error:
        # The reply was lost, so the job may be disabled, and must not stay so.
        await _enable_again(service, job, done)
        raise OutcomeUnknown(f"{job.id} may not have been {done}. {error}") from None
    try:
        if meanwhile:
            await _until_stopped(service, job)
            await meanwhile()
    finally:
        await _enable_again(service, job, done)


async def _until_stopped(service: Service, job: Job) -> None:
    for pause in _SETTLING_PAUSES:
        await asyncio.sleep(pause)
        if await _state(service, job) != "disabling":
            return
    raise OutcomeUnknown("Its tasks are still stopping.")


async def _enable_again(service: Service, job: Job, done: str) -> None:
    async def enable() -> None:
        await _until_stopped(service, job)
        await service.request("POST", address(job, "enable"), repeatable=True)

    try:
        await _see_through(enable)
    except QdeckError as error:
        raise OutcomeUnknown(f"{job.id} is only half {done}; release it once it shows as held. {error}") from None


async def set_time_limits(service: Service, tasks: Sequence[Job], seconds: int) -> None:
    if any(STAGED in traits(task) for task in tasks):
        raise Refused("A job with [scratch] has its time limit in its script; restart it with a new one.")
    if any(task.native_state == ABSENT for task in tasks):
        raise Refused("Azure Batch doesn't have all the job's tasks yet; try again once they are added.")
    try:
        await for_each(tasks, lambda task: _set_time_limit(service, task, seconds))
    except QdeckError as error:
        if len(tasks) == 1:
            raise
        raise OutcomeUnknown(f"Only some of the tasks may have the new time limit; resize it again. {error}") from None


async def _set_time_limit(service: Service, task: Job, seconds: int) -> None:
    # An update resets the constraints that it leaves out.
    constraints = (await service.get(address(task), select="constraints")).get("constraints", {})
    body = {"constraints": constraints | {"maxWallClockTime": wire.format_duration(seconds)}}
    await service.request("PUT", address(task), body, repeatable=True)


async def _state(service: Service, job: Job) -> str:
    return str((await service.get(address(job), select="state")).get("state", "")).lower()
