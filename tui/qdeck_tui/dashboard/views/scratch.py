"""The Scratch tab: how full each disk is, in bytes, inodes and quota."""

import time
from contextlib import suppress

from qdeck import freshness
from qdeck.remote_files import Remote
from qdeck_store.db import datasets
from qdeck_store.errors import QdeckError
from qdeck_store.insight.trends import NEARLY_FULL, full_in, fullest_measure
from qdeck_store.profile import Ability
from qdeck_store.records import Scratch
from qdeck_store.text.units import format_duration, format_size
from qdeck_tui.dashboard.drawing import gauges
from qdeck_tui.dashboard.drawing.sheet import Sheet
from qdeck_tui.dashboard.drawing.spans import Line, Span, plain
from qdeck_tui.dashboard.keys import key
from qdeck_tui.dashboard.table.columns import Column, Context
from qdeck_tui.dashboard.views.base import View

# Flipping through the tabs must not probe the nodes each time.
_MEASURE_AT_MOST_EVERY = 60


def _used(disk: Scratch, context: Context) -> Line:
    if disk.bytes_used is None and disk.error:
        return [Span("can't be read", "bad")]
    if disk.bytes_used is None:
        return [Span("size not known" if disk.measured_at else "not measured", "dim")]
    # As df does, leave out what only root may use.
    usable = disk.bytes_total if disk.bytes_free is None else disk.bytes_used + disk.bytes_free
    return [
        *gauges.bar(disk.bytes_used, usable, context.bar_width),
        Span(" "),
        *gauges.percent(disk.bytes_used, usable),
    ]


def _quota(disk: Scratch, _: Context) -> Line:
    return gauges.share(disk.quota_used, disk.quota_bytes, 6, format_size) if disk.quota_bytes else plain(None)


def _filling(disk: Scratch, context: Context) -> float | None:
    with suppress(QdeckError):
        return context.session.store.read_now(lambda reader: full_in(reader, disk))
    return None


def _trend(disk: Scratch, context: Context) -> Line:
    if (seconds := _filling(disk, context)) is None:
        return plain(None)
    unit = 86400 if seconds > 2 * 86400 else 3600 if seconds > 5400 else 60
    about = format_duration(max(1, round(seconds / unit)) * unit)
    return [Span(f"full in about {about}", "bad" if seconds < 6 * 3600 else "warn")]


def _measured(disk: Scratch, context: Context) -> Line:
    stale = [Span("stale ", "warn")] if disk.measured_at and (disk.error or context.session.why_stale(disk)) else []
    return stale + gauges.ago(disk.measured_at, context.now)


class ScratchView(View[Scratch]):
    NAME = "scratch"
    TOPIC = "scratch"
    DATASET = datasets.SCRATCH
    FILTER_EXAMPLE = "cluster:hpc  used>80  free<50G"
    COLUMNS = (
        Column("cluster", lambda disk, _: [Span(disk.cluster, "info")], least=10, most=20),
        Column("node", lambda disk, _: [Span(disk.node, "bold") if disk.node else Span("shared", "dim")], least=15),
        Column("path", lambda disk, _: [Span(disk.path)], least=18, most=44, keeps_end=True),
        Column("used", _used),
        Column("free", lambda disk, _: gauges.size(disk.bytes_free), right=True),
        Column("size", lambda disk, _: gauges.size(disk.bytes_total, "dim"), right=True, rank=4),
        Column("inodes", lambda disk, _: gauges.percent(disk.inodes_used, disk.inodes_total), right=True, rank=3),
        Column("quota", _quota, rank=2, optional=True),
        Column("trend", _trend, rank=2, optional=True),
        Column("measured", _measured, right=True, rank=1, ticks=True),
    )

    BINDINGS = [
        key("f", "files", "Files", "Browse it, and see what fills it"),
        key("u", "leftovers", "Leftovers", "List what your finished jobs left on scratch"),
        key("X", "clean", "Clean", "List qdeck's job folders and snapshots, and offer to remove them"),
    ]

    _measured_at = -float("inf")

    def opened(self) -> None:
        super().opened()
        if time.monotonic() - self._measured_at > _MEASURE_AT_MOST_EVERY:
            self._measured_at = time.monotonic()
            self.run_worker(self._measure())

    async def _measure(self) -> None:
        self.show_activity("Measuring scratch…")
        # A failure shows in the cluster's health, or in the disk's own row.
        with suppress(QdeckError):
            await self.session.run(freshness.refresh, only="scratch")
        self.show_activity("")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "files":
            return self._remote() is not None
        needed = {"leftovers": Ability.LEFTOVERS, "clean": Ability.FETCH}.get(action)
        return needed is None or bool(self.selected and self.session.can(self.selected.cluster, needed))

    def _remote(self) -> Remote | None:
        disk = self.selected
        if disk is None or not self.session.can(disk.cluster, Ability.FETCH):
            return None
        return Remote.of_scratch(self.session.clusters[disk.cluster], disk)

    async def action_files(self) -> None:
        from qdeck_tui.dashboard.files.browser import Browser

        if remote := self._remote():
            await self.app.push_screen(Browser(self.session, remote))

    async def action_clean(self) -> None:
        from qdeck_tui.dashboard.files.cleaning import CleaningPage

        assert self.selected
        await self.app.push_screen(CleaningPage(self.session, self.selected.cluster))

    async def action_leftovers(self) -> None:
        from qdeck_tui.dashboard.files.leftovers import LeftoversPage

        assert self.selected
        await self.app.push_screen(LeftoversPage(self.session, self.selected.cluster))

    def name_of(self, record: Scratch) -> str:
        return record.path

    def nothing_here(self) -> list[Line]:
        if not self.session.able(Ability.SCRATCH):
            return [[Span("None of these clusters has scratch that qdeck can measure.", "dim")]]
        return [
            [Span("No scratch has been measured.", "bold")],
            [],
            [Span("Name the folders to watch in a cluster's table in the config:")],
            [Span('scratch = ["/scratch"]', "info")],
        ]

    def describe(self, record: Scratch, sheet: Sheet) -> None:
        context = self.table.context()._replace(bar_width=12)
        place = f"on {record.cluster}:{record.node}" if record.node else f"shared by the nodes of {record.cluster}"
        sheet.add([Span(record.path, "bold")], [Span(place, "dim")])
        sheet.say(self.session.why_stale(record), "warn")
        sheet.say(record.error, "bad")
        if (fullest := fullest_measure(record)) and fullest[0] >= NEARLY_FULL:
            sheet.say(f"Nearly full: {fullest[0]:.0%} of its {fullest[1]} in use.", "bad bold")
        if record.bytes_used is None and not record.error:
            sheet.say("A node's own disk can be measured while one of your jobs runs there.", "dim")
        files = gauges.share(record.quota_inodes_used, record.quota_inodes, 6, gauges.rounded)
        sheet.gap()
        sheet.facts(
            ("Used", _used(record, context)),
            ("Free", [*gauges.size(record.bytes_free), Span(" of ", "dim"), *gauges.size(record.bytes_total)]),
            ("Trend", _trend(record, context) if _filling(record, context) else None),
            ("Inodes", gauges.share(record.inodes_used, record.inodes_total, 12, gauges.rounded)),
            ("My quota", _quota(record, context) if record.quota_bytes else None),
            ("My files", files if record.quota_inodes else None),
            ("Grace", plain(record.quota_grace, "bad") if record.quota_grace else None),
            ("Measured", _measured(record, context)),
        )
