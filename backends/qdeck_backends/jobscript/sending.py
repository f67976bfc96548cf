"""Putting a job's uploads in its folder on the login host's file system."""

import asyncio
import posixpath
from pathlib import Path

from qdeck_backends.files import run_or_refuse
from qdeck_backends.jobscript.uploads import needs_sending, upload_map
from qdeck_backends.transport.base import Command, Report, Transport
from qdeck_backends.transport.upload import gather
from qdeck_store.spec import JobSpec


async def fill_folder(transport: Transport, spec: JobSpec, folder: str, report: Report) -> None:
    """Make the job's folder and upload into it."""
    files = upload_map(spec)
    if transport.is_local:
        files = {name: path for name, path in files.items() if Path(folder, name).resolve() != path.resolve()}
    make = Command(["mkdir", "-p", "--", folder], scheduler=False)
    await run_or_refuse(transport, [make], "Can't make the job's folder")
    if files and spec.uploaded_at is not None:
        files = await _still_to_send(transport, spec, files, folder)
    if files:
        await transport.upload(files, folder, report)


async def _still_to_send(transport: Transport, spec: JobSpec, files: dict[str, Path], folder: str) -> dict[str, Path]:
    tops = sorted({f"./{name.partition('/')[0]}" for name in files})
    # It fails for the names that are missing, and lists the others.
    found = await transport.run(Command(["find", "-L", *tops, "-print0"], cwd=folder, scheduler=False))
    present = {name[2:] for name in found.stdout.decode("utf-8", "surrogateescape").split("\0")}

    def choose() -> dict[str, Path]:
        return {
            header.name: source
            for header, source in gather(files)
            # A folder that is missing goes whole.
            if (header.name in files or posixpath.dirname(header.name) in present)
            and not header.issym()
            and needs_sending(spec, header.name, source, present)
        }

    return await asyncio.to_thread(choose)
