"""Sending a description to condor_submit, and finding its jobs again when the reply is lost."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from qdeck_backends.batch.replies import last_words, refusal_reason
from qdeck_backends.htcondor import event_logs, script
from qdeck_backends.htcondor.accounting import Accounting
from qdeck_backends.htcondor.classads import literal
from qdeck_backends.htcondor.ids import cluster_of
from qdeck_backends.htcondor.lister import Lister, parse_record
from qdeck_backends.htcondor.plan import Submission
from qdeck_backends.htcondor.recall import with_environments
from qdeck_backends.jobscript import to_bytes
from qdeck_backends.jobscript.environment import login_environment
from qdeck_backends.transfer.remote_files import run_or_refuse, write_files
from qdeck_backends.transport.base import Command, Result, Transport
from qdeck_store.errors import BadReply, NoAccounting, NotConnected, QdeckError, Refused, Unreachable
from qdeck_store.ranges import count_tasks, numbers_of
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec
from qdeck_store.text.safe import decode, one_line

_SPOOLING_TIMEOUT = 3600
UNPREPARED = "Can't prepare the job's files"
_RANGE = re.compile(r"^(\d+)\.(\d+) - \1\.(\d+)$", re.MULTILINE | re.ASCII)
# Said alone, this means that no verdict came; a refusal is followed by its reason.
_NOT_COMMITTED = "Failed to commit job submission into the queue."
_NO_VERDICT = re.compile(re.escape(_NOT_COMMITTED) + r"(?!\s*ERROR: (?!CEDAR|SECMAN)\w)")
_NO_ANSWER = re.compile(re.escape(_NOT_COMMITTED))
ERROR_PREFIX = re.compile(r"ERROR:? ")


async def prepare(transport: Transport, spec: JobSpec, submission: Submission) -> None:
    commands = [Command(["mkdir", "-p", "--", submission.cwd], scheduler=False)]
    if folder := submission.private_folder:
        private = Command(["mkdir", "-p", "-m", "700", "--", folder], scheduler=False)
        await run_or_refuse(transport, [private], UNPREPARED)
        login = await login_environment(transport, spec.environment)
        files = {**submission.own_files, script.ENVIRONMENT: script.environment(spec, login)}
        await write_files(transport, folder, {name: to_bytes(text) for name, text in files.items()})
        commands.append(Command(["chmod", "700", *files], cwd=folder, scheduler=False))
    commands.append(Command(["sh", "-s"], stdin=to_bytes(submission.preparation), cwd=submission.cwd, scheduler=False))
    await run_or_refuse(transport, commands, UNPREPARED)


class Search(NamedTuple):
    """What the jobs of one submit are found by."""

    tag: str
    event_log: str
    # The numbers of its tasks, where they aren't the process numbers.
    tasks: str | None


async def send(
    transport: Transport,
    lister: Lister,
    accounting: Accounting,
    submission: Submission,
    search: Search,
    environment: Mapping[str, str] | None = None,
) -> list[Job]:
    """The jobs are read back, because the description and the site's transforms both have a say in what they are."""
    began = transport.clock.now()
    try:
        text = await with_environments(transport, submission.description)
    except Unreachable as error:
        raise NotConnected(str(error)) from error
    # With -spool it also sends the inputs.
    timeout = _SPOOLING_TIMEOUT if submission.is_spooled else None
    command = Command(submission.argv, stdin=to_bytes(text), cwd=submission.cwd, base_env=environment, timeout=timeout)
    count = parse_reply(await transport.run(command))
    try:
        return await find(transport, lister, accounting, search, began, count)
    except QdeckError as error:
        raise BadReply(f"HTCondor accepted the job, but it could not be read back: {error}") from None


def parse_reply(result: Result) -> int:
    """How many jobs were queued."""
    if ranges := _RANGE.findall(decode(result.stdout)):
        return sum(int(last) - int(first) + 1 for _, first, last in ranges)
    if result.status == 0 and not result.stdout.strip():
        raise Refused(f"The description queues no job. {one_line(decode(result.stderr))}".strip())
    if result.status == 0:
        raise BadReply(f"condor_submit gave no job id: {last_words(result, ERROR_PREFIX)}")
    if _NO_VERDICT.search(decode(result.stderr)):
        raise Unreachable(f"condor_submit failed: {last_words(result, ERROR_PREFIX)}")
    result = result._replace(stderr=result.stderr.replace(b"ERROR: " + _NOT_COMMITTED.encode(), b""))
    reason = refusal_reason("condor_submit", result, prefix=ERROR_PREFIX, no_answer=_NO_ANSWER)
    raise Refused(f"HTCondor refused the job: {reason}")


async def find(
    transport: Transport,
    lister: Lister,
    accounting: Accounting,
    search: Search,
    since: float,
    count: int | None = None,
) -> list[Job]:
    """In the order of their ids. `count` is how many there are, if that is known."""
    tagged = f"QdeckTag == {literal(search.tag)}"
    found = {job.id: job for job in await lister.select(tagged)}
    if count_tasks(found.values()) != count:
        unmade = [job for factory in await lister.find_factories(tagged) for job in parse_record(factory)]
        listed = {job.parent_id or job.id for job in found.values()}
        found |= {job.id: job for job in unmade if (job.parent_id or job.id) not in listed}
    if count_tasks(found.values()) != count:
        try:
            found |= {job.id: job for job in await accounting.select(tagged, since)}
        except NoAccounting:
            found = await event_logs.with_ended(transport, search.event_log, found, search.tasks)
    return sorted(found.values(), key=lambda job: (cluster_of(job.id), *numbers_of(job)[:1]))
