"""The alerts that the daemon has raised."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from qdeck_store.db.reader import Reader

ALERT_COLUMNS = "alerts.id, at, event, summary, refs, cluster"


class Alert(NamedTuple):
    id: int
    at: float
    event: str
    summary: str
    refs: tuple[str, ...]
    cluster: str

    @classmethod
    def from_row(cls, row: Sequence[Any]) -> "Alert":
        return cls._make(row)._replace(refs=tuple(json.loads(row[4])))


def recent_alerts(reader: Reader, limit: int = 50) -> list[Alert]:
    """The newest alerts, oldest first."""
    query = f"SELECT {ALERT_COLUMNS} FROM alerts ORDER BY id DESC LIMIT ?"
    return list(map(Alert.from_row, reversed(reader.db.execute(query, (limit,)).fetchall())))


def delivery_errors(reader: Reader) -> dict[int, str]:
    """For each alert that hasn't reached one of its destinations, why."""
    query = "SELECT alert_id, error FROM deliveries WHERE error NOT NULL AND status != 'sent'"
    return dict(reader.db.execute(query).fetchall())
