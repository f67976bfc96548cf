"""Finding a job's own processes on its node, to start others as they were started and to notice the job's end."""
# ruff: noqa: UP037

import contextlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

# Set for a relay alone. Neither it nor what it starts is a sign that the job still runs.
_RELAY_VARIABLE = b"QDECK_RELAY"
_OF_ONE_PROCESS = (b"_", b"SHLVL", b"PWD", b"OLDPWD", _RELAY_VARIABLE)


class Process(NamedTuple):
    # These two come first, so that the oldest process is the least.
    started: int
    pid: int
    parent: int
    user: int
    group: int
    variables: "dict[bytes, bytes]"


class Surroundings(NamedTuple):
    variables: "dict[bytes, bytes]"
    folder: "str | None"
    user: int
    group: int


def read_process(pid: int) -> "Process | None":
    """None for one that has ended or that is another user's, and on a system without /proc."""
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            entries, owner = file.read().split(b"\0"), os.fstat(file.fileno())
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return None
    if not fields or fields[0] == b"Z":
        return None
    variables = dict(entry.partition(b"=")[::2] for entry in entries if entry.find(b"=") > 0)
    return Process(int(fields[19]), pid, int(fields[1]), owner.st_uid, owner.st_gid, variables)


def all_processes() -> "Iterator[Process]":
    with contextlib.suppress(FileNotFoundError):
        yield from filter(None, (read_process(int(name)) for name in os.listdir("/proc") if name.isdigit()))


def with_descendants(pids: "set[int]", processes: "list[Process]") -> "set[int]":
    family = set(pids)
    while True:
        children = {process.pid for process in processes if process.parent in family}
        if children <= family:
            return family
        family |= children


class JobOnNode:
    def __init__(self, marks: Any) -> None:
        """`marks` has the fields of the backends' `JobMarks`."""
        self._marks = marks
        self._wanted = {os.fsencode(name): os.fsencode(value) for name, value in marks["variables"].items()}
        self._named = os.environ.get(marks["pid_variable"] or "", "").split()[:1]
        self._first: "Process | None" = None

    def surroundings(self) -> Surroundings:
        """Those of the job's command, or else the relay's own."""
        process = self._command()
        variables = dict(process.variables if process else os.environb)
        variables.update(self._wanted)
        for name in _OF_ONE_PROCESS:
            variables.pop(name, None)
        if not process:
            return Surroundings(variables, self._marks["folder"], os.getuid(), os.getgid())
        folder = self._marks["folder"]
        with contextlib.suppress(OSError):
            folder = os.readlink(f"/proc/{process.pid}/cwd")
        return Surroundings(variables, folder, process.user, process.group)

    def has_ended(self) -> bool:
        if self._named:
            return not _is_alive(int(self._named[0]))
        now = self._first and read_process(self._first.pid)
        if now and self._first and now.started == self._first.started:
            return False
        was_seen, self._first = self._first is not None, self._oldest(list(all_processes()))
        return was_seen and self._first is None

    def _oldest(self, processes: "list[Process]") -> "Process | None":
        if self._named:
            return read_process(int(self._named[0]))
        visitors = with_descendants({each.pid for each in processes if _RELAY_VARIABLE in each.variables}, processes)
        own = (each for each in processes if each.pid not in visitors and self._is_marked(each))
        return min(own, default=None) if self._wanted else None

    def _is_marked(self, process: Process) -> bool:
        if not (process.user == os.getuid() or self._marks["of_any_user"]):
            return False
        shared = {name: os.environb[name] for name in map(os.fsencode, self._marks["shared"]) if name in os.environb}
        return all(process.variables.get(name) == value for name, value in {**shared, **self._wanted}.items())

    def _command(self) -> "Process | None":
        """qdeck's job script sets QDECK_JOB_ID for its command, which has the job's `env` and its environments too."""
        if not (self._named or self._wanted):
            return None
        processes = sorted(all_processes(), key=lambda each: each[:2])
        first = self._oldest(processes)
        if first is None or b"QDECK_JOB_ID" in first.variables:
            return first
        family = with_descendants({first.pid}, processes)
        started = [each for each in processes if each.pid in family and b"QDECK_JOB_ID" in each.variables]
        # The script also starts the launchers of other nodes' shards, and helpers that are not on scratch.
        own = [each for each in started if each.variables.get(b"QDECK_SHARD", b"0") == b"0"] or started
        on_scratch = [each for each in own if b"QDECK_SCRATCH" in each.variables]
        return next(iter(on_scratch or own), first)


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
