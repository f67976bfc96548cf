"""Changing a job's size, and saying so only once the scheduler shows it."""

from dataclasses import replace

from qdeck_backends.interface import Resizes
from qdeck_daemon.actions.parts import whole_targets
from qdeck_daemon.actions.read_back import PAUSES, as_it_is_now, read_back
from qdeck_daemon.fleet import Worker
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_store.actions import states_of
from qdeck_store.db.writing import jobs
from qdeck_store.errors import OutcomeUnknown, Refused, UsageError
from qdeck_store.jobfile.building import settle_shape
from qdeck_store.profile import Ability
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec, Parallel, Resize, given
from qdeck_store.states import LIVE, WAITING, State
from qdeck_store.text.units import exact_duration, exact_size, format_size


async def resize(worker: Worker, job: Job, change: Resize) -> str:
    link = worker.link
    if not given(change) or 0 in given(change).values():
        raise UsageError("Give new slots, nodes, memory or time, none of them zero.")
    backend: Resizes = await link.require(Ability.RESIZE, Resizes)
    (job,) = await as_it_is_now(worker, [job])
    spec = link.reader.spec(job)
    _check_possible(link, job, spec, change)
    targets = whole_targets(link.reader, job, WAITING if not WAITING.isdisjoint(states_of(job)) else LIVE)
    for target in targets:
        expected = await backend.resize(target, change)
    seen = await read_back(worker, [job], lambda each: not _differences(_sized(link, each), expected), PAUSES[:4])
    if job.uid not in seen:
        raise OutcomeUnknown(f"The change was sent, but {job.ref} could not be read back.")
    after = _sized(link, seen[job.uid])
    if differences := _differences(after, expected):
        if after.state.is_final or after.state is State.FINISHING:
            raise OutcomeUnknown(f"The change was sent, but {job.ref} ended before it could be read back.")
        raise Refused(f"The scheduler took the request, but {job.ref} still has {_describe(differences)}.")
    started_meanwhile = job.state is State.PENDING and after.started_at is not None
    if started_meanwhile and not link.profile.resize_running:
        # Such a scheduler can show a running job with a request that it didn't get.
        raise OutcomeUnknown(f"{job.ref} started meanwhile, perhaps before the change; see `qdeck show {job.ref}`.")
    for target in {each.uid: each for each in (job, *targets)}.values():
        await _remember(link, target, link.reader.spec(target), change)
    subject = f"The waiting tasks of {job.ref} now have" if job.tasks else f"{job.ref} now has"
    return f"{subject} {_describe(given(expected))}."


def resized(spec: JobSpec, change: Resize) -> JobSpec:
    """The spec with new totals. A change of nodes alone keeps what each node has."""
    values = given(change)
    if change.nodes and spec.nodes:
        for key in ("slots", "memory"):
            if key not in values and (total := getattr(spec, key)):
                values[key] = -(-total // spec.nodes) * change.nodes
    if change.slots and spec.per_node:
        fits = change.slots % spec.per_node == 0 and not change.nodes
        values |= {"nodes": None} if fits else {"per_node": None}
    return settle_shape(replace(spec, **values))


def _check_possible(link: ClusterLink, job: Job, spec: JobSpec | None, change: Resize) -> None:
    if job.state.is_final or job.state is State.FINISHING:
        raise Refused(f"{job.ref} has already left the queue ({job.state}).")
    waits = not WAITING.isdisjoint(states_of(job))
    allowed = link.profile.resize_waiting if waits else link.profile.resize_running
    if spec and spec.parallel is Parallel.SHARDS:
        # Every shard was told the others' hosts.
        allowed = tuple(key for key in allowed if key not in ("slots", "nodes"))
    if refused := [key for key in given(change) if key not in allowed]:
        flags = " ".join(f"--{key} {_exact(key, value)}" for key, value in given(change).items())
        instead = f"; `qdeck restart {job.ref} {flags}` starts it again at that size." if spec else "."
        stage = "waiting" if waits else "running"
        raise Refused(f"{link.profile.title} can't change the {' or '.join(refused)} of this {stage} job{instead}")


async def _remember(link: ClusterLink, job: Job, spec: JobSpec | None, change: Resize) -> None:
    """So that a restart asks for the new size."""
    if spec and not job.parent_id:
        try:
            spec = resized(spec, change)
        except UsageError:
            return
        async with link.writer.transaction() as db:
            await jobs.update_spec(db, job.uid, spec)


def _sized(link: ClusterLink, job: Job) -> Job:
    """The row that a change shows in: for an array, a task that still waits."""
    if not job.tasks:
        return job
    waiting = (task for task in link.reader.tasks(job.uid) if task.state.is_waiting and not task.is_owed)
    return next(waiting, job)


def _differences(job: Job, expected: Resize) -> dict[str, int | None]:
    actual = {"slots": job.slots, "nodes": job.nodes, "memory": job.memory, "time": job.time_limit}
    return {key: actual[key] for key, value in given(expected).items() if actual[key] != value}


def _exact(key: str, value: int) -> str:
    return exact_size(value) if key == "memory" else exact_duration(value) if key == "time" else str(value)


def _describe(values: dict[str, int | None]) -> str:
    def phrase(key: str, value: int | None) -> str:
        if value is None:
            return f"no stated {key}"
        if key == "memory":
            return f"{format_size(value)} of memory"
        if key == "time":
            return f"a time limit of {exact_duration(value)}"
        return f"{value} {key.removesuffix('s') if value == 1 else key}"

    return " and ".join(phrase(key, value) for key, value in values.items())
