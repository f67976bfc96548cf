"""Submits are sent once, and actions are believed only when seen."""

import asyncio

import pytest

from qdeck_backends.interface.traces import Sign
from qdeck_daemon.actions.control import act
from qdeck_daemon.actions.resize import resize, resized
from qdeck_daemon.actions.submit import submit
from qdeck_daemon.polling import own_word, submissions
from qdeck_store.actions import ACTIONS
from qdeck_store.errors import NotConnected, OutcomeUnknown, Refused, Unreachable, UsageError
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec, Resize
from qdeck_store.states import State
from tests.daemon.conftest import CONFIG

SPEC = JobSpec(command=("true",), slots=2)


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(submissions, "_PROMPT_SEARCHES", (0,))
    monkeypatch.setattr("qdeck_daemon.actions.resize.PAUSES", (0,))


def ignore(progress):
    pass


async def do(rig, verb, *ids):
    results = await act(rig.worker, ACTIONS[verb], [rig.job(each) for each in ids], ignore)
    return [(result.status, result.message) for result in results.values()]


def submission_statuses(rig):
    return [status for (status,) in rig.reader.db.execute("SELECT status FROM submissions")]


async def test_a_lost_reply_is_found_by_its_tag(rig):
    rig.scheduler.faults["send"] = Unreachable("The link was lost.")
    (job,), _ = await submit(rig.worker, SPEC, ignore)
    assert (job.id, rig.scheduler.calls["send"], rig.reader.spec(job)) == ("100", 1, SPEC)


async def test_the_search_goes_on_after_a_restart_and_the_jobs_end(rig):
    rig.scheduler.faults = dict.fromkeys(["send", "find"], Unreachable("The link was lost."))
    with pytest.raises(OutcomeUnknown, match="won't send it again"):
        await submit(rig.worker, SPEC, ignore)
    rig.scheduler.faults.clear()
    rig.scheduler.finish("100", State.SUCCEEDED)
    await rig.restart()
    assert (rig.states(), rig.scheduler.calls["send"]) == ([("100", "succeeded")], 1)
    assert rig.reader.spec(rig.job(100)) == SPEC


async def test_a_submit_that_never_arrived_is_given_up_on(rig, monkeypatch):
    monkeypatch.setattr(submissions, "_SEARCH_TIME", 0)
    rig.scheduler.obeys, rig.scheduler.faults["send"] = False, Unreachable("The link was lost.")
    with pytest.raises(OutcomeUnknown):
        await submit(rig.worker, SPEC, ignore)
    for _ in range(10):
        await rig.poll()
    assert (submission_statuses(rig), rig.scheduler.calls["find"], rig.states()) == (["lost"], 6, [])
    ((cluster, *_, is_lost),) = rig.reader.unanswered_submits(0, float("inf"))
    assert (cluster, is_lost) == ("hpc", True)


@pytest.mark.parametrize("refusal", [Refused("No such queue."), NotConnected("No route.")])
async def test_a_certain_refusal_is_not_searched_for(rig, refusal):
    rig.scheduler.obeys, rig.scheduler.faults["send"] = False, refusal
    with pytest.raises(type(refusal)):
        await submit(rig.worker, SPEC, ignore)
    await rig.poll()
    assert (submission_statuses(rig), rig.scheduler.calls["find"]) == (["refused"], 0)


async def test_a_link_lost_between_the_steps_of_a_submit_or_kill_is_no_refusal(rig, monkeypatch):
    def losing_the_link_after(step):
        async def two_steps(*arguments):
            rig.worker.link.meter.count_command()
            await step(*arguments)
            raise NotConnected("The link was lost before the job could be read back.")

        return two_steps

    backend = rig.worker.link.backend
    for name in ("send", "kill"):
        monkeypatch.setattr(backend, name, losing_the_link_after(getattr(backend, name)))
    (job,), _ = await submit(rig.worker, SPEC, ignore)
    assert (job.id, submission_statuses(rig)) == ("100", ["accepted"])
    assert await do(rig, "kill", 100) == [(0, "Killed.")]
    assert rig.states() == [("100", "cancelled")]


