"""The daemon as a process: starting, stopping, its socket and its config."""

import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from qdeck_daemon.rpc import wire
from qdeck_daemon.rpc.client import Client
from qdeck_store.config.paths import Paths


@pytest.fixture
def paths(qdeck):
    return Paths.under(qdeck.home)


def exchange(paths, line):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(paths.socket))
        with suppress(BrokenPipeError, ConnectionResetError):
            connection.sendall(line)
        return json.loads(connection.makefile().readline())


@pytest.mark.real_starts
def test_many_starts_at_once_make_one_private_daemon(qdeck, paths):
    assert json.loads(qdeck.run("daemon", "status", "--json", status=1).stdout)["pid"] is None
    with ThreadPoolExecutor() as pool:
        replies = set(pool.map(lambda _: qdeck.run("daemon", "start").stdout, range(4)))
    pid = qdeck.json("daemon", "status")["pid"]
    assert replies == {f"The daemon is running, pid {pid}.\n"}
    assert paths.log.read_text().count("Started") == 1
    assert os.getsid(pid) != os.getsid(0)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (paths.state, paths.store, paths.socket)]
    assert modes == [0o700, 0o600, 0o600]
    assert "already running" in qdeck.run("daemon", "run", status=1).stderr


def test_readers_work_with_the_daemon_dead_and_say_so(qdeck, paths, wait_until):
    ref = qdeck.submit("local", "--hold", "--", "true")
    qdeck.run("refresh")
    os.kill(qdeck.json("daemon", "status")["pid"], signal.SIGKILL)
    wait_until(lambda: not paths.daemon_is_running())
    listing = qdeck.run("jobs", "--json")
    assert [(job["ref"], job["stale"]) for job in json.loads(listing.stdout)] == [(ref, True)]
    assert "daemon is not running" in listing.stderr
    assert qdeck.run("status").stdout == "1 held | local stale\n"
    qdeck.run("release", ref)
    qdeck.run("wait", ref)


def test_config_edits_apply_and_a_broken_one_leaves_the_last_good(qdeck, wait_until):
    pid = qdeck.run("daemon", "start").stdout
    qdeck.configure(local={"scheduler": "local"}, second={"scheduler": "local"})
    assert [cluster["name"] for cluster in qdeck.json("clusters")] == ["local", "second"]
    good = (qdeck.home / "config.toml").read_text()
    for broken in ("[clusters", good + "colour = 1\n"):
        (qdeck.home / "config.toml").write_text(broken)
        listing = qdeck.run("clusters", "--json")
        assert "keeps its last good config" in listing.stderr
        assert [cluster["health"] for cluster in json.loads(listing.stdout)] == ["ok", "ok"]
    assert "FAIL  config" in qdeck.run("doctor", "local", status=1).stdout
    (qdeck.home / "config.toml").write_text(good)
    assert (qdeck.run("clusters").stderr, qdeck.run("daemon", "start").stdout) == ("", pid)


def test_adding_and_removing_clusters_keeps_their_jobs(qdeck):
    (qdeck.home / "config.toml").unlink()
    ref = qdeck.submit("local", "--hold", "--", "true")
    (qdeck.home / "config.toml").write_text('keep_history = "1d"\n')
    assert [job["ref"] for job in qdeck.json("jobs")] == [ref]
    qdeck.run("clusters", "add", "more", "--scheduler", "local", "--set", "slots=3")
    assert [(node["cluster"], node["slots_total"]) for node in qdeck.json("slots", "-c", "more")] == [("more", 3)]
    assert [job["ref"] for job in qdeck.json("jobs")] == [ref]
    uid = qdeck.job(ref)["uid"]
    qdeck.run("clusters", "remove", "local", "--yes")
    assert qdeck.json("jobs") == []
    qdeck.run("clusters", "add", "local", "--scheduler", "local")
    assert [job["uid"] for job in qdeck.json("jobs")] == [uid]


def test_defaults_are_set_shown_used_and_taken_out(qdeck):
    (qdeck.home / "config.toml").unlink()
    qdeck.run("clusters", "defaults", "local", "--time", "90m", "--slots", "1")
    assert qdeck.job(qdeck.submit("local", "--hold", "--", "true"))["time_limit"] == 5400
    assert "local has no such setting" in qdeck.run("clusters", "defaults", "local", "--pe", "x", status=2).stderr
    assert "needs a unit" in qdeck.run("clusters", "defaults", "local", "--memory", "8", status=2).stderr
    qdeck.run("clusters", "defaults", "local", "--unset", "slots")
    assert qdeck.run("clusters", "defaults", "local").stdout == 'time = "90m"\n'


def test_stop_asks_while_a_shell_is_open(qdeck):
    shell = qdeck.terminal("shell")
    shell.type("echo $((6 * 7))\n")
    shell.wait_for("42")
    assert "1 open shell" in qdeck.run("daemon", "stop", input="n\n", status=1).stderr
    qdeck.run("daemon", "stop", "--yes")
    assert shell.wait_exit() == 1


