"""Links that are cut, frozen or narrow."""

import asyncio
import gc
import subprocess
import sys

import psutil
import pytest

from qdeck_backends.testing.waiting import eventually
from qdeck_backends.transport.base import Command, Window
from qdeck_backends.transport.ssh.asyncssh_engine import AsyncsshConnection
from qdeck_store.errors import NeedsLogin, NotConnected, Unreachable
from tests.backends.transport.support import ENGINES, Relay, Sleeper, User, output, read_until, sh


@pytest.fixture
async def relay(client, engine):
    async with Relay(client.ports["inner"]) as relay:
        client.known_hosts.write_text("inner " + (client.site / "inner_key.pub").read_text())
        relay.configure = lambda *lines: client.configure(
            *lines, ENGINES[engine], f"Port {relay.port}", "HostKeyAlias inner"
        )
        relay.configure()
        yield relay


async def works(transport):
    try:
        return await output(transport, "echo fine") == "fine"
    except Unreachable:
        return False


async def test_a_cut_link_is_an_unknown_outcome_and_heals(connect, relay):
    transport, command, shell = connect(), Sleeper(), Sleeper()
    terminal = await transport.open_terminal(Command(shell.argv), Window("xterm", 80, 24))
    running = asyncio.create_task(transport.run(sh(f"echo half; {command.line}")))
    await eventually(command.runs)
    relay.cut()
    for interrupted in (running, terminal.wait()):
        with pytest.raises(Unreachable) as caught:
            await interrupted
        assert not isinstance(caught.value, NotConnected)
    await terminal.close()
    await eventually(lambda: command.gone() and shell.gone())
    await eventually(lambda: works(transport))
    assert relay.connections == 2


async def test_a_short_freeze_costs_no_login(connect, relay):
    transport = connect()
    await transport.account()
    relay.flowing.clear()
    for _ in range(12):
        with pytest.raises(Unreachable):
            await transport.run(Command(["true"], timeout=0.05))
    relay.flowing.set()
    assert await works(transport)
    assert relay.connections == 1


async def test_keepalives_notice_a_frozen_link(connect, relay):
    relay.configure("ServerAliveInterval 1", "ServerAliveCountMax 2")
    transport, sleeper = connect(), Sleeper()
    running = asyncio.create_task(transport.run(Command(sleeper.argv, timeout=600)))
    await eventually(sleeper.runs)
    relay.flowing.clear()
    with pytest.raises(Unreachable, match=r"cut short|ended before"):
        await running
    relay.flowing.set()
    await eventually(lambda: works(transport))


async def test_a_host_that_is_silent_or_down_needs_no_login(connect, relay):
    relay.configure("ConnectTimeout 1")
    relay.flowing.clear()
    with pytest.raises(NotConnected, match="timed out") as silent:
        await connect().account()
    await relay.__aexit__()
    relay.configure()
    with pytest.raises(NotConnected, match="refused") as down:
        await connect().account()
    assert not isinstance(silent.value, NeedsLogin) and not isinstance(down.value, NeedsLogin)


async def test_a_batch_takes_one_round_trip(connect, relay):
    transport, sleeper = connect(), Sleeper()
    await transport.account()
    await asyncio.gather(*transport._runner.channels._spares)
    relay.answering.clear()
    running = asyncio.create_task(transport.run_all([Command(["echo"]), Command(sleeper.argv)]))
    await eventually(sleeper.runs)
    running.cancel()
    relay.answering.set()


@pytest.mark.clusters("bastion")
async def test_the_window_is_small_only_while_a_terminal_is_open(client, connect, monkeypatch):
    windows, real_open = [], AsyncsshConnection.open

    def spy(link, line, *, small_window):
        windows.append(small_window)
        return real_open(link, line, small_window=small_window)

    client.configure()
    transport = connect()
    terminal = await transport.open_terminal(Command(["cat"]), Window("xterm", 80, 24))
    monkeypatch.setattr(AsyncsshConnection, "open", spy)
    assert await works(transport)
    await terminal.close()
    assert await works(transport)
    assert windows == [True] * 3 + [False] * 3


