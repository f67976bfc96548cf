"""Kill, hold, release and clear."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from qdeck_backends.interface import Clears, Holds, Kills, Refusals
from qdeck_backends.transport.base import Report
from qdeck_daemon.actions.parts import act_on_owed, split_packs, targets_of
from qdeck_daemon.actions.read_back import as_it_is_now, read_back
from qdeck_daemon.fleet import Worker
from qdeck_daemon.polling.meter import as_one_request
from qdeck_daemon.polling.reconcile import ID_REUSED
from qdeck_daemon.polling.recording import chunks
from qdeck_store.actions import QUEUED, Action, states_of
from qdeck_store.answers import ActionResult, Progress
from qdeck_store.db.job_filters import matching
from qdeck_store.db.ranges import current_rows
from qdeck_store.db.writing import jobs as stored_jobs
from qdeck_store.db.writing.full_disk import make_room
from qdeck_store.errors import NotConnected, QdeckError, StoreError, Unreachable
from qdeck_store.profile import Ability
from qdeck_store.ranges import count_tasks
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text.units import plural

DONE, FAILED, NOT_KNOWN = 0, 1, 3
_BATCH = 500
_PROTOCOLS: dict[Ability, type] = {Ability.KILL: Kills, Ability.HOLD: Holds, Ability.CLEAR: Clears}


async def act(
    worker: Worker, action: Action, jobs: Sequence[Job], report: Report, filters: Sequence[str] = ()
) -> dict[int, ActionResult]:
    """Gives a result for each job's uid. With `filters`, jobs that have stopped matching them are left alone."""
    results: dict[int, ActionResult] = {}
    make_room(worker.link.reader.paths.state)
    try:
        await worker.link.require(action.ability, _PROTOCOLS[action.ability])
        for chosen in _batches(jobs):
            report(Progress(action.verb, len(results), len(jobs)))
            looked = await as_it_is_now(worker, chosen)
            # Some tasks of a range may have started, and have rows of their own by now.
            ranges = {job.uid: current_rows(worker.link.reader, job) for job in chosen if job.task_count}
            batch = list({row.uid: row for job in looked for row in ranges.get(job.uid, [job])}.values())
            left = _left_alone(worker, action, batch, filters)
            sent = [job for job in batch if job.uid not in left]
            done = await _act_on_batch(worker, action, sent) if sent else {}
            results |= {
                job.uid: _of_range(job, ranges[job.uid], done, left)
                if job.task_count
                else done.get(job.uid) or left[job.uid]
                for job in chosen
            }
            if len(sent) >= _BATCH and all(result.status == NOT_KNOWN for result in done.values()):
                raise Unreachable("the jobs before it could not be read back.")
    except QdeckError as error:
        message = f"Not {action.done}: {error}" if isinstance(error, Unreachable) else str(error)
        results = {job.uid: ActionResult(job.ref, FAILED, message) for job in jobs} | results
    return results


