"""`qdeck logs --grep` beside `grep` over `ssh`, on a log of 1 GB on the test bed's login host."""

import random
import subprocess
import time
from pathlib import Path
from statistics import median

from benchmarks import report
from benchmarks.bed import real_slurm
from benchmarks.home import Home

SIZE = 1_000_000_000
PLAIN = "2026-03-01 12:{0:02} INFO trainer: step {1} loss {2:.5f} learning rate {3:.2e} tokens per second {4}\n"
COLOURED = PLAIN.replace("INFO", "\x1b[32mINFO\x1b[0m").replace("trainer", "\x1b[36mtrainer\x1b[0m")
FOUND = "Traceback: an error made the loss NaN\n"
# Each log's name and line, and the texts to find in it. Each text is on 100 lines.
CASES = (("Plain", PLAIN, ("error", "nan", "traceback")), ("Coloured", COLOURED, ("error",)))
_ROUNDS = 3


def run():
    with real_slurm("The log search") as bed:
        if bed:
            heads = ("Log and text", "qdeck", "grep -i over ssh", "Compared", "Target", "")
            report.table("Searching a log of 1 GB", heads, _measure(bed))


def _measure(bed):
    with Home() as home:
        home.configure(hpc=bed.cluster("slurm", poll="30s"))
        home.run("wait", ref := home.submit("hpc", "--", "true"))
        log, rows = Path(home.job(ref)["stdout"]), []
        try:
            for name, line, texts in CASES:
                _fill(log, line)
                rows += [(f"{name}, {text}", *_compare(bed, home, ref, log, text)) for text in texts]
        finally:
            log.unlink()
    return rows


def _fill(log, line):
    chance = random.Random(1)
    lines = (
        line.format(step % 60, step, chance.random(), chance.random() / 100, chance.randrange(99999))
        for step in range(150_000)
    )
    part = "".join(lines).encode()[: SIZE // 100 - len(FOUND) - 1] + b"\n" + FOUND.encode()
    with log.open("wb") as file:
        file.writelines([part] * 100)


def _compare(bed, home, ref, log, text):
    def ours():
        return home.run("logs", ref, "--grep", text).stdout

    def theirs():
        return subprocess.check_output(["ssh", "-F", bed.ssh_config, "lab", f"grep -i {text} {log}"], text=True)

    def seconds(search):
        started_at = time.perf_counter()
        assert search() == FOUND * 100
        return time.perf_counter() - started_at

    # In turns, so that a busy moment of the machine falls on both.
    turns = [(seconds(ours), seconds(theirs)) for _ in range(_ROUNDS)]
    mine, other = map(median, zip(*turns, strict=True))
    return report.seconds(mine), report.seconds(other), *report.verdict(mine, other, 1.5)
