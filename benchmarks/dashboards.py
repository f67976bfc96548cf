"""What is measured in the same way on qdeck, turm and lazyslurm."""

import random
import re
import time
from collections import Counter

from benchmarks.home import cpu_seconds, megabytes
from benchmarks.recorder import Recorder

_JOB_NAME = re.compile(rb"[a-z]-\d{7}")
_ID_AT_LEFT = re.compile(r"\D{1,24} (\d{7}) ")
_PRESSING = 12


def rows(terminal):
    """The ids in the list of jobs, each with its background colour."""
    found = ((row, _ID_AT_LEFT.match(line)) for row, line in enumerate(terminal.lines))
    return {int(match[1]): terminal.screen.buffer[row][match.start(1)].bg for row, match in found if match}


def selected(terminal):
    """The id on the one row that stands out."""
    colours = rows(terminal)
    counts = Counter(colours.values())
    return next((job_id for job_id, colour in colours.items() if counts[colour] == 1), None)


def launch(program, env):
    """A running dashboard, with the seconds until its first row, and until it had answered a key sent just then."""
    terminal = Recorder([program], env, reflex=(_JOB_NAME, "down"))
    try:
        first_row = terminal.when(lambda: rows(terminal))

        def has_moved():
            return selected(terminal) not in (None, next(iter(rows(terminal)), None))

        first_key = first_row if has_moved() else terminal.when(has_moved)
    except BaseException:
        terminal.__exit__()
        raise
    return terminal, first_row - terminal.started_at, first_key - terminal.started_at


def key_presses(terminal, duration=_PRESSING):
    """The seconds that each press of Down takes to show. They go on for long enough to meet polls."""
    times, pauses = [], random.Random(0)
    until = time.monotonic() + duration
    while time.monotonic() < until or len(times) < 20:
        # A slow program gets time to finish with one key before the next comes.
        time.sleep(pauses.uniform(0, 0.04) + min(1, 2 * sum(times[-1:])))
        terminal.catch_up()
        before = selected(terminal)
        times.append(terminal.time("down", lambda before=before: selected(terminal) not in (None, before)))
    return times


def at_rest(processes, duration):
    """The share of one core that they use together, and the most memory that each holds."""
    memory, started_at, before = [0] * len(processes), time.monotonic(), cpu_seconds(*processes)
    while (elapsed := time.monotonic() - started_at) < duration:
        memory = list(map(max, memory, map(megabytes, processes)))
        time.sleep(0.1)
    return (cpu_seconds(*processes) - before) / elapsed, memory
