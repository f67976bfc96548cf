"""Reading and writing small pieces of files on a login host, in one round trip each."""

import posixpath
from collections.abc import AsyncIterator, Mapping, Sequence

from qdeck_backends.transfer.storage import inside
from qdeck_backends.transport.base import Command, Result, Transport
from qdeck_backends.transport.quoting import quote_path
from qdeck_backends.transport.sh_files import sh_argv, sh_file
from qdeck_store.answers import LogChunk
from qdeck_store.errors import BadReply, Refused

# The statuses of read_range.sh and search_range.sh.
_MISSING, _UNREADABLE = 3, 4
_CHUNK = 1 << 18


async def read_range(transport: Transport, path: str, offset: int, length: int) -> LogChunk:
    """Up to `length` bytes from `offset`, which counts from the end if negative, and stops at the file's size."""
    return parse_range(await transport.run(range_command(path, offset, length)), path)


def range_command(path: str, offset: int, length: int) -> Command:
    return Command(on_file("read_range", path, str(offset), str(length)), scheduler=False)


def check_readable(result: Result, path: str) -> None:
    if result.status == _MISSING:
        raise Refused(f"{path} does not exist.")
    if result.status == _UNREADABLE:
        raise Refused(f"{path} is not a file that you can read.")


def parse_range(result: Result, path: str) -> LogChunk:
    check_readable(result, path)
    head, _, data = result.output(f"Reading {path}").partition(b"\n")
    try:
        start, size = map(int, head.split())
    except ValueError:
        raise BadReply(f"The size of {path} could not be read.") from None
    return LogChunk(data, start, size)


async def write_files(transport: Transport, folder: str, files: Mapping[str, bytes]) -> None:
    """Create `folder` and write files under their relative names. A file appears whole or not at all."""
    commands = [Command(["sh", "-c", f"mkdir -p {quote_path(folder)}"], scheduler=False)]
    for name, data in files.items():
        path = posixpath.join(folder, inside(name))
        commands.append(Command(on_file("write_file", path, str(len(data))), stdin=data, scheduler=False))
    await run_or_refuse(transport, commands, f"Can't write in {folder}")


async def send_file(transport: Transport, path: str, data: bytes) -> None:
    """Like `write_files`, for one file of any size."""

    async def chunks() -> AsyncIterator[bytes]:
        for start in range(0, len(data), _CHUNK):
            yield data[start : start + _CHUNK]

    result = await transport.send(Command(on_file("write_file", path, str(len(data))), scheduler=False), chunks())
    if result.status:
        raise Refused(f"Can't write {path}: {result.complaint}")


async def run_or_refuse(transport: Transport, commands: Sequence[Command], problem: str) -> None:
    """For commands that make files and folders. The refusal is `problem`, with the first failure's words."""
    for result in await transport.run_all(commands):
        if result.status:
            raise Refused(f"{problem}: {result.complaint}")


def on_file(script: str, path: str, *arguments: str) -> list[str]:
    """The path becomes $1 inside the shell, where a leading ~ can be filled in."""
    return sh_argv(f'set -- {quote_path(path)} "$@"\n{sh_file(__package__, script)}', *arguments)
