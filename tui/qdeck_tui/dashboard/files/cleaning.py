"""What qdeck made on a cluster, with the offer to remove it."""

import posixpath

from qdeck.cleaning import Cleaning, question
from qdeck_store.answers import Clutter
from qdeck_store.errors import QdeckError
from qdeck_tui.dashboard.drawing import gauges
from qdeck_tui.dashboard.drawing.spans import Line, Span, fitted, wrapped
from qdeck_tui.dashboard.forms.dialog import Confirm
from qdeck_tui.dashboard.forms.page import Page
from qdeck_tui.dashboard.keys import key
from qdeck_tui.dashboard.session import DashboardSession
from qdeck_tui.dashboard.threads import background

_MOST_LISTED, _MOST_NAMED = 500, 10


class CleaningPage(Page):
    BINDINGS = [key("x", "remove", "Remove those not kept")]

    def __init__(self, session: DashboardSession, cluster: str) -> None:
        super().__init__(f"qdeck's folders on {cluster}", self._draw)
        self._session, self._cluster, self._cleaning = session, cluster, Cleaning(cluster)
        self._found: list[Clutter] = []
        self._state = ("Looking…", "dim")

    def on_mount(self) -> None:
        background(self, self._look)

    async def _look(self) -> None:
        try:
            self._found, _ = await self._session.run(self._cleaning.find)
            self._state = ("" if self._found else "There is nothing to clean.", "ok")
        except QdeckError as error:
            self._found, self._state = [], (str(error), "bad")
        self._text.redraw()
        self.refresh_bindings()

    def _draw(self, width: int) -> list[Line]:
        state = wrapped(self._state[0], width, self._state[1]) if self._state[0] else []
        return state + _lines(self._found, _MOST_LISTED)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        cluster = self._session.clusters.get(self._cluster)
        can_remove = bool(cluster and not cluster.read_only) and any(not each.kept for each in self._found)
        return can_remove if action == "remove" else super().check_action(action, parameters)

    async def action_remove(self) -> None:
        chosen = [each for each in self._found if not each.kept]
        lines = _lines(chosen, _MOST_NAMED)
        await self.app.push_screen(
            Confirm(question(chosen), lambda _: lines, lambda: self.run_worker(self._remove(chosen)))
        )

    async def _remove(self, chosen: list[Clutter]) -> None:
        self._found, self._state = [], ("Removing…", "dim")
        try:
            _, errors = await self._session.run(self._cleaning.remove, chosen)
        except QdeckError as error:
            errors = [str(error)]
        if errors:
            self.notify("\n".join(errors[:5]), title="Not all were removed", severity="error")
        await self._look()


def _lines(found: list[Clutter], most: int) -> list[Line]:
    lines = []
    for each in found[:most]:
        start = [*fitted([Span(each.kind, "info")], 12), *fitted(gauges.size(each.size), 6, right=True)]
        lines.append([*start, Span(f"  {each.of or posixpath.basename(each.path)}")])
        if each.kept:
            lines.append([Span(" " * 20), Span(f"Kept: {each.kept}", "warn")])
    return lines + ([[Span(f"and {len(found) - most:,} more", "dim")]] if len(found) > most else [])
