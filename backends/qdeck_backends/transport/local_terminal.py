"""A child process on a PTY of this machine."""

import asyncio
import contextlib
import fcntl
import os
import signal
import termios
from collections.abc import Sequence

from qdeck_backends.transport.base import Window, exit_status
from qdeck_backends.transport.process import signal_group
from qdeck_store.errors import NotConnected

_HANG_UP_GRACE = 5
# The time for last output to arrive, when something that the program left behind still holds the terminal.
_LAST_OUTPUT = 0.2


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    # A daemon may ignore these, and that would be inherited.
    for each in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP):
        signal.signal(each, signal.SIG_DFL)


class LocalTerminal:
    def __init__(self, child: asyncio.subprocess.Process, master: int) -> None:
        self._child = child
        self._master: int | None = master
        self._loop = asyncio.get_running_loop()
        self._readable, self._writable = asyncio.Event(), asyncio.Event()
        self._writing = asyncio.Lock()
        self._exit = asyncio.create_task(child.wait())
        self._exit.add_done_callback(lambda _: self._readable.set())

    @classmethod
    async def start(cls, argv: Sequence[str], window: Window, cwd: str | None = None) -> "LocalTerminal":
        master, slave = os.openpty()
        try:
            termios.tcsetwinsize(master, (window.rows, window.columns))
            os.set_blocking(master, False)
            env = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")}
            child = await asyncio.create_subprocess_exec(
                *argv,
                stdin=slave,
                stdout=slave,
                stderr=slave,
                cwd=cwd,
                env=env | {"TERM": window.term},
                start_new_session=True,
                preexec_fn=_take_terminal,
            )
        except BaseException as error:
            os.close(master)
            if isinstance(error, OSError):
                raise NotConnected(f"Can't run {argv[0]}: {error.strerror}.") from None
            raise
        finally:
            os.close(slave)
        return cls(child, master)

    async def read(self) -> bytes:
        while self._master is not None:
            try:
                return os.read(self._master, 65536)
            except BlockingIOError:
                self._readable.clear()
                self._loop.add_reader(self._master, self._readable.set)
            except OSError:
                break
            try:
                async with asyncio.timeout(_LAST_OUTPUT if self._exit.done() else None):
                    await self._readable.wait()
            except TimeoutError:
                break
            finally:
                if self._master is not None:
                    self._loop.remove_reader(self._master)
        return b""

    async def write(self, data: bytes) -> None:
        async with self._writing:
            while data and self._master is not None and not self._exit.done():
                try:
                    data = data[os.write(self._master, data) :]
                except BlockingIOError:
                    await self._until_writable(self._master)
                except OSError:
                    return

    def resize(self, columns: int, rows: int) -> None:
        if self._master is not None:
            termios.tcsetwinsize(self._master, (rows, columns))

    async def wait(self) -> int:
        return exit_status(await asyncio.shield(self._exit))

    async def close(self) -> None:
        master, self._master = self._master, None
        if master is None:
            return
        self._loop.remove_reader(master)
        self._loop.remove_writer(master)
        os.close(master)
        self._readable.set()
        self._writable.set()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.wait(), _HANG_UP_GRACE)
        if not self._exit.done():
            signal_group(self._child.pid, signal.SIGKILL)

    async def _until_writable(self, master: int) -> None:
        self._writable.clear()
        self._loop.add_writer(master, self._writable.set)
        try:
            await self._writable.wait()
        finally:
            if self._master is not None:
                self._loop.remove_writer(master)
