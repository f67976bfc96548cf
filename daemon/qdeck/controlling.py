"""Killing, holding, releasing, clearing, restarting and resizing jobs."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from qdeck import offers
from qdeck.freshness import require_whole_lists, to_list
from qdeck.job_words import task_counts
from qdeck.selection import Part, jobs_of, read_parts
from qdeck.session import Session
from qdeck.task_ranges import set_apart_in_filter, singly
from qdeck_daemon.rpc.client import OnProgress
from qdeck_daemon.rpc.messages import Act, Look, ResizeJob, RestartJobs
from qdeck_store.actions import ACTIONS
from qdeck_store.answers import ActionResult
from qdeck_store.db.job_filters import can_stop_matching, matching
from qdeck_store.errors import OutcomeUnknown, QdeckError, Refused, UsageError
from qdeck_store.forms import Field, Kind, parse_values
from qdeck_store.insight.pipelines import downstream
from qdeck_store.jobfile.building import RESIZE_FIELDS
from qdeck_store.ranges import TaskRow, count_tasks, refuse_too_many_rows
from qdeck_store.records import Job
from qdeck_store.spec import Resize, Restart, given
from qdeck_store.states import Cause, State
from qdeck_store.text.safe import printable

_MOST_NAMED = 10


def act(
    session: Session, verb: str, jobs: Sequence[Job], progress: OnProgress | None = None, filters: Sequence[str] = ()
) -> list[ActionResult]:
    """A result for each job, in order. Jobs that have stopped matching `filters` are spared."""
    if any(job.state in ACTIONS[verb].asks_in for job in jobs):
        session.confirm(_question(verb, jobs))
    return session.client.call(_request(verb, jobs, filters), progress=progress)


def _request(verb: str, jobs: Sequence[Job], filters: Sequence[str]) -> Act:
    ranges = {job.uid: TaskRow(job.id, job.task_id, job.task_count) for job in jobs if job.task_count}
    return Act(verb, [job.uid for job in jobs], tuple(filters) if can_stop_matching(filters) else (), ranges)


def act_on_matches(
    session: Session, verb: str, job_filter: str, cluster: str | None, progress: OnProgress | None = None
) -> list[ActionResult]:
    """Act on the user's own jobs and tasks that match a filter, and that the action applies to. It always asks."""
    from qdeck_store.db.datasets import search_jobs

    _refuse_unfinished(job_filter)
    clusters, action = to_list(session, cluster), ACTIONS[verb]
    require_whole_lists(session, cluster)
    set_apart_in_filter(session, job_filter)
    rows = search_jobs(session.reader, f"state:{','.join(action.states)} {job_filter}", cluster=cluster, unfold=False)
    users = {name: each.profile.user for name, each in clusters.items() if not each.read_only}
    own = [row.uid for row in rows if row.cluster in users and (row.tag or users[row.cluster] in (None, row.user))]
    jobs = [job for job in jobs_of(read_parts(session.reader, {(job_filter,): own})) if action.applies_to(job)]
    if not jobs:
        raise Refused(f"The filter matches no job of yours that is in a state to {verb}.")
    session.confirm(_question(verb, jobs))
    return session.client.call(_request(verb, jobs, [job_filter]), progress=progress)


def restart(
    session: Session, jobs: Sequence[Job], how: Restart, progress: OnProgress | None = None
) -> list[ActionResult]:
    """Each result has the REF to follow. Tasks of one array go together, and share theirs."""
    if how.cause is not None:
        how = replace(how, cause=Field("cause", Kind.CHOICE, choices=tuple(Cause)).parse(how.cause.replace("_", "-")))
    set_apart_in_filter(session, " ".join(how.filters))
    stopped = [] if how.failed_only or how.cause else list(jobs)
    if how.filters and stopped:
        stopped = matching(session.reader, [job.uid for job in jobs], how.filters)
    if how.downstream:
        later = {each.uid: each for job in jobs for each in downstream(session.reader, job)}
        stopped += [each for each in later.values() if each.started_at and each not in stopped]
    if not all(job.state.is_final for job in stopped):
        session.confirm(_question("restart", stopped))
    return _restart(session, jobs, how, progress)


def _restart(session: Session, jobs: Sequence[Job], how: Restart, progress: OnProgress | None) -> list[ActionResult]:
    refuse_too_many_rows(jobs)
    rows = [singly(session, job) for job in jobs]
    uids = [row.uid for own in rows for row in own]
    results = session.client.call(RestartJobs(uids, how, dict(os.environ)), progress=progress)
    # The tasks of a range go together, and the last one's result has any notes.
    ends = accumulate(map(len, rows))
    return [*(results[end - 1] for end in ends), *results[len(uids) :]]


def parse_sizes(written: Mapping[str, object]) -> Resize:
    return Resize(**parse_values(RESIZE_FIELDS, written))


