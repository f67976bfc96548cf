"""From a REF to its job, as current as the caller needs it."""

import re
from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from qdeck.freshness import freshened, is_stale, polled, require_whole_lists
from qdeck.job_warnings import with_warnings
from qdeck.session import Session
from qdeck.task_ranges import set_apart, set_apart_refs
from qdeck_store.db.parts import tasks_with_ids
from qdeck_store.db.ranges import as_one, ids_among
from qdeck_store.db.watching import is_unconfirmed, unconfirmed_in
from qdeck_store.errors import OutcomeUnknown, QdeckError, Unreachable, UsageError
from qdeck_store.jobfile.task_ranges import parse_runs, tidied
from qdeck_store.ranges import IdSet, Tasks, count_tasks, first_task, tasks_in
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text.safe import listed

LAST = "last"
_RANGE = re.compile(
    r"(?P<array>.+?)(?:(?P<separator>[_./])(?P<bare>\d[\d,:–-]*)|[_./]?\[(?P<bracketed>\d[\d, :–-]*)\])", re.ASCII
)


def find_job(session: Session, ref: str) -> Job:
    """Has the cluster searched for a job that the store lacks, as it may have been submitted by other means."""
    if tasks := tasks_in_range(session, ref):
        if len(tasks) > 1:
            example = first_task(tasks[0]).ref
            raise UsageError(f"{ref} names {count_tasks(tasks):,} tasks, and this takes one, such as {example}.")
        return tasks[0]
    set_apart_refs(session, [ref])
    if job := session.reader.find(ref) or by_nickname(session, ref):
        return job
    from qdeck_daemon.rpc.messages import FindJob

    cluster, colon, job_id = ref.strip().partition(":")
    errors = session.client.call(FindJob(cluster, job_id) if colon else FindJob(None, ref.strip()))
    set_apart_refs(session, [ref])
    if job := session.reader.find(ref):
        return job
    for name, error in errors.items():
        if error:
            raise OutcomeUnknown(f"No job {ref} is known, and {name} can't be asked: {error}")
    raise UsageError(f"No job {ref} is known.")


def tasks_in_range(session: Session, ref: str) -> list[Job]:
    """For a REF such as `hpc:77_9-10` or `hpc:77[1,3,5-9]`, the tasks that the array has among those. Else none."""
    match = _RANGE.fullmatch(ref.strip())
    if match is None or (match["bare"] or "").isdecimal():
        return []
    # In `77_1-9:2`, the colon comes before a step, and not after a cluster.
    if (":" in match["array"] or ":" not in ref) and (session.reader.find(ref) or by_nickname(session, ref)):
        return []
    array = find_job(session, match["array"])
    if not array.tasks:
        raise UsageError(f"{array.ref} is not an array, so it has no range of tasks.")
    runs = tidied(parse_runs(match["bare"] or match["bracketed"]))
    ids = []
    for prefix in (array.id + separator for separator in match["separator"] or "_./"):
        named = [Tasks(prefix, run).id for run in runs]
        set_apart(session, array.cluster, named)
        ids += ids_among(session.reader, array, prefix, IdSet(named))
    ids.sort(key=lambda job_id: tasks.numbers[0] if (tasks := tasks_in(job_id)) else 0)
    if not (tasks := tasks_with_ids(session.reader, array.cluster, ids, array.uid)):
        raise UsageError(f"{array.ref} has no task among {match['bare'] or match['bracketed']}.")
    return tasks


def by_nickname(session: Session, ref: str) -> Job | None:
    """`last`, or the name of the only live job that has it. A name that could be an id is never taken for one."""
    cluster, colon, name = ref.strip().partition(":")
    place, name = (cluster, name) if colon else (None, cluster)
    if name == LAST:
        polled(session, place)
        require_whole_lists(session, place)
        freshened(session, place)
        if job := session.reader.newest_own_job(place):
            return job
        raise UsageError(f"There is no `last` job, as you have none{f' on {place}' if place else ''}.")
    if re.fullmatch(r"[\d._+\[\]-]*", name) or not session.reader.own_live_jobs_named(name, place):
        return None
    require_whole_lists(session, place)
    jobs = session.reader.own_live_jobs_named(name, place)
    if len(jobs) > 1:
        raise UsageError(f"{len(jobs):,} live jobs are named {name!r}; say {listed([job.ref for job in jobs], 5)}.")
    return jobs[0] if jobs else None


def find_jobs(session: Session, refs: Iterable[str]) -> list[Job]:
    """Each job once, in the order named."""
    found = (job for ref in refs for job in tasks_in_range(session, ref) or [find_job(session, ref)])
    return list({job.uid: job for job in found}.values())


def with_cluster(ref: str, cluster: str | None) -> str:
    """A REF that names no cluster is taken to be on this one."""
    return f"{cluster}:{ref}" if cluster and ":" not in ref else ref


def array_or_itself(session: Session, job: Job) -> Job:
    return (session.reader.job(job.parent_uid) if job.parent_uid else None) or job


def as_stored(session: Session, job: Job) -> Job:
    """As its latest attempt, unless an earlier one was asked for."""
    if job.task_count:
        return as_one(session.reader, job)
    stored = session.reader.job(job.uid) or job
    return stored if job.replaced_by else session.reader.latest_attempt(stored)


def read_back(session: Session, job: Job) -> Job:
    """Asks the cluster about a live job, since the last poll may be minutes old.

    It also asks about one that only its own files have ended, and waits a little for its usage and its cause.
    """
    is_open = not job.state.is_final or unconfirmed_in(session.reader, job)
    if is_open and not is_stale(job.cluster, session.clusters()):
        from qdeck_daemon.rpc.messages import Look

        with suppress(Unreachable):
            session.client.call(Look(job.uid))
    return as_stored(session, job)


def in_full(session: Session, job: Job) -> Job:
    """As `show` gives it: `freshened` if it is live, with its warnings, and with the cause if it is stuck."""
    if not job.state.is_final:
        freshened(session, job.cluster)
        job = as_stored(session, job)
    if job.state.is_final or is_unconfirmed(job):
        job = read_back(session, job)
    (job,) = with_warnings(session, [job])
    if job.state is State.ERROR and not job.reason and not is_stale(job.cluster, session.clusters()):
        from qdeck_daemon.rpc.messages import Explain

        with suppress(QdeckError):
            return replace(job, reason=session.client.call(Explain(job.uid)).summary)
    return job
