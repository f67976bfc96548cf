"""The `grid` key: for each name, values that are written like `0.1,0.01` or `0..3`."""

import re
from collections.abc import Iterable, Iterator, Mapping
from numbers import Number
from os import PathLike

from qdeck_store.errors import UsageError
from qdeck_store.text.safe import one_line

MAX_ROWS = 200_000

_QUOTED = re.compile(r'\s*"((?:[^"]|"")*+)"\s*(?=,|\Z)')
_PUNCTUATION = re.compile(r"[][(){},]")
_RANGE = re.compile(r"(-?\d{1,18}) *\.\. *(-?\d{1,18})(?:(?:\.\.|:)(\d{1,18}))?", re.ASCII)
_MEANT_AS_RANGE = re.compile(r"-?\.?\d[\d.eE+ -]*\.\.[\d.eE+: -]*", re.ASCII)
_NEEDS_QUOTES = re.compile(r'[][(){},"]|\.\.|\A\s|\s\Z|\A\Z')


def read_grid(written: object) -> dict[str, str]:
    """A table, or entries like `lr=0.1,0.01`, with each name's values as one text. A list's entries are kept."""
    grid: dict[str, str] = {}
    for name, values in _entries(written):
        if name in grid:
            raise UsageError(f"grid: {one_line(name)} is given twice; put commas between its values.")
        grid[name] = values if isinstance(values, str) else _as_text(name, values)
    return grid


def grid_values(name: str, text: str) -> list[str]:
    values: list[str] = []
    try:
        for item, is_quoted in _items(text):
            values += [item] if is_quoted else _expanded(item)
            if len(values) > MAX_ROWS:
                raise UsageError(f"it has more than the limit of {MAX_ROWS:,} values.")
    except UsageError as error:
        raise UsageError(f"grid: {one_line(name)}: {error}") from None
    return values


def _entries(written: object) -> Iterator[tuple[str, object]]:
    if isinstance(written, Mapping):
        yield from ((str(name).strip(), values) for name, values in written.items())
        return
    for entry in written if isinstance(written, list | tuple) else [written]:
        if not isinstance(entry, str) or "=" not in entry:
            raise UsageError("grid: expected a table, or entries like lr=0.1,0.01 and seed=0..3.")
        name, _, values = entry.partition("=")
        yield name.strip(), values


def _as_text(name: str, values: object) -> str:
    is_list = isinstance(values, Iterable) and not isinstance(values, Mapping | bytes)
    items = []
    for value in values if is_list and isinstance(values, Iterable) else [values]:
        if not isinstance(value, str | Number | PathLike):
            raise UsageError(f"grid: {one_line(name)}: expected text or a number, not a {type(value).__name__}.")
        text = str(value).lower() if isinstance(value, bool) else str(value)
        items.append('"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text)
    return ",".join(items)


def _items(text: str) -> Iterator[tuple[str, bool]]:
    """Each value, and whether it was in quotes."""
    if not text.strip():
        raise UsageError("it has no value.")
    start = 0
    while start <= len(text):
        quoted = _QUOTED.match(text, start)
        end = quoted.end() if quoted else _end_of_item(text, start)
        yield (quoted[1].replace('""', '"'), True) if quoted else (text[start:end].strip(), False)
        start = end + 1


def _end_of_item(text: str, start: int) -> int:
    """A comma between brackets belongs to the value, as in `[64,64],[128,128]`."""
    depth, has_comma = 0, False
    for mark in _PUNCTUATION.finditer(text, start):
        if mark[0] != ",":
            depth = depth + 1 if mark[0] in "[({" else max(0, depth - 1)
        elif depth == 0:
            return mark.start()
        else:
            has_comma = True
    if depth and has_comma:
        raise UsageError(f"a bracket in {one_line(text[start:], 40)} isn't closed; put that value in double quotes.")
    return len(text)


def _expanded(item: str) -> list[str]:
    if not item:
        raise UsageError('a comma has no value beside it. Write "" for an empty one.')
    if item.startswith('"'):
        raise UsageError(f'the quotes in {one_line(item, 40)} don\'t enclose a value. Inside quotes, write "" for one.')
    if match := _RANGE.fullmatch(item):
        return _range(match[1], match[2], int(match[3] or 1))
    if len(item) < 100 and _MEANT_AS_RANGE.fullmatch(item):
        raise UsageError(
            f"{item} is not a range of whole numbers, such as 0..3 or 0..100..10. If you "
            "mean it as one value, put it in double quotes."
        )
    return [item]


def _range(first: str, last: str, step: int) -> list[str]:
    """Both ends count. A leading zero at either end pads every number, as in a shell."""
    if step == 0:
        raise UsageError("a range's step must be at least 1.")
    direction = 1 if int(first) <= int(last) else -1
    numbers = range(int(first), int(last) + direction, step * direction)
    if len(numbers) > MAX_ROWS:
        raise UsageError(f"{first}..{last} has more than the limit of {MAX_ROWS:,} values.")
    is_padded = any(re.match(r"-?0\d", end) for end in (first, last))
    width = max(len(first), len(last)) if is_padded else 1
    return [f"{number:0{width}}" for number in numbers]
