"""Listing jobs and their tasks with few requests."""

import asyncio
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from qdeck_backends.azure_batch import wire
from qdeck_backends.azure_batch.jobs import (
    ADDING_TIME,
    DELETED_CODES,
    JOB_FIELDS,
    OWN_TASK,
    RELAY,
    SHELL_HOLD,
    TASK_FIELDS,
    JobHeader,
    absent_tasks,
    gate_name,
    job_record,
    task_record,
)
from qdeck_backends.azure_batch.service import Declined, Service, together, understood
from qdeck_backends.azure_batch.wire import Json
from qdeck_store.bad_records import PARSING_ERRORS, unreadable
from qdeck_store.errors import BadReply
from qdeck_store.records import Job
from qdeck_store.states import State

# A change may show in listings a little after the time that it bears.
OVERLAP = 30
# Deleting or updating a task changes no state, so only a whole listing shows it.
WHOLE_LISTING_EVERY = 600
# How many jobs that look unchanged a poll asks for their tasks: of qdeck's, of other tools' that have unfinished tasks,
# and of those that have none. The rest take turns.
_TURNS = {"own": 20, "busy": 8, "quiet": 4}


@dataclass(slots=True)
class KnownJob:
    header: JobHeader
    tasks: dict[str, Json] = field(default_factory=dict)
    # Of the tasks that are listed.
    records: dict[str, Job] = field(default_factory=dict)
    asked_at: float | None = None
    whole_at: float = 0
    # By this machine's steady clock, since the service's is known only to the second and can seem to go back.
    last_turn: float = 0
    is_due: bool = False
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def is_busy(self) -> bool:
        return any(not task.state.is_final for task in self.records.values())

    @property
    def awaited(self) -> list[str]:
        """The predecessors that it still waits for."""
        names = self.header.notes.predecessors if self.header.state in ("active", "disabled") else []
        return [name for index, name in enumerate(names) if gate_name(index) not in self.tasks]

    @property
    def has_only_relays_left(self) -> bool:
        """A relay never runs after a failure, and would keep its job active for ever."""
        if not (self.header.notes.tag and self.header.sealed and self.header.state == "active") or self.is_busy:
            return False
        return any(name.startswith(RELAY) and task["state"].lower() == "active" for name, task in self.tasks.items())

    def answer(self, now: float) -> list[Job]:
        tasks = list(self.records.values())
        if awaited := self.awaited:
            reason = f"it waits for {', '.join(awaited)}"
            tasks = [task._replace(reason=reason) if task.state is State.PENDING else task for task in tasks]
        tasks += absent_tasks(self.header, self.tasks, overdue=now - (self.header.created or 0) > ADDING_TIME)
        return [job_record(self.header, tasks), *tasks]


