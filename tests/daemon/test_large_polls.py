"""Polls that are written in many statements, and a first listing that is shown as it comes."""

import asyncio

import pytest

from qdeck_daemon.polling import first_listing
from qdeck_store.db.clusters import partly_listed
from qdeck_store.errors import BadReply
from qdeck_store.records import Job
from qdeck_store.states import Health, State
from tests.daemon.scripted import ScriptedBackend

BIG = '[clusters.big]\nscheduler = "slurm"\npoll = "1h"\n'


@pytest.fixture
def scheduler(rig, monkeypatch):
    """Its listing comes in two halves, of which a gate or a fault stops only the second."""
    monkeypatch.setattr(first_listing, "_JOBS_IN_FIRST_BATCH", 1)
    return ScriptedBackend.schedulers["big"]


async def add_cluster(rig, settings=""):
    await rig.restart(rig.paths.config.read_text().partition(BIG)[0] + BIG + settings)
    return rig.fleet.worker("big").poller


def stored(rig):
    return {job.id: job.state for job in rig.reader.select_jobs("cluster = 'big'")}


def waiting(*ids, **facts):
    return [Job(str(each), State.PENDING, **facts) for each in ids]


async def test_a_first_poll_stores_every_field(rig, scheduler):
    # Only the last has a reason, and only some have slots.
    scheduler.put(*(Job(str(n), State.PENDING, f"job-{n}", slots=n % 3 or None) for n in range(122)))
    scheduler.put(Job("122", State.HELD, "caf\udce9", reason="held"))
    assert await (await add_cluster(rig)).first_try() is None
    scheduler.put(Job("122", State.HELD, "caf\ufffd", reason="held"))
    assert [job._replace(uid=0, cluster="") for job in rig.reader.jobs("big")] == list(scheduler.queue.values())


async def test_jobs_show_before_the_first_listing_ends_and_keep_their_uids(rig, scheduler):
    scheduler.put(*waiting(1, 2, 3, 4))
    scheduler.gates["list"] = gate = asyncio.Event()
    poller = await add_cluster(rig)
    await scheduler.asked("list", 1)
    early = list(rig.reader.jobs("big"))
    assert [job.id for job in early] == ["1", "2"]
    assert (rig.reader.cluster("big").health, partly_listed(rig.reader)) == (Health.CONNECTING, {"big": 2})
    gate.set()
    assert await poller.first_try() is None
    assert list(stored(rig)) == ["1", "2", "3", "4"]
    assert rig.reader.jobs_by_uid([job.uid for job in early]) == early
    assert (rig.reader.cluster("big").health, partly_listed(rig.reader)) == (Health.OK, {})


async def test_a_first_listing_that_breaks_off_gives_no_outcome_and_no_news(rig, scheduler):
    done = Job("7_1", State.SUCCEEDED, parent_id="7", task_id="1")
    running = Job("7_2", State.RUNNING, parent_id="7", task_id="2")
    scheduler.put(*waiting(1), Job("2", State.FAILED), done, running, *waiting(8, 9))
    scheduler.faults["list"] = BadReply("The reply was cut short.")
    poller = await add_cluster(rig)
    assert await poller.first_try() == "The reply was cut short."
    assert stored(rig) == {"1": State.PENDING}
    assert (rig.reader.cluster("big").health, partly_listed(rig.reader)) == (Health.STALE, {"big": 3})

    # Nor does a second one end or change what the first had shown.
    scheduler.queue.pop("1")
    assert await poller.refresh()
    scheduler.put(Job("1", State.RUNNING))
    assert stored(rig) == {"1": State.PENDING}
    assert rig.reader.db.execute("SELECT * FROM state_changes").fetchall() == []

    del scheduler.faults["list"]
    assert await poller.refresh() is None
    assert stored(rig) == {job.id: job.state for job in scheduler.queue.values()} | {"7": State.RUNNING}
    assert partly_listed(rig.reader) == {}


async def test_a_job_that_leaves_after_a_broken_first_listing_gets_its_outcome(rig, scheduler):
    scheduler.put(*waiting(1, 2))
    scheduler.faults["list"] = BadReply("The reply was cut short.")
    await (await add_cluster(rig)).first_try()
    del scheduler.faults["list"]
    scheduler.finish("1", State.SUCCEEDED)
    assert await (await add_cluster(rig)).refresh() is None
    assert stored(rig) == {"1": State.SUCCEEDED, "2": State.PENDING}


async def test_others_jobs_from_a_broken_first_listing_go_when_users_is_narrowed(rig, scheduler):
    scheduler.put(*waiting(1, user="ann"), *waiting(2))
    scheduler.faults["list"] = BadReply("The reply was cut short.")
    await (await add_cluster(rig, 'users = "all"\n')).first_try()
    assert stored(rig) == {"1": State.PENDING}
    del scheduler.faults["list"], scheduler.queue["1"]
    assert await (await add_cluster(rig)).first_try() is None
    assert stored(rig) == {"2": State.PENDING}
