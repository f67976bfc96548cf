"""HTCondor's abilities, each handed to the module that knows its commands."""

import asyncio
import posixpath
from collections.abc import AsyncGenerator, Hashable, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any

from msgspec import structs

from qdeck_backends.batch.accounting import OlderArrays
from qdeck_backends.batch.actions import Action
from qdeck_backends.batch.backend import BATCH_ABILITIES, BatchBackend
from qdeck_backends.batch.nodes import Visit
from qdeck_backends.htcondor import (
    actions,
    dag_submit,
    doctor,
    event_logs,
    explain,
    held,
    limits,
    logs,
    objections,
    operations,
    outcomes,
    parts,
    request,
    resize,
    shells,
    site,
    submit,
    usage,
)
from qdeck_backends.htcondor import nodes as machines
from qdeck_backends.htcondor.accounting import Accounting
from qdeck_backends.htcondor.classads import condor, literal
from qdeck_backends.htcondor.dag_file import is_dag_file
from qdeck_backends.htcondor.dag_nodes import as_queued, is_dag, is_of_a_dag
from qdeck_backends.htcondor.dag_submit import DagSubmission
from qdeck_backends.htcondor.dags import Dags, InDag
from qdeck_backends.htcondor.directives import read_description, with_arguments
from qdeck_backends.htcondor.event_signs import event_log_of, signs_in_events
from qdeck_backends.htcondor.handle import handle_of
from qdeck_backends.htcondor.lister import Lister, Unmade, parse_record
from qdeck_backends.htcondor.plan import Submission, plan_command, plan_native
from qdeck_backends.htcondor.private_folders import FolderCleaner
from qdeck_backends.htcondor.recall import recall
from qdeck_backends.htcondor.schedd import addressed_to
from qdeck_backends.htcondor.spool import SpoolFetcher
from qdeck_backends.interface import Capacity, Context, JobMarks, Objection, Plan, Refusals, Stream
from qdeck_backends.interface.traces import Sign, Trace
from qdeck_backends.transport.base import Command, Report
from qdeck_store.answers import Check, Explanation, Forecast, LogChunk, Usage
from qdeck_store.errors import BadReply, NoAccounting, QdeckError, Refused
from qdeck_store.forms import Field, Kind
from qdeck_store.limits import Demand, Standing
from qdeck_store.log_search import LogExcerpt, LogSearch
from qdeck_store.profile import Ability, Operation, Profile
from qdeck_store.records import Job, Node, Scratch
from qdeck_store.spec import ENVIRONMENT_KEYS, JobSpec, Resize, ShellSpec
from qdeck_store.states import State

_SHELLS = (Ability.SHELL, Ability.ATTACH, Ability.STREAM)


