"""qdeck, turm and lazyslurm at their default settings, one after another, on the same jobs."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean, median
from types import SimpleNamespace

from benchmarks import dashboards, queries, report
from benchmarks.home import Home, cpu_until_quiet
from benchmarks.recorder import Recorder
from benchmarks.slurm.cluster import Cluster
from qdeck_backends.testing.command import EXECUTABLE
from qdeck_store.config.loading import ClusterConfig

PEERS = Path(sys.prefix) / "peers" / "bin"
PROGRAMS = {"qdeck": EXECUTABLE, "turm": PEERS / "turm", "lazyslurm": PEERS / "lazyslurm"}
SIZES = (1_000, 10_000, 100_000)
LAUNCHES = {"qdeck": 9, "turm": 9, "lazyslurm": 2}
# Whole numbers of their poll intervals.
PEERS_REST = {"turm": 10, "lazyslurm": 15}
_POLL = ClusterConfig("hpc", "slurm").poll
_POLLS_UNDER_KEYS = 6


def run(sizes=SIZES):
    results = {}
    for size in sizes:
        with Cluster(size, nodes=size // 20) as cluster, Home(history=10 * size) as home:
            results[size] = found = _measure(cluster, home, in_full=size == sizes[-1])
        _print_figures(size, found)
    _print_targets(results[sizes[-1]], results[sizes[0]].qdeck, sizes)


def environment(home, cluster):
    return home.env | {"PATH": f"{cluster.bin}:{home.env['PATH']}", "USER": cluster.queue.user}


def _measure(cluster, home, *, in_full):
    env = environment(home, cluster)
    found = {name: SimpleNamespace() for name in PROGRAMS}
    ours = found["qdeck"]
    home.configure(hpc=cluster.table)
    home.start()
    # These sessions also fill the caches for the timed launches.
    for name, duration in PEERS_REST.items():
        with dashboards.launch(PROGRAMS[name], env)[0] as terminal:
            found[name].keys = dashboards.key_presses(terminal)
            found[name].cpu, (found[name].memory,) = dashboards.at_rest([terminal.process], duration)
    with dashboards.launch(EXECUTABLE, env)[0] as terminal:
        ours.steps = queries.slowest_steps(terminal, home, cluster.queue) if in_full else None
        ours.keys = _keys_during_polls(terminal, home, cluster)
        ours.cpu, (ours.memory, ours.daemon_memory) = _at_rest(terminal, home, cluster, polls=2 if in_full else 1)
    # The queue has moved on, and no launch should wait for the stand-in to render it.
    cluster.warm_up()
    for name, times in _launches(env).items():
        found[name].first_row, found[name].first_key = map(median, zip(*times, strict=True))
    if in_full:
        ours.listing = median(_list_running(home, cluster) for _ in range(9))
        home.client.stop()
        ours.cold = median(_from_cold(cluster) for _ in range(5))
        ours.first_poll, ours.later_poll = _polls(cluster)
    return SimpleNamespace(**found)


def _launches(env):
    """In turns, so that a slow spell of the machine falls on all."""
    times = {name: [] for name in PROGRAMS}
    for turn in range(max(LAUNCHES.values())):
        for name in (name for name in PROGRAMS if turn < LAUNCHES[name]):
            terminal, *pair = dashboards.launch(PROGRAMS[name], env)
            with terminal:
                times[name].append(pair)
    return times


def _list_running(home, cluster):
    started_at = time.perf_counter()
    output = subprocess.check_output([EXECUTABLE, "jobs", "--state", "running"], env=home.env)
    elapsed = time.perf_counter() - started_at
    assert output.count(b" running ") == cluster.queue.step
    return elapsed


def _from_cold(cluster):
    """The time to the first row with no daemon and no store."""
    with Home() as home:
        home.configure(hpc=cluster.table)
        with Recorder([EXECUTABLE], home.env) as terminal:
            return terminal.when(lambda: dashboards.rows(terminal)) - terminal.started_at


def _polls(cluster):
    """The daemon's CPU time for the first poll, and the mean for later ones."""
    with Home() as home, Cluster(0, 0) as empty:
        # So that the daemon's start-up doesn't count as part of the first poll.
        home.configure(other=empty.table)
        home.start()
        first = cpu_until_quiet(home.daemon, lambda: (home.configure(hpc=cluster.table), home.start()))
        later = []
        for _ in range(4):
            cluster.advance()
            later.append(cpu_until_quiet(home.daemon, home.poll))
    return first, mean(later)


