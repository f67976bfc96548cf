"""The stand-in against the test bed's real Slurm: for the same jobs, each program must get the same bytes."""

import shlex

from benchmarks import dashboards, report
from benchmarks.home import Home
from benchmarks.side_by_side import PROGRAMS, environment
from benchmarks.slurm import model, render
from benchmarks.slurm.cluster import Cluster
from qdeck_backends.testing.waiting import wait_until
from tests.support.site import Site

JOBS, RUNNING = 24, 3


def run():
    bed = Site()
    if not bed.is_up("slurm"):
        print("\nThe stand-in is not checked: that needs `python -m tests.clusters up slurm`.")
        return
    rows, user, folder = [], bed.user("lab"), bed.workdir()
    try:
        jobs = _submit(bed, user, folder)
        for program, words in _requests():
            words = [user if before == "-u" else word for before, word in zip(["", *words], words, strict=False)]
            epoch = "SLURM_TIME_FORMAT=%s " * (program == "qdeck")
            real = bed.ssh("slurm", f"{epoch}squeue {shlex.join(words)} --jobs={','.join(map(str, jobs))}").stdout
            # The order is the controller's own, and a running job's clock may have moved on.
            same = any(sorted(real.splitlines()) == _rendered(words, jobs, late, bool(epoch)) for late in range(60))
            assert same, f"{program}'s request gives:\n{real}"
            rows.append((program, len(real.splitlines()), f"{len(real):,}", "the same"))
    finally:
        bed.ssh("slurm", f"scancel $(cat {folder}/ids)", check=False)
    report.table("The stand-in's squeue against the real one", ("Request of", "Lines", "Bytes", ""), rows)


def _requests():
    """Each program's listing, as it asks the stand-in."""
    with Cluster(1000, 10) as cluster, Home() as home:
        home.configure(hpc=cluster.table)
        for name, program in PROGRAMS.items():
            asked = len(cluster.requests)
            with dashboards.launch(program, environment(home, cluster))[0]:
                listings = (words for command, *words in cluster.requests[asked:] if command == "squeue")
                yield name, next(words for words in listings if not any("--jobs" in word for word in words))


def _submit(bed, user, folder):
    """Real jobs with the model's sizes. Gives, by id, what only the real Slurm can decide."""
    lines = [f"cd {folder}; printf '#!/bin/sh\\nsleep 600\\n' >run.sh"]
    first = int(bed.ssh("slurm", f"{lines[0]}; sbatch --parsable --hold run.sh | tee ids").stdout) + 1
    facts = {"reason": "", "user": user, "submitted": 0, "started": None, "ended": None, "host": "", "folder": folder}
    for number in range(first, first + JOBS):
        job = model.job_fields(number, "PENDING", now=0, **facts)
        options = "-J {name} -c {numcpus} --mem {minmemory} -t {timelimit}".format_map(job)
        lines.append(f"sbatch --parsable {options} {'--hold' * (number >= first + RUNNING)} run.sh >>ids")
    bed.ssh("slurm", "\n".join(lines))
    ids = ",".join(map(str, range(first, first + JOBS)))

    def listed():
        output = bed.ssh("slurm", f"SLURM_TIME_FORMAT=%s squeue -h -j {ids} -o '%i|%T|%r|%V|%S|%N'").stdout
        return output.count("RUNNING") == RUNNING and [line.split("|") for line in output.splitlines()]

    return {
        int(number): facts
        | {"state": state, "reason": reason, "submitted": int(submitted), "host": host}
        | {"started": int(started) if host else None}
        for number, state, reason, submitted, started, host in wait_until(listed)
    }


def _rendered(words, jobs, late, epoch_times):
    now = max(job["started"] or 0 for job in jobs.values()) + late
    # The bed has other partitions than the model, and no accounts.
    of_bed = {"partition": "main", "account": "(null)"}
    records = [model.job_fields(number, now=now, **job) | of_bed for number, job in jobs.items()]
    return sorted("".join(render.table(render.options_of(words), records, epoch_times=epoch_times)).splitlines())
