"""`qdeck snakemake-profile`, and the commands that the profile calls."""

from pathlib import Path

import click

from qdeck.session import Session
from qdeck.snakemake.status import status
from qdeck_tui.commands.options import cluster_option_for
from qdeck_tui.commands.output import say, warn
from qdeck_tui.commands.session import open_session


@click.command("snakemake-profile")
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(path_type=Path))
@cluster_option_for("Where the jobs go.")
def snakemake_profile(folder: Path | None, cluster: str | None) -> None:
    """Write a profile for Snakemake, and print its path.

    With `snakemake --profile DIR`, a workflow's jobs then go through qdeck. If you leave out DIR, the profile goes
    beside qdeck's config file.

    Run this again after you move qdeck. It keeps a config.yaml that you have edited.

    \b
    Example:
      qdeck snakemake-profile -c hpc profile
    """
    from qdeck.snakemake.profiles import write_profile

    session = open_session()
    beside_config = session.paths.config.parent / (f"snakemake-{cluster}" if cluster else "snakemake")
    folder = (folder or beside_config).absolute()
    write_profile(session, folder, cluster)
    say(str(folder))


@click.command("snakemake-job")
@click.option("--cluster")
@click.argument("verb", type=click.Choice(["submit", "status", "cancel"]))
@click.argument("words", nargs=-1, required=True)
def snakemake_job(cluster: str | None, verb: str, words: tuple[str, ...]) -> None:
    """Submit the job script in WORDS, or check or cancel the jobs with those ids."""
    # It never asks and never polls, even where Snakemake runs in a terminal.
    session = Session(note=warn)
    if verb == "status":
        say("\n".join(status(session, word) for word in words))
        return
    from qdeck.snakemake import jobs

    if verb == "cancel":
        jobs.cancel(session, words)
    else:
        say("\n".join(jobs.submit(session, Path(word), cluster) for word in words))
