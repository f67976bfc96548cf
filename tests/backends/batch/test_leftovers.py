"""Finding and removing what jobs left on shared scratch."""

import pytest

from qdeck_backends.batch.leftovers import find_leftovers, remove_leftover
from qdeck_backends.jobscript import SCRATCH_KEPT, SCRATCH_MARKER
from qdeck_store.answers import Leftover
from qdeck_store.config.loading import ClusterConfig
from qdeck_store.errors import Refused
from qdeck_store.records import Job
from qdeck_store.states import State


async def on_no_node(node, command):
    pytest.fail("Shared scratch needs no visit to a node.")


def marked(folder, job_id, tag):
    (folder / "work").mkdir(parents=True)
    (folder / SCRATCH_MARKER).write_text(f"job={job_id}\ntag={tag}\nfolder=/x\ntag=other\n")
    (folder / "work/data").write_bytes(b"x" * 100_000)
    return folder


async def test_only_what_finished_jobs_left_is_listed(transport, tmp_path):
    root = tmp_path / "scratch $x\n"
    ours = marked(root / "qdeck-a", "7_3", "t1")
    marked(root / "qdeck-still-running", "7_4", "t1")
    marked(root / "qdeck-of-another-cluster", "8", "t9")
    for name in ("run.8", "run.80", "notes"):
        (root / name).mkdir()
    (root / "qdeck-link").symlink_to(ours)
    finished = [Job("7_3", State.FAILED, tag="t1"), Job("8", State.FAILED, tag="t2")]
    config = ClusterConfig("hpc", "slurm", shared_scratch=(str(root),))
    first, second = await find_leftovers(transport, config, finished, [], on_no_node)
    assert (first.node, first.path, first.job_id, first.tag) == (None, str(ours), "7_3", "t1")
    assert second == Leftover(None, str(root / "run.8"), "8")
    assert first.size > 0
    await remove_leftover(transport, first, on_no_node)
    assert not ours.exists()
    assert len(list(root.iterdir())) == 6


async def test_a_folder_is_checked_again_before_it_is_removed(transport, tmp_path):
    ours, renamed = marked(tmp_path / "qdeck-a", "7", "t1"), marked(tmp_path / "mine", "7", "t1")
    (tmp_path / "qdeck-link").symlink_to(ours)
    (ours / SCRATCH_KEPT).touch()
    for path, tag in ((renamed, "t1"), (tmp_path / "qdeck-link", "t1"), (ours, "t2"), (ours, None), (ours, "t1")):
        with pytest.raises(Refused):
            await remove_leftover(transport, Leftover(None, str(path), "7", tag), on_no_node)
        assert (path / "work/data").exists()
