"""A task with the values in its JSON file, and many of them as one table."""

import json
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from qdeck_store.errors import UsageError
from qdeck_store.states import State
from qdeck_store.text.units import format_duration, format_size

# Tasks that each have keys of their own would make a table whose size is the square of their number.
MOST_COLUMNS = 1000
_DEEPEST = 50
_HEADINGS = {"task": "TASK", "state": "STATE", "elapsed": "TIME", "peak_memory": "MEMORY", "note": "NOTE"}


class ResultFields(Struct, frozen=True, kw_only=True):
    ref: str
    """The task's REF."""
    task_id: str | None
    """Its number."""
    params: dict[str, str]
    """The text of each of its parameters."""
    state: State
    """Its state."""
    elapsed: float | None
    """How long it ran."""
    peak_memory: int | None
    """The most memory that it used."""
    file: str | None = None
    """Its result file, relative to the job's folder. It is null unless the file is this task's result."""
    values: dict[str, Any] | None = None
    """What that file holds."""
    note: str | None = None
    """Why it has no values."""

    def row(self) -> dict[str, Any]:
        """One flat row, as in the CSV. A name that is taken gets `param.` or `result.` before it."""
        row: dict[str, Any] = {"task": self.task_id}
        for name, text in self.params.items():
            row[_free_name(name, "param.", row)] = text
        row |= {"state": self.state.value, "elapsed": self.elapsed, "peak_memory": self.peak_memory}
        for name, value in _flattened(self.values or {}):
            row[_free_name(name, "result.", row)] = value
        return row | {"note": self.note}


class ResultTable(NamedTuple):
    columns: list[str]
    rows: list[list[Any]]


def as_table(results: Sequence[ResultFields]) -> ResultTable:
    """Columns come in the order in which tasks have them. A cell is None, text or a number."""
    rows = [result.row() for result in results]
    columns = [*dict.fromkeys(name for row in rows for name in row if name != "note"), "note"]
    if len(columns) > MOST_COLUMNS:
        raise UsageError(f"These results make {len(columns):,} columns, and the limit is {MOST_COLUMNS:,}; use --json.")
    return ResultTable(columns, [[_cell(row.get(name)) for name in columns] for row in rows])


def for_reading(table: ResultTable) -> ResultTable:
    """With units, and floats cut to six digits. The user's own names keep their case."""
    shown: dict[str, Callable[[Any], str]] = {"elapsed": format_duration, "peak_memory": format_size}

    def cell(column: str, value: object) -> object:
        if value is not None and column in shown:
            return shown[column](value)
        return f"{value:.6g}" if isinstance(value, float) else value

    rows = [[cell(*each) for each in zip(table.columns, row, strict=True)] for row in table.rows]
    return ResultTable([_HEADINGS.get(name, name) for name in table.columns], rows)


def parse_values(data: bytes) -> dict[str, Any]:
    """Takes a BOM, UTF-16, NaN and Infinity too. Raises ValueError, with words that can follow the file's name."""
    if not data.strip():
        raise ValueError("is empty")
    try:
        values = json.loads(data)
    except json.JSONDecodeError as error:
        raise ValueError(f"is not JSON ({error.msg.removesuffix(' at')}, line {error.lineno})") from None
    except (ValueError, RecursionError):
        raise ValueError("is not JSON that can be read") from None
    level = [values]
    for _ in range(_DEEPEST):
        if not (level := [inner for each in level for inner in _members(each)]):
            return values if isinstance(values, dict) else {"value": values}
    raise ValueError(f"is nested over {_DEEPEST} deep")


def _members(value: object) -> Sequence[object]:
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else ()


def _flattened(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _free_name(name: str, prefix: str, taken: Container[str]) -> str:
    while name in taken or name in _HEADINGS:
        name = prefix + name
    return name


def _cell(value: object) -> object:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, bool | list | dict) else value
