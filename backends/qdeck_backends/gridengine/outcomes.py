"""How jobs ended, judged from their accounting records."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from qdeck_backends.gridengine import resources, values
from qdeck_backends.gridengine.ids import split_id
from qdeck_backends.gridengine.runs import NO_OUTCOME, RecordedRun
from qdeck_backends.gridengine.site import Site
from qdeck_store.answers import Usage
from qdeck_store.bad_records import as_recorded, unreadable
from qdeck_store.records import Job
from qdeck_store.runs import Interruption, Run
from qdeck_store.states import Cause, State

# The clocks of the master, the nodes and the login host may differ by this much.
SKEW = 30
# Accounting is flushed every 15 s by default, so after this long no later record is on its way.
SETTLED = 45

# Values of `failed` (see sge_status(5)). After a requeue or an error the job stays queued, and may run again.
_REQUEUED = frozenset({24, 25})
_ERROR = frozenset({*range(1, 12), *range(26, 37), 38})
_APPLICATION_ERROR = 30
_LOST = frozenset(range(18, 24))
_OVER_LIMIT, _KILLED = 37, 100
_SIGKILL, _SIGUSR1, _SIGXCPU = 9, 10, 24
# How qdeck's job script ends once it has cleaned up before the limit.
_TIMED_OUT = 124
# Memory is sampled, and an allocation fails before it reaches the limit.
_NEAR_LIMIT = 0.85


def by_id(runs: Iterable[RecordedRun]) -> dict[str, list[RecordedRun]]:
    grouped = defaultdict(list)
    for run in runs:
        grouped[run.id].append(run)
    return grouped


def runs_of(job: Job, runs: Sequence[RecordedRun]) -> list[RecordedRun]:
    """The records of a job, a task or an array, without those of another job with the same number.

    A requeue renews the time of submission. But the run before it ended no sooner than that, whereas an older job had.
    """
    candidates = [run for run in runs if _could_be(job, run)]
    anchors = [run for run in candidates if _is_recent_enough(job, run)]
    born = min((run.submitted_at for run in anchors if run.submitted_at), default=None)
    if born is None:
        return anchors
    for run in sorted(candidates, key=_last_moment, reverse=True):
        if _last_moment(run) >= born - SKEW and was_interrupted(run):
            born = min(born, run.submitted_at or born)
    known = job.started_at or (None if job.parent_id else job.submitted_at)
    # Of a job that is sought after a lost reply, only a time before its submit is known.
    if known and born > known + SKEW and job.state is not State.UNKNOWN:
        return []
    return [run for run in candidates if (run.submitted_at or born) >= born]


def _could_be(job: Job, run: RecordedRun) -> bool:
    if job.user and run.owner != job.user:
        return False
    left_at = job.ended_at or job.left_at
    return not left_at or (run.submitted_at or 0) <= left_at + 20 * SKEW


def _is_recent_enough(job: Job, run: RecordedRun) -> bool:
    if job.started_at and run.ended_at and (job.tasks is None or not job.submitted_at):
        return run.ended_at >= job.started_at - SKEW
    return (run.submitted_at or 0) >= (job.submitted_at or job.started_at or 0) - SKEW


def _last_moment(run: RecordedRun) -> float:
    return run.ended_at or run.submitted_at or 0


def was_interrupted(run: RecordedRun) -> bool:
    """Whether the job may have run again after it."""
    return run.failed in _REQUEUED or run.failed in _ERROR or run.failed in _LOST


def outcome(job: Job, runs: Sequence[RecordedRun], site: Site, now: float) -> Job | None:
    """How a job that left the queue ended, or None while its last run may still be unrecorded."""
    runs = [run for run in runs_of(job, runs) if not run.is_helper]
    if not runs:
        return None
    runs = _dated_as_listed(job, runs)
    run = runs[-1]
    if run.failed == NO_OUTCOME:
        return as_recorded(unreadable(job.id, "qacct gave no outcome.", job.parent_id, job.task_id))
    size = resources.read(run.requests, run.slots, run.pe, site)
    settled = job.left_at is not None and now - job.left_at >= SETTLED
    if run.failed in _REQUEUED or run.failed in _ERROR:
        if job.killed_at:
            killed = Job(job.id, State.CANCELLED, parent_id=job.parent_id, task_id=job.task_id)
            return killed._replace(earlier_runs=interrupted(runs, site) or None)
        if run.failed in _REQUEUED or not settled:
            return None
    elif run.pe and size.nodes != 1 and not site.has_master_filter and not settled:
        # This may be the record of one of the job's other processes; its own comes last.
        return None
    usage = used([run], site) if size.nodes == 1 else Usage()
    ended = Job(
        job.id,
        State.FAILED,
        name=run.name,
        user=run.owner,
        queue=run.queue,
        slots=run.slots,
        nodes=size.nodes,
        memory=size.memory or job.memory,
        time_limit=size.time or job.time_limit,
        gpus=size.gpus,
        account=run.account,
        reservation=run.reservation,
        submitted_at=job.submitted_at or runs[0].submitted_at,
        started_at=run.started_at,
        ended_at=run.ended_at,
        parent_id=job.parent_id,
        task_id=job.task_id,
        hosts=run.host,
        restarts=sum(each.failed in _REQUEUED for each in runs),
        cpu_time=usage.cpu_time,
        peak_memory=usage.peak_memory,
        earlier_runs=interrupted(runs[:-1], site) or None,
    )
    return _judged(ended, run, site)


def _dated_as_listed(job: Job, runs: list[RecordedRun]) -> list[RecordedRun]:
    """The daemon tells runs apart by their starts, and a listing has the master's, which is before the node's."""
    if len(runs) == 1:
        return runs
    listed = {start for start in (job.started_at, *(run.started_at for run in job.earlier_runs or ())) if start}
    dated = []
    for run in runs:
        starts = [start for start in listed if run.started_at and (run.submitted_at or 0) <= start <= run.started_at]
        listed -= set(starts)
        dated.append(run._replace(started_at=max(starts)) if starts else run)
    return dated


def finished(runs: Iterable[RecordedRun], site: Site, now: float) -> list[Job]:
    """The jobs and tasks whose last record is an ending."""
    jobs = []
    for job_id, each in by_id(runs).items():
        number, task = split_id(job_id)
        last = each[-1]
        job = Job(job_id, State.FINISHING, user=last.owner, started_at=last.started_at, left_at=last.ended_at)
        job = job._replace(parent_id=number, task_id=str(task)) if task else job
        if last.failed not in _ERROR and (ended := outcome(job, each, site, now)):
            jobs.append(ended)
    return jobs


def used(runs: Sequence[RecordedRun], site: Site) -> Usage:
    """What the last run used, with all its processes."""
    return _usage(_by_run(runs)[-1], site) if runs else Usage()


def interrupted(runs: Sequence[RecordedRun], site: Site) -> tuple[Run, ...]:
    """The runs among these records after which the job was queued again."""
    attempts = []
    for records in _by_run(runs):
        own = records[-1]
        if own.started_at and was_interrupted(own):
            usage = _usage(records, site)
            signal = _signal_in(own.exit_status)
            attempt = Run(
                own.started_at,
                own.ended_at,
                exit_code=None if signal else own.exit_status or None,
                interruption=Interruption.NODE_FAILURE if own.failed in _LOST else Interruption.REQUEUED,
            )
            attempts.append(attempt._replace(cpu_time=usage.cpu_time, peak_memory=usage.peak_memory))
    return tuple(attempts)


def _by_run(runs: Sequence[RecordedRun]) -> list[list[RecordedRun]]:
    """The records of each run. That of a job's own script comes after those of its other processes."""
    grouped: list[list[RecordedRun]] = [[]]
    for run in runs:
        grouped[-1].append(run)
        if was_interrupted(run) and not run.is_helper:
            grouped.append([])
    return [records for records in grouped if records]


