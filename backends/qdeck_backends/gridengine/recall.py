"""Getting back the script and the request of a job that came from plain qsub."""

import shlex
from dataclasses import replace

from qdeck_backends.gridengine import details, directives
from qdeck_backends.gridengine.ids import split_id
from qdeck_backends.gridengine.plain_jobs import Note, PlainJobs
from qdeck_backends.gridengine.submitted import Submitted, fingerprint
from qdeck_backends.transport.base import Command, Transport
from qdeck_backends.transport.sh_files import sh_argv, sh_file
from qdeck_store.errors import Refused
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec
from qdeck_store.text.safe import printable

_CHANGED, _MISSING = 3, 4
# Every login has these, so a job that has them all was given -V.
_FROM_ANY_LOGIN = {"HOME", "PATH", "LOGNAME"}


async def recall(transport: Transport, plain_jobs: PlainJobs, job: Job) -> JobSpec:
    number = split_id(job.id)[0]
    queued = None if job.state.is_final else await details.if_queued(transport, number)
    note = Note.of(queued, (await transport.account()).home) if queued else plain_jobs.saved_note(job)
    if note is None:
        raise Refused("It left the queue before qdeck could ask what it runs, and accounting doesn't record that.")
    submitted, workdir = note.submitted, note.outputs.workdir
    if submitted.is_interactive:
        raise Refused("It came from qlogin or qrsh, so it has no script.")
    lines = list(submitted.directives)
    if queued and queued.predecessors:
        lines.append(f"-hold_jid {','.join(queued.predecessors)}")
    if submitted.is_binary:
        # As a script, it keeps qsub's own logs, environment and task numbers.
        spec = JobSpec(native=f"{'' if submitted.uses_shell else 'exec '}{submitted.command}\n")
    else:
        script = await _script(transport, job, submitted, queued.submitted_at if queued else None)
        spec = JobSpec(native=script, remote_file=submitted.program, args=submitted.args)
    spec = replace(spec, name=job.name, workdir=submitted.folder or workdir)
    if spec.workdir != workdir:
        # It is submitted where it was before, which $SGE_O_WORKDIR names.
        lines.append(shlex.join(["-wd", workdir]))
    in_script = directives.read(directives.SYNTAX.lines_in(spec.native or "")).variables
    names = list(submitted.variables)
    if _FROM_ANY_LOGIN.issubset(names):
        lines.append("-V")
        names = [name for name in names if name in in_script]
    # qdeck keeps no values, since any may be a secret. Those that the script doesn't give come from the user's shell.
    known = {name: fingerprint(value) for name, value in in_script.items() if value is not None}
    given = tuple(name for name in names if known.get(name) != submitted.variables[name])
    return replace(spec, directives=tuple(lines), pass_env=given)


async def _script(transport: Transport, job: Job, submitted: Submitted, queued_at: float | None) -> str:
    words = [split_id(job.id)[0], job.hosts or "", submitted.program or "", str(int(queued_at)) if queued_at else ""]
    result = await transport.run(Command(sh_argv(sh_file(__package__, "job_script"), *words)))
    path = printable(submitted.program or "")
    if result.status == _CHANGED:
        raise Refused(f"{path} has changed since the submit, and Grid Engine's own copy can't be read.")
    if result.status == _MISSING and not path:
        raise Refused("Its script came from standard input, and Grid Engine's own copy can't be read.")
    if result.status == _MISSING:
        raise Refused(f"Grid Engine's own copy of its script can't be read, and neither can {path}.")
    return result.output("Reading the script").decode("utf-8", "surrogateescape")
