"""`qdeck notebook`."""

from typing import Any

import click

from qdeck import notebooks
from qdeck.refs import find_job, with_cluster
from qdeck_store.errors import UsageError
from qdeck_store.text.safe import printable
from qdeck_tui.commands.field_options import typed
from qdeck_tui.commands.interrupting import despite_interrupts
from qdeck_tui.commands.output import print_object, say, warn
from qdeck_tui.commands.session import open_session
from qdeck_tui.commands.submit import TakesCommand, read_job, send_spec, submit_options


class _NotebookCommand(TakesCommand):
    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["[OPTIONS]", "[REF]"]


@click.command(cls=_NotebookCommand)
@click.option("--no-browser", is_flag=True, help="Print the address, and open no browser.")
@submit_options
def notebook(
    cluster: str | None, dry_run: bool, no_browser: bool, words: tuple[str, ...], as_json: bool, **flags: Any
) -> None:
    """Start JupyterLab in a job, and open it in the browser.

    The job gets the project that you are in. To reconnect, run the same command again or give the job's REF. `qdeck
    kill` ends it.

    \b
    Examples:
      qdeck notebook -c hpc --gpus 1 --time 4h --venv auto
      qdeck notebook hpc:77
    """
    session = open_session(yes=True)
    if len(words) > 1 or (words and (dry_run or typed(flags))):
        raise UsageError("Give the REF of a notebook, or the flags for a new one.")
    if words:
        job = find_job(session, with_cluster(words[0], cluster))
    else:
        name, spec = notebooks.plan(session, read_job((), flags, needs_program=False), cluster)
        if not dry_run and (found := notebooks.find(session, name, spec)):
            job = found
            warn(f"Reconnecting to {job.ref}. To start one with other flags or newer files, kill it first.")
        elif submitted := send_spec(session, name, spec, dry_run=dry_run, as_json=as_json):
            job = submitted.jobs[0]
            warn(f"Submitted {job.ref}.")
        else:
            return
    opened = despite_interrupts(session, job, lambda: notebooks.connect(session, job), f"qdeck notebook {job.ref}")
    if opened.folder:
        warn(f"Its notebooks are kept in {job.cluster}:{printable(opened.folder)}. `qdeck kill {job.ref}` ends it.")
    if as_json:
        print_object(opened)
    else:
        say(opened.url)
    if not no_browser:
        notebooks.open_in_browser(session, opened.url)
