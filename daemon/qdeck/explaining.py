"""Why a job waits, and why it failed."""

import posixpath
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from msgspec import Struct

from qdeck import advice
from qdeck.freshness import outage_note
from qdeck.job_warnings import with_warnings
from qdeck.job_words import rank_words
from qdeck.offers import can_submit_again
from qdeck.refs import read_back
from qdeck.session import Session
from qdeck_store.actions import states_of
from qdeck_store.answers import Explanation, Rank
from qdeck_store.db.manifests import manifest_of
from qdeck_store.db.reader import Reader
from qdeck_store.db.task_facts import manager_of
from qdeck_store.errors import QdeckError, Unreachable
from qdeck_store.insight.attempts import interruptions
from qdeck_store.insight.failures import (
    FailureGroup,
    environment_hint,
    failure_groups,
    failure_sentence,
    gpu_memory_hint,
    memory_hint,
    read_only_hint,
    with_cause_from,
)
from qdeck_store.insight.pipelines import latest_run
from qdeck_store.manifests import SMALLEST_SHARED
from qdeck_store.profile import Ability
from qdeck_store.records import Job
from qdeck_store.states import WAITING, Cause, Health, State
from qdeck_store.text.safe import listed, printable
from qdeck_store.text.times import epoch, format_to_the_second, iso

# A launcher such as torchrun writes a long report after the line that tells the cause.
_STDERR_LINES, _LINES_SEARCHED = 10, 200
_MOST_CLAUSES, _MOST_NODES = 3, 5


@dataclass(frozen=True, slots=True)
class Causes:
    """What is known of why a job is in its state."""

    # An array's failed tasks, by cause.
    groups: tuple[FailureGroup, ...] = ()
    # Of a DAG: the task that runs it, and the nodes that failed.
    manager: Job | None = None
    failed_nodes: tuple[Job, ...] = ()
    # The rest comes from the cluster.
    explanation: Explanation | None = None
    stderr: str | None = None
    # Of an array, the task that wrote `stderr`.
    task_id: str | None = None
    # What `stderr` suggests.
    hint: str | None = None
    # A plain job, with the cause of its failure as far as it has been found out.
    failed: Job | None = None
    # A sentence that names the jobs whose failure keeps it from running.
    blocked: str | None = None
    advice: str | None = None


def stored_causes(reader: Reader, job: Job) -> Causes:
    manager = manager_of(reader, job.uid) if job.tasks else None
    nodes = [task for task in reader.failed_tasks(job.uid) if not task.is_manager] if manager else []
    return Causes(tuple(failure_groups(reader, job)), manager, tuple(sorted(nodes, key=lambda node: node.uid)))


def ask_causes(session: Session, job: Job, known: Causes) -> Causes:
    """Adds what only the cluster can tell, and what can be done about it."""
    states, reader, cluster = states_of(job), session.reader, session.clusters().get(job.cluster)
    if states & WAITING:
        explanation = _explanation(session, job)
        remedy = advice.for_a_wait(reader, cluster, job, explanation) if cluster and explanation else None
        known = replace(known, explanation=explanation, advice=remedy)
    if State.FAILED in states or _waits_after_failing(job):
        task, known = _with_last_words(session, job, known)
        if known.manager or (task.parent_uid and manager_of(reader, task.parent_uid)):
            known = replace(known, advice=_advice_for_a_dag(job, known))
        elif cluster and not states & WAITING:
            known = replace(known, advice=advice.for_a_failure(reader, cluster, job, task))
    if failed := advice.failed_dependencies(reader, job, known.explanation, known.stderr):
        endings = ", and ".join(
            f"{ref}, which {each.state.predicate if each else 'did not end as required'}" for ref, each in failed[:5]
        )
        fate = "never ran, because it waited" if job.state.is_final else "can never start, because it waits"
        known = replace(known, blocked=f"It {fate} for {endings}.", advice=advice.for_dependencies(reader, job, failed))
    return known


def _advice_for_a_dag(job: Job, known: Causes) -> str | None:
    if job.state is State.FAILED and known.failed_nodes:
        return f"`qdeck restart {job.ref}` runs the nodes that are not done."
    return known.advice


def _waits_after_failing(job: Job) -> bool:
    return job.state.is_waiting and not job.has_many_tasks and bool(job.exit_code or job.signal)


