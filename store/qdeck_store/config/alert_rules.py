"""The config's [[alerts]]: which events go where."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from qdeck_store.errors import UsageError, suggestion
from qdeck_store.forms import Field, Kind, normal_key, parse_values
from qdeck_store.text.pasted import sh_as_meant


class Event(StrEnum):
    STARTED = "started"
    """One of your jobs started."""
    SUCCEEDED = "succeeded"
    """It succeeded."""
    FAILED = "failed"
    """It failed."""
    CANCELLED = "cancelled"
    """It was cancelled."""
    ENDED = "ended"
    """It ended, and its outcome can't be found out."""
    ERROR = "error"
    """It is stuck in the queue."""
    WARNING = "warning"
    """It ended with warnings. A rule that names `failed` gets these too."""
    NEAR_LIMIT = "near-limit"
    """It has used 90% of its time or memory. A notebook, kept shell or forward also warns ten minutes ahead."""
    UNUSED = "unused"
    """Its notebook, kept shell or forward has not been used for an hour."""
    IDLE_GPU = "idle-gpu"
    """One of its GPUs has been under 2% busy for ten minutes."""
    SCRATCH_FULL = "scratch-full"
    """A disk's space, inodes or quota reached 90%. This is raised again only after it falls below 85%."""
    POOL_IDLE = "pool-idle"
    """A cloud pool has idle nodes."""
    POOL_FAILED = "pool-failed"
    """A cloud pool failed to resize, or to start its nodes."""
    NEEDS_LOGIN = "needs-login"
    """A cluster is waiting for `qdeck login`."""


FIELDS = (
    Field(
        "on",
        Kind.LIST,
        required=True,
        help='List the events, like ["failed", "succeeded"].',
        details='"all" is every event.',
    ),
    Field("clusters", Kind.LIST, help="The clusters that the rule is for.", details="By default, it is for all."),
    Field(
        "command",
        Kind.LIST,
        help="A command that gets the alert as JSON on its standard input.",
        details="A string is a shell line, and a list is a program with its arguments.",
    ),
    Field("webhook", help="An address to post the alert to."),
    Field(
        "format",
        Kind.CHOICE,
        choices=("json", "slack", "ntfy"),
        help="What the webhook gets.",
        details="The default is `ntfy` for a host named like ntfy, and otherwise `json`.",
    ),
    Field("desktop", Kind.FLAG, help="Show a desktop notification."),
)


@dataclass(frozen=True, slots=True)
class AlertRule:
    on: frozenset[Event]
    # Empty for all.
    clusters: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    # Whoever has the address can post to it, so it is kept as a secret would be.
    webhook: str | None = field(default=None, repr=False)
    format: str | None = None
    desktop: bool = False

    def wants(self, event: str, cluster: str) -> bool:
        # A success with warnings may have lost results, which whoever asks about failures wants to know.
        is_named = event in self.on or (event == Event.WARNING and Event.FAILED in self.on)
        return is_named and (not self.clusters or cluster in self.clusters)


def parse_alert_rules(tables: object) -> tuple[AlertRule, ...]:
    tables = [tables] if isinstance(tables, Mapping) else tables
    if not isinstance(tables, list) or not all(isinstance(table, Mapping) for table in tables):
        raise UsageError("alerts: write each alert as an [[alerts]] table.")
    rules = []
    for number, table in enumerate(tables, 1):
        try:
            rules.append(_rule(table))
        except UsageError as error:
            raise UsageError(f"[[alerts]] number {number}: {error}") from None
    return tuple(rules)


def _rule(table: Mapping[str, Any]) -> AlertRule:
    values = parse_values(FIELDS, table)
    if not any(values.get(key) for key in ("command", "webhook")) and "desktop" not in values:
        raise UsageError("say where it goes, with command, webhook or desktop = true.")
    if not values.get("webhook", "https://").lower().startswith(("http://", "https://")):
        raise UsageError("webhook: must start with https:// or http://.")
    if "command" in values and any(normal_key(key) == "command" and isinstance(v, str) for key, v in table.items()):
        values["command"] = ("sh", "-c", *map(sh_as_meant, values["command"]))
    words = ["-".join(word.lower().replace("_", " ").split()) for each in values["on"] for word in each.split(",")]
    for word in words:
        if word not in (*Event, "all"):
            raise UsageError(f"on: {word!r} is not one of {', '.join(Event)}{suggestion(word, map(str, Event))}")
    values["on"] = frozenset(Event if "all" in words else map(Event, words))
    return AlertRule(**values)
