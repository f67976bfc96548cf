"""A job's output as a terminal would show it. The cursor's moves are applied, and only colours are passed on."""

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from qdeck_store.text.units import MIB

_COLOUR = r"\x1b\[[0-9;:]{0,64}m"
RESET = "\x1b[0m"
_SEQUENCE = r"(?:\x1b\[|\x9b)[0-?]*[ -/]*"
# Such as a window title or a clipboard write, up to its terminator or the line's end.
_STRING = r"(?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])[^\x07\x1b\x9c\n]*"
_CONTROL = re.compile(
    r"(?=[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069])"
    rf"(?:({_COLOUR})|\x1b\[(\d{{0,6}})([A-GJKsu])|\x1b([78M])|(\r|\x08+)"
    rf"|{_SEQUENCE}[@-~]?|{_STRING}(?:\x07|\x1b\\|\x9c)?|\x1b[ -/]*[0-~]?|\x00+|.)"
)
_UNFINISHED = re.compile(rf"(?:{_SEQUENCE}|{_STRING}\x1b?|\x1b[ -/]*)\Z")
_LONGEST_CONTROL = 4096
# For those who look at a log's bytes: a line feed, or a move up by so many lines.
LINE_MOVE = re.compile(rb"\n|\x1b\[(\d{0,6})[AF]|\x1bM")
MOVES_UP = re.compile(rb"\x1b(?:\[\d{0,6}[AFu]|[8M])")
# The screen within which the cursor moves. Text may be longer than its width, and is not wrapped.
HEIGHT, _WIDTH = 100, 500
# A longer line is broken, so that memory stays bounded.
_LONGEST_LINE = MIB
_MOST_COLOURS = 8


class _Line:
    def __init__(self, text: str = "", *, is_unseen: bool = False) -> None:
        self.characters = list(text)
        self.colours = [""] * len(text)
        self.is_overwritten = False
        # It stands for a line above all that are kept, and is left out unless something is written on it.
        self.is_unseen = is_unseen

    def write(self, column: int, text: str, colour: str) -> None:
        self.is_overwritten |= column < len(self.characters)
        gap = column - len(self.characters)
        self.characters += " " * gap
        self.colours += [""] * gap
        self.characters[column : column + len(text)] = text
        self.colours[column : column + len(text)] = [colour] * len(text)

    def erase_from(self, column: int) -> None:
        del self.characters[column:], self.colours[column:]

    def __str__(self) -> str:
        text = "".join(self.characters)
        # Progress bars wipe what they drew with spaces.
        text = text.rstrip(" ") if self.is_overwritten else text
        if not any(self.colours):
            return text
        parts, start = [], 0
        for colour, alike in groupby(self.colours[: len(text)]):
            end = start + len(list(alike))
            parts.append(f"{colour}{text[start:end]}{RESET}" if colour else text[start:end])
            start = end
        return "".join(parts)


