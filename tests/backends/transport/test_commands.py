"""Running commands: the same on this machine, through asyncssh and through the system's ssh."""

import asyncio
import contextvars
import os
import subprocess
import sys
from contextlib import aclosing

import psutil
import pytest

from qdeck_backends.testing.waiting import eventually
from qdeck_backends.transport import reply
from qdeck_backends.transport.base import Command, CommandFailed
from qdeck_store.errors import BadReply, NotConnected, Unreachable
from tests.backends.transport.support import Sleeper, output, read_until, sh

EVERY_BYTE = bytes(range(1, 256)) + b"\n"


async def test_bytes_arrive_unchanged_and_without_noise(anywhere):
    transport = anywhere(setup="echo loading; echo warning >&2; export SITE=lab")
    word, data = os.fsdecode(EVERY_BYTE), bytes(range(256)) * 1000
    results = await transport.run_all(
        [
            Command(["printf", "%s", word]),
            Command(["printenv", "WORD", "SITE"], env={"WORD": word}),
            Command(["cat"], stdin=data),
            Command(["cat"]),
            Command(["sh", "-c", "printf out; printf err >&2; exit 7"], stdin=data, unset=["LC_"]),
            Command(["printenv", "WORD", "SITE"], unset=["SI"]),
            Command(["pwd"], cwd="/usr"),
        ]
    )
    assert results == [
        (0, EVERY_BYTE, b""),
        (0, EVERY_BYTE + b"\nlab\n", b""),
        (0, data, b""),
        (0, b"", b""),
        (7, b"out", b"err"),
        (1, b"", b""),
        (0, b"/usr\n", b""),
    ]


async def test_statuses(transport):
    commands = [Command(["no-such-program"]), sh("kill -9 $$"), Command(["echo", "ran"], cwd="/no/such/folder")]
    results = await transport.run_all(commands)
    assert [(result.status, result.stdout) for result in results] == [(127, b""), (137, b""), (126, b"")]
    assert await output(transport, "pwd") == (await transport.account()).home


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ("echo no such module >&2; false", "status 1: no such module"),
        (". /no/such/file", "/no/such/file"),
        ("exit 0", "ended the shell"),
        ("echo 'unclosed", "setup"),
    ],
)
async def test_a_failing_setup_stops_the_command(anywhere, remote, setup, message):
    transport = anywhere(setup=setup)
    with pytest.raises(NotConnected, match=message):
        await transport.run(Command(["touch", f"{remote}/ran"]))
    assert not (remote / "ran").exists()
    assert [check.name for check in await transport.checks() if not check.ok] == ["setup"]


async def test_setup_may_use_source_modules_and_shell_options(anywhere, remote):
    (remote / "init").mkdir()
    (remote / "init" / "sh").write_text('module() { export LOADED="$2"; }')
    transport = anywhere(setup='set -eux; cd "$(dirname /)"; source /dev/null; cat')
    assert await transport.run_all([Command(["false"], env={"KEY": "secret"})] * 2) == [(1, b"", b"")] * 2
    if transport.is_local:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("MODULESHOME", str(remote))
            assert await output(anywhere(setup="module load sge"), "echo $LOADED") == "sge"


async def test_a_timeout_ends_the_whole_command_and_frees_its_channel(transport):
    sleeper = Sleeper()
    stubborn = sh(f"trap '' TERM; {sleeper.line} & wait", timeout=0.3)
    await transport.account()
    for _ in range(3):
        errors = await asyncio.gather(*(transport.run(stubborn) for _ in range(4)), return_exceptions=True)
        assert all(isinstance(error, Unreachable) and "0.3s" in str(error) for error in errors)
    await eventually(sleeper.gone)
    assert await output(transport, "echo fine") == "fine"


