"""Commands on the strict cell: a FORCED h_rt, two memory resources, a project, a verifier and modules."""

import re

import pytest

from qdeck_backends.testing.waiting import wait_until

SERVICE = "gridengine-strict"
pytestmark = pytest.mark.clusters(SERVICE)


@pytest.fixture
def site(bed, qdeck):
    def configure(**table):
        qdeck.configure(site=bed.cluster(SERVICE, **table))

    configure(defaults={"time": "10m"})
    return configure


def qsub(bed, qdeck, folder, words):
    number = bed.ssh(SERVICE, f"cd {folder} && qsub -terse {words}").stdout.split()[-1].partition(".")[0]
    qdeck.submitted.append(f"site:{number}")
    return f"site:{number}"


def output_of(qdeck, ref):
    qdeck.wait_for(ref, "succeeded")
    return qdeck.run("logs", ref).stdout


def test_doctor_gives_the_line_that_the_site_demands(site, qdeck):
    site()
    assert "clusters defaults site --time 1h" in qdeck.run("doctor", "site", status=None).stdout
    site(defaults={"time": "1h"})
    assert "would accept a job" in qdeck.run("doctor", "site", status=None).stdout


def test_a_job_gets_the_login_environment_without_showing_it(site, bed, qdeck):
    site(defaults={"time": "10m"}, setup="module load solver/2.0; export TOKEN=hidden-value", job_root="$SCRATCH/ge")
    line = 'solver; module load python/3.99; python3; echo "$TOKEN $NSLOTS"; ulimit -v'
    (qdeck.cwd / "job.toml").write_text(f"command = {line!r}\n")
    ref = qdeck.submit("site", "job.toml", "--hold", "--memory", "4G", "--pe", "omp", "--slots", 2)
    assert "hidden-value" not in bed.ssh(SERVICE, f"qstat -j {ref.partition(':')[2]}").stdout
    qdeck.run("release", ref)
    assert output_of(qdeck, ref) == f"solver 2.0\nPython 3.99 from the module\nhidden-value 2\n{4 * 2**20}\n"
    assert qdeck.job(ref)["workdir"].startswith(f"{bed.shared}/ge/")


def test_a_mistyped_project_is_refused(site, qdeck):
    refusal = qdeck.run("submit", "-c", "site", "--account", "phisics", "--", "true", status=2).stderr
    assert "did you mean 'physics'" in refusal


def test_the_log_folders_are_made(site, qdeck):
    (qdeck.cwd / "job.sh").write_text('#$ -o logs/ -j y\necho "$1" >&2\n')
    assert output_of(qdeck, qdeck.submit("site", "job.sh", "two\nlines")) == "two\nlines\n"


@pytest.mark.parametrize("program", ["qlogin", "qrsh"])
def test_a_shell_takes_the_defaults_and_says_when_it_is_cancelled(site, bed, qdeck, program):
    site(defaults={"time": "10m", "directives": ["-j y"]}, shell_program=program)
    shell = qdeck.terminal("shell", "-c", "site", "--account", "physics", "--directive", f"-ac mark={qdeck.root.name}")
    shell.wait_for(re.compile(r"\$ ?$", re.MULTILINE))
    shown = bed.ssh(SERVICE, "qstat -j 'shell-*'").stdout
    (mine,) = [each for each in shown.split("job_number:") if f"mark={qdeck.root.name}" in each]
    assert re.search(r"^project: +physics$", mine, re.MULTILINE)
    bed.ssh(SERVICE, f"qdel {mine.split()[0]}")
    assert shell.wait_exit() != 0
    assert re.search("cancelled|killed", shell.text)


def test_a_shell_waits_and_says_why_until_ctrl_c(site, bed, qdeck):
    blocker = qsub(bed, qdeck, bed.workdir(), "-l h_rt=600,gpu=2 -b y sleep 600")
    qdeck.wait_for(blocker, "running")
    shell = qdeck.terminal("shell", "-c", "site", "--gpus", 1)
    shell.wait_for("Ctrl-C gives up")
    number = re.search(r"The shell is job (\d+)", shell.text)[1]
    shell.type("\x03")
    assert shell.wait_exit() == 130
    wait_until(lambda: bed.ssh(SERVICE, f"qstat -j {number}", check=False).returncode)


def test_a_shell_beside_a_plain_job(site, bed, qdeck):
    site()
    ref = qsub(bed, qdeck, bed.workdir(), "-cwd -l h_rt=600 -b y sleep 600")
    qdeck.wait_for(ref, "running")
    done = qdeck.run("shell", ref, input="echo on$((1+1))\n")
    assert "on2" in done.stdout


def test_a_plain_job_is_remembered_and_restarted_after_it_has_gone(site, bed, qdeck):
    folder = bed.workdir()
    script = '#$ -S /bin/bash\necho "$PWD $NSLOTS $1 $2"\n'
    (folder / "job.sh").write_text(script)
    ref = qsub(bed, qdeck, folder, "-h -cwd -l h_rt=99 -pe smp 2 -o 'out $JOB_ID' job.sh 'a b' c")
    qdeck.wait_for(ref, "held", command=f"{folder}/job.sh 'a b' c")
    assert qdeck.run("script", ref).stdout == script
    qdeck.run("release", ref)
    qdeck.wait_for(ref, "succeeded")
    qdeck.run("daemon", "stop")
    assert qdeck.run("logs", ref).stdout == f"{folder} 2 a b c\n"
    again = qdeck.run("restart", "--yes", ref).stdout.split()[-1]
    assert output_of(qdeck, again) == f"{folder} 2 a b c\n"
    assert qdeck.job(again)["time_limit"] == 99


def test_a_script_that_was_edited_is_not_passed_off_as_the_queued_one(site, bed, qdeck):
    folder = bed.workdir()
    (folder / "job.sh").write_text("echo first\n")
    ref = qsub(bed, qdeck, folder, "-h -l h_rt=99 job.sh")
    qdeck.wait_for(ref, "held")
    bed.admin(SERVICE, f"echo 'echo second' > {folder}/job.sh; touch -d '1 minute' {folder}/job.sh")
    assert "has changed since the submit" in qdeck.run("script", ref, status=1).stderr


def test_a_task_that_runs_again_has_the_shape_of_its_whole_array(site, qdeck):
    lines = ["#$ -t 1-30:10", '[ "$SGE_TASK_ID" != 11 ] || ! mkdir once || exit 1']
    (qdeck.cwd / "job.sh").write_text("\n".join([*lines, "echo $SGE_TASK_FIRST $SGE_TASK_LAST $SGE_TASK_STEPSIZE\n"]))
    qdeck.wait_for(ref := qdeck.submit("site", "job.sh"), "failed")
    qdeck.wait_for(again := qdeck.run("restart", "--failed", "--yes", ref).stdout.split()[-1], "succeeded")
    assert qdeck.run("logs", f"{again}.11").stdout == qdeck.run("logs", f"{ref}.1").stdout == "1 30 10\n"


def test_a_variable_that_qsub_was_given_is_never_replaced_by_the_scripts(site, bed, qdeck):
    folder = bed.workdir()
    (folder / "job.sh").write_text("#$ -v MODE=script,KEPT=1\nsleep 600\n")
    ref = qsub(bed, qdeck, folder, "-h -cwd -l h_rt=99 -v MODE=given job.sh")
    qdeck.wait_for(ref, "held", workdir=str(folder))
    qdeck.run("kill", "--yes", ref)
    assert "MODE is not set here" in qdeck.run("restart", "--yes", ref, status=None).stderr
