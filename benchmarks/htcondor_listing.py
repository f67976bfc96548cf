"""CPU time and longest stall to read 10,000 and 100,000 HTCondor jobs: a first poll, and one with 1% changed.

Run from the repository's root: python -m benchmarks.htcondor_listing
The reply is a captured job, repeated under other ids, and comes from memory.
"""

import asyncio
import time
from itertools import pairwise
from pathlib import Path

from qdeck_backends.htcondor import HTCondorBackend
from qdeck_backends.interface import Context
from qdeck_backends.transport.link import CHUNK
from qdeck_daemon.tracking.listing import Listing, read_listing
from qdeck_store.config import ClusterConfig

CAPTURE = Path(__file__).parents[1] / "tests/backends/htcondor/captures/condor_q.txt"


class Replay:
    def __init__(self, count, changed_every=None):
        rest = CAPTURE.read_bytes().splitlines(keepends=True)[0].partition(b"\t")[2]
        moved = rest.replace(b"@ht", b"@other")
        self.reply = b"".join(
            b"%d\t%s" % (n, moved if changed_every and n % changed_every == 0 else rest) for n in range(1, count + 1)
        )
        self.marks = []

    async def stream(self, command):
        for start in range(0, len(self.reply), CHUNK):
            self.marks.append(time.process_time())
            yield self.reply[start : start + CHUNK]


async def poll(replay, last):
    backend = HTCondorBackend(Context(ClusterConfig("stats", "htcondor"), replay, Path()))
    listing = await read_listing(backend, last)
    marks = [*replay.marks, time.process_time()]
    return listing, marks[-1] - marks[0], max(after - before for before, after in pairwise(marks))


async def main():
    costs = []
    for count in (10_000, 100_000):
        replay = Replay(count)
        first, cpu, stall = await poll(replay, Listing())
        assert len(first.changed) == count
        first.changed = []
        second, again, _ = await poll(Replay(count, 100), first)
        assert len(second.changed) == count // 100
        costs.append(cpu)
        print(
            f"{count:7,} jobs, {len(replay.reply) / 1e6:4.1f} MB: first poll {cpu:.2f} s CPU, longest stall"
            f" {stall * 1000:.0f} ms; with 1% changed {again / cpu:.2f} x that"
        )
    print(f"Ten times the jobs cost {costs[1] / costs[0]:.1f} x the CPU.")


if __name__ == "__main__":
    asyncio.run(main())
