"""`qdeck limits`."""

import time

import click

from qdeck import standing
from qdeck_store.insight.standing import remark
from qdeck_store.limits import Limit
from qdeck_store.text.safe import listed
from qdeck_tui.commands.options import cluster_option, json_option
from qdeck_tui.commands.output import print_json, print_table
from qdeck_tui.commands.session import open_session


@click.command()
@cluster_option
@json_option
def limits(cluster: str | None, as_json: bool) -> None:
    """List your limits, and how much of each you use.

    It names the jobs that count towards each limit. It also lists your fair share, allocations and reservations, and
    any coming maintenance.

    \b
    Example:
      qdeck limits -c hpc
    """
    found = standing.limits(open_session(), cluster)
    if as_json:
        print_json(standing.limit_fields(limit, stale=stale) for limit, stale in found)
        return
    rows = (
        (each.cluster, each.scope, each.name, each.figure(each.limit), each.figure(each.used or 0), _note(each))
        for each, _ in found
    )
    print_table(("CLUSTER", "SCOPE", "NAME", "LIMIT", "USED", "NOTE"), rows, empty="No limit is known to apply to you.")


def _note(limit: Limit) -> str:
    held = f"Your jobs: {listed(standing.refs_of(limit), 5)}." if limit.job_ids else None
    return " ".join(filter(None, [remark(limit, time.time()), held]))
