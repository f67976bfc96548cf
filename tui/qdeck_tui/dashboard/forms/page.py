"""A dialog that shows text, scrolls, and keeps up with what it shows."""

from collections.abc import Callable, Sequence
from functools import cache

from textual.app import ComposeResult
from textual.containers import VerticalScroll

from qdeck_tui.dashboard.drawing.canvas import Canvas
from qdeck_tui.dashboard.drawing.spans import Line, Span, fitted, joined, plain, width_of, wrapped
from qdeck_tui.dashboard.forms.dialog import Dialog
from qdeck_tui.dashboard.keys import key

_MOST_ROWS, _WIDEST_CELL = 1000, 28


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
        self.watch(self._scroller, "show_vertical_scrollbar", self.refresh_bindings, init=False)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "step" or self._scroller.show_vertical_scrollbar

    def action_step(self, lines: int) -> None:
        self._scroller.scroll_relative(y=lines, animate=False)


def table_page(title: str, headings: Sequence[str], rows: Sequence[Sequence[object]], notes: Sequence[str]) -> Page:
    cells = [
        [[Span(heading, "dim bold")] for heading in headings],
        *([plain(value) for value in row] for row in rows[:_MOST_ROWS]),
    ]
    widths = [min(_WIDEST_CELL, max(map(width_of, column))) for column in zip(*cells, strict=True)]
    table = [joined([*map(fitted, row[:-1], widths), row[-1]]) for row in cells]
    left_out = [f"{len(rows) - _MOST_ROWS:,} more rows are not shown."] if len(rows) > _MOST_ROWS else []

    @cache
    def draw(width: int) -> list[Line]:
        remarks = [line for note in (*notes, *left_out) for line in wrapped(note, width, "warn")]
        return [*remarks, *(table if rows else [[Span("Nothing was found.", "dim")]])]

    return Page(title, draw)
