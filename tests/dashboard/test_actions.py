"""What keys are offered for a job or pool, and what they ask of the daemon."""

import threading
from dataclasses import replace

import pytest

from qdeck_daemon.rpc.messages import (
    Act,
    FindLeftovers,
    Freshen,
    Operate,
    OperationCall,
    Recall,
    RemoveLeftovers,
    ResizeJob,
    RestartJobs,
)
from qdeck_store.answers import ActionResult, Leftover, Progress
from qdeck_store.errors import Refused
from qdeck_store.forms import Field, Kind
from qdeck_store.profile import Ability, Operation, TargetKind
from qdeck_store.records import Pool, Scratch
from qdeck_store.spec import JobSpec, Resize, Restart
from qdeck_store.text.units import GIB
from tests.dashboard.fakes import FULL

NODES = Field("nodes", Kind.COUNT, required=True)
CLOUD = replace(
    FULL,
    operations=(
        Operation(
            "create", TargetKind.POOL, "Create a pool", (NODES, Field("os", Kind.CHOICE, choices=("[b]linux", "w")))
        ),
        Operation("resize", TargetKind.POOL, "Resize", (NODES,), states=("steady",)),
        Operation("delete", TargetKind.POOL, "Delete", destructive=True),
        Operation("move", TargetKind.JOB, "Move [it]", (Field("queue"),)),
    ),
)


async def test_the_footer_offers_only_what_the_job_can_do(site, dashboard):
    expected = {
        "failed": {"Logs"},
        "error": {"Kill", "Clear", "Resize"},
        "held": {"Kill", "Release", "Resize"},
        "pending": {"Kill", "Hold", "Resize"},
        "running": {"Kill", "Logs", "Attach"},
    }
    words = set().union(*expected.values(), {"Restart"})
    for state in expected:
        site.job(state, state)
    async with dashboard(size=(160, 30)) as user:
        for state in reversed(expected):
            await user.sees(f"hpc:{state}")
            await user.until(lambda: words & set(user.keys_offered.split()) == expected[state])  # noqa: B023
            user.press("j")


async def test_a_read_only_cluster_offers_no_action(site, dashboard):
    site.cluster(profile=CLOUD, read_only=1)
    site.job(1)
    site.record(Pool("p", "steady"))
    async with dashboard() as user:
        await user.sees("l Logs", "read-only")
        assert not {"Kill", "Submit", "Shell", "Attach"} & set(user.keys_offered.split())
        user.press(*"xyHRrsia3nrxy2")
        await user.until(lambda: user.home.view.NAME == "slots")
        assert user.app.screen is user.home
        assert site.client.calls == site.client.asked(Freshen)


async def test_kill_acts_on_the_jobs_it_named_though_the_table_moved(site, dashboard):
    site.job(1)
    named = site.job(2)
    async with dashboard() as user:
        user.press("x")
        await user.sees("Kill hpc:2?")
        site.job(3)
        site.change(named, archived=1)
        await user.until(lambda: user.selected.id != "2")
        user.press("enter", "y")
        await user.sees("Killed hpc:2")
        assert site.client.asked(Act) == [Act("kill", [named])]


async def test_a_bulk_kill_skips_ended_jobs_shows_progress_and_reports_refusals(site, dashboard):
    uids = [site.job(1), site.job(2, "failed"), site.job(3), site.job(4)]
    finish = threading.Event()

    def act(request, caller):
        caller.progress(Progress("", 1, 2))
        finish.wait(30)
        return [ActionResult("hpc:1", 1, "Access [denied]."), ActionResult("hpc:3", 0, "")]

    site.client.answers[Act] = act
    async with dashboard() as user:
        user.press("j", " ", " ", " ", "x", "y")
        await user.sees("… killing", "Killing 1/2")
        finish.set()
        await user.sees("Killed hpc:3", "1 job not killed", "hpc:1: Access [denied].")
        assert site.client.asked(Act) == [Act("kill", [uids[0], uids[2]])]
        await user.sees_no("killing")


@pytest.mark.parametrize(("state", "action"), [("pending", "hold"), ("held", "release"), ("error", "clear")])
async def test_one_key_holds_releases_and_clears(site, dashboard, state, action):
    uid = site.job(1, state)
    async with dashboard() as user:
        user.press("H")
        assert await user.until(lambda: site.client.asked(Act)) == [Act(action, [uid])]


