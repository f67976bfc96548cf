"""The ResourceManager's REST API, on whichever of its servers is active."""

from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from typing import Any
from urllib.parse import quote

import aiohttp
from yarl import URL

from qdeck_backends.yarn.replies import Json, expecting, stream_items
from qdeck_backends.yarn.web import Rejected, Web, read_json
from qdeck_store.errors import BadReply, NeedsLogin, NotConnected, Unreachable

API = "/ws/v1/cluster"
# How long each server gets to say whether it is the active one.
PROBE_SECONDS = 10
CHUNK = 256 * 1024


class Manager:
    """Every request is safe to repeat, a submit included, so one that gets no answer goes to the next server."""

    def __init__(self, web: Web, servers: Sequence[URL]) -> None:
        self._web, self._servers = web, servers
        self._active: URL | None = None
        self.version = ""

    @property
    def scheme(self) -> str:
        return self._servers[0].scheme

    @staticmethod
    def path_of(app_id: str, *rest: str) -> str:
        return "/".join((API, "apps", quote(app_id, safe=""), *rest))

    async def call(self, method: str, path: str, body: Json | None = None, **query: str) -> Any:
        async with self._open(method, URL(path, encoded=True).with_query(query), body) as response:
            return await read_json(response)

    async def applications(self, query: Mapping[str, str]) -> AsyncGenerator[list[Json], None]:
        """The listing, in batches as it arrives."""
        # Older managers reject the names that they don't know.
        newer = tuple(int(part) for part in self.version.split(".")[:2] if part.isdigit()) >= (3, 3)
        unwanted = {"deSelects": "resourceRequests" + ",resourceInfo,timeouts" * newer}
        try:
            async with (
                self._open("GET", URL(f"{API}/apps").with_query({**query, **unwanted})) as response,
                aclosing(stream_items(response.content.iter_chunked(CHUNK), "apps", "app")) as batches,
            ):
                async for batch in batches:
                    yield batch
        except Rejected as error:
            raise BadReply(f"The ResourceManager won't list applications: {error}") from None

    async def application(self, app_id: str) -> Json | None:
        """None if the manager doesn't know it, or no longer does."""
        try:
            reply = await self.call("GET", self.path_of(app_id))
        except Rejected as error:
            if error.status == 404 and app_id in str(error):
                return None
            raise BadReply(f"The ResourceManager won't show {app_id}: {error}") from None
        with expecting("application"):
            return dict(reply["app"])

    async def setting(self, name: str) -> str:
        """A value of the manager's own configuration; empty if it has none, or won't show it."""
        try:
            reply = await self.call("GET", "/conf", name=name)
        except (Rejected, BadReply):
            return ""
        with expecting("setting"):
            return str((reply or {}).get("property", {}).get("value", ""))

    async def find_active(self) -> URL:
        problems, first = [], self._active
        # The one that just failed is asked last.
        for server in sorted(self._servers, key=lambda each: each == first):
            try:
                async with self._web.open("GET", server.with_path(f"{API}/info"), timeout=PROBE_SECONDS) as response:
                    reply = await read_json(response)
                with expecting("ResourceManager"):
                    info = reply["clusterInfo"]
                    if info.get("haState", "ACTIVE") == "ACTIVE":
                        self._active, self.version = server, str(info["resourceManagerVersion"])
                        return server
                problems.append(f"{server.authority} is a standby.")
            except NeedsLogin:
                raise
            except (Unreachable, Rejected) as error:
                problems.append(str(error))
        self._active = None
        raise NotConnected("No ResourceManager is active: " + " ".join(dict.fromkeys(problems)))

    @asynccontextmanager
    async def _open(self, method: str, path: URL, body: Json | None = None) -> AsyncIterator[aiohttp.ClientResponse]:
        async with AsyncExitStack() as stack:

            async def ask(server: URL) -> aiohttp.ClientResponse:
                response = await stack.enter_async_context(self._web.open(method, server.join(path), json=body))
                if response.status >= 300:
                    raise NotConnected(f"{server.authority} is no longer the active ResourceManager.")
                return response

            server = self._active or await self.find_active()
            try:
                response = await ask(server)
            except NeedsLogin:
                raise
            except Unreachable as error:
                response = await ask(await self._after(error))
            yield response

    async def _after(self, error: Unreachable) -> URL:
        """The server to try again on."""
        try:
            return await self.find_active()
        except NeedsLogin:
            raise
        except NotConnected as none_active:
            # The first try may have been carried out.
            kind = NotConnected if isinstance(error, NotConnected) else Unreachable
            raise kind(str(none_active)) from None
