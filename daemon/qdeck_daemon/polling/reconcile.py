"""The rules for merging a report about a job with what is stored. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from qdeck_store.bad_records import without_impossible_values
from qdeck_store.db.writing.jobs import TaskGroup
from qdeck_store.ranges import count_tasks
from qdeck_store.records import JOB_FIELDS, Job, JobRecord
from qdeck_store.runs import Interruption, Run, joined, with_run
from qdeck_store.states import Cause, State, array_state
from qdeck_store.text.safe import storable

# True of one run only, so a requeue clears them. The run itself is kept among `earlier_runs`.
_FIELDS_OF_A_RUN = ("started_at", "hosts", "cpu_time", "peak_memory", "scheduler_warnings")
# True only as of the latest report.
_FIELDS_OF_A_REPORT = ("reason", "native_state", "ended_at", "exit_code", "signal", "cause", "left_at")
_WITHOUT_OUTCOME = (State.FINISHING, State.UNKNOWN, State.ENDED)
_FIELDS_OF_ONE_TASK = ("hosts", "cpu_time", "peak_memory")
_PLACE = ("parent_uid", "part_uid", "head_uid", "head_id", "replaced_by")
_OF_A_TASK = ("parent_id", "task_id", "task_count", "task_number", "params")
_NOT_OF_AN_ARRAY = dict.fromkeys((*_PLACE, *_OF_A_TASK, "pack_uid", "is_owed", "stdout", "stderr", "record"))
_INTERRUPTIONS: dict[str | None, Interruption] = {
    Cause.PREEMPTED: Interruption.PREEMPTED,
    Cause.NODE_FAILURE: Interruption.NODE_FAILURE,
}
ID_REUSED = "Its id was given to another job."
_LEFT_OPEN = "Its tasks so far have succeeded, but the job was left open for more."
# Two commands may round one moment differently.
_TIME_SLACK = 2
# SIGKILL, SIGTERM, and the SIGUSR2 that may come as a warning.
_SIGNALS_OF_A_KILL = (9, 15, 12)
_SHARED_WITH_TASKS = (
    *("queue", "slots", "nodes", "memory", "time_limit", "gpus", "priority", "native_state"),
    *("gpu_type", "account", "qos", "reservation"),
)


def is_same_job(old: Job, new: Job) -> bool:
    """Whether a report under a known id is about the stored job, as ids get reused."""
    if old.tag and new.tag:
        return old.tag == new.tag
    if old.instance and new.instance:
        return old.instance == new.instance
    return _is_same_as_ended(old, new) if old.state.is_final else _is_same_as_live(old, new)


def _is_same_as_live(old: Job, new: Job) -> bool:
    """A missing tag and a new name prove nothing, as users edit both. The time of submission decides."""
    # Accounting may spell a user otherwise than the queue does, and a submit only guesses.
    if old.user and new.user and old.native_state and not new.state.is_final and old.user != new.user:
        return False
    if came_later(old, new):
        return not new.tag and _may_be_requeue(old, new)
    if old.submitted_at and new.submitted_at:
        # An array may have its time from a requeued task, and a tagged job from the submit's own guess.
        is_exact = old.tasks is None and not (old.tag or new.tag or new.state.is_final)
        return not is_exact or new.submitted_at >= old.submitted_at - _TIME_SLACK
    return not (old.tag and old.native_state and _differ(old.name, new.name) and old.started_at != new.started_at)


def _is_same_as_ended(old: Job, new: Job) -> bool:
    if old.name == new.name and _was_requeued(old, new):
        return True
    if old.name == new.name and old.state is State.ENDED and new.submitted_at is None:
        return not came_later(old, new) or _may_be_requeue(old, new)
    began = new.submitted_at or new.started_at
    if began is None:
        return new.state.is_final or new.state in _WITHOUT_OUTCOME
    return began <= max(old.ended_at or 0, old.left_at or 0)


def came_later(old: Job, new: Job) -> bool:
    """Whether the report is of a job, or a run, that came after the stored one."""
    if new.submitted_at:
        known = old.submitted_at or old.started_at
        return known is not None and new.submitted_at > known + _TIME_SLACK
    # Some listings give a running job's start in place of its submission.
    if old.tasks is None and old.started_at and new.started_at:
        return new.started_at > old.started_at + _TIME_SLACK
    return False


def _may_be_requeue(old: Job, new: Job) -> bool:
    """A requeue renews a job's times. Slurm counts it a moment before that, so the count need not have risen."""
    if _differ(old.name, new.name) or _differ(old.workdir, new.workdir):
        return False
    if new.restarts is None:
        # A task may go uncounted merely because others can redate it, which doesn't make up for a lost tag.
        return not (old.tag and new.task_id) and (old.tasks is not None or old.task_id == new.task_id)
    return new.restarts >= max(1, old.restarts or 0)


