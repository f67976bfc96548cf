"""The daily questions, through the commands and the daemon."""

import pytest

from qdeck_backends.testing.waiting import wait_until

pytestmark = pytest.mark.clusters("gridengine")


def test_why_usage_and_leftovers(qdeck, bed):
    qdeck.configure(ge=bed.cluster("gridengine"))
    # Ending the script itself leaves it no chance to clean up.
    (qdeck.cwd / "crash.toml").write_text('command = "touch data; kill -KILL 0"\n[scratch]\ncopy_out = ["data"]\n')
    crashed = qdeck.submit("ge", "crash.toml")
    late = qdeck.submit("ge", "--time", "2s", "--", "sleep", "600")
    huge = qdeck.submit("ge", "--memory", "500G", "--", "true")

    assert "never start" in qdeck.run("why", huge).stdout
    qdeck.wait_for(late, "failed")
    assert "time limit" in qdeck.run("why", late).stdout
    assert "2s" in qdeck.run("usage", late).stdout

    qdeck.wait_for(crashed, "failed")
    number = crashed.partition(":")[2]

    def folders():
        markers = (each for root in bed.node_scratch("gridengine").values() for each in root.glob("qdeck-*/.qdeck-job"))
        return [marker.parent.name for marker in markers if f"job={number}\n" in marker.read_text()]

    (name,) = folders()
    assert name in qdeck.run("leftovers").stdout
    qdeck.run("leftovers", "--remove", "--yes")
    wait_until(lambda: not folders(), what="the folder to go")

    namesake = qdeck.submit("ge", "--name", "qdeck-probe", "--", "sleep", "600")
    qdeck.wait_for(namesake, "running")
    assert qdeck.run("jobs", "--all").stdout.count("qdeck-probe") == 1
