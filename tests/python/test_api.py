"""`import qdeck`, with a real daemon."""

import asyncio
import inspect
import logging
import pkgutil
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import psutil
import pytest

import qdeck as api
from qdeck import keywords
from qdeck_store.jobfile.building import JOB_FIELDS, RESIZE_FIELDS, SHELL_FIELDS

pytestmark = [pytest.mark.xdist_group("python"), pytest.mark.usefixtures("home")]

MANUAL = (Path(__file__).parents[2] / "docs/reference/python.md").read_text()


@pytest.fixture(scope="module")
def failed(home):
    return api.submit("echo one; echo two; echo MemoryError >&2; echo 7 >made; exit 3", memory="1G").wait(120)


def test_the_manuals_examples_run(home, capfd):
    (home.cwd / "simulate").write_text('#!/bin/sh\necho "step $1"; echo 42 >"answer-$1"\n')
    (home.cwd / "simulate").chmod(0o755)
    (home.cwd / "job.toml").write_text('command = "echo from the file"\n')
    exec("\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)), {})
    printed, complaints = capfd.readouterr()
    assert re.match(r"hpc:\d+ succeeded 0 step 7\n", printed)
    assert all(text in printed for text in ("3 step 3", "from the file", "fits now", "Exit code 3."))
    assert ((home.cwd / "results" / "answer-7").read_text(), complaints) == ("42\n", "")


def test_the_manual_names_every_function_method_and_error():
    names = [name for name in api.__all__ if inspect.isfunction(value := getattr(api, name)) or _is_error(value)]
    names += [name for name, value in vars(api.Job).items() if inspect.isfunction(value) and name[0] != "_"]
    assert [name for name in names if not re.search(rf"`(qdeck\.)?{name}\b", MANUAL)] == []


def _is_error(value):
    return inspect.isclass(value) and issubclass(value, api.QdeckError)


def test_attributes_are_the_json_fields(home, failed):
    job, shown = api.job(failed.ref), home.job(failed.ref)
    assert {name: getattr(job, name) for name in shown} == shown
    assert (job.state, job.state.is_final, job.exit_code) == ("failed", True, 3)


def test_answers_are_those_of_the_commands(home, failed):
    why = failed.why()
    assert "ran out of memory" in why.summary
    assert (f"{why}\n", msgspec.to_builtins(why)) == (home.run("why", failed.ref).stdout, home.json("why", failed.ref))
    assert failed.script() == f"{failed.command}\n" == home.run("script", failed.ref).stdout
    assert f"{failed.usage()}\n" == home.run("usage", failed.ref).stdout


def test_logs_come_whole_or_in_part(failed):
    assert (failed.logs(), failed.logs(tail=1), failed.logs(grep="ONE")) == ("one\ntwo\n", "two\n", "one\n")
    assert (list(failed.follow(tail=1)), list(failed.follow(stderr=True))) == (["two\n"], ["MemoryError\n"])
    assert b"".join(failed.raw_logs()) == b"one\ntwo\n"


def test_a_fetch_that_would_replace_an_edit_raises(home, failed):
    (copy,) = failed.fetch("made", to=home.cwd / "edited")
    copy.write_text("mine")
    with pytest.raises(api.Refused, match="was kept"):
        failed.fetch("made", to=home.cwd / "edited")
    assert copy.read_text() == "mine"


def test_a_filter_chooses_among_ended_jobs_too(home, failed):
    assert failed not in api.jobs()
    assert failed in api.jobs("exit:3 age<1d") and failed in api.history("state:failed", since="1h")
    assert failed.ref in [job["ref"] for job in home.json("jobs", "exit:3")]
    assert api.jobs("exit:99") == []


def test_a_restart_gives_the_job_to_follow(failed):
    again = failed.restart(memory="2G")
    assert (again != failed, again.wait(120).memory) == (True, 2 * 2**30)


def test_an_empty_filter_restarts_nothing(failed):
    with pytest.raises(api.UsageError, match="The filter is empty"):
        failed.restart(filter="")
    with pytest.raises(api.UsageError, match="The filter is empty"):
        api.restart(failed, filter="")


def test_a_call_on_several_jobs_tries_them_all(failed):
    held = api.submit(["true"], hold=True)
    with pytest.raises(api.Refused, match=f"{failed.ref}: It has already left"):
        api.kill([failed, held.ref])
    assert held.wait(120).state == "cancelled"


def test_it_works_inside_a_running_loop_and_from_threads():
    async def notebook_cell():
        return api.submit(["echo", 1.5]).wait(120).logs()

    assert asyncio.run(notebook_cell()) == "1.5\n"
    with ThreadPoolExecutor() as pool:
        jobs = list(pool.map(lambda number: api.submit(["echo", number]), range(3)))
        assert list(pool.map(lambda job: job.wait(120).logs(), jobs)) == ["0\n", "1\n", "2\n"]


def test_jobs_that_are_kept_hold_no_files_open(failed):
    before = psutil.Process().num_fds()
    kept = [api.job(failed.ref) for _ in range(50)]
    assert (len(set(kept)), psutil.Process().num_fds()) == (1, before)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: api.submit(["true"], memroy="1G"), "did you mean 'memory'"),
        (lambda: api.submit(["true"], memory=8), "needs a unit"),
        (lambda: api.submit(["true"], cluster="hcp"), "No cluster is named 'hcp'"),
        (lambda: api.submit(), "Give a command"),
        (lambda: api.submit(file="missing.toml"), "missing.toml"),
        (lambda: api.job("hpc:9999"), "No job hpc:9999"),
        (lambda: api.jobs("colour:red memory>lots"), "lots|colour"),
        (lambda: api.wait("hpc:1", timeout="soon"), "soon|No job"),
    ],
)
def test_bad_input_is_a_usage_error_that_names_the_cause(call, words, capfd):
    with pytest.raises(api.UsageError, match=words):
        call()
    assert capfd.readouterr() == ("", "")


