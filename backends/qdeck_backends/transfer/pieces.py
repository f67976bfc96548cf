"""Sending files to a folder on the login host so that a cut, or a Ctrl-C, costs only the last moment.

A piece is named after its contents. What has arrived of it stays in the folder, and the next try sends the rest.
"""

import asyncio
import hashlib
import re
import tarfile
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from qdeck_backends.transfer import archives
from qdeck_backends.transfer.local_files import LocalFile
from qdeck_backends.transfer.resuming import despite_cuts
from qdeck_backends.transport.base import Command, Report, Result, Transport
from qdeck_backends.transport.sh_files import sh_argv, sh_file
from qdeck_store.answers import Progress
from qdeck_store.errors import Refused
from qdeck_store.text.units import KIB

# As in pieces.sh. A piece goes on from a multiple of this.
_BLOCK = 64 * KIB
# This much goes inside the next request, which saves two round trips.
_MOST_INLINE = 128 * KIB
_CHUNK = 256 * KIB
# In seconds. The host prints nothing while it hashes what it has and joins the parts.
PATIENCE = 3600


def name_for(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]


class Piece(NamedTuple):
    name: str
    size: int
    chunks: Callable[[], Iterator[bytes]]
    # For the progress bar.
    label: str = ""
    modified_at: float | None = None

    @classmethod
    def of_file(cls, file: LocalFile, label: str, variant: object) -> "Piece":
        """Files with the same contents are the same piece, unless their `variant` differs."""
        return cls(name_for(file.hash, variant), file.size, partial(file.chunks, _CHUNK), label, file.modified_at)

    @classmethod
    def of_archive(cls, files: Mapping[str, LocalFile], folders: Mapping[str, Path]) -> "Piece":
        def chunks() -> Iterator[bytes]:
            return (chunk for chunk, _ in archives.pack(files, folders))

        name = name_for([(name, file.hash) for name, file in files.items()], list(folders))
        return cls(name, archives.packed_size(files, folders), chunks, next(iter(files), ""))

    @classmethod
    def of_bytes(cls, data: bytes, variant: object) -> "Piece":
        return cls(name_for(data, variant), len(data), lambda: iter([data]))


async def send_pieces(transport: Transport, folder: str, pieces: Sequence[Piece], report: Report) -> list[Command]:
    """Gives the commands that finish the sending. Once the caller has run them, each piece is in `folder`."""
    pieces = list({piece.name: piece for piece in pieces}.values())
    if sum(piece.size for piece in pieces) <= _MOST_INLINE:
        archive = await asyncio.to_thread(lambda: b"".join(chunk for chunk, _ in _archive(pieces, {})))
        return [_command("unpack_pieces", folder, stdin=archive)]

    async def attempt(report: Report) -> None:
        listed = await transport.run(_command("list_pieces", folder))
        refuse_failed_upload(listed, folder)
        starts = await asyncio.to_thread(_starts, pieces, listed.stdout)

        async def chunks() -> AsyncIterator[bytes]:
            archive = _archive(pieces, starts)
            while found := await asyncio.to_thread(next, archive, None):
                yield found[0]
                report(found[1])

        refuse_failed_upload(await transport.send(_command("unpack_pieces", folder, timeout=None), chunks()), folder)

    await despite_cuts(attempt, report)
    return [_command("join_pieces", folder)]


def refuse_failed_upload(result: Result, folder: str) -> None:
    if result.status:
        is_full = re.search(rb"Wrote only|No space left|quota exceeded", result.stderr)
        why = "the disk is full, or your quota is used up." if is_full else result.complaint
        raise Refused(f"Can't upload to {folder}: {why}")


def _command(function: str, folder: str, stdin: bytes = b"", timeout: float | None = PATIENCE) -> Command:
    argv = sh_argv(f"{sh_file(__package__, 'pieces')}{function}", folder)
    return Command(argv, stdin=stdin, timeout=timeout, scheduler=False)


def _starts(pieces: Sequence[Piece], listing: bytes) -> dict[str, int]:
    """How many bytes of each piece the host has, where those are the right ones."""
    found = re.findall(r"^(\w+) (\d+) ([0-9a-f]{64})", listing.decode("ascii", "replace"), re.MULTILINE)
    there = {name: (int(blocks) * _BLOCK, digest) for name, blocks, digest in found}
    return {
        piece.name: there[piece.name][0]
        for piece in pieces
        if piece.name in there and _hash_of_start(piece, there[piece.name][0]) == there[piece.name][1]
    }


def _hash_of_start(piece: Piece, length: int) -> str:
    digest = hashlib.sha256()
    for chunk in piece.chunks():
        digest.update(chunk[:length])
        if (length := length - len(chunk)) <= 0:
            break
    return digest.hexdigest()


def _archive(pieces: Sequence[Piece], starts: Mapping[str, int]) -> Iterator[tuple[bytes, Progress]]:
    done, total = sum(starts.values()), sum(piece.size for piece in pieces)
    for piece in pieces:
        skip = starts.get(piece.name, 0)
        name, size = f"{piece.name}.{skip // _BLOCK}" if skip else piece.name, piece.size - skip
        header = archives.header(name, tarfile.REGTYPE, 0o600, piece.modified_at or time.time(), size)
        yield header, Progress(piece.label, done, total)
        for chunk in piece.chunks():
            rest, skip = chunk[skip:], max(0, skip - len(chunk))
            if rest:
                done += len(rest)
                yield rest, Progress(piece.label, done, total)
        yield bytes(-size % tarfile.BLOCKSIZE), Progress(piece.label, done, total)
    yield bytes(2 * tarfile.BLOCKSIZE), Progress("", total, total)
