"""`qdeck kill`, `hold`, `release`, `clear`, `restart`, `resize` and `delete`."""

from collections.abc import Sequence
from typing import Any

import click

from qdeck import controlling, deleting
from qdeck.refs import find_job, find_jobs
from qdeck_store.answers import ActionResult
from qdeck_store.errors import UsageError
from qdeck_store.jobfile.building import RESIZE_FIELDS, RESTART_FIELDS
from qdeck_tui.commands.field_options import field_options, typed
from qdeck_tui.commands.names import REF
from qdeck_tui.commands.options import cluster_option_for, json_option, ref_argument, refs_argument, yes_option
from qdeck_tui.commands.output import ProgressBar, print_json, say, warn
from qdeck_tui.commands.session import open_session


def _action(name: str, description: str, state: str) -> click.Command:
    examples = f"Examples:\n  qdeck {name} hpc:77\n  qdeck {name} --filter 'name:test state:{state}'"

    @click.command(name, help=f"{description}\n\n\b\n{examples}")
    @click.argument("refs", nargs=-1, metavar="REF...", type=REF)
    @click.option(
        "--filter", "job_filter", metavar="FILTER", help="Act on your jobs and tasks that match, after asking."
    )
    @cluster_option_for("With --filter, look only at this cluster.")
    @yes_option
    @json_option
    def command(refs: tuple[str, ...], job_filter: str | None, cluster: str | None, yes: bool, as_json: bool) -> None:
        if bool(refs) == (job_filter is not None) or (refs and cluster):
            raise UsageError("Give either REFs or --filter, such as --filter 'name:test state:pending'.")
        session = open_session(yes=yes)
        with ProgressBar() as progress:
            if job_filter is None:
                results = controlling.act(session, name, find_jobs(session, refs), progress)
            else:
                results = controlling.act_on_matches(session, name, job_filter, cluster, progress)
        _report(results, as_json=as_json)

    return command


kill = _action("kill", "Kill jobs, arrays or tasks, after asking.", "pending")
hold = _action("hold", "Keep waiting jobs from starting.", "pending")
release = _action("release", "Let held jobs start.\n\nIt also lets a job that is stuck in error try again.", "held")
clear = _action("clear", "Let jobs that are stuck in error try again.", "error")


@click.command()
@refs_argument
@click.option(
    "--failed", is_flag=True, help="Restart only an array's failed tasks. The array then shows their new runs."
)
@click.option("--cause", metavar="CAUSE", help="Restart only what failed for this cause, like out-of-memory.")
@click.option("--filter", "job_filter", metavar="FILTER", help="Restart only the tasks that match, like param.lr=0.1.")
@click.option("--downstream", is_flag=True, help="Also restart every job that follows it.")
@field_options((*RESTART_FIELDS, *RESIZE_FIELDS))
@yes_option
@json_option
def restart(
    refs: tuple[str, ...],
    failed: bool,
    cause: str | None,
    job_filter: str | None,
    yes: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Run jobs again, and print the REF to follow.

    The job gets your uploads and script as they are now, and qdeck names those that have changed. A running job starts
    over, from its checkpoint if it has one. The size flags apply to the new run.

    If nothing has changed, a running job is requeued under its own id, where the scheduler can do that. Otherwise qdeck
    waits for the old job to leave the queue, and submits a new one. A job that qdeck didn't submit can be restarted if
    it can be requeued, or if its script can still be read.

    Jobs that still wait for the restarted job are submitted again, so that they wait for the new run.

    \b
    Examples:
      qdeck restart hpc:77
      qdeck restart hpc:77 --cause out-of-memory --memory 16G
      qdeck restart hpc:77_9-10
    """
    choices = {name: bool(flags.pop(name)) for name in ("downstream", *(field.name for field in RESTART_FIELDS))}
    how = controlling.parse_restart(typed(flags), failed=failed, cause=cause, job_filter=job_filter, **choices)
    session = open_session(yes=yes)
    with ProgressBar() as progress:
        results = controlling.restart(session, find_jobs(session, refs), how, progress)
    results = list({(result.ref, result.message): result for result in results}.values())
    for result in results:
        for note in result.notes:
            warn(note)
        if not as_json and result.status:
            warn(result.message)
        elif not as_json:
            say("\n".join(result.refs))
    _finish(results, as_json=as_json)


@click.command()
@ref_argument
@field_options(RESIZE_FIELDS)
@yes_option
@json_option
def resize(ref: str, yes: bool, as_json: bool, **flags: Any) -> None:
    """Change a job's slots, nodes, memory or time limit.

    Most schedulers can do this only while the job waits. For a running job, `qdeck restart` takes the same flags.
    Resizing a job of shards restarts it, and prints the REF to follow.

    \b
    Example:
      qdeck resize hpc:77 --memory 16G --time 4h
    """
    change = controlling.parse_change(typed(flags))
    session = open_session(yes=yes)
    job = find_job(session, ref)
    result, was_restarted = controlling.resize(session, job, change)
    if was_restarted:
        for sentence in (*result.notes, result.message):
            warn(sentence)
    if not (as_json or result.status):
        say(result.ref if was_restarted else result.message)
    _finish([result], as_json=as_json)


@click.command()
@refs_argument
@yes_option
@json_option
def delete(refs: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Delete finished cloud jobs and their files.

    It asks first, and names the files that you never fetched. The jobs stay in the history.

    \b
    Example:
      qdeck delete cloud:train
    """
    session = open_session(yes=yes)
    with ProgressBar() as progress:
        results = deleting.delete(session, find_jobs(session, refs), progress)
    _report(results, as_json=as_json)


def _report(results: Sequence[ActionResult], *, as_json: bool) -> None:
    if not as_json:
        for result in results:
            show = warn if result.status else say
            show(f"{result.ref}: {result.message}")
    _finish(results, as_json=as_json)


def _finish(results: Sequence[ActionResult], *, as_json: bool) -> None:
    if as_json:
        print_json(results)
    click.get_current_context().exit(controlling.worst_status(results))