def _differ(one: str | None, other: str | None) -> bool:
    # The store keeps text that isn't UTF-8 only roughly.
    return one is not None and other is not None and storable(one) != storable(other)


def is_same_array(old: Job, task: Job, old_task: Job | None, *, tasks_come_later: bool) -> bool:
    """Whether a reported task is one of the stored array's. `old_task` is the newest row with its id."""
    if old.instance and task.instance:
        return old.instance == task.instance
    if old_task and old_task.array_uid == old.uid:
        if is_same_job(old_task, task):
            # A listing that doesn't count requeues may have redated the task, and not the array.
            is_first_run = task.restarts == 0 and not (
                tasks_come_later or task.tag or task.state.is_final or old_task.state.is_final
            )
            return not (is_first_run and came_later(old, task))
        if tasks_come_later or not old_task.state.is_final:
            return False
    elif tasks_come_later and not old.state.is_final and old.tag == task.tag and not _differ(old.user, task.user):
        return True
    return is_same_job(old, array_of(task)._replace(task_id=task.task_id))


def in_place_of(old: Job, new: Job) -> Job:
    """A report names the scheduler's array, and the stored row may be shown under another, or under none."""
    if new.parent_uid not in (old.array_uid, old.parent_uid) or not is_same_job(old, new):
        return new
    return new._replace(**{key: getattr(old, key) for key in _PLACE})


def superseded(job: Job, now: float) -> Job:
    """A live job whose id another job has taken."""
    return merge(job, given_up(job, ID_REUSED), now)


def adds_an_ending(old: Job | None, ended: Job) -> bool:
    """Whether accounting's record is of a job or run that isn't stored under its id.

    A live job's own outcome is asked for when it leaves, and a stored one was judged with more at hand.
    """
    if old is None:
        return True
    if not old.state.is_final:
        return False
    if old.state is State.ENDED and ended.state is not State.ENDED:
        return ended.ended_at is None or ended.ended_at >= int(old.started_at or old.submitted_at or 0)
    return (ended.ended_at or 0) > max(old.ended_at or 0, old.left_at or 0) + _TIME_SLACK


def _was_requeued(old: Job, new: Job) -> bool:
    # Azure Batch counts no run that lost its node, and counts from zero again when a failed task is reactivated.
    if old.instance and old.instance == new.instance and old.started_at and (new.started_at or 0) > old.started_at:
        return True
    return (new.restarts or 0) > (old.restarts or 0)


def merge(old: Job, new: Job, now: float) -> Job:
    """The stored job after a report about it."""
    if old.state.is_final and new.state in _WITHOUT_OUTCOME:
        return old
    # A DAG's node that failed can later succeed, with no live state seen between.
    is_same_ending = old.state.is_final and new.state.is_final and not (new.instance and new.state is not old.state)
    forgotten: tuple[str, ...] = () if is_same_ending else _FIELDS_OF_A_REPORT
    if new.state.is_waiting or _was_requeued(old, new):
        forgotten += _FIELDS_OF_A_RUN
    if old.state.is_final and not new.state.is_final:
        forgotten += ("killed_at",)
    if old.restarts == 0 and not new.state.is_final and came_later(old, new):
        forgotten += ("restarts",)
    blanks: dict[str, Any] = dict.fromkeys(forgotten)
    job = with_settled_facts(fill(new, old._replace(**blanks)), old, new)
    job = job._replace(uid=old.uid, cluster=old.cluster, earlier_runs=_earlier_runs(old, new))
    job = _with_exact_exit_code(job, old, new)
    if not job.state.is_final:
        return job
    job = job._replace(left_at=old.left_at or now)
    if job.killed_at and _looks_killed(job):
        return job._replace(state=State.CANCELLED, cause=None, reason=None, ended_at=job.ended_at or job.killed_at)
    return job


def _earlier_runs(old: Job, new: Job) -> tuple[Run, ...] | None:
    """Those reported, those stored, and the one that a requeue has just ended."""
    known = old.earlier_runs
    ended = old.latest_run if new.state.is_waiting or _was_requeued(old, new) else None
    if ended:
        known = with_run(known or (), ended._replace(interruption=_INTERRUPTIONS.get(old.cause, Interruption.REQUEUED)))
        if new.instance:
            known = _with_unseen_runs(known, old, new)
    if new.earlier_runs is None or known is None:
        return new.earlier_runs if known is None else known
    return joined(new.earlier_runs, known)


