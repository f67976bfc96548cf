"""`qdeck matlab-plugin`."""

from pathlib import Path

import click

from qdeck_store.text.safe import printable
from qdeck_tui.commands.output import say


@click.command("matlab-plugin")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--answer", is_flag=True, hidden=True, help="Answer the request that the plugin has left in DIR.")
def matlab_plugin(folder: Path, answer: bool) -> None:
    """Write a plugin folder for MATLAB Parallel Server.

    Make DIR the PluginScriptsLocation of a generic cluster profile. MATLAB's jobs then go through qdeck.

    Run this again after you move or upgrade qdeck. It replaces only files that it wrote and that nobody has changed.

    \b
    Example:
      qdeck matlab-plugin ~/qdeck-matlab
    """
    if answer:
        from qdeck_tui.matlab.requests import answer_request

        answer_request(folder)
        return
    from qdeck_tui.matlab.folder import write_plugin

    write_plugin(folder)
    say(printable(str(folder.absolute())))
