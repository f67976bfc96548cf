"""Telling a memory kill from any other, at sites that enforce memory by sampling (OverMemoryKill).

There Slurm records only a SIGKILL, so the peak in accounting is compared with the request.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from signal import SIGKILL

from qdeck_backends.batching import batches
from qdeck_backends.slurm import values
from qdeck_backends.slurm.accounting import Accounting
from qdeck_backends.slurm.tables import Ledger
from qdeck_backends.slurm.usage import FINISHED_FIELDS, add_up
from qdeck_store.errors import QdeckError
from qdeck_store.records import Job
from qdeck_store.states import Cause, State

_TRIES = 3
_REMEMBERED = 200_000


class MemoryKills:
    def __init__(self) -> None:
        # For each ending, its peak memory, or how often accounting was asked for that in vain.
        self._peaks: dict[tuple[str, float | None], int] = {}
        self._tries: dict[tuple[str, float | None], int] = defaultdict(int)

    async def judge(self, accounting: Accounting, jobs: Sequence[Job]) -> list[Job]:
        """The same jobs, with the cause corrected. Accounting is asked only about new deaths by SIGKILL."""
        if len(self._tries) > _REMEMBERED:
            self._peaks.clear()
            self._tries.clear()
        unknown = [job for job in jobs if _was_killed(job) and _key(job) not in self._peaks]
        if asking := [job for job in unknown if self._tries[_key(job)] < _TRIES]:
            with suppress(QdeckError):
                await self._ask(accounting, asking)
        return [self._judged(job) for job in jobs]

    async def _ask(self, accounting: Accounting, jobs: Sequence[Job]) -> None:
        for job in jobs:
            self._tries[_key(job)] += 1
        requests = (f"--jobs={','.join(batch)}" for batch in batches((job.id for job in jobs), 5000))
        steps = defaultdict(list)
        for row in await accounting.rows(*(Ledger("sacct", FINISHED_FIELDS, each) for each in requests)):
            job_id, is_step, _ = row["JobID"].partition(".")
            if is_step:
                steps[job_id].append(row)
        for job in jobs:
            if steps[job.id] and all(values.number(row["End"]) for row in steps[job.id]):
                self._peaks[_key(job)] = add_up(steps[job.id], []).peak_memory or 0

    def _judged(self, job: Job) -> Job:
        peak = self._peaks.get(_key(job))
        if peak and job.memory and peak > job.memory / (job.nodes or 1):
            return job._replace(cause=Cause.OUT_OF_MEMORY, peak_memory=peak)
        return job


def _was_killed(job: Job) -> bool:
    is_plain_failure = job.state is State.FAILED and job.cause in (Cause.SIGNAL, Cause.EXIT_CODE)
    return is_plain_failure and (job.signal == SIGKILL or job.exit_code == 128 + SIGKILL)


def _key(job: Job) -> tuple[str, float | None]:
    return job.id, job.ended_at
