"""Polls through OpenSSH's server, over a link on loopback that is made slow."""

import asyncio
import getpass
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from statistics import median

from benchmarks import report
from benchmarks.home import Home
from benchmarks.slurm.cluster import Cluster
from qdeck_backends.testing.waiting import wait_until
from tests.backends.transport.support import Relay

ROUND_TRIP, BYTES_A_SECOND = 0.150, 1e6
SIZES = (1_000, 100_000)
_SSHD = shutil.which("sshd", path=f"{os.defpath}:/usr/sbin")


class Link(Relay):
    is_slow = False
    round_trip, bytes_a_second = ROUND_TRIP, BYTES_A_SECOND
    # In both directions.
    bytes_carried = 0

    async def _take(self, source, queue):
        free_at = 0
        with suppress(OSError):
            while data := await source.read(16384):
                self.bytes_carried += len(data)
                free_at = max(free_at, time.monotonic()) + self.is_slow * len(data) / self.bytes_a_second
                queue.put_nowait((free_at + self.is_slow * self.round_trip / 2, data))
        queue.put_nowait((0, b""))


def run():
    if not _SSHD:
        print("\nThe slow link is skipped: it needs OpenSSH's sshd.")
        return
    rows = []
    for size in SIZES:
        with Cluster(size, size // 20) as cluster, Home() as home, _sshd(home.root) as port:
            rows += asyncio.run(_measure(cluster, home, port))
    title = f"A poll over a link with a round trip of {report.seconds(ROUND_TRIP)} and {BYTES_A_SECOND / 1e6:g} MB/s"
    report.table(title, ("", "Fast link", "Slow link", "Reply", "On the wire", "Round trips"), rows)


async def _measure(cluster, home, port):
    async with Link(port) as link:
        (config := home.root / "ssh_config").write_text(
            f"Host far\n HostName 127.0.0.1\n Port {link.port}\n User {getpass.getuser()}\n IdentitiesOnly yes\n"
            f" IdentityFile {home.root}/client\n UserKnownHostsFile {home.root}/known_hosts\n HostKeyAlias far\n"
        )
        home.configure(hpc=cluster.table | {"host": "far", "ssh_config": str(config), "poll": "1h"})
        await asyncio.to_thread(home.start)
        fast = await _polls(cluster, home, link)
        link.is_slow = True
        slow = await _polls(cluster, home, link)
    rows = []
    for kind, (seconds, sent, reply) in slow.items():
        # Sending overlaps with the work at both ends, so round trips can be told only from a short reply.
        sending = sent / BYTES_A_SECOND
        trips = f"{(seconds - fast[kind][0] - sending) / ROUND_TRIP:.1f}" if sending < ROUND_TRIP else ""
        times, sizes = map(report.seconds, (fast[kind][0], seconds)), map(report.size, (reply / 1e6, sent / 1e6))
        rows.append((f"{cluster.queue.size:,} {kind}", *times, *sizes, trips))
    return rows


async def _polls(cluster, home, link):
    """For polls without and with the nodes: the median seconds, bytes on the wire and bytes in the replies."""
    found = {"jobs": [], "jobs, with nodes": []}
    for kind in list(found) * (3 if cluster.queue.size == SIZES[0] else 1):
        # Polls are far apart in use, which gives the next channel time to open.
        await asyncio.sleep(4 * ROUND_TRIP)
        asked, sent, started_at = len(cluster.requests), link.bytes_received, time.perf_counter()
        await asyncio.to_thread(home.poll, only="jobs" if kind == "jobs" else "nodes")
        seconds, requests = time.perf_counter() - started_at, cluster.requests[asked:]
        found[kind].append((seconds, link.bytes_received - sent, sum(map(cluster.reply_size, requests))))
    return {kind: [median(column) for column in zip(*polls, strict=True)] for kind, polls in found.items()}


@contextmanager
def _sshd(folder):
    """A server of this user's own, on loopback, which takes one new key."""
    for key in ("host", "client"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    (folder / "known_hosts").write_text(f"far {(folder / 'host.pub').read_text()}")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/client.pub\n"
        "PidFile none\nStrictModes no\nAuthenticationMethods publickey\n"
    )
    with subprocess.Popen([_SSHD, "-D", "-E", folder / "sshd.log", "-f", folder / "sshd_config"]) as server:
        try:
            wait_until(lambda: (folder / "sshd.log").exists() and "listening" in (folder / "sshd.log").read_text())
            yield port
        finally:
            server.terminate()
