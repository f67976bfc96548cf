"""Fetching the working folders of tasks that have no folder in the share: from their nodes, or from Blob Storage."""

import functools
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from qdeck_backends.azure_batch import wire
from qdeck_backends.azure_batch.account import BatchAccount
from qdeck_backends.azure_batch.downloads import Source, download
from qdeck_backends.azure_batch.jobs import MAIN_TASK, SAVES_OUTPUTS, traits
from qdeck_backends.azure_batch.logs import FILES_GONE
from qdeck_backends.azure_batch.service import Declined, Service, understood
from qdeck_backends.transfer.patterns import Pattern
from qdeck_backends.transfer.storage import SomeMissing, is_qdecks
from qdeck_backends.transport.base import Report
from qdeck_backends.transport.concurrency import for_each
from qdeck_store.errors import BadReply, QdeckError, Refused
from qdeck_store.records import Job
from qdeck_store.text.units import MIB

# Each piece must arrive within the cluster's timeout.
_PIECE = MIB
_WHY_GONE = {
    "NodeNotFound": "its node is gone",
    "PoolNotFound": "its node is gone",
    "JobNotFound": "the job was deleted from Batch",
    "TaskFilesCleanedup": "Batch has removed them from its node",
}


class _Gone(Refused):
    """A task's files no longer exist anywhere."""


async def fetch(
    account: BatchAccount, job: Job, tasks: Sequence[Job], patterns: Sequence[str], into: Path, report: Report
) -> list[str]:
    files, missing, started = await _find(account, job, tasks, patterns)
    if not started:
        raise Refused(f"{job.id} has no files to fetch: Batch has no task of it that runs or has run to its end.")
    if len(missing) == started:
        raise Refused(missing[min(missing)])
    missing |= await download(files, into, report)
    if missing:
        raise SomeMissing({name: why.rstrip(".") for name, why in missing.items()})
    return sorted(files)


async def sizes(account: BatchAccount, job: Job, tasks: Sequence[Job]) -> dict[str, int]:
    """Of all that a fetch would bring. Raises if there may be files that can't be listed now."""
    files, _, _ = await _find(account, job, tasks, (), strict=True)
    return {name: file.size for name, file in files.items()}


async def _find(
    account: BatchAccount, job: Job, tasks: Sequence[Job], patterns: Sequence[str], *, strict: bool = False
) -> tuple[dict[str, Source], dict[str, str], int]:
    """The files, why some tasks have none, and how many tasks have started. Several tasks get a folder each."""
    started = [task for task in tasks if task.started_at is not None]
    if not tasks:
        tasks = started = await _saved_tasks(account, job)
    is_alone = job.parent_id or (len(tasks) == 1 and (tasks[0].task_id == MAIN_TASK or not job.tag))
    wanted = [Pattern(each) for each in patterns]
    files: dict[str, Source] = {}
    missing: dict[str, str] = {}

    async def look(task: Job) -> None:
        prefix = "" if is_alone else f"{task.task_id}/"
        try:
            found = await _files_of(account, task)
        except Refused as error:
            if strict and not isinstance(error, _Gone):
                raise
            missing[prefix] = str(error)
            return
        files.update({prefix + name: file for name, file in found.items() if _is_wanted(prefix, name, wanted)})

    await for_each(started, look)
    return files, missing, len(started)


async def _saved_tasks(account: BatchAccount, job: Job) -> list[Job]:
    """Of a job that Batch has deleted."""
    if not job.tag or SAVES_OUTPUTS not in traits(job):
        return []
    names = {name.partition("/")[0] for name in await (await account.outputs()).sizes(job.tag, "")}
    return [job._replace(id=f"{job.id}/{name}", parent_id=job.id, task_id=name) for name in sorted(names)]


def _is_wanted(prefix: str, name: str, patterns: Sequence[Pattern]) -> bool:
    matching = [each for each in patterns if each.matches(name) or each.matches(prefix + name)]
    if any(map(is_qdecks, name.split("/"))):
        return any(is_qdecks(part) for each in matching for part in each.parts)
    return bool(matching) or not patterns


async def _files_of(account: BatchAccount, task: Job) -> dict[str, Source]:
    try:
        files = await _on_node(await account.service(), task)
    except Declined as refusal:
        if refusal.status not in FILES_GONE:
            raise
        gone = _WHY_GONE.get(refusal.code, f"Batch can't read them on its node ({refusal.code})")
        problem = f"The files of {task.id} can't be fetched: {gone}"
        try:
            files = await _saved(account, task)
        except QdeckError as error:
            raise Refused(f"{problem}, and their copy can't be read. {error}") from None
        if not files:
            raise _Gone(f"{problem}, and no copy was saved.") from None
    files = {name.removeprefix("wd/"): file for name, file in files.items() if name.startswith("wd/")}
    if any({"", ".."} & set(name.split("/")) for name in files):
        raise BadReply("Azure listed a name that leads out of the task's folder.")
    return files


async def _on_node(service: Service, task: Job) -> dict[str, Source]:
    folder = wire.path("jobs", task.parent_id or "", "tasks", task.task_id or "", "files")
    files = {}
    with understood():
        for entry in await service.list_all(folder, recursive="true"):
            if not entry.get("isDirectory"):
                # Only Windows starts a name so. On Linux a backslash is part of a name.
                name = entry["name"].replace("\\", "/") if entry["name"].startswith("wd\\") else entry["name"]
                size = int(entry["properties"]["contentLength"])
                path = folder + wire.path(*name.split("/"))
                files[name] = Source(size, functools.partial(_node_pieces, service, path, size))
    return files


async def _node_pieces(service: Service, path: str, size: int) -> AsyncIterator[bytes]:
    for start in range(0, size, _PIECE):
        length = min(_PIECE, size - start)
        reply = await service.request("GET", path, headers={"ocp-range": f"bytes={start}-{start + length - 1}"})
        if len(reply.body) != length:
            raise Refused("it changed while it was being fetched")
        yield reply.body


async def _saved(account: BatchAccount, task: Job) -> dict[str, Source]:
    if not task.tag or SAVES_OUTPUTS not in traits(task):
        return {}
    outputs = await account.outputs()
    sizes = await outputs.sizes(task.tag, f"{task.task_id}/")
    return {
        name: Source(size, functools.partial(outputs.pieces, task.tag, f"{task.task_id}/{name}"))
        for name, size in sizes.items()
    }
