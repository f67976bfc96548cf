"""Grid Engine's abilities, each handed to the module that knows its commands."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Collection, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any

from qdeck_backends.batch.accounting import OlderArrays
from qdeck_backends.batch.actions import Action
from qdeck_backends.batch.backend import BATCH_ABILITIES, BatchBackend
from qdeck_backends.batch.nodes import Visit, without_probes
from qdeck_backends.gridengine import (
    actions,
    details,
    directives,
    doctor,
    explain,
    limits,
    objections,
    operations,
    outcomes,
    ranking,
    redating,
    resize,
    shells,
    site,
    submit,
    usage,
)
from qdeck_backends.gridengine.accounting import Accounting
from qdeck_backends.gridengine.ids import labels, split_id
from qdeck_backends.gridengine.jobs import PARKED_REASON, Lister, number_of, parse_record
from qdeck_backends.gridengine.logs import LogFinder
from qdeck_backends.gridengine.nodes import NodeReader
from qdeck_backends.gridengine.parking import Parking
from qdeck_backends.gridengine.plain_jobs import PlainJobs
from qdeck_backends.gridengine.plan import Places, PlannedJob
from qdeck_backends.gridengine.private_folders import PrivateFolders
from qdeck_backends.gridengine.recall import recall
from qdeck_backends.gridengine.redating import RedatedArray, is_later
from qdeck_backends.gridengine.runs import RecordedRun
from qdeck_backends.gridengine.settings import CONFIG_FIELDS, Settings
from qdeck_backends.interface import Capacity, Context, JobMarks, Objection, Plan, Refusals, Stream
from qdeck_backends.interface.defaults import probe_request
from qdeck_backends.jobscript import MPIEXEC_OPTION, scratch_root
from qdeck_backends.transport.base import Command, Report, batches
from qdeck_store.answers import Check, Explanation, Forecast, Rank, Usage
from qdeck_store.errors import NoAccounting, QdeckError, Refused, Unreachable
from qdeck_store.limits import Demand, Standing
from qdeck_store.profile import Ability, Operation, Profile
from qdeck_store.ranges import IdSet, JobsById, each_task, laid_over
from qdeck_store.records import Job, Node, Scratch
from qdeck_store.spec import ENVIRONMENT_KEYS, JobSpec, Resize, ShellSpec
from qdeck_store.states import NodeState, State

_DETAILS_AT_ONCE = 500


class GridEngineBackend(BatchBackend):
    config_fields = CONFIG_FIELDS
    addressing_variables = ("SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT", "SGE_EXECD_PORT")
    probe = Command(["qstat", "-xml", "-g", "c"])
    # The qmaster writes the accounting file every 15 s by default.
    accounting_delay = 20
    profile = Profile(
        title="Grid Engine",
        abilities=(*BATCH_ABILITIES, Ability.RECALL),
        operations=operations.OPERATIONS,
        submit_keys=(
            "command",
            "script",
            "native",
            "args",
            "queue",
            "account",
            "slots",
            "nodes",
            "per_node",
            "memory",
            "time",
            "gpus",
            "array",
            "throttle",
            "smp",
            "mpi",
            "shards",
            "ports",
            "pe",
            "upload",
            "workdir",
            "hold",
            "env",
            "pass_env",
            "after",
            "directives",
            "scratch",
            "checkpoint",
            "resubmit",
            *ENVIRONMENT_KEYS,
        ),
        submit_options=(MPIEXEC_OPTION,),
        shell_keys=("queue", "pe", "slots", "memory", "time", "gpus", "account", "directives"),
        resize_waiting=("slots", "nodes", "memory", "time"),
    )
    kill_words = ("qdel",)
    hold_words = ("qhold",)
    release_words = ("qrls",)
    clear_words = actions.CLEAR
    too_late_to_hold = "It has started, and a hold would not stop it."
    no_capacity = shells.NO_CAPACITY

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        chosen = {each.name: value for each in CONFIG_FIELDS if (value := self.config.options.get(each.name))}
        self.site = site.Site(Settings(**chosen))
        self.private_folders = PrivateFolders(self.transport, self.resolved_config, context.state_dir.name)
        self._plain_jobs = PlainJobs(context.state_dir / "plain-jobs")
        find_parked = None if self.config.read_only else self._parked
        self.lister = Lister(self.transport, self.config.poll, self._plain_jobs, find_parked)
        self._parking = Parking(self.transport, self.private_folders, context.wake)
        self._node_reader = NodeReader(self.transport, self.config)
        self._log_finder = LogFinder(self.transport)
        self._older_arrays = OlderArrays()

    async def survey(self) -> None:
        surveyed = await site.survey(self.transport, self.site.settings)
        # What qconf told before is better than guesses.
        if not (surveyed.qconf_error and self.site.resources):
            self.site = surveyed
        user = (await self.transport.account()).user
        self._node_reader.forget_gpu_totals()
        self.identity = await site.masters(self.transport)
        self.profile = replace(
            self.profile,
            version=self.site.version,
            user=user,
            queues=tuple(self.site.queues),
            max_array_size=self.site.max_array_size,
            default_queue=self.config.queue,
            parallel_environments=tuple(self.site.parallel_environments),
        )
        self._plain_jobs.remove_old_files()
        if not self.config.read_only:
            with suppress(QdeckError):
                await self.private_folders.sweep(user)

    async def list_records(self) -> AsyncGenerator[Sequence[bytes], None]:
        async with aclosing(self.lister.everything(await self.listed_user() or "*")) as listing:
            async for batch in listing:
                yield batch

    def parse_record(self, record: bytes) -> Iterable[Job]:
        return map(self._plain_jobs.with_paths, without_probes(parse_record(record, self.site)))

    async def look(self, jobs: Sequence[Job]) -> list[Job]:
        if not jobs:
            return []
        ids = {job.id for job in jobs}
        users = ",".join(sorted({job.user or await self.listed_user() or "*" for job in jobs}))
        numbers = {split_id(each)[0] for each in ids}
        records = await self.lister.some(users, lambda record: number_of(record) in numbers)
        return list(IdSet(ids).within(job for record in records for job in self.parse_record(record)))

    async def look_closely(self, jobs: Sequence[Job]) -> list[Job]:
        """An array that turns out to be another job is reported whole, whichever tasks were asked for."""
        wholes = {split_id(job.id)[0]: job for job in jobs}
        by_number = defaultdict(list)
        for job in await self.look([job._replace(id=number) for number, job in wholes.items()] + list(jobs)):
            by_number[job.parent_id or job.id].append(job)
        unclear = [
            number for number, (job, *_) in by_number.items() if not job.tag and (job.parent_id or not job.submitted_at)
        ]
        queued = await details.ask(self.transport, *unclear)
        redated = [
            RedatedArray(wholes[number], by_number[number], facts.submitted_at)
            for number, facts in queued.items()
            if facts.submitted_at and by_number[number][0].parent_id and is_later(facts.submitted_at, wholes[number])
        ]
        others = await redating.other_arrays(redated, self._records_of, self.transport.clock, self.accounting_delay)
        found = []
        for number, listed in by_number.items():
            for job in listed:
                if facts := queued.get(number):
                    is_first_run = number in others if job.parent_id else job.restarts == 0
                    job = job._replace(submitted_at=facts.submitted_at, restarts=0 if is_first_run else None)
                found.append(job)
        return list(IdSet([*(job.id for job in jobs), *others]).within(found))

    async def _records_of(self, numbers: Collection[str], since: float) -> list[RecordedRun]:
        try:
            return await (await self._accounting()).records(numbers, since)
        except NoAccounting:
            return []

    async def outcomes(self, jobs: Sequence[Job]) -> list[Job]:
        runs = await (await self._accounting()).runs_of(jobs, masters_only=True)
        now = self.transport.clock.now()
        jobs = list(filter(None, map(JobsById(jobs).get, runs)))
        found = filter(None, (outcomes.outcome(job, runs[job.id], self.site, now) for job in jobs))
        tags = {job.id: job.tag for job in jobs}
        ended = (job if tags.get(job.id) else self._plain_jobs.with_paths(job) for job in found)
        return await self.private_folders.settle(ended, tags)

    async def ended_since(self, since: float) -> list[Job]:
        accounting = await self._accounting()

        async def read_tasks(arrays: Sequence[Job]) -> list[Job]:
            tasks, _ = await accounting.tasks_of([array._replace(tasks={}, ended_at=None) for array in arrays], {})
            return tasks

        ended = without_probes(await accounting.ended_since(since))
        return await self.private_folders.restore(await self._older_arrays.completed(ended, since, read_tasks))

    async def ended_tasks(self, arrays: Sequence[Job]) -> list[Job]:
        tasks, unrecorded = await (await self._accounting()).tasks_of(arrays, self.lister.arrays)
        if unrecorded:
            doubted = {task.parent_id for task in unrecorded}
            queued = await self.look([array for array in arrays if array.id in doubted])
            tasks += IdSet(task.id for task in queued).outside(unrecorded)
        return await self.private_folders.restore([self._plain_jobs.with_paths(task) for task in tasks])

    async def capacity(self) -> Capacity:
        return await self._node_reader.capacity(self.site)

    async def scheduler_checks(self) -> list[Check]:
        return await doctor.checks(self.transport, self.site)

    async def plan(self, spec: JobSpec, tag: str) -> Plan:
        spec = submit.with_its_own_folder(spec, self.site)
        places = Places(
            await self.transport.account(),
            await self.job_folder(spec, tag),
            await self.private_folders.folder(tag),
            scratch_root(self.config),
            await self.script_shell(),
        )
        return await submit.make_plan(self.transport, self.private_folders, self.site, spec, tag, places)

    def directed(self, spec: JobSpec) -> dict[str, str]:
        return directives.by_job_file_key(directives.read(directives.lines_of(spec)), self.site)

    async def try_submit(self, plan: Plan) -> Objection | None:
        return await objections.try_submit(self.transport, plan.payload, self.site)

    def demand_of(self, plan: Plan) -> Demand:
        return Demand.of_job(plan.payload.planned.job)

    async def forecast(self, plans: Sequence[Plan]) -> list[Forecast]:
        return await objections.forecast(self.transport, [plan.payload for plan in plans], self.site)

    async def standing(self) -> Standing:
        return await limits.standing(self.transport, self.site, (await self.transport.account()).user)

    async def jobs_of(self, user: str | None, account: str | None) -> list[Job]:
        projects = await ranking.projects(self.transport, user or "*")
        if account and account not in projects.values():
            projects |= await self._accounts_of(user or "*")
        records = await self.lister.some(user or "*", lambda row: account in (None, projects.get(number_of(row))))
        jobs = ((job, number_of(record)) for record in records for job in self.parse_record(record))
        return [job._replace(account=projects.get(number)) for job, number in jobs]

    async def _accounts_of(self, user: str) -> dict[str, str]:
        """What jobs gave as `-A`, which no listing has."""
        numbers = map(number_of, await self.lister.some(user, lambda _: True))
        found: dict[str, str] = {}
        for batch in batches(numbers, _DETAILS_AT_ONCE):
            asked = await details.ask(self.transport, *batch)
            found |= {number: name for number, each in asked.items() if (name := each.submitted.account)}
        return found

    async def operate(self, operation: Operation, target: Job | Node | str, values: Mapping[str, Any]) -> str:
        assert isinstance(target, Job)
        if target.parent_id:
            raise Refused(f"Grid Engine does that only to a whole array; name {target.parent_id}.")
        # qalter would say "modified" of a running job too.
        if not any(each.state.is_waiting for each in await self.look([target])):
            raise Refused(f"{target.ref} is not waiting, and Grid Engine changes that only before a job starts.")
        return await operations.operate(self.transport, self.site, operation, target, values)

    async def recall(self, job: Job) -> JobSpec:
        return await recall(self.transport, self._plain_jobs, job)

    async def stage(self, plan: Plan, report: Report) -> str:
        await super().stage(plan, report)
        await submit.prepare(self.transport, self.private_folders, plan)
        planned: PlannedJob = plan.payload.planned
        return planned.to_json()

    async def send(self, plan: Plan, receipt: str | None) -> list[Job]:
        return await submit.send(self.transport, self.private_folders, plan)

    async def find(self, tag: str, receipt: str | None, since: float) -> list[Job]:
        account = await self.transport.account()
        planned = (
            PlannedJob.from_json(receipt) if receipt else PlannedJob(Job("", State.UNKNOWN, user=account.user, tag=tag))
        )
        # The queue comes first: a job that leaves it in between has written its id by then.
        label = f">{labels(tag, None)[0]}<".encode()
        records = await self.lister.some(account.user, lambda record: label in record)
        queued = {job.id: job for record in records for job in self.parse_record(record)}
        sent = planned.jobs(await self.private_folders.recorded_reply(tag), account.home)
        gone = [job._replace(state=State.UNKNOWN, submitted_at=since) for job in IdSet(queued).outside(sent)]
        if gone and self.site.keeps_accounting:
            # `since` is by another machine's clock.
            ended = await self.outcomes([job._replace(submitted_at=since - 3600) for job in gone])
            gone = laid_over(gone, [job._replace(tag=tag, submitted_at=since) for job in ended])
        return [planned.with_paths(job, account.home) for job in (*queued.values(), *gone)]

    def build_actions(self, words: Sequence[str], jobs: Sequence[Job]) -> list[Action]:
        return actions.build(words, jobs)

    async def requeue(self, jobs: Sequence[Job]) -> Refusals:
        return await actions.requeue(self.transport, self.site, jobs)

    async def resize(self, job: Job, change: Resize) -> Resize:
        if job.parent_id:
            raise Refused("Grid Engine can't resize one task; resize its array.")
        # qalter would say "modified" and change nothing, so go by what is true now.
        listed = await self.look([job])
        if not all(each.state.is_waiting for each in listed):
            raise Refused(resize.RUNNING)
        facts = await details.of_queued(self.transport, job)
        resize.refuse_unread_requests(facts, listed)
        if job.tag:
            resize.refuse_too_short(facts, change)
        options, shown = resize.alteration(facts, change, self.site)
        if options:
            await operations.alter(self.transport, job, *options)
        if job.tag and facts.notifies and change.time:
            await self.private_folders.note_limit(job.tag, change.time)
        return shown

    async def shell_command(self, spec: ShellSpec) -> Command:
        return shells.new_shell(spec, await self._shell_program(), await self._projects_for(spec), self.site)

    async def find_shell(self, spec: ShellSpec) -> Job | None:
        name = f">{shells.shell_name(spec.tag or '')}<".encode()
        records = await self.lister.some((await self.transport.account()).user, lambda record: name in record)
        return next((job for record in records for job in self.parse_record(record)), None)

    async def why_shell_ended(self, spec: ShellSpec, job: Job | None, status: int, output: bytes) -> str | None:
        with suppress(Unreachable):
            job = await self.find_shell(spec) or job
        return shells.why_ended(job, status, output, self.transport.clock.now())

    async def attach_command(self, job: Job) -> Command:
        if self.site.settings.node_access == "qrsh" and await self._is_full(job.hosts):
            raise Refused(
                f"A shell on {job.hosts} needs a slot there, and none is free. "
                'If the site lets you ssh to nodes, set node_access = "ssh" in the config.'
            )
        return shells.attach(job, await self._probe_options(job), self.site)

    async def locate_log(self, job: Job, stream: Stream) -> str:
        return await self._log_finder.locate(job, stream)

    async def folders_of(self, jobs: Sequence[Job]) -> dict[str, str]:
        """A listing doesn't say where a job runs, so those that qdeck didn't submit are looked up."""
        outputs = await self._log_finder.outputs_of([job for job in jobs if not job.workdir])
        return await super().folders_of(jobs) | {job_id: each.workdir for job_id, each in outputs.items()}

    async def measure_scratch(self, running: Sequence[Job], nodes: Sequence[Node]) -> list[Scratch]:
        """What the load sensor publishes needs no probe."""
        if not self._node_reader.nodes:
            await self._node_reader.nodes_if_known(self.site)
        sensed = self._node_reader.sensed
        sensed_paths = {row.path for row in sensed}
        config = replace(self.config, scratch=tuple(path for path in self.config.scratch if path not in sensed_paths))
        return sensed + await self.probe_scratch(config, running, nodes)

    def nodes_to_measure(self, running: Sequence[Job], nodes: Sequence[Node]) -> list[str]:
        mine = {job.hosts for job in running if job.state is State.RUNNING}
        return [node.name for node in nodes if node.name in mine and not self._obstacle(node)]

    async def nodes_to_search(self, finished: Sequence[Job], running: Sequence[Job]) -> list[str]:
        nodes = await self._node_reader.nodes_if_known(self.site)
        names = [job.hosts for job in finished if job.hosts]
        if any((job.nodes or 1) > 1 for job in finished):
            # Only a job's first node is recorded, and shards stage on each of theirs.
            names += [node.name for node in nodes]
        return list(dict.fromkeys(names))

    async def ways_into_job(self, job: Job) -> list[Command]:
        return shells.streams(job, await self._probe_options(job), self.site)

    async def ways_to_nodes(self, job: Job) -> list[list[Command]]:
        hosts = [job.hosts or ""] if job.nodes == 1 else await ranking.hosts_of(self.transport, job)
        options = await self._probe_options(job)
        return [shells.streams(job._replace(hosts=host), options, self.site) for host in hosts]

    async def marks_of(self, job: Job) -> JobMarks:
        ids = shells.id_variables(job)
        is_renumbered = job.task_id != ids["SGE_TASK_ID"]
        if job.tag and job.task_id and is_renumbered and not await self.private_folders.keeps_record(job.tag):
            # A qsub script replaces the task's first process, and is given the user's own index.
            ids["SGE_TASK_ID"] = job.task_id
        return JobMarks(ids, ("SGE_ROOT", "SGE_CELL", "HOSTNAME"), folder=job.workdir, relay_outlives_job=True)

    async def ways_onto_node(self, visit: Visit, command: Command) -> list[Command]:
        known = (node for node in self._node_reader.nodes if node.name == visit.node)
        if obstacle := self._obstacle(next(known, Node(visit.node, NodeState.UNKNOWN))):
            raise Refused(f"{visit.node} can't be reached: {obstacle}.")
        return [shells.on_node(visit.node, command, await self._probe_options(), self.site)]

    async def explain(self, job: Job) -> Explanation:
        if job.reason == PARKED_REASON:
            return Explanation("Its node can't read accounting, so qdeck is finding out how its predecessors ended.")
        largest = max((node.memory_total or 0 for node in self._node_reader.nodes), default=0)
        return await explain.explain(self.transport, self.site, job, largest or None)

    async def rank(self, job: Job) -> Rank | None:
        return await ranking.rank(self.transport, split_id(job.id)[0])

    async def usage(self, job: Job) -> Usage:
        return await usage.usage(self.transport, await self._accounting(), self.site, job)

    async def close(self) -> None:
        self._parking.close()

    async def _accounting(self) -> Accounting:
        return Accounting(self.transport, self.site, await self.listed_user(), self.config.timeout)

    async def _parked(self, records: Sequence[bytes]) -> set[bytes]:
        stuck = {record: list(each_task(parse_record(record, self.site))) for record in records}
        ids = await self._parking.find_parked([job for jobs in stuck.values() for job in jobs])
        return {record for record, jobs in stuck.items() if all(job.id in ids for job in jobs)}

    async def _probe_options(self, beside: Job | None = None) -> list[str]:
        """For a small job on one node. One that goes beside a job may last as long as that does."""
        request = probe_request(self)
        if beside:
            request = replace(request, time=beside.time_limit)
        return shells.probe_options(request, await self._projects_for(request), self.site)

    async def _projects_for(self, spec: ShellSpec) -> list[str]:
        return await site.read_projects(self.transport) if spec.account else []

    async def _shell_program(self) -> str:
        if self.site.settings.shell_program:
            return self.site.settings.shell_program
        look_up = Command(["sh", "-c", "command -v qlogin"], scheduler=False)
        return "qlogin" if self.site.has_qlogin and (await self.transport.run(look_up)).status == 0 else "qrsh"

    def _obstacle(self, node: Node) -> str | None:
        return shells.obstacle(node, self.site, is_read_only=self.config.read_only)

    async def _is_full(self, name: str | None) -> bool:
        nodes = await self._node_reader.nodes_if_known(self.site)
        return any(node.name == name and node.slots_free == 0 for node in nodes)
