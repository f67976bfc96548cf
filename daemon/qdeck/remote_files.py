"""The user's files on a cluster: CLUSTER:PATH, or REF/PATH for those in a job's folder."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from qdeck.fetching import Results, job_to_fetch, note_skipped
from qdeck.refs import LAST
from qdeck.session import Session
from qdeck_daemon.rpc.client import OnProgress
from qdeck_daemon.rpc.messages import GetFiles, ListFiles, PutFiles, ReadFile, RemotePath, RemoveFiles
from qdeck_store.answers import FetchRequest, FileEntry, FolderListing
from qdeck_store.config.schedulers import NEEDS_URL
from qdeck_store.db.manifests import find_old_job
from qdeck_store.db.reader import natural_key
from qdeck_store.errors import Refused, UsageError
from qdeck_store.records import Cluster, Job, Scratch
from qdeck_store.text.safe import printable
from qdeck_store.text.times import iso
from qdeck_store.text.units import MIB, format_size, plural

MOST_ENTRIES = 300_000
USUAL_DEADLINE = 60


class FileFields(Struct, frozen=True, kw_only=True):
    name: str
    """The file's name."""
    path: str
    """Its whole path."""
    kind: str
    """It is a `file`, `folder`, `link` or `other`."""
    size: int | None
    """Its size. It is null for a folder that was not measured."""
    modified_at: str | None
    """When it last changed."""


class Remote(NamedTuple):
    """A path that exists, or that `put` is to make."""

    place: RemotePath
    # As the user would write it.
    label: str

    @classmethod
    def of_job(cls, job: Job, path: str = "") -> "Remote":
        return cls(RemotePath(job.cluster, job.uid, path), f"{job.ref}/{path}")

    @classmethod
    def on_cluster(cls, cluster: str, path: str) -> "Remote":
        return cls(RemotePath(cluster, None, path), f"{cluster}:{path}")

    @classmethod
    def of_scratch(cls, cluster: Cluster, disk: Scratch) -> "Remote | None":
        """None for a disk that can't be reached from the login host."""
        if cluster.profile.has_only_own_storage:
            return cls.on_cluster(cluster.name, "")
        if cluster.scheduler in NEEDS_URL or (disk.node and not cluster.profile.last_resort):
            return None
        return cls(RemotePath(cluster.name, None, disk.path, has_variables=True), f"{cluster.name}:{disk.path}")

    def child(self, name: str) -> "Remote":
        separator = "" if self.label.endswith((":", "/")) else "/"
        # A name such as ~ must not start the path.
        path = posixpath.join(self.place.path or ".", name)
        return Remote(replace(self.place, path=path), f"{self.label}{separator}{name}")

    def parent(self) -> "Remote":
        name = posixpath.basename(self.place.path.rstrip("/"))
        path = self.place.path.rstrip("/").removesuffix(name)
        return Remote(replace(self.place, path=path), self.label.rstrip("/").removesuffix(name))


def parse(session: Session, written: str) -> Remote:
    """Where `hpc:77/x` could be either, it is in the folder of the job. `hpc:./77/x` is the other."""
    cluster, colon, rest = written.partition(":")
    has_cluster = bool(colon) and "/" not in cluster
    first, _, path = (rest if has_cluster else written).partition("/")
    if not has_cluster:
        if not first or first.startswith((".", "~")):
            raise UsageError(f"{written!r} is not on a cluster; write CLUSTER:PATH or REF/PATH.")
        return Remote.of_job(job_to_fetch(session, first), path)
    session.cluster(cluster)
    ref = f"{cluster}:{first}"
    job = job_to_fetch(session, ref) if first == LAST else session.reader.find(ref) or find_old_job(session.reader, ref)
    return Remote.of_job(job, path) if job and first else Remote.on_cluster(cluster, rest)


def listing(session: Session, remote: Remote, most: int = MOST_ENTRIES, seconds: float | None = None) -> FolderListing:
    """With `seconds`, the folders in it are measured for that long at most."""
    found = session.client.call(ListFiles(remote.place, most, seconds))
    if not (found.is_folder or found.entries):
        raise Refused(f"There is no file or folder {printable(found.path)} on {remote.place.cluster}.")
    return found


def expand(session: Session, written: str) -> list[tuple[Remote, FolderListing]]:
    """Each match of a path whose last part may be a pattern, with the start of its listing."""
    remote = parse(session, written)
    pattern = posixpath.basename(remote.place.path.rstrip("/"))
    try:
        return [(remote, listing(session, remote, 1))]
    except Refused:
        if not re.search(r"[*?[]", pattern):
            raise
    folder = listing(session, parent := remote.parent())
    # As in a shell, so that `rm 'hpc:*'` spares .ssh.
    names = [each for each in folder.entries if pattern.startswith(".") or not each.name.startswith(".")]
    matches = [each for each in sorted(names, key=by_name) if fnmatchcase(each.name, pattern)]
    if not (matches and folder.is_folder):
        raise Refused(f"Nothing matches {printable(written)}.")
    return [
        (parent.child(each.name), FolderListing(posixpath.join(folder.path, each.name), [each], each.kind == "folder"))
        if each.kind != "link"
        else (parent.child(each.name), listing(session, parent.child(each.name), 1))
        for each in matches
    ]


def by_name(entry: FileEntry) -> str:
    return natural_key(entry.name)


