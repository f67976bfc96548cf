"""Retries, split sweeps and packs, on a scripted scheduler that fails, refuses and loses replies on cue."""

import random
import sqlite3
import time
from dataclasses import replace

import pytest

from qdeck_daemon.actions import control, splitting
from qdeck_daemon.actions.owed import OwedSubmits
from qdeck_daemon.actions.restart import restart_all
from qdeck_daemon.actions.submit import submit
from qdeck_daemon.polling import submissions
from qdeck_store.actions import ACTIONS
from qdeck_store.db.parts import earlier_attempts, heads_with_owed
from qdeck_store.db.writing import jobs as stored_jobs
from qdeck_store.db.writing.writer import Writer
from qdeck_store.errors import Refused, Unreachable
from qdeck_store.jobfile.task_ranges import parse_tasks
from qdeck_store.limits import Limit, Per, Resource, Standing
from qdeck_store.profile import Ability
from qdeck_store.records import Job, Pool
from qdeck_store.spec import JobSpec, Restart, Sweep
from qdeck_store.states import State
from qdeck_store.text.units import GIB
from tests.daemon.scripted import ScriptedBackend

OUT_OF_MEMORY = {"cause": "out-of-memory", "signal": 9}
OUT_OF_TIME = {"cause": "time-limit"}
EXIT_1 = {"cause": "exit-code", "exit_code": 1}


class WithArrays(ScriptedBackend):
    """Its arrays have at most 4 tasks, and a user may have `most_queued` tasks in the queue."""

    profile = replace(
        ScriptedBackend.profile,
        abilities=(*ScriptedBackend.profile.abilities, Ability.LIMITS),
        submit_keys=("array", "memory", "time", "hold", "throttle", "pass_env", "whole_array"),
        max_array_size=4,
    )
    most_queued = 1000

    async def standing(self):
        return Standing(
            limits=(Limit(scope="qos", resource=Resource.QUEUED_JOBS, limit=self.most_queued, per=Per.USER),)
        )

    async def send(self, plan, receipt):
        spec, scheduler = plan.spec, self.scheduler
        if len(scheduler.queue) + (len(spec.task_ids) or 1) > self.most_queued or max(spec.task_ids, default=0) > 4:
            raise Refused("The job violates a limit.")
        state = State.HELD if spec.hold else State.PENDING
        job = Job(str(next(scheduler.ids)), state, memory=spec.memory, time_limit=spec.time, queue="main", tag=plan.tag)
        made = [job._replace(id=f"{job.id}_{n}", parent_id=job.id, task_id=str(n)) for n in spec.task_ids] or [job]
        scheduler.put(*made)
        scheduler.sent.append((job.id, spec))
        return await scheduler.answer("send", made)


@pytest.fixture
def backend_class():
    return WithArrays


@pytest.fixture(autouse=True)
def _no_pauses(rig, monkeypatch):
    rig.scheduler.sent = []
    monkeypatch.setattr(submissions, "_PROMPT_SEARCHES", ())


def sweep(size, **keys):
    numbers = tuple(range(1, size + 1))
    rows = Sweep(("n",), tuple((f"v{number}",) for number in numbers), numbers)
    return {"sweep": rows, "array": f"1-{size}", **keys}


async def start(rig, **keys):
    (job,), _ = await submit(rig.worker, JobSpec(command=("work",), **keys), lambda _: None)
    await turn(rig)
    return job


async def turn(rig):
    """A poll, and then whatever the daemon owes."""
    await rig.poll()
    for head in heads_with_owed(rig.reader):
        await OwedSubmits(rig.fleet).send_now(head)


async def end(rig, job_id, facts=None):
    times = {"started_at": time.time(), "ended_at": time.time()}
    rig.scheduler.finish(job_id, State.FAILED if facts else State.SUCCEEDED, **times, **facts or {})
    await turn(rig)


async def restart(rig, *job_ids, **how):
    results = await restart_all(rig.fleet, list(map(rig.job, job_ids)), Restart(**how), {}, lambda _: None)
    return results[-1]


async def act(rig, verb, job_id):
    job = rig.job(job_id)
    return (await control.act(rig.worker, ACTIONS[verb], [job], lambda _: None))[job.uid]


def shown(rig, job_id="100"):
    return {int(task.task_label): (task.id, task.state) for task in rig.reader.tasks(rig.job(job_id).uid)}


def rows_sent(rig):
    return [number for _, spec in rig.scheduler.sent for rows in spec.rows_by_task().values() for number in rows]


