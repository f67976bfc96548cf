"""Running a job again: under its own id where the scheduler can, otherwise from its recorded spec."""

import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import structs

from qdeck_backends.interface import Requeues
from qdeck_backends.transfer.sending import Conflict
from qdeck_backends.transport.base import Report
from qdeck_daemon.actions import choosing, dependencies, planning, rerun
from qdeck_daemon.actions.choosing import Choice
from qdeck_daemon.actions.control import DONE, NOT_KNOWN, act
from qdeck_daemon.actions.folders import FolderInUse, lock_of
from qdeck_daemon.actions.parts import in_same_folder, require_answered, unset_for_another_run, with_only
from qdeck_daemon.actions.read_back import PAUSES, as_it_is_now, read_back, require_same
from qdeck_daemon.actions.recall import recall_to_restart
from qdeck_daemon.actions.resize import resized
from qdeck_daemon.actions.submit import Predecessor, Submitted, despite_edits, fitted, launch
from qdeck_daemon.failures import to_the_end
from qdeck_daemon.fleet import Fleet, Worker
from qdeck_store.actions import ACTIONS
from qdeck_store.answers import ActionResult, Progress
from qdeck_store.db.manifests import manifest_of
from qdeck_store.db.parts import earlier_attempts, has_manager
from qdeck_store.db.ranges import current_rows
from qdeck_store.errors import NotConnected, OutcomeUnknown, QdeckError, Refused
from qdeck_store.insight import pipelines
from qdeck_store.jobfile.building import with_secrets
from qdeck_store.manifests import Manifest
from qdeck_store.profile import Ability
from qdeck_store.ranges import IdSet
from qdeck_store.records import UNLISTED, Job
from qdeck_store.spec import JobSpec, Restart, given
from qdeck_store.states import State

# A killed job may take a minute to copy its results back and save a checkpoint.
_PAUSES_FOR_AN_END = (*PAUSES, *[10] * 9)


async def restart_all(
    fleet: Fleet, jobs: Sequence[Job], request: Restart, environment: Mapping[str, str], report: Report
) -> list[ActionResult]:
    """A result for each job, and then for each that `downstream` adds.

    Jobs that were waiting for one of them are submitted again to wait for its new run.
    """
    reader = fleet.reader
    choices = choosing.by_array(reader, jobs)
    wholes = {choice.job.uid: choice for choice in choices.values()}
    later = choosing.downstream(reader, list(wholes.values()), request) if request.downstream else []
    # Read before any is requeued, which changes what its id is taken to have meant.
    foreign = {
        each.uid: pipelines.all_predecessors(reader, each) for each in later if not reader.was_submitted_here(each)
    }
    named = {*wholes, *(each.uid for each in later)}
    candidates = {each.uid: each for each in (*(choice.job for choice in wholes.values()), *later)}
    followers = {each.uid: each for job in candidates.values() for each in dependencies.waiting_for(reader, job)}
    results: dict[int, ActionResult] = {}
    not_restarted: list[Job] = []
    for job in pipelines.in_order(reader, list((followers | candidates).values())):
        if job.uid not in named and not dependencies.has_new_predecessor(reader, job):
            continue
        report(Progress(job.ref, len(results.keys() & named), len(named)))
        try:
            if blocker := next((each for each in not_restarted if dependencies.comes_after(reader, job, each)), None):
                raise Refused(f"{job.ref} has to wait for {blocker.ref}, which was not restarted.")
            how = request if job.uid in wholes else _for_a_follower(request if job.uid in named else None)
            # It never ran, so it has no failed tasks, and yet it can't go on as it is.
            if job.started_at is None and dependencies.has_new_predecessor(reader, job):
                how = replace(how, failed_only=False, cause=None)
            going_too = [each for each in dependencies.waiting_for(reader, job) if each.uid in named]
            only = wholes[job.uid].tasks if job.uid in wholes else None
            follows = _new_runs(job, foreign.get(job.uid, ()), results)
            worker, job = fleet.worker(job.cluster), reader.job(job.uid) or job
            async with lock_of(job.cluster, f"restarting {job.parent_uid or job.uid}"):
                results[job.uid] = await restart(
                    worker, Choice(job, only), how, environment, report, going_too, follows
                )
        except QdeckError as error:
            results[job.uid] = ActionResult(job.ref, error.exit_status, str(error))
            not_restarted.append(job)
    notes = [_follower_note(each, results[uid]) for uid, each in followers.items() if uid in results.keys() - named]
    *others, last = (
        results[uid] for uid in (*(choices[job.uid].job.uid for job in jobs), *(each.uid for each in later))
    )
    return [*others, structs.replace(last, notes=(*last.notes, *notes))]


