"""Killing, moving and changing the priority of jobs.

YARN's own kill gives a container a quarter of a second, which is too little to save its files. So qdeck asks the job's
ApplicationMaster, by making a folder that it watches for or else through its web server. The master signals the
containers through their nodes, and waits for them however long they take. That is the same on every Hadoop, whereas
the manager's REST API can signal a container only from 3.2 on. It is used for a job whose master can't be asked.
"""

import asyncio
import posixpath
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from qdeck_backends.interface import Refusals
from qdeck_backends.transport.base import Command
from qdeck_backends.transport.concurrency import gather_some
from qdeck_backends.yarn.applications import Application, application_id
from qdeck_backends.yarn.hdfs import hdfs_path, in_hdfs
from qdeck_backends.yarn.journal import ONLY_TASK, Journal, TaskStatus, task_number
from qdeck_backends.yarn.script import stops_folder
from qdeck_backends.yarn.site import YarnSite
from qdeck_backends.yarn.tags import JobTags
from qdeck_backends.yarn.web import Rejected
from qdeck_store.errors import NotConnected, Refused, Unreachable
from qdeck_store.jobfile.task_ranges import parse_tasks
from qdeck_store.records import Job

# A kill spends most of its time waiting for files to be saved.
MOST_KILLS_AT_ONCE = 64
# How long a kill waits, so that a fetch right after it finds the files. Saving goes on afterwards.
WAIT_SECONDS = 45
# How long the master gets to show that it has seen a request.
ANSWER_SECONDS = 30
_NOT_SAVED = "could not be saved"


async def move(site: YarnSite, job: Job, queue: str) -> str:
    native = site.native_queue(queue)
    wanted = site.pool_name(native)
    try:
        await site.manager.change(job.id, "queue", native)
    except Rejected as error:
        # Hadoop 3.4 keeps the scheduler's reason for its own log.
        why = error if wanted in site.open_queues else f"the open queues are {', '.join(site.open_queues)}."
        raise Refused(f"{job.id} can't move to {queue}: {why}") from None
    now = site.pool_name((await site.application_of(job)).queue)
    if now != wanted:
        raise Refused(f"{job.id} is still in queue {now}.")
    return f"{job.id} is now in queue {now}."


async def set_priority(site: YarnSite, job: Job, wanted: int) -> str:
    before = (await site.application_of(job)).priority
    await site.manager.change(job.id, "priority", wanted)
    priority = (await site.application_of(job)).priority
    if priority == wanted:
        return f"{job.id} now has priority {priority}."
    if priority == before:
        raise Refused(f"{job.id} keeps priority {priority}; yarn.cluster.max-application-priority caps it.")
    return f"{job.id} now has priority {priority}, the cluster's highest."


async def kill(site: YarnSite, jobs: Sequence[Job]) -> Refusals:
    turns = asyncio.Semaphore(MOST_KILLS_AT_ONCE)
    refusals: Refusals = {}
    whole = {job.id for job in jobs}
    by_application: dict[str, list[Job]] = {}
    for job in jobs:
        if job.parent_id not in whole:
            by_application.setdefault(application_id(job), []).append(job)

    async def kill_group(group: list[Job]) -> None:
        try:
            async with turns:
                refusals.update(await _Kill(site, await site.application_of(group[0]), group).run())
        except Refused as error:
            refusals.update({job.id: str(error) for job in group})

    # Every application gets its turn, whatever happens to the others.
    for failure in await asyncio.gather(*map(kill_group, by_application.values()), return_exceptions=True):
        if failure:
            raise failure
    return refusals


def not_alone_while_waiting(task: Job) -> str:
    return f"This task can't be cancelled alone while it waits; kill {task.parent_id}, or the task once it runs."


