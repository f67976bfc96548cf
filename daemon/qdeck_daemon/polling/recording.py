"""Writing one batch of reports, inside one transaction."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import TypeVar

from qdeck_daemon.polling import own_word, reconcile
from qdeck_store.bad_records import as_recorded
from qdeck_store.db.watching import is_unconfirmed
from qdeck_store.db.writing import job_records, jobs, partial_arrays, ranges
from qdeck_store.db.writing.partial_arrays import PartialArray
from qdeck_store.db.writing.writer import Transaction
from qdeck_store.records import Job, StateChange
from qdeck_store.states import State

T = TypeVar("T")

# Small enough that the event loop is never held for long.
_CHUNK = 1000


def chunks(items: Sequence[T], size: int = _CHUNK) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


class ReportSource(Enum):
    """Where reports come from."""

    QUEUE = auto()
    # What a cluster's first listing holds is no news.
    FIRST_LISTING = auto()
    # A submit's reply names every task. It only adds to what is stored, as a poll may have seen more of the job.
    SUBMIT = auto()
    # What was found under the tag of a submit that had no reply. It too only adds.
    SEARCH = auto()
    ACCOUNTING = auto()
    # Jobs that ended before qdeck first looked. They go straight to the history, and nobody is told.
    IMPORT = auto()


class Recording:
    """Gives reports their uids, keeps arrays' rows true to their tasks, and notes every change of state.

    `now` is by the cluster's clock. With `reads_records`, qdeck's own jobs are marked, as they end, to have their
    records read. With `checks_arrays`, an array that may have unseen tasks has no outcome until it gets a verdict.
    """

    def __init__(
        self,
        db: Transaction,
        cluster: str,
        source: ReportSource,
        now: float,
        *,
        reads_records: bool,
        checks_arrays: bool,
        tasks_come_later: bool,
    ) -> None:
        self._db = db
        self._cluster = cluster
        self._source = source
        self._is_import = source is ReportSource.IMPORT
        self._as_history = source in (ReportSource.FIRST_LISTING, ReportSource.IMPORT)
        self._only_adds = source in (ReportSource.SUBMIT, ReportSource.SEARCH)
        self._reads_records = reads_records
        self._checks_arrays = checks_arrays
        self._tasks_come_later = tasks_come_later
        self.now = now
        self._noted_at = time.time()
        self._new_arrays: list[int] = []
        self._to_archive: set[int] = set()
        self._next_uid = 0
        self._rows: list[Job] = []
        self._with_late_warnings: list[int] = []
        self._changes: list[StateChange] = []
        # By uid, the arrays whose rows must be derived from their tasks again, each with its own report's reason.
        self._arrays_to_update: dict[int, str | None] = {}
        # For each id written, whether it is now a live plain job or task.
        self.written: dict[str, bool] = {}
        # For each plain job or task that was marked, its uid and its arrays'.
        self.records_due: dict[int, set[int]] = {}
        # For `Joining`, by uid: arrays that have gained tasks, packs that have changed, and qdeck's jobs that failed.
        self.with_new_tasks: set[int] = set()
        self.changed_packs: dict[int, Job] = {}
        self.failures: dict[int, Job] = {}

    async def begin(self) -> "Recording":
        self._next_uid = await jobs.next_uid(self._db)
        return self

    async def report(self, reports: Iterable[Job]) -> None:
        by_id = {job.id: job for job in reports}
        tasks = [job for job in by_id.values() if job.parent_id]
        # A task that is given up on stays in its own array, though another may have taken that one's id.
        placed = {task.id for task in tasks if task.parent_uid and self._source is ReportSource.ACCOUNTING}
        first_tasks = {task.parent_id or "": task for task in reversed(tasks) if task.id not in placed}
        plain = [job for job in by_id.values() if not job.parent_id and job.id not in first_tasks]
        for chunk in chunks(plain):
            stored = await self._stored(job.id for job in chunk)
            for job in chunk:
                self._apply_report(stored.get(job.id), job)
            await self.flush()
        parent_uids: dict[str | None, int] = {}
        for ids in chunks(list(reversed(first_tasks))):
            stored = await self._stored([*ids, *(first_tasks[array_id].id for array_id in ids)])
            for array_id in ids:
                own, task = by_id.get(array_id), first_tasks[array_id]
                old = self._same_array(stored.get(array_id), own, task, stored.get(task.id))
                parent_uids[array_id] = self._array_uid(old, own, task)
            await self.flush()
        for chunk in chunks(tasks):
            stored = await self._stored(task.id for task in chunk)
            for task in chunk:
                parent_uid = task.parent_uid if task.id in placed else parent_uids[task.parent_id]
                self._apply_report(stored.get(task.id), task._replace(parent_uid=parent_uid))
            await self.flush()

    async def add_tasks(self, tasks: Sequence[Job]) -> None:
        """Enter the ended tasks that their arrays lack."""
        for chunk in chunks(list({(task.parent_uid, task.id): task for task in tasks}.values())):
            stored = await self._stored(task.id for task in chunk)
            for task in chunk:
                old = stored.get(task.id)
                # It may have been laid over an older array, before the two could be told apart.
                is_in_older_array = old and old.array_uid and old.array_uid < (task.parent_uid or 0)
                if is_in_older_array or reconcile.adds_an_ending(old, task):
                    self._apply_report(old, task)
            await self.flush()

    async def depart(self, ids: Iterable[str]) -> None:
        for chunk in chunks(list(ids)):
            for job in (await self._stored(chunk)).values():
                if job.is_unread:
                    await self._drop_unread(job)
                elif _is_open(job):
                    self.write(job, own_word.departed(job, self.now))
            await self.flush()

    async def _drop_unread(self, job: Job) -> None:
        """Its tasks have their own rows again, or else accounting is asked for them along with the array's others."""
        if await ranges.remove_unless_alone(self._db, job):
            self.written[job.id] = False
            for uid in job.counted_in:
                self._arrays_to_update.setdefault(uid, None)
        else:
            self.write(job, reconcile.merge(job, as_recorded(job), self.now))

    async def update_arrays(self, verdicts: Mapping[int, str | None]) -> None:
        await self.flush()
        await self._mark_new_arrays()
        for uid in verdicts:
            self._arrays_to_update.setdefault(uid, None)
        with_tasks_due = set().union(*self.records_due.values())
        for uids in chunks(list(self._arrays_to_update)):
            groups = await jobs.task_groups(self._db, uids)
            warnings = await job_records.scheduler_warnings_of_tasks(self._db, uids)
            partial = await partial_arrays.by_uid(self._db, uids) if self._checks_arrays else {}
            for array in await jobs.by_uid(self._db, uids):
                known = array._replace(native_state=None) if is_unconfirmed(array) else array
                derived = reconcile.array_from_tasks(
                    known, groups[array.uid], self.now, self._arrays_to_update[array.uid]
                )
                derived = derived._replace(scheduler_warnings=warnings.get(array.uid))
                if array.uid in with_tasks_due:
                    derived = reconcile.with_record_due(derived)
                if array.uid in partial:
                    await self._write_partial(array, derived, partial[array.uid], verdicts)
                else:
                    self.write(None if array.tasks == {} else array, derived)
            await self.flush()
        await jobs.archive(self._db, self._to_archive)

    async def _mark_new_arrays(self) -> None:
        if not self._checks_arrays:
            return
        if self._source is ReportSource.SUBMIT:
            await partial_arrays.remove(self._db, self._arrays_to_update)
            return
        was_listed = self._source in (ReportSource.QUEUE, ReportSource.FIRST_LISTING)
        marks = [PartialArray(uid, self.now, was_listed, self._as_history) for uid in self._new_arrays]
        await partial_arrays.save(self._db, marks)

    async def _write_partial(
        self, array: Job, derived: Job, partial: PartialArray, verdicts: Mapping[int, str | None]
    ) -> None:
        """Write an array that may have tasks which qdeck never saw."""
        old = None if array.tasks == {} else array
        if not derived.state.is_final:
            if partial.is_history or not partial.was_listed:
                await partial_arrays.save(
                    self._db, [PartialArray(array.uid, self.now, was_listed=True, is_history=False)]
                )
            self.write(old, derived)
            return
        doubt = verdicts.get(array.uid, partial.doubt)
        if doubt:
            await partial_arrays.save(self._db, [partial._replace(doubt=doubt)])
            derived = reconcile.in_doubt(derived, doubt)
        elif array.uid in verdicts:
            await partial_arrays.remove(self._db, [array.uid])
        else:
            derived = reconcile.awaiting_tasks(derived)
        self.write(old, derived, is_quiet=partial.is_history)
        if partial.is_history and not partial.was_listed:
            self._to_archive.add(array.uid)

    async def _stored(self, ids: Iterable[str]) -> dict[str, Job]:
        return await jobs.latest(self._db, self._cluster, list(ids))

    def _apply_report(self, old: Job | None, new: Job) -> None:
        if old and (old.part_uid or old.head_uid):
            new = reconcile.in_place_of(old, new)
        if old and (old.parent_uid != new.parent_uid or not own_word.is_same_job(old, new)):
            self._supersede(old)
            old = None
        if old is None:
            self.write(None, self.with_new_uid(new))
            if new.parent_uid and self._source is not ReportSource.SUBMIT:
                self.with_new_tasks.add(new.parent_uid)
        elif old.tasks is not None:
            self._array_uid(old, new, new)
        elif self._only_adds and not (new.state.is_final and old.state.is_waiting):
            # A poll has overtaken the reply. Only a task that the scheduler has rejected since is news.
            self.write(old, reconcile.with_submitted_command(reconcile.fill(old, new), new))
        else:
            self._merge(old, new)

    def _merge(self, old: Job, new: Job) -> None:
        if not is_unconfirmed(old):
            self.write(old, reconcile.merge(old, new, self.now))
            return
        job = own_word.merge(old, new, self.now)
        is_confirmed = job.state is old.state and job.state.is_final
        if is_confirmed and job.scheduler_warnings and job.parent_uid is None:
            self._with_late_warnings.append(job.uid)
        self.write(old, job, is_settled=is_confirmed)

    def _supersede(self, old: Job) -> None:
        """Another job has taken its id."""
        if _is_open(old):
            self._merge(old, reconcile.given_up(old, reconcile.ID_REUSED))

    def _same_array(self, old: Job | None, own: Job | None, task: Job, old_task: Job | None) -> Job | None:
        """The stored array, unless the reports are of another that has taken its id."""
        if old is None:
            return None
        if own:
            is_same = reconcile.is_same_job(old, own)
        else:
            is_same = reconcile.is_same_array(old, task, old_task, tasks_come_later=self._tasks_come_later)
        if not is_same:
            self._supersede(old)
        return old if is_same else None

    def _array_uid(self, old: Job | None, own: Job | None, task: Job) -> int:
        seen = own or reconcile.array_of(task)
        if old is None:
            array = self.with_new_uid(seen)._replace(tasks={})
            self._new_arrays.append(array.uid)
        elif own and not self._only_adds:
            array = reconcile.fill(own, old)._replace(uid=old.uid, cluster=old.cluster, state=old.state)
            array = reconcile.with_settled_facts(array, old, own)
        else:
            array = reconcile.fill_array(old, seen)._replace(tasks=old.tasks)
            if self._only_adds:
                array = reconcile.with_submitted_command(array, seen)
        self._rows.append(array)
        self._arrays_to_update[array.uid] = own.reason if own else None
        return array.uid

    def with_new_uid(self, job: Job) -> Job:
        uid = self._next_uid
        self._next_uid += 1
        left_at = self.now if job.state.is_final else None
        return job._replace(uid=uid, cluster=self._cluster, left_at=left_at, record=None)

    def note_failure(self, job: Job) -> None:
        if job.state is State.FAILED and job.tag and job.tasks is None and not self._is_import:
            self.failures[job.uid] = job

    def write(self, old: Job | None, new: Job, *, is_quiet: bool = False, is_settled: bool = False) -> None:
        """With `is_settled`, its ending has been dealt with before."""
        if new.left_at and new.parent_uid is None and self._belongs_to_history(old, new):
            self._to_archive.add(new.uid)
        if old == new:
            return
        # An import reads only the records that can settle an exit code.
        wants_record = self._reads_records and (not self._is_import or new.other_exit_code is not None)
        if new.tag and new.tasks is None and not is_settled and reconcile.is_new_ending(old, new):
            self.note_failure(new)
            if wants_record and new.keeps_record:
                new = reconcile.with_record_due(new)
                self.records_due[new.uid] = new.counted_in
        # Such a job never comes to the state `failed`, so nothing else would tell of it.
        if old and new.state is State.PENDING and (new.exit_code or new.signal) and old.restarts != new.restarts:
            self._with_late_warnings.append(new.parent_uid or new.uid)
        self._rows.append(new)
        if new.is_owed is None:
            self.written[new.id] = new.tasks is None and not new.state.is_final
        if new.part_uid:
            for uid in new.counted_in:
                self._arrays_to_update.setdefault(uid, None)
            if new.is_pack:
                self.changed_packs[new.uid] = new
        elif new.parent_uid:
            self._arrays_to_update.setdefault(new.parent_uid, None)
        # A task's first state is its array's, and noting it would double the cost of a large one.
        if old:
            is_change = old.state != new.state
        else:
            is_change = not self._as_history and not (new.parent_uid and new.state.is_waiting)
        if is_change and not is_quiet and not self._is_import:
            self._changes.append(
                StateChange(new.uid, self._noted_at, old.state if old else None, new.state, new.reason)
            )

    def _belongs_to_history(self, old: Job | None, new: Job) -> bool:
        if self._source not in (ReportSource.ACCOUNTING, ReportSource.IMPORT) or new.state is State.FINISHING:
            return False
        return (self._is_import and old is None) or (new.ended_at or self.now) < self.now - jobs.BOARD_TIME

    async def flush(self) -> None:
        await jobs.save(self._db, self._rows, self._changes)
        if self._with_late_warnings:
            await job_records.mark_warnings_unalerted(self._db, self._with_late_warnings)
        self._rows, self._changes, self._with_late_warnings = [], [], []


def _is_open(job: Job) -> bool:
    """Whether it is a plain job or a task of whose end the scheduler has yet to tell."""
    return job.tasks is None and (not job.state.is_final or is_unconfirmed(job))
