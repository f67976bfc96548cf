"""Where the files of a job with no folder outlive its nodes: a Blob container that Batch's `outputFiles` fill.

The container is in the share's storage account. It holds TASK/stdout.txt, TASK/stderr.txt and TASK/wd/….
"""

import hashlib
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import aiohttp
from azure.core.credentials import AzureNamedKeyCredential
from azure.core.exceptions import AzureError, HttpResponseError, ResourceExistsError

from qdeck_backends.azure_batch.service import ServiceClock, storage_error_code, storage_options
from qdeck_backends.azure_batch.settings import Settings
from qdeck_backends.azure_batch.wire import Json
from qdeck_backends.jobscript.record import RECORDS
from qdeck_backends.transfer.storage import range_within
from qdeck_store.answers import LogChunk
from qdeck_store.errors import Refused, Unreachable
from qdeck_store.text.safe import one_line

# Batch ends a task 180 days after it was added.
_GRANT_LIFE = timedelta(days=181)
# Each pattern, with its place under the task's name. A * skips the names that start with a dot.
_SAVED = {"../std*.txt": "", "**/*": "/wd", "**/.*": "/wd", f"{RECORDS}/*": f"/wd/{RECORDS}"}


class NotSaved(Refused):
    """There is no such container or blob."""


def container_name(tag: str) -> str:
    return f"qdeck-{hashlib.sha256(tag.encode()).hexdigest()[:24]}"


def output_files(container_url: str, task: str) -> list[Json]:
    return [
        {
            "filePattern": pattern,
            "destination": {"container": {"containerUrl": container_url, "path": task + place}},
            "uploadOptions": {"uploadCondition": "taskcompletion"},
        }
        for pattern, place in _SAVED.items()
    ]


class BlobOutputs:
    """A job is named by its tag."""

    def __init__(self, settings: Settings, key: str, clock: ServiceClock) -> None:
        from azure.storage.blob.aio import BlobServiceClient

        self._settings, self._key = settings, key
        share = urlsplit(settings.share_url or "")
        self._url = f"{share.scheme}://{share.netloc.replace('.file.', '.blob.', 1)}{share.path.rpartition('/')[0]}"
        credential = AzureNamedKeyCredential(settings.storage_account, key)
        self._client = BlobServiceClient(self._url, credential, **storage_options(settings, self._url, clock))
        self._has_answered = False

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except HttpResponseError as error:
            code = storage_error_code(error) or "no code"
            if code in ("ContainerNotFound", "ContainerBeingDeleted", "BlobNotFound"):
                raise NotSaved("Batch saved no such file.") from None
            kind = Refused if 400 <= (error.status_code or 0) < 500 else Unreachable
            raise kind(f"Blob Storage at {self._url} refused the request ({code}).") from None
        except (AzureError, aiohttp.ClientError, TimeoutError) as error:
            raise Unreachable(f"No answer from Blob Storage: {one_line(str(error)) or 'timed out'}.") from None

    async def probe(self, tag: str) -> None:
        """Raises unless the account has blobs, which one made for premium file shares has not. It changes nothing."""
        if not self._has_answered:
            with suppress(NotSaved), self._explained():
                await self._client.get_container_client(container_name(tag)).get_container_properties()
            self._has_answered = True

    async def make_container(self, tag: str) -> None:
        with self._explained(), suppress(ResourceExistsError):
            await self._client.create_container(container_name(tag))

    async def remove_container(self, tag: str) -> None:
        with suppress(NotSaved), self._explained():
            await self._client.delete_container(container_name(tag))

    def url(self, tag: str) -> str:
        return f"{self._url}/{container_name(tag)}"

    def writable_url(self, tag: str) -> str:
        """A secret, for Batch alone. It can write to this one container, and read nothing."""
        from azure.storage.blob import generate_container_sas

        account, expiry = self._settings.storage_account, datetime.now(UTC) + _GRANT_LIFE
        grant = generate_container_sas(account, container_name(tag), self._key, permission="w", expiry=expiry)
        return f"{self.url(tag)}?{grant}"

    async def sizes(self, tag: str, start: str) -> dict[str, int]:
        """Of the blobs whose names have this start, by the rest of their names."""
        container = self._client.get_container_client(container_name(tag))
        with suppress(NotSaved), self._explained():
            return {blob.name.removeprefix(start): blob.size async for blob in container.list_blobs(start)}
        return {}

    async def pieces(self, tag: str, name: str) -> AsyncIterator[bytes]:
        with self._explained():
            download = await self._client.get_blob_client(container_name(tag), name).download_blob()
            async for piece in download.chunks():
                yield piece

    async def read(self, tag: str, name: str, offset: int, length: int) -> LogChunk:
        client = self._client.get_blob_client(container_name(tag), name)
        with self._explained():
            size = (await client.get_blob_properties()).size
            start, length = range_within(size, offset, length)
            if not length:
                return LogChunk(b"", start, size)
            return LogChunk(await (await client.download_blob(start, length)).readall(), start, size)

    async def close(self) -> None:
        await self._client.close()
