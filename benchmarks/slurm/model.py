"""The made-up jobs and nodes, as the fields that Slurm 22.05 prints."""

import time
from typing import NamedTuple

FIRST_ID = 2_000_000
PARTITIONS = ("main", "long", "gpu", "debug")
_WORDS = ("align", "relax", "train", "render", "solve", "sample", "fold", "merge", "scan", "fit", "mesh")
_LIMITS = {"4:00:00": 4 * 3600, "12:00:00": 12 * 3600, "1-00:00:00": 86400}
_COMPACT = {"PENDING": "PD", "RUNNING": "R", "COMPLETED": "CD", "CANCELLED": "CA"}


def name_of(number):
    """Distinct, and in an order unlike that of the ids."""
    return f"{_WORDS[number % len(_WORDS)]}-{number * 7919 % 10_000_019:07}"


class Queue(NamedTuple):
    """`size` live jobs, of which one in 500 runs. From one turn to the next, 1% of them change.

    Those that ran end, as many start and as many are submitted, and twice as many get another reason for waiting.
    """

    size: int
    nodes: int
    user: str
    now: int
    turn: int = 0

    @property
    def step(self):
        return self.size // 500

    @property
    def live(self):
        first = FIRST_ID + self.turn * self.step
        return range(first, first + self.size)

    @property
    def listed(self):
        """With the jobs that have just ended."""
        return range(max(FIRST_ID, self.live.start - self.step), self.live.stop)

    def state_of(self, number):
        place = number - self.live.start
        return "COMPLETED" if place < 0 else "RUNNING" if place < self.step else "PENDING"

    def job(self, number, state=None):
        state = state or self.state_of(number)
        # Changes reach all parts of the queue.
        is_next = number % 500 == self.turn % 500
        has_run = state in ("RUNNING", "COMPLETED")
        return job_fields(
            number,
            state,
            reason="None" if has_run else "Resources" if is_next else "Priority",
            user=self.user,
            submitted=self.now - 86400 + (number - FIRST_ID) // 2,
            started=self.now - 600 + number % 300 if has_run else None,
            ended=self.now if state in ("COMPLETED", "CANCELLED") else None,
            host=f"n{number % self.nodes + 1:04}" if has_run else "",
            folder=f"/home/{self.user}/runs/{number // 100}",
            now=self.now,
        )

    def node(self, index):
        used = (index + self.turn * (index % 100 == 0)) * 8 % 72
        return {
            "name": f"n{index + 1:04}",
            "partition": PARTITIONS[index % len(PARTITIONS)],
            "state": "IDLE" if not used else "ALLOCATED" if used == 64 else "MIXED",
            "used": used,
            "load": used * (index * 37 % 100) / 100,
            "memory_used": used * 2048,
            "memory_free": 250000 - used * 1024 - index * 7919 % 5000,
            "booted": self.now - 86400 - index * 7919 % 600,
        }


def job_fields(number, state, *, reason, user, submitted, started, ended, host, folder, now):
    """By the names of squeue's --Format, in lower case. Times stay numbers: the request chooses their notation."""
    cpus, memory, limit = 1 << number % 3, f"{1 + number % 4}G", list(_LIMITS)[number % len(_LIMITS)]
    used = (ended or now) - started if started else 0
    job_id, log = str(number), f"{folder}/slurm-{number}.out"
    return {
        "jobid": job_id,
        "jobarrayid": job_id,
        "arrayjobid": job_id,
        "arraytaskid": "N/A",
        "name": name_of(number),
        "username": user,
        "state": state,
        "statecompact": _COMPACT[state],
        "reason": reason,
        "partition": PARTITIONS[number % 7 % len(PARTITIONS)],
        "numnodes": "1",
        "numcpus": str(cpus),
        "minmemory": memory,
        "tres-alloc": f"cpu={cpus},mem={memory},node=1,billing={cpus}",
        "tres-per-node": "N/A",
        "timelimit": limit,
        "timeused": f"{used // 60}:{used % 60:02}",
        "submittime": submitted,
        "starttime": started or "N/A",
        "endtime": ended or (started + _LIMITS[limit] if started else "N/A"),
        "exit_code": "0",
        "nodelist": host,
        "batchhost": host or "n/a",
        "prioritylong": "1000",
        "restartcnt": "0",
        "derivedec": "0",
        "comment": "(null)",
        "account": "physics",
        "qos": "normal",
        "reservation": "(null)",
        "tres-per-job": "N/A",
        "dependency": "(null)",
        "batchflag": "1",
        "command": f"{folder}/run.sh",
        "workdir": folder,
        "stdout": log,
        "stderr": log,
    }


def iso(moment):
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(moment))
