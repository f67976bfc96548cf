"""A stream of bytes to /bin/sh on a Linux node."""

import asyncio
from contextlib import AsyncExitStack, suppress

import asyncssh

from qdeck_backends.azure_batch.node_users import check_pool, log_in
from qdeck_backends.azure_batch.nodes import PoolView
from qdeck_backends.azure_batch.service import Service
from qdeck_backends.transport.base import Result, exit_status
from qdeck_backends.transport.ssh.asyncssh_engine import AsyncsshChannel
from qdeck_store.errors import Unreachable

# The event loop holds a task only weakly.
_closing: set[asyncio.Task[None]] = set()


class NodeStream(AsyncsshChannel):
    def __init__(self, process: asyncssh.SSHClientProcess[bytes], undo: AsyncExitStack) -> None:
        super().__init__(process)
        self._undo = undo

    async def wait(self) -> Result:
        with suppress(asyncssh.Error, OSError):
            errors = await self._process.stderr.read()
            await self._process.wait_closed()
            if (status := self._process.returncode) is not None:
                return Result(exit_status(status), b"", errors)
        raise Unreachable("The connection to the node was lost.")

    def close(self) -> None:
        task = asyncio.create_task(self._undo.aclose())
        _closing.add(task)
        task.add_done_callback(_closing.discard)


async def open_stream(service: Service, pool: PoolView, node: str) -> NodeStream:
    """As root, since the task's processes are another user's. The task keeps autoscale from taking the node."""
    check_pool(pool)
    async with AsyncExitStack() as undo:
        process = await log_in(service, pool, node, undo, command="sudo -n /bin/sh")
        return NodeStream(process, undo.pop_all())
