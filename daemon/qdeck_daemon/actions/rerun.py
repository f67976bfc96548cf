"""Which code a restarted job runs: the files as they are now, or with `same_code` those that it ran before."""

import asyncio
import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from qdeck_backends.interface import HasFolders
from qdeck_backends.transfer.recovery import out_of_place, recover
from qdeck_backends.transfer.selection import select
from qdeck_backends.transfer.sending import Conflict, contents_if_any
from qdeck_backends.transfer.storage import Storage
from qdeck_backends.transport.base import Report
from qdeck_daemon.actions import job_setup, planning
from qdeck_daemon.actions.planning import Prepared
from qdeck_daemon.actions.snapshots import frozen_files
from qdeck_daemon.actions.uploads import Uploads, fetched_versions
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_store.db.manifests import copies_in
from qdeck_store.errors import Refused, UsageError
from qdeck_store.jobfile.building import has_been_edited
from qdeck_store.manifests import Copies, Manifest
from qdeck_store.spec import JobSpec
from qdeck_store.text.safe import listed, printable, read_text

_SAME_CODE_HINT = "--same-code runs what ran before."


async def with_current_code(
    link: ClusterLink, spec: JobSpec, manifest: Manifest | None, tag: str, restless: Collection[Path] = ()
) -> tuple[Prepared, bool]:
    """Also tells whether anything has changed. The notes name each change."""
    try:
        current = await _with_current_script(link, spec)
        prepared = await planning.prepare(link, current, tag, restless)
    except UsageError as error:
        is_about_files = str(error).startswith("upload:") or (spec.source and spec.source in str(error))
        raise UsageError(f"{error} {_SAME_CODE_HINT}" if is_about_files else str(error)) from None
    versions = prepared.uploads.versions
    before = manifest.files if manifest else versions
    changed = [name for name in versions if name in before and versions[name] != before[name]]
    if current != spec and spec.source and (script := os.path.relpath(spec.source, spec.origin)) not in changed:
        changed.insert(0, script)
    elif current != spec and spec.remote_file:
        changed.insert(0, spec.remote_file)
    fetched = fetched_versions(copies_in(link.reader, link.name, manifest.folder)) if manifest else {}
    # The job's own results, fetched into its uploads, are no news.
    results = {name for name, file in prepared.uploads.files.items() if (str(file.path), file.hash) in fetched}
    added = [name for name in versions if name not in before and name not in results]
    changed = [name for name in changed if name not in results]
    is_edited = await asyncio.to_thread(has_been_edited, spec)
    if spec.job_file and is_edited:
        changed = [name for name in changed if Path(spec.origin, name) != Path(spec.job_file)]
        keeps = "but a restart keeps the command and settings that were submitted; submit the file to use its new ones"
        prepared.notes.append(f"{printable(spec.job_file)} has been edited, {keeps}.")
    removed = [name for name in before if name not in versions]
    for label, names in (("Changed", changed), ("New", added), ("Gone here, but not from the cluster,", removed)):
        if names:
            prepared.notes.append(f"{label} since the last run: {listed(names)}.")
    if spec.source and not os.path.lexists(spec.source):
        prepared.notes.append(f"{printable(spec.source)} is gone, so the job runs the text that it had.")
    # With no manifest to go by, the files may have changed.
    return prepared, bool(changed or added or (versions and not manifest))


async def _with_current_script(link: ClusterLink, spec: JobSpec) -> JobSpec:
    """A script that is gone is run as it was."""
    if spec.remote_file:
        with suppress(Refused):
            return replace(spec, native=await job_setup.read_remote_file(link, spec.remote_file))
    if not (spec.source and os.path.lexists(spec.source)):
        return spec
    if not (text := await asyncio.to_thread(read_text, Path(spec.source))).strip():
        raise UsageError(f"{spec.source} is empty.")
    return replace(spec, script=text) if spec.native is None else replace(spec, native=text)


async def with_same_code(
    link: ClusterLink, spec: JobSpec, manifest: Manifest | None, tag: str, spool: Path, report: Report
) -> Prepared:
    """`spool` is an empty folder, for files that only the cluster still has."""
    if manifest is None or not isinstance(link.backend, HasFolders):
        return await _with_folder_as_it_is(link, spec, tag)
    prepared = await planning.plan(
        link, replace(spec, inputs=manifest.inputs, inputs_digest=manifest.inputs_digest), tag
    )
    if not manifest.files:
        return prepared
    storage, copies = await link.backend.storage(manifest.folder), copies_in(link.reader, link.name, manifest.folder)
    stays = prepared.folder == manifest.folder
    later = await _later_uploads(storage, manifest, copies) if stays else []
    if later and manifest.is_own_folder:
        raise Conflict(f"These files were uploaded to the folder after the job was submitted: {listed(later)}.")
    if later:
        prepared.notes.append(f"The folder also has files that other submits sent: {listed(later, 20)}.")
    needed = await out_of_place(storage, manifest.files, copies) if stays else manifest.files
    files = await recover(storage, needed, copies, spool, report, frozen_files(link, storage, manifest.folder))
    if lost := [name for name in needed if name not in files]:
        raise Refused(f"The job's versions of these files are gone, here and on the cluster: {listed(lost)}.")
    prepared.uploads = Uploads(manifest.files, files, is_exact=True)
    if stays and files:
        prepared.notes.append(f"Put back as they were for that run: {listed(list(files))}.")
    return prepared


async def _later_uploads(storage: Storage, manifest: Manifest, copies: Copies) -> list[str]:
    """Apart from the job's own results that were fetched and sent back."""
    fetched = fetched_versions(copies)
    uploads = {name: copies[name][-1] for name in copies.keys() - manifest.files.keys() if copies[name][-1].is_upload}
    names = [name for name, copy in uploads.items() if (copy.local_path, copy.hash) not in fetched]
    return sorted((await contents_if_any(storage, names)).files)


async def _with_folder_as_it_is(link: ClusterLink, spec: JobSpec, tag: str) -> Prepared:
    inputs: tuple[str, ...] = ()
    with suppress(UsageError):
        inputs = tuple((await asyncio.to_thread(select, spec)).inputs)
    prepared = await planning.plan(link, replace(spec, inputs=inputs), tag)
    if spec.sends_files:
        prepared.notes.append("What that job was sent is not on record, so it runs on the files that its folder has.")
    return prepared
