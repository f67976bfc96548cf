"""How soon a job's start and end show, on the test bed's real schedulers and at default settings.

Each job's command notes the time of its first and last moment, and every delay is counted from those.
"""

import os
import random
import re
import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from statistics import median

from benchmarks import report
from benchmarks.bed import real_schedulers
from benchmarks.home import Home
from benchmarks.recorder import Recorder
from benchmarks.side_by_side import PROGRAMS

SCHEDULERS = {"slurm": "Slurm", "gridengine": "Grid Engine", "htcondor": "HTCondor"}
JOBS_ON_SCREEN = 12
# How long the jobs that are waited for run. The last ends when the watch has slowed down for lack of change.
WAITED_FOR = (8.1, 12.3, 16.5, 20.7, 24.9, 90.2)
_LIMIT = 3
_ROW = {
    "qdeck": re.compile(r"(fresh-\d+) +\S (\w+)"),
    "turm": re.compile(r"^│(?=.*?(fresh-\d+))(\w+) "),
}
# Any other state, `finishing` and CG among them, shows that the job has ended.
_STAGES = {"held": 0, "pending": 0, "PD": 0, "running": 1, "R": 1}
_ENDED = 2


def run():
    with real_schedulers("Freshness", *SCHEDULERS) as bed:
        if bed:
            report.table(
                "From a job's start or end until it shows",
                ("Measure", "qdeck", "Against", "Ratio", "At most", ""),
                [*_on_screen(bed), *_waits(bed)],
            )


def _submit(home, cluster, folder, name, seconds, *flags):
    notes = shlex.quote(str(folder / name))
    command = f"date +%s.%N >{notes}; sleep {seconds}; date +%s.%N >>{notes}"
    return home.submit(cluster, "--name", name, *flags, "--", "sh", "-c", command)


def _moments(folder, name):
    return [float(line) for line in (folder / name).read_text().split()]


def _on_screen(bed):
    folder, chance = bed.workdir(), random.Random(0)
    names = [f"fresh-{number}" for number in range(JOBS_ON_SCREEN)]
    turm = [PROGRAMS["turm"], "--user", bed.user("lab")]
    with Home() as home:
        home.configure(hpc=bed.cluster("slurm"))
        home.start()
        refs = [_submit(home, "hpc", folder, name, chance.uniform(6, 16), "--hold") for name in names]
        with (
            Recorder([PROGRAMS["qdeck"]], home.env) as ours,
            Recorder(turm, os.environ | bed.manifest("slurm")["env"]) as theirs,
        ):
            time.sleep(5)
            for ref in refs:
                # With Slurm's own tool, so that qdeck has no more warning than turm.
                bed.admin("slurm", f"scontrol release {ref.partition(':')[2]}")
                time.sleep(chance.uniform(1, 4))
            while not all((folder / name).exists() and len(_moments(folder, name)) == 2 for name in names):
                time.sleep(1)
            time.sleep(2 * _LIMIT)
            shown = {"qdeck": _changes(ours, "qdeck", names), "turm": _changes(theirs, "turm", names)}
    delays = {
        program: [
            [max(0, times[name, stage] - _moments(folder, name)[stage - 1]) for name in names] for stage in (1, 2)
        ]
        for program, times in shown.items()
    }
    for what, own, other in zip(("Start", "End"), delays["qdeck"], delays["turm"], strict=True):
        yield _row(f"{what} on the screen, median", median(own), median(other), ", turm")
        yield _row(f"{what} on the screen, worst", max(own), _LIMIT, f" (turm: {report.seconds(max(other))})")


def _changes(terminal, program, names):
    """By name and stage, when a job was first shown to have got that far. turm drops a job that has ended."""
    times, listed = {}, set()

    def reached():
        found = {match[1]: match[2] for line in terminal.lines if (match := _ROW[program].search(line))}
        listed.update(found)
        stages = {name: _STAGES.get(state, _ENDED) for name, state in found.items()}
        if program == "turm":
            stages |= dict.fromkeys(listed - found.keys(), _ENDED)
        return {(name, stage) for name, last in stages.items() for stage in range(1, last + 1)} - times.keys()

    with suppress(TimeoutError):
        while len(times) < 2 * len(names):
            at = terminal.when(reached, timeout=60) + time.time() - time.perf_counter()
            times |= dict.fromkeys(reached(), at)
    return {(name, stage): times.get((name, stage), float("inf")) for name in names for stage in (1, 2)}


def _waits(bed):
    folder = bed.workdir()
    titles = SCHEDULERS | {"local": "this machine"}
    with Home() as home, ThreadPoolExecutor(len(titles) * len(WAITED_FOR)) as pool:
        tables = {name: bed.cluster(name) for name in SCHEDULERS}
        home.configure(**tables, local={"scheduler": "local", "slots": len(WAITED_FOR)})
        home.start()

        def delay(ref, name):
            home.run("wait", ref)
            return time.time() - _moments(folder, name)[1]

        waiting = {cluster: [] for cluster in titles}
        for seconds in reversed(WAITED_FOR):
            for cluster in titles:
                name = f"{cluster}-{seconds:.0f}"
                waiting[cluster].append(pool.submit(delay, _submit(home, cluster, folder, name, seconds), name))
        delays = {cluster: [each.result() for each in futures] for cluster, futures in waiting.items()}
    for cluster, each in delays.items():
        yield _row(f"wait on {titles[cluster]}, worst", max(each), _LIMIT, f" (median: {report.seconds(median(each))})")


def _row(measure, value, base, remark):
    return measure, report.seconds(value), report.seconds(base) + remark, *report.verdict(value, base, 1)
