"""The line at the bottom in which a filter is typed."""

from typing import Any

from qdeck_store.errors import UsageError
from qdeck_tui.dashboard.forms.inputs import Entry, drained
from qdeck_tui.dashboard.keys import key
from qdeck_tui.dashboard.views.base import View


class FilterBar(Entry):
    BINDINGS = [key("enter,down,up,tab", "keep", "Keep the filter"), key("escape", "drop", "Clear it")]

    _view: View[Any]

    def open(self, view: View[Any]) -> None:
        self._view = view
        self.value, self.placeholder = view.viewport.query.filter, view.FILTER_EXAMPLE
        self.border_title, self.display = "Filter", True
        self.screen.set_focus(self)

    def on_input_changed(self) -> None:
        self._apply()

    def on_blur(self) -> None:
        # Nothing has the focus while the terminal's window doesn't.
        self.display = self.screen.focused in (self, None)

    def _apply(self) -> bool:
        try:
            if self.value.strip() != self._view.viewport.query.filter:
                self._view.ask(filter=self.value.strip())
        except UsageError as error:
            self._view.show_activity(str(error), "bad")
            return False
        self._view.show_activity("")
        return True

    async def action_keep(self) -> None:
        await drained(self)
        if self._apply():
            self.screen.set_focus(self._view.table)
            await self._view.viewport.settled(only_asked=True)

    async def action_drop(self) -> None:
        await drained(self)
        self.value = ""
        await self.action_keep()
