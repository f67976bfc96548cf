"""The command channels of one connection."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from qdeck_backends.transport.base import ByteStream
from qdeck_backends.transport.connection import Channel, HostConnection, SessionRefused
from qdeck_backends.transport.script import READ_SCRIPT
from qdeck_store.errors import NotConnected

# Servers allow about ten, closed ones linger, and shells need some too.
MAX_CHANNELS = 4
# One for a poll's jobs, and one for its nodes.
_SPARES = 2
# For this many seconds after the server has refused a session, none is lent.
_SHORTAGE = 300


class ChannelPool:
    """Hands out shells that wait for a script.

    Opening one takes two round trips and the user's start-up files, so some are opened ahead if the connection allows.
    """

    def __init__(self, connection: HostConnection, place: str) -> None:
        self._connection = connection
        self._place = place
        self._keep_spare = connection.keeps_spares
        self._slots = asyncio.Semaphore(MAX_CHANNELS)
        self._spares: list[asyncio.Task[Channel]] = []
        self._borrowed = 0
        self._terminals = 0
        self._lent: ByteStream | None = None
        self._short_until = 0.0

    @asynccontextmanager
    async def borrow(self, timeout: float) -> AsyncIterator[Channel]:
        channel = await self._acquire(timeout)
        self._borrowed += 1
        try:
            yield channel
        finally:
            channel.close()
            self._borrowed -= 1
            while self._keep_spare and len(self._spares) < min(_SPARES, MAX_CHANNELS - self._borrowed):
                self._spares.append(self._start_opening())
            self._slots.release()

    @asynccontextmanager
    async def reserve(self, timeout: float) -> AsyncIterator[None]:
        """Hold one session, so that whatever is opened meanwhile can't be the last that the server allows."""
        async with self._within(timeout):
            channel = await self._open()
        self._drop_spares()
        try:
            yield
        finally:
            channel.close()

    async def lend(self, start: Callable[[], Awaitable[ByteStream]], timeout: float) -> ByteStream:
        """Start a stream on a session that is to spare, and only for as long as it is."""
        if time.monotonic() < self._short_until:
            raise SessionRefused(f"{self._place} has no session to spare.")
        try:
            async with self.borrow(timeout):
                self._lent = await start()
        except NotConnected:
            self.take_back()
            raise
        return self._lent

    def take_back(self) -> bool:
        """Call when a session is refused. True if that may have freed one."""
        self._short_until = time.monotonic() + _SHORTAGE
        lent, self._lent = self._lent, None
        if lent:
            lent.close()
        return lent is not None

    def count_terminal(self, change: int) -> None:
        """While a terminal is open, channels get a small window, so that a listing can't delay its echo."""
        self._terminals += change
        self._drop_spares()

    def close(self) -> None:
        self._keep_spare = False
        self._drop_spares()

    async def _acquire(self, timeout: float) -> Channel:
        async with self._within(timeout):
            await self._slots.acquire()
            try:
                return await self._open()
            except BaseException:
                self._slots.release()
                raise

    @asynccontextmanager
    async def _within(self, timeout: float) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(min(timeout, 1e9)):
                yield
        except TimeoutError:
            raise NotConnected(f"No session could be opened on {self._place} within {timeout:g}s.") from None

    async def _open(self) -> Channel:
        pause = 0.05
        while True:
            spare = self._spares.pop(0) if self._spares else None
            opening = spare or self._start_opening()
            try:
                # A cancelled open would leave its channel behind on the server.
                channel = await asyncio.shield(opening)
            except asyncio.CancelledError:
                opening.add_done_callback(_discard)
                raise
            except SessionRefused:
                self._keep_spare = False
                self.take_back()
                await asyncio.sleep(pause := min(pause * 2, 2))
                continue
            if not (spare and channel.ended):
                return channel
            channel.close()

    def _start_opening(self) -> asyncio.Task[Channel]:
        return asyncio.create_task(self._connection.open(READ_SCRIPT, small_window=self._terminals > 0))

    def _drop_spares(self) -> None:
        while self._spares:
            self._spares.pop().add_done_callback(_discard)


def _discard(opening: asyncio.Task[Channel]) -> None:
    if not opening.cancelled() and not opening.exception():
        opening.result().close()
