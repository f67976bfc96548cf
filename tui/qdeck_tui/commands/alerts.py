"""`qdeck alerts`."""

import click

from qdeck import listing
from qdeck_store.text.times import epoch
from qdeck_tui.commands import cells
from qdeck_tui.commands.options import json_option
from qdeck_tui.commands.output import print_json, print_table
from qdeck_tui.commands.session import open_session


@click.command()
@click.option(
    "-n", "--limit", type=click.IntRange(0), default=50, metavar="N", show_default=True, help="List at most this many."
)
@json_option
def alerts(limit: int, as_json: bool) -> None:
    """List the latest alerts.

    The list also says which alerts could not be delivered, and why.

    \b
    Example:
      qdeck alerts -n 10
    """
    found = listing.alerts(open_session(), limit)
    if as_json:
        print_json(found)
        return
    rows = ((cells.local_time(epoch(alert.at)), alert.event, _summary(alert)) for alert in found)
    print_table(("AT", "EVENT", "SUMMARY"), rows, empty="No alerts yet.")


def _summary(alert: listing.AlertFields) -> str:
    return f"{alert.summary} Not delivered: {alert.delivery_error}" if alert.delivery_error else alert.summary
