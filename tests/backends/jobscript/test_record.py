"""The job's own record, and the script that stays around a plain command to write it."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from qdeck_backends.testing.waiting import wait_until
from qdeck_store.spec import Parallel, Staging

KINDS = {"plain": {}, "staged": {"scratch": Staging()}, "shards": {"parallel": Parallel.SHARDS, "nodes": 3}}
# Notes each signal in $ROOT/signals, and ends with status 5 after SIGTERM.
LISTENER = """
import os, signal
os.chdir(os.environ["ROOT"])
wanted = {signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
with open("signals", "w", buffering=1) as file:
    while (number := signal.sigwait(wanted)) != signal.SIGTERM:
        print(number.name, file=file)
raise SystemExit(5)
"""


@pytest.mark.parametrize("kind", KINDS)
def test_every_run_adds_its_start_its_status_and_its_end(node, kind):
    began = int(time.time())
    for status in (255, 0):
        assert node.run(f"exit {status}", array="4-5", task="5", **KINDS[kind]) == status
    lines = [line.split() for line in node.record("tag.5") if not line.startswith("warning")]
    assert [word for word, _ in lines] == ["start", "exit", "end"] * 2
    assert (lines[1][1], lines[4][1]) == ("255", "0")
    assert began <= int(lines[0][1]) <= int(lines[-1][1]) <= time.time()


@pytest.mark.parametrize("name", ["INT", "PIPE", "TERM", "KILL"])
def test_a_plain_commands_signal_is_told_from_the_same_exit_code(node, name):
    number = signal.Signals[f"SIG{name}"]
    assert (node.run(f"kill -s {name} $$"), node.record()[-2], node.err) == (-number, f"signal {number}", "")
    assert (node.run(f"exit {128 + number}"), node.record()[-2]) == (128 + number, f"exit {128 + number}")


def witnesses(job):
    with suppress(psutil.NoSuchProcess):
        return [each for each in psutil.Process(job.pid).children() if each.cmdline() == ["sleep", "2000000000"]]


def test_a_signal_reaches_a_plain_command_once_whether_it_is_sent_to_the_script_or_to_the_job(node):
    job = node.start(command=(sys.executable, "-c", LISTENER))
    node.wait_for("signals")
    sent = []
    for send, name in [(os.kill, "USR1"), (os.killpg, "USR2"), (os.kill, "INT"), (os.killpg, "INT"), (os.kill, "QUIT")]:
        before = wait_until(lambda: witnesses(job))
        send(job.pid, signal.Signals[f"SIG{name}"])
        sent.append(f"SIG{name}")
        wait_until(lambda: (node.root / "signals").read_text().split() == sent)
        if send is os.killpg:
            wait_until(lambda before=before: witnesses(job) not in (None, [], before))
    family = wait_until(lambda: witnesses(job))
    job.terminate()
    assert (job.wait(60), node.record()[-2], node.err) == (5, "exit 5", "")
    assert (node.root / "signals").read_text().split() == sent
    assert not any(each.is_running() for each in family)


@pytest.mark.parametrize("node", ["dash", "bash"], indirect=True)
@pytest.mark.parametrize("delay", [None, 0.3, 1])
def test_a_plain_job_that_is_killed_dies_of_the_signal(node, delay):
    """A command that takes a moment to die is still there when the script looks at the signal."""
    linger = f"trap 'sleep {delay}; trap - TERM; kill $$' TERM; " if delay else ""
    job = node.start(f'{linger}sleep 600 & touch "$ROOT/started"; wait')
    node.wait_for("started")
    wait_until(lambda: witnesses(job))
    os.killpg(job.pid, signal.SIGTERM)
    assert (job.wait(60), node.record()[-2], node.err) == (-signal.SIGTERM, "signal 15", "")


@pytest.mark.parametrize("ignored", ["", "trap '' QUIT HUP;"])
def test_a_plain_command_inherits_input_descriptors_and_signal_dispositions(node, ignored):
    line = "cat - /dev/fd/9; grep SigIgn /proc/$$/status; ls /proc/$$/fd"
    node.run(line)

    def output(*words):
        start = ["sh", "-c", f'{ignored} exec "$@" 9</etc/passwd', "sh"]
        return subprocess.run([*start, *words], input=b"typed\n", capture_output=True, check=True).stdout

    assert output(*node.shell, node.root / "job-0.sh") == output("sh", "-c", line)


@pytest.mark.parametrize("kind", KINDS)
def test_a_record_that_cannot_be_written_does_not_fail_the_job(node, kind):
    (node.folder / ".qdeck").touch()
    assert (node.run("true", **KINDS[kind]), node.err) == (0, "")


def test_the_record_has_the_status_from_before_the_dialect_changed_it(node):
    assert node.run("exit 99", dialect={"before_exit": "qdeck_status=227"}) == 227
    assert node.record()[-2] == "exit 99"


def test_a_rank_that_succeeds_does_not_speak_for_the_job(node):
    for rank, status in enumerate([0, 0, 7]):
        node.run(f"exit {status}", dialect={"rank": str(rank)})
    assert [line.split()[0] for line in node.record()] == ["start", "end", "exit", "end"]
    assert node.record()[2] == "exit 7"


def test_warnings_keep_to_one_line_and_are_bounded(node):
    flood = 'for each in $(seq 60); do qdeck_warn "$each $ODD"; done'
    node.run("true", dialect={"before_exit": f"ODD=$(printf 'a\\nexit 3\\r%05000d' 0); {flood}"})
    assert len(node.warnings) == 50 and "more warnings" in node.warnings[-1]
    assert node.warnings[0].startswith("1 a?exit 3?000") and len(node.warnings[0]) == 1000
    assert len(node.record()) == 53


def test_shards_outlast_a_read_only_tmout(node, monkeypatch):
    (node.root / "profile").write_text("readonly TMOUT")
    monkeypatch.setenv("TMOUT", "1")
    on_host = """sh -c 'BASH_ENV=$ROOT/profile exec bash'"""
    assert node.run("sleep 2.5; echo done", dialect={"on_host": on_host}, scratch=Staging(), **KINDS["shards"]) == 0
    assert (node.out, node.err) == ("done\n" * 3, "")


def test_a_shard_that_loses_its_lifeline_fails_the_job(node):
    on_host = """sh -c 'sed "/^qdeck_finish$/ { N; q; }" | /bin/sh'"""
    assert node.run("exec sleep 600", dialect={"on_host": on_host}, **KINDS["shards"]) == 143
    assert "failed with status 143" in node.warnings[0]


@pytest.mark.parametrize("kind", ["plain", "staged"])
def test_an_exit_is_final_unless_the_job_had_a_signal_or_lost_a_process_for_lack_of_memory(node, kind):
    keys = {"dialect": {"exit_is_final": '[ "$qdeck_status" != 9 ]'}, **KINDS[kind]}
    assert (node.run("exit 3", **keys), node.record()[-3:-1]) == (3, ["exit 3", "final 1"])
    assert (node.run("exit 9", **keys), node.record()[-2]) == (9, "exit 9")
    job = node.start('trap "exit 0" TERM; touch "$ROOT/ready"; while :; do sleep 0.1; done', **keys)
    node.wait_for("ready")
    os.killpg(job.pid, signal.SIGTERM)
    job.wait(60)
    node.wrap("awk", 'case $* in *oom_kill*) exec cat "$ROOT/kills" ;; esac')
    (node.root / "kills").write_text("oom_kill 0")
    assert node.run('echo oom_kill 1 >"$ROOT/kills"', **keys) == 0
    assert [line for line in node.record() if line.startswith("final")] == ["final 1"]