async def test_cancelling_ends_the_command_and_variables_stay_off_command_lines(transport):
    sleeper = Sleeper()
    running = asyncio.create_task(transport.run(Command(sleeper.argv, env={"KEY": "kept-from-ps"})))
    await eventually(sleeper.runs)
    assert not [
        each for each in psutil.process_iter(["cmdline"]) if "KEY=" in str(each.info) and "from-ps" in str(each.info)
    ]
    running.cancel()
    await eventually(sleeper.gone)


async def test_what_a_command_leaves_running_stays(transport, remote):
    waiter = "(until [ -e go ]; do sleep 0.05; done; touch done) >/dev/null 2>&1 &"
    await transport.run(sh(waiter, cwd=str(remote)))
    await transport.run_all([Command(["sleep", "0.2"]), Command(["touch", f"{remote}/go"])])
    await eventually((remote / "done").exists)


async def test_many_commands_share_four_channels(transport, remote):
    count = sh("touch $$; sleep 0.05; ls | wc -l; rm $$", cwd=str(remote))
    results = await asyncio.gather(*(transport.run(count) for _ in range(40)))
    assert max(int(result.output("sh")) for result in results) <= 4


async def test_a_truncated_reply_is_never_an_answer(transport):
    with pytest.raises(BadReply, match="cut short"):
        await transport.run(sh("echo half; kill -9 $PPID"))


async def test_replies_are_limited(transport, monkeypatch):
    monkeypatch.setattr(reply, "MAX_REPLY", 1 << 20)
    with pytest.raises(BadReply, match="limit"):
        await transport.run(Command(["yes"]))
    result = await transport.run(sh("head -c 9000000 /dev/zero >&2; echo end"))
    assert (result.stdout, len(result.stderr)) == (b"end\n", reply.MAX_ERRORS)


async def test_streams(transport):
    async def whole(command):
        return b"".join([chunk async for chunk in transport.stream(command)])

    assert await whole(Command(["seq", "500000"])) == b"".join(b"%d\n" % n for n in range(1, 500001))
    assert await whole(sh("echo a; echo b >&2")) == b"a\n"
    with pytest.raises(CommandFailed, match="sh failed: b"):
        await whole(sh("echo a; echo b >&2; exit 1"))
    with pytest.raises(CommandFailed, match="status 3"):
        await whole(sh("echo a; exit 3"))
    sleeper = Sleeper()
    async with aclosing(transport.stream(sh(f"printf first; {sleeper.line}"))) as chunks:
        assert await anext(chunks) == b"first"
        await eventually(sleeper.runs)
    await eventually(sleeper.gone)


async def test_a_byte_stream_holds_nothing_back_and_gives_the_status(anywhere):
    stream = await anywhere(setup="echo loading").open_stream(sh("cat; echo over >&2; exit 3"))
    for data in (b"\x1e", bytes(range(256))):
        await stream.write(data)
        assert await read_until(stream, data) == data
    stream.end_input()
    assert (await stream.read(), await stream.wait()) == (b"", (3, b"", b"over\n"))
    stream.close()


async def test_scheduler_commands_are_counted_in_the_callers_context(anywhere):
    purpose, counted = contextvars.ContextVar("purpose"), []
    transport = anywhere(count_request=lambda: counted.append(purpose.get()))
    purpose.set("poll")
    await transport.run_all([Command(["true"]), Command(["true"], scheduler=False), Command(["true"])])
    purpose.set("user")
    assert [chunk async for chunk in transport.stream(Command(["true"]))] == []
    assert counted == ["poll", "poll", "user"]


async def test_forward(transport):
    def greet(_, writer):
        writer.write(b"hello")
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        address = await transport.forward("127.0.0.1", port)
        reader, writer = await asyncio.open_connection(*address)
        assert await reader.read() == b"hello"
        writer.close()
        assert await transport.forward("127.0.0.1", port) == address


def test_a_cluster_without_a_host_does_not_import_asyncssh():
    code = (
        "import sys; from qdeck_backends.transport.factory import *; make_transport(ClusterConfig('a', 'local'));"
        "sys.exit('asyncssh' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
