"""Kill, hold, release and requeue, many jobs to a command."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from qdeck_backends.batch.actions import Action, run_actions
from qdeck_backends.interface import Refusals
from qdeck_backends.slurm import ids
from qdeck_backends.slurm.commands import Tools, slurm
from qdeck_backends.slurm.jobs import look, look_closely
from qdeck_backends.slurm.merged_tasks import told_apart
from qdeck_backends.transport.base import CommandFailed, Result, batches
from qdeck_store.errors import BadReply, Unreachable
from qdeck_store.ranges import IdSet, count_tasks
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text.safe import decode, one_line

_WORDS_IN_A_COMMAND = 500
# scancel reads a range as a list of hosts, and refuses a longer one.
_LONGEST_RUN_TO_CANCEL = 65_536
# To hold or release some of the tasks that wait together, the controller gives each a record, and answers nobody
# meanwhile. On 22.05 with accounting, that took a sixth of a second for each.
_MOST_SPLIT_OFF = 100
_PAUSES_AFTER_REQUEUE = (0.3, 1, 2, 4, 8)

_ID = r"(?P<id>\d+(?:\+\d+|_\[?[\d,:%-]+\]?)?)"
_COMPLAINTS = (
    re.compile(rf"scancel: error: Kill job error on job id {_ID}: (?P<why>.+)"),
    re.compile(rf"{_ID}: (?P<why>.+)"),
    re.compile(rf"(?P<why>.+) for job {_ID}"),
)
NO_ANSWER = re.compile(
    r"Socket timed out|Unable to contact slurm controller|Zero Bytes were|Communication \w+ failure"
    r"|Connection (?:reset|refused|timed out)|Unexpected message received|Transport endpoint|backup in standby"
)
_ALREADY_OVER = re.compile(r"already (?:finished|completing)|no longer pending")


class Pace(NamedTuple):
    """How long a command may take, in seconds, where the site slows it down."""

    timeout: float
    for_each_job: float


def got_no_answer(result: Result) -> bool:
    """Whether the controller was not heard from, so that a request may have taken effect or not."""
    return bool(NO_ANSWER.search(decode(result.stderr)))


async def update(tools: Tools, job_ids: str, *settings: str) -> Result:
    """One `scontrol update`. Raises Unreachable if the controller was not heard from."""
    result = await tools.run(slurm("scontrol", "update", f"JobId={job_ids}", *settings))
    if got_no_answer(result):
        raise CommandFailed("scontrol", result)
    return result


def build(tools: Tools, words: Sequence[str], jobs: Sequence[Job], pace: Pace | None = None) -> list[Action]:
    job_ids = [job.id for job in jobs]
    named = ids.compress(job_ids, _LONGEST_RUN_TO_CANCEL) if words[0] == "scancel" else ids.compress(job_ids)
    groups = batches(named, _WORDS_IN_A_COMMAND)
    built = []
    for group in groups:
        timeout = pace.timeout + pace.for_each_job * len(group) if pace else None
        command = replace(slurm(*words, *group), timeout=timeout)
        built.append(Action(tools.addressed(command), partial(_read_reply, words[0], group, jobs)))
    return built


def _read_reply(program: str, named: Sequence[str], jobs: Sequence[Job], result: Result) -> Refusals:
    if got_no_answer(result):
        raise CommandFailed(program, result)
    complaints = parse_complaints(result)
    if result.status != 0 and not complaints:
        complaints = {each.id: result.complaint for word in named for each in ids.expand(word)}
    return _refusals(jobs, complaints)


def parse_complaints(result: Result) -> Refusals:
    """Slurm's words for each job or task that it names."""
    complaints = {}
    for line in decode(result.stderr + b"\n" + result.stdout).split("\n"):
        if match := next(filter(None, (pattern.fullmatch(line) for pattern in _COMPLAINTS)), None):
            # scontrol leaves the brackets off a range, and shortens a long one with dots.
            with suppress(BadReply):
                for each in ids.expand(re.sub(r"_([^\[]+)$", r"_[\1]", match["id"])):
                    complaints[each.id] = one_line(match["why"])
    return complaints


def _refusals(jobs: Sequence[Job], complaints: Refusals) -> Refusals:
    """A whole array is refused if one of its tasks was, other than for being past the action."""
    for_arrays = {ids.job_number(each): why for each, why in complaints.items() if not _ALREADY_OVER.search(why)}
    refusals = {job.id: why for job in jobs if (why := complaints.get(job.id) or for_arrays.get(job.id))}
    # Slurm may name some of a range's tasks, or name tasks by a range.
    for why in {why for why in complaints.values() if not _ALREADY_OVER.search(why)}:
        named = IdSet(each for each, its_own in complaints.items() if its_own == why)
        refusals |= {job.id: why for job in jobs if job.id not in refusals and named.meets(job.id)}
    return refusals


async def too_many_to_split(tools: Tools, jobs: Sequence[Job]) -> Refusals:
    """A refusal for each range that the controller would have to take apart in order to update it."""
    refusals: Refusals = {}
    array_ids = {job.parent_id or "" for job in jobs if job.task_count}
    if not array_ids:
        return refusals
    reports = await told_apart(tools, await look_closely(tools, sorted(array_ids)), jobs[0].user)
    queued = [report.job for report in reports]
    for array_id in array_ids:
        # A task with a record of its own has a raw id.
        together = [job for job in queued if job.parent_id == array_id and job.state.is_waiting and not job.extra]
        named = [job for job in jobs if job.parent_id == array_id]
        words = (IdSet(each.id for each in ids.expand(word)) for word in ids.compress(job.id for job in named))
        if any(all(word.covers(job.id) for job in together) for word in words):
            continue
        if (count := count_tasks(IdSet(job.id for job in named).within(together))) > _MOST_SPLIT_OFF:
            why = (
                f"Slurm would take {count:,} waiting tasks out of their array one by one, and answer nobody meanwhile."
                f" Name the whole array, or at most {_MOST_SPLIT_OFF} of them."
            )
            refusals |= {job.id: why for job in named if job.task_count}
    return refusals


async def requeue(tools: Tools, jobs: Sequence[Job], pace: Pace | None) -> Refusals:
    refusals = await run_actions(tools.transport, build(tools, ("scontrol", "requeue"), jobs, pace))
    with suppress(Unreachable):
        await _skip_delay(tools, [job.id for job in jobs if job.id not in refusals])
    return refusals


async def _skip_delay(tools: Tools, job_ids: list[str]) -> None:
    """Once a requeued job has stopped, Slurm makes it wait two minutes.

    Not all of that can go: a node fails a job that starts in the second in which its last run was revoked.
    """
    for pause in _PAUSES_AFTER_REQUEUE:
        if not job_ids:
            return
        await asyncio.sleep(pause)
        jobs = await look(tools, job_ids)
        delayed = ids.compress(job.id for job in jobs if job.state is State.PENDING and job.restarts)
        if groups := batches(delayed, _WORDS_IN_A_COMMAND):
            await tools.run_all(
                [slurm("scontrol", "update", f"JobId={','.join(each)}", "StartTime=now+2") for each in groups]
            )
        job_ids = [job.id for job in jobs if job.state is State.FINISHING]
