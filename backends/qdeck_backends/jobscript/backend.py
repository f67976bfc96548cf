"""What schedulers repeat when a job's files and logs are on the login host's file system."""

import asyncio
import posixpath
from collections.abc import Sequence
from pathlib import Path

from qdeck_backends.files import read_range
from qdeck_backends.interface import Backend, Plan, Stream
from qdeck_backends.jobscript.body import job_body
from qdeck_backends.jobscript.dialect import Dialect
from qdeck_backends.jobscript.folders import job_folder, scratch_root
from qdeck_backends.jobscript.quoting import quote
from qdeck_backends.jobscript.uploads import needs_sending, upload_map
from qdeck_backends.transport.base import Command, Report
from qdeck_backends.transport.upload import gather
from qdeck_store.answers import LogChunk
from qdeck_store.errors import Refused
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec


class FolderBackend(Backend):
    """Supplies `stage`, `locate_log`, `read_log` and `fetch`, and the scheduler-neutral half of `plan`."""

    async def job_folder(self, spec: JobSpec, tag: str) -> str:
        """The job's folder. Also checks the uploads, so that a dry run finds a missing file."""
        upload_map(spec)
        return job_folder(spec, tag, self.config, (await self.transport.account()).home)

    def job_body(self, spec: JobSpec, dialect: Dialect, tag: str, folder: str) -> str:
        return job_body(spec, dialect, tag=tag, folder=quote(folder), scratch=scratch_root(self.config))

    async def stage(self, plan: Plan, report: Report) -> str | None:
        """Make the job's folder and upload into it."""
        assert plan.folder is not None
        files = upload_map(plan.spec)
        if self.transport.is_local:
            folder = Path(plan.folder)
            files = {name: path for name, path in files.items() if (folder / name).resolve() != path.resolve()}
        made = await self.transport.run(Command(["mkdir", "-p", "--", plan.folder], scheduler=False))
        if made.status != 0:
            raise Refused(f"Can't make the job's folder: {made.complaint}")
        if files and plan.spec.uploaded_at is not None:
            files = await self._still_to_send(plan.spec, files, plan.folder)
        if files:
            await self.transport.upload(files, plan.folder, report)
        return None

    async def _still_to_send(self, spec: JobSpec, files: dict[str, Path], folder: str) -> dict[str, Path]:
        tops = sorted({f"./{name.partition('/')[0]}" for name in files})
        # It fails for the names that are missing, and lists the others.
        found = await self.transport.run(Command(["find", "-L", *tops, "-print0"], cwd=folder, scheduler=False))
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

    async def locate_log(self, job: Job, stream: Stream) -> str:
        if location := job.stdout if stream == "stdout" else job.stderr:
            return location
        raise Refused(f"Where {job.ref} writes its {stream} is not known.")

    async def read_log(self, location: str, offset: int, length: int) -> LogChunk:
        return await read_range(self.transport, location, offset, length)

    async def fetch(self, job: Job, patterns: Sequence[str], into: Path, report: Report) -> list[str]:
        if not job.workdir:
            raise Refused(f"The folder of {job.ref} is not known.")
        return await self.transport.download(job.workdir, patterns, into, report)
