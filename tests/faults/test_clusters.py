"""Links, controllers, accounting and the daemon itself failing, on the real schedulers over real SSH."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

import pytest

from tests.faults.rigging import Shims, Wire, kill_daemon


class Programs(NamedTuple):
    list: str
    submit: str
    accounting: str
    queued_names: str


PROGRAMS = {
    "slurm": Programs("squeue", "sbatch", "sacct", "squeue -h -t all -o %j"),
    "gridengine": Programs("qstat", "qsub", "qacct", "qstat -xml"),
}


class Site:
    def __init__(self, scheduler, bed, qdeck, wire):
        self.scheduler, self.bed, self.qdeck, self.wire = scheduler, bed, qdeck, wire
        self.programs, self.shims = PROGRAMS[scheduler], Shims(bed)
        self.configure()

    def configure(self, **settings):
        """It polls only on `refresh`, so that each fault meets a known poll."""
        usual = {"ssh_config": str(self.wire.ssh_config), "setup": self.shims.setup, "poll": "1h", "scratch": []}
        self.qdeck.configure(hpc=self.bed.cluster(self.scheduler, **usual | settings))
        self.qdeck.run("refresh")

    def sleeper(self):
        ref = self.qdeck.submit("hpc", "--", "sleep", "600")
        self.qdeck.wait_for(ref, "running")
        return ref

    def assert_untouched_and_stale(self, ref):
        job = self.qdeck.job(ref)
        assert (job["state"], job["stale"], self.qdeck.cluster("hpc")["health"]) == ("running", True, "stale")

    def assert_recovers(self, ref, wait_until):
        wait_until(lambda: self.qdeck.run("refresh", status=None).returncode == 0)
        job = self.qdeck.job(ref)
        assert (job["state"], job["stale"]) == ("running", False)
        assert [change["state"] for change in job["changes"]][-1:] == ["running"]
        assert "finishing" not in [change["state"] for change in job["changes"]]


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.clusters(name)) for name in PROGRAMS])
def site(request, bed, qdeck):
    with closing(Wire(bed, qdeck.root)) as wire:
        site = Site(request.param, bed, qdeck, wire)
        yield site
        site.configure()
        qdeck.kill_submitted()


@pytest.fixture
def background():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


def test_a_poll_that_is_cut_frozen_or_truncated_changes_nothing(site, qdeck, background, wait_until):
    ref = site.sleeper()
    with site.shims.stalling(site.programs.list) as reached:
        refresh = background(qdeck.run, "refresh", status=1)
        reached()
        site.wire.cut()
        refresh.result()
    site.assert_untouched_and_stale(ref)
    site.assert_recovers(ref, wait_until)

    for misbehaviour in ('real "$@" | head -c 150', "echo '<html>Service unavailable</html>'", 'real "$@"; kill -9 $$'):
        with site.shims.replacing(site.programs.list, misbehaviour):
            qdeck.run("refresh", status=1)
            site.assert_untouched_and_stale(ref)

    site.configure(timeout="12s")
    with site.wire.frozen():
        qdeck.run("refresh", status=1)
        site.assert_untouched_and_stale(ref)
    site.assert_recovers(ref, wait_until)


def test_a_frozen_controller_ends_no_job(site, bed, qdeck, wait_until):
    ref = site.sleeper()
    site.configure(timeout="12s")
    with bed.frozen(site.scheduler):
        qdeck.run("refresh", status=1)
        site.assert_untouched_and_stale(ref)
    site.assert_recovers(ref, wait_until)


@pytest.mark.parametrize("fault", ["link cut", "daemon killed"])
def test_a_submit_whose_reply_is_lost_is_found_and_not_repeated(site, bed, qdeck, background, wait_until, fault):
    name = f"once{secrets.token_hex(4)}"
    with site.shims.stalling(site.programs.submit) as reached:
        submit = background(qdeck.run, "submit", "--name", name, "--hold", "--", "true", status=None)
        reached()
        site.wire.cut() if fault == "link cut" else kill_daemon(qdeck)
        assert submit.result().returncode in ((0, 3) if fault == "link cut" else (3,))
    wait_until(lambda: qdeck.run("refresh", status=None).returncode == 0)
    (job,) = [job for job in qdeck.json("jobs") if job["name"] == name]
    qdeck.submitted.append(job["ref"])
    queue = bed.ssh(site.scheduler, site.programs.queued_names).stdout
    assert queue.count(name) == 1
    # Only a job that was matched to its submit has a spec to restart from.
    qdeck.submitted += qdeck.run("restart", "--yes", "--time", "10m", job["ref"]).stdout.split()


def test_without_accounting_no_outcome_is_made_up(site, qdeck):
    site.configure(poll="1s")
    with site.shims.replacing(site.programs.accounting, "echo 'not found' >&2; exit 127"):
        # A job's own record settles an exit code, unless that may stand for a signal.
        plain, ref = (qdeck.submit("hpc", "--", "sh", "-c", f"exit {code}") for code in (3, 130))
        qdeck.wait_for(plain, "failed", exit_code=3)
        status = qdeck.run("wait", ref, "--timeout", "150s", status=None).returncode
    job = qdeck.job(ref)
    # Slurm's controller itself remembers a finished job for a while.
    expected = (1, "failed", 130) if site.scheduler == "slurm" else (3, "ended", None)
    assert (status, job["state"], job["exit_code"]) == expected


@pytest.mark.clusters("gridengine")
def test_a_reused_id_is_another_job(bed, qdeck):
    shims = Shims(bed)
    qdeck.configure(hpc=bed.cluster("gridengine", setup=shims.setup))
    ref = qdeck.submit("hpc", "--name", "first", "--", "true")
    qdeck.run("wait", ref)
    first = qdeck.job(ref)
    # Job numbers wrap only after millions of jobs, so a real later job is listed under the old number.
    later = bed.ssh("gridengine", "sleep 2; qsub -terse -h -N second -b y true").stdout.strip()
    try:
        with shims.replacing(
            "qstat", f"real \"$@\" | sed 's|>{later}</JB_job_number>|>{first['id']}</JB_job_number>|'"
        ):
            qdeck.run("refresh")
            jobs = [job for job in qdeck.json("jobs", "--all") if job["id"] == first["id"]]
            assert [(job["name"], job["state"]) for job in jobs] == [("first", "succeeded"), ("second", "held")]
            assert jobs[0] == {key: first[key] for key in jobs[0]}
            assert qdeck.job(ref)["uid"] == jobs[1]["uid"] != first["uid"]
    finally:
        qdeck.submitted.clear()
        bed.ssh("gridengine", f"qdel {later}")
