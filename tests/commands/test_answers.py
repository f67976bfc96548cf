"""Logs, history, placement and alerts, on real local jobs."""

import csv
import io
import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from qdeck_backends.testing.command import EXECUTABLE


def test_logs_follow_tail_and_search(qdeck):
    ref = qdeck.submit("local", "--", "sh", "-c", "seq 300000; sleep 1; echo last; echo oops >&2")
    followed = qdeck.run("logs", "--follow", ref).stdout
    assert followed == "".join(f"{number}\n" for number in range(1, 300001)) + "last\n"
    assert qdeck.run("logs", "-n", "2", ref).stdout == "300000\nlast\n"
    assert qdeck.run("logs", "-n", "200001", ref).stdout.startswith("100001\n")
    assert qdeck.json("logs", "--grep", "LAST", ref) == [{"line": "last"}]
    assert qdeck.run("logs", "--stderr", ref).stdout == "oops\n"


def test_a_failed_jobs_empty_log_points_to_its_errors(qdeck):
    ref = qdeck.submit("local", "--", "sh", "-c", "echo oops >&2; exit 1")
    qdeck.run("wait", ref, status=1)
    qdeck.terminal("logs", ref).wait_for("wrote nothing to stdout. To see its errors, give --stderr.")


@pytest.mark.skipif(sys.platform != "linux", reason="the job finds its log through /proc")
def test_a_huge_log_costs_only_what_is_read(qdeck):
    script = 'echo first; truncate -s 5G "$(readlink /proc/$$/fd/1)"; printf "\\nlast\\n" >>/dev/stdout'
    ref = qdeck.submit("local", "--", "sh", "-c", script)
    qdeck.run("wait", ref)
    tail = qdeck.run("logs", "-n", "10", ref)
    assert (tail.stdout, "inside a line" in tail.stderr) == ("\nlast\n", True)
    head = ["bash", "-c", '"$0" logs "$1" | head -1; echo "${PIPESTATUS[0]}"', EXECUTABLE, ref]
    assert subprocess.run(head, env=qdeck.env, capture_output=True, text=True).stdout == "first\n141\n"


def test_failures_are_grouped_and_rerun(qdeck):
    script = "case $QDECK_TASK_ID in 1) ;; 2) kill -SEGV $$ ;; *) echo MemoryError >&2; exit 3 ;; esac"
    ref = qdeck.submit("local", "--array", "1-4", "--", "sh", "-c", script)
    qdeck.run("wait", ref, status=1)
    answer = qdeck.json("why", ref)
    assert answer["summary"] == "3 of 4 tasks failed."
    assert [(group["summary"], group["task_ids"]) for group in answer["failures"]] == [
        ("Exit code 3.", "3-4"),
        ("Killed by signal 11 (segmentation fault).", "2"),
    ]
    assert qdeck.json("why", f"{ref}_3")["stderr"] == "MemoryError\n"
    assert qdeck.run("why", f"{ref}_4").stdout.startswith(
        "Exit code 3. Its last words suggest that it ran out of memory"
    )


def test_history_works_offline_and_names_cannot_become_formulas(qdeck):
    names = ["=HYPERLINK(1)", "@sum", "a;=1", "plain€"]
    qdeck.run("wait", *(qdeck.submit("local", f"--name={name}", "--", "true") for name in names))
    qdeck.run("daemon", "stop")
    qdeck.env["PYTHONIOENCODING"] = "ascii"
    exported = csv.DictReader(io.StringIO(qdeck.run("history", "--csv").stdout))
    assert {row["name"] for row in exported} == {"'=HYPERLINK(1)", "'@sum", "a;'=1", "plain?"}
    assert [job["name"] for job in qdeck.json("history", "state:succeeded", "pla")] == ["plain€"]
    qdeck.run("daemon", "status", status=1)


def test_history_is_kept_for_as_long_as_the_config_says(qdeck, wait_until):
    live = qdeck.submit("local", "--hold", "--", "true")
    qdeck.run("wait", qdeck.submit("local", "--array", "1-2", "--", "true"))
    qdeck.run("daemon", "stop")
    with closing(sqlite3.connect(qdeck.home / "state" / "store.db")) as store, store:
        store.execute("UPDATE jobs SET ended_at = ended_at - 2 * 86400")
    qdeck.configure({"keep_history": "1d"}, local={"scheduler": "local"})
    qdeck.run("daemon", "start")
    wait_until(lambda: [job["ref"] for job in qdeck.json("jobs", "--all", "--tasks")] == [live])


def test_history_filters_by_age_and_run_time(qdeck):
    ref = qdeck.submit("local", "--", "true")
    qdeck.run("wait", ref)
    found = [[job["ref"] for job in qdeck.json("history", text)] for text in ("age<1d", "time<1h", "time>1h")]
    assert found == [[ref], [ref], []]


def test_where_ranks_the_queues(qdeck):
    qdeck.configure(
        **{name: {"scheduler": "local", "slots": n} for name, n in (("small", 1), ("busy", 4), ("free", 4))}
    )
    qdeck.wait_for(qdeck.submit("busy", "--slots", "3", "--", "sleep", "300"), "running")
    qdeck.run("refresh")
    ranking = qdeck.json("where", "--slots", "2")
    assert [(each["cluster"], each["fit"]) for each in ranking] == [
        ("free", "fits now"),
        ("busy", "would wait"),
        ("small", "never"),
    ]
    assert ranking[2]["why"] == "No node has 2 slots."
    assert qdeck.run("where", "--memory", "100T", status=1).stdout.count("No node has 100T of memory.") == 3


def test_an_alert_reaches_its_command_once_across_a_restart(qdeck, wait_until):
    received = qdeck.cwd / "alerts"
    rule = {"on": ["failed"], "command": f"cat >> {received}"}
    qdeck.configure({"alerts": [rule]}, local={"scheduler": "local"})
    refs = []
    for count in (1, 2):
        refs.append(qdeck.submit("local", "--name", "$(boom)", "--", "false"))
        qdeck.run("wait", refs[-1], status=1)
        qdeck.run("daemon", "stop")
        qdeck.run("daemon", "start")
        wait_until(lambda count=count: received.exists() and received.read_text().count("\n") >= count)
    alerts = [json.loads(line) for line in received.read_text().splitlines()]
    assert [(alert["event"], alert["refs"]) for alert in alerts] == [("failed", [ref]) for ref in refs]
    assert alerts[0]["summary"] == f"{refs[0]} ($(boom)) failed: Exit code 1."
    assert alerts[0]["at"].endswith("Z")


def test_doctor_runs_jobs(qdeck):
    # A stand-in, as this machine may have no MPI.
    (launcher := qdeck.cwd / "mpiexec").write_text('#!/bin/sh\nshift 2; exec "$@"\n')
    launcher.chmod(0o755)
    qdeck.env["PATH"] = f"{qdeck.cwd}:{qdeck.env['PATH']}"
    checks = {check["name"]: check["ok"] for check in qdeck.json("doctor", "local", "--run-jobs")}
    assert checks.keys() >= {"store", "listing", "independent job", "array job", "communicating job"}
    assert all(checks.values())