def _with_last_words(session: Session, job: Job, known: Causes) -> tuple[Job, Causes]:
    """Also gives the task that wrote them."""
    from qdeck.log_reading import Log

    # A node that never ran, or that only holds other nodes, has less to tell.
    node = min(known.failed_nodes, key=lambda each: (not each.cause, not each.started_at), default=known.manager)
    task = node or session.reader.representative_task(job.uid) or job
    try:
        lines = Log(session, task, "stderr").last_lines(_LINES_SEARCHED)
    except QdeckError:
        lines = None
    if task.cause == Cause.NOT_STARTED and not task.reason and (folder := _missing_log_folder(session, task)):
        task = task._replace(reason=f"the folder for its log, {folder}, does not exist. Make it, and restart the job.")
        known = replace(known, hint=failure_sentence(task) if job.has_many_tasks else None)
    elif lines is not None:
        searched, stderr = "".join(lines), "".join(lines[-_STDERR_LINES:])
        stored_cause, task = task.cause, with_cause_from(task, searched)
        hint = gpu_memory_hint(task, searched) or _hint(session.reader, task, stderr)
        if job.has_many_tasks and task.cause != stored_cause:
            hint = f"{'Node' if node else 'Task'} {task.task_label}: {failure_sentence(task)}"
        known = replace(known, stderr=stderr, task_id=task.task_label if job.tasks else None, hint=hint)
    return task, replace(known, failed=None if job.has_many_tasks else task)


def _missing_log_folder(session: Session, task: Job) -> str | None:
    from qdeck_daemon.rpc.messages import ListFiles, RemotePath

    for folder in dict.fromkeys(posixpath.dirname(path) for path in (task.stdout, task.stderr) if path):
        with suppress(QdeckError):
            if not session.client.call(ListFiles(RemotePath(task.cluster, None, folder), 1)).is_folder:
                return folder
    return None


def _hint(reader: Reader, task: Job, stderr: str) -> str | None:
    return environment_hint(stderr) or read_only_hint(stderr, _shared_files(reader, task)) or memory_hint(task, stderr)


def _shared_files(reader: Reader, job: Job) -> Iterator[str]:
    spec = reader.spec(job)
    if spec and (spec.project or spec.data) and (manifest := manifest_of(reader, job.tag)):
        data = tuple(f"{PurePosixPath(each).name if each.startswith('/') else each.rstrip('/')}/" for each in spec.data)
        for name, version in manifest.files.items():
            if version.size >= SMALLEST_SHARED or name.startswith(data):
                yield name


def _explanation(session: Session, job: Job) -> Explanation | None:
    """None where the stored reason is all that there is."""
    from qdeck_daemon.rpc.messages import Explain

    if not session.cluster(job.cluster).profile.can(Ability.EXPLAIN):
        return None
    try:
        return session.client.call(Explain(job.uid, session.is_unasked))
    except Unreachable as error:
        if not job.reason:
            raise
        session.note(f"This is the reason from the last poll, as {job.cluster} can't be asked: {error}")
        return None


def summary(job: Job, causes: Causes) -> str:
    states = states_of(job)
    if causes.blocked:
        return causes.blocked
    if causes.explanation:
        failure = [failure_sentence(job), causes.hint] if _waits_after_failing(job) else []
        again = "Then it was queued again." if failure and job.state is State.PENDING else None
        return " ".join(filter(None, [*failure, again, causes.explanation.summary]))
    if State.FAILED not in states or states & WAITING:
        return job.reason or f"It {job.state.predicate}."
    if causes.manager:
        sentence = _dag_sentence(job, causes.manager, causes.failed_nodes)
    elif job.tasks and job.has_many_tasks:
        clauses = "; ".join([clause for group in causes.groups for clause in group.shared][:_MOST_CLAUSES])
        count = f"{job.tasks[State.FAILED]:,} of {sum(job.tasks.values()):,} tasks failed"
        sentence = f"{count}: {clauses}." if clauses else f"{count}."
    else:
        sentence = failure_sentence(causes.failed or job)
    return f"{sentence} {causes.hint}" if causes.hint else sentence


def _dag_sentence(dag: Job, manager: Job, failed: Sequence[Job]) -> str:
    if not failed:
        return manager.reason or failure_sentence(manager)
    if len(failed) == 1:
        sentence = f"Node {failed[0].task_label} failed. {failure_sentence(failed[0])}"
    else:
        sentence = f"{len(failed):,} nodes failed: {listed([node.task_label or '' for node in failed], _MOST_NODES)}."
    return sentence if dag.state is State.FAILED else f"It {dag.state.predicate}. {sentence}"


