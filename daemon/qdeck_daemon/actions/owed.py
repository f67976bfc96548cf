"""Submitting what the daemon owes the scheduler: retries, and the rest of a sweep that was too large."""

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from qdeck_daemon.actions import planning, splitting
from qdeck_daemon.actions.parts import in_same_folder, lock_of_parts, unset_for_another_run, with_only
from qdeck_daemon.actions.retrying import next_attempt
from qdeck_daemon.actions.submit import Predecessor, launch
from qdeck_daemon.actions.uploads import Uploads
from qdeck_daemon.failures import as_qdeck_error
from qdeck_daemon.fleet import Fleet, Worker
from qdeck_store.db.manifests import manifest_of
from qdeck_store.db.parts import count_queued, has_unanswered_part, heads_with_owed, owed_in
from qdeck_store.db.writing import jobs
from qdeck_store.errors import Refused, UsageError
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec
from qdeck_store.states import State

log = logging.getLogger(__name__)

_PAUSE_AFTER_FAILURE = 10
_PAUSE_FOR_ROOM = 120


class _Pause(NamedTuple):
    """It ends at a time, or as soon as the job has fewer than so many tasks in the queue."""

    until: float
    fewer_than: int = 0


class OwedSubmits:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._under_way: dict[int, asyncio.Task[None]] = {}
        self._pauses: dict[int, _Pause] = {}

    async def run(self) -> None:
        try:
            await self._fleet.after_each_change("Retries", self._start_those_due)
        finally:
            for task in self._under_way.values():
                task.cancel()

    async def send_now(self, job: Job) -> None:
        """For a client that has just submitted a sweep, and may be about to close its laptop."""
        if owed_in(self._fleet.reader, [job]):
            await asyncio.shield(self._start(self._fleet.worker(job.cluster), job))

    def _start_those_due(self) -> None:
        reader = self._fleet.reader
        heads = heads_with_owed(reader)
        self._fleet.submitters.forget_ended()
        self._pauses = {head.uid: self._pauses[head.uid] for head in heads if head.uid in self._pauses}
        for head in heads:
            worker, pause = self._fleet.workers.get(head.cluster), self._pauses.get(head.uid)
            if pause and time.time() < pause.until and sum(count_queued(reader, head).values()) >= pause.fewer_than:
                continue
            if worker and worker.poller.is_recent:
                self._start(worker, head)

    def _start(self, worker: Worker, head: Job) -> asyncio.Task[None]:
        if head.uid not in self._under_way:
            self._under_way[head.uid] = asyncio.create_task(self._send_all(worker, head))
            self._under_way[head.uid].add_done_callback(lambda _: self._under_way.pop(head.uid))
        return self._under_way[head.uid]

    async def _send_all(self, worker: Worker, head: Job) -> None:
        reader = worker.link.reader
        self._pauses.pop(head.uid, None)
        try:
            while head.uid not in self._pauses:
                async with lock_of_parts(head):
                    owed = [job for job in owed_in(reader, [head]) if job.state is State.PENDING]
                    if not owed or has_unanswered_part(reader, head.uid):
                        return
                    alike = [job for job in owed if (job.part_uid, job.cause) == (owed[0].part_uid, owed[0].cause)]
                    if not await self._send_some(worker, head, alike):
                        queued = sum(count_queued(reader, head).values())
                        # It is tried sooner once the queued tasks are down to half.
                        fewer_than = math.ceil(queued / 2) + 1 if queued else 0
                        self._pauses[head.uid] = _Pause(time.time() + _PAUSE_FOR_ROOM, fewer_than)
        except Exception as error:
            log.info("%s: its next submit will be tried again: %s", head.ref, as_qdeck_error(error, worker.link.writer))
            self._pauses[head.uid] = _Pause(time.time() + _PAUSE_AFTER_FAILURE)

    async def _send_some(self, worker: Worker, head: Job, owed: Sequence[Job]) -> bool:
        """False if they have to wait for other jobs to end."""
        link = worker.link
        spec = None
        try:
            spec = await self._spec_of(worker, head, owed)
            room, queued = await splitting.room_for(worker, spec), count_queued(link.reader, head)
            if room == 0:
                return False
            spec = splitting.first_part(spec, link.profile.max_array_size, room, sum(queued.values()))
            if spec.throttle and spec.throttle > (spec.whole_throttle or 0) - _throttle_in_use(worker, queued):
                return False
            owed = owed[: len(spec.task_ids) * (spec.pack or 1) or 1]
            await _submit(worker, with_only(spec, owed, array=spec.array), owed[0])
        except (Refused, UsageError) as error:
            if spec and isinstance(error, Refused) and await _lacks_room(worker, spec):
                return False
            await _give_up(worker, owed, str(error))
        else:
            await _give_up(worker, owed, "The scheduler's reply did not name it.", State.ENDED)
        return True

    async def _spec_of(self, worker: Worker, head: Job, owed: Sequence[Job]) -> JobSpec:
        link, first = worker.link, owed[0]
        if (spec := link.reader.spec(first)) is None:
            raise Refused("qdeck no longer has the job as you submitted it, so it can't send it to the scheduler.")
        spec = in_same_folder(link, with_only(spec, owed), first)
        if first.cause:
            spec = replace(await next_attempt(worker, spec, owed), after=())
        unset = unset_for_another_run(spec)
        spec = replace(
            spec, hold=False, overwrite=False, fresh=spec.fresh and not first.cause, id_file=None, unset=unset
        )
        spec = replace(spec, part_of=head.uid, is_unlisted=True, restart_of=first.array_uid)
        return worker.submitters.restored(spec, first.tag)


def _throttle_in_use(worker: Worker, queued: dict[int, int]) -> int:
    reader = worker.link.reader
    specs = {array.uid: reader.spec(array) for array in reader.jobs_by_uid(queued)}
    return sum(min(queued[uid], (spec and spec.throttle) or queued[uid]) for uid, spec in specs.items())


async def _submit(worker: Worker, spec: JobSpec, first: Job) -> None:
    """It runs on the files that the folder has, so nothing is sent, and nothing changes under the other tasks."""
    manifest = manifest_of(worker.link.reader, first.tag)
    if manifest:
        spec = replace(spec, inputs=manifest.inputs, inputs_digest=manifest.inputs_digest)
    prepared = await planning.plan(worker.link, spec, planning.new_tag())
    prepared.uploads = Uploads(manifest.files if manifest else {})
    await launch(worker, prepared, lambda _: None, Predecessor(manifest, is_owed=True))


async def _lacks_room(worker: Worker, spec: JobSpec) -> bool:
    room = await splitting.room_for(worker, spec, is_doubted=True)
    return room is not None and room < (len(spec.task_ids) or 1)


async def _give_up(worker: Worker, owed: Sequence[Job], why: str, state: State = State.FAILED) -> None:
    link = worker.link
    async with link.writer.transaction() as db:
        if left := [job for job in await jobs.by_uid(db, [job.uid for job in owed]) if job.is_owed]:
            async with link.tracker.joining(db) as joining:
                if state is State.FAILED:
                    await joining.give_up(left, why)
                else:
                    joining.close(left, state, why)
