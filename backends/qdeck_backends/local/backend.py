"""The local queue behind the backend interface."""

import getpass
import os
import shutil
import socket
import sqlite3
import time
from collections.abc import AsyncGenerator, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import psutil

from qdeck_backends.disks import measure_here
from qdeck_backends.interface import Capacity, Context, Plan, Refusals
from qdeck_backends.jobscript import FolderBackend, needs_warning, safe_name
from qdeck_backends.local.ledger import NO_TASK, Submission, Task
from qdeck_backends.local.profile import CONFIG_FIELDS, DIALECT, PROFILE, QUEUE
from qdeck_backends.local.queue import Queue
from qdeck_backends.local.shell import ShellJob
from qdeck_backends.transport.base import Command, Terminal, Window
from qdeck_store.answers import Explanation, Usage
from qdeck_store.errors import Refused, Unreachable, UsageError
from qdeck_store.records import Job, Node, Pool, Scratch
from qdeck_store.spec import JobSpec, Parallel, Resize, ShellSpec, given
from qdeck_store.states import Cause, NodeState, State
from qdeck_store.text import storable
from qdeck_store.units import format_size

_REMEMBERED = 90 * 86400


class LocalBackend(FolderBackend):
    config_fields = CONFIG_FIELDS
    profile = PROFILE
    accounting_lag = 5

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
            self.queue.ledger.forget_before(time.time() - _REMEMBERED)
        except (OSError, sqlite3.Error) as error:
            raise Unreachable(f"The local queue in {self.context.state_dir} can't be used: {error}.") from error
        self.profile = replace(PROFILE, user=_user())
        self.queue.advance()

    async def close(self) -> None:
        if hasattr(self, "queue"):
            self.queue.close()

    async def list_records(self) -> AsyncGenerator[Sequence[Hashable], None]:
        self.queue.advance()
        for batch in self.queue.ledger.live():
            yield [(task, self._reason(task)) for task in batch]

    def parse_record(self, record: tuple[Task, str | None]) -> Iterable[Job]:
        return [self._job(record[0])._replace(reason=record[1])]

    async def look(self, jobs: Sequence[Job]) -> list[Job]:
        self.queue.advance()
        return [self._job(task) for job in jobs for task in self._tasks(job)]

    async def outcomes(self, jobs: Sequence[Job]) -> list[Job]:
        return [job for job in await self.look(jobs) if job.state.is_final]

    async def capacity(self) -> Capacity:
        total, (free, free_memory) = self.queue.slots, self.queue.free()
        used, free = total - free, max(free, 0)
        node = Node(self.node, NodeState.of_load(used, total), total, used, free, pools=(QUEUE,))
        node = node._replace(memory_total=self.queue.memory, memory_used=self.queue.memory - free_memory)
        return Capacity([node], [Pool(QUEUE, "up", total, used, free, nodes=1)])

    async def plan(self, spec: JobSpec, tag: str) -> Plan:
        _check_queue(spec.queue)
        if (spec.nodes or 1) > 1:
            raise UsageError(f"nodes: {self.config.name} is one machine, so a job can't have {spec.nodes}.")
        if spec.parallel is Parallel.MPI and not shutil.which("mpiexec"):
            raise UsageError("parallel: mpi needs mpiexec, which is not on the daemon's PATH.")
        if unknown := [id for id in spec.after if not self.queue.ledger.states(id)]:
            raise UsageError(f"after: {self.config.name} has no job {unknown[0]!r}.")
        folder = await self.job_folder(spec, tag)
        runnable = spec if spec.native is None else replace(spec, script=spec.native, native=None)
        setup = f"{self.config.setup}\n" if self.config.setup else ""
        script = f"#!/bin/sh\n{setup}{self.job_body(runnable, DIALECT, tag, folder)}"
        return Plan(spec, tag, folder, preview=script, payload=script)

    async def send(self, plan: Plan, receipt: str | None) -> list[Job]:
        spec = plan.spec
        submission = Submission(
            name=storable(spec.name or spec.default_name),
            folder=plan.folder or "",
            submitted_at=time.time(),
            tag=plan.tag,
            script=plan.payload,
            log_name=safe_name(spec),
            staged=needs_warning(spec) or spec.parallel is Parallel.SHARDS,
            throttle=spec.throttle,
            after=spec.after,
        )
        if spec.secrets:
            self.queue.keep_secrets(plan.tag, spec.secrets)
        state = State.HELD if spec.hold else State.PENDING
        slots = spec.slots or spec.per_node or 1
        self.queue.ledger.add(submission, spec.task_ids, state, slots, spec.memory, spec.time)
        self._changed()
        return await self.find(plan.tag, receipt, 0)

    async def find(self, tag: str, receipt: str | None, since: float) -> list[Job]:
        return [self._job(task) for task in self.queue.ledger.tagged(tag)]

    async def kill(self, jobs: Sequence[Job]) -> Refusals:
        tasks, refusals = self._select(jobs, "It has already ended.", State.PENDING, State.HELD, State.RUNNING)
        self.queue.cancel(tasks)
        self._changed()
        return refusals

    async def hold(self, jobs: Sequence[Job]) -> Refusals:
        tasks, refusals = self._select(jobs, "Only a waiting job can be held.", State.PENDING, State.HELD)
        self.queue.ledger.update(tasks, state=State.HELD)
        self._changed()
        return refusals

    async def release(self, jobs: Sequence[Job]) -> Refusals:
        tasks, refusals = self._select(jobs, "It is not held.", State.HELD)
        self.queue.ledger.update(tasks, state=State.PENDING)
        self._changed()
        return refusals

    async def requeue(self, jobs: Sequence[Job]) -> Refusals:
        tasks, refusals = self._select(jobs, "It is not running.", State.RUNNING)
        for task in tasks:
            if self.queue.ledger.submission(task.job).script is None:
                refusals[task.id] = "A shell can't be restarted."
            else:
                self.queue.run_of(task).mark("requeue")
                self.queue.run_of(task).stop()
        return refusals

    async def resize(self, job: Job, change: Resize) -> Resize:
        if (change.nodes or 1) > 1:
            raise Refused(f"{self.config.name} is one machine, so a job can't have {change.nodes} nodes.")
        tasks, refusals = self._select([job], "Only a waiting job can be resized.", State.PENDING, State.HELD)
        if refusals:
            raise Refused(refusals[job.id])
        values = given(replace(change, nodes=None))
        if values := {"time_limit" if key == "time" else key: value for key, value in values.items()}:
            self.queue.ledger.update(tasks, **values)
        self._changed()
        return change

    async def explain(self, job: Job) -> Explanation:
        waiting = [task for task in self._tasks(job) if State(task.state).is_waiting]
        if not waiting:
            raise Refused(f"{job.ref} is not waiting.")
        task = next((each for each in waiting if each.state == State.PENDING), waiting[0])
        if problem := self.queue.too_large(task.slots, task.memory):
            return Explanation(problem, ("Resize it, or kill it.",), impossible=True)
        if task.state == State.HELD:
            return Explanation("It is held until you release it.")
        return Explanation(self._reason(task) or "It is about to start.", (self._what_is_free(),))

    async def usage(self, job: Job) -> Usage:
        tasks = self._tasks(job)
        used = [
            Usage(**self.queue.run_of(task).read("usage"))
            if task.state == State.RUNNING
            else Usage(task.cpu_time, task.peak_memory)
            for task in tasks
        ]
        times = [each.cpu_time for each in used if each.cpu_time is not None]
        peaks = [each.peak_memory for each in used if each.peak_memory]
        return Usage(sum(times) if times else None, max(peaks, default=None))

    async def measure_scratch(self, running: Sequence[Job], nodes: Sequence[Node]) -> list[Scratch]:
        return await measure_here(self.transport, self.config, self.node)

    async def open_shell(self, spec: ShellSpec, window: Window) -> Terminal:
        _check_queue(spec.queue)
        account, slots = await self.transport.account(), spec.slots or 1
        self.queue.advance()
        if slots > self.queue.free()[0]:
            raise Refused(f"There is no room for a shell of {slots} slot{'s' * (slots > 1)}. {self._what_is_free()}")
        job = self.queue.ledger.add(Submission("shell", account.home, time.time()), [], State.RUNNING, slots)
        (task,) = self.queue.ledger.tasks(str(job))
        self.queue.ledger.update([task], started_at=time.time())
        shell = ShellJob(self.queue.run_of(task))
        self._changed()
        try:
            shell.adopt(await self._terminal(window, account.home, QDECK_JOB_ID=task.id, QDECK_SLOTS=str(slots)))
        except BaseException:
            shell.finish(cause=Cause.NOT_STARTED)
            raise
        return shell

    def lacked_capacity(self, status: int, output: bytes) -> bool:
        return False

    async def attach(self, job: Job, window: Window) -> Terminal:
        tasks, refusals = self._select([job], f"{job.ref} is not running.", State.RUNNING)
        if refusals:
            raise Refused(refusals[job.id])
        task = tasks[0]
        folder = self.queue.ledger.submission(task.job).folder
        if process := self.queue.run_of(task).process():
            with suppress(psutil.Error):
                folder = process.cwd()
        return await self._terminal(window, folder, QDECK_JOB_ID=task.id, QDECK_SLOTS=str(task.slots))

    async def _terminal(self, window: Window, folder: str, **env: str) -> Terminal:
        shell = (await self.transport.account()).shell
        return await self.transport.open_terminal(Command([shell], env, cwd=folder, scheduler=False), window)

    def _changed(self) -> None:
        self.queue.advance()
        self.context.wake()

    def _tasks(self, job: Job) -> list[Task]:
        tasks = self.queue.ledger.tasks(job.id)
        # If the queue's folder was deleted, the id may now be another job's.
        return [] if tasks and job.tag and job.tag != self.queue.ledger.submission(tasks[0].job).tag else tasks

    def _select(self, jobs: Sequence[Job], otherwise: str, *states: State) -> tuple[list[Task], Refusals]:
        """The jobs' tasks that are in these states, and a refusal for each job that has none."""
        self.queue.advance()
        found = {job.id: [task for task in self._tasks(job) if task.state in states] for job in jobs}
        return [task for tasks in found.values() for task in tasks], {id: otherwise for id in found if not found[id]}

    def _what_is_free(self) -> str:
        slots, memory = self.queue.free()
        return f"Free now: {max(slots, 0)} of {self.queue.slots} slots, and {format_size(max(memory, 0))} of memory."

    def _reason(self, task: Task) -> str | None:
        if task.state != State.PENDING:
            return task.reason
        return self.queue.too_large(task.slots, task.memory) or self.queue.reasons.get(task.job)

    def _job(self, task: Task) -> Job:
        submission, in_array = self.queue.ledger.submission(task.job), task.task != NO_TASK
        return Job(
            id=task.id,
            state=State(task.state),
            name=submission.name,
            user=self.profile.user,
            native_state=task.state,
            reason=self._reason(task),
            queue=QUEUE,
            slots=task.slots,
            nodes=1,
            memory=task.memory,
            time_limit=task.time_limit,
            submitted_at=submission.submitted_at,
            started_at=task.started_at,
            ended_at=task.ended_at,
            exit_code=task.exit_code,
            signal=task.signal,
            parent_id=str(task.job) if in_array else None,
            task_id=str(task.task) if in_array else None,
            hosts=self.node if task.started_at else None,
            restarts=task.restarts,
            cause=task.cause,
            cpu_time=task.cpu_time,
            peak_memory=task.peak_memory,
            tag=submission.tag,
            workdir=submission.folder,
            stdout=self.queue.log_path(task, "out"),
            stderr=self.queue.log_path(task, "err"),
        )


def _check_queue(name: str | None) -> None:
    if name not in (None, QUEUE):
        raise UsageError(f"queue: there is no queue {name!r} here; the only one is {QUEUE!r}.")


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())
