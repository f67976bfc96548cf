"""The Azure Files share that holds jobs' folders."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import aiohttp
from azure.core.exceptions import AzureError, HttpResponseError, ResourceExistsError, ResourceModifiedError

from qdeck_backends.azure_batch.service import ServiceClock, storage_error_code, storage_options
from qdeck_backends.azure_batch.settings import Settings
from qdeck_backends.transfer.local_files import LocalFile
from qdeck_backends.transfer.storage import range_within
from qdeck_backends.transport.concurrency import for_each
from qdeck_store.answers import LogChunk
from qdeck_store.errors import Refused, Unreachable
from qdeck_store.records import Scratch
from qdeck_store.text.safe import one_line
from qdeck_store.text.units import GIB, MIB

# The most that one request may write.
PIECE = 4 * MIB
# SMB's rules: some characters are barred, and a final dot is dropped.
BAD_NAME = re.compile(r'["\\:|<>*?\x00-\x1f\ud800-\udfff]|\.(?:/|\Z)')


def one_spelling(path: str) -> str:
    """The share ignores case, so a folder goes by its name in lower case. Only plain pairs of letters count."""
    return "".join(
        letter.lower() if letter.lower().upper() == letter and len(letter.lower()) == 1 else letter for letter in path
    )


class ShareRejected(Refused):
    """The credentials don't open the share."""


class RoleMissing(ShareRejected):
    """The identity is known, and may not do this."""


class NotInShare(Refused):
    """There is no such file or folder."""


class ShareEntry(NamedTuple):
    name: str
    is_folder: bool
    size: int
    changed_at: float

    @classmethod
    def of(cls, found: Any, is_folder: bool) -> "ShareEntry":
        if is_folder:
            return cls(found.name, True, 0, 0)
        # An SMB client can set the change time back. It can't set Last-Modified, but that has only whole seconds.
        return cls(found.name, False, found.size, max(_seconds(found.change_time), _seconds(found.last_modified)))


def _seconds(moment: datetime | str) -> float:
    """The SDK gives the times of SMB as text, or as UTC without a zone."""
    parsed = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return parsed.replace(tzinfo=UTC).timestamp()


