"""Pages that only show something: the help, and the clusters."""

import time
from dataclasses import replace
from functools import cache
from itertools import zip_longest
from typing import Any

from textual.screen import Screen

from qdeck_tui.dashboard.bars import HEALTH
from qdeck_tui.dashboard.drawing.gauges import ticking
from qdeck_tui.dashboard.drawing.sheet import Sheet
from qdeck_tui.dashboard.drawing.spans import Line, Span, fitted, wrapped
from qdeck_tui.dashboard.forms.page import Page
from qdeck_tui.dashboard.keys import bindings_of, key_name
from qdeck_tui.dashboard.session import DashboardSession
from qdeck_tui.dashboard.table.widget import Table
from qdeck_tui.dashboard.views.base import View
from qdeck_tui.dashboard.views.registry import TABS

# The help's sections, and the ids of their keys. A tab's other keys come before them.
_SECTIONS = {
    "Change jobs": "kill hold resize restart delete_job mark mark_all",
    "Start something": "submit edit shell notebook",
    "Work inside a job": "attach code forward browse stop_forwards",
    "Clusters and alerts": "poll clusters add_cluster login colleagues spending alerts",
    "The table": "filter back details pane copy sort_next sort_previous sort_reverse fold plot_span",
    "Move around": "down up page_down page_up first last tabs next_tab previous_tab",
    "The dashboard": "palette help quit",
}
_NARROWEST_COLUMN, _COLUMN_GAP = 56, 4
_KEYS_WIDTH = 11


def help_page(home: Screen[None], view: View[Any]) -> Page:
    entries = _help_entries(home, view)
    listed = " ".join(_SECTIONS.values()).split()
    first_title = "Look at a job" if view.TOPIC == "jobs" else view.NAME.title()
    sections = {first_title: [entry for name, entry in entries.items() if name not in listed]}
    sections |= {title: [entries[each] for each in ids.split() if each in entries] for title, ids in _SECTIONS.items()}

    @cache
    def draw(width: int) -> list[Line]:
        has_two_columns = width >= 2 * _NARROWEST_COLUMN + _COLUMN_GAP
        column = (width - _COLUMN_GAP) // 2 if has_two_columns else width
        blocks = [_key_section(title, rows, column) for title, rows in sections.items() if rows]
        blocks.append(_filter_section(view, column))
        return _side_by_side(blocks, column) if has_two_columns else _stacked(blocks)

    page = Page("Keys", draw)
    page.add_class("help")
    return page


def _help_entries(home: Screen[None], view: View[Any]) -> dict[str, tuple[str, str]]:
    """Each binding's keys and what they do, by id. The tabs share one entry."""
    entries = {}
    for binding in (*bindings_of(type(view)), *bindings_of(type(home)), *bindings_of(Table)):
        keys = view.session.settings.keys.get(str(binding.id), binding.key).split(",")
        names = " ".join(key_name(home, replace(binding, key=each.strip())) for each in keys)
        entries[str(binding.id)] = (names, binding.tooltip)
    tab_keys = [entries.pop(tab)[0] for tab in TABS]
    return entries | {"tabs": (f"{tab_keys[0]} to {tab_keys[-1]}", "Go to that tab")}


def _key_section(title: str, entries: list[tuple[str, str]], width: int) -> list[Line]:
    sheet = Sheet(width)
    sheet.heading(title)
    for names, text in entries:
        for index, part in enumerate(wrapped(text, width - _KEYS_WIDTH)):
            sheet.lines.append(fitted([] if index else [Span(names, "key bold")], _KEYS_WIDTH) + part)
    return sheet.lines


def _filter_section(view: View[Any], width: int) -> list[Line]:
    sheet = Sheet(width)
    sheet.heading("Filters")
    sheet.say(view.FILTER_EXAMPLE, "info")
    sheet.say('Every word must match. A comma means "or", a leading - means "not", and * is any text.')
    sheet.say(f"Fields: {', '.join(view.DATASET.fields)}.", "dim")
    return sheet.lines


def _stacked(blocks: list[list[Line]]) -> list[Line]:
    return [line for block in blocks for line in ([], *block)][1:]


def _side_by_side(blocks: list[list[Line]], column: int) -> list[Line]:
    """Two columns that are read one after the other, as even as whole blocks allow."""
    splits = [(_stacked(blocks[:count]), _stacked(blocks[count:])) for count in range(1, len(blocks))]
    left, right = min(splits, key=lambda split: max(map(len, split)))
    return [fitted(a or [], column + _COLUMN_GAP) + (b or []) for a, b in zip_longest(left, right)]


def clusters_page(session: DashboardSession) -> Page:
    def draw(width: int) -> list[Line]:
        sheet = Sheet(width)
        for cluster in session.clusters.values():
            (glyph, tone), profile = HEALTH[cluster.health], cluster.profile
            sheet.heading(cluster.name)
            sheet.say(cluster.error, tone)
            sheet.facts(
                ("Health", [Span(f"{glyph} {cluster.health}", tone)]),
                ("Polled", f"{ticking(time.time() - cluster.polled_at)} ago" if cluster.polled_at else "never"),
                ("Scheduler", f"{profile.title or cluster.scheduler} {profile.version or ''}"),
                ("Host", cluster.host),
                ("User", profile.user),
                ("Polling", _rate(cluster.poll_rate)),
                ("Asked for", _rate(cluster.request_rate)),
                ("Access", "read-only" if cluster.read_only else None),
            )
            sheet.lines.append([])
        sheet.facts(("Config", str(session.paths.config)), ("Log", str(session.paths.log)))
        return sheet.lines

    return Page("Clusters", draw)


def _rate(commands: float | None) -> str | None:
    return None if commands is None else f"{commands:.1f} commands/min"