def _refuse_unfinished(job_filter: str) -> None:
    from qdeck_store.db.filters import refuse_unfinished
    from qdeck_store.db.job_filters import JOB_MATCHERS

    refuse_unfinished(job_filter, JOB_MATCHERS)


def parse_restart(
    sizes: Mapping[str, object], *, failed: bool, cause: str | None, job_filter: str | None, **choices: bool
) -> Restart:
    """`choices` are the other flags of a Restart."""
    if job_filter is not None:
        _refuse_unfinished(job_filter)
    filters = () if job_filter is None else (job_filter,)
    return Restart(parse_sizes(sizes), failed, cause, filters, **choices)


def parse_change(written: Mapping[str, object]) -> Resize:
    if not given(change := parse_sizes(written)):
        raise UsageError("Say what to change: --slots, --nodes, --memory or --time.")
    return change


class Resized(NamedTuple):
    # It has the REF to follow.
    result: ActionResult
    was_restarted: bool


def resize(session: Session, job: Job, change: Resize) -> Resized:
    sizes, spec = given(change).keys(), session.reader.spec(job)
    if offers.is_live_shards(job, spec) and not sizes.isdisjoint(offers.SHARD_SHAPE):
        session.confirm(f"Shards can't be added or removed in place. Restart {job.ref} at the new size?")
        (result,) = _restart(session, [job], Restart(change), None)
        return Resized(result, was_restarted=True)
    if job.state is State.RUNNING and sizes <= set(offers.sizes_in_place(session.cluster(job.cluster), job, spec)):
        session.confirm(_question("resize", [job]))
    message = session.client.call(ResizeJob(job.uid, change))
    return Resized(ActionResult(job.ref, 0, message), was_restarted=False)


def apply_to_parts(
    session: Session, verb: str, parts: Sequence[Part], progress: OnProgress | None = None
) -> list[ActionResult]:
    """Act on, or restart, exactly the jobs and tasks that matched a filter and still do."""
    if verb == "restart":
        return _restart_parts(session, parts, progress)
    by_filters: dict[tuple[str, ...], list[Job]] = defaultdict(list)
    for part in parts:
        by_filters[part.filters] += part.jobs
    return [result for filters, jobs in by_filters.items() for result in act(session, verb, jobs, progress, filters)]


def _restart_parts(session: Session, parts: Sequence[Part], progress: OnProgress | None) -> list[ActionResult]:
    """An array is named where that means the same tasks, and otherwise each task is."""
    results: list[ActionResult] = []
    by_choice: dict[Restart, list[Job]] = defaultdict(list)
    for part in parts:
        is_one_piece = part.is_every_task or part.is_every_failed_task
        for piece in [part] if is_one_piece else [Part(job, [job], part.filters) for job in part.jobs]:
            try:
                _check_still_matching(session, piece)
                by_choice[Restart(failed_only=not piece.is_every_task)].append(piece.row)
            except QdeckError as error:
                results.append(ActionResult(piece.row.ref, error.exit_status, str(error)))
    # Sent together, so that a job that follows another is restarted after it.
    for how, jobs in by_choice.items():
        results += restart(session, jobs, how, progress)
    return results


def _check_still_matching(session: Session, piece: Part) -> None:
    if not can_stop_matching(piece.filters):
        return
    if not all(job.state.is_final for job in piece.jobs):
        session.client.call(Look(piece.row.uid))
    if len(matching(session.reader, [job.uid for job in piece.jobs], piece.filters)) < len(piece.jobs):
        raise Refused("It has changed, and no longer matches the filter.")


def worst_status(results: Sequence[ActionResult]) -> int:
    """A certain failure outranks an unknown outcome."""
    return min((result.status for result in results if result.status), default=0)


def failure_lines(results: Sequence[ActionResult]) -> list[str]:
    return [
        each.message if each.ref in each.message else f"{each.ref}: {each.message}" for each in results if each.status
    ]


def raise_failures(results: Sequence[ActionResult]) -> None:
    if status := worst_status(results):
        kind = OutcomeUnknown if status == OutcomeUnknown.exit_status else Refused
        raise kind("\n".join(failure_lines(results)))


def _question(verb: str, jobs: Sequence[Job]) -> str:
    named = [
        f"{job.ref} ({printable(job.name or 'no name')}; {task_counts(job) or job.state})" for job in jobs[:_MOST_NAMED]
    ]
    if len(jobs) == 1:
        return f"{verb.capitalize()} {named[0]}?"
    if len(jobs) > _MOST_NAMED:
        named.append(f"and {len(jobs) - _MOST_NAMED:,} more")
    listing = "".join(f"  {line}\n" for line in named)
    return f"{listing}{verb.capitalize()} these {count_tasks(jobs):,} jobs?"
