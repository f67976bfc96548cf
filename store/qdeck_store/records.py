"""What backends report and readers get back.

Times are seconds since the epoch, sizes bytes and durations seconds. What isn't known is None, never zero.
Text is as the cluster gave it: pass it through `text.safe.printable` before showing it.
"""

import re
from typing import Any, NamedTuple, Self

import msgspec

from qdeck_store.profile import Profile
from qdeck_store.runs import Interruption, PackedRun, Run, with_recorded
from qdeck_store.states import Health, NodeState, State

# The most warnings that a job or an array lists; one more sentence says that there are others.
MAX_WARNINGS = 20
# The `parent_uid` of a row that no list shows: an earlier attempt, a further array of a sweep, or a pack.
UNLISTED = 0
# The `task_id` of the task that runs a workflow's others, and whose outcome is the whole's.
MANAGER = "(manager)"
# The `task_id` of a row for tasks that the scheduler lists in a way that can't be read.
UNREAD = "?"


class JobRecord(NamedTuple):
    """What qdeck's job script wrote about a job. An array's has its tasks' warnings and a checkpoint of one of them."""

    runs: tuple[Run, ...] = ()
    warnings: tuple[str, ...] = ()
    # The job, or a task of it, has ended, and what it wrote last is still to be read.
    is_due: bool = False
    # Why that could not be read at the last try.
    error: str | None = None
    # Of a scheduler's task that runs several of the user's: those that it has begun.
    packed: tuple[PackedRun, ...] = ()


class _PositionalFields(msgspec.Struct, frozen=True, gc=False):
    """The only fields of a job that may be given without their names."""

    id: str
    state: State
    name: str | None = None


