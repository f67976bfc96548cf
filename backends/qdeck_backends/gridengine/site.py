"""A cluster's slow-changing set-up: its resources, queues and parallel environments."""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from qdeck_backends.gridengine import values, xmltext
from qdeck_backends.gridengine.commands import query, repeated
from qdeck_backends.gridengine.settings import Settings
from qdeck_backends.transport.base import Transport
from qdeck_backends.transport.sh_files import sh_argv, sh_file
from qdeck_store.text.safe import decode

MEMORY_NAMES = ("m_mem_free", "h_vmem", "mem_free", "virtual_free", "h_rss", "h_data", "mem", "memory")
_GPU_NAME = re.compile(r"(n|num_?|nvidia_?)?gpus?(_cards?)?|cuda", re.IGNORECASE)
_COMPLEX = re.compile(r"^(\S+) +(\S+) +([A-Z]+) +(?:[<>=!]=?|EXCL) +(YES|NO|FORCED) +([A-Z]+) +(\S+)", re.MULTILINE)


class Resource(NamedTuple):
    name: str
    shortcut: str = ""
    kind: str = ""
    # NO, YES (counted for each slot), JOB or HOST.
    consumable: str = "NO"
    # NO, YES or FORCED.
    requestable: str = "YES"
    # What a job gets of a consumable that it doesn't ask for.
    default: str = ""


class Queue(NamedTuple):
    parallel_environments: tuple[str, ...] = ()
    time_limit: int | None = None


class ParallelEnvironment(NamedTuple):
    name: str
    # $pe_slots, $fill_up, $round_robin, or the slots on each node; empty if not known.
    rule: str = ""
    # Whether a job may start processes on its other nodes with `qrsh -inherit`.
    tight: bool = True

    def nodes(self, slots: int) -> int | None:
        """How many nodes these slots come to, where that is fixed."""
        if self.rule == "$pe_slots" or slots == 1:
            return 1
        each = values.count(self.rule)
        return slots // each if each and slots % each == 0 else None


@dataclass(frozen=True, slots=True)
class Site:
    settings: Settings = field(default_factory=Settings)
    resources: dict[str, Resource] = field(default_factory=dict)
    queues: dict[str, Queue] = field(default_factory=dict)
    parallel_environments: dict[str, ParallelEnvironment] = field(default_factory=dict)
    memory: Resource = field(default_factory=lambda: Resource("h_vmem"))
    gpu: Resource | None = None
    has_qlogin: bool = True
    keeps_accounting: bool = True
    # How long a finished job's record may take to reach the accounting file.
    flush_time: int = 15
    # Whether qacct has -m, which leaves out the records of a parallel job's other processes.
    has_master_filter: bool = False
    # Whether a script of the site's checks, and may change, each submit.
    has_verifier: bool = False
    version: str | None = None
    max_array_size: int | None = None
    # Why qconf told nothing, at a site that keeps it from users.
    qconf_error: str | None = None

    def resource(self, name: str) -> Resource:
        by_shortcut = (each for each in self.resources.values() if each.shortcut == name)
        return self.resources.get(name) or next(by_shortcut, Resource(name))

    def parallel_environment(self, name: str) -> ParallelEnvironment:
        return self.parallel_environments.get(plain_pe_name(name)) or ParallelEnvironment(name)

    @property
    def limits_virtual_memory(self) -> bool:
        return self.memory.name in ("h_vmem", "s_vmem", "virtual_free", "h_data")


def pe_pattern(name: str) -> str:
    """A pattern that matches only this name."""
    return re.sub(r"^(\w)", r"[\1]", name)


def plain_pe_name(name: str) -> str:
    """Undoes `pe_pattern`."""
    return re.sub(r"^\[(\w)\]", r"\1", name)


async def survey(transport: Transport, settings: Settings) -> Site:
    usage, setup = await transport.run_all(
        [query("qacct", "-help", scheduler=False), query("qconf", "-sc", "-sconf", "-sq", "*")]
    )
    site = parse_setup(decode(setup.stdout), settings)
    if not site.resources:
        summary = (await transport.run(query("qstat", "-xml", "-g", "c"))).output("qstat")
        site = replace(site, queues=dict.fromkeys(parse_queue_names(summary), Queue()), qconf_error=setup.complaint)
    if names := sorted({name for queue in site.queues.values() for name in queue.parallel_environments}):
        shown = await transport.run(query("qconf", *repeated("-sp", names)))
        site = replace(site, parallel_environments=parse_parallel_environments(decode(shown.stdout)))
        if shown.status and not site.parallel_environments:
            site = replace(site, qconf_error=shown.complaint)
    text = decode(usage.stdout + usage.stderr)
    version = re.search(r"^[A-Z][\w/ ]* \d+\.\d.*", text, re.MULTILINE)
    return replace(site, version=version[0].strip() if version else None, has_master_filter="[-m]" in text)


