"""Listing jobs, with what a listing leaves out: the cause of an error, and whether `hqw` is a hold or a dependency."""

import math
import re
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from html import escape
from time import monotonic

from qdeck_backends.gridengine import details
from qdeck_backends.gridengine.commands import query
from qdeck_backends.gridengine.explain import error_words
from qdeck_backends.gridengine.listing import ONLY_DEPENDENT, cut
from qdeck_backends.transport.base import Transport

MAX_ERRORS_AT_ONCE = 100

_NUMBER = re.compile(rb"<JB_job_number>(\d+)<")
_TASKS = re.compile(rb"<tasks>([^<]*)<")
_IN_ERROR = re.compile(rb"<state>\w*E")
_ON_HOLD = re.compile(rb"<state>hR?qw?<")

# A job's number, its tasks, and whether it is in error.
Row = tuple[bytes, bytes, bool]


class Lister:
    def __init__(self, transport: Transport, poll: float) -> None:
        self._transport = transport
        self._poll = poll
        # What to add to the record of each unclear row.
        self._notes: dict[Row, bytes] = {}
        self._asked_at = self._holds_asked_at = -math.inf

    async def everything(self, users: str) -> AsyncGenerator[list[bytes], None]:
        unclear: list[bytes] = []
        async with aclosing(self._rows(users, "a", "-r")) as batches:
            async for batch in batches:
                if _may_be_unclear(b"".join(batch)) and (found := set(filter(_is_unclear, batch))):
                    unclear += found
                    batch = [record for record in batch if record not in found]
                yield batch
        rows = set(map(_row, unclear))
        self._notes = {row: note for row, note in self._notes.items() if row in rows}
        await self._learn_sparingly(users, rows)
        if unclear:
            yield list(map(self._annotated, unclear))

    async def some(self, users: str, wanted: Callable[[bytes], bool]) -> list[bytes]:
        """The wanted records, with fresh notes."""
        async with aclosing(self._rows(users, "a", "-r")) as batches:
            records = [record async for batch in batches for record in filter(wanted, batch)]
        rows = set(map(_row, filter(_is_unclear, records)))
        await self._learn_errors({row for row in rows if row[2]})
        await self._learn_holds(users, {row for row in rows if not row[2]})
        return [self._annotated(record) if _is_unclear(record) else record for record in records]

    async def _rows(self, users: str, states: str, *options: str) -> AsyncGenerator[list[bytes], None]:
        # Always -s and -u, or ~/.sge_qstat could hide jobs.
        command = query("qstat", "-xml", *options, "-s", states, "-u", users)
        async with aclosing(self._transport.stream(command)) as chunks, aclosing(cut(chunks)) as batches:
            async for batch in batches:
                yield batch

    async def _learn_sparingly(self, users: str, rows: set[Row]) -> None:
        """At most one more command in two polls, to stay within the polling budget."""
        now = monotonic()
        if now - self._asked_at < 2 * self._poll:
            return
        new = rows - self._notes.keys()
        dependent = {row for row in rows if not row[2]}
        if dependent & new or (dependent and now - self._holds_asked_at >= 10 * self._poll):
            await self._learn_holds(users, dependent)
            self._asked_at = self._holds_asked_at = now
        elif new:
            await self._learn_errors(new)
            self._asked_at = now

    async def _learn_holds(self, users: str, rows: set[Row]) -> None:
        if rows:
            # With hs as well, 8.1.9 lists the jobs that only depend on others too.
            async with aclosing(self._rows(users, "huho")) as batches:
                held = {_row(record) async for batch in batches for record in batch}
            self._notes |= {row: b"" if row in held else ONLY_DEPENDENT for row in rows}

    async def _learn_errors(self, rows: set[Row]) -> None:
        numbers = sorted({number.decode() for number, _, _ in rows})[:MAX_ERRORS_AT_ONCE]
        found = await details.ask(self._transport, *numbers) if numbers else {}
        for row in rows:
            if job := found.get(row[0].decode()):
                first = re.match(rb"\d+", row[1])
                task = job.tasks.get(int(first[0]) if first else 1)
                words = error_words(task.errors[-1]) if task and task.errors else ""
                self._notes[row] = f"<error>{escape(words)}</error>".encode()

    def _annotated(self, record: bytes) -> bytes:
        row = _row(record)
        return record + self._notes.get(row, b"" if row[2] else ONLY_DEPENDENT)


def number_of(record: bytes) -> str:
    match = _NUMBER.search(record)
    return match[1].decode() if match else ""


def _may_be_unclear(records: bytes) -> bool:
    return b"predecessor_jobs>" in records or bool(_IN_ERROR.search(records))


def _is_unclear(record: bytes) -> bool:
    return bool(_IN_ERROR.search(record) or (b"predecessor_jobs>" in record and _ON_HOLD.search(record)))


def _row(record: bytes) -> Row:
    tasks = _TASKS.search(record)
    return number_of(record).encode(), tasks[1] if tasks else b"", bool(_IN_ERROR.search(record))
