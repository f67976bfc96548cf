"""How many scheduler commands the daemon may run unasked, and when it lists the nodes."""

import time
from contextvars import copy_context
from pathlib import Path

import pytest

from qdeck_daemon.polling.meter import Budget, Meter, on_request
from qdeck_store.config.loading import parse_cluster
from qdeck_store.db.reader import NODES_OLD
from tests.daemon.scripted import ScriptedBackend

SLOW_POLLS = '[clusters.hpc]\nscheduler = "slurm"\npoll = "1h"\nidle_poll = "100h"\n'


def budget_of(watched, **settings):
    return Budget.of(parse_cluster("hpc", {"scheduler": "slurm", **settings}, Path()), watched=watched)


def waits_after(costs, budget):
    """The seconds from each of these polls to the next."""
    meter, waits = Meter(), []
    for cost in costs:
        for _ in range(cost):
            meter.count_command()
        waits.append(meter.intervals_to_wait(budget) * budget.interval)
        meter.end_wait(waits[-1], budget)
    return waits


@pytest.mark.parametrize("costs", [[2], [3], [6], [1, 2, 5, 3], [1, 1, 9]])
@pytest.mark.parametrize(("watched", "a_minute"), [(True, 3), (False, 1)])
def test_polls_are_spaced_to_stay_in_budget(costs, watched, a_minute):
    costs = [12, *costs * 200]
    assert sum(costs) * 60 / sum(waits_after(costs, budget_of(watched))) == pytest.approx(a_minute, rel=0.02)


@pytest.mark.parametrize(("watched", "usual"), [(True, 30), (False, 120)])
def test_connecting_is_made_up_for_a_little_at_a_time(watched, usual):
    waits = waits_after([14, *[1] * 40], budget_of(watched))
    assert (max(waits), waits[-1]) == (1.5 * usual, usual)


@pytest.mark.parametrize(("watched", "key"), [(True, "poll"), (False, "idle_poll")])
def test_an_interval_that_the_user_names_is_kept(watched, key):
    assert set(waits_after([3] * 20, budget_of(watched, **{key: "40s"}))) == {40}


@pytest.mark.parametrize("commands_a_poll", [2, 3, 5])
def test_early_polls_stay_in_budget(monkeypatch, commands_a_poll):
    meter, sent = Meter(), 0
    for interval in range(1000):
        monkeypatch.setattr(time, "monotonic", lambda now=interval * 30: now)
        for _ in range(commands_a_poll if meter.has_room(budget_of(True)) else 0):
            meter.count_command()
            sent += 1
    assert 2 < sent / 500 <= 3


def test_a_dashboards_own_questions_get_a_quarter_of_the_budget(monkeypatch):
    meter = Meter()

    def ask():
        on_request.set(True)
        for _ in range(3 if meter.begin_unasked(budget_of(True)) else 0):
            meter.count_command()
            sent.append(on_request.get())

    sent = []
    for second in range(3600):
        monkeypatch.setattr(time, "monotonic", lambda now=second: now)
        copy_context().run(ask)
    assert sent == [False] * 45


async def test_a_refresh_forgives_none_of_what_earlier_polls_cost(rig):
    meter, budget = rig.worker.link.meter, Budget.of(rig.worker.link.config, watched=True)
    for _ in range(9):
        meter.count_command()
    await rig.poll()
    assert meter.intervals_to_wait(budget) == 1.5


async def test_costly_polls_are_not_put_off_while_a_command_waits_for_a_job(rig):
    await rig.restart('[clusters.hpc]\nscheduler = "slurm"\n')
    link, poller = rig.worker.link, rig.worker.poller
    await rig.poll()
    for _ in range(3):
        link.meter.count_command()

    def seconds_between_polls():
        return round(poller._seconds_left() + time.time() - poller._tried_at, -1)

    with link.hub.watching(None):
        with link.hub.watching(["hpc"]):
            assert seconds_between_polls() == 30
        assert seconds_between_polls() > 30


async def test_nodes_are_listed_for_whoever_looks_and_are_marked_when_old(rig, pass_time):
    await rig.restart(SLOW_POLLS)
    poller, calls = rig.worker.poller, rig.scheduler.calls
    calls.clear()
    for _ in range(4):
        pass_time(3600)
        await poller.refresh(capacity=False)
    pass_time(60)
    cluster = rig.reader.cluster("hpc")
    assert (calls["capacity"], cluster.capacity_error, cluster.error) == (0, NODES_OLD, None)
    for _ in range(100):
        rig.worker.link.meter.count_command()
    await poller.freshen(capacity=True)
    assert (calls["capacity"], rig.reader.cluster("hpc").capacity_error) == (1, None)
    pass_time(800 * 3600)
    await poller.refresh(capacity=False)
    await rig.scheduler.asked("capacity", 2)


async def test_pools_that_bill_are_listed_while_nobody_looks(rig, monkeypatch):
    monkeypatch.setattr(ScriptedBackend, "keeps_nodes_fresh", True)
    await rig.restart(SLOW_POLLS)
    rig.scheduler.calls.clear()
    for _ in range(4):
        await rig.worker.poller.refresh(capacity=False)
    await rig.scheduler.asked("capacity", 2)
