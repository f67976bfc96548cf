"""Regenerate docs/images from the real program, with real jobs on real Slurm and Grid Engine.

Run it as root from the top of the checkout: `python -m scripts.screenshots`. It starts test clusters of its own, and
stops them again. `--review FOLDER` saves every screen there instead, at each size and in each theme.
"""

import argparse
import itertools
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from qdeck_backends.testing.command import Qdeck
from qdeck_backends.testing.waiting import wait_until
from scripts.terminal_image import save_png
from tests.support.site import Site

CHECKOUT = Path(__file__).resolve().parent.parent
# It shows in the pictures, as the folder of homes and scratch.
BED = "/tmp/site"
SIZE = (132, 34)
POLL = 0.05
REVIEWED = (((80, 24), "dark"), ((80, 24), "light"), ((200, 50), "dark"), ((200, 50), "light"), ((100, 30), "no-color"))

TRAIN = r"""
import random, sys, time
weights = bytearray(300 << 20)
for epoch in range(1, 10000):
    for step in range(0, 101, 10):
        print(f"\r  batch [{'#' * (step // 5):20}] {step}%", end="", flush=True)
        time.sleep(0.02 if epoch < 30 else 1)
    loss = 2.4 / epoch**0.5 + random.random() / 20
    print(f"\r\x1b[36mepoch {epoch:3}\x1b[0m  loss \x1b[1m{loss:.4f}\x1b[0m  accuracy {1 - loss / 3:.1%}")
    if epoch % 10 == 0:
        print(f"\x1b[32msaved\x1b[0m checkpoint-{epoch}.pt")
"""
SWEEP = """
case $QDECK_TASK_ID in
  3|9) echo "solver diverged at step 412" >&2; exit 3 ;;
  6) kill -SEGV $$ ;;
  ?|1[0-3]) exit 0 ;;
esac
sleep 1800
"""
FILL = 'head -c "$1" /dev/zero > "$2/$3"; sleep 1800'
WAIT = ("sleep", "1800")
JOBS = (
    ("hpc", "preprocess", "--slots 2 --memory 500M --time 30m", ("sleep", "3")),
    ("hpc", "mesh-refine", "--memory 200M --time 1h", ("sh", "-c", "echo 'mesh: wing.stl is not closed' >&2; exit 2")),
    ("brain", "qc-report", "--memory 300M --time 10m", ("sleep", "2")),
    ("brain", "fmri-motion", "--slots 4 --parallel smp --memory 1G --time 4h", WAIT),
    ("brain", "tractography", "--slots 6 --parallel smp --memory 1G --time 12h", WAIT),
    ("brain", "group-stats", "--slots 2 --parallel smp --memory 1G --time 1h --hold", WAIT),
    ("hpc", "cfd-wing", "--slots 8 --memory 1G --time 8h", ("sh", "-c", FILL, "sh", "880M", f"{BED}/scratch", "flow")),
    ("hpc", "md-solvate", "--slots 5 --memory 1G --time 2h", ("sh", "-c", FILL, "sh", "500M", f"{BED}/scratch", "md")),
    ("hpc", "climate-ens", "--nodes 3 --slots 24 --memory 3G --time 1d", WAIT),
    ("hpc", "train-resnet", "--queue gpu --gpus 1 --slots 4 --memory 1G --time 6h", ("python3", "-u", "-c", TRAIN)),
    ("brain", "sweep-alpha", "--array 1-40%6 --memory 200M --time 45m", ("sh", "-c", SWEEP)),
)
TRAINING = ["/", ["train"], "enter"]
F2, F3 = ["\x1bOQ"], ["\x1bOR"]
# Each scene: the keys to press, where a word in a list is typed; and the text that shows it is ready.
SCENES = {
    "jobs": ([], "diverged"),
    "array": (["enter", "j", "j", "j"], "└"),
    "waiting": (["/", ["climate"], "enter"], "Submitted"),
    "details": ([*TRAINING, "enter"], "esc Close"),
    "logs": ([*TRAINING, "l"], "epoch"),
    "submit": (
        ["s", ["./solve --mesh wing.stl"], "tab", ["solve"], "tab", ["8"], "tab", ["1G"], "tab", ["2h"]],
        "job-name=solve",
    ),
    "kill": (["space", "space", "x"], "y Yes"),
    "resize": (["/", ["climate"], "enter", "r"], "Memory"),
    "restart": (["R"], "Failed only"),
    "shell": (["i"], "Interactive"),
    "slots": (["2"], "free"),
    "pools": (["3"], "WAITING"),
    "scratch": (["4"], "%"),
    "history": (["5"], "peak"),
    "help": (["?"], "Close"),
    "palette": (["ctrl+p", ["so"]], "Sort by"),
    "filter": (["/", ["state:run"]], "/state:run"),
    "add-cluster": (["A"], "Host"),
    "clusters": (["C"], "Polled"),
    "alerts": (["!"], "Close"),
    "usage": (TRAINING, "Memory"),
    "failed": (["/", ["mesh"], "enter"], "not closed"),
    "log-search": ([*TRAINING, "l", "/", ["checkpoint"], "enter"], "Previous"),
    "all-tasks": (["/", ["sweep"], "enter", "l", "/", ["diverged"], "enter", "a"], "Lines with"),
    "top": ([*TRAINING, "t"], "CPU"),
    "script": ([*TRAINING, "v"], "Close"),
    "files": ([*TRAINING, "f"], "Close"),
    "preview": ([*TRAINING, "f", "G", "enter"], "Close"),
    "remove-file": ([*TRAINING, "f", "G", "x"], "y Yes"),
    "forward": ([*TRAINING, "w"], "Port"),
    "edit": ([*TRAINING, "e"], "job-name=train"),
    "all-keys": (["s", F3], "Script"),
    "results": (["/", ["sweep"], "enter", "T"], "Close"),
    "open": (["s", "ctrl+o"], "Open a job file"),
    "save": (["s", ["true"], F2], "Save the job file"),
    "notebook": (["N"], "Cluster"),
    "colleagues": (["O"], "Account"),
    "spending": (["U"], "Since"),
    "spent": (["U", "enter"], "Close"),
    "rename": (["ctrl+p", ["rename hpc"], "enter"], "Rename"),
    "operation": (["/", ["climate"], "enter", "ctrl+p", ["move"], "enter"], "Cancel"),
    "map": (["2", "m"], "free"),
    "leftovers": (["4", "u"], "Close"),
    "clean": (["4", "X"], "Close"),
    "limits": (["6"], "Limits"),
    "notice": ([*TRAINING, "c", "P"], "to copy"),
    "no-match": (["/", ["zzz"], "enter"], "Nothing matches"),
}
PUBLISHED = ("jobs", "submit", "logs", "slots")


