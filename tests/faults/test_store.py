"""The store's disk and file failing under a real daemon."""

import json
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from qdeck_backends.testing.command import EXECUTABLE
from qdeck_store.config.paths import Paths
from tests.faults.rigging import kill_daemon
from tests.store.test_salvage import overwrite, query, root_of


def test_a_damaged_store_is_set_aside_and_the_jobs_come_back(qdeck):
    paths = Paths.under(qdeck.home)
    ref = qdeck.submit("local", "--hold", "--", "true")
    for spared in (0, 4096):
        qdeck.run("daemon", "stop")
        with closing(sqlite3.connect(paths.store)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        whole = paths.store.read_bytes()
        damaged = whole[:spared] + b"\x7f" * (len(whole) - spared)
        paths.store.write_bytes(damaged)
        assert [job["ref"] for job in qdeck.json("jobs")] == [ref]
        assert damaged in [path.read_bytes() for path in paths.state.glob("damaged-*.db")]
    assert "A damaged one is kept" in qdeck.run("doctor").stdout


def damage(qdeck, name):
    """Overwrite the first page of a table or index."""
    qdeck.run("daemon", "stop")
    store = Paths.under(qdeck.home).store
    query(store, "PRAGMA wal_checkpoint(TRUNCATE)")
    overwrite(store, root_of(store, name))


def test_every_command_tells_of_a_salvage_until_a_terminal_has_shown_it(qdeck):
    ref = qdeck.submit("local", "--", "false")
    qdeck.run("wait", ref, status=1)
    before = qdeck.run("history", "--json").stdout
    damage(qdeck, "load_samples")
    for words, status in ((["refresh"], 0), (["jobs"], 0), (["daemon", "status"], 0), (["show", "local:99"], 2)):
        said = qdeck.run(*words, status=status).stderr
        assert "Saved: jobs and tasks (1), submits and their specs (1)." in said
        assert "wholly or in part: samples for the load plots" in said
    assert qdeck.run("history", "--json").stdout == before
    terminal = qdeck.terminal("jobs")
    terminal.wait_for("The store was found damaged")
    assert terminal.wait_exit() == 0
    assert "damaged" not in qdeck.run("jobs").stderr


def test_the_dashboard_tells_of_a_salvage_until_a_key_is_pressed(qdeck):
    qdeck.submit("local", "--name", "kept", "--hold", "--", "true")
    damage(qdeck, "load_samples")
    terminal = qdeck.terminal(size=(80, 24))
    terminal.wait_for("Saved: jobs and tasks (1)")
    assert "damaged" in qdeck.run("jobs").stderr
    terminal.press("enter")
    terminal.wait_gone("Saved: jobs")
    terminal.wait_for("kept")
    assert "damaged" not in qdeck.run("jobs").stderr


@pytest.mark.parametrize("index", ["jobs_by_id", "jobs_archived"])
def test_a_daemon_that_meets_damage_salvages_the_store_and_carries_on(qdeck, wait_until, index):
    ref = qdeck.submit("local", "--hold", "--", "true")
    uid = qdeck.job(ref)["uid"]
    damage(qdeck, index)
    qdeck.run("daemon", "start")
    wait_until(lambda: "No job or history was lost." in qdeck.run("daemon", "status", status=None).stderr)
    qdeck.run("release", ref)
    assert qdeck.wait_for(ref, "succeeded")["uid"] == uid


def test_a_command_that_meets_damage_has_the_store_salvaged(qdeck):
    ref = qdeck.submit("local", "--", "true")
    qdeck.run("wait", ref)
    damage(qdeck, "jobs")
    assert "run the command again" in qdeck.run("history", status=1).stderr
    assert [job["ref"] for job in qdeck.json("history")] == [ref]


def test_doctor_finds_damage_that_nothing_has_met(qdeck):
    qdeck.run("refresh")
    damage(qdeck, "old_jobs_by_id")
    assert "No job or history was lost." in qdeck.run("doctor", status=1).stdout
    assert "damaged" not in qdeck.run("doctor").stderr


@pytest.mark.clusters("slurm")
def test_a_daemon_killed_mid_write_leaves_a_poll_whole_or_not_at_all(bed, qdeck, wait_until):
    paths = Paths.under(qdeck.home)
    qdeck.configure(hpc=bed.cluster("slurm", host="lab-other", poll="1h"))
    qdeck.run("refresh")
    array = bed.ssh("slurm", "sbatch --parsable --hold --array 1-999 --wrap true", "lab-other").stdout.strip()
    try:
        # Makes the transaction last, so that the kill lands inside it.
        spin = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
        with closing(sqlite3.connect(paths.store, timeout=60)) as connection:
            connection.execute(f"CREATE VIEW endless AS {spin}")
            midway = f"AFTER INSERT ON jobs WHEN new.id = '{array}_500'"
            connection.execute(f"CREATE TRIGGER stall {midway} BEGIN SELECT * FROM endless; END")
        with subprocess.Popen([EXECUTABLE, "refresh"], env=qdeck.env, stderr=subprocess.DEVNULL):
            wait_until(lambda: _is_being_written(paths.store))
            kill_daemon(qdeck)
        with closing(sqlite3.connect(paths.store, timeout=60)) as connection:
            assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert connection.execute("SELECT * FROM jobs WHERE ? IN (id, parent_id)", (array,)).fetchall() == []
            connection.execute("DROP TRIGGER stall")
        qdeck.run("refresh")
        assert qdeck.job(f"hpc:{array}")["tasks"] == {"held": 999}
    finally:
        bed.ssh("slurm", f"scancel {array}", "lab-other")


def _is_being_written(store):
    with closing(sqlite3.connect(store, timeout=2)) as connection:
        try:
            connection.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return True
    return False


@pytest.mark.clusters("slurm")
def test_a_full_disk_loses_no_job_and_sends_no_submit(bed, qdeck, wait_until):
    state = Paths.under(qdeck.home).state
    state.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m,mode=700", "tmpfs", state], check=True)
    try:
        qdeck.configure(hpc=bed.cluster("slurm"))
        ref = qdeck.submit("hpc", "--hold", "--", "true")
        qdeck.wait_for_health("hpc")
        with closing(sqlite3.connect(state / "store.db", timeout=60)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        with suppress(OSError):
            (state / "filler").write_bytes(bytes(9 << 20))
        wait_until(lambda: "full" in qdeck.run("refresh", status=None).stderr)
        assert "full" in qdeck.run("submit", "--name", "unrecorded", "--hold", "--", "true", status=1).stderr
        assert "unrecorded" not in bed.ssh("slurm", "squeue -h -o %j").stdout
        assert ref in [job["ref"] for job in json.loads(qdeck.run("jobs", "--json").stdout)]
        qdeck.wait_for_health("hpc", "stale")

        (state / "filler").unlink()
        qdeck.run("release", ref)
        qdeck.run("wait", ref)
        qdeck.kill_submitted()
        qdeck.run("daemon", "stop")
    finally:
        subprocess.run(["umount", "--lazy", state], check=True)


@pytest.mark.clusters("slurm")
@pytest.mark.parametrize("daemon", ["running", "stopped"])
def test_jobs_can_be_held_and_killed_with_the_disk_full(bed, qdeck, wait_until, daemon):
    state = Paths.under(qdeck.home).state
    state.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=12m,mode=700", "tmpfs", state], check=True)
    job_id = bed.ssh("slurm", "sbatch --parsable --begin now+1hour --wrap true").stdout.strip()
    try:
        qdeck.configure(hpc=bed.cluster("slurm", poll="1h"))
        ref = qdeck.job(f"hpc:{job_id}")["ref"]
        wait_until((state / "reserve").exists)
        if daemon == "stopped":
            qdeck.run("daemon", "stop")
        else:
            (state / "reserve").unlink()
            with closing(sqlite3.connect(state / "store.db", timeout=60)) as connection:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        with suppress(OSError):
            (state / "filler").write_bytes(bytes(13 << 20))
        qdeck.run("hold", ref)
        assert bed.ssh("slurm", f"squeue -h -o %r -j {job_id}").stdout.strip() == "JobHeldUser"
        qdeck.run("kill", "--yes", ref)
        assert bed.ssh("slurm", f"squeue -h -t all -o %T -j {job_id}").stdout.strip() == "CANCELLED"

        (state / "filler").unlink()
        qdeck.run("refresh")
        assert qdeck.job(ref)["state"] == "cancelled"
        qdeck.run("daemon", "stop")
    finally:
        bed.ssh("slurm", f"scancel {job_id}")
        subprocess.run(["umount", "--lazy", state], check=True)


@pytest.mark.clusters
def test_a_local_job_can_be_killed_with_the_disk_full(qdeck, wait_until):
    state = Paths.under(qdeck.home).state
    state.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=12m,mode=700", "tmpfs", state], check=True)
    try:
        qdeck.configure(local={"scheduler": "local", "poll": "1h"})
        running, held = (qdeck.submit("local", *hold, "--", "sleep", "600") for hold in ((), ("--hold",)))
        qdeck.wait_for(running, "running")
        wait_until((state / "reserve").exists)
        with suppress(OSError):
            (state / "filler").write_bytes(bytes(13 << 20))
        qdeck.run("kill", "--yes", running, held)
        (state / "filler").unlink()
        for ref in (running, held):
            qdeck.wait_for(ref, "cancelled")
        qdeck.submitted.clear()
        qdeck.run("daemon", "stop")
    finally:
        subprocess.run(["umount", "--lazy", state], check=True)
