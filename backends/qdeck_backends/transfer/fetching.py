"""Bringing a job's files to this machine, without replacing anything that exists only here."""

import asyncio
import math
import os
import shutil
import tempfile
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from msgspec import structs

from qdeck_backends.transfer.exclusions import cache_or_environment, folders_with_markers, is_tools_own, repository_of
from qdeck_backends.transfer.local_files import examine
from qdeck_backends.transfer.patterns import Pattern
from qdeck_backends.transfer.resuming import despite_cuts, in_batches, offset_by
from qdeck_backends.transfer.sending import is_as_uploaded, stored_hashes
from qdeck_backends.transfer.storage import (
    PARTIAL,
    ROW_INPUTS,
    Contents,
    SomeMissing,
    Storage,
    StoredFile,
    inside,
    is_qdecks,
)
from qdeck_backends.transport.base import Report
from qdeck_store.answers import Fetched, FetchRequest
from qdeck_store.errors import Refused
from qdeck_store.manifests import Copies, Copy, Version
from qdeck_store.text.units import MIB

# Files get their names a batch at a time, so that a cut costs only the one under way.
_BATCH = 32 * MIB
_ABANDONED_AFTER = 2 * 86400


class Past(NamedTuple):
    """What is known of the job whose files are fetched."""

    # Tells this job's fetches from those of others.
    key: str
    is_over: bool
    # A file that last changed before this is not its work.
    since: float | None
    uploaded: Mapping[str, Version]
    copies: Copies
    # Nor is one that changed after this, when another job was submitted to its folder after its end.
    until: float | None = None
    # Whether any later job has had the folder.
    has_successor: bool = False


