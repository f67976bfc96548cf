"""Bringing a job's results to this machine."""

import asyncio
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from qdeck_backends.interface import Fetches, HasFolders
from qdeck_backends.transfer.exclusions import cache_or_environment, folders_with_markers, may_hold_work
from qdeck_backends.transfer.fetching import Fetch, Past
from qdeck_backends.transfer.sending import stored_hashes
from qdeck_backends.transfer.storage import NoFolder, is_qdecks
from qdeck_backends.transport.base import Report
from qdeck_daemon.actions.folders import is_on_host, lock_of, on_this_machine, remember_copies
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_store.answers import Fetched, FetchRequest
from qdeck_store.db.manifests import copies_around, copies_in, has_later_job, manifest_of, taken_over_at
from qdeck_store.db.parts import in_scheduler, parts_elsewhere
from qdeck_store.db.snapshots import results_of, snapshot_of
from qdeck_store.errors import Refused
from qdeck_store.manifests import Copy, Manifest
from qdeck_store.profile import Ability
from qdeck_store.records import Job
from qdeck_store.text.safe import storable

T = TypeVar("T")

# The scheduler's clock and the file server's may differ a little.
_CLOCK_MARGIN = 1


async def fetch(link: ClusterLink, job: Job, request: FetchRequest, report: Report) -> Fetched:
    await link.require(Ability.FETCH, HasFolders | Fetches)
    # The daemon may be bringing the same files by itself.
    async with lock_of(link.name, f"fetching {key_of(job)} {request.into}"):
        fetched = await _fetch(link, job, request, report)
        for part in parts_elsewhere(link.reader, job):
            name = f"retry-{re.sub(r'[^A-Za-z0-9_.-]', '-', part.id)}"
            inside = replace(request, into=str(Path(request.into, name)))
            with suppress(NoFolder):
                fetched = _together(fetched, await _fetch(link, part, inside, report), name)
        return fetched


def _together(first: Fetched, other: Fetched, subfolder: str) -> Fetched:
    def moved(by_name: Mapping[str, T]) -> dict[str, T]:
        return {f"{subfolder}/{name}": value for name, value in by_name.items()}

    return Fetched(
        names=[*first.names, *moved(dict.fromkeys(other.names))],
        kept=[*first.kept, *moved(dict.fromkeys(other.kept))],
        failed=first.failed | moved(other.failed),
        skipped=first.skipped | moved(other.skipped),
        inputs=first.inputs + other.inputs,
        others=first.others + other.others,
        withheld=first.withheld | moved(other.withheld),
    )


def key_of(job: Job) -> str:
    """Tells the fetches of this job, or of its array, from those of others."""
    return job.tag or f"job {job.parent_uid or job.uid}"


async def folder_of(link: ClusterLink, job: Job) -> str | None:
    """A script that runs in a subfolder of its project has the whole project for its folder."""
    backend = link.backend
    folder = (await backend.folders_of([job])).get(job.id) if isinstance(backend, HasFolders) else None
    snapshot = snapshot_of(link.reader, job.tag)
    return snapshot.folder if folder and snapshot and Path(folder).is_relative_to(snapshot.folder) else folder


async def require_folder(link: ClusterLink, job: Job) -> str:
    if not (folder := await folder_of(link, job)):
        raise Refused(f"{job.ref} has no folder that qdeck can open; `qdeck fetch` may still bring its files.")
    return folder


async def unfetched_files(link: ClusterLink, folder: str) -> list[str]:
    """Those that were neither uploaded nor fetched as they are now, and are worth having. Raises NoFolder."""
    assert isinstance(link.backend, HasFolders)
    storage, copies = await link.backend.storage(folder), copies_around(link.reader, link.name, folder)
    contents = await storage.contents(["."])
    environments = folders_with_markers(contents.files)

    def is_disposable(name: str) -> bool:
        return (found := cache_or_environment(name, environments)) is not None and not may_hold_work(found)

    files = {
        name: file
        for name, file in contents.files.items()
        if (file.size or not name.endswith((".out", ".err")))
        and not (any(map(is_qdecks, name.split("/"))) or is_disposable(name))
    }
    hashes = await stored_hashes(storage, files, copies, {})

    def is_saved(name: str) -> bool:
        return any(copy.hash == hashes.get(name) and still_counts(copy) for copy in copies.get(name, ()))

    unsaved = await asyncio.to_thread(lambda: [name for name in files if not is_saved(name)])
    return sorted([*unsaved, *contents.unreadable])


def still_counts(copy: Copy) -> bool:
    """Once a fetched result has gone from this machine, the cluster's may be the only one."""
    return copy.is_upload or os.path.exists(copy.local_path)


async def _fetch(link: ClusterLink, job: Job, request: FetchRequest, report: Report) -> Fetched:
    backend = link.backend
    whole = _whole_of(link, job)
    job = whole if job.is_stand_in else job
    manifest, folder, key = manifest_of(link.reader, whole.tag), await folder_of(link, job), key_of(whole)
    head = link.reader.job(whole.head_uid or 0) or whole
    if results_of(link.reader, head.tag) and not (request.everything or request.patterns):
        request = replace(request, only_results=True)
    # The store keeps a name that isn't UTF-8 only roughly.
    is_where_sent = manifest is not None and storable(folder or "") == manifest.folder
    place = folder or key
    uploaded = manifest.files if manifest and is_where_sent else {}
    past = Past(
        key=key,
        is_over=job.state.is_final,
        since=_since(link, whole, manifest),
        uploaded=uploaded,
        copies=copies_in(link.reader, link.name, place),
        until=taken_over_at(link.reader, whole, place),
        has_successor=has_later_job(link.reader, whole, place),
    )
    fetching = Fetch(request, past)
    try:
        if folder and isinstance(backend, HasFolders):
            await _refuse_whole_home(link, job, folder, request)
            storage = await backend.storage(folder)
            return await fetching.from_storage(storage, report, folder_here=on_this_machine(link, folder))
        if isinstance(backend, Fetches):
            return await fetching.from_backend(lambda into: backend.fetch(job, request.patterns, into, report))
        raise Refused(f"The folder of {job.ref} is not known.")
    finally:
        await asyncio.shield(remember_copies(link, place, fetching.copies_made))


def _whole_of(link: ClusterLink, job: Job) -> Job:
    """The job itself, or the array that stands for all that ran in a task's folder."""
    if not job.parent_id:
        return in_scheduler(link.reader, job)
    head = link.reader.job(job.parent_uid or job.head_uid or 0) or job
    return next((part for part in parts_elsewhere(link.reader, head) if part.workdir == job.workdir), head)


def _since(link: ClusterLink, job: Job, manifest: Manifest | None) -> float | None:
    if manifest and (manifest.since or Path(storable(job.workdir or "")).is_relative_to(manifest.folder)):
        return manifest.since
    # A requeue renews the time of submission, and a restart with no manifest may have had a run before it.
    spec = link.reader.spec(job)
    if job.submitted_at is None or job.restarts or (job.tag and not manifest and (spec is None or spec.workdir)):
        return None
    return min(job.submitted_at, job.started_at or job.submitted_at) - _CLOCK_MARGIN


async def _refuse_whole_home(link: ClusterLink, job: Job, folder: str, request: FetchRequest) -> None:
    if not request.patterns and is_on_host(folder) and Path(folder) == Path((await link.transport.account()).home):
        raise Refused(f"{job.ref} runs in your home folder; say which files to fetch.")
