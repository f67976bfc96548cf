"""The config file, read and checked."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qdeck_store.config.alert_rules import AlertRule, parse_alert_rules
from qdeck_store.config.schedulers import BUILT_IN, COMMON_ALIASES, scheduler_name
from qdeck_store.config.tomlfile import read_toml
from qdeck_store.errors import UsageError, suggestion
from qdeck_store.forms import Field, Kind, normal_key, parse_values
from qdeck_store.jobfile.defaults import Defaults, parse_defaults
from qdeck_store.text.pasted import sh_as_meant
from qdeck_store.text.units import exact_duration

# All that a poll usually asks: the jobs, the outcomes of those that have left, and those that it never saw.
COMMANDS_OF_A_FULL_POLL = 3
MIN_POLL = 0.1
_SHORTEST_HISTORY = 86400

CLUSTER_FIELDS = (
    Field("scheduler", required=True, help=f"One of {', '.join(BUILT_IN)}.", details=COMMON_ALIASES),
    Field("host", help="The login host, as you would give it to ssh. Leave it out for this machine."),
    Field("ssh_config", label="SSH config", help="An ssh config file other than ~/.ssh/config."),
    Field("setup", Kind.LINES, help="Shell lines to run before the scheduler's commands."),
    Field("queue", help="The default queue or partition."),
    Field("account", help="The default account or project."),
    Field("qos", label="QOS", help="The default quality of service."),
    Field(
        "users",
        Kind.CHOICE,
        choices=("me", "all"),
        help="Whose jobs to list.",
        details="A pool's waiting demand counts only the jobs that are listed.",
    ),
    Field("scratch", Kind.LIST, help="A scratch folder to watch.", details="Jobs that run on scratch use the first."),
    Field("shared_scratch", Kind.LIST, help="A scratch folder that all nodes share, if qdeck can't tell."),
    Field(
        "job_root",
        help="The folder on the cluster under which each job gets its own.",
        details="It may hold the cluster's variables, as in `$SCRATCH/jobs`.",
    ),
    Field(
        "poll",
        Kind.DURATION,
        help="How often to poll while a dashboard or `wait` is open.",
        details="By default, a costly poll delays the next one. An interval that you set is kept while a poll takes "
        "at most three commands.",
    ),
    Field("idle_poll", Kind.DURATION, help="How often to poll otherwise.", details="It is never shorter than `poll`."),
    Field("timeout", Kind.DURATION, help="How long one scheduler command may take."),
    Field("read_only", Kind.FLAG, help="Refuse every action."),
)
TOP_FIELDS = (
    Field(
        "clusters",
        Kind.TABLE,
        help="`[clusters.NAME]` describes one cluster.",
        details="A name holds letters, digits, `-` and `_`.",
    ),
    Field(
        "default_cluster",
        help="Where jobs and shells go without `-c`.",
        details="You need it only if you have several clusters besides `local`.",
    ),
    Field(
        "keep_history",
        Kind.TIME_LIMIT,
        help="How long ended jobs are kept.",
        details="The least is `1d`. `m` means minutes, so six months is `180d`.",
    ),
    Field("dashboard", Kind.TABLE, help="The dashboard's theme, keys and columns."),
    Field("alerts", Kind.TABLE, help="Each `[[alerts]]` table sends some alerts somewhere."),
)


@dataclass(frozen=True, slots=True)
class ClusterConfig:
    name: str
    scheduler: str
    host: str | None = None
    ssh_config: str | None = None
    setup: str | None = None
    queue: str | None = None
    account: str | None = None
    qos: str | None = None
    defaults: Defaults = field(default_factory=Defaults)
    users: str = "me"
    scratch: tuple[str, ...] = ()
    shared_scratch: tuple[str, ...] = ()
    job_root: str = "~/qdeck-jobs"
    poll: float = 30
    idle_poll: float = 120
    # The budget: 3 scheduler commands a minute while a window is open, and 1 otherwise.
    commands_per_poll: float = 1.5
    commands_per_idle_poll: float = 2
    timeout: float = 60
    read_only: bool = False
    # Keys of one scheduler alone. The daemon checks them against the backend's `config_fields`.
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def route(self) -> tuple[str | None, str | None]:
        """All that the connection depends on."""
        return self.host, self.ssh_config


@dataclass(frozen=True, slots=True)
class Config:
    clusters: dict[str, ClusterConfig] = field(default_factory=dict)
    exists: bool = False
    # Missing or empty, as the file also is while it is being saved or restored.
    is_blank: bool = field(default=True, compare=False)
    # If it doesn't, the daemon offers what it finds on this machine.
    lists_clusters: bool = False
    default_cluster: str | None = None
    keep_history: float = 90 * 86400
    alerts: tuple[AlertRule, ...] = ()
    dashboard: dict[str, Any] = field(default_factory=dict)

    def check_names(self, clusters: Collection[str]) -> None:
        """A misspelt cluster in an alert rule would silence it."""
        named = [("default_cluster", self.default_cluster)] if self.default_cluster else []
        for number, rule in enumerate(self.alerts, 1):
            named += [(f"[[alerts]] number {number}: clusters", name) for name in rule.clusters]
        for key, name in named:
            if name not in clusters:
                raise UsageError(f"{key}: no cluster is named {name!r}{suggestion(name, clusters)}")


def load_config(path: Path) -> Config:
    # A link that leads nowhere is a config that can't be read, such as one on a disk that isn't mounted.
    if not (path.exists() or path.is_symlink()):
        return Config()
    data = read_toml(path)
    try:
        return parse_config(data, path.parent)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def parse_config(data: Mapping[str, Any], folder: Path) -> Config:
    """Check a whole config, whose relative paths start from `folder`."""
    alerts: Any = next((value for key, value in data.items() if normal_key(key) == "alerts"), [])
    values = parse_values(TOP_FIELDS, {k: v for k, v in data.items() if normal_key(k) != "alerts"})
    if (keep := values.get("keep_history", _SHORTEST_HISTORY)) < _SHORTEST_HISTORY:
        raise UsageError(
            f"keep_history: {exact_duration(keep)} is under a day, which would wipe the history."
            ' m is minutes; for six months, write "180d".'
        )
    # TOML puts a line that is added at the end of the file into the last table, and only the dashboard reads this one.
    if "keep_history" in map(normal_key, values.get("dashboard", ())):
        raise UsageError("keep_history is inside [dashboard], where it does nothing; move it above the first table.")
    tables = values.pop("clusters", None)
    clusters = {name: parse_cluster(name, table, folder) for name, table in (tables or {}).items()}
    config = Config(
        clusters,
        exists=True,
        is_blank=not data,
        lists_clusters=tables is not None,
        alerts=parse_alert_rules(alerts),
        **values,
    )
    if config.lists_clusters:
        config.check_names(clusters)
    return config


def parse_cluster(name: str, table: object, folder: Path) -> ClusterConfig:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise UsageError(f"the cluster name {name!r} may hold only letters, digits, - and _.")
    if not isinstance(table, Mapping):
        raise UsageError(f"clusters.{name} must be a table: start it with [clusters.NAME].")
    try:
        return _cluster(name, table, folder)
    except UsageError as error:
        raise UsageError(f"[clusters.{name}] {error}") from None


def _cluster(name: str, table: Mapping[str, Any], folder: Path) -> ClusterConfig:
    common = {each.name for each in CLUSTER_FIELDS}
    values = parse_values(CLUSTER_FIELDS, {k: v for k, v in table.items() if normal_key(k) in common})
    options = {normal_key(k): v for k, v in table.items() if normal_key(k) not in common}
    defaults = parse_defaults(options.pop("defaults", {}))
    for key in defaults.keys.keys() & {"queue", "account", "qos"}:
        if values.setdefault(key, defaults.keys[key]) != defaults.keys[key]:
            raise UsageError(f"{key} has another value under [clusters.{name}.defaults]; keep one.")
    values["scheduler"] = scheduler_name(values["scheduler"])
    if host := values.get("host", "").strip():
        if not re.fullmatch(r"[^\s-]\S*", host):
            raise UsageError(f"host: {host!r} is not a host; put ssh options in your ssh config.")
        values["host"] = host
    if "setup" in values:
        values["setup"] = sh_as_meant(values["setup"])
    if "ssh_config" in values:
        values["ssh_config"] = str(folder / Path(values["ssh_config"]).expanduser())
    for key in ("poll", "idle_poll", "timeout"):
        if values.get(key, MIN_POLL) < MIN_POLL:
            raise UsageError(f"{key}: must be at least {MIN_POLL}s.")
    # Whoever names an interval wants polls that often.
    values |= {f"commands_per_{key}": COMMANDS_OF_A_FULL_POLL for key in ("poll", "idle_poll") if key in values}
    usual = ClusterConfig(name, values["scheduler"])
    values["idle_poll"] = max(values.get("idle_poll", usual.idle_poll), values.get("poll", usual.poll))
    return ClusterConfig(name=name, defaults=defaults, options=options, **values)
