"""The queue, as squeue lists it."""

import math
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from functools import lru_cache

import msgspec

from qdeck_backends.slurm import ids, values
from qdeck_backends.slurm.commands import Tools
from qdeck_backends.slurm.federation import REVOKED, Federation
from qdeck_backends.slurm.logs import Owner, log_path
from qdeck_backends.slurm.merged_tasks import is_merged
from qdeck_backends.slurm.site import Site
from qdeck_backends.slurm.states import Ending, JobReport, ending, exit_status, job_state
from qdeck_backends.slurm.submit_line import listed_command
from qdeck_backends.slurm.tables import Table
from qdeck_backends.transport.base import CommandFailed, Result, batches
from qdeck_store.bad_records import PARSING_ERRORS
from qdeck_store.errors import BadReply, Refused
from qdeck_store.ranges import IdSet
from qdeck_store.records import Job
from qdeck_store.states import FINAL, WAITING, State
from qdeck_store.text.dependencies import after_failed_dependency
from qdeck_store.text.safe import decode

TAG_PREFIX = "qdeck:"

# Nothing that ticks, such as the time used or the priority, so that most records stay the same between polls.
FIELDS = (
    "JobArrayID",
    "JobID",
    "State",
    "Reason",
    "Name",
    "UserName",
    "Partition",
    "NumCPUs",
    "tres-alloc",
    "tres-per-node",
    "TimeLimit",
    "SubmitTime",
    "StartTime",
    "EndTime",
    "exit_code",
    "NodeList",
    "BatchHost",
    "Comment",
    "BatchFlag",
    "WorkDir",
    "STDOUT",
    "STDERR",
    "Command",
    "Account",
    "QOS",
    "Reservation",
    "tres-per-job",
    "Dependency",
    "RestartCnt",
    "DerivedEC",
)
_IDS_IN_A_REQUEST = 5000
_NOT_ENDED = Ending()
# How the record ends of a job that was never requeued and has no failed step, in 22.05 and later.
_UNEVENTFUL = (b"\x000\x000", b"\x000\x000:0")
_REVOKED = f"\0{REVOKED}\0".encode()
_WAITING_RANGE = b"]\0"
# Looking for one byte is many times as fast as looking for two.
_BRACKET = ord("]")
_FAILED = b"\0FAILED\0"
# Slurm stops a run with one of these in order to requeue it.
_SIGNALS_OF_A_REQUEUE = (9, 15)
# The exit code of qdeck's script when it stops a run before the time limit.
_TIMED_OUT = 124


def listing(*options: str, fields: Sequence[str] = FIELDS, marker: str | None = None, terse: bool = False) -> Table:
    """Jobs that ended lately are listed too, which gives their outcomes without accounting."""
    return Table("squeue", fields, *options, "--all", "--states=all", marker=marker, terse=terse)


async def list_records(tools: Tools, users: str, unclear: list[str]) -> AsyncGenerator[Sequence[bytes], None]:
    """Jobs whose fields can't be told apart are left out. Their ids are added to `unclear`, for a `look`."""
    table = listing(*(() if users == "all" else ["--me"]), terse=True)
    gaps = len(FIELDS) - 1
    async with aclosing(tools.stream(table.command)) as chunks:
        async for chunk in chunks:
            records = table.feed(chunk)
            if b"".join(records).count(0) > gaps * len(records):
                listed_ids = (decode(each.partition(b"\0")[0]) for each in records if each.count(0) > gaps)
                unclear += (each.partition("_[")[0] for each in listed_ids)
                records = [each for each in records if each.count(0) <= gaps]
            if records:
                yield records
    table.finish()


def split_eventful(records: Sequence[bytes], site: Site) -> tuple[Sequence[bytes], list[bytes]]:
    """The records that say all there is to know, and those that other commands may add to."""
    eventful = [record for record in records if not record.endswith(_UNEVENTFUL)]
    with_brackets = [record for record in records if _BRACKET in record]
    eventful += (record for record in with_brackets if _WAITING_RANGE in record and _has_merged_tasks(record))
    if site.kills_by_sampling:
        eventful += (record for record in records if _FAILED in record)
    if site.federation.siblings:
        eventful += (record for record in records if _REVOKED in record)
    if not eventful:
        return records, []
    apart = dict.fromkeys(eventful)
    return [record for record in records if record not in apart], list(apart)


