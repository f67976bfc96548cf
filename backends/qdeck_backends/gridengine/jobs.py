"""Listing jobs with `qstat -xml -r`, and asking for what a listing leaves out.

That is the cause of an error, whether `hqw` is a hold or a dependency, and the shape of an array.
"""

import math
import re
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from html import escape
from time import monotonic
from typing import NamedTuple

from cachetools import FIFOCache

from qdeck_backends.gridengine import details, resources, values
from qdeck_backends.gridengine.commands import query
from qdeck_backends.gridengine.explain import error_words
from qdeck_backends.gridengine.ids import as_tasks, read_labels, task_numbers
from qdeck_backends.gridengine.plain_jobs import Note, PlainJobs
from qdeck_backends.gridengine.site import Site, plain_pe_name
from qdeck_backends.gridengine.xmltext import parse, refuse_declarations, unescape
from qdeck_backends.transport.base import Transport
from qdeck_store.bad_records import PARSING_ERRORS, as_unread_tasks, unreadable
from qdeck_store.errors import BadReply, QdeckError
from qdeck_store.records import Job
from qdeck_store.runs import Interruption, Run
from qdeck_store.states import State
from qdeck_store.text.safe import decode
from qdeck_store.text.units import MIB, format_size

MAX_ROW = 4 * MIB
# Added to the record of a job that only its dependencies hold back.
ONLY_DEPENDENT = b"<only_dependent></only_dependent>"
# Added to the record of a job in Eqw that only waits for qdeck to judge its predecessors.
PARKED = b"<parked></parked>"
PARKED_REASON = "waiting for qdeck to confirm that its predecessors succeeded"

_OPEN, _CLOSE = b"<job_list", b"</job_list>"
# What changes while the job does not. All but the priority appear only if ~/.sge_qstat asks for them.
_PRIORITY = re.compile(rb"<JAT_prio>[^<]*</JAT_prio>")
_OTHER_TICKING = re.compile(
    rb"<(JAT_(?:ntix|share)|JB_(?:nurg|urg|nppri|rrcontr|wtcontr|dlcontr)|\w+_usage|[ofs]?tickets)>[^<]*</\1>"
)
_QUEUE = re.compile(rb"<Queue-List>\s*<name>([^<]*)</name>")
_FIELD = re.compile(r'<(\w++)(?: name="([^"<>]*+)")?[^<>]*+>([^<]*+)</\1>')
_REPEATED = (
    "hard_req_queue",
    "predecessor_jobs",
    "ad_predecessor_jobs",
    "predecessor_jobs_req",
    "ad_predecessor_jobs_req",
)
_REASONS = {
    "E": "stuck after an error",
    "d": "being deleted",
    "S": "its queue is suspended",
    "T": "its node is overloaded",
}


MAX_ERRORS_AT_ONCE = 100
MAX_ARRAYS_AT_ONCE = 20
MAX_PLAIN_JOBS_AT_ONCE = 100
REMEMBERED_ARRAYS = 10_000

_TAG_LABEL = b">qdeck.tag."
_NUMBER = re.compile(rb"<JB_job_number>(\d{1,19})<")
_TASKS = re.compile(rb"<tasks>([^<]*)<")
_AWAITED = re.compile(rb"<predecessor_jobs_req>([^<]*)<")
_IN_ERROR = re.compile(rb"<state>\w*E")
_HAS_PREDECESSOR = re.compile(rb"<predecessor_jobs_req>\d+<")
_ON_HOLD = re.compile(rb"<state>hR?qw?<")

# Of the records of qdeck's jobs that are in error and have predecessors, gives those that are only parked.
FindParked = Callable[[Sequence[bytes]], Awaitable[set[bytes]]]


