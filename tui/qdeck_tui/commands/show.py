"""`qdeck show`, `script` and `why`."""

from collections.abc import Iterable
from typing import TypedDict

import click
from msgspec.structs import asdict

from qdeck import explaining, pipelines, scripts
from qdeck.fields import ChangeFields, RunFields, change_fields, job_fields, run_fields
from qdeck.freshness import as_of
from qdeck.job_warnings import resumption
from qdeck.job_words import gpu_request, rank_words, task_counts
from qdeck.provenance import provenance
from qdeck.refs import find_job, in_full
from qdeck_store.insight.attempts import attempts_summary, interruptions, run_summary
from qdeck_store.insight.failures import exit_codes, failure_sentence
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text.safe import printable
from qdeck_tui.commands import cells
from qdeck_tui.commands.options import json_option, ref_argument
from qdeck_tui.commands.output import print_answer, print_exactly, print_object, say
from qdeck_tui.commands.session import open_session


class JobDetails(TypedDict):
    stdout: str | None
    """The path of its output on the cluster."""
    stderr: str | None
    """The path of its standard error."""
    resumed_from: str | None
    """The checkpoint that its latest run went on from. For an array, it is that of the first task that resumed."""
    changes: list[ChangeFields]
    """Each change of state."""
    runs: list[RunFields]
    """Each time that it ran."""
    pipeline: pipelines.Pipeline
    """The jobs that it waits for, and those that follow it."""


@click.command()
@ref_argument
@json_option
def show(ref: str, as_json: bool) -> None:
    """Print all that is known about one job.

    This includes its command, its folder and its changes of state.

    \b
    Example:
      qdeck show hpc:77
    """
    session = open_session()
    job = in_full(session, find_job(session, ref))
    clusters, changes = session.clusters(), session.reader.state_changes(job.uid)
    origin = provenance(session.reader, job)
    pipeline = pipelines.pipeline(session.reader, job)
    if as_json:
        more = JobDetails(
            stdout=job.stdout,
            stderr=job.stderr,
            resumed_from=job.resumed_from,
            changes=[change_fields(change) for change in changes],
            runs=[run_fields(run) for run in job.runs],
            pipeline=pipeline,
        )
        print_object(asdict(job_fields(job, clusters)) | more | asdict(origin))
        return
    _print_facts(_facts(job, as_of(job.cluster, clusters)))
    if rank := explaining.rank(session, job):
        _print_facts([("Rank", rank_words(rank))])
    _print_facts({"Project": origin.project, "Commit": origin.code, "Results": origin.whereabouts}.items())
    for line in pipelines.as_lines(pipeline):
        say(line)
    if interruptions(job):
        _print_facts(_runs(job))
    _print_facts(("Warning", warning) for warning in job.warnings)
    _print_facts(("Seen", f"{cells.local_time(each.at)}  {each.new_state}") for each in changes)


def _facts(job: Job, now: float) -> Iterable[tuple[str, object]]:
    native = f" ({job.native_state})" if job.native_state and job.native_state.lower() != job.state else ""
    return {
        "Job": job.ref,
        "Name": job.name,
        "User": job.user,
        "State": f"{job.state}{native}",
        "Tasks": task_counts(job),
        "Reason": failure_sentence(job) if job.state is State.FAILED else job.reason,
        "Queue": job.queue,
        "Account": job.account,
        "QOS": job.qos,
        "Reservation": job.reservation,
        "Slots": job.slots,
        "Nodes": job.nodes,
        "Hosts": job.hosts,
        "Memory": cells.size(job.memory),
        "GPUs": gpu_request(job),
        "Time limit": cells.duration(job.time_limit),
        "Submitted": cells.local_time(job.submitted_at),
        "Started": cells.local_time(job.started_at),
        "Attempts": attempts_summary(job),
        "Resumed": resumption(job),
        "Ended": cells.local_time(job.ended_at),
        "Elapsed": cells.duration(job.elapsed(now)),
        "Exit code": exit_codes(job),
        "Command": job.command,
        "Folder": job.workdir,
        "Link": job.url,
    }.items()


def _runs(job: Job) -> Iterable[tuple[str, object]]:
    for run in job.runs:
        yield "Run", f"{cells.local_time(run.started_at) or 'At an unknown time'}  {run_summary(run)}".rstrip()


def _print_facts(facts: Iterable[tuple[str, object]]) -> None:
    for label, value in facts:
        if value is not None:
            say(f"{label:<12}{printable(str(value))}")


@click.command()
@ref_argument
@json_option
def script(ref: str, as_json: bool) -> None:
    """Print the script or command that a job runs.

    A script is printed as it was submitted. For a job that qdeck didn't submit, it asks the scheduler.

    \b
    Example:
      qdeck script hpc:77
    """
    session = open_session()
    found = scripts.script(session, find_job(session, ref))
    if as_json:
        print_object(found)
    else:
        print_exactly(found.text)


@click.command()
@ref_argument
@click.option(
    "--rank", is_flag=True, help="Also find its place in line, which makes the scheduler list all waiting jobs."
)
@json_option
def why(ref: str, rank: bool, as_json: bool) -> None:
    """Say why a job is waiting, or why it failed.

    It also gives the job's warnings, and says what you can do.

    \b
    Example:
      qdeck why last
    """
    session = open_session()
    print_answer(explaining.why(session, find_job(session, ref), rank=rank), as_json=as_json)