def _batches(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    """An array's tasks stay together, because schedulers take them as ranges and list them as one."""
    by_array: dict[int, list[Job]] = defaultdict(list)
    for job in jobs:
        by_array[job.parent_uid or job.uid].append(job)
    for groups in chunks(list(by_array.values()), _BATCH):
        yield [job for group in groups for job in group]


def _left_alone(
    worker: Worker, action: Action, batch: Sequence[Job], filters: Sequence[str]
) -> dict[int, ActionResult]:
    """A result for each job that the scheduler is not to be told of."""
    results = _spared(worker, batch, filters) if filters else {}
    results |= {job.uid: _not_applicable(action, job) for job in batch if not action.applies_to(job)}
    refusals = split_packs(worker.link.reader, [job for job in batch if job.uid not in results])
    refusals |= {job.uid: f"It names no tasks; act on all of {job.parent_ref}." for job in batch if job.is_unread}
    return results | {job.uid: ActionResult(job.ref, FAILED, refusals[job.uid]) for job in batch if job.uid in refusals}


def _of_range(
    job: Job, rows: Sequence[Job], done: Mapping[int, ActionResult], left: Mapping[int, ActionResult]
) -> ActionResult:
    """As with an array, it is no failure that the action didn't apply to some of its tasks."""
    acted_on = [row for row in rows if row.uid in done]
    results = [done[row.uid] for row in acted_on] or [left[row.uid] for row in rows]
    worst = min(results, key=lambda each: (each.status == DONE, each.status))
    others = [row for row in rows if row.uid in left and left[row.uid].status] if acted_on else []
    failed = [row for row in acted_on if done[row.uid].status]
    message = f"{worst.ref}: {worst.message}" if 0 < len(failed) < len(acted_on) else worst.message
    if others:
        message += (
            f" That leaves out {plural(count_tasks(others), 'task')}. {others[0].ref}: {left[others[0].uid].message}"
        )
    return ActionResult(job.ref, worst.status, message)


def _spared(worker: Worker, batch: Sequence[Job], filters: Sequence[str]) -> dict[int, ActionResult]:
    """Asked at the last moment: a task that was pending when the user chose it may have started since."""
    still = {job.uid for job in matching(worker.link.reader, [job.uid for job in batch], filters)}
    return {
        job.uid: ActionResult(job.ref, FAILED, f"It {job.state.predicate}, and no longer matches the filter.")
        for job in batch
        if job.uid not in still
    }


async def _act_on_batch(worker: Worker, action: Action, batch: Sequence[Job]) -> dict[int, ActionResult]:
    doubt, answered = "the scheduler doesn't show it yet", True
    reader, named = worker.link.reader, batch
    await act_on_owed(worker.link, action.verb, batch)
    # A retry may have been submitted meanwhile.
    batch = [reader.latest_attempt(reader.job(job.uid) or job) if job.is_owed else job for job in named]
    targets = {job.uid: targets_of(reader, job, action.states) for job in batch}
    sent = list({target.uid: target for each in targets.values() for target in each}.values())
    await _note_kill(worker, action, sent, worker.link.clock.now())
    try:
        with as_one_request():
            send = getattr(worker.link.backend, action.verb)
            by_id: Refusals = await worker.link.waits.act(action.verb, sent, send) if sent else {}
    except QdeckError as error:
        if not isinstance(error, Unreachable) or isinstance(error, NotConnected):
            await _note_kill(worker, action, sent, None)
            raise
        by_id, doubt, answered = {}, str(error).rstrip("."), False
    refusals = {uid: by_id[target.id] for uid, each in targets.items() for target in each if target.id in by_id}
    await _note_kill(worker, action, [job for job in sent if job.id in by_id], None)
    seen = await read_back(worker, batch, lambda job: job.uid in refusals or action.took_effect(job))
    if not answered:
        untouched = [job for job in batch if not action.took_effect(seen.get(job.uid, job))]
        await _note_kill(worker, action, [target for job in untouched for target in targets[job.uid]], None)
    return {
        first.uid: _verdict(action, job, seen.get(job.uid), refusals.get(job.uid), doubt)
        for first, job in zip(named, batch, strict=True)
    }


async def _note_kill(worker: Worker, action: Action, jobs: Sequence[Job], at: float | None) -> None:
    """Noted before sending, so that a poll can't record the death as a failure first."""
    if action.verb != "kill" or not jobs:
        return
    writer, uids = worker.link.writer, [job.uid for job in jobs]
    try:
        async with writer.transaction() as db:
            await stored_jobs.mark_killed(db, uids, at)
    except StoreError:
        if at is None:
            writer.unwritten_kills.discard(uids)
        else:
            writer.unwritten_kills.add(uids, at)


def _not_applicable(action: Action, job: Job) -> ActionResult:
    if action.verb == "hold" and action.took_effect(job):
        return ActionResult(job.ref, DONE, "It is already held.")
    if job.reason == ID_REUSED:
        return ActionResult(job.ref, FAILED, f"It has already left the queue. {ID_REUSED}")
    if QUEUED.isdisjoint(states_of(job)):
        return ActionResult(job.ref, FAILED, f"It has already left the queue ({job.state}).")
    if action.verb == "release" and State.ERROR in states_of(job):
        return ActionResult(job.ref, FAILED, f"It is stuck in error; `qdeck clear {job.ref}` lets it try again.")
    return ActionResult(job.ref, FAILED, f"It {job.state.predicate}, so there is nothing to {action.verb}.")


def _verdict(action: Action, before: Job, after: Job | None, refusal: str | None, doubt: str) -> ActionResult:
    if after and _ended_by_itself(action, after):
        return ActionResult(before.ref, FAILED, f"It had already left the queue ({after.state}).")
    if after and action.took_effect(after) and not (refusal and QUEUED.isdisjoint(states_of(after))):
        return ActionResult(before.ref, DONE, f"{action.done.capitalize()}.")
    if refusal:
        return ActionResult(before.ref, FAILED, refusal)
    if after and action.verb == "clear":
        return ActionResult(before.ref, FAILED, f"It is still in error: {after.reason or 'no reason is given.'}")
    if after and action.verb == "hold" and State.PENDING not in states_of(after):
        return ActionResult(before.ref, FAILED, f"It {after.state.predicate}; a hold didn't stop it.")
    return ActionResult(before.ref, NOT_KNOWN, f"It may not be {action.done}: {doubt}.")


def _ended_by_itself(action: Action, job: Job) -> bool:
    if action.verb == "kill":
        return job.state.is_final and State.CANCELLED not in states_of(job) and job.state is not State.ENDED
    return action.verb == "hold" and QUEUED.isdisjoint(states_of(job))
