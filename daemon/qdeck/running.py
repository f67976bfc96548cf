"""`run`: a job on a snapshot of the project, followed to its end, with its results brought back."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from qdeck import explaining, waiting
from qdeck.freshness import outage_note
from qdeck.job_warnings import update_records, with_warnings
from qdeck.job_words import task_counts
from qdeck.log_reading import Log, Stream
from qdeck.log_text import Terminal
from qdeck.refs import as_stored, read_back
from qdeck.session import Session
from qdeck.submitting import JobRequest
from qdeck_daemon.rpc.client import OnProgress
from qdeck_daemon.rpc.messages import BringResults
from qdeck_store.db.parts import has_manager, in_scheduler
from qdeck_store.db.snapshots import results_of
from qdeck_store.errors import OutcomeUnknown, QdeckError, Refused, Unreachable
from qdeck_store.forms import normal_key
from qdeck_store.insight.attempts import interruptions
from qdeck_store.jobfile.building import read_project_file
from qdeck_store.jobfile.projects import find_project, with_whole_paths
from qdeck_store.manifests import Results, ResultsState
from qdeck_store.records import Job
from qdeck_store.states import Health, State
from qdeck_store.text.units import MIB

_QUICKEST_TURN, _SLOWEST_TURN = 0.3, 3.0
# A job that starts within this time is not said to wait.
_USUAL_WAIT = 4
_SHORTEST_TIME_BETWEEN_REASONS = 30
_PAUSE_IN_AN_OUTAGE = 5
_TIME_TO_BE_SEEN = 1.5


def in_project(request: JobRequest) -> JobRequest:
    """The request as a run of the project that the current folder is in. The job starts here, wherever its file is."""
    here, file = Path.cwd(), request.file
    values = with_whole_paths(file.values, file.origin)
    overrides = {name: with_whole_paths(table, file.origin) for name, table in file.overrides.items()}
    given = request.keys.get("project") or next((values[key] for key in values if normal_key(key) == "project"), None)
    project = Path(str(given)).expanduser().absolute() if given else find_project(here)
    cluster = file.cluster or read_project_file(project).cluster
    moved = file._replace(values=values, origin=here, cluster=cluster, overrides=overrides, written=file)
    return JobRequest(moved, request.keys | {"project": str(project)})


class Output(NamedTuple):
    stream: Stream
    # Whole lines, without control sequences.
    text: str
    # The lines of both streams that may still change, such as progress bars.
    unfinished: list[str]


class Following:
    """Follows the jobs of one submit. It can be interrupted and taken up again, and no line comes twice."""

    def __init__(self, session: Session, jobs: Sequence[Job], *, keep_colours: bool = False) -> None:
        self.jobs = list(jobs)
        self._session = session
        is_one = len(jobs) == 1 and not (jobs[0].has_many_tasks or has_manager(session.reader, jobs[0].uid))
        streams: tuple[Stream, ...] = ("stdout", "stderr") if is_one else ()
        self._offsets = dict.fromkeys(streams, 0)
        self._terminals = {stream: Terminal(keep_colours=keep_colours) for stream in streams}
        self._said: dict[str, object] = {}
        self._explain_at = time.monotonic() + _USUAL_WAIT
        # The attempt whose logs are being read.
        self._logged: Job | None = None
        self._looks = 0
        self._look_at = 0.0

    def output(self) -> Iterator[Output]:
        """Ends when the jobs have ended and all their output has come. It waits through outages."""
        pause = _QUICKEST_TURN
        while True:
            # Opened anew for each turn, so that a new daemon too knows that somebody waits.
            with suppress(Unreachable), self._session.client.watch([self.jobs[0].cluster]):
                try:
                    yield from self._catch_up()
                    has_ended, before = all(job.state.is_final for job in self.jobs), dict(self._offsets)
                    for stream in self._streams():
                        yield from self._read(stream, has_ended=has_ended)
                    if has_ended:
                        self.jobs = with_warnings(self._session, self.jobs)
                        return
                    is_quiet = before == self._offsets
                    pause = min(1.3 * pause, _SLOWEST_TURN) if is_quiet else _QUICKEST_TURN
                    self._tell_how_it_stands()
                    if is_quiet and self._has_just_ended():
                        continue
                except Unreachable as error:
                    self._say_once("outage", True, f"{error} Still waiting.")
                    pause = _PAUSE_IN_AN_OUTAGE
                waiting.pause(self._session, self.jobs[0], pause)

    def _catch_up(self) -> Iterator[Output]:
        """A retry has logs of its own, which come after the last of the attempt before."""
        latest = [as_stored(self._session, job) for job in self.jobs]
        logged = in_scheduler(
            self._session.reader, self._session.reader.representative_task(latest[0].uid) or latest[0]
        )
        if self._offsets and self._logged and logged.uid != self._logged.uid:
            for stream in self._streams():
                yield from self._read(stream, has_ended=True)
            self._offsets = dict.fromkeys(self._offsets, 0)
            self._session.note(f"{self._logged.ref} was {interruptions(logged) or 'retried'}; it is now {logged.ref}.")
        self.jobs, self._logged = latest, logged

    def until_started(self) -> Job:
        """The first job, once it runs, has ended or is stuck."""
        pause = _QUICKEST_TURN
        while True:
            self.jobs = [as_stored(self._session, job) for job in self.jobs]
            if self.jobs[0].state in (State.RUNNING, State.ERROR) or self.jobs[0].state.is_final:
                if not self.jobs[0].state.is_final:
                    self._tell_how_it_stands()
                return self.jobs[0]
            with suppress(Unreachable), self._session.client.watch([self.jobs[0].cluster]):
                self._tell_how_it_stands()
                waiting.pause(self._session, self.jobs[0], pause := min(1.1 * pause, _SLOWEST_TURN))

    def _streams(self) -> list[Stream]:
        job = self.jobs[0]
        return [each for each in self._offsets if each == "stdout" or not job.stderr or job.stderr != job.stdout]

    def _read(self, stream: Stream, *, has_ended: bool) -> Iterator[Output]:
        log, terminal = Log(self._session, self._logged or self.jobs[0], stream), self._terminals[stream]
        # Refused means that there is no log, or none yet.
        with suppress(Refused):
            while True:
                chunk = log.read(self._offsets[stream], MIB)
                self._said.pop("outage", None)
                if chunk.size < self._offsets[stream]:
                    self._session.note(f"Its {stream} has started over.")
                    self._offsets[stream] = 0
                    continue
                self._offsets[stream] += len(chunk.data)
                if chunk.data:
                    yield self._output(stream, terminal.feed(chunk.data))
                if not chunk.data or self._offsets[stream] >= chunk.size:
                    break
        if has_ended:
            yield self._output(stream, terminal.finish())

    def _output(self, stream: Stream, lines: list[str]) -> Output:
        return Output(stream, "".join(lines), [line for each in self._terminals.values() for line in each.unfinished()])

    def _tell_how_it_stands(self) -> None:
        job = next(job for job in self.jobs if not job.state.is_final)
        cluster = self._session.reader.cluster(job.cluster)
        if cluster.health in (Health.STALE, Health.NEEDS_LOGIN):
            self._say_once("outage", True, f"{outage_note(cluster)} Still waiting.")
        elif job.has_many_tasks and not job.state.is_waiting:
            self._say_once("tasks", job.tasks, f"{job.ref}: {task_counts(job)}.")
        elif job.state.is_waiting and not self._has_started_unseen(job):
            if self._said.get("wait") != (job.state, job.reason) and time.monotonic() > self._explain_at:
                self._explain_at = time.monotonic() + _SHORTEST_TIME_BETWEEN_REASONS
                self._explain(job)
        elif job.state is State.RUNNING and "wait" in self._said:
            self._say_once("start", job.started_at, f"{job.ref} has started{f' on {job.hosts}' if job.hosts else ''}.")

    def _has_started_unseen(self, job: Job) -> bool:
        """Its output can come before the poll that shows its start. But a job may also wait again after it has run."""
        return job.state is State.PENDING and not job.restarts and any(self._offsets.values())

    def _explain(self, job: Job) -> None:
        with suppress(Refused):
            why = explaining.why(self._session, job)
            if why.state.is_waiting:
                job = as_stored(self._session, job)
                self._said["wait"] = (job.state, job.reason)
                self._say_once("reason", why.summary, f"{job.ref} {job.state.predicate}. {why.in_short()}")

    def _has_just_ended(self) -> bool:
        """For a job whose record the daemon doesn't watch. One that it does watch has ended by the second look."""
        job = self.jobs[0]
        if not self._offsets or job.started_at is None or time.monotonic() < self._look_at:
            return False
        update_records(self._session, [job])
        record = as_stored(self._session, job).record
        if not (record and record.runs and record.runs[-1].ended_at):
            return False
        self._looks += 1
        self._look_at = time.monotonic() + 2**self._looks / 4
        if self._looks == 1:
            waiting.pause(self._session, job, _TIME_TO_BE_SEEN)
            return True
        return read_back(self._session, job).state.is_final

    def _say_once(self, topic: str, state: object, note: str) -> None:
        if self._said.get(topic) != state:
            self._said[topic] = state
            self._session.note(note)


def bring_results(session: Session, job: Job, progress: OnProgress | None = None) -> Results | None:
    """None for a job without the key `results`. It waits through outages."""
    is_noted = False
    while results_of(session.reader, job.tag):
        try:
            return session.client.call(BringResults(job.uid), progress=progress)
        except Unreachable as error:
            if not is_noted:
                session.note(f"The results of {job.ref} have not come yet: {error} Still trying.")
            is_noted = True
            time.sleep(_PAUSE_IN_AN_OUTAGE)
    return None


def exit_status(jobs: Sequence[Job], results: Results | None) -> int:
    """The job's own, as a shell would give it. Missing results make a failure of a success."""
    for job in jobs:
        if job.state is State.ENDED:
            return OutcomeUnknown.exit_status
        if job.state is not State.SUCCEEDED:
            own = 128 + job.signal if job.signal else job.exit_code
            return own if own and own in range(1, 256) and not job.has_many_tasks else QdeckError.exit_status
    return QdeckError.exit_status if results and results.state is ResultsState.INCOMPLETE else 0
