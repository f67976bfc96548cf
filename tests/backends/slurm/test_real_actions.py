"""Acting on jobs in a real Slurm."""

import time

import pytest

from qdeck_backends.testing.waiting import eventually
from qdeck_store.errors import Refused
from qdeck_store.ranges import each_task
from qdeck_store.spec import Resize
from qdeck_store.text.units import GIB, MIB

SHOW_SIZE = 'echo "$QDECK_SLOTS on $SLURM_JOB_NUM_NODES"'


async def test_thousands_of_tasks_are_killed_and_a_users_defaults_change_nothing(cluster):
    defaults = "export SCANCEL_STATE=RUNNING SQUEUE_PARTITION=gpu SQUEUE_FORMAT=%i SINFO_PARTITION=gpu"
    backend = await cluster.connect(setup=cluster.setup(defaults))
    tasks = await cluster.submit("true", array="0-9999", hold=True)
    doomed, spared = tasks[::2], tasks[1::2]
    assert await backend.kill(doomed) == {}
    listed = {job.id: job for job in each_task((await cluster.listing(backend)).values())}
    assert [task.id for task in tasks if task.id in listed and listed[task.id].state == "held"] == [
        t.id for t in spared
    ]
    assert len((await backend.capacity()).nodes) == 4


async def test_refusals_name_the_jobs_they_are_about(cluster):
    mine = await cluster.submit("true", hold=True)
    theirs = await cluster.submit("true", hold=True, backend=await cluster.connect(host="lab-other"))
    running = await cluster.until(await cluster.submit("sleep 600"), "running")
    assert list(await cluster.backend.hold([running, mine])) == [running.id]
    assert list(await cluster.backend.requeue([mine])) == [mine.id]
    for action in (cluster.backend.release, cluster.backend.kill):
        refusals = await action([theirs, running])
        assert list(refusals) == [theirs.id]
        assert refusals[theirs.id] in ("Access/permission denied", "Invalid user id")
    assert theirs.id not in await cluster.listing()
    assert theirs.id in await cluster.listing(await cluster.connect(users="all"))
    assert await cluster.backend.look([mine._replace(id="60000000")]) == []


async def test_a_requeued_task_starts_again_without_the_long_delay(cluster):
    (task,) = await cluster.submit("sleep 600", array="4")
    running, asked_at = await cluster.until(task, "running"), time.time()
    assert await cluster.backend.requeue([running]) == {}
    again = await cluster.until(task, "running")
    assert again.restarts == 1
    assert again.started_at > asked_at + 1, "in the same second, the node would have failed it"
    assert await cluster.backend.outcomes([again]) == []


async def test_waiting_jobs_of_each_shape_run_at_their_new_size(cluster):
    cases = [
        ({"slots": 4, "memory": "1G"}, Resize(slots=2), (2, 1, GIB)),
        ({}, Resize(slots=3, memory=700 * MIB, time=90), (3, 1, 700 * MIB)),
        ({"slots": 2, "memory": "1G"}, Resize(nodes=2), (2, 2, GIB)),
        ({"parallel": "mpi", "slots": 4, "memory": "400M"}, Resize(slots=2), (2, 1, 200 * MIB)),
        ({"parallel": "mpi", "slots": 4, "nodes": 2, "memory": "1G"}, Resize(slots=6), (6, 2, GIB)),
        ({"parallel": "mpi", "nodes": 2, "per_node": 2, "memory": "1G"}, Resize(nodes=3), (6, 3, 1536 * MIB)),
    ]
    jobs = []
    for keys, change, size in cases:
        job = await cluster.submit(SHOW_SIZE, hold=True, **keys)
        await cluster.backend.resize(job, change)
        jobs.append(job := await cluster.now(job))
        assert (job.slots, job.nodes, job.memory) == size, keys
    assert jobs[1].time_limit == 120
    with pytest.raises(Refused, match="2 slots on each node"):
        await cluster.backend.resize(jobs[-1], Resize(slots=3, nodes=3))
    await cluster.backend.release(jobs)
    for job, (keys, _, (slots, _, _)) in zip(jobs, cases, strict=True):
        lines = (await cluster.output(job)).splitlines()
        assert len(lines) == (slots if "parallel" in keys else 1)
        assert lines[0].startswith(f"{slots} on ")


async def test_only_an_arrays_waiting_tasks_are_resized(cluster):
    first, *rest = await cluster.submit("sleep 600", array="1-3", throttle=1)
    await cluster.until(first, "running")
    await cluster.backend.resize(first._replace(id=first.parent_id), Resize(slots=2))
    assert [(await cluster.now(task)).slots for task in (first, *rest)] == [1, 2, 2]


async def test_a_running_job_gives_up_idle_nodes_and_time_only(cluster):
    idle = await cluster.until(await cluster.submit("sleep 600", nodes=3, time="20m"), "running")
    busy = await cluster.submit(["sleep", "600"], parallel="mpi", nodes=2)
    await cluster.backend.resize(idle, Resize(nodes=2, time=600))
    after = await cluster.now(idle)
    assert (after.state, after.nodes, after.time_limit) == ("running", 2, 600)
    for change, words in ((Resize(nodes=3), "add nodes"), (Resize(time=900), "denied"), (Resize(slots=9), "slots")):
        with pytest.raises(Refused, match=words):
            await cluster.backend.resize(idle, change)
    await eventually(lambda: f"{busy.id}.0" in cluster.shell(f"squeue -h -s -j {busy.id}"))
    with pytest.raises(Refused, match="processes on 2 nodes"):
        await cluster.backend.resize(busy, Resize(nodes=1))
    await cluster.backend.kill([idle])
    outcome = await cluster.outcome(after)
    assert (outcome.state, outcome.started_at) == ("cancelled", idle.started_at)


async def test_a_job_that_starts_as_soon_as_it_is_small_enough_has_been_resized(cluster):
    job = cluster.sbatch("--partition=gpu", "--nodes=3", script="sleep 600")
    await_start = f"until squeue -h -j {job.id} -t R | grep -q .; do sleep 0.2; done"
    slow = cluster.wrapped("scontrol", f'case "$*" in *MinMemory*) {await_start} ;; esac; exec $real "$@"')
    await (await cluster.connect(setup=slow)).resize(job, Resize(slots=2, nodes=2))
    assert (await cluster.now(job)).nodes == 2
