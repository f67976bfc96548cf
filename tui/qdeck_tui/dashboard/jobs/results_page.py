"""The page with a row for each task: its parameters, and the values that it wrote."""

import math
from collections.abc import Iterable
from typing import Any

from textual.app import ComposeResult
from textual.containers import VerticalScroll

from qdeck import tabulating
from qdeck.refs import array_or_itself
from qdeck.result_rows import ResultTable, as_table, for_reading
from qdeck.session import Session
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_tui.dashboard.drawing.canvas import Canvas
from qdeck_tui.dashboard.drawing.spans import Line, Span, cropped, fitted, joined, plain, width_of, wrapped
from qdeck_tui.dashboard.forms.dialog import Dialog
from qdeck_tui.dashboard.jobs.columns import state_label
from qdeck_tui.dashboard.keys import key
from qdeck_tui.dashboard.table.columns import GAP
from qdeck_tui.dashboard.views.base import View

_MOST_ROWS, _WIDEST_CELL, _WIDEST_NOTE = 500, 28, 60


async def show_results(view: View[Any], job: Job) -> None:
    def read(session: Session) -> tuple[str, ResultTable, ResultTable]:
        whole = array_or_itself(session, job)
        table = as_table(tabulating.results(session, whole))
        return whole.ref, table, for_reading(table)

    with view.working("Reading the results", job.ref):
        (ref, table, shown), notes = await view.session.run_noting(read)
        await view.app.push_screen(ResultsPage(ref, table, shown, notes))


class ResultsPage(Dialog[None]):
    """One column has the cursor. The table moves sideways to keep it in view, and the parameters stay if they fit."""

    AUTO_FOCUS = "VerticalScroll"
    BINDINGS = [
        key("escape,q,enter", "cancel", "Close"),
        key("right,l", "results_right", "Column", "Choose the next column", action="column(1)"),
        key("left,h", "results_left", "Previous column", "Choose the previous column", action="column(-1)", show=False),
        key("s", "results_sort", "Sort by it", "Sort by the chosen column", action="sort"),
        key("j", "page_step_down", "Down", action="step(1)", show=False),
        key("k", "page_step_up", "Up", action="step(-1)", show=False),
    ]

    def __init__(self, ref: str, table: ResultTable, shown: ResultTable, notes: list[str]) -> None:
        super().__init__(f"Results of {ref}")
        self._table, self._shown, self._notes = table, shown, notes
        if len(table.rows) > _MOST_ROWS:
            notes.append(
                f"The first {_MOST_ROWS} of {len(table.rows):,} rows are shown; `qdeck results {ref}` has all."
            )
        self._order = list(range(len(table.rows)))
        self._column = 0
        self._sorted_by: tuple[int, bool] | None = None
        self._measure()
        self._head, self._body = Canvas(self._draw_head, classes="text"), Canvas(self._draw_rows, classes="text")
        self._scroller = VerticalScroll(self._body)

    def content(self) -> ComposeResult:
        yield self._head
        yield self._scroller

    def action_column(self, step: int) -> None:
        self._column = max(0, min(self._column + step, len(self._widths) - 1))
        self._redraw()

    def action_sort(self) -> None:
        """Again for the other way round. Tasks without a value come last either way."""
        column, rows = self._column, self._table.rows
        is_descending = self._sorted_by == (column, False)
        keys = {index: key for index, row in enumerate(rows) if (key := _sort_key(row[column]))}
        known = sorted(keys, key=keys.__getitem__, reverse=is_descending)
        self._order = known + [index for index in range(len(rows)) if index not in keys]
        self._sorted_by = (column, is_descending)
        self._measure()
        self._scroller.scroll_home(animate=False)
        self._redraw()

    def action_step(self, lines: int) -> None:
        self._scroller.scroll_relative(y=lines, animate=False)

    def _redraw(self) -> None:
        self._head.redraw()
        self._body.redraw()

    def _measure(self) -> None:
        names = self._table.columns
        self._cells = [list(map(_cell, names, self._shown.rows[index])) for index in self._order[:_MOST_ROWS]]
        # A heading has room for the arrow.
        headings = [[Span(f"{heading} ")] for heading in self._shown.columns]
        self._widths = [
            min(_WIDEST_NOTE if name == "note" else _WIDEST_CELL, max(map(width_of, cells)))
            for name, *cells in zip(names, headings, *self._cells, strict=True)
        ]

    def _in_view(self, width: int) -> list[int]:
        def room_for(columns: Iterable[int]) -> int:
            return sum(self._widths[index] + GAP for index in columns)

        first = self._table.columns.index("state")
        if room_for(range(first)) > width // 2:
            first = 1
        fixed = range(first)
        while first < self._column and room_for([*fixed, *range(first, self._column + 1)]) > width:
            first += 1
        # No column is narrower than two cells.
        return [*fixed, *range(first, len(self._widths))][: width // (2 + GAP) + 1]

    def _line(self, cells: list[Line], columns: list[int]) -> Line:
        *others, last = columns
        # Padding after the last cell would be cut, and end every row in an ellipsis.
        end = cropped(cells[last], self._widths[last])
        return joined([*(fitted(cells[index], self._widths[index]) for index in others), end])

    def _draw_head(self, width: int) -> list[Line]:
        arrows = {self._sorted_by[0]: "↓" if self._sorted_by[1] else "↑"} if self._sorted_by else {}
        headings = [
            [Span(heading + arrows.get(index, ""), "key bold cursor" if index == self._column else "dim bold")]
            for index, heading in enumerate(self._shown.columns)
        ]
        notes = [line for note in self._notes for line in wrapped(note, width, "warn")]
        return [*notes, self._line(headings, self._in_view(width - self._scroller.styles.scrollbar_size_vertical))]

    def _draw_rows(self, width: int) -> list[Line]:
        columns = self._in_view(width)
        return [self._line(cells, columns) for cells in self._cells]


def _cell(column: str, value: Any) -> Line:
    if column == "state":
        return state_label(State(value))
    return [Span(value or "", "dim")] if column == "note" else plain(value, "dim" if column == "task" else "")


def _sort_key(value: Any) -> tuple[bool, float, str] | None:
    """Numbers come before text, and a parameter such as 1e-3 counts as one."""
    try:
        return None if value is None or math.isnan(float(value)) else (False, float(value), "")
    except (ValueError, OverflowError):
        return (True, 0, str(value))
