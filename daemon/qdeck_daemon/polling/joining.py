"""Showing as one job what the scheduler has as several: a sweep's arrays and packs, and a job's attempts.

The first array is the head. It shows the latest attempt of each task, whichever array that was submitted in. What the
daemon has still to submit is a stand-in there, so the head ends only when nothing more is to come.
"""

from collections.abc import Collection, Sequence

from qdeck_daemon.polling import packs
from qdeck_daemon.polling.recording import Recording
from qdeck_store.db.writing import job_records, jobs, parts
from qdeck_store.db.writing.snapshots import expect_more_results, forget_results
from qdeck_store.db.writing.writer import Transaction
from qdeck_store.records import UNLISTED, Job
from qdeck_store.runs import Interruption, Run
from qdeck_store.spec import JobSpec
from qdeck_store.states import Cause, State

RETRIED_CAUSES = (Cause.OUT_OF_MEMORY, Cause.TIME_LIMIT, Cause.NODE_FAILURE)
AWAITS_ROOM = "qdeck submits it when the site's limits allow."
_AWAITS_RETRY = "qdeck is about to run it again."
_NOT_SEEN = "It was submitted, but the reply was lost, and the scheduler has not shown it."
_KEPT_BY_A_STAND_IN = (
    *("name", "user", "queue", "slots", "nodes", "memory", "time_limit", "gpus", "gpu_type", "account", "qos"),
    *("submitted_at", "parent_id", "task_id", "task_number", "params", "tag", "command", "workdir", "after"),
    *("cluster", "parent_uid", "part_uid", "head_id"),
)


