"""What `after` means once jobs have been restarted: the latest run of the job that it names."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from qdeck_store.db.parts import has_manager, has_parts, owed_in
from qdeck_store.db.reader import Reader
from qdeck_store.db.waits import wait_of
from qdeck_store.errors import Refused, UsageError
from qdeck_store.insight import pipelines
from qdeck_store.insight.pipelines import all_predecessors, is_other_task
from qdeck_store.ranges import each_task, labels_of, numbers_of, piece
from qdeck_store.records import Job
from qdeck_store.states import WAITING, State


def find(reader: Reader, cluster: str, ref: str) -> Job | None:
    return reader.find(ref if ":" in ref else f"{cluster}:{ref}")


def whole_uid(job: Job) -> int:
    return job.parent_uid or job.uid


def latest_runs(reader: Reader, job: Job) -> list[Job]:
    """The jobs that stand for this one now. There are several where only some of an array's tasks ran again."""
    job = pipelines.as_listed(reader, job)
    restarts = _restarts_of(reader, whole_uid(job))
    if not restarts:
        return [job]
    if job.tasks and has_manager(reader, job.uid):
        # A DAG's new run leaves out the nodes that are done, and its outcome is that of the whole.
        return [restarts[-1]]
    if job.tasks and (whole := pipelines.latest_run(reader, job)).uid == restarts[-1].uid:
        return [whole]
    latest = {part.task_label: part for part in each_task(reader.tasks_or_itself(job))}
    for restart in restarts:
        latest |= {part.task_label: part for part in _with_labels(reader, restart, latest)}
    groups: dict[int, list[Job]] = defaultdict(list)
    for part in latest.values():
        groups[whole_uid(part)].append(part)
    wholes = {each.uid: each for each in (job, *restarts) if each.tasks}
    runs = []
    for uid, parts in groups.items():
        is_whole = uid in wholes and len(parts) == sum((wholes[uid].tasks or {}).values())
        runs += [wholes[uid]] if is_whole else parts
    return runs


def _restarts_of(reader: Reader, uid: int) -> list[Job]:
    job = reader.job(uid)
    return pipelines.restarts(reader, job) if job else []


def _with_labels(reader: Reader, job: Job, labels: Collection[str | None]) -> Iterator[Job]:
    """A task in a range keeps that row's uid."""
    for part in reader.tasks_or_itself(job):
        if part.task_count:
            by_label = labels_of(part)
            found = (
                by_label.index(int(each)) for each in labels if each and each.isdecimal() and int(each) in by_label
            )
            yield from (piece(part, numbers_of(part)[at : at + 1]) for at in found)
        elif part.task_label in labels:
            yield part


def named_in(reader: Reader, cluster: str, refs: Sequence[str]) -> list[Job]:
    found = {ref: find(reader, cluster, ref) for ref in refs}
    if unknown := [ref for ref, job in found.items() if job is None]:
        raise UsageError(f"after: no job {unknown[0]} is known; `qdeck refresh` finds new ones.")
    named = [job for job in found.values() if job]
    for job in named:
        if job.task_count:
            raise UsageError(f"after: {job.ref} is several tasks; name each of them, or all of {job.parent_ref}.")
    return named


def unfinished(reader: Reader, cluster: str, named: Sequence[Job]) -> list[Job]:
    """The runs to wait for. Schedulers forget finished jobs, so those are judged here."""
    found = {}
    for each in named:
        for job in latest_runs(reader, each):
            if job.state is State.SUCCEEDED:
                continue
            if job.state.is_final:
                raise Refused(f"after: {job.ref} did not succeed ({job.state}), so this job would never start.")
            if job.cluster != cluster:
                raise UsageError(
                    f"after: {job.ref} is on another cluster, and a job can wait only for jobs on its "
                    f"own. Run `qdeck wait {job.ref}` before you submit."
                )
            found[job.uid] = job
    return list(found.values())


def outgrows_its_id(reader: Reader, job: Job) -> bool:
    """Whether the scheduler's job of this id may end otherwise than the job does, or is none at all."""
    if job.is_stand_in:
        return True
    spec = reader.spec(job)
    if spec and spec.retries:
        return True
    return bool(job.tasks) and bool(has_parts(reader, job) or owed_in(reader, [job]))


def predecessors(reader: Reader, job: Job) -> dict[str, Job]:
    """By REF and in order, the jobs on its cluster that qdeck submitted it after."""
    spec = reader.spec(job)
    ids = (ref.removeprefix(f"{job.cluster}:") for ref in (spec.after if spec else ()))
    found = pipelines.meant_by(reader, job, (each for each in ids if ":" not in each))
    return {ref: each for ref, each in found.items() if each}


def comes_after(reader: Reader, job: Job, other: Job) -> bool:
    """Whether `other` is some run of a job that this one is to follow."""
    for named in all_predecessors(reader, job):
        runs = {whole_uid(each) for each in pipelines.runs_of(reader, named)}
        if whole_uid(other) in runs and not is_other_task(named, other):
            return True
    return False


def has_new_predecessor(reader: Reader, job: Job) -> bool:
    """Whether a job that it follows has been restarted since, which the scheduler's copy of it knows nothing of."""
    wait = wait_of(reader, job.tag)
    # The daemon follows a job through its retries.
    sees_retries = bool(job.started_at or (wait and not wait.failed))
    for named in predecessors(reader, job).values():
        for run in latest_runs(reader, named):
            if job.started_at and not run.state.is_final:
                return True
            retries = [] if sees_retries else [run.array_uid or run.uid, *(each.uid for each in reader.parts(run))]
            restart = [] if whole_uid(run) == whole_uid(named) else [whole_uid(run)]
            if max([0, *retries, *restart]) > whole_uid(job):
                return True
    return False


def waiting_for(reader: Reader, job: Job) -> list[Job]:
    """The jobs that wait for this one, directly or through others."""
    waiting = [each for each in reader.jobs(job.cluster, WAITING) if each.tag and not each.started_at]
    found = [job]
    for each in waiting:
        if any(comes_after(reader, each, earlier) for earlier in found):
            found.append(each)
    return found[1:]


def upstream(reader: Reader, jobs: Sequence[Job]) -> set[int]:
    """The uids of these jobs, and of all that must end before the live ones among them can start."""
    found, unsearched = {job.uid for job in jobs}, list(jobs)
    while unsearched:
        job = unsearched.pop()
        earlier = () if job.state.is_final else all_predecessors(reader, job)
        unsearched += (each for each in earlier if each.uid not in found)
        found.update(each.uid for each in earlier)
    return found
