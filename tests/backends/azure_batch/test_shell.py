"""Shells on nodes leave no user behind, and trust only the node's own host key."""

import asyncssh
import pytest

from qdeck_backends.transport.base import Window
from qdeck_store.errors import Refused
from qdeck_store.spec import ShellSpec

WINDOW = Window("xterm", 101, 31)


@pytest.fixture
async def node(cloud, service):
    await cloud.operate("create", "work", nodes=1, ssh_from="127.0.0.1")
    await cloud.settled("work")
    return next(iter(service.account.pools["work"].nodes.values()))


async def test_a_shell_where_a_job_runs_has_a_user_only_while_it_is_open(cloud, node):
    job = await cloud.reaches(await cloud.submit("sleep", "600"), "running")
    shell, output = await cloud.backend.attach(job, WINDOW), b""
    (user,) = node.users.values()
    assert "expiryTime" in user
    await shell.write(b"echo $NODE $(stty size); exit 5\n")
    while data := await shell.read():
        output += data
    assert f"{job.hosts} 31 101".encode() in output
    assert await shell.wait() == 5
    assert node.users == {}


async def test_hanging_up_removes_the_user(cloud, node):
    shell = await cloud.backend.open_node_shell((await cloud.nodes("work"))[0], WINDOW)
    await shell.close()
    assert node.users == {}


async def test_another_host_key_or_none_is_refused(cloud, node):
    published = node.root / "startup/wd/qdeck-host-keys"
    published.write_bytes(asyncssh.generate_private_key("ssh-ed25519").export_public_key())
    with pytest.raises(Refused, match="doesn't have the key of node"):
        await cloud.backend.open_shell(ShellSpec(), WINDOW)
    published.unlink()
    with pytest.raises(Refused, match="start task must run"):
        await cloud.backend.open_shell(ShellSpec(), WINDOW)
    assert node.users == {}


@pytest.mark.parametrize(
    ("pool", "naming"), [({}, "ssh_from"), ({"windows": True}, "Linux"), ({"nodes": 0}, "no node")]
)
async def test_a_pool_that_has_no_shell_says_why(cloud, service, pool, naming):
    service.add_pool("work", **pool)
    await cloud.settled("work")
    with pytest.raises(Refused, match=naming):
        await cloud.backend.open_shell(ShellSpec(), WINDOW)
