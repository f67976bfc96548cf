"""What a detail pane says, laid out for any width."""

from qdeck_tui.dashboard.drawing.spans import Line, Span, fitted, flowed, folded, plain, width_of, wrapped

_LABEL = 11
_COLUMN = 36
_SHORT = 12


class Sheet:
    def __init__(self, width: int, height: int | None = None) -> None:
        """`height` is the number of lines that can be seen, where the rest can't be scrolled to."""
        self.width, self.height = width, height
        self.lines: list[Line] = []
        # In a narrow pane there is height to spare.
        self._airy = width < 2 * _COLUMN

    @property
    def is_short(self) -> bool:
        """Whether it has room for little but the answers to the likeliest questions."""
        return self.height is not None and self.height < _SHORT

    def add(self, *parts: Line) -> None:
        self.lines += flowed([part for part in parts if part], self.width)

    def gap(self) -> None:
        if self._airy and self.lines and self.lines[-1]:
            self.lines.append([])

    def heading(self, title: str) -> None:
        self.gap()
        self.lines.append([Span(title, "key bold"), Span(" " + "─" * (self.width - len(title) - 1), "faint")])

    def say(self, text: str | None, tone: str = "") -> None:
        if text:
            self.lines += wrapped(text, self.width, tone)

    def facts(self, *facts: tuple[str, Line | str | None]) -> None:
        """Short facts in columns, and long ones on lines of their own. Those that are None are left out."""
        known = [(label, plain(value) if isinstance(value, str) else value) for label, value in facts if value]
        indent = max([_LABEL, *(len(label) + 1 for label, _ in known)])
        column = self.width // max(1, self.width // (_COLUMN + indent - _LABEL))
        cells = [[*fitted([Span(label, "dim")], indent), *value] for label, value in known]
        self.lines += flowed([fitted(cell, column) for cell in cells if width_of(cell) < column], self.width, "")
        for (label, value), cell in zip(known, cells, strict=True):
            if width_of(cell) >= column:
                rest = folded(value[0].text, self.width - indent, value[0].tone) if len(value) == 1 else [value]
                labels = [label, *[""] * (len(rest) - 1)]
                self.lines += [fitted([Span(a, "dim")], indent) + b for a, b in zip(labels, rest, strict=True)]
