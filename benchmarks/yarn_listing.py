"""CPU time, longest stall and memory to read 100,000 YARN applications: streamed, against one `json.loads`.

The reply is a captured application, repeated, and comes from memory.
"""

import asyncio
import json
import time
import tracemalloc
from itertools import pairwise

from benchmarks import report
from benchmarks.schedulers import yarn_applications
from qdeck_backends.yarn.applications import read_applications
from qdeck_backends.yarn.manager import CHUNK
from qdeck_backends.yarn.replies import stream_items

COUNT = 100_000


async def streamed(data):
    async def chunks():
        for start in range(0, len(data), CHUNK):
            yield data[start : start + CHUNK]

    async for batch in stream_items(chunks(), "apps", "app"):
        yield read_applications(batch)


async def whole(data):
    yield read_applications(json.loads(data)["apps"]["app"])


async def measure(read, data):
    marks, count = [time.process_time()], 0
    async for batch in read(data):
        count += len(set(map(hash, batch)))
        marks.append(time.process_time())
    assert count == COUNT
    return marks[-1] - marks[0], max(after - before for before, after in pairwise(marks))


def run():
    data, rows = yarn_applications(COUNT), []
    for label, read in (("One json.loads", whole), ("qdeck, streamed", streamed)):
        times = asyncio.run(measure(read, data))
        tracemalloc.start()
        asyncio.run(measure(read, data))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        rows.append((label, *map(report.seconds, times), report.size(peak / 1e6)))
    title = f"Reading {COUNT:,} YARN applications, {report.size(len(data) / 1e6)} of JSON"
    report.table(title, ("", "CPU time", "Longest stall", "Peak memory"), rows)
