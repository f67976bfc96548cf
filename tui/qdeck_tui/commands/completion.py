"""The scripts that set up tab completion."""

from pathlib import Path

import click

from qdeck_tui.commands import COMPLETION_VARIABLE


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