def _has_merged_tasks(record: bytes) -> bool:
    return is_merged(decode(b"".join(record.split(b"\0", 4)[3:4])))


async def jobs_of(tools: Tools, user: str | None, account: str | None) -> list[Job]:
    table = listing(*([f"--user={user}"] if user else []), *([f"--account={account}"] if account else []))
    result = await tools.run(table.command)
    # 22.05 lists nothing, and exits with 0.
    if b"Invalid user" in result.stderr:
        raise Refused(f"There is no user {user}.")
    return [job for record in table.records(result.output("squeue")) for job in parse_record(record)]


async def look(tools: Tools, job_ids: Sequence[str]) -> list[Job]:
    return [report.job for report in await look_closely(tools, job_ids)]


async def look_closely(tools: Tools, job_ids: Sequence[str], *options: str, are_own: bool = False) -> list[JobReport]:
    """These jobs now. Whole arrays are asked for, which is one short record for all their waiting tasks."""
    wanted = IdSet(job_ids)
    # Given several ids and no user, squeue has the controller send every user's jobs.
    whose = ["--me"] if are_own or tools.users == "me" else []
    tables = [
        listing(*options, *(whose if len(batch) > 1 else ()), f"--jobs={','.join(batch)}")
        for batch in batches(map(ids.job_number, job_ids), _IDS_IN_A_REQUEST)
    ]
    results = await tools.run_all([table.command for table in tables])
    return [
        report._replace(job=job)
        for table, result in zip(tables, results, strict=True)
        if not is_forgotten(result)
        for report in parse_reports(table.records(result.output("squeue")))
        for job in wanted.within([report.job])
    ]


async def follow_moved(tools: Tools, federation: Federation, reports: Sequence[JobReport]) -> list[JobReport]:
    """The same jobs, with each that a sibling has taken over as that sibling shows it.

    One that no sibling lists is left out, so that accounting is asked about it.
    """
    found = [report for report in reports if report.job.native_state != REVOKED]
    moved = {each.job.id: each for each in reports if each.job.native_state == REVOKED}
    moved = {job_id: report for job_id, report in moved.items() if federation.is_origin_of(job_id)}
    reason = None
    for sibling in federation.siblings:
        try:
            there = await look_closely(tools, list(moved), f"--clusters={sibling}")
        except CommandFailed as error:
            reason = f"Another cluster of the federation has taken it over, and {sibling} doesn't answer: {error}"
            continue
        for report in there:
            if report.job.native_state != REVOKED and report.job.id in moved:
                del moved[report.job.id]
                found.append(report)
    return found + [JobReport(each.job._replace(started_at=None, reason=reason)) for each in moved.values() if reason]


def is_forgotten(result: Result) -> bool:
    """Asking for a single job that has left is an error, but no outage."""
    return result.status != 0 and b"Invalid job id specified" in result.stderr


def tag_in(comment: str) -> str | None:
    return comment[len(TAG_PREFIX) :] if comment.startswith(TAG_PREFIX) else None


@lru_cache(maxsize=4096)
def _common(request: tuple[str, ...], native: str, reason: str) -> Job:
    """A job with only the fields that many jobs have in common, which then share the objects."""
    user, queue, cpus, totals, per_node, limit, account, qos, reservation, per_job = request
    state = job_state(native, reason)
    # NumNodes is only an estimate while a job waits, and in 22.05 a wrong one, so the count comes from the TRES.
    nodes, memory, gpus = values.resources(totals, per_node)
    return Job(
        "",
        state,
        user=user,
        native_state=native,
        reason=values.text(reason) if state.is_waiting else None,
        queue=queue,
        slots=values.number(cpus),
        nodes=nodes,
        memory=memory,
        time_limit=values.time_limit(limit),
        gpus=gpus or math.ceil(values.gpu_count(per_job) / (nodes or 1)) or None,
        gpu_type=values.gpu_type(per_node) or values.gpu_type(per_job) or values.gpu_type(totals),
        account=values.text(account),
        qos=values.text(qos),
        reservation=values.text(reservation),
    )