class Terminal:
    """Takes a log's chunks, and gives the lines that are done with, each with its line break."""

    def __init__(self, *, keep_colours: bool) -> None:
        self._keeps_colours = keep_colours
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._rest = ""
        # Lines that no control has touched stay plain text, which is much quicker.
        self._lines: list[_Line | str] = [""]
        self._row = self._column = 0
        self._saved = (0, 0)
        self._colours: list[str] = []
        # The first and the last row of what is being redrawn, as a set of progress bars is.
        self._redrawn: tuple[int, int] | None = None

    def feed(self, chunk: bytes) -> list[str]:
        self.write(chunk)
        is_redrawing = self._redrawn and self._row <= self._redrawn[1]
        count = min(self._redrawn[0], self._row) if self._redrawn and is_redrawing else self._row
        done, self._lines = self._lines[:count], self._lines[count:]
        self._row -= count
        self._saved = (self._saved[0] - count, self._saved[1])
        self._redrawn = (0, self._redrawn[1] - count) if self._redrawn and is_redrawing else None
        return [f"{line}\n" for line in _shown(done)]

    def write(self, chunk: bytes) -> None:
        """Like `feed`, but every line is kept."""
        text = self._rest + self._decoder.decode(chunk)
        unfinished = _UNFINISHED.search(text, max(0, len(text) - _LONGEST_CONTROL))
        end, start = unfinished.start() if unfinished else len(text), 0
        self._rest = text[end:]
        for control in _CONTROL.finditer(text, 0, end):
            self._print(text[start : control.start()])
            self._obey(*control.groups())
            start = control.end()
        self._print(text[start:end])

    @property
    def height(self) -> int:
        return len(self._lines)

    def unfinished(self) -> list[str]:
        """The lines that may still change, without line breaks."""
        lines = _shown(self._lines)
        while lines and not lines[-1]:
            lines.pop()
        return lines

    def finish(self) -> list[str]:
        self._print(self._decoder.decode(b"", final=True))
        lines, above = self.unfinished(), len(_shown(self._lines[: self._row]))
        lines += [""] * (above - len(lines))
        self._lines, self._row, self._column, self._redrawn = [""], 0, 0, None
        ended = [f"{line}\n" for line in lines]
        return ended if len(lines) == above else [*ended[:-1], lines[-1]]

    def _print(self, text: str) -> None:
        first, *others = text.split("\n")
        self._put(first)
        for index, line in enumerate(others):
            if self._row == len(self._lines) - 1 and not self._colours:
                self._lines += others[index:]
                self._row, self._column = len(self._lines) - 1, len(others[-1])
                break
            self._line_feed()
            self._put(line)

    def _put(self, text: str) -> None:
        if not text:
            return
        if self._column >= _LONGEST_LINE:
            self._line_feed()
        if self._lines[self._row] == "" and not (self._column or self._colours):
            self._lines[self._row] = text
        else:
            self._line().write(self._column, text, "".join(self._colours))
        self._column += len(text)

    def _line(self) -> _Line:
        line = self._lines[self._row]
        if isinstance(line, str):
            line = self._lines[self._row] = _Line(line)
        return line

    def _line_feed(self) -> None:
        self._row, self._column = self._row + 1, 0
        if self._row == len(self._lines):
            self._lines.append("")

    def _obey(
        self, colour: str | None, number: str | None, letter: str | None, escape: str | None, back: str | None
    ) -> None:
        """Clearing the screen, and moving to a place on it, are ignored, since either would wipe out the log."""
        count = int(number or 0)
        if colour:
            self._set_colour(colour)
        elif back:
            self._column = 0 if back == "\r" else max(0, self._column - len(back))
        elif letter in ("A", "B", "E", "F"):
            self._go_to_row(self._row + (count or 1) * (-1 if letter in "AF" else 1))
            self._column = 0 if letter in "EF" else self._column
        elif letter in ("C", "D", "G"):
            wanted = {"C": self._column + (count or 1), "D": self._column - (count or 1), "G": count - 1}[letter]
            self._column = max(0, min(wanted, max(_WIDTH, self._column)))
        elif letter == "K":
            self._erase_in_line(count)
        elif letter == "J" and not count:
            self._erase_in_line(0)
            del self._lines[self._row + 1 :]
        elif escape == "M":
            self._go_to_row(self._row - 1)
        elif letter == "s" or escape == "7":
            self._saved = (self._row, min(self._column, _WIDTH))
        elif letter == "u" or escape == "8":
            self._go_to_row(self._saved[0])
            self._column = self._saved[1]

    def _set_colour(self, colour: str) -> None:
        if colour in (RESET, "\x1b[m", "\x1b[00m"):
            self._colours = []
        elif self._keeps_colours:
            self._colours = [*(each for each in self._colours[-_MOST_COLOURS:] if each != colour), colour]

    def _erase_in_line(self, part: int) -> None:
        if part == 1:
            self._line().write(0, " " * min(self._column + 1, _WIDTH), "")
        else:
            self._line().erase_from(0 if part else self._column)

    def _go_to_row(self, row: int) -> None:
        row = max(len(self._lines) - HEIGHT, min(row, len(self._lines) - 1))
        if row < 0:
            self._lines[:0] = [_Line(is_unseen=True) for _ in range(-row)]
            self._row, self._saved, row = self._row - row, (self._saved[0] - row, self._saved[1]), 0
        if row < self._row:
            self._redrawn = (row, len(self._lines) - 1)
        self._row, self._column = row, min(self._column, _WIDTH)


def _shown(lines: Iterable[_Line | str]) -> list[str]:
    return [str(line) for line in lines if isinstance(line, str) or line.characters or not line.is_unseen]


class Batch(NamedTuple):
    """What one chunk of a log brings."""

    lines: list[str]
    unfinished: list[str]


def clean_lines(chunks: Iterable[bytes], *, keep_colours: bool) -> Iterator[Batch]:
    terminal = Terminal(keep_colours=keep_colours)
    for chunk in chunks:
        yield Batch(terminal.feed(chunk), terminal.unfinished())
    yield Batch(terminal.finish(), [])


def clean_line(line: bytes) -> str:
    """One line, without its line break, and with its colours."""
    terminal = Terminal(keep_colours=True)
    terminal.write(line)
    return "".join(terminal.finish()).replace("\n", "")


def without_colours(line: str) -> str:
    return re.sub(_COLOUR, "", line)
