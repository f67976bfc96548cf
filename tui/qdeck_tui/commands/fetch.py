"""`qdeck fetch`."""

from pathlib import Path

import click

from qdeck import fetching
from qdeck_store.text.safe import printable
from qdeck_tui.commands.options import json_option, ref_argument
from qdeck_tui.commands.output import ProgressBar, print_json, say
from qdeck_tui.commands.session import open_session


@click.command()
@ref_argument
@click.argument("patterns", nargs=-1, metavar="[PATTERN]...")
@click.option(
    "--to",
    "into",
    type=click.Path(path_type=Path),
    help="The folder to copy into. The default is CLUSTER-ID, or the folder where `qdeck run` puts its results.",
)
@click.option("--all", "everything", is_flag=True, help="Also copy the inputs, and whatever else the folder holds.")
@click.option("--overwrite", is_flag=True, help="Replace files here, even if they are the only copy.")
@json_option
def fetch(
    ref: str, patterns: tuple[str, ...], into: Path | None, everything: bool, overwrite: bool, as_json: bool
) -> None:
    """Copy a job's results to this machine.

    It copies the files that the job made or changed, and prints the paths of the copies. Give patterns to copy only
    some of them.

    It won't replace a file here that you have edited, or that came from another job. It names such files, and exits
    with 1.

    \b
    Examples:
      qdeck fetch hpc:77
      qdeck fetch last '*.csv' --to results
    """
    session = open_session()
    job = fetching.job_to_fetch(session, ref)
    with ProgressBar() as progress:
        results = fetching.fetch(
            session, job, patterns, into, everything=everything, overwrite=overwrite, progress=progress
        )
    if as_json:
        print_json({"name": name, "path": str((results.into / name).absolute())} for name in results.fetched.names)
    else:
        for path in results.paths:
            say(printable(str(path)))
    results.raise_if_incomplete()
