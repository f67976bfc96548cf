"""Acting on many jobs in one command. These commands complain on stdout, and their exit status means little."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from qdeck_backends.batch.actions import Action, run_actions
from qdeck_backends.gridengine.commands import query
from qdeck_backends.gridengine.ids import split_id
from qdeck_backends.gridengine.site import Site
from qdeck_backends.interface import Refusals
from qdeck_backends.transport.base import CommandFailed, Result, Transport, batches
from qdeck_store.jobfile.task_ranges import format_run, tidied
from qdeck_store.ranges import IdSet, Tasks, tasks_in
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text.safe import decode, one_line

BATCH = 2000
CLEAR = ("qmod", "-cj")

_DONE = re.compile(r"has deleted|has registered|already in deletion|^modified |cleared error|^Pushed resched")
_SUBJECT = re.compile(
    r'(?:\b[Jj]ob|tasks?) "?(?P<job>\d+)"?(?:(?:\.|\s+tasks? "?)(?P<first>\d+)(?:-(?P<last>\d+)(?::(?P<step>\d+))?)?)?'
)
_TASKS_FIRST = re.compile(r"tasks (\S+) of job (\d+)")


def build(words: Sequence[str], jobs: Sequence[Job]) -> list[Action]:
    return [
        Action(query(*words, *arguments(ids)), partial(read_reply, words[0], ids=ids))
        for ids in batches((job.id for job in jobs), BATCH)
    ]


async def requeue(transport: Transport, site: Site, jobs: Sequence[Job]) -> Refusals:
    refusals = {job.id: words for job in jobs if (words := _why_no_requeue(job, site))}
    running = [job for job in jobs if job.id not in refusals]
    # Most queues don't let their jobs be rerun, but a job may say otherwise for itself.
    wholes = [Job(split_id(job.id)[0], State.RUNNING) for job in running]
    # A site with a verifier may forbid that, and then qmod refuses the job.
    with suppress(CommandFailed):
        await run_actions(transport, build(("qalter", "-r", "y"), wholes))
    return refusals | await run_actions(transport, build(("qmod", "-rj"), running))


def _why_no_requeue(job: Job, site: Site) -> str | None:
    if job.state.is_waiting:
        return "It has not started."
    if job.state.is_final:
        return "It has left the queue."
    # `extra` is its PE. 8.1.9 leaves a requeued job in Rt for good if it had `qrsh -inherit` processes.
    may_inherit = site.parallel_environment(job.extra).tight if job.extra else (job.nodes or 1) > 1
    if may_inherit and not (job.extra and site.parallel_environment(job.extra).rule == "$pe_slots"):
        return "Grid Engine can't reliably requeue a job that starts processes on other nodes."
    return None


def arguments(ids: Sequence[str]) -> list[str]:
    """Ids, with an array's tasks as ranges."""
    words = []
    for number, own in _by_number(ids).items():
        runs = [] if number in own else tidied(tasks.numbers for tasks in map(tasks_in, own) if tasks)
        words += [f"{number}.{format_run(run)}" for run in runs] or [number]
    return words


def _by_number(ids: Sequence[str]) -> dict[str, set[str]]:
    grouped = defaultdict(set)
    for job_id in ids:
        grouped[split_id(job_id)[0]].add(job_id)
    return grouped


def read_reply(program: str, result: Result, ids: Sequence[str]) -> Refusals:
    """The jobs that drew a complaint and no word of success. Raises if the reply speaks of no job at all."""
    asked = _by_number(ids)
    ranges = [job_id for job_id in ids if job_id.endswith("]")]
    done: set[str] = set()
    refusals: Refusals = {}
    for line in decode(result.stdout + b"\n" + result.stderr).splitlines():
        meant = _meant(line, asked, ranges)
        if _DONE.search(line):
            done.update(meant)
        else:
            refusals |= dict.fromkeys(meant, one_line(line.removeprefix("denied: ")))
    if result.status != 0 and not done and not refusals:
        raise CommandFailed(program, result)
    return {job_id: words for job_id, words in refusals.items() if job_id not in done}


def _meant(line: str, asked: dict[str, set[str]], ranges: Sequence[str]) -> list[str]:
    match = _SUBJECT.search(_TASKS_FIRST.sub(r"job \2.\1", line))
    if not match or match["job"] not in asked:
        return []
    ids = asked[match["job"]]
    if not match["first"]:
        return list(ids)
    first = int(match["first"])
    tasks = range(first, int(match["last"] or first) + 1, int(match["step"] or 1) or 1)
    named = Tasks(f"{match['job']}.", tasks or range(first, first + 1)).id
    shared = filter(IdSet([named]).meets, ranges if len(tasks) == 1 else ids)
    return [job_id for job_id in (match["job"], named, *shared) if job_id in ids]