async def test_listings_are_compressed(connect, relay):
    listing = await connect().run(sh("seq -f '%g|train|RUNNING|gpu|node017|alice' 100000"))
    assert relay.bytes_received < len(listing.stdout) / 5


async def test_a_server_that_allows_one_session(client, connect, engine):
    client.configure(ENGINES[engine], user="one-session")
    transport = connect()
    assert await asyncio.gather(*(output(transport, f"echo {n}") for n in range(6))) == list("012345")
    terminal = await transport.open_terminal(Command(["cat"]), Window("xterm", 80, 24))
    stream = await transport.open_stream(Command(["cat"]))
    assert await output(transport, "echo polled") == "polled"
    for each in (terminal, stream):
        await each.write(b"typed\n")
        await read_until(each, b"typed")
    await terminal.close()
    stream.close()


async def test_a_stream_that_gives_way_makes_no_connection_and_never_has_the_last_session(client, connect, engine):
    client.configure(ENGINES[engine], user="one-session")
    transport = connect()
    for _ in range(2):
        with pytest.raises(NotConnected):
            await transport.open_stream(Command(["cat"], gives_way=True))
        assert await output(transport, "echo polled") == "polled"
    assert not transport._extra_connections


async def test_a_stream_that_gives_way_is_closed_before_another_connection_is_made(client, connect, engine):
    client.configure(ENGINES[engine])
    transport = connect()
    await output(transport, "true")
    spare = await transport.open_stream(Command(["cat"], gives_way=True))
    ended = asyncio.ensure_future(spare.read())
    streams = []
    while not ended.done():
        assert not transport._extra_connections
        streams.append(await transport.open_stream(Command(["cat"])))
    assert (await ended, await output(transport, "echo polled")) == (b"", "polled")
    for stream in streams:
        stream.close()


async def test_one_session_and_a_passphrase_need_a_second_login_for_a_shell(client, connect, engine):
    client.configure(ENGINES[engine], user="one-session", key=client.locked_key("open sesame"))
    transport = connect()
    await transport.login(User("open sesame"))
    with pytest.raises(NeedsLogin, match="another connection"):
        await transport.open_terminal(Command(["cat"]), Window("xterm", 80, 24))
    await transport.login(User("open sesame"))
    for _ in range(2):
        terminal = await transport.open_terminal(Command(["cat"]), Window("xterm", 80, 24))
        assert await output(transport, "echo polled") == "polled"
        await terminal.close()


async def test_nothing_is_left_behind(transport):
    def descriptors():
        gc.collect()
        return psutil.Process().num_fds()

    before, earlier = descriptors(), set(psutil.Process().children())
    for _ in range(10):
        await transport.run(Command(["true"]))
        with pytest.raises(Unreachable):
            await transport.run(Command(["yes"], timeout=0.02))
    await transport.close()
    await eventually(lambda: descriptors() <= before and earlier.issuperset(psutil.Process().children()))


async def test_killing_the_daemon_ends_its_connection_and_commands(client, engine):
    client.configure(ENGINES[engine])
    sleeper = Sleeper()
    code = f"""
import asyncio
from qdeck_backends.transport.base import Command
from qdeck_backends.transport.factory import ClusterConfig, make_transport
config = ClusterConfig("hpc", "slurm", host="inner", ssh_config={str(client.config)!r})
asyncio.run(make_transport(config).run(Command({sleeper.argv!r})))
"""
    with subprocess.Popen([sys.executable, "-c", code]) as daemon:
        await eventually(sleeper.runs)
        daemon.kill()
    await eventually(sleeper.gone)
    await eventually(
        lambda: not any(str(client.config) in (each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"]))
    )
