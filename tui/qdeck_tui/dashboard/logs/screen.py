"""The log viewer's screen: following, moving, searching, and changing stream or task."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice

from textual.app import ComposeResult
from textual.screen import Screen

from qdeck import log_search
from qdeck.log_reading import Log, Stream, Turn, search_tasks
from qdeck.refs import array_or_itself
from qdeck.session import Session
from qdeck_store.errors import QdeckError, Refused
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text.units import format_size
from qdeck_tui.dashboard.drawing.canvas import Canvas
from qdeck_tui.dashboard.drawing.spans import Line, Span, joined, spread
from qdeck_tui.dashboard.forms.inputs import Entry, drained
from qdeck_tui.dashboard.forms.page import table_page
from qdeck_tui.dashboard.jobs.columns import state_label
from qdeck_tui.dashboard.keys import KeyBar, key
from qdeck_tui.dashboard.logs.buffer import CHUNK, LogBuffer
from qdeck_tui.dashboard.logs.lines import LogLines
from qdeck_tui.dashboard.session import DashboardSession
from qdeck_tui.dashboard.threads import background, in_thread, on_loop

# How often to check whether the end has come back into view.
_IDLE_PAUSE = 0.5
_MOST_MATCHES = 1000


class SearchBar(Entry):
    BINDINGS = [
        key("enter", "find", "Find", action="screen.find"),
        key("escape", "stop", "Cancel", action="screen.stop"),
    ]


class LogScreen(Screen[None]):
    AUTO_FOCUS = "LogLines"
    BINDINGS = [
        key("escape,q", "log_close", "Close", "Close the viewer"),
        key("e", "log_stream", "stdout/stderr", "Switch between stdout and stderr"),
        key("slash", "log_search", "Search", "Search the whole log"),
        key("n", "log_next", "Next", "Go to the next match below", action="again(True)"),
        key("N", "log_previous", "Previous", "Go to the next match above", action="again(False)"),
        key("a", "log_all_tasks", "Search all tasks", "List the matching lines of all the array's tasks"),
        key("G,end,f", "log_follow", "Follow", "Go to the end, and follow it"),
        key("g,home", "log_top", "Top", "Go to the start"),
        key("right_square_bracket", "log_next_task", "Next task", action="task(1)"),
        key("left_square_bracket", "log_previous_task", "Previous task", action="task(-1)"),
        key("j,down", "down", "Down", action="step(1)", show=False),
        key("k,up", "up", "Up", action="step(-1)", show=False),
        key("pagedown,ctrl+f,space", "page_down", "Page down", action="page(1)", show=False),
        key("pageup,ctrl+b", "page_up", "Page up", action="page(-1)", show=False),
    ]

    def __init__(self, session: DashboardSession, job: Job) -> None:
        super().__init__()
        self._session = session
        self._stream: Stream = "stdout"
        self._job = session.store.read_now(lambda reader: reader.representative_task(job.uid)) or job
        self._lines = LogLines(self._new_buffer())
        self._title = Canvas(self._draw_title, id="log-title")
        self._search = SearchBar(placeholder="Text to find; capitals make it exact")
        self._search.display = False
        self._status = Span("")
        self._is_searching = False
        # A failed job with nothing in its stdout has said why in its stderr, until the user chooses.
        self._may_turn_to_stderr = True
        # One change to the buffer at a time.
        self._reading = asyncio.Lock()

    def compose(self) -> ComposeResult:
        yield from (self._title, self._lines, self._search, KeyBar())

    def on_mount(self) -> None:
        self._open()

    def _new_buffer(self) -> LogBuffer:
        log = Log(self._session.for_request(), self._job, self._stream)
        return LogBuffer(lambda offset, length: in_thread(log.read, offset, length))

    def _open(self) -> None:
        self.workers.cancel_node(self)
        lines = self._lines
        lines.buffer, lines.top, lines.notice, lines.match = self._new_buffer(), None, "Reading…", None
        self._show()
        background(self, self._follow)

    async def _follow(self) -> None:
        """Take turns at the log while its end is in view."""
        session = self._session.for_request()
        log = Log(session, self._job, self._stream)
        pause: float | None = 0

        def next_turn(offset: int) -> Turn:
            with session:
                return log.next_turn(offset, CHUNK)

        async def catch_up() -> None:
            nonlocal pause
            buffer = self._lines.buffer
            # A view that has fallen behind skips to the end.
            turn = await in_thread(next_turn, buffer.size if buffer.size and buffer.at_end else -CHUNK)
            self._job, pause = log.job, turn.pause
            is_empty = turn.chunk is not None and not turn.chunk.size
            if is_empty and self._may_turn_to_stderr and self._stream == "stdout" and self._job.state is State.FAILED:
                self.call_later(self.action_log_stream)
            if turn.chunk is None:
                raise Refused(turn.complaint)
            buffer.take(turn.chunk)
            self._lines.notice = f"Its {self._stream} is empty{'' if self._job.state.is_final else ' so far'}."

        while pause is not None:
            await asyncio.sleep(pause)
            if self._lines.top is None:
                # An error that is raised, not reported in a turn, is a lasting one.
                pause = None
                await self._read(catch_up)
            else:
                pause = _IDLE_PAUSE

    async def _read(self, change: Callable[[], Awaitable[object]]) -> bool:
        try:
            async with self._reading:
                await change()
        except QdeckError as error:
            self._lines.notice = str(error)
            self._show(Span(error if self._lines.buffer.lines else "", "bad"))
            return False
        self._show(None if self._status.tone == "bad" else self._status)
        return True

    def _show(self, status: Span | None = None) -> None:
        self._status = status or Span("")
        self._lines.redraw()
        self._title.redraw()

    def _draw_title(self, width: int) -> list[Line]:
        job, lines = self._job, self._lines
        left = [[Span(job.ref, "info bold")], [Span(f" {self._stream} ", "chip")], state_label(job.state)]
        if lines.top is not None:
            place = Span(f"{lines.top / (lines.buffer.size or 1):.0%}", "dim")
        else:
            place = Span("end", "dim") if job.state.is_final else Span("following", "ok")
        right = [[self._status] if self._status.text else [], [place], [Span(format_size(lines.buffer.size), "dim")]]
        return [spread(joined([*left, [Span(job.name or "", "bold")]]), joined(right), width)]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if self.focused is self._search:
            return action in ("find", "stop")
        has_text, is_task = bool(self._lines.needle), self._job.parent_uid is not None
        return {"again": has_text, "task": is_task, "log_all_tasks": has_text and is_task}.get(action, True)

    def action_log_close(self) -> None:
        if self._is_searching:
            self.workers.cancel_group(self, "going")
            self._show(Span("search stopped", "warn"))
        else:
            self.dismiss()

    def action_log_stream(self) -> None:
        self._may_turn_to_stderr = False
        self._stream = "stderr" if self._stream == "stdout" else "stdout"
        self._open()

    def action_task(self, step: int) -> None:
        task = self._session.store.read_now(lambda reader: reader.adjacent_task(self._job, forward=step > 0))
        self._job = task or self._job
        self._open()

    def action_log_follow(self) -> None:
        self._open()

    def action_log_top(self) -> None:
        self._lines.match = None
        background(self, partial(self._go_to, 0), "going")

    async def _go_to(self, offset: int, above: int = 0) -> None:
        lines = self._lines
        lines.top = lines.buffer.offsets[lines.first_index] if lines.buffer.offsets else 0
        if await self._read(partial(lines.buffer.load, offset)) and lines.buffer.offsets:
            index = lines.buffer.index_of(offset)
            # Long lines above must not push this one out of view.
            lines.top = lines.buffer.offsets[min(index, max(0, index - above, lines.page_before(index + 1)))]
            self._show()

    def action_step(self, count: int) -> None:
        lines, buffer = self._lines, self._lines.buffer
        if not buffer.lines:
            return
        index, last = max(0, lines.first_index + count), lines.last_page
        lines.top, lines.match = None if index >= last and buffer.at_end else buffer.offsets[min(index, last)], None
        self._show()
        margin = 3 * lines.size.height
        if self._reading.locked():
            return
        if count < 0 and index < margin and not buffer.at_start:
            background(self, partial(self._read, buffer.earlier))
        elif count > 0 and index + margin > last and not buffer.at_end:
            background(self, partial(self._read, buffer.later))

    def action_page(self, pages: int) -> None:
        lines = self._lines
        first = lines.first_index
        self.action_step(max(1, lines.lines_in_view) if pages > 0 else min(-1, lines.page_before(first) - first))

    def on_mouse_scroll_down(self) -> None:
        self.action_step(3)

    def on_mouse_scroll_up(self) -> None:
        self.action_step(-3)

    def action_log_search(self) -> None:
        self._search.display = True
        self.set_focus(self._search)

    def action_stop(self) -> None:
        self.set_focus(self._lines)
        self._search.display = False

    async def action_find(self) -> None:
        await drained(self._search)
        self.action_stop()
        self._lines.needle, self._lines.match = self._search.value, None
        self._show()
        if self._search.value:
            self.action_again(self._lines.top is not None)

    @contextmanager
    def _searching(self, describe: Callable[[int], str]) -> Iterator[log_search.Report]:
        """Gives the report for a search in a thread, which ends that search once this block is left."""
        is_over = threading.Event()

        def show(offset: int) -> None:
            if not is_over.is_set():
                self._status = Span(f"{describe(offset)}; esc stops", "info")
                self._title.redraw()

        show_on_loop = on_loop(show)

        def report(offset: int) -> None:
            if is_over.is_set():
                raise Refused("The search was stopped.")
            show_on_loop(offset)

        self._is_searching = True
        try:
            yield report
        finally:
            self._is_searching = False
            is_over.set()

    def action_log_all_tasks(self) -> None:
        background(self, self._search_all_tasks, "going")

    async def _search_all_tasks(self) -> None:
        text = self._lines.needle

        def search(session: Session) -> list[tuple[str, str]]:
            array = array_or_itself(session, self._job)
            matches = search_tasks(session, array, text, stderr=self._stream == "stderr", report=report)
            return [(task.ref, line.expandtabs()) for task, line in islice(matches, _MOST_MATCHES)]

        try:
            with self._searching(lambda _: "searching all tasks") as report:
                rows, notes = await self._session.run_noting(search)
        except QdeckError as error:
            self._show(Span(error, "bad"))
            return
        self._show()
        if len(rows) == _MOST_MATCHES:
            notes.append("These are the first matches; `qdeck logs --grep` prints them all.")
        await self.app.push_screen(table_page(f"Lines with {text!r}", ("TASK", "LINE"), rows, notes))

    def action_again(self, forward: bool) -> None:
        background(self, partial(self._find, forward), "going")

    async def _find(self, forward: bool) -> None:
        lines = self._lines
        start = lines.top if lines.match is None else lines.match + (1 if forward else 0)

        def search(session: Session) -> int | None:
            log = Log(session, self._job, self._stream)
            # The viewer may not have learnt the log's size yet.
            offset = log.read(-1, 1).size if start is None else start
            return log_search.find(log, lines.needle, offset, forward=forward, report=report)

        try:
            with self._searching(lambda offset: f"searching, at {format_size(offset)}") as report:
                found = await self._session.run(search)
        except QdeckError as error:
            self._show(Span(error, "bad"))
            return
        if found is None:
            self._show(Span(f"no match {'below' if forward else 'above'}", "warn"))
        else:
            lines.match = found
            await self._go_to(found, above=2)
