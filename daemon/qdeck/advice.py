"""What the user can do about a job that waits or has failed. A command is only offered where it can help."""

import shlex

from qdeck import offers
from qdeck.job_words import as_flags
from qdeck.refs import with_cluster
from qdeck_store.answers import Explanation
from qdeck_store.db.reader import Reader
from qdeck_store.db.waits import wait_of
from qdeck_store.insight.sizing import more_than_before
from qdeck_store.profile import TargetKind
from qdeck_store.records import Cluster, Job
from qdeck_store.spec import Resize, given
from qdeck_store.states import State
from qdeck_store.text.dependencies import dependencies_in


def for_a_wait(reader: Reader, cluster: Cluster, job: Job, explanation: Explanation) -> str | None:
    spec, keys = reader.spec(job), explanation.smaller.keys()
    purpose = "To let it start" if explanation.impossible else "To let it start sooner"
    flags = as_flags(Resize(**explanation.smaller))
    if explanation.other_queue and "move" in offers.operations(cluster, TargetKind.JOB):
        whole = f"{job.cluster}:{job.parent_id or job.id}"
        return f"{purpose}, move it: `qdeck move {whole} --queue {shlex.quote(explanation.other_queue)}`."
    waiting = job._replace(state=State.PENDING)
    if keys and keys <= set(offers.sizes_in_place(cluster, waiting, spec)):
        return f"{purpose}, ask for less: `qdeck resize {job.ref} {flags}`."
    if keys and keys <= set(offers.sizes_at_restart(cluster, spec)):
        return f"{purpose}, ask for less: `qdeck restart {job.ref} {flags}`."
    if explanation.impossible:
        return f"It will wait for ever. Remove it with `qdeck kill {job.ref}`, and submit it with another request."
    return None


def for_a_failure(reader: Reader, cluster: Cluster, job: Job, task: Job) -> str | None:
    """`task` is the job itself, or a failed task of it."""
    more = more_than_before(task, task.highest_memory, task.elapsed(0) or 0)
    longest = next((pool.time_limit for pool in reader.pools(job.cluster) if pool.name == task.queue), None)
    if more.time and longest and more.time > longest:
        if longest <= (task.time_limit or 0):
            return f"{task.queue} allows no more time, so it needs another queue, or checkpoints."
        more = Resize(time=longest)
    if not given(more) or not given(more).keys() <= set(offers.sizes_at_restart(cluster, reader.spec(job))):
        return None
    failed_only = "--failed " if job.has_many_tasks else ""
    return f"To give it more, use `qdeck restart {failed_only}{job.ref} {as_flags(more)}`."


def failed_dependencies(
    reader: Reader, job: Job, explanation: Explanation | None, stderr: str | None
) -> list[tuple[str, Job | None]]:
    """The REF of each job whose end keeps this one from ever running, and the job if it is stored."""
    ids = (
        (explanation.failed_dependencies if explanation else ())
        or dependencies_in(job.reason)
        or dependencies_in(stderr)
        or (wait.failed if (wait := wait_of(reader, job.tag)) and not wait.is_over else ())
    )
    if ids:
        return [(ref, reader.find(ref)) for ref in (f"{job.cluster}:{each}" for each in ids)]
    spec = reader.spec(job)
    is_stopped = job.state is State.CANCELLED or (explanation is not None and explanation.impossible)
    if not (spec and is_stopped) or job.killed_at:
        return []
    named = (reader.find(with_cluster(ref, job.cluster)) for ref in spec.after)
    # One that ended before this job was submitted had been restarted by then.
    earlier = (each for each in named if each and each.uid < job.uid)
    stopped = (each for each in earlier if each.state in (State.FAILED, State.CANCELLED))
    return [(each.ref, each) for each in stopped if _is_latest_run(reader, each, job)]


def _is_latest_run(reader: Reader, dependency: Job, job: Job) -> bool:
    return all(each.uid > job.uid for each in reader.restarts_of(dependency.parent_uid or dependency.uid))


def _has_run_again(reader: Reader, job: Job) -> bool:
    """An array shows its tasks' new attempts itself, so one that is still a failure needs more of them."""
    restarts = reader.restarts_of(job.parent_uid or job.uid)
    return job.state not in (State.FAILED, State.CANCELLED) or any(not each.head_uid for each in restarts)


def for_dependencies(reader: Reader, job: Job, failed: list[tuple[str, Job | None]]) -> str:
    spec = reader.spec(job)
    if not (spec and spec.after):
        restart = f"Restart that with `qdeck restart {' '.join(ref for ref, _ in failed)}`"
        kill = "" if job.state.is_final else f", remove this job with `qdeck kill {job.ref}`"
        return f"{restart}{kill}, and submit this job again after the new run."
    due = [ref for ref, each in failed if not (each and _has_run_again(reader, each))]
    if not due:
        return f"That has been restarted since, so `qdeck restart {job.ref}` runs this job after the new run."
    if len(failed) == 1 and (array := failed[0][1]) and (array.tasks or {}).get(State.SUCCEEDED):
        command = f"qdeck restart --downstream --filter=-state:succeeded {array.ref}"
        return f"Once the cause is mended, run its other tasks again with `{command}`, and this job will follow."
    # A job that still waits is submitted again together with the one that it follows.
    refs = [*due, job.ref] if job.state.is_final else due
    return f"Once the cause is mended, restart it with `qdeck restart {' '.join(refs)}`, and this job will follow."