def _new_runs(job: Job, predecessors: Sequence[Job], results: Mapping[int, ActionResult]) -> tuple[str, ...]:
    """The REFs to wait for, for a job that qdeck didn't submit and so knows no `after` of."""
    refs = []
    for earlier in predecessors:
        result = results.get(earlier.uid) or results.get(earlier.parent_uid or 0)
        if result and result.status:
            raise Refused(f"{job.ref} has to wait for {earlier.ref}, which was not restarted.")
        if result and job.started_at and earlier.state in (State.FAILED, State.CANCELLED):
            raise Refused(
                f"{job.ref} ran although {earlier.ref} did not succeed. qdeck can't repeat that "
                "dependency, because `after` waits only for a success."
            )
        if result or not earlier.state.is_final:
            refs.append(result.ref if result else earlier.ref)
    return tuple(refs)


def _for_a_follower(request: Restart | None) -> Restart:
    """Sizes and the choice of tasks are meant for the job that was named. One that merely waited changes nothing."""
    if request is None:
        return Restart(same_code=True)
    return Restart(same_code=request.same_code, fresh=request.fresh, overwrite=request.overwrite)


def _follower_note(job: Job, result: ActionResult) -> str:
    if result.status:
        return f"{job.ref} was waiting for the old run, and has to be restarted: {result.message}"
    return f"{job.ref} was waiting for the old run, so it was submitted again as {result.ref}."