def ls(session: Session, written: str, seconds: float | None = None) -> list[FileFields]:
    """What a folder holds, or the file itself. With `seconds`, the largest comes first, and folders have sizes too."""
    found: list[FileFields] = []
    for remote, start in expand(session, written):
        whole = listing(session, remote, seconds=seconds) if start.is_folder else start
        if not whole.is_complete and len(whole.entries) >= MOST_ENTRIES:
            session.note(f"Only the first {MOST_ENTRIES:,} names in {printable(whole.path)} are listed.")
        elif not whole.is_complete:
            session.note(f"The time ran out before all the folders in {printable(whole.path)} were measured.")
        for each in sorted(whole.entries, key=by_name):
            path = posixpath.join(whole.path, each.name) if whole.is_folder else whole.path
            when = iso(each.modified_at)
            found.append(FileFields(name=each.name, path=path, kind=each.kind, size=each.size, modified_at=when))
    return found if seconds is None else sorted(found, key=lambda each: -(each.size or 0))


def read(session: Session, remote: Remote, most: int | None = None) -> Iterator[bytes]:
    """What the file holds now, a piece at a time."""
    chunk = session.client.call(ReadFile(remote.place, 0, most or 4 * MIB))
    end = min(chunk.size, most or chunk.size)
    yield chunk.data
    while chunk.data and (offset := chunk.offset + len(chunk.data)) < end:
        chunk = session.client.call(ReadFile(remote.place, offset, end - offset))
        yield chunk.data


def cat(session: Session, written: str) -> Iterator[bytes]:
    for remote, start in expand(session, written):
        if start.is_folder:
            raise Refused(f"{printable(remote.label)} is a folder.")
        yield from read(session, remote)


def get(
    session: Session, sources: Sequence[str], to: str, *, overwrite: bool = False, progress: OnProgress | None = None
) -> Iterator[Results]:
    """As `cp -r` does: into `to` if that is a folder, and otherwise under that name. One answer for each source."""
    found = [match for written in sources for match in expand(session, written)]
    is_into = os.path.isdir(to) or to.endswith("/")
    if len(found) > 1 and not is_into:
        raise UsageError(f"{to} is not a folder, and there are {len(found):,} things to copy.")
    _refuse_namesakes([posixpath.basename(start.path) for _, start in found])
    for remote, start in found:
        is_merged = remote.label.endswith("/.")
        target = Path(to, posixpath.basename(start.path)) if is_into and not is_merged else Path(to)
        yield get_one(session, remote, target, is_folder=start.is_folder, overwrite=overwrite, progress=progress)


def raise_if_incomplete(answers: Sequence[Results]) -> None:
    """Names every file that `get` did not copy."""
    if problems := [line for each in answers for line in each.problems("Copy it to another place")]:
        raise Refused("\n".join(problems))


def get_one(
    session: Session,
    remote: Remote,
    target: Path,
    *,
    is_folder: bool,
    overwrite: bool = False,
    progress: OnProgress | None = None,
) -> Results:
    into, new_name = (target, ".") if is_folder else (target.parent, target.name)
    wanted = FetchRequest((), str(into.resolve()), overwrite=overwrite, new_name=new_name)
    fetched = session.client.call(GetFiles(remote.place, wanted), progress=progress)
    note_skipped(session, fetched)
    if is_folder:
        target.mkdir(parents=True, exist_ok=True)
    elif not (fetched.names or fetched.kept or fetched.failed):
        raise Refused(f"{printable(remote.label)} is not a file that can be copied.")
    return Results(into, fetched)


def put(
    session: Session, sources: Sequence[str], to: str, *, overwrite: bool = False, progress: OnProgress | None = None
) -> list[str]:
    """As `cp -r` does. Gives the paths of the copies."""
    for source in sources:
        if not os.path.lexists(source):
            raise UsageError(f"There is no file or folder {printable(source)} here.")
    remote, is_into = parse(session, to), to.endswith("/")
    with suppress(Refused):
        is_into = is_into or listing(session, remote, 1).is_folder
    if len(sources) > 1 and not is_into:
        raise UsageError(f"{printable(to)} is not a folder, and there are {len(sources):,} things to copy.")
    _refuse_namesakes([os.path.basename(os.path.abspath(source)) for source in sources])
    paths: list[str] = []
    for source in sources:
        whole, is_merged = os.path.abspath(source), os.path.basename(source) == "."
        target = remote.child(os.path.basename(whole)) if is_into and not is_merged else remote
        copies, notes = session.client.call(PutFiles(whole, target.place, overwrite), progress=progress)
        paths += copies
        for note in notes:
            session.note(note)
    return paths


def _refuse_namesakes(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise UsageError(f"Two of these are named {printable(twice)}, so one copy would replace the other.")


def rm(session: Session, written: Sequence[str]) -> list[str]:
    """Asks first. Gives the paths that were removed."""
    for each in written:
        # That is what a script's "$job/$file" comes to when the file is not set.
        if each.endswith("/") and (place := parse(session, each).place).uid and not place.path.strip("/"):
            raise UsageError(f"{printable(each)} names no file. To remove the job's whole folder, leave out the /.")
    found = [match for each in written for match in expand(session, each)]
    lines = [f"  {remote.place.cluster}:{printable(start.path)} ({what_it_is(start)})" for remote, start in found]
    shown = [*lines[:20], *([f"  and {len(lines) - 20:,} more"] if len(lines) > 20 else [])]
    session.confirm("\n".join([*shown, f"Remove {'it' if len(found) == 1 else plural(len(found), 'thing')} for good?"]))
    remove(session, [remote for remote, _ in found])
    return [start.path for _, start in found]


def remove(session: Session, remotes: Sequence[Remote]) -> None:
    for cluster in dict.fromkeys(remote.place.cluster for remote in remotes):
        session.client.call(RemoveFiles([each.place for each in remotes if each.place.cluster == cluster]))


def what_it_is(start: FolderListing) -> str:
    if start.is_folder:
        return "a folder, with all that it holds"
    size = start.entries[0].size
    return "a link or a special file" if size is None else format_size(size)