class Why(Struct, frozen=True, kw_only=True):
    """As text, it is what `qdeck why` prints."""

    ref: str
    """The job's REF."""
    state: State
    """Its state."""
    summary: str
    """The answer, in plain words."""
    details: list[str]
    """Further lines, such as the scheduler's own messages."""
    expected_start: str | None
    """When a waiting job is expected to start."""
    impossible: bool
    """Whether no node could ever run it."""
    cause: str | None
    """Why it failed."""
    failures: list[FailureGroup]
    """An array's failed tasks, grouped by how they failed."""
    stderr: str | None
    """The end of its standard error."""
    warnings: list[str]
    """The job's warnings."""
    can_retry: bool
    """Whether `restart --failed` would run its failed tasks again."""
    advice: str | None
    """What to do, with any command in backticks."""
    rank: Rank | None
    """A waiting job's priority. With `--rank`, also the parts of that and its place among the waiting jobs."""

    def in_short(self) -> str:
        return printable(" ".join(self._headlines()))

    def _headlines(self) -> list[str]:
        lines = [self.summary]
        if expected := epoch(self.expected_start):
            lines.append(f"It is expected to start at {format_to_the_second(expected)}.")
        return [*lines, self.advice] if self.advice else lines

    def __str__(self) -> str:
        lines = [*self._headlines(), *([rank_words(self.rank)] if self.rank else [])]
        lines += [f"  {detail}" for detail in self.details]
        for group in self.failures:
            noun = group.noun.capitalize() + ("s" if group.size > 1 else "")
            lines.append(f"  {group.size:,} x {group.summary} {noun} {group.task_ids}")
            lines += [f"    {clause}" for clause in group.shared if clause not in self.summary]
            lines += [f"    {example}" for example in group.examples]
        lines += [f"Warning: {warning}" for warning in self.warnings]
        if self.stderr:
            lines += ["", "The end of stderr:", *(f"  {line}".expandtabs() for line in self.stderr.splitlines())]
        if self.can_retry and not self.advice:
            lines += ["", f"`qdeck restart --failed {self.ref}` runs them again."]
        return "\n".join(map(printable, lines))


def place_in_line(session: Session, job: Job) -> Rank | None:
    """This may have the scheduler list every user's waiting jobs, so it is only for a user who asks."""
    from qdeck_daemon.rpc.messages import FindRank

    return session.client.call(FindRank(job.uid)) if State.PENDING in states_of(job) else None


def why(session: Session, job: Job, *, rank: bool = False) -> Why:
    (job,) = with_warnings(session, [read_back(session, job)])
    cluster = session.clusters().get(job.cluster)
    if cluster and cluster.health is not Health.OK and not job.state.is_final:
        session.note(outage_note(cluster))
    causes = ask_causes(session, job, stored_causes(session.reader, job))
    explanation = causes.explanation or Explanation("")
    details = list(explanation.details)
    if job.params:
        details.append(
            f"Its values are {' '.join(f'{name}={shlex.quote(value)}' for name, value in job.params.items())}."
        )
    if happened := interruptions(job):
        details.append(f"It was {happened}.")
    if job.state.is_final and (again := latest_run(session.reader, job)).uid != job.uid:
        details.append(f"It has been submitted again as {again.ref}, which {again.state.predicate}.")
    return Why(
        ref=job.ref,
        state=job.state,
        summary=summary(job, causes),
        details=details,
        expected_start=iso(explanation.expected_start),
        impossible=explanation.impossible,
        cause=(causes.failed or job).cause,
        failures=list(causes.groups),
        stderr=causes.stderr,
        warnings=list(job.warnings),
        can_retry=bool(causes.groups) and not causes.manager and can_submit_again(cluster, session.reader.spec(job)),
        advice=causes.advice,
        rank=(place_in_line(session, job) if rank and not explanation.impossible else None) or explanation.rank,
    )


def rank(session: Session, job: Job) -> Rank | None:
    """None unless it is pending, and its cluster tells."""
    with suppress(QdeckError):
        if job.state is State.PENDING and session.cluster(job.cluster).health is Health.OK:
            return explanation.rank if (explanation := _explanation(session, job)) else None
    return None
