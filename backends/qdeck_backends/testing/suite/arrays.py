"""An array is one row that counts its tasks."""

from qdeck_backends.testing.cluster import Cluster
from qdeck_backends.testing.command import Qdeck


class Arrays:
    def test_tasks_get_their_ids_and_only_failed_ones_are_rerun(self, cluster: Cluster, qdeck: Qdeck) -> None:
        ref = cluster.sh('echo "task $QDECK_TASK_ID"; test "$QDECK_TASK_ID" != 5 || exit 7', "--array", "3-7:2")
        job = cluster.finish(ref, status=1)
        assert (job["state"], job["tasks"]) == ("failed", {"succeeded": 2, "failed": 1})
        assert [row["ref"] for row in cluster.rows("--all") if ref in (row["ref"], row["parent"])] == [ref]

        tasks = cluster.tasks(ref)
        assert {number: task["exit_code"] for number, task in tasks.items()} == {3: 0, 5: 7, 7: 0}
        for number, task in tasks.items():
            assert cluster.logs(task["ref"]) == f"task {number}\n"
        assert qdeck.job(tasks[5]["ref"])["state"] == "failed"

        (again,) = qdeck.run("restart", "--yes", "--failed", ref).stdout.splitlines()
        assert cluster.finish(again, status=1)["tasks"] == {"failed": 1}
        rerun = cluster.tasks(again)
        assert list(rerun) == [5]
        assert cluster.logs(rerun[5]["ref"]) == "task 5\n"

    def test_a_waiting_array_is_folded_and_one_task_can_be_killed(self, cluster: Cluster, qdeck: Qdeck) -> None:
        if not cluster.takes("hold"):
            cluster.refuses_key("hold", "--hold", "--array", "1-40", "--", "true")
            return
        ref = cluster.sleeper("--hold", "--array", "1-40")
        qdeck.run("refresh", cluster.name)
        qdeck.wait_for(ref, "held", tasks={"held": 40}, timeout=20)
        tasks = cluster.tasks(ref)
        assert sorted(tasks) == list(range(1, 41))

        qdeck.run("kill", "--yes", tasks[17]["ref"])
        qdeck.wait_for(ref, "held", tasks={"held": 39, "cancelled": 1})
        qdeck.run("kill", "--yes", ref)
        assert cluster.finish(ref, status=1)["tasks"] == {"cancelled": 40}