class RecordSplitter:
    """Takes a listing in chunks of any size. What lies between the rows is kept, and checked as XML at the end."""

    def __init__(self) -> None:
        self._pending = b""
        self._frame: list[bytes] = []
        self._queue = b""

    def feed(self, chunk: bytes) -> list[bytes]:
        whole, close, self._pending = (self._pending + chunk).rpartition(_CLOSE)
        if len(self._pending) > MAX_ROW and (_OPEN in self._pending or len(self._pending) > 16 * MAX_ROW):
            raise BadReply(f"qstat sent a row larger than the limit of {format_size(MAX_ROW)}.")
        if not close:
            return []
        refuse_declarations(whole, "qstat")
        whole = _PRIORITY.sub(b"", whole)
        if b"<tickets>" in whole or b"<JB_nurg>" in whole:
            whole = _OTHER_TICKING.sub(b"", whole)
        records = []
        for piece in whole.split(_CLOSE):
            between, opened, row = piece.partition(_OPEN)
            if not opened or _OPEN in row:
                raise BadReply("qstat sent XML whose tags don't match.")
            if between and not between.isspace():
                self._note(between)
            # `-g t` in ~/.sge_qstat adds a row for each further slot.
            if b"<master>SLAVE<" not in row:
                records.append(row + self._queue)
        return records

    def finish(self) -> None:
        """Raise unless the listing was whole."""
        root = parse(b"".join([*self._frame, self._pending]), "qstat", "job_info")
        if root.find("queue_info") is None:
            raise BadReply("The reply of qstat was not recognised.")

    def _note(self, between: bytes) -> None:
        self._frame.append(between)
        # With `-f` in ~/.sge_qstat, a running job names no queue but stands inside it.
        if b"</queue_info>" in between:
            self._queue = b""
        elif names := _QUEUE.findall(between):
            self._queue = b"<queue_name>" + names[-1] + b"</queue_name>"


async def cut(chunks: AsyncIterable[bytes]) -> AsyncGenerator[list[bytes], None]:
    splitter = RecordSplitter()
    async for chunk in chunks:
        if records := splitter.feed(chunk):
            yield records
    splitter.finish()


def parse_record(record: bytes, site: Site) -> list[Job]:
    """The job in a row, or its tasks."""
    try:
        return _parse(record, site)
    except PARSING_ERRORS as error:
        if not (number := number_of(record)):
            raise BadReply(str(error)) from None
        job, tasks = unreadable(number, error), _TASKS.search(record)
        with suppress(BadReply):
            return as_tasks(job, task_numbers(decode(tasks[1])), _indexes_in(record)) if tasks else [job]
        return [as_unread_tasks(job)]


def _indexes_in(record: bytes) -> str | None:
    return read_labels(map(decode, _AWAITED.findall(record)))[1]


def _parse(record: bytes, site: Site) -> list[Job]:
    fields, requests, lists, pe = _fields(record)
    number, letters = fields.get("JB_job_number", ""), fields.get("state")
    if not (number.isascii() and number.isdigit()) or letters is None:
        raise BadReply("qstat listed a job without a number or a state.")
    state, reason = _state(letters)
    reason = fields.get("error") or reason
    if "only_dependent" in fields:
        state, reason = State.PENDING, "waiting for job " + ", ".join(_predecessors(lists)[:5])
    if "parked" in fields:
        state, reason = State.PENDING, PARKED_REASON
    queue, _, host = fields.get("queue_name", "").partition("@")
    wanted = dict.fromkeys(name.partition("@")[0] for name in lists.get("hard_req_queue", ()))
    slots = values.count(fields.get("granted_pe") or fields.get("slots"))
    size = resources.read(requests, slots, pe, site)
    tag, indexes = read_labels(lists.get("predecessor_jobs_req", ()))
    job = Job(
        number,
        state,
        name=fields.get("full_job_name") or fields.get("JB_name"),
        user=fields.get("JB_owner"),
        native_state=letters,
        reason=reason,
        queue=queue or ",".join(wanted) or None,
        slots=slots,
        nodes=size.nodes,
        memory=size.memory,
        time_limit=size.time or (site.queues[queue].time_limit if queue in site.queues else None),
        gpus=size.gpus,
        submitted_at=values.date(fields.get("JB_submission_time") or fields.get("JAT_submission_time")),
        started_at=None if state.is_waiting else values.date(fields.get("JAT_start_time")),
        hosts=host or None,
        # R marks a requeued job, with no count. One task's requeue renews the time of submission of all the others.
        restarts=None if "R" in letters or "E" in letters or (state.is_waiting and "tasks" in fields) else 0,
        tag=tag,
        extra=pe,
        after=_ever_awaited(lists) if lists else None,
        # A listing tells only that it was requeued, not when or how often.
        earlier_runs=(Run(interruption=Interruption.REQUEUED),) if "R" in letters else None,
    )
    if tasks := fields.get("tasks"):
        return as_tasks(job, task_numbers(tasks), indexes)
    return [job]


def _fields(record: bytes) -> tuple[dict[str, str], dict[str, str], dict[str, list[str]], str | None]:
    fields: dict[str, str] = {}
    requests: dict[str, str] = {}
    lists: dict[str, list[str]] = {}
    pe = None
    for tag, name, text in _FIELD.findall(decode(record)):
        if ";" in text:
            text = unescape(text)
        if tag == "hard_request":
            requests[name] = text
        elif tag in _REPEATED:
            lists.setdefault(tag, []).append(text)
        else:
            fields[tag] = text
            if name and tag.endswith("_pe"):
                pe = plain_pe_name(name)
    return fields, requests, lists, pe


