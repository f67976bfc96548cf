"""Small plots of each cluster's slots in use and queue depth."""

import time
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from qdeck_store.db.reader import Reader
from qdeck_store.text.plots import resampled
from qdeck_tui.dashboard.drawing.gauges import plot
from qdeck_tui.dashboard.drawing.spans import Line, Span, fitted

SPANS = (("hour", 3600), ("day", 86400), ("week", 7 * 86400))
_BUCKETS = 120
# While nobody looks at the nodes, samples come about every quarter of an hour, so a gap this short is no outage.
_BRIDGED = 1200
_NAME, _FIGURE = 11, 15


class Load(NamedTuple):
    cluster: str
    total: int
    used: list[float | None]
    waiting: list[float | None]


def read_loads(reader: Reader, seconds: float) -> list[Load]:
    since, step = time.time() - seconds, seconds / _BUCKETS
    loads = []
    for cluster in reader.clusters():
        if samples := reader.load_samples(cluster.name, since):
            total = max(each.slots_total or 0 for each in samples)
            load = Load(cluster.name, total, [None] * _BUCKETS, [None] * _BUCKETS)
            for bucket, alike in groupby(samples, lambda each: int((each.at - since) / step)):
                peaks = [(each.slots_used or 0, each.jobs_waiting or 0) for each in alike]
                for index in range(min(bucket, _BUCKETS - 1), min(_BUCKETS, bucket + 1 + int(_BRIDGED / step))):
                    load.used[index], load.waiting[index] = map(max, zip(*peaks, strict=True))
            loads.append(load)
    return loads


def draw_loads(loads: Sequence[Load], width: int, height: int) -> list[Line]:
    if not loads:
        return [[Span("Nothing has been recorded in this time.", "dim")]]
    columns = max(1, (width - _NAME) // 2 - _FIGURE)
    rows = max(1, min(3, height // len(loads)))
    lines: list[Line] = []
    for load in loads[:height]:
        deepest = max(filter(None, load.waiting), default=0)
        used = plot(resampled(load.used, columns), load.total, rows, "key")
        waiting = plot(resampled(load.waiting, columns), deepest, rows, "warn")
        for row in range(rows):
            labels = (load.cluster, f" of {load.total:,} slots", f" peak {deepest:,}") if row == rows - 1 else ("",) * 3
            lines.append(
                [
                    *fitted([Span(labels[0], "info")], _NAME),
                    *used[row],
                    *fitted([Span(labels[1], "dim")], _FIGURE),
                    *waiting[row],
                    Span(labels[2], "dim"),
                ]
            )
    return lines
