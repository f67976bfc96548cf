"""Asking qacct for all the records of a job or an array, however far back they reach.

qacct reads the whole accounting file unless it is given a part.
"""

import math
import re
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from qdeck_backends.gridengine import outcomes
from qdeck_backends.gridengine.commands import query
from qdeck_backends.gridengine.ids import as_tasks, split_id
from qdeck_backends.gridengine.jobs import ArrayShape
from qdeck_backends.gridengine.outcomes import SKEW
from qdeck_backends.gridengine.runs import RecordedRun, parse_runs
from qdeck_backends.gridengine.site import Site
from qdeck_backends.transport.base import Command, CommandFailed, Transport
from qdeck_backends.transport.sh_files import sh_argv, sh_file
from qdeck_store.errors import BadReply, NoAccounting
from qdeck_store.ranges import IdSet, JobsById
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text.units import MIB

_REACH = re.compile(rb"reach (\d+)( whole)?\n")
# Reading far back takes longer than the cluster's `timeout` allows a listing.
_FAR_BACK, _FAR_BACK_TIMEOUT = 86400, 600

_MOST_READINGS = 4
_UNRECORDED = "Accounting has no outcome for it: it was deleted while it waited, or its record was rotated away."


class Reply(NamedTuple):
    runs: list[RecordedRun]
    # Older records than this were not looked at. None where qacct did the searching.
    reach: float | None = None
    # Whether the file has none older: it began then, or was rotated.
    is_whole_file: bool = False


def command(numbers: Collection[str], since: float, owner: str | None, *, masters_only: bool) -> Command:
    """For these jobs, or without numbers for all of the owner's that ended since then."""
    # Without the plain file only -b bounds the reply, and it goes by the start.
    begin = time.strftime("%Y%m%d%H%M", time.gmtime(max(86400, since - (0 if numbers else 30 * 86400))))
    words = sh_argv(
        sh_file(__package__, "accounting"), str(int(since)), begin, owner or "", "-m" if masters_only else ""
    )
    return query(*words, stdin="".join(f"{number}\n" for number in numbers).encode())


async def read(transport: Transport, request: Command, since: float, timeout: float) -> Reply:
    if transport.clock.now() - since > _FAR_BACK:
        request = replace(request, timeout=max(timeout, _FAR_BACK_TIMEOUT))
    runs: list[RecordedRun] = []
    opening = pending = b""
    try:
        async with aclosing(transport.stream(request)) as chunks:
            async for chunk in chunks:
                opening += chunk[: 64 - len(opening)]
                whole, separator, rest = (pending + chunk).rpartition(b"\n====")
                runs += parse_runs(whole, has_more=True)
                pending = separator + rest
                if len(pending) > MIB:
                    raise BadReply("The reply of qacct was not recognised.")
    except CommandFailed as error:
        if error.result.status == 127:
            raise NoAccounting("qacct is not installed on the login host.") from None
        # A cell has no accounting file until its first job ends.
        if not any(words in error.result.stderr for words in (b"No such file", b"not found", b"no jobs running")):
            raise CommandFailed("qacct", error.result) from None
    runs += parse_runs(pending)
    reach = _REACH.match(opening)
    return Reply(runs, float(reach[1]), bool(reach[2])) if reach else Reply(runs)


