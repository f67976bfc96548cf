"""A job as Python programs hold it: its fields at one moment, and what can be done to it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Unpack

from msgspec.structs import asdict

from qdeck import (
    activity,
    controlling,
    deleting,
    explaining,
    fetching,
    fields,
    forwarding,
    kept_shells,
    log_reading,
    measuring,
    operating,
    pipelines,
    provenance,
    refs,
    scripts,
    shells,
    ssh_access,
    waiting,
)
from qdeck.calling import Duration, StrPath, as_written, python_session, seconds
from qdeck.fields import ChangeFields, JobFields, RunFields
from qdeck.keywords import Sizes
from qdeck.session import Session
from qdeck_daemon.rpc.client import OnProgress
from qdeck_store import records
from qdeck_store.answers import ActionResult, FileChange
from qdeck_store.config.paths import Paths
from qdeck_store.db.ranges import current_rows
from qdeck_store.errors import OutcomeUnknown, UsageError
from qdeck_store.ranges import each_task


class WaitTimeout(OutcomeUnknown, TimeoutError):
    """The time ran out before the jobs had ended. They go on."""


class Job(JobFields, frozen=True, kw_only=True):
    """Its attributes are those of one moment. Methods that change it or wait for it give a new Job."""

    # What `submit` or `restart` had to say, such as which files were left out.
    notes: tuple[str, ...] = ()
    # The further jobs of a native file that made several.
    other_refs: tuple[str, ...] = ()
    _record: records.Job
    _paths: Paths

    def __repr__(self) -> str:
        return f"<Job {self.ref} {self.name!r} {self.state}>"

    def __str__(self) -> str:
        return self.ref

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and (self.uid, self.id, self._paths) == (other.uid, other.id, other._paths)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self.uid, self.id))

    @property
    def stdout(self) -> str | None:
        """The path of its output on the cluster; `logs` gives the text."""
        return self._record.stdout

    @property
    def stderr(self) -> str | None:
        return self._record.stderr

    @property
    def resumed_from(self) -> str | None:
        return self._record.resumed_from

    @property
    def runs(self) -> list[RunFields]:
        return [fields.run_fields(run) for run in self._record.runs]

    @property
    def changes(self) -> list[ChangeFields]:
        with self._opened() as (session, job):
            return [fields.change_fields(change) for change in session.reader.state_changes(job.uid)]

    @property
    def pipeline(self) -> pipelines.Pipeline:
        """What it waits for and what waits for it, read afresh each time."""
        with self._opened() as (session, job):
            return pipelines.pipeline(session.reader, job)

    @property
    def project(self) -> str | None:
        return self._provenance().project

    @property
    def git_commit(self) -> str | None:
        return self._provenance().git_commit

    @property
    def git_dirty(self) -> bool | None:
        return self._provenance().git_dirty

    @property
    def results(self) -> str | None:
        """The folder on this machine. This and the next two are read afresh each time."""
        return self._provenance().results

    @property
    def results_state(self) -> str | None:
        return self._provenance().results_state

    @property
    def results_note(self) -> str | None:
        return self._provenance().results_note

    def diff(self, other: "Job | str | None" = None) -> list[FileChange]:
        """From the files that it was sent to the other job's, or else to yours as they are now."""
        with self._opened() as (session, job):
            return provenance.diff(session, job, record_of(session, other) if other else None)

    def refresh(self) -> "Job":
        """The job as its cluster has it now."""
        with self._opened() as (session, job):
            return handle(session, refs.in_full(session, refs.read_back(session, job)))

    def task_jobs(self) -> "list[Job]":
        """An array's tasks, in order."""
        with self._opened() as (session, job):
            return handles(
                session,
                each_task(current_rows(session.reader, job) if job.task_count else session.reader.tasks(job.uid)),
            )

    def wait(self, timeout: Duration | None = None) -> "Job":
        """The job once it has ended, whatever its outcome. Raises WaitTimeout."""
        with self._opened() as (session, job):
            return wait_for(session, [job], timeout)[0]

    def logs(self, *, stderr: bool = False, tail: int | None = None, grep: str | None = None) -> str:
        """What it has written so far, without control sequences. `grep` searches all the tasks of an array."""
        with self._opened() as (session, job):
            if grep and job.has_many_tasks:
                matches = log_reading.search_tasks(session, job, grep, stderr=stderr, tail=tail)
                return "".join(f"{task.ref}: {line}\n" for task, line in matches)
            chunks = log_reading.log_bytes(session, job, stderr=stderr, tail=tail, grep=grep)
            return "".join(line for batch in log_reading.log_lines(chunks, grep=grep) for line in batch.lines)

    def follow(self, *, stderr: bool = False, tail: int | None = None, grep: str | None = None) -> Iterator[str]:
        """Its lines as they come, until it ends."""
        with self._opened() as (session, job):
            chunks = log_reading.log_bytes(session, job, stderr=stderr, tail=tail, follow=True, grep=grep)
            for batch in log_reading.log_lines(chunks, grep=grep):
                yield from batch.lines

    def raw_logs(self, *, stderr: bool = False, tail: int | None = None, follow: bool = False) -> Iterator[bytes]:
        """The very bytes, a piece at a time."""
        with self._opened() as (session, job):
            yield from log_reading.log_bytes(session, job, stderr=stderr, tail=tail, follow=follow)

    def script(self) -> str:
        """What it runs: its script as it was submitted, or else its command."""
        with self._opened() as (session, job):
            return scripts.script(session, job).text

    def why(self, *, rank: bool = False) -> explaining.Why:
        with self._opened() as (session, job):
            return explaining.why(session, job, rank=rank)

    def usage(self) -> measuring.UsageReport:
        with self._opened() as (session, job):
            return measuring.usage(session, job)

    def top(self) -> activity.Top:
        """What it uses at this moment, on each of its nodes."""
        with self._opened() as (session, job):
            return activity.top(session, job)

    def fetch(
        self,
        *patterns: str,
        to: StrPath | None = None,
        all: bool = False,
        overwrite: bool = False,
        progress: OnProgress | None = None,
    ) -> list[Path]:
        """Copy what it made or changed, and give the copies' paths. Raises Refused if any file did not come."""
        with self._opened() as (session, job):
            into = None if to is None else Path(to).expanduser()
            results = fetching.fetch(
                session, job, patterns, into, everything=all, overwrite=overwrite, progress=progress
            )
            results.raise_if_incomplete()
            return results.paths

    def kill(self) -> "Job":
        return self._act("kill")

    def hold(self) -> "Job":
        return self._act("hold")

    def release(self) -> "Job":
        return self._act("release")

    def clear(self) -> "Job":
        """Let a job that is stuck in error try again."""
        return self._act("clear")

    def restart(
        self,
        *,
        failed: bool = False,
        cause: str | None = None,
        filter: str | None = None,
        downstream: bool = False,
        same_code: bool = False,
        fresh: bool = False,
        overwrite: bool = False,
        **sizes: Unpack[Sizes],
    ) -> "Job":
        """Run it again, and give the job to follow."""
        how = controlling.parse_restart(
            as_written(sizes),
            failed=failed,
            cause=cause,
            job_filter=filter,
            downstream=downstream,
            same_code=same_code,
            fresh=fresh,
            overwrite=overwrite,
        )
        with self._opened() as (session, job):
            return to_follow(session, controlling.restart(session, [job], how))[0]

    def resize(self, **sizes: Unpack[Sizes]) -> "Job":
        """Gives the job to follow, which is a new one where shards had to be restarted."""
        with self._opened() as (session, job):
            result, _ = controlling.resize(session, job, controlling.parse_change(as_written(sizes)))
            return to_follow(session, [result])[0]

    def delete(self) -> None:
        """Remove it from a cloud account once it has finished, with its logs and its folder, fetched or not."""
        with self._opened() as (session, job):
            controlling.raise_failures(deleting.delete(session, [job]))

    def move(self, queue: str) -> "Job":
        return self._operate("move", queue=queue)

    def set_priority(self, priority: int) -> "Job":
        return self._operate("priority", priority=priority)

    def shell(self) -> int:
        """Lend this process's terminal to a shell where the job runs, and give its exit status."""
        with self._opened() as (session, job):
            return shells.open_shell(session, shells.Place.in_job(job))

    def attach(self) -> int:
        """Lend this process's terminal to the job's kept shell. Gives its exit status, or 0 if it goes on."""
        with self._opened() as (session, job):
            return kept_shells.attach(session, job)

    def exec(self, command: Sequence[str] | str) -> int:
        """Run a command inside the job, with this process's input and output, and give its exit status."""
        with self._opened() as (session, job):
            return shells.in_job(session, job, [command] if isinstance(command, str) else command)

    def forward(self, port: int, local_port: int | None = None) -> forwarding.ForwardFields:
        """Make a port of the job's node reachable on this machine, until the job ends."""
        with self._opened() as (session, job):
            return forwarding.start(session, job, port, local_port)

    def stop_forward(self, port: int | None = None) -> None:
        """Without a port, it stops all of the job's."""
        with self._opened() as (session, job):
            forwarding.stop(session, job, port)

    def code(self) -> None:
        """Open VS Code inside the job."""
        with self._opened() as (session, job):
            ssh_access.open_in_code(session, job, job.cluster)

    def _provenance(self) -> provenance.Provenance:
        with self._opened() as (session, job):
            return provenance.provenance(session.reader, job)

    def _act(self, verb: str) -> "Job":
        with self._opened() as (session, job):
            return act_on(session, verb, [job])[0]

    def _operate(self, name: str, **values: object) -> "Job":
        with self._opened() as (session, job):
            operating.operate_on_job(session, job, name, values)
            return handle(session, refs.as_stored(session, job))

    @contextmanager
    def _opened(self) -> Iterator[tuple[Session, records.Job]]:
        with python_session(self._paths) as session:
            yield session, record_of(session, self)