class JobLister:
    """Asks only for the tasks that changed. Each answer is a job's own row followed by its tasks."""

    def __init__(self) -> None:
        self._known: dict[str, KnownJob] = {}
        self._listed_at: float | None = None

    async def current(self, service: Service) -> list[list[Job]]:
        """The live jobs, and those that ended since the last call."""
        started = service.now()
        found = await self._live(service)
        if self._listed_at is not None:
            found += await self._completed(service, self._listed_at - OVERLAP)
        # A job that is being deleted shows no tasks, which must not replace the outcomes that were recorded for them.
        headers, unread = _headers(found)
        headers = [each for each in headers if each.state != "deleting" or each.id in self._known]
        answers = await self._with_tasks(service, headers, self._waiting_their_turn(headers))
        self._listed_at = min(started, service.now())
        listed = {header.id for header in headers}
        self._known = {name: known for name, known in self._known.items() if name in listed}
        return answers + unread

    async def ended_since(self, service: Service, since: float) -> list[list[Job]]:
        headers, unread = _headers(await self._completed(service, since))
        return await self._with_tasks(service, headers) + unread

    async def header(self, service: Service, name: str) -> JobHeader | None:
        found = await service.find(wire.path("jobs", name), select=JOB_FIELDS)
        with understood():
            return JobHeader.of(found) if found else None

    async def named(self, service: Service, names: Iterable[str]) -> list[list[Job]]:
        """These jobs, live or not, leaving out deleted ones."""
        found = await together(service.find(wire.path("jobs", name), select=JOB_FIELDS) for name in names)
        headers, unread = _headers([job for job in found if job])
        return await self._with_tasks(service, headers) + unread

    async def tasks_of(self, service: Service, name: str) -> list[Job]:
        return [task for records in await self.named(service, [name]) for task in records[1:]]

    async def running_on(self, service: Service, pool: str) -> list[Job]:
        """The tasks that run on a pool at this moment."""
        headers, unread = _headers(await self._live(service))
        for (job,) in unread:
            raise BadReply(f"There is no telling where the job {job.id} runs. {job.reason}")
        headers = [each for each in headers if (each.pool or "").lower() == pool.lower()]
        tasks = [task for records in await self._with_tasks(service, headers) for task in records[1:]]
        return [task for task in tasks if task.native_state in ("running", "preparing")]

    def known_jobs(self) -> list[KnownJob]:
        return [known for known in self._known.values() if known.asked_at is not None]

    def ask_next_time(self, name: str) -> None:
        if name in self._known:
            self._known[name].is_due = True

    def forget(self, name: str) -> None:
        self._known.pop(name, None)

    def _waiting_their_turn(self, headers: list[JobHeader]) -> set[str]:
        """Batch lists tasks job by job, so an account with hundreds of jobs would take as many requests."""
        groups: dict[str, list[KnownJob]] = {kind: [] for kind in _TURNS}
        for header in headers:
            known = self._known.get(header.id)
            if known and known.header == header and known.asked_at is not None and not known.is_due:
                if known.is_busy:
                    groups["own" if header.notes.tag else "busy"].append(known)
                elif not header.is_over:
                    groups["quiet"].append(known)
        by_age = {kind: sorted(group, key=lambda known: known.last_turn) for kind, group in groups.items()}
        return {known.header.id for kind, group in by_age.items() for known in group[_TURNS[kind] :]}

    async def _live(self, service: Service) -> list[Json]:
        return await service.list_all("/jobs", select=JOB_FIELDS, filter="state ne 'completed'")

    async def _completed(self, service: Service, since: float) -> list[Json]:
        ended = f"state eq 'completed' and {wire.changed_since(since)}"
        return await service.list_all("/jobs", select=JOB_FIELDS, filter=ended)

    async def _with_tasks(
        self, service: Service, headers: list[JobHeader], unasked: Collection[str] = ()
    ) -> list[list[Job]]:
        with understood():
            return await together(self._update(service, header, header.id not in unasked) for header in headers)

    async def _update(self, service: Service, header: JobHeader, has_turn: bool) -> list[Job]:
        known = self._known.get(header.id)
        if known is None or known.header.created != header.created:
            known = self._known[header.id] = KnownJob(header)
        async with known.lock:
            is_settled = header.is_over and header == known.header and not known.is_busy
            if known.asked_at is None or (has_turn and not is_settled):
                await self._ask(service, known, header)
            return known.answer(service.now())

    async def _ask(self, service: Service, known: KnownJob, header: JobHeader) -> None:
        is_own = bool(header.notes.tag)
        started, query = service.now(), {"select": TASK_FIELDS if is_own else f"{TASK_FIELDS},commandLine,dependsOn"}
        if known.asked_at is not None and started - known.whole_at < WHOLE_LISTING_EVERY:
            query["filter"] = wire.changed_since(known.asked_at - OVERLAP)
        try:
            listed = await service.list_all(wire.path("jobs", header.id, "tasks"), **query)
        except Declined as refusal:
            if refusal.code not in DELETED_CODES:
                raise
            listed = list(known.tasks.values())
        tasks = (known.tasks if "filter" in query else {}) | {task["id"]: task for task in listed}
        before = known.tasks if header == known.header else {}
        known.records = {
            name: known.records[name] if before.get(name) == task else _task_or_its_name(header, task)
            for name, task in tasks.items()
            if not (is_own and name.startswith(OWN_TASK))
        }
        known.header, known.tasks, known.asked_at, known.is_due = header, tasks, started, False
        known.last_turn = time.monotonic()
        if "filter" not in query:
            known.whole_at = started


def _headers(found: list[Json]) -> tuple[list[JobHeader], list[list[Job]]]:
    """Also gives an answer for each job that can't be read."""
    headers, unread = [], []
    with understood():
        # A job that ended between two requests is in both replies, and the later one counts.
        by_id = {job["id"]: job for job in found}
    for name, job in by_id.items():
        try:
            headers += [] if SHELL_HOLD in wire.metadata(job) else [JobHeader.of(job)]
        except PARSING_ERRORS as error:
            unread.append([unreadable(name, repr(error))])
    return headers, unread


def _task_or_its_name(header: JobHeader, task: Json) -> Job:
    try:
        return task_record(header, task)
    except PARSING_ERRORS as error:
        named = task_record(header, {"id": task["id"], "state": ""})
        return unreadable(named.id, repr(error), named.parent_id, named.task_id)._replace(instance=named.instance)
