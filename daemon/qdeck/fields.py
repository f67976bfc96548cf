"""The store's records as users get them, in JSON and in Python. Scripts rely on these fields: add, never rename.

Times are ISO 8601 in UTC, sizes bytes and durations seconds. What isn't known is None.
"""

from collections.abc import Mapping
from typing import TypedDict

from msgspec import Struct

from qdeck.freshness import is_stale, why_stale
from qdeck_store import records
from qdeck_store.db.reader import NODES_OLD
from qdeck_store.profile import Ability
from qdeck_store.runs import Run
from qdeck_store.states import Health, NodeState, State
from qdeck_store.text.times import iso

Clusters = Mapping[str, records.Cluster]


class JobFields(Struct, frozen=True, kw_only=True):
    ref: str
    """The job's REF."""
    uid: int
    """A number that no other job ever gets, whereas ids are reused. It is 0 for a task that shares a row."""
    cluster: str
    """The cluster's name."""
    id: str
    """The job's id, as the scheduler prints it."""
    name: str | None
    """The job's name."""
    user: str | None
    """Its owner."""
    state: State
    """Its state."""
    native_state: str | None
    """The scheduler's own word for that state. It is `unconfirmed` while only the job's own files have told of it."""
    reason: str | None
    """Why it waits, or why it ended."""
    queue: str | None
    """Its queue, partition or pool."""
    slots: int | None
    """The slots of the job, or of each task of an array."""
    nodes: int | None
    """How many nodes it has or asks for."""
    memory: int | None
    """The memory that the job asked for, or that each task of an array did."""
    time_limit: int | None
    """Its time limit."""
    gpus: int | None
    """How many GPUs it asked for on each node."""
    gpu_type: str | None
    """The type of those GPUs."""
    account: str | None
    """The account that pays for it."""
    qos: str | None
    """Its quality of service."""
    reservation: str | None
    """The reservation that it runs in."""
    exit_code: int | None
    """The code that it exited with."""
    signal: int | None
    """The number of the signal that ended it."""
    tasks: dict[str, int] | None
    """For an array or a range of tasks, how many tasks are in each state."""
    task_id: str | None
    """For a task, its number."""
    params: dict[str, str] | None
    """For a task of a sweep, the text of each parameter."""
    hosts: str | None
    """The nodes that it runs on."""
    priority: int | None
    """Its priority, on the scheduler's own scale."""
    cause: str | None
    """Why it failed."""
    other_exit_code: int | None
    """A second possible exit code, where accounting can't tell the two apart."""
    attempts: int | None
    """How many times it has started."""
    command: str | None
    """What it runs."""
    workdir: str | None
    """Its folder on the cluster."""
    url: str | None
    """Its page in the scheduler's own web interface."""
    submitted_at: str | None
    """When it was submitted."""
    started_at: str | None
    """When it started."""
    ended_at: str | None
    """When it ended."""
    cpu_time: float | None
    """The CPU time that it used."""
    peak_memory: int | None
    """The most memory that it used."""
    parent: str | None
    """For a task, the REF of its array."""
    warnings: list[str]
    """Sentences on anything that went wrong, even in a job that succeeded."""
    stale: bool
    """Whether this may be out of date."""


def job_fields(job: records.Job, clusters: Clusters) -> JobFields:
    return JobFields(
        ref=job.ref,
        uid=job.uid,
        cluster=job.cluster,
        id=job.id,
        name=job.name,
        user=job.user,
        state=job.state,
        native_state=job.native_state,
        reason=job.reason,
        queue=job.queue,
        slots=job.slots,
        nodes=job.nodes,
        memory=job.memory,
        time_limit=job.time_limit,
        gpus=job.gpus,
        gpu_type=job.gpu_type,
        account=job.account,
        qos=job.qos,
        reservation=job.reservation,
        exit_code=job.exit_code,
        signal=job.signal,
        tasks=job.tasks or ({str(job.state): job.task_count} if job.task_count else job.tasks),
        task_id=job.task_label,
        params=job.params or None,
        hosts=job.hosts,
        priority=job.priority,
        cause=job.cause,
        other_exit_code=job.other_exit_code,
        attempts=job.attempts,
        command=job.command,
        workdir=job.workdir,
        url=job.url,
        submitted_at=iso(job.submitted_at),
        started_at=iso(job.started_at),
        ended_at=iso(job.ended_at),
        cpu_time=job.total_cpu_time,
        peak_memory=job.highest_memory,
        parent=job.parent_ref,
        warnings=list(job.warnings),
        stale=not job.state.is_final and is_stale(job.cluster, clusters),
    )


