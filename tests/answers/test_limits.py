"""Limits with their figures, and what they mean for `why` and `where`."""

import re
from contextlib import contextmanager

import pytest

from tests.answers.conftest import STRICT, on

SMALL = (*STRICT, "--qos", "small", "--time", "5m")


@contextmanager
def set_up(hpc, change, undo):
    with hpc.bed.exclusive(hpc.service):
        try:
            hpc.admin(change)
            yield
        finally:
            hpc.qdeck.kill_submitted()
            hpc.admin(undo)


@on("slurm-strict")
def test_a_job_past_a_limit_never_starts_until_it_asks_for_less(hpc, qdeck):
    assert hpc.where(*SMALL, "--slots", "8")["main"]["fit"] == "never"
    ref = hpc.submit(*SMALL, "--slots", "8", "--", "true")
    why = hpc.why(ref, "never")
    assert why["summary"] == "It can never start: it asks for 8 CPUs, and qos small allows 4 for each user."
    assert why["impossible"]
    qdeck.wait_for(hpc.follow(why), "succeeded")


@on("slurm-strict")
def test_a_limit_that_is_full_names_the_jobs_that_hold_it(hpc, qdeck):
    first = hpc.submit(*SMALL, "--slots", "4", "--", "sleep", "300")
    job = qdeck.wait_for(first, "running")
    assert (job["account"], job["qos"]) == ("physics", "small")
    second = hpc.submit(*SMALL, "--slots", "2", "--", "true")
    why = hpc.why(second, f"4 of 4 CPUs, held by {first}")
    assert not why["impossible"]
    assert why["rank"]["priority"] > 0
    assert re.search(r"Rank +Its priority is ", qdeck.run("show", second).stdout)
    assert re.search(r"QOS 500.* It is number \d+ of \d+ in line", qdeck.run("why", "--rank", second).stdout)
    assert hpc.where(*SMALL, "--slots", "2")["main"]["fit"] == "would wait"
    limits = hpc.limits()
    row = limits["qos small", "CPUs for each user"]
    assert (row["cluster"], row["limit"], row["used"], row["jobs"]) == ("hpc", 4, 4, [first])
    assert limits["reservation course", "reserved CPUs"]["limit"] == 16
    assert 0 < limits["account physics", "fair share"]["limit"] < 1
    assert [job["ref"] for job in qdeck.json("jobs", "qos:small", "account:physics", "state:live")] == [first, second]
    qdeck.run("kill", "--yes", first)
    qdeck.wait_for(second, "succeeded")


@on("slurm-strict")
def test_an_allocation_says_when_it_runs_out(hpc, qdeck):
    change = "sacctmgr -i modify account chemistry set GrpTRESMins=cpu={}"
    with set_up(hpc, change.format(6000), change.format(-1)):
        ref = hpc.submit(
            "--account", "chemistry", "--requirements", "cpu", "--time", "5m", "--slots", "4", "--", "sleep", "300"
        )
        qdeck.wait_for(ref, "running")
        row = hpc.limits()["account chemistry", "CPU-hours in all"]
        assert (row["kind"], row["limit"]) == ("allocation", 100)
        assert row["runs_out_at"]
        assert "At the present rate it runs out on" in row["note"]


@on("slurm-strict")
def test_where_reads_a_script_and_auto_takes_its_first_choice(hpc, qdeck):
    ranking = hpc.where(*STRICT, "--time", "5m")
    assert (ranking["owners"]["fit"], ranking["owners"]["why"]) == ("never", "owners is closed to the account physics.")
    script = qdeck.cwd / "train.sbatch"
    script.write_text("#!/bin/sh\n#SBATCH -A physics -C gpu -t 5\n#SBATCH --gres=gpu:3090:1\ntrue\n")
    assert {pool for pool, each in hpc.where(script).items() if each["fit"] != "never"} == {"gpu", "wide"}
    job = qdeck.wait_for(qdeck.submit("auto", script), "succeeded")
    assert (job["queue"] in ("gpu", "wide"), job["gpus"], job["gpu_type"]) == (True, 1, "3090")
    refused = qdeck.run("submit", "-c", "auto", *STRICT, "--time", "5m", "--nodes", "9", "--", "true", status=1)
    assert "hpc:main: It needs 9 nodes, and there are 3." in refused.stderr
    (gpu,) = (pool for pool in qdeck.json("pools") if pool["name"] == "gpu")
    assert gpu["gpus_free_by_type"].keys() == {"a100", "3090"}


@on("slurm-strict")
def test_maintenance_makes_a_long_job_wait_and_a_shorter_one_fit(hpc, qdeck):
    book = "scontrol create Reservation=repair Flags=MAINT,IGNORE_JOBS Nodes=ALL Users=root"
    book += " StartTime=now+30minutes Duration=60"
    with set_up(hpc, book, "scontrol delete Reservation=repair"):
        main = hpc.where(*STRICT, "--time", "2h")["main"]
        assert (main["fit"], bool(main["expected_start"])) == ("would wait", True)
        assert re.search("maintenance.* or now with a shorter time: --time 25m", main["why"])
        assert hpc.where(*STRICT, "--time", "25m")["main"]["fit"] == "fits now"
        row = hpc.limits()["reservation repair", "nodes under maintenance"]
        assert (row["kind"], row["limit"]) == ("maintenance", 4)
        why = hpc.why(hpc.submit(*STRICT, "--time", "2h", "--", "true"), "would not end before maintenance")
        qdeck.wait_for(hpc.follow(why), "succeeded")


