"""Printing: tables for people, JSON for scripts, and questions and progress on stderr."""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec import to_builtins

from qdeck_store.errors import QdeckError, UsageError
from qdeck_store.text.safe import printable, printable_lines

if TYPE_CHECKING:
    from qdeck_store.answers import Progress, Prompt
    from qdeck_store.records import Job

# As SGR codes: green, yellow and red.
_COLOURS = {
    **dict.fromkeys(("running", "succeeded", "ok", "idle"), "32"),
    **dict.fromkeys(("pending", "held", "suspended", "stale", "connecting", "drained"), "33"),
    **dict.fromkeys(("failed", "error", "needs-login", "down"), "31"),
}
_COLOURED_COLUMNS = ("STATE", "HEALTH", "RESULT")
_WIDEST_CELL = 48


def say(text: str) -> None:
    sys.stdout.write(printable_lines(text) + "\n")


def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def print_exactly(text: str) -> None:
    """The very bytes, except on a terminal, which must not obey what is in them."""
    shown = printable_lines(text) if sys.stdout.isatty() else text
    sys.stdout.buffer.write(shown.encode("utf-8", "surrogateescape"))


def warn(text: str) -> None:
    # On a terminal, it takes the place of any progress bar.
    LiveLines.clear()
    clear = "\r\x1b[K" if ProgressBar.is_shown else ""
    print(f"{clear}qdeck: {printable_lines(text)}", file=sys.stderr)


def warn_of(job: "Job") -> None:
    for warning in job.warnings:
        warn(f"Warning from {job.ref}: {warning}")


def print_json(records: Iterable[object]) -> None:
    """An array with one object a line, written as it is read."""
    separator = "[\n"
    for record in records:
        sys.stdout.write(separator + json.dumps(to_builtins(record)))
        separator = ",\n"
    sys.stdout.write("[]\n" if separator == "[\n" else "\n]\n")


def print_csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    import csv

    writer = csv.writer(sys.stdout)
    writer.writerow(map(_inert, headings))
    writer.writerows(map(_inert, row) for row in rows)


def _inert(value: object) -> object:
    """Spreadsheets run a cell that starts like a formula, and some split cells at semicolons too."""
    if not isinstance(value, str) or re.fullmatch(r"-[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?", value):
        return value
    return re.sub(r"(^|;)(?=[\s\"]*[-=+@＝＋－＠])", r"\1'", printable(value))


def print_object(record: object) -> None:
    print(json.dumps(to_builtins(record), indent=2))


def print_answer(answer: object, *, as_json: bool) -> None:
    """For an answer that gives its own text."""
    if as_json:
        print_object(answer)
    else:
        say(str(answer))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str, optional: Sequence[str] = ()
) -> None:
    """Unknown values show as `-`, and `optional` columns only if they have a value. Only a terminal cuts cells."""
    headings = list(map(printable, headings))
    cells = [["-" if value in (None, "") else printable(str(value)) for value in row] for row in rows]
    if not cells:
        print(empty, file=sys.stderr)
        return
    kept = [
        index for index, name in enumerate(headings) if name not in optional or any(row[index] != "-" for row in cells)
    ]
    if len(kept) < len(headings):
        headings, cells = [headings[index] for index in kept], [[row[index] for index in kept] for row in cells]
    if sys.stdout.isatty():
        cells = [[row[0], *(_cut(cell, _WIDEST_CELL) for cell in row[1:-1]), row[-1]] for row in cells]
    widths = [max(map(_width, column)) for column in zip(headings, *cells, strict=True)]
    widths[-1] = 0
    coloured = wants_colour()
    for row in (headings, *cells):
        padded = [cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        if coloured and row is headings:
            padded = [_styled(cell, "1") for cell in padded]
        elif coloured:
            padded = [
                _styled(cell, _COLOURS.get(cell.partition(" ")[0])) if heading in _COLOURED_COLUMNS else cell
                for cell, heading in zip(padded, headings, strict=True)
            ]
        sys.stdout.write("  ".join(padded) + "\n")


def confirm(question: str) -> None:
    print(f"{printable_lines(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if not sys.stdin.isatty():
        print(file=sys.stderr)
    if not answer:
        raise UsageError("Nobody answered, so nothing was done; pass --yes to skip the question.")
    if answer.strip().lower() not in ("y", "yes"):
        raise QdeckError("Nothing was done.")


def ask(prompt: "Prompt") -> str | None:
    """Answer a login's question from the terminal, or from a line of piped input."""
    if prompt.notice:
        print(printable_lines(prompt.text), file=sys.stderr, flush=True)
        return ""
    text = printable_lines(prompt.text.rstrip()) + (" [y/N] " if prompt.confirm else " ")
    if prompt.secret and not prompt.confirm and sys.stdin.isatty():
        import getpass

        try:
            return getpass.getpass(text)
        except EOFError:
            return None
    print(text, end="" if sys.stdin.isatty() else "\n", file=sys.stderr, flush=True)
    if not (line := sys.stdin.readline()):
        return None
    if prompt.confirm:
        return "yes" if line.strip().lower() in ("y", "yes") else "no"
    return line.rstrip("\r\n")


def ask_at_terminal(prompt: "Prompt") -> str | None:
    """For a question that the user didn't expect, which must not swallow a script's input."""
    return ask(prompt) if sys.stdin.isatty() and sys.stderr.isatty() else None


class ProgressBar:
    """A line on stderr, if that is a terminal, which goes when the work is over."""

    is_shown = False

    def __enter__(self) -> "ProgressBar":
        return self

    def __call__(self, progress: "Progress") -> None:
        if sys.stderr.isatty() and progress.total > 1:
            from shutil import get_terminal_size

            share = min(1, progress.done / progress.total)
            line = f"{'█' * round(share * 20):░<20} {share:4.0%} {printable(progress.label)}"
            print(f"\r{_cut(line, get_terminal_size().columns - 1)}\x1b[K", end="", file=sys.stderr, flush=True)
            ProgressBar.is_shown = True

    def __exit__(self, *_: object) -> None:
        self.clear()

    def clear(self) -> None:
        if ProgressBar.is_shown:
            ProgressBar.is_shown = False
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


class LiveLines:
    """Lines at the foot of the terminal that are drawn anew as they change, and go when the work is over."""

    _drawn = 0

    def __enter__(self) -> "LiveLines":
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def show(self, lines: Sequence[str]) -> None:
        """They must be safe already. Nothing is shown beside a pipe, whose reader may write to the terminal too."""
        from shutil import get_terminal_size

        if not (lines and sys.stderr.isatty() and (sys.stdout.isatty() or sys.stdout.seekable())):
            self.clear()
            return
        lines = lines[-max(1, get_terminal_size().lines - 1) :]
        # With wrapping off, each takes one row, so that the cursor can find its way back.
        sys.stderr.write(
            self._erasure() + "\x1b[?7l" + "\n".join(line[:2000] + "\x1b[0m" for line in lines) + "\x1b[?7h"
        )
        sys.stderr.flush()
        LiveLines._drawn = len(lines)

    @classmethod
    def clear(cls) -> None:
        if cls._drawn:
            print(cls._erasure(), end="", file=sys.stderr, flush=True)
            LiveLines._drawn = 0

    @classmethod
    def _erasure(cls) -> str:
        return "\r\x1b[K" + "\x1b[A\x1b[K" * (cls._drawn - 1) if cls._drawn else ""


def _styled(text: str, code: str | None) -> str:
    return f"\x1b[{code}m{text}\x1b[0m" if code else text


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth

    return wcswidth(text)
