"""The Azure Batch backend: it wires the other modules to the interface."""

import asyncio
import getpass
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from qdeck_backends.azure_batch import (
    actions,
    deleting,
    doctor,
    explain,
    images,
    job_records,
    login,
    logs,
    operations,
    quotas,
    recall,
    submit,
    task_files,
    wire,
)
from qdeck_backends.azure_batch.account import BatchAccount
from qdeck_backends.azure_batch.autoscale import Autoscaler
from qdeck_backends.azure_batch.dependencies import Gates
from qdeck_backends.azure_batch.jobs import SAVES_OUTPUTS, traits
from qdeck_backends.azure_batch.lister import JobLister
from qdeck_backends.azure_batch.moving import Mover
from qdeck_backends.azure_batch.nodes import PoolLister, PoolView
from qdeck_backends.azure_batch.plan import SUBMIT_KEYS, SUBMIT_OPTIONS, Requests, make_plan
from qdeck_backends.azure_batch.service import Declined, Service, together, understood
from qdeck_backends.azure_batch.settings import CONFIG_FIELDS, Settings
from qdeck_backends.azure_batch.share import one_spelling
from qdeck_backends.azure_batch.shells import ShellOpener
from qdeck_backends.azure_batch.storage import ShareStorage
from qdeck_backends.azure_batch.streams import open_stream
from qdeck_backends.interface import Backend, Capacity, Context, JobMarks, Plan, Refusals, Stream
from qdeck_backends.transfer.storage import Storage
from qdeck_backends.transport.base import Ask, ByteStream, Report, Terminal, Window
from qdeck_store.answers import Check, Explanation, LogChunk, Usage
from qdeck_store.bad_records import is_unreadable
from qdeck_store.errors import NeedsLogin, NotConnected, OutcomeUnknown, QdeckError, Refused, UsageError
from qdeck_store.limits import Standing
from qdeck_store.profile import Ability, Operation, Profile
from qdeck_store.records import Job, Node, Scratch
from qdeck_store.spec import JobSpec, Resize, ShellSpec
from qdeck_store.states import State
from qdeck_store.text.units import format_duration

log = logging.getLogger(__name__)


async def _if_possible(reading: Awaitable[None]) -> None:
    """Jobs can be listed without the account's pools and images, which are read again when they are needed."""
    try:
        with understood():
            await reading
    except NeedsLogin:
        raise
    except QdeckError as error:
        log.info("Surveying Azure Batch: %s", error)