class Joining:
    def __init__(self, db: Transaction, recording: Recording) -> None:
        self._db = db
        self._recording = recording

    async def follow_up(self) -> None:
        """Do what follows from all that has been recorded so far."""
        recording = self._recording
        if recording.with_new_tasks:
            for uid, spec in (await parts.specs_to_place(self._db, recording.with_new_tasks)).items():
                await self.place(uid, spec)
        await self.unpack(recording.changed_packs.values())
        await self._owe_retries()

    async def place(self, uid: int, spec: JobSpec, *, is_new: bool = False) -> None:
        """Give a submitted job, or its array's new tasks, the places that its spec means them for."""
        await self._recording.flush()
        (job,) = await jobs.by_uid(self._db, [uid])
        heads = await jobs.by_uid(self._db, [spec.part_of]) if spec.part_of else []
        head = heads[0] if heads and (heads[0].tasks is None) == (job.tasks is None) else job
        if job.tasks is not None:
            await self._place_tasks(job, head, spec, is_new=is_new)
        elif head is job:
            self._recording.note_failure(job)
        else:
            self._replace(head, job, job.uid)
            await self._recording.flush()
            await parts.change_head(self._db, head.uid, job.uid)
            await forget_results(self._db, head.tag)
        await self._recording.flush()

    async def _place_tasks(self, array: Job, head: Job, spec: JobSpec, *, is_new: bool) -> None:
        recording, is_part = self._recording, head is not array
        if is_part and not array.head_uid:
            recording.write(array, array._replace(head_uid=head.uid, parent_uid=UNLISTED if spec.is_unlisted else None))
            await expect_more_results(self._db, head.tag)
        reported = await parts.unplaced_tasks(self._db, array.uid, is_part=is_part)
        has_unsent_rows = spec.sweep and len(spec.sweep.rows) > len(spec.task_ids)
        if not (reported or is_part or has_unsent_rows):
            return
        sample = reported[0] if reported else await parts.any_task(self._db, array.uid)
        home = {"parent_uid": head.uid, **({"part_uid": array.uid, "head_id": head.id} if is_part else {})}
        params = spec.sweep.params() if spec.sweep else {}
        rows_by_task = {str(task): numbers for task, numbers in spec.rows_by_task().items()}
        own_ids = _TaskIds(head, sample)

        def row(model: Job, number: int) -> Job:
            named = stand_in(model, id=own_ids.of(number), parent_id=head.id, task_id=str(number), **home)
            return recording.with_new_uid(named._replace(task_number=number, params=params[number] or None))

        placed: list[tuple[Job | None, Job]] = []
        for task in reported:
            numbers = rows_by_task.get(task.task_id or "", ())
            if spec.pack:
                pack = task._replace(parent_uid=UNLISTED, part_uid=array.uid, head_uid=head.uid)
                recording.write(task, pack)
                placed += [(None, packs.in_pack(row(task, number), pack)) for number in numbers]
            elif numbers:
                placed.append((task, task._replace(**home, task_number=numbers[0], params=params[numbers[0]] or None)))
            else:
                placed.append((task, task._replace(**home)))
        sent = [str(number) for numbers in rows_by_task.values() for number in numbers] or list(rows_by_task)
        if is_new and sample and len(sent) < len(params):
            state = State.HELD if spec.hold else State.PENDING
            unsent = (row(sample, number) for number in list(params)[len(sent) :])
            placed += [(None, each._replace(state=state, reason=AWAITS_ROOM)) for each in unsent]
        labels = {new.task_label or "" for _, new in placed} | set(sent if is_new else ())
        shown = await parts.shown_tasks(self._db, head.uid, labels) if is_part else {}
        for old, new in placed:
            if before := shown.pop(new.task_label or "", None):
                self._replace(before, new, head.uid, stored=old)
            else:
                recording.write(old, new)
                recording.note_failure(new)
        # Submitting these again could run them twice.
        self.close([each for each in shown.values() if each.is_owed], State.ENDED, _NOT_SEEN)

    def _replace(self, before: Job, new: Job, head_uid: int, *, stored: Job | None = None) -> None:
        """`stored` is the new attempt's row as it is in the store, if that is a task's and has been written."""
        if new.parent_id is None and not new.is_stand_in:
            stored = new
        runs = runs_before(before)
        self._recording.write(stored, new._replace(earlier_runs=(*runs, *(new.earlier_runs or ())) or new.earlier_runs))
        gone = before._replace(parent_uid=UNLISTED, part_uid=before.array_uid, head_uid=head_uid, replaced_by=new.uid)
        if before.is_owed:
            gone = gone._replace(state=State.ENDED, is_owed=False, reason=None)
        self._recording.write(before, gone, is_quiet=True)
        self._recording.note_failure(new)

    async def unpack(self, changed: Collection[Job]) -> None:
        """Bring the tasks in these packs up to date with them."""
        if not changed:
            return
        by_uid = {pack.uid: pack for pack in changed}
        await self._recording.flush()
        with_warnings = set()
        for task in await parts.packed_in(self._db, by_uid):
            new = packs.in_pack(task, by_uid[task.pack_uid or 0])
            self._recording.write(task, new)
            with_warnings |= task.counted_in if new.record != task.record else set()
        await self._recording.flush()
        await job_records.sum_up(self._db, with_warnings)

    async def _owe_retries(self) -> None:
        recording = self._recording
        tags = {
            job.tag for job in recording.failures.values() if job.tag and (job.cause in RETRIED_CAUSES or job.pack_uid)
        }
        if not (tags and (tags := await parts.tags_with_retries(self._db, tags))):
            return
        await recording.flush()
        failed = await jobs.by_uid(self._db, [uid for uid, job in recording.failures.items() if job.tag in tags])
        of_packs = {pack.uid: pack.cause for pack in await jobs.by_uid(self._db, {job.pack_uid or 0 for job in failed})}
        for job in failed:
            cause = of_packs.get(job.pack_uid or 0) if job.cause == Cause.NOT_STARTED else job.cause
            if job.parent_uid == UNLISTED or cause not in RETRIED_CAUSES or job.killed_at:
                continue
            # A plain job's stand-in finds its spec by way of `part_uid`, as a task does.
            owed = stand_in(job, id=job.id, part_uid=job.part_uid if job.parent_id else job.uid)
            owed = recording.with_new_uid(owed._replace(cause=cause, reason=_AWAITS_RETRY))
            self._replace(job, owed, job.parent_uid or owed.uid)
            if not job.parent_id:
                await recording.flush()
                await parts.change_head(self._db, job.uid, owed.uid)
        await recording.flush()

    def set_state(self, owed: Sequence[Job], state: State) -> None:
        for job in owed:
            self._recording.write(job, job._replace(state=state))

    def close(self, owed: Sequence[Job], state: State, reason: str | None) -> None:
        """End stand-ins that will not be submitted."""
        now, cause = self._recording.now, Cause.NOT_STARTED if state is State.FAILED else None
        for job in owed:
            ended = job._replace(state=state, reason=reason, cause=cause, is_owed=False, ended_at=now, left_at=now)
            self._recording.write(job, ended)

    async def give_up(self, owed: Sequence[Job], why: str) -> None:
        """A retry that can't be submitted leaves the failure that it was for. Other stand-ins fail."""
        head_uid = owed[0].parent_uid or owed[0].uid
        retries = [job for job in owed if job.cause in RETRIED_CAUSES]
        failures = await parts.attempts_before(self._db, head_uid, [job.uid for job in retries])
        for job in retries:
            failed = failures[job.uid]
            warnings = (*(failed.scheduler_warnings or ()), f"It was not run again. {why}")
            back = failed._replace(parent_uid=job.parent_uid, head_uid=None, replaced_by=None)
            back = back._replace(part_uid=job.part_uid if job.parent_id else None, scheduler_warnings=warnings)
            # As a change of state, so that its alert goes out now.
            self._recording.write(failed._replace(state=job.state), back, is_settled=True)
            gone = job._replace(parent_uid=UNLISTED, head_uid=job.parent_uid or failed.uid, replaced_by=failed.uid)
            self._recording.write(job, gone._replace(state=State.ENDED, is_owed=False), is_quiet=True)
            if not job.parent_id:
                await self._recording.flush()
                await parts.change_head(self._db, job.uid, failed.uid)
        self.close([job for job in owed if job.uid not in failures], State.FAILED, f"It was not submitted. {why}")


def stand_in(model: Job, **changes: object) -> Job:
    """A row for something that is still to be submitted."""
    facts = {key: getattr(model, key) for key in _KEPT_BY_A_STAND_IN}
    return Job("", State.PENDING, is_owed=True)._replace(**facts | changes)


def runs_before(job: Job) -> tuple[Run, ...]:
    """Its runs, as the earlier ones of its next attempt."""
    runs = job.runs if job.started_at else job.earlier_runs or ()
    if not (runs and job.started_at):
        return runs
    why = Interruption.FAILED if job.state is State.FAILED else Interruption.RESTARTED
    return (*runs[:-1], runs[-1]._replace(interruption=Interruption(job.cause) if job.cause in RETRIED_CAUSES else why))


class _TaskIds:
    """Ids for stand-ins, as the scheduler would have given them had all the tasks been in the first array."""

    def __init__(self, head: Job, sample: Job | None) -> None:
        self._start, self._offset = f"{head.id}_", 0
        if sample and sample.parent_id and sample.id.startswith(sample.parent_id):
            separator, number = sample.id[len(sample.parent_id)], sample.id[len(sample.parent_id) + 1 :]
            self._start = f"{head.id}{separator}"
            # HTCondor counts its processes from 0.
            self._offset = -1 if number == "0" and sample.task_id != "0" else 0

    def of(self, number: int) -> str:
        return f"{self._start}{number + self._offset}"
