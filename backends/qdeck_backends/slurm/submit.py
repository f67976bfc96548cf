"""Sending a job with sbatch, and finding it again when the reply is lost."""

import posixpath
import re
from contextlib import suppress
from typing import NamedTuple

from qdeck_backends.files import run_or_refuse
from qdeck_backends.interface import Plan
from qdeck_backends.jobscript import quote, refuse_for_native, refuse_foreign_file, to_bytes
from qdeck_backends.slurm import jobs
from qdeck_backends.slurm.accounting import Accounting
from qdeck_backends.slurm.actions import got_no_answer
from qdeck_backends.slurm.directives import amend, read_directives, with_first_command
from qdeck_backends.slurm.options import log_options, overridden, sbatch_options
from qdeck_backends.slurm.script import preamble
from qdeck_backends.transport.base import Command, CommandFailed, Result, Transport
from qdeck_store.config import ClusterConfig
from qdeck_store.errors import BadReply, NoAccounting, Refused, UsageError
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec
from qdeck_store.text import decode

# Set where the daemon was itself started inside a job.
ENCLOSING_JOB = (
    *("SLURM_JOB", "SLURM_ARRAY_", "SLURM_STEP", "SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NNODES"),
    *("SLURM_NODELIST", "SLURM_MEM_PER_", "SLURM_CPU", "SLURM_TRES_", "SLURM_TASKS_", "SLURM_EXPORT_ENV"),
)

# A variable beats a directive, so those that the job has its own value for are removed. The rest may be the site's.
_VARIABLES = {
    "array": "SBATCH_ARRAY_INX",
    "time": "SBATCH_TIMELIMIT",
    **dict.fromkeys(("mem", "mem-per-cpu", "mem-per-gpu"), "SBATCH_MEM_PER_"),
    "no-requeue": "SBATCH_REQUEUE",
    "requeue": "SBATCH_NO_REQUEUE",
}
_SILENCING = ("wait", "quiet")
_UNSUPPORTED = {
    "clusters": "add that cluster to qdeck's config instead",
    "test-only": "use --dry-run instead",
    "wrap": "give qdeck the command instead",
}
_BOURNE_SHELL = re.compile(r"#! *\S*/(?:env +)?(?:ba|da|k|z)?sh\s")
_JOB_ID = re.compile(r"^(?:(?:sbatch: )?submitted batch job )?(\d+)(?:;\S+| on cluster \S+)?$", re.I | re.M | re.A)


class Submission(NamedTuple):
    command: Command
    script: str
    # Where the script is saved first, if it isn't sent on standard input.
    script_file: str | None
    # Slurm 22.05 fails a job whose logs have no folder.
    log_folders: tuple[str, ...]


def plan(spec: JobSpec, tag: str, folder: str, body: str, config: ClusterConfig) -> Plan:
    """`body` runs the command; a native script has none."""
    if spec.native is not None:
        refuse_for_native(spec, "an sbatch script")
        refuse_foreign_file(spec.native, "Slurm", "#SBATCH", "#PBS", "#BSUB")
    script = amend("#!/bin/sh" if spec.native is None else spec.native, add=spec.directives)
    own = read_directives(script)
    for name in own.keys() & _UNSUPPORTED.keys():
        raise UsageError(f"The directive --{name} can't be used here: {_UNSUPPORTED[name]}.")
    options = sbatch_options(spec, own, config)
    script = amend(script, drop={*overridden(options, own), *_SILENCING})
    is_array = "array" in options or "array" in own
    if spec.native is None:
        script += f"\n{preamble(is_array)}{body}"
    elif spec.array and _BOURNE_SHELL.match(script):
        script = with_first_command(script, "export QDECK_TASK_ID=$SLURM_ARRAY_TASK_ID")
    if spec.workdir or "chdir" not in own:
        options |= {"chdir": folder} | log_options(spec, own, folder, is_array)
    # Sites give meaning to comments. Where the job has one, the tag goes in the script's file name instead.
    script_file = f"{folder}/.qdeck-{tag}.sh" if "comment" in own else None
    if not script_file:
        options["comment"] = jobs.TAG_PREFIX + tag
    words = [f"--{name}={value}" if value else f"--{name}" for name, value in options.items()]
    variables = {_VARIABLES.get(name) or f"SBATCH_{name.upper().replace('-', '_')}" for name in (*own, *options)}
    command = Command(
        ["sbatch", "--parsable", *words, *filter(None, [script_file])],
        env=spec.secrets if spec.native is None else spec.env | spec.secrets,
        unset=(*ENCLOSING_JOB, "SBATCH_WAIT", "SBATCH_ARRAY_INX", *sorted(filter(str.isidentifier, variables))),
        stdin=b"" if script_file else to_bytes(script),
        cwd=folder,
    )
    parents = {posixpath.dirname(own.get(name, "")) for name in ("output", "error")} if "chdir" in options else set()
    log_folders = tuple(sorted(each for each in parents if re.fullmatch(r"[^/~%][^%$\\]*", each)))
    submission = Submission(command, script, script_file, log_folders)
    return Plan(spec, tag, folder, _preview(submission), submission)


