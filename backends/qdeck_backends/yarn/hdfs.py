"""A job's folder in HDFS, through WebHDFS: one archive goes there, and one comes back from each container."""

import asyncio
import fnmatch
import posixpath
import tarfile
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import IO, Any, NamedTuple

from yarl import URL

from qdeck_backends.transport.base import Report
from qdeck_backends.transport.download import unpack
from qdeck_backends.yarn.replies import expecting, items
from qdeck_backends.yarn.web import Rejected, Web, read_json
from qdeck_store.answers import Progress
from qdeck_store.errors import BadReply, NeedsLogin, Refused, Unreachable
from qdeck_store.units import MIB

UPLOADS = "upload-*.tar"
RESULTS = "results-*.tar"


class Archive(NamedTuple):
    name: str
    size: int
    modified: int


def in_hdfs(folder: str | None) -> bool:
    return (folder or "").startswith("hdfs://")


def hdfs_path(folder: str) -> str:
    return "/" + folder.removeprefix("hdfs://").partition("/")[2]


class Hdfs:
    def __init__(self, web: Web, namenodes: Sequence[URL], spool: Path) -> None:
        self._web, self._namenodes, self._spool = web, list(namenodes), spool

    async def home(self) -> str:
        reply = await self._call("GET", "/", "GETHOMEDIRECTORY")
        with expecting("home folder"):
            return str(reply["Path"])

    async def prepare(self, folder: str, tag: str, files: Mapping[str, Path], report: Report) -> Archive | None:
        """Make the folder. Gives its uploads, which may be those of an earlier run."""
        await self._call("PUT", folder, "MKDIRS", permission="700")
        if files:
            # Not over an earlier run's: YARN fails its waiting tasks if their file has changed.
            return await self._upload(files, folder, UPLOADS.replace("*", tag), report)
        earlier = await self._archives(folder, UPLOADS)
        return earlier[-1] if earlier else None

    async def token(self, renewer: str, service: str) -> str:
        """A delegation token with which a secure cluster's nodes act for the user."""
        query = {"renewer": renewer, "kind": "HDFS_DELEGATION_TOKEN", "service": service}
        reply = await self._call("GET", "/", "GETDELEGATIONTOKEN", **query)
        with expecting("delegation token"):
            return str(reply["Token"]["urlString"])

    async def _upload(self, files: Mapping[str, Path], folder: str, name: str, report: Report) -> Archive:
        path = posixpath.join(folder, name)
        with self._temporary() as archive:
            size = await asyncio.to_thread(_pack, files, archive)
            datanode = await self._redirect("PUT", path, "CREATE", overwrite="true", permission="600")
            async with self._web.open("PUT", datanode, timeout=0, data=_pieces(archive, size, report)):
                pass
        stored, modified = await self.status(path)
        if stored != size:
            raise BadReply(f"HDFS holds only part of {path}.")
        return Archive(name, size, modified)

    async def status(self, path: str) -> tuple[int, int]:
        reply = await self._call("GET", path, "GETFILESTATUS")
        with expecting("file status"):
            return int(reply["FileStatus"]["length"]), int(reply["FileStatus"]["modificationTime"])

    async def fetch(self, folder: str, patterns: Sequence[str], into: Path, report: Report) -> list[str]:
        # Where two containers wrote one name, the later wins.
        results = await self._archives(folder, RESULTS)
        names, done, total = set[str](), 0, sum(each.size for each in results)
        for name, _, _ in results:
            datanode = await self._redirect("GET", posixpath.join(folder, name), "OPEN")
            with self._temporary() as archive:
                async with self._web.open("GET", datanode, timeout=0) as response:
                    async for piece in response.content.iter_chunked(MIB):
                        done += await asyncio.to_thread(archive.write, piece)
                        report(Progress(name, done, total))
                names.update(await asyncio.to_thread(_unpack, archive, patterns, into))
        return sorted(names)

    async def _archives(self, folder: str, pattern: str) -> list[Archive]:
        """Oldest first."""
        reply = await self._call("GET", folder, "LISTSTATUS")
        with expecting("folder listing"):
            files = items(reply["FileStatuses"], "FileStatus")
            found = [Archive(file["pathSuffix"], file["length"], file["modificationTime"]) for file in files]
            return sorted((each for each in found if fnmatch.fnmatch(each.name, pattern)), key=attrgetter("modified"))

    def _temporary(self) -> IO[bytes]:
        self._spool.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=self._spool)

    async def _redirect(self, method: str, path: str, operation: str, **query: str) -> URL:
        found = await self._call(method, path, operation, **query)
        if not isinstance(found, URL):
            raise BadReply(f"The NameNode named no DataNode for {path}.")
        return found

    async def _call(self, method: str, path: str, operation: str, **query: str) -> Any:
        """The active NameNode's JSON, or where it redirects to."""
        problem: Exception = Refused("The cluster's config has no webhdfs.")
        for namenode in list(self._namenodes):
            url = namenode.with_path(f"/webhdfs/v1{path}").with_query(op=operation, **query)
            try:
                async with self._web.open(method, url) as response:
                    self._namenodes.sort(key=lambda each: each != namenode)
                    return URL(response.headers["Location"]) if response.status == 307 else await read_json(response)
            except NeedsLogin:
                raise
            except Rejected as error:
                problem = Refused(f"HDFS: {error}")
                if "standby" not in str(error).lower():
                    break
            except Unreachable as error:
                problem = error
        raise problem


def _pack(files: Mapping[str, Path], archive: IO[bytes]) -> int:
    try:
        with tarfile.open(fileobj=archive, mode="w", dereference=True, format=tarfile.GNU_FORMAT) as tar:
            for name, path in files.items():
                tar.add(path, name)
    except OSError as error:
        raise Refused(f"upload: {error.filename or 'the archive'}: {error.strerror}.") from None
    return archive.tell()


async def _pieces(archive: IO[bytes], size: int, report: Report) -> AsyncIterator[bytes]:
    archive.seek(0)
    while piece := await asyncio.to_thread(archive.read, MIB):
        yield piece
        report(Progress("upload", archive.tell(), size))


def _unpack(archive: IO[bytes], patterns: Sequence[str], into: Path) -> list[str]:
    try:
        return unpack(archive, into, patterns)
    except OSError as error:
        raise Refused(f"Can't write to {error.filename or into}: {error.strerror}.") from None
