"""The table widget: it draws a viewport's visible rows, and repaints only the lines that changed."""

import time
from collections.abc import Callable, Hashable, Sequence
from itertools import zip_longest
from typing import Any

from textual import events
from textual.geometry import Region, Size
from textual.message import Message
from textual.strip import Strip

from qdeck_store.db.paging import PageEntry, Query
from qdeck_tui.dashboard.drawing.canvas import Painted
from qdeck_tui.dashboard.drawing.spans import Line, Span, cropped, width_of
from qdeck_tui.dashboard.keys import ROW_KEYS
from qdeck_tui.dashboard.session import DashboardSession
from qdeck_tui.dashboard.table.columns import Column, Context, Layout
from qdeck_tui.dashboard.table.viewport import Viewport

# The cursor and a mark on the left; a space and the scroll bar on the right.
_LEFT = _RIGHT = 2
_WHEEL = 3

# A line's spans, the tone over all of them, and whether the scroll bar's thumb is beside it.
Drawn = tuple[Line, str, bool]


class Table(Painted, can_focus=True):
    BINDINGS = [*ROW_KEYS]

    class Opened(Message):
        """A row was double-clicked."""

    class HeadingClicked(Message):
        def __init__(self, column: str) -> None:
            super().__init__()
            self.column = column

    def __init__(
        self,
        session: DashboardSession,
        query: Query,
        columns: Sequence[Column],
        moved: Callable[[], None],
        empty: Callable[[], list[Line]],
    ) -> None:
        super().__init__()
        self.viewport: Viewport = Viewport(session.store, query, self._viewport_changed)
        # Each marked row, with the filter under which it was marked.
        self.marked: dict[Hashable, str] = {}
        self.arrangement: Layout = Layout(columns)
        # Gives the columns for the records that are loaded, where those bring some of their own.
        self.with_columns_for: Callable[[Sequence[Column], Sequence[Any]], Sequence[Column]] = lambda usual, _: usual
        self._usual_columns = columns
        self._session, self._moved, self._empty = session, moved, empty
        self._cells: dict[Hashable, list[Line]] = {}
        self._rows: dict[Hashable, Line] = {}
        self._lines: list[Drawn] = []
        self._laid_out = Size()

    def on_unmount(self) -> None:
        self.viewport.close()

    def render_lines(self, crop: Region) -> list[Strip]:
        # Here, and not on the resize event, which comes only after a frame has gone out without the rows.
        if self.size != self._laid_out:
            self._laid_out, self.arrangement = self.size, Layout(self.arrangement.columns)
            self.viewport.height = max(1, self.size.height - 1)
            self._lines = []
            self.viewport.place(self.viewport.cursor, renewed=True)
        return super().render_lines(crop)

    def _viewport_changed(self, renewed: bool) -> None:
        self.redraw(renewed=renewed)
        self._moved()

    def tick(self) -> bool:
        """Says whether it had to redraw."""
        context, layout = self.context(), self.arrangement
        ticking = [(index, column) for index in layout.widths if (column := layout.columns[index]).ticks]
        for entry in self.viewport.visible:
            cells = self._cells.get(entry.identity)
            if cells and any(cells[index] != column.cell(entry.record, context) for index, column in ticking):
                del self._cells[entry.identity]
        # An empty table shows a message, which may have changed.
        if outdated := not self._cells or len(self._cells) != len(self.viewport.visible):
            self.redraw()
        return outdated

    def redraw(self, *, renewed: bool = False) -> None:
        width, height = self.size
        if self.size != self._laid_out or not width:
            return
        if renewed:
            records = [entry.record for entry in self.viewport.page.entries]
            columns = self.with_columns_for(self._usual_columns, records)
            if [each.name for each in columns] != [each.name for each in self.arrangement.columns]:
                self.arrangement = Layout(columns)
        visible, layout, context = self.viewport.visible, self.arrangement, self.context()
        known, self._cells = {} if renewed else self._cells, {}
        self._rows = {identity: row for identity, row in self._rows.items() if identity in known}
        for entry in visible:
            if (cells := known.get(entry.identity)) is None:
                layout.measure(cells := [column.cell(entry.record, context) for column in layout.columns])
            self._cells[entry.identity] = cells
        if layout.arrange(width - _LEFT - _RIGHT, self.viewport.query.sort):
            self._rows.clear()
        thumb = self._thumb()
        lines: list[Drawn] = [([Span(" " * _LEFT), *layout.header(self.viewport.query)], "", False)]
        lines += [(*self._row(entry), index in thumb) for index, entry in enumerate(visible)]
        old, self._lines = self._lines, lines if visible else self._message(width, height)
        pairs = enumerate(zip_longest(old, self._lines))
        if old and (changed := [Region(0, y, width, 1) for y, (before, after) in pairs if before != after]):
            self.refresh(*changed)

    def context(self) -> Context:
        bar_width = 10 if self.size.width < 100 else 16 if self.size.width < 135 else 24
        return Context(self._session, time.time(), bar_width, self.viewport.query.unfolded)

    def _row(self, entry: PageEntry) -> tuple[Line, str]:
        if entry.identity not in self._rows:
            self._rows[entry.identity] = self.arrangement.row(self._cells[entry.identity])
        here, marked = entry is self.viewport.current, entry.identity in self.marked
        gutter = [Span("▌" if here else " ", "key"), Span("◆" if marked else " ", "mark")]
        stale = bool(self._session.why_stale(entry.record))
        tones = ["dim" if stale else "", "mark bold" if marked else "", "cursor" if here else ""]
        return gutter + self._rows[entry.identity], " ".join(filter(None, tones))

    def _message(self, width: int, height: int) -> list[Drawn]:
        lines = self._empty()
        indent = Span(" " * max(0, (width - max(map(width_of, lines), default=0)) // 2))
        padded: list[Line] = [[]] * max(0, (height - len(lines)) // 3) + [
            cropped([indent, *line], width - 1) for line in lines
        ]
        return [(line, "", False) for line in padded]

    def _thumb(self) -> range:
        height, total, position = self.viewport.height, self.viewport.total, self.viewport.position
        if not total or not position or total <= height:
            return range(0)
        length = max(1, height * height // total)
        above = max(0, position - 1 - (self.viewport.cursor - self.viewport.top))
        start = min(height - length, round(above / (total - height) * (height - length)))
        return range(start, start + length)

    def render_line(self, y: int) -> Strip:
        line, tone, thumb = self._lines[y] if y < len(self._lines) else ([], "", False)
        edge = self.painter.strip([Span("┃", "dim")] if thumb else [], 1, self.ground)
        return self.painter.strip(line, self.columns - 1, self.ground, tone) + edge

    async def action_step(self, rows: int) -> None:
        await self.viewport.move(rows)

    async def action_page(self, pages: int) -> None:
        await self.viewport.move(pages * self.viewport.height, scroll=True)

    async def action_end(self, last: bool) -> None:
        await self.viewport.jump_to_end(last=last)

    async def on_mouse_scroll_down(self) -> None:
        await self.viewport.move(_WHEEL, scroll=True)

    async def on_mouse_scroll_up(self) -> None:
        await self.viewport.move(-_WHEEL, scroll=True)

    async def on_click(self, event: events.Click) -> None:
        viewport, (x, y) = self.viewport, event.offset
        if y == 0:
            if column := self.arrangement.column_at(x - _LEFT):
                self.post_message(self.HeadingClicked(column.name))
        elif x == self.size.width - 1 and self._thumb() and viewport.total:
            query, position = viewport.query, (viewport.total - 1) * (y - 1) // max(1, viewport.height - 1)
            await viewport.jump(lambda reader: query.at(reader, position))
        elif y <= len(viewport.visible):
            viewport.place(viewport.top + y - 1)
            if event.chain == 2:
                self.post_message(self.Opened())
