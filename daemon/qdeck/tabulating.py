"""`results`: finding the JSON file that each task wrote, and reading them all at once."""

import hashlib
import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from qdeck.freshness import as_of, freshened
from qdeck.refs import array_or_itself, as_stored
from qdeck.result_rows import ResultFields, parse_values
from qdeck.session import Session
from qdeck.task_folders import by_folder
from qdeck_daemon.rpc.client import OnProgress
from qdeck_daemon.rpc.messages import CopyTaskFiles, FindTaskFiles
from qdeck_store.db.manifests import jobs_working_in, manifest_of
from qdeck_store.errors import Refused, UsageError
from qdeck_store.insight.failures import failure_sentence
from qdeck_store.jobfile.sweeps import row_folder
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text.safe import listed, printable
from qdeck_store.text.units import MIB, format_size

USUAL_FILE = "result.json"
LARGEST_FILE, MOST_BYTES = MIB, 256 * MIB
# The scheduler's clock and the file server's may differ a little.
_CLOCK_MARGIN = 2
# The margin for a task that ran before, since its last run may have written the file just before this one began.
_CLOCK_TICK = 0.02


class _NoResult(Exception):
    """Its text is the task's note."""


def results(
    session: Session, job: Job, file: str | None = None, progress: OnProgress | None = None
) -> list[ResultFields]:
    """One for each task. `file` is a path from where a task starts, in which `{task}` and `{NAME}` are filled in."""
    if not job.state.is_final:
        freshened(session, job.cluster)
        job = as_stored(session, job)
    tasks = session.reader.tasks_or_itself(job)
    now = as_of(job.cluster, session.clusters())
    rows = {task.uid: _without_values(task, now) for task in tasks}
    whole = array_or_itself(session, job)
    # Whatever a task that failed or still runs has written, it is not its result.
    finished = [task for task in tasks if task.state in (State.SUCCEEDED, State.ENDED) and not task.task_count]
    for array, own in by_folder(session.reader, whole, finished):
        for uid, found in _Files(session, array, whole, file).results_of(own, progress).items():
            rows[uid] = replace(rows[uid], **found)
    return list(rows.values())


def _without_values(task: Job, now: float) -> ResultFields:
    return ResultFields(
        ref=task.ref,
        task_id=task.task_label,
        params=task.params or {},
        state=task.state,
        elapsed=None if task.state.is_waiting else task.elapsed(now),
        peak_memory=task.peak_memory,
        note=failure_sentence(task) if task.state is State.FAILED else None,
    )