@contextmanager
def clusters():
    def bed(*arguments):
        command = [sys.executable, "-m", "tests.clusters", *arguments]
        subprocess.run(command, env=os.environ | {"QDECK_TESTBED": BED}, cwd=CHECKOUT, check=True)

    bed("up", "slurm", "gridengine")
    try:
        yield Site(Path(BED))
    finally:
        bed("down")


def fill(qdeck, site):
    tables = {"hpc": site.cluster("slurm"), "brain": site.cluster("gridengine"), "local": {"scheduler": "local"}}
    qdeck.configure({"default_cluster": "hpc"}, **{name: table | {"poll": "5s"} for name, table in tables.items()})
    refs = {name: qdeck.submit(where, "--name", name, *flags.split(), "--", *run) for where, name, flags, run in JOBS}
    qdeck.wait_for(refs["train-resnet"], "running")
    wait_until(lambda: qdeck.job(refs["sweep-alpha"])["tasks"].get("succeeded") == 10, 300)
    qdeck.run("refresh")


def shoot(qdeck, scene, size, theme, path):
    keys, ready = SCENES[scene]
    (qdeck.home / "state" / "dashboard.json").write_text(f'{{"theme": "{theme}"}}')
    with qdeck.terminal(size=size, env={"NO_COLOR": "1"} if theme == "no-color" else {}) as terminal:
        terminal.wait_for("sweep-alpha")
        for key in keys:
            terminal.type(key[0]) if isinstance(key, list) else terminal.press(key)
            settle(terminal, 0.15)
        terminal.wait_for(ready, 30) if size == SIZE else settle(terminal, 0.5)
        settle(terminal, 0.8)
        assert not any(str(folder) in terminal.text for folder in (CHECKOUT, qdeck.root)) or scene not in PUBLISHED
        save_png(terminal.screen, path)


def settle(terminal, quiet):
    """Wait until only the clocks move."""
    seen = [0]

    def still():
        seen.append(len(terminal.output))
        return len(seen) > quiet / POLL and seen[-1] - seen[-int(quiet / POLL)] < 2000

    while not still():
        time.sleep(POLL)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--review", type=Path, metavar="FOLDER")
    review = parser.parse_args().review
    with clusters() as site:
        qdeck = Qdeck()
        try:
            fill(qdeck, site)
            if review:
                review.mkdir(exist_ok=True)
                for scene, (size, theme) in itertools.product(SCENES, REVIEWED):
                    shoot(qdeck, scene, size, theme, review / f"{scene}-{size[0]}-{theme}.png")
            else:
                for scene in PUBLISHED:
                    shoot(qdeck, scene, SIZE, "dark", CHECKOUT / "docs" / "images" / f"{scene}.png")
        finally:
            qdeck.close()


if __name__ == "__main__":
    main()
