"""The YARN backend: actions and answers, on top of listing and submitting."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from qdeck_backends.interface import Refusals, Stream
from qdeck_backends.transport.base import Report
from qdeck_backends.yarn import waiting
from qdeck_backends.yarn.applications import Application
from qdeck_backends.yarn.hdfs import hdfs_path, in_hdfs
from qdeck_backends.yarn.journal import ONLY_TASK, Task
from qdeck_backends.yarn.logs import LogFile, NoLog
from qdeck_backends.yarn.manager import API
from qdeck_backends.yarn.replies import expecting, items
from qdeck_backends.yarn.submit import Submitting
from qdeck_backends.yarn.web import Rejected, read_json
from qdeck_store.answers import Check, Explanation, LogChunk, Usage
from qdeck_store.errors import QdeckError, Refused
from qdeck_store.profile import Operation
from qdeck_store.records import Job, Node
from qdeck_store.states import State

MOST_AT_ONCE = 8
COPY_BACK_SECONDS = 45
# Usage is summed over a job's containers, at one request each.
MOST_MEASURED = 64


class YarnBackend(Submitting):
    async def kill(self, jobs: Sequence[Job]) -> Refusals:
        turns, refusals = asyncio.Semaphore(MOST_AT_ONCE), {}
        whole = {job.id for job in jobs}

        async def kill_one(job: Job) -> None:
            try:
                async with turns:
                    await (self._kill_task(job) if job.parent_id else self._kill_whole(job))
            except Refused as error:
                refusals[job.id] = str(error)

        results = await asyncio.gather(
            *(kill_one(job) for job in jobs if job.parent_id not in whole), return_exceptions=True
        )
        if failure := next(filter(None, results), None):
            raise failure
        return refusals

    async def operate(self, operation: Operation, target: Job | Node | str, values: Mapping[str, Any]) -> str:
        assert isinstance(target, Job)
        if target.parent_id:
            raise Refused(f"YARN does that only to a whole application; name {target.parent_id}.")
        if operation.name == "move":
            queue = self.native_queue(values["queue"])
            try:
                await self._put(target.id, "queue", queue)
            except Rejected as error:
                # Hadoop 3.4 keeps the scheduler's reason for its own log.
                known = self.pool_name(queue) in self.profile.queues
                why = error if known else f"the open queues are {', '.join(self.profile.queues)}."
                raise Refused(f"{target.id} can't move to {values['queue']}: {why}") from None
            now = self.pool_name((await self._application(target)).queue)
            if now != self.pool_name(queue):
                raise Refused(f"{target.id} is still in queue {now}.")
            return f"{target.id} is now in queue {now}."
        before = (await self._application(target)).priority
        await self._put(target.id, "priority", values["priority"])
        priority = (await self._application(target)).priority
        if priority == values["priority"]:
            return f"{target.id} now has priority {priority}."
        if priority == before:
            raise Refused(f"{target.id} keeps priority {priority}; yarn.cluster.max-application-priority caps it.")
        return f"{target.id} now has priority {priority}, the cluster's highest."

    async def locate_log(self, job: Job, stream: Stream) -> str:
        app = await self._application(job)
        if not app.master:
            raise Refused(f"{job.id} has not started, so it has no log.")
        if not (request := self.tracker.request(app)):
            return str(await self._masters_log(*app.master, stream))
        if request.tasks and not job.parent_id:
            first = re.split("[,-]", request.tasks)[0]
            raise Refused(f"Each task has its own log; name one, like {job.id}.{first}.")
        task = await self._task(app, job)
        if not task.places and not app.is_final:
            raise Refused(f"{job.id} has not started, so it has no log.")
        # Ranks write through mpiexec, beside the master; so does a master that couldn't start.
        return str(LogFile(*(task.places[0] if task.places and not request.mpi else app.master), stream))

    async def read_log(self, location: str, offset: int, length: int) -> LogChunk:
        file = LogFile.parse(location)
        try:
            return await self.logs.read(file, offset, length)
        except NoLog:
            # A container that is just starting has no files yet.
            if offset <= 0 and await self._is_known(file):
                return LogChunk(b"", 0, 0)
            raise

    async def fetch(self, job: Job, patterns: Sequence[str], into: Path, report: Report) -> list[str]:
        if not job.workdir:
            raise Refused(f"{job.id} has no folder that qdeck knows of; results need webhdfs or a workdir.")
        if in_hdfs(job.workdir):
            return await self.hdfs.fetch(hdfs_path(job.workdir), patterns, into, report)
        return await self.transport.download(job.workdir, patterns, into, report)

    async def explain(self, job: Job) -> Explanation:
        capacity = await self.capacity()
        return waiting.explain(await self._application(job), job, capacity.nodes, capacity.pools)

    async def usage(self, job: Job) -> Usage:
        """As container.sh measures it. Of other applications, YARN knows only what they were given."""
        app = await self._application(job)
        places = (await self._task(app, job)).places if self.tracker.request(app) and not job.tasks else ()
        if not 0 < len(places) <= MOST_MEASURED:
            return Usage()
        try:
            rows = [(await self.logs.read(LogFile(*place, "usage"), 0, 100)).data.split() for place in places]
            return Usage(sum(int(cpu) for cpu, _ in rows) / 1000, sum(int(peak) for _, peak in rows))
        except (NoLog, ValueError):
            return Usage()

    async def checks(self) -> list[Check]:
        steps = [("ResourceManager", self._check_manager, "Check url, and host if only it can reach the manager.")]
        steps += [("NodeManagers", self._check_node, "Logs and tasks come from the nodes; set host to tunnel there.")]
        if self.settings.namenodes:
            steps += [("HDFS", self._check_hdfs, "Check webhdfs, and that you have a home folder in HDFS.")]
        found = []
        for name, check, remedy in steps:
            try:
                found.append(Check(name, True, await check()))
            except QdeckError as error:
                found.append(Check(name, False, str(error), remedy))
        return found

    async def _check_manager(self) -> str:
        return f"{(await self.manager.find_active()).authority} is active, with Hadoop {self.manager.version}."

    async def _check_node(self) -> str:
        reply = await self.manager.call("GET", f"{API}/nodes", states="RUNNING")
        with expecting("list of nodes"):
            nodes = [str(node["nodeHTTPAddress"]) for node in items(reply["nodes"], "node")]
        if not nodes:
            raise Refused("No node is running.")
        async with self.web.open("GET", self.logs.node_url(nodes[0]) / "info") as response:
            await read_json(response)
        return f"{len(nodes)} are running, and {nodes[0]} answers."

    async def _check_hdfs(self) -> str:
        home = await self.hdfs.home()
        await self.hdfs.status(home)
        return f"Your home folder is {await self.file_system()}{home}."

    async def _put(self, app_id: str, key: str, value: object) -> None:
        await self.manager.call("PUT", self.manager.path_of(app_id, key), {key: value})

    async def _kill_whole(self, job: Job) -> None:
        if job.tag and job.state is State.RUNNING:
            with suppress(QdeckError, TimeoutError):
                async with asyncio.timeout(COPY_BACK_SECONDS):
                    await self._let_copy_back(job)
        await self._put(job.id, "state", "KILLED")

    async def _let_copy_back(self, job: Job) -> None:
        """Stop a staged job's tasks and wait for them: YARN's own kill gives them a quarter of a second."""
        app = await self._application(job)
        if not ((request := self.tracker.request(app)) and request.staged):
            return
        tasks = (await self.tracker.journal(app)).tasks
        running = [number for number, task in tasks.items() if task.places and task.outcome is None]
        for number in running:
            with suppress(Rejected):  # It has just ended.
                await self._terminate(tasks[number])
        while not app.is_final and any(tasks[number].outcome is None for number in running):
            await asyncio.sleep(1)
            app = await self._application(job)
            tasks = (await self.tracker.journal(app)).tasks

    async def _kill_task(self, job: Job) -> None:
        task = await self._task(await self._application(job), job)
        if task.outcome is None and not task.places:
            raise Refused(f"YARN can't cancel one waiting task; kill {job.parent_id}, or the task once it runs.")
        if task.outcome is None:
            await self._terminate(task)

    async def _terminate(self, task: Task) -> None:
        await self.manager.call("POST", f"{API}/containers/{task.places[0][0]}/signal/GRACEFUL_SHUTDOWN")

    async def _application(self, job: Job) -> Application:
        if apps := await self.applications_by_id([job.parent_id or job.id]):
            return apps[0]
        raise Refused(f"The ResourceManager no longer knows {job.parent_id or job.id}.")

    async def _task(self, app: Application, job: Job) -> Task:
        return (await self.tracker.journal(app)).tasks.get(int(job.task_id or ONLY_TASK), Task())

    async def _masters_log(self, container: str, node: str, stream: Stream) -> LogFile:
        """Frameworks choose their own names, such as AppMaster.stdout."""
        names = await self.logs.names(container, node)
        return LogFile(container, node, min((name for name in names if name.endswith(stream)), key=len, default=stream))

    async def _is_known(self, file: LogFile) -> bool:
        try:
            async with self.web.open("GET", self.logs.node_url(file.node) / "containers" / file.container):
                return True
        except Rejected:
            return False