class _Files:
    """The files in a job's folder that may be its tasks' results. Names are from that folder."""

    def __init__(self, session: Session, job: Job, whole: Job, file: str | None) -> None:
        """`whole` is the array that shows the tasks of `job`."""
        self._session, self._job, self._file = session, job, file
        self._spec = session.reader.spec(job)
        self._start = self._spec.subfolder if self._spec else ""
        self._has_task_folders = bool(self._spec and row_folder(self._spec, 1))
        self._is_shared = whole.has_many_tasks and not self._has_task_folders
        self._usual_name = "result-$QDECK_TASK_ID.json" if self._is_shared else USUAL_FILE
        manifest = manifest_of(session.reader, job.tag)
        self._inputs = manifest.files if manifest else {}
        # Each file's size and the time of its last change.
        self._found: dict[str, tuple[int, float]] = {}
        self._taken_over_at: float | None = None
        self._neighbours = self._others_in_folder(whole)
        # The JSON files, by the number of the task that they seem to be from.
        self._others: dict[str, list[str]] = defaultdict(list)

    def results_of(self, tasks: Sequence[Job], progress: OnProgress | None) -> dict[int, dict[str, object]]:
        """By each task's uid, the fields to set in its row."""
        try:
            self._find(tasks)
        except Refused as error:
            # The parameters, times and memory are worth having after the folder has gone.
            self._session.note(str(error))
            return {task.uid: {"note": "Its folder can't be read."} for task in tasks}
        names: dict[int, str] = {}
        rows: dict[int, dict[str, object]] = {}
        for task in tasks:
            try:
                names[task.uid] = self._name_for(task)
            except _NoResult as reason:
                rows[task.uid] = {"note": str(reason)}
        contents = self._read(list(names.values()), progress)
        for task in (each for each in tasks if each.uid in names):
            uid, name = task.uid, names[task.uid]
            try:
                values = self._values_in(task, name, contents[name])
                rows[uid] = {"file": name, "values": values, "note": self._doubt(task, name)}
            except _NoResult as reason:
                rows[uid] = {"note": str(reason)}
        if not names and self._file is None:
            self._session.note(f"No result was found. Have each task write {self._usual_name}, or give --file.")
        return rows

    def _find(self, tasks: Sequence[Job]) -> None:
        names = [self._expected_name(task) for task in tasks]
        # Tasks that failed, or that were not asked about, may have written a name that is the same for all.
        is_one_name = self._is_shared and not re.search(r"\{[^{}]+\}|\$QDECK_TASK_ID", self._file or "")
        if self._file is not None and (is_one_name or len(set(names)) < len(names)):
            raise UsageError(
                f"The tasks of {self._job.ref} share one folder, so each needs a file of its own. "
                "Put {task} in the name, as in --file 'out-{task}.json'."
            )
        self._ask(names, [])
        if self._file is not None or all(name in self._found for name in names):
            return
        if self._has_task_folders:
            patterns = [f"{posixpath.dirname(self._folder_of(tasks[0]))}/*/**/*.json"]
        else:
            # No deeper, since the folder may be the user's home.
            patterns = [posixpath.join(self._start, each) for each in ("*.json", "*/*.json")]
        self._ask([], patterns)
        for name in self._found:
            if name.endswith(".json") and "/." not in f"/{name}":
                self._others[self._owner_of(name)].append(name)

    def _name_for(self, task: Job) -> str:
        name = self._expected_name(task)
        if self._file is None and not (name in self._found and not self._is_older(task, name)):
            owner = task.task_label if self._is_shared or self._has_task_folders else ""
            others = sorted(each for each in self._others.get(owner or "", ()) if not self._is_older(task, each))
            new = [each for each in others if self._as_input(each) not in self._inputs]
            others = new if new or self._may_hold_inputs(task) else others
            if len(others) > 1:
                raise _NoResult(f"It wrote {listed(list(map(self._short, others)), 3)}; choose one with --file.")
            name = others[0] if others else name
        if name not in self._found:
            raise _NoResult("It wrote no JSON file." if self._file is None else f"It wrote no {self._short(name)}.")
        size, changed_at = self._found[name]
        if self._is_older(task, name):
            raise _NoResult(f"{self._short(name)} is from before this run.")
        # A retry counts as a later job itself, and schedulers round the time of its end down.
        margin = _CLOCK_MARGIN if task.part_uid else 0
        if self._taken_over_at and changed_at > max(self._taken_over_at, (task.ended_at or 0) + margin):
            raise _NoResult(f"A later job has written over {self._short(name)}.")
        if self._file is None and (doubt := self._doubt(task, name)):
            raise _NoResult(f"{doubt} To read it anyway, name it with --file.")
        if size > LARGEST_FILE:
            raise _NoResult(f"{self._short(name)} is larger than the limit of {format_size(LARGEST_FILE)}.")
        return name

    def _others_in_folder(self, whole: Job) -> list[Job]:
        """A sweep's tasks write in folders of their own, where no other job does."""
        if self._has_task_folders or not self._job.workdir:
            return []
        found = jobs_working_in(self._session.reader, self._job.cluster, self._job.workdir)
        own = {self._job.uid, whole.uid}
        return [
            each for each in found if each.workdir == self._job.workdir and own.isdisjoint((each.uid, each.head_uid))
        ]

    def _doubt(self, task: Job, name: str) -> str | None:
        """Says so if another job, running beside the task, may have written the file."""
        changed_at = self._found[name][1]
        for other in self._neighbours:
            # The end of a job that has left the history is not known, and it is long past.
            start, end = other.started_at, other.ended_at or (0 if other.state.is_final else math.inf)
            ran_beside = start and start < (task.ended_at or math.inf) and (task.started_at or 0) < end
            if start and ran_beside and start <= changed_at <= end + _CLOCK_MARGIN:
                return f"{other.ref} ran in the same folder at the time, and may have written {self._short(name)}."
        return None

    def _read(self, names: Sequence[str], progress: OnProgress | None) -> Mapping[str, bytes | str]:
        """Each file's bytes, or why it can't be read."""
        if (size := sum(self._found[name][0] for name in names)) > MOST_BYTES:
            raise Refused(
                f"The tasks' files come to {format_size(size)}, and the limit is {format_size(MOST_BYTES)}. "
                f"`qdeck fetch {self._job.ref}` brings them."
            )
        if not names:
            return {}
        with TemporaryDirectory(prefix="qdeck-") as folder:
            (into := Path(folder, "results")).mkdir()
            failed = self._session.client.call(CopyTaskFiles(self._job.uid, list(names), str(into)), progress=progress)
            return {name: failed.get(name) or (into / name).read_bytes() for name in names}

    def _values_in(self, task: Job, name: str, data: bytes | str) -> dict[str, object]:
        if isinstance(data, str):
            raise _NoResult(f"{self._short(name)} did not come: {data}.")
        sent = self._inputs.get(self._as_input(name))
        if sent and self._may_hold_inputs(task) and sent.hash == hashlib.sha256(data).hexdigest():
            raise _NoResult(f"{self._short(name)} is the file that was sent with the job.")
        try:
            return parse_values(data)
        except ValueError as error:
            raise _NoResult(f"{self._short(name)} {error}.") from None

    def _ask(self, names: Sequence[str], patterns: Sequence[str]) -> None:
        found = self._session.client.call(FindTaskFiles(self._job.uid, list(names), list(patterns)))
        self._found |= found.files
        self._taken_over_at = found.taken_over_at

    def _folder_of(self, task: Job) -> str:
        return row_folder(self._spec, int(task.task_label or 0)) if self._spec and self._has_task_folders else ""

    def _expected_name(self, task: Job) -> str:
        written = self._file if self._file is not None else self._usual_name
        values = {"task": task.task_label or "", **(task.params or {})}
        written = re.sub(r"\$QDECK_TASK_ID\b|\$\{QDECK_TASK_ID\}", lambda _: task.task_label or "", written)
        filled = re.sub(r"\{([^{}]+)\}", lambda match: values.get(match[1], match[0]), written)
        name = posixpath.normpath(posixpath.join(self._folder_of(task), self._start, filled))
        if not filled or posixpath.isabs(name) or name.partition("/")[0] == "..":
            raise UsageError(f"--file: {printable(filled)!r} must be a path inside the job's folder.")
        return name

    def _may_hold_inputs(self, task: Job) -> bool:
        """A row that ran to its end has only what it wrote in its folder."""
        return not (self._has_task_folders and task.state is State.SUCCEEDED)

    def _as_input(self, name: str) -> str:
        """The name that it would have if it were one of the job's inputs, which show in each task's folder too."""
        return name.split("/", 2)[-1] if self._has_task_folders else name

    def _short(self, name: str) -> str:
        return self._as_input(name).removeprefix(f"{self._start}/")

    def _owner_of(self, name: str) -> str:
        if self._has_task_folders:
            return name.split("/")[1]
        if not self._is_shared:
            return ""
        numbers = {str(int(each)) for each in re.findall(r"[0-9]+", self._short(name))}
        return numbers.pop() if len(numbers) == 1 else ""

    def _is_older(self, task: Job, name: str) -> bool:
        ran_before = task.part_uid or (task.attempts or 1) > 1 or (self._spec and self._spec.restart_of)
        start = task.started_at or task.submitted_at or 0
        return self._found[name][1] < start - (_CLOCK_TICK if ran_before else _CLOCK_MARGIN)