class AzureBatchBackend(Backend):
    config_fields = CONFIG_FIELDS
    tasks_come_later = True
    keeps_nodes_fresh = True
    # A job's outcome is there at once, or else the job was deleted.
    accounting_lag = 20
    profile = Profile(
        title="Azure Batch",
        abilities=(
            Ability.SUBMIT,
            Ability.KILL,
            Ability.HOLD,
            Ability.REQUEUE,
            Ability.RESIZE,
            Ability.CREDENTIALS,
            Ability.SHELL,
            Ability.ATTACH,
            Ability.STREAM,
            Ability.NODE_SHELL,
            Ability.LOGS,
            Ability.FETCH,
            Ability.SCRATCH,
            Ability.EXPLAIN,
            Ability.USAGE,
            Ability.LIMITS,
            Ability.CATCH_UP,
            Ability.RECALL,
            Ability.DELETE,
        ),
        operations=operations.declared(()),
        submit_keys=SUBMIT_KEYS,
        submit_options=SUBMIT_OPTIONS,
        shell_keys=("queue",),
        resize_waiting=("time",),
        queue_word="pool",
        has_only_own_storage=True,
        has_windows_nodes=True,
        software_variable="AZ_BATCH_NODE_SHARED_DIR",
        hosts_variable="AZ_BATCH_HOST_LIST",
    )

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._settings = Settings.of(self.config)
        self._account = BatchAccount(self._settings, context.count_request)
        self.identity = (self._settings.url.lower(),)
        self._job_lister = JobLister()
        self._pool_lister = PoolLister(self._settings)
        self._autoscaler = Autoscaler(self._account, self._pool_lister)
        self._gates = Gates(self._account, self._job_lister)
        self._shells = ShellOpener(self._account, self._pool_lister, self._autoscaler)
        self._images: list[images.Image] = []

    async def survey(self) -> None:
        service = await self._account.service()
        self._learn_pools(list(self.profile.queues))
        await together([_if_possible(self._read_images(service)), _if_possible(self._read_pool_names(service))])
        with suppress(KeyError, OSError):
            self.profile = replace(self.profile, user=getpass.getuser())

    async def _read_images(self, service: Service) -> None:
        self._images = images.usable(await service.list_all("/supportedimages"), service.now())
        self.profile = replace(self.profile, operations=operations.declared(self._images))

    async def _read_pool_names(self, service: Service) -> None:
        self._learn_pools([pool["id"] for pool in await service.list_all("/pools", select="id")])

    def _learn_pools(self, names: list[str]) -> None:
        default = self._settings.pool or (names[0] if len(names) == 1 else None)
        self.profile = replace(self.profile, queues=tuple(names), default_queue=default)

    async def list_records(self) -> AsyncGenerator[Sequence[Any], None]:
        listed = await self._job_lister.current(await self._account.service())
        if not self.config.read_only:
            await self._gates.advance(listed)
        for records in listed:
            yield records

    async def look(self, jobs: Sequence[Job]) -> list[Job]:
        wanted = {job.id for job in jobs}
        found = await self._job_lister.named(await self._account.service(), {job.parent_id or job.id for job in jobs})
        wanted |= {job.id for job, *_ in found if is_unreadable(job)}
        return [job for records in found for job in records if job.id in wanted or job.parent_id in wanted]

    async def outcomes(self, jobs: Sequence[Job]) -> list[Job]:
        return [job for job in await self.look(jobs) if job.state.is_final]

    async def ended_since(self, since: float) -> list[Job]:
        found = await self._job_lister.ended_since(await self._account.service(), since)
        # A task that is left out for having no outcome would make the others pass for the whole job.
        ended = [job for records in found for job in records]
        return [job if job.state.is_final else job._replace(state=State.ENDED) for job in ended]

    async def read_clock(self) -> float | None:
        return (await self._account.service()).now()

    async def capacity(self) -> Capacity:
        capacity = await self._pool_lister.capacity(await self._account.service())
        self._learn_pools([pool.name for pool in capacity.pools if pool.state != "deleting"])
        return capacity

    async def standing(self) -> Standing:
        return await quotas.standing(self._account, self._pool_lister)

    async def measure_scratch(self, running: Sequence[Job], nodes: Sequence[Node]) -> list[Scratch]:
        if not self._settings.share_url:
            return []
        try:
            return [await (await self._account.share()).usage()]
        except QdeckError as error:
            return [Scratch(None, self._settings.share_url, error=str(error))]

    async def _pool(self, name: str | None) -> PoolView:
        if not (name or self.profile.default_queue):
            with understood():
                await self._read_pool_names(await self._account.service())
        if not (name := name or self.profile.default_queue):
            raise UsageError("queue: say which pool with --queue, or set pool in the cluster's config.")
        return await self._pool_lister.pool(await self._account.service(), name)

    def directed(self, spec: JobSpec) -> dict[str, str]:
        """A script can say nothing to Batch, so it takes all of the cluster's defaults."""
        return {}

    async def plan(self, spec: JobSpec, tag: str) -> Plan:
        pool = await self._pool(spec.queue)
        container_url, note = (None, None) if pool.share_mount else await self._without_share(pool, tag)
        plan = await asyncio.to_thread(make_plan, spec, tag, pool, self.config, self.profile.user, container_url)
        notes = [note, *await together(map(self._gates.note_on, spec.after))]
        return replace(plan, notes=tuple(filter(None, notes)))

    async def _without_share(self, pool: PoolView, tag: str) -> tuple[str | None, str]:
        """The container that can keep the job's files, if there is one, and what the user is to be told."""
        lack = f"Pool {pool.id} doesn't mount the file share"
        when = f", which it does after {format_duration(pool.policy.idle_timeout)} idle" if pool.policy else ""
        risk = f"so the job's logs and results will be only on its node: fetch them before the pool shrinks{when}."
        if not self._settings.share_url:
            return None, f"{self.config.name} has no file share (share_url), {risk}"
        try:
            outputs = await self._account.outputs()
            await outputs.probe(tag)
        except QdeckError as error:
            return None, f"{lack}, {risk} They can't be saved in Blob Storage. {error}"
        saving = "Batch saves them in Blob Storage as each task ends; a task that loses its node first leaves nothing."
        return outputs.url(tag), f"{lack}, so the job's logs and results are written on its node. {saving}"

    async def stage(self, plan: Plan, report: Report) -> str | None:
        name, notes = str(plan.payload.job["id"]), plan.payload.notes
        async with self._tidy_if_refused(plan):
            # A Linux task makes its own folders, so a job without uploads needs no Storage key.
            if plan.folder and notes.on_windows:
                await (await self._account.share()).make_folders([f"{plan.folder}/{logs.SAVED_LOGS}/{name}"])
            if notes.saves_outputs:
                await (await self._account.outputs()).make_container(plan.tag)
        return submit.Receipt(name, plan.payload.task, plan.spec.hold, plan.payload.rows).to_text()

    async def send(self, plan: Plan, receipt: str | None) -> list[Job]:
        requests: Requests = plan.payload
        pool = requests.job["poolInfo"]["poolId"]
        size = await self._autoscaler.size_for(pool, requests.demand) if requests.demand else None
        async with self._tidy_if_refused(plan):
            made = await submit.send(self._account, self._gates, requests, plan.spec.hold)
        await self._autoscaler.grow(pool, size)
        return made

    @asynccontextmanager
    async def _tidy_if_refused(self, plan: Plan) -> AsyncIterator[None]:
        """Removes what was made for this job alone. A `workdir` may hold anything, and so stays."""
        try:
            yield
        except (Refused, NotConnected) as refusal:
            # The folder is named after the job, and so may be that other job's.
            if isinstance(refusal, Declined) and refusal.code == "JobExists":
                raise
            folder = None if plan.spec.workdir else plan.folder
            try:
                await deleting.delete_files(
                    self._account, folder, plan.tag if plan.payload.notes.saves_outputs else None
                )
            except QdeckError as error:
                log.warning("The files of the refused submit %s were not removed: %s", plan.tag, error)
            raise

    async def find(self, tag: str, receipt: str | None, since: float) -> list[Job]:
        if not receipt:
            return []
        sent = submit.Receipt.of(receipt)
        return await submit.find(
            self._account, self._gates, self._job_lister, tag, sent, read_only=self.config.read_only
        )

    async def kill(self, jobs: Sequence[Job]) -> Refusals:
        return await actions.apply(partial(actions.kill, self._account), await self._account.service(), jobs)

    async def hold(self, jobs: Sequence[Job]) -> Refusals:
        return await actions.apply(actions.hold, await self._account.service(), jobs)

    async def release(self, jobs: Sequence[Job]) -> Refusals:
        return await actions.apply(actions.release, await self._account.service(), jobs)

    async def requeue(self, jobs: Sequence[Job]) -> Refusals:
        return await actions.apply(
            partial(actions.requeue, self._account, self._job_lister), await self._account.service(), jobs
        )

    async def resize(self, job: Job, change: Resize) -> Resize:
        waiting = [task for task in await self._tasks(job) if task.state.is_waiting]
        if not (waiting and change.time):
            raise Refused("Azure Batch can change only the time limit, and only of tasks that have not started.")
        try:
            await actions.set_time_limits(await self._account.service(), waiting, change.time)
        finally:
            self._job_lister.forget(job.parent_id or job.id)
        return Resize(time=change.time)

    async def operate(self, operation: Operation, target: Job | Node | str, values: Mapping[str, Any]) -> str:
        if isinstance(target, Job):
            return await (await self._mover()).move(target, values["queue"])
        operator = await self._operator()
        if isinstance(target, Node):
            return await operator.on_node(operation.name, target, values)
        if operation.name == "create":
            if not self._images:
                with understood():
                    await self._read_images(await self._account.service())
            return await operator.create(str(target), values, self._images)
        return await operator.on_pool(operation.name, str(target), values)

    async def work_at_risk(
        self, operation: Operation, target: Job | Node | str, values: Mapping[str, Any]
    ) -> str | None:
        if isinstance(target, Job):
            return await (await self._mover()).work_at_risk(target)
        return await (await self._operator()).work_at_risk(operation.name, target, values)

    async def _operator(self) -> operations.Operator:
        service, shells = await self._account.service(), self._shells.nodes_with_shells
        return operations.Operator(
            self._account, service, self._pool_lister, self._job_lister, self._autoscaler, shells
        )

    async def _mover(self) -> Mover:
        return Mover(self._account, await self._account.service(), self._job_lister, self._pool_lister)

    async def recall(self, job: Job) -> JobSpec:
        task, service = await self._one_task(job), await self._account.service()
        pool = await self._pool_lister.find_pool(service, task.queue or "")
        return await recall.recall(service, task, is_windows=pool is not None and pool.is_windows)

    async def still_has(self, job: Job) -> bool:
        header = await self._job_lister.header(await self._account.service(), job.id)
        return header is not None and header.state != "deleting"

    async def results_of(self, job: Job) -> dict[str, int]:
        tasks = await self._finished_tasks(job)
        return {} if job.workdir else await task_files.sizes(self._account, job, tasks)

    async def delete(self, job: Job, folder: str | None) -> None:
        await self._finished_tasks(job)
        await deleting.delete_files(self._account, folder, job.tag if SAVES_OUTPUTS in traits(job) else None)
        await deleting.delete_job(await self._account.service(), job.id)
        self._job_lister.forget(job.id)
        if await self.still_has(job):
            raise OutcomeUnknown(f"Azure Batch accepted the request, but still has {job.id}.")

    async def _finished_tasks(self, job: Job) -> list[Job]:
        """None at all if Batch has deleted the job."""
        found = await self.look([job])
        if job.instance and any(each.instance != job.instance for each in found):
            raise Refused(f"{job.id} was deleted, and its id was given to another job.")
        # While a job is terminating, its release task may be saving results.
        if any(not each.state.is_final or each.native_state == "terminating" for each in found):
            raise Refused(f"{job.id} has not finished; wait for it, or kill it.")
        return [each for each in found if each.parent_id]

    async def _tasks(self, job: Job) -> list[Job]:
        tasks = [task for task in await self.look([job]) if task.parent_id]
        if job.instance and any(task.instance != job.instance for task in tasks):
            raise Refused(f"{job.parent_id or job.id} was deleted, and its id was given to another job.")
        return tasks

    async def _one_task(self, job: Job) -> Job:
        """The task itself, or a job's only task."""
        if job.parent_id:
            # qdeck never uses an id twice, but other tools do.
            if not job.tag:
                await self._tasks(job)
            return job
        tasks = await self._tasks(job) or logs.tasks_of_deleted(job)
        if len(tasks) != 1:
            example = f"; name one, like {self.config.name}:{tasks[0].id}" if tasks else ""
            raise Refused(f"{job.id} has {len(tasks) or 'no'} tasks{example}.")
        return tasks[0]

    async def locate_log(self, job: Job, stream: Stream) -> str:
        return logs.locate(await self._one_task(job), stream)

    async def read_log(self, location: str, offset: int, length: int) -> LogChunk:
        return await logs.read(self._account, location, offset, length)

    async def storage(self, folder: str) -> Storage:
        return ShareStorage(self._account, folder)

    async def folders_of(self, jobs: Sequence[Job]) -> dict[str, str]:
        return {job.id: one_spelling(job.workdir) for job in jobs if job.workdir}

    async def fetch(self, job: Job, patterns: Sequence[str], into: Path, report: Report) -> list[str]:
        tasks = await self._tasks(job) or ([job] if job.parent_id else [])
        return await task_files.fetch(self._account, job, tasks, patterns, into, report)

    async def read_records(self, jobs: Sequence[Job]) -> dict[str, bytes]:
        return await job_records.read(self._account, jobs)

    async def explain(self, job: Job) -> Explanation:
        tasks = await self._tasks(job._replace(id=job.parent_id or job.id, parent_id=None))
        return await explain.why_waiting(await self._account.service(), self._pool_lister, tasks, job)

    async def usage(self, job: Job) -> Usage:
        service = await self._account.service()
        found = await service.get(actions.address(await self._one_task(job)), select="id,stats", expand="stats")
        times = [wire.duration(found.get("stats", {}).get(kind)) for kind in ("userCPUTime", "kernelCPUTime")]
        return Usage(cpu_time=None if None in times else sum(filter(None, times)))

    async def open_shell(self, spec: ShellSpec, window: Window) -> Terminal:
        return await self._shells.on_any_node(await self._pool(spec.queue), window)

    def lacked_capacity(self, status: int, output: bytes) -> bool:
        return False

    async def attach(self, job: Job, window: Window) -> Terminal:
        task = await self._running_task(job)
        return await self._shells.on_node(await self._pool(task.queue), task.hosts or "", window)

    async def dial_node(self, job: Job) -> ByteStream:
        task = await self._running_task(job)
        return await open_stream(await self._account.service(), await self._pool(task.queue), task.hosts or "")

    async def marks_of(self, job: Job) -> JobMarks:
        ids = {"AZ_BATCH_JOB_ID": job.parent_id or job.id} | ({"AZ_BATCH_TASK_ID": job.task_id} if job.task_id else {})
        return JobMarks(ids, of_any_user=True, relay_outlives_job=True)

    async def _running_task(self, job: Job) -> Job:
        for task in await self._tasks(job):
            if task.state is State.RUNNING and task.hosts:
                return task
        raise Refused(f"No task of {job.id} is running.")

    async def open_node_shell(self, node: Node, window: Window) -> Terminal:
        return await self._shells.on_node(await self._pool(node.pools[0]), node.name, window)

    async def login(self, ask: Ask) -> str:
        return await login.login(self._account, ask)

    async def logout(self) -> str:
        return await login.logout(self._account)

    async def checks(self) -> list[Check]:
        return await doctor.checks(self._account, self._pool_lister, self.profile.default_queue)

    async def close(self) -> None:
        await self._account.close()