class Share:
    def __init__(self, settings: Settings, credential: Any, clock: ServiceClock) -> None:
        from azure.storage.fileshare.aio import ShareClient

        self._settings = settings
        self._url = settings.share_url or ""
        self._client: ShareClient = ShareClient.from_share_url(
            self._url,
            credential=credential,
            token_intent="backup" if hasattr(credential, "get_token") else None,
            **storage_options(settings, self._url, clock),
        )
        self.rejected = False

    @contextmanager
    def _explained(self, path: str = "", role: str = "Storage File Data Privileged Contributor") -> Iterator[None]:
        try:
            yield
        except HttpResponseError as error:
            code = storage_error_code(error)
            if code == "AuthorizationPermissionMismatch":
                raise RoleMissing(f"The identity needs the role {role} on the storage account for this.") from None
            if error.status_code in (401, 403) or code == "invalid_client":
                self.rejected = True
                problem = f"Azure Files rejected the credentials ({code or 'no code'})"
                raise ShareRejected(f"{problem}; run `qdeck login {self._settings.cluster}`.") from None
            if code == "ShareNotFound":
                raise Refused(f"There is no file share at {self._url}.") from None
            if isinstance(error, ResourceModifiedError):
                raise Refused(f"{path} changed while it was being read.") from None
            if error.status_code == 404:
                raise NotInShare(f"The file share has no {path}.") from None
            kind = Refused if 400 <= (error.status_code or 0) < 500 else Unreachable
            said = one_line(str(error.message).partition("\nRequestId")[0])
            raise kind(f"Azure Files failed on {path or 'the share'}: {said} ({code or 'no code'}).") from None
        except (AzureError, aiohttp.ClientError, TimeoutError) as error:
            raise Unreachable(f"No answer from Azure Files: {one_line(str(error)) or 'timed out'}.") from None

    async def probe(self) -> None:
        with self._explained():
            await anext(self._client.list_directories_and_files(results_per_page=1), None)

    async def usage(self) -> Scratch:
        with self._explained(role="Reader"):
            total = (await self._client.get_share_properties()).quota * GIB
            used = await self._client.get_share_stats()
        return Scratch(None, self._url, total, used, max(0, total - used), time.time())

    async def make_folder(self, path: str) -> None:
        """Its parent must exist."""
        with self._explained(path), suppress(ResourceExistsError):
            await self._client.create_directory(path)

    async def make_folders(self, paths: Iterable[str]) -> None:
        """With their parents."""
        folders = {each for leaf in map(PurePosixPath, paths) for each in (leaf, *leaf.parents) if each.name}
        for depth in sorted({len(folder.parts) for folder in folders}):
            await for_each([str(folder) for folder in folders if len(folder.parts) == depth], self.make_folder)

    async def remove_folder(self, path: str) -> None:
        """It must be empty."""
        with self._explained(path):
            await self._client.delete_directory(path)

    async def remove_tree(self, folder: str) -> None:
        entries = await self.entries(folder)
        await for_each([f"{folder}/{entry.name}" for entry in entries if not entry.is_folder], self.remove)
        for entry in entries:
            if entry.is_folder:
                await self.remove_tree(f"{folder}/{entry.name}")
        await self.remove_folder(folder)

    async def entries(self, folder: str, start: str | None = None) -> list[ShareEntry]:
        """What a folder holds, or those of its names that have this start."""
        with self._explained(folder):
            listing = self._client.list_directories_and_files(folder, start, include=["Timestamps"])
            return [ShareEntry.of(found, found["is_directory"]) async for found in listing]

    async def entry(self, path: str) -> ShareEntry:
        """Of a file. Unlike a listing, it is up to date while a node holds the file open."""
        with self._explained(path):
            return ShareEntry.of(await self._client.get_file_client(path).get_file_properties(), is_folder=False)

    async def rename(self, path: str, new_path: str, *, is_folder: bool, overwrite: bool = False) -> None:
        """With `overwrite`, a file takes the place of another in one step. A folder never does."""
        with self._explained(new_path):
            if is_folder:
                await self._client.get_directory_client(path).rename_directory(new_path)
            else:
                await self._client.get_file_client(path).rename_file(new_path, overwrite=overwrite)

    async def copy(self, path: str, new_path: str) -> None:
        """The service does it, in its own time."""
        target = self._client.get_file_client(new_path)
        with self._explained(new_path):
            status = (await target.start_copy_from_url(self._client.get_file_client(path).url))["copy_status"]
            while status == "pending":
                await asyncio.sleep(0.5)
                status = (await target.get_file_properties()).copy.status
        if status != "success":
            raise Refused(f"Azure Files could not copy {path} to {new_path}: the copy is {status}.")

    async def has(self, path: str) -> bool:
        try:
            await self.entry(path)
        except NotInShare:
            return False
        return True

    async def remove(self, path: str) -> None:
        with self._explained(path):
            await self._client.get_file_client(path).delete_file()

    async def touch(self, path: str) -> float:
        """Makes an empty file, and gives the time of that by the service's clock."""
        with self._explained(path):
            return _seconds((await self._client.get_file_client(path).create_file(0))["file_change_time"])

    async def write(self, path: str, file: LocalFile) -> AsyncIterator[int]:
        """Yields the size of each piece once it is written."""
        client, pieces, done = self._client.get_file_client(path), file.chunks(PIECE), 0
        with self._explained(path):
            await client.create_file(file.size)
            while piece := await asyncio.to_thread(next, pieces, b""):
                await client.upload_range(piece, done, len(piece))
                done += len(piece)
                yield len(piece)

    async def pieces(self, path: str) -> AsyncIterator[bytes]:
        client = self._client.get_file_client(path)
        with self._explained(path):
            async for piece in (await client.download_file()).chunks():
                yield piece

    async def read(self, path: str, offset: int, length: int) -> LogChunk:
        client, size = self._client.get_file_client(path), (await self.entry(path)).size
        with self._explained(path):
            start, length = range_within(size, offset, length)
            if not length:
                return LogChunk(b"", start, size)
            data = await (await client.download_file(offset=start, length=length)).readall()
        return LogChunk(bytes(data), start, size)

    async def close(self) -> None:
        await self._client.close()