async def test_the_first_array_shows_each_task_s_latest_attempt(rig):
    await start(rig, array="1-3")
    for task, facts in (("100_1", None), ("100_2", OUT_OF_MEMORY), ("100_3", EXIT_1)):
        await end(rig, task, facts)
    assert (await restart(rig, "100", cause="out-of-memory")).ref == "hpc:101"
    assert shown(rig) == {1: ("100_1", "succeeded"), 2: ("101_2", "pending"), 3: ("100_3", "failed")}
    await end(rig, "101_2")
    assert (rig.job("100").state, rig.job("101").tasks) == ("failed", {"succeeded": 1})
    assert (await restart(rig, "100", failed_only=True)).ref == "hpc:102"
    assert (await restart(rig, "100", failed_only=True)).notes[0].startswith("hpc:100 has already been restarted")
    await rig.restart()
    await end(rig, "102_3")
    assert (rig.job("100").state, rig.job("100").tasks) == ("succeeded", {"succeeded": 3})
    assert (rig.job("100_3").id, rig.job("100_3").attempts, rig.job("100_3").parent_ref) == ("102_3", 2, "hpc:100")
    assert [job.state for job in earlier_attempts(rig.reader, rig.job("100_3"))] == ["failed"]


async def test_a_scheduler_that_still_lists_an_earlier_attempt_does_not_bring_it_back(rig):
    await start(rig, array="1-2")
    await end(rig, "100_1")
    await end(rig, "100_2", EXIT_1)
    await restart(rig, "100", failed_only=True)
    rig.scheduler.put(rig.scheduler.accounting["100_2"]._replace(reason="changed"))
    await end(rig, "101_2")
    assert (rig.job("100").tasks, rig.on_board()) == ({"succeeded": 2}, ["100", "101"])


async def test_named_tasks_and_a_filter_pick_what_runs_again_in_one_array(rig):
    await start(rig, **sweep(4))
    for number in range(1, 5):
        await end(rig, f"100_{number}", EXIT_1)
    await restart(rig, "100_1", "100_2")
    await restart(rig, "100", failed_only=True, filters=("param.n=v1,v4",))
    assert [spec.sweep.rows for _, spec in rig.scheduler.sent[1:]] == [(("v1",), ("v2",)), (("v4",),)]
    assert rig.job("100_4").params == {"n": "v4"}
    assert (
        "no failed task that matches" in (await restart(rig, "100", failed_only=True, filters=("param.n=v1",))).message
    )


