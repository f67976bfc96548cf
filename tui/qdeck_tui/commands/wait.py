"""`qdeck wait`."""

from collections.abc import Sequence

import click

from qdeck import waiting
from qdeck.fields import job_fields
from qdeck.job_words import state_note
from qdeck.refs import find_jobs, read_back
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text.units import parse_duration
from qdeck_tui.commands.options import json_option, refs_argument
from qdeck_tui.commands.output import print_json, warn, warn_of
from qdeck_tui.commands.session import open_session

_ALL_SUCCEEDED, _SOME_FAILED, _NOT_KNOWN = 0, 1, 3


@click.command()
@refs_argument
@click.option("--timeout", metavar="TIME", help="Give up after this long, like 90s or 2h.")
@json_option
@click.pass_context
def wait(context: click.Context, refs: tuple[str, ...], timeout: str | None, as_json: bool) -> None:
    """Wait for jobs to end.

    It exits with 0 if they all succeeded, and with 1 if any failed or was cancelled. It exits with 3 if the time ran
    out, or if an outcome will never be known. It keeps waiting through outages.

    \b
    Examples:
      qdeck wait hpc:77 hpc:78 --timeout 2h
      qdeck wait last && qdeck fetch last
    """
    seconds = parse_duration(timeout) if timeout else None
    session = open_session()
    jobs = waiting.wait(session, find_jobs(session, refs), seconds)
    if as_json:
        # The fields include what only the scheduler knows, such as the job's usage.
        jobs = [read_back(session, job) if job.state.is_final else job for job in jobs]
        clusters = session.clusters()
        print_json(job_fields(job, clusters) for job in jobs)
    for job in jobs:
        if job.state is not State.SUCCEEDED:
            detail = state_note(job)
            warn(f"{job.ref} {'' if job.state.is_final else 'is still '}{job.state}{': ' + detail if detail else '.'}")
        warn_of(job)
    context.exit(_status(jobs))


def _status(jobs: Sequence[Job]) -> int:
    states = {job.state for job in jobs}
    if states & {State.FAILED, State.CANCELLED}:
        return _SOME_FAILED
    return _ALL_SUCCEEDED if states == {State.SUCCEEDED} else _NOT_KNOWN
