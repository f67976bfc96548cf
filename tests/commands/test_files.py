"""`ls`, `cat`, `get`, `put`, `du`, `rm` and `ssh`. The cluster is this machine, and its home is `qdeck.root`."""

import os
import random

import pytest

from qdeck_backends.testing.suite.transfers import texts, write
from qdeck_backends.transfer.pieces import name_for

ODD = ["-rf", "sp ace", "new\nline", "*", "é", os.fsdecode(b"\xff"), "q'\"$x\\", "~"]


def names(qdeck, path):
    return [each["name"] for each in qdeck.json("ls", path)]


def test_any_name_goes_there_and_back_and_leaves_nothing_else(qdeck):
    write(qdeck.cwd / "tree", **dict.fromkeys(ODD, "text"))
    qdeck.run("put", "tree", "local:there/")
    assert os.listdir(qdeck.root / "there") == ["tree"]
    assert sorted(names(qdeck, "local:there/tree")) == sorted(ODD)
    assert all(qdeck.run("cat", f"local:there/tree/{name}").stdout == "text" for name in ODD)
    qdeck.run("get", "local:there/tree", "back")
    assert texts(qdeck.cwd / "back") == texts(qdeck.cwd / "tree")
    qdeck.run("rm", "--yes", "local:there/tree/*")
    assert len(names(qdeck, "local:there/tree")) == len(ODD) - 1


def test_a_destination_means_what_it_does_to_cp(qdeck):
    write(qdeck.cwd, a="1", d__b="2", **{"d__.env": "secret"})
    qdeck.run("put", "a", "local:renamed")
    assert ".env" in qdeck.run("put", "d", "local:far").stderr
    qdeck.run("put", "a", "d", "local:far")
    assert texts(qdeck.root / "far") == {"b": "2", "a": "1", "d/b": "2"}
    assert qdeck.run("get", "local:renamed").stdout == "renamed\n"
    assert qdeck.run("get", "local:far/d/b", "c").stdout == "c\n"
    qdeck.run("get", "local:far/?", "new/")
    assert texts(qdeck.cwd / "new") == texts(qdeck.root / "far")
    assert "Two of these" in qdeck.run("get", "local:far/b", "local:far/d/b", "new", status=2).stderr


def test_neither_direction_replaces_the_only_copy_of_a_file(qdeck):
    write(qdeck.cwd, d__file="first")
    qdeck.run("put", "d", "local:")
    write(qdeck.cwd, d__file="second")
    qdeck.run("put", "d/file", "local:d/")
    write(qdeck.root, d__file="theirs")
    assert "--overwrite" in qdeck.run("put", "d", "local:", status=1).stderr
    write(qdeck.cwd, d__file="ours")
    assert "was kept" in qdeck.run("get", "local:d", status=1).stderr
    assert [(each / "d/file").read_text() for each in (qdeck.cwd, qdeck.root)] == ["ours", "theirs"]
    qdeck.run("get", "local:d", "--overwrite")
    assert (qdeck.cwd / "d/file").read_text() == "theirs"


def test_put_replaces_what_came_from_another_file_only_while_that_still_holds_it(qdeck):
    write(qdeck.cwd, a="first", b="second", c="third")
    qdeck.run("put", "a", "local:slot")
    qdeck.run("put", "b", "local:slot")
    (qdeck.cwd / "b").unlink()
    assert "only copies" in qdeck.run("put", "c", "local:slot", status=1).stderr
    assert (qdeck.root / "slot").read_text() == "second"
    qdeck.run("put", "--overwrite", "c", "local:slot")
    assert (qdeck.root / "slot").read_text() == "third"


def test_a_refused_put_names_all_that_overwrite_would_destroy(qdeck):
    write(qdeck.cwd, p__code="1", p__notes="1")
    qdeck.run("put", "p", "local:")
    write(qdeck.root, p__code="theirs", p__notes="theirs")
    write(qdeck.cwd, p__code="2")
    refusal = qdeck.run("put", "p", "local:", status=1).stderr
    assert "p/code" in refusal and "p/notes" in refusal


@pytest.mark.parametrize(("got", "removed"), [("r/out", "r/out"), ("r/out", "r"), ("r", "r/out"), ("r", "r")])
def test_get_keeps_its_earlier_copy_of_a_file_that_was_then_removed(qdeck, got, removed):
    write(qdeck.root, r__out="first")
    qdeck.run("get", f"local:{got}")
    qdeck.run("rm", "--yes", f"local:{removed}")
    write(qdeck.root, r__out="second")
    assert "was kept" in qdeck.run("get", f"local:{got}", status=1).stderr
    assert "first" in texts(qdeck.cwd).values()