async def test_retries_double_what_ran_out_and_then_stop(rig):
    first = await start(rig, memory=GIB, time=60, retries=3)
    lost_node = OUT_OF_TIME | {"cause": "node-failure"}
    for job_id, facts in (("100", OUT_OF_MEMORY), ("101", OUT_OF_TIME), ("102", lost_node), ("103", OUT_OF_MEMORY)):
        assert not rig.job("100").state.is_final
        await end(rig, job_id, facts)
    sizes = [(spec.memory // GIB, spec.time) for _, spec in rig.scheduler.sent]
    assert sizes == [(1, 60), (2, 60), (2, 120), (2, 120)]
    last = rig.reader.latest_attempt(rig.reader.job(first.uid))
    assert (last.id, last.state, last.attempts, rig.on_board()) == ("103", "failed", 4, ["103"])
    assert [run.interruption for run in last.runs] == ["out-of-memory", "time-limit", "node-failure", None]
    async with rig.writer.transaction() as db:
        await stored_jobs.prune(db, 1e10, 0)
    assert list(rig.reader.select_jobs("1")) == []


async def test_a_retry_that_is_killed_while_the_disk_is_full_ends_cancelled(rig):
    async def commit(*_):
        raise sqlite3.OperationalError("database or disk is full")

    await start(rig, array="1-2", memory=GIB, retries=2)
    await end(rig, "100_1")
    await end(rig, "100_2", OUT_OF_MEMORY)
    rig.scheduler.put(rig.scheduler.queue["101_2"]._replace(state=State.RUNNING))
    await turn(rig)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Writer, "_commit", commit)
        await act(rig, "kill", "100")
    await turn(rig)
    assert shown(rig) == {1: ("100_1", "succeeded"), 2: ("101_2", "cancelled")}


async def test_an_ordinary_failure_is_never_retried(rig):
    await start(rig, array="1-2", memory=GIB, retries=2)
    await end(rig, "100_1", EXIT_1)
    await end(rig, "100_2", OUT_OF_MEMORY)
    assert shown(rig) == {1: ("100_1", "failed"), 2: ("101_2", "pending")}
    assert rig.on_board() == ["100"]


@pytest.mark.parametrize("array", [None, "1"])
async def test_a_retry_stays_within_the_queue_s_limit(rig, array):
    rig.scheduler.pools = [Pool("main", "up", time_limit=100)]
    await start(rig, array=array, time=60, retries=5)
    for job_id in ("100", "101"):
        await end(rig, job_id + ("_1" if array else ""), OUT_OF_TIME)
    job = rig.job("100")
    assert ([spec.time for _, spec in rig.scheduler.sent], job.state, job.cause) == ([60, 100], "failed", "time-limit")
    assert "all the time that its queue allows" in job.warnings[0]
    assert len(rig.on_board()) == 1


@pytest.mark.parametrize("array", [None, "1"])
async def test_a_retry_whose_reply_is_lost_is_sent_once(rig, array):
    await start(rig, array=array, memory=GIB, retries=1)
    rig.scheduler.faults = {"send": Unreachable("lost"), "find": Unreachable("lost")}
    await end(rig, "100_1" if array else "100", OUT_OF_MEMORY)
    await rig.restart()
    await turn(rig)
    assert "no reply yet" in (await act(rig, "kill", "100")).message
    rig.scheduler.faults = {}
    await end(rig, "101_1" if array else "101")
    await turn(rig)
    assert (len(rig.scheduler.sent), rig.job("100").state, len(rig.on_board())) == (2, "succeeded", 1)


async def test_a_job_killed_before_its_retry_is_not_run_again(rig):
    await start(rig, memory=GIB, retries=1)
    rig.scheduler.finish("100", State.FAILED, **OUT_OF_MEMORY)
    await rig.poll()
    assert (await act(rig, "kill", "100")).status == 0
    await turn(rig)
    assert (len(rig.scheduler.sent), rig.job("100").state) == (1, "cancelled")


async def test_a_retry_never_runs_without_its_secrets(rig):
    await start(rig, memory=GIB, retries=2, pass_env=("TOKEN",), secrets={"TOKEN": "hush"})
    await end(rig, "100", OUT_OF_MEMORY)
    assert rig.scheduler.sent[1][1].secrets == {"TOKEN": "hush"}
    await rig.restart()
    await end(rig, "101", OUT_OF_MEMORY)
    assert (len(rig.scheduler.sent), rig.job("100").state) == (2, "failed")
    assert "TOKEN is never stored" in rig.job("100").warnings[0]


async def test_a_sweep_past_the_largest_array_is_one_row_and_is_acted_on_as_one(rig):
    await start(rig, **sweep(10, hold=True))
    assert (rig.on_board(), rig.job("100").tasks) == (["100"], {"held": 10})
    assert (await act(rig, "release", "100")).status == 0
    await turn(rig)
    assert (rig.on_board(), rig.job("100_10").id, rig.job("100_10").params) == (["100"], "102_2", {"n": "v10"})
    assert {job.state for job in rig.scheduler.queue.values()} == {"pending"}
    assert (await act(rig, "kill", "100")).status == 0
    assert (rig.scheduler.queue, rig.job("100").tasks) == ({}, {"cancelled": 10})


async def test_the_parts_of_a_sweep_share_its_throttle(rig):
    await start(rig, **sweep(12, throttle=2))
    assert [spec.throttle for _, spec in rig.scheduler.sent] == [1, 1]
    for number in range(1, 5):
        await end(rig, f"100_{number}")
    assert ([spec.throttle for _, spec in rig.scheduler.sent], rows_sent(rig)) == ([1, 1, 1], list(range(1, 13)))


@pytest.mark.parametrize("seed", range(4))
async def test_under_a_submit_limit_and_faults_each_row_runs_until_it_succeeds_and_no_more(rig, monkeypatch, seed):
    chance, expected = random.Random(seed), list(range(1, 12))
    monkeypatch.setattr(WithArrays, "most_queued", chance.choice([1, 3, 6]))
    await start(rig, **sweep(11, memory=GIB, retries=50))
    while not rig.job("100").state.is_final:
        assert sum(rig.job("100").tasks.values()) == 11
        rig.scheduler.faults = {"send": Unreachable("lost")} if chance.random() < 0.3 else {}
        if chance.random() < 0.1:
            await rig.restart()
        if not rig.scheduler.queue:
            await turn(rig)
            continue
        task = chance.choice(list(rig.scheduler.queue.values()))
        if has_failed := chance.random() < 0.3:
            expected += dict(rig.scheduler.sent)[task.parent_id].rows_by_task()[int(task.task_id)]
        await end(rig, task.id, OUT_OF_MEMORY if has_failed else None)
    assert (rig.job("100").tasks, rig.on_board()) == ({"succeeded": 11}, ["100"])
    assert sorted(rows_sent(rig)) == sorted(expected)
    assert [task.params["n"] for task in rig.reader.tasks(rig.job("100").uid)] == [f"v{n}" for n in range(1, 12)]


def test_any_sweep_s_first_part_is_within_the_limits():
    chance = random.Random(0)
    for _ in range(300):
        size, pack = chance.randint(1, 60), chance.choice([None, 2, 7])
        largest, room = chance.choice([None, 1, 5, 100]), chance.choice([None, 1, 9])
        spec = JobSpec(command=("work",), pack=pack, **sweep(size))
        spec = replace(spec, sweep=spec.sweep.only(chance.sample(range(1, size + 1), chance.randint(1, size))))
        part = splitting.first_part(spec, largest, room)
        tasks, rows = parse_tasks(part.array), [row for rows in part.rows_by_task().values() for row in rows]
        assert tasks[-1] <= (largest or size) and len(tasks) == min(
            splitting.tasks_needed(spec), largest or 99, room or 99
        )
        assert rows == list(spec.sweep.numbers[: len(rows)])
