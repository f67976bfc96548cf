"""What a first poll costs the daemon on each scheduler, and how a shell that it relays fares meanwhile."""

import multiprocessing
from contextlib import contextmanager
from statistics import median

from benchmarks import report, schedulers
from benchmarks.home import Home, cpu_until_quiet, megabytes
from benchmarks.recorder import Recorder
from benchmarks.slurm.cluster import Cluster
from qdeck_backends.testing.command import EXECUTABLE

SMALL, LARGE = 10_000, 100_000
ROUNDS = 3


@contextmanager
def _slurm(home):
    def fill(size):
        cluster.serve(cluster.queue._replace(size=size))
        cluster.warm_up()

    with Cluster(0, nodes=4) as cluster:
        yield cluster.table, fill


STAND_INS = {
    "Slurm": _slurm,
    "Grid Engine": schedulers.gridengine,
    "HTCondor": schedulers.htcondor,
    "YARN": schedulers.yarn,
    "Azure Batch": schedulers.azure,
}


def run(names=STAND_INS):
    rows = []
    for name in names:
        # In turns, so that a slow spell of the machine falls on both sizes.
        runs = [(_measure(STAND_INS[name], SMALL)[0], *_measure(STAND_INS[name], LARGE)) for _ in range(ROUNDS)]
        small, large, later, memory = map(median, zip(*(figures[:-1] for figures in runs), strict=True))
        echoes = [echo for figures in runs for echo in figures[-1]]
        times = map(report.seconds, (small, large))
        echo = map(report.seconds, (median(echoes), max(echoes)))
        rows.append(
            (name, *times, *report.verdict(large, small, 12), report.seconds(later), report.size(memory), *echo)
        )
    headings = (
        "",
        f"{SMALL:,}",
        f"{LARGE:,}",
        "Ratio",
        "At most",
        "",
        "Then 1% more",
        "Memory",
        "Echo, median",
        "Echo, worst",
    )
    report.table("The daemon's CPU time for a poll that finds this many new jobs", headings, rows)


def _measure(stand_in, size):
    with Home() as home, stand_in(home) as (table, fill):
        home.configure(big=table | {"poll": "1h"}, here={"scheduler": "local"})
        home.start()
        fill(size)
        echoes = []

        def poll():
            home.poll("big")
            echoes.extend(stop_typing())

        with _typist(home) as stop_typing:
            cpu = cpu_until_quiet(home.daemon, poll)
        assert home.count("cluster = 'big' AND tasks IS NULL") >= size
        memory, later = megabytes(home.daemon), None
        if size == LARGE:
            fill(size + size // 100)
            later = cpu_until_quiet(home.daemon, lambda: home.poll("big"))
        return cpu, later, memory, echoes


@contextmanager
def _typist(home):
    """In a process of its own, as some stand-ins keep this one busy."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    (process := context.Process(target=_type, args=(home.env, theirs), daemon=True)).start()
    theirs.close()
    ours.recv()
    yield lambda: ours.send("stop") or ours.recv()
    ours.send("leave")
    process.join()


def _type(env, pipe):
    with Recorder([EXECUTABLE, "shell", "-c", "here"], env) as terminal:
        terminal.when(lambda: terminal.text.rstrip().endswith(("$", "#", "%", ">")))
        terminal.time("echo rea''dy; cat\r", lambda: "ready" in terminal.text)
        pipe.send("typing")
        times, cursor = [], terminal.screen.cursor
        while not (times and pipe.poll()):
            times.append(terminal.time("x", lambda before=cursor.x: cursor.x != before))
        pipe.recv()
        pipe.send(times)
        pipe.recv()
