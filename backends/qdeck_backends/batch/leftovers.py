"""What finished jobs left on scratch, and removing the folders that qdeck made. Only ever on request."""

import asyncio
import os
import re
from collections.abc import Sequence

from qdeck_backends.batch.nodes import DECLINED, OnNode
from qdeck_backends.batch.scratch import is_shared, probe_here, scratch_paths
from qdeck_backends.jobscript import SCRATCH_KEPT, SCRATCH_MARKER, SCRATCH_PREFIX
from qdeck_backends.transport.base import Command, Result, Transport
from qdeck_backends.transport.sh_files import sh_argv, sh_file
from qdeck_store.answers import Leftover
from qdeck_store.config.loading import ClusterConfig
from qdeck_store.errors import BadReply, NotConnected, QdeckError, Refused
from qdeck_store.records import Job
from qdeck_store.text.safe import decode
from qdeck_store.text.units import KIB

MAX_NODES = 16
MAX_ENTRIES = 2000


async def find_leftovers(
    transport: Transport, config: ClusterConfig, finished: Sequence[Job], nodes: Sequence[str], on_node: OnNode
) -> list[Leftover]:
    """qdeck's folders for these jobs and tasks, and whatever is named after one. Give the likeliest nodes first."""
    paths = await scratch_paths(transport, config)
    disks = await probe_here(transport, paths)
    shared = [paths[name] for name, disk in disks.items() if is_shared(config, name, disk) and not disk.error]
    local = [paths[name] for name, disk in disks.items() if not is_shared(config, name, disk)]
    by_id = {job.id: job for job in finished}
    few_at_once = asyncio.Semaphore(4)

    async def search(node: str | None, roots: list[str]) -> list[Leftover]:
        words = [SCRATCH_MARKER, SCRATCH_KEPT, str(MAX_ENTRIES), *roots]
        try:
            async with few_at_once:
                return parse_leftovers(await _run(transport, on_node, node, "list_leftovers", words), node, by_id)
        except NotConnected:
            raise
        except QdeckError as error:
            return [Leftover(node, root, error=str(error)) for root in roots]

    nodes = nodes if local else ()
    searches = [search(None, shared)] if shared else []
    found = await asyncio.gather(*searches, *(search(node, local) for node in nodes[:MAX_NODES]))
    unsearched = [Leftover(None, paths[name], error=disk.error) for name, disk in disks.items() if disk.hung]
    if skipped := nodes[MAX_NODES:]:
        unsearched.append(Leftover(skipped[0], local[0], error=f"Not searched, like {len(skipped) - 1} more nodes."))
    return [each for part in found for each in part] + unsearched


def parse_leftovers(result: Result, node: str | None, finished: dict[str, Job]) -> list[Leftover]:
    *fields, end = result.stdout.partition(b"qdeck-leftovers\0")[2].split(b"\0")
    if not end.startswith(b"qdeck-leftovers-done") or len(fields) % 4:
        raise BadReply(f"The search did not finish: {result.complaint}")
    found = []
    for at in range(0, len(fields), 4):
        path, (marker, size, kept) = os.fsdecode(fields[at]), map(decode, fields[at + 1 : at + 4])
        if marker:
            # The job's folder comes last, and may hold line breaks.
            facts = dict(reversed(re.findall(r"^(job|tag)=(.*)$", marker, re.MULTILINE)))
            job = finished.get(facts.get("job", ""))
            if job and job.tag and job.tag == facts.get("tag"):
                found.append(
                    Leftover(node, path, job.id, job.tag, int(size) * KIB if size.isdigit() else None, bool(kept))
                )
        elif named := [each for each in re.findall(r"\d+(?:[_.]\d+)?", path.rpartition("/")[2]) if each in finished]:
            found.append(Leftover(node, path, named[0]))
    return found


async def remove_leftover(transport: Transport, leftover: Leftover, on_node: OnNode) -> None:
    """One with results is removed only if it was listed as having them, so that the user was told."""
    if not leftover.tag:
        raise Refused(f"{leftover.path} is left alone, because qdeck did not make it.")
    has_results = "yes" if leftover.has_results else ""
    words = [SCRATCH_MARKER, SCRATCH_KEPT, SCRATCH_PREFIX, str(DECLINED), leftover.path, leftover.tag, has_results]
    result = await _run(transport, on_node, leftover.node, "remove_leftover", words)
    if result.status != 0:
        raise Refused(f"{leftover.path} was not removed: {result.complaint}")


async def _run(transport: Transport, on_node: OnNode, node: str | None, script: str, words: list[str]) -> Result:
    command = Command(sh_argv(sh_file(__package__, script), *words), scheduler=False)
    if node is None:
        return await transport.run(command)
    return await on_node(node, command)
