"""The `each` key: a CSV file as spreadsheets save it, with a header and a row for each task."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from qdeck_store.errors import UsageError
from qdeck_store.jobfile.grids import MAX_ROWS
from qdeck_store.text.safe import has_stray_bytes, one_line, read_text
from qdeck_store.text.units import MIB, plural

MAX_SHEET_SIZE = 16 * MIB

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
# Excel's way to name the separator.
_DECLARATION = re.compile(r'"?sep=([,;\t|])"?[,;\t]*\n', re.IGNORECASE)
_FIRST_ROW = re.compile(r'(?:[\s,;]|""(?=[\s,;]))*?^(?=.*[^\s,;"])((?:"[^"]*+"|[^\n])*+)', re.MULTILINE)
_LINE_WITHOUT_QUOTES = re.compile(r'([^"\n]*+)(?:\n|\Z)')
_NUMBER = re.compile(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?")


class Sheet(NamedTuple):
    names: tuple[str, ...]
    rows: list[tuple[str, ...]]
    header_line: int


class _Row(NamedTuple):
    line: int
    # As they are written, with their quotes and the spaces around them.
    cells: list[str]
    has_quotes: bool


def read_sheet(path: Path) -> Sheet:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UsageError(f"each: {path} is a workbook; save the sheet as CSV.")
    text = read_text(path, MAX_SHEET_SIZE)
    try:
        return parse_sheet(text)
    except UsageError as error:
        raise UsageError(f"each: {path}: {error}") from None


def parse_sheet(text: str) -> Sheet:
    if has_stray_bytes(text):
        line = next(number for number, each in enumerate(text.split("\n"), 1) if has_stray_bytes(each))
        raise UsageError(f"line {line} holds bytes that aren't UTF-8. Save the file as CSV UTF-8.")
    if declared := _DECLARATION.match(text):
        return _sheet("\n" + text[declared.end() :], declared[1])
    header = _FIRST_ROW.match(text)
    unquoted = re.sub(r'"[^"]*"', "", header[1]) if header else ""
    found = sorted((each for each in _SEPARATORS if each in unquoted), key=unquoted.count, reverse=True)
    if not found:
        return _one_column(text)
    sheets, errors = {}, []
    for separator in found:
        try:
            sheets[separator] = _sheet(text, separator)
        except UsageError as error:
            errors.append(error)
    if not sheets:
        raise errors[0]
    (_, sheet), *others = sheets.items()
    if others:
        kinds = " or ".join(_SEPARATORS[each] for each in sheets)
        raise UsageError(
            f"line {sheet.header_line}: it is unclear whether {kinds} separate the "
            "columns. Put each header in double quotes."
        )
    return sheet


def _one_column(text: str) -> Sheet:
    """A title above a table must not pass for the header of one column, whatever parts the table's columns."""
    sheet = _sheet(text, ",")
    for separator in ";\t":
        if all(separator in value for (value,) in sheet.rows):
            _sheet(text, separator)
    return sheet


def _sheet(text: str, separator: str) -> Sheet:
    rows = _rows(text, separator)
    if (header := next(rows, None)) is None:
        raise UsageError("the file is empty.")
    names = [_value(cell, True).strip() for cell in header.cells]
    columns = [index for index, name in enumerate(names) if name]
    if all(_NUMBER.fullmatch(names[index]) for index in columns):
        raise UsageError(f"line {header.line} has numbers where the columns' names should be; add a header above it.")
    # Someone who writes `a, b` in the header means no space in `1, 2` either. A spreadsheet's spaces are real.
    is_spaced = any(cell != cell.strip() for cell in header.cells if cell.strip())
    found = []
    for row in islice(rows, MAX_ROWS + 1):
        values = [_value(cell, is_spaced) for cell in row.cells] if row.has_quotes or is_spaced else row.cells
        if list(map(str.strip, values)) == names:
            raise UsageError(f"line {row.line} repeats the header; remove it.")
        if not len(values) == len(names) == len(columns):
            _check_shape(row.line, values, header.line, names, columns[-1] + 1)
            values = [values[index] for index in columns]
        found.append(tuple(values))
    if not found:
        raise UsageError(f"there is no row below the header on line {header.line}.")
    if len(found) > MAX_ROWS:
        raise UsageError(f"it has more than the limit of {MAX_ROWS:,} rows.")
    return Sheet(tuple(names[index] for index in columns), found, header.line)


def _check_shape(line: int, values: list[str], header_line: int, names: list[str], width: int) -> None:
    if len(values) < width or any(value.strip() for value in values[len(names) :]):
        counts = f"line {line} has {plural(len(values), 'cell')}, but the header on line {header_line} has {width}"
        remedy = "Put a cell that holds a separator in double quotes, and leave no title above the header."
        if len(values) < width:
            remedy = "Give every row all its cells, even the empty ones."
        raise UsageError(f"{counts}. {remedy}")
    for column, (name, value) in enumerate(zip(names, values, strict=False), 1):
        if value.strip() and not name:
            cell = f"line {line} has {one_line(value, 40)} in column {column}"
            raise UsageError(f"{cell}, which has no name in the header on line {header_line}.")


def _rows(text: str, separator: str) -> Iterator[_Row]:
    """Those that aren't empty. The csv module can't tell which cells had quotes, and so whose spaces are meant."""
    other = re.escape(separator)
    cell = re.compile(rf'( *+"(?:[^"]++|"")*+" *+|(?! *")[^{other}\n]*+)({other}|\n|\Z)')
    position, line = 0, 1
    while position < len(text):
        if plain := _LINE_WITHOUT_QUOTES.match(text, position):
            if plain[1].replace(separator, "").strip():
                yield _Row(line, plain[1].split(separator), False)
            position, line = plain.end(), line + 1
            continue
        start, cells, ending = position, [], separator
        while ending == separator:
            if not (match := cell.match(text, position)):
                at = line + text.count("\n", start, position)
                raise UsageError(f"line {at}: a cell's quotes don't enclose it. Inside quotes, write \"\" for one.")
            cells.append(match[1])
            position, ending = match.end(), match[2]
        if any(_value(each, True) for each in cells):
            yield _Row(line, cells, True)
        line += text.count("\n", start, position)


def _value(cell: str, is_spaced: bool) -> str:
    if cell.lstrip(" ").startswith('"'):
        return cell.strip(" ")[1:-1].replace('""', '"')
    return cell.strip() if is_spaced else cell