async def restart(
    worker: Worker,
    choice: Choice,
    request: Restart,
    environment: Mapping[str, str],
    report: Report,
    followers: Sequence[Job] = (),
    follows: tuple[str, ...] = (),
) -> ActionResult:
    """`followers` wait for the job, and are about to be restarted too. `follows` replaces its `after`."""
    link = worker.link
    link.check_writable()
    await link.survey_if_due()
    require_answered(link.reader, choice.job)
    (job,) = await as_it_is_now(worker, [choice.job])
    job = link.reader.latest_attempt(job)
    request = _for_a_dag(job, request) if _is_dag(worker, job) else request
    parts = choosing.chosen(link.reader, choice._replace(job=job), request)
    if ranges := [part for part in parts if part.task_count]:
        # Each task keeps its earlier attempt, which takes a row of its own.
        await link.tracker.divide([each.uid for each in ranges], IdSet(each.id for each in ranges), singly=True)
        parts = [row for part in parts for row in current_rows(link.reader, part)]
    if not parts:
        return await _nothing_to_restart(worker, job, request)
    is_whole = parts == [job] and not (request.failed_only or request.cause)
    # Each task has the sizes, the files and the folder of its own latest attempt.
    newest = max(parts, key=lambda part: part.array_uid or 0) if job.tasks else job
    is_own, manifest = link.reader.was_submitted_here(newest), manifest_of(link.reader, newest.tag)
    spec, why_unknown = await _spec_for(worker, job, newest, parts, request)
    spec = replace(spec, after=follows) if spec and follows else spec
    could_stay = is_whole and job.state.is_waiting and job.state is not State.ERROR
    could_requeue = is_whole and job.state is State.RUNNING and not (job.tasks or job.is_stand_in)
    refusal = None
    may_keep_id = (could_stay or could_requeue or not is_own) and not follows
    if may_keep_id and not await _differs(worker, job, spec, request, manifest):
        if could_stay:
            raise Refused(f"{job.ref} {job.state.predicate}, and has not started yet.")
        if link.profile.can(Ability.REQUEUE) and (refusal := await to_the_end(_requeue(worker, parts))) is None:
            return ActionResult(job.ref, DONE, "Requeued under the same id.")
    if job.parent_id and _is_dag(worker, job):
        whole = f"{job.cluster}:{job.parent_id}"
        raise Refused(f"{job.ref} is part of a DAG; `qdeck restart {whole}` runs what is left of it.")
    if spec is None:
        not_requeued = f" Asked to requeue it, the scheduler says: {refusal}" if refusal else ""
        raise Refused(
            f"qdeck didn't submit {job.ref}, and has no record to run it again from. {why_unknown}{not_requeued}"
        )
    rivals = await _live_reruns(worker, job, parts)
    if len(rivals) == 1 and await _is_this_rerun(worker, rivals[0], spec, request, manifest):
        return _already_restarted(job, rivals[0])
    before = Predecessor(manifest, followers=followers)
    if not (request.failed_only or request.cause):
        before = before._replace(jobs_to_stop=parts, stop=partial(_stop, worker, parts, report))
    try:
        submitted = await _resubmit(worker, _from_here(spec, environment), request, before, rivals, report)
    except (Refused, NotConnected) as error:
        if job.state.is_final or job.killed_at == (link.reader.job(job.uid) or job).killed_at:
            raise
        raise Refused(f"{job.ref} was stopped, and its new run was not submitted: {error}") from None
    if (new := submitted.jobs[0]).parent_uid == UNLISTED:
        # More arrays may follow this one, and only the first tells of them all.
        submitted = submitted._replace(jobs=link.reader.jobs_by_uid([new.head_uid or 0]))
    return submitted.result(f"Restarted {job.ref} as")


async def _spec_for(
    worker: Worker, job: Job, newest: Job, parts: Sequence[Job], request: Restart
) -> tuple[JobSpec | None, Refused | None]:
    """The new run's spec, or else why there is none."""
    try:
        recorded = worker.link.reader.spec(newest) or await recall_to_restart(worker, job)
    except Refused as error:
        return None, error
    return _again(worker, recorded, job, parts, request), None


def _is_dag(worker: Worker, job: Job) -> bool:
    return bool(job.instance) and has_manager(worker.link.reader, job.parent_uid or job.uid)


def _for_a_dag(job: Job, request: Restart) -> Restart:
    """DAGMan's rescue file decides which nodes run again."""
    if request.cause or request.filters:
        raise Refused(
            f"{job.ref} belongs to a DAG, so you can't pick its nodes with --cause or --filter. "
            "A restart runs all the nodes that have not succeeded."
        )
    if request.failed_only and job.state is not State.FAILED:
        raise Refused(f"{job.ref} has not failed.")
    return replace(request, failed_only=False)


async def _nothing_to_restart(worker: Worker, job: Job, request: Restart) -> ActionResult:
    """The same restart may be asked for twice, as after a lost reply."""
    reader = worker.link.reader
    retries = [each for each in reader.parts(job) if each.parent_uid is None and not each.state.is_final]
    if retries and not (request.cause or request.filters) and (spec := reader.spec(retry := retries[-1])):
        if await _is_this_rerun(worker, retry, spec, request, manifest_of(reader, retry.tag)):
            return _already_restarted(job, retry)
        raise Refused(f"{retry.ref} is running the failed tasks of {job.ref} again; restart that one instead.")
    raise Refused(choosing.why_none(job, request))


