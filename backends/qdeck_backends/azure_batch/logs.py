"""Reading tasks' output by ranges: from the node, or from the copy that outlives it."""

import json
from typing import NamedTuple

from qdeck_backends.azure_batch import wire
from qdeck_backends.azure_batch.account import BatchAccount
from qdeck_backends.azure_batch.jobs import MAIN_TASK, ON_WINDOWS, SAVES_OUTPUTS, traits
from qdeck_backends.azure_batch.outputs import NotSaved
from qdeck_backends.azure_batch.service import Declined, Service
from qdeck_backends.azure_batch.share import NotInShare
from qdeck_backends.interface import Stream
from qdeck_backends.transfer.storage import range_within
from qdeck_store.answers import LogChunk
from qdeck_store.errors import BadReply, QdeckError, Refused
from qdeck_store.records import Job

# In a job's folder: where each task keeps a copy of its output, since a node's disk goes with the node.
SAVED_LOGS = ".qdeck-logs"
# Batch's statuses when a task's file, its node or its job is no more, or not yet.
FILES_GONE = (404, 409, 410)


class TaskFile(NamedTuple):
    job: str
    task: str
    # From the task's own folder on its node.
    name: str


async def read_file(service: Service, path: str, offset: int, length: int) -> LogChunk:
    """Part of a file on a node. A negative offset counts from its end."""
    stated = (await service.request("HEAD", path)).headers.get("Content-Length", "")
    if not stated.isdecimal():
        raise BadReply("Azure Batch gave no size for the file.")
    size = int(stated)
    start, length = range_within(size, offset, length)
    if not length:
        return LogChunk(b"", start, size)
    reply = await service.request("GET", path, headers={"ocp-range": f"bytes={start}-{start + length - 1}"})
    return LogChunk(reply.body[:length], start, size)


def tasks_of_deleted(job: Job) -> list[Job]:
    """The one task that a job of qdeck's had, whose output may have been saved."""
    was_single = job.tag and sum((job.tasks or {}).values()) == 1
    return [job._replace(id=f"{job.id}/{MAIN_TASK}", parent_id=job.id, task_id=MAIN_TASK)] if was_single else []


def locate(task: Job, stream: Stream) -> str:
    if task.started_at is None and not task.state.is_final and not task.restarts:
        raise Refused(f"{task.id} has not started, so it has no output yet.")
    return json.dumps([task.parent_id, task.task_id, stream, task.workdir, task.tag, traits(task)])


async def read(account: BatchAccount, location: str, offset: int, length: int) -> LogChunk:
    """From the longer copy. The node's has only the latest run, and the share's ends early if the share filled up."""
    job, task, stream, folder, tag, flags = json.loads(location)
    file = TaskFile(job, task, f"{stream}.txt")
    chunk = await read_on_node(await account.service(), file, offset, length)
    if folder:
        try:
            share, path = await account.share(), f"{folder}/{SAVED_LOGS}/{job}/{task}.{stream}"
            if chunk is None or (await share.entry(path)).size > chunk.size:
                return await share.read(path, offset, length)
        except NotInShare:
            pass
        except QdeckError:
            # The node's copy needs no Storage key, but on Windows it is empty.
            if chunk is None or (ON_WINDOWS in flags and not chunk.size):
                raise
    if chunk is None and SAVES_OUTPUTS in flags:
        chunk = await read_saved(account, tag, file, offset, length)
    if chunk is None:
        raise Refused(f"Batch has no {stream} of {job}/{task}: the task has not run, or its node or job is gone.")
    return chunk


async def read_on_node(service: Service, file: TaskFile, offset: int, length: int) -> LogChunk | None:
    path = wire.path("jobs", file.job, "tasks", file.task, "files", *file.name.split("/"))
    try:
        return await read_file(service, path, offset, length)
    except Declined as refusal:
        if refusal.status not in FILES_GONE:
            raise
    return None


async def read_saved(account: BatchAccount, tag: str, file: TaskFile, offset: int, length: int) -> LogChunk | None:
    try:
        return await (await account.outputs()).read(tag, f"{file.task}/{file.name}", offset, length)
    except NotSaved:
        return None
