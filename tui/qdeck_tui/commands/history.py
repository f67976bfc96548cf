"""`qdeck history`."""

import click

from qdeck import listing
from qdeck.fields import job_fields
from qdeck_store.text.units import parse_duration
from qdeck_tui.commands import cells
from qdeck_tui.commands.jobs import HEADINGS, OPTIONAL, job_row
from qdeck_tui.commands.options import cluster_option, json_option
from qdeck_tui.commands.output import print_csv, print_json, print_table
from qdeck_tui.commands.session import open_session

_CSV_HEADER = (
    "ref,cluster,id,name,user,state,cause,exit_code,signal,queue,slots,nodes,memory,time_limit,gpus,cpu_time,"
    "peak_memory,submitted_at,started_at,ended_at,reason,account,qos,reservation,gpu_type"
)
_SHOWN_BY_DEFAULT = 50


@click.command()
@click.argument("words", nargs=-1, metavar="[FILTER]...")
@cluster_option
@click.option("--since", metavar="DURATION", help="List only jobs that ended this recently, like 12h or 7d.")
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(0),
    metavar="N",
    help=f"List at most this many. A table shows {_SHOWN_BY_DEFAULT} by default.",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, safe to open in a spreadsheet.")
@json_option
def history(
    words: tuple[str, ...], cluster: str | None, since: str | None, limit: int | None, as_csv: bool, as_json: bool
) -> None:
    """Search the jobs that have ended, newest first.

    FILTER is plain text, or terms like state:failed and queue:gpu. It works without a connection.

    In CSV, a cell that starts like a formula gets a leading apostrophe, so that a spreadsheet won't run it.

    \b
    Examples:
      qdeck history state:failed --since 7d
      qdeck history train --csv
    """
    within = parse_duration(since) if since else None
    if limit is None and not (as_csv or as_json):
        limit = _SHOWN_BY_DEFAULT
    session = open_session()
    found = listing.history(session, " ".join(words), cluster, within=within, limit=limit)
    if as_json:
        print_json(job_fields(job, {}) for job in found)
    elif as_csv:
        columns, records = _CSV_HEADER.split(","), (job_fields(job, {}) for job in found)
        print_csv(columns, ([getattr(record, column) for column in columns] for record in records))
    else:
        rows = ((cells.local_time(job.ended_at or job.left_at), *job_row(job, {})) for job in found)
        print_table(("ENDED", *HEADINGS), rows, empty="No ended job matches.", optional=OPTIONAL)
