"""The base of a scheduler that is driven by commands on a login host."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from qdeck_backends.batch import leftovers, scratch
from qdeck_backends.batch.actions import Action, has_waiting_part, run_actions
from qdeck_backends.batch.nodes import OnNode, Visit, run_first_that_arrives
from qdeck_backends.interface import JobMarks, Refusals
from qdeck_backends.interface.traces import Sign, Trace
from qdeck_backends.jobscript import FolderBackend
from qdeck_backends.jobscript.record_signs import record_or_log, signs_in_record
from qdeck_backends.transfer.searching import search_range
from qdeck_backends.transport.base import Command, Result, Terminal, Window
from qdeck_store.answers import Check, Leftover
from qdeck_store.config.loading import ClusterConfig
from qdeck_store.log_search import LogExcerpt, LogSearch
from qdeck_store.profile import Ability
from qdeck_store.records import Job, Node, Scratch
from qdeck_store.spec import ShellSpec

BATCH_ABILITIES = (
    Ability.SUBMIT,
    Ability.KILL,
    Ability.HOLD,
    Ability.CLEAR,
    Ability.REQUEUE,
    Ability.RESIZE,
    Ability.SHELL,
    Ability.ATTACH,
    Ability.STREAM,
    Ability.LOGS,
    Ability.FETCH,
    Ability.SCRATCH,
    Ability.EXPLAIN,
    Ability.USAGE,
    Ability.LIMITS,
    Ability.CATCH_UP,
    Ability.LEFTOVERS,
)


class BatchBackend(FolderBackend):
    """Runs the commands for actions, shells, scratch, leftovers and `doctor`. A subclass builds and parses them."""

    # The words that come before the job ids, for each action.
    kill_words: ClassVar[tuple[str, ...]]
    hold_words: ClassVar[tuple[str, ...]]
    release_words: ClassVar[tuple[str, ...]]
    clear_words: ClassVar[tuple[str, ...]]
    # Where a hold would be accepted for a job that has started, and do nothing: what to tell the user instead.
    too_late_to_hold: ClassVar[str | None] = None
    # Found in the last output of a shell that never got its slots.
    no_capacity: ClassVar[re.Pattern[bytes]]

    @abstractmethod
    def build_actions(self, words: Sequence[str], jobs: Sequence[Job]) -> list[Action]:
        """As few commands as will do, each starting with these words, that together name all the jobs."""

    @abstractmethod
    async def shell_command(self, spec: ShellSpec) -> Command:
        """Starts a shell in a new job."""

    @abstractmethod
    async def attach_command(self, job: Job) -> Command:
        """Starts a shell where a running job or task runs."""

    @abstractmethod
    async def ways_into_job(self, job: Job) -> list[Command]:
        """See `StreamsToJobs`."""

    @abstractmethod
    async def marks_of(self, job: Job) -> JobMarks: ...

    @abstractmethod
    async def ways_onto_node(self, visit: Visit, command: Command) -> list[Command]:
        """Commands for the login host that each run `command` on the node, best first. Raises Refused if none can."""

    @abstractmethod
    async def scheduler_checks(self) -> list[Check]:
        """For `doctor`: everything but scratch."""

    def hosts_of(self, job: Job) -> list[str]:
        """The nodes that a job's `hosts` stands for."""
        return [job.hosts] if job.hosts else []

    def nodes_to_measure(self, running: Sequence[Job], nodes: Sequence[Node]) -> list[str]:
        """The nodes whose scratch may be measured. A visit leaves a record, so a read-only cluster gets none."""
        return [] if self.config.read_only else self._hosts_of_all(running)

    async def nodes_to_search(self, finished: Sequence[Job], running: Sequence[Job]) -> list[str]:
        """The nodes where these finished jobs may have left something, likeliest first."""
        return [] if self.config.read_only else self._hosts_of_all(finished)

    async def listed_user(self) -> str | None:
        """Whose jobs the cluster lists. None means everyone's."""
        return None if self.config.users == "all" else (await self.transport.account()).user

    async def act(self, words: Sequence[str], jobs: Sequence[Job]) -> Refusals:
        return await run_actions(self.transport, self.build_actions(words, jobs))

    def trace_of(self, job: Job, *, has_record: bool) -> Trace | None:
        return record_or_log(job, has_record=has_record)

    def signs_in(self, data: bytes, jobs: Sequence[Job]) -> dict[str, Sign]:
        return signs_in_record(data, jobs)

    async def kill(self, jobs: Sequence[Job]) -> Refusals:
        return await self.act(self.kill_words, jobs)

    async def hold(self, jobs: Sequence[Job]) -> Refusals:
        refusals: Refusals = {}
        if self.too_late_to_hold:
            refusals = {job.id: self.too_late_to_hold for job in jobs if not has_waiting_part(job)}
        return refusals | await self.act(self.hold_words, [job for job in jobs if job.id not in refusals])

    async def release(self, jobs: Sequence[Job]) -> Refusals:
        return await self.act(self.release_words, jobs)

    async def clear(self, jobs: Sequence[Job]) -> Refusals:
        return await self.act(self.clear_words, jobs)

    async def open_shell(self, spec: ShellSpec, window: Window) -> Terminal:
        return await self.transport.open_terminal(await self.shell_command(spec), window)

    def lacked_capacity(self, status: int, output: bytes) -> bool:
        return status != 0 and bool(self.no_capacity.search(output))

    async def attach(self, job: Job, window: Window) -> Terminal:
        return await self.transport.open_terminal(await self.attach_command(job), window)

    async def search_log(self, location: str, search: LogSearch) -> LogExcerpt | None:
        return await search_range(self.transport, location, search)

    async def measure_scratch(self, running: Sequence[Job], nodes: Sequence[Node]) -> list[Scratch]:
        return await self.probe_scratch(self.config, running, nodes)

    async def probe_scratch(
        self, config: ClusterConfig, running: Sequence[Job], nodes: Sequence[Node]
    ) -> list[Scratch]:
        """Measures the paths in this config, which may be fewer than the cluster's."""
        names = [node.name for node in nodes]
        reachable = self.nodes_to_measure(running, nodes)
        on_node = self._on_node(running, is_needed=False)
        return await scratch.measure_scratch(self.transport, config, names, reachable, on_node)

    async def find_leftovers(self, finished: Sequence[Job], running: Sequence[Job]) -> list[Leftover]:
        names = await self.nodes_to_search(finished, running)
        on_node = self._on_node(running, finished, is_needed=True)
        return await leftovers.find_leftovers(self.transport, self.config, finished, names, on_node)

    async def remove_leftover(self, leftover: Leftover, running: Sequence[Job]) -> None:
        await leftovers.remove_leftover(self.transport, leftover, self._on_node(running, is_needed=True))

    async def checks(self) -> list[Check]:
        return await self.scheduler_checks() + await scratch.check_scratch(self.transport, self.config)

    def _hosts_of_all(self, jobs: Sequence[Job]) -> list[str]:
        return list(dict.fromkeys(host for job in jobs for host in self.hosts_of(job)))

    def _on_node(self, running: Sequence[Job], finished: Sequence[Job] = (), *, is_needed: bool) -> OnNode:
        running_on, finished_on = self._by_host(running), self._by_host(finished)

        async def on_node(node: str, command: Command) -> Result:
            visit = Visit(node, running_on.get(node, ()), finished_on.get(node, ()), is_needed)
            return await run_first_that_arrives(self.transport, await self.ways_onto_node(visit, command))

        return on_node

    def _by_host(self, jobs: Sequence[Job]) -> dict[str, list[Job]]:
        by_host: dict[str, list[Job]] = {}
        for job in jobs:
            for host in self.hosts_of(job):
                by_host.setdefault(host, []).append(job)
        return by_host