class Fetch:
    def __init__(self, request: FetchRequest, past: Past) -> None:
        self._request, self._past = request, past
        self._into = Path(request.into)
        self._patterns = [Pattern(inside(each)) for each in request.patterns]
        self._named = {inside(each) for each in request.patterns}
        self._stored: dict[str, StoredFile] = {}
        self._not_its_work: set[str] = set()
        self._result = Fetched([], [], {}, {}, 0, 0)
        # What has been written so far, to be remembered even if the rest fails.
        self.copies_made: dict[str, Copy] = {}

    async def from_storage(self, storage: Storage, report: Report, *, folder_here: Path | None = None) -> Fetched:
        """`folder_here` is the job's folder where it is on this machine, and so may hold the destination."""
        contents = await self._wanted_contents(storage, folder_here)
        self._stored = contents.files
        self._result.failed.update(contents.unreadable)
        self._result.skipped.update(contents.others)
        hashes = await stored_hashes(storage, self._maybe_uploads(), self._past.copies, {})
        self._not_its_work = {name for name in self._stored if not self._is_result(name, hashes.get(name))}
        names = [name for name in self._stored if self._request.everything or self._is_asked_for(name)]
        inputs = [name for name in self._stored if is_as_uploaded(hashes.get(name), self._past.copies.get(name, ()))]
        passed_over = self._stored.keys() - names
        self._result = structs.replace(
            self._result, inputs=len(passed_over & {*inputs}), others=len(passed_over - {*inputs})
        )
        self._note_unmatched([*contents.files, *contents.unreadable, *contents.others])
        names = await asyncio.to_thread(self._outside_repositories_here, names)
        sizes = await asyncio.to_thread(self._sizes_here, names)
        hashes |= await stored_hashes(storage, {name: self._stored[name] for name in sizes}, self._past.copies, sizes)
        missing = await asyncio.to_thread(lambda: [name for name in names if self._may_write(name, hashes.get(name))])
        wanted = {name: self._stored[name].size for name in missing}
        if self._request.limit is not None and sum(wanted.values()) > self._request.limit:
            return structs.replace(self._finished(), withheld=wanted)
        await self._bring(storage, wanted, report)
        return self._finished()

    async def _bring(self, storage: Storage, sizes: Mapping[str, int], report: Report) -> None:
        pending, done, total = deque(in_batches(sizes, _BATCH)), 0, sum(sizes.values())

        async def bring_the_rest(report: Report) -> None:
            nonlocal done
            while pending:
                files = {name: self._stored[name] for name in pending[0]}
                with self._arrivals() as arrivals:
                    failed = await storage.download(files, arrivals, offset_by(done, total, report))
                    self._result.failed.update(failed)
                    await self._place_all(arrivals, [name for name in files if name not in failed])
                done += sum(sizes[name] for name in pending.popleft())

        await despite_cuts(bring_the_rest, report)

    def _target(self, name: str) -> Path:
        source = self._request.source
        if source is None:
            return self._into / name
        return self._into / self._request.new_name / PurePosixPath(name).relative_to(source)

    async def from_backend(self, fetch: Callable[[Path], Awaitable[list[str]]]) -> Fetched:
        """For a job with no folder, whose backend brings the files itself."""
        with self._arrivals() as arrivals:
            try:
                await fetch(arrivals)
            except SomeMissing as error:
                self._result.failed.update(error.reasons)
            found = await asyncio.to_thread(lambda: [path for path in arrivals.rglob("*") if path.is_file()])
            names = [path.relative_to(arrivals).as_posix() for path in found]
            self._note_unmatched([*names, *self._result.failed])
            names = await asyncio.to_thread(self._outside_repositories_here, names)
            await self._place_all(arrivals, [name for name in names if name not in self._result.failed])
        return self._finished()

    def _finished(self) -> Fetched:
        return structs.replace(self._result, names=sorted(self._result.names), kept=sorted(self._result.kept))

    def _note_unmatched(self, names: Sequence[str]) -> None:
        """If nothing was found at all, the empty result says so, and no pattern is singled out."""
        for written, pattern in zip(self._request.patterns, self._patterns, strict=True):
            if names and not any(map(pattern.matches, names)):
                self._result.failed[written] = "nothing in the job's folder matches it"

    def _outside_repositories_here(self, names: Iterable[str]) -> list[str]:
        """Nothing goes into a .git that was here already: even a new file in it can bring back an old commit."""
        found = {name: repository_of(name) for name in names}
        ours = {repository_of(name) for name in self._past.copies if self._fetched_before(name)}
        foreign = {each for each in set(found.values()) - ours if each and os.path.lexists(self._target(each))}
        self._result.skipped.update(dict.fromkeys(foreign, "there is a repository here already"))
        return [name for name, repository in found.items() if repository not in foreign]

    def _fetched_before(self, name: str) -> list[Copy]:
        return [copy for copy in self._past.copies.get(name, ()) if copy.fetched_for == self._past.key]

    async def _wanted_contents(self, storage: Storage, folder_here: Path | None) -> Contents:
        starts = [start for pattern in self._patterns for start in await storage.starts_of(pattern)]
        source = self._request.source or "."
        contents = await storage.contents(starts if self._patterns else [source])
        environments = folders_with_markers(contents.files) if self._request.only_results else set()
        fetched_into_it = self._fetched_into(folder_here.resolve()) if folder_here else set()
        row_inputs = _inputs_in_row_folders(contents.files)

        def is_wanted(name: str) -> bool:
            if name in fetched_into_it or name in row_inputs:
                return False
            if self._request.only_results and (folder := cache_or_environment(name, environments)):
                if not is_tools_own(folder) and name not in self._past.uploaded:
                    self._result.skipped[folder] = "a cache or an environment, which `fetch --all` brings"
                return False
            if any(map(is_qdecks, name.removeprefix(source if source != "." else "").split("/"))):
                return any(each.matches(name) and any(map(is_qdecks, each.parts)) for each in self._patterns)
            return not self._patterns or any(pattern.matches(name) for pattern in self._patterns)

        def may_hold_wanted(name: str) -> bool:
            return is_wanted(name) or any(pattern.may_match_within(name) for pattern in self._patterns)

        return Contents(
            await asyncio.to_thread(lambda: {name: file for name, file in contents.files.items() if is_wanted(name)}),
            {name: why for name, why in contents.unreadable.items() if may_hold_wanted(name)},
            {name: what for name, what in contents.others.items() if may_hold_wanted(name)},
        )

    def _fetched_into(self, folder: Path) -> set[str]:
        """The names of the copies that earlier fetches put inside the job's own folder."""
        places = ((name, copy) for name, copies in self._past.copies.items() for copy in copies if not copy.is_upload)
        return {place for name, copy in places if (place := os.path.relpath(copy.local_path, folder)) != name}

    def _is_of_the_jobs_time(self, name: str) -> bool:
        return (self._past.since or -math.inf) <= self._stored[name].changed_at <= (self._past.until or math.inf)

    def _maybe_uploads(self) -> dict[str, StoredFile]:
        uploaded = (
            name for name in self._stored if name in self._past.copies and self._past.copies[name][-1].is_upload
        )
        return {name: self._stored[name] for name in uploaded}

    def _is_result(self, name: str, stored_hash: str | None) -> bool:
        if self._stored[name].is_old_upload:
            return False
        return self._is_of_the_jobs_time(name) and not is_as_uploaded(stored_hash, self._past.copies.get(name, ()))

    def _is_asked_for(self, name: str) -> bool:
        return name not in self._not_its_work or name in self._named

    def _sizes_here(self, names: Iterable[str]) -> dict[str, int]:
        return {name: os.path.getsize(self._target(name)) for name in names if os.path.isfile(self._target(name))}

    def _may_write(self, name: str, new_hash: str | None) -> bool:
        """If not, this notes what became of the file. It is asked before the download, and again after it."""
        target = self._target(name)
        try:
            if not Path(os.path.realpath(target.parent)).is_relative_to(os.path.realpath(self._into)):
                self._result.failed[name] = f"a link here leads out of {self._into}"
            elif not os.path.lexists(target):
                return True
            elif target.is_dir():
                self._result.failed[name] = "a folder here has its name"
            elif target.is_file() and (here := examine(target)).hash == new_hash:
                self._note_arrival(name, here.size, here.hash)
            elif self._request.overwrite or (target.is_file() and here.hash in self._replaceable(name)):
                return True
            else:
                self._result.kept.append(name)
        except OSError as error:
            self._result.failed[name] = f"the file here can't be read: {error.strerror}"
        return False

    def _replaceable(self, name: str) -> set[str]:
        """The hashes of what was uploaded, and of what an earlier fetch of this job wrote.

        A copy that was fetched after the job's end stays if a later job has had the folder, as it may be the only one.
        """
        final = {copy.hash for copy in self._fetched_before(name) if copy.changed_at and self._past.has_successor}
        hashes = {copy.hash for copy in self._fetched_before(name)} - final
        return hashes | {self._past.uploaded[name].hash} if name in self._past.uploaded else hashes

    def _note_arrival(self, name: str, size: int, digest: str) -> None:
        self._result.names.append(name)
        if is_as_uploaded(digest, self._past.copies.get(name, ())):
            return
        stored = self._stored.get(name)
        changed_at = stored.changed_at if stored and self._past.is_over and stored.size == size else None
        self.copies_made[name] = Copy(str(self._target(name)), size, digest, changed_at, self._past.key)

    @contextmanager
    def _arrivals(self) -> Iterator[Path]:
        """Inside the destination, so that a rename gives each file its name."""
        try:
            self._into.mkdir(parents=True, exist_ok=True)
            for left_over in self._into.glob(f"{PARTIAL}*"):
                with suppress(OSError):
                    if time.time() - left_over.stat().st_mtime > _ABANDONED_AFTER:
                        _remove(left_over)
            with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=self._into) as folder:
                yield Path(folder)
        except OSError as error:
            raise Refused(f"Can't write to {self._into}: {error.strerror}.") from None

    async def _place_all(self, arrivals: Path, names: Iterable[str]) -> None:
        """Runs to its end, so that every file that was written is also remembered."""

        def place_each() -> None:
            for name in names:
                self._place(arrivals, name)

        placing = asyncio.ensure_future(asyncio.to_thread(place_each))
        try:
            await asyncio.shield(placing)
        finally:
            await asyncio.wait([placing])

    def _place(self, arrivals: Path, name: str) -> None:
        try:
            new = examine(arrivals / inside(name))
            if self._may_write(name, new.hash):
                self._target(name).parent.mkdir(parents=True, exist_ok=True)
                new.path.replace(self._target(name))
                self._note_arrival(name, new.size, new.hash)
        except OSError as error:
            self._result.failed[name] = f"it can't be written here: {error.strerror}"


def _inputs_in_row_folders(files: Mapping[str, StoredFile]) -> set[str]:
    """The folder of a sweep's task holds the job's inputs too while the task runs, and after it was killed outright."""
    folders = {folder for folder, _, last in (name.rpartition("/") for name in files) if last.startswith(ROW_INPUTS)}
    found = set()
    for name, file in files.items() if folders else ():
        *folder, inner = name.split("/", 2)
        original = files.get(inner) if "/".join(folder) in folders else None
        if original and file.modified_at and (file.size, file.modified_at) == (original.size, original.modified_at):
            found.add(name)
    return found


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()
