"""The cluster's slow-changing set-up, from scontrol."""

import re
from collections.abc import Collection
from typing import NamedTuple

from qdeck_backends.slurm import values
from qdeck_backends.slurm.commands import CLUSTER_NAME, CLUSTER_VARIABLES, Tools, slurm
from qdeck_backends.slurm.federation import Federation, parse_federation
from qdeck_backends.transport.base import Command, Transport
from qdeck_store.errors import BadReply
from qdeck_store.limits import Access
from qdeck_store.text.safe import decode


class Partition(NamedTuple):
    name: str
    state: str
    is_default: bool
    time_limit: int | None
    # Further facts to show, as (label, text).
    details: tuple[tuple[str, str], ...]
    # Whether sinfo leaves it out unless asked for all: it is marked hidden, or is for other groups.
    is_hidden: bool = False
    default_time: int | None = None
    # The QOS whose limits hold for all its jobs.
    qos: str | None = None
    has_whole_nodes: bool = False
    access: tuple[Access, ...] = ()
    # As a host list.
    nodes: str | None = None


class Site(NamedTuple):
    settings: dict[str, str]
    # Empty where the site keeps them private.
    partitions: dict[str, Partition]
    user: str | None = None
    federation: Federation = Federation()
    # The name that commands are given, unless they are to go to the login host's own cluster.
    cluster: str | None = None
    is_login_hosts_own: bool = True
    # Where the config names no cluster: the user's variables that do, with their values.
    variables: tuple[tuple[str, str], ...] = ()
    # The options that the user's SBATCH_* variables set, of those that qdeck has to know.
    sbatch_defaults: tuple[tuple[str, str], ...] = ()
    groups: tuple[str, ...] = ()

    def sbatch_default(self, option: str) -> str | None:
        return dict(self.sbatch_defaults).get(option)

    @property
    def default_partition(self) -> str | None:
        return next((each.name for each in self.partitions.values() if each.is_default), None)

    @property
    def name(self) -> str | None:
        return self.cluster or self.settings.get("ClusterName", "").lower() or None

    def requeues_on(self, exit_code: int | None) -> bool:
        """Whether a job that exits with this code is queued again."""
        listed = ",".join(self.settings.get(key, "") for key in ("RequeueExit", "RequeueExitHold"))
        spans = re.findall(r"(\d+)(?:-(\d+))?", listed)
        return any(exit_code in range(int(first), int(last or first) + 1) for first, last in spans)

    def is_among(self, clusters: str) -> bool:
        """Whether a value of `--clusters` lets a job run here."""
        return not {self.name, "all"}.isdisjoint(clusters.lower().split(","))

    @property
    def version(self) -> str | None:
        return self.settings.get("SLURM_VERSION")

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.version or "")[:2]))

    @property
    def hides_high_codes(self) -> bool:
        return self.release < (25, 11)

    @property
    def has_submit_lines(self) -> bool:
        return self.release >= (21, 8)

    @property
    def lists_arguments(self) -> bool:
        """Whether squeue's Command is known to have a script's arguments."""
        return self.release <= (22, 5)

    @property
    def stores_scripts(self) -> bool:
        return "job_script" in self.settings.get("AccountingStoreFlags", "")

    @property
    def seconds_per_request(self) -> float:
        """Under `rl_enable`, the pace that a user is held to after a burst of requests."""
        parameters = values.tres(self.settings.get("SlurmctldParameters", ""))
        if "rl_enable" not in parameters:
            return 0
        period, rate = (values.number(parameters.get(name, "")) for name in ("rl_refill_period", "rl_refill_rate"))
        return (period or 1) / (rate or 2)

    @property
    def hides_partitions(self) -> bool:
        return "partitions" in self.settings.get("PrivateData", "").lower()

    @property
    def hides_jobs(self) -> bool:
        return "jobs" in self.settings.get("PrivateData", "").lower()

    @property
    def enforces_limits(self) -> bool:
        return "limits" in self.settings.get("AccountingStorageEnforce", "")

    @property
    def covers_jobs(self) -> bool:
        """Whether a job starts only if its allocation has enough left for all of it."""
        return "safe" in self.settings.get("AccountingStorageEnforce", "")

    @property
    def has_multifactor_priority(self) -> bool:
        return "multifactor" in self.settings.get("PriorityType", "")

    @property
    def half_life(self) -> int | None:
        return values.time_limit(self.settings.get("PriorityDecayHalfLife", ""))

    @property
    def has_whole_nodes(self) -> bool:
        return self.settings.get("SelectType") == "select/linear"

    @property
    def counts_page_cache(self) -> bool:
        is_left_out = "no_file_cache" in self.settings.get("JobAcctGatherParams", "").lower()
        return self.settings.get("JobAcctGatherType", "").endswith("/cgroup") and not is_left_out

    @property
    def max_array_size(self) -> int | None:
        """Task ids must be below MaxArraySize, and max_array_tasks may limit their number further."""
        size = self.settings.get("MaxArraySize", "")
        tasks = re.findall(r"\bmax_array_tasks=(\d+)", self.settings.get("SchedulerParameters", ""))
        return min([max(int(size) - 1, 0), *map(int, tasks)]) if size.isdecimal() else None

    @property
    def has_accounting(self) -> bool:
        return self._uses("AccountingStorageType")

    @property
    def measures_usage(self) -> bool:
        return self._uses("JobAcctGatherType")

    @property
    def has_default_mpi(self) -> bool:
        return self._uses("MpiDefault")

    @property
    def kills_by_sampling(self) -> bool:
        return "overmemorykill" in self.settings.get("JobAcctGatherParams", "").lower()

    @property
    def kills_on_bad_exit(self) -> bool:
        return self.settings.get("KillOnBadExit", "0") != "0"

    @property
    def identity(self) -> tuple[str, ...]:
        """With each controller, because many clusters keep a default name such as `cluster`."""
        name, port = self.settings.get("ClusterName"), self.settings.get("SlurmctldPort")
        hosts = (value.partition("(")[0] for key, value in self.settings.items() if key.startswith("SlurmctldHost"))
        return tuple(f"{name}@{host}:{port}" for host in hosts)

    def _uses(self, plugin: str) -> bool:
        """No plugin is `KIND/none`, and from 23.11 `(null)`."""
        return bool(values.text(self.settings.get(plugin, "").rpartition("/")[2]))


