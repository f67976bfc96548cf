"""What polls cost the daemon with pending arrays of 4,000,000 tasks, beside arrays of 10."""

from statistics import median

from benchmarks import report
from benchmarks.home import Home, cpu_until_quiet, megabytes
from benchmarks.slurm.cluster import Cluster

SMALL, LARGE = 10, 4_000_000
ROUNDS = 3
# The system counts CPU time in hundredths of a second, which is more than one poll takes.
POLLS = 40
_FIRST_ID = 8_000_000
# What one array's rows become at each poll, from its id and its size.
_CHANGES = {
    "An array appears": lambda array, size: [(f"{array}_[1-{size}]", "PENDING", "Priority")],
    "Nothing changes": lambda array, size: [(f"{array}_[1-{size}]", "PENDING", "Priority")],
    "Its reason changes": lambda array, size: [(f"{array}_[1-{size}]", "PENDING", "Resources")],
    "Three tasks start": lambda array, size: [
        *((f"{array}_{task}", "RUNNING", "None") for task in (1, 2, 3)),
        (f"{array}_[4-{size}]", "PENDING", "Resources"),
    ],
}


def run():
    # In turns, so that a slow spell of the machine falls on both sizes.
    runs = [{size: _measure(size) for size in (SMALL, LARGE)} for _ in range(ROUNDS)]
    rows = []
    for name in runs[0][SMALL]:
        small, large = (median(each[size][name] for each in runs) for size in (SMALL, LARGE))
        written = report.seconds if name in _CHANGES else report.size
        rows.append((name, written(small), written(large), *report.verdict(large, small, 1.2)))
    headings = ("", f"{SMALL} tasks", f"{LARGE:,} tasks", "Ratio", "At most", "")
    report.table("The daemon's CPU time for one poll, and its memory after them all", headings, rows)


def _measure(size):
    """Each poll finds the change in one more array."""
    with Cluster(0, nodes=4) as cluster, Home() as home:
        home.configure(hpc=cluster.table | {"poll": "1h"})
        home.start()
        arrays, figures = {}, {}
        for name, change in _CHANGES.items():

            def polls(change=change):
                for array in range(_FIRST_ID, _FIRST_ID + POLLS):
                    arrays[array] = change(array, size)
                    cluster.list_arrays(row for rows in arrays.values() for row in rows)
                    home.poll("hpc")

            figures[name] = cpu_until_quiet(home.daemon, polls) / POLLS
        counts = [job["tasks"] for job in home.json("jobs")]
        assert counts == [{"running": 3, "pending": size - 3}] * POLLS, counts
        return figures | {"Memory": megabytes(home.daemon)}