class HTCondorBackend(BatchBackend):
    config_fields = (
        Field("stream_logs", Kind.FLAG, help="Whether jobs write their logs to the access point as they run."),
        Field("shell_wait", Kind.DURATION, help="How long a new shell waits for a machine; blank for no limit."),
        Field("schedd", help="The schedd to use, if not the login host's usual one."),
        Field("spool", Kind.FLAG, help="Whether to submit with -spool, for a schedd that can't see your files."),
        Field("shared_files", Kind.FLAG, help="Whether jobs run in their own folders, which the machines share."),
    )
    probe = condor("condor_q", "-totals")
    addressing_variables = ("CONDOR_CONFIG", "_CONDOR_SCHEDD_HOST", "_condor_SCHEDD_HOST", "_CONDOR_COLLECTOR_HOST")
    accounting_lag = 60
    tasks_come_later = True
    # Each task gets its rows as arguments.
    keeps_sweep_table = False
    profile = Profile(
        title="HTCondor",
        abilities=(*BATCH_ABILITIES, Ability.RECALL),
        operations=(operations.PRIORITY,),
        submit_keys=(
            "command",
            "script",
            "native",
            "args",
            "account",
            "slots",
            "memory",
            "time",
            "gpus",
            "gpu_type",
            "disk",
            "array",
            "throttle",
            "smp",
            "upload",
            "upload_urls",
            "workdir",
            "hold",
            "env",
            "pass_env",
            "directives",
            "requirements",
            "scratch",
            "checkpoint",
            "resubmit",
            *ENVIRONMENT_KEYS,
        ),
        shell_keys=("slots", "memory", "time", "gpus", "gpu_type", "disk", "account", "requirements", "directives"),
        resize_waiting=("slots", "memory", "time"),
        queue_word="pool",
        lone_job_suffix=".0",
    )
    kill_words = ("condor_rm",)
    hold_words = ("condor_hold",)
    release_words = clear_words = ("condor_release",)
    no_capacity = shells.NO_CAPACITY

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.transport = addressed_to(self.config.options.get("schedd"), self.transport)
        self._site = site.Site()
        self._spool = SpoolFetcher(self.transport, context.wake)
        self._lister = Lister(self.transport)
        self._dags = Dags(self.transport, self._lister)
        self._accounting = Accounting(self.transport)
        self._cleaner = FolderCleaner(self.transport, self.resolved_config)
        self._listed = "true"
        self._older_arrays = OlderArrays()

    async def survey(self) -> None:
        found = await site.survey(self.transport)
        self._site = found._replace(allows_streaming=self._site.allows_streaming)
        self.identity = (found.schedd.lower(),) if found.schedd else ()
        self._accounting = Accounting(self.transport, is_kept=found.keeps_history)
        user = (await self.transport.account()).user
        self._listed = "true" if self.config.users == "all" else f"Owner == {literal(user)}"
        await self._lister.find_factories(self._listed)
        abilities = (each for each in type(self).profile.abilities if found.allows_shells or each not in _SHELLS)
        self.profile = replace(self.profile, abilities=tuple(abilities), version=found.version, user=user)
        if not self.config.read_only:
            with suppress(QdeckError):
                await event_logs.remove_old_logs(self.transport, await self.resolved_config())

    async def list_records(self) -> AsyncGenerator[Sequence[Hashable], None]:
        over = self._cleaner.candidates()
        async with aclosing(self._dags.placed(self._lister.records(self._listed, absent=over))) as batches:
            async for batch in batches:
                yield batch
        self._cleaner.sweep(over)
        self._spool.start()

    def parse_record(self, record: bytes | Unmade | InDag) -> Iterable[Job]:
        if isinstance(record, InDag):
            return record.jobs()
        jobs = parse_record(record)
        return self._noted(list(jobs)) if isinstance(record, bytes) else jobs

    async def look(self, jobs: Sequence[Job]) -> list[Job]:
        of_dags, plain = _split_off_dags(jobs)
        found = await self._lister.look(plain) if plain else []
        # A job that was looked up by its id may turn out to be a DAG.
        of_dags += [job for job in found if handle_of(job).is_dagman and not handle_of(job).dag]
        roots = {job.id for job in of_dags}
        return self._noted([job for job in found if job.id not in roots]) + await self._dags.look(of_dags)

    async def outcomes(self, jobs: Sequence[Job]) -> list[Job]:
        of_dags, plain = _split_off_dags(jobs)
        found = self._noted(await outcomes.outcomes(self.transport, self._accounting, plain))
        return found + await self._dags.outcomes(self._accounting, of_dags)

    def trace_of(self, job: Job, *, has_record: bool) -> Trace | None:
        """A record ends before the job's files are back. A spooled job's files are not back when its log ends."""
        return None if self.config.options.get("spool") else event_log_of(job)

    def signs_in(self, data: bytes, jobs: Sequence[Job]) -> dict[str, Sign]:
        return signs_in_events(data, jobs, self.transport.clock.now())

    async def ended_since(self, since: float) -> list[Job]:
        recorded = await self._accounting.select(self._listed, since)
        of_dags, found = _split_off_dags(await self._dags.among(self._accounting, recorded, since))
        ended = [job for job in found if (job.ended_at or since) >= since - 1]
        return of_dags + await self._older_arrays.completed(ended, since, self._accounting.tasks)

    async def ended_tasks(self, arrays: Sequence[Job]) -> list[Job]:
        dags, plain = _split_off_dags(arrays)
        found = await outcomes.tasks(self.transport, self._accounting, self._lister, plain)
        return found + await self._dags.whole(self._accounting, dags)

    def array_size(self, array: Job) -> int | None:
        return self._dags.sizes.get(array.id) if is_dag(array) else handle_of(array).processes

    def _noted(self, jobs: list[Job]) -> list[Job]:
        self._cleaner.note(jobs, self.profile.user)
        if not self.config.read_only:
            self._spool.note(jobs, self.profile.user)
        return jobs

    async def capacity(self) -> Capacity:
        details = (("Collector", self._site.collector),) if self._site.collector else ()
        return machines.capacity(await machines.read_slots(self.transport), details)

    async def scheduler_checks(self) -> list[Check]:
        return await doctor.checks(self.transport, self.config, self._site, self._accounting)

    async def plan(self, spec: JobSpec, tag: str) -> Plan:
        config, home = await self.resolved_config(), (await self.transport.account()).home
        if spec.native is None:
            return plan_command(spec, tag, config, home, self._site)
        return await asyncio.to_thread(
            dag_submit.plan_dag if is_dag_file(spec) else plan_native, spec, tag, config, home
        )

    def directed(self, spec: JobSpec) -> dict[str, str]:
        settings: dict[str, str] = {}
        if is_dag_file(spec):
            return dict.fromkeys(dag_submit.KEYS_OF_NODES, "") | request.by_job_file_key(request.settings_in(spec))
        if spec.native is not None:
            for batch in read_description(with_arguments(spec.native, spec.args)).batches:
                settings |= batch.settings
        return request.by_job_file_key(settings | request.settings_in(spec))

    async def try_submit(self, plan: Plan) -> Objection | None:
        return await objections.try_submit(self.transport, plan.payload)

    def demand_of(self, plan: Plan) -> Demand:
        if isinstance(plan.payload, DagSubmission):
            raise Refused("A DAG has no one request to judge; ask about a node's submit description.")
        return request.demand_of(plan.payload.description, plan.spec.gpu_type)

    async def forecast(self, plans: Sequence[Plan]) -> list[Forecast]:
        return [await objections.forecast(self.transport, plan.payload) for plan in plans]

    async def standing(self) -> Standing:
        account = self.config.defaults.keys.get("account") or self.config.account
        return await limits.standing(self.transport, (await self.transport.account()).user, account)

    async def jobs_of(self, user: str | None, account: str | None) -> list[Job]:
        wanted = {"Owner": user, "AcctGroup": account}
        constraint = " && ".join(f"{key} == {literal(name)}" for key, name in wanted.items() if name)
        return self._dags.as_listed(await self._lister.select(constraint))

    async def operate(self, operation: Operation, target: Job | Node | str, values: Mapping[str, Any]) -> str:
        assert isinstance(target, Job)
        return await operations.set_priority(self.transport, self._lister, _one_job(target), values)

    async def recall(self, job: Job) -> JobSpec:
        return await recall(self.transport, job)

    async def stage(self, plan: Plan, report: Report) -> str | None:
        await super().stage(plan, report)
        if isinstance(plan.payload, DagSubmission):
            await dag_submit.prepare(self.transport, plan.spec, plan.payload)
            return None
        # The job's own folder is beside that of the logs.
        await (await self.storage(posixpath.dirname(plan.payload.event_log))).make_folder()
        await submit.prepare(self.transport, plan.spec, plan.payload)
        return plan.spec.array if plan.spec.native is None else None

    async def send(self, plan: Plan, receipt: str | None) -> list[Job]:
        if isinstance(plan.payload, DagSubmission):
            return await self._send_dag(plan)
        search = submit.Search(plan.tag, plan.payload.event_log, receipt)
        try:
            made = await self._send(plan, search)
        except Refused:
            await self._cleaner.remove([plan.tag])
            raise
        return self._noted(await held.pause_factory(self.transport, self._lister, plan.spec, made))

    async def _send_dag(self, plan: Plan) -> list[Job]:
        began = self.transport.clock.now()
        await dag_submit.send(self.transport, plan.spec, plan.payload)
        try:
            return await self.find(plan.tag, None, began)
        except QdeckError as error:
            raise BadReply(f"HTCondor accepted the DAG, but it could not be read back: {error}") from None

    async def _send(self, plan: Plan, search: submit.Search) -> list[Job]:
        """Some sites refuse streaming, each in words of its own, so any refusal gets one more try without it."""

        async def attempt(submission: Submission) -> list[Job]:
            environment = plan.spec.environment
            return await submit.send(self.transport, self._lister, self._accounting, submission, search, environment)

        try:
            return await attempt(plan.payload)
        except Refused:
            if (quiet := plan.payload.without_streaming()) == plan.payload:
                raise
        jobs = await attempt(quiet)
        self._site = self._site._replace(allows_streaming=False)
        return jobs

    async def find(self, tag: str, receipt: str | None, since: float) -> list[Job]:
        event_log = event_logs.own_log(await self.resolved_config(), (await self.transport.account()).home, tag)
        search = submit.Search(tag, event_log, receipt)
        found = await submit.find(self.transport, self._lister, self._accounting, search, since)
        return self._dags.as_listed(found) if any(handle_of(job).is_dagman for job in found) else found

    async def renew_inputs(self, tag: str, folder: str, spec: JobSpec) -> None:
        await held.link_again(self.transport, await self.resolved_config(), tag, folder, spec)

    def part_of(self, spec: JobSpec, made: Sequence[Job]) -> str | None:
        return parts.part_of(spec, made)

    async def act(self, words: Sequence[str], jobs: Sequence[Job]) -> Refusals:
        unmade = {job.id: actions.not_made(job) for job in jobs if job.task_count}
        return unmade | await super().act(words, [job for job in jobs if job.id not in unmade])

    def build_actions(self, words: Sequence[str], jobs: Sequence[Job]) -> list[Action]:
        return actions.build(words, jobs)

    async def requeue(self, jobs: Sequence[Job]) -> Refusals:
        return await actions.requeue(self.transport, jobs)

    async def resize(self, job: Job, change: Resize) -> Resize:
        return await resize.resize(self.transport, self._lister, _one_job(job), change)

    async def shell_command(self, spec: ShellSpec) -> Command:
        return shells.new_shell(spec, self.config.options.get("shell_wait"))

    async def find_shell(self, spec: ShellSpec) -> Job | None:
        return next(iter(await self._lister.select(shells.marked(spec.tag or ""))), None)

    async def why_shell_ended(self, spec: ShellSpec, job: Job | None, status: int, output: bytes) -> str | None:
        now = await self.find_shell(spec)
        if now is None and job:
            with suppress(NoAccounting):
                now = next(iter(await self._accounting.outcomes([job])), None)
        return shells.why_ended(now or job, status, output)

    async def attach_command(self, job: Job) -> Command:
        return shells.attach(job)

    async def locate_log(self, job: Job, stream: Stream) -> str:
        return await logs.locate(self.transport, job, stream)

    async def read_log(self, location: str, offset: int, length: int) -> LogChunk:
        return await logs.read(self.transport, location, offset, length)

    async def search_log(self, location: str, search: LogSearch) -> LogExcerpt | None:
        # Any other log is only on the job's machine.
        return await super().search_log(location, search) if location.startswith("/") else None

    async def measure_scratch(self, running: Sequence[Job], nodes: Sequence[Node]) -> list[Scratch]:
        """Shared paths only: the machines' own figures come with `capacity`."""
        return await self.probe_scratch(self.config, running=(), nodes=())

    async def nodes_to_search(self, finished: Sequence[Job], running: Sequence[Job]) -> list[str]:
        reachable = {job.hosts for job in running}
        names = await super().nodes_to_search(finished, running)
        return sorted(names, key=lambda name: (name not in reachable, name))

    async def ways_into_job(self, job: Job) -> list[Command]:
        return [shells.stream(job)]

    async def marks_of(self, job: Job) -> JobMarks:
        """A job would count as running for as long as anybody is logged in to it."""
        return JobMarks(pid_variable="_CONDOR_JOB_PIDS", relay_outlives_job=True)

    async def ways_onto_node(self, visit: Visit, command: Command) -> list[Command]:
        return shells.ways_onto_node(visit, command)

    async def explain(self, job: Job) -> Explanation:
        if handle_of(job).is_dagman and job.state is State.PENDING:
            return Explanation("The schedd has yet to start DAGMan.")
        found = await explain.explain(self.transport, as_queued(job))
        is_node = is_of_a_dag(job) and not job.is_manager
        return structs.replace(found, summary=f"Node {job.task_label}: {found.summary}") if is_node else found

    async def usage(self, job: Job) -> Usage:
        return await usage.usage(self.transport, self._accounting, as_queued(job))

    async def close(self) -> None:
        self._cleaner.close()
        self._spool.close()


def _split_off_dags(jobs: Sequence[Job]) -> tuple[list[Job], list[Job]]:
    """Those of DAGs, and the others."""
    of_dags: list[Job] = []
    others: list[Job] = []
    for job in jobs:
        (of_dags if is_of_a_dag(job) else others).append(job)
    return of_dags, others


def _one_job(job: Job) -> Job:
    """For a change to its ad."""
    if handle_of(job).is_dagman:
        raise Refused(f"{job.ref} is a DAG, whose nodes are jobs of their own; name one of them.")
    return as_queued(job)
