"""Sorting, filtering, jumping and searching in qdeck's dashboard, each timed until the right rows are on screen."""

import re
import statistics
from collections import defaultdict
from contextlib import closing

from benchmarks.dashboards import rows, selected
from benchmarks.slurm.model import FIRST_ID, name_of
from qdeck_store.db.datasets import HISTORY, JOBS
from qdeck_store.db.paging import Query
from qdeck_store.db.reader import Reader

ROUNDS = 3
_SORT_OF = {"mem": "memory"}
_KEPT_ROW = 20
_IN_FILTER = "Keep the filter"
_HEADINGS = 3


class Tour:
    """`times` has a list for each kind of step and step."""

    def __init__(self, terminal, reader):
        self._terminal, self._reader = terminal, reader
        self.times = defaultdict(lambda: defaultdict(list))

    def sort_and_jump(self):
        """From each sort to the next: with the cursor on the first row, then on a row that it has to keep."""
        terminal, reader = self._terminal, self._reader
        for sort in self._sorts():
            self._sort(sort, ">")
            self.jump(sort)
        kept = Query(JOBS).at(reader, _KEPT_ROW)
        terminal.time("j" * _KEPT_ROW, lambda: selected(terminal) == int(kept.record.id))
        for sort in self._sorts():
            near = self._ids(Query(JOBS, sort).around(reader, kept, 1))
            self._time("Sort", f"{sort}, keeping a row", ">", lambda: self._sorted_by() == sort and self._has(near))  # noqa: B023
        self.show("g", JOBS)

    def sort_by(self, wanted):
        """From the first row, through the columns between."""
        self._terminal.catch_up()
        if (now := self._sorted_by()) == wanted:
            return
        first = self._ids(Query(JOBS, now).first(self._reader, 5))
        self._terminal.time("g", lambda: self._starts(first))
        for sort in self._sorts(backwards=wanted == "default"):
            self._sort(sort, "<" if wanted == "default" else ">")
            if sort == wanted:
                return

    def _sort(self, sort, key):
        first = self._ids(Query(JOBS, sort).first(self._reader, 5))
        self._time("Sort", sort, key, lambda: self._sorted_by() == sort and self._starts(first))

    def jump(self, sort):
        """To the last row and back, in the order that is showing."""
        query = Query(JOBS, sort)
        first, last = self._ids(query.first(self._reader, 5)), self._ids(query.last(self._reader, 1))
        self._time("Jump to end", f"by {sort}", "G", lambda: [selected(self._terminal)] == last)
        self._time("Jump to end", f"back by {sort}", "g", lambda: self._starts(first))

    def _sorts(self, *, backwards=False):
        """Those that `>` goes through. It skips columns that there is no room for."""
        while True:
            headings = [_SORT_OF.get(word, word) for word in re.findall("[a-z]+", self._headings().lower())]
            sorts = ["default", *(each for each in headings if each in JOBS.orders), "default"]
            if backwards:
                sorts.reverse()
            yield (sort := sorts[sorts.index(self._sorted_by()) + 1])
            if sort == "default":
                return

    def _headings(self):
        return self._terminal.lines[_HEADINGS].partition("││")[0]

    def _sorted_by(self):
        arrow = re.search(r"(\w+)[↑↓]", self._headings().lower())
        return _SORT_OF.get(arrow[1], arrow[1]) if arrow else "default"

    def _has(self, ids):
        return str(ids)[1:-1] in str(list(rows(self._terminal)))

    def search(self, kind, dataset, text):
        """Letter by letter, as it is typed."""
        terminal = self._terminal
        terminal.time("/", lambda: _IN_FILTER in terminal.text)
        for length in range(1, len(text) + 1):
            typed = text[:length]
            first = self._ids(Query(dataset, filter=typed).first(self._reader, 5))
            self._time(kind, typed, typed[-1], lambda: f"/{typed} " in terminal.text and self._starts(first))  # noqa: B023
        first = self._ids(Query(dataset).first(self._reader, 5))
        terminal.time("escape", lambda: _IN_FILTER not in terminal.text and self._starts(first))

    def show(self, key, dataset):
        first = self._ids(Query(dataset).first(self._reader, 5))
        self._terminal.time(key, lambda: self._starts(first))

    def _time(self, kind, step, key, shown):
        self.times[kind][step].append(self._terminal.time(key, shown))

    def _starts(self, ids):
        return list(rows(self._terminal))[:5] == ids

    def _ids(self, page):
        return [int(entry.record.id) for entry in page.entries]


def slowest_steps(terminal, home, queue):
    """For each kind, the step whose median time is longest, as (seconds, step)."""
    with closing(Reader(home.paths)) as reader:
        tour = Tour(terminal, reader)
        tour.show("g", JOBS)
        for _ in range(ROUNDS):
            tour.sort_and_jump()
            for text in (name_of(queue.live[queue.size // 2]), "state:run", "nosuch"):
                tour.search("Filter", JOBS, text)
            tour.show("5", HISTORY)
            for text in (name_of(FIRST_ID - 9 * queue.size), "state:fail", "nosuch"):
                tour.search("History search", HISTORY, text)
            tour.show("1", JOBS)
    return {
        kind: max((statistics.median(times), step) for step, times in steps.items())
        for kind, steps in tour.times.items()
    }
