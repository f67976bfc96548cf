"""An array's outcome covers the tasks that no listing showed."""

import asyncio
import time

import pytest

from qdeck_daemon.polling import outcomes
from qdeck_store.errors import NoAccounting, Unreachable
from qdeck_store.records import Job
from qdeck_store.states import Cause, State
from tests.daemon.scripted import ScriptedBackend


def task(number, state, **facts):
    return Job(f"7_{number}", state, parent_id="7", task_id=str(number), **facts)


class BackendWithTasks(ScriptedBackend):
    async def ended_tasks(self, arrays):
        return await self.scheduler.answer("ended_tasks", self._matching(arrays, self.scheduler.accounting))


@pytest.fixture
def backend_class():
    return BackendWithTasks


def states_seen(rig):
    return [change.new_state for change in rig.reader.state_changes(rig.job(7).uid)]


async def see_second_task_run(rig):
    rig.scheduler.put(task(2, State.RUNNING))
    await rig.poll()


async def test_a_task_that_failed_unseen_fails_its_array(rig):
    await see_second_task_run(rig)
    rig.scheduler.accounting["7_1"] = task(1, State.FAILED, exit_code=1)
    rig.scheduler.finish("7_2", State.SUCCEEDED)
    await rig.poll()
    assert (rig.job(7).tasks, rig.job(7).exit_code) == ({"failed": 1, "succeeded": 1}, 1)
    assert states_seen(rig) == ["running", "finishing", "failed"]


async def test_a_running_array_gets_its_unseen_tasks_at_once_and_after_the_lag(rig, pass_time):
    rig.scheduler.accounting["7_0"] = task(0, State.SUCCEEDED)
    await see_second_task_run(rig)
    assert rig.job(7).tasks == {"running": 1, "succeeded": 1}
    rig.scheduler.accounting["7_1"] = task(1, State.FAILED)
    await rig.poll()
    assert rig.scheduler.calls["ended_tasks"] == 1
    pass_time(ScriptedBackend.accounting_lag + 1)
    for _ in range(2):
        await rig.poll()
    assert rig.job(7).tasks == {"running": 1, "failed": 1, "succeeded": 1}
    assert rig.scheduler.calls["ended_tasks"] == 2


async def test_an_array_waits_for_lagging_accounting_through_outages_and_restarts(rig):
    rig.scheduler.put(task(2, State.SUCCEEDED))
    await rig.poll()
    rig.scheduler.faults["ended_tasks"] = Unreachable("The database is down.")
    await rig.restart()
    assert (rig.job(7).state, rig.job(7).exit_code) == ("finishing", None)
    assert "The database is down." in rig.reader.cluster("hpc").accounting_error
    rig.scheduler.faults.clear()
    rig.scheduler.accounting |= {"7_1": task(1, State.FAILED), "7_2": task(2, State.SUCCEEDED)}
    await rig.restart()
    assert states_seen(rig) == ["finishing", "failed"]


async def test_an_array_succeeds_as_soon_as_accounting_has_its_last_task(rig):
    await see_second_task_run(rig)
    rig.scheduler.finish("7_2", State.SUCCEEDED)
    await rig.poll()
    assert rig.job(7).state == "succeeded"
    assert rig.reader.db.execute("SELECT * FROM partial_arrays").fetchall() == []


@pytest.mark.parametrize(("seen", "outcome"), [(State.SUCCEEDED, "ended"), (State.FAILED, "failed")])
@pytest.mark.parametrize("fault", [NoAccounting("No accounting."), Unreachable("Down for good."), None])
async def test_where_accounting_cannot_say_an_array_is_no_success(rig, monkeypatch, seen, outcome, fault):
    monkeypatch.setattr(ScriptedBackend, "accounting_lag", 0)
    monkeypatch.setattr(outcomes, "_TRIES", 1)
    monkeypatch.setattr(outcomes, "_LONGEST_WAIT", 0)
    if fault:
        rig.scheduler.faults["ended_tasks"] = fault
    rig.scheduler.put(task(2, seen), task(3, State.SUCCEEDED))
    await rig.poll()
    await rig.restart()
    assert states_seen(rig) == ["finishing", outcome]


async def test_an_array_that_only_accounting_shows_waits_out_the_lag(rig, monkeypatch):
    rig.scheduler.accounting["7_1"] = task(1, State.SUCCEEDED, ended_at=time.time() + 1)
    await rig.restart()
    await rig.poll()
    assert rig.job(7).state == "finishing"
    rig.scheduler.accounting["7_2"] = task(2, State.FAILED, ended_at=time.time() + 1)
    monkeypatch.setattr(ScriptedBackend, "accounting_lag", 0)
    await rig.poll()
    assert states_seen(rig) == ["finishing", "failed"]


@pytest.mark.parametrize(("size", "state"), [(2, "succeeded"), (3, "finishing")])
async def test_an_array_of_known_size_waits_only_for_tasks_that_are_missing(rig, monkeypatch, size, state):
    monkeypatch.setattr(BackendWithTasks, "array_size", lambda backend, array: size)
    rig.scheduler.accounting |= {f"7_{n}": task(n, State.SUCCEEDED, ended_at=time.time() + 1) for n in (1, 2)}
    await rig.worker.poller.search()
    assert rig.job(7).state == state


async def test_an_imported_array_gets_its_older_tasks_and_stays_off_the_board(rig):
    now = time.time()
    rig.scheduler.accounting["7_1"] = task(1, State.FAILED, ended_at=now - 15 * 86400)
    rig.scheduler.accounting["7_2"] = task(2, State.SUCCEEDED, ended_at=now - 600)
    await rig.start_afresh()
    assert (rig.job(7).tasks, states_seen(rig), rig.on_board()) == ({"failed": 1, "succeeded": 1}, [], [])


async def test_an_answer_from_before_a_requeue_concludes_nothing(rig):
    await see_second_task_run(rig)
    rig.scheduler.finish("7_2", State.SUCCEEDED)
    gate = rig.scheduler.gates["ended_tasks"] = asyncio.Event()
    polling = asyncio.create_task(rig.poll())
    await rig.scheduler.asked("ended_tasks", 2)
    rig.scheduler.put(task(2, State.PENDING, restarts=1))
    await rig.worker.link.tracker.look([rig.job(7)])
    gate.set()
    await polling
    assert states_seen(rig) == ["running", "finishing", "pending"]


@pytest.mark.parametrize("is_reply", [True, False])
async def test_only_the_reply_to_a_submit_is_known_to_name_every_task(rig, is_reply):
    await see_second_task_run(rig)
    async with rig.writer.transaction() as db:
        await rig.worker.link.tracker.adopt(db, [task(2, State.PENDING)], is_reply=is_reply)
    rig.scheduler.calls.clear()
    rig.scheduler.finish("7_2", State.SUCCEEDED)
    await rig.poll()
    assert (rig.job(7).state, rig.scheduler.calls["ended_tasks"]) == ("succeeded", 0 if is_reply else 1)


async def test_a_task_that_the_reply_calls_rejected_has_failed_though_a_poll_saw_it_waiting(rig):
    rig.scheduler.put(task(1, State.RUNNING), task(2, State.PENDING))
    await rig.poll()
    reply = [task(1, State.PENDING), task(2, State.FAILED)._replace(cause=Cause.NOT_STARTED, reason="No.")]
    async with rig.writer.transaction() as db:
        array = await rig.worker.link.tracker.adopt(db, reply, is_reply=True)
    assert [(each.id, each.reason) for each in rig.reader.rejected_tasks(array.uid)] == [("7_2", "No.")]
    assert rig.job(7).tasks == {"running": 1, "failed": 1}