class Accounting:
    def __init__(self, transport: Transport, site: Site, owner: str | None, timeout: float) -> None:
        self._transport = transport
        self._site = site
        self._owner = owner
        self._timeout = timeout

    def _check_is_kept(self) -> None:
        if not self._site.keeps_accounting:
            raise NoAccounting("This Grid Engine keeps no accounting (accounting=false in its reporting_params).")

    async def ended_since(self, since: float) -> list[Job]:
        reply = await self._read((), since, masters_only=True)
        jobs = outcomes.finished(reply.runs, self._site, self._transport.clock.now())
        return [job for job in jobs if (job.ended_at or 0) >= int(since)]

    async def runs_of(self, jobs: Sequence[Job], *, masters_only: bool) -> dict[str, list[RecordedRun]]:
        """The records of each of these jobs, tasks and arrays, by its id. A range's are under its tasks' ids."""
        runs, _ = await self._search(jobs, masters_only=masters_only)
        return runs

    async def records(self, numbers: Collection[str], since: float) -> list[RecordedRun]:
        """The records with these job numbers, whichever jobs they belong to."""
        return (await self._read(numbers, max(0, since - SKEW), masters_only=True)).runs

    async def tasks_of(self, arrays: Sequence[Job], shapes: Mapping[str, ArrayShape]) -> tuple[list[Job], list[Job]]:
        """The arrays' finished tasks; and as `ended`, those that an array which is over must have had besides."""
        runs, reply = await self._search(arrays, masters_only=True)
        now = self._transport.clock.now()
        tasks: list[Job] = []
        unrecorded: list[Job] = []
        for array in arrays:
            own = runs[array.id]
            # Once the array is over, no further record is on its way.
            ended = outcomes.finished(own, self._site, math.inf if array.left_at else now)
            tasks += [task for task in ended if task.parent_id]
            if array.left_at and own:
                known = IdSet(task.id for task in ended)
                model = Job(array.id, State.ENDED, name=array.name, user=array.user, reason=_UNRECORDED)
                numbers = _task_numbers(own, shapes.get(array.id), reply)
                unrecorded += known.outside(as_tasks(model, [numbers] if numbers else []))
        return tasks, unrecorded

    async def _search(self, jobs: Sequence[Job], *, masters_only: bool) -> tuple[dict[str, list[RecordedRun]], Reply]:
        """Each record tells when its job was submitted, and so whether there may be older ones."""
        self._check_is_kept()
        runs: dict[str, list[RecordedRun]] = {}
        reply = Reply([])
        if not jobs:
            return runs, reply
        numbers, asked = {split_id(job.id)[0] for job in jobs}, JobsById(jobs)
        since = min((job.started_at or job.submitted_at or 0 for job in jobs), default=0) - SKEW
        for _ in range(_MOST_READINGS):
            reply = await self._read(numbers, max(0, since), masters_only=masters_only)
            recorded = defaultdict(list)
            for run in reply.runs:
                for job_id in {run.id, split_id(run.id)[0]}:
                    recorded[job_id].append(run)
            found = filter(None, map(asked.get, {*asked.rows, *recorded}))
            runs = {job.id: outcomes.runs_of(job, recorded[job.id]) for job in found}
            born = min((run.submitted_at or math.inf for each in runs.values() for run in each), default=math.inf)
            if reply.is_whole_file or born - SKEW >= min(since, reply.reach or since):
                break
            since = born - SKEW
        return runs, reply

    async def _read(self, numbers: Collection[str], since: float, *, masters_only: bool) -> Reply:
        self._check_is_kept()
        masters_only = masters_only and self._site.has_master_filter
        request = command(numbers, since, self._owner, masters_only=masters_only)
        return await read(self._transport, request, since, self._timeout)


def _task_numbers(runs: Sequence[RecordedRun], shape: ArrayShape | None, reply: Reply) -> range:
    """An array is one evenly spaced range. Where the queue never told which, take the least that fits its records."""
    recorded = sorted({task for run in runs if (task := split_id(run.id)[1])})
    born = min(run.submitted_at or 0 for run in runs)
    if shape and (shape.submitted_at or born) >= born - SKEW and all(task in shape.numbers for task in recorded):
        return shape.numbers
    if not recorded:
        return range(0)
    step = math.gcd(*(later - earlier for earlier, later in pairwise(recorded))) or 1
    first = recorded[0]
    if reply.reach and reply.reach > born + SKEW:
        # The file begins after the array did, so its first tasks may be in an older one.
        first = (first - 1) % step + 1
    return range(first, recorded[-1] + 1, step)
