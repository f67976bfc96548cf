"""The profile's commands, and real Snakemake running a workflow through them."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from qdeck.session import Session
from qdeck.snakemake import status as statuses
from qdeck.snakemake.resources import job_keys
from qdeck_store.errors import QdeckError, UsageError
from qdeck_store.records import JobRecord
from qdeck_store.runs import Run
from tests.dashboard.fakes import Site

WORKFLOW = """
envvars: "TOKEN"
rule total:
    input: expand("part-{n}", n=[1, 2])
    output: "total"
    shell: "cat {input} >{output}"
rule part:
    output: "part-{n}"
    threads: 2
    resources: mem="600MiB", runtime="1h"
    shell: "echo {wildcards.n} $QDECK_SLOTS >{output}"
rule broken:
    output: "never"
    shell: "exit 3"
rule endless:
    output: "later"
    shell: "touch started; sleep 600"
"""


@pytest.mark.parametrize(
    ("resources", "keys"),
    [
        ({"mem_mb": 1000, "mem_mib": 954, "disk_mb": 1000, "tmpdir": "<TBD>"}, {"memory": "954M"}),
        ({"mem_mb": "<TBD>", "runtime": 90, "gpu": 0}, {"time": "90m"}),
        ({"mem_mb": 1, "mem_mb_per_cpu": 1049, "cpus_per_task": 2}, {"memory": "2001M", "slots": 2}),
        ({"slurm_partition": "a", "gpu": 2, "gpu_model": "a100"}, {"queue": "a", "gpus": "2", "gpu_type": "a100"}),
        ({"runtime": 5, "qdeck_time": "1d", "qdeck_cluster": "far"}, {"time": "1d", "cluster": "far"}),
    ],
)
def test_resources_become_keys(resources, keys):
    properties = {"rule": "map", "wildcards": {"sample": "a/b c"}, "threads": 4, "resources": resources}
    assert job_keys(properties) == {"name": "map.sample=a_b_c", "slots": 4, **keys}


def test_a_resource_that_is_no_number_is_named():
    with pytest.raises(UsageError, match="runtime is 'soon'"):
        job_keys({"resources": {"runtime": "soon"}})


def test_only_evidence_ends_a_job(tmp_path, monkeypatch, request):
    site = Site(tmp_path)
    request.addfinalizer(site.close)
    site.cluster(health="stale", error="No route to the host.")
    monkeypatch.setattr(statuses.waiting, "show_interest", lambda *_: None)

    def status(state, **values):
        tag = f"qdeck-{site.job(0, 'succeeded')}"
        site.job(7, state, tag=tag, **values)
        # A later job with the same id.
        site.job(7, "succeeded")
        with Session(site.paths, client=site.client) as session:
            return statuses.status(session, f"hpc:7#{tag}")

    assert {status(state) for state in ("pending", "held", "running", "finishing", "unknown", "error")} == {"running"}
    assert [status(state) for state in ("succeeded", "failed", "cancelled")] == ["success", "failed", "failed"]
    records = [JobRecord(is_due=True), *(JobRecord((run,)) for run in (Run(1, 2, 0), Run(1, 2, 3), Run(1, None)))]
    assert [status("ended", record=record) for record in records] == ["running", "success", "failed", "failed"]
    with pytest.raises(QdeckError, match="whether it succeeded"):
        status("ended")
    assert site.client.calls == []


def test_the_profiles_scripts_submit_check_and_cancel(qdeck):
    folder = Path(qdeck.run("snakemake-profile", "my profile", "-c", "local").stdout.strip())
    (script := qdeck.cwd / "job.sh").write_text(f"#!/bin/sh\n# properties = {json.dumps({'rule': 'nap'})}\nsleep 600\n")
    script.chmod(0o755)
    job_id = qdeck.run("snakemake-job", "submit", script).stdout.strip()
    assert qdeck.run("snakemake-job", "status", job_id).stdout == "running\n"
    subprocess.run([folder / "cancel.sh", job_id], env=qdeck.env, check=True)
    qdeck.wait_for(job_id.partition("#")[0], "cancelled", name="nap")
    assert qdeck.run("snakemake-job", "status", job_id).stdout == "failed\n"
    assert "has no job" in qdeck.run("snakemake-job", "status", "local:1#qdeck-0", status=2).stderr
    assert {path.name for path in qdeck.cwd.iterdir()} == {"my profile", "job.sh", ".snakemake"}

    (folder / "config.yaml").write_text(edited := (folder / "config.yaml").read_text() + "retries: 2\n")
    assert "was kept" in qdeck.run("snakemake-profile", folder).stderr
    assert (folder / "config.yaml").read_text() == edited
    (folder / "cancel.sh").write_text("mine")
    assert "not written by qdeck" in qdeck.run("snakemake-profile", folder, status=1).stderr


@pytest.mark.long
def test_the_sidecar_cancels_what_snakemake_forgets_at_a_ctrl_c(qdeck):
    folder = Path(qdeck.run("snakemake-profile").stdout.strip())
    (script := qdeck.cwd / "job.sh").write_text("#!/bin/sh\n# properties = {}\nsleep 600\n")
    script.chmod(0o755)
    with subprocess.Popen([folder / "sidecar.sh"], env=qdeck.env, stdout=subprocess.PIPE, text=True) as sidecar:
        qdeck.env["SNAKEMAKE_CLUSTER_SIDECAR_VARS"] = path = sidecar.stdout.readline().strip()
        try:
            job_id = qdeck.run("snakemake-job", "submit", script).stdout
        finally:
            sidecar.send_signal(signal.SIGINT)
    qdeck.wait_for(job_id.partition("#")[0], "cancelled")
    assert not os.path.exists(path)


def install_snakemake(folder, python):
    uv = [sys.executable, "-m", "uv", "--no-config", "--quiet"]
    subprocess.run([*uv, "venv", "--python", python, folder], check=True)
    requirements = Path(__file__).with_name("requirements.txt")
    options = ["--link-mode=copy", "--compile-bytecode", "--python", folder]
    subprocess.run([*uv, "pip", "install", *options, "-r", requirements], check=True)
    return folder / "bin" / "snakemake"


def check_workflow(qdeck, wait_until, program, cluster):
    (qdeck.cwd / "Snakefile").write_text(WORKFLOW)
    profile = qdeck.run("snakemake-profile", qdeck.root / "a profile", "-c", cluster).stdout.strip()
    command = [program, "--profile", profile, "--seconds-between-status-checks", "1"]
    if cluster != "local":
        # The jobs run under another account, and Snakemake makes its folders private.
        command += ["--cluster-generic-submit-cmd", f"chmod -R a+rwX . 2>/dev/null; '{profile}/qdeck.sh' submit"]
    variables = {"TOKEN": "s3cret", "XDG_CACHE_HOME": str(qdeck.cwd / "cache")}
    options = {"cwd": qdeck.cwd, "env": qdeck.env | variables, "text": True, "umask": 0}

    done = subprocess.run([*command, "--keep-going", "total", "never"], capture_output=True, **options)
    assert done.returncode == 1 and "Error in rule broken" in done.stderr, done.stderr
    logs = [path.read_text() for path in qdeck.cwd.glob(".snakemake/qdeck/*.err")]
    assert (qdeck.cwd / "total").exists(), "\n".join([done.stderr, *logs])
    assert (qdeck.cwd / "total").read_text() == "1 2\n2 2\n"
    found = {job["name"]: job for job in qdeck.json("jobs", "--all") if str(qdeck.cwd) in (job["command"] or "")}
    assert {name: job["state"] for name, job in found.items()} == {
        **dict.fromkeys(["part.n=1", "part.n=2", "total"], "succeeded"),
        "broken": "failed",
    }
    part = found["part.n=1"]
    assert (part["slots"], part["time_limit"], round(part["memory"] / 2**20, -1)) == (2, 3600, 600)
    assert "s3cret" not in qdeck.run("script", part["ref"]).stdout

    with subprocess.Popen([*command, "later"], stderr=subprocess.PIPE, process_group=0, **options) as snakemake:
        ref = next(found[1] for line in snakemake.stderr if (found := re.search(r"external jobid '(.*)#", line)))
        qdeck.submitted.append(ref)
        wait_until((qdeck.cwd / "started").exists, 120)
        os.killpg(snakemake.pid, signal.SIGINT)
        snakemake.communicate()
    qdeck.wait_for(ref, "cancelled")


@pytest.mark.long
def test_real_snakemake_on_this_machine(qdeck, wait_until):
    qdeck.configure(local={"scheduler": "local", "slots": 4})
    check_workflow(qdeck, wait_until, install_snakemake(qdeck.root / "venv", sys.executable), "local")


@pytest.mark.long
@pytest.mark.clusters("slurm")
def test_real_snakemake_on_slurm(qdeck, bed, wait_until):
    """The bed's nodes see this machine's files, as a login node's do. Its account only has to be let in."""
    qdeck.configure(hpc=bed.cluster("slurm"))
    qdeck.root.chmod(0o755)
    check_workflow(qdeck, wait_until, install_snakemake(qdeck.root / "venv", "/usr/bin/python3"), "hpc")