def _usage(records: Sequence[RecordedRun], site: Site) -> Usage:
    started = [run for run in records if run.started_at]
    if not started:
        return Usage()
    return Usage(sum(run.cpu_time or 0 for run in started), sum(_peak(run, site) for run in started) or None)


def _peak(run: RecordedRun, site: Site) -> int:
    if site.limits_virtual_memory:
        return run.peak_virtual or run.peak_resident or 0
    return run.peak_resident or run.peak_virtual or 0


def _signal_in(status: int) -> int | None:
    return status - 128 if 128 < status <= 128 + 64 else None


def _judged(job: Job, run: RecordedRun, site: Site) -> Job:
    if run.failed in _ERROR and run.failed != _APPLICATION_ERROR:
        return job._replace(cause=Cause.NOT_STARTED, reason=f"could not start: {run.failure}")
    if run.failed in _LOST:
        return job._replace(cause=Cause.NODE_FAILURE, reason=f"its node lost track of it: {run.failure}")
    # A status above 128 is a signal's only beside a code in `failed`. Otherwise the script itself exited with it.
    signal = _signal_in(run.exit_status) if run.failed else None
    job = job._replace(exit_code=None if signal else run.exit_status, signal=signal)
    if run.deleted_by and not _is_deleted_at_a_limit(run):
        return job._replace(state=State.CANCELLED, reason=f"deleted by {run.deleted_by}")
    if run.exit_status == 0 and run.failed < _OVER_LIMIT:
        return job._replace(state=State.SUCCEEDED, reason=f"failed afterwards: {run.failure}" if run.failed else None)
    if limit := _limit_hit(job, run, site):
        return job._replace(cause=limit[0], reason=limit[1])
    if signal == _SIGKILL:
        return job._replace(cause=Cause.SIGNAL, reason="killed, by qdel or by SIGKILL")
    if signal or run.exit_status == 0:
        return job._replace(cause=Cause.SIGNAL, reason=None if signal else f"killed: {run.failure}")
    return job._replace(cause=Cause.EXIT_CODE)


