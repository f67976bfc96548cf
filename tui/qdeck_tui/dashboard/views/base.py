"""What all tabs share: a table that sorts and filters, and a pane about the row under the cursor."""

import time
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from textual.app import ComposeResult
from textual.content import Content
from textual.message import Message
from textual.widget import Widget

from qdeck.shells import Place
from qdeck_store.db.paging import Dataset, PageEntry, Query
from qdeck_store.errors import QdeckError, UsageError
from qdeck_store.limits import Limit
from qdeck_store.profile import Operation, TargetKind
from qdeck_store.records import Job, Node, Pool, Scratch
from qdeck_store.text.safe import printable
from qdeck_tui.dashboard.drawing.canvas import Canvas
from qdeck_tui.dashboard.drawing.sheet import Sheet
from qdeck_tui.dashboard.drawing.spans import Line, Span, cropped
from qdeck_tui.dashboard.keys import hint, key
from qdeck_tui.dashboard.session import DashboardSession
from qdeck_tui.dashboard.table.columns import Column
from qdeck_tui.dashboard.table.viewport import Viewport
from qdeck_tui.dashboard.table.widget import Table

Record = TypeVar("Record", Job, Node, Pool, Scratch, Limit)

# A view that has stood still this long shows only whole minutes, and is looked at less often.
_STILL_AFTER, _STILL_TICK = 2.5, 5


class Command(NamedTuple):
    """An entry of the palette."""

    title: str
    run: Callable[[], Awaitable[object] | object]