@pytest.mark.parametrize("state", [State.RUNNING, State.SUCCEEDED])
async def test_a_poll_that_sees_the_job_before_the_reply_makes_no_second_row(rig, state):
    gate = rig.scheduler.gates["send"] = asyncio.Event()
    submitting = asyncio.create_task(submit(rig.worker, SPEC, ignore))
    await rig.scheduler.asked("send", 1)
    assert submission_statuses(rig) == ["sending"]
    rig.scheduler.put(Job("100", state))
    await rig.poll()
    gate.set()
    await submitting
    assert (rig.states(), rig.job(100).slots) == ([("100", state)], 2)


async def test_a_key_that_the_backend_lacks_is_refused_by_name(rig):
    with pytest.raises(UsageError, match="can't honour gpus, qos"):
        await submit(rig.worker, JobSpec(command=("true",), gpus=1, qos="high"), ignore)
    assert rig.scheduler.calls["send"] == 0


async def test_a_kill_is_a_cancellation_however_the_scheduler_records_it(rig):
    rig.scheduler.put(Job("1", State.RUNNING, started_at=5), Job("2", State.PENDING))
    await rig.poll()
    assert await do(rig, "kill", 1, 2) == [(0, "Killed.")] * 2
    assert rig.states() == [("1", "cancelled"), ("2", "cancelled")]


async def test_a_kill_whose_reply_was_lost_is_a_cancellation_only_if_it_arrived(rig):
    rig.scheduler.put(Job("1", State.RUNNING, started_at=5), Job("2", State.RUNNING, started_at=5))
    await rig.poll()
    rig.scheduler.faults["kill"] = Unreachable("Timed out.")
    assert await do(rig, "kill", 1) == [(0, "Killed.")]
    rig.scheduler.obeys = False
    assert await do(rig, "kill", 2) == [(3, "It may not be killed: Timed out.")]
    rig.scheduler.finish("2", State.FAILED, signal=9)
    await rig.poll()
    assert rig.states() == [("1", "cancelled"), ("2", "failed")]


@pytest.mark.parametrize("end", [{"exit_code": 3}, {"exit_code": 255}, {"exit_code": 134}, {"signal": 11}])
async def test_a_job_that_ended_before_the_kill_keeps_its_outcome(rig, end):
    rig.scheduler.put(Job("1", State.RUNNING, started_at=5))
    await rig.poll()
    kill = rig.worker.link.backend.kill

    async def too_late(jobs):
        rig.scheduler.finish("1", State.FAILED, ended_at=9, **end)
        return await kill(jobs)

    rig.worker.link.backend.kill = too_late
    assert await do(rig, "kill", 1) == [(1, "It had already left the queue (failed).")]
    assert rig.job(1).state == "failed"


async def test_an_accepted_request_with_no_effect_is_not_reported_as_done(rig):
    rig.scheduler.put(Job("1", State.PENDING, slots=1))
    await rig.poll()
    rig.scheduler.obeys = False
    assert [status for verb in ("kill", "hold") for status, _ in await do(rig, verb, 1)] == [3, 3]
    with pytest.raises(Refused, match="still has 1 slot"):
        await resize(rig.worker, rig.job(1), Resize(slots=4))


async def test_an_action_whose_reply_was_lost_is_confirmed_by_looking(rig):
    rig.scheduler.put(Job("1", State.PENDING))
    await rig.poll()
    rig.scheduler.faults["hold"] = Unreachable("Timed out.")
    assert await do(rig, "hold", 1) == [(0, "Held.")]


async def test_after_an_outage_a_kill_spares_the_job_that_took_the_id(rig):
    rig.scheduler.put(Job("1", State.RUNNING, tag="qdeck-a"))
    await rig.poll()
    rig.scheduler.faults["list"] = Unreachable("down")
    await rig.poll()
    rig.scheduler.put(Job("1", State.RUNNING, tag="qdeck-b"))
    assert await do(rig, "kill", 1) == [(1, "It has already left the queue. Its id was given to another job.")]
    assert rig.scheduler.calls["kill"] == 0


