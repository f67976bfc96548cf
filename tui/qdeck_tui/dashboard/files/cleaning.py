"""What qdeck made on a cluster, with the offer to remove it."""

import posixpath
from collections.abc import Sequence

from qdeck import cleaning
from qdeck.session import Session
from qdeck_store.answers import Clutter
from qdeck_tui.dashboard.drawing import gauges
from qdeck_tui.dashboard.drawing.spans import Line, Span, fitted
from qdeck_tui.dashboard.files.removal import MOST_NAMED, RemovalPage
from qdeck_tui.dashboard.keys import key
from qdeck_tui.dashboard.session import DashboardSession

_MOST_LISTED = 500


class CleaningPage(RemovalPage[Clutter]):
    BINDINGS = [key("x", "remove", "Remove those not kept")]
    NOTHING_FOUND = "There is nothing to clean."

    def __init__(self, session: DashboardSession, cluster: str) -> None:
        super().__init__(f"qdeck's folders on {cluster}", session, cluster)

    def find_folders(self, session: Session) -> list[Clutter]:
        found, _ = cleaning.Cleaning(self.cluster).find(session)
        return found

    def remove_folders(self, session: Session, chosen: Sequence[Clutter]) -> list[str]:
        _, failures = cleaning.Cleaning(self.cluster).remove(session, chosen)
        return failures

    def removable(self, found: Sequence[Clutter]) -> list[Clutter]:
        return cleaning.removable(found)

    def listing(self, found: Sequence[Clutter]) -> list[Line]:
        return _lines(found, _MOST_LISTED)

    def question(self, chosen: Sequence[Clutter]) -> tuple[str, list[Line]]:
        return cleaning.question(chosen), _lines(chosen, MOST_NAMED)


def _lines(found: Sequence[Clutter], most: int) -> list[Line]:
    lines = []
    for each in found[:most]:
        start = [*fitted([Span(each.kind, "info")], 12), *fitted(gauges.size(each.size), 6, right=True)]
        lines.append([*start, Span(f"  {each.of or posixpath.basename(each.path)}")])
        if each.kept:
            lines.append([Span(" " * 20), Span(f"Kept: {each.kept}", "warn")])
    return lines + ([[Span(f"and {len(found) - most:,} more", "dim")]] if len(found) > most else [])
