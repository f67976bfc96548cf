"""Copying files from the login host as a tar stream, trusting none of the names in it."""

import asyncio
import math
import os
import shutil
import tarfile
import tempfile
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import IO

from qdeck_backends.transport.base import Command, Report, Result
from qdeck_backends.transport.quoting import quote_path
from qdeck_backends.transport.session import Session
from qdeck_backends.transport.upload import inside
from qdeck_store.answers import Progress
from qdeck_store.errors import BadReply, Refused, UsageError

# Prints the total size on a line, then the archive. An unquoted word is expanded as a pattern, never as code.
# Links to files are followed; links to folders only where a pattern names them.
_PACK = r"""
cd {folder} || exit 3
IFS=
for pattern do
  shift
  if [ -e "./$pattern" ]; then set -- "$@" "./$pattern"; continue; fi
  for name in ./$pattern; do [ ! -e "$name" ] || set -- "$@" "$name"; done
done
[ $# -gt 0 ] || exit 0
find -H "$@" \( -type f -o -type l \) -exec ls -lnLdq {{}} + 2>/dev/null |
  awk '/^-/ {{ size += $5 }} END {{ printf "%.0f\n", size }}'
find -H "$@" \( -type f -o -type d -o -type l -exec test -f {{}} \; \) -print0 | tar -chf - --no-recursion --null -T -
"""


async def fetch(session: Session, folder: str, patterns: Sequence[str], into: Path, report: Report) -> list[str]:
    if not patterns and folder.rstrip("/") in ("~", (await session.account()).home.rstrip("/")):
        raise Refused("The job's folder is your whole home; say which files to fetch.")
    argv = ["sh", "-c", _PACK.format(folder=quote_path(folder)), "sh", *map(inside, patterns or ["."])]
    command = Command(argv, env={"LC_ALL": "C"}, unset=["TAR_OPTIONS", "BLOCK_SIZE", "LS_BLOCK_SIZE"], scheduler=False)
    try:
        into.mkdir(parents=True, exist_ok=True)
        # Nothing is unpacked until all has arrived, so a lost link leaves no file cut short.
        with tempfile.TemporaryFile(dir=into) as archive:
            total = await _receive(session, command, folder, archive, report)
            names = await asyncio.to_thread(unpack, archive, into) if archive.tell() else []
    except OSError as error:
        raise Refused(f"Can't write to {error.filename or into}: {error.strerror}.") from None
    report(Progress(folder, total, total))
    return names


async def _receive(session: Session, command: Command, folder: str, archive: IO[bytes], report: Report) -> int:
    script, head, total = await session.script(), b"", None
    async with session.exchange(script, script.batch([command]), command) as answer:
        while chunk := await answer.read(math.inf):
            # The timeout is for a stall, not for the whole transfer.
            answer.expect("The download", session.config.timeout)
            if total is None:
                head, whole, chunk = (head + chunk).partition(b"\n")
                if not head.isdigit() or len(head) > 20:
                    raise BadReply(f"The size of {folder} could not be read.")
                if not whole:
                    continue
                total = int(head)
            await asyncio.to_thread(archive.write, chunk)
            report(Progress(folder, min(archive.tell(), total), total))
    # A running job's files grow while they are read, which GNU tar reports with status 1.
    trouble = b"\n".join(line for line in answer.stderr.splitlines() if b"as we read it" not in line)
    if answer.status > 1 or (answer.status and trouble):
        raise Refused(f"Can't download from {folder}: {Result(answer.status, b'', trouble).complaint}")
    return total or 0


def is_wanted(name: str, patterns: Sequence[str]) -> bool:
    """Picks files as `_PACK` does, where no shell can: by name or glob, a folder with all that it holds."""
    parts = PurePosixPath(name).parts
    return not patterns or any(
        parts[: len(wanted)] == wanted or (len(parts) >= len(wanted) and all(map(fnmatchcase, parts, wanted)))
        for wanted in (PurePosixPath(pattern).parts for pattern in patterns)
    )


def unpack(archive: IO[bytes], into: Path, patterns: Sequence[str] = ()) -> list[str]:
    """Write an archive's files and folders, and nothing else, under `into`; gives the files' names."""
    archive.seek(0)
    root, names = into.resolve(), set()
    try:
        with tarfile.open(fileobj=archive, mode="r:", encoding="utf-8") as tar:
            for member in tar:
                name = inside(member.name)
                if not is_wanted(name, patterns):
                    continue
                target = root / name
                if not (target if member.isdir() else target.parent).resolve().is_relative_to(root):
                    raise Refused(f"{target} leads outside {into}, so it was not written.")
                if member.isdir():
                    target.mkdir(parents=True, exist_ok=True)
                elif (member.isfile() or member.islnk()) and name not in names and (data := tar.extractfile(member)):
                    _write(data, target, member)
                    names.add(name)
    except (tarfile.TarError, KeyError, UsageError) as error:
        raise BadReply(f"The downloaded archive is not usable: {error}") from None
    return sorted(names)


def _write(data: IO[bytes], target: Path, member: tarfile.TarInfo) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(dir=target.parent, prefix=".qdeck-")
    try:
        with open(descriptor, "wb") as file:
            shutil.copyfileobj(data, file)
        os.chmod(partial, member.mode & 0o777 | 0o600)
        os.utime(partial, (member.mtime, member.mtime))
        os.replace(partial, target)
    finally:
        Path(partial).unlink(missing_ok=True)
