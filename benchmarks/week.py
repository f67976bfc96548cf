"""The store's size and the bytes written to it, over a week that passes on a simulated clock."""

import asyncio
import tempfile
import time
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import psutil

from benchmarks import report
from benchmarks.slurm.model import name_of
from qdeck_daemon import lifecycle
from qdeck_daemon.fleet import Fleet
from qdeck_daemon.polling import cluster_link
from qdeck_store.config.paths import Paths, make_private
from qdeck_store.db.reader import Reader
from qdeck_store.db.writing.writer import Writer
from qdeck_store.records import Job, Node
from qdeck_store.states import NodeState, State
from tests.daemon.scripted import Scheduler, ScriptedBackend

JOBS, RUNNING, NODES = 500, 100, 100
POLL, ENDING_EACH_POLL, KEEP_DAYS = 120, 5, 2
_POLLS_BETWEEN_PRUNES = _POLLS_BETWEEN_NODES = 8
_CONFIG = f'keep_history = "{KEEP_DAYS}d"\n[clusters.hpc]\nscheduler = "slurm"\npoll = "1h"\n'


class Site(Scheduler):
    """At each step a few jobs end, as many start and are submitted, and their nodes' load changes."""

    def __init__(self):
        super().__init__()
        self.now, self._oldest = time.time(), 0
        self.nodes = [Node(f"n{n}", NodeState.MIXED, 64, 8, 56) for n in range(NODES)]
        for number in range(JOBS):
            self._enter(number, State.RUNNING if number < RUNNING else State.PENDING)

    def step(self):
        self.now += POLL
        self.accounting.clear()
        for number in range(self._oldest, self._oldest + ENDING_EACH_POLL):
            self.finish(str(number), State.SUCCEEDED, ended_at=self.now, exit_code=0)
            self._enter(number + RUNNING, State.RUNNING)
            self._enter(number + JOBS, State.PENDING)
            used = number % 63
            self.nodes[number % NODES] = self.nodes[number % NODES]._replace(slots_used=used, slots_free=64 - used)
        self._oldest += ENDING_EACH_POLL

    def _enter(self, number, state):
        folder = f"/home/me/runs/{number // 100}"
        job = Job(str(number), state, name_of(number), queue="main", slots=4, memory=2**31, time_limit=14400)
        when = {"started_at" if state is State.RUNNING else "submitted_at": self.now}
        self.put(job._replace(workdir=folder, stdout=f"{folder}/{number}.out", stderr=f"{folder}/{number}.err", **when))


def run():
    site = ScriptedBackend.schedulers["hpc"] = Site()
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(cluster_link, "backend_class", lambda _: ScriptedBackend),
        patch.object(time, "time", lambda: site.now),
    ):
        rows = asyncio.run(_live_through_week(site, Paths.under(Path(folder))))
    title = f"{JOBS} live jobs, {ENDING_EACH_POLL * 86400 // POLL:,} ending a day, and keep_history of {KEEP_DAYS} days"
    report.table(title, ("Day", "Jobs stored", "Store", "Write-ahead log", "Written that day"), rows)


async def _live_through_week(site, paths):
    make_private(paths.state)
    paths.config.write_text(_CONFIG)
    writer, rows = await Writer.open(paths.store), []
    with closing(Reader(paths)) as reader:
        fleet = Fleet(writer, reader)
        await fleet.follow_config()
        for day in range(1, 8):
            before = psutil.Process().io_counters().write_chars
            for poll in range(86400 // POLL):
                site.step()
                assert not await fleet.worker("hpc").poller.refresh(capacity=poll % _POLLS_BETWEEN_NODES == 0)
                if poll % _POLLS_BETWEEN_PRUNES == 0:
                    await lifecycle._prune(fleet)
            written = psutil.Process().io_counters().write_chars - before
            sizes = (paths.store.stat().st_size, Path(f"{paths.store}-wal").stat().st_size, written)
            ((stored,),) = reader.db.execute("SELECT count(*) FROM jobs").fetchall()
            rows.append((day, f"{stored:,}", *(report.size(each / 1e6) for each in sizes)))
        await fleet.close()
    await writer.close()
    return rows
