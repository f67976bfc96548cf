"""Shards, with three pretend hosts on this machine."""

import signal
import socket

import pytest

from qdeck_backends.testing.waiting import wait_until
from qdeck_store.spec import Parallel, Staging

SHARDS = {"parallel": Parallel.SHARDS, "nodes": 3}
LAST = 'touch "$ROOT/started-$QDECK_SHARD"; sleep 600 & wait'


def wait_for_all(node):
    for shard in range(3):
        node.wait_for(f"started-{shard}")


def test_each_shard_knows_its_place_and_has_free_ports(node):
    assert node.run('echo "$QDECK_SHARD $ON $QDECK_SHARDS $QDECK_HOSTS $QDECK_PORTS"', ports=9, **SHARDS) == 0
    rows = sorted(line.split() for line in node.out.splitlines())
    hosts = ["alpha", "beta", "gamma"]
    assert [row[:4] for row in rows] == [[str(index), host, "3", ",".join(hosts)] for index, host in enumerate(hosts)]
    assert len({int(port) for row in rows for port in row[4].split(",")}) == 27
    assert node.err == ""


def test_ports_in_use_are_passed_over(node):
    taken = {}
    # The runs under the two shells may overlap, so each takes other ports.
    for port in range(20000 + 30 * (node.shell == ["dash"]), 32000, 60):
        listener = socket.socket()
        try:
            listener.bind(("127.0.0.1", port))
            listener.listen()
            taken[port] = listener
        except OSError:
            listener.close()
    try:
        node.run("echo $QDECK_PORTS", ports=1000, dialect={"shard": "0", "hosts": None}, **SHARDS)
    finally:
        for listener in taken.values():
            listener.close()
    ports = set(map(int, node.out.split(",")))
    assert len(ports) == 1000 and taken and not ports & set(taken)


def test_a_failed_shard_stops_the_others_and_fails_the_job(node):
    assert node.run('[ "$QDECK_SHARD" = 1 ] && exit 7; exec sleep 600', **SHARDS) == 7
    assert "shard 1 on beta failed with status 7" in node.err


def test_a_shard_that_succeeds_leaves_the_others_running(node):
    line = '[ "$QDECK_SHARD" = 0 ] || until [ -e "$ROOT/first" ]; do sleep 0.2; done; touch "$ROOT/first"; echo done'
    assert (node.run(line, **SHARDS), node.out) == (0, "done\n" * 3)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_every_shard_copies_back_when_the_job_is_killed(node, number):
    job = node.start(f"echo $ON >result-$QDECK_SHARD; {LAST}", scratch=Staging(copy_out=("result-*",)), **SHARDS)
    wait_for_all(node)
    assert len(node.leftovers) == 3
    job.send_signal(number)
    assert job.wait(60) == -number
    wait_until(lambda: not node.leftovers)
    assert [path.read_text() for path in sorted(node.folder.glob("result-*"))] == ["alpha\n", "beta\n", "gamma\n"]


def test_each_shard_resumes_from_its_own_checkpoint(node):
    line = f'[ -e state ] && exec echo "$ON was $(cat state)"; echo $ON >state; {LAST}'
    staging = Staging(checkpoint=("state",), resubmit=1)
    job = node.start(line, scratch=staging, **SHARDS)
    wait_for_all(node)
    job.send_signal(signal.SIGUSR1)
    assert (job.wait(60), node.leftovers) == (99, [])
    assert node.run(line, scratch=staging, **SHARDS) == 0
    assert sorted(node.out.splitlines()) == ["alpha was alpha", "beta was beta", "gamma was gamma"]
