"""A job's folder over each kind of transport, behind a shell whose noise would break SFTP."""

import asyncio
import os
import shutil
from pathlib import Path

import pytest

from qdeck_backends.transfer.fetching import Fetch, Past
from qdeck_backends.transfer.local_files import FileChanged, examine
from qdeck_backends.transfer.shell_storage import ShellStorage, real_paths
from qdeck_backends.transport.base import Command
from qdeck_store.answers import FetchRequest
from qdeck_store.errors import Refused, UsageError
from qdeck_store.spec import JobSpec
from tests.backends.transport.support import ENGINES, tree
from tests.support import transfers

FILES = {
    "run.sh": b"#!/bin/sh\n",
    "empty": b"",
    "-rf": b"dash",
    "back\\slash [1]*": b"marks",
    "out/a b.csv": bytes(range(256)),
    "out/" + "long" * 50: b"long",
    os.fsdecode(b"out/caf\xe9\n$(id).csv"): b"odd",
    "out/deep/..x.csv": b"dots",
    ".hidden": b"dot",
}


def make(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return JobSpec(upload=(".",), origin=str(folder))


async def run_there(transport, folder, lines):
    (await transport.run(Command(["sh", "-ec", lines], cwd=str(folder)))).output("sh")


async def test_files_go_there_and_back_whatever_their_names(transport, remote, tmp_path):
    files = FILES | {"big": os.urandom(3_000_000)}
    spec = make(tmp_path / "in", files)
    (tmp_path / "in/run.sh").chmod(0o755)
    (tmp_path / "in/out").chmod(0o700)
    (tmp_path / "in/hollow").mkdir()
    storage, total, up, down = ShellStorage(transport, f"{remote}/job"), sum(map(len, files.values())), [], []

    await transfers.upload(storage, spec, "tag", up.append)
    assert tree(remote / "job") == files
    assert (remote / "job/hollow").is_dir() and (remote / "job/out").stat().st_mode & 0o777 == 0o700
    stored = (await storage.contents(["."])).files
    assert await storage.hashes(stored) == {name: examine(tmp_path / "in" / name).hash for name in files}
    assert max(file.changed_at for file in stored.values()) <= await storage.now()

    assert (await transfers.download(storage, [], tmp_path / "all", down.append)).names == sorted(files)
    assert tree(tmp_path / "all") == files
    assert (tmp_path / "all/run.sh").stat().st_mode & 0o777 == 0o755
    for reports in (up, down):
        assert len(reports) > 3 and reports[-1].done == reports[-1].total == total
        assert [each.done for each in reports] == sorted(each.done for each in reports)

    patterns = ["*/**/*.csv", "-rf", "back\\slash [1]*", "absent*", "absent/*", "$(touch ran)"]
    some = await transfers.download(storage, patterns, tmp_path / "some")
    assert some.names == sorted(name for name in files if name.endswith((".csv", "-rf", "*")))
    assert (await transfers.download(storage, ["ran"], tmp_path / "none")).names == []


async def test_an_upload_shows_only_once_it_is_committed_and_keeps_what_it_replaced(transport, remote, tmp_path):
    storage = ShellStorage(transport, str(remote))
    await run_there(transport, remote, "mkdir elsewhere; ln -s elsewhere data; echo old >data/a; echo theirs >data/b")
    make(tmp_path, {"data/a": b"new\n"})
    await storage.upload("tag", {"data/a": examine(tmp_path / "data/a")}, {}, transfers.quietly)
    assert (remote / "data/a").read_text() == "old\n"
    await storage.commit("tag")
    assert tree(remote / "elsewhere") == {"a": b"new\n", "b": b"theirs\n"}
    assert tree(remote / ".qdeck") == {"replaced/tag/data/a": b"old\n"}


OLD = {"a": b"old", "sub/b": b"old", "sub/deep/c": b"old"}
NEW = dict.fromkeys(OLD, b"new")


@pytest.fixture
def wrap(tmp_path):
    """Has the storage of `waiting_upload` run some sh lines ahead of a tool."""

    def write(tool, before):
        make(tmp_path / "bin", {tool: f'#!/bin/sh\n{before}\nexec {shutil.which(tool)} "$@"\n'.encode()})
        (tmp_path / "bin" / tool).chmod(0o755)

    return write


@pytest.fixture
async def waiting_upload(connect, tmp_path):
    """The storage of the folder `job`, which holds OLD. NEW has been sent to it with the tag `tag`."""
    make(tmp_path / "job", OLD)
    make(tmp_path / "in", NEW)
    storage = ShellStorage(connect(None, setup=f"export PATH={tmp_path}/bin:$PATH"), str(tmp_path / "job"))
    await storage.upload("tag", {name: examine(tmp_path / "in" / name) for name in NEW}, {}, transfers.quietly)
    return storage


@pytest.mark.parametrize("has_hard_links", [True, False])
async def test_at_no_step_of_a_commit_does_a_name_lack_a_file(waiting_upload, wrap, tmp_path, has_hard_links):
    look = f"cat a sub/b sub/deep/c >>{tmp_path}/seen 2>&1; echo >>{tmp_path}/seen"
    wrap("mv", look)
    wrap("ln", look if has_hard_links else "exit 1")
    await waiting_upload.commit("tag")
    assert set((tmp_path / "seen").read_text().splitlines()) == {"oldoldold", "oldoldnew", "oldnewnew"}
    assert tree(tmp_path / "job") == NEW | {f".qdeck/replaced/tag/{name}": data for name, data in OLD.items()}


async def test_nothing_is_replaced_if_one_old_file_cannot_be_kept(waiting_upload, wrap, tmp_path):
    wrap("ln", "exit 1")
    wrap("cp", '[ "$2" != ./sub/deep/c ] || { echo "No space left on device" >&2; exit 1; }')
    with pytest.raises(Refused, match="No space left"):
        await waiting_upload.commit("tag")
    await waiting_upload.discard("tag")
    assert tree(tmp_path / "job") == OLD


async def test_a_commit_that_fails_leaves_nothing_in_the_users_folders(waiting_upload, wrap, tmp_path):
    wrap("mv", 'case "$*" in */c\\ *) exit 1 ;; esac')
    with pytest.raises(Refused):
        await waiting_upload.commit("tag")
    assert {name: data for name, data in tree(tmp_path / "job").items() if not name.startswith(".qdeck/")} == OLD


async def test_a_download_leaves_the_old_file_until_one_rename_replaces_it(waiting_upload, tmp_path, monkeypatch):
    seen, rename = [], Path.replace

    def look_and_rename(path, target):
        seen.append((target.read_bytes(), path.read_bytes()))
        return rename(path, target)

    monkeypatch.setattr(Path, "replace", look_and_rename)
    fetch = Fetch(FetchRequest((), str(tmp_path / "in"), overwrite=True), Past("test", True, None, {}, {}))
    await fetch.from_storage(waiting_upload, transfers.quietly)
    assert seen == [(NEW[name], OLD[name]) for name in OLD]
    assert tree(tmp_path / "in") == OLD


async def test_a_file_edited_during_its_upload_never_gets_its_name(transport, remote, tmp_path, wait_until):
    make(tmp_path, {"big": bytes(3_000_000)})
    storage, file = ShellStorage(transport, str(remote)), examine(tmp_path / "big")
    with pytest.raises(FileChanged):
        await storage.upload("tag", {"big": file}, {}, lambda _: file.path.write_bytes(b"\1" * file.size))
    await asyncio.to_thread(wait_until, lambda: not os.listdir(remote / ".qdeck/incoming"))
    assert not (remote / "big").exists()


async def test_odd_files_are_named_and_the_others_arrive(transport, remote, tmp_path):
    lines = "mkdir out; echo 1 >out/a; ln out/a hard; ln -s out/a link; ln -s out dir; ln -s no broken; mkfifo pipe"
    await run_there(transport, remote, f"{lines}; echo 2 >gone")
    storage = ShellStorage(transport, str(remote))
    stored = (await storage.contents(["."])).files
    (remote / "gone").unlink()
    assert await storage.download(stored, tmp_path, transfers.quietly) == {"gone": "it vanished"}
    assert tree(tmp_path) == dict.fromkeys(["out/a", "hard", "link"], b"1\n")

    assert set((await transfers.download(storage, [], tmp_path / "all")).skipped) == {"dir", "broken", "pipe"}
    assert (await transfers.download(storage, ["d*/a"], tmp_path / "through")).names == ["dir/a"]
    assert await real_paths(transport, [f"{remote}/dir", "/absent"]) == {
        f"{remote}/dir": f"{remote}/out",
        "/absent": "/absent",
    }


@pytest.mark.clusters("bastion")
async def test_what_is_locked_is_named_and_the_rest_arrives(client, connect, tmp_path):
    client.configure(ENGINES["asyncssh"])
    transport = connect()
    folder = os.fsdecode((await transport.run(Command(["mktemp", "-d"]))).stdout).strip()
    await run_there(transport, folder, "mkdir shut; echo 1 >open; echo 2 >locked; echo 3 >shut/a; chmod 0 locked shut")
    fetched = await transfers.download(ShellStorage(transport, folder), [], tmp_path / "back")
    await run_there(transport, folder, 'chmod 700 shut; rm -rf "$PWD"')
    assert (fetched.names, set(fetched.failed)) == (["open"], {"locked", "shut"})


async def test_transfers_that_cannot_work_say_why(transport, remote, tmp_path):
    await run_there(transport, remote, "touch file; mkdir big")
    spec = make(tmp_path, {"big": bytes(9_000_000), "small": b""})
    with pytest.raises(Refused, match=r"Can't make.*file"):
        await transfers.upload(ShellStorage(transport, f"{remote}/file/job"), spec, "tag")
    with pytest.raises(Refused, match="big is a file here, and a folder there"):
        await transfers.upload(ShellStorage(transport, str(remote)), spec, "tag")
    assert not (remote / "small").exists() and not os.listdir(remote / ".qdeck/incoming")
    with pytest.raises(Refused, match="missing does not exist"):
        await transfers.download(ShellStorage(transport, f"{remote}/missing"), [], tmp_path)
    with pytest.raises(UsageError, match="relative"):
        await transfers.download(ShellStorage(transport, str(remote)), ["../*"], tmp_path)