def _with_unseen_runs(known: tuple[Run, ...], old: Job, new: Job) -> tuple[Run, ...]:
    """Where the count of restarts misses some runs, those that only it tells of must be kept as well."""
    before = max(old.restarts or 0, sum(run.interruption is not None for run in old.earlier_runs or ()))
    since = max(1, (new.restarts or 0) - (old.restarts or 0))
    return (Run(interruption=Interruption.REQUEUED),) * (before + since - len(known)) + known


def _with_exact_exit_code(job: Job, old: Job, new: Job) -> Job:
    """A report that leaves two exit codes open gives way to one that named either of them."""
    if new.other_exit_code is None:
        is_replaced = new.exit_code is not None or job.exit_code is None
        return job._replace(other_exit_code=None) if is_replaced and job.other_exit_code else job
    is_same_ending = old.ended_at == new.ended_at and old.exit_code in (new.exit_code, new.other_exit_code)
    if is_same_ending and old.other_exit_code is None:
        return job._replace(exit_code=old.exit_code, other_exit_code=None)
    return job


def fill(job: Job, fallback: Job) -> Job:
    """`job`, with what it doesn't know taken from `fallback`."""
    values = msgspec.structs.astuple(job)
    known = {name: value for name, value in zip(JOB_FIELDS, values, strict=True) if value is not None}
    return msgspec.structs.replace(fallback, **known)


def with_submitted_command(stored: Job, submitted: Job) -> Job:
    """A poll may see a job before its submit is recorded, and then knows it only as qdeck's wrapper script."""
    return stored._replace(command=submitted.command) if submitted.command else stored


def with_settled_facts(job: Job, old: Job, new: Job) -> Job:
    """`job`, which is `new` laid over `old`, with those facts of `old` that no report may change."""
    if old.tag and old.command and job.command != old.command:
        job = job._replace(command=old.command)
    # A scheduler may work out a log's path from the job's name, though renaming the job doesn't move the log.
    paths_differ = job.stdout != old.stdout or job.stderr != old.stderr or job.workdir != old.workdir
    if paths_differ and _is_same_run(old, new):
        job = job._replace(
            stdout=old.stdout or job.stdout, stderr=old.stderr or job.stderr, workdir=old.workdir or job.workdir
        )
    return job


def _is_same_run(old: Job, new: Job) -> bool:
    """Whether the stored job had started, and the report is of that same run."""
    has_started = old.state is State.RUNNING or (old.started_at is not None and not old.state.is_waiting)
    if not has_started or new.state.is_waiting or _was_requeued(old, new):
        return False
    # Not every scheduler counts requeues, and a poll may miss the wait between two runs.
    started_again = old.started_at and new.started_at and new.started_at > old.started_at + _TIME_SLACK
    return not started_again


def fill_array(array: Job, task: Job) -> Job:
    """An array that was first seen running has no time of submission, and a later one must not pass for it."""
    filled = fill(array, task)
    if array.submitted_at is None and array.started_at and came_later(array, filled):
        return filled._replace(submitted_at=array.started_at)
    return filled


def dated_as(task: Job, array: Job | None) -> Job:
    """A listing may have redated a task, but its array keeps the time by which another job is told from it."""
    times = (task.submitted_at, array.submitted_at or array.started_at) if array else (task.submitted_at,)
    return task._replace(submitted_at=min(filter(None, times), default=None))


def _looks_killed(job: Job) -> bool:
    """Some schedulers record a kill as any other death by signal, or not at all."""
    if job.state is State.ENDED:
        return True
    signal = job.signal or (job.exit_code - 128 if job.exit_code else None)
    # End times are in whole seconds.
    ended_first = job.ended_at and job.killed_at and job.ended_at + 1 < job.killed_at
    if ended_first and signal not in (None, *_SIGNALS_OF_A_KILL):
        return False
    by_signal = job.signal is not None or job.exit_code is None or job.exit_code > 128
    return job.state is State.FAILED and job.cause in (None, Cause.SIGNAL, Cause.EXIT_CODE) and by_signal


def is_new_ending(old: Job | None, new: Job) -> bool:
    """Whether a job has ended since it was stored, which it does again after each requeue."""
    if not new.state.is_final:
        return False
    return old is None or not old.state.is_final or old.ended_at != new.ended_at or _was_requeued(old, new)


def with_record_due(job: Job) -> Job:
    return job._replace(record=(job.record or JobRecord())._replace(is_due=True))


def departed(job: Job, now: float) -> Job:
    """A job that has left the queue, and whose outcome isn't known yet."""
    return job._replace(state=State.FINISHING, native_state=None, reason=None, left_at=job.left_at or now)