def test_the_socket_refuses_what_it_cannot_read(qdeck, paths):
    qdeck.run("daemon", "start")
    for line, expected in {
        b"hello\n": "one JSON object",
        b'{"v": 99, "op": "refresh", "args": {}}\n': "another version",
        b'{"v": 1, "op": "refresh", "args": {}}\n': "newer version",
        b'{"v": %d, "op": "refresh", "args": {"colour": 1}}\n' % wire.PROTOCOL: "can't read this refresh request",
        b" " * (wire.MAX_MESSAGE + 2**20): "over the limit",
    }.items():
        assert expected in exchange(paths, line)["error"]["message"]
    assert exchange(paths, b'{"v": 99, "op": "stop"}\n') == {"result": None}


def test_changes_are_pushed(qdeck, paths):
    qdeck.configure(local={"scheduler": "local", "poll": "1h"})
    qdeck.run("refresh")
    with Client(paths).watch() as watch:
        notices = iter(watch)
        assert "jobs" in next(notices).what
        qdeck.submit("local", "--hold", "--", "true")
        assert next(notice for notice in notices if "jobs" in notice.what and notice.cluster).cluster == "local"


def test_a_home_too_long_for_a_socket_path(qdeck):
    home = qdeck.home / ("long" * 30)
    home.mkdir()
    (qdeck.home / "config.toml").rename(home / "config.toml")
    qdeck.home, qdeck.env["QDECK_HOME"] = home, str(home)
    qdeck.run("wait", qdeck.submit("local", "--", "true"))
    shutil.rmtree(Paths.under(home).socket.parent)
    qdeck.run("refresh")
    qdeck.run("daemon", "stop")
    qdeck.submitted.clear()
    Paths.under(home).socket.parent.rmdir()


def test_readers_load_nothing_heavy(qdeck):
    qdeck.run("refresh")
    script = (
        "import sys, atexit; atexit.register(lambda: print(*sys.modules)); from qdeck_tui.commands import main; main()"
    )
    for command in ("jobs", "slots", "clusters", "status", "--help"):
        done = subprocess.run([sys.executable, "-c", script, command], env=qdeck.env, capture_output=True, text=True)
        loaded = {name.partition(".")[0] for name in done.stdout.split()}
        assert "qdeck_store" in loaded
        assert not loaded & {"asyncio", "asyncssh", "azure", "keyring", "textual", "aiosqlite", "qdeck_backends"}


def test_a_failing_test_can_show_the_daemons_log(qdeck):
    qdeck.run("refresh")
    assert qdeck.log_tail() == (qdeck.home / "state/daemon.log").read_text().rstrip("\n") != ""


@pytest.mark.parametrize("deleted", [("socket",), ("lock",), ("socket", "lock")])
def test_the_daemon_makes_its_deleted_files_again(qdeck, paths, wait_until, deleted):
    started = qdeck.run("daemon", "start").stdout
    for name in deleted:
        getattr(paths, name).unlink()
    assert paths.daemon_is_running()
    assert qdeck.json("daemon", "status")["running"]
    qdeck.run("wait", qdeck.submit("local", "--", "true"))
    wait_until(paths.lock.exists)
    assert qdeck.run("daemon", "start").stdout == started


def test_a_deleted_state_folder_gets_a_new_daemon_and_the_old_one_goes(qdeck, paths, wait_until):
    qdeck.run("refresh")
    old = psutil.Process(qdeck.json("daemon", "status")["pid"])
    paths.state.rename(qdeck.root / "deleted")
    shutil.rmtree(qdeck.root / "deleted")
    ref = qdeck.submit("local", "--hold", "--", "true")
    wait_until(lambda: not old.is_running() or old.status() == psutil.STATUS_ZOMBIE)
    qdeck.run("kill", "--yes", ref)


def test_a_renamed_cluster_keeps_its_running_job_and_shares_nothing_with_its_old_name(qdeck):
    ref = qdeck.submit("local", "--", "sh", "-c", f"until [ -e {qdeck.root}/go ]; do sleep 0.1; done; exit 4")
    uid = qdeck.wait_for(ref, "running")["uid"]
    assert qdeck.run("clusters", "rename", "local", "desk").stdout == "Renamed local to desk.\n"
    qdeck.run("clusters", "add", "local", "--scheduler", "local")
    assert [job["ref"] for job in qdeck.json("jobs")] == ["desk:1"]
    (qdeck.root / "go").touch()
    job = qdeck.wait_for("desk:1", "failed")
    assert (job["uid"], job["exit_code"]) == (uid, 4)
    qdeck.run("wait", qdeck.run("restart", "desk:1").stdout.strip(), status=1)
    for new, complaint in (("local", "already in"), ("a b", "may hold only")):
        assert complaint in qdeck.run("clusters", "rename", "desk", new, status=2).stderr


def test_a_cluster_removed_with_the_daemon_down_shows_no_live_job(qdeck):
    ref = qdeck.submit("local", "--hold", "--array", "1-2", "--", "true")
    qdeck.run("daemon", "stop")
    qdeck.configure(other={"scheduler": "local"})
    assert qdeck.run("status").stdout == "no jobs\n"
    assert (qdeck.job(ref)["state"], qdeck.job(ref)["tasks"]) == ("unknown", {"unknown": 2})
    assert "add it again" in qdeck.run("kill", "--yes", ref, status=2).stderr