def test_rm_asks_and_spares_the_home_and_what_a_live_job_uses(qdeck):
    write(qdeck.root, work__input="x", other="x")
    ref = qdeck.submit("local", "--hold", "--workdir", "~/work", "--", "true")
    write(qdeck.cwd, input="y")
    for words in (
        ["rm", "-y", f"{ref}/input"],
        ["rm", "-y", "local:work"],
        ["put", "--overwrite", "input", "local:work"],
    ):
        assert ref in qdeck.run(*words, status=1).stderr
    assert "names no file" in qdeck.run("rm", "-y", f"{ref}/", status=2).stderr
    for path in ("local:", "local:~", "local:work/..", "local:/"):
        assert "all your files" in qdeck.run("rm", "-y", path, status=1).stderr
    assert f"{qdeck.root}/other" in qdeck.run("rm", "local:other", input="n\n", status=1).stderr
    qdeck.run("rm", "local:other", status=2)
    assert (qdeck.root / "other").exists() and texts(qdeck.root / "work") == {"input": "x"}
    qdeck.run("rm", "local:other", input="y\n")
    assert "no file or folder" in qdeck.run("ls", "local:other", status=1).stderr


def test_a_live_job_of_another_cluster_on_the_same_host_keeps_its_files(qdeck):
    qdeck.configure(one={"scheduler": "local"}, two={"scheduler": "local"})
    write(qdeck.root, work__input="x")
    ref = qdeck.submit("one", "--hold", "--workdir", "~/work", "--", "true")
    write(qdeck.cwd, input="y")
    for words in (
        ["rm", "-y", "two:work"],
        ["put", "--overwrite", "input", "two:work"],
        ["submit", "-c", "two", "--workdir", "~/work", "--upload", "input", "--overwrite", "--", "true"],
    ):
        assert ref in qdeck.run(*words, status=1).stderr
    assert texts(qdeck.root / "work") == {"input": "x"}
    qdeck.run("kill", "--yes", ref)
    qdeck.run("rm", "-y", "two:work")


def test_rm_of_a_link_leaves_what_it_leads_to(qdeck):
    write(qdeck.root, real__file="x")
    (qdeck.root / "link").symlink_to("real")
    qdeck.run("rm", "-y", "local:link/")
    assert (qdeck.root / "real/file").exists() and not (qdeck.root / "link").is_symlink()


def test_du_puts_the_largest_first(qdeck):
    write(qdeck.root, disk__small="x", **{"disk__big\n1\t__deep__file": "x" * 500_000})
    first, second = qdeck.json("du", "local:disk")
    assert (first["name"], second["size"]) == ("big\n1\t", 1) and first["size"] >= 500_000


def test_a_download_goes_on_from_what_had_come_but_never_keeps_wrong_bytes(qdeck):
    (source := qdeck.root / "large").write_bytes(data := random.Random(0).randbytes(9 * 2**20))
    partial = qdeck.cwd / f".qdeck-part-{name_for(str(qdeck.root), 'large', len(data), round(source.stat().st_ctime))}"
    partial.write_bytes(b"wrong")
    assert "changed or failed" in qdeck.run("get", "local:large", status=1).stderr
    partial.write_bytes(data[:5000])
    qdeck.run("get", "local:large")
    assert os.listdir(qdeck.cwd) == ["large"] and (qdeck.cwd / "large").read_bytes() == data


def test_a_large_file_is_put_with_its_mode(qdeck):
    (qdeck.cwd / "tool").write_bytes(data := random.Random(0).randbytes(9 * 2**20))
    (qdeck.cwd / "tool").chmod(0o750)
    qdeck.run("put", "tool", "local:bin/")
    assert os.listdir(qdeck.root / "bin") == ["tool"] and (qdeck.root / "bin/tool").read_bytes() == data
    assert (qdeck.root / "bin/tool").stat().st_mode & 0o777 == 0o750


def test_a_read_only_cluster_can_be_read_and_nothing_more(qdeck):
    qdeck.configure(local={"scheduler": "local", "read_only": True})
    write(qdeck.root, file="x")
    assert qdeck.run("cat", "local:file").stdout == "x"
    for words in (["rm", "-y", "local:file"], ["put", qdeck.root / "file", "local:new"], ["ssh", "local", "true"]):
        assert "read-only" in qdeck.run(*words, status=1).stderr


@pytest.mark.clusters("slurm")
def test_ssh_passes_bytes_words_and_the_status_through_and_opens_a_shell(qdeck, bed, wait_until):
    qdeck.configure(hpc=bed.cluster("slurm"))
    data = os.fsdecode(random.Random(0).randbytes(300_000))
    done = qdeck.run("ssh", "hpc", "--", "cat; echo oops >&2; exit 7", input=data, status=7)
    assert (done.stdout, done.stderr) == (data, "oops\n")
    assert qdeck.run("ssh", "hpc", "--", "printf", "%s|", "a b", "$HOME").stdout == "a b|$HOME|"
    terminal = qdeck.terminal("ssh", "hpc")
    terminal.type('echo "in $PWD"; exit 4\n')
    assert terminal.wait_exit() == 4 and f"in {bed.home('lab')}" in terminal.text
    wait_until(lambda: {"~", "~/qdeck-jobs"} <= {disk["path"] for disk in qdeck.json("scratch") if disk["bytes_total"]})
