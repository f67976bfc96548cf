"""The cluster's slow-changing set-up, from scontrol."""

import re
from typing import NamedTuple

from qdeck_backends.slurm import values
from qdeck_backends.slurm.tables import slurm
from qdeck_backends.transport.base import Transport
from qdeck_store.errors import BadReply
from qdeck_store.text import decode


class Partition(NamedTuple):
    name: str
    state: str
    is_default: bool
    time_limit: int | None
    # Further facts to show, as (label, text).
    details: tuple[tuple[str, str], ...]


class Site(NamedTuple):
    settings: dict[str, str]
    partitions: dict[str, Partition]

    @property
    def version(self) -> str | None:
        return self.settings.get("SLURM_VERSION")

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.version or "")[:2]))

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
_UNREMARKABLE = frozenset({"", "NONE", "UNLIMITED", "ALL", "OFF"})


async def survey(transport: Transport) -> Site:
    commands = [slurm("scontrol", "show", "config"), slurm("scontrol", "--oneliner", "show", "partition")]
    config, partitions = (decode(result.output("scontrol")) for result in await transport.run_all(commands))
    return Site(parse_settings(config), parse_partitions(partitions))


def parse_settings(text: str) -> dict[str, str]:
    settings = dict(re.findall(r"^(\w+) *= (.*)$", text, re.MULTILINE))
    if "SLURM_VERSION" not in settings:
        raise BadReply("The reply to `scontrol show config` is not recognised.")
    return settings


def parse_partitions(text: str) -> dict[str, Partition]:
    lines = (line for line in text.split("\n") if line.startswith("PartitionName="))
    tables = (dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines)
    return {table["PartitionName"]: _partition(table) for table in tables}


def _partition(table: dict[str, str]) -> Partition:
    return Partition(
        table["PartitionName"],
        table.get("State", "unknown").lower(),
        table.get("Default") == "YES",
        values.time_limit(table.get("MaxTime", "")),
        tuple((label, table[key]) for key, label in _DETAILS.items() if table.get(key, "") not in _UNREMARKABLE),
    )
