"""Connecting with asyncssh. Each hop is opened here, since its own ProxyJump passes no prompts on."""

import asyncio
import contextlib
import os
import signal
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import asyncssh

from qdeck_backends.transport.base import Terminal, Window, exit_status
from qdeck_backends.transport.connection import CHUNK, Channel, SessionRefused
from qdeck_backends.transport.ssh import host_keys
from qdeck_backends.transport.ssh.dialogue import AUTHENTICATION_SECONDS, Dialogue
from qdeck_backends.transport.ssh.identities import Identities
from qdeck_backends.transport.ssh.settings import Hop
from qdeck_store.errors import NotConnected, Unreachable
from qdeck_store.text.safe import one_line

# A window counts bytes before compression, and a large listing shrinks to a tenth or less.
_WINDOW = 16 * 1024 * 1024
_SMALL_WINDOW = 64 * 1024
_LOST = (asyncssh.Error, OSError)
_PASSPHRASE_TRIES = 3
_PLAIN_HOST_KEYS = "ssh-ed25519,ecdsa-sha2-nistp256,ecdsa-sha2-nistp384,ecdsa-sha2-nistp521,rsa-sha2-512,rsa-sha2-256"
_FAMILIES = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}


class AsyncsshChannel:
    def __init__(self, process: asyncssh.SSHClientProcess[bytes]) -> None:
        self._process = process

    @property
    def ended(self) -> bool:
        return self._process.is_closing() or self._process.returncode is not None

    async def read(self) -> bytes:
        return await _read(self._process.stdout)

    async def read_errors(self) -> bytes:
        return await _read(self._process.stderr)

    async def write(self, data: bytes) -> None:
        with contextlib.suppress(*_LOST):
            self._process.stdin.write(data)
            await self._process.stdin.drain()

    def end_input(self) -> None:
        with contextlib.suppress(*_LOST):
            self._process.stdin.write_eof()

    def close(self) -> None:
        self._process.channel.abort()


class _AsyncsshTerminal:
    def __init__(self, process: asyncssh.SSHClientProcess[bytes], host: str) -> None:
        self._process = process
        self._channel = AsyncsshChannel(process)
        self._host = host
        self._hung_up = False

    async def read(self) -> bytes:
        return await self._channel.read()

    async def write(self, data: bytes) -> None:
        await self._channel.write(data)

    def resize(self, columns: int, rows: int) -> None:
        with contextlib.suppress(*_LOST):
            self._process.change_terminal_size(columns, rows)

    async def wait(self) -> int:
        await self._process.wait_closed()
        if (status := self._process.returncode) is not None:
            return exit_status(status)
        if self._hung_up:
            return 128 + signal.SIGHUP
        raise Unreachable(f"The connection to {self._host} was lost.")

    async def close(self) -> None:
        self._hung_up = True
        self._channel.close()


async def _read(stream: asyncssh.SSHReader[bytes]) -> bytes:
    try:
        return await stream.read(CHUNK)
    except _LOST:
        return b""


class AsyncsshConnection:
    """The last of a chain of connections, each tunnelled through the one before."""

    reports_signals = True
    keeps_spares = True

    def __init__(
        self, chain: Sequence[asyncssh.SSHClientConnection], host: str, description: str, env: Mapping[str, str]
    ) -> None:
        self.description = description
        self._chain = chain
        self._connection = chain[-1]
        self._host = host
        self._env = dict(env)

    async def is_alive(self) -> bool:
        return not any(each.is_closed() for each in self._chain)

    async def open(self, line: str, *, small_window: bool) -> Channel:
        return AsyncsshChannel(
            await self._start(line, request_pty=False, window=_SMALL_WINDOW if small_window else _WINDOW)
        )

    async def open_terminal(self, line: str, window: Window) -> Terminal:
        size = window.columns, window.rows
        process = await self._start(line, request_pty="force", term_type=window.term or "dumb", term_size=size)
        return _AsyncsshTerminal(process, self._host)

    async def forward(self, host: str, port: int) -> tuple[str, int]:
        try:
            listener = await self._connection.forward_local_port("127.0.0.1", 0, host, port)
        except _LOST as error:
            raise NotConnected(f"Can't forward to {host}:{port} through {self._host}: {error}.") from None
        return "127.0.0.1", listener.get_port()

    async def close(self) -> None:
        await close_chain(self._chain)

    async def _start(self, line: str, **options: Any) -> asyncssh.SSHClientProcess[bytes]:
        try:
            # In text mode, one invalid byte would close the connection.
            return await self._connection.create_process(line, encoding=None, env=self._env, **options)
        except _LOST as error:
            if isinstance(error, asyncssh.ChannelOpenError) and await self.is_alive():
                if error.code == asyncssh.OPEN_REQUEST_PTY_FAILED:
                    raise NotConnected(f"{self._host} allows no terminal.") from None
                raise SessionRefused(f"{self._host} allows no further session: {error.reason}.") from None
            raise NotConnected(f"The connection to {self._host} was lost.") from None