def _already_restarted(job: Job, rerun: Job) -> ActionResult:
    note = f"{job.ref} has already been restarted as {rerun.ref}, which {rerun.state.predicate}."
    return ActionResult(rerun.ref, DONE, note, (note,))


def _from_here(spec: JobSpec, environment: Mapping[str, str]) -> JobSpec:
    return replace(with_secrets(spec, environment), environment=dict(environment) if "PATH" in environment else None)


async def _differs(worker: Worker, job: Job, spec: JobSpec | None, request: Restart, manifest: Manifest | None) -> bool:
    """Whether the new run is to be other than the one that the scheduler has."""
    if given(request.change) or request.fresh or dependencies.has_new_predecessor(worker.link.reader, job):
        return True
    if spec is None or request.same_code or not (spec.sends_files or spec.source or spec.remote_file):
        return False
    _, has_changed = await rerun.with_current_code(worker.link, spec, manifest, planning.new_tag())
    return has_changed


async def _live_reruns(worker: Worker, job: Job, parts: Sequence[Job]) -> list[Job]:
    """The jobs and arrays that are running some of these parts again already."""
    reader, task_ids = worker.link.reader, {part.task_id for part in parts}
    runs = [run for run in dependencies.latest_runs(reader, job) if run.tasks or run.task_id in task_ids]
    uids = {dependencies.whole_uid(run) for run in runs if not run.state.is_final} - {dependencies.whole_uid(job)}
    current = await as_it_is_now(worker, await worker.link.tracker.stored(uids)) if uids else []
    return [each for each in current if not (each.state.is_final or each.head_uid == (job.parent_uid or job.uid))]


async def _is_this_rerun(
    worker: Worker, rerun: Job, spec: JobSpec, request: Restart, manifest: Manifest | None
) -> bool:
    """Whether the same restart is being asked for twice, as after a lost reply."""
    reader = worker.link.reader
    its_spec, its_manifest = reader.spec(rerun), manifest_of(reader, rerun.tag)
    if (
        its_spec is None
        or its_spec.array != spec.array
        or await _differs(worker, rerun, its_spec, request, its_manifest)
    ):
        return False
    same_files = (manifest and manifest.files) == (its_manifest and its_manifest.files)
    return not request.same_code or (same_files and (its_spec.script, its_spec.native) == (spec.script, spec.native))


async def _resubmit(
    worker: Worker, spec: JobSpec, request: Restart, before: Predecessor, rivals: Sequence[Job], report: Report
) -> Submitted:
    link, tag, spec = worker.link, planning.new_tag(), await fitted(worker, spec)

    async def attempt(spec: JobSpec, restless: Collection[Path]) -> Submitted:
        if not request.same_code:
            prepared, _ = await rerun.with_current_code(link, spec, before.manifest, tag, restless)
            return await launch(worker, prepared, report, before)
        with tempfile.TemporaryDirectory(prefix="spool-", dir=link.reader.paths.state) as spool:
            prepared = await rerun.with_same_code(link, spec, before.manifest, tag, Path(spool), report)
            return await launch(worker, prepared, report, before)

    try:
        for rival in rivals:
            if before.manifest and Path(rival.workdir or "").is_relative_to(before.manifest.folder):
                raise FolderInUse(f"{rival.ref} is running it again in the same folder; restart that one instead.")
        return await despite_edits(partial(attempt, spec))
    except (FolderInUse, Conflict) as obstacle:
        is_in_use = isinstance(obstacle, FolderInUse)
        if not (before.manifest and before.manifest.is_own_folder and (is_in_use or request.same_code)):
            raise
    new, notes = await despite_edits(partial(attempt, replace(spec, workdir=None)))
    why = "is in use by a job that has not ended" if is_in_use else "has newer versions of the job's files"
    return Submitted(new, (*notes, f"It runs in a new folder, because the old one {why}."))


