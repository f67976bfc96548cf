"""Measuring scratch: once where it is shared, and on a few nodes where each has its own."""

import asyncio
import posixpath
import random
import re
import time
from collections.abc import Iterable

from qdeck_backends.batch.nodes import OnNode
from qdeck_backends.batch.probe import Disk, parse_probe, probe_command
from qdeck_backends.transport.base import Transport
from qdeck_store.answers import Check
from qdeck_store.config.loading import ClusterConfig
from qdeck_store.errors import NotConnected, QdeckError
from qdeck_store.records import Scratch
from qdeck_store.text.units import format_size

MAX_NODES = 4


async def measure_scratch(
    transport: Transport, config: ClusterConfig, nodes: Iterable[str], reachable: Iterable[str], on_node: OnNode
) -> list[Scratch]:
    """A row for each shared path, and for each other path a row a node, with figures on a few `reachable` ones."""
    paths = await scratch_paths(transport, config)
    if not paths:
        return []
    here = await probe_here(transport, paths)
    # Only network mounts hang, and one that does is not tried on nodes: a stuck job step can get a node drained.
    shared = {name: disk for name, disk in here.items() if is_shared(config, name, disk)}
    remaining = {name: path for name, path in paths.items() if name not in shared or _is_absent(shared[name])}
    candidates = sorted(set(reachable)) if remaining else []
    chosen = random.sample(candidates, min(MAX_NODES, len(candidates)))
    answers = await asyncio.gather(*(_probe_node(on_node, node, remaining) for node in chosen))
    there = dict(zip(chosen, answers, strict=True))
    for disks in there.values():
        # Some sites mount their shared scratch on the compute nodes only.
        shared |= {n: disk for n, disk in disks.items() if not disk.error and is_shared(config, n, disk)}
    now = time.time()
    return [disk.as_scratch(None, name, now) for name, disk in shared.items()] + [
        there.get(node, {}).get(name, Disk()).as_scratch(node, name, now)
        for node in dict.fromkeys([*nodes, *chosen])
        for name in paths
        if name not in shared
    ]


async def measure_own_folders(transport: Transport, config: ClusterConfig, job_root: str) -> list[Scratch]:
    """The home and the `job_root`, which need no config. Each is named as the user would write it."""
    configured = {path.rstrip("/") for path in (await scratch_paths(transport, config)).values()}
    own = {"~": (await transport.account()).home, config.job_root: job_root}
    paths = {name: path for name, path in own.items() if path.rstrip("/") not in configured}
    disks = await probe_here(transport, paths)
    # Until the first job, there is only the folder that the root will be made in.
    if config.job_root in disks and _is_absent(disks[config.job_root]):
        disks |= await probe_here(transport, {config.job_root: posixpath.dirname(job_root)})
    now = time.time()
    return [disk.as_scratch(None, name, now) for name, disk in disks.items()]


async def measure_here(transport: Transport, config: ClusterConfig, node: str) -> list[Scratch]:
    """For a scheduler whose only node is the host that its commands run on."""
    disks = await probe_here(transport, await scratch_paths(transport, config))
    now = time.time()
    return [disk.as_scratch(None if is_shared(config, name, disk) else node, name, now) for name, disk in disks.items()]


async def check_scratch(transport: Transport, config: ClusterConfig) -> list[Check]:
    """For `doctor`: how each scratch path is treated, and whether a shared one answers."""
    disks = await probe_here(transport, await scratch_paths(transport, config))
    return [_check(name, disk, is_shared(config, name, disk)) for name, disk in disks.items()]


def is_shared(config: ClusterConfig, name: str, disk: Disk) -> bool:
    return disk.on_network or disk.hung or name.rstrip("/") in {each.rstrip("/") for each in config.shared_scratch}


async def scratch_paths(transport: Transport, config: ClusterConfig) -> dict[str, str]:
    """Each configured name, with `~`, `$HOME` and `$USER` filled in."""
    names = {name.rstrip("/"): name for name in (*config.shared_scratch, *config.scratch)}.values()
    if not names:
        return {}
    account = await transport.account()
    values = {"USER": account.user, "HOME": account.home}
    pattern = re.compile(r"^~(?=/|$)|\$(USER|HOME)\b|\$\{(USER|HOME)\}")
    return {name: pattern.sub(lambda match: values[match[1] or match[2] or "HOME"], name) for name in names}


def _is_absent(disk: Disk) -> bool:
    return disk.bytes_total is None and not disk.hung


async def probe_here(transport: Transport, paths: dict[str, str]) -> dict[str, Disk]:
    if not paths:
        return {}
    result = await transport.run(probe_command(list(paths.values())))
    return dict(zip(paths, parse_probe(result, list(paths.values())), strict=True))


async def _probe_node(on_node: OnNode, node: str, paths: dict[str, str]) -> dict[str, Disk]:
    try:
        result = await on_node(node, probe_command(list(paths.values()), node))
        return dict(zip(paths, parse_probe(result, list(paths.values())), strict=True))
    except NotConnected:
        raise
    except QdeckError as error:
        return dict.fromkeys(paths, Disk(error=str(error)))


def _check(name: str, disk: Disk, shared: bool) -> Check:
    title = f"scratch {name}"
    if disk.hung:
        return Check(title, False, "It does not answer.", "Tell the site's administrators that the mount hangs.")
    if not shared:
        return Check(title, True, "Taken as node-local; list it in shared_scratch if all nodes share it.")
    if disk.bytes_free is None:
        return Check(title, False, f"On the login host: {disk.error}", "Correct the path in the config, or create it.")
    return Check(title, True, f"Shared, with {format_size(disk.bytes_free)} free.")