def record_of(session: Session, job: "Job | str") -> records.Job:
    """What the store has now. A Job stays tied to its own job, even after the scheduler has reused its id."""
    if isinstance(job, str) or not job.uid:
        return refs.find_job(session, str(job))
    stored = refs.as_stored(session, job._record)
    # A new store gives out the same uids again.
    if stored.id != job.id or (job._record.tag and stored.tag != job._record.tag):
        raise UsageError(f"{job.ref} is no longer in the store; look it up again with qdeck.job.")
    return stored


def handles(session: Session, jobs: Iterable[records.Job]) -> list[Job]:
    clusters = session.clusters()
    return [Job(**asdict(fields.job_fields(job, clusters)), _record=job, _paths=session.paths) for job in jobs]


def handle(session: Session, job: records.Job, notes: Sequence[str] = (), other_refs: Sequence[str] = ()) -> Job:
    for note in notes:
        session.note(note)
    facts = asdict(fields.job_fields(job, session.clusters()))
    return Job(**facts, notes=tuple(notes), other_refs=tuple(other_refs), _record=job, _paths=session.paths)


def wait_for(session: Session, jobs: Sequence[records.Job], timeout: Duration | None) -> list[Job]:
    jobs = waiting.wait(session, jobs, seconds(timeout))
    if live := [job for job in jobs if not job.state.is_final]:
        raise WaitTimeout(f"The time ran out while {live[0].ref} {live[0].state.predicate}.")
    return handles(session, jobs)


def act_on(session: Session, verb: str, jobs: Sequence[records.Job]) -> list[Job]:
    controlling.raise_failures(controlling.act(session, verb, jobs))
    return handles(session, [refs.as_stored(session, job) for job in jobs])


def to_follow(session: Session, results: Sequence[ActionResult]) -> list[Job]:
    controlling.raise_failures(results)
    return [handle(session, refs.find_job(session, each.ref), each.notes, each.other_refs) for each in results]
