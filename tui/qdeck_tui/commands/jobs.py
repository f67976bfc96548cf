"""`qdeck jobs`."""

from collections.abc import Mapping, Sequence

import click

from qdeck import listing
from qdeck.fields import job_fields
from qdeck.freshness import as_of, is_stale
from qdeck.job_words import gpu_request
from qdeck_store.ranges import each_task
from qdeck_store.records import Cluster, Job
from qdeck_store.states import STATE_WORDS
from qdeck_tui.commands import cells
from qdeck_tui.commands.options import cluster_option, json_option
from qdeck_tui.commands.output import print_json, print_table
from qdeck_tui.commands.session import open_session

OPTIONAL = ("GPUS", "ACCOUNT", "QOS", "RESERVATION")
HEADINGS = ("REF", "NAME", "USER", "STATE", "QUEUE", "SLOTS", "MEMORY", "ELAPSED", *OPTIONAL, "NOTE")


@click.command()
@click.argument("words", nargs=-1, metavar="[FILTER]...")
@cluster_option
@click.option("-a", "--all", "with_ended", is_flag=True, help="List the ended jobs too.")
@click.option("--tasks", is_flag=True, help="List the tasks of each array.")
@click.option(
    "--state",
    "states",
    multiple=True,
    metavar="STATE",
    help=f"List only jobs in this state, and arrays that have a task in it: {', '.join(STATE_WORDS)}.",
)
@click.option("-u", "--user", metavar="USER", help="Ask the clusters for this user's jobs.")
@click.option("-A", "--account", metavar="ACCOUNT", help="Ask the clusters for everyone's jobs in this account.")
@json_option
def jobs(
    words: tuple[str, ...],
    cluster: str | None,
    with_ended: bool,
    tasks: bool,
    states: tuple[str, ...],
    user: str | None,
    account: str | None,
    as_json: bool,
) -> None:
    """List your jobs on every cluster.

    It lists the jobs that have not ended. With a FILTER, it searches the ended jobs too. A FILTER is plain text, or
    terms like state:failed and queue:gpu.

    It works without a connection, and says so if its data is old. Only --user and --account need the cluster, and qdeck
    doesn't store the jobs that they list.

    \b
    Examples:
      qdeck jobs
      qdeck jobs state:failed 'age<1d'
      qdeck jobs --account physics
    """
    session = open_session()
    found, clusters = listing.jobs(
        session, " ".join(words), cluster, states=states, with_ended=with_ended, tasks=tasks, user=user, account=account
    )
    if as_json:
        print_json(job_fields(job, clusters) for job in each_task(found))
    else:
        empty = (
            "No jobs." if with_ended or states or words or user or account else "No live jobs; --all lists ended ones."
        )
        print_jobs(list(found), clusters, empty=empty)


def print_jobs(jobs: Sequence[Job], clusters: Mapping[str, Cluster], *, empty: str) -> None:
    """The tasks of sweeps get a column for each parameter, and one for their numbers where their ids have others."""
    names = list(dict.fromkeys(name for job in jobs for name in job.params or ()))
    is_numbered = any(job.task_label != job.task_id for job in jobs)
    added = [*(["TASK"] if is_numbered else []), *(f"param.{name}" if name in HEADINGS else name for name in names)]

    def row(job: Job) -> list[object]:
        usual, params = job_row(job, clusters), job.params or {}
        return [*usual[:2], *([job.task_label] if is_numbered else []), *map(params.get, names), *usual[2:]]

    print_table([*HEADINGS[:2], *added, *HEADINGS[2:]], map(row, jobs), empty=empty, optional=OPTIONAL)


def job_row(job: Job, clusters: Mapping[str, Cluster]) -> tuple[object, ...]:
    stale = not job.state.is_final and is_stale(job.cluster, clusters)
    now = as_of(job.cluster, clusters)
    note = cells.note_with_warnings(job)
    state = f"{job.state} (stale)" if stale else job.state
    return (
        job.ref,
        job.name,
        job.user,
        state,
        job.queue,
        job.slots,
        cells.size(job.memory),
        cells.duration(job.elapsed(now)),
        gpu_request(job),
        job.account,
        job.qos,
        job.reservation,
        note,
    )
