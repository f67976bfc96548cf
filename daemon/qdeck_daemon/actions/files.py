"""Listing, reading, copying and removing any of the user's files on a cluster."""

import asyncio
import posixpath
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from msgspec.structs import replace

from qdeck_backends.interface import HasFolders
from qdeck_backends.jobscript.folders import expand_variables
from qdeck_backends.transfer import browsing
from qdeck_backends.transfer.fetching import Fetch, Past
from qdeck_backends.transfer.selection import Selection, select
from qdeck_backends.transfer.sending import Conflict, Upload
from qdeck_backends.transfer.shell_storage import ShellStorage
from qdeck_backends.transfer.storage import NoFolder, NoSuchFile, Storage, inside
from qdeck_backends.transport.base import Report
from qdeck_daemon.actions import folders
from qdeck_daemon.actions.fetch import key_of, require_folder
from qdeck_daemon.actions.planning import new_tag
from qdeck_daemon.actions.uploads import drop_unfit_names, read_uploads
from qdeck_daemon.failures import to_the_end
from qdeck_daemon.fleet import Fleet, Worker
from qdeck_daemon.rpc.messages import RemotePath
from qdeck_store.answers import Fetched, FetchRequest, FolderListing, LogChunk
from qdeck_store.config.schedulers import NEEDS_URL
from qdeck_store.db.manifests import copies_around
from qdeck_store.db.writing.manifests import forget_copies
from qdeck_store.db.writing.snapshots import note_removed
from qdeck_store.errors import Refused, UsageError
from qdeck_store.manifests import Version
from qdeck_store.profile import Ability
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec
from qdeck_store.text.safe import printable


class Located(NamedTuple):
    worker: Worker
    # The folder that the storage stands for, and a name in it.
    folder: str
    storage: Storage
    name: str
    job: Job | None

    @property
    def path(self) -> str:
        return self.folder if self.name == "." else posixpath.join(self.folder, self.name)


async def locate(fleet: Fleet, place: RemotePath) -> Located:
    worker, job = fleet.worker(place.cluster), None
    link = worker.link
    backend: HasFolders = await link.require(Ability.FETCH, HasFolders)
    if place.uid is not None:
        job = fleet.job_even_if_old(place.uid)
        folder = await require_folder(link, job)
        name = inside(place.path or ".")
    elif link.profile.has_only_own_storage:
        whole = posixpath.normpath("/" + place.path.removeprefix("~")).lstrip("/")
        folder, name = posixpath.dirname(whole), posixpath.basename(whole) or "."
    elif link.config.scheduler in NEEDS_URL:
        raise UsageError(f"On {link.name}, qdeck opens only the folders of jobs; write REF/PATH.")
    else:
        folder = (await link.transport.account()).home
        path = await expand_variables(link.transport, "path", place.path) if place.has_variables else place.path
        name = "." if path == "~" else path.removeprefix("~/")
    if folders.is_on_host(folder):
        folder, name = posixpath.split(posixpath.normpath(posixpath.join(folder, name)).replace("//", "/"))
    return Located(worker, folder, await backend.storage(folder), name or ".", job)


async def entries(place: Located, most: int, seconds_to_measure: float | None) -> FolderListing:
    try:
        if seconds_to_measure is None:
            return replace(await place.storage.entries(place.name, most), path=place.path)
        return replace(await place.storage.sizes(place.name, seconds_to_measure), path=place.path)
    except (NoSuchFile, NoFolder):
        return FolderListing(place.path, [], is_folder=False)


async def read(place: Located, offset: int, length: int) -> LogChunk:
    return await place.storage.read(place.name, offset, length)


async def get(place: Located, request: FetchRequest, report: Report) -> Fetched:
    link = place.worker.link
    copies = copies_around(link.reader, link.name, place.folder)
    uploads = {name: [copy for copy in copies[name] if copy.is_upload] for name in copies}
    uploaded = {name: Version(own[-1].size, own[-1].hash, False) for name, own in uploads.items() if own}
    past = Past(key_of(place.job) if place.job else "get", True, None, uploaded, copies)
    fetching = Fetch(replace(request, source=place.name, everything=True), past)

    def named_here(name: str) -> str:
        return str(request.new_name / PurePosixPath(name).relative_to(place.name))

    try:
        fetched = await fetching.from_storage(place.storage, report)
        return replace(fetched, names=list(map(named_here, fetched.names)), kept=list(map(named_here, fetched.kept)))
    finally:
        await asyncio.shield(folders.remember_copies(link, place.folder, fetching.copies_made))


async def put(place: Located, source: str, report: Report, *, overwrite: bool) -> tuple[list[str], list[str]]:
    """Gives the paths that now hold the files, and notes on what was left out."""
    link, tag = place.worker.link, new_tag()
    link.check_writable()
    selection = _renamed(await asyncio.to_thread(select, JobSpec(upload=(source,))), place.name)
    drop_unfit_names(selection, place.storage)
    uploads = await read_uploads(selection, None, ())
    async with folders.lock_of(link.name, place.folder):
        copies = copies_around(link.reader, link.name, place.folder)
        upload = Upload(place.storage, tag, uploads.files, uploads.folders, copies)
        try:
            await upload.compare(overwrite=overwrite, exact=False, is_put=True)
        except Conflict as conflict:
            raise Refused(str(conflict).replace("Fetch them", "Get them")) from None
        replaced = [posixpath.join(place.folder, name) for name in upload.replacing]
        try:
            await folders.refuse_if_under_a_job(place.worker, replaced, are_edits=True)
            await upload.send(report)
            await folders.refuse_if_under_a_job(place.worker, replaced, are_edits=True)
            await to_the_end(_commit(place, upload, tag))
        finally:
            await upload.discard()
    return [posixpath.join(place.folder, name) for name in uploads.files], selection.notes()


async def _commit(place: Located, upload: Upload, tag: str) -> None:
    await upload.commit()
    await folders.remember_copies(place.worker.link, place.folder, upload.copies_made(await place.storage.now()))
    if isinstance(place.storage, ShellStorage):
        await place.storage.forget_upload(tag)


def _renamed(selection: Selection, new_name: str) -> Selection:
    def renamed(name: str) -> str:
        return str(PurePosixPath(new_name, *PurePosixPath(name).parts[1:]))

    selection.files = {renamed(name): path for name, path in selection.files.items()}
    selection.folders = {renamed(name): path for name, path in selection.folders.items() if renamed(name) != "."}
    return selection


async def remove(places: Sequence[Located]) -> None:
    worker, paths = places[0].worker, [place.path for place in places]
    link, on_host = worker.link, [path for path in paths if folders.is_on_host(path)]
    link.check_writable()
    # An empty path is the top of a service's own storage.
    if too_wide := [*(path for path in paths if not path), *await folders.holding_home(link, on_host)]:
        raise Refused(f"{printable(too_wide[0] or '/')} holds all your files, so qdeck won't remove it.")
    await folders.refuse_if_under_a_job(worker, paths)
    if on_host:
        await browsing.remove(link.transport, on_host)
    for place in places:
        if not folders.is_on_host(place.path):
            await place.storage.remove(place.name)
    async with link.writer.transaction() as db:
        for path in paths:
            await note_removed(db, link.name, path)
            await forget_copies(db, link.name, path)
