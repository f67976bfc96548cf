"""Requests to the Batch service.

They go through the SDK's pipeline, which signs them, but as plain JSON: its models cost ten times the CPU,
and its pollers and bulk helper hide failures.
"""

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from email.utils import formatdate, parsedate_to_datetime
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode, urlsplit

import aiohttp
from azure.batch.aio import BatchClient
from azure.core.exceptions import AzureError, ClientAuthenticationError, HttpResponseError, ServiceRequestError
from azure.core.pipeline.policies import AsyncHTTPPolicy
from azure.core.rest import HttpRequest

from qdeck_backends.azure_batch import wire
from qdeck_backends.azure_batch.settings import Settings
from qdeck_backends.azure_batch.wire import Json
from qdeck_backends.transport.concurrency import MOST_AT_ONCE
from qdeck_backends.transport.loopback import is_loopback
from qdeck_store.errors import BadReply, NeedsLogin, NotConnected, Refused, Unreachable
from qdeck_store.text.safe import one_line

API_VERSION = "2025-06-01"
CONTENT_TYPE = "application/json; odata=minimalmetadata"
ATTEMPTS = 4
FIRST_PAUSE = 0.5
_ODATA = ("select", "filter", "expand")
_NO_SIGN_IN = re.compile(r"AADSTS|az login|CLI not found")

T = TypeVar("T")


class Declined(Refused):
    """Batch's refusal, with its code."""

    def __init__(self, status: int, error: Json) -> None:
        self.cause = wire.describe(error)
        super().__init__(f"Azure Batch refused: {self.cause}.")
        self.status = status
        self.code = str(error.get("code", ""))


class HttpReply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes

    def json(self) -> Json:
        try:
            value = json.loads(self.body)
        except ValueError:
            value = None
        if not isinstance(value, dict):
            raise BadReply(f"The reply (HTTP {self.status}) is not Azure Batch's; check the cluster's url.")
        return value


class ServiceClock:
    """Azure's time, by Batch's last reply. Requests bear it, since Azure rejects a date that is 15 minutes off."""

    offset = 0.0

    def now(self) -> float:
        return time.time() + self.offset

    def header(self) -> str:
        return formatdate(self.now(), usegmt=True)


class _ReadWhole(AsyncHTTPPolicy[Any, Any]):
    """Loads a streamed reply before the SDK looks at it; otherwise errors lose their bodies."""

    async def send(self, request: Any) -> Any:
        response = await self.next.send(request)
        await response.http_response.read()
        return response


def connection_options(settings: Settings, url: str) -> dict[str, Any]:
    return {
        "connection_timeout": settings.timeout,
        "read_timeout": settings.timeout,
        "connection_verify": settings.ca_file or True,
        "use_env_settings": not is_loopback(urlsplit(url).hostname),
    }


def storage_options(settings: Settings, url: str, clock: ServiceClock) -> dict[str, Any]:
    def set_date(request: Any) -> None:
        request.http_request.headers["x-ms-date"] = clock.header()

    # The Storage SDKs' first pause is 15 s.
    retries = {"retry_total": 2, "initial_backoff": 0.5, "increment_base": 1, "random_jitter_range": 0}
    return retries | {"raw_request_hook": set_date} | connection_options(settings, url)


def storage_error_code(error: HttpResponseError) -> str:
    """The Storage SDKs give it as text, as a member of an enum, or not at all."""
    code = getattr(error, "error_code", None) or ""
    return str(getattr(code, "value", code))


@contextmanager
def understood() -> Iterator[None]:
    """Turns a reply of the wrong shape into BadReply."""
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise BadReply(f"Azure Batch's reply is not as expected: {error!r}.") from error


def pause_before(attempt: int) -> float:
    return FIRST_PAUSE * 2.0 ** (attempt - 1) if attempt else 0


