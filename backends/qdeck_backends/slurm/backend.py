"""Slurm's abilities, each handed to the module that knows its commands."""

from collections.abc import AsyncGenerator, Hashable, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any, cast

from qdeck_backends.batch.actions import Action
from qdeck_backends.batch.backend import BATCH_ABILITIES, BatchBackend
from qdeck_backends.batch.nodes import Visit, without_probes
from qdeck_backends.interface import Capacity, Context, JobMarks, Objection, Plan, Refusals, Stream
from qdeck_backends.interface.defaults import probe_request
from qdeck_backends.interface.traces import Sign
from qdeck_backends.jobscript import MPIEXEC_OPTION
from qdeck_backends.slurm import (
    actions,
    doctor,
    explain,
    forecasts,
    limits,
    nodes,
    objections,
    operations,
    ranking,
    resize,
    shells,
    site,
    submit,
    usage,
    values,
)
from qdeck_backends.slurm import jobs as squeue
from qdeck_backends.slurm import plan as planning
from qdeck_backends.slurm.accounting import Accounting
from qdeck_backends.slurm.commands import CLUSTER_VARIABLES, Tools, configured_cluster, slurm
from qdeck_backends.slurm.directives import options_of
from qdeck_backends.slurm.ids import raw_id
from qdeck_backends.slurm.lost_logs import with_found_logs
from qdeck_backends.slurm.merged_tasks import told_apart
from qdeck_backends.slurm.options import by_job_file_key
from qdeck_backends.slurm.outcomes import StepDetails
from qdeck_backends.slurm.recall import recall
from qdeck_backends.slurm.reservations import Reservations
from qdeck_backends.slurm.script import dialect
from qdeck_backends.slurm.states import JobReport
from qdeck_backends.transport.base import Command, CommandFailed, Report
from qdeck_store.answers import Check, Explanation, Forecast, Rank, Usage
from qdeck_store.errors import NoAccounting, Refused, Unreachable
from qdeck_store.forms import Field, Kind
from qdeck_store.limits import Demand, Standing
from qdeck_store.profile import Ability, Operation, Profile
from qdeck_store.records import Job, Node
from qdeck_store.spec import ENVIRONMENT_KEYS, SHELL_KEYS, JobSpec, Resize, ShellSpec
from qdeck_store.states import Cause, State
from qdeck_store.text.units import MIB

_PROBE_MEMORY = 100 * MIB


