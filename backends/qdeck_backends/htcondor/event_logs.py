"""Outcomes from jobs' own event logs, for those that the schedd's history lacks.

A log may be shared with other jobs, and be text, XML or JSON. `condor_history -userlog` reads them all.
"""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from qdeck_backends.htcondor.classads import Records, Row, number
from qdeck_backends.htcondor.handle import Handle, handle_of, to_extra
from qdeck_backends.htcondor.ids import selection
from qdeck_backends.htcondor.jobs import COMPLETED, HISTORY, REMOVED, job_of, read_job
from qdeck_backends.jobscript import to_bytes
from qdeck_backends.jobscript.folders import job_root
from qdeck_backends.transport.base import Command, Transport, batches
from qdeck_backends.transport.sh_files import sh_argv, sh_file
from qdeck_store.bad_records import is_unreadable
from qdeck_store.config.loading import ClusterConfig
from qdeck_store.jobfile.task_ranges import parse_tasks
from qdeck_store.ranges import JobsById
from qdeck_store.records import Job
from qdeck_store.states import State

KEPT_DAYS = 30
# The log and the queue may date one moment a little differently.
_SLACK = 5
# A submit is logged only once all its processes are queued, which takes a slow schedd this long.
_PROCESSES_A_SECOND = 100
_LOGS_IN_A_COMMAND = 200
_TIMEOUT = 120


def log_folder(config: ClusterConfig, home: str) -> str:
    return posixpath.join(job_root(config, home), ".htcondor", "events")


def own_log(config: ClusterConfig, home: str, tag: str) -> str:
    """The log that qdeck gives a job which names none."""
    return posixpath.join(log_folder(config, home), f"{tag}.log")


async def remove_old_logs(transport: Transport, config: ClusterConfig) -> None:
    """HTCondor starts a new file if a job that is still queued has more to tell."""
    folder = log_folder(config, (await transport.account()).home)
    search = ["find", folder, "-type", "f", "-name", "qdeck-*.log", "-mtime", f"+{KEPT_DAYS}"]
    await transport.run(Command([*search, "-exec", "rm", "-f", "{}", "+"], scheduler=False))


async def outcomes(transport: Transport, jobs: Iterable[Job]) -> list[Job]:
    """How these jobs and tasks ended, for those whose log tells."""
    known = JobsById(job for job in jobs if handle_of(job).event_log)
    paths = list(dict.fromkeys(handle_of(job).event_log or "" for job in known.rows.values()))
    rows = await read(transport, paths, known.rows)
    first_processes = defaultdict(list)
    for row in rows:
        if number(row["process"]) == 0:
            first_processes[number(row["cluster"])].append(row)
    ended = []
    for row in rows:
        cluster, process = number(row["cluster"]), number(row["process"])
        job = known.get(f"{cluster}.{process}") or (known.get(str(cluster)) if process == 0 else None)
        if job and _has_ended(row) and _is_same(job, row, first_processes[cluster]):
            ended.append(_outcome(job, row))
    return ended


async def with_ended(transport: Transport, path: str, queued: Mapping[str, Job], tasks: str | None) -> dict[str, Job]:
    """The jobs of one submit, by id: those that are queued, and those that have ended in the log of that submit."""
    # A process that a rerun skips is logged as a success that never started.
    rows = [row for row in await read(transport, [path]) if number(row["starts"]) or number(row["status"]) == REMOVED]
    arrays = {number(row["cluster"]) for row in rows if number(row["process"])}
    arrays |= {int(job.parent_id) for job in queued.values() if job.parent_id}
    numbers = dict(enumerate(parse_tasks(tasks))) if tasks else {}
    jobs = dict(queued)
    for row in rows:
        cluster, process = number(row["cluster"]), number(row["process"]) or 0
        job = Job(str(cluster), State.FINISHING, extra=to_extra(Handle(event_log=path)))
        if tasks or cluster in arrays:
            job = job._replace(id=f"{cluster}.{process}", parent_id=job.id, task_id=str(numbers.get(process, process)))
        jobs.setdefault(job.id, _outcome(job, row))
    return jobs


async def read(transport: Transport, paths: Sequence[str], job_ids: Collection[str] = ()) -> list[Row]:
    """A row for each job in these logs that has ended. A log that is missing or can't be read has none.

    With `job_ids`, the first process of each of their clusters has a row too, in any state.
    """
    wanted = selection(job_ids).constraint if job_ids else "true"
    constraint = f"{wanted} && (JobStatus == {COMPLETED} || JobStatus == {REMOVED})"
    if job_ids:
        clusters = selection({each.partition(".")[0] for each in job_ids}).constraint
        constraint = f"({constraint}) || ({clusters} && ProcId == 0)"
    words = sh_argv(sh_file(__package__, "event_logs"), *HISTORY.command("-constraint", constraint).argv[1:])
    rows: list[Row] = []
    for group in batches(paths, _LOGS_IN_A_COMMAND):
        command = Command(words, stdin=to_bytes("\n".join(group)), timeout=_TIMEOUT, scheduler=False)
        records = Records("condor_history").whole((await transport.run(command)).output("Reading event logs"))
        rows += (HISTORY.row(each) for each in records if not is_unreadable(read_job(HISTORY, each)))
    return rows


def _has_ended(row: Row) -> bool:
    return number(row["status"]) in (COMPLETED, REMOVED)


def _is_same(job: Job, row: Row, first_processes: Sequence[Row]) -> bool:
    """A log outlives a schedd whose queue is wiped, and which then counts from 1 again."""
    if (number(row["changed"]) or 0) < max(job.started_at or 0, job.submitted_at or 0) - _SLACK:
        return False
    if job.submitted_at is None or (handle_of(job).event_log or "").endswith(f"/{job.tag}.log"):
        return True
    # The queue gives every process its cluster's date, but a log dates it when a factory makes it.
    dated = [row, *first_processes] if job.parent_id else [row]
    slack = _SLACK + (handle_of(job).processes or 0) / _PROCESSES_A_SECOND
    return any(-_SLACK <= (number(each["queued"]) or 0) - job.submitted_at <= slack for each in dated)


def _outcome(job: Job, row: Row) -> Job:
    """A log knows a job's events, and nothing of what it is."""
    handle = handle_of(job)
    row = row | {"success_code": b"%d" % handle.success_code}
    if handle.has_own_limit and job.time_limit:
        row = row | {"own_limit": b"%d" % job.time_limit, "staged": b"%d" % handle.is_staged}
    logged = job_of(row)
    return Job(
        job.id,
        logged.state,
        name=job.name,
        user=job.user,
        native_state=logged.native_state,
        reason=logged.reason,
        submitted_at=job.submitted_at or logged.submitted_at,
        started_at=logged.started_at,
        ended_at=logged.ended_at,
        exit_code=logged.exit_code,
        signal=logged.signal,
        parent_id=job.parent_id,
        task_id=job.task_id,
        restarts=logged.restarts,
        cause=logged.cause,
        cpu_time=logged.cpu_time,
        peak_memory=logged.peak_memory,
        tag=job.tag,
        workdir=job.workdir,
        stdout=job.stdout,
        stderr=job.stderr,
        extra=job.extra,
    )
