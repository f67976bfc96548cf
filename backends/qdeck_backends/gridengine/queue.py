"""Listing jobs, and telling a hold from a dependency: both are `hqw`."""

import math
import re
import time
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing

from qdeck_backends.gridengine.commands import query
from qdeck_backends.gridengine.listing import ONLY_DEPENDENT, cut
from qdeck_backends.transport.base import Transport

_NUMBER = re.compile(rb"<JB_job_number>(\d+)<")
_TASKS = re.compile(rb"<tasks>([^<]*)<")
_ON_HOLD = re.compile(rb"<state>hR?qw?<")

Row = tuple[bytes, bytes]


class Lister:
    def __init__(self, transport: Transport, poll: float) -> None:
        self._transport = transport
        self._poll = poll
        # For each row that waits for other jobs, whether somebody holds it as well.
        self._held: dict[Row, bool] = {}
        self._asked_at = -math.inf

    async def everything(self, users: str) -> AsyncGenerator[list[bytes], None]:
        dependent: list[bytes] = []
        async with aclosing(self._rows(users, "a", "-r")) as batches:
            async for batch in batches:
                if found := [record for record in batch if b"<predecessor_jobs>" in record or b"<ad_pre" in record]:
                    waiting = set(filter(_is_dependent, found))
                    dependent += waiting
                    batch = [record for record in batch if record not in waiting]
                yield batch
        rows = set(map(_row, dependent))
        self._held = {row: held for row, held in self._held.items() if row in rows}
        # The second question is put sparingly, to stay within the polling budget.
        if rows and time.monotonic() - self._asked_at >= self._poll * (10 if len(rows) == len(self._held) else 2):
            await self._learn_holds(users, rows)
            self._asked_at = time.monotonic()
        if dependent:
            yield list(map(self._marked, dependent))

    async def numbered(self, users: str, numbers: Iterable[str]) -> list[bytes]:
        wanted = {number.encode() for number in numbers}
        async with aclosing(self._rows(users, "a", "-r")) as batches:
            records = [record async for batch in batches for record in batch if _number(record) in wanted]
        return await self._with_holds(users, records)

    async def holding(self, users: str, text: bytes) -> list[bytes]:
        """The records in which `text` occurs."""
        async with aclosing(self._rows(users, "a", "-r")) as batches:
            records = [record async for batch in batches for record in batch if text in record]
        return await self._with_holds(users, records)

    async def _rows(self, users: str, states: str, *options: str) -> AsyncGenerator[list[bytes], None]:
        # Always -s and -u, or ~/.sge_qstat could hide jobs.
        command = query("qstat", "-xml", *options, "-s", states, "-u", users)
        async with aclosing(self._transport.stream(command)) as chunks, aclosing(cut(chunks)) as batches:
            async for batch in batches:
                yield batch

    async def _with_holds(self, users: str, records: list[bytes]) -> list[bytes]:
        if rows := {_row(record) for record in records if _is_dependent(record)}:
            await self._learn_holds(users, rows)
        return [self._marked(record) if _is_dependent(record) else record for record in records]

    async def _learn_holds(self, users: str, rows: set[Row]) -> None:
        async with aclosing(self._rows(users, "huhohs")) as batches:
            held = {_row(record) async for batch in batches for record in batch}
        self._held |= {row: row in held for row in rows}

    def _marked(self, record: bytes) -> bytes:
        return record if self._held.get(_row(record)) else record + ONLY_DEPENDENT


def _is_dependent(record: bytes) -> bool:
    return b"predecessor_jobs>" in record and bool(_ON_HOLD.search(record))


def _number(record: bytes) -> bytes:
    match = _NUMBER.search(record)
    return match[1] if match else b""


def _row(record: bytes) -> Row:
    tasks = _TASKS.search(record)
    return _number(record), tasks[1] if tasks else b""
