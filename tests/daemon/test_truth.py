"""The rules of truth, under faults and races on cue."""

import asyncio
import random
import time

import pytest

from qdeck_store.db.job_filters import matching
from qdeck_store.errors import BadReply, NeedsLogin, NoAccounting, Unreachable
from qdeck_store.records import Job, Pool
from qdeck_store.states import Health, State, array_state
from tests.daemon.conftest import CONFIG
from tests.daemon.scripted import ScriptedBackend


def task(number, state, **facts):
    return Job(f"7_{number}", state, parent_id="7", task_id=str(number), **facts)


@pytest.mark.parametrize("fault", [Unreachable("down"), BadReply("cut short"), KeyError("a parser's bug")])
async def test_a_failed_poll_changes_no_job(rig, fault):
    rig.scheduler.put(Job("1", State.PENDING), Job("2", State.PENDING), Job("3", State.RUNNING))
    await rig.poll()
    before = rig.states()
    rig.scheduler.put(Job("1", State.RUNNING))
    rig.scheduler.finish("3", State.SUCCEEDED)
    rig.scheduler.faults["list"] = fault
    assert await rig.poll()
    assert (rig.states(), rig.reader.cluster("hpc").health) == (before, Health.STALE)
    rig.scheduler.faults.clear()
    assert await rig.poll() is None
    assert rig.states() == [("1", "running"), ("2", "pending"), ("3", "succeeded")]


async def test_a_job_ends_only_on_evidence(rig, monkeypatch):
    rig.scheduler.put(Job("1", State.RUNNING), Job("2", State.RUNNING))
    await rig.poll()
    one = rig.scheduler.queue["1"]
    rig.scheduler.queue.clear()
    await rig.poll()
    await rig.restart()
    assert rig.states() == [("1", "finishing"), ("2", "finishing")]

    monkeypatch.setattr(ScriptedBackend, "accounting_lag", 0)
    rig.scheduler.faults["outcomes"] = Unreachable("the database is down")
    await rig.poll()
    assert rig.states() == [("1", "finishing"), ("2", "finishing")]
    assert "the database is down" in rig.reader.cluster("hpc").error

    rig.scheduler.faults.clear()
    rig.scheduler.accounting["1"] = one._replace(state=State.FAILED, exit_code=3)
    await rig.poll()
    assert rig.states() == [("1", "failed"), ("2", "ended")]
    assert (rig.job(2).exit_code, rig.job(2).ended_at, rig.reader.cluster("hpc").error) == (None, None, None)
    assert [change.new_state for change in rig.reader.state_changes(rig.job(1).uid)] == [
        "running",
        "finishing",
        "failed",
    ]


async def test_without_accounting_the_outcome_is_unknown(rig):
    rig.scheduler.put(Job("1", State.RUNNING))
    await rig.poll()
    rig.scheduler.queue.clear()
    rig.scheduler.faults["outcomes"] = NoAccounting("This site keeps no accounting.")
    await rig.poll()
    assert (rig.job(1).state, rig.job(1).reason) == ("ended", "This site keeps no accounting.")


async def test_a_quiet_poll_parses_nothing_and_spares_accounting(rig):
    rig.scheduler.put(*(Job(str(number), State.PENDING) for number in range(50)))
    await rig.poll()
    rig.scheduler.put(Job("7", State.RUNNING))
    await rig.poll()
    assert (rig.scheduler.parsed, rig.scheduler.calls["outcomes"]) == (51, 0)


