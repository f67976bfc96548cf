"""A cluster's [defaults] table, read and checked."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from qdeck_store.errors import UsageError, suggestion
from qdeck_store.forms import Field, Kind, normal_key
from qdeck_store.text.units import exact_duration, parse_time_limit

if TYPE_CHECKING:
    from qdeck_store.spec import JobSpec

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_PLACEHOLDERS = {"time": ("seconds", "minutes", "hours", "hms"), "account": ("account",), "gpus": ("gpus", "gpu_type")}
_CERN_FLAVOURS = {
    "20m": "espresso",
    "1h": "microcentury",
    "2h": "longlunch",
    "8h": "workday",
    "1d": "tomorrow",
    "3d": "testmatch",
    "7d": "nextweek",
}
_OSPOOL_CATEGORIES = {"20h": "Medium", "40h": "Long"}
# What these attributes stand for when they are given by name alone.
_WELL_KNOWN: dict[tuple[str, str], object] = {
    ("time", "+jobflavour"): {limit: f'+JobFlavour = "{name}"' for limit, name in _CERN_FLAVOURS.items()},
    ("time", "+jobdurationcategory"): {
        limit: f'+JobDurationCategory = "{name}"' for limit, name in _OSPOOL_CATEGORIES.items()
    },
    ("time", "+maxruntime"): "+MaxRuntime = {seconds}",
    ("account", "+projectname"): '+ProjectName = "{account}"',
    ("account", "+accountinggroup"): '+AccountingGroup = "{account}"',
}


class Band(NamedTuple):
    """The directives that stand for a key. Only `time` has several bands, each for limits up to so many seconds."""

    up_to: float
    templates: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Defaults:
    # Values of a JobSpec's fields.
    keys: dict[str, Any] = field(default_factory=dict)
    # For each queue, the keys that are laid over those.
    queues: dict[str, dict[str, Any]] = field(default_factory=dict)
    # The site's own syntax for `time`, `account` and `gpus`.
    syntax: dict[str, tuple[Band, ...]] = field(default_factory=dict)

    def directives_for(self, key: str, spec: "JobSpec") -> list[str]:
        """The spec's value of a key that is in `syntax`, as the site writes it."""
        bands = self.syntax[key]
        band = next((each for each in bands if (spec.time or 0) <= each.up_to), None)
        if band is None:
            asked, longest = exact_duration(spec.time or 0), exact_duration(int(bands[-1].up_to))
            raise UsageError(f"time: {asked} is more than the longest in the cluster's defaults, which is {longest}.")
        if key == "account" and not re.fullmatch(r"[\w.@+-]+", spec.account or "", re.ASCII):
            raise UsageError(f"account: {spec.account!r} is not the name of an account or a project.")
        templates = [each for each in band.templates if spec.gpu_type or "{gpu_type}" not in each]
        if not templates:
            raise UsageError("gpus: this cluster needs their type too, as in a100:2.")
        if key == "gpus" and spec.gpu_type and not any("{gpu_type}" in each for each in templates):
            raise UsageError("gpus: the syntax in the cluster's defaults has no {gpu_type}, so give only a number.")
        values = _placeholder_values(spec)
        return [_PLACEHOLDER.sub(lambda match: str(values[match[1]]), each) for each in templates]

    def sample_directives(self, key: str) -> list[str]:
        """Directives of the kind that stand for a key, to learn which settings those are."""
        return [_PLACEHOLDER.sub("1", each) for band in self.syntax.get(key, ()) for each in band.templates]


def _placeholder_values(spec: "JobSpec") -> dict[str, object]:
    seconds = spec.time or 0
    return {
        "seconds": seconds,
        "minutes": math.ceil(seconds / 60),
        "hours": math.ceil(seconds / 3600),
        "hms": f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}",
        "account": spec.account,
        "gpus": spec.gpus,
        "gpu_type": spec.gpu_type,
    }


def parse_defaults(table: object) -> Defaults:
    try:
        written = {normal_key(key): value for key, value in _table("it", table).items()}
        syntax = {normal_key(key): value for key, value in _table("syntax", written.pop("syntax", {})).items()}
        queues = _table("queues", written.pop("queues", {}))
        return Defaults(
            _keys(written),
            {name: _queue_keys(name, keys) for name, keys in queues.items()},
            {key: _bands(key, value) for key, value in syntax.items()},
        )
    except UsageError as error:
        raise UsageError(f"defaults: {error}") from None


def _table(name: str, value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise UsageError(f"{name} must be a table.")
    return value


def _keys(written: Mapping[str, Any]) -> dict[str, Any]:
    if not written:
        return {}
    # Imported here because every command reads the config, and most clusters have no defaults.
    from qdeck_store.jobfile.building import read_keys

    keys = read_keys(written)
    for key in ("command", "script", "native", "args"):
        if key in keys:
            raise UsageError(f"{key}: each job says what it runs, so this can have no default.")
    for key in ("grid", "each", "pack"):
        if key in keys:
            raise UsageError(f"{key}: this belongs to one sweep, so it can have no default.")
    for key in ("project", "data", "results"):
        if key in keys:
            raise UsageError(f"{key}: this belongs to one project, so it goes in that project's qdeck.toml.")
    for key in ("slots", "nodes", "per_node", "throttle"):
        if keys.get(key) == 0:
            raise UsageError(f"{key}: must be at least 1.")
    return keys


def _queue_keys(name: str, table: object) -> dict[str, Any]:
    try:
        keys = _keys(_table("it", table))
        if "queue" in keys:
            raise UsageError("queue: leave this key out, since the table's name already says which queue it is for.")
    except UsageError as error:
        raise UsageError(f"queues.{name}: {error}") from None
    return keys


def _bands(key: str, value: object) -> tuple[Band, ...]:
    if key not in _PLACEHOLDERS:
        raise UsageError(f"syntax: {key!r} can't have a syntax of its own. Only time, account and gpus can.")
    if isinstance(value, str):
        value = _WELL_KNOWN.get((key, value.strip().lower()), value)
    if key == "time" and isinstance(value, Mapping) and value:
        return tuple(sorted(Band(parse_time_limit(limit), _templates(key, each)) for limit, each in value.items()))
    templates = _templates(key, value)
    if not any(map(_PLACEHOLDER.search, templates)):
        raise UsageError(f"syntax.{key}: say where the value goes, with {{{_PLACEHOLDERS[key][0]}}}.")
    return (Band(math.inf, templates),)


def _templates(key: str, value: object) -> tuple[str, ...]:
    templates: tuple[str, ...] = Field(f"syntax.{key}", Kind.LIST).parse(value)
    for name in _PLACEHOLDER.findall(" ".join(templates)):
        if name not in _PLACEHOLDERS[key]:
            raise UsageError(f"syntax.{key}: there is no {{{name}}}{suggestion(name, _PLACEHOLDERS[key])}")
    if not templates:
        raise UsageError(f"syntax.{key}: give a directive.")
    return templates
