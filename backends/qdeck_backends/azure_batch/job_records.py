"""Reading the records that tasks' scripts leave: in the job's folder, or else in the task's own."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from qdeck_backends.azure_batch import logs
from qdeck_backends.azure_batch.account import BatchAccount
from qdeck_backends.azure_batch.jobs import MAIN_TASK, NOT_SAVED, ON_WINDOWS, SAVES_OUTPUTS, traits
from qdeck_backends.azure_batch.share import NotInShare
from qdeck_backends.jobscript.record import MAX_RECORD_BYTES, RECORDS, record_name
from qdeck_backends.transport.concurrency import for_each
from qdeck_store.records import Job


async def read(account: BatchAccount, jobs: Sequence[Job]) -> dict[str, bytes]:
    records: dict[str, bytes] = {}
    by_folder: dict[tuple[str, str], list[Job]] = defaultdict(list)
    without_folder = []
    for job in jobs:
        if ON_WINDOWS in traits(job):
            records |= _from_batch(job)
        elif job.tag and job.workdir:
            by_folder[job.workdir, job.tag].append(job)
        elif job.tag and job.started_at is not None:
            without_folder.append(job)
    in_share: list[Job] = []

    async def look(place: tuple[str, str]) -> None:
        folder, tag = place
        with suppress(NotInShare):
            names = {each.name for each in await (await account.share()).entries(f"{folder}/{RECORDS}", start=tag)}
            in_share.extend(job for job in by_folder[place] if posixpath.basename(_name(job)) in names)

    async def read_from_share(job: Job) -> None:
        with suppress(NotInShare):
            share, path = await account.share(), f"{job.workdir}/{_name(job)}"
            data = b""
            async for piece in share.pieces(path):
                data = (data + piece)[-MAX_RECORD_BYTES:]
            records[job.id] = data

    async def read_from_task(job: Job) -> None:
        task = logs.TaskFile(job.parent_id or job.id, job.task_id or MAIN_TASK, f"wd/{_name(job)}")
        chunk = await logs.read_on_node(await account.service(), task, -MAX_RECORD_BYTES, MAX_RECORD_BYTES)
        if chunk is None and SAVES_OUTPUTS in traits(job) and job.state.is_final:
            chunk = await logs.read_saved(account, job.tag or "", task, -MAX_RECORD_BYTES, MAX_RECORD_BYTES)
        if chunk is not None:
            records[job.id] = chunk.data

    await for_each(by_folder, look)
    await for_each(in_share, read_from_share)
    await for_each(without_folder, read_from_task)
    for job in jobs:
        if job.reason and job.reason.startswith(NOT_SAVED):
            warning = f"warning Fetch its files while its node is there, since {job.reason}.\n"
            records[job.id] = records.get(job.id, b"") + warning.encode()
    return records


def _name(job: Job) -> str:
    return record_name(job.tag or "", None if job.task_id == MAIN_TASK else job.task_id)


def _from_batch(job: Job) -> dict[str, bytes]:
    """On Windows no script stands between Batch and the command, so Batch's own figures are the record."""
    figures = {"start": job.started_at, "exit": job.exit_code, "end": job.ended_at}
    text = "".join(f"{word} {int(value)}\n" for word, value in figures.items() if value is not None)
    return {job.id: text.encode()} if job.started_at is not None else {}