async def test_a_requeue_keeps_its_uid_and_a_reused_id_gets_another(rig):
    rig.scheduler.put(Job("1", State.RUNNING, name="a", submitted_at=10, started_at=20, restarts=0))
    await rig.poll()
    first = rig.job(1).uid
    rig.scheduler.finish("1", State.FAILED, exit_code=1, ended_at=30)
    await rig.poll()
    rig.scheduler.put(Job("1", State.PENDING, name="a", submitted_at=time.time() + 60, restarts=1))
    await rig.poll()
    requeued = rig.job(1)
    assert (requeued.uid, requeued.state, requeued.exit_code, requeued.started_at) == (first, "pending", None, None)

    rig.scheduler.finish("1", State.SUCCEEDED)
    await rig.poll()
    rig.scheduler.put(Job("1", State.RUNNING, name="b", started_at=time.time() + 120))
    await rig.poll()
    assert rig.job(1).uid != first
    assert rig.states() == [("1", "succeeded"), ("1", "running")]


async def test_an_id_reused_during_an_outage_is_another_job(rig):
    rig.scheduler.put(Job("1", State.RUNNING, tag="qdeck-a"))
    await rig.poll()
    rig.scheduler.put(Job("1", State.PENDING, tag="qdeck-b"))
    await rig.poll()
    assert rig.states() == [("1", "ended"), ("1", "pending")]


async def test_a_finished_job_that_stays_listed_stays_one_job(rig):
    rig.scheduler.put(Job("1", State.SUCCEEDED, submitted_at=10, ended_at=20), task(1, State.FAILED, submitted_at=10))
    await rig.poll()
    await rig.restart()
    assert rig.states() == [("1", "succeeded"), ("7_1", "failed")]


async def test_a_later_report_does_not_erase_what_it_leaves_out(rig):
    rig.scheduler.put(Job("1", State.PENDING, submitted_at=10, reason="Priority"))
    await rig.poll()
    rig.scheduler.put(Job("1", State.RUNNING, started_at=20))
    await rig.poll()
    assert (rig.job(1).submitted_at, rig.job(1).reason) == (10, None)


async def test_a_slow_listing_does_not_undo_a_later_look(rig):
    rig.scheduler.put(Job("1", State.PENDING))
    await rig.poll()
    rig.scheduler.put(Job("1", State.PENDING, reason="Resources"))
    gate = rig.scheduler.gates["list"] = asyncio.Event()
    polling = asyncio.create_task(rig.poll())
    await rig.scheduler.asked("list", rig.scheduler.calls["list"] + 1)
    rig.scheduler.put(Job("1", State.HELD))
    await rig.worker.link.tracker.look([rig.job(1)])
    gate.set()
    await polling
    assert rig.job(1).state == "held"
    # Released by other means, it has the very record that the slow listing held.
    rig.scheduler.put(Job("1", State.PENDING, reason="Resources"))
    await rig.poll()
    assert rig.job(1).state == "pending"


async def test_a_slow_look_does_not_revive_a_finished_job(rig):
    rig.scheduler.put(Job("1", State.RUNNING, submitted_at=10))
    await rig.poll()
    gate = rig.scheduler.gates["look"] = asyncio.Event()
    looking = asyncio.create_task(rig.worker.link.tracker.look([rig.job(1)]))
    await rig.scheduler.asked("look", 1)
    rig.scheduler.finish("1", State.SUCCEEDED)
    await rig.poll()
    gate.set()
    await looking
    assert rig.states() == [("1", "succeeded")]


async def test_the_store_follows_a_random_life_of_jobs_and_tasks(rig):
    chance = random.Random(5)
    scheduler = rig.scheduler
    scheduler.put(*(task(number, State.PENDING, slots=2) for number in range(20)))
    await rig.poll()
    for _ in range(60):
        scheduler.put(Job(str(next(scheduler.ids)), State.PENDING))
        await rig.poll()
        for job in chance.sample(list(scheduler.queue.values()), min(4, len(scheduler.queue))):
            state = chance.choice([State.PENDING, State.HELD, State.RUNNING, State.FAILED, State.SUCCEEDED])
            scheduler.finish(job.id, state) if state.is_final else scheduler.put(job._replace(state=state))
            if chance.random() < 0.3:
                await rig.worker.link.tracker.look([rig.job(job.parent_id or job.id)])
        await (rig.restart() if chance.random() < 0.1 else rig.poll())
        truth = scheduler.queue | scheduler.accounting
        assert sorted(rig.states()) == sorted((job.id, job.state) for job in truth.values())
        states = [job.state for job in truth.values() if job.parent_id]
        counts = {state: states.count(state) for state in states}
        assert (rig.job(7).tasks, rig.job(7).state, rig.job(7).slots) == (counts, array_state(counts), 2)


