"""Bringing a job's folder up to date with files from this machine, without replacing what changed there."""

import asyncio
import posixpath
import stat
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from qdeck_backends.transfer.local_files import LocalFile, examine
from qdeck_backends.transfer.storage import Contents, NoFolder, Storage, StoredFile
from qdeck_backends.transport.base import Report
from qdeck_store.errors import QdeckError, Refused
from qdeck_store.manifests import Copies, Copy
from qdeck_store.text.safe import listed


class Conflict(Refused):
    """An upload would replace files that changed on the cluster."""


async def contents_if_any(storage: Storage, names: Collection[str]) -> Contents:
    with suppress(NoFolder):
        if names:
            return await storage.contents(names)
    return Contents({}, {}, {})


async def stored_hashes(
    storage: Storage, files: Mapping[str, StoredFile], copies: Copies, sizes: Mapping[str, int]
) -> dict[str, str]:
    """The hashes that could equal a known one. `sizes` has those of interest beside the copies' own."""
    known, unknown = {}, {}
    for name, file in files.items():
        for copy in copies.get(name, ()):
            if copy.size == file.size and (copy.changed_at == file.changed_at or _is_still_frozen(file, copy)):
                known[name] = copy.hash
        if name not in known and file.size in (sizes.get(name), *(copy.size for copy in copies.get(name, ()))):
            unknown[name] = file
    return known | (await storage.hashes(unknown) if unknown else {})


def _is_still_frozen(file: StoredFile, copy: Copy) -> bool:
    """A shared file's time of change moves whenever another job gets a link to it."""
    if copy.frozen_at is None:
        return False
    is_read_only = file.mode is not None and not file.mode & stat.S_IWUSR
    return (file.modified_at if is_read_only and file.modified_at is not None else file.changed_at) < copy.frozen_at


def is_as_uploaded(stored_hash: str | None, copies: Sequence[Copy]) -> bool:
    return bool(copies) and copies[-1].is_upload and copies[-1].hash == stored_hash


def _hash_if_readable(path: Path) -> str | None:
    with suppress(OSError):
        return examine(path).hash if path.is_file() else None
    return None


