"""Asking accounting how the jobs that left the queue have ended."""

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from qdeck_backends.interface import ReadsRecords
from qdeck_backends.interface.traces import LeavesTraces, TraceKind
from qdeck_daemon.polling import own_word, reconcile
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_daemon.polling.recording import chunks
from qdeck_store.bad_records import is_unreadable
from qdeck_store.db.writing import jobs
from qdeck_store.errors import NoAccounting, QdeckError
from qdeck_store.ranges import IdSet
from qdeck_store.records import Job

_TRIES = 20
_LONGEST_WAIT = 6 * 3600
_NO_RECORD = "It left the queue, and accounting has no record of it."


class RetryLimit:
    """Accounting that keeps failing is given up on after both many tries and a long time."""

    def __init__(self) -> None:
        self.failures = 0

    def has_run_out(self, job: Job, now: float) -> bool:
        return self.failures >= _TRIES and now - (job.left_at or now) > _LONGEST_WAIT


class Outcomes:
    def __init__(self, link: ClusterLink) -> None:
        self._link = link
        self._retry_limit = RetryLimit()

    async def settle(self, ids: Collection[str]) -> None:
        """One question for all of these that are still `finishing`."""
        link = self._link
        if not (waiting := await self._finishing(ids)):
            return
        asked_at, now = time.monotonic(), link.clock.now()
        try:
            found = [job for job in await link.backend.outcomes(waiting) if job.state.is_final]
        except NoAccounting as error:
            reports = await self._given_up(waiting, str(error))
        except QdeckError as error:
            self._retry_limit.failures += 1
            if overdue := [job for job in waiting if self._retry_limit.has_run_out(job, now)]:
                reports = await self._given_up(overdue, f"Accounting doesn't answer: {error}")
                await link.tracker.record_outcomes(asked_at, overdue, reports)
            raise
        else:
            self._retry_limit.failures = 0
            # A record that can't be read counts as none, but says more.
            why = {job.id: job.reason for job in found if is_unreadable(job)}
            found = [job for job in found if job.id not in why]
            unanswered = IdSet(job.id for job in found).outside(waiting)
            lost = [job for job in unanswered if not self._may_yet_be_recorded(job, now)]
            reports = found + await self._given_up(lost, _NO_RECORD, why)
        await link.tracker.record_outcomes(asked_at, waiting, reports)

    async def _given_up(self, lost: Sequence[Job], reason: str, by_id: Mapping[str, str | None] = {}) -> list[Job]:
        """Where the scheduler has nothing to say, a job's own record stands, whether it was being watched or not."""
        backend, now = self._link.backend, self._link.clock.now()
        reports = {job.id: reconcile.given_up(job, by_id.get(job.id) or reason) for job in lost}
        if not (isinstance(backend, LeavesTraces) and isinstance(backend, ReadsRecords)):
            return list(reports.values())
        traces = ((job, backend.trace_of(job, has_record=True)) for job in lost if not job.task_count)
        recorded = {job.id: job for job, trace in traces if trace and trace.kind is TraceKind.RECORD}
        with suppress(QdeckError):
            records = await backend.read_records(list(recorded.values())) if recorded else {}
            for job_id, data in records.items():
                if sign := backend.signs_in(data, [recorded[job_id]]).get(job_id):
                    reports[job_id] = own_word.in_place_of_accounting(reports[job_id], recorded[job_id], sign, now)
        return list(reports.values())

    async def _finishing(self, ids: Collection[str]) -> Sequence[Job]:
        waiting: list[Job] = []
        for chunk in chunks(list(ids)):
            async with self._link.writer.transaction() as db:
                stored = await jobs.latest(db, self._link.name, chunk)
            waiting += map(own_word.as_scheduler_knew, filter(own_word.awaits_outcome, stored.values()))
        return waiting

    def _may_yet_be_recorded(self, job: Job, now: float) -> bool:
        # A job killed before its start may never be recorded, so there is nothing to wait for.
        if job.killed_at and not job.started_at:
            return False
        return now - (job.left_at or now) <= self._link.backend.accounting_lag
