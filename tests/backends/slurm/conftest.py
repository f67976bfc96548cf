"""The backend on each release of the real Slurm, without a daemon."""

import secrets
import shlex
import time
from contextlib import asynccontextmanager

import pytest

from qdeck_backends.interface import Context
from qdeck_backends.slurm import SlurmBackend
from qdeck_backends.testing.waiting import eventually
from qdeck_backends.transport.factory import make_transport
from qdeck_store.config.loading import parse_cluster
from qdeck_store.jobfile.building import build_spec
from qdeck_store.ranges import each_task
from qdeck_store.records import Job
from qdeck_store.states import State
from tests.support import transfers

# CI runs the first, and `make test-versions` the others.
RELEASES = ("slurm", "slurm20", "slurm24", "slurm26")


class Cluster:
    def __init__(self, bed, service, folder):
        self.bed, self.service, self.folder = bed, service, folder
        self.began = time.time()
        self.backends, self.job_ids = [], []

    async def connect(self, **settings):
        config = parse_cluster("hpc", self.bed.cluster(self.service, **settings), self.folder)
        backend = SlurmBackend(Context(config, make_transport(config), self.folder))
        self.backends.append(backend)
        await backend.survey()
        return backend

    @property
    def backend(self):
        return self.backends[0]

    def setup(self, lines):
        """The cluster's `setup`, with more lines."""
        return f"{self.bed.cluster(self.service).get('setup', '')}\n{lines}"

    async def plan(self, command=None, backend=None, environ=None, **keys):
        if "native" in keys:
            (self.folder / "job.sbatch").write_text(keys["native"])
            keys["native"] = "job.sbatch"
        spec = build_spec({"command": command, **keys}, self.folder, environ or {})
        return await (backend or self.backend).plan(transfers.with_inputs(spec), f"qdeck-{secrets.token_hex(6)}")

    async def submit(self, command=None, backend=None, **keys):
        """The job; for an array, its tasks."""
        backend = backend or self.backend
        plan = await self.plan(command, backend, **keys)
        jobs = await backend.send(plan, await transfers.stage(backend, plan))
        self.job_ids.append(jobs[0].parent_id or jobs[0].id)
        return sorted(each_task(jobs), key=lambda job: int(job.task_id)) if jobs[0].parent_id else jobs[0]

    async def now(self, job):
        (found,) = await self.backend.look([job])
        return found

    async def until(self, job, *states):
        async def reached():
            return next((each for each in await self.backend.look([job]) if each.state in states), None)

        return await eventually(reached, 90, f"job {job.id} to be {states}")

    async def outcome(self, job):
        (found,) = await eventually(lambda: self.backend.outcomes([job]), 90, f"the outcome of job {job.id}")
        return found

    async def log(self, job, stream="stdout"):
        chunk = await self.backend.read_log(await self.backend.locate_log(job, stream), 0, 65536)
        return chunk.data.decode()

    async def output(self, job):
        job = await self.until(job, "succeeded", "failed")
        assert job.state == "succeeded", await self.log(job, "stderr")
        return await self.log(job)

    async def listing(self, backend=None):
        backend = backend or self.backend
        records = [record async for batch in backend.list_records() for record in batch]
        return {job.id: job for record in records for job in backend.parse_record(record)}

    def sbatch(self, *options, script):
        """A job that is submitted by other means."""
        words = shlex.join(["sbatch", "--parsable", "--output=/dev/null", *options, "--wrap", script])
        self.job_ids.append(self.shell(words))
        return Job(self.job_ids[-1], State.PENDING)

    def wrapped(self, program, lines):
        """A `setup` that puts a site's wrapper before a program. In its lines, `$real` is the program."""
        wrapper = self.bed.workdir() / program
        wrapper.write_text(f"#!/bin/sh\nreal={self.shell(f'command -v {program}')}\n{lines}\n")
        wrapper.chmod(0o755)
        return self.setup(f"PATH={wrapper.parent}:$PATH")

    def shell(self, script, **options):
        return self.bed.ssh(self.service, script, **options).stdout.strip()


@asynccontextmanager
async def connected(bed, service, folder):
    instance = Cluster(bed, service, folder)
    await instance.connect()
    yield instance
    if instance.job_ids:
        bed.admin(instance.service, f"scancel {' '.join(instance.job_ids)}", check=False)
    for backend in instance.backends:
        await backend.close()
        await backend.transport.close()


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.clusters(name)) for name in RELEASES])
async def cluster(request, bed, tmp_path):
    async with connected(bed, request.param, tmp_path) as instance:
        yield instance
