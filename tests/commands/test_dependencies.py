"""`after` follows a job through its restarts. The contract suite restarts two together on every scheduler."""

from qdeck_backends.testing.suite.transfers import write

# Runs until the test opens its gate, and succeeds if the gate says so.
GATED = 'until [ -e "gate$QDECK_TASK_ID" ]; do sleep 0.1; done; grep -q open "gate$QDECK_TASK_ID"'


def restart(qdeck, *arguments):
    done = qdeck.run("restart", "--yes", *arguments)
    qdeck.submitted += done.stdout.split()
    return done.stdout.strip()


def test_a_job_restarted_after_its_predecessor_waits_for_the_new_run(qdeck):
    write(qdeck.cwd, gate="open")
    train = qdeck.submit("local", "--", "sh", "-c", GATED)
    qdeck.run("wait", evaluate := qdeck.submit("local", "--after", train, "--", "true"))
    for _ in range(2):
        (qdeck.cwd / "gate").unlink()
        train, evaluate = restart(qdeck, train), restart(qdeck, evaluate)
        assert train.partition(":")[2] in qdeck.run("why", evaluate).stdout
        assert qdeck.job(evaluate)["state"] == "pending"
        write(qdeck.cwd, gate="open")
        qdeck.run("wait", evaluate)


def test_waiting_jobs_follow_a_predecessor_that_is_restarted_under_a_new_id(qdeck):
    train = qdeck.submit("local", "--", "sh", "-c", GATED)
    evaluate = qdeck.submit("local", "--name", "evaluate", "--after", train, "--", "true")
    qdeck.submit("local", "--name", "plot", "--after", evaluate, "--", "true")
    assert f"{evaluate} was waiting" in qdeck.run("restart", "--yes", train, "--time", "1h").stderr
    followers = {job["name"]: job["ref"] for job in qdeck.json("jobs", "--state", "pending") if job["name"] != "sh"}
    assert list(followers) == ["evaluate", "plot"] and evaluate not in followers.values()
    write(qdeck.cwd, gate="open")
    qdeck.run("wait", *followers.values())


def test_after_an_array_means_its_rerun_tasks_and_its_other_ones(qdeck):
    write(qdeck.cwd, gate1="shut", gate3="open")
    array = qdeck.submit("local", "--array", "1-3", "--", "sh", "-c", GATED)
    qdeck.wait_for(array, "running", tasks={"running": 1, "failed": 1, "succeeded": 1})
    write(qdeck.cwd, gate1="open")
    qdeck.run("wait", restart(qdeck, "--failed", array))
    last = qdeck.submit("local", "--after", array, "--", "true")
    assert qdeck.job(last)["state"] == "pending"
    write(qdeck.cwd, gate2="open")
    qdeck.run("wait", last)


def test_a_pipeline_in_one_folder_is_restarted_together_after_an_edit(qdeck):
    write(qdeck.cwd, train="sleep 600", evaluate="cat model")
    files = ("--workdir", "~/w", "--upload", ".")
    train = qdeck.submit("local", *files, "--", "sh", "train")
    evaluate = qdeck.submit("local", *files, "--after", train, "--", "sh", "evaluate")
    write(qdeck.cwd, train="echo new >model")
    _, again = restart(qdeck, train, evaluate).split()
    qdeck.run("wait", again)
    assert qdeck.run("logs", again).stdout == "new\n"


def test_a_step_may_use_the_folder_only_of_a_job_that_it_follows(qdeck):
    def refusal(*options):
        done = qdeck.run("submit", "-c", "local", *options, "--", "true", status=None)
        assert done.returncode in (1, 2)
        return done.stderr

    write(qdeck.cwd, model="old")
    first = qdeck.submit("local", "--hold", "--upload", "model", "--", "true")
    second = qdeck.submit("local", "--after", first, "--", "true")
    assert f"add `--after {first}`" in refusal("--workdir", first)
    assert "no job local:99 is known" in refusal("--workdir", "local:99")
    write(qdeck.cwd, model="newer")
    assert "would change model" in refusal("--workdir", first, "--after", first, "--upload", "model")
    third = qdeck.submit("local", "--after", second, "--workdir", first, "--", "cat", "model")
    qdeck.run("release", first)
    qdeck.run("wait", third)
    assert qdeck.run("logs", third).stdout.strip() == "old"


def test_a_step_is_restarted_in_the_earlier_job_s_folder_after_its_cluster_is_renamed(qdeck):
    write(qdeck.cwd, model="trained")
    qdeck.run("wait", first := qdeck.submit("local", "--upload", "model", "--", "true"))
    qdeck.run("wait", second := qdeck.submit("local", "--workdir", first, "--", "cat", "model"))
    qdeck.run("clusters", "rename", "local", "here")
    again = restart(qdeck, second.replace("local:", "here:"))
    assert qdeck.job(again)["workdir"] == qdeck.job(first.replace("local:", "here:"))["workdir"]
