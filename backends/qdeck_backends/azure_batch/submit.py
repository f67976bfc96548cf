"""Making a job and adding its tasks. Ids are chosen here, so every step can safely be sent again."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from qdeck_backends.azure_batch import dependencies, jobs, wire
from qdeck_backends.azure_batch.account import BatchAccount
from qdeck_backends.azure_batch.deleting import delete_job
from qdeck_backends.azure_batch.dependencies import Gates
from qdeck_backends.azure_batch.jobs import ABSENT, MAIN_TASK, JobHeader, Notes, task_names
from qdeck_backends.azure_batch.lister import JobLister
from qdeck_backends.azure_batch.plan import Requests
from qdeck_backends.azure_batch.service import ATTEMPTS, Declined, Service, pause_before, together, understood
from qdeck_backends.transport.base import batches
from qdeck_backends.transport.concurrency import for_each
from qdeck_store.errors import NotConnected, OutcomeUnknown, QdeckError, Refused, Unreachable
from qdeck_store.jobfile.task_ranges import format_tasks
from qdeck_store.records import Job

TASKS_PER_REQUEST = 100
_MAX_REQUEST_BYTES = 900_000
_ENDS_WITH_TASKS: wire.Json = {"onAllTasksComplete": "terminatejob"}
_TAKES_TASKS = ("active", "enabling", "disabled", "disabling")


class Receipt(NamedTuple):
    """What a later daemon needs to finish a submit. It is stored, so it holds nothing of the job's environment."""

    job_id: str
    # What all the tasks share. The receipts of the first release are only the job's id.
    task: wire.Json | None = None
    hold: bool = False
    rows: dict[str, str] | None = None

    def to_text(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def of(cls, text: str) -> "Receipt":
        return cls(text) if wire.ID.fullmatch(text) else cls(**json.loads(text))


async def send(account: BatchAccount, gates: Gates, requests: Requests, hold: bool) -> list[Job]:
    """Raises Refused or NotConnected only if there is no job."""
    service, name = await account.service(), requests.job["id"]
    path, names = wire.path("jobs", name), task_names(requests.notes.array)
    requests = await _signed(account, requests)
    await _create(service, requests, path)
    with _unfinished(account, name):
        if hold:
            await _hold(service, path)
        rejected = await _add_all(service, requests, names)
        if len(rejected) < len(names):
            await gates.add_relays(name, requests.notes)
            ending = await _seal(service, requests, rejected)
            state = {"state": "disabled" if hold else "active", "creationTime": wire.format_time(service.now())}
            return _as_sent(
                JobHeader.of(requests.job | ending | state), requests, [n for n in names if n not in rejected]
            )
        await delete_job(service, name)
    which = "the job's task" if names == [MAIN_TASK] else "every task"
    raise Refused(f"Azure Batch rejected {which}: {rejected[names[0]]}.")


async def find(
    account: BatchAccount, gates: Gates, job_lister: JobLister, tag: str, receipt: Receipt, *, read_only: bool
) -> list[Job]:
    """The job's records, once whatever its submit left undone has been done."""
    service, name = await account.service(), receipt.job_id
    path = wire.path("jobs", name)
    found = await service.find(path, select=f"{jobs.JOB_FIELDS},previousState")
    if found is None:
        return []
    with understood():
        header = JobHeader.of(found)
    if header.notes.tag != tag:
        return []
    if header.state in _TAKES_TASKS and not header.sealed:
        with _unfinished(account, name):
            if read_only:
                raise Refused("The cluster is read-only.")
            tasks = await job_lister.tasks_of(service, name)
            missing = [task.task_id or "" for task in tasks if task.native_state == ABSENT]
            # A job that has changed state was held, and is active only because the user released it.
            if receipt.hold and header.state == "active" and not found.get("previousState"):
                await _hold(service, path)
            if receipt.task or not missing:
                unsigned = Requests({"id": name}, receipt.task or {}, header.notes, None, rows=receipt.rows or {})
                requests = await _signed(account, unsigned)
                rejected = await _add_all(service, requests, missing)
                await gates.add_relays(name, header.notes)
                await _seal(service, requests, rejected)
    return [job for records in await job_lister.named(service, [name]) for job in records]


@contextmanager
def _unfinished(account: BatchAccount, name: str) -> Iterator[None]:
    """Around the steps that follow the making of the job."""
    try:
        yield
    except QdeckError as error:
        raise OutcomeUnknown(
            f"{account.settings.cluster}:{name} was made, but may not have all its tasks yet "
            f"({str(error).rstrip('.')}). The daemon adds the rest as soon as it can, so don't submit it again."
        ) from None


async def _signed(account: BatchAccount, requests: Requests) -> Requests:
    if not requests.notes.saves_outputs:
        return requests
    return replace(requests, container_url=(await account.outputs()).writable_url(requests.notes.tag or ""))


async def _hold(service: Service, path: str) -> None:
    await service.request("POST", f"{path}/disable", {"disableTasks": "requeue"}, repeatable=True)


async def _seal(service: Service, requests: Requests, rejected: dict[str, str]) -> wire.Json:
    """Has the job end with its last task. An empty job counts as complete, so this comes last. Gives the change."""

    async def cancel(task: str) -> None:
        path = wire.path("jobs", requests.job["id"], "tasks", task, "terminate")
        try:
            await service.request("POST", path, repeatable=True)
        except Declined as refusal:
            if refusal.code != "TaskCompleted":
                raise

    await for_each(dependencies.stranded(requests.notes, rejected), cancel)
    change = _ENDS_WITH_TASKS | {"metadata": requests.notes._replace(rejected=_by_reason(rejected)).entry()}
    await service.request("PATCH", wire.path("jobs", requests.job["id"]), change, repeatable=True)
    return change


def _as_sent(header: JobHeader, requests: Requests, added: list[str]) -> list[Job]:
    tasks = {name: jobs.task_record(header, {"id": name, "state": "active", **requests.task}) for name in added}
    everything = [*tasks.values(), *jobs.absent_tasks(header, tasks, overdue=False)]
    return [jobs.job_record(header, everything), *everything]


async def _create(service: Service, requests: Requests, path: str) -> None:
    try:
        await service.request("POST", "/jobs", requests.job, repeatable=True)
    except Declined as refusal:
        # After a lost reply, the second try finds the job that the first one made.
        if refusal.code != "JobExists":
            raise
        try:
            existing = await service.get(path, select="metadata")
        except (Refused, NotConnected) as error:
            raise Unreachable(str(error)) from None
        if Notes.of(existing).tag != requests.notes.tag:
            raise


async def _add_all(service: Service, requests: Requests, names: list[str]) -> dict[str, str]:
    """Gives the reason for each task that Batch would not take."""
    if not names:
        return {}
    largest = max(reversed(names), key=lambda name: len(requests.rows.get(name, "")))
    task_bytes = len(ascii(requests.task_named(largest))) * 2 + 400
    size = max(1, min(TASKS_PER_REQUEST, _MAX_REQUEST_BYTES // task_bytes))
    groups = await together(_add(service, requests, batch) for batch in batches(names, size))
    return {name: why for group in groups for name, why in group.items()}


async def _add(service: Service, requests: Requests, names: list[str]) -> dict[str, str]:
    path = wire.path("jobs", requests.job["id"], "addtaskcollection")
    rejected: dict[str, str] = {}
    for attempt in range(ATTEMPTS):
        await asyncio.sleep(pause_before(attempt))
        try:
            body = {"value": [requests.task_named(name) for name in names]}
            reply = await service.request("POST", path, body, repeatable=True)
        except Declined as refusal:
            if refusal.code in (*jobs.ENDED_CODES, *jobs.DELETED_CODES):
                raise
            return rejected | dict.fromkeys(names, refusal.cause)
        again: dict[str, str] = {}
        with understood():
            results = {result["taskId"]: result for result in reply.json()["value"]}
            for name in names:
                status, error = results[name]["status"].lower(), results[name].get("error", {})
                if status != "success" and error.get("code") != "TaskExists":
                    (again if status == "servererror" else rejected)[name] = wire.describe(error)
        if not (names := list(again)):
            return rejected
    raise Unreachable(f"Azure Batch failed: {again[names[0]]}.")


def _by_reason(rejected: dict[str, str]) -> tuple[tuple[str, str], ...]:
    if MAIN_TASK in rejected:
        return ((rejected[MAIN_TASK], ""),)
    tasks = defaultdict(list)
    for name, why in rejected.items():
        tasks[why].append(int(name))
    return tuple((why, format_tasks(numbers)) for why, numbers in tasks.items())