async def close_chain(chain: Sequence[asyncssh.SSHClientConnection]) -> None:
    for connection in reversed(chain):
        connection.close()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(connection.wait_closed(), 1)
        connection.abort()


class NegotiationFailed(Exception):
    """asyncssh and the server didn't get as far as authentication; ssh may."""


class _Client(asyncssh.SSHClient):
    """One attempt at one hop. Each kind of question gets one try, since repeated failures lock accounts."""

    def __init__(self, hop: Hop, identities: Identities, dialogue: Dialogue) -> None:
        self._hop = hop
        self._dialogue = dialogue
        self._who = f"{hop.get('user')}@{hop.name}"
        self._offers = identities.offers(self._unlock)
        self._unlocked: dict[Path, asyncssh.SSHKeyPair | None] = {}
        self._tried: set[str] = set()
        self.unknown_key: asyncssh.SSHKey | None = None
        self.wanted: str | None = None
        self._connection: asyncssh.SSHClientConnection | None = None
        self._authenticating = False
        self.asking_failed: Exception | None = None

    def itself(self) -> "_Client":
        return self

    def connection_made(self, conn: asyncssh.SSHClientConnection) -> None:
        self._connection = conn

    def begin_auth(self, username: str) -> None:
        self._authenticating = True
        self._dialogue.allow(AUTHENTICATION_SECONDS)

    def auth_banner_received(self, msg: str, lang: str) -> None:
        self._dialogue.notify(msg)

    @property
    def was_negotiating(self) -> bool:
        """Whether the server had introduced itself, and authentication had not begun."""
        return bool(self._connection and self._connection.get_extra_info("server_version") and not self._authenticating)

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        self.unknown_key = key
        return False

    def public_key_auth_requested(self) -> list[asyncssh.SSHKeyPair]:
        return [self._offers.pop(0)] if self._offers else []

    async def password_auth_requested(self) -> str | None:
        return await self._ask(f"Password for {self._who}: ") if self._may_try("password") else None

    def kbdint_auth_requested(self) -> str | None:
        # Even starting this unattended may count as a failure, or ring the user's phone.
        return "" if self._may_try("keyboard-interactive") else None

    async def kbdint_challenge_received(
        self, name: str, instructions: str, lang: str, prompts: Sequence[tuple[str, bool]]
    ) -> list[str] | None:
        heading = [each for each in (name.strip(), instructions.strip()) if each]
        if not prompts:
            self._dialogue.notify("\n".join(heading))
        answers: list[str] = []
        for text, echo in prompts:
            question = f"({self._who}) {text}"
            if not answers:
                question = "\n".join([*heading, question])
            if (answer := await self._ask(question, secret=not echo)) is None:
                return None
            answers.append(answer)
        return answers

    def _may_try(self, method: str) -> bool:
        if not self._dialogue.attended:
            self.wanted = self.wanted or "a password or code"
        first = method not in self._tried
        self._tried.add(method)
        return first and self._dialogue.attended

    async def _ask(self, text: str, *, secret: bool = True) -> str | None:
        try:
            return await self._dialogue.ask(text, secret=secret)
        except Exception as error:
            self.asking_failed = error
            if self._connection:
                self._connection.abort()
            return None

    async def _unlock(self, path: Path) -> asyncssh.SSHKeyPair:
        if path not in self._unlocked:
            self._unlocked[path] = await self._read_locked(path)
        if key := self._unlocked[path]:
            return key
        # asyncssh goes on to the next key.
        raise ValueError("no passphrase")

    async def _read_locked(self, path: Path) -> asyncssh.SSHKeyPair | None:
        if not self._dialogue.attended:
            self.wanted = f"the passphrase of {path}"
            return None
        for attempt in range(_PASSPHRASE_TRIES):
            remark = "That was wrong. " if attempt else ""
            if not (passphrase := await self._ask(f"{remark}Passphrase for {path}: ")):
                break
            try:
                return asyncssh.load_keypairs([await asyncio.to_thread(asyncssh.read_private_key, path, passphrase)])[0]
            except ValueError:
                continue
        return None


