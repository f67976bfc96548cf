"""Starts and ends that are seen in jobs' own files, on the real schedulers, with polls an hour apart."""

import sqlite3
from contextlib import closing

import pytest

from qdeck_store.config.paths import Paths
from tests.faults.rigging import Shims, Wire

QUESTIONS = {
    "slurm": ("squeue", "sacct"),
    "gridengine": ("qstat", "qacct"),
    "htcondor": ("condor_q", "condor_history"),
}
LONG = pytest.mark.long


def on(service, *marks, host=None):
    return pytest.param((service, host), marks=[pytest.mark.clusters(service), *marks], id=host or service)


class Site:
    def __init__(self, bed, qdeck, service, host=None, **settings):
        self.qdeck, self.service, self.shims = qdeck, service, Shims(bed)
        self.folder = bed.workdir(host or "lab")
        self.folder.chmod(0o777)
        self.shims.folder.chmod(0o755)
        cluster = bed.cluster(service, poll="1h", idle_poll="1h", scratch=[], **settings)
        cluster["setup"] = f"{cluster.get('setup', '')}\n{self.shims.setup}"
        qdeck.configure(hpc=cluster | ({"host": host} if host else {}))
        qdeck.run("refresh")

    def submit(self, ending, *flags):
        """The job ends once `let_go` is called."""
        text = f"trap 'exit 0' TERM; until [ -e {self.folder}/go ]; do sleep 0.2; done; {ending}"
        return self.qdeck.submit("hpc", *flags, "--", "sh", "-c", text)

    def let_go(self):
        (self.folder / "go").touch()

    def states(self, ref):
        """From the store alone, since a command may ask the scheduler."""
        query = "SELECT new_state FROM state_changes WHERE job_uid = (SELECT uid FROM jobs WHERE id = ?) ORDER BY rowid"
        with closing(sqlite3.connect(f"{Paths.under(self.qdeck.home).store.as_uri()}?mode=ro", uri=True)) as db:
            return [state for (state,) in db.execute(query, (ref.partition(":")[2],))]


@pytest.mark.parametrize("where", [*map(on, QUESTIONS)])
def test_wait_returns_while_the_scheduler_is_silent_and_show_has_its_facts(bed, qdeck, wait_until, where):
    site = Site(bed, qdeck, *where)
    good, bad = site.submit("echo made >result"), site.submit("exit 3", "--array", "1-2")
    queue, accounting = QUESTIONS[site.service]
    with site.shims.replacing(queue, "exit 1"), site.shims.replacing(accounting, "exit 1"):
        wait_until(lambda: "running" in site.states(good))
        site.let_go()
        qdeck.run("wait", good, "--timeout", "150s")
        qdeck.run("fetch", good, "--to", "here")
        assert [path.read_text() for path in (qdeck.cwd / "here").rglob("result")] == ["made\n"]
        qdeck.run("wait", bad, "--timeout", "150s", status=1)
    job = wait_until(lambda: (job := qdeck.job(good))["native_state"] != "unconfirmed" and job)
    assert (job["state"], job["exit_code"], bool(job["hosts"])) == ("succeeded", 0, True)
    assert site.states(good)[-2:] == ["running", "succeeded"] and site.states(good).count("running") == 1
    assert qdeck.job(bad)["tasks"] == {"failed": 2}


@pytest.mark.clusters("gridengine")
def test_a_job_that_only_its_record_has_started_can_be_entered(bed, qdeck, wait_until):
    site = Site(bed, qdeck, "gridengine")
    ref = site.submit("true")
    with site.shims.replacing("qstat", "exit 1"):
        wait_until(lambda: "running" in site.states(ref))
    assert qdeck.run("exec", ref, "--", "echo", "inside").stdout == "inside\n"


@pytest.mark.clusters("slurm")
def test_a_job_that_only_its_record_has_ended_gets_none_of_a_later_jobs_files(bed, qdeck):
    site = Site(bed, qdeck, "slurm")
    site.let_go()
    qdeck.run("wait", first := site.submit("touch early", "--workdir", site.folder / "both"))
    qdeck.run("wait", site.submit("sleep 2; touch late", "--workdir", site.folder / "both"))
    for _ in ("unconfirmed", "confirmed"):
        qdeck.run("fetch", first, "--to", "here")
        assert {"early", "late"} & {path.name for path in (qdeck.cwd / "here").iterdir()} == {"early"}
        qdeck.run("refresh")


@pytest.mark.clusters("slurm")
def test_a_command_that_exits_well_when_it_is_cancelled_is_never_a_success(bed, qdeck, wait_until):
    site = Site(bed, qdeck, "slurm")
    ref = site.submit("true")
    wait_until(lambda: "running" in site.states(ref))
    bed.ssh("slurm", f"scancel {ref.partition(':')[2]}")
    qdeck.run("wait", ref, "--timeout", "150s", status=1)
    assert site.states(ref)[-1] == "cancelled" and "succeeded" not in site.states(ref)


@pytest.mark.clusters("slurm")
@pytest.mark.parametrize("flags", [(), pytest.param(("--copy-out", "*"), marks=LONG)], ids=["plain", "staged"])
def test_wait_tells_of_a_failed_step_that_the_job_s_text_does_not_show(bed, qdeck, flags):
    Site(bed, qdeck, "slurm")
    (qdeck.cwd / "steps.sh").write_text("srun sh -c 'exit 3'\necho done\n")
    ref = qdeck.submit("hpc", *flags, "--upload", "steps.sh", "--", "sh", "steps.sh")
    assert "failed with exit code 3" in qdeck.run("wait", ref, "--timeout", "150s").stderr


@LONG
@pytest.mark.parametrize("where", [on("slurm", host="lab-tcsh"), on("slurm")])
def test_the_watch_comes_back_after_a_cut_link(bed, qdeck, wait_until, where):
    with closing(Wire(bed, qdeck.root)) as wire:
        site = Site(bed, qdeck, *where, ssh_config=str(wire.ssh_config))
        ref = site.submit("true")
        wait_until(lambda: "running" in site.states(ref))
        wire.cut()
        wait_until(lambda: qdeck.run("refresh", status=None).returncode == 0)
        site.let_go()
        qdeck.run("wait", ref, "--timeout", "150s")
        qdeck.kill_submitted()
