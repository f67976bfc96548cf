"""Slurm's notations for numbers, times, resources and host lists. What isn't recognised is None."""

import itertools
import math
import re
from functools import lru_cache
from typing import NamedTuple

from qdeck_store.errors import BadReply
from qdeck_store.text.units import MIB

MAX_HOSTS = 1_000_000

_BLANK = frozenset({"", "(null)", "N/A", "n/a", "None", "none", "None assigned", "Unknown"})
_CLOCK = re.compile(r"(?:(\d{1,9})-)?(?:(\d{1,9}):)?(\d{1,9}):(\d\d(?:\.\d+)?)", re.ASCII)
_SIZE = re.compile(r"(\d{1,20}(?:\.\d+)?)([KMGTP]?)", re.ASCII)
# `gpu:2`, `gres:gpu:a100:2` (22.05), `gres/gpu:a100:2` (23.02 on) or `gres/gpu=2`; without a count, one.
_GPUS = re.compile(
    r"(?:gres[:/])?gpu(?::(?!\d+$)(?P<type>[^:=]+))?(?::no_consume)?(?:[:=](?P<count>\d{1,9}))?", re.ASCII
)
_HOST_GROUP = re.compile(r"(?:[^,\[]|\[[^\]]*\])+")
_HOST_RUN = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?", re.ASCII)


class Resources(NamedTuple):
    nodes: int | None
    memory: int | None
    gpus_per_node: int | None


def text(value: str) -> str | None:
    return None if value in _BLANK else value


def number(value: str) -> int | None:
    """A count or a time stamp. Slurm prints values near 2**32 for "not set"."""
    is_number = value.isdigit() and value.isascii() and len(value) < 11
    return found if is_number and (found := int(value)) < 0xFFFFFFFE else None


@lru_cache(maxsize=1024)
def duration(value: str) -> float | None:
    match = _CLOCK.fullmatch(value)
    if not match:
        return None
    return sum(float(part or 0) * scale for part, scale in zip(match.groups(), (86400, 3600, 60, 1), strict=True))


def time_limit(value: str) -> int | None:
    return int(duration(value) or 0) or None


def requested_time(value: str) -> int | None:
    """Seconds, from a `--time`: M, M:S or H:M:S, or D-H with up to two more parts. Slurm rounds it up to minutes."""
    if not re.fullmatch(r"(?:\d{1,9}-)?\d{1,9}(?::\d{1,9}){0,2}", value, re.ASCII):
        return None
    days, has_days, clock = value.rpartition("-")
    parts = list(map(int, clock.split(":")))
    scales = (3600, 60, 1) if has_days or len(parts) == 3 else (60, 1)
    seconds = int(days or 0) * 86400 + sum(part * scale for part, scale in zip(parts, scales, strict=False))
    return minutes(seconds) * 60


@lru_cache(maxsize=4096)
def size(value: str, bare: int = MIB) -> int | None:
    """Bytes; a number without a unit counts in `bare`."""
    match = _SIZE.fullmatch(value)
    if not match:
        return None
    unit: int = 1024 ** " KMGTP".index(match[2]) if match[2] else bare
    amount: int = round(float(match[1]) * unit)
    return amount


def tres(value: str) -> dict[str, str]:
    """`cpu=4,mem=2G` as a table."""
    return {key: amount for key, _, amount in (part.partition("=") for part in value.split(","))}


def _gpu_items(gres: str) -> list[tuple[str | None, int]]:
    """The type and the count in each item that is about GPUs. What stands in parentheses only says which they are."""
    items = re.sub(r"\([^)]*\)", "", gres).split(",")
    return [(match["type"], int(match["count"] or 1)) for match in map(_GPUS.fullmatch, items) if match]


@lru_cache(maxsize=1024)
def gpu_count(gres: str) -> int:
    return sum(count for _, count in _gpu_items(gres))


@lru_cache(maxsize=1024)
def gpus_by_type(gres: str) -> dict[str, int]:
    """Those that have a type."""
    counts: dict[str, int] = {}
    for name, count in _gpu_items(gres):
        if name and name != "no_consume":
            counts[name] = counts.get(name, 0) + count
    return counts


def gpu_type(gres: str) -> str | None:
    return ",".join(gpus_by_type(gres)) or None


@lru_cache(maxsize=4096)
def resources(totals: str, per_node: str = "") -> Resources:
    """From a job's TRES. These hold GPUs only where the site accounts for them, so its GRES are read too."""
    table = tres(totals)
    nodes = number(table.get("node", ""))
    gpus = gpu_count(per_node) or math.ceil((number(table.get("gres/gpu", "")) or 0) / (nodes or 1))
    return Resources(nodes, size(table.get("mem", "")) or None, gpus or None)


@lru_cache(maxsize=4096)
def dependency_ids(dependency: str) -> tuple[str, ...] | None:
    """Every id in a list such as `after:12+10(unfulfilled)?afterok:13_*,singleton`, or as sbatch takes it.

    What follows a + is a delay, and `13_*` is all of an array.
    """
    return tuple(dict.fromkeys(re.findall(r":(\d+(?:_\d+)?)", dependency, re.ASCII))) or None


def failed_dependencies(dependency: str) -> tuple[str, ...]:
    """The ids in a list such as `afterok:12(failed),afterok:13_*(unfulfilled)`."""
    return tuple(re.findall(r":(\d+(?:_\d+)?)(?:_\*)?(?:\+\d+)?\(failed\)", dependency))


def megabytes(total: int, shares: int = 1) -> int:
    """One share of a size, rounded up to Slurm's unit."""
    return math.ceil(total / (shares * MIB))


def minutes(seconds: int) -> int:
    return math.ceil(seconds / 60)


def hosts(hostlist: str | None) -> list[str]:
    """Every name in `n[01-03,7],rack[1-2]-gpu[1-4]`."""
    names: list[str] = []
    for group in _HOST_GROUP.findall(hostlist or ""):
        pieces = re.split(r"\[([^\]]*)\]", group)
        choices = [_host_numbers(piece) if index % 2 else [piece] for index, piece in enumerate(pieces)]
        if len(names) + math.prod(map(len, choices)) > MAX_HOSTS:
            raise BadReply(f"A host list is past the limit of {MAX_HOSTS:,} names.")
        names += map("".join, itertools.product(*choices))
    return names


def _host_numbers(runs: str) -> list[str]:
    numbers: list[str] = []
    for run in runs.split(","):
        match = _HOST_RUN.fullmatch(run)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not match or len(numbers) + len(span) > MAX_HOSTS:
            raise BadReply(f"[{runs[:40]}] is not a usable range of hosts.")
        numbers += (str(each).zfill(len(match[1])) for each in span)
    return numbers
