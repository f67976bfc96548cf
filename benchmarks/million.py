"""The dashboard's keys at a million live jobs against a tenth of that, while polls are written."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from statistics import median

from benchmarks import dashboards, queries, report
from benchmarks.home import Home
from benchmarks.slurm.cluster import Cluster
from benchmarks.slurm.turns import prepare_listings
from qdeck_backends.testing.command import EXECUTABLE
from qdeck_store.db.datasets import JOBS
from qdeck_store.db.reader import Reader

SIZES = (100_000, 1_000_000)
# The default order has an index, and this one is found by reading every job.
_ROUNDS = ("default", "name", "default")
_NODES = 5000
_POLLS_IN_A_ROUND = 2
_SECONDS_IN_A_ROUND = 8
_MOST = 1.5


class Site:
    """A queue of one size, with its daemon and an open dashboard."""

    def __init__(self, stack, size):
        self.cluster = stack.enter_context(Cluster(size, _NODES))
        self.home = stack.enter_context(Home())
        self._stack = stack
        self.presses = []

    def fill(self):
        self.home.configure(hpc=self.cluster.table)
        self.home.start()
        prepare_listings(self.cluster, len(_ROUNDS) * _POLLS_IN_A_ROUND)

    def open(self):
        self.terminal = self._stack.enter_context(dashboards.launch(EXECUTABLE, self.home.env)[0])
        self.tour = queries.Tour(self.terminal, self._stack.enter_context(closing(Reader(self.home.paths))))

    def press_during_polls(self, sort):
        def keep_polling():
            for _ in range(_POLLS_IN_A_ROUND):
                time.sleep(0.5)
                self.cluster.advance()
                self.home.poll()

        self.tour.sort_by(sort)
        with ThreadPoolExecutor() as pool:
            polling = pool.submit(keep_polling)
            self.presses.append(dashboards.key_presses(self.terminal, _SECONDS_IN_A_ROUND))
            polling.result()

    def query(self):
        self.tour.jump("default")
        self.tour.search("Filter", JOBS, "zz")


def run():
    with ExitStack() as stack:
        sites = small, large = [Site(stack, size) for size in SIZES]
        with ThreadPoolExecutor() as pool:
            list(pool.map(Site.fill, sites))
        for site in sites:
            site.open()
        # In turns, so that a slow spell of the machine falls on both.
        for sort in _ROUNDS:
            for site in sites:
                site.press_during_polls(sort)
        for site in sites:
            site.query()
    _print(_figures(small), _figures(large))


def _figures(site):
    presses = [seconds for each in site.presses for seconds in each]
    steps = {kind: max(map(median, steps.values())) for kind, steps in site.tour.times.items()}
    return {"Worst key, during polls": max(presses), "Median key": median(presses), **steps}


def _print(small, large):
    rows = []
    for measure, base in small.items():
        ratio, *target = report.verdict(large[measure], base, _MOST)
        has_target = measure.startswith("Worst key")
        rows.append(
            (measure, *map(report.seconds, (base, large[measure])), ratio, *(target if has_target else ("", "")))
        )
    report.table(
        "Keys, by the number of live jobs", ("", *(f"{size:,}" for size in SIZES), "Ratio", "At most", ""), rows
    )
