"""Slurm's abilities, each handed to the module that knows its commands."""

from collections.abc import AsyncGenerator, Hashable, Iterable, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import cast

from qdeck_backends import disks
from qdeck_backends.interface import Capacity, Context, Plan, Refusals, Stream
from qdeck_backends.jobscript import MPIEXEC_OPTION, FolderBackend
from qdeck_backends.slurm import actions, checks, explain, nodes, resize, shells, site, submit, usage, values
from qdeck_backends.slurm import jobs as squeue
from qdeck_backends.slurm.accounting import Accounting
from qdeck_backends.slurm.memory_kills import MemoryKills
from qdeck_backends.slurm.script import dialect
from qdeck_backends.slurm.tables import slurm
from qdeck_backends.transport.base import Report, Terminal, Window
from qdeck_store.answers import Check, Explanation, Leftover, Usage
from qdeck_store.errors import NoAccounting, Refused
from qdeck_store.forms import Field, Kind
from qdeck_store.profile import Ability, Profile
from qdeck_store.records import Job, Node, Scratch
from qdeck_store.spec import JobSpec, Resize, ShellSpec
from qdeck_store.states import State

SHELL_WAIT = 15

_FAILED = b"\0FAILED\0"


class SlurmBackend(FolderBackend):
    config_fields = (
        Field("mpi_launcher", label="MPI launcher", help="The sh words that start MPI ranks, if not srun."),
        Field("shell_wait", Kind.DURATION, help="How long a new shell waits for its slots."),
    )
    probe = slurm("sinfo", "--summarize")
    profile = Profile(
        title="Slurm",
        abilities=(
            *(Ability.SUBMIT, Ability.KILL, Ability.HOLD, Ability.CLEAR, Ability.REQUEUE, Ability.RESIZE),
            *(Ability.SHELL, Ability.ATTACH, Ability.LOGS, Ability.FETCH, Ability.SCRATCH),
            *(Ability.EXPLAIN, Ability.USAGE, Ability.CATCH_UP, Ability.LEFTOVERS),
        ),
        submit_keys=(
            *("command", "script", "native", "queue", "account", "qos", "slots", "nodes", "per_node", "memory", "time"),
            *("gpus", "array", "throttle", "smp", "mpi", "shards", "ports", "upload", "workdir", "hold", "env"),
            *("pass_env", "after", "directives", "requirements", "scratch", "checkpoint", "resubmit"),
        ),
        submit_options=(MPIEXEC_OPTION,),
        shell_keys=("queue", "slots", "memory", "time", "gpus"),
        resize_waiting=("slots", "nodes", "memory", "time"),
        resize_running=("nodes", "time"),
        queue_word="partition",
    )

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._site = site.Site({}, {})
        self._accounting = Accounting(self.transport)
        self._memory_kills = MemoryKills()

    async def survey(self) -> None:
        self._site = found = await site.survey(self.transport)
        self._accounting = Accounting(self.transport, enabled=found.has_accounting, keeps_logs=found.release >= (24, 5))
        self.profile = replace(
            self.profile,
            version=found.version,
            user=(await self.transport.account()).user,
            queues=tuple(found.partitions),
            default_queue=next((each.name for each in found.partitions.values() if each.is_default), None),
        )

    async def list_records(self) -> AsyncGenerator[Sequence[Hashable], None]:
        failed: list[Job] = []
        unclear: list[str] = []
        async with aclosing(squeue.list_records(self.transport, self.config.users, unclear)) as batches:
            async for batch in batches:
                if self._site.kills_by_sampling:
                    failed += (job for each in batch if _FAILED in each for job in squeue.parse_record(each))
                    batch = [each for each in batch if _FAILED not in each]
                yield batch
        yield cast("Sequence[Hashable]", await self._with_causes(failed + await squeue.look(self.transport, unclear)))

    def parse_record(self, record: bytes | Job) -> Iterable[Job]:
        return disks.without_probes(squeue.parse_record(record) if isinstance(record, bytes) else (record,))

    async def look(self, jobs: Sequence[Job]) -> list[Job]:
        return await self._with_causes(await squeue.look(self.transport, [job.id for job in jobs]))

    async def outcomes(self, jobs: Sequence[Job]) -> list[Job]:
        return await self._with_causes(await self._accounting.outcomes(jobs))

    async def ended_since(self, since: float) -> list[Job]:
        user = None if self.config.users == "all" else self.profile.user
        ended = await self._accounting.ended_since(since, user)
        return await self._with_causes(list(disks.without_probes(ended)))

    async def _with_causes(self, jobs: list[Job]) -> list[Job]:
        return await self._memory_kills.judge(self._accounting, jobs) if self._site.kills_by_sampling else jobs

    async def capacity(self) -> Capacity:
        return await nodes.capacity(self.transport, self._site.partitions)

    async def checks(self) -> list[Check]:
        found = await checks.checks(self.transport, self.config, self._site, self._accounting)
        return found + await disks.check_scratch(self.transport, self.config)

    async def plan(self, spec: JobSpec, tag: str) -> Plan:
        folder = await self.job_folder(spec, tag)
        own_dialect = dialect(self.config.options.get("mpi_launcher"), self._site.has_default_mpi)
        body = self.job_body(spec, own_dialect, tag, folder) if spec.native is None else ""
        return submit.plan(spec, tag, folder, body, self.config)

    async def stage(self, plan: Plan, report: Report) -> str | None:
        receipt = await super().stage(plan, report)
        await submit.prepare(self.transport, plan.payload)
        return receipt

    async def send(self, plan: Plan, receipt: str | None) -> list[Job]:
        return await submit.send(self.transport, plan)

    async def find(self, tag: str, receipt: str | None, since: float) -> list[Job]:
        return await submit.find(self.transport, self._accounting, tag, since)

    async def kill(self, jobs: Sequence[Job]) -> Refusals:
        return await actions.act(self.transport, ("scancel",), jobs)

    async def hold(self, jobs: Sequence[Job]) -> Refusals:
        return await actions.hold(self.transport, jobs)

    async def release(self, jobs: Sequence[Job]) -> Refusals:
        return await actions.act(self.transport, ("scontrol", "release"), jobs)

    clear = release

    async def requeue(self, jobs: Sequence[Job]) -> Refusals:
        return await actions.requeue(self.transport, jobs)

    async def resize(self, job: Job, change: Resize) -> Resize:
        return await resize.resize(self.transport, job, change)

    async def open_shell(self, spec: ShellSpec, window: Window) -> Terminal:
        shell, wait = (await self.transport.account()).shell, self.config.options.get("shell_wait", SHELL_WAIT)
        return await self.transport.open_terminal(shells.new_shell(spec, self.config, shell, wait), window)

    def lacked_capacity(self, status: int, output: bytes) -> bool:
        return shells.lacked_capacity(status, output)

    async def attach(self, job: Job, window: Window) -> Terminal:
        running = next((each for each in await self.look([job]) if each.state is State.RUNNING), None)
        if running is None:
            raise Refused(f"Job {job.id} is not running.")
        return await self.transport.open_terminal(
            shells.attach(running, (await self.transport.account()).shell), window
        )

    async def locate_log(self, job: Job, stream: Stream) -> str:
        if not job.stdout:
            found = await self.look([job])
            with suppress(NoAccounting):
                found = found or await self.outcomes([job])
            job = job._replace(stdout=found[0].stdout, stderr=found[0].stderr) if found else job
        return await super().locate_log(job, stream)

    async def measure_scratch(self, running: Sequence[Job], nodes: Sequence[Node]) -> list[Scratch]:
        reach = shells.NodeReach(self.transport, self.config, running)
        return await disks.measure_scratch(
            self.transport, self.config, [each.name for each in nodes], reach.nodes, reach
        )

    async def find_leftovers(self, finished: Sequence[Job], running: Sequence[Job]) -> list[Leftover]:
        visited = {host: job.queue for job in finished for host in values.hosts(job.hosts)}
        reach = shells.NodeReach(self.transport, self.config, running, visited)
        return await disks.find_leftovers(self.transport, self.config, finished, reach.nodes, reach)

    async def remove_leftover(self, leftover: Leftover, running: Sequence[Job]) -> None:
        known = (await self.capacity()).nodes if leftover.node else ()
        usual = self.config.queue or self.profile.default_queue
        queues = {node.name: usual if usual in node.pools else node.pools[0] for node in known}
        reach = shells.NodeReach(self.transport, self.config, running, queues)
        await disks.remove_leftover(self.transport, leftover, reach)

    async def explain(self, job: Job) -> Explanation:
        return await explain.explain(self.transport, self._site.partitions, job)

    async def usage(self, job: Job) -> Usage:
        return await usage.usage(self.transport, self._accounting, job)