async def open_chain(
    route: Sequence[Hop], identities: Sequence[Identities], dialogue: Dialogue, accepted: dict[str, asyncssh.SSHKey]
) -> list[asyncssh.SSHClientConnection]:
    """`accepted` holds the host keys that the user approved, for those who keep no known_hosts."""
    chain: list[asyncssh.SSHClientConnection] = []
    try:
        for hop, keys in zip(route, identities, strict=True):
            options = _options(hop, last=hop is route[-1]) | {"tunnel": chain[-1] if chain else None}
            chain.append(await _open_hop(hop, keys, dialogue, accepted, options))
    except BaseException:
        await close_chain(chain)
        raise
    return chain


async def _open_hop(
    hop: Hop, identities: Identities, dialogue: Dialogue, accepted: dict[str, asyncssh.SSHKey], options: dict[str, Any]
) -> asyncssh.SSHClientConnection:
    name = host_keys.name_of(hop)
    known = await host_keys.look_up(hop, name)
    if not known.keys and name in accepted:
        known.keys.append(accepted[name])
    while True:
        client = _Client(hop, identities, dialogue)
        algorithms = () if known.keys or known.authorities else _PLAIN_HOST_KEYS
        dialogue.allow(hop.connect_timeout)
        try:
            connection = await asyncssh.connect(
                client_factory=client.itself,
                known_hosts=tuple(known),
                server_host_key_algs=algorithms,
                **options,
            )
            # asyncssh hands back a connection that was aborted during the login as if all were well.
            if connection.is_closed() or client.asking_failed:
                raise asyncssh.ConnectionLost("Connection lost")
            return connection
        except (asyncssh.Error, OSError) as error:
            if not (key := client.unknown_key):
                raise _explained(error, hop, client, dialogue) from None
        if known.keys:
            raise host_keys.changed(hop.name, name, key.get_fingerprint())
        # For another port, ssh also takes a key recorded under the bare name.
        if key not in (await host_keys.look_up(hop, hop.get("hostkeyalias") or hop.get("hostname"))).keys:
            await host_keys.admit(hop, key, dialogue)
            accepted[name] = key
        known.keys.append(key)


def _explained(error: Exception, hop: Hop, client: _Client, dialogue: Dialogue) -> Exception:
    if client.asking_failed:
        return client.asking_failed
    if isinstance(error, asyncssh.PermissionDenied) or "authentication failures" in str(error):
        if client.wanted:
            return dialogue.needs_login(f"{hop.name} needs {client.wanted}")
        return dialogue.needs_login(f"{hop.name} refused the login of {hop.get('user')}")
    if client.was_negotiating:
        return NegotiationFailed(one_line(str(error)))
    errno = error.errno if isinstance(error, OSError) else None
    cause = os.strerror(errno) if errno and errno > 0 else one_line(getattr(error, "strerror", None) or str(error))
    return NotConnected(f"Can't connect to {hop.name} ({hop.get('hostname')} port {hop.port}): {cause}.")


def _options(hop: Hop, *, last: bool) -> dict[str, Any]:
    methods = hop.get("preferredauthentications") or "publickey,keyboard-interactive,password"
    forward_agent = hop.get("forwardagent") if last else ""
    return {
        "host": hop.get("hostname"),
        "port": hop.port,
        "username": hop.get("user"),
        "host_key_alias": hop.get("hostkeyalias") or None,
        "family": _FAMILIES.get(hop.get("addressfamily"), socket.AF_UNSPEC),
        # asyncssh reads no file and asks no agent by itself.
        "config": None,
        "client_keys": None,
        "x509_trusted_certs": None,
        "gss_host": None,
        "preferred_auth": [each for each in methods.split(",") if each not in ("gssapi-with-mic", "hostbased")],
        "public_key_auth": bool(hop.get("pubkeyauthentication")),
        "kbdint_auth": bool(hop.get("kbdinteractiveauthentication")),
        "password_auth": bool(hop.get("passwordauthentication")),
        "agent_forwarding": (hop.agent if forward_agent == "yes" else forward_agent) or False,
        "compression_algs": "zlib@openssh.com,zlib,none" if last else "none,zlib@openssh.com,zlib",
        # Much the cheapest in Python.
        "encryption_algs": "^aes128-gcm@openssh.com,aes256-gcm@openssh.com",
        "keepalive_interval": hop.keepalive_interval,
        "keepalive_count_max": int(hop.get("serveralivecountmax")),
        # The dialogue has the deadline.
        "login_timeout": 0,
    }