def _keys_during_polls(terminal, home, cluster):
    def keep_polling():
        for _ in range(_POLLS_UNDER_KEYS):
            time.sleep(1)
            cluster.advance()
            home.poll()

    cluster.prepare(_POLLS_UNDER_KEYS)
    with ThreadPoolExecutor() as pool:
        polling = pool.submit(keep_polling)
        times = dashboards.key_presses(terminal)
        polling.result()
    return times


def _at_rest(terminal, home, cluster, polls):
    """Each interval has one poll, which finds 1% of the jobs changed.

    It is asked for, as a daemon that has only just connected waits longer than usual between its own.
    """
    cluster.prepare(polls)
    home.poll()
    time.sleep(3)
    found = []
    for _ in range(polls):
        cluster.advance()
        with ThreadPoolExecutor() as pool:
            measuring = pool.submit(dashboards.at_rest, [terminal.process, home.daemon], _POLL)
            time.sleep(0.5)
            home.poll()
            found.append(measuring.result())
    shares, memory = zip(*found, strict=True)
    return mean(shares), map(max, zip(*memory, strict=True))


def _print_figures(size, found):
    rows = []
    for name, each in vars(found).items():
        memory = report.size(each.memory) + (f" + {report.size(each.daemon_memory)}" if name == "qdeck" else "")
        times = map(report.seconds, (each.first_row, each.first_key, median(each.keys), max(each.keys)))
        rows.append((name, *times, memory, report.percent(each.cpu)))
    headings = ("", "First row", "First key", "Key, median", "Key, worst", "Memory", "CPU at rest")
    report.table(f"{size:,} jobs, {10 * size:,} in history, {size // 20:,} nodes", headings, rows)


def _print_targets(found, small, sizes):
    ours, turm = found.qdeck, found.turm
    wait, room = report.seconds, report.size
    targets = [
        ("Launch to first row", wait, ours.first_row, turm.first_row, "turm", 0.75),
        ("", wait, ours.first_row, small.first_row, f"qdeck at {sizes[0]:,} jobs", 1.2),
        ("Launch to first key", wait, ours.first_key, turm.first_key, "turm", 0.75),
        ("", wait, ours.first_key, small.first_key, f"qdeck at {sizes[0]:,} jobs", 1.2),
        ("First row from cold", wait, ours.cold, turm.first_row, "turm", 2),
        ("", wait, ours.cold, found.lazyslurm.first_row, "lazyslurm", 0.25),
        ("Worst key, during polls", wait, max(ours.keys), max(turm.keys), "turm's worst", 0.2),
        *(
            (f"{kind}, slowest ({step})", wait, seconds, median(turm.keys), "turm's median key", 0.5)
            for kind, (seconds, step) in ours.steps.items()
        ),
        ("Dashboard's memory", room, ours.memory, turm.memory, "turm", 0.35),
        ("With the daemon's", room, ours.memory + ours.daemon_memory, turm.memory, "turm", 1),
        ("CPU at rest, with the daemon's", report.percent, ours.cpu, turm.cpu, "turm", 0.05),
        ("CPU of a poll with 1% changed", wait, ours.later_poll, ours.first_poll, "the first poll", 0.2),
        ("qdeck jobs --state running", wait, ours.listing, turm.first_row, "turm's first row", 0.25),
    ]
    rows = [
        (measure, show(value), f"{show(base)}, {whose}", *report.verdict(value, base, most))
        for measure, show, value, base, whose, most in targets
    ]
    report.table(f"Targets at {sizes[-1]:,} jobs", ("Measure", "qdeck", "Against", "Ratio", "At most", ""), rows)
