"""Planning a submit, and sending it once."""

import re
import time
from collections.abc import Sequence
from dataclasses import replace

from qdeck_backends.batch.replies import last_words, refusal_reason
from qdeck_backends.gridengine import details, directives, plan, script
from qdeck_backends.gridengine.ids import index_of, split_id
from qdeck_backends.gridengine.plan import Places, Submission
from qdeck_backends.gridengine.private_folders import PrivateFolders
from qdeck_backends.gridengine.script import Dependency
from qdeck_backends.gridengine.site import Site, read_projects
from qdeck_backends.interface import Plan
from qdeck_backends.jobscript import quote, quote_all, to_bytes
from qdeck_backends.jobscript.environment import login_environment
from qdeck_backends.jobscript.reruns import NEW_ENVIRONMENT
from qdeck_backends.transfer.remote_files import run_or_refuse
from qdeck_backends.transport.base import Command, Result, Transport
from qdeck_store.errors import BadReply, Refused, UsageError
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec
from qdeck_store.text.safe import decode

_PROJECTS_UNKNOWN = (
    "qconf doesn't list this site's projects, so `account` is sent as -A. For a project, use the directive -P."
)
_OWN_WORDS = re.compile(r"Unable to run job: |qsub: |qalter: |error: (?=commlib|unable to|failed receiving)")
# The master may have taken the job before the link to it failed.
_LINK_TROUBLE = re.compile(
    r"commlib error|\bgdi\b|time ?out|timed out|unable to (?:contact|send message to) qmaster",
    re.IGNORECASE,
)


def with_its_own_folder(spec: JobSpec, site: Site) -> JobSpec:
    """A script that says where it runs must find its uploads there."""
    if spec.native is None or spec.workdir or not spec.sends_files:
        return spec
    folder = directives.by_job_file_key(directives.read(directives.lines_of(spec)), site).get("workdir", "")
    return replace(spec, workdir=folder) if folder.startswith(("/", "~")) else spec


async def make_plan(
    transport: Transport, private_folders: PrivateFolders, site: Site, spec: JobSpec, tag: str, places: Places
) -> Plan:
    after = await _dependencies(transport, spec.after)
    for each in after:
        if not site.keeps_accounting and not (each.tag and await private_folders.keeps_record(each.tag)):
            raise UsageError(
                f"after: this site keeps no accounting and job {each.number} no record of qdeck's, "
                "so nothing could tell whether it succeeded."
            )
    projects = await read_projects(transport) if spec.account else []
    notes = [_PROJECTS_UNKNOWN] if spec.account and not projects and site.qconf_error else []
    if spec.is_recalled and "-V" in spec.directives:
        notes.append(NEW_ENVIRONMENT)
    submission = plan.build(spec, tag, site, places, after, projects)
    command = quote_all(["qsub", *submission.options, *submission.operands])
    preview = f"# In {quote(submission.cwd)}, this script is sent to:\n# {command}\n{submission.text}"
    if "script" in submission.files and not submission.operands:
        preview += f"\n# {quote(places.private_folder)}/script:\n{spec.native}"
    return Plan(spec, tag, places.folder, preview, submission, tuple(notes))


async def _dependencies(transport: Transport, ids: Sequence[str]) -> list[Dependency]:
    wanted = [split_id(each) for each in ids]
    queued = await details.ask(transport, *dict.fromkeys(number for number, _ in wanted))
    found = []
    for number, task in wanted:
        job = queued.get(number)
        if job is None or job.submitted_at is None:
            found.append(Dependency(number, task, 1 if task else 0, ""))
            continue
        # A requeue renews the time of submission, so an array's first tasks may have started well before it.
        earliest = job.submitted_at - (30 * 86400 if job.is_array else 60)
        since = time.strftime("%Y%m%d%H%M", time.gmtime(earliest))
        records = f".{index_of(task, job.indexes)}" if task else ".*" if job.is_array else ""
        found.append(Dependency(number, task, 1 if task else len(job.task_numbers), since, job.tag or "", records))
    return found


async def prepare(transport: Transport, private_folders: PrivateFolders, sent: Plan) -> None:
    spec, submission = sent.spec, sent.payload
    files = dict(submission.files)
    if script.has_secrets(spec):
        login = await login_environment(transport, spec.environment) if spec.native is None else {}
        files["secrets"] = to_bytes(script.secrets(spec, login))
    await private_folders.create(sent.tag, files)
    if submission.log_folders:
        make = Command(["mkdir", "-p", "--", *submission.log_folders], scheduler=False)
        await run_or_refuse(transport, [make], "Can't make the folder for the job's logs")


async def send(transport: Transport, private_folders: PrivateFolders, sent: Plan) -> list[Job]:
    tag = sent.tag
    submission: Submission = sent.payload
    qsub = Command(
        await private_folders.qsub_words(tag, [*submission.options, *submission.operands]),
        stdin=b"" if submission.operands else to_bytes(submission.text),
        cwd=submission.cwd,
        base_env=sent.spec.environment,
    )
    clock, result = await transport.run_all([Command(["date", "+%s"], scheduler=False), qsub])
    # The cluster's own clock, by which a reused number is told apart later.
    now = float(clock.stdout) if clock.stdout.strip().isdigit() else transport.clock.now()
    planned = submission.planned._replace(job=submission.planned.job._replace(submitted_at=now))
    home = (await transport.account()).home
    announced = [jobs for line in decode(result.stdout).splitlines() if (jobs := planned.jobs(line, home))]
    # A line of a filter's banner can be a number too.
    if len(announced) > 1 or result.status:
        for jobs in reversed(announced):
            if await _is_queued(transport, jobs[0], tag):
                return jobs
    if announced and result.status == 0:
        return announced[-1]
    if result.status == 0:
        raise BadReply(f"qsub gave no job number: {last_words(result, _OWN_WORDS)}")
    raise Refused(f"qsub refused the job: {reason_in('qsub', result)}")


async def _is_queued(transport: Transport, job: Job, tag: str) -> bool:
    facts = await details.if_queued(transport, job.parent_id or job.id)
    return facts is not None and facts.tag == tag


def reason_in(program: str, result: Result) -> str:
    """Why qsub or qalter refused. Raises Unreachable where the master may have done it all the same."""
    last_line = re.compile(rb"^Exiting\.$", re.MULTILINE)
    if b"commlib error" in result.stderr and b"Connection refused" in result.stderr:
        return "The master does not answer: the connection was refused."
    result = Result(result.status, last_line.sub(b"", result.stdout), last_line.sub(b"", result.stderr))
    return refusal_reason(program, result, prefix=_OWN_WORDS, no_answer=_LINK_TROUBLE)