def test_notes_are_logged_and_kept_on_the_job(home, caplog):
    (home.cwd / "project").mkdir()
    (home.cwd / "project" / ".env").write_text("KEY=1")
    (home.cwd / "project" / "code").write_text("")
    with caplog.at_level(logging.WARNING, "qdeck"):
        job = api.submit(["true"], upload=[home.cwd / "project"])
    assert ".env" in job.notes[0] and job.notes[0] in caplog.messages


def test_clusters_can_be_listed_added_and_removed(home):
    assert api.add_cluster("more", scheduler="local", slots=3).health == "ok"
    assert [(node.cluster, node.slots_total) for node in api.slots("more")] == [("more", 3)]
    api.rename_cluster("more", "other")
    api.remove_cluster("other")
    assert ([each.name for each in api.clusters()], api.refresh()) == (["hpc"], {"hpc": None})
    assert api.pools()[0].slots_total == 8 and api.scratch()[0].bytes_free
    assert api.daemon_status().pid == api.start_daemon()
    assert all(check.ok for check in api.doctor()) and api.status().clusters == {}


@pytest.mark.parametrize(
    ("typed", "fields"),
    [(keywords.JobKeys, JOB_FIELDS), (keywords.ShellKeys, SHELL_FIELDS), (keywords.Sizes, RESIZE_FIELDS)],
)
def test_the_typed_keywords_are_the_job_files_keys(typed, fields):
    assert set(typed.__annotations__) == {field.name for field in fields} - {"command"}


def test_no_module_hides_a_function():
    assert {module.name for module in pkgutil.iter_modules(api.__path__)}.isdisjoint(api.__all__)


def test_importing_it_loads_nothing_else():
    program = "import sys, qdeck; print([name for name in sys.modules if name.startswith(('qdeck', 'msgspec'))])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "['qdeck']\n"
