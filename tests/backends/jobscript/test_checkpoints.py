"""Saving, restoring and resubmitting."""

import os
import signal

from qdeck_backends.testing.waiting import wait_until
from qdeck_store.spec import Staging

OFTEN = Staging(checkpoint=("state",), checkpoint_every=1)
RARELY = Staging(checkpoint=("state",))
COUNT = "n=$(($(cat state 2>/dev/null || echo 0) + 1)); echo $n | tee state; "
LAST = 'touch "$ROOT/started-$n"; exec sleep 600'


def test_a_crashed_job_resumes_from_the_last_interval_and_keeps_the_one_before(node):
    line = f'{COUNT} until [ -e "$ROOT/go" ]; do sleep 0.1; done; {COUNT} {LAST}'
    job = node.start(line, scratch=OFTEN)
    wait_until(lambda: node.saved() == ["1\n"])
    (node.root / "go").touch()
    wait_until(lambda: node.saved("previous") == ["1\n"] and node.saved() == ["2\n"])
    os.killpg(job.pid, signal.SIGKILL)
    node.start(line, scratch=OFTEN, tag="another", memory=2**30, time=3600)
    node.wait_for("started-4")
    assert "resuming" in node.err


def test_a_failure_resumes_but_a_success_and_other_work_start_afresh(node):
    line = f"{COUNT} [ $n = 2 ]"
    assert (node.run(line, scratch=RARELY), node.out) == (1, "1\n")
    assert (node.run(line, scratch=RARELY, env={"OTHER": "work"}), node.out) == (1, "1\n")
    assert (node.run(line, scratch=RARELY), node.out) == (0, "2\n")
    assert (node.run(line, scratch=RARELY), node.out) == (1, "1\n")


def test_each_task_has_its_own_checkpoint(node):
    for task in "121":
        node.run(f"{COUNT} false", scratch=RARELY, array="1-2", task=task)
    assert node.saved() == ["2\n", "1\n"]


def test_a_crash_between_the_two_renames_leaves_the_previous_one(node):
    node.run(f"{COUNT} false", scratch=RARELY)
    (current,) = node.folder.glob("qdeck-checkpoints/*/current")
    current.rename(current.with_name("previous"))
    node.run(f"{COUNT} false", scratch=RARELY)
    assert node.out == "2\n"


def test_a_half_written_file_is_never_saved(node):
    writer = "while :; do echo half; sleep 0.05; done >state"
    job = node.start(f'echo whole >state; until [ -e "$ROOT/go" ]; do sleep 0.1; done; {writer}', scratch=OFTEN)
    wait_until(lambda: node.saved() == ["whole\n"])
    (node.root / "go").touch()
    wait_until(lambda: "half" in next(node.scratch.glob("*/work/state")).read_text())
    os.killpg(job.pid, signal.SIGTERM)
    job.wait(60)
    assert (node.saved(), node.saved("previous"), node.leftovers) == (["whole\n"], [], [])
    assert "the one before stands" in node.err


def test_a_file_that_changes_during_the_copy_is_read_again(node, monkeypatch):
    meddler = node.root / "bin/cp"
    meddler.parent.mkdir()
    meddler.write_text('#!/bin/sh\n/bin/cp "$@"\ngrep -q second state || echo second half >>state\n')
    meddler.chmod(0o755)
    monkeypatch.setenv("PATH", f"{meddler.parent}:{os.environ['PATH']}")
    node.run("echo first half >state; false", scratch=RARELY)
    assert (node.saved(), node.saved("previous")) == (["first half\nsecond half\n"], [])


def test_a_file_that_is_replaced_faster_than_it_is_copied_is_saved_and_the_command_goes_on(node):
    node.start("n=0; while echo $((n += 1)) >part; do mv part state; sleep 0.01; done", scratch=OFTEN)
    (earlier,) = wait_until(lambda: node.saved("previous"))
    wait_until(lambda: [state for state in node.saved() if int(state) > int(earlier)])


def test_a_command_that_saves_when_told_to_stop_has_that_kept(node):
    job = node.start(f"""trap 'echo last >state; exit' TERM; {COUNT} ({LAST}) & wait""", scratch=RARELY)
    node.wait_for("started-1")
    job.terminate()
    job.wait(60)
    assert (node.saved(), node.saved("previous")) == (["last\n"], ["1\n"])


def test_a_warning_of_suspension_saves_and_carries_on(node):
    line = f'{COUNT} touch "$ROOT/started"; until [ -e "$ROOT/go" ]; do sleep 0.1; done'
    job = node.start(line, scratch=RARELY, time=3600, dialect={"warns_of_suspension": True})
    node.wait_for("started")
    os.killpg(job.pid, signal.SIGUSR1)
    wait_until(lambda: node.saved() == ["1\n"])
    (node.root / "go").touch()
    assert job.wait(60) == 0


def test_resubmitting_is_bounded_and_starts_over_for_a_restart(node):
    def warned(run, tag):
        job = node.start(COUNT + LAST, scratch=Staging(checkpoint=("state",), resubmit=1), tag=tag)
        node.wait_for(f"started-{run}")
        job.send_signal(signal.SIGUSR1)
        return job

    assert warned(1, "first").wait(60) == 99
    job = warned(2, "first")
    wait_until(lambda: "used up its resubmits" in node.err)
    assert job.poll() is None
    assert warned(3, "second").wait(60) == 99


def test_a_last_checkpoint_that_cannot_be_saved_is_kept_on_scratch(node):
    (node.folder / "qdeck-checkpoints").touch()
    assert node.run(COUNT, scratch=RARELY) == 74
    assert (node.leftovers[0] / "work/state").read_text() == "1\n"
