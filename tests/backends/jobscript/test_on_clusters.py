"""The examples and the job script on real Slurm and Grid Engine, through the `qdeck` command."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import tomlkit

from qdeck_backends.testing.waiting import wait_until

EXAMPLES = Path(__file__).parents[3] / "examples/jobs"
SHARD_LINE = re.compile(r"shard (\d) of (\d) on (\S+): hosts (\S+), ports (\S+)")


class Cluster:
    def __init__(self, name, qdeck, bed):
        self.name, self.qdeck, self.bed = name, qdeck, bed
        # Where Open MPI is installed too, it takes the plain names.
        launcher = {"mpi_launcher": 'mpiexec.mpich -n "$NSLOTS"'} if name == "gridengine" else {}
        qdeck.configure(**{name: bed.cluster(name, **launcher)})

    def example(self, name):
        return shutil.copytree(EXAMPLES / name, self.qdeck.cwd / name) / "job.toml"

    def submit(self, job, *options):
        """`job` is a job file or its keys. Gives the REF and the job's folder."""
        if isinstance(job, dict):
            text, job = tomlkit.dumps(job), self.qdeck.cwd / "job.toml"
            job.write_text(text)
        folder = self.bed.workdir()
        return self.qdeck.submit(self.name, "--workdir", folder, *options, job), folder

    def log(self, ref, *options):
        return self.qdeck.run("logs", ref, *options, status=None).stdout

    def finish(self, ref, state):
        self.qdeck.run("wait", ref, "--timeout", "170s", status=None)
        job = self.qdeck.job(ref)
        assert job["state"] == state, self._evidence(job)
        return job

    def _evidence(self, job):
        """As one text, which pytest prints whole."""
        listing = "qstat -g t" if self.name == "gridengine" else "squeue"
        processes = f"ps -eo pid,ppid,etimes,stat,args | grep -e '[-/]'{job['id']}'\\b'"
        seen = self.bed.ssh(self.name, f"date; {listing}; {processes}; true").stdout
        return "\n".join([str(job), self.log(job["ref"], "--stderr"), seen])

    def follow(self, *arguments):
        """Run a command that may replace the job; gives the REF to follow."""
        (ref,) = self.qdeck.run(*arguments, "--yes").stdout.split()
        self.qdeck.submitted.append(ref)
        return ref

    def scratch_of(self, *refs):
        roots = self.bed.node_scratch(self.name).values()
        return [path for root in roots for ref in refs for path in root.glob(f"qdeck-{ref.partition(':')[2]}-*")]


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.clusters(name)) for name in ("slurm", "gridengine")])
def cluster(request, qdeck, bed):
    return Cluster(request.param, qdeck, bed)


def test_jobs_stopped_at_their_time_limits_resume_from_their_checkpoints(cluster):
    """Every way at once, since Slurm's shortest limit is a minute."""
    directive, last, primes = "--time=1" if cluster.name == "slurm" else "-l h_rt=60", 62, 18
    by_itself = cluster.example("primes")
    by_hand = by_itself.with_name("once.toml")
    # This one's limit is in a directive, so that its script can't know it in advance.
    text = by_itself.read_text().replace("resubmit = 3", "").replace('time = "1m"', f'directives = ["{directive}"]')
    by_hand.write_text(text.replace('every = "20s"', 'every = "5s"'))
    stopped, stopped_folder = cluster.submit(by_hand, "--env", f"LAST={last}")
    resubmitted, resubmitted_folder = cluster.submit(by_itself, "--env", f"LAST={last}")
    again = {"time": "1m", "scratch": {"checkpoint": ["state"], "resubmit": 1}}
    line = '[ -e state ] && exec echo "$QDECK_SHARD was $(cat state)"; echo $QDECK_SHARD >state; exec sleep 600'
    # These are all of Grid Engine's nodes, so the second run needs those of the first.
    nodes = 2 if cluster.name == "slurm" else 3
    shards, _ = cluster.submit(again | {"command": line, "parallel": "shards", "nodes": nodes})
    line = 'echo $QDECK_TASK_ID >>"$QDECK_FOLDER/runs"; [ $QDECK_TASK_ID = 1 -o -e state ] || { : >state; sleep 600; }'
    array, array_folder = cluster.submit(again | {"command": line, "array": "1-2"})
    wait_until(lambda: cluster.scratch_of(stopped), what="a folder on scratch")

    assert cluster.finish(stopped, "failed")["cause"] == "time-limit"
    assert cluster.scratch_of(stopped) == []
    restarted = cluster.follow("restart", stopped, "--time", "5m")
    for ref, folder in ((resubmitted, resubmitted_folder), (restarted, stopped_folder)):
        cluster.finish(ref, "succeeded")
        assert (folder / "answer.txt").read_text() == f"{primes} primes up to {last}\n"
        story = [(each, cluster.log(each), cluster.log(each, "--stderr")) for each in (ref, stopped)]
        assert int(re.findall(r"starting after (\d+)", story[0][1])[-1]) > 3, story
    cluster.finish(shards, "succeeded")
    assert sorted(cluster.log(shards).splitlines()) == [f"{shard} was {shard}" for shard in range(nodes)]
    cluster.finish(array, "succeeded")
    assert sorted((array_folder / "runs").read_text().split()) == ["1", "2", "2"]
    assert cluster.scratch_of(resubmitted, restarted, shards) == []


