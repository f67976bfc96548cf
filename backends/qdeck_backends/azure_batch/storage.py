"""A job's folder in the file share, as the shared transfers see it."""

import asyncio
import functools
import hashlib
import posixpath
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from qdeck_backends.azure_batch.account import BatchAccount
from qdeck_backends.azure_batch.downloads import Source, download
from qdeck_backends.azure_batch.share import BAD_NAME, NotInShare, Share, ShareEntry, ShareRejected
from qdeck_backends.azure_batch.snapshots import ShareSnapshots
from qdeck_backends.transfer.local_files import LocalFile
from qdeck_backends.transfer.snapshots import SNAPSHOTS
from qdeck_backends.transfer.storage import (
    INCOMING,
    OWN_FOLDER,
    REPLACED,
    Contents,
    NoFolder,
    Storage,
    StoredFile,
)
from qdeck_backends.transport.base import Report
from qdeck_backends.transport.concurrency import for_each
from qdeck_store.answers import FileEntry, FolderListing, LogChunk, Progress
from qdeck_store.errors import Refused
from qdeck_store.text.safe import decode

_RESERVED = re.compile(r"lpt[1-9]|com[1-9]|prn|aux|nul|con|clock\$", re.IGNORECASE)
_LONGEST_PART = 255
# The service allows 2,048 characters, some of which go on an upload's temporary place.
_LONGEST_PATH = 2000
# SMB has no links, so a node's mount writes one as a file of this size: XSym, a length, a checksum and the target.
_LINK_SIZE = 1067
_LINK = re.compile(rb"XSym\n\d{4}\n[0-9a-f]{32}\n([^\n]+)")
_MOST_HOPS = 8


