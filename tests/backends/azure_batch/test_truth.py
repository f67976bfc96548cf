"""What the daemon says of jobs that other tools made, and when parts of the account don't answer."""

import pytest

from qdeck_backends.azure_batch.share import one_spelling
from qdeck_backends.testing.waiting import wait_until
from qdeck_store.errors import Refused
from tests.backends.azure_batch.driver import keys, table
from tests.backends.azure_batch.standin import jobs, scheduler

pytestmark = pytest.mark.usefixtures("work")


def add_task(service, job, name, command_line):
    service.call(jobs.add_task, service.account.job(job), {"id": name, "commandLine": command_line})
    service.call(scheduler.schedule, service.account)


def test_a_job_that_may_get_more_tasks_succeeds_only_once_it_is_completed(signed_in, service):
    qdeck = signed_in
    service.add_job("open", "work", {"a": "/bin/true"})
    assert "left open" in qdeck.wait_for("cloud:open", "ended", tasks={"succeeded": 1})["reason"]
    assert qdeck.run("wait", "cloud:open", status=None).returncode != 0
    add_task(service, "open", "b", "/bin/true")
    wait_until(lambda: qdeck.job("cloud:open")["tasks"] == {"succeeded": 2})
    assert qdeck.job("cloud:open")["state"] == "ended"
    service.call(scheduler.end_job, service.account, service.account.job("open"), "UserTerminate")
    wait_until(lambda: qdeck.job("cloud:open")["state"] == "succeeded")


def test_a_late_task_joins_the_job_that_has_already_failed(signed_in, service):
    service.add_job("open", "work", {"a": "/bin/true", "b": "/bin/false"})
    signed_in.wait_for("cloud:open", "failed")
    add_task(service, "open", "c", "/bin/true")
    wait_until(lambda: signed_in.job("cloud:open")["tasks"] == {"failed": 1, "succeeded": 2})
    assert signed_in.job("cloud:open")["state"] == "failed"


def test_a_job_that_no_poll_saw_has_the_outcome_of_all_its_tasks(signed_in, service):
    signed_in.run("daemon", "stop")
    service.add_job("brief", "work", {"a": "/bin/false", "b": "/bin/true"}, onAllTasksComplete="terminatejob")
    wait_until(lambda: service.account.job("brief").state == "completed")
    signed_in.run("refresh", "cloud")
    signed_in.wait_for("cloud:brief", "failed", tasks={"failed": 1, "succeeded": 1})


def test_a_job_made_again_under_its_id_is_another_job(signed_in, service):
    qdeck = signed_in
    service.add_job("again", "nowhere", {"a": "/bin/true", "b": "/bin/true"})
    qdeck.wait_for("cloud:again", "pending", tasks={"pending": 2})
    service.call(service.account.jobs.pop, "again")
    service.add_job("again", "work", {"b": "/bin/true", "c": "/bin/true"}, onAllTasksComplete="terminatejob")
    both = [("ended", {"ended": 2}), ("succeeded", {"succeeded": 2})]

    def outcomes():
        return sorted(((job["state"], job["tasks"]) for job in qdeck.json("history")), key=str)

    wait_until(lambda: outcomes() == both, what=lambda: f"{both}, not {outcomes()}")


async def test_a_deleted_job_is_not_given_the_logs_of_its_namesake(cloud, service):
    service.add_job("again", "work", {"a": "/bin/echo first"})
    old = await cloud.listing()
    await cloud.reaches(old["again"])
    service.call(service.account.jobs.pop, "again")
    service.add_job("again", "work", {"a": "/bin/echo second"})
    for job in old.values():
        with pytest.raises(Refused, match="given to another job"):
            await cloud.log(job)


def test_every_run_counts_even_one_that_batch_does_not_count(signed_in, service):
    qdeck = signed_in
    service.add_job("long", "work", {"t": "/bin/sleep 600"})
    qdeck.wait_for("cloud:long", "running", attempts=1)
    task = service.account.job("long").task("t")

    def run_again(times, is_counted):
        for _ in range(times):
            scheduler.stop(task, "requeue")
            task.view["executionInfo"]["requeueCount"] -= not is_counted
            scheduler.schedule(service.account)

    service.call(run_again, 1, False)
    qdeck.wait_for("cloud:long", "running", attempts=2)
    service.call(run_again, 3, True)
    qdeck.wait_for("cloud:long", "running", attempts=5)
    assert qdeck.job("cloud:long/t")["attempts"] == 5


def test_retries_count_as_attempts(signed_in):
    (signed_in.cwd / "job.toml").write_text('command = ["false"]\n[options]\nretries = 2\n')
    signed_in.wait_for(signed_in.submit("cloud", "job.toml"), "failed", attempts=3)


def test_jobs_are_submitted_and_tracked_while_pools_and_images_cannot_be_listed(qdeck, service):
    for path in ("/pools", "/nodes", "/supportedimages"):
        service.fail("InvalidQueryParameterValue", method="GET", path=path, times=10**6)
    qdeck.env |= keys(service)
    qdeck.configure(cloud=table(service, pool="work"))
    qdeck.wait_for_health("cloud")
    qdeck.wait_for(qdeck.submit("cloud", "--", "true"), "succeeded")
    wait_until(lambda: "Nodes can't be listed" in (qdeck.cluster("cloud")["capacity_error"] or ""))
    service.account.faults.clear()
    qdeck.run("pools", "create", "cloud:more", "--nodes", "0")


def test_workdirs_that_differ_only_in_case_are_one_folder(signed_in):
    qdeck = signed_in
    (qdeck.cwd / "input").write_text("first")
    ref = qdeck.submit("cloud", "--hold", "--workdir", "Runs/Ä", "--upload", "input", "--", "true")
    (qdeck.cwd / "input").write_text("the second")
    done = qdeck.run("submit", "-c", "cloud", "--workdir", "RUNS/ä", "--upload", "input", "--", "true", status=1)
    assert f"under {ref}, which has not ended" in done.stderr


def test_a_letter_without_a_plain_lower_case_is_kept():
    assert one_spelling("İẞ/Straße") == "İẞ/straße"


def test_a_record_that_cannot_be_read_affects_only_its_own_row(signed_in, service):
    qdeck = signed_in
    for name in ("odd", "fine"):
        service.add_job(name, "nowhere", {"a": "/bin/true", "b": "/bin/true"})
        qdeck.wait_for(f"cloud:{name}", "pending", tasks={"pending": 2})
    job = service.account.job("odd")
    for thing, counts in ((job.task("a"), {"pending": 1, "unknown": 1}), (job, {"pending": 2, "unknown": 1})):
        created = thing.view["creationTime"]
        thing.view["creationTime"] = "2026-13-45T00:00:00Z"
        qdeck.wait_for("cloud:odd", "pending", tasks=counts, stale=False)
        assert qdeck.job("cloud:fine")["tasks"] == {"pending": 2}
        thing.view["creationTime"] = created
        qdeck.wait_for("cloud:odd", "pending", tasks={"pending": 2})