def _predecessors(lists: dict[str, list[str]]) -> list[str]:
    return lists.get("predecessor_jobs", []) + lists.get("ad_predecessor_jobs", [])


def _ever_awaited(lists: dict[str, list[str]]) -> tuple[str, ...] | None:
    """A number stays among the requests once it is met. A name has its jobs' numbers only while they are queued."""
    requested = lists.get("predecessor_jobs_req", []) + lists.get("ad_predecessor_jobs_req", [])
    return tuple(dict.fromkeys([*filter(str.isdecimal, requested), *_predecessors(lists)])) or None


def _state(letters: str) -> tuple[State, str | None]:
    reason = next((_REASONS[letter] for letter in letters if letter in _REASONS), None)
    for state, marks in (
        # It may take a minute to save its files after the warning, as on Slurm while it is completing.
        (State.FINISHING, "d"),
        (State.ERROR, "E"),
        (State.SUSPENDED, "sSTNP"),
        # A hold does nothing to a job that already runs.
        (State.RUNNING, "rt"),
        (State.HELD, "h"),
        (State.PENDING, "qw"),
    ):
        if any(mark in letters for mark in marks):
            return state, reason
    return State.UNKNOWN, reason


class Row(NamedTuple):
    """What tells one row of a listing from another."""

    number: bytes
    tasks: bytes
    is_in_error: bool


class ArrayShape(NamedTuple):
    """What only the queue tells of an array, and a listing leaves out."""

    numbers: range
    submitted_at: float | None


