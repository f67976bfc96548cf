"""CPU time, longest stall and memory to read 100,000 YARN applications: streamed, against one `json.loads`.

Run from the repository's root: python -m benchmarks.yarn_listing
The reply is a captured application, repeated, and comes from memory.
"""

import asyncio
import json
import time
import tracemalloc
from itertools import pairwise
from pathlib import Path

from qdeck_backends.yarn.applications import read_applications
from qdeck_backends.yarn.manager import CHUNK
from qdeck_backends.yarn.replies import stream_items

COUNT = 100_000
CAPTURE = Path(__file__).parents[1] / "tests/backends/yarn/captures/applications.json"


def reply():
    app = json.loads(CAPTURE.read_bytes())["apps"]["app"][0] | {"applicationType": "SPARK"}
    return json.dumps({"apps": {"app": [app | {"id": f"application_1_{n}"} for n in range(COUNT)]}}).encode()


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


async def main():
    data = reply()
    print(f"{COUNT:,} applications, {len(data) / 1e6:.0f} MB")
    for read in (whole, streamed):
        cpu, stall = await measure(read, data)
        tracemalloc.start()
        await measure(read, data)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{read.__name__:9} {cpu:.2f} s CPU, longest stall {stall * 1000:.0f} ms, peak {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    asyncio.run(main())
