"""A widget that shows whatever lines a function draws, and repaints only those that changed."""

from collections.abc import Callable
from itertools import zip_longest

from textual import events
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from qdeck_tui.dashboard.drawing.look import painter_of
from qdeck_tui.dashboard.drawing.spans import Line, cropped, text_of


class Painted(Widget):
    """A widget on the line API. What is the same for all its lines is looked up once for them."""

    ALLOW_SELECT = False

    def render_lines(self, crop: Region) -> list[Strip]:
        self.painter, self.ground, self.columns = painter_of(self.app), self.rich_style, self.size.width
        return super().render_lines(crop)


class Canvas(Painted):
    def __init__(self, draw: Callable[[int], list[Line]], *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self._draw = draw
        self._lines: list[Line] = []
        self._drawn_width: int | None = None

    @property
    def text(self) -> str:
        return "\n".join(map(text_of, self._lines))

    def redraw(self) -> None:
        if self._drawn_width is None:
            self.refresh(layout=True)
            return
        old, self._lines = self._lines, self._draw(self._drawn_width)
        if len(old) != len(self._lines) and self.styles.is_auto_height:
            self.refresh(layout=True)
            return
        width, height = self.size
        pairs = zip_longest(old[:height], self._lines[:height])
        if changed := [Region(0, y, width, 1) for y, (before, after) in enumerate(pairs) if before != after]:
            self.refresh(*changed)

    def _lines_for(self, width: int) -> list[Line]:
        if width != self._drawn_width:
            self._drawn_width, self._lines = width, self._draw(width)
        return self._lines

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._lines_for(width))

    def render_line(self, y: int) -> Strip:
        lines = self._lines_for(self.columns)
        return self.painter.strip(cropped(lines[y], self.columns) if y < len(lines) else [], self.columns, self.ground)

    async def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) is None or offset.y >= len(self._lines):
            return
        edge = 0
        for span in self._lines[offset.y]:
            edge += span.width
            if offset.x < edge:
                if span.action:
                    await self.app.run_action(span.action, self.parent)
                return
