"""Which tasks a restart is for. Those of one array run again together, as one array."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from qdeck_store.db.job_filters import matching
from qdeck_store.db.parts import in_scheduler
from qdeck_store.db.reader import Reader
from qdeck_store.insight import pipelines
from qdeck_store.records import Job
from qdeck_store.spec import Restart
from qdeck_store.states import Cause, State


class Choice(NamedTuple):
    job: Job
    # The labels of the tasks that were named, where the array as a whole was not.
    tasks: frozenset[str | None] | None = None


def by_array(reader: Reader, jobs: Sequence[Job]) -> dict[int, Choice]:
    """By the uid of each job. A retry stands for its tasks, which belong to the first array."""
    named = {job.uid for job in jobs}
    members: dict[int, list[Job]] = defaultdict(list)
    for job in jobs:
        members[job.parent_uid or job.head_uid or job.uid].append(job)
    choices: dict[int, Choice] = {}
    for uid, group in members.items():
        head = reader.job(uid) or group[0]
        if uid in named or not head.tasks:
            choice = Choice(head)
        elif len(group) == 1 and not group[0].tasks:
            choice = Choice(group[0])
        else:
            tasks = (task for job in group for task in reader.tasks_or_itself(job))
            choice = Choice(head, frozenset(task.task_label for task in tasks))
        choices |= dict.fromkeys((job.uid for job in group), choice)
    return choices


def chosen(reader: Reader, choice: Choice, request: Restart) -> list[Job]:
    """The job itself if it is taken whole, and otherwise those of its tasks that the request picks."""
    job = choice.job
    if not (request.failed_only or request.cause or request.filters or choice.tasks):
        return [job]
    picked = reader.tasks_or_itself(job)
    if request.filters:
        uids = {each.uid for each in matching(reader, [job.uid], request.filters)}
        picked = [each for each in picked if each.uid in uids]
    if choice.tasks:
        picked = [each for each in picked if each.task_label in choice.tasks]
    if request.failed_only or request.cause:
        picked = [each for each in picked if each.state is State.FAILED and request.cause in _causes(reader, each)]
    return picked


def _causes(reader: Reader, task: Job) -> tuple[str | None, ...]:
    """A task that never began was stopped by whatever stopped its pack."""
    pack = in_scheduler(reader, task) if task.pack_uid and task.cause == Cause.NOT_STARTED else task
    return None, task.cause, pack.cause


def downstream(reader: Reader, choices: Sequence[Choice], request: Restart) -> list[Job]:
    """All that follows what is to run again. A job that follows only other tasks of the same array is left alone."""
    named = {choice.job.uid for choice in choices}
    later: dict[int, Job] = {}
    for choice in choices:
        job = choice.job
        again = {task.task_label for task in chosen(reader, choice, request)} if job.tasks else {None}
        reached = {run.uid for run in pipelines.runs_of(reader, job)}
        for each in pipelines.downstream(reader, job):
            for earlier in pipelines.all_predecessors(reader, each):
                is_spared = earlier.parent_uid == job.uid and None not in again and earlier.task_label not in again
                if not is_spared and {earlier.uid, earlier.parent_uid} & (reached | {job.parent_uid or job.uid}):
                    reached |= {run.uid for run in pipelines.runs_of(reader, each)}
                    later[each.uid] = each
                    break
    return [each for each in later.values() if each.uid not in named]


def why_none(job: Job, request: Restart) -> str:
    if request.cause:
        failed = f"failed with the cause {request.cause}"
        what = f"has no task that {failed}" if job.tasks else f"has not {failed}"
    elif request.failed_only:
        what = "has no failed task" if job.tasks else "has not failed"
    else:
        what = "has no task" if job.tasks else "is no job"
    return f"{job.ref} {what}{' that matches the filter' if request.filters else ''}."
