"""Acting on a job that the scheduler has as several, and making the spec of a further part."""

import asyncio
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace

from qdeck_backends.interface.defaults import directed_by
from qdeck_daemon.actions.folders import lock_of
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_store.db.manifests import manifest_of
from qdeck_store.db.parts import arrays_with_tasks_in, has_parts, has_unanswered_part, owed_in, tasks_in_pack
from qdeck_store.db.reader import Reader
from qdeck_store.errors import OutcomeUnknown, Refused
from qdeck_store.jobfile.task_ranges import format_tasks
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec, literal_path
from qdeck_store.states import State

_STATES_AFTER = {"hold": (State.PENDING, State.HELD), "release": (State.HELD, State.PENDING)}


def lock_of_parts(job: Job) -> asyncio.Lock:
    """Held while a part of this job, or of this task's array, is submitted."""
    return lock_of(job.cluster, f"the parts of {job.parent_uid or job.uid}")


def require_answered(reader: Reader, job: Job) -> None:
    if has_unanswered_part(reader, job.parent_uid or job.uid):
        raise OutcomeUnknown(f"A submit for {job.ref} has had no reply yet. Try again once qdeck has found it.")


def targets_of(reader: Reader, job: Job, states: Collection[State]) -> list[Job]:
    """What to name to the scheduler, to reach whatever of this job is in one of these states."""
    if job.is_stand_in:
        return reader.jobs_by_uid([job.pack_uid] if job.pack_uid else [])
    if job.tasks and (has_parts(reader, job) or owed_in(reader, [job])):
        return arrays_with_tasks_in(reader, job, states)
    return [job]


def whole_targets(reader: Reader, job: Job, states: Collection[State]) -> list[Job]:
    """Like `targets_of`, for a change that only the scheduler can make, and that must reach no other job."""
    if job.task_count or job.is_unread:
        raise Refused(f"{job.ref} is several tasks; name one of them, or all of {job.parent_ref}.")
    if job.is_stand_in:
        what = "runs in a pack with others" if job.pack_uid else "has not been submitted yet"
        raise Refused(f"{job.ref} {what}, so it can't be changed on its own.")
    return targets_of(reader, job, states) or [job]


def split_packs(reader: Reader, jobs: Sequence[Job]) -> dict[int, str]:
    """By uid, a refusal for each task that shares its pack with one that is not among these."""
    wholes = {job.uid for job in jobs if job.tasks}
    packed = [job for job in jobs if job.pack_uid and job.parent_uid not in wholes]
    named = Counter(job.pack_uid or 0 for job in packed)
    mates = {uid: all_of_it for uid in named if len(all_of_it := tasks_in_pack(reader, uid)) > named[uid]}
    return {
        job.uid: f"It runs in a pack with others; name all of {tasks[0].ref} to {tasks[-1].ref}, or the array."
        for job in packed
        if (tasks := mates.get(job.pack_uid or 0))
    }


async def act_on_owed(link: ClusterLink, verb: str, jobs: Sequence[Job]) -> None:
    """Kill, hold or release whatever of these the daemon has still to submit."""
    if not (owed := owed_in(link.reader, jobs)):
        return
    async with AsyncExitStack() as held:
        for _, job in sorted({job.parent_uid or job.uid: job for job in owed}.items()):
            await held.enter_async_context(lock_of_parts(job))
            require_answered(link.reader, job)
        owed = owed_in(link.reader, jobs)
        async with link.writer.transaction() as db, link.tracker.joining(db) as joining:
            if verb == "kill":
                joining.close(owed, State.CANCELLED, None)
            elif verb in _STATES_AFTER:
                before, after = _STATES_AFTER[verb]
                joining.set_state([job for job in owed if job.state is before], after)


def with_only(spec: JobSpec, tasks: Sequence[Job], array: str | None = None) -> JobSpec:
    """The spec of these tasks alone. `array` has the scheduler's numbers for them, where those differ."""
    labels = [task.task_label for task in tasks if task.task_label is not None]
    # Some schedulers give even a plain job a task.
    if not (labels and (spec.array or spec.native)):
        return spec
    if not all(map(str.isdecimal, labels)):
        raise Refused(
            f"The tasks of {tasks[0].cluster}:{tasks[0].parent_id} are not numbered, "
            "so qdeck can't run only some of them again."
        )
    numbers = list(map(int, labels))
    whole = spec.whole_array or (format_tasks(spec.sweep.numbers) if spec.sweep else spec.array)
    return replace(
        spec, array=array or format_tasks(numbers), whole_array=whole, sweep=spec.sweep and spec.sweep.only(numbers)
    )


def unset_for_another_run(spec: JobSpec) -> tuple[str, ...]:
    """A hold, a wait, and leave to overwrite or to start afresh are for one run, so no default may bring them back."""
    return tuple(dict.fromkeys([*spec.unset, "hold", "after", "overwrite", "fresh"]))


def in_same_folder(link: ClusterLink, spec: JobSpec, job: Job) -> JobSpec:
    """That folder holds its checkpoints, and the other tasks' results."""
    manifest = manifest_of(link.reader, job.tag)
    if spec.array and not spec.whole_array:
        spec = replace(spec, whole_array=directed_by(link.backend, spec).get("array", "").partition("%")[0] or None)
    if manifest and manifest.is_own_folder and manifest.is_removed:
        return replace(spec, workdir=None)
    if spec.workdir is None and "workdir" in link.profile.submit_keys:
        folder = manifest.folder if manifest else job.workdir
        return replace(spec, workdir=folder and literal_path(folder))
    return spec
