"""HTTP to any of a cluster's servers, directly or through its SSH connection."""

import json
import os
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote

import aiohttp
from yarl import URL

from qdeck_backends.interface import Context
from qdeck_backends.yarn.login import KERBEROS_COOKIE, Password, negotiate
from qdeck_backends.yarn.settings import Auth, YarnSettings
from qdeck_store.errors import BadReply, NotConnected, Refused, Unreachable, UsageError
from qdeck_store.text.safe import decode, one_line
from qdeck_store.text.units import MIB, format_size

MAX_REPLY = 256 * MIB
CONNECT_SECONDS = 10
_PACKAGE = re.compile(r"\b(?:[a-z]\w*\.)+\w*(?:Exception|Error): ")


class Rejected(Refused):
    """A server's error status, with its own words."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Web:
    def __init__(self, context: Context, settings: YarnSettings) -> None:
        self._context, self._settings = context, settings
        self._session: aiohttp.ClientSession | None = None
        self._cookies: dict[URL, str] = {}
        self._user = settings.user

    async def user(self) -> str:
        self._user = self._user or (await self._context.transport.account()).user
        return self._user

    async def password(self) -> Password:
        return Password(self._context.config.name, await self.user(), self._settings.managers)

    @property
    def uses_password(self) -> bool:
        return self._settings.auth is Auth.BASIC

    @asynccontextmanager
    async def open(
        self, method: str, url: URL, *, timeout: float | None = None, password: str | None = None, **body: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A reply below status 400; redirects are the caller's. A timeout of 0 limits only silence.

        `password` is one to try in place of the one that is kept.
        """
        try:
            async with await self._send_as_user(method, url, timeout, password, body) as response:
                if response.status >= 400:
                    raise await self._failure(url, response)
                yield response
        except aiohttp.ClientConnectorError as error:
            raise NotConnected(f"Can't reach {url.authority}: {_reason(error.os_error)}.") from None
        except TimeoutError:
            raise Unreachable(f"{url.authority} did not answer in time.") from None
        except aiohttp.ClientError as error:
            # Not the error's own text, which may quote an address that holds a token.
            raise Unreachable(f"{url.authority} gave no whole reply ({type(error).__name__}).") from None

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _send_as_user(
        self, method: str, url: URL, timeout: float | None, secret: str | None, body: dict[str, Any]
    ) -> aiohttp.ClientResponse:
        if self._settings.auth is Auth.KERBEROS:
            response = await self._send(method, url, self._cookie_for(url), timeout, body)
            # A body that is streamed can't be sent twice.
            if response.status not in (401, 403) or "data" in body:
                return response
            response.release()
            await self._sign_in(url)
            return await self._send(method, url, self._cookie_for(url), timeout, body)
        # Knox puts the name that it has checked in its place; a plain proxy passes it on.
        url = _with_user_name(url, await self.user())
        password = await self.password()
        if not (self.uses_password and password.is_for(url)):
            return await self._send(method, url, {}, timeout, body)
        secret = secret or await password.find()
        response = await self._send(method, url, {"Authorization": password.header(secret)}, timeout, body)
        # Hadoop's own refusals pass through a gateway as 401 too, but as JSON and with no challenge.
        is_hadoops = response.content_type == "application/json" and not _challenges(response)
        if response.status == 401 and not is_hadoops and _challenges(response) != ["negotiate"]:
            response.release()
            raise password.turn_down(secret)
        return response

    def _cookie_for(self, url: URL) -> dict[str, str]:
        cookie = self._cookies.get(url.origin())
        return {"Cookie": f"{KERBEROS_COOKIE}={cookie}"} if cookie else {}

    async def _sign_in(self, url: URL) -> None:
        # A path that changes nothing, behind the same filter as the one that was refused.
        if "/webhdfs/v1" in url.raw_path:
            harmless = url.raw_path.partition("/webhdfs/v1")[0] + "/webhdfs/v1/?op=GETHOMEDIRECTORY"
        elif "/v1/cluster" in url.raw_path:
            harmless = url.raw_path.partition("/v1/cluster")[0] + "/v1/cluster/info"
        else:
            harmless = "/ws/v1/cluster/info"
        self._cookies.pop(url.origin(), None)
        address = url.origin().join(URL(harmless, encoded=True))
        if cookie := await negotiate(self._context.transport, address, self._context.config.timeout):
            self._cookies[url.origin()] = cookie

    async def _send(
        self, method: str, url: URL, credentials: dict[str, str], timeout: float | None, body: dict[str, Any]
    ) -> aiohttp.ClientResponse:
        headers = {"Accept": "application/json, */*;q=0.5", "X-XSRF-Header": "qdeck"} | credentials
        server_name = url.host if url.scheme == "https" else None
        if not self._context.transport.is_local:
            headers["Host"] = url.host_port_subcomponent or ""
            host, port = await self._context.transport.forward(url.host or "", url.port or 80)
            url = url.with_host(host).with_port(port)
        usual = self._context.config.timeout
        total = usual if timeout is None else min(usual, timeout)
        limits = aiohttp.ClientTimeout(total or None, sock_connect=CONNECT_SECONDS, sock_read=usual)
        self._context.count_request()
        return await self._open_session().request(
            method, url, headers=headers, timeout=limits, allow_redirects=False, server_hostname=server_name, **body
        )

    def _open_session(self) -> aiohttp.ClientSession:
        if not self._session:
            ca_file = self._settings.ca_file
            try:
                trust = ssl.create_default_context(cafile=os.path.expanduser(ca_file)) if ca_file else True
            except OSError as error:
                raise UsageError(f"ca_file: can't use {ca_file}: {_reason(error)}.") from None
            # Through a tunnel all servers look like one host, so cookies are kept by hand, and a connection isn't
            # reused: it may have died with its SSH link.
            connector = aiohttp.TCPConnector(ssl=trust, force_close=not self._context.transport.is_local)
            self._session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        return self._session

    async def _failure(self, url: URL, response: aiohttp.ClientResponse) -> Exception:
        body = await read_at_most(response, MIB)
        if response.status == 401 and "basic" in _challenges(response):
            if self.uses_password:
                return NotConnected(f"{url.authority} wants a password, which qdeck gives only to the servers in url.")
            return NotConnected(f'{url.authority} wants a password: set auth = "basic" for this cluster.')
        if response.status == 401 and self._settings.auth is not Auth.KERBEROS and b"RemoteException" not in body:
            return NotConnected(f'{url.authority} wants Kerberos: set auth = "kerberos" for this cluster.')
        # Hadoop gives many plain refusals as 500 or 503, but names an exception in them.
        if response.status >= 500 and b"RemoteException" not in body:
            return Unreachable(f"{url.authority} failed with HTTP {response.status}: {complaint(body)}".rstrip(": "))
        return Rejected(
            response.status, complaint(body) or f"{url.authority} refused, with HTTP {response.status} and no reason."
        )


