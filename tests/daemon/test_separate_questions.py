"""Jobs, nodes, accounting and scratch each succeed, fail and go stale on their own."""

import asyncio
from dataclasses import replace

import pytest

from qdeck_daemon.polling import poller
from qdeck_store.errors import Unreachable
from qdeck_store.profile import Ability
from qdeck_store.records import Job, Pool
from qdeck_store.states import State
from tests.daemon.scripted import ScriptedBackend


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(poller, "_WAIT_LIMIT", 0.01)


@pytest.mark.parametrize("fault", [Unreachable("Access denied."), KeyError("Access denied.")])
async def test_nodes_that_cannot_be_listed_hide_no_job(rig, fault):
    rig.scheduler.pools = [Pool("main", "up")]
    await rig.poll()
    rig.scheduler.faults["capacity"] = fault
    rig.scheduler.put(Job("1", State.RUNNING))
    assert await rig.poll() is None
    cluster = rig.reader.cluster("hpc")
    assert (rig.states(), cluster.health, len(rig.reader.pools())) == ([("1", "running")], "ok", 1)
    assert "Access denied." in cluster.capacity_error
    rig.scheduler.faults.clear()
    await rig.poll()
    assert rig.reader.cluster("hpc").error is None


async def test_jobs_that_cannot_be_listed_hide_no_node(rig):
    rig.scheduler.faults["list"] = Unreachable("Access denied.")
    for name in ("main", "gpu"):
        rig.scheduler.pools = [Pool(name, "up")]
        assert await rig.poll() == "Access denied."
        cluster = rig.reader.cluster("hpc")
        assert (cluster.health, cluster.capacity_error, rig.reader.pools()[0].name) == ("stale", None, name)


@pytest.mark.parametrize("slow", ["capacity", "outcomes", "ended_since"])
async def test_a_slow_question_delays_no_listing_and_is_not_asked_twice(rig, impatient, slow):
    scheduler = rig.scheduler
    scheduler.put(Job("1", State.RUNNING))
    await rig.poll()
    scheduler.finish("1", State.FAILED)
    scheduler.calls.clear()
    gate = scheduler.gates[slow] = asyncio.Event()
    for number in range(2, 6):
        scheduler.put(Job(str(number), State.PENDING))
        assert await rig.worker.poller.refresh(search=True) is None
        await scheduler.asked(slow, 1)
        assert rig.job(number).state == "pending"
    assert scheduler.calls[slow] == 1
    gate.set()
    await rig.settle()
    assert (rig.job(1).state, scheduler.calls["outcomes"]) == ("failed", 1)


async def test_a_slow_outcome_does_not_end_a_job_that_was_requeued_meanwhile(rig, impatient):
    rig.scheduler.put(Job("1", State.RUNNING))
    await rig.poll()
    rig.scheduler.finish("1", State.FAILED)
    gate = rig.scheduler.gates["outcomes"] = asyncio.Event()
    await rig.worker.poller.refresh()
    await rig.scheduler.asked("outcomes", 1)
    rig.scheduler.put(Job("1", State.PENDING, restarts=1))
    await rig.worker.poller.refresh()
    gate.set()
    await rig.settle()
    assert rig.states() == [("1", "pending")]


async def test_scratch_that_cannot_be_measured_is_stale_alone(rig, monkeypatch):
    async def measure_scratch(self, running, nodes):
        return await self.scheduler.answer("scratch", [])

    monkeypatch.setattr(ScriptedBackend, "measure_scratch", measure_scratch, raising=False)
    monkeypatch.setattr(ScriptedBackend, "profile", replace(ScriptedBackend.profile, abilities=(Ability.SCRATCH,)))
    rig.scheduler.faults["scratch"] = Unreachable("df timed out.")
    await rig.worker.scratch.measure()
    cluster = rig.reader.cluster("hpc")
    assert (cluster.health, cluster.capacity_error) == ("ok", None)
    assert "df timed out." in cluster.scratch_error
    rig.scheduler.faults.clear()
    await rig.worker.scratch.measure()
    assert rig.reader.cluster("hpc").scratch_error is None


async def test_a_person_gets_one_early_poll_however_often_they_ask(rig, pass_time):
    await rig.restart('[clusters.hpc]\nscheduler = "slurm"\npoll = "1h"\nidle_poll = "100h"\n')
    rig.scheduler.calls.clear()
    await rig.worker.poller.freshen(capacity=False)
    assert rig.scheduler.calls["list"] == 0
    pass_time(3601)
    for _ in range(5):
        await rig.worker.poller.freshen(capacity=True)
    assert (rig.scheduler.calls["list"], rig.scheduler.calls["capacity"]) == (1, 1)
