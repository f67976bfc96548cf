"""Dividing ranges of tasks, in the store and among reports, until both name the same rows.

Everything after that treats a range as one task. Dividing a stored range changes nothing that is known of any task, so
it does no harm if the report turns out to be outdated, or to be of another job with the same id.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from qdeck_daemon.polling.recording import chunks
from qdeck_store.db.writing import jobs, ranges
from qdeck_store.db.writing.writer import Transaction
from qdeck_store.ranges import IdSet, labels_of
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec


class Dividing:
    def __init__(self, db: Transaction, cluster: str) -> None:
        self._db = db
        self._cluster = cluster
        # By its id, the ids of the rows that each stored range has been divided into.
        self.pieces: dict[str, list[str]] = {}

    async def align(self, reports: Sequence[Job], unchanged: Sequence[Job] = ()) -> Sequence[Job]:
        """Gives the reports, each now about one stored row or none. The `unchanged` only divide what is stored."""
        tasks = [job for job in (*reports, *unchanged) if job.parent_id]
        if not tasks:
            return reports
        stored = await ranges.of_arrays(self._db, self._cluster, {task.parent_id or "" for task in tasks})
        array_ids = {job.parent_id or "" for job in (*stored, *tasks) if job.task_count}
        if not array_ids:
            return reports
        newest = {each.id: each.uid for each in (await jobs.latest(self._db, self._cluster, array_ids)).values()}

        def array_of(task: Job) -> int:
            """0 for an array that is not stored yet."""
            return task.parent_uid or newest.get(task.parent_id or "", 0)

        reported: dict[int, list[str]] = defaultdict(list)
        for task in tasks:
            if task.parent_id in array_ids:
                reported[array_of(task)].append(task.id)
        named = {uid: IdSet(ids) for uid, ids in reported.items()}
        rows = await self.save((row, named[row.array_uid].cut(row)) for row in stored if row.array_uid in named)
        whole = {(row.array_uid, row.id) for row in rows}
        own_reports = {job.id for job in reports}
        known: dict[int, IdSet] = {}
        aligned: list[Job] = []
        for job in reports:
            if not job.task_count or (uid := array_of(job), job.id) in whole:
                aligned.append(job)
                continue
            if uid not in known:
                singles = [job_id for job_id in reported[uid] if not job_id.endswith("]")]
                known[uid] = IdSet([*singles, *(await ranges.task_ids(self._db, uid) if uid else ())])
            # A task's own report beats a range that still names it.
            aligned += (each for each in known[uid].cut(job) if each.id == job.id or each.id not in own_reports)
        return aligned

    async def save(self, divisions: Iterable[tuple[Job, Sequence[Job]]]) -> list[Job]:
        """Store each range as its pieces, and give them all. The largest keeps the uid."""
        next_uid = await jobs.next_uid(self._db)
        every: list[Job] = []
        for row, pieces in divisions:
            if len(pieces) > 1:
                largest = max(pieces, key=lambda each: each.task_count or 1)
                others = [each for each in pieces if each is not largest]
                pieces = [largest, *(each._replace(uid=uid) for uid, each in enumerate(others, next_uid))]
                next_uid += len(others)
                self.pieces[row.id] = [each.id for each in pieces]
                for chunk in chunks(pieces):
                    await jobs.save(self._db, chunk)
            every += pieces
        return every

    async def into_rows_of_sweep(self, array: Job, spec: JobSpec) -> None:
        """Each task of a sweep has values of its own, so none stays in a range."""
        stored = await ranges.of_arrays(self._db, self._cluster, [array.id])
        if not (spec.sweep and (own := [row for row in stored if row.array_uid == array.uid])):
            return
        by_task = dict(zip(spec.task_ids, spec.sweep.params().items(), strict=False))
        for row in own:
            values = list(map(by_task.get, labels_of(row)))
            self.pieces[row.id] = await ranges.replace_with_tasks(self._db, row, values)

    def as_divided(self, ids: set[str]) -> set[str]:
        """The same tasks under the ids that they have now."""
        divided = self.pieces.keys() & ids
        return (ids - divided) | {each for job_id in divided for each in self.pieces[job_id]} if divided else ids
