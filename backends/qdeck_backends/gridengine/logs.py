"""Where a job's output goes."""

import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

from cachetools import FIFOCache

from qdeck_backends.gridengine import details, directives
from qdeck_backends.gridengine.details import Details
from qdeck_backends.gridengine.ids import split_id
from qdeck_backends.interface import Stream
from qdeck_backends.transport.base import Command, Transport
from qdeck_backends.transport.sh_files import sh_argv
from qdeck_store.errors import Refused
from qdeck_store.ranges import place_for_number
from qdeck_store.records import Job
from qdeck_store.text.safe import decode

REMEMBERED_OUTPUTS = 1000

_VARIABLE = re.compile(r"\$(HOME|USER|JOB_ID|JOB_NAME|HOSTNAME|TASK_ID)")


class Outputs(NamedTuple):
    """A job's -wd, -o, -e and -j."""

    workdir: str
    stdout: str | None = None
    stderr: str | None = None
    merged: bool = False

    @classmethod
    def of(cls, job: Details, home: str) -> "Outputs":
        return cls(job.workdir or home, job.stdout, job.stderr, job.merged)

    def path(self, job: Job, stream: Stream, home: str) -> str | None:
        """None while it depends on a node that isn't known. It may turn out to be a folder."""
        stream = "stdout" if self.merged else stream
        written = self.stdout if stream == "stdout" else self.stderr
        if not written:
            return posixpath.join(self.workdir, default_name(job, stream))
        number, task = split_id(job.id)
        names = {"HOME": home, "USER": job.user, "JOB_ID": number, "JOB_NAME": job.name, "HOSTNAME": job.hosts}
        names["TASK_ID"] = place_for_number() if job.task_count else str(task or 0)
        if not all(names[name] for name in _VARIABLE.findall(written)):
            return None
        path = _VARIABLE.sub(lambda match: names[match[1]] or "", re.sub(r"^~(?=/|$)", "$HOME", written))
        if path.endswith("/"):
            path += default_name(job, stream)
        return posixpath.normpath(posixpath.join(self.workdir, path))


class LogFinder:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        # For jobs that qdeck didn't submit: Grid Engine forgets their paths when they end.
        self._outputs: FIFOCache[tuple[str, str | None], Outputs] = FIFOCache(REMEMBERED_OUTPUTS)

    async def locate(self, job: Job, stream: Stream) -> str:
        path = job.stdout if stream == "stdout" else job.stderr
        outputs = None if path else (await self.outputs_of([job])).get(job.id)
        home = (await self._transport.account()).home
        is_guess = not (path or outputs)
        if is_guess:
            outputs = await self._usual_outputs(home)
        path = path or (outputs or Outputs(home)).path(job, stream, home)
        if path is None:
            raise Refused(f"The log of {job.ref} is named after its node, which is not known yet.")
        kind = await self._kind_of(path)
        if kind == "folder":
            own = posixpath.join(path, default_name(job, stream))
            # The store doesn't say whether a job merged its streams.
            merged = outputs.merged if outputs else job.stdout == job.stderr and not await self._kind_of(own)
            return posixpath.join(path, default_name(job, "stdout")) if merged else own
        if is_guess and not kind and not job.stdout:
            in_home = posixpath.join(home, default_name(job, stream))
            if path != in_home and await self._kind_of(in_home):
                return in_home
            raise Refused(f"Grid Engine doesn't record where a finished job wrote, and {path} does not exist.")
        return path

    async def _kind_of(self, path: str) -> str:
        """`folder`, `file`, or nothing."""
        test = sh_argv('if [ -d "$1" ]; then echo folder; elif [ -e "$1" ]; then echo file; fi', path)
        return decode((await self._transport.run(Command(test, scheduler=False))).stdout).strip()

    async def _usual_outputs(self, home: str) -> Outputs:
        """By the cell's default options and the user's own."""
        read = sh_argv('cat "$SGE_ROOT/${SGE_CELL:-default}/common/sge_request"; echo; cat "$HOME/.sge_request"')
        usual = directives.read(decode((await self._transport.run(Command(read, scheduler=False))).stdout).splitlines())
        workdir = with_home(usual.options.get("-wd", ""), home)
        stdout, stderr = (path_of_directive(usual.options.get(option)) for option in ("-o", "-e"))
        return Outputs(posixpath.join(home, workdir), stdout, stderr, usual.says_yes("-j"))

    async def outputs_of(self, jobs: Sequence[Job]) -> dict[str, Outputs]:
        numbers = {job.id: split_id(job.id)[0] for job in jobs}
        live = dict.fromkeys(numbers[job.id] for job in jobs if not job.state.is_final)
        queued = await details.ask(self._transport, *live)
        found = {}
        for job in jobs:
            key = (numbers[job.id], job.name)
            if not job.state.is_final and (facts := queued.get(numbers[job.id])):
                account = await self._transport.account()
                if facts.workdir is None and facts.owner != account.user:
                    raise Refused(f"{job.ref} writes in the home folder of {facts.owner}.")
                self._outputs[key] = Outputs.of(facts, account.home)
            if key in self._outputs:
                found[job.id] = self._outputs[key]
        return found


def default_name(job: Job, stream: Stream) -> str:
    """The file's name where the job gives none, or only a folder."""
    letter = "o" if stream == "stdout" else "e"
    job_id = f"{job.parent_id}.{place_for_number()}" if job.task_count else job.id
    return f"{job.name}.{letter}{job_id}"


def with_home(folder: str, home: str) -> str:
    """A -wd, with the `~` or `$HOME` at its start filled in."""
    return re.sub(r"^(~|\$HOME)(?=/|$)", lambda _: home, folder)


def path_of_directive(value: str | None) -> str | None:
    """The first path in `[host]:path,...`."""
    return re.sub(r"^[^/:]*:", "", value.partition(",")[0]) if value else None
