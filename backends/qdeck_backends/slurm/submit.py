"""Sending a job with sbatch, and finding it again when the reply is lost."""

import re
from contextlib import suppress

from qdeck_backends.batch.replies import last_words, refusal_reason
from qdeck_backends.interface import Plan
from qdeck_backends.jobscript import to_bytes
from qdeck_backends.slurm import ids, jobs
from qdeck_backends.slurm.accounting import Accounting
from qdeck_backends.slurm.actions import NO_ANSWER
from qdeck_backends.slurm.commands import Tools, slurm
from qdeck_backends.slurm.plan import Submission
from qdeck_backends.slurm.site import Site
from qdeck_backends.transfer.remote_files import run_or_refuse
from qdeck_backends.transport.base import Command, Result, Transport
from qdeck_store.errors import BadReply, NoAccounting, NotConnected, Refused, Unreachable
from qdeck_store.ranges import laid_over
from qdeck_store.records import Job
from qdeck_store.text.safe import decode

_JOB_ID = re.compile(
    r"^(?:(?:sbatch: )?submitted batch job )?([1-9]\d{0,9})(?:(?:;| on cluster )(\w[\w.-]*))?\s*$", re.I | re.M | re.A
)
_OWN_MESSAGE = re.compile(
    r"sbatch: (?:error|fatal): |sbatch: (?=unrecognized option|invalid option|option )|allocation failure: "
)
_VERDICT = "Batch job submission failed: "
# A controller that could not be connected to has certainly not taken the job. A wrapper may have a timeout of its own.
_UNANSWERED = re.compile(rf"^(?!.*\(connect failure\)).*(?:{NO_ANSWER.pattern}|(?i:error.*timed out))")
_CANNOT_RUN = (126, 127)


async def prepare(transport: Transport, submission: Submission) -> None:
    commands = []
    if submission.log_folders:
        commands.append(Command(["mkdir", "-p", "--", *submission.log_folders], scheduler=False))
    if submission.script_file:
        save = ["sh", "-c", 'cat > "$1"', "sh", submission.script_file]
        commands.append(Command(save, stdin=to_bytes(submission.script), scheduler=False))
    await run_or_refuse(transport, commands, "Can't write in the job's folder")


async def send(tools: Tools, plan: Plan, site: Site) -> list[Job]:
    """The job is read back, because directives, variables and the site's plugins all have a say in what it is.

    It is known by its tag, as a number in the reply may be part of a banner, or the id of another cluster's job.
    """
    result = await tools.run(plan.payload.sending(await _script_file(tools.transport, plan.payload)))
    named = job_ids_in(result)
    here = [job_id for job_id, cluster in named if cluster in (None, site.name)]
    listed = await jobs.look(tools, here) if len(here) == 1 and result.status == 0 else []
    found = [job for job in listed if job.tag == plan.tag]
    is_sbatchs_verdict = result.status in _CANNOT_RUN or (not named and b"sbatch: error: " in result.stderr)
    if not found and (result.status == 0 or not is_sbatchs_verdict):
        # A wrapper can fail after it has sent the job.
        found = await jobs.look(tools, await _ids_with_tag(tools, plan.tag))
    # A site's plugin may have replaced the comment.
    found = found or [job for job in listed if _could_be_sent(job, plan, site)]
    if found:
        return [job._replace(tag=plan.tag) for job in found]
    for job_id, cluster in named:
        if cluster not in (None, site.name):
            raise Refused(await _withdraw(Tools(tools.transport, cluster), job_id, plan.tag, site))
    if result.status != 0:
        raise refusal(result)
    if here:
        raise BadReply(f"Slurm accepted job {here[-1]} but doesn't list it.")
    raise BadReply(f"sbatch gave no job id: {last_words(result, _OWN_MESSAGE)}")


async def _script_file(transport: Transport, submission: Submission) -> str | None:
    if not submission.own_file:
        return submission.script_file
    compare = Command(["cmp", "-s", "-", submission.own_file], stdin=to_bytes(submission.script), scheduler=False)
    try:
        return submission.own_file if (await transport.run(compare)).status == 0 else None
    except Unreachable as error:
        raise NotConnected(str(error)) from error


def job_ids_in(result: Result) -> list[tuple[str, str | None]]:
    """Each line that reads like sbatch's reply: the id, and the cluster if it names one."""
    return [(job_id, cluster.lower() or None) for job_id, cluster in _JOB_ID.findall(decode(result.stdout))]


def refusal(result: Result) -> Refused:
    """Raises Unreachable if the job may exist after all."""
    reason = refusal_reason("sbatch", result, prefix=_OWN_MESSAGE, no_answer=_UNANSWERED)
    return Refused(f"Slurm refused the job: {reason.replace(_VERDICT, '')}")


def _could_be_sent(job: Job, plan: Plan, site: Site) -> bool:
    is_in_folder = job.workdir == plan.folder or f"--chdir={plan.folder}" not in plan.payload.command.argv
    return job.tag is None and job.user == site.user and is_in_folder


async def _withdraw(there: Tools, job_id: str, tag: str, site: Site) -> str:
    """Cancel a job that the site sent to another cluster, where qdeck can't follow it. Gives what to tell the user."""
    fate = f"It is still there, and `scancel --clusters={there.cluster} {job_id}` cancels it."
    with suppress(Unreachable):
        if job_id in await _ids_with_tag(there, tag) and (await there.run(slurm("scancel", job_id))).status == 0:
            fate = "qdeck has cancelled it."
    return (
        f"Slurm sent the job to the cluster {there.cluster}, as job {job_id}, but qdeck follows {site.name}. {fate}"
        f' Submit it to a cluster in qdeck\'s config that has `slurm_cluster = "{there.cluster}"`.'
    )


async def _ids_with_tag(tools: Tools, tag: str) -> list[str]:
    table = jobs.listing("--me", fields=("JobArrayID", "Comment", "Command"))
    rows = await table.ask(tools)
    marked = (row for row in rows if jobs.tag_in(row["Comment"]) == tag or row["Command"].endswith(f"-{tag}.sh"))
    return [ids.job_number(row["JobArrayID"]) for row in marked]


async def find(tools: Tools, accounting: Accounting, tag: str, since: float) -> list[Job]:
    found = await jobs.look(tools, await _ids_with_tag(tools, tag))
    if not found or found[0].parent_id:
        # Some of an array's tasks may have left the queue already.
        with suppress(NoAccounting):
            recorded = await accounting.find(tag, since, (await tools.transport.account()).user)
            found = laid_over(recorded, found)
    return [job._replace(tag=tag) for job in found]
