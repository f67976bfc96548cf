"""`qdeck usage`."""

import click

from qdeck import measuring, spending
from qdeck.refs import find_job
from qdeck_store.errors import UsageError
from qdeck_store.text.units import parse_duration
from qdeck_tui.commands.names import REF
from qdeck_tui.commands.options import cluster_option, json_option
from qdeck_tui.commands.output import print_answer, print_json, print_table
from qdeck_tui.commands.session import open_session


@click.command()
@click.argument("ref", required=False, type=REF)
@click.option("--since", metavar="DURATION", help="Add up your jobs over this long a time. The default is 30d.")
@cluster_option
@json_option
def usage(ref: str | None, since: str | None, cluster: str | None, as_json: bool) -> None:
    """Compare what a job used with what it asked for.

    Without a REF, it adds up your core-hours and GPU-hours by cluster, account and job name. WASTED counts the
    core-hours that were held without computing. FAILED counts those of jobs that failed.

    \b
    Examples:
      qdeck usage hpc:77
      qdeck usage --since 7d
    """
    if ref is not None and (since or cluster):
        raise UsageError("Give either a REF, or --since and --cluster to add up many jobs.")
    session = open_session()
    if ref is not None:
        print_answer(measuring.usage(session, find_job(session, ref)), as_json=as_json)
        return
    rows = spending.spending(session, parse_duration(since) if since else spending.USUAL_SPAN, cluster)
    if as_json:
        print_json(rows)
    else:
        print_table(spending.HEADINGS, spending.table(rows), empty="No job of yours ran in that time.")