async def test_waiting_demand_counts_pending_tasks_and_jobs(rig):
    rig.scheduler.pools = [Pool("main", "up"), Pool("gpu", "up")]
    rig.scheduler.put(*(task(n, State.PENDING if n else State.RUNNING, slots=2, queue="main") for n in range(4)))
    rig.scheduler.put(Job("8", State.PENDING, slots=5, queue="gpu,main"), Job("9", State.HELD, slots=9, queue="gpu"))
    await rig.poll()
    assert {pool.name: pool.slots_waiting for pool in rig.reader.pools()} == {"gpu": 5, "main": 11}


async def test_a_hung_cluster_delays_no_other(rig):
    ScriptedBackend.schedulers["slow"].gates["list"] = asyncio.Event()
    await rig.restart(CONFIG.replace("hpc", "slow") + CONFIG)
    assert await rig.poll() is None
    assert [cluster.health for cluster in rig.reader.clusters()] == [Health.CONNECTING, Health.OK]


async def test_requests_at_once_share_one_poll(rig):
    before = rig.scheduler.calls["list"]
    await asyncio.gather(*(rig.poll() for _ in range(20)))
    assert rig.scheduler.calls["list"] == before + 1


async def test_a_failed_login_is_not_tried_again_unasked(rig):
    rig.scheduler.faults["survey"] = NeedsLogin("Password needed.")
    rig.scheduler.calls.clear()
    await rig.restart(CONFIG.replace("1h", "0.1s") + 'idle_poll = "0.1s"\n')
    for _ in range(3):
        with pytest.raises(NeedsLogin):
            await rig.worker.link.survey_if_due()
    await asyncio.sleep(0.5)
    assert (rig.reader.cluster("hpc").health, rig.scheduler.calls["survey"]) == (Health.NEEDS_LOGIN, 1)


async def test_old_data_never_looks_fresh(rig, monkeypatch):
    tomorrow = time.time() + 86400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert rig.reader.cluster("hpc").health is Health.STALE


async def test_no_longer_listing_others_jobs_does_not_end_them(rig):
    rig.scheduler.put(Job("1", State.RUNNING), Job("2", State.RUNNING, user="other"))
    await rig.restart(CONFIG + 'users = "all"\n')
    del rig.scheduler.queue["2"]
    await rig.restart(CONFIG)
    assert rig.states() == [("1", "running")]


async def test_over_ssh_jobs_and_nodes_are_asked_at_once_but_not_in_an_outage(rig, monkeypatch):
    monkeypatch.setattr(type(rig.worker.link.transport), "is_local", False)
    scheduler = rig.scheduler
    scheduler.calls.clear()
    gate = scheduler.gates["list"] = asyncio.Event()
    scheduler.faults["list"] = scheduler.faults["capacity"] = Unreachable("The controller is down.")
    polling = asyncio.create_task(rig.poll())
    await scheduler.asked("capacity", 1)
    gate.set()
    assert await polling == await rig.poll() == "The controller is down."
    assert (scheduler.calls["list"], scheduler.calls["capacity"]) == (2, 1)


async def test_a_job_that_has_left_has_no_elapsed_time_until_its_end_is_known(rig):
    rig.scheduler.put(Job("1", State.RUNNING, started_at=1000))
    await rig.poll()
    rig.scheduler.queue.clear()
    await rig.poll()
    assert (rig.job(1).state, rig.job(1).elapsed(9000)) == (State.FINISHING, None)
    assert not matching(rig.reader, [rig.job(1).uid], ["time>1s"])
