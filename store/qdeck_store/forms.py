"""Form fields as data, and the one place where typed values are checked."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from qdeck_store.errors import UsageError, suggestion
from qdeck_store.text import units


class Kind(StrEnum):
    TEXT = "text"
    LINES = "lines"
    SECRET = "secret"
    COUNT = "count"
    # A count, or TYPE:COUNT.
    GPUS = "gpus"
    INTEGER = "integer"
    NUMBER = "number"
    SIZE = "size"
    TIME_LIMIT = "time-limit"
    DURATION = "duration"
    FLAG = "flag"
    CHOICE = "choice"
    LIST = "list"
    TABLE = "table"


@dataclass(frozen=True, slots=True)
class Field:
    """One value of a form, file or command. `choices` bind a CHOICE, and only suggest for other kinds."""

    name: str
    kind: Kind = Kind.TEXT
    label: str = ""
    help: str = ""
    choices: tuple[str, ...] = ()
    default: Any = None
    required: bool = False
    # Further sentences for the manual, where `help` must fit a line of a form.
    details: str = ""

    @property
    def title(self) -> str:
        return self.label or self.name.replace("_", " ").capitalize()

    def parse(self, value: object) -> Any:
        """Turn what a person wrote into this field's value."""
        try:
            return self._choice(value) if self.kind is Kind.CHOICE else _PARSERS[self.kind](value)
        except UsageError as error:
            raise UsageError(f"{self.name}: {error}") from None

    def _choice(self, value: object) -> str:
        for choice in self.choices:
            if choice.lower() == _text(value).strip().lower():
                return choice
        raise UsageError(f"{value!r} is not one of {', '.join(self.choices)}.")


def normal_key(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def parse_values(fields: Iterable[Field], values: Mapping[str, object]) -> dict[str, Any]:
    """Check `values` against `fields`. Blank values count as left out, and defaults fill the gaps."""
    known = {field.name: field for field in fields}
    parsed: dict[str, Any] = {}
    for key, value in values.items():
        name = normal_key(key)
        if name not in known:
            raise UsageError(f"unknown key {key!r}{suggestion(name, known)}")
        if name in parsed:
            raise UsageError(f"{name} is given twice; keep one.")
        if value is not None and value != "":
            parsed[name] = known[name].parse(value)
    for name, field in known.items():
        if name not in parsed and field.default is not None:
            parsed[name] = field.parse(field.default)
        if name not in parsed and field.required:
            raise UsageError(f"{name} is missing{': ' + field.help if field.help else '.'}")
    return parsed


def _text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise UsageError(f"expected text, not a {type(value).__name__}.")
    if "\0" in str(value):
        raise UsageError("text can't hold a NUL character.")
    return str(value)


def _integer(value: object) -> int:
    try:
        number = int(_text(value))
    except ValueError:
        raise UsageError(f"{value!r} is not a whole number.") from None
    if abs(number) >= 2**31:
        raise UsageError(f"{value!r} is too large.")
    return number


def _count(value: object) -> int:
    if (number := _integer(value)) < 0:
        raise UsageError(f"{value!r} can't be negative.")
    return number


def _gpus(value: object) -> int | str:
    gpu_type, colon, count = _text(value).strip().rpartition(":")
    if not re.fullmatch(r"-?\d+", count) or (colon and not gpu_type):
        raise UsageError(f"{value!r} is not a whole number, or a type and a number like a100:2.")
    return f"{gpu_type}:{_count(count)}" if colon else _count(count)


def _number(value: object) -> float:
    try:
        number = float(_text(value))
    except ValueError:
        number = float("nan")
    if not abs(number) < float("inf"):
        raise UsageError(f"{value!r} is not a number; write it like 0.25.")
    return number


def _flag(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise UsageError(f"{value!r} is neither true nor false.")
    return word in ("true", "yes", "on", "1")


def _list(value: object) -> tuple[str, ...]:
    return tuple(map(_text, value)) if isinstance(value, list | tuple) else (_text(value),)


def _table(value: object) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    pairs = [item.partition("=") for item in _list(value)]
    if not all(equals for _, equals, _ in pairs):
        raise UsageError("expected a table, or entries like NAME=VALUE.")
    return {name: text for name, _, text in pairs}


_PARSERS: dict[Kind, Callable[[object], Any]] = {
    Kind.TEXT: _text,
    Kind.LINES: lambda value: "\n".join(_list(value)).replace("\r\n", "\n"),
    Kind.SECRET: lambda value: _text(value).strip(),
    Kind.COUNT: _count,
    Kind.GPUS: _gpus,
    Kind.INTEGER: _integer,
    Kind.NUMBER: _number,
    Kind.SIZE: lambda value: units.parse_size(_text(value)),
    Kind.TIME_LIMIT: lambda value: units.parse_time_limit(_text(value)),
    Kind.DURATION: lambda value: units.parse_duration(_text(value)),
    Kind.FLAG: _flag,
    Kind.LIST: _list,
    Kind.TABLE: _table,
}
