"""`qdeck top`."""

import shutil
import sys
import time

import click

from qdeck import activity
from qdeck.refs import find_job
from qdeck_tui.commands.options import json_option, ref_argument
from qdeck_tui.commands.output import LiveLines, print_object, say
from qdeck_tui.commands.session import open_session
from qdeck_tui.dashboard.drawing.spans import text_of
from qdeck_tui.dashboard.jobs.activity import draw_watch


@click.command()
@ref_argument
@click.option("--once", is_flag=True, help="Print one sample and return. A pipe gets this too.")
@json_option
def top(ref: str, once: bool, as_json: bool) -> None:
    """Watch a running job's CPU, memory and GPUs.

    It shows each of the job's nodes. At a terminal, it goes on until the job ends or you press Ctrl-C.

    \b
    Example:
      qdeck top hpc:77
    """
    session = open_session()
    job = find_job(session, ref)
    if as_json:
        print_object(activity.top(session, job))
        return
    watch = activity.Watch(job)
    watch.look(session)

    def lines() -> list[str]:
        return [text_of(line).rstrip() for line in draw_watch(watch, shutil.get_terminal_size().columns - 1)]

    if once or not (sys.stdout.isatty() and sys.stderr.isatty()):
        say("\n".join(lines()))
        return
    try:
        with LiveLines() as live:
            while not watch.ending:
                live.show(lines()[: shutil.get_terminal_size().lines - 1])
                time.sleep(activity.PAUSE)
                watch.look(session)
    except KeyboardInterrupt:
        pass
    say("\n".join(lines()))