class RunFields(TypedDict):
    started_at: str | None
    """When this run started."""
    ended_at: str | None
    """When it ended."""
    exit_code: int | None
    """The code that it exited with."""
    signal: int | None
    """The number of the signal that ended it."""
    resumed_from: str | None
    """The checkpoint that it went on from."""
    interruption: str | None
    """Why it was not the last run, such as `preempted` or `time-limit`."""
    cpu_time: float | None
    """The CPU time that it used."""
    peak_memory: int | None
    """The most memory that it used."""


def run_fields(run: Run) -> RunFields:
    return RunFields(
        started_at=iso(run.started_at),
        ended_at=iso(run.ended_at),
        exit_code=run.exit_code,
        signal=run.signal,
        resumed_from=run.resumed_from,
        interruption=run.interruption,
        cpu_time=run.cpu_time,
        peak_memory=run.peak_memory,
    )


class ChangeFields(TypedDict):
    at: str | None
    """When qdeck saw the change."""
    state: State
    """The new state."""
    reason: str | None
    """The reason that came with it."""


def change_fields(change: records.StateChange) -> ChangeFields:
    return ChangeFields(at=iso(change.at), state=change.new_state, reason=change.reason)


class ClusterFields(Struct, frozen=True, kw_only=True):
    name: str
    """The cluster's name."""
    scheduler: str
    """Its scheduler."""
    health: Health
    """Whether its jobs can be listed."""
    error: str | None
    """What is wrong. While `health` is `ok`, it repeats one of the other three errors."""
    host: str | None
    """The host that qdeck logs in to."""
    read_only: bool
    """Whether qdeck refuses every action there."""
    polled_at: str | None
    """When its jobs were last listed."""
    capacity_at: str | None
    """When its nodes were last listed."""
    capacity_error: str | None
    """Why its nodes can't be listed."""
    accounting_error: str | None
    """Why its accounting can't be read."""
    scratch_error: str | None
    """Why its disks can't be measured."""
    clock_offset: float
    """How many seconds its clock is ahead of this machine's."""
    default: bool
    """Whether jobs go there if you name no cluster."""
    poll_rate: float | None
    """How many scheduler commands a minute the daemon has lately chosen to run."""
    request_rate: float | None
    """How many more a minute you have asked for."""
    version: str | None
    """The scheduler's version."""
    abilities: list[Ability]
    """What qdeck can do there, such as `hold` or `shell`."""
    submit_keys: list[str]
    """The job-file keys that it honours."""
    resize_waiting: list[str]
    """What `qdeck resize` can change in a waiting job."""
    resize_running: list[str]
    """What it can change in a running job."""


def cluster_fields(cluster: records.Cluster) -> ClusterFields:
    profile = cluster.profile
    return ClusterFields(
        name=cluster.name,
        scheduler=cluster.scheduler,
        health=cluster.health,
        error=cluster.error,
        host=cluster.host,
        read_only=cluster.read_only,
        polled_at=iso(cluster.polled_at),
        capacity_at=iso(cluster.capacity_at),
        capacity_error=None if cluster.capacity_error == NODES_OLD else cluster.capacity_error,
        accounting_error=cluster.accounting_error,
        scratch_error=cluster.scratch_error,
        clock_offset=cluster.clock_offset,
        default=cluster.is_default,
        poll_rate=cluster.poll_rate,
        request_rate=cluster.request_rate,
        version=profile.version,
        abilities=list(profile.abilities),
        submit_keys=list(profile.submit_keys),
        resize_waiting=list(profile.resize_waiting),
        resize_running=list(profile.resize_running),
    )


class NodeFields(Struct, frozen=True, kw_only=True):
    cluster: str
    """The cluster's name."""
    node: str
    """The node's name."""
    state: NodeState
    """Its state."""
    slots_total: int | None
    """How many slots it has."""
    slots_used: int | None
    """How many are in use."""
    slots_free: int | None
    """How many a new job could get. A node that is down or drained has none."""
    gpus_total: int | None
    """How many GPUs it has."""
    gpus_used: int | None
    """How many are in use."""
    gpus_free_by_type: dict[str, int]
    """How many of each type are free. Those of no known type are under `gpu`."""
    memory_total: int | None
    """Its memory."""
    memory_used: int | None
    """How much of that is taken."""
    pools: list[str]
    """The pools that it belongs to."""
    native_state: str | None
    """The scheduler's own word for its state."""
    reason: str | None
    """Why it is down or drained."""
    stale: bool
    """Whether this may be out of date."""
    stale_reason: str | None
    """Why it may be."""


