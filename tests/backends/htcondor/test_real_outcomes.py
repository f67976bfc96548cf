"""Whole outcomes, whoever submitted the job and whatever the schedd's history still holds."""

import time

import pytest

from qdeck_backends.testing.waiting import eventually
from qdeck_store.errors import Unreachable
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text.units import MIB
from tests.backends.wrappers import wrapped

pytestmark = pytest.mark.clusters("htcondor")

# As after a rotation: the history answers, and has nothing.
ROTATED = '[ "$1" != -userlog ] || real "$@"'


def submit_directly(pool, script, *lines):
    folder = pool.bed.workdir()
    (folder / "run").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "run").chmod(0o755)
    common = ["executable = run", "arguments = $(Process)", "should_transfer_files = YES"]
    (folder / "job.sub").write_text("\n".join([*common, *lines, ""]))
    return pool.shell(f"cd {folder} && condor_submit -terse job.sub").partition(".")[0]


async def have_left(pool, *jobs):
    async def is_gone():
        return not await pool.backend.look(jobs)

    await eventually(is_gone, 90, f"{[job.id for job in jobs]} to leave the queue")


async def test_a_cluster_has_the_processes_that_no_listing_showed(pool):
    cluster = submit_directly(pool, "[ $1 != 2 ] || sleep 600; [ $1 != 0 ]", "max_materialize = 1", "queue 4")
    await pool.backend.survey()

    async def third_runs():
        return [job for job in await pool.backend.look([Job(f"{cluster}.2", State.PENDING)]) if job.started_at]

    (seen,) = await eventually(third_runs, 90)
    array = seen._replace(id=cluster, parent_id=None, tasks={})
    assert {task.task_id: task.state for task in await pool.backend.ended_tasks([array])} == {
        "0": "failed",
        "1": "succeeded",
    }

    await pool.backend.kill([array])
    await have_left(pool, array)
    states = {
        task.task_id: task.state for task in await pool.backend.ended_tasks([array._replace(left_at=time.time())])
    }
    assert states == {"0": "failed", "1": "succeeded", "2": "cancelled", "3": "ended"}
    for since in ((await pool.outcome(seen)).ended_at, time.time() - 14 * 86400):
        assert sum(job.parent_id == cluster for job in await pool.backend.ended_since(since)) == 3


@pytest.mark.parametrize("source", ["history", "event log"])
async def test_only_the_success_exit_code_is_a_success(pool, source):
    backend = pool.backend
    if source == "event log":
        backend = await pool.connect(setup=wrapped(pool.bed, "htcondor", condor_history=ROTATED))
    lines = ["success_exit_code = 2", "max_retries = 0", "log = events", "hold = true", "queue 3"]
    cluster = submit_directly(pool, "exit $1", *lines)
    tasks = await backend.look([Job(cluster, State.HELD)])
    await backend.release(tasks)
    await have_left(pool, *tasks)
    ended = {task.exit_code: task for task in await backend.outcomes(tasks)}
    assert {code: task.state for code, task in ended.items()} == {0: "failed", 1: "failed", 2: "succeeded"}
    assert ended[0].reason == "It ended with exit code 0, but its success_exit_code is 2."


@pytest.mark.parametrize("history", ["rotated", "off"])
async def test_an_event_log_tells_what_the_history_does_not(pool, history):
    setup = wrapped(pool.bed, "htcondor", condor_history=ROTATED)
    forgetful = await pool.connect(setup=setup + "; export _CONDOR_HISTORY=" * (history == "off"))
    command = await pool.submit(["sh", "-c", "exit 3"], backend=forgetful)
    native = await pool.submit(native="executable = /bin/true\nshould_transfer_files = YES\nqueue\n", backend=forgetful)
    shared = [f"log = {pool.bed.workdir()}/all jobs.log", f"log_xml = {history == 'off'}", "hold = true"]
    clusters = [
        submit_directly(pool, "exit $1", *shared, "queue 2"),
        submit_directly(pool, "kill -SEGV $$", *shared, "queue"),
    ]
    first, second, crash = sorted(
        await forgetful.look([Job(each, State.HELD) for each in clusters]), key=lambda job: float(job.id)
    )
    await forgetful.release([first, second, crash])
    await have_left(pool, command, native, first, second, crash)

    ended = {job.id: job for job in await forgetful.outcomes([command, native, second, crash])}
    assert [
        (ended[job.id].state, ended[job.id].exit_code, ended[job.id].signal) for job in (command, native, second, crash)
    ] == [("failed", 3, None), ("succeeded", 0, None), ("failed", 1, None), ("failed", None, 11)]
    array = second._replace(id=second.parent_id, parent_id=None, tasks={}, left_at=time.time())
    assert {task.id: task.state for task in await forgetful.ended_tasks([array])} == {
        first.id: "succeeded",
        second.id: "failed",
    }
    assert await forgetful.outcomes([native, command._replace(submitted_at=time.time() + 60)]) == [ended[native.id]]
    if history == "off":
        assert [(job.id, job.exit_code) for job in await forgetful.find(command.tag, None, pool.began)] == [
            (command.id, 3)
        ]


async def test_an_event_log_gives_no_outcome_from_another_job_with_the_same_id(pool):
    forgetful = await pool.connect(setup=wrapped(pool.bed, "htcondor", condor_history=ROTATED))
    log = f"log = {pool.bed.workdir()}/shared.log"
    plain = submit_directly(pool, "sleep 2", log, "queue")
    # Its second process is made, and so logged, well after the submit.
    factory = submit_directly(pool, "[ $1 != 0 ] || sleep 8", log, "max_materialize = 1", "queue 2")
    await have_left(pool, Job(plain, State.PENDING), Job(factory, State.PENDING, tasks={}))
    ids = (plain, f"{factory}.1")

    async def recorded():
        jobs = [job for job in await pool.backend.ended_since(pool.began) if job.id in ids]
        return len(jobs) == len(ids) and [job._replace(started_at=None) for job in jobs]

    jobs = await eventually(recorded, 90)
    assert {job.id: job.state for job in await forgetful.outcomes(jobs)} == dict.fromkeys(ids, "succeeded")
    assert await forgetful.outcomes([job._replace(submitted_at=job.submitted_at - 60) for job in jobs]) == []


async def test_every_run_counts(pool):
    hungry = "python3 -c 'import time; x = b\"x\" * 200 * 2**20; time.sleep(600)' &"
    is_first = '! grep -q "^LastVacateTime" "$_CONDOR_JOB_AD"'
    cluster = submit_directly(
        pool,
        f"export PATH=/usr/bin:/bin; if {is_first}; then {hungry} wait; fi; exit 4",
        "request_memory = 1G",
        "queue",
    )
    job = await pool.until(Job(cluster, State.PENDING), "running")

    async def has_peaked():
        return ((await pool.backend.usage(job)).peak_memory or 0) > 200 * MIB

    await eventually(has_peaked, 90)
    await pool.backend.requeue([job])
    ended = await pool.outcome(job)
    assert (ended.exit_code, ended.attempts, ended.runs[0].started_at) == (4, 2, job.started_at)
    assert ended.highest_memory > 200 * MIB


async def test_jobs_work_where_condor_status_is_denied(pool):
    backend = await pool.connect(setup=wrapped(pool.bed, "htcondor", condor_status="echo 'not for users' >&2; exit 1"))
    job = await pool.submit(["true"], hold=True, backend=backend)
    assert job.id in await pool.listing(backend)
    assert (await backend.transport.run(backend.probe)).status == 0
    with pytest.raises(Unreachable, match="not for users"):
        await backend.capacity()
