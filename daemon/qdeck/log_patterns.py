"""Regular expressions over a log's bytes, which mean the same to `grep -E` in the C locale and to Python.

A terminal can show a text that is nowhere in the bytes, so `sieve` lets through every line that might show it.
"""

import re
from collections import defaultdict
from functools import cache

_COLOURS = b"(\x1b\\[[0-9;:]*m)*"
# The first byte of any other control but a carriage return. A command line can't hold NUL, so it lists all other bytes.
_CONTROL = b"[^\t\r\x1b -~\x80-\xc1\xc3-\xe1\xe3-\xff]|\x1b(\\[[0-9;:]*([^0-9;:m]|$)|[^[]|$)"
# Python reads the digits of every script as a number.
_MOVES = b"\x08|\x1b(\\[[0-9\x80-\xff]*[A-Gsu]|[78M])"
# What a line can show although its bytes don't say so, or can never show.
_UNSEARCHABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\ud800-\udfff\ufffd]")
_LONGEST_SIEVE = 24
_LAST_WITH_CASE = 0x1E943


def sieve(text: str) -> list[bytes]:
    """Patterns for each line that might show this text in any letter case. Empty if any line might."""
    # Erasing can leave spaces at the start of a line.
    part = max((run.strip(" ") for run in _UNSEARCHABLE.split(text.casefold())), key=len)[:_LONGEST_SIEVE]
    if not part:
        return []
    letters = [_any_case(character) for character in part]
    patterns = [_COLOURS.join(letters), _MOVES]
    if len(letters) > 1:
        others = letters[1:-1]
        start = letters[0] + b"".join(b"(" + _COLOURS + each for each in others) + b")?" * len(others) + _COLOURS
        # The rest of the text may come after a control, or be left over from before a carriage return.
        patterns += [start + b"(" + _CONTROL + b")", b"\r.*" + start + b"(\r|$)"]
    # Such as ß, which folds to ss.
    for folded, characters in _by_folded().items():
        if len(folded) > 1 and set(folded) & set(part):
            patterns += [character.encode() for character in characters]
    return patterns


def as_written(text: str) -> bytes:
    """A pattern for the text with any colours in it. It is in any letter case, unless it has capitals."""
    letter = _any_case if text == text.lower() else _literal
    return _COLOURS.join(letter(character) for character in text)


def _any_case(character: str) -> bytes:
    folded = character.casefold()
    forms = sorted({character, *_by_folded().get(folded, ()), *([folded] if len(folded) == 1 else [])})
    return b"(" + b"|".join(map(_literal, forms)) + b")"


def _literal(character: str) -> bytes:
    return (b"\\" if character in ".[\\()*+?{|^$" else b"") + character.encode(errors="replace")


@cache
def _by_folded() -> dict[str, list[str]]:
    """The characters that folding their case changes."""
    found = defaultdict(list)
    for first in range(0, _LAST_WITH_CASE + 1, 256):
        block = "".join(map(chr, range(first, first + 256)))
        if block.casefold() != block:
            for character in block:
                if character.casefold() != character:
                    found[character.casefold()].append(character)
    return dict(found)