class SlurmBackend(BatchBackend):
    config_fields = (
        Field("slurm_cluster", label="Slurm cluster", help="Which to follow, if the login host reaches several."),
        Field("mpi_launcher", label="MPI launcher", help="The sh words that start MPI ranks, if not srun."),
        Field("shell_wait", Kind.DURATION, help="How long a new shell waits for its slots; blank for no limit."),
    )
    # Not about nodes, which a site may keep private.
    probe = slurm("squeue", "--me", "--noheader", "--format=%i")
    profile = Profile(
        title="Slurm",
        abilities=(*BATCH_ABILITIES, Ability.RECALL),
        operations=operations.OPERATIONS,
        submit_keys=(
            "command",
            "script",
            "native",
            "args",
            "queue",
            "account",
            "qos",
            "slots",
            "nodes",
            "per_node",
            "memory",
            "time",
            "gpus",
            "gpu_type",
            "disk",
            "array",
            "throttle",
            "smp",
            "mpi",
            "shards",
            "ports",
            "upload",
            "workdir",
            "hold",
            "env",
            "pass_env",
            "after",
            "directives",
            "requirements",
            "scratch",
            "checkpoint",
            "resubmit",
            *ENVIRONMENT_KEYS,
        ),
        submit_options=(MPIEXEC_OPTION,),
        shell_keys=tuple(key for key in SHELL_KEYS if key != "pe"),
        resize_waiting=("slots", "nodes", "memory", "time"),
        resize_running=("nodes", "time"),
        queue_word="partition",
    )
    rounds_up_slots = True
    addressing_variables = ("SLURM_CONF", "SLURM_CONF_SERVER", *CLUSTER_VARIABLES)
    kill_words = ("scancel",)
    # uhold, because a plain hold by a user with operator rights is one that users can't release.
    hold_words = ("scontrol", "uhold")
    release_words = clear_words = ("scontrol", "release")
    too_late_to_hold = "Only a waiting job can be held."
    no_capacity = shells.NO_CAPACITY

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._cluster = configured_cluster(self.config.options.get("slurm_cluster"))
        self._own_queues = {*(self.config.queue or "").split(","), *self.config.defaults.queues}
        self._site = site.Site({}, {})
        self._tools = Tools(self.transport, self._cluster, users=self.config.users)
        self._accounting = Accounting(self._tools, self._site)
        self._reservations = Reservations(self._tools, self._site)
        self._nodes = nodes.NodeLister()
        self._details = StepDetails(self._accounting, self._site)

    async def survey(self) -> None:
        self._site = found = await site.survey(self.transport, self._cluster)
        is_federated = bool(found.federation.siblings)
        self._tools = Tools(self.transport, found.cluster, is_federated=is_federated, users=self.config.users)
        self._accounting = Accounting(self._tools, found)
        self._reservations = Reservations(self._tools, found)
        self._details.accounting, self._details.site = self._accounting, found
        self.profile = replace(
            self.profile,
            version=found.version,
            user=found.user,
            queues=tuple(
                name for name, each in found.partitions.items() if not each.is_hidden or name in self._own_queues
            ),
            max_array_size=found.max_array_size,
            default_queue=found.default_partition,
        )
        self.identity = found.identity

    async def list_records(self) -> AsyncGenerator[Sequence[Hashable], None]:
        eventful: list[bytes] = []
        unclear: list[str] = []
        async with aclosing(squeue.list_records(self._tools, self.config.users, unclear)) as batches:
            async for batch in batches:
                plain, others = squeue.split_eventful(batch, self._site)
                eventful += others
                yield plain
        reports = squeue.parse_reports(eventful) + await squeue.look_closely(self._tools, unclear)
        yield cast("Sequence[Hashable]", await self._listed(reports))

    def parse_record(self, record: bytes | Job) -> Iterable[Job]:
        jobs = without_probes(squeue.parse_record(record) if isinstance(record, bytes) else (record,))
        federation = self._site.federation
        if not federation.siblings:
            return jobs
        # Every cluster of a federation lists a waiting job, and all but one drop it without a trace.
        return (job for job in jobs if job.started_at or not federation.is_guest(job.id))

    async def look(self, jobs: Sequence[Job]) -> list[Job]:
        are_own = all(job.user == self._site.user for job in jobs)
        return await self._listed(await squeue.look_closely(self._tools, [job.id for job in jobs], are_own=are_own))

    async def _listed(self, reports: Sequence[JobReport]) -> list[Job]:
        reports = await told_apart(self._tools, reports, self._site.user)
        followed = await squeue.follow_moved(self._tools, self._site.federation, reports)
        return await self._details.add(followed, is_listing=True)

    async def outcomes(self, jobs: Sequence[Job]) -> list[Job]:
        return await self._details.add(await self._accounting.outcomes(jobs), is_listing=False)

    async def ended_since(self, since: float) -> list[Job]:
        return await self._ended(await self._accounting.ended_since(since, await self.listed_user()))

    async def ended_tasks(self, arrays: Sequence[Job]) -> list[Job]:
        return await self._ended(await self._accounting.ended_tasks(arrays))

    async def _ended(self, reports: Sequence[JobReport]) -> list[Job]:
        """Until a preempted job may start again, accounting shows only the run that was cut short."""
        cut_short = [each.job.id for each in reports if each.job.cause in (Cause.PREEMPTED, Cause.NODE_FAILURE)]
        requeued = {job.id for job in await squeue.look(self._tools, cut_short) if not job.state.is_final}
        ended = await self._details.add([each for each in reports if each.job.id not in requeued], is_listing=False)
        return list(without_probes(ended))

    def signs_in(self, data: bytes, jobs: Sequence[Job]) -> dict[str, Sign]:
        signs = super().signs_in(data, jobs)
        return {
            job_id: sign._replace(exit_code=None) if self._site.requeues_on(sign.exit_code) else sign
            for job_id, sign in signs.items()
        }

    async def capacity(self) -> Capacity:
        return await self._nodes.capacity(self._tools, self._site, self._reservations, self._own_queues)

    async def scheduler_checks(self) -> list[Check]:
        return await doctor.checks(self.transport, self.config, self._site, self._accounting)

    async def plan(self, spec: JobSpec, tag: str) -> Plan:
        spec = planning.with_its_own_folder(spec)
        folder = await self.job_folder(spec, tag)
        own_dialect = dialect(spec, self.config.options.get("mpi_launcher"), self._site.has_default_mpi)
        body = self.job_body(spec, own_dialect, tag, folder) if spec.native is None else ""
        return planning.build(spec, tag, folder, body, self.config, self._site, await self.script_shell())

    def directed(self, spec: JobSpec) -> dict[str, str]:
        return by_job_file_key(options_of(spec))

    async def try_submit(self, plan: Plan) -> Objection | None:
        return await objections.try_submit(self._tools, plan.payload, self._site)

    def demand_of(self, plan: Plan) -> Demand:
        return forecasts.demand_of(plan.payload.options, self._site)

    async def forecast(self, plans: Sequence[Plan]) -> list[Forecast]:
        return await forecasts.forecast(self._tools, self._site, [plan.payload for plan in plans])

    async def standing(self) -> Standing:
        return await limits.standing(self._tools, self._site)

    async def jobs_of(self, user: str | None, account: str | None) -> list[Job]:
        return list(without_probes(await squeue.jobs_of(self._tools, user, account)))

    async def ended_with_cpu_time(self, since: float) -> list[Job]:
        user = (await self.transport.account()).user
        return list(without_probes(await self._accounting.ended_with_cpu_time(since, user)))

    async def operate(self, operation: Operation, target: Job | Node | str, values: Mapping[str, Any]) -> str:
        assert isinstance(target, Job)
        return await operations.operate(self._tools, operation, target, values)

    async def recall(self, job: Job) -> JobSpec:
        return await recall(self._tools, self._accounting, job)

    async def stage(self, plan: Plan, report: Report) -> str | None:
        receipt = await super().stage(plan, report)
        await submit.prepare(self.transport, plan.payload)
        return receipt

    async def send(self, plan: Plan, receipt: str | None) -> list[Job]:
        return await submit.send(self._tools, plan, self._site)

    async def find(self, tag: str, receipt: str | None, since: float) -> list[Job]:
        return await submit.find(self._tools, self._accounting, tag, since)

    async def act(self, words: Sequence[str], jobs: Sequence[Job]) -> Refusals:
        refusals = {} if words == self.kill_words else await actions.too_many_to_split(self._tools, jobs)
        return refusals | await super().act(words, [job for job in jobs if job.id not in refusals])

    def build_actions(self, words: Sequence[str], jobs: Sequence[Job]) -> list[Action]:
        if words == self.kill_words and self._site.release >= (24, 5):
            # One request for all the jobs, where there would be one for each, which `rl_enable` slows to a crawl.
            words = (*words, "--ctld")
        return actions.build(self._tools, words, jobs, self._pace())

    def _pace(self) -> actions.Pace | None:
        """A command that is told to slow down backs off for longer than it has to."""
        seconds = self._site.seconds_per_request
        return actions.Pace(self.config.timeout, 2 * seconds) if seconds else None

    async def requeue(self, jobs: Sequence[Job]) -> Refusals:
        return await actions.requeue(self._tools, jobs, self._pace())

    async def resize(self, job: Job, change: Resize) -> Resize:
        return await resize.resize(self._tools, job, change)

    async def shell_command(self, spec: ShellSpec) -> Command:
        shell, wait = (await self.transport.account()).shell, self.config.options.get("shell_wait")
        return self._tools.addressed(shells.new_shell(spec, shell, wait))

    async def find_shell(self, spec: ShellSpec) -> Job | None:
        return await shells.find_shell(self._tools, spec.tag) if spec.tag else None

    async def why_shell_ended(self, spec: ShellSpec, job: Job | None, status: int, output: bytes) -> str | None:
        with suppress(Unreachable):
            job = await self.find_shell(spec) or job
        return shells.why_ended(job, status, output)

    async def attach_command(self, job: Job) -> Command:
        running = next((each for each in await self.look([job]) if each.state is State.RUNNING), None)
        if running is None:
            raise Refused(f"Job {job.id} is not running.")
        self._details.visited.add(running.id)
        tools = await self._tools_for_steps(running)
        return tools.addressed(await shells.attach(tools, running, (await self.transport.account()).shell))

    async def locate_log(self, job: Job, stream: Stream) -> str:
        if not job.stdout:
            found = await self.look([job])
            with suppress(NoAccounting):
                found = found or await self.outcomes([job])
            job = job._replace(stdout=found[0].stdout, stderr=found[0].stderr) if found else job
        if not job.stdout and job.started_at:
            job = await with_found_logs(self._tools, self._accounting, job)
        return await super().locate_log(job, stream)

    def hosts_of(self, job: Job) -> list[str]:
        return values.hosts(job.hosts)

    async def ways_into_job(self, job: Job) -> list[Command]:
        self._details.visited.add(job.id)
        tools = await self._tools_for_steps(job)
        return [tools.addressed(way) for way in await shells.streams(tools, job)]

    async def ways_to_nodes(self, job: Job) -> list[list[Command]]:
        self._details.visited.add(job.id)
        tools = await self._tools_for_steps(job)
        return [[tools.addressed(way) for way in shells.shells_on_nodes(job)]]

    async def marks_of(self, job: Job) -> JobMarks:
        return JobMarks({"SLURM_JOB_ID": raw_id(job)}, ("SLURM_CLUSTER_NAME", "SLURMD_NODENAME"), folder=job.workdir)

    async def ways_onto_node(self, visit: Visit, command: Command) -> list[Command]:
        """As a step of a job that runs there, or else as a small job of its own."""
        ways = [shells.step_on_node(visit.running[-1], visit.node, command)] if visit.running else []
        if visit.is_needed or not ways:
            partition = visit.finished[-1].queue if visit.finished else await self._partition_with(visit.node)
            request = probe_request(self, partition, _PROBE_MEMORY)
            if request.requirements:
                # A site that wants a constraint still has to be given one that this node meets.
                met = await nodes.constraint_met_by(self._tools, visit.node, request.requirements)
                request = replace(request, requirements=met)
            ways.append(shells.job_on_node(visit.node, request, command))
        return [self._tools.addressed(way) for way in ways]

    async def _partition_with(self, name: str) -> str | None:
        usual = self.config.queue or self.profile.default_queue
        # Where the site keeps its nodes private, the default partition has to do.
        with suppress(CommandFailed):
            for node in (await self.capacity()).nodes:
                if node.name == name:
                    return usual if usual in node.pools else node.pools[0]
        return None

    async def explain(self, job: Job) -> Explanation:
        return await explain.explain(self._tools, self._site, self._nodes, self._reservations, job)

    async def rank(self, job: Job) -> Rank | None:
        return await ranking.rank(self._tools, self._site, job)

    async def usage(self, job: Job) -> Usage:
        tools = await self._tools_for_steps(job)
        from_inside = tools is not self._tools or not self._site.is_login_hosts_own
        if from_inside and self.config.read_only and not job.state.is_final:
            raise Refused(f"Measuring a job on {tools.cluster} takes a job step, and {self.config.name} is read-only.")
        return await usage.usage(tools, self._accounting, job, from_inside=from_inside)

    async def _tools_for_steps(self, job: Job) -> Tools:
        """Slurm passes a kill on to the cluster of a federation that has taken over a job, but not a new step."""
        if not job.state.is_final and self._site.federation.is_origin_of(job.id):
            for sibling in self._site.federation.siblings:
                there = Tools(self.transport, sibling)
                with suppress(CommandFailed):
                    if any(each.state is State.RUNNING for each in await squeue.look(there, [job.id])):
                        return there
        return self._tools

    async def close(self) -> None:
        await self._details.close()
