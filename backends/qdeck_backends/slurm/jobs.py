"""The queue, as squeue lists it."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from functools import lru_cache
from typing import Any

from qdeck_backends.batching import batches
from qdeck_backends.slurm import ids, values
from qdeck_backends.slurm.logs import Owner, log_path
from qdeck_backends.slurm.states import Ending, ending, job_state
from qdeck_backends.slurm.tables import Table
from qdeck_backends.transport.base import Result, Transport
from qdeck_store.errors import BadReply
from qdeck_store.records import Job
from qdeck_store.states import FINAL, WAITING, State
from qdeck_store.text import decode

TAG_PREFIX = "qdeck:"

# Nothing that ticks, such as the time used or the priority, so that most records stay the same between polls.
FIELDS = (
    *("JobArrayID", "JobID", "State", "Reason", "Name", "UserName", "Partition", "NumCPUs", "tres-alloc"),
    *("tres-per-node", "TimeLimit", "SubmitTime", "StartTime", "EndTime", "exit_code", "NodeList", "BatchHost"),
    *("RestartCnt", "Comment", "BatchFlag", "WorkDir", "STDOUT", "STDERR"),
)
_IDS_IN_A_REQUEST = 5000
_NOT_ENDED = Ending()


def listing(*options: str, fields: Sequence[str] = FIELDS, marker: str | None = None, terse: bool = False) -> Table:
    """Jobs that ended lately are listed too, which gives their outcomes without accounting."""
    return Table("squeue", fields, "--all", "--states=all", *options, marker=marker, terse=terse)


async def list_records(transport: Transport, users: str, unclear: list[str]) -> AsyncGenerator[Sequence[bytes], None]:
    """Jobs whose fields can't be told apart are left out. Their ids are added to `unclear`, for a `look`."""
    table = listing(*(() if users == "all" else ["--me"]), terse=True)
    gaps = len(FIELDS) - 1
    async with aclosing(transport.stream(table.command)) as chunks:
        async for chunk in chunks:
            records = table.feed(chunk)
            if b"".join(records).count(0) > gaps * len(records):
                listed_ids = (decode(each.partition(b"\0")[0]) for each in records if each.count(0) > gaps)
                unclear += (job.id for each in listed_ids for job in ids.expand(each))
                records = [each for each in records if each.count(0) <= gaps]
            if records:
                yield records
    table.finish()


async def look(transport: Transport, job_ids: Sequence[str]) -> list[Job]:
    """These jobs now. Whole arrays are asked for, which is one short record for all their waiting tasks."""
    wanted = set(job_ids)
    parents = (each.partition("_")[0].partition("+")[0] for each in job_ids)
    tables = [listing(f"--jobs={','.join(batch)}") for batch in batches(parents, _IDS_IN_A_REQUEST)]
    results = await transport.run_all([table.command for table in tables]) if tables else []
    return [
        job
        for table, result in zip(tables, results, strict=True)
        if not is_forgotten(result)
        for record in table.records(result.output("squeue"))
        for job in parse_record(record)
        if job.id in wanted or job.parent_id in wanted
    ]


def is_forgotten(result: Result) -> bool:
    """Asking for a single job that has left is an error, but no outage."""
    return result.status != 0 and b"Invalid job id specified" in result.stderr


def tag_in(comment: str) -> str | None:
    return comment[len(TAG_PREFIX) :] if comment.startswith(TAG_PREFIX) else None


@lru_cache(maxsize=4096)
def _common(
    user: str, native: str, reason: str, queue: str, cpus: str, totals: str, per_node: str, limit: str
) -> tuple[State, tuple[Any, ...]]:
    """A job's state, and its fields from `user` to `gpus`. Many jobs have the same, and then share the objects."""
    state = job_state(native, reason)
    # NumNodes is only an estimate while a job waits, and in 22.05 a wrong one, so the count comes from the TRES.
    nodes, memory, gpus = values.resources(totals, per_node)
    why = values.text(reason) if state.is_waiting else None
    return state, (user, native, why, queue, values.number(cpus), nodes, memory, values.time_limit(limit), gpus)


def parse_record(record: bytes) -> Iterator[Job]:
    fields = decode(record).split("\0")
    if len(fields) != len(FIELDS):
        raise BadReply(f"squeue gave {len(fields)} fields for a job in place of {len(FIELDS)}.")
    listed_id, raw, native, reason, name, user, queue, cpus, totals, per_node, limit = fields[:11]
    submitted, start, end, exit_text, hosts, batch_host, restarts, comment, is_batch, workdir, out, err = fields[11:]
    state, common = _common(user, native, reason, queue, cpus, totals, per_node, limit)
    is_final = state in FINAL
    # A waiting job's times are forecasts, and one that was cancelled while waiting is given a start.
    started = state not in WAITING and (bool(hosts) or not is_final)
    exit_code, signal, cause = ending(native, exit_text, started) if is_final else _NOT_ENDED
    started_at, ended_at = values.number(start) if started else None, values.number(end) if is_final else None
    facts: Any = (state, name, *common, values.number(submitted), started_at, ended_at, exit_code, signal)
    more = (hosts or None, None, values.number(restarts), cause, None, None, tag_in(comment), workdir)
    owner = Owner(None if "[" in listed_id else raw, name, user, values.text(batch_host))
    # Of a heterogeneous job's parts, only the first runs the script.
    has_logs = is_batch != "0" and values.text(out) and listed_id.partition("+")[2] in ("", "0")
    has_own_stderr = has_logs and err != out and values.text(err)
    for job_id, parent_id, task_id in ids.expand(listed_id):
        stdout = log_path(out, workdir, job_id, owner) if has_logs else None
        stderr = log_path(err, workdir, job_id, owner) if has_own_stderr else stdout
        ordered: Any = (job_id, *facts, parent_id, task_id, *more, stdout, stderr, None, parent_id and owner.raw_id)
        yield Job(*ordered)