def given_up(job: Job, reason: str) -> Job:
    """A report that a job's outcome will never be known."""
    ended = Job(job.id, State.ENDED, reason=reason, parent_id=job.parent_id, parent_uid=job.array_uid)
    return ended._replace(task_id=job.task_id, task_count=job.task_count)


def awaiting_tasks(array: Job) -> Job:
    """An array whose known tasks have all ended, while accounting is asked for any others."""
    waiting = _without_outcome(array, State.FINISHING, "Accounting is being asked for any other tasks.")
    return waiting._replace(ended_at=None)


def in_doubt(array: Job, doubt: str) -> Job:
    """An ended array that may have other tasks. One that is known to have failed still makes it a failure."""
    if array.state is not State.SUCCEEDED:
        return array
    return _without_outcome(
        array, State.ENDED, f"The tasks that qdeck saw succeeded, but it may have missed some. {doubt}"
    )


def _without_outcome(array: Job, state: State, reason: str) -> Job:
    return array._replace(
        state=state, reason=reason, native_state=None, exit_code=None, other_exit_code=None, signal=None, cause=None
    )


def array_of(task: Job) -> Job:
    """An array's own row, as far as one task tells it."""
    return task._replace(id=task.parent_id or "", **_NOT_OF_AN_ARRAY)


def _runs_before(task: Job) -> tuple[Run, ...] | None:
    """For the row of an array of one, which has no count of restarts."""
    if task.restarts is None:
        return task.earlier_runs
    known = task.earlier_runs or ()
    return (Run(interruption=Interruption.REQUEUED),) * (task.restarts - len(known)) + known


def array_from_tasks(array: Job, groups: Mapping[State, TaskGroup], now: float, reason: str | None) -> Job:
    """An array's row, derived from its tasks."""
    counts = {str(state): groups[state].size for state in State if state in groups}
    state = array_state(counts)
    manager = next((group.first for group in groups.values() if group.first.is_manager), None)
    if manager and state.is_final:
        state = manager.state
    task = manager or groups[state].first
    starts = [group.first_start for group in groups.values() if group.first_start]
    ends = [group.last_end for group in groups.values() if group.last_end]
    shared = {key: value for key in _SHARED_WITH_TASKS if (value := getattr(task, key)) is not None}
    is_alone = sum(counts.values()) == 1
    own: dict[str, Any] = {key: getattr(task, key) if is_alone else None for key in _FIELDS_OF_ONE_TASK}
    derived = array._replace(**shared)
    if task.is_stand_in:
        derived = derived._replace(native_state=task.native_state)
    elif task.array_uid == array.uid:
        derived = fill_array(derived, array_of(task))
    derived = derived._replace(
        state=state,
        tasks=counts,
        reason=reason or task.reason,
        started_at=min(starts, default=None),
        ended_at=max(ends, default=None) if state.is_final else None,
        left_at=(array.left_at or now) if state.is_final else None,
        exit_code=task.exit_code if state.is_final else None,
        signal=task.signal if state.is_final else None,
        cause=task.cause if state.is_final else None,
        other_exit_code=task.other_exit_code if state.is_final else None,
        restarts=None,
        earlier_runs=_runs_before(task) if is_alone else None,
        **own,
    )
    if array.may_get_tasks and state is State.SUCCEEDED:
        return _without_outcome(derived, State.ENDED, _LEFT_OPEN)
    return derived


def by_job(reports: Iterable[Job]) -> dict[str, list[Job]]:
    """Each plain job alone and each array's tasks together, by the id of the job or the array."""
    grouped = defaultdict(list)
    for job in reports:
        grouped[job.parent_id or job.id].append(job)
    return grouped


def with_array_rows(listed: Sequence[Job], cluster: str, now: float) -> list[Job]:
    """A listing as the store would have it, with uids from 1, for jobs that are shown without being stored."""
    listed = without_impossible_values(listed)
    in_order = sorted(listed, key=lambda each: (each.submitted_at or each.started_at or 0, len(each.id), each.id))
    rows: list[Job] = []
    for family in by_job(job._replace(cluster=cluster) for job in in_order).values():
        uid = len(rows) + 1
        tasks = [
            job._replace(uid=uid + n, parent_uid=uid) for n, job in enumerate((j for j in family if j.parent_id), 1)
        ]
        groups = {}
        for state in {task.state for task in tasks}:
            alike = [task for task in tasks if task.state is state]
            first_start = min((task.started_at for task in alike if task.started_at), default=None)
            groups[state] = TaskGroup(
                count_tasks(alike), alike[0], first_start, max(task.ended_at or 0 for task in alike)
            )
        whole = array_from_tasks(array_of(tasks[0]), groups, now, None) if tasks else family[0]
        rows += [whole._replace(uid=uid), *tasks]
    return rows
