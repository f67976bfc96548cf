"""A job's folder, wherever it is kept. A storage only moves bytes; `sending` and `fetching` decide what may move."""

from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Protocol

from qdeck_backends.transfer.local_files import LocalFile
from qdeck_backends.transfer.patterns import Pattern
from qdeck_backends.transfer.snapshots import Snapshots
from qdeck_backends.transport.base import Report
from qdeck_store.answers import FileEntry, FolderListing, LogChunk
from qdeck_store.errors import Refused, UsageError
from qdeck_store.text.safe import printable

# qdeck's own part of a job's folder, which is never uploaded, and is fetched only by name.
OWN_FOLDER = ".qdeck"
# An upload waits in INCOMING/TAG until all of it has arrived. The files that it replaces stay in REPLACED/TAG.
INCOMING = f"{OWN_FOLDER}/incoming"
REPLACED = f"{OWN_FOLDER}/replaced"
# In the folder of a sweep's task, for as long as that also holds the job's inputs.
ROW_INPUTS = f"{OWN_FOLDER}-inputs"
# How the name starts of anything that is still on its way.
PARTIAL = f"{OWN_FOLDER}-part-"


def is_qdecks(part: str) -> bool:
    """Whether this part of a path is qdeck's own folder, or one of its temporary files."""
    return part == OWN_FOLDER or part.startswith(f"{OWN_FOLDER}-")


def inside(name: str) -> str:
    """A name that is certain to stay within its folder."""
    path = PurePosixPath(name)
    if not name or path.is_absolute() or ".." in path.parts:
        raise UsageError(f"{name!r} must be a relative name without '..'.")
    return str(path)


def range_within(size: int, offset: int, length: int) -> tuple[int, int]:
    """The start and length of what a file of this size has of a range. A negative offset counts from its end."""
    start = max(0, size + offset) if offset < 0 else min(offset, size)
    return start, min(length, size - start)


class SomeMissing(Refused):
    """Ends a backend's own `fetch` when the other files have arrived."""

    def __init__(self, reasons: Mapping[str, str]) -> None:
        super().__init__(f"{len(reasons):,} of the files could not be fetched.")
        self.reasons = reasons


class NoFolder(Refused):
    """The job's folder does not exist."""


class NoSuchFile(Refused):
    def __init__(self, path: str) -> None:
        super().__init__(f"There is no file or folder {printable(path)}.")


class StoredFile(NamedTuple):
    size: int
    # By the storage's own clock. Every write moves it, and no program can set it back.
    changed_at: float
    # None where the storage keeps no modes.
    is_executable: bool | None = None
    # Whether the storage knows it for an upload by an earlier release, which kept no note of its copies.
    is_old_upload: bool = False
    # Where the storage keeps them: its permissions, and the time of its last write, which programs can set.
    mode: int | None = None
    modified_at: float | None = None


class Contents(NamedTuple):
    """Names are relative to the job's folder."""

    files: dict[str, StoredFile]
    # What could not be looked at, such as a locked folder, and why.
    unreadable: dict[str, str]
    # What holds no data of its own, such as a socket or a broken link, and what it is.
    others: dict[str, str]


class Storage(Protocol):
    """One job's folder. Names are relative, with / between their parts, and hashes are SHA-256 in hex."""

    def check_names(self, names: Collection[str]) -> dict[str, str]:
        """Why each of the names that this storage can't hold is refused. It does no I/O."""

    async def now(self) -> float | None:
        """The clock behind `changed_at`; None if it can't be read. Called only once the folder has been made."""

    async def starts_of(self, pattern: Pattern) -> list[str]:
        """Names at or under which all of the pattern's matches are."""
        return [pattern.fixed_start]

    async def contents(self, names: Collection[str]) -> Contents:
        """The files at or under these names, of which "." is the whole folder. Missing names are left out.

        Raises NoFolder if the folder itself is missing.
        """

    async def hashes(self, files: Mapping[str, StoredFile]) -> dict[str, str]:
        """Leaves out the files that can't be read."""

    async def upload(
        self, tag: str, files: Mapping[str, LocalFile], folders: Mapping[str, Path], report: Report
    ) -> None:
        """Make the job's folder, and put the files there under names that no job uses. Read them with `chunks`.

        `folders` are those to make, empty ones included, each with the one here whose mode it should get.
        """

    async def commit(self, tag: str) -> None:
        """Give that upload's files their real names. A file that had the name stays readable as REPLACED/TAG/NAME.

        Wherever this is cut short, each name must have either its old file or its new one.
        """

    async def discard(self, tag: str) -> None:
        """Remove an upload that will not be committed."""

    async def download(self, files: Mapping[str, StoredFile], into: Path, report: Report) -> dict[str, str]:
        """Copy files into an empty folder on this machine. Gives the reason for each that did not arrive whole.

        What came of a large file before the link was cut may stay beside that folder, under a name that starts with
        PARTIAL, for the next try.
        """

    def snapshots(self, name: str, memory: Path) -> Snapshots | None:
        """The store of this name beside the folder. `memory` is a file on this machine for its own notes."""
        return None

    async def entries(self, name: str, most: int) -> FolderListing:
        """What a folder holds directly, or the file of that name. Raises NoSuchFile."""
        listing = await self.sizes(name, 0)
        entries = [FileEntry(each.name, "folder") if each.kind == "folder" else each for each in listing.entries]
        return FolderListing(name, entries[:most], listing.is_folder, len(entries) <= most)

    async def sizes(self, name: str, seconds: float) -> FolderListing:
        """Like `entries`, with the size of all that each folder holds, as far as can be told in that time."""
        files = (await self.contents([name])).files
        if name in files:
            file = FileEntry(PurePosixPath(name).name, "file", files[name].size, files[name].changed_at)
            return FolderListing(name, [file], is_folder=False)
        if not files and name != ".":
            raise NoSuchFile(name)
        found: dict[str, FileEntry] = {}
        for path, stored in files.items():
            first, is_deeper, _ = path.removeprefix(f"{name}/").partition("/")
            size = stored.size + ((found[first].size or 0) if first in found else 0)
            found[first] = FileEntry(first, "folder" if is_deeper else "file", size, stored.changed_at)
        return FolderListing(name, list(found.values()))

    async def read(self, name: str, offset: int, length: int) -> LogChunk:
        """Up to `length` bytes of a file."""
        raise Refused("A file on this cluster can't be read in pieces; fetch it instead.")

    async def remove(self, name: str) -> None:
        """A file, or a folder with all that it holds. "." is the whole folder."""
        raise Refused("qdeck can't remove files on this cluster.")

    async def whole_size(self) -> int | None:
        """The room that the folder takes. Raises NoFolder."""
        return sum(file.size for file in (await self.contents(["."])).files.values())
