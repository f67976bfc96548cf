"""Marking 5,000 jobs in the dashboard, and killing them."""

import re
from collections import Counter

from benchmarks import dashboards, report
from benchmarks.home import Home
from benchmarks.slurm.cluster import Cluster
from qdeck_backends.testing.command import EXECUTABLE

JOBS = 5000


def run():
    with Cluster(JOBS, JOBS // 20) as cluster, Home() as home:
        home.configure(hpc=cluster.table)
        home.start()
        with dashboards.launch(EXECUTABLE, home.env)[0] as terminal:
            marking = terminal.time("*", lambda: f"{JOBS:,} marked" in terminal.text)
            asking = terminal.time("x", lambda: f"Kill {JOBS:,} jobs?" in terminal.text)
            asked, steps = len(cluster.requests), set()

            def is_done():
                steps.update(re.findall(r"Killing ([\d,]+)/", terminal.text))
                return f"Killed {JOBS:,} jobs" in terminal.text

            killing = terminal.time("y", is_done)
        assert home.count("state = 'cancelled'") == JOBS
        calls = Counter(words[0] for words in cluster.requests[asked:])
    row = (*map(report.seconds, (marking, asking, killing)), calls["scancel"], calls["squeue"], len(steps))
    headings = ("Mark all", "Question", "Kill and read back", "scancel calls", "squeue calls", "Progress steps shown")
    report.table(f"Killing {JOBS:,} marked jobs", headings, [row])
