"""Comparing the files that a job was sent with another job's, or with those that it would be sent now."""

import asyncio
import difflib
import tempfile
from collections.abc import Mapping
from pathlib import Path

from qdeck_backends.interface import HasFolders
from qdeck_backends.transfer.local_files import LocalFile
from qdeck_backends.transfer.recovery import recover
from qdeck_daemon.actions import planning
from qdeck_daemon.actions.snapshots import frozen_files
from qdeck_daemon.fleet import Fleet
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_store.answers import FileChange
from qdeck_store.db.manifests import copies_in, manifest_of
from qdeck_store.errors import Refused
from qdeck_store.manifests import Manifest, Version
from qdeck_store.profile import Ability
from qdeck_store.records import Job
from qdeck_store.text.safe import decode
from qdeck_store.text.units import KIB, MIB

# Beyond these, files are only named.
_LARGEST_COMPARED, _MOST_COMPARED = 512 * KIB, 8 * MIB


async def diff(fleet: Fleet, uid: int, other_uid: int | None) -> list[FileChange]:
    link, job, manifest = _sent_to(fleet, uid)
    other = _sent_to(fleet, other_uid) if other_uid is not None else None
    todays = {} if other else await _files_today(link, job)
    before, after = manifest.files, other[2].files if other else {name: each.version for name, each in todays.items()}
    names = sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))
    compared, room = [], _MOST_COMPARED
    for name in names:
        sizes = [versions[name].size for versions in (before, after) if name in versions]
        if max(sizes) <= _LARGEST_COMPARED and sum(sizes) <= room:
            compared.append(name)
            room -= sum(sizes)
    old = await _contents(link, manifest, compared)
    if other:
        new = await _contents(other[0], other[2], compared)
    else:
        new = await asyncio.to_thread(_read, {name: todays[name] for name in compared if name in todays})
    return await asyncio.to_thread(lambda: [_change(name, before, after, old, new, name in compared) for name in names])


def _sent_to(fleet: Fleet, uid: int) -> tuple[ClusterLink, Job, Manifest]:
    job = fleet.job_even_if_old(uid)
    manifest = manifest_of(fleet.reader, job.tag)
    if not (manifest and manifest.files):
        raise Refused(f"qdeck sent {job.ref} no files, so it doesn't know which code that job ran.")
    return fleet.worker(job.cluster).link, job, manifest


async def _files_today(link: ClusterLink, job: Job) -> dict[str, LocalFile]:
    if (spec := link.reader.spec(job)) is None:
        raise Refused(f"{job.ref} has left the history, so it can only be compared with another job.")
    return (await planning.files_of(link, spec)).files


async def _contents(link: ClusterLink, manifest: Manifest, names: list[str]) -> dict[str, bytes]:
    backend: HasFolders = await link.require(Ability.FETCH, HasFolders)
    storage, copies = await backend.storage(manifest.folder), copies_in(link.reader, link.name, manifest.folder)
    versions = {name: manifest.files[name] for name in names if name in manifest.files}
    with tempfile.TemporaryDirectory(prefix="spool-", dir=link.reader.paths.state) as spool:
        frozen = frozen_files(link, storage, manifest.folder)
        files = await recover(storage, versions, copies, Path(spool), lambda _: None, frozen)
        return await asyncio.to_thread(_read, files)


def _read(files: Mapping[str, LocalFile]) -> dict[str, bytes]:
    return {name: b"".join(file.chunks()) for name, file in files.items()}


def _change(
    name: str,
    before: Mapping[str, Version],
    after: Mapping[str, Version],
    old: Mapping[str, bytes],
    new: Mapping[str, bytes],
    is_compared: bool,
) -> FileChange:
    change = "added" if name not in before else "removed" if name not in after else "changed"
    if change == "changed" and before[name].hash == after[name].hash:
        return FileChange(name, change, note=f"it is {'now' if after[name].is_executable else 'no longer'} executable")
    if not is_compared:
        return FileChange(name, change, note="it is too large to compare")
    if (name in before and name not in old) or (name in after and name not in new):
        return FileChange(name, change, note="the job's version is gone, here and on the cluster")
    texts = (old.get(name, b""), new.get(name, b""))
    if any(b"\0" in text for text in texts):
        return FileChange(name, change, note="it is not text")
    labels = (f"a/{name}" if name in before else "/dev/null", f"b/{name}" if name in after else "/dev/null")
    old_lines, new_lines = ([decode(line) for line in text.splitlines(keepends=True)] for text in texts)
    lines = difflib.unified_diff(old_lines, new_lines, *labels)
    patch = "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
    return FileChange(name, change, patch=patch or None, note=None if patch else "it is empty")
