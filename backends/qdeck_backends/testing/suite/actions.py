"""Hold, release, resize and restart take effect, or are refused. Nothing is reported that didn't happen."""

from qdeck_backends.testing.cluster import Cluster
from qdeck_backends.testing.command import Qdeck
from qdeck_backends.testing.waiting import wait_until

MIB = 2**20


class Actions:
    def test_a_held_job_waits_for_its_release(self, cluster: Cluster, qdeck: Qdeck) -> None:
        if not cluster.takes("hold"):
            cluster.refuses_key("hold", "--hold", "--", "true")
            return
        ref = cluster.sh("echo released", "--hold")
        qdeck.run("refresh", cluster.name)
        job = qdeck.job(ref)
        assert (job["state"], job["started_at"]) == ("held", None)
        qdeck.run("release", "--yes", ref)
        assert qdeck.job(ref)["state"] != "held"
        assert cluster.finish(ref)["uid"] == job["uid"]

    def test_a_waiting_job_can_be_held_released_and_killed(self, cluster: Cluster, qdeck: Qdeck) -> None:
        if not cluster.can("hold"):
            cluster.refused("hold", "--yes", cluster.sleeper(), naming="hold")
            return
        ref = cluster.sleeper(*cluster.target.blocking_options(cluster))
        qdeck.wait_for(ref, "pending")
        qdeck.run("hold", "--yes", ref)
        assert qdeck.job(ref)["state"] == "held"
        qdeck.run("release", "--yes", ref)
        assert qdeck.job(ref)["state"] == "pending"
        qdeck.run("kill", "--yes", ref)
        assert cluster.finish(ref, status=1)["state"] == "cancelled"

    def test_a_waiting_job_runs_at_its_new_size(self, cluster: Cluster, qdeck: Qdeck) -> None:
        if not cluster.can("resize"):
            cluster.refused("resize", "--yes", cluster.sleeper(), "--slots", "2", naming="resiz")
            return
        asked = {"slots": ("2", "4", 4), "memory": ("512M", "1G", 1024 * MIB), "time": ("10m", "20m", 1200)}
        asked = {key: values for key, values in asked.items() if key in cluster.facts["resize_waiting"]}
        ref = cluster.sh('echo "$QDECK_SLOTS"', "--hold", *(f"--{key}={old}" for key, (old, _, _) in asked.items()))
        qdeck.run("resize", "--yes", ref, *(f"--{key}={new}" for key, (_, new, _) in asked.items()))
        expected = {key.replace("time", "time_limit"): value for key, (_, _, value) in asked.items()}
        job = qdeck.job(ref)
        assert {key: job[key] for key in expected} == expected
        qdeck.run("release", "--yes", ref)
        job = cluster.finish(ref)
        assert {key: job[key] for key in expected} == expected
        assert cluster.logs(ref) == f"{expected.get('slots', 1)}\n"

    def test_a_running_job_does_not_pretend_to_grow_and_can_be_restarted(self, cluster: Cluster, qdeck: Qdeck) -> None:
        ref = cluster.sh('echo "run $(od -An -N4 -tx4 /dev/urandom)"; exec sleep 600', "--slots", "1")
        qdeck.wait_for(ref, "running")
        first = cluster.wait_for_log(ref, "run")

        grown = qdeck.run("resize", ref, "--slots", "2", input="n\n", status=None)
        assert grown.returncode != 0
        assert grown.stderr
        qdeck.run("refresh", cluster.name)
        qdeck.wait_for(ref, "running", slots=1, timeout=5)

        (again,) = qdeck.run("restart", "--yes", ref).stdout.splitlines()
        qdeck.submitted.append(again)
        wait_until(lambda: "run" in cluster.logs(again).replace(first, ""), 120, lambda: f"a rerun: {qdeck.job(again)}")
        qdeck.wait_for(again, "running")
        if again != ref:
            qdeck.wait_for(ref, "cancelled")