_DETAILS = {
    "DefaultTime": "Default time",
    "MaxNodes": "Most nodes for a job",
    "DefMemPerCPU": "Default MB for a slot",
    "MaxMemPerCPU": "Most MB for a slot",
    "MaxMemPerNode": "Most MB on a node",
    "AllowAccounts": "Accounts",
    "AllowQos": "QOS",
    "PreemptMode": "Preemption",
}
_SBATCH_VARIABLES = {
    f"SBATCH_{option.upper()}": option for option in ("export", "output", "error", "account", "qos", "reservation")
}
SHOW_PARTITIONS = slurm("scontrol", "--all", "--oneliner", "show", "partition")
_SHOW_CONFIG = slurm("scontrol", "show", "config")
_UNREMARKABLE = frozenset({"", "NONE", "UNLIMITED", "ALL", "OFF"})


async def survey(transport: Transport, configured: str | None) -> Site:
    """Without a `configured` cluster, SLURM_CLUSTERS is obeyed if it names exactly one."""
    found, groups = await _variables_and_groups(transport)
    variables = {name: found[name] for name in CLUSTER_VARIABLES if name in found and not configured}
    named = variables.get("SLURM_CLUSTERS", "").lower()
    cluster = configured or (named if CLUSTER_NAME.fullmatch(named) and named != "all" else None)
    shown = [SHOW_PARTITIONS, slurm("scontrol", "show", "federation")]
    config, partitions, federation = await Tools(transport, cluster).run_all([_SHOW_CONFIG, *shown])
    site = Site(
        parse_settings(decode(config.output("scontrol"))),
        {},
        (await transport.account()).user,
        parse_federation(decode(federation.stdout)),
        cluster,
        is_login_hosts_own=cluster is None or cluster == await _login_hosts_cluster(transport),
        variables=tuple(variables.items()),
        sbatch_defaults=tuple((option, found[name]) for name, option in _SBATCH_VARIABLES.items() if name in found),
        groups=groups,
    )
    if b"denied" in partitions.stderr:
        return site
    return site._replace(partitions=parse_partitions(decode(partitions.output("scontrol")), groups))


async def _variables_and_groups(transport: Transport) -> tuple[dict[str, str], tuple[str, ...]]:
    names = (*CLUSTER_VARIABLES, *_SBATCH_VARIABLES)
    commands = [Command(["printenv", name], scheduler=False) for name in names]
    results = await transport.run_all([*commands, Command(["id", "-Gn"], scheduler=False)])
    *printed, groups = (decode(result.stdout).strip() for result in results)
    return {name: value for name, value in zip(names, printed, strict=True) if value}, tuple(groups.split())


async def own_accounts(tools: Tools, user: str | None) -> list[str]:
    """The default one first. Empty where the site doesn't tell."""
    questions = (("user", f"name={user}", "format=defaultaccount"), ("assoc", f"user={user}", "format=account"))
    results = await tools.run_all([slurm("sacctmgr", "-nP", "show", *question) for question in questions])
    return list(dict.fromkeys(name for each in results if each.status == 0 for name in decode(each.stdout).split()))


async def _login_hosts_cluster(transport: Transport) -> str | None:
    """None if it has none, or its controller is down."""
    result = await Tools(transport).run(_SHOW_CONFIG)
    return Site(parse_settings(decode(result.stdout)), {}).name if result.status == 0 else None


def parse_settings(text: str) -> dict[str, str]:
    settings = dict(re.findall(r"^([\w\[\]]+) *= (.*)$", text, re.MULTILINE))
    if "SLURM_VERSION" not in settings:
        raise BadReply("The reply to `scontrol show config` is not recognised.")
    return settings


def parse_partitions(text: str, groups: Collection[str] = ()) -> dict[str, Partition]:
    lines = (line for line in text.split("\n") if line.startswith("PartitionName="))
    tables = (dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines)
    return {table["PartitionName"]: _partition(table, groups) for table in tables}


def _partition(table: dict[str, str], groups: Collection[str]) -> Partition:
    is_for_others = {"ALL", *groups}.isdisjoint(table.get("AllowGroups", "ALL").split(","))
    return Partition(
        table["PartitionName"],
        table.get("State", "unknown").lower(),
        table.get("Default") == "YES",
        values.time_limit(table.get("MaxTime", "")),
        tuple((label, table[key]) for key, label in _DETAILS.items() if table.get(key, "") not in _UNREMARKABLE),
        is_hidden=table.get("Hidden") == "YES" or is_for_others,
        default_time=values.time_limit(table.get("DefaultTime", "")),
        qos=values.text(table.get("QoS", "")),
        has_whole_nodes=table.get("OverSubscribe") == "EXCLUSIVE",
        access=(_access(table, "account", "Accounts"), _access(table, "qos", "Qos")),
        nodes=values.text(table.get("Nodes", "")),
    )


def _access(table: dict[str, str], key: str, word: str) -> Access:
    allowed, denied = table.get(f"Allow{word}", "ALL"), table.get(f"Deny{word}", "")
    named = None if allowed == "ALL" else tuple(allowed.split(","))
    return Access(table["PartitionName"], key, named, tuple(filter(None, denied.split(","))))
