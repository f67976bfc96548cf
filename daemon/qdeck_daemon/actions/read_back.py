"""Confirming an action by looking at its jobs, because exit codes lie."""

import asyncio
from collections.abc import Callable, Sequence

from qdeck_daemon.fleet import Worker
from qdeck_store.errors import QdeckError
from qdeck_store.records import Job
from qdeck_store.states import State

PAUSES = (0, 0.3, 0.7, 1.5, 2.5, 5, 5)


def states_of(job: Job) -> set[State]:
    """A job's state, or all those of an array's tasks."""
    return set(map(State, job.tasks)) if job.tasks else {job.state}


async def as_it_is_now(worker: Worker, jobs: Sequence[Job]) -> list[Job]:
    """After an outage the store may be old enough for an id to mean another job, so look before acting."""
    live = [job for job in jobs if not job.state.is_final]
    if worker.poller.is_recent or not live:
        return list(jobs)
    await worker.link.ledger.look(live)
    return await worker.link.ledger.stored([job.uid for job in jobs])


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
            looked = await worker.link.ledger.look(unconfirmed)
        except QdeckError:
            break
        seen |= {job.uid: job for job in looked}
        unconfirmed = [job for job in looked if not took_effect(job) and not job.state.is_final]
    worker.follower.follow(seen.values())
    return seen
