"""Sets of array task numbers, in the `1-9:2,12` form that schedulers share."""

import math
import re
from collections.abc import Iterable

from qdeck_store.errors import UsageError

MAX_TASKS = 1_000_000

_RUN = re.compile(r"(\d{1,10})(?:-(\d{1,10})(?::(\d{1,10}))?)?", re.ASCII)


def parse_runs(text: str) -> list[range]:
    """The ranges in `1-9:2,12`."""
    runs = []
    for part in re.sub(r"\s*([-:,])\s*", r"\1", " ".join(text.replace("–", "-").split())).split(","):
        match = _RUN.fullmatch(part)
        if not match:
            raise UsageError(f"{text[:200]!r} is not a list of tasks; write it like 1-50, 1-99:2 or 3,7,9.")
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if last < first or step == 0:
            raise UsageError(f"{part!r} holds no task. A range must count upwards, in steps of at least 1.")
        runs.append(range(first, last + 1, step))
    return runs


def parse_tasks(text: str) -> list[int]:
    """Every task number in `text`, once and in order."""
    runs = parse_runs(text)
    if sum(map(len, runs)) > MAX_TASKS:
        raise UsageError(f"{text[:40]!r} has more than the limit of {MAX_TASKS:,} tasks.")
    return sorted({task for run in runs for task in run})


def format_tasks(tasks: Iterable[int]) -> str:
    """The inverse of `parse_tasks`, with evenly spaced tasks as one run."""
    ordered = sorted(set(tasks))
    parts = []
    start = 0
    while start < len(ordered):
        end = start + 1
        step = ordered[end] - ordered[start] if end < len(ordered) else 1
        while end < len(ordered) and ordered[end] - ordered[end - 1] == step:
            end += 1
        if end - start >= (2 if step == 1 else 3):
            parts.append(f"{ordered[start]}-{ordered[end - 1]}" + (f":{step}" if step > 1 else ""))
            start = end
        else:
            parts.append(str(ordered[start]))
            start += 1
    return ",".join(parts)


def format_run(run: range) -> str:
    if len(run) == 1:
        return str(run[0])
    return f"{run[0]}-{run[-1]}" + (f":{run.step}" if run.step > 1 else "")


def overlap(one: range, other: range) -> range:
    """The numbers that are in both."""
    if not (one and other):
        return range(0)
    low, high = max(one[0], other[0]), min(one[-1], other[-1])
    divisor = math.gcd(one.step, other.step)
    if low > high or (other[0] - one[0]) % divisor:
        return range(0)
    # By the Chinese remainder theorem, this many steps lead from the first of one to a number in step with the other.
    steps = (other[0] - one[0]) // divisor * pow(one.step // divisor, -1, other.step // divisor)
    step = math.lcm(one.step, other.step)
    return range(low + (one[0] + steps * one.step - low) % step, high + 1, step)


def without(run: range, holes: Iterable[range]) -> list[range]:
    """What is left of a run, as runs in the order of their first numbers."""
    done: list[range] = []
    left = [run] if run else []
    for hole in sorted(filter(None, holes), key=lambda each: each[0]):
        done += [each for each in left if each[-1] < hole[0]]
        left = [rest for each in left if each[-1] >= hole[0] for rest in _without_one(each, hole) if rest]
    return sorted(done + left, key=lambda each: each[0])


def _without_one(run: range, hole: range) -> list[range]:
    if not (shared := overlap(run, hole)):
        return [run]
    first, last = run.index(shared[0]), run.index(shared[-1])
    stride = shared.step // run.step
    # What lies between the shared numbers is a run for each place in a gap, or else for each gap.
    if stride <= len(shared):
        between = [run[first + place : last : stride] for place in range(1, stride)]
    else:
        between = [run[at + 1 : at + stride] for at in range(first, last, stride)]
    return [run[:first], *between, run[last + 1 :]]


def tidied(runs: Iterable[range]) -> list[range]:
    """The same numbers, each once, with neighbours that keep in step joined into one run."""
    found: list[range] = []
    highest = -1
    for run in sorted(filter(None, runs), key=lambda each: each[0]):
        if run[0] <= highest:
            found += without(run, found)
        elif found and (joined := _joined(found[-1], run)):
            found[-1] = joined
        else:
            found.append(run)
        highest = max(highest, run[-1])
    # Any two numbers are in step.
    return [part for run in found for part in ((run[:1], run[1:]) if len(run) == 2 and run.step > 1 else (run,))]


def _joined(one: range, other: range) -> range | None:
    gap = other[0] - one[-1]
    is_in_step = all(len(run) == 1 or run.step == gap for run in (one, other))
    return range(one[0], other[-1] + 1, gap) if is_in_step else None