class Upload:
    """Call `compare`, `send` and `commit` in turn. Nothing that a job can see changes before `commit`."""

    def __init__(
        self, storage: Storage, tag: str, files: Mapping[str, LocalFile], folders: Mapping[str, Path], copies: Copies
    ) -> None:
        self._storage, self._tag, self._files, self._folders, self._copies = storage, tag, files, folders, copies
        self._stored: dict[str, StoredFile] = {}
        self._is_sent = False
        self._same: list[str] = []
        self.new: list[str] = []
        self.replacing: list[str] = []
        # Changed on the cluster and not here, and so left as they are there.
        self.newer_there: list[str] = []

    async def compare(self, *, overwrite: bool, exact: bool, is_put: bool = False) -> None:
        """With `exact`, the job must get these very versions, so a newer one on the cluster is a conflict too.

        It is one for a `put` as well. A `put` keeps no copy of what it replaces, so there it is also a conflict to
        replace the last copy of some other file that was sent under the same name.
        """
        contents = await contents_if_any(self._storage, self._files)
        if locked := [name for name in contents.unreadable if self._is_in_the_way(name)]:
            raise Refused(f"These can't be read on the cluster, so nothing was sent: {listed(locked)}.")
        self._stored = {name: file for name, file in contents.files.items() if name in self._files}
        sizes = {name: file.size for name, file in self._files.items()}
        hashes = await stored_hashes(self._storage, self._stored, self._copies, sizes)
        conflicts: list[str] = []
        for name in self._files:
            verdict = self._judge(name, hashes.get(name), exact=exact)
            (conflicts if verdict is None else verdict).append(name)
        if is_put:
            last = await asyncio.to_thread(self._last_copies, hashes)
            conflicts = sorted({*conflicts, *self.newer_there, *last})
            self.replacing, self.newer_there = [name for name in self.replacing if name not in last], []
        if conflicts and not overwrite:
            problem = f"The cluster has other versions of {listed(conflicts)}, which may be the only copies"
            raise Conflict(
                f"{problem}. Fetch them into another folder to compare, or give --overwrite to replace them."
            )
        self.replacing += conflicts

    def _last_copies(self, hashes: Mapping[str, str]) -> set[str]:
        """Those about to be replaced that came from some other file here, which has since changed or gone."""
        found = set()
        for name in self.replacing:
            file, stored_hash = self._files[name], hashes.get(name)
            sources = {Path(copy.local_path) for copy in self._copies.get(name, ()) if copy.hash == stored_hash}
            is_another_file = sources and file.path not in sources and file.hash != stored_hash
            if is_another_file and stored_hash not in map(_hash_if_readable, sources):
                found.add(name)
        return found

    def _is_in_the_way(self, name: str) -> bool:
        return name == "." or name in self._files or name in self._folders

    def _judge(self, name: str, stored_hash: str | None, *, exact: bool) -> list[str] | None:
        """The list in which the file belongs; None if both sides have changed."""
        file, copies = self._files[name], self._copies.get(name, [])
        if name not in self._stored:
            return self.new
        if stored_hash == file.hash:
            lacks_mode = file.version.is_executable and self._stored[name].is_executable is False
            return self.replacing if lacks_mode else self._same
        if is_as_uploaded(stored_hash, copies) or self._stored[name].is_old_upload:
            return self.replacing
        if exact:
            return None
        last = next((copy for copy in reversed(copies) if copy.local_path == str(file.path)), None)
        if last and last.hash == stored_hash:
            return self.replacing
        # A file that qdeck never copied from here may be a copy of one that it copied from elsewhere.
        is_unchanged_here = any(copy.hash == file.hash for copy in ([last] if last else copies))
        return self.newer_there if is_unchanged_here else None

    async def send(self, report: Report) -> None:
        # Small files go first, since they are the likeliest to be edited during a long upload.
        names = sorted([*self.new, *self.replacing], key=lambda name: self._files[name].size)
        empty = self._folders.keys() - {posixpath.dirname(name) for name in (*self._files, *self._folders)}
        wanted = empty | {str(parent) for name in (*names, *empty) for parent in PurePosixPath(name).parents}
        folders = {name: path for name, path in self._folders.items() if name in wanted}
        if names or folders:
            self._is_sent = True
            await self._storage.upload(self._tag, {name: self._files[name] for name in names}, folders, report)

    async def commit(self) -> None:
        if not self._is_sent:
            return
        names = [*self.new, *self.replacing]
        now = (await contents_if_any(self._storage, names)).files
        if changed := [name for name in names if name in now and now[name] != self._stored.get(name)]:
            raise Refused(f"These changed on the cluster during the upload, so none was replaced: {listed(changed)}.")
        await self._storage.commit(self._tag)
        self._is_sent = False
        self._stored |= (await contents_if_any(self._storage, names)).files

    async def discard(self) -> None:
        if self._is_sent:
            with suppress(QdeckError):
                await self._storage.discard(self._tag)

    def copies_made(self, now: float | None) -> dict[str, Copy]:
        """`now` is the storage's clock after the commit. A result that was fetched stays known as one."""
        made = {}
        for name in (*self.new, *self.replacing, *(name for name in self._same if not self._was_fetched(name))):
            file, stored = self._files[name], self._stored.get(name)
            is_settled = stored and now and stored.changed_at < now
            made[name] = Copy(
                str(file.path), file.size, file.hash, stored.changed_at if stored and is_settled else None
            )
        return made

    def _was_fetched(self, name: str) -> bool:
        return any(
            not copy.is_upload and copy.hash == self._files[name].hash for copy in self._copies.get(name, [])[-1:]
        )

    def is_stale_result(self, name: str) -> bool:
        """Whether the file here is only an old fetch of the cluster's, and so no input of the job."""
        uploaded = {copy.hash for copy in self._copies.get(name, ()) if copy.is_upload}
        return name in self.newer_there and self._files[name].hash not in uploaded
