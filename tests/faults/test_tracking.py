"""Jobs from the schedulers' own tools, refused questions, old data and a wrong clock, on the real schedulers."""

import re
import secrets

import pytest

from qdeck_store.text.units import parse_duration
from tests.faults.rigging import Shims

SUBMIT = {
    "slurm": "sbatch --parsable -o /dev/null -J {name} --wrap '{lines}'",
    "gridengine": "echo '{lines}' | qsub -terse -S /bin/sh -o /dev/null -j y -N {name}",
}
NODE_LISTERS = {"slurm": "scontrol", "gridengine": "qhost"}
ONLY_WHEN_TOLD = {"poll": "1h", "idle_poll": "1h", "scratch": []}


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.clusters(name)) for name in SUBMIT])
def scheduler(request):
    return request.param


def submit(bed, scheduler, lines, options=""):
    command = SUBMIT[scheduler].format(name=f"own{secrets.token_hex(4)} {options}", lines=lines)
    return re.match(r"\d+", bed.ssh(scheduler, command).stdout)[0]


@pytest.mark.clusters("gridengine")
def test_a_job_that_no_poll_saw_is_found_by_its_id(bed, qdeck, wait_until):
    qdeck.configure(hpc=bed.cluster("gridengine", **ONLY_WHEN_TOLD))
    qdeck.run("refresh")
    number = submit(bed, "gridengine", "exit 7")
    wait_until(lambda: "do not exist" in bed.ssh("gridengine", f"qstat -j {number} 2>&1 || :").stdout)
    qdeck.run("wait", f"hpc:{number}", status=1)
    assert qdeck.job(f"hpc:{number}")["exit_code"] == 7


@pytest.mark.clusters("gridengine")
def test_an_array_fails_by_a_task_that_ended_before_the_first_poll(bed, qdeck, wait_until):
    gate = bed.workdir() / "gate"
    lines = f"[ $SGE_TASK_ID = 1 ] && exit 1; for each in $(seq 120); do [ -e {gate} ] || sleep 1; done"
    number = submit(bed, "gridengine", lines, "-t 1-2 -tc 1")
    wait_until(lambda: re.search(rf"^ *{number} .* r .* 2 *$", bed.ssh("gridengine", "qstat").stdout, re.MULTILINE))
    qdeck.configure(hpc=bed.cluster("gridengine"))
    qdeck.wait_for(f"hpc:{number}", "running")
    gate.touch()
    qdeck.run("wait", f"hpc:{number}", status=1)
    job = qdeck.job(f"hpc:{number}")
    assert job["tasks"] == {"failed": 1, "succeeded": 1}
    assert "succeeded" not in [change["state"] for change in job["changes"]]


def test_refused_nodes_are_stale_while_jobs_go_on(bed, qdeck, scheduler):
    shims = Shims(bed)
    qdeck.configure(hpc=bed.cluster(scheduler, setup=shims.setup, scratch=[]))
    qdeck.run("refresh")
    refusal = """case $* in *" node" | -xml*) echo 'Access/permission denied' >&2; exit 1; esac; real "$@" """
    with shims.replacing(NODE_LISTERS[scheduler], refusal):
        ref = qdeck.submit("hpc", "--hold", "--", "true")
        qdeck.wait_for(ref, "held", stale=False)
        qdeck.run("refresh")
        for command in ("slots", "pools"):
            assert {"permission denied" in row["stale_reason"] for row in qdeck.json(command)} == {True}
            table = qdeck.run(command)
            assert "(stale)" in table.stdout
            assert "permission denied" in table.stderr
    qdeck.run("refresh")
    assert {row["stale"] for row in qdeck.json("slots")} == {False}


@pytest.mark.clusters("slurm")
def test_a_script_is_told_the_age_of_old_data_and_a_person_gets_a_poll(bed, qdeck, wait_until):
    qdeck.configure(hpc=bed.cluster("slurm", poll="2s", idle_poll="1h", scratch=[]))
    qdeck.run("refresh")
    qdeck.submitted.append(ref := f"hpc:{submit(bed, 'slurm', 'true', '--hold')}")
    wait_until(lambda: re.search(r"Data from hpc is \w+ old", qdeck.run("jobs").stderr))
    assert ref not in qdeck.run("jobs").stdout.split()

    def shown_to_a_person():
        terminal = qdeck.terminal("jobs", size=(120, 200))
        terminal.wait_exit()
        return ref in terminal.text.split()

    wait_until(shown_to_a_person)


@pytest.mark.clusters("slurm")
def test_a_clock_that_is_ten_minutes_fast_adds_nothing_to_a_run(bed, qdeck):
    # Python takes the time from here, and so do the daemon and the commands; the cluster's stays right.
    (qdeck.root / "sitecustomize.py").write_text("import time\nright = time.time\ntime.time = lambda: right() + 600\n")
    qdeck.env["PYTHONPATH"] = str(qdeck.root)
    qdeck.configure(hpc=bed.cluster("slurm", scratch=[]))
    ref = qdeck.submit("hpc", "--time", "10m", "--", "sleep", "300")
    qdeck.wait_for(ref, "running")
    assert qdeck.wait_for_health("hpc")["clock_offset"] == pytest.approx(-600, abs=30)
    elapsed = re.search(r"^Elapsed +(\S+)", qdeck.run("show", ref).stdout, re.MULTILINE)[1]
    assert elapsed == "0s" or parse_duration(elapsed) < 300
