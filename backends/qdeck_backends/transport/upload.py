"""Copying files to the login host as a tar stream, which works where a noisy shell breaks SFTP."""

import asyncio
import os
import stat
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from qdeck_backends.transport import reply
from qdeck_backends.transport.base import Command, Report, Result
from qdeck_backends.transport.link import CHUNK
from qdeck_backends.transport.quoting import quote_path
from qdeck_backends.transport.session import Session
from qdeck_store.answers import Progress
from qdeck_store.errors import Refused, UsageError


class Entry(NamedTuple):
    header: tarfile.TarInfo
    source: Path


def inside(name: str) -> str:
    """A name that is certain to stay within its folder."""
    path = PurePosixPath(name)
    if not name or path.is_absolute() or ".." in path.parts:
        raise UsageError(f"{name!r} must be a relative name without '..'.")
    return str(path)


def gather(files: Mapping[str, Path]) -> list[Entry]:
    """Everything to send. Links are followed, unless they lead nowhere or in a circle."""
    try:
        return [entry for name, path in files.items() for entry in _walk(inside(name), path, ())]
    except OSError as error:
        raise UsageError(f"Can't read {error.filename}: {error.strerror}.") from None


def _walk(name: str, path: Path, above: tuple[str, ...]) -> Iterator[Entry]:
    header = tarfile.TarInfo(name)
    if above and path.is_symlink() and (not path.exists() or os.path.realpath(path) in above):
        header.type, header.linkname = tarfile.SYMTYPE, os.readlink(path)
        yield Entry(header, path)
        return
    status = path.stat()
    header.mode, header.mtime = status.st_mode & 0o777, int(status.st_mtime)
    if stat.S_ISDIR(status.st_mode):
        header.type = tarfile.DIRTYPE
        header.mode |= 0o700
        if name != ".":
            yield Entry(header, path)
        for child in sorted(path.iterdir()):
            yield from _walk(f"{name}/{child.name}", child, (*above, os.path.realpath(path)))
    elif stat.S_ISREG(status.st_mode):
        path.open("rb").close()
        header.size = status.st_size
        yield Entry(header, path)
    elif not above:
        raise UsageError(f"{path} is neither a file nor a folder.")


def _archive(entries: Sequence[Entry]) -> Iterator[tuple[bytes, Progress]]:
    total, done, pending = sum(entry.header.size for entry in entries), 0, bytearray()
    for header, source in entries:
        pending += header.tobuf(tarfile.GNU_FORMAT, "utf-8")
        for data in _contents(source, header.size):
            pending += data
            done += len(data)
            if len(pending) >= CHUNK:
                yield bytes(pending), Progress(header.name, done, total)
                pending.clear()
        pending += bytes(-header.size % tarfile.BLOCKSIZE)
    yield (
        bytes(pending) + bytes(2 * tarfile.BLOCKSIZE),
        Progress(entries[-1].header.name if entries else "", done, total),
    )


def _contents(source: Path, size: int) -> Iterator[bytes]:
    if not size:
        return
    try:
        with source.open("rb") as file:
            while size:
                if not (data := file.read(min(size, CHUNK))):
                    raise Refused(f"{source} shrank while it was being uploaded.")
                size -= len(data)
                yield data
    except OSError as error:
        raise Refused(f"Can't read {source}: {error.strerror}.") from None


async def send(session: Session, entries: Sequence[Entry], folder: str, report: Report) -> None:
    place = quote_path(folder)
    lines = f"mkdir -p {place} && cd {place} && exec tar -xpof -"
    command = Command(["sh", "-c", lines], unset=["TAR_OPTIONS"], scheduler=False)
    script, pieces = await session.script(), _archive(entries)
    async with session.exchange(script, script.fed(command), command) as answer:
        while not answer.channel.ended and (piece := await asyncio.to_thread(next, pieces, None)):
            # The timeout is for a stall, not for the whole transfer.
            answer.expect("The upload", session.config.timeout)
            await answer.send(piece[0])
            report(piece[1])
        answer.channel.end_input()
        while await answer.read(reply.MAX_REPLY):
            pass
    if answer.status:
        raise Refused(f"Can't upload to {folder}: {Result(answer.status, b'', answer.stderr).complaint}")
