"""One cluster's jobs in the store, kept true from listings, quick looks and accounting."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager

from qdeck_backends.interface import Backend, ListsEndedTasks
from qdeck_daemon.polling import own_word, reconcile
from qdeck_daemon.polling.dividing import Dividing
from qdeck_daemon.polling.joining import Joining
from qdeck_daemon.polling.listing import OnProgress, QueueListing, read_listing
from qdeck_daemon.polling.recording import Recording, ReportSource, chunks
from qdeck_store.bad_records import as_unread_tasks, is_unreadable, without_impossible_values
from qdeck_store.db.writing import jobs, parts, unconfirmed
from qdeck_store.db.writing.writer import Transaction, Writer
from qdeck_store.ranges import IdSet, each_task, refuse_too_many_rows
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec
from qdeck_store.states import State


class JobTracker:
    """Answers can arrive out of order, so each is dated by when it was asked for, and the later one stands."""

    def __init__(
        self,
        backend: Backend,
        writer: Writer,
        changed: Callable[[], None],
        as_shown: Callable[[Iterable[Job]], Iterable[Job]] = iter,
    ) -> None:
        self._backend = backend
        self._cluster = backend.config.name
        self._writer = writer
        self._changed = changed
        self._as_shown = as_shown
        self._live: set[str] | None = None
        self._listing = QueueListing(asked_at=0)
        # By id, when each job was last asked about outside a listing.
        self._reported_at: dict[str, float] = {}
        self._checks_arrays = isinstance(backend, ListsEndedTasks)
        # Has accounting asked about jobs that a look found gone, and waits a little for its answer.
        self.settle: Callable[[Collection[str]], Awaitable[None]] | None = None
        # Is given the uids of qdeck's own jobs and tasks as they end. None if the backend reads no records.
        self.on_records_due: Callable[[Iterable[int]], None] | None = None
        # Its replacement after a config edit, which a submit that was under way must still reach.
        self.successor: JobTracker | None = None

    async def list_jobs(self, progress: OnProgress | None = None) -> QueueListing:
        self._listing.forget(self._reported_at.keys())
        return await read_listing(self._backend, self._listing, progress)

    async def record_new(self, db: Transaction, listed: Sequence[Job]) -> set[str]:
        """Enter those of an unfinished first listing's jobs that the store lacks, and give their ids."""
        # Read now, it comes to share its ids with the listing, which makes every later poll cheaper.
        if self._live is None:
            self._live = await jobs.live_ids(db, self._cluster)
        stored = await self._latest(db, [job.id for job in listed])
        new = without_impossible_values([job for job in listed if job.id not in stored])
        await self._record(db, ReportSource.FIRST_LISTING, new)
        return {job.id for job in new}

    async def record_listing(self, db: Transaction, listing: QueueListing, *, as_history: bool) -> set[str]:
        """Gives the ids of the jobs that have left the queue and have no outcome yet."""
        if self._live is None:
            self._live = await jobs.live_ids(db, self._cluster)
        changed, dividing = await self._prepared(db, listing.changed, listing.narrowed)
        listing.changed, listing.narrowed = [], []
        newer = {job_id: at for job_id, at in self._reported_at.items() if at > listing.asked_at}
        await unconfirmed.drop_confirmed(db)
        to_confirm = await unconfirmed.ids(db, self._cluster)
        gone = (listing.missing(dividing.as_divided(self._live)) | listing.missing(to_confirm)) - newer.keys()
        gone = await self._unless_unread(db, gone, listing.unread)
        source = ReportSource.FIRST_LISTING if as_history else ReportSource.QUEUE
        await self._record(db, source, (job for job in changed if job.id not in newer), gone)
        # What was written meanwhile may differ from a record that this listing skipped as unchanged.
        unsettled = self._reported_at.keys() - listing.missing(self._reported_at.keys()) - {job.id for job in changed}

        def keep() -> None:
            self._listing = listing
            self._reported_at = dict.fromkeys(unsettled | to_confirm, 0.0) | newer

        db.after_commit.append(keep)
        return gone

    async def look(self, watched: Sequence[Job], *, closely: bool = False) -> list[Job]:
        """Read a few jobs back now; gives them as they are stored afterwards."""
        uids = [job.uid for job in watched]
        async with self._writer.transaction() as db:
            asked = await _in_scheduler(db, watched)
        if not asked:
            return await self.stored(uids)
        asked_at = time.monotonic()
        if closely:
            reports = await self._backend.look_closely(asked)
        else:
            reports = await self._backend.look(asked)
        async with self._writer.transaction() as db:
            prepared, _ = await self._prepared(db, reports)
            if closely:
                await self._record_later_arrays(db, prepared)
            gone = await self._live_among(db, asked)
            gone |= await unconfirmed.ids(db, self._cluster) & {job.id for job in asked}
            gone -= {job.id for job in prepared}
            gone = await self._unless_unread(db, gone, list(filter(is_unreadable, reports)))
            gone = await self._record_unless_outdated(db, ReportSource.QUEUE, asked_at, prepared, gone)
        stored = await self.stored(uids)
        if self.settle and (gone or any(job.state is State.FINISHING and job.left_at for job in stored)):
            await self.settle(gone)
            return await self.stored(uids)
        return stored

    async def _live_among(self, db: Transaction, asked: Sequence[Job]) -> set[str]:
        live = await jobs.live_ids(db, self._cluster, [job.uid for job in asked])
        if ranges := [job for job in asked if job.task_count]:
            # Some of their tasks may have other rows by now.
            of_arrays = await jobs.live_ids(db, self._cluster, {job.array_uid or 0 for job in ranges})
            live.update(filter(IdSet(job.id for job in ranges).covers, of_arrays))
        return live

    async def _unless_unread(self, db: Transaction, gone: set[str], unread: Sequence[Job]) -> set[str]:
        """An array's record that can't be read may be about any of its tasks, and a list of tasks any that wait."""
        wholes = {job.id for job in unread if not job.parent_id}
        lists = {job.parent_id or "" for job in unread if job.is_unread}
        if not (gone and (prefixes := (*wholes, *lists))):
            return gone
        doubted = (await self._latest(db, [job_id for job_id in gone if job_id.startswith(prefixes)])).values()
        return gone - {
            job.id for job in doubted if job.parent_id in wholes or (job.parent_id in lists and job.state.is_waiting)
        }

    async def _with_unread_as_tasks(self, db: Transaction, reports: Sequence[Job]) -> Sequence[Job]:
        """An array's row is derived from its tasks, so only one of those can tell that its record is unreadable."""
        ids = [job.id for job in reports if job.state is State.UNKNOWN and not job.parent_id and is_unreadable(job)]
        arrays = {job.id for job in (await self._latest(db, ids)).values() if job.tasks and not job.state.is_final}
        return [as_unread_tasks(job) if job.id in arrays else job for job in reports] if arrays else reports

    async def _prepared(
        self, db: Transaction, reports: Sequence[Job], unchanged: Sequence[Job] = ()
    ) -> tuple[Sequence[Job], Dividing]:
        """Every report comes through here first. It can then be stored, and is about one stored row or none."""
        dividing = Dividing(db, self._cluster)
        reports = await self._with_unread_as_tasks(db, without_impossible_values(reports))
        aligned = await dividing.align(reports, unchanged)
        self._note_divided(db, dividing)
        return aligned, dividing

    async def divide(self, uids: Collection[int], ids: IdSet, *, singly: bool) -> None:
        """Give the tasks of these ranges that the ids name rows apart from the rest, or with `singly` one each."""

        def pieces(row: Job) -> list[Job]:
            if not singly:
                return ids.cut(row)
            return [*ids.outside([row]), *(task._replace(uid=row.uid) for task in each_task(ids.within([row])))]

        async with self._writer.transaction() as db:
            dividing = Dividing(db, self._cluster)
            rows = [row for row in await jobs.by_uid(db, uids) if row.task_count]
            refuse_too_many_rows(ids.within(rows) if singly else ())
            await dividing.save((row, pieces(row)) for row in rows)
            self._note_divided(db, dividing)
            db.after_commit.append(self._changed)

    async def divide_sweep(self, db: Transaction, array: Job, spec: JobSpec) -> None:
        dividing = Dividing(db, self._cluster)
        await dividing.into_rows_of_sweep(array, spec)
        self._note_divided(db, dividing)

    def _note_divided(self, db: Transaction, dividing: Dividing) -> None:
        for job_id, pieces in dividing.pieces.items():
            if (at := self._reported_at.get(job_id)) is not None:
                self._reported_at = dict.fromkeys(pieces, at) | self._reported_at
        if dividing.pieces:
            db.after_commit.append(lambda: self._keep_live(dividing))

    def _keep_live(self, dividing: Dividing) -> None:
        if self._live is not None:
            self._live = dividing.as_divided(self._live)
        if self.successor:
            self.successor._keep_live(dividing)

    async def _record_later_arrays(self, db: Transaction, reports: Sequence[Job]) -> None:
        """That an array is another job stands even if a listing, which can't tell, has answered meanwhile."""
        arrays = await self._latest(db, list({job.parent_id for job in reports if job.parent_id}))
        redated = [
            (array, task)
            for task in reports
            if (array := arrays.get(task.parent_id or "")) and reconcile.came_later(array, task)
        ]
        stored = await self._latest(db, [task.id for _, task in redated])
        tasks_come_later = self._backend.tasks_come_later
        later = [
            task
            for array, task in redated
            if not reconcile.is_same_array(array, task, stored.get(task.id), tasks_come_later=tasks_come_later)
        ]
        await self._record(db, ReportSource.QUEUE, later)
        self._note_reported(later, time.monotonic())

    async def stored(self, uids: Collection[int]) -> list[Job]:
        async with self._writer.transaction() as db:
            return await jobs.by_uid(db, uids)

    async def adopt(self, db: Transaction, submitted: Sequence[Job], *, is_reply: bool) -> Job:
        """Enter the jobs of a submit's reply, or those found by its tag; gives the job's or the array's row."""
        submitted, _ = await self._prepared(db, submitted)
        await self._record_unless_outdated(
            db, ReportSource.SUBMIT if is_reply else ReportSource.SEARCH, time.monotonic(), submitted
        )
        top_id = submitted[0].parent_id or submitted[0].id
        return (await jobs.latest(db, self._cluster, [top_id]))[top_id]

    async def record_own_word(self, uids: Collection[int], moved_on: Callable[[Job], Job]) -> list[Job]:
        """Store what these jobs' own files have made of them, and give the ones that changed."""
        async with self._writer.transaction() as db:
            changes = [(old, new) for old in await jobs.by_uid(db, uids) if (new := moved_on(old)) != old]
            recording = await self._recording(db, ReportSource.QUEUE)
            for old, new in changes:
                recording.write(old, new)
            await self._finish(db, recording, {})
            changed = [new for _, new in changes]
            await unconfirmed.add(db, [job.uid for job in changed if job.ended_at])
            self._note_reported(changed, time.monotonic())
        return changed

    async def record_outcomes(self, asked_at: float, asked: Sequence[Job], reports: Sequence[Job]) -> None:
        """Accounting may take longer than several polls, and its answer stands unless they saw the job again."""
        # A range's pieces have other uids and ids, and are known by their array.
        left_at = {(job.array_uid if job.task_count else job.uid, job.left_at) for job in asked}
        asked_ids = IdSet(job.id for job in asked)
        async with self._writer.transaction() as db:
            reports, _ = await self._prepared(db, reports)
            stored = await self._latest(db, [job.id for job in reports if asked_ids.covers(job.id)])
            moved = {
                job.id
                for job in stored.values()
                if not own_word.awaits_outcome(job)
                or left_at.isdisjoint([(job.uid, job.left_at), (job.array_uid, job.left_at)])
            }
            reports = [job for job in reports if job.id not in moved]
            await self._record(db, ReportSource.ACCOUNTING, reports)
            self._note_reported(reports, asked_at)

    async def record_unseen(self, asked_at: float, ended: Sequence[Job], *, as_import: bool) -> None:
        """Enter those of accounting's jobs that no poll saw."""
        async with self._writer.transaction() as db:
            ended, _ = await self._prepared(db, ended)
            stored = await self._latest(db, list({job.id for job in ended} | {job.parent_id or "" for job in ended}))
            unseen = [
                job
                for job in ended
                if reconcile.adds_an_ending(stored.get(job.id), job)
                and self._may_join(stored.get(job.parent_id or ""), job)
            ]
            await self._record(db, ReportSource.IMPORT if as_import else ReportSource.ACCOUNTING, unseen)
            if not as_import:
                self._note_reported(unseen, asked_at)

    def _may_join(self, array: Job | None, task: Job) -> bool:
        """Whether a task isn't from an older array with the same id. A live array's are asked for by themselves."""
        if array is None or (array.instance and array.instance == task.instance):
            return True
        if array.tasks is None:
            return reconcile.adds_an_ending(array, task)
        if self._checks_arrays and not array.state.is_final:
            return False
        return (task.ended_at or 0) >= int(array.submitted_at or 0)

    async def complete_arrays(self, db: Transaction, tasks: Sequence[Job], verdicts: Mapping[int, str | None]) -> None:
        """Add accounting's tasks to the arrays that their `parent_uid` names.

        Each array among the verdicts gets its outcome. Its verdict is None, or says why tasks may be missing.
        """
        tasks, _ = await self._prepared(db, tasks)
        recording = await self._recording(db, ReportSource.ACCOUNTING)
        await recording.add_tasks(tasks)
        await self._finish(db, recording, verdicts)

    async def _latest(self, db: Transaction, ids: Sequence[str]) -> dict[str, Job]:
        stored: dict[str, Job] = {}
        for chunk in chunks(ids):
            stored |= await jobs.latest(db, self._cluster, chunk)
        return stored

    def _note_reported(self, reports: Iterable[Job], at: float) -> None:
        self._reported_at.update({job.id: max(at, self._reported_at.get(job.id, 0)) for job in reports})

    async def _record_unless_outdated(
        self, db: Transaction, source: ReportSource, at: float, reports: Sequence[Job], gone: Collection[str] = ()
    ) -> set[str]:
        """Record what was learnt outside a listing, unless something later is known. Gives the `gone` that stand."""
        if at < self._listing.asked_at:
            return set()
        reports = [job for job in reports if self._reported_at.get(job.id, 0) <= at]
        gone = {job_id for job_id in gone if self._reported_at.get(job_id, 0) <= at}
        await self._record(db, source, reports, gone)
        self._reported_at.update(dict.fromkeys([*gone, *(job.id for job in reports)], at))
        return gone

    async def _record(
        self, db: Transaction, source: ReportSource, reports: Iterable[Job], gone: Iterable[str] = ()
    ) -> None:
        recording = await self._recording(db, source)
        await recording.report(self._as_shown(reports))
        await recording.depart(gone)
        await self._finish(db, recording, {})

    @asynccontextmanager
    async def joining(self, db: Transaction) -> AsyncIterator[Joining]:
        """For changes that come from the daemon itself, and not from the scheduler."""
        recording = await self._recording(db, ReportSource.QUEUE)
        yield Joining(db, recording)
        await self._finish(db, recording, {})
        db.after_commit.append(self._changed)

    async def _recording(self, db: Transaction, source: ReportSource) -> Recording:
        return await Recording(
            db,
            self._cluster,
            source,
            self._backend.transport.clock.now(),
            reads_records=self.on_records_due is not None,
            checks_arrays=self._checks_arrays,
            tasks_come_later=self._backend.tasks_come_later,
        ).begin()

    async def _finish(self, db: Transaction, recording: Recording, verdicts: Mapping[int, str | None]) -> None:
        await Joining(db, recording).follow_up()
        await recording.update_arrays(verdicts)
        if recording.written:
            db.after_commit.append(lambda: self._note_written(recording))

    def _note_written(self, recording: Recording) -> None:
        written = recording.written
        if self._live is not None:
            self._live.difference_update(written)
            self._live.update(job_id for job_id, is_live in written.items() if is_live)
        if self.on_records_due:
            self.on_records_due(recording.records_due)
        if self.successor:
            self.successor._note_written(recording)
        self._changed()


async def _in_scheduler(db: Transaction, watched: Sequence[Job]) -> list[Job]:
    """What to ask the scheduler about, to learn of these."""
    others = await jobs.by_uid(db, {job.pack_uid for job in watched if job.pack_uid})
    others += await jobs.by_uid(db, {job.array_uid or 0 for job in watched if job.is_unread})
    others += await parts.live_parts(db, [job.uid for job in watched if job.tasks])
    return list({job.uid: job for job in (*others, *watched) if not (job.is_stand_in or job.is_unread)}.values())
