"""`qdeck forward` beside `ssh -L`, to a server in a job on the test bed's real Slurm."""

import asyncio
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain
from statistics import median

from benchmarks import report
from benchmarks.bed import real_slurm
from benchmarks.home import Home
from benchmarks.project import config_through, port_of
from benchmarks.slow_link import Link
from qdeck_backends.testing.suite.on_nodes import is_listening
from qdeck_backends.testing.waiting import wait_until

# It answers each line with as many bytes as the line asks for, which don't compress.
SERVER = """
import os, socket, socketserver
NOISE = os.urandom(1 << 20)
class Source(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    def handle(self):
        for line in self.rfile:
            for sent in range(0, int(line), len(NOISE)):
                self.wfile.write(NOISE[: int(line) - sent])
socketserver.ThreadingTCPServer.request_queue_size = 100
server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Source)
open("port", "w").write(str(server.server_address[1]))
server.serve_forever()
"""
# Each link's name, its bytes a second (None for no limit), its round trip, and the bytes that are sent over it.
LINKS = (("1 MB/s, 150 ms", 1e6, 0.150, 2_000_000), ("12.5 MB/s, 10 ms", 12.5e6, 0.010, 30_000_000))
LOOPBACK_BYTES = 100_000_000


def run():
    with real_slurm("The forward") as bed:
        if bed:
            heads = ("Measure", "qdeck", "ssh -L", "Compared", "Target", "")
            report.table("A forwarded port", heads, asyncio.run(_measure(bed)))


async def _measure(bed):
    async with Link(port_of(bed)) as link:
        with Home() as home, ExitStack() as stack:
            config = config_through(bed, link, home.root / "ssh_config")
            home.configure(hpc=bed.cluster("slurm", ssh_config=str(config), poll="30s"))
            ours, theirs = await asyncio.to_thread(_open_both, home, config, stack)
            rows = []
            for name, link.bytes_a_second, link.round_trip, size in LINKS:
                link.is_slow = True
                rows += await asyncio.to_thread(_compare, name, ours, theirs, size, True)
                link.is_slow = False
            rows += await asyncio.to_thread(_compare, "no limit", ours, theirs, LOOPBACK_BYTES, False)
            link.is_slow = True
            rows.append(await asyncio.to_thread(_poll_beside_connections, home, ours))
            link.is_slow = False
            await asyncio.to_thread(home.kill_submitted)
    return rows


def _open_both(home, config, stack):
    """The bed's nodes share the login host's loopback, so ssh needs no second hop."""
    ref = home.submit("hpc", "--", "python3", "-c", SERVER)
    home.wait_for(ref, "running")
    port = wait_until(lambda: home.run("exec", ref, "--", "cat port", status=None).stdout)
    ours = home.json("forward", ref, port)[0]["local_port"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        theirs = free.getsockname()[1]
    ssh = subprocess.Popen(["ssh", "-F", config, "-N", "-L", f"127.0.0.1:{theirs}:127.0.0.1:{port}", "lab"])
    stack.callback(ssh.terminate)
    wait_until(lambda: is_listening(theirs))
    return ours, theirs


def _fetch(port, size, times):
    """The seconds that each of several requests takes, on one connection."""
    seconds = []
    with socket.create_connection(("127.0.0.1", port)) as connection, connection.makefile("rb") as answer:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for wanted in (1, *[size] * times):
            started_at = time.perf_counter()
            connection.sendall(b"%d\n" % wanted)
            assert len(answer.read(wanted)) == wanted
            seconds.append(time.perf_counter() - started_at)
    return seconds[1:]


def _compare(name, ours, theirs, size, has_target):
    rate, their_rate = (size / median(_fetch(port, size, 3)) / 1e6 for port in (ours, theirs))
    # In turns, so that a busy moment of the machine falls on both.
    turns = [[_fetch(port, 100, 5) for port in (ours, theirs)] for _ in range(6)]
    trip, their_trip = (1000 * median(chain(*side)) for side in zip(*turns, strict=True))
    verdict = ("at least 0.5", _met(rate >= their_rate / 2)) if has_target else ("", "")
    added = trip - their_trip
    return [
        (f"Throughput; {name}", f"{rate:.3g} MB/s", f"{their_rate:.3g} MB/s", f"{rate / their_rate:.2f}", *verdict),
        (
            f"Round trip; {name}",
            f"{trip:.1f} ms",
            f"{their_trip:.1f} ms",
            f"{added:+.1f} ms",
            "+5 ms",
            _met(added <= 5),
        ),
    ]


def _met(is_met):
    return "met" if is_met else "MISSED"


def _poll_beside_connections(home, port):
    def poll():
        started_at = time.perf_counter()
        home.poll()
        return time.perf_counter() - started_at

    alone = median(poll() for _ in range(3))
    with ThreadPoolExecutor(20) as pool:
        downloads = [pool.submit(_fetch, port, 1_000_000, 4) for _ in range(20)]
        time.sleep(1)
        beside = median(poll() for _ in range(3))
        assert not any(each.done() for each in downloads)
    return (f"A poll beside 20 downloads; {LINKS[-1][0]}", report.seconds(beside), "", f"{beside / alone:.1f}", "", "")