# Jobs are made by the 100,000 and are never part of a cycle, so the garbage collector is spared them.
class Job(_PositionalFields, frozen=True, kw_only=True, gc=False):
    """A job, or one task of an array. A later report that leaves a fact out doesn't erase it."""

    user: str | None = None
    native_state: str | None = None
    reason: str | None = None
    queue: str | None = None
    slots: int | None = None
    nodes: int | None = None
    memory: int | None = None
    time_limit: int | None = None
    gpus: int | None = None
    gpu_type: str | None = None
    account: str | None = None
    qos: str | None = None
    reservation: str | None = None
    submitted_at: float | None = None
    started_at: float | None = None
    ended_at: float | None = None
    # On a job that waits, these two tell of a run that failed just before.
    exit_code: int | None = None
    signal: int | None = None
    # A task names its array; the array's own row is derived from its tasks.
    parent_id: str | None = None
    task_id: str | None = None
    hosts: str | None = None
    priority: int | None = None
    # How often the scheduler has requeued it, which tells a requeue from a reused id.
    restarts: int | None = None
    cause: str | None = None
    # Of the latest run alone.
    cpu_time: float | None = None
    peak_memory: int | None = None
    tag: str | None = None
    # What it runs, as one shell-quoted line: a command, or a script's path and arguments.
    command: str | None = None
    # Once a run has started, later reports of that run don't change these three.
    workdir: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    url: str | None = None
    # Whatever the backend wants handed back with the job. Never a secret.
    extra: str | None = None
    # The runs before the latest, oldest first; for a job that waits again, all so far. Empty if it is known to have
    # had none. The daemon joins them, by their starts, with those that it has stored or seen for itself. It
    # also notes here, with no end and no interruption, what it measured of a run under way. So read `runs` instead.
    earlier_runs: tuple[Run, ...] | None = None
    # Sentences on what went wrong in the latest run whatever its state, such as a step that failed.
    scheduler_warnings: tuple[str, ...] | None = None
    # Set where accounting can't tell `exit_code` from this one. The job's own record settles it.
    other_exit_code: int | None = None
    # Where the scheduler has one, a value that differs between any two jobs with this id. A task has its job's.
    instance: str | None = None
    # On an array's own row: whether its maker can still add tasks, so that those it has don't make it a success.
    may_get_tasks: bool | None = None
    # The ids of the jobs that it waits or waited for, where the scheduler tells.
    after: tuple[str, ...] | None = None
    # Set on a row that stands for this many tasks of an array, which are all alike. See `qdeck_store.ranges`.
    task_count: int | None = None

    # The daemon fills in the rest.
    uid: int = 0
    cluster: str = ""
    parent_uid: int | None = None
    tasks: dict[str, int] | None = None
    # When it was first seen to have left the queue, and when qdeck asked for it to be killed.
    left_at: float | None = None
    killed_at: float | None = None
    record: JobRecord | None = None
    # Of a task in a sweep: its values, and the number of its row. `task_id` is the scheduler's own number for it.
    params: dict[str, str] | None = None
    task_number: int | None = None
    # A task's `parent_uid` is the array that shows it. Where it was submitted in another, as a retry is, this is that.
    part_uid: int | None = None
    # On a further array of a sweep, an earlier attempt or a pack: the listed job or array that it belongs to.
    head_uid: int | None = None
    # On a task that was submitted in another array than the one that shows it: the id of the latter.
    head_id: str | None = None
    # The uid of the next attempt.
    replaced_by: int | None = None
    # The uid of the scheduler's task that runs it, among others.
    pack_uid: int | None = None
    # Set only on a stand-in: whether the daemon has still to submit it.
    is_owed: bool | None = None

    def _replace(self, **changes: Any) -> Self:
        """A copy with these fields changed. It has the name that every other record has for this."""
        return msgspec.structs.replace(self, **changes)

    @property
    def ref(self) -> str:
        return f"{self.cluster}:{self.id}"

    @property
    def parent_ref(self) -> str | None:
        """Of the array that shows it."""
        return f"{self.cluster}:{self.head_id or self.parent_id}" if self.parent_id else None

    @property
    def task_label(self) -> str | None:
        """What the user calls a task: its number in the whole array, or the scheduler's name for it."""
        return self.task_id if self.task_number is None else str(self.task_number)

    @property
    def keeps_record(self) -> bool:
        """Whether it is one of qdeck's jobs, whose scripts leave a record."""
        return bool(self.tag) and not (self.is_stand_in or self.task_count)

    @property
    def is_stand_in(self) -> bool:
        """Whether the scheduler knows nothing of this row, which is still to be submitted or runs in a pack."""
        return self.is_owed is not None

    @property
    def is_manager(self) -> bool:
        return self.task_id == MANAGER

    @property
    def is_unread(self) -> bool:
        return self.task_id == UNREAD and self.id.endswith(UNREAD)

    @property
    def is_pack(self) -> bool:
        """Whether it is a scheduler's task that runs several of the user's."""
        return self.parent_uid == UNLISTED and bool(self.part_uid) and not (self.replaced_by or self.is_stand_in)

    @property
    def array_uid(self) -> int | None:
        """The array that the scheduler has it in."""
        return self.part_uid or self.parent_uid or None

    @property
    def counted_in(self) -> set[int]:
        """The arrays whose rows change with it."""
        return {uid for uid in (self.parent_uid, self.part_uid, self.head_uid) if uid} if self.parent_id else set()

    @property
    def warnings(self) -> tuple[str, ...]:
        """Sentences for the user, whatever the job's state."""
        warnings = self.scheduler_warnings or ()
        if self.record is None:
            return warnings
        warnings += self.record.warnings
        if self.record.error is None:
            return warnings
        return (*warnings, f"Its own record can't be read, so warnings may be missing: {self.record.error}")

    @property
    def latest_run(self) -> Run | None:
        """The run that the job's own fields describe. None while it waits."""
        if self.started_at is None or self.state.is_waiting:
            return None
        exit_code = self.exit_code if self.other_exit_code is None else None
        run = Run(self.started_at, self.ended_at, exit_code, self.signal)
        return run._replace(cpu_time=self.cpu_time, peak_memory=self.peak_memory)

    @property
    def runs(self) -> tuple[Run, ...]:
        """Every run of which anything is known, oldest first. An array's are its tasks' own."""
        if self.has_many_tasks:
            return ()
        latest = self.latest_run
        over = [run for run in self.earlier_runs or () if run.interruption or run.ended_at]
        known = [run for run in over if latest is None or run.started_at != latest.started_at or run.was_another_job]
        recorded = self.record.runs if self.record and self.tasks is None else ()
        runs = with_recorded([*known, latest] if latest else known, recorded)
        is_last_its_own = latest is not None or self.state.is_final
        interrupted = len(runs) - 1 if is_last_its_own else len(runs)
        return tuple(
            run._replace(interruption=run.interruption or Interruption.REQUEUED) if index < interrupted else run
            for index, run in enumerate(runs)
        )

    @property
    def attempts(self) -> int | None:
        """How many times it has started. That can be more than there are `runs`."""
        has_recorded_runs = bool(self.record and self.record.runs)
        if self.has_many_tasks or (self.restarts is None and self.earlier_runs is None and not has_recorded_runs):
            return None
        return max(len(self.runs), (self.restarts or 0) + (1 if self.latest_run else 0))

    @property
    def has_many_tasks(self) -> bool:
        return self.tasks is not None and sum(self.tasks.values()) > 1

    @property
    def total_cpu_time(self) -> float | None:
        """Over every run."""
        if not self.earlier_runs:
            return self.cpu_time
        times = [run.cpu_time for run in self.runs if run.cpu_time is not None]
        return sum(times) if times else None

    @property
    def highest_memory(self) -> int | None:
        """The peak of the run that needed most."""
        if not self.earlier_runs:
            return self.peak_memory
        return max([self.peak_memory or 0, *(run.peak_memory or 0 for run in self.runs)]) or None

    @property
    def resumed_from(self) -> str | None:
        """The checkpoint that its latest run went on from."""
        return self.record.runs[-1].resumed_from if self.record and self.record.runs else None

    def elapsed(self, now: float) -> float | None:
        """Run time so far, derived so that a running job's record doesn't change at each poll."""
        if self.started_at is None:
            return None
        # `left_at` is only when a poll missed the job, which may be hours after its end.
        is_out_of_sight = self.state.is_final or self.state is State.UNKNOWN or self.left_at is not None
        end = self.ended_at or (None if is_out_of_sight else now)
        return None if end is None else max(0.0, end - self.started_at)


