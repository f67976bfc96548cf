"""Relaying a shell between a client's terminal and the cluster's connection."""

import asyncio
import re
import signal
from contextlib import suppress

from qdeck_backends.interface import FollowsShells, OpensShells
from qdeck_backends.transport.base import Terminal, Window
from qdeck_daemon.actions import shells
from qdeck_daemon.actions.shell_job import ShellJob
from qdeck_daemon.fleet import Worker
from qdeck_daemon.rpc import messages, wire
from qdeck_daemon.rpc.server.caller import Caller
from qdeck_daemon.rpc.server.services import Handlers, Services
from qdeck_store.errors import QdeckError, Refused
from qdeck_store.spec import ShellSpec

_OUTPUT_KEPT = 4096
_CTRL_C = b"\x03"
_INTERRUPTED = 128 + signal.SIGINT
_KILLING_SIGNALS = {128 + each: each.name for each in (signal.SIGHUP, signal.SIGKILL, signal.SIGTERM)}
_ESCAPES = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[()].|.)")
_PROMPT = re.compile(rb"(?:[$#>]|\D%|\xe2\x9d\xaf) *\Z")
# Seconds after which a shell that has its slots counts as started, though no prompt was recognised.
_PROMPT_WAIT = 3
# And how much longer it gets if it has printed nothing at all.
_SILENCE_WAIT = 30
# Seconds that a waiting program gets to end by itself after Ctrl-C.
_INTERRUPT_WAIT = 3

handles = Handlers()


class ShellRelay:
    def __init__(self, caller: Caller, terminal: Terminal, job: ShellJob | None = None) -> None:
        self._caller, self._terminal, self._job = caller, terminal, job
        self._printed, self._prompted, self._given_up = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.has_started = False
        # The end of what it printed.
        self.output = b""

    @property
    def was_given_up(self) -> bool:
        return self._given_up.is_set() and not self.has_started

    async def run(self) -> int:
        """Gives the shell's exit status, and closes it."""
        tasks: list[asyncio.Task[int] | asyncio.Task[None]] = []
        try:
            await self._caller.send(wire.Update(output=b""))
            showing, starting = asyncio.create_task(self._show()), asyncio.create_task(self._start())
            tasks = [showing, starting, asyncio.create_task(self._type())]
            await asyncio.wait([showing, starting], return_when=asyncio.FIRST_COMPLETED)
            if not showing.done():
                starting.result()
            return await showing if showing.done() or self.has_started else _INTERRUPTED
        finally:
            for task in tasks:
                task.cancel()
            await self._terminal.close()

    async def say(self, note: str) -> None:
        await self._caller.send(wire.Update(note=note))

    async def _show(self) -> int:
        while data := await self._terminal.read():
            self.output = (self.output + data)[-_OUTPUT_KEPT:]
            await self._caller.send(wire.Update(output=data))
            self._printed.set()
            if not self.has_started and _PROMPT.search(_ESCAPES.sub(b"", self.output)):
                self._prompted.set()
        return await self._terminal.wait()

    async def _start(self) -> None:
        """Returns when the shell has started, or the user has given up on it."""
        waits = [asyncio.create_task(each) for each in (self._prompted.wait(), self._slots(), self._giving_up())]
        try:
            done, _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in waits:
                task.cancel()
        if any(task.result() for task in done):
            self.has_started = True
            await self._caller.send(wire.Update(takes_input=True))

    async def _slots(self) -> bool:
        if self._job:
            await self._job.wait_for_slots(self.say)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._printed.wait(), _SILENCE_WAIT)
        await asyncio.sleep(_PROMPT_WAIT)
        return True

    async def _giving_up(self) -> bool:
        await self._given_up.wait()
        await asyncio.sleep(_INTERRUPT_WAIT)
        return False

    async def _type(self) -> None:
        while True:
            message = await self._caller.inbox.get()
            # The shell may have just ended, which the output side reports.
            with suppress(QdeckError, OSError):
                if message.typed:
                    if _CTRL_C in message.typed:
                        self._given_up.set()
                    await self._terminal.write(message.typed)
                elif message.window:
                    self._terminal.resize(*message.window)


@handles(messages.Shell)
async def shell(services: Services, caller: Caller, request: messages.Shell) -> int:
    worker = services.fleet.worker(request.cluster)
    link, size, where = worker.link, Window(request.term, request.columns, request.rows), request.where
    services.open_shells += 1
    try:
        if isinstance(where, ShellSpec):
            return await _new_shell(worker, caller, await shells.as_sent(link, where), size)
        if isinstance(where, int):
            job = services.fleet.job(where)[1]
            relay = ShellRelay(caller, await shells.open_in_job(link, job, size))
            if (status := await relay.run()) and (ending := await shells.how_job_ended(link, job)):
                await relay.say(ending)
        else:
            if where and all(node.name != where for node in link.reader.nodes(link.name)):
                # It may have joined since the nodes were last listed.
                await worker.poller.freshen(capacity=True)
            terminal = await (shells.open_on_node(link, where, size) if where else shells.open_login(link, size))
            relay = ShellRelay(caller, terminal)
            status = await relay.run()
        return await _noting_signal(relay, status)
    finally:
        services.open_shells -= 1


async def _new_shell(worker: Worker, caller: Caller, spec: ShellSpec, size: Window) -> int:
    link, backend = worker.link, worker.link.backend
    job = ShellJob(link, backend, spec) if isinstance(backend, FollowsShells) else None
    relay = ShellRelay(caller, await shells.open_new(link, spec, size), job)
    try:
        status = await relay.run()
    except BaseException:
        if job and not relay.has_started:
            with suppress(QdeckError):
                await job.withdraw()
        raise
    if relay.was_given_up:
        if job:
            await job.withdraw()
        await relay.say("Gave up on the shell.")
        return _INTERRUPTED
    if not relay.has_started and isinstance(backend, OpensShells) and backend.lacked_capacity(status, relay.output):
        raise await shells.explain_no_room(worker, spec)
    if job:
        try:
            why = await job.why_it_ended(status, relay.output)
        except QdeckError as error:
            why = None
            await relay.say(f"Whether the shell was killed could not be checked: {error}")
        if why:
            raise Refused(why)
    if status == 0 and not relay.has_started:
        raise Refused("The shell ended before it took any input. It may have been killed.")
    return await _noting_signal(relay, status)


async def _noting_signal(relay: ShellRelay, status: int) -> int:
    if name := _KILLING_SIGNALS.get(status):
        await relay.say(f"The shell, or its last command, was killed by {name}.")
    return status