async def test_resize_sends_only_what_changed_and_keeps_the_form_on_a_refusal(site, dashboard):
    uid = site.job(1, "pending", slots=2, memory=GIB + 5, time_limit=5400)
    site.client.answers[ResizeJob] = Refused("No node is that large.")
    async with dashboard() as user:
        user.press("r", "enter")
        await user.sees("Nothing has changed.", "1h30m")
        await user.fill(slots="64")
        user.press("enter")
        await user.sees("No node is that large.")
        site.client.answers[ResizeJob] = "Resized to 4."
        await user.fill(slots="4")
        user.press("enter")
        await user.is_home()
        assert site.client.asked(ResizeJob) == [ResizeJob(uid, Resize(slots=64)), ResizeJob(uid, Resize(slots=4))]


async def test_a_running_job_that_cannot_be_resized_is_offered_a_restart(site, dashboard):
    site.submitted_here(site.job(1, memory=GIB))
    async with dashboard() as user:
        user.press("r")
        await user.fill(memory="2G")
        user.press("enter")
        await user.sees("Restart hpc:1 instead?")
        assert not site.client.asked(RestartJobs)
        user.press("y")
        await user.sees("Restarted as hpc:99.")
        assert site.client.asked(RestartJobs)[0].how.change == Resize(memory=2 * GIB)
        assert not site.client.asked(ResizeJob)


async def test_restart_proposes_the_failed_tasks_with_more_memory(site, dashboard):
    failure = {"memory": GIB, "cause": "out-of-memory", "started_at": 1}
    site.submitted_here(site.array(7, ["failed", "failed"], "failed", **failure))
    async with dashboard() as user:
        await user.sees("Out of memory (it asked for 1G).", "2 tasks: 1-2")
        user.press("R", "enter")
        asked = (await user.until(lambda: site.client.asked(RestartJobs)))[0].how
        assert asked == Restart(Resize(memory=2 * GIB), failed_only=True)


async def test_a_job_from_elsewhere_shows_its_script_and_can_be_restarted(site, dashboard):
    site.cluster(profile=replace(FULL, abilities=(*FULL.abilities, Ability.RECALL)))
    site.job(1, state="failed", command="run.sh [b]x")
    site.client.answers[Recall] = JobSpec(native="#!/bin/sh\necho [red]$1\n")
    async with dashboard() as user:
        await user.sees("run.sh [b]x")
        user.press("v")
        await user.sees("What hpc:1 runs", "echo [red]$1")
        user.press("escape", "R", "enter")
        await user.sees("Restarted as hpc:99.")


async def test_pools_are_created_resized_and_deleted_by_keys(site, dashboard):
    site.cluster(profile=CLOUD)
    site.record(Pool("p", "steady"))
    site.record(Pool("q", "resizing", nodes=1, target_nodes=4, warnings=("The quota is used up.",)))
    async with dashboard() as user:
        user.press("3", "n", *"new", "enter")
        await user.sees("nodes is missing")
        user.press("2", "tab", "right")
        await user.sees("[b]linux")
        user.press("ctrl+s")
        await user.is_home()
        user.press("r", "5", "enter")
        await user.until(lambda: len(site.client.asked(Operate)) == 2 and user.app.screen is user.home)
        user.press("j")
        await user.sees("1 → 4", "The quota is used up.", "hpc:q")
        await user.until(lambda: "Resize" not in user.keys_offered)
        user.press("x", "y")
        await user.until(lambda: len(site.client.asked(Operate)) == 3)
        assert [[each.call.name, each.call.subject, each.call.values] for each in site.client.asked(Operate)] == [
            ["create", "new", {"nodes": 2, "os": "[b]linux"}],
            ["resize", "p", {"nodes": 5}],
            ["delete", "q", {}],
        ]


async def test_a_schedulers_own_operation_is_in_the_palette(site, dashboard):
    site.cluster(profile=CLOUD)
    uid = site.job(1)
    async with dashboard() as user:
        user.press("ctrl+p")
        await user.sees("Submit a job")
        user.type("move")
        await user.sees_no("Submit a job")
        await user.sees("Move [it]: hpc:1")
        user.press("enter")
        await user.fill(queue="gpu")
        user.press("enter")
        (request,) = await user.until(lambda: site.client.asked(Operate))
        assert request.call == OperationCall("hpc", "job", "move", uid, {"queue": "gpu"})


async def test_only_qdecks_own_folders_without_results_are_removed(site, dashboard):
    site.record(Scratch(None, "/work"))
    spare = Leftover("n1", "/work/spare", "1", "tag1")
    found = [spare, Leftover("n1", "/work/results", "2", "tag2", has_results=True), Leftover(None, "/work/mine")]
    site.client.answers |= {FindLeftovers: found, RemoveLeftovers: [None]}
    async with dashboard() as user:
        user.press("4", "u")
        await user.sees("/work/mine", "only copy", "x Remove")
        user.press("x", "y")
        assert await user.until(lambda: site.client.asked(RemoveLeftovers)) == [RemoveLeftovers("hpc", [spare])]
