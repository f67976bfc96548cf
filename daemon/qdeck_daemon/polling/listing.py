"""Reading a queue listing, parsing only the records that the last one lacked."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Set
from contextlib import aclosing
from dataclasses import dataclass, field
from itertools import chain, compress, count, repeat
from operator import not_
from string import digits

from qdeck_backends.interface import Backend
from qdeck_store.bad_records import is_unreadable
from qdeck_store.ranges import IdSet
from qdeck_store.records import Job

_JOBS_PER_YIELD = 2000

# Is given the listing so far after each batch, and may take jobs out of its `changed` by writing them itself.
OnProgress = Callable[["QueueListing"], Awaitable[None]]


@dataclass
class QueueListing:
    """What one listing of the queue showed."""

    asked_at: float = field(default_factory=time.monotonic)
    # The jobs that differ from the last listing's.
    changed: list[Job] = field(default_factory=list)
    # Each raw record's hash, with the ids that it stands for.
    records: dict[int, tuple[str, ...]] = field(default_factory=dict)
    # A range of waiting tasks changes whenever one starts, though most of its tasks don't.
    range_tasks: dict[int, set[int]] = field(default_factory=dict)
    # By its record's hash, each row that may stand for tasks which the store has under other ids.
    ranges: dict[int, list[Job]] = field(default_factory=dict)
    # The ranges that differ from the last listing's only by having fewer tasks.
    narrowed: list[Job] = field(default_factory=list)

    @property
    def unread(self) -> list[Job]:
        return [job for job in chain.from_iterable(self.ranges.values()) if is_unreadable(job)]

    def missing(self, ids: Set[str]) -> set[str]:
        absent = set(ids)
        if absent:
            absent.difference_update(chain.from_iterable(self.records.values()))
        if absent and self.ranges:
            starts = {job_id.partition("[")[0].rstrip(digits) for job_id in absent}
            rows = chain.from_iterable(self.ranges.values())
            listed = IdSet(job.id for job in rows if job.id.partition("[")[0] in starts)
            return {job_id for job_id in absent if not listed.covers(job_id)}
        return absent

    def forget(self, ids: Set[str]) -> None:
        """Have these jobs read afresh, as something else has written them."""
        if ids:
            written = IdSet(ids if self.ranges else ())
            keys = {key for key, listed in self.records.items() if not ids.isdisjoint(listed)}
            for key in keys | {key for key, rows in self.ranges.items() if any(written.meets(job.id) for job in rows)}:
                del self.records[key]
                self.range_tasks.pop(key, None)
                self.ranges.pop(key, None)


async def read_listing(backend: Backend, last: QueueListing, progress: OnProgress | None = None) -> QueueListing:
    # Most records are as they were, so all are carried over, and those that are never met are dropped at the end.
    listing, unmet = QueueListing(records=last.records.copy()), last.records.copy()
    unchanged_tasks: set[int] | None = None
    async with aclosing(backend.list_records()) as batches:
        async for batch in batches:
            keys = list(map(hash, batch))
            # This takes no Python step for a known record.
            for at in compress(count(), map(not_, map(unmet.pop, keys, repeat(None)))):
                if keys[at] in last.records:
                    continue
                parsed = await _parse(backend, batch[at])
                listing.records[keys[at]] = tuple([job.id for job in parsed])
                for job in parsed:
                    if job.task_count or (job.reason and is_unreadable(job)):
                        listing.ranges.setdefault(keys[at], []).append(job)
                if len(parsed) > 1:
                    if unchanged_tasks is None:
                        unchanged_tasks = set().union(*last.range_tasks.values())
                    listing.range_tasks[keys[at]] = set(map(hash, parsed))
                    parsed = [task for task in parsed if task.task_count or hash(task) not in unchanged_tasks]
                listing.changed += parsed
            if progress:
                await progress(listing)
            await asyncio.sleep(0)
    for key in unmet:
        del listing.records[key]
    listing.range_tasks |= {key: tasks for key, tasks in last.range_tasks.items() if key in listing.records}
    if listing.ranges and last.ranges:
        _set_narrowed_apart(listing, last)
    listing.ranges |= {key: rows for key, rows in last.ranges.items() if key in listing.records}
    return listing


def _set_narrowed_apart(listing: QueueListing, last: QueueListing) -> None:
    """A sweep's waiting tasks each have a row, and none of those need be read when another task starts."""

    def facts(job: Job) -> Job:
        return job._replace(id="", task_id=None, task_count=None)

    array_ids = {job.parent_id for job in chain.from_iterable(listing.ranges.values())}
    alike = defaultdict(list)
    for job in chain.from_iterable(last.ranges.values()):
        if job.parent_id in array_ids:
            alike[facts(job)].append(job.id)
    before = {key: IdSet(ids) for key, ids in alike.items()}
    changed = []
    for job in listing.changed:
        if job.task_count and (ids := before.get(facts(job))) and ids.covers(job.id):
            listing.narrowed.append(job)
        else:
            changed.append(job)
    listing.changed = changed


async def _parse(backend: Backend, record: object) -> list[Job]:
    parsed = []
    for job in backend.parse_record(record):
        parsed.append(job)
        if len(parsed) % _JOBS_PER_YIELD == 0:
            await asyncio.sleep(0)
    return parsed
