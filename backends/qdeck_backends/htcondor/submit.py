"""Sending a description to condor_submit, and finding its jobs again when the reply is lost."""

import re
import time
from contextlib import suppress

from qdeck_backends.files import run_or_refuse, write_files
from qdeck_backends.htcondor.classads import literal
from qdeck_backends.htcondor.history import History
from qdeck_backends.htcondor.plan import Submission
from qdeck_backends.htcondor.queue import Queue, parse_record
from qdeck_backends.jobscript import to_bytes
from qdeck_backends.transport.base import Command, CommandFailed, Result, Transport
from qdeck_store.errors import BadReply, NoAccounting, QdeckError, Refused
from qdeck_store.records import Job
from qdeck_store.text import decode, one_line

_UNPREPARED = "Can't prepare the job's files"
_RANGE = re.compile(r"^(\d+)\.(\d+) - \1\.(\d+)$", re.MULTILINE | re.ASCII)
# Said alone, this means that no verdict came; a refusal is followed by its reason.
_NO_VERDICT = re.compile(r"Failed to commit job submission into the queue\.(?!\s*ERROR: (?!CEDAR|SECMAN)\w)")


async def prepare(transport: Transport, submission: Submission) -> None:
    commands = [Command(["mkdir", "-p", "--", submission.cwd], scheduler=False)]
    if folder := submission.own_folder:
        private = Command(["mkdir", "-p", "-m", "700", "--", folder], scheduler=False)
        await run_or_refuse(transport, [private], _UNPREPARED)
        await write_files(transport, folder, {name: to_bytes(text) for name, text in submission.own_files.items()})
        commands.append(Command(["chmod", "700", *submission.own_files], cwd=folder, scheduler=False))
    commands.append(Command(["sh", "-s"], stdin=to_bytes(submission.preparation), cwd=submission.cwd, scheduler=False))
    await run_or_refuse(transport, commands, _UNPREPARED)


async def send(transport: Transport, queue: Queue, history: History, submission: Submission, tag: str) -> list[Job]:
    """The jobs are read back, because the description and the site's transforms both have a say in what they are."""
    began = time.time()
    command = Command(["condor_submit", "-terse", "-"], stdin=to_bytes(submission.description), cwd=submission.cwd)
    count = parse_reply(await transport.run(command))
    try:
        return await find(queue, history, tag, began, count)
    except QdeckError as error:
        raise BadReply(f"HTCondor accepted the job, but it could not be read back: {error}") from None


def parse_reply(result: Result) -> int:
    """How many jobs were queued."""
    if ranges := _RANGE.findall(decode(result.stdout)):
        return sum(int(last) - int(first) + 1 for _, first, last in ranges)
    complaint = decode(result.stderr).strip()
    if result.status == 0 and not result.stdout.strip():
        raise Refused(f"The description queues no job. {one_line(complaint)}".strip())
    if result.status == 0:
        raise BadReply(f"condor_submit gave no job id: {one_line(decode(result.stdout))}")
    if result.status > 127 or not complaint or _NO_VERDICT.search(complaint):
        raise CommandFailed("condor_submit", result)
    errors = complaint[max(0, complaint.find("ERROR")) :]
    words = re.sub(r"ERROR:? ?|Failed to commit job submission into the queue\.", "", errors)
    raise Refused(f"HTCondor refused the job: {one_line(words)}")


async def find(queue: Queue, history: History, tag: str, since: float, count: int | None = None) -> list[Job]:
    tagged = f"QdeckTag == {literal(tag)}"
    found = await queue.select(tagged)
    if not found:
        found = [job for unmade in await queue.find_factories(tagged) for job in parse_record(unmade)]
    if len(found) != count:
        with suppress(NoAccounting):
            found = list({job.id: job for job in (*found, *await history.select(tagged, since))}.values())
    return sorted(found, key=lambda job: list(map(int, job.id.split("."))))
