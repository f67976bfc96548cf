"""What the user's finished jobs left on a cluster's scratch, with the offer to remove qdeck's own folders."""

from collections.abc import Sequence

from qdeck import tidying
from qdeck.session import Session
from qdeck.tidying import LeftoverFields
from qdeck_store.text.units import plural
from qdeck_tui.dashboard.drawing import gauges
from qdeck_tui.dashboard.drawing.spans import Line, Span, fitted
from qdeck_tui.dashboard.files.removal import MOST_NAMED, RemovalPage
from qdeck_tui.dashboard.keys import key
from qdeck_tui.dashboard.session import DashboardSession


class LeftoversPage(RemovalPage[LeftoverFields]):
    BINDINGS = [key("x", "remove", "Remove qdeck's folders")]
    NOTHING_FOUND = "Your finished jobs left nothing."

    def __init__(self, session: DashboardSession, cluster: str) -> None:
        super().__init__(f"Left on the scratch of {cluster}", session, cluster)

    def find_folders(self, session: Session) -> list[LeftoverFields]:
        return tidying.find_leftovers(session, self.cluster)

    def remove_folders(self, session: Session, chosen: Sequence[LeftoverFields]) -> list[str]:
        _, failures = tidying.remove_leftovers(session, chosen)
        return failures

    def removable(self, found: Sequence[LeftoverFields]) -> list[LeftoverFields]:
        return tidying.removable(found)

    def listing(self, found: Sequence[LeftoverFields]) -> list[Line]:
        return _lines(found)

    def question(self, chosen: Sequence[LeftoverFields]) -> tuple[str, list[Line]]:
        more = [[Span("…", "dim")]] if len(chosen) > MOST_NAMED else []
        return f"Remove {plural(len(chosen), 'folder')}?", _lines(chosen[:MOST_NAMED]) + more


def _lines(leftovers: Sequence[LeftoverFields]) -> list[Line]:
    lines = []
    for each in leftovers:
        place = [*fitted([Span(each.node or "shared", "info")], 10), *fitted(gauges.size(each.size), 6, right=True)]
        lines.append([*place, Span(f"  {each.path}")])
        if each.error or each.has_results or not each.tag:
            remark = "It holds the only copy of the job's results." if each.has_results else "qdeck didn't make it."
            lines.append([Span(" " * 18), Span(each.error or f"Kept. {remark}", "warn" if each.tag else "dim")])
    return lines
