"""The ResourceManager's REST API, on whichever of its servers is active."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import quote

import aiohttp
from yarl import URL

from qdeck_backends.yarn.addresses import Endpoint, possible_endpoints
from qdeck_backends.yarn.replies import Json, expecting, stream_items
from qdeck_backends.yarn.web import Rejected, Web, read_json
from qdeck_store.errors import BadReply, NeedsLogin, NotConnected, Unreachable

# How long each server gets to say whether it is the active one.
PROBE_SECONDS = 10
CHUNK = 256 * 1024


class Manager:
    """Every request is safe to repeat, a submit included, so one that gets no answer goes to the next server."""

    def __init__(self, web: Web, servers: Sequence[URL]) -> None:
        self._web = web
        self._candidates = {server: possible_endpoints(server) for server in servers}
        self._is_found = False
        self._clock_offset: float | None = None
        # The one that was active when last asked.
        self.endpoint = self._candidates[servers[0]][0]
        self.version = ""

    def server_time(self) -> float | None:
        """The time by the clock of the server that answered last."""
        return None if self._clock_offset is None else time.time() + self._clock_offset

    async def call(self, method: str, path: str, body: Json | None = None, **query: str) -> Any:
        """`path` is under the API's root, and is already quoted."""

        def address(endpoint: Endpoint) -> URL:
            return endpoint.api.joinpath(path, encoded=True).with_query(query)

        async with self._open(method, address, body) as response:
            return await read_json(response)

    async def stop_container(self, container: str) -> None:
        """Hadoop 3.5 answers 415 to a request that has no JSON body, and its own reply is plain text."""

        def address(endpoint: Endpoint) -> URL:
            return endpoint.api / "containers" / container / "signal/GRACEFUL_SHUTDOWN"

        async with self._open("POST", address, {}):
            pass

    async def change(self, app_id: str, key: str, value: object) -> None:
        """Set an application's state, queue or priority."""
        await self.call("PUT", f"{_path_of(app_id)}/{key}", {key: value})

    async def applications(self, query: Mapping[str, str]) -> AsyncGenerator[list[Json], None]:
        """The listing, in batches as it arrives."""
        # Older managers reject the names that they don't know.
        release = tuple(int(part) for part in self.version.split(".")[:2] if part.isdigit())
        unwanted = "resourceRequests,resourceInfo,timeouts" if release >= (3, 3) else "resourceRequests"

        def address(endpoint: Endpoint) -> URL:
            return (endpoint.api / "apps").with_query({**query, "deSelects": unwanted})

        try:
            async with (
                self._open("GET", address) as response,
                aclosing(stream_items(response.content.iter_chunked(CHUNK), "apps", "app")) as batches,
            ):
                async for batch in batches:
                    yield batch
        except Rejected as error:
            raise BadReply(f"The ResourceManager won't list applications: {error}") from None

    async def application(self, app_id: str) -> Json | None:
        """None if the manager doesn't know it, or no longer does."""
        try:
            reply = await self.call("GET", _path_of(app_id))
        except Rejected as error:
            if error.status == 404 and app_id in str(error):
                return None
            raise BadReply(f"The ResourceManager won't show {app_id}: {error}") from None
        with expecting("application"):
            return dict(reply["app"])

    async def overview(self, name: str) -> Any:
        """What the manager says of its `nodes` or its `scheduler`."""
        try:
            return await self.call("GET", name)
        except Rejected as error:
            raise BadReply(f"The ResourceManager won't show its {name}: {error}") from None

    async def setting(self, name: str) -> str:
        """A value of the manager's own configuration; empty if it has none, or won't show it."""
        if not self.endpoint.has_pages:
            return ""
        try:
            async with self._open("GET", lambda endpoint: (endpoint.root / "conf").with_query(name=name)) as response:
                reply = await read_json(response)
        except (Rejected, BadReply):
            return ""
        with expecting("setting"):
            return str((reply or {}).get("property", {}).get("value", ""))

    async def find_active(self, password: str | None = None) -> Endpoint:
        """`password` is one to try in place of the one that is kept."""
        problems = []
        # The one that just failed is asked last.
        failed = self.endpoint if self._is_found else None
        for server in sorted(self._candidates, key=lambda each: failed in self._candidates[each]):
            try:
                endpoint, state, version = await self._probe(server, password)
            except NeedsLogin:
                raise
            except (Unreachable, Rejected) as error:
                problems.append(str(error))
                continue
            if state == "ACTIVE":
                self.endpoint, self.version, self._is_found = endpoint, version, True
                return endpoint
            problems.append(f"{server.authority} is a standby.")
        self._is_found = False
        raise NotConnected("No ResourceManager is active: " + " ".join(dict.fromkeys(problems)))

    async def _probe(self, server: URL, password: str | None) -> tuple[Endpoint, str, str]:
        """Which of the address's meanings is a manager, with its state and version."""
        problems: list[Rejected | Unreachable] = []
        for endpoint in self._candidates[server]:
            try:
                asking = self._web.open("GET", endpoint.api / "info", timeout=PROBE_SECONDS, password=password)
                async with asking as response:
                    reply = await read_json(response)
                with expecting("ResourceManager"):
                    info = reply["clusterInfo"]
                    state, version = str(info.get("haState", "ACTIVE")), str(info["resourceManagerVersion"])
            except NotConnected:
                raise
            except (Rejected, Unreachable) as error:
                problems.append(error)
                continue
            self._note_time(response)
            self._candidates[server] = [endpoint]
            return endpoint, state, version
        telling = [each for each in problems if not (isinstance(each, Rejected) and each.status == 404)]
        raise telling[0] if telling else BadReply(f"{server} leads to no ResourceManager (HTTP 404).")

    @asynccontextmanager
    async def _open(
        self, method: str, address: Callable[[Endpoint], URL], body: Json | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        async with AsyncExitStack() as stack:

            async def ask(endpoint: Endpoint) -> aiohttp.ClientResponse:
                response = await stack.enter_async_context(self._web.open(method, address(endpoint), json=body))
                if response.status >= 300:
                    raise NotConnected(f"{endpoint.root.authority} is no longer the active ResourceManager.")
                self._note_time(response)
                return response

            endpoint = self.endpoint if self._is_found else await self.find_active()
            try:
                response = await ask(endpoint)
            except NeedsLogin:
                raise
            except Unreachable as error:
                try:
                    response = await ask(await self.find_active())
                except NotConnected as unsent:
                    if isinstance(error, NotConnected):
                        raise
                    # The first try may have been carried out.
                    raise Unreachable(str(unsent)) from None
            yield response

    def _note_time(self, response: aiohttp.ClientResponse) -> None:
        if date := parsedate_tz(response.headers.get("Date", "")):
            self._clock_offset = mktime_tz(date) - time.time()


def _path_of(app_id: str) -> str:
    return f"apps/{quote(app_id, safe='')}"