async def test_a_bulk_kill_is_batched(rig):
    rig.scheduler.put(*(Job(str(number), State.PENDING) for number in range(1200)))
    await rig.poll()
    assert set(await do(rig, "kill", *range(1200))) == {(0, "Killed.")}
    assert rig.scheduler.calls["kill"] == 3


async def test_read_only_is_enforced_here(rig):
    rig.scheduler.put(Job("1", State.PENDING))
    await rig.restart(CONFIG + "read_only = true\n")
    assert await do(rig, "kill", 1) == [(1, "hpc is read-only in the config.")]
    for attempt in (submit(rig.worker, SPEC, ignore), resize(rig.worker, rig.job(1), Resize(slots=2))):
        with pytest.raises(Refused, match="read-only"):
            await attempt
    assert not {"kill", "send", "resize"} & set(rig.scheduler.calls)


def test_fewer_nodes_keep_what_each_node_has():
    spec = resized(JobSpec(slots=12, nodes=3, per_node=4, memory=3000), Resize(nodes=2))
    assert (spec.slots, spec.nodes, spec.per_node, spec.memory) == (8, 2, 4, 2000)


async def test_a_job_in_error_is_not_held_unseen(rig):
    rig.scheduler.put(Job("1", State.ERROR))
    await rig.poll()
    assert await do(rig, "hold", 1) == [(1, "It is stuck in error, so there is nothing to hold.")]
    assert rig.scheduler.calls["hold"] == 0


async def test_a_task_that_started_since_the_last_poll_no_longer_matches_and_is_spared(rig):
    tasks = [Job(f"7_{n}", State.PENDING, parent_id="7", task_id=str(n)) for n in range(1, 1201)]
    rig.scheduler.put(*tasks)
    await rig.poll()
    chosen = rig.reader.tasks(rig.job("7").uid)
    rig.scheduler.put(tasks[0]._replace(state=State.RUNNING))
    results = await act(rig.worker, ACTIONS["kill"], chosen, ignore, ["state:pending"])
    spared = results[chosen[0].uid]
    assert (spared.status, spared.message) == (1, "It is running, and no longer matches the filter.")
    assert rig.job("7").tasks == {"running": 1, "cancelled": 1199}
    assert rig.scheduler.calls["kill"] == 1


async def test_nothing_is_killed_under_a_filter_that_cannot_be_checked(rig):
    rig.scheduler.put(Job("1", State.PENDING))
    await rig.poll()
    rig.scheduler.faults["look"] = Unreachable("The link was lost.")
    (result,) = (await act(rig.worker, ACTIONS["kill"], [rig.job("1")], ignore, ["pending"])).values()
    assert (result.message, rig.scheduler.calls["kill"]) == ("Not killed: The link was lost.", 0)


async def test_a_resize_is_not_called_ignored_because_the_jobs_own_word_overtook_a_look(rig, monkeypatch):
    monkeypatch.setattr("qdeck_daemon.actions.resize.PAUSES", (0, 0))
    rig.scheduler.put(Job("1", State.PENDING, slots=1))
    await rig.poll()
    link = rig.worker.link
    look = link.backend.look

    def ended(job):
        return own_word.moved_on(job, Sign(started_at=5, ended_at=6, exit_code=0), since=0, now=9, has_retries=False)

    async def overtaken(jobs):
        reports = await look(jobs)
        if rig.scheduler.calls["resize"] and await link.tracker.record_own_word([rig.job(1).uid], ended):
            rig.scheduler.put(Job("1", State.SUCCEEDED, slots=4, started_at=5, ended_at=6, exit_code=0))
        return reports

    monkeypatch.setattr(link.backend, "look", overtaken)
    with pytest.raises(OutcomeUnknown, match="started meanwhile"):
        await resize(rig.worker, rig.job(1), Resize(slots=4))
    assert (rig.job(1).state, rig.job(1).slots) == (State.SUCCEEDED, 4)
