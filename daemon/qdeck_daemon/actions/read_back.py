"""Looking at jobs before an action, because ids get reused, and after it, because exit codes lie."""

import asyncio
from collections.abc import Callable, Sequence

from qdeck_daemon.actions.unrecorded import look_without_recording
from qdeck_daemon.fleet import Worker
from qdeck_daemon.polling.reconcile import ID_REUSED, dated_as
from qdeck_store.db.ranges import as_one
from qdeck_store.db.watching import is_unconfirmed
from qdeck_store.errors import QdeckError, Refused, StoreError
from qdeck_store.records import Job

PAUSES = (0, 0.3, 0.7, 1.5, 2.5, 5, 5)


async def as_it_is_now(worker: Worker, jobs: Sequence[Job]) -> list[Job]:
    """However recent the last poll, an id may mean another job by now. The stored one then comes back as ended."""
    live = [job for job in jobs if not job.state.is_final]
    looked = {job.uid: job for job in await _look(worker, live, closely=True)} if live else {}
    return [looked.get(job.uid, job) for job in jobs]


async def require_same(worker: Worker, jobs: Sequence[Job]) -> list[Job]:
    """For an action that also applies to finished jobs: gives them as they are now, if their ids still mean them."""
    looked = await _look(worker, jobs, closely=True)
    for job in looked:
        if worker.link.reader.id_was_reused(job) or job.reason == ID_REUSED:
            raise Refused(f"{job.ref} has left the queue, and its id was given to another job.")
    return looked


async def _look(worker: Worker, jobs: Sequence[Job], *, closely: bool = False) -> list[Job]:
    if closely:
        arrays = {uid: worker.link.reader.job(uid) for uid in {job.array_uid for job in jobs} if uid}
        jobs = [dated_as(job, arrays[job.array_uid]) if job.array_uid else job for job in jobs]
    try:
        return await worker.link.tracker.look(jobs, closely=closely)
    except StoreError:
        return await look_without_recording(worker.link, jobs)


async def read_back(
    worker: Worker, jobs: Sequence[Job], took_effect: Callable[[Job], bool], pauses: Sequence[float] = PAUSES
) -> dict[int, Job]:
    """Look until every job shows the effect or time is up. Gives, by uid, those that could be read back."""
    seen: dict[int, Job] = {}
    unconfirmed = list(jobs)
    for pause in pauses:
        if not unconfirmed:
            break
        await asyncio.sleep(pause)
        try:
            looked = await _look(worker, unconfirmed)
        except QdeckError:
            break
        ranges = {job.uid: as_one(worker.link.reader, job) for job in unconfirmed if job.task_count}
        looked = [job if job.uid not in ranges or job.id == ranges[job.uid].id else ranges[job.uid] for job in looked]
        seen |= {job.uid: job for job in looked}
        # A job's own word of its end may have overtaken the scheduler's answer, so it gets one more look.
        were_live = {job.uid for job in unconfirmed if not job.state.is_final}
        may_change = (job for job in looked if not job.state.is_final or (is_unconfirmed(job) and job.uid in were_live))
        unconfirmed = [job for job in may_change if not took_effect(job)]
    worker.follower.follow(seen.values())
    return seen
