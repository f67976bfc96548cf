"""`qdeck status`. A status bar runs it every few seconds, so it imports as little as it can."""

import click

from qdeck import listing
from qdeck_store.config.paths import Paths
from qdeck_tui.commands.options import json_option
from qdeck_tui.commands.output import print_answer


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Print one line for a status bar or a prompt.

    The line counts your jobs, and any cloud nodes that are being billed. This command never starts the daemon or waits
    for a cluster. For tmux, add `set -g status-right '#(qdeck status)'` to its config.

    \b
    Example:
      qdeck status
    """
    print_answer(listing.overview(Paths.current()), as_json=as_json)
