"""Planning a submit, sending it once, and finding it again after a lost reply."""

import re
import time
from collections.abc import Sequence
from dataclasses import replace

from qdeck_backends.gridengine import details, directives, plan
from qdeck_backends.gridengine.commands import query
from qdeck_backends.gridengine.control import Control
from qdeck_backends.gridengine.plan import Places, Submission
from qdeck_backends.gridengine.script import Dependency
from qdeck_backends.gridengine.site import Site
from qdeck_backends.gridengine.tasks import split_id
from qdeck_backends.interface import Plan
from qdeck_backends.jobscript import quote, quote_all, to_bytes
from qdeck_backends.transport.base import Command, CommandFailed, Result, Transport
from qdeck_store.config import ClusterConfig
from qdeck_store.errors import BadReply, Refused, UsageError
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec
from qdeck_store.text import decode, one_line

# The master may have taken the job before the link to it failed.
_LINK_TROUBLE = re.compile(r"commlib|gdi|qmaster|time ?out|timed out", re.IGNORECASE)


def with_defaults(spec: JobSpec, config: ClusterConfig) -> JobSpec:
    """A native script gets the config's queue and account only where its directives are silent."""
    if spec.native is None:
        return spec
    written = directives.read(directives.lines_of(spec.native) + directives.as_lines(spec.directives)).options
    return replace(
        spec,
        queue=spec.queue or (None if "-q" in written else config.queue),
        account=spec.account or (None if "-P" in written or "-A" in written else config.account),
    )


async def make_plan(transport: Transport, site: Site, spec: JobSpec, tag: str, places: Places) -> Plan:
    after = await _dependencies(transport, site, spec.after)
    projects = decode((await transport.run(query("qconf", "-sprjl"))).stdout).splitlines() if spec.account else []
    submission = plan.build(spec, tag, site, places, after, projects)
    command = quote_all(["qsub", *submission.options])
    preview = f"# In {quote(submission.cwd)}, this script is sent to:\n# {command}\n{submission.text}"
    if "script" in submission.files:
        preview += f"\n# {quote(places.control)}/script:\n{spec.native}"
    return Plan(spec, tag, places.folder, preview, submission)


async def _dependencies(transport: Transport, site: Site, ids: Sequence[str]) -> list[Dependency]:
    if not ids:
        return []
    if not site.keeps_accounting:
        raise UsageError("after: this site keeps no accounting, so a job can't learn whether another succeeded.")
    wanted = [split_id(each) for each in ids]
    queued = await details.ask(transport, *dict.fromkeys(number for number, _ in wanted))
    found = []
    for number, task in wanted:
        job = queued.get(number)
        if job is None or job.submitted_at is None:
            found.append(Dependency(number, task, 1, ""))
            continue
        # A requeue renews the time of submission, so an array's first tasks may have started well before it.
        earliest = job.submitted_at - (30 * 86400 if job.is_array else 60)
        since = time.strftime("%Y%m%d%H%M", time.gmtime(earliest))
        found.append(Dependency(number, task, 1 if task else job.task_count, since))
    return found


async def send(transport: Transport, control: Control, tag: str, submission: Submission) -> list[Job]:
    qsub = await control.qsub(tag, submission.options, to_bytes(submission.text), submission.cwd)
    clock, result = await transport.run_all([Command(["date", "+%s"], scheduler=False), qsub])
    # The cluster's own clock, by which a reused number is told apart later.
    now = float(clock.stdout) if clock.stdout.strip().isdigit() else time.time()
    sketch = submission.sketch._replace(job=submission.sketch.job._replace(submitted_at=now))
    if jobs := sketch.jobs(decode(result.stdout), (await transport.account()).home):
        return jobs
    if result.status == 0:
        raise BadReply(f"qsub gave no job number: {result.complaint}")
    if is_refusal(result):
        words = decode(result.stderr + result.stdout).replace("Unable to run job: ", "").replace("Exiting.", "")
        raise Refused(f"qsub refused the job: {one_line(words) or result.complaint}")
    raise CommandFailed("qsub", result)


def is_refusal(result: Result) -> bool:
    """Whether a failed qsub certainly made no job."""
    words = decode(result.stderr + result.stdout)
    return result.status < 128 and ("Connection refused" in words or not _LINK_TROUBLE.search(words))