async def masters(transport: Transport) -> tuple[str, ...]:
    """The cell on each host that may be its master. Cluster names are no use, as most sites keep the default."""
    reply = await transport.run(query(*sh_argv(sh_file(__package__, "masters")), scheduler=False))
    cell, *hosts = decode(reply.stdout).split() or [""]
    return tuple(dict.fromkeys(f"{cell}@{host.lower()}" for host in hosts))


async def read_projects(transport: Transport) -> list[str]:
    return decode((await transport.run(query("qconf", "-sprjl"))).stdout).splitlines()


def parse_setup(text: str, settings: Settings) -> Site:
    """The reply of `qconf -sc -sconf -sq '*'`."""
    site = Site(
        settings,
        resources={
            name: Resource(name, shortcut, kind, consumable, requestable, default)
            for name, shortcut, kind, requestable, consumable, default in _COMPLEX.findall(text)
        },
        queues={table["qname"]: _queue(table) for table in tables(text, "qname")},
        has_qlogin=not re.search(r"^qlogin_(?:command|daemon) +none\b", text, re.IGNORECASE | re.MULTILINE),
        has_verifier=bool(re.search(r"^jsv_url +(?!none\b)\S", text, re.IGNORECASE | re.MULTILINE)),
        keeps_accounting=not re.search(r"\baccounting=(false|0)\b", text, re.IGNORECASE),
    )
    flush = re.search(r"\baccounting_flush_time=(\S+)", text) or re.search(r"\bflush_time=(\S+)", text)
    if flush and (seconds := values.seconds(flush[1].rstrip(","))) is not None:
        site = replace(site, flush_time=seconds)
    # 0 means no limit.
    if most_tasks := re.search(r"^max_aj_tasks +([1-9]\d*)", text, re.MULTILINE):
        site = replace(site, max_array_size=int(most_tasks[1]))
    consumables = [name for name, each in site.resources.items() if each.consumable != "NO"]
    memory = settings.memory_resource or next((name for name in MEMORY_NAMES if name in consumables), "h_vmem")
    gpu = settings.gpu_resource or next(filter(_GPU_NAME.fullmatch, consumables), None)
    return replace(site, memory=site.resource(memory), gpu=site.resource(gpu) if gpu else None)


def parse_parallel_environments(text: str) -> dict[str, ParallelEnvironment]:
    return {
        table["pe_name"]: ParallelEnvironment(
            table["pe_name"], table.get("allocation_rule", ""), table.get("control_slaves", "").upper() == "TRUE"
        )
        for table in tables(text, "pe_name")
    }


def parse_queue_names(data: bytes) -> list[str]:
    """The reply of `qstat -xml -g c`."""
    return [row.findtext("name", "") for row in xmltext.holders(xmltext.parse(data, "qstat", "job_info"), "name")]


def tables(text: str, first_key: str) -> list[dict[str, str]]:
    """qconf's objects, each a run of `key value` lines that starts with `first_key` and a name."""
    found: list[dict[str, str]] = []
    for line in re.sub(r"\\\n\s*", "", text).splitlines():
        words = line.split()
        if len(words) == 2 and words[0] == first_key:
            found.append({})
        if found and words:
            found[-1].setdefault(words[0], " ".join(words[1:]))
    return found


def _queue(table: dict[str, str]) -> Queue:
    # A value may go on with others for some hosts: `smp,[@big=smp mpi]`.
    names = re.split(r"[\s,\]]+", re.sub(r"\[[^=\]]*=", " ", table.get("pe_list", "")))
    limits = [values.seconds(each) for each in re.sub(r"\[[^=\]]*=|\]", "", table.get("h_rt", "")).split(",")]
    return Queue(
        tuple(dict.fromkeys(name for name in names if name and name != "NONE")),
        max(filter(None, limits)) if all(limits) else None,
    )