async def together(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, but the first failure cancels the rest."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


class Service:
    """The account, as seen with one credential."""

    def __init__(
        self, settings: Settings, credential: Any, clock: ServiceClock, count_request: Callable[[], None]
    ) -> None:
        self._settings = settings
        self._count_request = count_request
        self._client = BatchClient(
            settings.url,
            credential,
            credential_scopes=[f"{settings.cloud.token_audience}/.default"],
            retry_total=0,
            permit_redirects=False,
            per_retry_policies=[_ReadWhole()],
            **connection_options(settings, settings.url),
        )
        self._turns = asyncio.Semaphore(MOST_AT_ONCE)
        self._quiet_until = 0.0
        self._clock = clock
        self._closed = False
        self.rejected = False

    def now(self) -> float:
        """The time by the service's clock."""
        return self._clock.now()

    async def get(self, path: str, **query: str) -> Json:
        return (await self.request("GET", path, query=query)).json()

    async def find(self, path: str, **query: str) -> Json | None:
        """Like `get`, but None if there is no such thing."""
        try:
            return await self.get(path, **query)
        except Declined as refusal:
            if refusal.code.endswith("NotFound"):
                return None
            raise

    async def list_all(self, path: str, **query: str) -> list[Json]:
        items: list[Json] = []
        page, followed = await self.get(path, **query), set()
        while True:
            if not isinstance(page.get("value"), list):
                raise BadReply(f"Azure Batch's reply for {path} holds no list.")
            items += page["value"]
            if not (link := page.get("odata.nextLink")):
                return items
            if link in followed:
                raise BadReply(f"Azure Batch's pages for {path} go round in a circle.")
            followed.add(link)
            # Only the link's query is used, so that credentials never follow it to another host.
            page = (await self._retried("GET", f"{path}?{urlsplit(link).query}", None, {}, True)).json()

    async def request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        repeatable: bool = False,
    ) -> HttpReply:
        """Raises Declined for a refusal. A change is sent again after a lost reply only if `repeatable`."""
        parameters = {"api-version": API_VERSION} | {
            f"${key}" if key in _ODATA else key: text for key, text in (query or {}).items()
        }
        target = f"{path}?{urlencode(parameters, quote_via=quote, safe='$')}"
        return await self._retried(method, target, body, headers or {}, repeatable or method in ("GET", "HEAD"))

    async def _retried(
        self, method: str, target: str, body: Json | None, headers: Mapping[str, str], repeatable: bool
    ) -> HttpReply:
        doubt: Unreachable | None = None
        was_rejected = False
        for attempt in range(ATTEMPTS):
            await asyncio.sleep(pause_before(attempt))
            try:
                return self._judge(await self._send(method, target, body, headers))
            except _Busy as busy:
                last: Unreachable = busy
            except _Rejected:
                # The first rejection has set the clock right, if that was the trouble.
                if was_rejected or attempt == ATTEMPTS - 1:
                    raise doubt or self._needs_login("Azure Batch rejected the credentials") from None
                was_rejected = True
            except NotConnected:
                if doubt:
                    raise doubt from None
                raise
            except Unreachable as error:
                if not repeatable:
                    raise
                last = doubt = error
        raise doubt or last

    async def _send(self, method: str, target: str, body: Json | None, headers: Mapping[str, str]) -> HttpReply:
        content = None if body is None else json.dumps(body).encode()
        kind = {"Content-Type": CONTENT_TYPE} if content else {}
        async with self._turns:
            await self._keep_quiet()
            if self._closed:
                raise NotConnected("The connection to Azure Batch was replaced meanwhile; try again.")
            self._count_request()
            dated = {**kind, **headers, "ocp-date": self._clock.header()}
            request = HttpRequest(method, target, content=content, headers=dated)
            try:
                async with asyncio.timeout(self._settings.timeout):
                    response: Any = await self._client.send_request(request, stream=True)
            except HttpResponseError as error:
                response = self._response_in(error)
            except ServiceRequestError as error:
                # The SDK raises this for some failures after the request has left, too.
                unsent = isinstance(error.inner_exception, aiohttp.ClientConnectorError)
                problem = NotConnected if unsent else Unreachable
                raise problem(f"Can't reach Azure Batch: {one_line(str(error))}") from None
            except (AzureError, aiohttp.ClientError, OSError) as error:
                raise Unreachable(f"No answer from Azure Batch: {one_line(str(error)) or 'timed out'}.") from None
        return HttpReply(response.status_code, response.headers, response.content)

    def _response_in(self, error: HttpResponseError) -> Any:
        response: Any = error.response
        if response is not None and response.request.url.startswith(f"{self._settings.url}/"):
            return response
        if isinstance(error, ClientAuthenticationError):
            problem = f"Entra ID gave no token: {one_line(error.message, 240)}"
            # The SDK raises this when it is merely offline, too, which must not stop the polling.
            raise self._needs_login(problem) if _NO_SIGN_IN.search(error.message) else NotConnected(problem) from None
        raise BadReply(f"Azure Batch's reply broke off: {one_line(str(error))}") from None

    async def _keep_quiet(self) -> None:
        while (wait := self._quiet_until - time.monotonic()) > 0:
            if wait > self._settings.timeout:
                raise NotConnected(f"Azure Batch is throttling this account for another {wait:.0f} s.")
            await asyncio.sleep(wait)

    def _judge(self, reply: HttpReply) -> HttpReply:
        if date := _http_time(reply.headers.get("Date", "")):
            self._clock.offset = date - time.time()
        if 200 <= reply.status < 300:
            return reply
        if after := reply.headers.get("Retry-After", ""):
            seconds = int(after) if after.isdecimal() else (_http_time(after) or 0) - self.now()
            self._quiet_until = max(self._quiet_until, time.monotonic() + seconds)
        error = reply.json() if reply.body.startswith(b"{") else {"code": f"HTTP {reply.status}"}
        if reply.status == 401 or error.get("code") == "AuthenticationFailed":
            raise _Rejected
        if reply.status in (429, 503) and error.get("code") != "TooManyEnableAutoScaleRequests":
            raise _Busy(f"Azure Batch is busy: {wire.describe(error)}.")
        if reply.status in (408, 500, 502, 504):
            raise Unreachable(f"Azure Batch failed: {wire.describe(error)}.")
        raise Declined(reply.status, error)

    def _needs_login(self, problem: str) -> NeedsLogin:
        self.rejected = True
        # Azure locks out no key or application, and a rejection may pass by itself.
        return NeedsLogin(f"{problem.rstrip('.')}; run `qdeck login {self._settings.cluster}`.", may_retry=True)

    async def close(self) -> None:
        self._closed = True
        await self._client.close()


class _Rejected(Exception):
    """The service did not accept a request's signature or token."""


class _Busy(NotConnected):
    """The service turned a request away without acting on it."""


def _http_time(text: str) -> float | None:
    try:
        return parsedate_to_datetime(text).timestamp()
    except ValueError:
        return None
