"""Each job's private folder on the cluster: its id, its secrets, and notes that its script leaves."""

import posixpath
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence

from qdeck_backends.gridengine.commands import query
from qdeck_backends.gridengine.ids import with_indexes
from qdeck_backends.gridengine.script import STAND_INS
from qdeck_backends.jobscript.folders import job_root, storage_on_host
from qdeck_backends.transfer.remote_files import run_or_refuse
from qdeck_backends.transport.base import Command, Transport
from qdeck_backends.transport.sh_files import sh_argv, sh_file
from qdeck_store.config.loading import ClusterConfig
from qdeck_store.errors import UsageError
from qdeck_store.records import Job
from qdeck_store.text.safe import decode

_JUDGING_TIMEOUT = 600
_TAG = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)


class PrivateFolders:
    def __init__(self, transport: Transport, config: Callable[[], Awaitable[ClusterConfig]], folder_name: str) -> None:
        """`config` gives the cluster's, with the variables in its `job_root` filled in."""
        self._folder_name = folder_name
        self._transport = transport
        self._config = config

    async def root(self) -> str:
        """Beside the jobs' folders, which all nodes must see anyway, and not in one, which `fetch` copies."""
        home = (await self._transport.account()).home
        return posixpath.join(job_root(await self._config(), home), ".gridengine", self._folder_name)

    async def folder(self, tag: str) -> str:
        if not _TAG.fullmatch(tag):
            raise UsageError(f"{tag!r} is not a submit tag.")
        return posixpath.join(await self.root(), tag)

    async def create(self, tag: str, files: Mapping[str, bytes]) -> None:
        folder = await self.folder(tag)
        writes = [
            Command(sh_argv(sh_file(__package__, "write_private"), folder, name), stdin=data, scheduler=False)
            for name, data in {"id": b"", **files}.items()
        ]
        await (await storage_on_host(self._transport, await self._config(), await self.root())).make_folder()
        await run_or_refuse(self._transport, writes, f"Can't write in {folder}")

    async def note_limit(self, tag: str, seconds: int) -> None:
        words = sh_argv(sh_file(__package__, "write_private"), await self.folder(tag), "limit")
        reply = await self._transport.run(Command(words, stdin=b"%d\n" % seconds, scheduler=False))
        reply.output("Noting the new time limit for the job's script")

    async def qsub_words(self, tag: str, words: Sequence[str]) -> list[str]:
        return list(sh_argv(sh_file(__package__, "qsub"), await self.folder(tag), *words))

    async def recorded_reply(self, tag: str) -> str:
        """What qsub answered, or the job wrote on starting; empty if neither happened."""
        read = sh_argv('[ ! -e "$1/id" ] || cat "$1/id"', await self.folder(tag))
        return decode((await self._transport.run(Command(read, scheduler=False))).output("Reading a job's id"))

    async def keeps_record(self, tag: str) -> bool:
        """Whether the job is one that runs under qdeck's own script."""
        test = Command(["test", "-s", posixpath.join(await self.folder(tag), "record")], scheduler=False)
        return (await self._transport.run(test)).status == 0

    async def parked(self, tags: Iterable[str]) -> set[tuple[str, str]]:
        """The tag and id of each job or task with one of these tags that waits for `judge_predecessors`."""
        folders = [await self.folder(tag) for tag in tags if _TAG.fullmatch(tag)]
        if not folders:
            return set()
        # find fails for a folder that is missing, as another user's is.
        reply = await self._transport.run(Command(["find", *folders, "-name", "parked.*"], scheduler=False))
        return set(re.findall(r"([^/\n]+)/parked\.([\d.]+)$", decode(reply.stdout), re.MULTILINE))

    async def judge_predecessors(self, tag: str) -> None:
        words = sh_argv('qdeck_ge_dir=$1 qdeck_ge_on_login=1; . "$1/predecessors"', await self.folder(tag))
        (await self._transport.run(Command(words, timeout=_JUDGING_TIMEOUT))).output("Asking qacct")

    async def unpark(self, tag: str, ids: Iterable[str]) -> None:
        names = "".join(f"parked.{each}\n" for each in ids).encode()
        removal = Command(["xargs", "rm", "-f"], stdin=names, cwd=await self.folder(tag), scheduler=False)
        (await self._transport.run(removal)).output("Removing a mark")

    async def settle(self, ended: Iterable[Job], tags: Mapping[str, str | None]) -> list[Job]:
        """Remove the secrets of jobs that ended, and give back the exit codes that had to be disguised."""
        jobs = list(ended)
        ours = [job for job in jobs if _TAG.fullmatch(tags.get(job.id) or "")]
        lines = "".join(f"{tags[job.id]}/{job.id}\n" for job in ours if not job.parent_id or job.exit_code in STAND_INS)
        if not lines:
            return jobs
        removes_secrets = "" if (await self._config()).read_only else "yes"
        words = sh_argv(sh_file(__package__, "ended"), await self.root(), removes_secrets)
        reply = await self._transport.run(Command(words, stdin=lines.encode(), scheduler=False))
        disguised = set(decode(reply.output("Reading exit codes")).split())
        return [_undisguised(job) if job.id in disguised else job for job in jobs]

    async def restore(self, jobs: Sequence[Job]) -> list[Job]:
        """Give jobs known only from accounting, which has no tags, their true indexes and exit codes."""
        if not any(job.parent_id or job.exit_code in STAND_INS for job in jobs):
            return list(jobs)
        reply = await self._transport.run(
            Command(sh_argv(sh_file(__package__, "notes"), await self.root()), scheduler=False)
        )
        rows = (line.split() for line in decode(reply.output("Reading notes on jobs")).splitlines())
        notes = {(row[0], row[1]): row[2] for row in rows if len(row) == 3}
        restored = []
        for job in jobs:
            job = _undisguised(job) if ("exit", job.id) in notes else job
            indexes = notes.get(("indexes", job.parent_id or ""))
            restored += with_indexes(job, indexes) if indexes else [job]
        return restored

    async def sweep(self, user: str) -> None:
        """Tidy up. What can't be done now is done the next time."""
        await self._transport.run(
            query(*sh_argv(sh_file(__package__, "sweep"), await self.root(), user), scheduler=False)
        )


def _undisguised(job: Job) -> Job:
    return job._replace(exit_code=STAND_INS.get(job.exit_code or 0, job.exit_code))