def _preview(submission: Submission) -> str:
    command = submission.command
    lines = [f"cd {quote(command.cwd or '.')}"]
    if command.env:
        lines.append(f"# With these variables set: {', '.join(command.env)}")
    lines.append(" \\\n    ".join(map(quote, command.argv)))
    where = "which holds" if submission.script_file else "with this on its standard input"
    return "\n".join([*lines, f"# {where}:", submission.script])


async def prepare(transport: Transport, submission: Submission) -> None:
    cwd, commands = submission.command.cwd, []
    if submission.log_folders:
        commands.append(Command(["mkdir", "-p", "--", *submission.log_folders], cwd=cwd, scheduler=False))
    if submission.script_file:
        save = ["sh", "-c", 'cat > "$1"', "sh", submission.script_file]
        commands.append(Command(save, stdin=to_bytes(submission.script), scheduler=False))
    await run_or_refuse(transport, commands, "Can't write in the job's folder")


async def send(transport: Transport, plan: Plan) -> list[Job]:
    """The job is read back, because directives, variables and the site's plugins all have a say in what it is."""
    job_id = parse_reply(await transport.run(plan.payload.command))
    found = await jobs.look(transport, [job_id])
    if not found:
        raise BadReply(f"Slurm accepted job {job_id} but doesn't list it.")
    return [job._replace(tag=plan.tag) for job in found]


def parse_reply(result: Result) -> str:
    if found := _JOB_ID.findall(decode(result.stdout)):
        return str(found[-1])
    if result.status == 0:
        raise BadReply(f"sbatch gave no job id: {result.complaint}")
    never_sent = b"(connect failure)" in result.stderr
    if result.status in range(129, 160) or not result.stderr or (got_no_answer(result) and not never_sent):
        raise CommandFailed("sbatch", result)
    words = re.sub(r"sbatch: (?:error|fatal): |Batch job submission failed: ", "", result.complaint)
    raise Refused(f"Slurm refused the job: {words}")


async def find(transport: Transport, accounting: Accounting, tag: str, since: float) -> list[Job]:
    table = jobs.listing("--me", fields=("JobArrayID", "Comment", "Command"))
    rows = table.rows((await transport.run(table.command)).output("squeue"))
    marked = (row for row in rows if jobs.tag_in(row["Comment"]) == tag or row["Command"].endswith(f"-{tag}.sh"))
    found = await jobs.look(transport, [re.split("[_+]", row["JobArrayID"])[0] for row in marked])
    if not found or found[0].parent_id:
        # Some of an array's tasks may have left the queue already.
        with suppress(NoAccounting):
            recorded = await accounting.find(tag, since, (await transport.account()).user)
            found = list({job.id: job for job in (*recorded, *found)}.values())
    return [job._replace(tag=tag) for job in found]