def node_fields(node: records.Node, clusters: Clusters) -> NodeFields:
    stale_reason = why_stale(node, clusters)
    return NodeFields(
        cluster=node.cluster,
        node=node.name,
        state=node.state,
        slots_total=node.slots_total,
        slots_used=node.slots_used,
        slots_free=node.slots_free,
        gpus_total=node.gpus_total,
        gpus_used=node.gpus_used,
        gpus_free_by_type={each.name: each.free for each in node.all_gpus},
        memory_total=node.memory_total,
        memory_used=node.memory_used,
        pools=list(node.pools),
        native_state=node.native_state,
        reason=node.reason,
        stale=stale_reason is not None,
        stale_reason=stale_reason,
    )


class PoolFields(Struct, frozen=True, kw_only=True):
    cluster: str
    """The cluster's name."""
    name: str
    """The pool's name."""
    state: str
    """Its state."""
    slots_total: int | None
    """How many slots it has."""
    slots_used: int | None
    """How many are in use."""
    slots_free: int | None
    """How many a new job could get."""
    slots_waiting: int | None
    """How many the listed jobs are waiting for."""
    gpus_free_by_type: dict[str, int]
    """How many GPUs of each type are free. Those of no known type are under `gpu`."""
    nodes: int | None
    """How many nodes it has."""
    target_nodes: int | None
    """How many a cloud pool is growing or shrinking to."""
    max_nodes: int | None
    """How many a cloud pool may grow to."""
    billed_nodes: int | None
    """How many cost money now."""
    cost_per_hour: float | None
    """What they cost together."""
    time_limit: int | None
    """The longest time that a job may ask for."""
    parallel_environments: list[str]
    """The parallel environments that it offers."""
    warnings: list[str]
    """Sentences on anything that needs your attention."""
    details: dict[str, str]
    """Other facts, as `--details` prints them."""
    stale: bool
    """Whether this may be out of date."""
    stale_reason: str | None
    """Why it may be."""


def pool_fields(pool: records.Pool, clusters: Clusters) -> PoolFields:
    stale_reason = why_stale(pool, clusters)
    return PoolFields(
        cluster=pool.cluster,
        name=pool.name,
        state=pool.state,
        slots_total=pool.slots_total,
        slots_used=pool.slots_used,
        slots_free=pool.slots_free,
        slots_waiting=pool.slots_waiting,
        gpus_free_by_type={each.name: each.free for each in pool.gpu_types},
        nodes=pool.nodes,
        target_nodes=pool.target_nodes,
        max_nodes=pool.max_nodes,
        billed_nodes=pool.billed_nodes,
        cost_per_hour=pool.cost_per_hour,
        time_limit=pool.time_limit,
        parallel_environments=list(pool.parallel_environments),
        warnings=list(pool.warnings),
        details=dict(pool.details),
        stale=stale_reason is not None,
        stale_reason=stale_reason,
    )


class ScratchFields(Struct, frozen=True, kw_only=True):
    cluster: str
    """The cluster's name."""
    node: str | None
    """The node that has the disk. It is null for a shared file system."""
    path: str
    """The folder that was measured."""
    bytes_total: int | None
    """The disk's size."""
    bytes_used: int | None
    """How much is in use."""
    bytes_free: int | None
    """How much is free."""
    measured_at: str | None
    """When it was measured."""
    inodes_total: int | None
    """How many files it can hold."""
    inodes_used: int | None
    """How many it holds."""
    quota_bytes: int | None
    """Your quota of space."""
    quota_used: int | None
    """How much of that you use."""
    quota_inodes: int | None
    """Your quota of files."""
    quota_inodes_used: int | None
    """How much of that you use."""
    quota_grace: str | None
    """How much longer you may stay over your quota, as the site prints it."""
    error: str | None
    """Why it could not be measured."""
    full_in: float | None
    """How long it will take to fill up at its recent rate."""
    stale: bool
    """Whether this may be out of date."""
    stale_reason: str | None
    """Why it may be."""


def scratch_fields(disk: records.Scratch, full_in: float | None, clusters: Clusters) -> ScratchFields:
    stale_reason = why_stale(disk, clusters) or disk.error
    return ScratchFields(
        cluster=disk.cluster,
        node=disk.node,
        path=disk.path,
        bytes_total=disk.bytes_total,
        bytes_used=disk.bytes_used,
        bytes_free=disk.bytes_free,
        measured_at=iso(disk.measured_at),
        inodes_total=disk.inodes_total,
        inodes_used=disk.inodes_used,
        quota_bytes=disk.quota_bytes,
        quota_used=disk.quota_used,
        quota_inodes=disk.quota_inodes,
        quota_inodes_used=disk.quota_inodes_used,
        quota_grace=disk.quota_grace,
        error=disk.error,
        full_in=full_in,
        stale=stale_reason is not None,
        stale_reason=stale_reason,
    )
