"""What goes wrong while the user works."""

import os
import signal
import threading
import time
from collections import Counter
from contextlib import contextmanager

from qdeck_backends.testing.waiting import wait_until
from qdeck_daemon.rpc.messages import Refresh, Start

SECONDS_BETWEEN_FAULTS = (2, 14)
OUTAGE_SECONDS = 7


class Faults:
    def __init__(self, bed, wire, client, chance):
        self.bed, self.wire, self.client, self.chance = bed, wire, client, chance
        self.counts = Counter()

    @contextmanager
    def striking(self, *, crashes):
        kinds = ["cut"] * 10 + ["freeze", "controller"] + ["crash"] * 6 * crashes
        is_over = threading.Event()

        def strike_now_and_then():
            while not is_over.wait(self.chance.uniform(*SECONDS_BETWEEN_FAULTS)):
                self._strike(self.chance.choice(kinds))

        thread = threading.Thread(target=strike_now_and_then)
        thread.start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()

    def _strike(self, kind):
        self.counts[kind] += 1
        if kind == "cut":
            self.wire.cut()
        elif kind == "crash":
            if status := self.client.status():
                os.kill(status.pid, signal.SIGKILL)
        else:
            with self.wire.frozen() if kind == "freeze" else self.bed.stopped("slurm"):
                time.sleep(OUTAGE_SECONDS)

    def sleep(self, slurm):
        """While the daemon stands still, jobs come and go, and an array loses the task that fails it."""
        pid = self.client.call(Start()).pid
        gate = self.bed.workdir() / "awake"
        self.counts["sleep"] += 1
        os.kill(pid, signal.SIGSTOP)
        try:
            straddler = f"[ $SLURM_ARRAY_TASK_ID = 1 ] && exit 5; until [ -e {gate} ]; do sleep 1; done"
            unseen = {f"{slurm.sbatch('straddling', straddler, '--array=1-3')}_1"}
            unseen |= {slurm.sbatch("asleep", f"exit {code}") for code in (0, 3)}
            array = slurm.sbatch("asleep", '[ "$SLURM_ARRAY_TASK_ID" != 2 ] || exit 4', "--array=1-4")
            slurm.wait_until_forgotten(unseen | {f"{array}_{task}" for task in range(1, 5)})
        finally:
            os.kill(pid, signal.SIGCONT)
        wait_until(lambda: not any(self.client.call(Refresh()).values()))
        gate.touch()
