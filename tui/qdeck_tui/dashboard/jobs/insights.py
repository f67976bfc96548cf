"""What takes time to find out about the selected job, asked for once the cursor has come to rest."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from cachetools import LRUCache

from qdeck.activity import recorded
from qdeck.explaining import Causes, ask_causes, stored_causes
from qdeck.job_warnings import update_records
from qdeck.measuring import measure
from qdeck_store.activity import Sample
from qdeck_store.answers import Usage
from qdeck_store.db.watching import is_unconfirmed
from qdeck_store.errors import PutOff, QdeckError, StoreError
from qdeck_store.insight.sizing import hungriest_task, longest_run
from qdeck_store.profile import Ability
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_tui.dashboard.session import DashboardSession
from qdeck_tui.dashboard.threads import in_thread

# Longer than a keyboard waits before it repeats a key.
REST = 0.6
_FRESH_FOR = 60
# A question this soon after a key or a click is taken to be the user's.
_AFTER_TOUCH = 3
_ASK_AGAIN_AFTER = 10
_MOST_KEPT = 200
# A job keeps one sample a minute.
_SHORTEST_PLOTTED = 120


@dataclass
class Insight:
    """`measured` is the job that `usage` is about: of an array, its hungriest task."""

    measured: Job
    longest_run: float = 0
    causes: Causes = field(default_factory=Causes)
    asked_at: float | None = None
    usage: Usage = field(default_factory=Usage)
    samples: list[Sample] = field(default_factory=list)
    error: str | None = None
    record_error: str | None = None


class Insights:
    """The cluster is asked when the cursor comes to a job or its state changes, never just because time passes.

    A question that no key or click led to counts towards the polling budget, which may put it off.
    """

    def __init__(self, session: DashboardSession, arrived: Callable[[], None]) -> None:
        self._session, self._arrived = session, arrived
        self._known: LRUCache[tuple[int, State, bool], Insight] = LRUCache(_MOST_KEPT)
        self._watched: object = None
        self._task: asyncio.Task[None] | None = None

    def about(self, job: Job) -> Insight:
        if (key := (job.uid, job.state, is_unconfirmed(job))) not in self._known:
            self._known[key] = Insight(job)
        insight = self._known[key]
        # A question put before the daemon has started would fail, and that failure would be remembered.
        can_ask = self._session.connected and not self._session.is_stale(job.cluster)
        if not job.tasks:
            insight.measured = job
        if (watched := (key, job.reason, can_ask, (job.tasks or {}).get(State.FAILED))) != self._watched:
            self._stop()
            self._watched, self._task = watched, asyncio.create_task(self._find_out(job, insight, ask=can_ask))
        return insight

    def forget(self) -> None:
        self._stop()
        self._known.clear()

    def _stop(self) -> None:
        self._watched = None
        if self._task:
            self._task.cancel()

    async def _find_out(self, job: Job, insight: Insight, *, ask: bool) -> None:
        began = time.monotonic()
        if job.tasks:
            with suppress(StoreError):
                stored, insight.measured, insight.longest_run = await self._session.store.read(
                    lambda reader: (stored_causes(reader, job), hungriest_task(reader, job), longest_run(reader, job))
                )
                insight.causes = replace(
                    insight.causes, groups=stored.groups, manager=stored.manager, failed_nodes=stored.failed_nodes
                )
                self._arrived()
        lasting = job.state.is_final and not insight.error
        if ask and not (insight.asked_at and (lasting or time.time() - insight.asked_at < _FRESH_FOR)):
            await asyncio.sleep(REST)
            touched_at = self._session.touched_at
            is_unasked = began - touched_at > _AFTER_TOUCH
            while not await in_thread(self._ask, job, insight, is_unasked):
                self._arrived()
                is_unasked = not await self._is_touched_soon(touched_at)
            self._arrived()

    async def _is_touched_soon(self, last_touched_at: float) -> bool:
        for _ in range(_ASK_AGAIN_AFTER):
            await asyncio.sleep(1)
            if self._session.touched_at != last_touched_at:
                return True
        return False

    def _ask(self, job: Job, insight: Insight, is_unasked: bool) -> bool:
        """False if the question was put off."""
        asked_before, insight.asked_at = insight.asked_at, time.time()
        try:
            with self._session.for_background(is_unasked=is_unasked) as session:
                # The daemon reads the records of jobs that have ended by itself, and says in the store if it can't.
                if not job.state.is_final:
                    insight.record_error = update_records(session, [job]).get(job.uid)
                insight.causes = ask_causes(session, job, insight.causes)
                if self._is_unmeasured(insight.measured):
                    insight.usage = measure(session, insight.measured)
                if (insight.measured.elapsed(time.time()) or 0) > _SHORTEST_PLOTTED:
                    insight.samples = recorded(session, insight.measured)
            insight.error = None
        except PutOff:
            insight.asked_at = asked_before
            return False
        except QdeckError as error:
            insight.error = str(error)
        return True

    def _is_unmeasured(self, task: Job) -> bool:
        if (
            task.started_at is None
            or task.tasks
            or is_unconfirmed(task)
            or not self._session.can(task.cluster, Ability.USAGE)
        ):
            return False
        # A job with several slots may have been given more than it asked for, which only the cluster can tell.
        return task.state is State.RUNNING or (task.state.is_final and (task.cpu_time is None or (task.slots or 1) > 1))
