"""Which jobs start when."""

import pytest

from qdeck_backends.testing.waiting import eventually
from qdeck_store.errors import Refused, UsageError
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec, Resize
from qdeck_store.states import State

RUNNING, PENDING = State.RUNNING, State.PENDING


async def test_jobs_start_in_order_as_slots_come_free_without_being_polled(machine):
    jobs = [await machine.submit(machine.GATE), await machine.submit("true", slots=2)]
    jobs.append(await machine.submit("echo done >last"))
    assert [(job.state, job.reason) for job in await machine.listing()] == [
        (RUNNING, None),
        (PENDING, "Waiting for free slots."),
        (PENDING, "Waiting behind job 2."),
    ]
    (node,), (pool,), _ = await machine.backend.capacity()
    assert (node.slots_used, node.slots_free, pool.slots_total) == (1, 1, 2)
    wakes = machine.wakes
    machine.open_gate()
    await machine.file("last")
    assert machine.wakes > wakes
    assert [(await machine.outcome(job)).state for job in jobs] == [State.SUCCEEDED] * 3
    assert await machine.listing() == []


async def test_an_impossible_job_blocks_nobody_and_runs_once_resized(machine):
    large = await machine.submit("echo $QDECK_SLOTS", slots=3)
    explanation = await machine.backend.explain(large)
    assert explanation.impossible and "only 2" in explanation.summary
    small = await machine.submit(machine.GATE)
    assert small.state is RUNNING
    with pytest.raises(Refused, match="waiting"):
        await machine.backend.resize(small, Resize(slots=2))
    await machine.backend.resize(large, Resize(slots=2, time=600))
    machine.open_gate()
    assert (await machine.outcome(large)).time_limit == 600
    assert await machine.log(large) == "2\n"


async def test_memory_is_reserved_too(machine):
    most = machine.backend.queue.memory * 2 // 3
    await machine.submit(machine.GATE, memory=most)
    assert (await machine.submit("true", memory=most)).reason == "Waiting for free memory."


async def test_an_array_keeps_to_its_throttle_and_lets_others_by(machine):
    array = await machine.submit(f"{machine.GATE}; echo $QDECK_TASK_ID $QDECK_JOB_ID", array="0-4:2", throttle=1)
    other = await machine.submit(machine.GATE)
    assert await machine.states(array, other) == [RUNNING, PENDING, PENDING, RUNNING]
    assert "throttle" in (await machine.backend.explain(array)).summary
    assert await machine.backend.kill([Job("1_2", PENDING)]) == {}
    machine.open_gate()
    await machine.outcome(array)
    assert await machine.states(array) == [State.SUCCEEDED, State.CANCELLED, State.SUCCEEDED]
    assert await machine.log(await machine.now(Job("1_4", PENDING))) == "4 1_4\n"


async def test_a_large_array_is_listed_whole(machine):
    await machine.submit("true", array="1-5000", hold=True)
    assert [job.task_id for job in await machine.listing()] == [str(task) for task in range(1, 5001)]


async def test_hold_and_release(machine):
    job = await machine.submit(machine.GATE, hold=True)
    assert "held" in (await machine.backend.explain(job)).summary
    assert await machine.backend.release([job]) == {}
    assert await machine.states(job) == [RUNNING]
    assert "waiting" in (await machine.backend.hold([job]))[job.id]


async def test_a_job_runs_after_success_and_is_cancelled_after_failure(machine):
    good, bad = await machine.submit(machine.GATE), await machine.submit(f"{machine.GATE}; false")
    follower = await machine.submit("true", after=(good.id,))
    doomed = await machine.submit("true", after=(good.id, bad.id))
    chained = await machine.submit("true", after=(doomed.id,))
    assert follower.reason == "Waiting for job 1 to succeed."
    machine.open_gate()
    assert (await machine.outcome(follower)).started_at >= (await machine.outcome(good)).ended_at
    assert (await machine.outcome(chained)).state is State.CANCELLED
    assert "job 2, which did not succeed" in (await machine.outcome(doomed)).reason


async def test_requeue_runs_the_job_again_under_its_id(machine):
    job = await machine.submit(f"echo run | tee -a runs; {machine.GATE}")
    await machine.file("runs")
    assert await machine.backend.requeue([job]) == {}
    await eventually(lambda: (machine.folder / "runs").read_text() == "run\nrun\n")
    machine.open_gate()
    assert ((await machine.outcome(job)).restarts, await machine.log(job)) == (1, "run\nrun\n")


@pytest.mark.parametrize("keys", [{"nodes": 2}, {"queue": "long"}, {"after": ("99",)}, {"upload": ("absent",)}])
async def test_what_cannot_work_is_refused_by_name(machine, keys):
    with pytest.raises(UsageError, match=f"^{next(iter(keys))}: "):
        await machine.submit("true", **keys)


async def test_a_schedulers_script_does_not_run_without_its_directives(machine):
    with pytest.raises(UsageError, match=r"^native: .*#SBATCH"):
        await machine.backend.plan(JobSpec(native="#!/bin/sh\n#SBATCH --array=1-9\ntrue\n"), "tag")
