"""What the local queue can do, and where each thing is done."""

import getpass
import os
import socket
import sqlite3
import time
from collections.abc import AsyncGenerator, Hashable, Iterable, Sequence
from dataclasses import replace

from qdeck_backends.batch.leftovers import find_leftovers, remove_leftover
from qdeck_backends.batch.scratch import measure_here
from qdeck_backends.interface import Capacity, Context, JobMarks, Plan, Refusals
from qdeck_backends.jobscript import MPIEXEC_OPTION, FolderBackend
from qdeck_backends.local import actions, explain, shells, submit
from qdeck_backends.local.database import Task
from qdeck_backends.local.jobs import as_job, tasks_of, usage_of
from qdeck_backends.local.nodes import capacity_of
from qdeck_backends.local.queue import QUEUE_NAME, Queue
from qdeck_backends.transfer.searching import search_range
from qdeck_backends.transport.base import Command, Result, Terminal, Window
from qdeck_store.answers import Explanation, Leftover, Usage
from qdeck_store.errors import Unreachable, UsageError
from qdeck_store.forms import Field, Kind
from qdeck_store.log_search import LogExcerpt, LogSearch
from qdeck_store.profile import Ability, Profile
from qdeck_store.records import Job, Node, Scratch
from qdeck_store.spec import JobSpec, Resize, ShellSpec

_REMEMBERED = 90 * 86400

PROFILE = Profile(
    title="This machine",
    abilities=(
        Ability.SUBMIT,
        Ability.KILL,
        Ability.HOLD,
        Ability.REQUEUE,
        Ability.RESIZE,
        Ability.SHELL,
        Ability.ATTACH,
        Ability.STREAM,
        Ability.LOGS,
        Ability.FETCH,
        Ability.SCRATCH,
        Ability.LEFTOVERS,
        Ability.EXPLAIN,
        Ability.USAGE,
    ),
    submit_keys=submit.KEYS,
    submit_options=(MPIEXEC_OPTION,),
    shell_keys=("queue", "slots"),
    resize_waiting=("slots", "memory", "time"),
    last_resort=True,
    queues=(QUEUE_NAME,),
    default_queue=QUEUE_NAME,
)


class LocalBackend(FolderBackend):
    config_fields = (
        Field("slots", Kind.COUNT, help="How many slots jobs may fill; the default is this machine's cores."),
    )
    profile = PROFILE
    accounting_lag = 5
    keeps_nodes_fresh = True

    # Opened by the first survey.
    queue: Queue

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        if self.config.host:
            raise UsageError("host: the local scheduler runs jobs on this machine only; leave it out.")
        if self.config.options.get("slots") == 0:
            raise UsageError("slots: must be at least 1.")
        self.node = socket.gethostname().partition(".")[0]

    async def survey(self) -> None:
        try:
            if not hasattr(self, "queue"):
                slots = self.config.options.get("slots") or _cores()
                self.queue = Queue(self.context.state_dir, slots, self.context.wake)
            self.queue.database.forget_before(time.time() - _REMEMBERED)
        except (OSError, sqlite3.Error) as error:
            raise Unreachable(f"The local queue in {self.context.state_dir} can't be used: {error}.") from error
        self.profile = replace(PROFILE, user=_user())
        self.queue.advance()

    async def close(self) -> None:
        if hasattr(self, "queue"):
            self.queue.close()

    async def list_records(self) -> AsyncGenerator[Sequence[Hashable], None]:
        self.queue.advance()
        for batch in self.queue.database.live():
            yield [(task, self.queue.reason_of(task)) for task in batch]

    def parse_record(self, record: tuple[Task, str | None]) -> Iterable[Job]:
        task, reason = record
        return [self._job(task)._replace(reason=reason)]

    async def look(self, jobs: Sequence[Job]) -> list[Job]:
        self.queue.advance()
        return [self._job(task) for job in jobs for task in tasks_of(self.queue, job)]

    async def outcomes(self, jobs: Sequence[Job]) -> list[Job]:
        return [job for job in await self.look(jobs) if job.state.is_final]

    async def capacity(self) -> Capacity:
        return capacity_of(self.queue, self.node)

    async def explain(self, job: Job) -> Explanation:
        return explain.explain(self.queue, job)

    async def usage(self, job: Job) -> Usage:
        return usage_of(self.queue, job)

    def directed(self, spec: JobSpec) -> dict[str, str]:
        return {}

    async def plan(self, spec: JobSpec, tag: str) -> Plan:
        submit.check(self.queue, spec, self.config.name)
        folder = await self.job_folder(spec, tag)
        return submit.plan(spec, tag, folder, self.config, await self.script_shell())

    async def send(self, plan: Plan, receipt: str | None) -> list[Job]:
        submit.send(self.queue, plan)
        return await self.find(plan.tag, receipt, 0)

    async def find(self, tag: str, receipt: str | None, since: float) -> list[Job]:
        return [self._job(task) for task in self.queue.database.tagged(tag)]

    async def kill(self, jobs: Sequence[Job]) -> Refusals:
        return actions.kill(self.queue, jobs)

    async def hold(self, jobs: Sequence[Job]) -> Refusals:
        return actions.hold(self.queue, jobs)

    async def release(self, jobs: Sequence[Job]) -> Refusals:
        return actions.release(self.queue, jobs)

    async def requeue(self, jobs: Sequence[Job]) -> Refusals:
        return actions.requeue(self.queue, jobs)

    async def resize(self, job: Job, change: Resize) -> Resize:
        return actions.resize(self.queue, job, change, self.config.name)

    async def open_shell(self, spec: ShellSpec, window: Window) -> Terminal:
        return await shells.open_shell(self.queue, self.transport, spec, window)

    def lacked_capacity(self, status: int, output: bytes) -> bool:
        return False

    async def ways_into_job(self, job: Job) -> list[Command]:
        return [shells.in_job(self.queue, job, "/bin/sh")]

    async def marks_of(self, job: Job) -> JobMarks:
        return JobMarks(pid_variable=shells.PID_VARIABLE, folder=job.workdir, relay_outlives_job=True)

    async def find_shell(self, spec: ShellSpec) -> Job | None:
        return next((self._job(task) for task in self.queue.database.tagged(spec.tag or "")), None)

    async def why_shell_ended(self, spec: ShellSpec, job: Job | None, status: int, output: bytes) -> str | None:
        return shells.why_ended(self.queue, spec, status)

    async def attach(self, job: Job, window: Window) -> Terminal:
        return await shells.attach(self.queue, self.transport, job, window)

    async def search_log(self, location: str, search: LogSearch) -> LogExcerpt | None:
        return await search_range(self.transport, location, search)

    async def measure_scratch(self, running: Sequence[Job], nodes: Sequence[Node]) -> list[Scratch]:
        return await measure_here(self.transport, self.config, self.node)

    async def find_leftovers(self, finished: Sequence[Job], running: Sequence[Job]) -> list[Leftover]:
        # Without a configured path, jobs stage in the temporary folder.
        config = replace(self.config, scratch=self.config.scratch or (os.environ.get("TMPDIR") or "/tmp",))
        found = await find_leftovers(self.transport, config, finished, [self.node], self._run_here)
        return [each for each in found if self.config.scratch or each.tag or each.error]

    async def remove_leftover(self, leftover: Leftover, running: Sequence[Job]) -> None:
        await remove_leftover(self.transport, leftover, self._run_here)

    async def _run_here(self, node: str, command: Command) -> Result:
        return await self.transport.run(command)

    def _job(self, task: Task) -> Job:
        return as_job(self.queue, task, self.profile.user, self.node)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())