def _again(worker: Worker, spec: JobSpec, job: Job, parts: Sequence[Job], request: Restart) -> JobSpec:
    reader, newest = worker.link.reader, max(parts, key=lambda part: part.array_uid or 0)
    head = reader.job(job.parent_uid or job.uid) or job
    # A later attempt has only some of the sweep, and of the retries.
    first = reader.spec(next(iter(earlier_attempts(reader, head)), head)) or spec
    spec = replace(spec, sweep=first.sweep, retries=first.retries, part_of=None, is_unlisted=False)
    spec = replace(spec, throttle=spec.whole_throttle or spec.throttle, whole_throttle=None)
    if newest.parent_id and not _is_dag(worker, job):
        spec = with_only(spec, parts)
    if newest.parent_id and spec.array:
        others = [reader.spec(part) for part in {part.array_uid: part for part in parts}.values()]
        sizes: dict[str, Any] = {
            key: max((getattr(each, key) or 0 for each in others if each), default=0) or getattr(spec, key)
            for key in ("memory", "time")
        }
        spec = replace(spec, **sizes, part_of=head.uid, is_unlisted=bool(spec.pack or spec.retries))
    spec = in_same_folder(worker.link, spec, newest)
    # Some schedulers show a wait for another job as a hold, and give no reason for it.
    is_held = all(part.state is State.HELD for part in parts) and bool(spec.hold or job.reason or not spec.after)
    stays_held = is_held and not job.started_at and "hold" in worker.link.profile.submit_keys
    # A job that started had all that it needed, even from jobs that have since left the history.
    after = tuple(dependencies.predecessors(worker.link.reader, job)) if job.started_at else spec.after
    spec = replace(spec, hold=stays_held, after=after, restart_of=dependencies.whole_uid(job))
    unset = unset_for_another_run(spec)
    return resized(replace(spec, overwrite=request.overwrite, fresh=request.fresh, unset=unset), request.change)


async def _requeue(worker: Worker, parts: Sequence[Job]) -> str | None:
    """Gives the scheduler's refusal, or None once the jobs are seen to have started over."""
    backend: Requeues = await worker.link.require(Ability.REQUEUE, Requeues)
    before = {part.uid: part for part in parts}

    def started_over(job: Job) -> bool:
        old = before[job.uid]
        is_new_run = job.state.is_waiting or job.started_at != old.started_at or job.tasks != old.tasks
        return is_new_run or (job.restarts or 0) > (old.restarts or 0)

    await require_same(worker, parts)
    if refusals := await backend.requeue(parts):
        return next(iter(refusals.values()))
    seen = await read_back(worker, parts, started_over, (*PAUSES, 10, 10))
    if len(seen) < len(parts) or not all(map(started_over, seen.values())):
        raise OutcomeUnknown(f"The scheduler was asked to requeue {parts[0].ref}, and doesn't show it yet.")
    return None


async def _stop(worker: Worker, jobs: Sequence[Job], report: Report) -> None:
    """Two runs must never share a folder, so the old one has to be out of the queue first."""
    kill, reader = ACTIONS["kill"], worker.link.reader
    if queued := [job for job in jobs if kill.applies_to(job)]:
        results = await act(worker, kill, queued, report)
        for job in await worker.link.tracker.stored(results):
            if kill.applies_to(job) and results[job.uid].status != NOT_KNOWN:
                raise Refused(f"{job.ref} could not be stopped, so it was not restarted: {results[job.uid].message}")

    def has_left(each: Job) -> bool:
        return all(part.left_at for part in reader.tasks_or_itself(each))

    staying = [job for job in reader.jobs_by_uid([job.uid for job in jobs]) if not has_left(job)]
    seen = await read_back(worker, staying, has_left, _PAUSES_FOR_AN_END)
    for job in staying:
        if not has_left(seen.get(job.uid, job)):
            raise OutcomeUnknown(f"{job.ref} was asked to stop and is still in the queue; restart it once it has left.")
