"""Programs on real PTYs."""

import asyncio
import os

import pytest

from qdeck_backends.testing.waiting import eventually
from qdeck_backends.transport.base import Command, Window
from qdeck_store.errors import NotConnected
from tests.backends.transport.support import Sleeper, output, read_until, sh

WINDOW = Window("xterm-256color", 100, 30)


async def finish(terminal):
    seen = b""
    while more := await terminal.read():
        seen += more
    status = await terminal.wait()
    await terminal.close()
    return seen, status


async def test_a_program_gets_its_size_setup_and_bytes_and_gives_its_status(anywhere):
    transport = anywhere(setup="echo loading; export SITE=lab")
    word = os.fsdecode(b"\x03\x04'!\\\xff") + "x" * 9000
    command = Command(["sh", "-c", 'stty size; printf "%s " $TERM $SITE "$KEY" "$0"; exit 255', word], env={"KEY": "k"})
    expected = b"30 100\r\nxterm-256color lab k %s " % os.fsencode(word)
    assert await finish(await transport.open_terminal(command, WINDOW)) == (expected, 255)


async def test_typing_resizing_and_interrupting(transport):
    sleeper = Sleeper()
    lines = f'read a; echo "got $a"; until [ "$(stty size)" = "40 120" ]; do sleep 0.05; done; exec {sleeper.line}'
    terminal = await transport.open_terminal(sh(lines), WINDOW)
    await terminal.write(b"~.typed\r")
    assert await read_until(terminal, b"got ~.typed\r\n") == b"~.typed\r\ngot ~.typed\r\n"
    terminal.resize(120, 40)
    await eventually(sleeper.runs)
    await terminal.write(b"\x03")
    assert (await finish(terminal))[1] == 130


async def test_closing_hangs_up(transport):
    sleeper = Sleeper()
    terminal = await transport.open_terminal(Command(sleeper.argv), WINDOW)
    ending = asyncio.create_task(finish(terminal))
    await eventually(sleeper.runs)
    await terminal.close()
    await eventually(sleeper.gone)
    assert (await ending)[1] != 0


async def test_terminals_take_no_command_channel(transport):
    terminals = [await transport.open_terminal(Command(["cat"]), WINDOW) for _ in range(4)]
    assert await output(transport, "seq 200000 | tail -n 100000 | wc -l") == "100000"
    for terminal in terminals:
        await terminal.write(b"\x04")
        assert (await finish(terminal))[1] == 0


async def test_a_failing_setup_is_explained(anywhere):
    with pytest.raises(NotConnected, match="`setup` failed with status 1: no licence"):
        await anywhere(setup="echo no licence; false").open_terminal(Command(["cat"]), WINDOW)
