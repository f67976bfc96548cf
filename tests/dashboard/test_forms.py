"""The submit form and its job files, adding a cluster, and logging in."""

import asyncio
import threading
import tomllib
from dataclasses import replace

import pytest
from msgspec.structs import astuple

from qdeck_daemon.rpc.messages import (
    AddCluster,
    CheckDefaultJob,
    ConfigFields,
    Detect,
    Login,
    Logout,
    RenameCluster,
    SetDefaults,
    Submit,
)
from qdeck_store.answers import ActionResult, Check, Progress, Prompt
from qdeck_store.errors import OutcomeUnknown
from qdeck_store.forms import Field
from qdeck_store.jobfile.building import read_job_file
from qdeck_store.profile import Ability
from qdeck_store.records import Node, Pool
from qdeck_store.states import NodeState
from qdeck_store.text.units import GIB
from qdeck_tui.dashboard.forms import shell
from qdeck_tui.dashboard.forms.draft import Draft
from qdeck_tui.dashboard.palette import Commands
from tests.dashboard.fakes import FULL

JOB_FILE = """\
# The nightly run
command = ["./solve", "two\\nlines", "$HOME"]
memory = "2G"  # measured
upload = ["in put"]

[scratch]
copy_out = ["*.txt"]

[clusters.hpc]
slots = 4
"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")


async def test_submit_previews_checks_shows_progress_and_goes_to_the_new_job(site, dashboard):
    site.job(1)
    finish = threading.Event()

    def submit(request, caller):
        caller.progress(Progress("Uploading data", 1, 4))
        finish.wait(30)
        site.job(99, "failed")
        return ActionResult("hpc:99", 0, "Submitted hpc:99.")

    site.client.answers[Submit] = submit
    async with dashboard() as user:
        user.press("s", *"echo hi", "tab", "tab", "3")
        await user.sees("#SLOTS 3")
        await user.fill(memory="8")
        user.press("enter")
        await user.until(lambda: "needs a unit" in user.app.screen.message.text)
        await user.fill(memory="8G")
        user.press("enter", "enter")
        await user.sees("25% Uploading data")
        finish.set()
        await user.until(lambda: user.selected.id == "99")
        ((cluster, spec),) = map(astuple, site.client.asked(Submit))
        assert (cluster, spec.command, spec.slots, spec.memory) == ("hpc", ("echo", "hi"), 3, 8 * GIB)


async def test_a_submit_with_an_unknown_outcome_is_not_offered_again(site, dashboard):
    site.client.answers[Submit] = OutcomeUnknown("The reply was lost.")
    async with dashboard() as user:
        user.press("s", *"true", "enter")
        await user.sees("The reply was lost.")
        await user.is_home()


async def test_the_form_follows_the_cluster_where_the_job_fits_best(site, dashboard):
    site.cluster("big", replace(FULL, queues=("wide",), queue_word="partition"), position=1)
    for cluster, pool, slots in (("hpc", "main", 4), ("big", "wide", 64)):
        site.record(Pool(pool, "up", slots, 0, slots, cluster=cluster))
        site.record(Node("n1", NodeState.IDLE, slots, 0, slots, pools=(pool,), cluster=cluster))
    async with dashboard() as user:
        user.press("s")
        await user.fill(command="true", slots="16")
        await user.sees("No node has 16 slots.", "big:wide")
        user.press("f4")
        await user.sees("Partition")
        user.press("ctrl+s")
        ((cluster, spec),) = map(astuple, await user.until(lambda: site.client.asked(Submit)))
        assert (cluster, spec.queue, spec.slots) == ("big", "wide", 16)


async def test_a_job_file_is_opened_edited_saved_and_recalled(site, dashboard, tmp_path):
    path = tmp_path / "night.toml"
    path.write_text(JOB_FILE)
    async with dashboard() as user:
        user.press("s", "ctrl+o", *"missing.toml", "enter")
        await user.sees("Can't read")
        await user.fill(file="../night.toml")
        user.press("enter")
        await user.sees("#SLOTS 4", "Copy out")
        await user.fill(memory="3G", slots="8")
        user.press("f2", "enter")
        await user.sees("Saved")
    assert path.read_text() == JOB_FILE.replace("2G", "3G").replace("slots = 4", "slots = 8")
    async with dashboard() as user:
        user.press("s", "ctrl+o", "enter")
        await user.sees("#SLOTS 8")
        user.press("ctrl+s")
        ((_, spec),) = map(astuple, await user.until(lambda: site.client.asked(Submit)))
        assert (spec.command, spec.upload) == (("./solve", "two\nlines", "$HOME"), ("in put",))


async def test_a_script_on_the_cluster_is_opened_and_given_arguments(site, dashboard):
    async with dashboard() as user:
        user.press("s", "ctrl+o")
        await user.fill(file="hpc:proj/run.sbatch")
        user.press("enter")
        await user.sees("Arguments")
        await user.fill(args="'a b' --flag")
        user.press("ctrl+s")
        ((cluster, spec),) = map(astuple, await user.until(lambda: site.client.asked(Submit)))
        assert (cluster, spec.remote_file, spec.args) == ("hpc", "hpc:proj/run.sbatch", ("a b", "--flag"))


def test_saving_elsewhere_keeps_paths_pointing_at_the_same_files(tmp_path):
    (tmp_path / "job.toml").write_text(JOB_FILE)
    draft = Draft(read_job_file(tmp_path / "job.toml"))
    draft.edits = {"copy_out": None, "name": "x"}
    draft.save(tmp_path / "cwd" / "copy.toml", "hpc")
    saved = tomllib.loads((tmp_path / "cwd" / "copy.toml").read_text())
    assert (saved["upload"], saved["name"], saved["clusters"]) == (["../in put"], "x", {"hpc": {"slots": 4}})
    assert "scratch" not in saved


async def test_adding_a_cluster_relays_prompts_and_finds_the_scheduler(site, dashboard):
    answers = []

    def detect(request, caller):
        ask = caller.ask
        answers.extend([ask(Prompt("Trust [SHA256:abc]?", confirm=True)), ask(Prompt("Code:"))])
        return ["gridengine"]

    site.client.answers |= {Detect: detect, ConfigFields: [Field("cell", default="x")], AddCluster: None}
    site.client.answers[CheckDefaultJob] = []
    async with dashboard() as user:
        user.press("A", *"me@brain.example.org", "enter")
        await user.sees("Trust [SHA256:abc]?")
        user.press("y")
        await user.fill(answer="s3cret")
        assert "s3cret" not in user.text
        user.press("enter")
        await user.sees("Found gridengine on me@brain.example.org", "Cell")
        user.press("enter")
        await user.is_home()
        assert answers == ["yes", "s3cret"]
        assert site.client.asked(AddCluster) == [
            AddCluster("brain", {"scheduler": "gridengine", "host": "me@brain.example.org"})
        ]


async def test_the_defaults_form_offers_what_the_site_demands_and_saves_only_changes(site, dashboard):
    site.paths.config.write_text('[clusters.hpc]\nscheduler = "local"\ndefaults = {memory = "1G", slots = 2}\n')
    site.insert("meta", key="config_signature", value=site.paths.config_signature())
    demand = Check("default job", False, "No.", defaults={"time": "1h", "memory": None})
    site.client.answers |= {CheckDefaultJob: [demand], SetDefaults: None}
    async with dashboard() as user:
        user.press("ctrl+p")
        await user.sees("Search for a command")
        user.type("defaults")
        await user.sees("Set the defaults of hpc")
        user.press("enter")
        await user.sees("hpc refuses a job that asks for nothing")
        user.press("ctrl+s")
        await user.sees("A job would still be refused")
        assert site.client.asked(SetDefaults) == [SetDefaults("hpc", {"memory": None, "time": "1h"})]


async def test_a_folder_with_a_project_file_is_sent_with_the_job(site, dashboard, tmp_path):
    (tmp_path / "qdeck.toml").write_text('memory = "3G"')
    async with dashboard() as user:
        user.press("s", *"true", "enter")
        ((_, spec),) = map(astuple, await user.until(lambda: site.client.asked(Submit)))
        assert (spec.origin, spec.subfolder, spec.memory) == (str(tmp_path), "cwd", 3 * GIB)


async def test_a_cluster_that_needs_a_login_gets_one(site, dashboard):
    site.cluster(health="needs-login", error="It asks for a password.")
    site.client.answers[Login] = lambda request, caller: f"{request.cluster} got {caller.ask(Prompt('Password:'))}"
    async with dashboard() as user:
        await user.sees("hpc needs a login: press L", "can't be read")
        user.press("L")
        await user.sees("Password:")
        user.press("escape")
        await user.sees("hpc got None")


async def test_a_logout_asks_first_while_nodes_are_billed(site, dashboard):
    site.cluster(profile=replace(FULL, abilities=(Ability.CREDENTIALS,)))
    site.record(Pool("work", "steady", billed_nodes=2))
    site.client.answers[Logout] = "Logged out."
    async with dashboard() as user:
        user.home.log_out("hpc")
        await user.until(lambda: "Pool work has 2 nodes billing" in user.text or site.client.asked(Logout))
        assert site.client.asked(Logout) == []
        user.press("y")
        await user.sees("Logged out.")


async def test_choosing_another_cluster_changes_nothing_else_in_a_shells_request(site, dashboard, monkeypatch):
    for name in ("hpc", "lab"):
        site.cluster(name, replace(FULL, shell_keys=("slots", "directives")))
    places = []
    monkeypatch.setattr(shell, "_lend_terminal", lambda app, session, place, way: places.append(place) or "Done.")
    async with dashboard() as user:
        user.press("i")
        await user.fill(slots="2", directives="--nice --exclusive")
        await choose_next_cluster(user)
        user.press("ctrl+s")
        (place,) = await user.until(lambda: places)
    assert (place.cluster, place.is_kept) == ("lab", False)
    assert (place.where.slots, place.where.directives) == (2, ("--nice", "--exclusive"))


async def test_choosing_another_cluster_keeps_a_notebooks_modules_apart(site, dashboard):
    for name in ("hpc", "lab"):
        site.cluster(name, replace(FULL, submit_keys=("time", "modules")))
    async with dashboard() as user:
        user.press("N")
        await user.fill(modules="gcc cuda")
        await choose_next_cluster(user)
        assert user.app.screen.values() == {"cluster": "lab", "modules": ["gcc", "cuda"]}


async def choose_next_cluster(user):
    form = user.app.screen
    before = form.controls["cluster"]
    form.focus_field("cluster")
    user.press("right")
    await user.until(lambda: (now := form.controls["cluster"]) is not before and now.widget.has_focus)


@pytest.mark.parametrize(("key", "field", "complaint"), [("w", "port", "not a port"), ("U", "since", "not a duration")])
async def test_a_form_whose_only_field_is_blank_says_what_to_type(site, dashboard, key, field, complaint):
    site.job(1)
    async with dashboard() as user:
        await user.sees("job-1")
        user.press(key)
        await user.fill(**{field: ""})
        user.press("enter")
        await user.sees(complaint)


async def test_a_pause_in_the_middle_of_typing_a_grid_leaves_the_form_open(dashboard):
    async with dashboard() as user:
        user.press("s")
        await user.fill(command="true", grid="lr")
        await user.sees("grid: expected a table")
        user.press("f3")
        await user.sees("Retries")
        assert user.app.screen.controls["grid"].text == "lr"


async def test_a_cluster_is_renamed_from_the_palette(site, dashboard):
    site.cluster()
    site.client.answers[RenameCluster] = "Renamed hpc to big."
    async with dashboard() as user:
        user.press("ctrl+p")
        await user.sees("Submit a job")
        user.type("rename")
        await user.sees_no("Submit a job")
        await user.sees("Rename the cluster hpc")
        user.press("enter")
        await user.fill(name="big")
        user.press("enter")
        await user.until(lambda: site.client.asked(RenameCluster) == [RenameCluster("hpc", "big")])


async def test_on_a_small_screen_the_form_scrolls_to_the_fields_that_f3_adds(site, dashboard):
    async with dashboard(size=(80, 24)) as user:
        user.press("s")
        await user.sees("Submit a job")
        user.press("f3")
        await user.sees("│ Script ")


async def test_enter_in_the_palette_takes_what_was_typed_however_quickly(site, dashboard, monkeypatch):
    search = Commands.search

    async def slowly(provider, query):
        await asyncio.sleep(0.5)
        async for hit in search(provider, query):
            yield hit

    monkeypatch.setattr(Commands, "search", slowly)
    site.cluster()
    async with dashboard() as user:
        user.press("ctrl+p")
        await user.sees("Submit a job")
        user.type("rename")
        user.press("enter")
        await user.sees("New name")


async def test_a_notice_shows_once_while_a_dialog_is_open(site, dashboard):
    site.cluster()
    async with dashboard(size=(200, 50)) as user:
        await user.sees("No jobs")
        user.app.notify("Take note.", timeout=600)
        await user.sees("Take note.")
        user.press("A")
        await user.sees("Cancel")
        await user.sees("Take note.")
        await user.until(lambda: not user.home.query_one("ToastRack").display)
        user.press("escape")
        await user.sees_no("Cancel")
        await user.sees("Take note.")
