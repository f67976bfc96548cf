"""Shell completion. It reads the store alone, and never starts the daemon."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from qdeck_store.config.paths import Paths
from qdeck_store.db.reader import DatabaseError, Reader
from qdeck_store.errors import QdeckError
from qdeck_tui.commands import COMPLETION_VARIABLE

_MOST_OFFERED = 200


def complete_cluster(context: click.Context, parameter: Any, typed: str) -> list[str]:
    with suppress(QdeckError, DatabaseError):
        return [cluster.name for cluster in Reader(Paths.current()).clusters() if cluster.name.startswith(typed)]
    return []


def complete_ref(context: click.Context, parameter: Any, typed: str) -> list[str]:
    with suppress(QdeckError, DatabaseError):
        refs = Reader(Paths.current()).refs_starting_with(typed, _MOST_OFFERED)
        # The shell inserts these unquoted.
        return [ref for ref in refs if re.fullmatch(r"[\w:./+-]+", ref)]
    return []


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the tab-completion script for a shell.

    Add the line for your shell to its start-up file. Tab then completes commands, flags, clusters and jobs.

    \b
    Examples:
      eval "$(qdeck completion bash)"
      eval "$(qdeck completion zsh)"
      qdeck completion fish | source
    """
    if shell == "bash":
        click.echo(Path(__file__).with_name("completion.bash").read_text(), nl=False)
        return
    from click.shell_completion import FishComplete, ZshComplete

    kind = ZshComplete if shell == "zsh" else FishComplete
    click.echo(kind(context.find_root().command, {}, "qdeck", COMPLETION_VARIABLE).source())
