"""A dialog that shows text, scrolls, and keeps up with what it shows."""

from collections.abc import Callable

from textual.app import ComposeResult
from textual.containers import VerticalScroll

from qdeck_tui.dashboard.drawing.canvas import Canvas
from qdeck_tui.dashboard.drawing.spans import Line
from qdeck_tui.dashboard.forms.dialog import Dialog
from qdeck_tui.dashboard.keys import key


class Page(Dialog[None]):
    AUTO_FOCUS = "VerticalScroll"
    BINDINGS = [
        key("escape,q,enter,question_mark", "cancel", "Close"),
        key("j", "page_step_down", "Down", action="step(1)"),
        key("k", "page_step_up", "Up", action="step(-1)"),
    ]

    def __init__(self, title: str, draw: Callable[[int], list[Line]]) -> None:
        super().__init__(title)
        self._text = Canvas(draw, classes="text")
        self._scroller = VerticalScroll(self._text)

    def content(self) -> ComposeResult:
        yield self._scroller

    def on_mount(self) -> None:
        self.set_interval(0.5, self._text.redraw)

    def action_step(self, lines: int) -> None:
        self._scroller.scroll_relative(y=lines, animate=False)
