"""The `#$` lines of a script, as far as qdeck must know them. qsub is what acts on them."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field

from qdeck_backends.gridengine import values
from qdeck_store.errors import UsageError

PREFIX = "#$"

_BARE = frozenset({"-cwd", "-h", "-V", "-notify", "-terse", "-verify"})


@dataclass(slots=True)
class Directives:
    # The last value of each option; empty for one that takes none.
    options: dict[str, str] = field(default_factory=dict)
    requests: dict[str, str] = field(default_factory=dict)
    pe: str | None = None
    slots: int | None = None

    def says_yes(self, option: str) -> bool:
        return self.options.get(option, "").lower().startswith("y")


def lines_of(script: str) -> list[str]:
    """qsub reads them wherever they stand, not only at the top."""
    return [line for line in script.split("\n") if line.startswith(PREFIX)]


def as_lines(directives: Iterable[str]) -> list[str]:
    """The job file's `directives`, which may be written with or without the prefix."""
    lines = []
    for directive in directives:
        text = directive.strip().removeprefix(PREFIX).strip()
        if not text.startswith("-") or not text.replace("\t", " ").isprintable():
            raise UsageError(f"directives: {directive!r} is not one line of qsub options, such as '-l arch=lx-amd64'.")
        lines.append(f"{PREFIX} {text}")
    return lines


def read(lines: Iterable[str]) -> Directives:
    words = [word for line in lines for word in _words(line.removeprefix(PREFIX))]
    found, hard = Directives(), True
    for word, value, second in zip(words, [*words[1:], ""], [*words[2:], "", ""], strict=False):
        if word == "-clear":
            found, hard = Directives(), True
        elif word in ("-hard", "-soft"):
            hard = word == "-hard"
        elif word == "-pe":
            found.pe, found.slots = value, values.count(second.replace(",", "-").partition("-")[0]) or 1
        elif word == "-l":
            found.requests |= values.pairs(value) if hard else {}
        elif word.startswith("-") and (hard or word != "-q"):
            found.options[word] = "" if word in _BARE else value
    return found


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text, comments=True)
    except ValueError:
        return text.split()
