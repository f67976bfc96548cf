"""Commands at sites with rules of their own: a named schedd that refuses streaming, spooling, and shared files."""

import json
import re

import pytest

from qdeck_backends.testing.waiting import wait_until
from tests.clusters.htcondor import STRICT_SCHEDD

pytestmark = pytest.mark.clusters("htcondor")
DEMANDED = {"account": "words", "time": "1h", "syntax": {"account": "+ProjectName", "time": "+JobFlavour"}}


@pytest.fixture
def site(bed, qdeck):
    def configure(setup="", **table):
        usual = bed.cluster("htcondor")
        qdeck.configure(site=usual | table | {"setup": f"{usual['setup']}\n{setup}"})

    return configure


def output_of(qdeck, ref):
    qdeck.wait_for(ref, "succeeded")
    return qdeck.run("logs", ref).stdout


def test_doctor_gives_the_lines_that_a_schedd_demands(site, qdeck):
    site(schedd=STRICT_SCHEDD)
    report = qdeck.run("doctor", "site", status=None).stdout
    assert "Every job must name its project." in report
    assert re.search(r"clusters defaults site --directive .*\+ProjectName.*\+JobFlavour", report, re.DOTALL)
    site(schedd=STRICT_SCHEDD, defaults=DEMANDED)
    assert "would accept a job" in qdeck.run("doctor", "site", status=None).stdout


def test_a_schedd_that_refuses_streaming_gets_the_job_without_and_sets_the_real_limit(site, qdeck):
    site(schedd=STRICT_SCHEDD, defaults=DEMANDED)
    ref = qdeck.submit("site", "--", "echo", "quiet")
    assert output_of(qdeck, ref) == "quiet\n"
    assert qdeck.job(ref)["time_limit"] == 1800


def test_a_spooled_job_succeeds_only_once_its_results_are_back(site, qdeck):
    site(schedd=STRICT_SCHEDD, spool=True, defaults=DEMANDED)
    (qdeck.cwd / "in.txt").write_text("data\n")
    line = "mkdir -p out/$QDECK_TASK_ID && cp in.txt out/$QDECK_TASK_ID/copy && echo done | tee top.$QDECK_TASK_ID"
    ref = qdeck.submit("site", "--upload", "in.txt", "--array", "1-2", "--", "sh", "-c", line)
    qdeck.run("wait", ref)
    qdeck.run("fetch", ref, "--to", "back")
    assert [(qdeck.cwd / f"back/out/{task}/copy").read_text() for task in (1, 2)] == ["data\n"] * 2
    assert [(qdeck.cwd / f"back/top.{task}").read_text() for task in (1, 2)] == ["done\n"] * 2
    assert qdeck.run("logs", f"{ref}.1").stdout == "done\n"


def test_a_job_runs_in_place_with_the_login_environment(site, bed, qdeck):
    site("export _CONDOR_FILESYSTEM_DOMAIN=ht1 TOKEN=hidden-value", shared_files=True)
    folder = bed.workdir()
    (folder / "unnamed").write_text("there\n")
    ref = qdeck.submit("site", "--workdir", folder, "--hold", "--", "sh", "-c", 'cat unn*; echo "$PWD $TOKEN"')
    assert "hidden-value" not in bed.ssh("htcondor", f"condor_q -long {ref.partition(':')[2]}").stdout
    qdeck.run("release", ref)
    assert output_of(qdeck, ref) == f"there\n{folder} hidden-value\n"


def test_a_url_is_fetched_as_an_input_and_typed_gpus_and_disk_are_asked_for(site, bed, qdeck):
    site()
    (source := bed.workdir() / "table.csv").write_text("1,2\n")
    line = 'cat table.csv; grep -E "^(AssignedGPUs|RequestDisk) " "$_CONDOR_JOB_AD" "$_CONDOR_MACHINE_AD" -h | sort -u'
    ref = qdeck.submit(
        "site", "--upload", f"osdf://{source}", "--gpus", "a10:1", "--disk", "2M", "--", "sh", "-c", line
    )
    assert output_of(qdeck, ref).startswith('1,2\nAssignedGPUs = "GPU-1"\nRequestDisk = 2048\n')


def test_a_hold_for_disk_is_not_taken_for_memory(site, bed, qdeck):
    site()
    ref = qdeck.submit("site", "--hold", "--", "true")
    bed.admin("htcondor", f"condor_qedit {ref.partition(':')[2]} HoldReasonCode=34 HoldReasonSubCode=104")
    qdeck.wait_for(ref, "error")
    assert "more disk" in qdeck.run("why", ref).stdout


