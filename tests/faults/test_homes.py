"""A home on the network, shared by login nodes that each have a disk of their own."""

import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from qdeck_store.config.mounts import is_on_network
from qdeck_store.config.paths import Paths, make_private
from qdeck_store.db.writing.shared_home import SharedHome
from qdeck_store.errors import StoreError

MOUNTS = b"""\
/dev/sda1 / ext4 rw 0 0
systemd-1 /net/our\\040homes autofs rw 0 0
filer:/export /net/our\\040homes nfs4 rw 0 0
tmpfs /net/our\\040homes/me/fast tmpfs rw 0 0
"""


@pytest.mark.parametrize(
    ("path", "expected"),
    [("/net/our homes/me/.local", True), ("/net/our homes/me/fast/x", False), ("/net/our homes2", False)],
)
def test_the_nearest_mount_decides(tmp_path, path, expected):
    (tmp_path / "mounts").write_bytes(MOUNTS)
    assert is_on_network(Path(path), tmp_path / "mounts") is expected


def test_a_network_home_moves_the_state_to_a_local_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("QDECK_HOME", str(tmp_path))
    monkeypatch.setattr("qdeck_store.config.paths.is_on_network", lambda _: True)
    paths = Paths.current()
    assert (paths.config.parent, paths.shared.parent) == (tmp_path, tmp_path)
    assert paths.store.parent.parent == paths.socket.parent.parent == Path("/var/tmp").resolve()


def test_a_folder_that_another_user_put_there_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("os.getuid", lambda: tmp_path.stat().st_uid + 1)
    with pytest.raises(StoreError, match="belongs to another user"):
        make_private(tmp_path)


def test_a_store_that_moves_to_a_local_folder_keeps_what_was_only_in_its_log(tmp_path):
    before = Paths.under(tmp_path)
    after = Paths(before.config, tmp_path / "local", before.state)
    make_private(before.state)
    make_private(after.state)
    # While a connection is open, or after a crash, the latest commits are not in the main file.
    with closing(sqlite3.connect(before.store)) as old:
        old.executescript("PRAGMA journal_mode = WAL; CREATE TABLE jobs (id); INSERT INTO jobs VALUES (7);")
        SharedHome(after, before.state).prepare()
    with closing(sqlite3.connect(after.store)) as new:
        assert new.execute("SELECT id FROM jobs").fetchall() == [(7,)]


@pytest.fixture
def on_node(qdeck):
    """Has later commands run as on another login node."""

    def switch(name):
        qdeck.env["QDECK_LOCAL_DIR"] = str(qdeck.root / name)
        return qdeck.root / name

    return switch


def test_history_survives_the_loss_of_the_local_disk(qdeck, on_node):
    disk = on_node("one")
    ref = qdeck.submit("local", "--", "false")
    qdeck.run("wait", ref, status=1)
    store = Path(qdeck.json("daemon", "status")["store"])
    assert (store.parent.parent, stat.S_IMODE(store.parent.stat().st_mode)) == (disk, 0o700)
    before = qdeck.job(ref)
    qdeck.run("daemon", "stop")
    assert list((qdeck.home / "state" / "submits").iterdir()) == []
    shutil.rmtree(disk)
    assert qdeck.job(ref) == before


@pytest.mark.clusters("slurm")
def test_a_second_login_node_notices_the_first_and_takes_up_its_submits(bed, qdeck, on_node, wait_until):
    received = qdeck.cwd / "alerts"
    qdeck.configure({"alerts": [{"on": ["failed"], "command": f"cat >> {received}"}]}, hpc=bed.cluster("slurm"))
    on_node("one")
    ref = qdeck.submit("hpc", "--hold", "--", "false")
    assert qdeck.json("daemon", "status")["first_daemon_host"] is None

    on_node("two")
    qdeck.run("refresh")
    assert "came first" in qdeck.run("daemon", "status").stdout
    # It has the spec only from the note in the home.
    (again,) = qdeck.run("restart", "--yes", "--time", "10m", ref).stdout.split()
    qdeck.run("release", again)
    qdeck.run("wait", again, status=1)
    wait_until(
        lambda: [alert for alert in qdeck.json("alerts") if again in alert["refs"] and alert["event"] == "failed"]
    )
    wait_until(lambda: received.exists() and again in received.read_text())
    for node in ("two", "one"):
        on_node(node)
        qdeck.run("daemon", "stop")
    assert received.read_text().count(f'"{again}"') == 1