JOB_FIELDS: tuple[str, ...] = Job.__struct_fields__


class StateChange(NamedTuple):
    job_uid: int
    at: float
    old_state: State | None
    new_state: State
    reason: str | None = None


class Gpus(NamedTuple):
    """The GPUs of one type."""

    name: str
    total: int
    # What a new job could get.
    free: int

    def is_of_type(self, wanted: str) -> bool:
        """By whole words of its name, so that an a10 is no A100."""
        words = "[^a-z0-9]?".join(re.findall(r"[a-z]+|[0-9]+", wanted.lower()))
        return bool(re.search(f"(^|[^a-z0-9]){words}([^a-z0-9]|$)", self.name.lower()))


class Node(NamedTuple):
    name: str
    state: NodeState
    slots_total: int | None = None
    slots_used: int | None = None
    # What a new job could get: zero on a node that takes no jobs.
    slots_free: int | None = None
    gpus_total: int | None = None
    gpus_used: int | None = None
    memory_total: int | None = None
    memory_used: int | None = None
    pools: tuple[str, ...] = ()
    native_state: str | None = None
    reason: str | None = None
    # Empty where the scheduler names no types.
    gpu_types: tuple[Gpus, ...] = ()
    cluster: str = ""

    @property
    def all_gpus(self) -> list[Gpus]:
        """Those of no known type are named "gpu". None is free on a node that has no slot left."""
        found = list(self.gpu_types)
        if (untyped := (self.gpus_total or 0) - sum(each.total for each in found)) > 0:
            free = (self.gpus_total or 0) - (self.gpus_used or 0) - sum(each.free for each in found)
            found.append(Gpus("gpu", untyped, max(0, min(free, untyped))))
        return found if self.slots_free else [each._replace(free=0) for each in found]


class Pool(NamedTuple):
    """A partition, queue or cloud pool."""

    name: str
    state: str
    slots_total: int | None = None
    slots_used: int | None = None
    slots_free: int | None = None
    # Left as None, the daemon adds up the pending jobs that it lists.
    slots_waiting: int | None = None
    nodes: int | None = None
    target_nodes: int | None = None
    # Set where the pool grows by itself to at most this size, and shrinks to nothing when it is idle.
    max_nodes: int | None = None
    # Set where nodes cost money. The cost is that of them all, in the user's own currency.
    billed_nodes: int | None = None
    cost_per_hour: float | None = None
    time_limit: int | None = None
    # Set where a slot is a whole node, which a job may use this many cores of.
    cores_per_slot: int | None = None
    parallel_environments: tuple[str, ...] = ()
    # Sentences on what blocks work or wastes money.
    warnings: tuple[str, ...] = ()
    # Further facts to show, as (label, text).
    details: tuple[tuple[str, str], ...] = ()
    # The warnings worth an alert, as (alert_rules.Event, sentence).
    alerts: tuple[tuple[str, str], ...] = ()
    # The daemon adds up those of its nodes.
    gpu_types: tuple[Gpus, ...] = ()
    cluster: str = ""


class Scratch(NamedTuple):
    """One file system; `node` is None where it is shared. Without figures, it says "here, but not measured"."""

    node: str | None
    path: str
    bytes_total: int | None = None
    bytes_used: int | None = None
    bytes_free: int | None = None
    measured_at: float | None = None
    inodes_total: int | None = None
    inodes_used: int | None = None
    quota_bytes: int | None = None
    quota_used: int | None = None
    quota_inodes: int | None = None
    quota_inodes_used: int | None = None
    quota_grace: str | None = None
    error: str | None = None
    cluster: str = ""


class LoadSample(NamedTuple):
    """How busy a cluster was at one time."""

    at: float
    slots_total: int
    slots_used: int
    jobs_waiting: int


class Cluster(NamedTuple):
    name: str
    scheduler: str
    health: Health
    polled_at: float | None
    error: str | None
    host: str | None
    read_only: bool
    is_default: bool
    # Scheduler commands a minute lately: those that the daemon chose to run, and those asked for.
    poll_rate: float | None
    request_rate: float | None
    profile: Profile
    # How many seconds its clock, by which its jobs' times are kept, is ahead of this machine's.
    clock_offset: float = 0
    # When nodes and pools were last listed.
    capacity_at: float | None = None
    # `health` is that of the jobs. Each of these says why something else is stale, if it is.
    capacity_error: str | None = None
    accounting_error: str | None = None
    scratch_error: str | None = None

    def as_of(self, now: float) -> float:
        """The latest time that its jobs' rows speak for, by its own clock. Time stands still while it is stale."""
        if self.polled_at and self.health is not Health.OK:
            return self.polled_at + self.clock_offset
        return now + self.clock_offset
