"""Drawing the part of a log buffer that is in view."""

from functools import lru_cache

from rich.segment import Segment
from rich.text import Text
from textual.strip import Strip

from qdeck.log_text import clean_line
from qdeck_tui.dashboard.drawing.canvas import Painted
from qdeck_tui.dashboard.drawing.look import painter_of
from qdeck_tui.dashboard.drawing.spans import wrapped
from qdeck_tui.dashboard.logs.buffer import LogBuffer

_LONGEST_LINE = 4000
_ROWS_BEFORE_MATCH = 5


class LogLines(Painted, can_focus=True):
    def __init__(self, buffer: LogBuffer) -> None:
        super().__init__()
        self.buffer = buffer
        # The offset of the first line in view; None keeps the end in view.
        self.top: int | None = None
        self.needle = ""
        # The offset of the match that a search has gone to.
        self.match: int | None = None
        self.notice = "Reading…"
        self.lines_in_view = 0
        self._strips: list[Strip] = []
        self._wrap = lru_cache(maxsize=512)(self._wrapped)

    @property
    def first_index(self) -> int:
        return self.last_page if self.top is None else min(self.buffer.index_of(self.top), self.last_page)

    @property
    def last_page(self) -> int:
        return self.page_before(len(self.buffer.lines))

    def page_before(self, index: int) -> int:
        """The first line of the page that ends just before `index`."""
        room, first = self.size.height, index
        while first > 0 and (room := room - len(self._rows(first - 1))) >= 0:
            first -= 1
        return max(0, min(first, index - 1))

    def on_resize(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        self._strips, self.lines_in_view = [], 0
        for index in range(self.first_index, len(self.buffer.lines)):
            self._strips += self._rows(index)
            if len(self._strips) > self.size.height:
                break
            self.lines_in_view += 1
        self.refresh()

    def _rows(self, index: int) -> list[Strip]:
        line = self.buffer.lines[index]
        at = -1 if self.match is None else self.match - self.buffer.offsets[index]
        if 0 <= at < len(line):
            line = _around(line, at, self.size.width)
        elif len(line) > _LONGEST_LINE:
            # Of a progress bar only the end shows, and of any other long line the start.
            line = line[line.rfind(b"\r", 0, max(0, len(line) - _LONGEST_LINE // 2)) + 1 :]
        if len(line) > _LONGEST_LINE:
            line = line[:_LONGEST_LINE] + "…".encode()
        return self._wrap(line, max(2, self.size.width), self.needle)

    def _wrapped(self, line: bytes, width: int, needle: str) -> list[Strip]:
        text = Text.from_ansi(clean_line(line).expandtabs(), end="")
        if needle:
            found = painter_of(self.app).style("found", self.rich_style)
            text.highlight_words([needle], found, case_sensitive=needle != needle.lower())
        whole = Strip(Segment.apply_style(text.render(self.app.console), self.rich_style))
        return [whole.crop(start, start + width) for start in range(0, whole.cell_length or 1, width)]

    def render_line(self, y: int) -> Strip:
        if not self._strips and y < len(notice := wrapped(self.notice, self.columns, "dim")):
            return self.painter.strip(notice[y], self.columns, self.ground)
        return (self._strips[y] if y < len(self._strips) else Strip([])).adjust_cell_length(self.columns, self.ground)


def _around(line: bytes, match: int, width: int) -> bytes:
    """The part of a line that shows a match: the update of a progress bar that had it, and little before it."""
    start, end = line.rfind(b"\r", 0, match) + 1, line.find(b"\r", match)
    end = len(line) if end < 0 else end
    if match - start <= _ROWS_BEFORE_MATCH * width:
        return line[start:end]
    return "…".encode() + line[match - width : end].decode(errors="ignore").encode()