def _is_deleted_at_a_limit(run: RecordedRun) -> bool:
    """As Open Cluster Scheduler 9 records it."""
    return (run.deleted_by or "").startswith("execd@")


def _limit_hit(job: Job, run: RecordedRun, site: Site) -> tuple[Cause, str] | None:
    """Grid Engine gives one code for all limits, and none for a soft one, so compare the figures."""
    enforced = "enforced" in run.failure or run.failed == _OVER_LIMIT or _is_deleted_at_a_limit(run)
    # A limit's signal may hit the command and spare the script, which passes it on as its exit status.
    signal = _signal_in(run.exit_status)
    queue = site.queues.get(run.queue or "")
    limit = values.seconds(run.requests.get("s_rt")) or job.time_limit or (queue.time_limit if queue else None)
    elapsed = (run.ended_at or 0) - (run.started_at or 0)
    if limit and elapsed >= limit - 1 and (enforced or signal in (_SIGKILL, _SIGUSR1) or job.exit_code == _TIMED_OUT):
        return Cause.TIME_LIMIT, "reached its time limit"
    cpu_limit = values.seconds(run.requests.get("s_cpu") or run.requests.get("h_cpu"))
    if cpu_limit and (run.cpu_time or 0) >= cpu_limit * _NEAR_LIMIT and (enforced or signal):
        return Cause.TIME_LIMIT, "reached its limit of CPU time"
    if run.failed != _OVER_LIMIT and enforced and ("_rt" in run.failure or "_cpu" in run.failure):
        return Cause.TIME_LIMIT, run.failure
    peak = run.peak_virtual if site.limits_virtual_memory else run.peak_resident
    if enforced or (signal == _SIGXCPU and "s_vmem" in run.requests):
        return Cause.OUT_OF_MEMORY, "exceeded its memory limit"
    if job.memory and peak and peak >= job.memory * _NEAR_LIMIT and ("h_vmem" in run.requests or signal == _SIGKILL):
        return Cause.OUT_OF_MEMORY, "failed at its memory limit"
    return None