def complaint(body: bytes) -> str:
    """What an error reply says, without Java's class names and stack."""
    text = decode(body)
    try:
        text = str(json.loads(text)["RemoteException"].get("message", ""))
    except (ValueError, LookupError, TypeError, AttributeError):
        if text.lstrip().startswith("<"):
            text = "".join(re.findall(r"<title>([^<]*)</title>", text)[:1])
    return one_line(_PACKAGE.sub("", text.partition("\n\tat ")[0]))


async def read_at_most(response: aiohttp.ClientResponse, limit: int) -> bytes:
    data = bytearray()
    while len(data) < limit and (chunk := await response.content.read(limit - len(data))):
        data += chunk
    return bytes(data)


async def read_json(response: aiohttp.ClientResponse) -> Any:
    """The reply's JSON, or None if it has no body."""
    data = await read_at_most(response, MAX_REPLY)
    if len(data) == MAX_REPLY:
        raise BadReply(f"Hadoop's reply is larger than the limit of {format_size(MAX_REPLY)}.")
    try:
        return json.loads(decode(data)) if data else None
    except (ValueError, RecursionError):
        raise BadReply(f"The reply is not Hadoop's JSON: {complaint(data[:4096])[:80]!r}.") from None


def _with_user_name(url: URL, user: str) -> URL:
    """The rest stays as it is written, since gateways sign and paste their queries."""
    if "user.name" in url.query:
        return url
    separator = "&" if url.raw_query_string else "?"
    return URL(f"{url}{separator}user.name={quote(user, safe='')}", encoded=True)


def _challenges(response: aiohttp.ClientResponse) -> list[str]:
    """The kinds of authentication that a server asks for."""
    return [value.partition(" ")[0].lower() for value in response.headers.getall("WWW-Authenticate", ())]


def _reason(error: OSError) -> str:
    if isinstance(error, ssl.SSLError):
        return str(getattr(error, "verify_message", None) or error.reason)
    return os.strerror(error.errno) if error.errno and error.errno > 0 else one_line(str(error.strerror or error))
