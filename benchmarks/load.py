"""The scheduler commands that qdeck runs at its default settings, on three real schedulers at once."""

import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from statistics import median

from benchmarks import report
from benchmarks.bed import real_schedulers
from benchmarks.home import Home
from benchmarks.recorder import Recorder
from qdeck_backends.testing.command import EXECUTABLE
from qdeck_store.db.reader import Reader
from tests.support.full_listings import count_full_listings, use_every_command

# Connecting is counted apart. After it, a job is submitted every few seconds with the scheduler's own tool.
CONNECTING, DURATION, JOBS_APART, JOB_LASTS = 25, 360, 15, 20
TARGETS = {"Dashboard": 3, "No window": 1}
_CONDOR_FILE = f"executable=/bin/sleep\\narguments={JOB_LASTS}\\ntransfer_executable=false\\nqueue\\n"
_SUBMIT = {
    "slurm": f"sbatch --parsable -o /dev/null --wrap 'sleep {JOB_LASTS}'",
    "gridengine": f"qsub -terse -o /dev/null -j y -b y sleep {JOB_LASTS}",
    "htcondor": f"printf '{_CONDOR_FILE}' | condor_submit -terse",
}
_PROGRAMS = {
    "slurm": "squeue sinfo scontrol sacct sacctmgr sstat sprio sshare srun sbatch scancel",
    "gridengine": "qstat qhost qacct qconf qquota qrstat qalter qmod qrsh qsub qdel",
    "htcondor": "condor_q condor_history condor_status condor_config_val condor_version condor_userprio condor_tail",
}


class User:
    """One qdeck on one scheduler, whose commands go through wrappers that note each call."""

    def __init__(self, bed, scheduler, window, stack):
        self.scheduler, self.window = scheduler, window
        folder = bed.workdir()
        self._calls = folder / "calls"
        for program in _PROGRAMS[scheduler].split():
            note = f'echo "$(date +%s) {program}" >>{self._calls}'
            (folder / program).write_text(f'#!/bin/sh\n{note}\nPATH=${{PATH#*:}} exec {program} "$@"\n')
            (folder / program).chmod(0o755)
        table = {key: value for key, value in bed.cluster(scheduler).items() if "scratch" not in key}
        self.home = stack.enter_context(Home())
        self.home.configure(hpc=table | {"setup": f"{table.get('setup', ':')}\nexport PATH={folder}:$PATH"})
        self.home.start()
        if window == "Dashboard":
            stack.enter_context(Recorder([EXECUTABLE], self.home.env))
        self._reader = stack.enter_context(closing(Reader(self.home.paths)))
        # By job id, the seconds from its end until its outcome was in the store.
        self.delays = {}

    def note_outcomes(self, job_ids):
        for job_id in set(job_ids) - self.delays.keys():
            for job in self._reader.jobs_with_id(job_id, "hpc"):
                if job.state == "succeeded":
                    self.delays[job_id] = time.time() - job.ended_at

    def row(self, began):
        calls = [line.split() for line in self._calls.read_text().splitlines()]
        counts = Counter(program for at, program in calls if began <= int(at) < began + DURATION)
        rate, delays = counts.total() * 60 / DURATION, self.delays.values()
        return (
            self.scheduler,
            self.window,
            sum(int(at) < began for at, _ in calls),
            ", ".join(f"{count} {program}" for program, count in counts.most_common()),
            f"{median(delays):.0f} s, at worst {max(delays):.0f} s" if delays else "none came",
            *report.verdict(rate, 1, TARGETS[self.window]),
        )


def run():
    with real_schedulers("The load", *_SUBMIT) as bed:
        if bed:
            _measure(bed)


def _measure(bed):
    full_before = count_full_listings(bed, "slurm")
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        started_at = time.time()
        users = [User(bed, scheduler, window, stack) for scheduler in _SUBMIT for window in TARGETS]
        time.sleep(max(5, started_at + CONNECTING - time.time()))
        began = int(time.time())
        using = pool.submit(_use_slurm, bed)
        _keep_submitting(bed, users, began + DURATION)
        rows = [user.row(began) for user in users]
        using.result()
    headings = ("Scheduler", "", "Connecting", "Then", "From an end to its outcome", "A minute", "At most", "")
    report.table(f"Commands in {DURATION // 60} minutes, with a new job every {JOBS_APART} s", headings, rows)
    full = count_full_listings(bed, "slurm") - full_before
    title = "Requests for every user's jobs, by sdiag, from all that and from a third user of every common command"
    report.table(title, ("Requests", "At most", ""), [(full, 0, "MISSED" if full else "met")])


def _use_slurm(bed):
    with Home() as home:
        home.configure(hpc=bed.cluster("slurm"))
        use_every_command(bed, home)


def _keep_submitting(bed, users, until):
    job_ids, next_at = {scheduler: [] for scheduler in _SUBMIT}, 0
    while time.time() < until:
        if time.time() >= next_at:
            next_at = time.time() + JOBS_APART
            for scheduler, command in _SUBMIT.items():
                job_ids[scheduler].append(re.match(r"\d+", bed.ssh(scheduler, command).stdout)[0])
        for user in users:
            user.note_outcomes(job_ids[user.scheduler])
        time.sleep(2)
