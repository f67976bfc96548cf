"""The records that qacct prints."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from qdeck_backends.gridengine import values
from qdeck_store.errors import BadReply
from qdeck_store.text.safe import decode
from qdeck_store.text.units import KIB

# In place of `failed`, where that or the exit status can't be read.
NO_OUTCOME = -1
_ID = re.compile(r"\d{1,19}(?:\.\d{1,10})?", re.ASCII)
_KEPT = frozenset(
    b"qname hostname owner jobname jobnumber taskid qsub_time start_time end_time granted_pe slots failed exit_status "
    b"ru_wallclock ru_maxrss cpu maxvmem maxrss category deleted_by pe_taskid project account arid".split()
)


class RecordedRun(NamedTuple):
    """One record: a run of a job or task, or of one of a parallel job's further processes."""

    id: str
    name: str | None
    owner: str | None
    queue: str | None
    host: str | None
    pe: str | None
    slots: int | None
    submitted_at: float | None
    started_at: float | None
    ended_at: float | None
    failed: int
    failure: str
    exit_status: int
    cpu_time: float | None
    peak_virtual: int | None
    peak_resident: int | None
    requests: dict[str, str]
    deleted_by: str | None
    # True where the vendor marks a further process as such.
    is_helper: bool
    account: str | None = None
    reservation: str | None = None


def parse_runs(data: bytes, *, has_more: bool = False) -> list[RecordedRun]:
    """Unless the reply `has_more`, its last record may have been cut short."""
    blocks = [dict(_fields(block.splitlines())) for block in data.split(b"\n====")]
    if not has_more and "jobnumber" in blocks[-1] and "exit_status" not in blocks[-1]:
        raise BadReply("qacct sent a record without an outcome.")
    runs = (_run(fields) for fields in blocks if "jobnumber" in fields)
    return [run for run in runs if _ID.fullmatch(run.id)]


def _fields(lines: Iterable[bytes]) -> Iterable[tuple[str, str]]:
    for line in lines:
        key, _, value = line.partition(b" ")
        if key in _KEPT:
            yield key.decode(), decode(value.strip())


def _run(fields: dict[str, str]) -> RecordedRun:
    def named(key: str) -> str | None:
        return None if fields.get(key, "NONE") == "NONE" else fields[key]

    code, _, failure = fields.get("failed", "").partition(":")
    failed, status = values.count(code), values.count(fields.get("exit_status"))
    if failed is None or status is None:
        failed, status = NO_OUTCOME, 0
    task = values.count(fields.get("taskid"))
    words = fields.get("category", "").split()
    # ru_maxrss counts KiB, though Son of Grid Engine 8.1.9 prints it as if it counted bytes.
    resident = values.size(fields.get("maxrss")) or (values.size(fields.get("ru_maxrss")) or 0) * KIB
    return RecordedRun(
        id=fields["jobnumber"] + (f".{task}" if task else ""),
        name=fields.get("jobname"),
        owner=fields.get("owner"),
        queue=named("qname"),
        host=named("hostname"),
        pe=named("granted_pe"),
        slots=values.count(fields.get("slots")),
        submitted_at=values.date(fields.get("qsub_time")),
        started_at=values.date(fields.get("start_time")),
        ended_at=values.date(fields.get("end_time")),
        failed=failed,
        failure=failure.strip(),
        exit_status=status,
        cpu_time=values.number(fields.get("cpu")),
        peak_virtual=values.size(fields.get("maxvmem")) or None,
        peak_resident=resident or None,
        requests=values.pairs(words[words.index("-l") + 1]) if "-l" in words[:-1] else {},
        deleted_by=named("deleted_by"),
        is_helper=named("pe_taskid") is not None,
        # A job that names no account has "sge".
        account=named("project") or (None if fields.get("account") == "sge" else named("account")),
        reservation=fields["arid"] if values.count(fields.get("arid")) else None,
    )
