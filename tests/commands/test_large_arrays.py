"""Arrays so large that their waiting tasks share a row, on the real schedulers."""

from pathlib import Path

import pytest

from qdeck_backends.testing.waiting import wait_until

# Other tests list the whole history, which will have these tasks.
SIZE = 3000


def on(*services):
    return pytest.mark.parametrize(
        "service", [pytest.param(service, marks=pytest.mark.clusters(service)) for service in services]
    )


def counts_are(qdeck, ref, **counts):
    wait_until(lambda: qdeck.job(ref)["tasks"] == counts, what=lambda: f"{counts} in {qdeck.job(ref)}")


def table(qdeck, *words):
    return [line.split()[0] for line in qdeck.run("jobs", "--tasks", *words).stdout.splitlines()[1:]]


def until(gate):
    """A task says its number, and waits for the file of that name."""
    return f'echo "task $N"; until [ -e "{gate}/$N" ]; do sleep 0.2; done; test "$N" != 1'


def submit_natively(qdeck, bed, service, gate, *, starts):
    """Gives the array's REF, and what its tasks' REFs start with."""
    submit, later, number, mark = {
        "slurm": (f"sbatch --parsable --mem=20M --array=1-{SIZE}%1", "--begin=now+1day", "SLURM_ARRAY_TASK_ID", "_"),
        "gridengine": (f"qsub -terse -cwd -S /bin/sh -t 1-{SIZE} -tc 1", "-a 203701010000", "SGE_TASK_ID", "."),
    }[service.rstrip("0123456789")]
    script = f"#!/bin/sh\nN=${number}\n{until(gate)}"
    reply = bed.ssh(service, f"cd {gate}; {submit} {'' if starts else later} <<'END'\n{script}\nEND").stdout
    ref = f"hpc:{reply.strip().partition('.')[0]}"
    qdeck.submitted.append(ref)
    qdeck.configure(hpc=bed.cluster(service))
    return ref, ref + mark


@on("slurm", "slurm24", "gridengine")
def test_any_tasks_of_an_array_from_the_schedulers_own_tool_can_be_named(qdeck, bed, service):
    ref, task = submit_natively(qdeck, bed, service, bed.workdir(), starts=False)
    assert qdeck.job(f"{task}499")["task_id"] == "499"
    assert table(qdeck, f"id:{ref[4:]}") == [f"{task}[1-498]", f"{task}499", f"{task}[500-{SIZE}]"]
    assert qdeck.json("why", f"{task}[1-498]")["state"] == "pending"
    qdeck.run("hold", f"{task}500", f"{task}1001-1010")
    qdeck.run("kill", "--yes", f"{task}2501-{SIZE}")
    assert qdeck.job(ref)["tasks"] == {"pending": 2489, "held": 11, "cancelled": 500}
    qdeck.run("wait", f"{task}2501-{SIZE}", status=1)
    qdeck.run("release", f"{task}1001-1005")
    assert qdeck.job(ref)["tasks"] == {"pending": 2494, "held": 6, "cancelled": 500}
    if service.startswith("slurm"):
        assert "answer nobody meanwhile" in qdeck.run("hold", f"{task}1-200", status=1).stderr
    qdeck.run("hold", "--yes", "--filter", f"id:{ref[4:]} state:pending")
    assert qdeck.job(ref)["tasks"] == {"held": 2500, "cancelled": 500}
    qdeck.run("kill", "--yes", ref)
    counts_are(qdeck, ref, cancelled=SIZE)
    assert len(table(qdeck, "--all", f"id:{ref[4:]}")) < 30


@pytest.mark.long
@on("slurm", "gridengine")
def test_tasks_leave_their_range_as_they_start(qdeck, bed, service):
    ref, task = submit_natively(qdeck, bed, service, gate := bed.workdir(), starts=True)
    counts_are(qdeck, ref, running=1, pending=SIZE - 1)
    assert table(qdeck, f"id:{ref[4:]}") == [f"{task}1", f"{task}[2-{SIZE}]"]
    assert qdeck.job(f"{task}[2-{SIZE}]")["tasks"] == {"pending": SIZE - 1}
    Path(gate, "1").touch()
    counts_are(qdeck, ref, running=1, pending=SIZE - 2, failed=1)
    assert qdeck.run("logs", f"{task}1").stdout == "task 1\n"
    qdeck.run("kill", "--yes", ref)
    qdeck.run("wait", ref, status=1)
    counts_are(qdeck, ref, failed=1, cancelled=SIZE - 1)


@pytest.mark.parametrize(
    "service",
    [
        pytest.param("gridengine", marks=pytest.mark.clusters("gridengine")),
        pytest.param("slurm", marks=[pytest.mark.clusters("slurm"), pytest.mark.long]),
        pytest.param("htcondor", marks=[pytest.mark.clusters("htcondor"), pytest.mark.long]),
    ],
)
def test_each_task_of_a_large_sweep_has_its_values_and_its_log(qdeck, bed, service):
    qdeck.configure(hpc=bed.cluster(service))
    gate = bed.workdir()
    lines = f"N={{n}}; {until(gate)}"
    ref = qdeck.submit("hpc", "--grid", "n=101..2200", "--throttle", 1, "--memory", "256M", "--", "sh", "-c", lines)
    Path(gate, "101").touch()
    counts_are(qdeck, ref, succeeded=1, running=1, pending=2098)
    tasks = [each for each in qdeck.json("jobs", "--all", "--tasks") if each["parent"] == ref]
    assert [(each["task_id"], each["params"]) for each in tasks] == [
        (str(number), {"n": str(100 + number)}) for number in range(1, 2101)
    ]
    assert qdeck.run("logs", tasks[0]["ref"]).stdout == "task 101\n"
    # HTCondor names a task's log only when it makes the task.
    if service != "htcondor":
        assert qdeck.job(tasks[-1]["ref"])["stdout"].endswith("2100.out")


@pytest.mark.long
@on("slurm", "gridengine", "htcondor")
def test_a_large_array_from_qdeck_keeps_its_task_numbers_and_logs(qdeck, bed, service):
    qdeck.configure(hpc=bed.cluster(service))
    gate = bed.workdir()
    script = f"N=$QDECK_TASK_ID; {until(gate)}"
    ref = qdeck.submit("hpc", "--array", "0-9998:2", "--throttle", 1, "--memory", "256M", "--", "sh", "-c", script)
    counts_are(qdeck, ref, running=1, pending=4999)
    Path(gate, "0").touch()
    counts_are(qdeck, ref, running=1, pending=4998, succeeded=1)
    assert len(table(qdeck, "--all", f"id:{ref[4:]}")) == 3
    tasks = [each for each in qdeck.json("jobs", "--all", "--tasks") if each["parent"] == ref]
    assert [int(each["task_id"]) for each in tasks] == list(range(0, 9999, 2))
    assert qdeck.job(tasks[77]["ref"])["task_id"] == "154"
    assert qdeck.run("logs", tasks[0]["ref"]).stdout == "task 0\n"

    qdeck.run("kill", "--yes", ref)
    qdeck.run("wait", ref, status=1)
    counts_are(qdeck, ref, cancelled=4999, succeeded=1)
    first, last = tasks[100]["ref"], tasks[102]["id"].replace("_", ".").rpartition(".")[2]
    for number in (200, 202, 204):
        Path(gate, str(number)).touch()
    qdeck.run("restart", "--yes", f"{first}-{last}")
    counts_are(qdeck, ref, cancelled=4996, succeeded=4)
