"""What the user's finished jobs left on a cluster's scratch, with the offer to remove qdeck's own folders."""

from collections.abc import Sequence

from qdeck import tidying
from qdeck.tidying import LeftoverFields
from qdeck_store.errors import QdeckError
from qdeck_store.text.units import plural
from qdeck_tui.dashboard.drawing import gauges
from qdeck_tui.dashboard.drawing.spans import Line, Span, fitted, wrapped
from qdeck_tui.dashboard.forms.dialog import Confirm
from qdeck_tui.dashboard.forms.page import Page
from qdeck_tui.dashboard.keys import key
from qdeck_tui.dashboard.session import DashboardSession
from qdeck_tui.dashboard.threads import background

_MOST_NAMED = 10


class LeftoversPage(Page):
    BINDINGS = [key("x", "remove", "Remove qdeck's folders")]

    def __init__(self, session: DashboardSession, cluster: str) -> None:
        super().__init__(f"Left on the scratch of {cluster}", self._draw)
        self._session, self._cluster = session, cluster
        self._found: list[LeftoverFields] = []
        self._state = ("Looking…", "dim")

    def on_mount(self) -> None:
        background(self, self._look)

    @property
    def _removable(self) -> list[LeftoverFields]:
        return tidying.removable(self._found)

    async def _look(self) -> None:
        try:
            self._found = await self._session.run(tidying.find_leftovers, self._cluster)
            self._state = ("" if self._found else "Your finished jobs left nothing.", "ok")
        except QdeckError as error:
            self._found, self._state = [], (str(error), "bad")
        self.refresh_bindings()

    def _draw(self, width: int) -> list[Line]:
        return (wrapped(self._state[0], width, self._state[1]) if self._state[0] else []) + _lines(self._found)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        cluster = self._session.clusters.get(self._cluster)
        can_remove = bool(self._removable and cluster and not cluster.read_only)
        return can_remove if action == "remove" else super().check_action(action, parameters)

    async def action_remove(self) -> None:
        folders = self._removable
        lines = _lines(folders[:_MOST_NAMED])
        if len(folders) > _MOST_NAMED:
            lines.append([Span("…", "dim")])
        title = f"Remove {plural(len(folders), 'folder')}?"
        await self.app.push_screen(Confirm(title, lambda _: lines, lambda: self.run_worker(self._remove(folders))))

    async def _remove(self, folders: Sequence[LeftoverFields]) -> None:
        self._found, self._state = [], ("Removing…", "dim")
        try:
            _, errors = await self._session.run(tidying.remove_leftovers, folders)
        except QdeckError as error:
            errors = [str(error)]
        if errors:
            self.notify("\n".join(errors[:5]), title="Not all were removed", severity="error")
        await self._look()


def _lines(leftovers: Sequence[LeftoverFields]) -> list[Line]:
    lines = []
    for each in leftovers:
        place = [*fitted([Span(each.node or "shared", "info")], 10), *fitted(gauges.size(each.size), 6, right=True)]
        lines.append([*place, Span(f"  {each.path}")])
        if each.error or each.has_results or not each.tag:
            remark = "It holds the only copy of the job's results." if each.has_results else "qdeck didn't make it."
            lines.append([Span(" " * 18), Span(each.error or f"Kept. {remark}", "warn" if each.tag else "dim")])
    return lines
