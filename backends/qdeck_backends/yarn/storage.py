"""A job's folder in HDFS. archives.py describes what it is made of."""

import asyncio
import hashlib
import json
import posixpath
import re
import secrets
import stat
import tempfile
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import aiohttp
import msgspec
from cachetools import LRUCache

from qdeck_backends.transfer.local_files import FileChanged, LocalFile
from qdeck_backends.transfer.snapshots import SNAPSHOTS
from qdeck_backends.transfer.storage import (
    INCOMING,
    OWN_FOLDER,
    Contents,
    NoFolder,
    NoSuchFile,
    Storage,
    StoredFile,
    range_within,
)
from qdeck_backends.transport.base import Report
from qdeck_backends.transport.concurrency import gather_some
from qdeck_backends.yarn import archives
from qdeck_backends.yarn.archives import Archive, FolderEntry, FolderView, Member, MemberKind
from qdeck_backends.yarn.hdfs import FileStatus, Hdfs, Missing
from qdeck_backends.yarn.snapshots import HdfsSnapshots
from qdeck_store.answers import LogChunk, Progress
from qdeck_store.errors import BadReply, NotConnected, Refused, Unreachable
from qdeck_store.text.units import MIB

# Each archive is a folder here, with these two files. It gets its name once both are whole.
ARCHIVES = f"{OWN_FOLDER}/archives"
TAR, INDEX = "files.tar", "index"
_ARCHIVE_NAME = re.compile(r"upload\.(?P<tag>.+)|task-(?P<task>\d+)\..+|job\..+")
# Earlier releases stored bare archives in the job's folder itself.
_BARE_NAME = re.compile(r"upload-(?P<tag>.+)\.tar|results-(?:(?P<task>\d+)|.+)\.tar")
# A file beside the archives. It is JSON: for each archive of a snapshots' store, an index of the members that count.
_BORROWED = "borrowed."
_MOST_REMEMBERED_MEMBERS = 200_000
# Reading this much that isn't wanted is quicker than another request.
_LONGEST_GAP = MIB


class Indexes(LRUCache[tuple[str, FileStatus], Archive]):
    """The archives that were read last, by their job's folder and their status. They never change."""

    def __init__(self) -> None:
        super().__init__(_MOST_REMEMBERED_MEMBERS, lambda each: min(len(each.members) + 1, _MOST_REMEMBERED_MEMBERS))


