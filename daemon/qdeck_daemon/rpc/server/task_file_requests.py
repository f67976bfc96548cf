"""Requests for one small file from each of an array's tasks, in a number of round trips that doesn't grow with them."""

import asyncio
import os
from pathlib import Path

from qdeck_backends.interface import HasFolders
from qdeck_backends.transfer.local_files import examine
from qdeck_backends.transfer.patterns import Pattern
from qdeck_backends.transfer.storage import Storage, inside
from qdeck_daemon.actions.fetch import key_of, require_folder
from qdeck_daemon.actions.folders import remember_copies
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_daemon.rpc import messages
from qdeck_daemon.rpc.server.caller import Caller
from qdeck_daemon.rpc.server.services import Handlers, Services
from qdeck_store.db.manifests import taken_over_at
from qdeck_store.manifests import Copy
from qdeck_store.profile import Ability
from qdeck_store.records import Job

handles = Handlers()


@handles(messages.FindTaskFiles)
async def find_task_files(services: Services, caller: Caller, request: messages.FindTaskFiles) -> messages.TaskFiles:
    worker, job = services.fleet.job(request.uid)
    folder, storage = await _folder(worker.link, job)
    names, patterns = set(map(inside, request.names)), [Pattern(inside(each)) for each in request.patterns]
    starts = [start for pattern in patterns for start in await storage.starts_of(pattern)]
    contents = await storage.contents([*names, *starts])

    def wanted() -> dict[str, tuple[int, float]]:
        return {
            name: (file.size, file.changed_at)
            for name, file in contents.files.items()
            if name in names or any(pattern.matches(name) for pattern in patterns)
        }

    return messages.TaskFiles(await asyncio.to_thread(wanted), taken_over_at(worker.link.reader, job, folder))


@handles(messages.CopyTaskFiles)
async def copy_task_files(services: Services, caller: Caller, request: messages.CopyTaskFiles) -> dict[str, str]:
    worker, job = services.fleet.job(request.uid)
    folder, storage = await _folder(worker.link, job)
    names, into = set(map(inside, request.names)), Path(request.into)
    files = {name: file for name, file in (await storage.contents(names)).files.items() if name in names}
    failed = await storage.download(files, into, caller.report) if files else {}

    def copies() -> dict[str, Copy]:
        """The caller uses these files up, so `clean` must not look for them."""
        arrived = {name: examine(into / name) for name in files if name not in failed}
        return {
            name: Copy(os.devnull, file.size, file.hash, files[name].changed_at, key_of(job))
            for name, file in arrived.items()
        }

    if request.counts_as_fetched:
        await remember_copies(worker.link, folder, await asyncio.to_thread(copies))
    return failed | dict.fromkeys(names - files.keys(), "it is not there")


async def _folder(link: ClusterLink, job: Job) -> tuple[str, Storage]:
    backend: HasFolders = await link.require(Ability.FETCH, HasFolders)
    folder = await require_folder(link, job)
    return folder, await backend.storage(folder)
