"""The link that asyncssh makes."""

import asyncio
import contextlib
import signal
from collections.abc import Mapping, Sequence
from typing import Any

import asyncssh

from qdeck_backends.transport.base import Terminal, Window
from qdeck_backends.transport.link import CHUNK, Channel, NoChannel
from qdeck_store.errors import NotConnected, Unreachable

# A window counts bytes before compression, and a large listing shrinks to a tenth or less.
_WINDOW = 16 * 1024 * 1024
_SMALL_WINDOW = 64 * 1024
_LOST = (asyncssh.Error, OSError)


class _Channel:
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


class _Terminal:
    def __init__(self, process: asyncssh.SSHClientProcess[bytes], host: str) -> None:
        self._process = process
        self._channel = _Channel(process)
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
            return 128 - status if status < 0 else status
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


class LibraryLink:
    """The last of a chain of connections, each tunnelled through the one before."""

    reports_signals = True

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
        return _Channel(await self._start(line, request_pty=False, window=_SMALL_WINDOW if small_window else _WINDOW))

    async def open_terminal(self, line: str, window: Window) -> Terminal:
        size = window.columns, window.rows
        process = await self._start(line, request_pty="force", term_type=window.term or "dumb", term_size=size)
        return _Terminal(process, self._host)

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
                raise NoChannel(f"{self._host} allows no further session: {error.reason}.") from None
            raise NotConnected(f"The connection to {self._host} was lost.") from None


async def close_chain(chain: Sequence[asyncssh.SSHClientConnection]) -> None:
    for connection in reversed(chain):
        connection.close()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(connection.wait_closed(), 1)
        connection.abort()
