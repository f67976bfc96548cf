"""Asking accounting for the tasks of arrays that qdeck didn't see from the start, and judging its answer."""

from collections import defaultdict
from collections.abc import Sequence

from qdeck_backends.interface import ListsEndedTasks
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_daemon.polling.outcomes import RetryLimit
from qdeck_store.db.writing import jobs, partial_arrays
from qdeck_store.db.writing.partial_arrays import PartialArray
from qdeck_store.errors import NoAccounting, QdeckError
from qdeck_store.ranges import IdSet
from qdeck_store.records import Job
from qdeck_store.states import State

_BATCH = 500
_NOT_RECORDED = "Accounting lacks even those."


class ArrayChecks:
    def __init__(self, link: ClusterLink) -> None:
        self._link = link
        self._retry_limit = RetryLimit()

    async def run(self, *, only_new: bool = False) -> None:
        """One question at most. An array whose known tasks have all ended is `finishing` until this concludes it."""
        link, backend = self._link, self._link.backend
        if not isinstance(backend, ListsEndedTasks):
            return
        now = link.clock.now()
        async with link.writer.transaction() as db:
            due = await partial_arrays.due(db, link.name, now, backend.accounting_lag, _BATCH, only_new=only_new)
            arrays = await jobs.by_uid(db, due)
        if not arrays:
            return
        try:
            ended = await backend.ended_tasks(arrays)
        except NoAccounting as error:
            await self._give_up(arrays, now, str(error))
        except QdeckError as error:
            self._retry_limit.failures += 1
            overdue = [array for array in arrays if self._retry_limit.has_run_out(array, now)]
            await self._give_up(overdue, now, f"Accounting doesn't answer: {error}")
            raise
        else:
            self._retry_limit.failures = 0
            await self._record(arrays, ended, now)

    async def _give_up(self, arrays: Sequence[Job], asked_at: float, doubt: str) -> None:
        async with self._link.writer.transaction() as db:
            over = {array.uid for array in arrays if array.left_at}
            partial = await partial_arrays.by_uid(db, [array.uid for array in arrays])
            await partial_arrays.save(db, [each._replace(asked_at=asked_at) for each in partial.values()])
            await self._link.tracker.complete_arrays(db, [], dict.fromkeys(over & partial.keys(), doubt))

    async def _record(self, arrays: Sequence[Job], ended: Sequence[Job], asked_at: float) -> None:
        link = self._link
        by_array: dict[str | None, list[Job]] = defaultdict(list)
        for task in ended:
            if task.state.is_final:
                by_array[task.parent_id].append(task)
        left_when_asked = {array.uid: array.left_at for array in arrays}
        async with link.writer.transaction() as db:
            partial = await partial_arrays.by_uid(db, left_when_asked)
            await partial_arrays.save(db, [each._replace(asked_at=asked_at) for each in partial.values()])
            tasks: list[Job] = []
            verdicts: dict[int, str | None] = {}
            for array in await jobs.by_uid(db, partial):
                recorded = by_array[array.id]
                tasks += [task._replace(parent_uid=array.uid) for task in recorded]
                # One that was live at any time since the question may have tasks that the answer lacks.
                if array.left_at is None or array.left_at != left_when_asked[array.uid]:
                    continue
                known = await jobs.tasks_of(db, array.uid)
                recorded_until = asked_at - link.backend.accounting_lag
                successes = {task.id for task in recorded if task.state is State.SUCCEEDED}
                is_whole = len(successes) == link.backend.array_size(array)
                if is_whole or _is_conclusive(partial[array.uid], known, recorded, recorded_until):
                    verdicts[array.uid] = None
                elif array.left_at < recorded_until:
                    verdicts[array.uid] = _NOT_RECORDED
            await link.tracker.complete_arrays(db, tasks, verdicts)


def _is_conclusive(array: PartialArray, known: Sequence[Job], recorded: Sequence[Job], recorded_until: float) -> bool:
    """Whether the array's outcome can't depend on a task that accounting has yet to record."""
    ids = IdSet(task.id for task in recorded)
    # Accounting is written in order, and the tasks that no listing showed ended before those that one did.
    if array.was_listed and all(ids.covers(task.id) for task in known):
        return True
    if any(task.state in (State.FAILED, State.CANCELLED) for task in (*known, *recorded)):
        return True
    has_all_that_ran = all(ids.covers(task.id) for task in known if task.state is State.SUCCEEDED)
    return array.seen_at < recorded_until and has_all_that_ran