@on("gridengine")
def test_a_resource_quota(hpc, qdeck):
    rule = "{\nname peruser\nenabled TRUE\nlimit users {*} to slots=4\n}\n"
    (file := hpc.folder / "quota").write_text(rule)
    with set_up(hpc, f"qconf -Arqs {file}", "qconf -drqs peruser"):
        assert {each["fit"] for each in hpc.where("--slots", "8").values()} == {"never"}
        why = hpc.why(hpc.submit("--slots", "8", "--", "sleep", "300"), "It can never start: it asks for 8 CPUs")
        first = hpc.follow(why)
        qdeck.wait_for(first, "running")
        second = hpc.submit("--", "true")
        hpc.why(second, f"4 of 4 CPUs, held by {first}")
        assert qdeck.json("why", "--rank", second)["rank"]["place"]
        row = hpc.limits()["quota peruser/1", "CPUs for each user"]
        assert (row["limit"], row["used"], row["jobs"]) == (4, 4, [first])


@on("htcondor")
def test_htcondor_s_priority_and_ceiling(hpc, qdeck):
    ref = hpc.submit("--", "sleep", "300")
    qdeck.wait_for(ref, "running")
    user = hpc.admin(f"condor_q {ref.removeprefix('hpc:')} -allusers -af User")
    with set_up(hpc, f"condor_userprio -setceiling {user} 6", f"condor_userprio -setceiling {user} -1"):
        limits, scope = hpc.limits(), f"user {user.partition('@')[0]}"
        assert limits[scope, "CPUs for each user"]["limit"] == 6
        assert "effective priority" in limits[scope, "fair share"]["note"]
        assert hpc.where("--slots", "8")["pool"]["fit"] == "never"


@on("yarn")
def test_yarn_s_user_limits(hpc):
    rows = [row for (_, name), row in hpc.limits().items() if name == "memory for each user"]
    assert rows
    assert all(0 <= row["used"] <= row["limit"] and row["limit"] >= 2**20 for row in rows)


@on("slurm", "gridengine", "htcondor")
def test_a_colleague_s_jobs_are_listed_on_request_and_not_stored(hpc, qdeck):
    submit, kill = {
        "slurm": ("sbatch --hold -J colleagues -a 1-3 --wrap true", "scancel -n colleagues"),
        "gridengine": ("qsub -h -N colleagues -t 1-3 -b y true", "qdel colleagues"),
        "htcondor": (
            "condor_submit executable=/bin/true hold=true batch_name=colleagues /dev/null -queue 3",
            "condor_rm $USER",
        ),
    }[hpc.service]
    hpc.shell(submit, "lab-other")
    try:
        user = hpc.bed.user("lab-other")
        (job,) = qdeck.json("jobs", "--user", user, "colleagues")
        assert (job["user"], job["tasks"]) == (user, {"held": 3})
        assert len(qdeck.json("jobs", "--user", user, "--tasks", "colleagues")) == 3
        assert qdeck.json("jobs", "colleagues") == []
    finally:
        hpc.shell(kill, "lab-other")


@on("slurm-strict")
def test_an_account_s_jobs(hpc, qdeck):
    job_id = hpc.shell("sbatch --parsable --hold -A owners -C cpu -t 5 --wrap true", "lab-other").split()[-1]
    try:
        assert [(job["id"], job["account"]) for job in qdeck.json("jobs", "--account", "owners")] == [
            (job_id, "owners")
        ]
        assert "nobody-here" in qdeck.run("jobs", "--user", "nobody-here", status=1).stderr
    finally:
        hpc.admin(f"scancel {job_id}")


@on("slurm-strict")
@pytest.mark.parametrize(
    ("directive", "fit", "why"),
    [
        ("-q small --exclusive", "never", "It takes whole nodes, which is 16 CPUs, and qos small allows 4"),
        ("-q debug -a 1-5", "never", "It asks for 5 queued jobs, and qos debug allows 2"),
        ("--begin=now+2hours", "would wait", "It asks to start later"),
    ],
)
def test_where_reads_what_else_a_script_asks_for(hpc, qdeck, directive, fit, why):
    (script := qdeck.cwd / "job.sbatch").write_text(f"#!/bin/sh\n#SBATCH -A physics -C cpu -t 5 {directive}\ntrue\n")
    main = hpc.where(script)["main"]
    assert (main["fit"], main["why"][: len(why)]) == (fit, why)
    if "exclusive" in directive:
        assert "resize" not in hpc.why(hpc.submit(script), "never start: it takes whole nodes")["advice"]


@on("gridengine")
def test_where_on_grid_engine(hpc, qdeck):
    assert hpc.where("--gpus", "1", "--directive", "-l hostname=ge1")["all.q"]["fit"] == "never"
    first = hpc.by_other_means("qsub -terse -h -A proj -b y true")
    assert [job["ref"] for job in qdeck.json("jobs", "--account", "proj")] == [first]
    qdeck.job(first)
    assert hpc.where("--after", first)["all.q"]["why"] == "It is to follow another job."
