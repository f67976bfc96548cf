"""An interactive shell as a job of the local queue."""

import asyncio
import os
import time
from contextlib import suppress

from qdeck_backends.local.run import Run
from qdeck_backends.transport.base import Terminal


class ShellJob:
    """A terminal that is its own shepherd: it holds the pipe, hangs up when asked and writes the result."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._control: int | None = run.create()
        # The event loop holds a task only weakly.
        self._hanging_up: asyncio.Task[None] | None = None

    def adopt(self, terminal: Terminal) -> None:
        assert self._control is not None
        self._terminal = terminal
        asyncio.get_running_loop().add_reader(self._control, self._on_kill, self._control)

    def finish(self, **result: object) -> None:
        if self._control is not None:
            asyncio.get_running_loop().remove_reader(self._control)
            with suppress(OSError):
                self._run.write("result", {"ended_at": time.time(), "exit_code": None, "signal": None} | result)
            os.close(self._control)
            self._control = None

    async def read(self) -> bytes:
        return await self._terminal.read()

    async def write(self, data: bytes) -> None:
        await self._terminal.write(data)

    def resize(self, columns: int, rows: int) -> None:
        self._terminal.resize(columns, rows)

    async def wait(self) -> int:
        status = await self._terminal.wait()
        self.finish(exit_code=status)
        return status

    async def close(self) -> None:
        if self._control is not None:
            self._run.mark("killed")
        try:
            await self._terminal.close()
        finally:
            self.finish()

    def _on_kill(self, control: int) -> None:
        asyncio.get_running_loop().remove_reader(control)
        self._hanging_up = asyncio.create_task(self.close())
