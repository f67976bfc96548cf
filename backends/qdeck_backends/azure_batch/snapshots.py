"""A project's store in the file share: a file for each contents, which the service copies into jobs' folders."""

import functools
import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path

from qdeck_backends.azure_batch.account import BatchAccount
from qdeck_backends.azure_batch.downloads import Source, download
from qdeck_backends.transfer.resuming import despite_cuts
from qdeck_backends.transfer.snapshots import Made, Tree
from qdeck_backends.transfer.storage import OWN_FOLDER
from qdeck_backends.transport.base import Report
from qdeck_backends.transport.concurrency import for_each
from qdeck_store.answers import Progress
from qdeck_store.manifests import Version


class ShareSnapshots:
    def __init__(self, account: BatchAccount, store: str, job_folder: str) -> None:
        self.folder = store
        self._account, self._job_folder = account, job_folder

    async def make(self, tag: str, tree: Tree, report: Report) -> Made:
        share = await self._account.share()
        await share.make_folders([self.folder])
        await despite_cuts(functools.partial(self._send_missing, tree), report)
        folders = {OWN_FOLDER, *tree.folders, *map(posixpath.dirname, tree.files)}
        await share.make_folders(f"{self._job_folder}/{name}" for name in folders)
        copied = 0

        async def copy(name: str) -> None:
            nonlocal copied
            await share.copy(f"{self.folder}/{tree.files[name].hash}", f"{self._job_folder}/{name}")
            copied += 1
            report(Progress("Copying inside the share", copied, len(tree.files)))

        await for_each(tree.files, copy)
        return Made(await share.touch(f"{self._job_folder}/{OWN_FOLDER}/clock"))

    async def _send_missing(self, tree: Tree, report: Report) -> None:
        share = await self._account.share()
        there = {entry.name for entry in await share.entries(self.folder)}
        names = {file.hash: name for name, file in tree.files.items()}
        total = sum(tree.files[name].size for name in names.values())
        done = sum(tree.files[name].size for digest, name in names.items() if digest in there)

        async def send(digest: str) -> None:
            nonlocal done
            # A file has its full size before it is written, so it gets its name only afterwards.
            path = f"{self.folder}/{digest}"
            async for written in share.write(f"{path}.part", tree.files[names[digest]]):
                done += written
                report(Progress(names[digest], done, total))
            await share.rename(f"{path}.part", path, is_folder=False)

        await for_each(names.keys() - there, send)

    async def retrieve(self, parts: Sequence[str], versions: Mapping[str, Version], into: Path) -> None:
        share = await self._account.share()
        sources = {
            name: Source(version.size, functools.partial(share.pieces, f"{self.folder}/{version.hash}"))
            for name, version in versions.items()
        }
        await download(sources, into, lambda _: None)