class _Kill:
    """One application, or some of its tasks."""

    def __init__(self, site: YarnSite, app: Application, jobs: Sequence[Job]) -> None:
        self._site = site
        self._app = app
        self._jobs = jobs
        self._is_whole = jobs[0].parent_id is None
        self._request = site.tracker.request(app)
        self._folder = jobs[0].workdir
        self._journal = Journal()
        self._is_current = False

    async def run(self) -> Refusals:
        if self._app.is_final:
            return {}
        if self._request is None or self._app.state != "RUNNING" or self._app.user != self._site.user:
            return await self._kill_outright() if self._is_whole else self._refuse_waiting(self._jobs)
        await self._read_journal()
        if self._is_whole and not (self._folder or self._request.staged):
            # It has nowhere to save anything.
            return await self._kill_outright()
        if problem := await self._ask_master(self._request):
            return await self._stop_through_manager(problem)
        return await self._follow_master()

    async def _ask_master(self, request: JobTags) -> str | None:
        """Gives what went wrong."""
        names = ["all"] if self._is_whole else [str(job.task_id) for job in self._jobs]
        problem = "Its ApplicationMaster watches no folder for requests to stop"
        if self._folder and request.heeds_stops:
            try:
                await self._make_folders(self._folder, [f"{stops_folder(request.tag)}/{name}" for name in names])
                return None
            except (Refused, Unreachable) as error:
                problem = f"Its folder took no request to stop ({_clause(error)})"
        if request.listens:
            try:
                address = await self._site.masters.address(self._app.id)
                await gather_some(self._site.masters.stop(address, request.tag, name) for name in names)
                return None
            except (Refused, Unreachable) as error:
                problem = f"Its ApplicationMaster took no request to stop ({_clause(error)})"
        return problem

    async def _follow_master(self) -> Refusals:
        try:
            has_answered = await self._wait(self._has_answered, ANSWER_SECONDS)
        except NotConnected as error:
            raise Unreachable(f"it was asked to stop, but then: {error}") from None
        if not has_answered and not self._is_current:
            raise Unreachable(f"{self._app.id} was asked to stop, but its ApplicationMaster's node does not answer.")
        if not has_answered:
            return await self._stop_through_manager("Its ApplicationMaster has not seen the request to stop")
        # It ends whether or not anyone is watching.
        with suppress(Unreachable):
            await self._wait(self._has_ended, WAIT_SECONDS)
        return self._losses()

    async def _make_folders(self, folder: str, paths: Sequence[str]) -> None:
        if in_hdfs(folder):
            await gather_some(self._site.hdfs.make_folder(posixpath.join(hdfs_path(folder), path)) for path in paths)
        else:
            command = Command(["mkdir", "-p", "--", *paths], cwd=folder, scheduler=False)
            (await self._site.transport.run(command)).output("mkdir")

    async def _stop_through_manager(self, because: str) -> Refusals:
        assert self._request
        if self._is_whole and not self._request.staged and not in_hdfs(self._folder):
            # Its files are written in place.
            return await self._kill_outright()
        if not self._is_current:
            return self._refuse(f"{because}, and its node does not say where it runs.")
        running = [number for number in self._numbers() if self._journal.task(number).is_running]
        for number in running:
            for container, _ in self._journal.task(number).places:
                if problem := await self._signal(container):
                    return self._refuse(f"{because}, and {problem}.")
        await self._wait(lambda: not any(self._journal.task(number).is_running for number in running), WAIT_SECONDS)
        if not self._is_whole:
            return self._refuse_waiting([job for job in self._jobs if not self._task_of(job).places])
        if not self._app.is_final and any(self._journal.task(number).is_running for number in running):
            return self._refuse("It was told to stop and is still saving its files; kill it again once it has.")
        return await self._kill_outright()

    async def _signal(self, container: str) -> str | None:
        """Gives what went wrong."""
        manager = self._site.manager
        try:
            await manager.stop_container(container)
        except Rejected as error:
            # A container that has just ended is refused by name.
            if container not in str(error) or error.status in (401, 403, 404):
                return f"Hadoop {manager.version} would not signal its container ({_clause(error)})"
        return None

    async def _kill_outright(self) -> Refusals:
        await self._site.manager.change(self._app.id, "state", "KILLED")
        return {}

    async def _wait(self, is_done: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not (self._app.is_final or is_done()):
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(0.5)
            if found := await self._site.applications_by_id([self._app.id]):
                self._app = found[0]
            await self._read_journal()
        return True

    async def _read_journal(self) -> None:
        self._journal, self._is_current = await self._site.tracker.journal(self._app)
        self._folder = self._folder or self._journal.folder

    def _numbers(self) -> Sequence[int]:
        assert self._request
        if not self._is_whole:
            return [task_number(job) for job in self._jobs]
        return parse_tasks(self._request.tasks) if self._request.tasks else [ONLY_TASK]

    def _task_of(self, job: Job) -> TaskStatus:
        return self._journal.task(task_number(job))

    def _has_answered(self) -> bool:
        tasks = (self._journal.task(number) for number in self._numbers())
        return all(task.is_stopping or task.outcome is not None for task in tasks)

    def _has_ended(self) -> bool:
        return not self._is_whole and all(self._task_of(job).outcome is not None for job in self._jobs)

    def _losses(self) -> Refusals:
        refusals = {}
        for job in self._jobs:
            tasks = self._journal.tasks.values() if self._is_whole else [self._task_of(job)]
            if notes := [task.note for task in tasks if task.is_stopping and _NOT_SAVED in (task.note or "")]:
                refusals[job.id] = f"It was killed. {notes[0]}"
        return refusals

    def _refuse(self, reason: str) -> Refusals:
        remedy = f"`yarn application -kill {self._app.id}` ends the whole application at once, and saves nothing."
        return {job.id: f"Not killed. {reason} {remedy}" for job in self._jobs}

    def _refuse_waiting(self, jobs: Sequence[Job]) -> Refusals:
        return {job.id: not_alone_while_waiting(job) for job in jobs if self._task_of(job).outcome is None}


def _clause(error: Exception) -> str:
    return str(error).rstrip(".")