class ShareStorage(Storage):
    def __init__(self, account: BatchAccount, folder: str) -> None:
        self._account, self._folder = account, folder
        # For each link that `contents` has seen, the path in the share that holds its data.
        self._targets: dict[str, str] = {}

    def _path(self, *names: str) -> str:
        return "/".join(PurePosixPath(self._folder, *names).parts)

    def check_names(self, names: Collection[str]) -> dict[str, str]:
        refused: dict[str, str] = {}
        spellings: dict[str, str] = {}
        for name in sorted(names):
            path = PurePosixPath(name)
            ways = [str(each) for each in (*reversed(path.parents), path)]
            if BAD_NAME.search(name):
                refused[name] = 'Azure Files bars " \\ : | < > * ?, control characters and a final dot in a name'
            elif any(map(_RESERVED.fullmatch, path.parts)):
                refused[name] = "Azure Files bars the names of Windows devices"
            elif len(self._path(name)) > _LONGEST_PATH or any(len(part) > _LONGEST_PART for part in path.parts):
                refused[name] = "the name is too long for Azure Files"
            elif twin := next((way for way in ways if spellings.setdefault(way.lower(), way) != way), None):
                refused[name] = f"{twin} and {spellings[twin.lower()]} are one name in Azure Files"
        return refused

    async def now(self) -> float | None:
        share = await self._account.share()
        with suppress(Refused):
            await share.make_folder(self._path(OWN_FOLDER))
            return await share.touch(self._path(OWN_FOLDER, "clock"))
        return None

    async def contents(self, names: Collection[str]) -> Contents:
        """The share ignores case, so a file is given under the spelling that was asked for."""
        share, found = await self._account.share(), Contents({}, {}, {})
        try:
            listings = {".": _by_lower_name(await share.entries(self._folder))}
        except NotInShare:
            raise NoFolder(f"The file share has no folder {self._folder}.") from None

        async def list_folder(name: str) -> None:
            try:
                listings[name] = _by_lower_name(await share.entries(self._path(name)))
            except NotInShare:
                pass
            except ShareRejected:
                raise
            except Refused as error:
                found.unreadable[name] = str(error).rstrip(".")

        def entry_at(path: PurePosixPath) -> ShareEntry | None:
            return listings.get(str(path.parent), {}).get(path.name.lower())

        paths = set(map(PurePosixPath, names))
        parents = {parent for path in paths for parent in path.parents if parent.name}
        for depth in sorted({len(parent.parts) for parent in parents}):
            level = [each for each in parents if len(each.parts) == depth]
            await for_each([str(each) for each in level if (e := entry_at(each)) and e.is_folder], list_folder)
        pending = {str(path): entry for path in paths if (entry := entry_at(path))}
        if PurePosixPath(".") in paths:
            pending |= {entry.name: entry for entry in listings["."].values()}
        while pending:
            found.files.update({name: _stored(entry) for name, entry in pending.items() if not entry.is_folder})
            folders = [name for name, entry in pending.items() if entry.is_folder]
            await for_each([name for name in folders if name not in listings], list_folder)
            pending = {f"{name}/{each.name}": each for name in folders for each in listings.get(name, {}).values()}
        maybe_links = [name for name, file in found.files.items() if file.size == _LINK_SIZE]
        await for_each(maybe_links, functools.partial(self._follow, share, found))
        return found

    async def _follow(self, share: Share, found: Contents, name: str) -> None:
        """Makes a link stand for the file that it leads to."""
        path, target = self._path(name), None
        with suppress(Refused):
            for _ in range(_MOST_HOPS):
                if not (link := _LINK.match((await share.read(path, 0, _LINK_SIZE)).data)):
                    if target:
                        found.files[name], self._targets[name] = _stored(await share.entry(path)), path
                    return
                target = decode(link[1])
                _, is_mounted, rest = target.partition("/fsmounts/")
                beside = posixpath.join(posixpath.dirname(path), target)
                path = posixpath.normpath(rest.partition("/")[2] if is_mounted else beside)
                if path.startswith(("/", "../")):
                    break
        if target:
            del found.files[name]
            found.others[name] = f"a link to {target}, which is not a file in the share"

    def _source(self, name: str) -> str:
        return self._targets.get(name) or self._path(name)

    async def hashes(self, files: Mapping[str, StoredFile]) -> dict[str, str]:
        """The service computes none, so the files are read."""
        share, hashes = await self._account.share(), {}

        async def read(name: str) -> None:
            digest = hashlib.sha256()
            with suppress(Refused):
                async for piece in share.pieces(self._source(name)):
                    await asyncio.to_thread(digest.update, piece)
                hashes[name] = digest.hexdigest()

        await for_each(files, read)
        return hashes

    async def upload(
        self, tag: str, files: Mapping[str, LocalFile], folders: Mapping[str, Path], report: Report
    ) -> None:
        share = await self._account.share()
        needed = {".", *folders, *map(posixpath.dirname, files)}
        await share.make_folders(self._path(INCOMING, tag, name) for name in needed)
        done, total = 0, sum(file.size for file in files.values())

        async def copy(name: str) -> None:
            nonlocal done
            async for written in share.write(self._path(INCOMING, tag, name), files[name]):
                done += written
                report(Progress(name, done, total))

        await for_each(files, copy)

    async def commit(self, tag: str) -> None:
        share, moves, emptied = await self._account.share(), {}, []
        replaced: set[str] = set()

        async def compare(folder: str) -> None:
            there = _by_lower_name(await share.entries(self._path(folder)))
            for entry in await share.entries(self._path(INCOMING, tag, folder)):
                name, old = posixpath.join(folder, entry.name), there.get(entry.name.lower())
                if old and old.is_folder != entry.is_folder:
                    here, there_it_is = ("a folder", "a file") if entry.is_folder else ("a file", "a folder")
                    raise Refused(f"{name} is {here} here, and {there_it_is} in the share.")
                if old and old.is_folder:
                    await compare(name)
                    continue
                moves[name] = entry
                if old:
                    replaced.add(name)
            emptied.append(folder)

        async def move(name: str) -> None:
            waiting = self._path(INCOMING, tag, name)
            await share.rename(waiting, self._path(name), is_folder=moves[name].is_folder, overwrite=name in replaced)

        await compare("")
        await share.make_folders(self._path(REPLACED, tag, posixpath.dirname(name)) for name in replaced)
        # They are copied, since a cut after a move would leave a name with no file.
        await for_each(replaced, lambda name: share.copy(self._path(name), self._path(REPLACED, tag, name)))
        await for_each(moves, move)
        for folder in emptied:
            await share.remove_folder(self._path(INCOMING, tag, folder))

    async def discard(self, tag: str) -> None:
        with suppress(NotInShare):
            await (await self._account.share()).remove_tree(self._path(INCOMING, tag))

    async def download(self, files: Mapping[str, StoredFile], into: Path, report: Report) -> dict[str, str]:
        share = await self._account.share()
        sources = {
            name: Source(file.size, functools.partial(share.pieces, self._source(name))) for name, file in files.items()
        }
        return await download(sources, into, report)

    def snapshots(self, name: str, memory: Path) -> ShareSnapshots:
        store = posixpath.join(posixpath.dirname(self._folder), SNAPSHOTS, name)
        return ShareSnapshots(self._account, store, self._folder)

    async def entries(self, name: str, most: int) -> FolderListing:
        share = await self._account.share()
        try:
            listed = await share.entries(self._path(name))
        except NotInShare:
            return await super().entries(name, most)
        found = [
            FileEntry(each.name, "folder")
            if each.is_folder
            else FileEntry(each.name, "file", each.size, each.changed_at)
            for each in listed
        ]
        return FolderListing(name, found[:most], is_complete=len(found) <= most)

    async def read(self, name: str, offset: int, length: int) -> LogChunk:
        return await (await self._account.share()).read(self._source(name), offset, length)

    async def remove(self, name: str) -> None:
        share, path = await self._account.share(), self._path(name)
        await (share.remove(path) if await share.has(path) else share.remove_tree(path))


def _by_lower_name(entries: list[ShareEntry]) -> dict[str, ShareEntry]:
    return {entry.name.lower(): entry for entry in entries}


def _stored(entry: ShareEntry) -> StoredFile:
    return StoredFile(entry.size, entry.changed_at)