class View(Widget, Generic[Record]):
    NAME: ClassVar[str]
    DATASET: ClassVar[Dataset[Any]]
    COLUMNS: ClassVar[Sequence[Column]]
    # The columns that show unless the config names others; all of them if empty.
    USUAL_COLUMNS: ClassVar[Sequence[str]] = ()
    # The word for its rows in the daemon's notices.
    TOPIC: ClassVar[str]
    FILTER_EXAMPLE: ClassVar[str]

    BINDINGS = [
        key("d,enter", "details", "Details", "Show everything about this row", show=False),
        key("greater_than_sign", "sort_next", "Sort", "Sort by the next column", action="sort_step(1)", show=False),
        key("less_than_sign", "sort_previous", "Sort by the previous column", action="sort_step(-1)", show=False),
        key("o", "sort_reverse", "Reverse the order", show=False),
        key("c", "copy", "Copy", "Copy its name to the clipboard", show=False),
    ]

    class Moved(Message):
        """The cursor or the counts changed."""

    def __init__(self, session: DashboardSession) -> None:
        super().__init__(id=self.NAME)
        self.session = session
        names = session.settings.columns.get(self.NAME) or self.USUAL_COLUMNS or [each.name for each in self.COLUMNS]
        columns = [column for name in names for column in self.COLUMNS if column.name == name]
        self.table: Table = Table(session, self._remembered(), columns, self.moved, self._empty)
        self.viewport: Viewport = self.table.viewport
        self.frame = Widget(self.table, classes="frame")
        self.viewport.on_delay = self._show_delay
        self.pane = Canvas(self._draw_pane, classes="pane")
        self._title = self._more = ""
        self._changed_at = self._ticked_at = time.monotonic()

    def compose(self) -> ComposeResult:
        yield Widget(self.frame, self.pane, classes="body")

    @property
    def selected(self) -> Record | None:
        return entry.record if (entry := self.viewport.current) else None

    def name_of(self, record: Record) -> str:
        raise NotImplementedError

    def describe(self, record: Record, sheet: Sheet) -> None:
        raise NotImplementedError

    def nothing_here(self) -> list[Line]:
        return [[Span(f"No {self.TOPIC} have been reported.", "dim")]]

    def summary(self, counts: dict[str, int]) -> list[str]:
        return [f"{number:,} {group}".strip() for group, number in counts.items()]

    def shown(self) -> None:
        """The tab has come to the front, or its rows have changed while it is there."""
        self.viewport.refresh()

    def opened(self) -> None:
        """The tab has come to the front."""
        self.shown()

    def standing_changed(self) -> None:
        """A cluster's health or abilities have changed."""
        self._changed_at = time.monotonic()
        self.table.redraw(renewed=True)

    async def follow(self, ref: str | None) -> None:
        """Put the cursor on that job, if this tab lists it."""

    def polled(self) -> None:
        """The user has asked for fresh data."""

    def queue_here(self) -> str | None:
        """The queue that a new job or shell should go to, given where the cursor is."""
        return None

    def shell_here(self) -> Place | None:
        """A shell on the row under the cursor, if one can be had."""
        return None

    @contextmanager
    def working(self, activity: str, title: str = "") -> Iterator[None]:
        """Shows the activity meanwhile. A failure ends the block, and is shown too."""
        self.show_activity(activity)
        try:
            yield
        except QdeckError as error:
            self.notify(str(error), title=title, severity="error")
        finally:
            self.show_activity("")

    def show_activity(self, text: str, tone: str = "info") -> None:
        self.session.activity = (text, tone)
        self.post_message(self.Moved())

    async def go_to(self, identity: Hashable) -> None:
        query = self.viewport.query
        await self.viewport.jump(lambda reader: query.locate(reader, PageEntry(identity, None, None)))

    def tick(self) -> None:
        now = time.monotonic()
        if now - self._changed_at > _STILL_AFTER and now - self._ticked_at < _STILL_TICK:
            return
        self._ticked_at, before = now, self.pane.text
        self.pane.redraw()
        if self.table.tick() or self.pane.text != before:
            self._changed_at = now

    def moved(self) -> None:
        self._changed_at = time.monotonic()
        query: Query = self.viewport.query
        counts: dict[str, int] | None = self.viewport.counts
        parts = [self.NAME.title(), *([f"/{query.filter}"] if query.filter else []), *self.summary(counts or {})]
        if self._title != (title := printable(" · ".join(parts))):
            self._title, self.frame.border_title = title, Content(title)
        self.set_class(self.selected is None and not query.filter, "-empty")
        self.pane.redraw()
        self.post_message(self.Moved())

    def _show_delay(self, is_waiting: bool) -> None:
        if is_waiting or self.frame.border_subtitle:
            self.frame.border_subtitle = "Reading…" if is_waiting else None

    def _draw_pane(self, width: int) -> list[Line]:
        height = self.pane.size.height
        lines = self.draw_details(width, height or None)
        more = f"{hint(self, 'details')} shows more" if 0 < height < len(lines) else ""
        if more != self._more:
            self._more = more
            # A border that is changed while the pane is being painted would not be painted again.
            self.call_later(setattr, self.pane, "border_subtitle", Content(more))
        return lines

    def draw_details(self, width: int, height: int | None = None) -> list[Line]:
        sheet = Sheet(width, height)
        if (record := self.selected) is not None:
            self.describe(record, sheet)
        return sheet.lines

    def _empty(self) -> list[Line]:
        waiting = [each.name for each in self.session.clusters.values() if each.polled_at is None and not each.error]
        if not self.session.link_error and not (
            self.viewport.loaded and (self.session.clusters or self.session.connected)
        ):
            return [[Span("Starting the daemon…", "dim")]]
        if text := self.viewport.query.filter:
            found = cropped([Span("Nothing matches ", "dim"), Span(text, "bold")], 70)
            return [found, [Span(f"{hint(self.screen, 'back')} clears the filter.", "dim")]]
        if not waiting:
            return self.nothing_here()
        return [[Span(f"Reading {', '.join(waiting)}…", "dim")]]

    def _remembered(self) -> Query:
        sort, text = (self.session.memory.text(f"{self.NAME}.{what}") for what in ("sort", "filter"))
        try:
            return Query(self.DATASET, sort.lstrip("-"), sort.startswith("-"), text)
        except UsageError:
            return Query(self.DATASET)

    def ask(self, **changes: Any) -> None:
        """Change the query, which raises UsageError for a bad filter."""
        query = replace(self.viewport.query, **changes)
        self.session.memory.keep(f"{self.NAME}.sort", f"-{query.sort}" if query.reverse else query.sort)
        self.session.memory.keep(f"{self.NAME}.filter", query.filter)
        self.viewport.ask(query)

    def sort_by(self, name: str) -> None:
        if name in self.DATASET.orders:
            self.ask(sort=name, reverse=name == self.viewport.query.sort and not self.viewport.query.reverse)

    def on_table_heading_clicked(self, event: Table.HeadingClicked) -> None:
        self.sort_by(event.column)

    def on_table_opened(self) -> None:
        self.app.simulate_key("enter")

    def action_sort_step(self, step: int) -> None:
        layout, orders = self.table.arrangement, list(self.DATASET.orders)
        names: list[str] = [name for index in layout.widths if (name := layout.columns[index].name) in orders]
        names = names if orders[0] in names else [orders[0], *names]
        now = names.index(self.viewport.query.sort) if self.viewport.query.sort in names else 0
        self.ask(sort=names[(now + step) % len(names)], reverse=False)

    def action_sort_reverse(self) -> None:
        self.sort_by(self.viewport.query.sort)

    async def action_details(self) -> None:
        from qdeck_tui.dashboard.forms.page import Page

        if (record := self.selected) is not None:
            await self.app.push_screen(Page(self.name_of(record), self.draw_details))

    async def action_copy(self) -> None:
        if (record := self.selected) is not None:
            await self.copy(self.name_of(record))

    async def copy(self, text: str) -> None:
        from qdeck_tui.dashboard.clipboard import copy

        self.notify(await copy(self.app, printable(text), text))

    def commands(self) -> Iterator[Command]:
        for name in self.DATASET.orders:
            yield Command(f"Sort by {name}", partial(self.sort_by, name))

    def operation_commands(self, cluster: str, target: TargetKind, subject: str | int, state: str) -> Iterator[Command]:
        """The scheduler's own operations on the selected row."""
        record = self.selected
        assert record is not None
        for operation in self.session.operations(cluster, target, state).values():
            if operation.name != "create":
                title = f"{operation.title}: {self.name_of(record)}"
                yield Command(title, partial(self.operate, cluster, operation, subject, self.name_of(record)))

    async def operate(self, cluster: str, operation: Operation, subject: str | int | None, label: str) -> None:
        from qdeck_tui.dashboard.forms.operation import operation_dialog

        await self.app.push_screen(operation_dialog(self.app, self.session, cluster, operation, subject, label))
