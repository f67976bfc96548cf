"""The daily questions, through the commands and the daemon."""

import shlex
import sqlite3
from contextlib import closing

import pytest

from qdeck_backends.testing.waiting import wait_until
from qdeck_store.config.paths import Paths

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


def test_an_array_that_one_tasks_requeue_redates_stays_one_job(bed, qdeck):
    folder = bed.workdir()
    (folder / "job.sh").write_text(
        "until [ -e go ]; do sleep 0.2; done\n"
        '[ "$SGE_TASK_ID$RESTARTED" != 10 ] || { sleep 3; exit 99; }\n'
        '[ "$SGE_TASK_ID" != 2 ] || until [ -e ran.1 ]; do sleep 0.2; done\n'
        ": >ran.$SGE_TASK_ID\n"
    )
    qdeck.configure(hpc=bed.cluster("gridengine"))
    reply = bed.ssh("gridengine", f"cd {folder} && qsub -terse -cwd -S /bin/sh -r y -t 1-3 -tc 2 job.sh").stdout
    ref = f"hpc:{reply.partition('.')[0]}"
    qdeck.submitted.append(ref)
    uid = qdeck.wait_for(ref, tasks={"running": 2, "pending": 1})["uid"]
    (folder / "go").touch()
    job = qdeck.wait_for(ref, "succeeded")
    assert (job["uid"], job["tasks"]) == (uid, {"succeeded": 3})


def submit_array(bed, qdeck, script, *options):
    """Gives the REF of an array of three from plain qsub."""
    folder = bed.workdir()
    (folder / "job.sh").write_text(script)
    reply = bed.ssh("gridengine", f"cd {folder} && qsub -terse -cwd -S /bin/sh {' '.join(options)} -t 1-3 job.sh")
    ref = f"hpc:{reply.stdout.partition('.')[0]}"
    qdeck.submitted.append(ref)
    return ref


@pytest.mark.parametrize("task", ["", ".2"], ids=["whole", "one task"])
def test_a_later_array_with_the_same_number_is_spared_though_a_task_has_finished(bed, qdeck, task):
    qdeck.configure(hpc=bed.cluster("gridengine"))
    ref = submit_array(bed, qdeck, '[ "$SGE_TASK_ID" = 1 ] || sleep 600\n')
    uid = qdeck.wait_for(ref, tasks={"running": 2, "succeeded": 1})["uid"]
    # As after a reset: the stored array is older than the queue's, whose tasks polls have laid over it.
    qdeck.run("daemon", "stop")
    with closing(sqlite3.connect(Paths.under(qdeck.home).state / "store.db")) as store, store:
        store.execute("UPDATE jobs SET submitted_at = started_at - 3600 WHERE uid = ?", (uid,))

    assert "left the queue" in qdeck.run("kill", "--yes", ref + task, status=1).stderr
    assert qdeck.wait_for(ref, tasks={"running": 2, "succeeded": 1})["uid"] != uid


def test_an_array_can_be_killed_when_only_accounting_knows_of_its_requeue(bed, qdeck):
    qdeck.configure(hpc=bed.cluster("gridengine"))
    script = "case $SGE_TASK_ID$RESTARTED in 10) sleep 4; exit 99 ;; 11) ;; *) sleep 600 ;; esac\n"
    ref = submit_array(bed, qdeck, script, "-h -r y -tc 1")
    uid = qdeck.wait_for(ref, "held")["uid"]
    qdeck.run("release", ref)
    qdeck.wait_for(ref, tasks={"running": 1, "pending": 1, "succeeded": 1})
    qdeck.run("kill", "--yes", f"{ref}.3")
    qdeck.run("kill", "--yes", ref)
    assert qdeck.wait_for(ref, "cancelled")["uid"] == uid


def test_the_failed_tasks_of_a_plain_array_run_again_under_their_own_numbers(bed, qdeck):
    qdeck.configure(hpc=bed.cluster("gridengine"))
    folder = bed.workdir()
    line = shlex.quote("echo $SGE_TASK_ID >>ran; test $SGE_TASK_ID = 4")
    number = bed.ssh("gridengine", f"cd {folder} && qsub -terse -h -cwd -N sweep -t 2-6:2 -b y {line}").stdout.split(
        "."
    )[0]
    qdeck.submitted.append(ref := f"hpc:{number}")
    qdeck.wait_for(ref, "held", workdir=str(folder))
    qdeck.run("release", ref)
    qdeck.run("wait", ref, status=1)
    qdeck.run("wait", qdeck.run("restart", "--failed", "--yes", ref).stdout.split()[-1], status=1)
    assert sorted((folder / "ran").read_text().split()) == ["2", "2", "4", "6", "6"]


@pytest.mark.parametrize("kind", ["command", "qsub script"])
def test_exec_enters_the_right_task_of_an_array_that_starts_at_zero(bed, qdeck, kind):
    qdeck.configure(ge=bed.cluster("gridengine"))
    line = "echo started; exec sleep 600"
    (qdeck.cwd / "job.sh").write_text(f"#!/bin/sh\n#$ -N native\n{line}\n")
    program = ["--", "sh", "-c", line] if kind == "command" else ["job.sh"]
    ref = qdeck.submit("ge", "--array", "0-1", *program)
    qdeck.wait_for(ref, tasks={"running": 2})
    tasks = [f"{ref}.1", f"{ref}.2"]
    wait_until(lambda: all("started" in qdeck.run("logs", task, status=None).stdout for task in tasks))
    assert [qdeck.run("exec", task, "--", "echo $QDECK_TASK_ID").stdout for task in tasks] == ["0\n", "1\n"]
