"""`qdeck run` and `qdeck diff`."""

import os
import sys
from typing import Any

import click
from msgspec.structs import asdict

from qdeck import provenance, running
from qdeck.fields import job_fields
from qdeck.session import Session
from qdeck_store.manifests import ResultsState
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text.safe import listed, printable
from qdeck_tui.commands import INTERRUPTED
from qdeck_tui.commands.interrupting import stays
from qdeck_tui.commands.names import REF
from qdeck_tui.commands.options import json_option, ref_argument
from qdeck_tui.commands.output import LiveLines, ProgressBar, print_exactly, print_json, wants_colour, warn, warn_of
from qdeck_tui.commands.session import open_session
from qdeck_tui.commands.submit import TakesCommand, print_refs, read_job, send, submit_options


@click.command(cls=TakesCommand)
@click.option("-d", "--detach", is_flag=True, help="Print the REF and return. The results come when the job ends.")
@submit_options
def run(cluster: str | None, dry_run: bool, detach: bool, words: tuple[str, ...], as_json: bool, **flags: Any) -> int:
    """Run your project on a cluster, and bring back the results.

    The project is the nearest folder with a qdeck.toml or a .git. The job runs in a frozen copy of it. You see the
    job's output as it comes, and its new files arrive in runs/CLUSTER-ID.

    The command exits with the job's status. Ctrl-C asks whether to leave the job running or to kill it.

    \b
    Examples:
      qdeck run -c hpc --gpus 1 --time 2h -- python train.py --lr 0.01
      qdeck run -c hpc --detach job.sbatch
    """
    request = running.in_project(read_job(words, flags, needs_program=False))
    session = open_session(yes=True)
    if not (submitted := send(session, request, cluster, dry_run=dry_run, as_json=as_json)):
        return 0
    if detach or submitted.rejected:
        print_refs(session, submitted, as_json=as_json)
        return 0
    refs = listed([job.ref for job in submitted.jobs])
    warn(f"Submitted {refs}.")
    coloured = wants_colour() and sys.stderr.isatty()
    following = running.Following(session, submitted.jobs, keep_colours=coloured)
    while True:
        try:
            return _see_through(session, following, as_json=as_json)
        except KeyboardInterrupt:
            if all(job.state.is_final for job in following.jobs) or not stays(session, following.jobs, refs):
                first = submitted.jobs[0].ref
                warn(f"Detached from {refs}. Its results will come by themselves; see `qdeck show {first}`.")
                return INTERRUPTED


def _see_through(session: Session, following: running.Following, *, as_json: bool) -> int:
    with LiveLines() as live:
        for stream, text, unfinished in following.output():
            if text:
                live.clear()
                target = sys.stdout if stream == "stdout" and not as_json else sys.stderr
                target.buffer.write(text.encode())
                target.buffer.flush()
            live.show(unfinished)
    jobs = following.jobs
    with ProgressBar() as progress:
        results = running.bring_results(session, jobs[0], progress)
    for job in jobs:
        _tell_outcome(session, job)
    if results and results.folder and results.state is not ResultsState.TOO_LARGE:
        warn(f"Its results are in {printable(_short(results.folder))}.")
    if results and results.note:
        warn(results.note)
    if as_json:
        clusters = session.clusters()
        print_json(asdict(job_fields(j, clusters)) | asdict(provenance.provenance(session.reader, j)) for j in jobs)
    return running.exit_status(jobs, results)


def _tell_outcome(session: Session, job: Job) -> None:
    from qdeck.explaining import why

    if job.state is State.FAILED:
        warn(f"{job.ref} failed. {why(session, job).in_short()}")
    elif job.state is not State.SUCCEEDED:
        warn(f"{job.ref} {job.state.predicate}. {job.reason or ''}".strip())
    warn_of(job)


def _short(path: str) -> str:
    return min(os.path.relpath(path), path, key=len)


@click.command()
@ref_argument
@click.argument("other", required=False, metavar="[REF]", type=REF)
@json_option
def diff(ref: str, other: str | None, as_json: bool) -> None:
    """Show how your code differs from the code that a job ran.

    Give a second REF to compare two jobs.

    \b
    Examples:
      qdeck diff hpc:77
      qdeck diff hpc:77 hpc:78
    """
    from qdeck.fetching import job_to_fetch

    session = open_session()
    changes = provenance.diff(session, job_to_fetch(session, ref), job_to_fetch(session, other) if other else None)
    if as_json:
        print_json(changes)
    elif changes:
        print_exactly(provenance.as_text(changes))
    else:
        warn("No file differs.")
