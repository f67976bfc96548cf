"""A shell on a Linux node."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from typing import Any

import asyncssh

from qdeck_backends.azure_batch.account import BatchAccount
from qdeck_backends.azure_batch.autoscale import Autoscaler
from qdeck_backends.azure_batch.holds import NodeHold
from qdeck_backends.azure_batch.node_users import check_pool, log_in
from qdeck_backends.azure_batch.nodes import PoolLister, PoolView
from qdeck_backends.transport.base import Terminal, Window, exit_status
from qdeck_store.errors import Refused, Unreachable

_NOT_HELD = b"qdeck: Autoscale may take this node once its tasks end. qdeck tries to hold it each minute.\r\n"


class NodeShell:
    def __init__(
        self, process: asyncssh.SSHClientProcess[bytes], undo: Callable[[], Awaitable[None]], notice: bytes
    ) -> None:
        self._process = process
        self._undo = undo
        self._notice = notice

    async def read(self) -> bytes:
        notice, self._notice = self._notice, b""
        if notice:
            return notice
        try:
            return await self._process.stdout.read(65536)
        except (asyncssh.Error, OSError):
            return b""

    async def write(self, data: bytes) -> None:
        if not self._process.is_closing():
            self._process.stdin.write(data)

    def resize(self, columns: int, rows: int) -> None:
        if not self._process.is_closing():
            self._process.change_terminal_size(columns, rows)

    async def wait(self) -> int:
        await self._process.wait_closed()
        await self.close()
        if (status := self._process.returncode) is None:
            raise Unreachable("The connection to the node was lost.")
        return exit_status(status)

    async def close(self) -> None:
        await self._undo()


class WaitingShell:
    """A shell that has no node yet. It keeps what is typed meanwhile, and Ctrl-C withdraws it."""

    def __init__(self, opening: Coroutine[Any, Any, NodeShell], notice: str) -> None:
        self._opening = asyncio.create_task(self._open(opening))
        self._notice = f"{notice}\r\n".encode()
        self._shell: NodeShell | None = None
        self._typed = b""
        self._size: tuple[int, int] | None = None

    async def _open(self, opening: Coroutine[Any, Any, NodeShell]) -> None:
        self._shell = await opening
        if self._size:
            self._shell.resize(*self._size)
        await self._shell.write(self._typed)

    async def read(self) -> bytes:
        notice, self._notice = self._notice, b""
        if notice:
            return notice
        await asyncio.wait([self._opening])
        return await self._shell.read() if self._shell else b""

    async def write(self, data: bytes) -> None:
        if self._shell:
            await self._shell.write(data)
        elif b"\x03" in data:
            self._withdraw()
        else:
            self._typed += data

    def resize(self, columns: int, rows: int) -> None:
        self._size = (columns, rows)
        if self._shell:
            self._shell.resize(columns, rows)

    async def wait(self) -> int:
        await asyncio.wait([self._opening])
        if self._opening.cancelled():
            return 128 + signal.SIGINT
        self._opening.result()
        assert self._shell
        return await self._shell.wait()

    async def close(self) -> None:
        self._withdraw()
        await asyncio.wait([self._opening])
        if self._shell:
            await self._shell.close()

    def _withdraw(self) -> None:
        # A second cancellation would cut short the clean-up after the first.
        if not self._opening.cancelling():
            self._opening.cancel()


class ShellOpener:
    def __init__(self, account: BatchAccount, pool_lister: PoolLister, autoscaler: Autoscaler) -> None:
        self._account, self._pool_lister, self._autoscaler = account, pool_lister, autoscaler
        # The pool and the node of each open shell.
        self._open: list[tuple[str, str]] = []

    def nodes_with_shells(self, pool_id: str) -> frozenset[str]:
        return frozenset(node for pool, node in self._open if pool == pool_id)

    async def on_any_node(self, pool: PoolView, window: Window) -> Terminal:
        if pool.is_autoscaled:
            check_pool(pool)
            notice = f"qdeck: Waiting for a slot in pool {pool.id}. A new node takes some minutes; Ctrl-C gives up."
            return WaitingShell(self._start(pool, None, window), notice)
        _, nodes = await self._pool_lister.describe(await self._account.service(), pool)
        if not (ready := [node for node in nodes if node.native_state in ("idle", "running")]):
            raise Refused(f"Pool {pool.id} has no node that is ready; resize it, or wait for one to start.")
        return await self.on_node(pool, max(ready, key=lambda node: node.slots_free or 0).name, window)

    async def on_node(self, pool: PoolView, node: str, window: Window) -> Terminal:
        check_pool(pool)
        return await self._start(pool, node, window)

    async def _start(self, pool: PoolView, node: str | None, window: Window) -> NodeShell:
        hold = NodeHold(self._account, self._pool_lister, self._autoscaler, pool)
        async with AsyncExitStack() as undo:
            undo.push_async_callback(hold.release)
            node = node or await hold.any_node()
            notice = b"" if await hold.secure(node) else _NOT_HELD
            undo.push_async_callback(_stop, asyncio.create_task(hold.keep(node)))
            self._open.append((pool.id, node))
            undo.callback(self._open.remove, (pool.id, node))
            terminal = {"term_type": window.term, "term_size": (window.columns, window.rows)}
            process = await log_in(await self._account.service(), pool, node, undo, **terminal)
            return NodeShell(process, undo.pop_all().aclose, notice)


async def _stop(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
