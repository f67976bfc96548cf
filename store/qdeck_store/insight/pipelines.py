"""What a job waits for and what waits for it, whoever submitted them, across retries and restarts."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from qdeck_store.db import dependencies
from qdeck_store.db.dependencies import ALL
from qdeck_store.db.parts import has_manager
from qdeck_store.db.ranges import task_in_range
from qdeck_store.db.reader import Reader
from qdeck_store.records import Job

# Two commands may round one moment differently.
_TIME_SLACK = 2


def as_listed(reader: Reader, job: Job) -> Job:
    """The row that shows it: its latest attempt, or the first array of its sweep."""
    job = reader.latest_attempt(job)
    return (job.head_uid and not job.parent_id and reader.job(job.head_uid)) or job


def named_by(reader: Reader, job: Job, job_id: str) -> Job | None:
    """The job that an id meant to this one, as ids get reused. A dependency may also be added while a job waits."""
    found = [*reader.jobs_with_id(job_id, job.cluster), *task_in_range(reader, job.cluster, job_id)]
    submitted, waited_until = job.submitted_at or job.started_at or 0, job.started_at or job.ended_at or math.inf
    # A listing is in no order, so a lower uid alone would miss some.
    earlier = [each for each in found if each.uid < job.uid or 0 < (each.submitted_at or 0) <= submitted + _TIME_SLACK]
    later = [each for each in found if (each.submitted_at or each.started_at or 0) <= waited_until]
    meant = earlier[-1:] or ([] if job.tag else later[:1])
    return as_listed(reader, meant[0]) if meant else None


def before(reader: Reader, job: Job, limit: int = ALL) -> dict[str, Job | None]:
    """By REF, the runs that it waits or waited for. One that isn't stored is None."""
    found = meant_by(reader, job, dependencies.ids_before(reader, _first_attempt(reader, job), limit))
    # Grid Engine can only hold a job for the whole of an array.
    arrays = {each.parent_uid for each in found.values() if each and job.tag}
    return {ref: each for ref, each in found.items() if not (each and each.uid in arrays)}


def meant_by(reader: Reader, job: Job, ids: Iterable[str]) -> dict[str, Job | None]:
    """By REF, the run that each of a job's dependencies stands for."""
    first = _first_attempt(reader, job)
    found: dict[str, Job | None] = {}
    for job_id in ids:
        if (named := named_by(reader, first, job_id)) is None:
            found[f"{job.cluster}:{job_id}"] = None
        elif job.uid not in (named.uid, named.parent_uid):
            # qdeck's `after` means the run that was the latest at the submit.
            run = latest_run(reader, named, first.parent_uid or first.uid) if job.tag else named
            found[run.ref] = run
    return found


def after(reader: Reader, job: Job, limit: int = ALL) -> list[Job]:
    """The jobs that wait or waited for this very run, less those that have been restarted to wait for it again."""
    found = _followers(reader, runs_of(reader, job), [job], limit)
    uids = {each.uid for each in found}
    return [each for each in found if (run := latest_run(reader, each)).uid == each.uid or run.uid not in uids]


def after_any_run(reader: Reader, job: Job) -> list[Job]:
    """The latest run of each job that waits or waited for some run of this one."""
    runs = runs_of(reader, job)
    return _each_once(latest_run(reader, each) for each in _followers(reader, runs, runs, ALL))


def latest_run(reader: Reader, job: Job, below_uid: float = math.inf) -> Job:
    """A restart of only some tasks is no new run of an array."""
    # A DAG's new run leaves out the nodes that are done.
    size = 0 if job.tasks and has_manager(reader, job.uid) else sum((job.tasks or {}).values())
    for restart in reversed(restarts(reader, _whole(reader, job))):
        if _first_attempt(reader, restart).uid >= below_uid:
            continue
        if job.parent_uid and (task := dependencies.task_like(reader, restart, job)):
            return task
        if not job.parent_uid and sum((restart.tasks or {}).values()) >= size:
            return restart
    return job


def restarts(reader: Reader, job: Job) -> list[Job]:
    """Restarts of restarts too, oldest first."""
    found, unsearched = {job.uid: job}, [job]
    while unsearched:
        rows = dependencies.restarts_of(reader, _uids_of(reader, unsearched.pop()))
        unsearched += (new := _each_once(each for row in rows if (each := as_listed(reader, row)).uid not in found))
        found |= {each.uid: each for each in new}
    return sorted((each for each in found.values() if each is not job), key=lambda each: each.uid)


