"""The options and arguments that several commands take."""

import click

from qdeck_tui.commands.completion import complete_cluster, complete_ref

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Don't ask first.")
cluster_option = click.option(
    "-c", "--cluster", metavar="CLUSTER", shell_complete=complete_cluster, help="Look only at this cluster."
)
ref_argument = click.argument("ref", shell_complete=complete_ref)
refs_argument = click.argument("refs", nargs=-1, required=True, metavar="REF...", shell_complete=complete_ref)
