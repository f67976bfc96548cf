"""`qdeck slots`, `pools` and `scratch`."""

import click

from qdeck import listing
from qdeck.fields import NodeFields, PoolFields, ScratchFields
from qdeck_store.text.safe import printable
from qdeck_store.text.units import format_duration, format_size
from qdeck_tui.commands import cells
from qdeck_tui.commands.operations import PoolOperations
from qdeck_tui.commands.options import cluster_option, json_option
from qdeck_tui.commands.output import print_json, print_table, say, warn
from qdeck_tui.commands.session import open_session

_FREE_GPUS = "FREE-GPUS"


@click.command()
@cluster_option
@json_option
def slots(cluster: str | None, as_json: bool) -> None:
    """List each node's slots, memory and GPUs.

    \b
    Example:
      qdeck slots -c hpc
    """
    nodes = listing.nodes(open_session(), cluster)
    if as_json:
        print_json(nodes)
        return
    rows = (
        (
            node.cluster,
            node.node,
            _state(node),
            cells.share(node.slots_used, node.slots_total),
            node.slots_free,
            cells.share(node.memory_used, node.memory_total, format_size),
            cells.share(node.gpus_used, node.gpus_total),
            _free_gpus(node),
            ",".join(node.pools),
            node.reason,
        )
        for node in nodes
    )
    headings = ("CLUSTER", "NODE", "STATE", "SLOTS", "FREE", "MEMORY", "GPUS", _FREE_GPUS, "POOLS", "REASON")
    print_table(headings, rows, empty="No nodes.", optional=[_FREE_GPUS])


@click.group(cls=PoolOperations, invoke_without_command=True)
@cluster_option
@click.option("--details", is_flag=True, help="Also print each pool's details, such as its image.")
@json_option
@click.pass_context
def pools(context: click.Context, cluster: str | None, details: bool, as_json: bool) -> None:
    """List queues and cloud pools, or change a cloud pool.

    A pool is whatever a job waits in: a partition, a queue or a cloud pool. The subcommands work only on cloud pools.

    \b
    Examples:
      qdeck pools -c hpc
      qdeck pools create cloud:work --max-nodes 8
    """
    if context.invoked_subcommand:
        return
    found = listing.pools(open_session(), cluster)
    if as_json:
        print_json(found)
        return
    rows = (
        (
            pool.cluster,
            pool.name,
            _state(pool),
            pool.slots_total,
            pool.slots_used,
            pool.slots_free,
            pool.slots_waiting,
            pool.nodes if pool.target_nodes in (None, pool.nodes) else f"{pool.nodes} of {pool.target_nodes}",
            cells.duration(pool.time_limit),
            _free_gpus(pool),
            ",".join(pool.parallel_environments),
        )
        for pool in found
    )
    headings = (
        "CLUSTER",
        "POOL",
        "STATE",
        "SLOTS",
        "USED",
        "FREE",
        "WAITING",
        "NODES",
        "LIMIT",
        _FREE_GPUS,
        "PARALLEL",
    )
    print_table(headings, rows, empty="No pools.", optional=[_FREE_GPUS])
    for pool in found:
        if details and pool.details:
            say(f"\n{pool.cluster}:{printable(pool.name)}")
            for label, text in pool.details.items():
                say(printable(f"  {label}: {text}"))
        for warning in pool.warnings:
            warn(f"{pool.cluster}:{pool.name}: {warning}")


@click.group(invoke_without_command=True)
@cluster_option
@json_option
@click.pass_context
def scratch(context: click.Context, cluster: str | None, as_json: bool) -> None:
    """List disks, with their free space and your quota.

    A disk that belongs to one node is measured while one of your jobs runs there. `qdeck refresh` measures the disks
    now.

    \b
    Example:
      qdeck scratch -c hpc
    """
    if context.invoked_subcommand:
        return
    disks = listing.scratch(open_session(), cluster)
    if as_json:
        print_json(disks)
        return
    rows = (
        (
            disk.cluster,
            disk.node or "(shared)",
            disk.path,
            cells.size(disk.bytes_total),
            cells.size(disk.bytes_used),
            cells.size(disk.bytes_free),
            _inodes(disk),
            cells.share(disk.quota_used, disk.quota_bytes, format_size),
            cells.age(disk.measured_at),
            _note(disk),
        )
        for disk in disks
    )
    headings = ("CLUSTER", "NODE", "PATH", "SIZE", "USED", "FREE", "INODES", "QUOTA", "MEASURED", "NOTE")
    print_table(headings, rows, empty="No scratch is known; name its folders with `scratch` in the config.")


def _state(row: NodeFields | PoolFields) -> str:
    return f"{row.state} (stale)" if row.stale else row.state


def _free_gpus(row: NodeFields | PoolFields) -> str:
    return ",".join(f"{name}:{free}" for name, free in row.gpus_free_by_type.items())


def _inodes(disk: ScratchFields) -> str | None:
    if not disk.inodes_total or disk.inodes_used is None:
        return None
    return f"{disk.inodes_used / disk.inodes_total:.0%}"


def _note(disk: ScratchFields) -> str:
    notes = []
    if disk.stale:
        notes.append(disk.error or "stale")
    if disk.quota_grace:
        notes.append(f"over quota, grace {disk.quota_grace}")
    if disk.full_in:
        notes.append(f"full in about {format_duration(disk.full_in)}")
    return "; ".join(notes)
