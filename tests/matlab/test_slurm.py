"""The plugin under Octave, on real Slurm over SSH."""

import shutil

import psutil
import pytest

from tests.matlab.client import AWKWARD, FOREVER, STANDIN, TOKEN, literal

pytestmark = [pytest.mark.clusters("slurm", "octave"), pytest.mark.xdist_group("slurm")]


def test_jobs_of_both_kinds_run_fail_and_are_cancelled(matlab, qdeck, bed):
    qdeck.configure(hpc=bed.cluster("slurm"), local={"scheduler": "local"})
    (root := bed.workdir("lab") / f"MATLAB {AWKWARD}").joinpath("bin").mkdir(parents=True)
    shutil.copy(STANDIN / "worker", root / "bin")
    # MATLAB's launcher is MPICH's Hydra too.
    (launcher := root / "bin/mw_mpiexec").write_text('#!/bin/sh\nLAUNCHER=own exec mpiexec.hydra "$@"\n')
    launcher.chmod(0o755)
    matlab.run(f"c.ClusterMatlabRoot = {literal(root)}; extra = c.AdditionalProperties; extra.Cluster = 'hpc';")
    matlab.run("extra.Time = '10m'; extra.PerNode = 1;")

    report = 'printf "%s|" "$MLM_WEB_USER_CRED" "$SITE_KEY" "$@"'
    sweep = matlab.create(report, "exit 1", FOREVER, FOREVER, name=AWKWARD)
    matlab.run("tasks = j1.Tasks; set(tasks(2), 'Error', 'cancelled before the submit');")
    ref = matlab.submit(sweep)
    ids = matlab.run("out = arrayfun(@(n) tasks(n).SchedulerID, 1:4, 'UniformOutput', false);")
    assert ids == [f"{ref}_1", "", f"{ref}_3", f"{ref}_4"]
    ranks = matlab.create(*['echo "$PMI_RANK/$PMI_SIZE $MLM_WEB_ID $LAUNCHER $(hostname)"'] * 2)
    matlab.submit(ranks, "communicating")
    user_error = matlab.create("exit 42", "exit 42")
    matlab.submit(user_error, "communicating")
    crash = matlab.create("echo half; exit 7")
    matlab.submit(crash)

    qdeck.wait_for(f"{ref}_4", "running")
    assert matlab.state(sweep) == "running"
    assert matlab.run("out = cancelTaskFcn(c, tasks(3));") is True
    matlab.file(sweep, 3, "state").write_text("finished by the client")
    matlab.run("deleteTaskFcn(c, tasks(4));")
    matlab.file(sweep, 4, "in").unlink()
    matlab.file(sweep, 4, "state").unlink()
    (matlab.storage / "Job1.common.mat").write_text("renamed by the client")
    assert matlab.end(sweep) == "finished"
    assert matlab.file(sweep, 1).read_text() == f"{TOKEN}|site-secret|-parallel|two words|"
    assert matlab.file(sweep, 3, "state").read_text() == "finished by the client"
    assert not list(matlab.storage.glob("Job1/Task4.*"))
    assert (matlab.storage / "Job1.common.mat").read_text() == "renamed by the client"
    job = qdeck.job(ref)
    assert (job["name"], job["time_limit"], job["tasks"]) == (AWKWARD, 600, {"succeeded": 1, "cancelled": 2})

    assert matlab.end(ranks) == "finished"
    first, second = (matlab.file(ranks, task).read_text().split() for task in (1, 2))
    assert (first[:3], second[:3]) == (["0/2", "web-id-secret", "own"], ["1/2", "web-id-secret", "own"])
    assert first[3] != second[3]
    assert matlab.end(user_error) == "finished"
    assert matlab.end(crash) == "failed"
    assert "7" in matlab.warning.partition("did not finish")[2]
    assert matlab.file(crash, 1).read_text() == "half\n"

    kept = [path.read_bytes() for path in qdeck.home.rglob("*") if path.is_file()]
    daemon = psutil.Process(qdeck.json("daemon", "status")["pid"])
    kept += [str(daemon.environ()).encode(), matlab.run("out = getenv('QDECK_MATLAB_SECRETS');").encode()]
    assert not any(secret in each for each in kept for secret in (b"token-secret", b"site-secret", b"id-secret"))
