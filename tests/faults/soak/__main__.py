"""A user's work under random faults. Outcomes are compared with Slurm's own accounting, and files by their hashes.

Needs a test bed that nothing else uses: `python -m tests.faults.soak [--actions 10000] [--seed 1]`.
"""

import argparse
import os
import random
import secrets
import sys
import time
from collections import Counter
from contextlib import closing, suppress

import psutil

from qdeck_backends.testing.command import Qdeck
from qdeck_backends.testing.waiting import wait_until
from qdeck_daemon.rpc.client import Client
from qdeck_daemon.rpc.messages import Refresh
from qdeck_store.config.paths import Paths
from qdeck_store.db.reader import Reader
from qdeck_store.states import State
from tests.faults.rigging import Wire
from tests.faults.soak.faults import Faults
from tests.faults.soak.slurm import Slurm
from tests.faults.soak.user import User
from tests.support.site import Site

ROUNDS = 10
# The daemon is killed only in the first rounds, so that the rest show whether one process grows.
ROUNDS_WITH_CRASHES = 2
# These rounds begin with a sleep, which outlasts the 30 s for which the bed's squeue shows a finished job.
ROUNDS_WITH_SLEEPS = (1, 6)
LAST_ROUNDS = 4
ALLOWED_GROWTH = {"memory": 3, "descriptors": 2, "remote processes": 2}


def settle(client, reader, user):
    def may_hold_things_open(job):
        # An array whose tasks have all ended may wait out accounting's lag while the next round goes on.
        return not job.tasks or not all(State(state).is_final for state in job.tasks)

    def is_quiet():
        if any(client.call(Refresh()).values()):
            return False
        user.kill_what_never_ends()
        return not any(map(may_hold_things_open, reader.jobs()))

    wait_until(is_quiet, timeout=600)


def footprint(bed, client):
    daemon, user = psutil.Process(client.status().pid), bed.user()
    remote = []
    for _ in range(5):
        time.sleep(0.3)
        remote.append(sum(each.info["username"] == user for each in psutil.process_iter(["username"])))
    return {
        "memory": round(daemon.memory_info().rss / 2**20, 1),
        "descriptors": daemon.num_fds(),
        "remote processes": min(remote),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actions", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    bed, home = Site.current(), Qdeck()
    with closing(home), closing(Wire(bed, home.root)) as wire:
        home.configure(hpc=bed.cluster("slurm", ssh_config=str(wire.ssh_config), poll="2s", timeout="6s", scratch=[]))
        home.run("refresh")
        os.environ.update(home.env)
        paths = Paths.under(home.home)
        client, reader = Client(paths), Reader(paths)
        slurm = Slurm(bed, f"soak{secrets.token_hex(3)}")
        faults = Faults(bed, wire, client, random.Random(options.seed))
        user = User(bed, slurm, home.cwd, random.Random(options.seed))
        os.chdir(user.project)
        footprints = []
        for number in range(ROUNDS):
            if number in ROUNDS_WITH_SLEEPS:
                faults.sleep(slurm)
            user.begin_round()
            with faults.striking(crashes=number < ROUNDS_WITH_CRASHES):
                for _ in range(options.actions // ROUNDS):
                    user.act()
            settle(client, reader, user)
            user.check_results()
            footprints.append(footprint(bed, client))
            print(f"round {number + 1}: {footprints[-1]}; problems so far: {user.problems}", flush=True)
        # Accounting can trail the controller, above all after its restart.
        with suppress(AssertionError):
            wait_until(lambda: not any(slurm.disagreements(reader, user.replies)), timeout=180)
        problems = [*user.problems, *slurm.disagreements(reader, user.replies)]
        compared = len(slurm.accounting())
    before, after = footprints[-1 - LAST_ROUNDS], footprints[-1]
    for what, allowed in ALLOWED_GROWTH.items():
        if after[what] > before[what] + allowed:
            problems.append(f"{what} grew from {before[what]} to {after[what]}")
    print(f"actions: {dict(user.tried)}\nof which an error stopped: {dict(user.failed)}")
    print(f"submits: {dict(Counter(user.replies.values()))}; faults: {dict(faults.counts)}")
    print(f"compared: {compared} jobs and tasks, and {user.files_compared} files")
    print("\n".join(problems) or "No job or file was lost or wrong, and growth was within limits.")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
