"""Copying files from Azure to this machine."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from qdeck_backends.transport.base import Report
from qdeck_backends.transport.concurrency import for_each
from qdeck_store.answers import Progress
from qdeck_store.errors import Refused


class Source(NamedTuple):
    size: int
    pieces: Callable[[], AsyncIterator[bytes]]


async def download(files: Mapping[str, Source], into: Path, report: Report) -> dict[str, str]:
    """Gives the reason for each file that did not arrive whole, and leaves no part of it."""
    failed: dict[str, str] = {}
    done, total = 0, sum(file.size for file in files.values())

    async def copy(name: str) -> None:
        nonlocal done
        target = into / name
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                async for piece in files[name].pieces():
                    written = await asyncio.to_thread(file.write, piece)
                    done += written
                    report(Progress(name, min(done, total), total))
        except Refused as error:
            failed[name] = str(error).rstrip(".")
        except OSError as error:
            failed[name] = f"it can't be written here: {error.strerror}"
        if name in failed:
            with suppress(OSError):
                target.unlink()

    await for_each(files, copy)
    return failed
