"""Showing a cluster's jobs while its first listing is still coming, since it has no others to show."""

import time
from collections.abc import Awaitable, Callable

from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_daemon.polling.listing import QueueListing
from qdeck_store.db.writing.writer import Transaction
from qdeck_store.records import Job
from qdeck_store.states import State

# A shorter listing is written all at once.
_JOBS_IN_FIRST_BATCH = 200
_JOBS_IN_A_BATCH = 10_000
_LONGEST_PAUSE = 1


class FirstListing:
    """Stores the jobs that can't mislead if the rest never come: new, live, and no part of an array.

    The cluster's health and `polled_at` are left alone, which is how readers know that its list is incomplete.
    """

    def __init__(self, link: ClusterLink, prepare: Callable[[Transaction], Awaitable[None]]) -> None:
        self._link = link
        self._prepare = prepare
        self._count = 0
        # How many jobs at the start of the listing's `changed` have been left there for its end.
        self._held = 0
        self._held_ids: set[str] = set()
        self._written_at: float | None = None

    async def write_if_due(self, listing: QueueListing) -> None:
        if not self._is_due(len(listing.changed) - self._held):
            return
        link, batch = self._link, listing.changed[self._held :]
        self._count += len(batch)
        # Of two records with one id the later stands, so both must wait if one does.
        self._held_ids.update(job.parent_id or job.id for job in batch if not _stands_alone(job))
        async with link.writer.transaction() as db:
            await self._prepare(db)
            written = await link.tracker.record_new(db, [job for job in batch if self._may_show(job)])
            await db.set_meta(f"read:{link.name}", str(self._count))
        listing.changed[self._held :] = [job for job in batch if job.id not in written]
        self._held, self._written_at = len(listing.changed), time.monotonic()
        link.notify("clusters")

    def _is_due(self, unwritten: int) -> bool:
        if self._written_at is None or time.monotonic() - self._written_at > _LONGEST_PAUSE:
            return unwritten >= _JOBS_IN_FIRST_BATCH
        return unwritten >= _JOBS_IN_A_BATCH

    def _may_show(self, job: Job) -> bool:
        return job.parent_id is None and job.id not in self._held_ids


def _stands_alone(job: Job) -> bool:
    is_array = job.parent_id is not None or job.tasks is not None or job.may_get_tasks is not None
    return not is_array and not job.state.is_final and job.state is not State.FINISHING
