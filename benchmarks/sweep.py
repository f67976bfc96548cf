"""Submitting a sweep of 10,000 rows, beside a plain array of that size."""

import time
from collections import Counter
from statistics import median

from benchmarks import report
from benchmarks.home import Home
from benchmarks.slurm.cluster import Cluster

ROWS = 10_000
_RUNS = 5
_JOBS = {
    "Plain array": ("--array", f"1-{ROWS}", "--", "./train"),
    "Grid": ("--grid", "lr=1..100", "--grid", f"seed=1..{ROWS // 100}", "--", "./train", "{lr}", "{seed}"),
    "CSV file": ("--each", "samples.csv", "--", "./align", "{sample}", "{reads}", "{reference}"),
}


def run():
    runs = [{name: _submit(words) for name, words in _JOBS.items()} for _ in range(_RUNS)]
    seconds = {name: median(each[name][0] for each in runs) for name in _JOBS}
    # A poll may fall into any one run.
    commands = {name: min((each[name][1] for each in runs), key=Counter.total) for name in _JOBS}
    rows = []
    for name in _JOBS:
        sent = ", ".join(f"{count} {command}" for command, count in sorted(commands[name].items()))
        is_same = "met" if commands[name] == commands["Plain array"] else "MISSED"
        verdict = report.verdict(seconds[name], seconds["Plain array"], 2)
        rows.append((name, report.seconds(seconds[name]), *verdict, sent, is_same))
    headings = ("", "Submit", "Ratio", "At most", "", "Scheduler commands", "The same")
    report.table(f"Submitting {ROWS:,} tasks", headings, rows)


def _submit(words):
    """The time that the command takes, and the scheduler's commands that were run meanwhile."""
    with Cluster(1000, 50) as cluster, Home() as home:
        lines = (f"s{number:05},reads/s{number:05} R1.fastq.gz,genomes/hg38.fa\n" for number in range(ROWS))
        (home.cwd / "samples.csv").write_text("sample,reads,reference\n" + "".join(lines))
        home.configure(hpc=cluster.table)
        home.start()
        asked, began = len(cluster.requests), time.perf_counter()
        home.run("submit", "-c", "hpc", *words)
        seconds = time.perf_counter() - began
        commands = Counter(each[0] for each in cluster.requests[asked:])
        assert home.count(f"json_extract(tasks, '$.pending') = {ROWS}") == 1
        return seconds, commands
