"""The options and arguments that several commands take."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from qdeck_tui.commands.names import CLUSTER, REF

# The function of a command, which a decorator gives its options.
F = TypeVar("F", bound=Callable[..., Any])


def cluster_option_for(help: str) -> Callable[[F], F]:
    return click.option("-c", "--cluster", metavar="CLUSTER", type=CLUSTER, help=help)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Don't ask first.")
cluster_option = cluster_option_for("Look only at this cluster.")
ref_argument = click.argument("ref", type=REF)
refs_argument = click.argument("refs", nargs=-1, required=True, metavar="REF...", type=REF)
