"""The futures of one array, which follow its tasks."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from qdeck import controlling, remote_files
from qdeck.calling import log, python_session
from qdeck.executor.bundle import Bundle, CallFailed, read_outcome
from qdeck.log_reading import Log
from qdeck.session import Session
from qdeck.task_folders import by_folder
from qdeck.task_ranges import give_each_task_a_row
from qdeck_daemon.rpc.messages import CopyTaskFiles
from qdeck_store.config.paths import Paths
from qdeck_store.errors import QdeckError, Refused, Unreachable
from qdeck_store.insight.failures import failure_sentence, with_cause_from
from qdeck_store.records import Job
from qdeck_store.states import State

# A file that a node wrote may take this long to show on the login host.
_FILE_SERVER_LAG = 60
# Each log costs a round trip, and an array's tasks mostly fail alike.
_MOST_LOGS_READ = 10
_LAST_LINES = 10


class CallFuture(Future[Any]):
    def __init__(self, batch: "Batch", number: int) -> None:
        super().__init__()
        self._batch, self.number = batch, number
        # The task's REF, for `qdeck.job`. It changes if the task is retried.
        self.ref = batch.array.ref

    def cancel(self) -> bool:
        """Kills its task, unless that has started."""
        self._batch.cancel([self])
        return self.cancelled()


class Batch:
    def __init__(self, paths: Paths, array: Job, bundle: Bundle, size: int, unwrap: Callable[[list[Any]], Any]) -> None:
        """`unwrap` makes a future's result from the values of its task's calls."""
        self.array, self._paths, self._bundle, self._unwrap = array, paths, bundle, unwrap
        self.futures = [CallFuture(self, number) for number in range(1, size + 1)]
        # Held while tasks are looked at or killed, so that one which is being cancelled isn't taken for a failure.
        # The garbage collector may close a `map`, and so cancel, in a thread that has it already.
        self._lock = threading.RLock()
        # The futures that have no outcome yet, by their tasks' numbers.
        self._open = {future.number: future for future in self.futures}
        self._missed_at: dict[int, float] = {}
        self._logs_read = 0
        self._has_all_outcomes = True

    @property
    def is_over(self) -> bool:
        return not self._open

    def open_tasks(self, session: Session) -> dict[CallFuture, Job]:
        give_each_task_a_row(session, self.array)
        with session.reader.snapshot():
            array, tasks = session.reader.job(self.array.uid), session.reader.tasks(self.array.uid)
        if array is None or array.tag != self.array.tag:
            raise CallFailed(f"{self.array.ref} is no longer in the store.")
        by_label = {task.task_label: task for task in tasks}
        found = {}
        for future in list(self._open.values()):
            if task := by_label.get(str(future.number)) or (array if array.state.is_final else None):
                found[future], future.ref = task, task.ref
        return found

    def cancel(self, futures: Iterable[CallFuture]) -> None:
        """With one request. The daemon looks at each task first, and spares any that has started."""
        if not (wanted := {future for future in futures if not (future.running() or future.done())}):
            return
        killed = []
        try:
            with self._lock, python_session(self._paths) as session:
                tasks = [(future, task) for future, task in self.open_tasks(session).items() if not future.running()]
                waiting = {future: task for future, task in tasks if future in wanted and task.state.is_waiting}
                results = controlling.act(session, "kill", list(waiting.values()), filters=["state:waiting"])
                killed = [future for future, result in zip(waiting, results, strict=True) if not result.status]
                for future in killed:
                    del self._open[future.number]
        except QdeckError as error:
            log.warning("%s could not be cancelled: %s", self.array.ref, error)
        for future in killed:
            Future.cancel(future)
            # Only this wakes `wait` and `as_completed`.
            future.set_running_or_notify_cancel()

    def update(self, session: Session) -> None:
        """Give each future what the store says of its task. Raises Unreachable in an outage."""
        with self._lock:
            tasks = self.open_tasks(session)
            for future, task in tasks.items():
                if task.state in (State.RUNNING, State.SUSPENDED) and not (future.running() or future.done()):
                    future.set_running_or_notify_cancel()
        for future, task in tasks.items():
            if task.state is State.ERROR:
                reason = f": {task.reason}" if task.reason else "."
                self._settle(
                    future, CallFailed(f"{task.ref} is stuck in error, and is still queued{reason}", task.cause)
                )
        ended = [task for task in tasks.values() if task.state.is_final]
        for array, own in by_folder(session.reader, self.array, ended):
            uids = {task.uid for task in own}
            self._collect(session, array, {future: task for future, task in tasks.items() if task.uid in uids})

    def fail(self, error: BaseException) -> None:
        for future in list(self._open.values()):
            self._settle(future, error)
        self._bundle.close()

    def close(self, session: Session) -> None:
        self._bundle.close()
        # `clean` never enters a folder that the user chose.
        with suppress(QdeckError):
            spec = session.reader.spec(self.array)
            if spec and spec.workdir and all(task.state.is_final for task in session.reader.tasks(self.array.uid)):
                own = [self._bundle.path.name, *([self._bundle.outcomes] if self._has_all_outcomes else [])]
                remote_files.remove(session, [remote_files.Remote.of_job(self.array, name) for name in own])

    def _collect(self, session: Session, array: Job, ended: dict[CallFuture, Job]) -> None:
        names = {future: f"{self._bundle.outcomes}/{future.number}" for future in ended}
        with TemporaryDirectory(prefix="qdeck-") as folder:
            (into := Path(folder, "outcomes")).mkdir()
            try:
                request = CopyTaskFiles(array.uid, list(names.values()), str(into), counts_as_fetched=True)
                missing = session.client.call(request)
            except Refused as error:
                missing = dict.fromkeys(names.values(), str(error).rstrip("."))
            for future, task in ended.items():
                if (name := names[future]) not in missing:
                    self._settle(future, read_outcome(into / name, task.ref))
                elif not self._may_yet_show(future, task):
                    self._settle(future, self._failure(session, task, missing[name]))

    def _may_yet_show(self, future: CallFuture, task: Job) -> bool:
        missed_for = time.monotonic() - self._missed_at.setdefault(future.number, time.monotonic())
        return task.state in (State.SUCCEEDED, State.ENDED) and missed_for < _FILE_SERVER_LAG

    def _failure(self, session: Session, task: Job, why_missing: str) -> CallFailed:
        if task.state is State.CANCELLED:
            return CallFailed(f"{task.ref} was killed before the function returned. {task.reason or ''}".strip())
        lines = self._last_words(session, task)
        task = with_cause_from(task, "\n".join(lines))
        if task.state is State.FAILED:
            message = f"{task.ref} failed before the function returned. {failure_sentence(task)}"
        else:
            message = f"{task.ref} {task.state.predicate}, but the file with its value can't be read: {why_missing}."
        return CallFailed("\n".join([message, *(["Its stderr ends with:", *lines] if lines else [])]), task.cause)

    def _last_words(self, session: Session, task: Job) -> Sequence[str]:
        self._logs_read += 1
        with suppress(Refused, Unreachable):
            if self._logs_read <= _MOST_LOGS_READ:
                return [line.rstrip("\n") for line in Log(session, task, "stderr").last_lines(_LAST_LINES)]
        return []

    def _settle(self, future: CallFuture, outcome: list[Any] | BaseException) -> None:
        with self._lock:
            if self._open.pop(future.number, None) is None:
                return
            if isinstance(outcome, CallFailed):
                self._has_all_outcomes = False
        # Outside the lock, as these run the user's callbacks.
        if isinstance(outcome, BaseException):
            future.set_exception(outcome)
        else:
            future.set_result(self._unwrap(outcome))
