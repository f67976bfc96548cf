"""What the stand-in holds. Each object's `view` is the JSON that the service would return for it."""

import asyncio
import base64
import os
import signal
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from . import clock
from .wire import Refusal, now


def new_key():
    return base64.b64encode(os.urandom(64)).decode()


def image(name, agent, *capabilities, **more):
    reference = dict(zip(("publisher", "offer", "sku"), name.split(":"), strict=True))
    return {
        "imageReference": reference | {"version": "latest"},
        "nodeAgentSKUId": f"batch.node.{agent}",
        "osType": "windows" if "windows" in agent else "linux",
        "verificationType": "verified",
        **({"capabilities": list(capabilities)} if capabilities else {}),
        **more,
    }


GENERATION_2 = "Generation2VMImage"
WINDOWS = "microsoftwindowsserver:windowsserver"
IMAGES = [
    image("canonical:ubuntu-24_04-lts:server", "ubuntu 24.04", GENERATION_2),
    image("almalinux:almalinux-x86_64:9-gen2", "el 9", GENERATION_2),
    image(f"{WINDOWS}:2022-datacenter", "windows amd64"),
    image(
        "canonical:0001-com-ubuntu-server-focal:20_04-lts", "ubuntu 20.04", batchSupportEndOfLife="2025-04-23T00:00:00Z"
    ),
    image("canonical:ubuntu-24_04-lts:server-gen1", "ubuntu 24.04"),
    image("canonical:ubuntu-24_04-lts:server-arm64", "ubuntu 24.04-arm64", GENERATION_2),
    image(
        "microsoft-dsvm:ubuntu-hpc:2204", "ubuntu 22.04", GENERATION_2, "DockerCompatible", "NvidiaTeslaDriverInstalled"
    ),
    image(f"{WINDOWS}:2022-datacenter-g2", "windows amd64", GENERATION_2),
    image(f"{WINDOWS}:2022-datacenter-smalldisk", "windows amd64"),
    image(f"{WINDOWS}:2022-datacenter-smalldisk-g2", "windows amd64", GENERATION_2),
    image(f"{WINDOWS}:2022-datacenter-core-g2", "windows amd64", GENERATION_2),
    image(f"{WINDOWS}:2019-datacenter-gensecond", "windows amd64", GENERATION_2),
]


class Size(NamedTuple):
    cores: int
    generations: tuple = (1, 2)
    is_arm: bool = False


SIZES = {
    "standard_d2s_v5": Size(2),
    "standard_d4s_v5": Size(4),
    "standard_d4ds_v5": Size(4),
    "standard_d8s_v5": Size(8),
    "standard_d2_v3": Size(2, (1,)),
    "standard_d4ds_v6": Size(4, (2,)),
    "standard_d4ps_v5": Size(4, (2,), is_arm=True),
    "standard_nc24ads_a100_v4": Size(24, (2,)),
    "standard_nc48ads_a100_v4": Size(48, (2,)),
}


@dataclass(eq=False)
class Thing:
    view: dict

    @property
    def id(self):
        return self.view["id"]

    @property
    def state(self):
        return self.view["state"]

    def enter(self, state):
        self.view.update(state=state, stateTransitionTime=now())


@dataclass(eq=False)
class Node(Thing):
    root: Path
    tasks: set = field(default_factory=set)
    users: dict = field(default_factory=dict)
    booting: asyncio.Task | None = None
    ready_at: float = 0


@dataclass(eq=False)
class Pool(Thing):
    nodes: dict = field(default_factory=dict)
    mounts: list = field(default_factory=list)
    ssh_users: set = field(default_factory=set)
    resizing: asyncio.Task | None = None
    autoscaled_at: float = float("-inf")
    evaluated_at: float = 0
    samples: list = field(default_factory=list)

    @property
    def windows(self):
        return "windows" in self.view["virtualMachineConfiguration"]["nodeAgentSKUId"]

    def node(self, node_id):
        return find(self.nodes, node_id, "NodeNotFound")


@dataclass(eq=False)
class Job(Thing):
    tasks: dict = field(default_factory=dict)
    prepared: set = field(default_factory=set)  # The nodes that have run its preparation task.
    created: datetime = field(default_factory=clock.moment)  # A test may spoil the time in its view.

    def task(self, task_id):
        return find(self.tasks, task_id, "TaskNotFound")


@dataclass(eq=False)
class Task(Thing):
    job: Job
    nodes: list = field(default_factory=list)
    run: asyncio.Task | None = None
    time_limit: asyncio.Timeout | None = None
    folder: Path | None = None


def find(things, name, code):
    try:
        return things[name.lower()]
    except KeyError:
        raise Refusal(code) from None


@dataclass
class Fault:
    """Answers the next `times` requests that match with an error, before or after acting on them."""

    code: str
    times: int = 1
    method: str = ""
    path: str = ""
    retry_after: int | None = None
    after_acting: bool = False
    # How many matching requests succeed first.
    spared: int = 0


@dataclass
class Account:
    """One Batch account and its storage account. Tests may set any of the plain fields."""

    root: Path
    name: str = "standin"
    key: str = field(default_factory=new_key)
    storage_name: str = "standinfiles"
    storage_key: str = field(default_factory=new_key)
    share: str = "jobs"
    share_quota_gib: int = 100
    has_blobs: bool = True  # An account for premium file shares has none.
    nodes_reach_blobs: bool = True
    locked_files: set = field(default_factory=set)  # Names of files that a program holds open, and shares with nobody.
    client_secret: str = field(default_factory=new_key)
    tokens: dict = field(default_factory=dict)  # token -> its audience
    audience: str = "https://batch.core.windows.net"
    has_reader_role: bool = False

    page_size: int = 1000
    resize_seconds: float = 0.2
    autoscale_gap: float = 30
    boot_seconds: float = 0  # By the service's clock.
    takes_samples: bool = True
    # Microsoft doesn't say whether waiting tasks of held or ended jobs count as active.
    counts_stopped_jobs: bool = False
    # Since node agent 1.11.8 it is no longer TaskEnded. Microsoft doesn't say what it is, so this one is made up.
    time_limit_code: str = "TaskRanTooLong"
    core_quota: int = 64
    pool_quota: int = 20
    job_quota: int = 300
    packages: dict = field(default_factory=dict)  # (id, version) -> folder
    rejected_tasks: dict = field(default_factory=dict)  # task id -> error codes for its next attempts
    faults: list = field(default_factory=list)

    pools: dict = field(default_factory=dict)
    jobs: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)
    violations: list = field(default_factory=list)
    background: set = field(default_factory=set)
    process_groups: set = field(default_factory=set)
    nodes_made: int = 0
    ssh_port: int = 0
    host_key: str = ""

    @property
    def share_root(self):
        return self.root / "shares" / self.share

    @property
    def blob_root(self):
        return self.root / "blobs"

    def pool(self, pool_id):
        return find(self.pools, pool_id, "PoolNotFound")

    def job(self, job_id):
        return find(self.jobs, job_id, "JobNotFound")

    def spawn(self, coroutine):
        task = asyncio.create_task(coroutine)
        self.background.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task):
        self.background.discard(task)
        if not task.cancelled() and task.exception():
            self.violations.append(f"the stand-in failed: {task.exception()!r}")

    def kill(self, group):
        if group in self.process_groups:
            self.process_groups.discard(group)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGKILL)