class HdfsStorage(Storage):
    def __init__(self, hdfs: Hdfs, folder: str, indexes: Indexes, spool: Path) -> None:
        self._hdfs, self._folder, self._indexes, self._spool = hdfs, folder, indexes, spool
        # As `contents` last gave them, so that a task that ends during a fetch changes nothing under it.
        self._listed: dict[str, FolderEntry] = {}

    async def make_folder(self) -> None:
        await self._hdfs.make_folder(self.path(OWN_FOLDER))

    def check_names(self, names: Collection[str]) -> dict[str, str]:
        return {}

    async def now(self) -> float | None:
        path = self.path(INCOMING, f"clock-{secrets.token_hex(6)}")
        await self._hdfs.make_folder(path)
        modified = (await self._hdfs.status(path)).modified
        await self._hdfs.remove(path)
        return modified / 1000

    async def view(self) -> FolderView:
        try:
            bare = [each for each in await self._hdfs.listing(self._folder) if _BARE_NAME.fullmatch(each.name)]
        except Missing:
            raise NoFolder(f"HDFS has no folder {self._folder}.") from None
        indexed = await self._hdfs.listing_if_any(self.path(ARCHIVES))
        found = await gather_some(self._archive(each) for each in indexed if _ARCHIVE_NAME.fullmatch(each.name))
        for each in indexed:
            found += await self._borrowed_archives(each) if each.name.startswith(_BORROWED) else []
        found += [await self._bare_archive(each) for each in bare]
        return await asyncio.to_thread(FolderView, found)

    async def contents(self, names: Collection[str]) -> Contents:
        view, wanted = await self.view(), set(names)

        def among(entries: Mapping[str, FolderEntry]) -> dict[str, FolderEntry]:
            return {
                name: entry
                for name, entry in entries.items()
                if "." in wanted or name in wanted or not wanted.isdisjoint(archives.parents_of(name))
            }

        entries = await asyncio.to_thread(among, view.entries | view.replaced)
        files = {name: entry for name, entry in entries.items() if entry.member.kind is MemberKind.FILE}
        self._listed |= files
        clash = "a later task made a file where it needs a folder, or the reverse; it is in"
        return Contents(
            {name: _stored(entry) for name, entry in files.items()},
            {name: f"{clash} {self.path(entry.archive.path)}" for name, entry in among(view.displaced).items()},
            {
                name: "a link to a path on the node"
                for name, entry in entries.items()
                if entry.member.kind is MemberKind.LINK
            },
        )

    async def hashes(self, files: Mapping[str, StoredFile]) -> dict[str, str]:
        return {name: entry.member.hash for name, entry in (await self._entries(files)).items()}

    async def upload(
        self, tag: str, files: Mapping[str, LocalFile], folders: Mapping[str, Path], report: Report
    ) -> None:
        try:
            packing = await asyncio.to_thread(archives.Packing, files, folders)
        except OSError as error:
            raise Refused(f"upload: {error.filename}: {error.strerror}.") from None
        changed: list[FileChanged] = []

        async def chunks() -> AsyncIterator[bytes]:
            source, done = packing.chunks(), 0
            try:
                while chunk := await asyncio.to_thread(next, source, b""):
                    yield chunk
                    done += len(chunk)
                    report(Progress("upload", done, packing.size))
            except FileChanged as error:
                # aiohttp would turn it into a network error.
                changed.append(error)

        await self._hdfs.make_folder(self.path(INCOMING, tag))
        stored = await self._hdfs.write(self.path(INCOMING, tag, TAR), chunks())
        if changed:
            raise changed[0]
        index = archives.write_index(packing.members)
        stored_index = await self._hdfs.write(self.path(INCOMING, tag, INDEX), index)
        if (stored.size, stored_index.size) != (packing.size, len(index)):
            raise BadReply(f"HDFS holds only part of the upload to {self._folder}.")

    async def commit(self, tag: str) -> None:
        await self._hdfs.make_folder(self.path(ARCHIVES))
        # An archive's place in the order is its folder's time, which this moves to the present.
        await self._hdfs.rename(self.path(INCOMING, tag, INDEX), self.path(INCOMING, tag, "ready"))
        await self._hdfs.rename(self.path(INCOMING, tag, "ready"), self.path(INCOMING, tag, INDEX))
        await self._hdfs.rename(self.path(INCOMING, tag), self.path(ARCHIVES, f"upload.{tag}"))

    async def discard(self, tag: str) -> None:
        await self._hdfs.remove(self.path(INCOMING, tag))

    async def download(self, files: Mapping[str, StoredFile], into: Path, report: Report) -> dict[str, str]:
        entries = await self._entries(files)
        gone = {name: "it is no longer in HDFS" for name in files if name not in entries}
        return gone | await self.download_entries(entries, into, report)

    async def download_entries(self, entries: Mapping[str, FolderEntry], into: Path, report: Report) -> dict[str, str]:
        return await _Download(self._hdfs, self._folder, entries, into, report).run()

    def snapshots(self, name: str, memory: Path) -> HdfsSnapshots:
        folder = posixpath.join(posixpath.dirname(self._folder), SNAPSHOTS, name)
        return HdfsSnapshots(f"hdfs://{folder}", HdfsStorage(self._hdfs, folder, self._indexes, self._spool), self)

    async def borrow(self, tag: str, members: Mapping[str, Sequence[Member]]) -> None:
        """Give the folder these members of other archives, which are named by their whole paths."""
        indexes = {path: archives.write_index(own).decode() for path, own in members.items()}
        await self._hdfs.make_folder(self.path(ARCHIVES))
        await self._hdfs.write(self.path(ARCHIVES, f"{_BORROWED}{tag}"), json.dumps(indexes).encode())

    async def read(self, name: str, offset: int, length: int) -> LogChunk:
        if not (entry := (await self._entries([name])).get(name)):
            raise NoSuchFile(name)
        archive, member = entry
        start, length = range_within(member.size, offset, length)
        if not length:
            return LogChunk(b"", start, member.size)
        async with self._hdfs.open(self.path(archive.path), member.offset + start, length) as data:
            return LogChunk(await data.read(), start, member.size)

    async def remove(self, name: str) -> None:
        if name != ".":
            raise Refused("A job's files are kept in archives in HDFS, so only its whole folder can be removed.")
        await self._hdfs.remove(self._folder)

    async def whole_size(self) -> int | None:
        return sum(each.size for each in (await self.view()).archives if not each.path.startswith("/"))

    async def _borrowed_archives(self, status: FileStatus) -> list[Archive]:
        """Those that `clean` has since removed are left out."""
        path = self.path(ARCHIVES, status.name)
        try:
            indexes = msgspec.json.decode(await self._hdfs.read(path), type=dict[str, str])
        except msgspec.DecodeError:
            raise BadReply(f"{path} in HDFS is damaged.") from None

        async def archive(tar: str) -> Archive | None:
            with suppress(Missing):
                file, members = await self._hdfs.status(tar), archives.read_index(indexes[tar].encode(), path)
                tag = status.name.removeprefix(_BORROWED)
                return Archive(tar, file.size, file.modified, status.modified, members, tag)
            return None

        return [each for each in await gather_some(map(archive, indexes)) if each]

    async def _entries(self, names: Collection[str]) -> dict[str, FolderEntry]:
        if unlisted := [name for name in names if name not in self._listed]:
            await self.contents(unlisted)
        return {name: self._listed[name] for name in names if name in self._listed}

    async def _archive(self, status: FileStatus) -> Archive:
        if known := self._indexes.get((self._folder, status)):
            return known
        path, index = posixpath.join(ARCHIVES, status.name, TAR), self.path(ARCHIVES, status.name, INDEX)
        file = await self._hdfs.status(self.path(path))
        members = await asyncio.to_thread(archives.read_index, await self._hdfs.read(index), index)
        owner = _owner(_ARCHIVE_NAME, status.name)
        archive = Archive(path, file.size, file.modified, status.modified, members, *owner)
        self._indexes[self._folder, status] = archive
        return archive

    async def _bare_archive(self, status: FileStatus) -> Archive:
        if known := self._indexes.get((self._folder, status)):
            return known
        try:
            self._spool.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=self._spool) as copy:
                async with self._hdfs.open(self.path(status.name)) as data:
                    async for chunk in data.iter_chunked(MIB):
                        await asyncio.to_thread(copy.write, chunk)
                members = await asyncio.to_thread(archives.index_of, copy)
        except OSError as error:
            raise Refused(f"Can't write to {self._spool}: {error.strerror}.") from None
        owner = _owner(_BARE_NAME, status.name)
        archive = Archive(status.name, status.size, status.modified, status.modified, members, *owner)
        self._indexes[self._folder, status] = archive
        return archive

    def path(self, *parts: str) -> str:
        return posixpath.join(self._folder, *parts)


