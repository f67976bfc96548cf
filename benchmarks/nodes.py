"""Listing the nodes of a real slurmctld that has 1,000, and of one that has 10,000, with scontrol's own work."""

import os
import resource
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import psutil

from benchmarks import report
from benchmarks.bed import real_slurm
from benchmarks.home import Home, cpu_seconds
from qdeck_backends.testing.waiting import wait_until

SIZES, REPEATS, MOST = (1_000, 10_000), 5, 12

# Cloud nodes that are powered down are never contacted, and they have no address but loopback in any case.
_CONFIG = """\
ClusterName=nodes
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
SlurmdPort={node_port}
AuthType=auth/munge
AuthInfo=socket={munge}
SlurmUser=root
StateSaveLocation={folder}
SlurmctldPidFile={folder}/pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdTimeout=0
SuspendProgram=/bin/true
ResumeProgram=/bin/true
SuspendTime=3600
PrivateData=cloud
NodeName=n[1-{size}] NodeAddr={addresses} State=CLOUD CPUs=64 RealMemory=256000
PartitionName=main Nodes=n[1-{size}] Default=YES
PartitionName=long Nodes=n[1-{most}]
PartitionName=short Nodes=n[{half}-{size}]
"""


def run():
    with real_slurm("Listing nodes") as bed:
        if not bed:
            return
        small, large = (_measure(bed, size) for size in SIZES)
    rows = [
        (what, report.seconds(few), report.seconds(many), *report.verdict(many, few, MOST))
        for what, few, many in zip(("CPU, in all", "CPU of scontrol alone", "Time"), small, large, strict=True)
    ]
    headings = ("", *(f"{size:,} nodes" for size in SIZES), "Ratio", "At most", "")
    report.table("A poll with the nodes, which are in three overlapping partitions of a real Slurm", headings, rows)


def _measure(bed, size):
    with _controller(bed, size) as (config, controller), Home() as home:
        home.configure(hpc={"scheduler": "slurm", "setup": f"export SLURM_CONF={config}", "poll": "1h"})
        home.start()
        daemon, times = home.daemon, []

        def cpu():
            # The commands' time is counted once the daemon has waited for them.
            return cpu_seconds(controller) + sum(daemon.cpu_times()[:4])

        before = cpu()
        for _ in range(REPEATS):
            started_at = time.perf_counter()
            home.poll(only="nodes")
            times.append(time.perf_counter() - started_at)
        used = (cpu() - before) / REPEATS
        assert {pool["name"]: pool["nodes"] for pool in home.json("pools")}["main"] == size
        return used, _scontrol_alone(config), median(times)


def _scontrol_alone(config):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    for _ in range(REPEATS):
        command = ["scontrol", "--all", "--oneliner", "--details", "show", "node"]
        subprocess.run(command, env=os.environ | {"SLURM_CONF": str(config)}, stdout=subprocess.DEVNULL, check=True)
    return (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) / REPEATS


@contextmanager
def _controller(bed, size):
    """It shares only the bed's munge."""
    with tempfile.TemporaryDirectory(prefix="qd-nodes-") as folder, socket.create_server(("127.0.0.1", 0)) as no_node:
        config = Path(folder) / "slurm.conf"
        config.write_text(
            _CONFIG.format(
                host=socket.gethostname().partition(".")[0],
                port=bed.port("slurm.many-nodes"),
                node_port=no_node.getsockname()[1],
                munge=bed.root / "slurm" / "munge.socket",
                folder=folder,
                addresses=",".join(["127.0.0.1"] * size),
                size=size,
                most=size * 3 // 4,
                half=size // 2,
            )
        )
        env = os.environ | {"SLURM_CONF": str(config)}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(["/usr/sbin/slurmctld", "-D"], env=env | bed.loopback_env(), **quiet) as controller:
            try:
                wait_until(lambda: subprocess.run(["squeue"], env=env, **quiet).returncode == 0, what="slurmctld")
                yield config, psutil.Process(controller.pid)
            finally:
                controller.kill()
