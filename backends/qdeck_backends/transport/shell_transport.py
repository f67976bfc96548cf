"""The transport: sh scripts over whichever connection the connector makes."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from itertools import groupby
from typing import TypeVar

from qdeck_backends.transport import lasting, reply
from qdeck_backends.transport.base import (
    Account,
    Ask,
    ByteStream,
    Command,
    CommandFailed,
    OnErrors,
    Result,
    Terminal,
    Window,
)
from qdeck_backends.transport.clock import Clock
from qdeck_backends.transport.connection import Connector, HostConnection, SessionRefused
from qdeck_backends.transport.runner import ScriptRunner, program_of
from qdeck_store.answers import Check, Prompt
from qdeck_store.config.loading import ClusterConfig
from qdeck_store.errors import NeedsLogin, NotConnected, QdeckError

# The other channels stay free for polls and actions.
_MAX_TRANSFERS = 2
# Set while `check_connection` runs, whose own commands must not wait for it.
_is_checking = ContextVar("is_checking", default=False)
# A session that was just closed still counts on the server for a moment.
_PAUSES_AFTER_REFUSAL = (0.2, 0.6)

T = TypeVar("T")


class ShellTransport:
    def __init__(self, config: ClusterConfig, connector: Connector, count_request: Callable[[], None]) -> None:
        self.clock = Clock()
        self.check_connection: Callable[[], Awaitable[None]] | None = None
        self._config = config
        self._connector = connector
        self._count_request = count_request
        self._runner: ScriptRunner | None = None
        self._attempt: asyncio.Task[ScriptRunner] | None = None
        self._asking = False
        self._transfers = asyncio.Semaphore(_MAX_TRANSFERS)
        # For terminals and streams, where the server allows too few sessions on one connection.
        self._extra_connections: list[HostConnection] = []
        self._extra_needs_answers = False

    @property
    def is_local(self) -> bool:
        return not self._config.host

    @property
    def needed_answers(self) -> bool:
        return bool(self._runner and self._runner.needed_answers)

    def reconfigure(self, config: ClusterConfig) -> None:
        self._config = config
        self._connector.reconfigure(config)
        if self._runner:
            self._runner.config = config

    async def login(self, ask: Ask) -> None:
        while self._attempt and not self._attempt.done():
            await asyncio.wait([self._attempt])
        self._asking = True
        self._attempt = asyncio.create_task(self._connect(ask))
        try:
            await _outcome(self._attempt)
        finally:
            self._attempt.cancel()
        if self._extra_needs_answers:
            self._extra_connections.append(await self._connector.connect(ask, separate=True))
            self._extra_needs_answers = False

    async def account(self) -> Account:
        return await (await self._connected()).account()

    async def run(self, command: Command) -> Result:
        return (await self.run_all([command]))[0]

    async def run_all(self, commands: Sequence[Command]) -> list[Result]:
        results: list[Result] = []
        for _, group in groupby(commands, key=lambda command: command.base_env):
            batch = list(group)
            runner = await self._checked()
            script = await runner.script(batch[0])
            self._count(batch)
            results += await runner.run_all(script, batch)
        return results

    async def stream(self, command: Command) -> AsyncGenerator[bytes, None]:
        runner = await self._checked()
        script = await runner.script(command)
        self._count([command])
        async with runner.exchange(script, script.batch([command]), command) as answer:
            while chunk := await answer.read(reply.MAX_STREAM):
                yield chunk
        runner.note_status(answer.status)
        if answer.status:
            raise CommandFailed(program_of(command), Result(answer.status, b"", answer.stderr))

    async def open_terminal(self, command: Command, window: Window) -> Terminal:
        runner = await self._checked()
        self._count([command])
        return await self._start_lasting(
            runner, lambda connection: lasting.start_terminal(runner, connection, command, window)
        )

    async def open_stream(self, command: Command, on_errors: OnErrors | None = None) -> ByteStream:
        if command.gives_way and not self.is_local:
            return await self._open_spare_stream(command, on_errors)
        runner = await self._checked()
        self._count([command])
        return await self._start_lasting(
            runner, lambda connection: lasting.start_stream(runner, connection, command, on_errors)
        )

    async def send(self, command: Command, chunks: AsyncIterable[bytes]) -> Result:
        async with self._transfers:
            runner = await self._checked()
            script = await runner.script(command)
            async with runner.exchange(script, script.fed(command), command) as answer:
                async for chunk in chunks:
                    if answer.channel.ended:
                        break
                    answer.expect("a transfer", runner.timeout_of(command))
                    await answer.send(chunk)
                answer.channel.end_input()
                while await answer.read(reply.MAX_REPLY):
                    pass
        return Result(answer.status, b"", answer.stderr)

    async def receive(self, command: Command, write: Callable[[bytes], Awaitable[None]]) -> Result:
        async with self._transfers:
            runner = await self._checked()
            script = await runner.script(command)
            async with runner.exchange(script, script.batch([command]), command) as answer:
                while chunk := await answer.read(math.inf):
                    answer.expect("a transfer", runner.timeout_of(command))
                    await write(chunk)
        return Result(answer.status, b"", answer.stderr)

    async def forward(self, host: str, port: int) -> tuple[str, int]:
        runner = await self._connected()
        if (host, port) not in runner.forwards:
            runner.forwards[host, port] = await runner.connection.forward(host, port)
        return runner.forwards[host, port]

    async def checks(self) -> list[Check]:
        try:
            runner = await self._connected()
            account = await runner.account()
        except QdeckError as error:
            needs_login = isinstance(error, NeedsLogin)
            remedy = f"Run `qdeck login {self._config.name}`." if needs_login else None
            if self._config.host and not needs_login:
                remedy = f"See whether `ssh {self._config.host}` works."
            return [Check("connection", False, str(error), remedy), *self._connector.checks()]
        found = [Check("connection", True, f"{account.user}@{account.hostname}, {runner.connection.description}")]
        if runner.login_problem:
            remedy = "Make the shell's start-up files finish without a terminal, or set PATH in the cluster's `setup`."
            found.append(Check("login shell", False, runner.login_problem, remedy))
        else:
            found.append(Check("login shell", True, f"commands get the environment of `{runner.login_command}`"))
        if self._config.setup:
            try:
                await self.run(Command(["/bin/sh", "-c", ":"], scheduler=False))
                found.append(Check("setup", True, "runs without error"))
            except QdeckError as error:
                found.append(Check("setup", False, str(error), "Correct `setup` in the config; sh runs it."))
        return [*found, *self._connector.checks()]

    async def close(self) -> None:
        if self._attempt and self._attempt.cancel():
            await asyncio.wait([self._attempt])
        await self._disconnect()
        while self._extra_connections:
            await self._extra_connections.pop().close()

    async def _open_spare_stream(self, command: Command, on_errors: OnErrors | None) -> ByteStream:
        runner = self._runner
        if not (runner and runner.is_checked and await runner.connection.is_alive()):
            raise NotConnected(f"There is no connection to {self._config.host}.")
        return await runner.channels.lend(
            lambda: lasting.start_stream(runner, runner.connection, command, on_errors), self._config.timeout
        )

    async def _start_lasting(self, runner: ScriptRunner, start: Callable[[HostConnection], Awaitable[T]]) -> T:
        """Start what holds a session for long, on another connection if commands would be left with none."""
        if self.is_local:
            return await start(runner.connection)
        # Learning the account may need the only session.
        await runner.account()
        with suppress(SessionRefused):
            async with runner.channels.reserve(self._config.timeout):
                return await _despite_refusals(start, runner.connection)
        if runner.channels.take_back():
            return await self._start_lasting(runner, start)
        for extra in list(self._extra_connections):
            if await extra.is_alive():
                with suppress(SessionRefused):
                    return await _despite_refusals(start, extra)
            elif extra in self._extra_connections:
                self._extra_connections.remove(extra)
                await extra.close()
        extra = await self._connect_extra(runner)
        try:
            started = await start(extra)
        except BaseException:
            await extra.close()
            raise
        self._extra_connections.append(extra)
        return started

    async def _connect_extra(self, runner: ScriptRunner) -> HostConnection:
        if not runner.needed_answers:
            with suppress(NeedsLogin):
                return await self._connector.connect(None, separate=True)
        self._extra_needs_answers = True
        raise NeedsLogin(
            f"{self._config.host} allows no session on this connection beyond the one that polling needs. "
            f"Run `qdeck login {self._config.name}` to open another connection, and then try again."
        )

    def _count(self, commands: Sequence[Command]) -> None:
        for command in commands:
            if command.scheduler:
                self._count_request()

    async def _checked(self) -> ScriptRunner:
        runner = await self._connected()
        if runner.is_checked or _is_checking.get():
            return runner
        async with runner.checking:
            if self.check_connection and not runner.is_checked:
                token = _is_checking.set(True)
                try:
                    await self.check_connection()
                except NotConnected:
                    raise
                except QdeckError as error:
                    # The caller's own command has not been sent.
                    raise NotConnected(str(error)) from error
                finally:
                    _is_checking.reset(token)
            runner.is_checked = True
        return runner

    async def _connected(self) -> ScriptRunner:
        """Callers that come together share one attempt, and its failure."""
        if (runner := self._runner) and await runner.connection.is_alive():
            return runner
        if not self._attempt or self._attempt.done():
            self._asking = False
            self._attempt = asyncio.create_task(self._connect(None))
        elif self._asking and not self.is_local:
            raise NeedsLogin(f"The login to {self._config.host} is not finished yet.")
        return await _outcome(self._attempt)

    async def _connect(self, ask: Ask | None) -> ScriptRunner:
        if not (self._runner and await self._runner.connection.is_alive()):
            await self._disconnect()
            self._extra_needs_answers = False
            prompts: list[Prompt] = []

            async def ask_and_note(prompt: Prompt) -> str:
                assert ask
                prompts.append(prompt)
                return await ask(prompt)

            self._runner = ScriptRunner(await self._connector.connect(ask_and_note if ask else None), self._config)
            self._runner.needed_answers = any(not prompt.confirm and not prompt.notice for prompt in prompts)
        return self._runner

    async def _disconnect(self) -> None:
        runner, self._runner = self._runner, None
        if runner:
            await runner.close()


async def _despite_refusals(start: Callable[[HostConnection], Awaitable[T]], connection: HostConnection) -> T:
    for pause in _PAUSES_AFTER_REFUSAL:
        with suppress(SessionRefused):
            return await start(connection)
        await asyncio.sleep(pause)
    return await start(connection)


async def _outcome(attempt: asyncio.Task[ScriptRunner]) -> ScriptRunner:
    """Wait for an attempt, without passing cancellation in either direction."""
    attempt.add_done_callback(lambda done: done.cancelled() or done.exception())
    await asyncio.wait([attempt])
    if attempt.cancelled():
        raise NotConnected("The connection was closed while it was being made.")
    return attempt.result()
