"""Fifty clusters in one daemon: how often forty are polled while the other ten answer, and while they hang."""

import time
from collections import defaultdict
from contextlib import closing
from itertools import pairwise
from statistics import median

from benchmarks import report
from benchmarks.home import Home, megabytes
from benchmarks.slurm.cluster import Cluster
from qdeck_store.db.reader import Reader
from qdeck_store.states import Health

JOBS, NODES = 1000, 50
# Shortened, to see many polls and timeouts in a short run.
POLL, TIMEOUT, DURATION = 5, 10, 26


def run():
    with Cluster(JOBS, NODES) as good, Cluster(JOBS, NODES) as bad, Home() as home:
        tables = {f"good{n}": good.table for n in range(40)} | {f"bad{n}": bad.table for n in range(10)}
        home.configure(**{name: table | {"poll": POLL, "timeout": TIMEOUT} for name, table in tables.items()})
        home.start()
        with home.client.watch(), closing(Reader(home.paths)) as reader:
            # The first polls are further apart, to make up for the commands of connecting.
            time.sleep(6 * POLL)
            rows = [("All answer", *_watch(reader), report.size(megabytes(home.daemon)))]
            (bad.bin / "squeue").write_text("#!/bin/sh\nexec sleep 600\n")
            rows.append(("Ten hang", *_watch(reader), report.size(megabytes(home.daemon))))
    title = f"50 clusters of {JOBS:,} jobs, set to poll every {POLL} s: the time between polls of the other 40"
    report.table(title, ("", "Median", "Longest", "Stale clusters", "Memory"), rows)


def _watch(reader):
    polls, started_at = defaultdict(set), time.time()
    while time.time() < started_at + DURATION:
        for cluster in reader.clusters():
            if cluster.name.startswith("good") and cluster.polled_at > started_at:
                polls[cluster.name].add(cluster.polled_at)
        time.sleep(0.5)
    assert len(polls) == 40 and min(map(len, polls.values())) > 1
    gaps = [after - before for times in polls.values() for before, after in pairwise(sorted(times))]
    stale = sum(cluster.health is Health.STALE for cluster in reader.clusters())
    return report.seconds(median(gaps)), report.seconds(max(gaps)), stale