class Lister:
    def __init__(
        self, transport: Transport, poll: float, plain_jobs: PlainJobs, find_parked: FindParked | None = None
    ) -> None:
        self._plain_jobs = plain_jobs
        # For each of the user's plain jobs that has been asked about: whether it had started by then.
        self._asked_plain: dict[str, bool] = {}
        self._find_parked = find_parked
        self._transport = transport
        self._poll = poll
        # What to add to the record of each unclear row.
        self._notes: dict[Row, bytes] = {}
        # By number, for the arrays that qdeck didn't submit.
        self.arrays: FIFOCache[str, ArrayShape] = FIFOCache(REMEMBERED_ARRAYS)
        self._asked_arrays: set[str] = set()
        self._asked_at = self._holds_asked_at = -math.inf

    async def everything(self, users: str) -> AsyncGenerator[list[bytes], None]:
        unclear: list[bytes] = []
        arrays: set[str] = set()
        plain: dict[str, bool] = {}
        owner = f"<JB_owner>{(await self._transport.account()).user}<".encode()
        async with aclosing(self._rows(users, "a", "-r")) as batches:
            async for batch in batches:
                joined = b"".join(batch)
                if owner in joined:
                    batch = [self._marked(record, plain) if owner in record else record for record in batch]
                if b"<tasks>" in joined:
                    arrays.update(map(number_of, filter(_is_of_foreign_array, batch)))
                if _may_be_unclear(joined) and (found := set(filter(_is_unclear, batch))):
                    unclear += found
                    batch = [record for record in batch if record not in found]
                yield batch
        rows = set(map(_row, unclear))
        self._notes = {row: note for row, note in self._notes.items() if row in rows}
        self._asked_arrays &= arrays
        self._asked_plain = {number: was for number, was in self._asked_plain.items() if number in plain}
        asked = self._asked_plain
        due = [number for number, has_started in plain.items() if number not in asked or has_started > asked[number]]
        # Those that have started are the first to be forgotten.
        due = sorted(due, key=plain.__getitem__, reverse=True)[:MAX_PLAIN_JOBS_AT_ONCE]
        # The listing is true without these details, which are asked for again later.
        with suppress(QdeckError):
            await self._learn_sparingly(users, rows, arrays - self._asked_arrays, {each: plain[each] for each in due})
        if unclear:
            yield await self._annotate(unclear)

    async def some(self, users: str, wanted: Callable[[bytes], bool]) -> list[bytes]:
        """The wanted records, with fresh notes."""
        async with aclosing(self._rows(users, "a", "-r")) as batches:
            records = [record async for batch in batches for record in filter(wanted, batch)]
        rows = set(map(_row, filter(_is_unclear, records)))
        await self._learn_details({row for row in rows if row.is_in_error}, (), {})
        await self._learn_holds(users, {row for row in rows if not row.is_in_error})
        return await self._annotate(records)

    def _marked(self, record: bytes, plain: dict[str, bool]) -> bytes:
        """Adds a plain job to `plain`. Its record changes with each note on it, so that it is parsed again."""
        if _TAG_LABEL in record:
            return record
        number = number_of(record)
        plain[number] = plain.get(number, False) or b"<JAT_start_time>" in record
        if number in self._asked_plain:
            return record + b"<noted>%d</noted>" % self._asked_plain[number]
        self._plain_jobs.forget(number)
        return record

    async def _rows(self, users: str, states: str, *options: str) -> AsyncGenerator[list[bytes], None]:
        # Always -s and -u, or ~/.sge_qstat could hide jobs.
        command = query("qstat", "-xml", *options, "-s", states, "-u", users)
        async with aclosing(self._transport.stream(command)) as chunks, aclosing(cut(chunks)) as batches:
            async for batch in batches:
                yield batch

    async def _learn_sparingly(
        self, users: str, rows: set[Row], new_arrays: set[str], plain: Mapping[str, bool]
    ) -> None:
        """At most one more command in two polls, to stay within the polling budget."""
        now = monotonic()
        if now - self._asked_at < 2 * self._poll:
            return
        new = rows - self._notes.keys()
        dependent = {row for row in rows if not row.is_in_error}
        if dependent & new or (dependent and now - self._holds_asked_at >= 10 * self._poll):
            self._asked_at = self._holds_asked_at = now
            await self._learn_holds(users, dependent)
        elif new or new_arrays or plain:
            self._asked_at = now
            await self._learn_details(new, sorted(new_arrays, key=int)[-MAX_ARRAYS_AT_ONCE:], plain)

    async def _learn_holds(self, users: str, rows: set[Row]) -> None:
        if rows:
            # With hs as well, 8.1.9 lists the jobs that only depend on others too.
            async with aclosing(self._rows(users, "huho")) as batches:
                held = {_row(record) async for batch in batches for record in batch}
            self._notes |= {row: b"" if row in held else ONLY_DEPENDENT for row in rows}

    async def _learn_details(self, rows: set[Row], arrays: Sequence[str], plain: Mapping[str, bool]) -> None:
        """The causes of these rows' errors, these arrays' shapes, and how these plain jobs were submitted."""
        numbers = {*sorted({number.decode() for number, _, _ in rows})[:MAX_ERRORS_AT_ONCE], *arrays, *plain}
        found = await details.ask(self._transport, *sorted(numbers))
        self._asked_arrays.update(arrays)
        self._asked_plain |= plain
        for number in found.keys() & plain:
            self._plain_jobs.keep(number, Note.of(found[number], (await self._transport.account()).home))
        for number in found.keys() & arrays:
            self.arrays[number] = ArrayShape(found[number].task_numbers, found[number].submitted_at)
        for row in rows:
            if job := found.get(row.number.decode()):
                first = re.match(rb"\d+", row.tasks)
                task = job.tasks.get(int(first[0]) if first else 1)
                words = error_words(task.errors[-1]) if task and task.errors else ""
                self._notes[row] = f"<error>{escape(words)}</error>".encode()

    async def _annotate(self, records: Sequence[bytes]) -> list[bytes]:
        parked: set[bytes] = set()
        if self._find_parked and (suspects := list(filter(_may_be_parked, records))):
            with suppress(QdeckError):
                parked = await self._find_parked(suspects)
        return [record + (PARKED if record in parked else self._note_on(record)) for record in records]

    def _note_on(self, record: bytes) -> bytes:
        if not _is_unclear(record):
            return b""
        row = _row(record)
        return self._notes.get(row, b"" if row.is_in_error else ONLY_DEPENDENT)


def number_of(record: bytes) -> str:
    match = _NUMBER.search(record)
    return match[1].decode() if match else ""


def _is_of_foreign_array(record: bytes) -> bool:
    return b"<tasks>" in record and _TAG_LABEL not in record


def _may_be_parked(record: bytes) -> bool:
    return _TAG_LABEL in record and bool(_IN_ERROR.search(record) and _HAS_PREDECESSOR.search(record))


def _may_be_unclear(records: bytes) -> bool:
    return b"predecessor_jobs>" in records or bool(_IN_ERROR.search(records))


def _is_unclear(record: bytes) -> bool:
    return bool(_IN_ERROR.search(record) or (b"predecessor_jobs>" in record and _ON_HOLD.search(record)))


def _row(record: bytes) -> Row:
    tasks = _TASKS.search(record)
    return Row(number_of(record).encode(), tasks[1] if tasks else b"", bool(_IN_ERROR.search(record)))