def test_a_plain_array_is_shown_and_its_failed_process_restarted(site, bed, qdeck):
    site()
    folder = bed.workdir()
    (folder / "run").write_text('#!/bin/sh\necho "$1 $TOKEN"; test "$1" != "b c"\n')
    (folder / "run").chmod(0o755)
    lines = ["executable = run", "arguments = \"'$(item)'\"", "environment = TOKEN=hidden-value"]
    lines += ["output = out.$(Cluster).$(Process)", "should_transfer_files = YES", "queue item from (", "a", "b c", ")"]
    (folder / "job.sub").write_text("\n".join([*lines, ""]))
    number = bed.ssh("htcondor", f"cd {folder} && condor_submit -terse job.sub").stdout.partition(".")[0]
    qdeck.submitted.append(ref := f"site:{number}")
    qdeck.wait_for(ref, "failed")
    assert qdeck.job(f"{ref}.0")["command"] == f"{folder}/run a"
    assert f"executable = {folder}/run" in qdeck.run("script", ref).stdout
    again = qdeck.run("restart", "--failed", "--yes", ref).stdout.split()[-1]
    qdeck.wait_for(again, "failed")
    new = again.partition(":")[2].partition(".")[0]
    assert (folder / f"out.{number}.1.rerun-{new}").read_text() == "b c hidden-value\n"
    assert not any(b"hidden-value" in path.read_bytes() for path in qdeck.root.rglob("*.db*"))


def test_a_restart_keeps_unquoted_arguments_and_replaces_no_result_of_the_first_run(site, bed, qdeck):
    site()
    folder = bed.workdir()
    (folder / "run").write_text('#!/bin/sh\necho "$*" >result\n')
    (folder / "run").chmod(0o755)
    lines = ["executable = run", r"arguments = one \"two\"", "should_transfer_files = YES"]
    (folder / "job.sub").write_text("\n".join([*lines, 'transfer_output_remaps = "result = r.$(Cluster)"', "queue\n"]))
    number = bed.ssh("htcondor", f"cd {folder} && condor_submit -terse job.sub").stdout.partition(".")[0]
    qdeck.wait_for(f"site:{number}", "succeeded")
    again = qdeck.run("restart", "--yes", f"site:{number}").stdout.split()[-1]
    qdeck.wait_for(again, "succeeded")
    assert [path.read_text() for path in folder.glob("r.*")] == ['one "two"\n'] * 2


@pytest.mark.parametrize(("code", "state", "status"), [(3, "succeeded", 0), (0, "failed", 1)])
def test_success_exit_code_decides_the_outcome_and_survives_a_restart(site, bed, qdeck, code, state, status):
    site()
    folder = bed.workdir()
    (folder / "run").write_text(f"#!/bin/sh\nexit {code}\n")
    (folder / "run").chmod(0o755)
    lines = ["executable = run", "should_transfer_files = YES", "success_exit_code = 3", "max_retries = 0"]
    (folder / "job.sub").write_text("\n".join([*lines, "log = events", "queue\n"]))
    ref = "site:" + bed.ssh("htcondor", f"cd {folder} && condor_submit -terse job.sub").stdout.partition(".")[0]
    qdeck.wait_for(ref, state, exit_code=code)
    again = qdeck.run("restart", "--yes", ref).stdout.split()[-1]
    qdeck.run("wait", again, status=status)
    qdeck.wait_for(again, state, exit_code=code)


def test_a_shell_waits_until_ctrl_c_and_one_that_is_removed_says_so(site, bed, qdeck):
    site(schedd=STRICT_SCHEDD, defaults=DEMANDED)
    waiting = qdeck.terminal("shell", "-c", "site", "--requirements", "time() < 0")
    waiting.wait_for("Ctrl-C gives up")
    number = re.search(r"The shell is job (\d+)", waiting.text)[1]
    waiting.type("\x03")
    assert waiting.wait_exit() == 130
    wait_until(lambda: not bed.ssh("htcondor", f"condor_q -name {STRICT_SCHEDD} {number} -af ClusterId").stdout)

    mark = json.dumps(qdeck.root.name)
    shell = qdeck.terminal("shell", "-c", "site", "--directive", f"+Mark = {mark}")
    shell.wait_for(re.compile(r"\$ ?$", re.MULTILINE))
    bed.ssh("htcondor", f"condor_rm -name {STRICT_SCHEDD} -constraint 'Mark == {mark}'")
    assert shell.wait_exit() != 0
    assert "was removed" in shell.text
