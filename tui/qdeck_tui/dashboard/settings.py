"""The config's [dashboard] table, and what the dashboard remembers from one run to the next."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qdeck_store.errors import UsageError, suggestion
from qdeck_store.files import replace_file
from qdeck_store.forms import Field, Kind, normal_key, parse_values

FIELDS = (
    Field(
        "theme",
        help="`dark`, `light`, or another theme that the palette lists.",
        details="`ansi-dark` and `ansi-light` use your terminal's own colours.",
    ),
    Field("keys", Kind.TABLE, help="Other keys for the dashboard's actions, by the action's id."),
    Field("columns", Kind.TABLE, help="The columns of a tab, in order, by the tab's name."),
)


@dataclass(frozen=True)
class Settings:
    theme: str | None = None
    # From a binding's id to its keys, with commas between.
    keys: dict[str, str] = field(default_factory=dict)
    # From a tab to its columns.
    columns: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def parse(cls, table: Mapping[str, Any]) -> "Settings":
        values = parse_values(FIELDS, table)

        def lists(key: str) -> dict[str, tuple[str, ...]]:
            return {normal_key(name): Field(name, Kind.LIST).parse(v) for name, v in values.get(key, {}).items()}

        keys = {name: ",".join(each) for name, each in lists("keys").items()}
        columns = {tab: tuple(map(normal_key, names)) for tab, names in lists("columns").items()}
        return cls(values.get("theme", "").strip().lower() or None, keys, columns)


def check_name(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise UsageError(f"{kind}: {name!r} is not one of {', '.join(sorted(known))}{suggestion(name, known)}")


class Memory:
    """Conveniences only, so a file that is damaged or can't be written is passed over."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._values = self._load()
        self._changed: dict[str, Any] = {}

    def text(self, key: str) -> str:
        value = self._values.get(key)
        return value if isinstance(value, str) else ""

    def texts(self, key: str) -> list[str]:
        value = self._values.get(key)
        return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []

    def keep(self, key: str, value: str | list[str]) -> None:
        self._values[key] = self._changed[key] = value

    def save(self) -> None:
        """Write what changed here, keeping what another window has saved meanwhile."""
        if self._changed:
            with suppress(OSError):
                replace_file(self._path, json.dumps(self._load() | self._changed).encode())
                self._changed = {}

    def _load(self) -> dict[str, Any]:
        try:
            values = json.loads(self._path.read_bytes())
        except (OSError, ValueError):
            return {}
        return values if isinstance(values, dict) else {}
