"""Asking Slurm's tools for tables that can be trusted, and cutting them into records.

Names and paths pass through raw, so fields are ended by a marker that is new for each request. It is then replaced by
NUL, which no field can hold, so a job's record is the same from one poll to the next.
"""

import secrets
import string
from collections.abc import Sequence

from qdeck_backends.slurm.commands import Tools, slurm
from qdeck_store.errors import BadReply
from qdeck_store.text.safe import decode, one_line
from qdeck_store.text.units import MIB, format_size

MAX_RECORD = 16 * MIB

Row = dict[str, str]


def _marker() -> str:
    return "".join(secrets.choice(string.ascii_letters) for _ in range(5))


class Table:
    """One request to squeue. Its header is kept, as proof that the format was understood.

    A `terse` one is a third shorter and quicker to cut, as only records end in the marker, and fields in one control
    character. A record whose text holds that character then has too many fields.
    """

    def __init__(
        self, program: str, fields: Sequence[str], *options: str, marker: str | None = None, terse: bool = False
    ) -> None:
        marker = marker or _marker()
        field_end = "\x1f" if terse else f"~{marker}"
        columns = f":{field_end},".join(fields) + f":^{marker}"
        self.command = slurm(program, *options, f"--Format={columns}")
        self._program, self._fields = program, fields
        self._field_end, self._record_end = field_end.encode(), f"^{marker}\n".encode()
        self._rest = b""
        self._has_header = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The records that this chunk completes, with NUL between their fields."""
        whole, found, self._rest = (self._rest + chunk).rpartition(self._record_end)
        if len(self._rest) > MAX_RECORD:
            raise BadReply(f"{self._program} gave a record past the limit of {format_size(MAX_RECORD)}.")
        if not found:
            return []
        records = whole.replace(self._field_end, b"\0").split(self._record_end)
        if not self._has_header:
            header = records.pop(0)
            if header.count(b"\0") != len(self._fields) - 1:
                raise BadReply(f"{self._program} did not give the columns asked for: {one_line(decode(header))}")
            self._has_header = True
        return records

    def finish(self) -> None:
        if self._rest.strip() or not self._has_header:
            rest = one_line(decode(self._rest), 80) or "nothing"
            raise BadReply(f"{self._program}'s reply is cut short or not recognised: {rest}")

    def records(self, output: bytes) -> list[bytes]:
        records = self.feed(output)
        self.finish()
        return records

    def rows(self, output: bytes) -> list[Row]:
        return [_row(self._program, self._fields, decode(each).split("\0")) for each in self.records(output)]

    async def ask(self, tools: Tools) -> list[Row]:
        return self.rows((await tools.run(self.command)).output(self._program))


class AccountingTable:
    """One request to sacct or sstat, which have one delimiter for all fields; records are found by counting."""

    def __init__(self, program: str, fields: Sequence[str], *options: str, marker: str | None = None) -> None:
        # sstat always uses a bar, and is asked for no free text.
        self._delimiter = "|" if program == "sstat" else f"~{marker or _marker()}"
        delimiter = [] if program == "sstat" else [f"--delimiter={self._delimiter}"]
        layout = ["--parsable", "--noheader", "--noconvert", *delimiter, f"--format={','.join(fields)}"]
        self.command = slurm(program, *options, *layout)
        self._program, self._fields = program, fields

    def rows(self, output: bytes) -> list[Row]:
        *values, rest = decode(output).split(self._delimiter)
        width = len(self._fields)
        if rest.strip() or len(values) % width:
            raise BadReply(f"{self._program}'s reply is cut short or not recognised.")
        return [
            _row(self._program, self._fields, [values[at].rpartition("\n")[2], *values[at + 1 : at + width]])
            for at in range(0, len(values), width)
        ]


def _row(program: str, fields: Sequence[str], values: list[str]) -> Row:
    if len(values) != len(fields):
        raise BadReply(f"{program} gave {len(values)} fields in place of {len(fields)}.")
    return dict(zip(fields, values, strict=True))