def _owner(pattern: re.Pattern[str], name: str) -> tuple[str | None, str | None]:
    match = pattern.fullmatch(name)
    assert match
    return match["tag"], match["task"]


def _stored(entry: FolderEntry) -> StoredFile:
    archive, member = entry
    is_old_upload = archive.tag is not None and not archive.path.startswith((ARCHIVES, "/"))
    return StoredFile(member.size, archive.added / 1000, bool(member.mode & stat.S_IXUSR), is_old_upload)


class _Download:
    """Copies files out of the archives, with one request for each run of neighbouring files."""

    def __init__(self, hdfs: Hdfs, folder: str, entries: Mapping[str, FolderEntry], into: Path, report: Report) -> None:
        self._hdfs, self._folder, self._entries, self._into, self._report = hdfs, folder, entries, into, report
        self._total, self._done = sum(entry.member.size for entry in entries.values()), 0
        self._failed: dict[str, str] = {}

    async def run(self) -> dict[str, str]:
        """Gives the reason for each file that did not arrive whole."""
        await gather_some(map(self._bring, self._runs()))
        return self._failed

    def _runs(self) -> Iterable[list[str]]:
        runs: list[list[str]] = []
        last_archive, last_end = None, 0
        for name, (archive, member) in sorted(self._entries.items(), key=_place):
            if archive is not last_archive or not 0 <= member.offset - last_end <= _LONGEST_GAP:
                runs.append([])
            runs[-1].append(name)
            last_archive, last_end = archive, member.end
        return runs

    async def _bring(self, names: list[str]) -> None:
        archive, first = self._entries[names[0]]
        path, position = posixpath.join(self._folder, archive.path), first.start
        finished = 0
        try:
            async with self._hdfs.open(path, position, self._entries[names[-1]].member.end - position) as data:
                for name in names:
                    member = self._entries[name].member
                    await _skip(data, member.offset - position)
                    await self._receive(data, name, member)
                    position = member.offset + member.size
                    finished += 1
        except NotConnected:
            raise
        except (Refused, Unreachable) as error:
            self._failed |= dict.fromkeys(names[finished:], str(error).rstrip("."))

    async def _receive(self, data: aiohttp.StreamReader, name: str, member: Member) -> None:
        """Reads all of the member's data, even if it can't be written."""
        path, digest, left = self._into / name, hashlib.sha256(), member.size
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                async for chunk in _chunks(data, member.size):
                    left -= len(chunk)
                    digest.update(chunk)
                    await asyncio.to_thread(file.write, chunk)
                    self._done += len(chunk)
                    self._report(Progress(self._folder, self._done, self._total))
            path.chmod(member.mode & 0o777 | 0o600)
        except (aiohttp.ClientError, TimeoutError):
            # These are OSErrors too.
            raise
        except OSError as error:
            self._failed[name] = f"it can't be written here: {error.strerror}"
            await _skip(data, left)
            return
        if digest.hexdigest() != member.hash:
            self._failed[name] = "its copy in HDFS is damaged"


def _place(item: tuple[str, FolderEntry]) -> tuple[str, int]:
    _, (archive, member) = item
    return archive.path, member.offset


async def _chunks(data: aiohttp.StreamReader, count: int) -> AsyncIterator[bytes]:
    while count:
        chunk = await data.read(min(count, MIB))
        if not chunk:
            raise BadReply("HDFS gave only part of its archive.")
        count -= len(chunk)
        yield chunk


async def _skip(data: aiohttp.StreamReader, count: int) -> None:
    async for _ in _chunks(data, count):
        pass
