"""How jobs ended: the manager's finished applications, and the records that qdeck's own jobs leave.

A job in a shared folder has its record there. Otherwise each container stores its own in HDFS as RECORD@CONTAINER when
it ends, and keeps a copy among its logs.
"""

import posixpath
from collections.abc import Sequence

from qdeck_backends.jobscript.record import MAX_RECORD_BYTES, RECORDS, record_name
from qdeck_backends.jobscript.record_files import read_record_files
from qdeck_backends.transport.concurrency import gather_some
from qdeck_backends.yarn.applications import FINAL, application_id
from qdeck_backends.yarn.hdfs import Hdfs, hdfs_path, in_hdfs
from qdeck_backends.yarn.jobs import applications_where, jobs_of, look
from qdeck_backends.yarn.log_reader import LogFile, LogReader, NoLog
from qdeck_backends.yarn.logs import places_of
from qdeck_backends.yarn.site import YarnSite
from qdeck_backends.yarn.tags import MPI_EXTRA
from qdeck_store.bad_records import as_recorded, is_unreadable
from qdeck_store.records import Job

CLOCK_SKEW = 3600


async def outcomes(site: YarnSite, jobs: Sequence[Job]) -> list[Job]:
    earliest = min((job.started_at or job.submitted_at or 0 for job in jobs), default=0)
    found = await look(site, jobs, _finished_since(earliest - CLOCK_SKEW))
    return [job for job in found if job.state.is_final]


async def ended_since(site: YarnSite, since: float) -> list[Job]:
    found = await jobs_of(site, await applications_where(site, _finished_since(since)))
    return [as_recorded(job) if is_unreadable(job) else job for job in found]


def _finished_since(since: float) -> dict[str, str]:
    return {"states": ",".join(FINAL), "finishedTimeBegin": str(max(1, int(since * 1000)))}


async def read_records(site: YarnSite, jobs: Sequence[Job]) -> dict[str, bytes]:
    shared = [job for job in jobs if job.workdir and not in_hdfs(job.workdir)]
    others = [job for job in jobs if not job.workdir or in_hdfs(job.workdir)]
    records = await read_record_files(site.transport, shared) if shared else {}
    records |= await _container_records(site, others)
    of_ranks = [job for job in jobs if job.extra == MPI_EXTRA and job.id in records]
    return records | {job.id: as_one_run(job, records[job.id]) for job in of_ranks}


async def _container_records(site: YarnSite, jobs: Sequence[Job]) -> dict[str, bytes]:
    stored = await _stored(site.hdfs, jobs)
    unsure = {job.id: application_id(job) for job in jobs if not _is_all_stored(job, stored[job.id])}
    apps = {app.id: app for app in await site.applications_by_id(set(unsure.values()))}

    async def read(job: Job) -> bytes:
        texts = {}
        for container, (path, size) in stored[job.id].items():
            texts[container] = await site.hdfs.read(path, max(0, size - MAX_RECORD_BYTES))
        if job.id in unsure and (app := apps.get(unsure[job.id])):
            for container, node in await places_of(site, app, job):
                if container not in texts:
                    texts[container] = await _logged(site.logs, container, node)
        return b"".join(texts.values())

    records = await gather_some(map(read, jobs))
    return {job.id: record for job, record in zip(jobs, records, strict=True) if record.strip()}


def as_one_run(job: Job, record: bytes) -> bytes:
    """An MPI job's record. Ranks die of each other's failures, so how the job ended is the master's word."""
    lines: dict[bytes, list[bytes]] = {}
    for line in record.split(b"\n"):
        word = line.partition(b" ")[0]
        lines.setdefault(b"outcome" if word in (b"exit", b"signal") else word, []).append(line)
    starts, ends = _times(lines.get(b"start", [])), _times(lines.get(b"end", []))
    result = [b"start %d" % min(starts)] if starts else []
    result += dict.fromkeys(lines.get(b"warning", []))
    if job.state.is_final and ends:
        if job.signal:
            result.append(b"signal %d" % job.signal)
        elif job.exit_code is not None:
            result.append(b"exit %d" % job.exit_code)
        else:
            result += lines.get(b"outcome", [])[:1]
        result.append(b"end %d" % max(ends))
    return b"".join(line + b"\n" for line in result)


def _times(lines: Sequence[bytes]) -> list[int]:
    values = [line.partition(b" ")[2] for line in lines]
    return [int(value) for value in values if value.isdigit() and len(value) < 12]


async def _stored(hdfs: Hdfs, jobs: Sequence[Job]) -> dict[str, dict[str, tuple[str, int]]]:
    """By job and then container, oldest first: the path and size of each record in HDFS."""
    by_name: dict[tuple[str | None, str], dict[str, tuple[str, int]]] = {}
    for workdir in {job.workdir for job in jobs if job.workdir and in_hdfs(job.workdir)}:
        folder = posixpath.join(hdfs_path(workdir), RECORDS)
        for status in sorted(await hdfs.listing_if_any(folder), key=lambda each: each.modified):
            name, _, container = status.name.rpartition("@")
            found = by_name.setdefault((workdir, posixpath.join(RECORDS, name)), {})
            found[container] = (posixpath.join(folder, status.name), status.size)
    return {job.id: by_name.get((job.workdir, record_name(job.tag or "", job.task_id)), {}) for job in jobs}


def _is_all_stored(job: Job, stored: dict[str, tuple[str, int]]) -> bool:
    return job.state.is_final and job.extra != MPI_EXTRA and len(stored) > (job.restarts or 0)


async def _logged(logs: LogReader, container: str, node: str) -> bytes:
    try:
        return (await logs.read(LogFile(container, node, "record"), -MAX_RECORD_BYTES, MAX_RECORD_BYTES)).data
    except NoLog:
        return b""