def test_an_mpi_program_spans_two_nodes_and_a_failed_shard_fails_its_job(cluster):
    line = '[ "$QDECK_SHARD" = 1 ] && exit 7; exec sleep 600'
    failing, _ = cluster.submit({"command": line, "parallel": "shards", "nodes": 2})
    job = cluster.example("ring")
    subprocess.run(["mpicc.mpich", "-o", job.with_name("ring"), job.with_name("ring.c")], check=True)
    ref, _ = cluster.submit(job)
    cluster.finish(ref, "succeeded")
    log = cluster.log(ref)
    ranks = dict(re.findall(r"rank (\d) of 4 on (\S+)", log))
    assert (sorted(ranks), len(set(ranks.values()))) == (["0", "1", "2", "3"], 2)
    assert "the ranks add up to 6" in log
    assert cluster.finish(failing, "failed")["exit_code"] == 7


def test_a_topology_starts_restarts_resizes_and_is_killed(cluster, qdeck):
    seen = set()

    def check_new_shards(ref, count):
        def fresh():
            return len(lines := set(SHARD_LINE.findall(cluster.log(ref))) - seen) == count and sorted(lines)

        lines = wait_until(fresh, 120, lambda: f"{count} shards in {cluster.log(ref)}{cluster.log(ref, '--stderr')}")
        hosts = [host for _, _, host, _, _ in lines]
        assert len(set(hosts)) == count
        for index, (shard, shards, _, listed, ports) in enumerate(lines):
            assert (int(shard), int(shards), listed.split(",")) == (index, count, hosts)
            assert len(set(ports.split(","))) == 9
        seen.update(lines)

    job = cluster.example("topology")
    id_file = job.with_name("topology.id")
    ref, _ = cluster.submit(job)
    assert id_file.read_text().strip() == ref
    check_new_shards(ref, 3)
    qdeck.wait_for(ref, "running")
    ref = cluster.follow("restart", ref)
    check_new_shards(ref, 3)
    qdeck.wait_for(ref, "running")
    ref = cluster.follow("restart", ref, "--nodes", 2)
    assert id_file.read_text().strip() == ref
    check_new_shards(ref, 2)
    qdeck.wait_for(ref, "running", nodes=2)
    qdeck.run("kill", "--yes", ref)
    cluster.finish(ref, "cancelled")


def test_killed_shards_copy_awkward_files_back_from_each_node(cluster, qdeck):
    odd = 'it\'s "a" $HOME\n#$ -q none'
    (qdeck.cwd / odd).write_text("input from ")
    line = 'uname -n | cat "$1" - >"$1.$QDECK_SHARD"; echo ready; exec sleep 600'
    job = {"command": ["sh", "-c", line, "sh", odd], "parallel": "shards", "nodes": 2, "upload": [odd]}
    ref, folder = cluster.submit(job | {"scratch": {"copy_in": [odd], "copy_out": [f"{odd}.*"]}})
    wait_until(lambda: cluster.log(ref).count("ready") == 2, what=lambda: cluster.log(ref, "--stderr"))
    assert len(cluster.scratch_of(ref)) == 2
    if cluster.name == "gridengine":
        shard, inside = qdeck.run("exec", ref, "--", 'echo "$QDECK_SHARD"; pwd').stdout.splitlines()
        assert shard == "0" and inside.startswith(str(cluster.bed.scratch))
    qdeck.run("kill", "--yes", ref)
    wait_until(lambda: not cluster.scratch_of(ref), what=lambda: f"empty scratch; {cluster.log(ref, '--stderr')}")
    results = {(folder / f"{odd}.{shard}").read_text() for shard in range(2)}
    assert len(results) == 2 and all(result.startswith("input from ") for result in results)