def runs_of(reader: Reader, job: Job) -> list[Job]:
    """The job, what it is a restart of, and their other restarts."""
    first = _whole(reader, job)
    seen = {first.uid}
    while earlier := [
        each
        for row in dependencies.restarted_by(reader, _uids_of(reader, first))
        if (each := as_listed(reader, row)).uid not in seen
    ]:
        first = earlier[0]
        seen.add(first.uid)
    wholes = [first, *restarts(reader, first)]
    if not job.parent_uid:
        return wholes
    tasks = (job if each.uid == job.parent_uid else dependencies.task_like(reader, each, job) for each in wholes)
    return [task for task in tasks if task]


def all_predecessors(reader: Reader, job: Job) -> list[Job]:
    """Those that are stored, whatever kind of ending it waits for."""
    return [each for each in before(reader, job).values() if each]


def downstream(reader: Reader, job: Job) -> list[Job]:
    """All that follows the job, directly or not and in any state, each as its latest run and after those it follows."""
    found = {run.uid: run for run in runs_of(reader, job)}
    own, unsearched = set(found), [job]
    while unsearched:
        new = [each for each in after_any_run(reader, unsearched.pop()) if each.uid not in found]
        found |= {each.uid: each for each in new}
        unsearched += new
    return in_order(reader, [found[uid] for uid in sorted(found.keys() - own)])


def in_order(reader: Reader, jobs: Sequence[Job]) -> list[Job]:
    """Each after those that it follows."""
    by_array: dict[int, list[Job]] = defaultdict(list)
    for job in jobs:
        by_array[job.parent_uid or job.uid].append(job)

    def earlier(job: Job) -> Iterator[Job]:
        for named in all_predecessors(reader, job):
            for uid in {run.parent_uid or run.uid for run in runs_of(reader, named)} & by_array.keys():
                yield from (each for each in by_array[uid] if not is_other_task(named, each))

    ordered: list[Job] = []
    seen: set[int] = set()
    # Without recursion, as a chain may have thousands of steps.
    path: list[tuple[Job | None, Iterator[Job]]] = [(None, iter(jobs))]
    while path:
        if job_before := next((each for each in path[-1][1] if each.uid not in seen), None):
            seen.add(job_before.uid)
            path.append((job_before, earlier(job_before)))
        elif done := path.pop()[0]:
            ordered.append(done)
    return ordered


def is_other_task(one: Job, other: Job) -> bool:
    return bool(one.parent_uid and other.parent_uid) and one.task_label != other.task_label


def _followers(reader: Reader, runs: list[Job], meant: list[Job], limit: int) -> list[Job]:
    """Of the jobs that name an id of these runs, those for which it stands for one of the `meant` ones."""
    rows, is_task = list(runs), bool(runs[0].parent_uid)
    for run in runs:
        if is_task:
            rows += [_whole(reader, run), *dependencies.earlier_attempts_of_task(reader, run)]
        else:
            rows += dependencies.rows_under(reader, run)
    pairs = dependencies.naming(reader, runs[0].cluster, {row.id for row in rows}, limit)
    for array in (row for row in rows if row.tasks and not is_task):
        pairs += dependencies.naming_a_task(reader, array, limit)
    ids: dict[int, list[str]] = defaultdict(list)
    for uid, job_id in pairs:
        ids[uid].append(job_id)
    # Waiting for an array is waiting for each of its tasks, and the other way round.
    uids = {run.uid for run in meant}
    with_arrays = uids | {run.parent_uid for run in meant}
    found = []
    for row in sorted(reader.jobs_by_uid(ids), key=lambda each: each.uid):
        job = as_listed(reader, row)
        named = filter(None, meant_by(reader, job, ids[row.uid]).values())
        if job.uid not in with_arrays and any(each.uid in with_arrays or each.parent_uid in uids for each in named):
            found.append(job)
    return _each_once(found)


def _whole(reader: Reader, job: Job) -> Job:
    return (job.parent_uid and reader.job(job.parent_uid)) or job


def _uids_of(reader: Reader, job: Job) -> list[int]:
    return [job.uid, *(row.uid for row in dependencies.rows_under(reader, job))]


def _first_attempt(reader: Reader, job: Job) -> Job:
    return min([job, *dependencies.rows_under(reader, job)], key=lambda each: each.uid)


def _each_once(jobs: Iterable[Job]) -> list[Job]:
    return list({job.uid: job for job in jobs}.values())