def _with_failed_run(job: Job, exit_text: str) -> Job:
    """A scrontab job waits again after each run, as does any whose exit code the site requeues on."""
    code, signal = exit_status(exit_text)
    if not (code or signal) or (signal or code - 128) in _SIGNALS_OF_A_REQUEUE or (job.tag and code == _TIMED_OUT):
        return job
    how = f"was killed by signal {signal}" if signal else f"failed with exit code {code}"
    warning = f"Its previous run {how}, and Slurm queued it again."
    return job._replace(exit_code=None if signal else code, signal=signal or None, scheduler_warnings=(warning,))


def parse_reports(records: Sequence[bytes]) -> list[JobReport]:
    return [
        JobReport(job, exit_status(decode(record.rpartition(b"\0")[2])))
        for record in records
        for job in parse_record(record)
    ]


def parse_record(record: bytes) -> list[Job]:
    try:
        return list(_parse(record))
    except PARSING_ERRORS as error:
        return ids.unreadable_jobs(decode(record.partition(b"\0")[0]), error)


def _parse(record: bytes) -> Iterator[Job]:
    fields = decode(record).split("\0")
    if len(fields) != len(FIELDS):
        raise BadReply(f"squeue gave {len(fields)} fields for a job in place of {len(FIELDS)}.")
    listed_id, raw, native, reason, name, user, queue, cpus, totals, per_node, limit = fields[:11]
    submitted, start, end, exit_text, hosts, batch_host, comment, is_batch, workdir, out, err = fields[11:22]
    command, account, qos, reservation, per_job, dependency, restarts, _ = fields[22:]
    common = _common((user, queue, cpus, totals, per_node, limit, account, qos, reservation, per_job), native, reason)
    state = common.state
    is_final = state in FINAL
    # A waiting job's times are forecasts, and one that was cancelled while waiting is given a start.
    started = state not in WAITING and (bool(hosts) or not is_final)
    exit_code, signal, cause = ending(native, exit_text, started) if is_final else _NOT_ENDED
    job = msgspec.structs.replace(
        common,
        name=name,
        submitted_at=values.number(submitted),
        started_at=values.number(start) if started else None,
        ended_at=values.number(end) if is_final else None,
        exit_code=exit_code,
        signal=signal,
        cause=cause,
        hosts=hosts or None,
        restarts=values.number(restarts),
        tag=tag_in(comment),
        command=listed_command(command, workdir),
        workdir=workdir,
        after=values.dependency_ids(dependency),
    )
    if state is State.CANCELLED and reason == "DependencyNeverSatisfied":
        job = job._replace(reason=after_failed_dependency(values.failed_dependencies(dependency)))
    elif job.restarts and state is State.PENDING:
        job = _with_failed_run(job, exit_text)
    owner = Owner(None if "[" in listed_id else raw, name, user, values.text(batch_host))
    # Of a heterogeneous job's parts, only the first runs the script.
    has_logs = is_batch != "0" and values.text(out) and listed_id.partition("+")[2] in ("", "0")
    has_own_stderr = has_logs and err != out and values.text(err)
    for job_id, parent_id, task_id, count in ids.expand(listed_id):
        stdout = log_path(out, workdir, job_id, owner) if has_logs else None
        stderr = log_path(err, workdir, job_id, owner) if has_own_stderr else stdout
        extra = parent_id and owner.raw_id
        yield msgspec.structs.replace(
            job,
            id=job_id,
            parent_id=parent_id,
            task_id=task_id,
            task_count=count,
            stdout=stdout,
            stderr=stderr,
            extra=extra,
        )
