"""One job file means the same everywhere."""

import shutil
from pathlib import Path

import pytest

from tests.support.waiting import wait_until

SQUARES = Path(__file__).parents[2] / "examples/jobs/squares"


def test_the_staged_array_example_gives_the_same_results(cluster, qdeck):
    folder = shutil.copytree(SQUARES, qdeck.cwd / "squares")
    ref = cluster.submit(folder / "job.toml")
    assert cluster.finish(ref)["tasks"] == {"succeeded": 3}

    (results := qdeck.cwd / "results").mkdir()
    if not cluster.can("fetch"):
        cluster.refused("fetch", ref, naming="fetch")
        return
    qdeck.run("fetch", ref, "--to", results)
    squares = {path.name: int(path.read_text()) for path in results.rglob("result-*.txt")}
    assert squares == {"result-1.txt": 9, "result-2.txt": 16, "result-3.txt": 144}


def test_a_killed_job_leaves_no_scratch_folder(cluster, qdeck):
    if not cluster.target.scratch_roots(cluster):
        pytest.skip("its scratch can't be seen from here")
    (qdeck.cwd / "staged.toml").write_text(
        'command = ["sh", "-c", "echo half >partial; pwd; exec sleep 600"]\n[scratch]\ncopy_out = ["partial"]\n'
    )
    ref = cluster.submit("staged.toml")
    qdeck.wait_for(ref, "running")
    scratch = Path(cluster.wait_for_log(ref, "\n").strip())
    (folder,) = [found for root in cluster.target.scratch_roots(cluster) for found in root.rglob(scratch.parent.name)]
    qdeck.run("kill", "--yes", ref)
    assert cluster.finish(ref, status=1)["state"] == "cancelled"
    wait_until(lambda: not folder.exists(), what=f"{folder} to go")


def test_a_job_waits_for_the_one_before_it(cluster, qdeck):
    if not (cluster.takes("after") and cluster.takes("hold")):
        cluster.refuses_key("after", "--after", cluster.sleeper(), "--", "true")
        return
    first = cluster.sh("sleep 2", "--hold")
    second = cluster.sh("true", "--after", first)
    qdeck.run("refresh", cluster.name)
    assert qdeck.job(second)["state"] in ("pending", "held")
    qdeck.run("release", "--yes", first)
    assert cluster.finish(second)["started_at"] >= cluster.finish(first)["ended_at"]


def test_a_misspelt_key_suggests_the_right_one(cluster, qdeck):
    (qdeck.cwd / "typo.toml").write_text('command = ["true"]\nmemroy = "1G"\n')
    cluster.refuses_key("memory", "typo.toml")
