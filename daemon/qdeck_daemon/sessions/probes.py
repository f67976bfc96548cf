"""One shell on each node of a job, which says what the job uses whenever it is asked. All who watch share it."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from qdeck_backends.interface import DialsNodes, JobMarks, ReachesEveryNode, StreamsToJobs
from qdeck_backends.jobscript import quote_all
from qdeck_backends.jobscript.library import library, settings
from qdeck_backends.jobscript.samples import Reading, parse_reading, use_between
from qdeck_backends.transport.base import ByteStream
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_daemon.polling.doubts import with_hosts
from qdeck_daemon.sessions.tunnel import Way
from qdeck_store.activity import Activity
from qdeck_store.errors import QdeckError, Refused, Unreachable
from qdeck_store.profile import Ability
from qdeck_store.records import Job
from qdeck_store.text.safe import decode
from qdeck_store.text.units import plural

# In seconds. A scheduler may take a while to start something on a node.
_START, _ANSWER, _LINGER = 90, 20, 15
# CPU use is the difference between two readings, which are at least and at most this far apart.
_SHORTEST_SPAN, _LONGEST_SPAN = 1.0, 10
# Each takes a session on the login host.
_MOST_STREAMS = 6
_MARK = "qdeck-probe "


class _Shells:
    """The shells behind one stream."""

    def __init__(self, stream: ByteStream, count: int) -> None:
        self.stream, self._count = stream, count
        self._rest = b""

    async def read(self, seconds: float) -> dict[str, Reading]:
        """By node. Raises Unreachable unless all answer, since a late answer would pass for the next."""
        await self.stream.write(b'qdeck_probe "$@"\n')
        lines: dict[str, list[str]] = defaultdict(list)
        readings: dict[str, Reading] = {}
        try:
            async with asyncio.timeout(seconds):
                while len(readings) < self._count:
                    for line in await self._next_lines():
                        node, _, text = line.partition(_MARK)[2].partition(" ")
                        if not text.startswith("end "):
                            lines[node].append(text)
                        elif (uptime := text.removeprefix("end ")).replace(".", "", 1).isdecimal():
                            readings[node] = parse_reading(float(uptime), lines[node])
                        else:
                            raise Refused(f"{node} doesn't run Linux, so its processes can't be read.")
        except TimeoutError:
            raise Unreachable(f"A node did not answer within {seconds:g} seconds.") from None
        return readings

    async def _next_lines(self) -> list[str]:
        if not (more := await self.stream.read()):
            raise Unreachable(f"The shell on the job's node ended: {(await self.stream.wait()).complaint}")
        *lines, self._rest = (self._rest + more).split(b"\n")
        return [decode(line).rstrip("\r") for line in lines]


class _Probe:
    def __init__(self, link: ClusterLink, job: Job) -> None:
        self._link, self._job = link, job
        self._shells: list[_Shells] = []
        self._notes: list[str] = []
        self._readings: dict[str, Reading] = {}
        self._read_at = 0.0
        self._latest: Activity | None = None
        self._turn = asyncio.Lock()
        self._closing: asyncio.TimerHandle | None = None

    @property
    def is_idle(self) -> bool:
        return not (self._shells or self._turn.locked())

    async def sample(self) -> Activity:
        async with self._turn:
            if self._latest and time.monotonic() - self._read_at < _SHORTEST_SPAN:
                return self._latest
            if self._closing:
                self._closing.cancel()
            try:
                self._latest = await self._measure()
            except BaseException:
                self.close()
                raise
            self._closing = asyncio.get_running_loop().call_later(_LINGER, self.close)
            return self._latest

    async def _measure(self) -> Activity:
        if not self._shells:
            await self._open()
        elif time.monotonic() - self._read_at > _LONGEST_SPAN:
            await self._read()
        await asyncio.sleep(self._read_at + _SHORTEST_SPAN - time.monotonic())
        before = self._readings
        await self._read()
        nodes = [use_between(node, before[node], each) for node, each in self._readings.items() if node in before]
        if not any(node.processes for node in nodes):
            raise Refused(f"No process of {self._job.ref} is on its node; it may just have started or ended.")
        notes = list(self._notes)
        if self._job.gpus and not any(node.gpus for node in nodes):
            notes.append("Its GPUs are not shown, because neither nvidia-smi nor rocm-smi names any as the job's.")
        return Activity(time.time(), sorted(nodes, key=lambda each: each.node), notes)

    async def _read(self) -> None:
        answers = await asyncio.gather(*(each.read(_ANSWER) for each in self._shells))
        self._readings = {node: reading for answer in answers for node, reading in answer.items()}
        self._read_at = time.monotonic()

    async def _open(self) -> None:
        link, job = self._link, await with_hosts(self._link, self._job)
        backend: StreamsToJobs | DialsNodes = await link.require(Ability.STREAM, StreamsToJobs | DialsNodes)
        script, each_has = _script(await backend.marks_of(job), job), 1
        if isinstance(backend, DialsNodes):
            places: list[list[Way]] = [[partial(backend.dial_node, job)]]
        else:
            reaches_all = isinstance(backend, ReachesEveryNode)
            found = (
                await backend.ways_to_nodes(job)
                if isinstance(backend, ReachesEveryNode)
                else [await backend.ways_into_job(job)]
            )
            places = [[partial(link.transport.open_stream, way) for way in ways] for ways in found]
            each_has = (job.nodes or 1) if reaches_all and len(found) == 1 else 1
        self._readings, self._notes = {}, []
        entries = (self._enter(ways, script, each_has) for ways in places[:_MOST_STREAMS])
        failures = [failure for failure in await asyncio.gather(*entries) if failure]
        if not self._shells:
            raise Refused(f"Nothing could be started on the node: {failures[0]}")
        if missing := max(job.nodes or 1, len(places)) - len(self._readings):
            self._notes = [
                f"{plural(missing, 'node')} of the job can't be reached, and so is not counted.",
                *failures[:1],
            ]
        self._read_at = time.monotonic()

    async def _enter(self, ways: Sequence[Way], script: bytes, count: int) -> str | None:
        """By the first way that arrives. Gives the reason if none does."""
        complaints = []
        for way in ways:
            shells = None
            try:
                shells = _Shells(await way(), count)
                self._shells.append(shells)
                await shells.stream.write(script)
                first = await shells.read(_START)
                self._readings |= first
                return None
            except QdeckError as error:
                complaints.append(str(error))
                if shells:
                    self._shells.remove(shells)
                    shells.stream.close()
        return " ".join(complaints)

    def close(self) -> None:
        for each in self._shells:
            with suppress(QdeckError):
                each.stream.end_input()
            each.stream.close()
        self._shells, self._latest = [], None


def _script(marks: JobMarks, job: Job) -> bytes:
    lines = [
        settings(gpu_count=job.gpus or 0, pid_variable=marks.pid_variable, shared=" ".join(marks.shared)),
        f"set -- {quote_all([f'{name}={value}' for name, value in marks.variables.items()])}",
        library("sample"),
        library("probe", __package__),
    ]
    return "\n".join(["{", *lines, "}", ""]).encode()


class Probes:
    def __init__(self) -> None:
        # By the link, and by the job's uid and start.
        self._probes: dict[tuple[ClusterLink, int, float | None], _Probe] = {}

    async def sample(self, link: ClusterLink, job: Job) -> Activity:
        """Of a running job or task."""
        self._probes = {key: each for key, each in self._probes.items() if not each.is_idle}
        return await self._probes.setdefault((link, job.uid, job.started_at), _Probe(link, job)).sample()

    def close(self) -> None:
        for probe in self._probes.values():
            probe.close()
