"""`qdeck logs`."""

import select
import sys

import click

from qdeck.log_reading import attempt_of, log_bytes, log_lines, search_tasks
from qdeck.refs import find_job
from qdeck_store.errors import UsageError
from qdeck_store.states import State
from qdeck_tui.commands.options import json_option, ref_argument
from qdeck_tui.commands.output import LiveLines, print_json, wants_colour, warn
from qdeck_tui.commands.session import open_session


@click.command()
@ref_argument
@click.option("--stderr", is_flag=True, help="Print its standard error instead of its output.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the job ends.")
@click.option("-n", "--tail", type=click.IntRange(0), metavar="N", help="Print only the last N lines.")
@click.option(
    "--grep",
    metavar="TEXT",
    help="Print only lines with this text, in any letter case. In an array, search every task.",
)
@click.option("--raw", is_flag=True, help="Print the exact bytes, with any control sequences.")
@click.option("--attempt", type=int, metavar="N", help="Print the log of a retried job's attempt N. The first is 1.")
@json_option
def logs(
    ref: str,
    attempt: int | None,
    stderr: bool,
    follow: bool,
    tail: int | None,
    grep: str | None,
    raw: bool,
    as_json: bool,
) -> None:
    """Print a job's output.

    Progress bars look as they would in a terminal. A terminal keeps the colours, but gets no other control sequence.
    With --json, each line is one object.

    \b
    Examples:
      qdeck logs last --follow
      qdeck logs hpc:77_3 --stderr -n 50
      qdeck logs hpc:77 --grep error
    """
    if raw and (grep or as_json):
        raise UsageError("--raw can't be combined with --grep or --json.")
    session = open_session()
    job = find_job(session, ref)
    if attempt is not None:
        job = attempt_of(session, job, attempt)
    if grep and job.has_many_tasks and not follow:
        matches = search_tasks(session, job, grep, stderr=stderr, tail=tail)
        if as_json:
            print_json({"ref": task.ref, "line": line} for task, line in matches)
        else:
            sys.stdout.buffer.writelines(f"{task.ref}: {line}\n".encode() for task, line in matches)
        return
    chunks = log_bytes(session, job, stderr=stderr, tail=tail, follow=follow, grep=grep)
    if raw:
        for data in chunks:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
        return
    coloured = wants_colour() and not as_json
    batches = log_lines(chunks, grep=grep, keep_colours=coloured)
    if as_json:
        print_json({"line": line.removesuffix("\n")} for batch in batches for line in batch.lines)
        return
    silent_chunks, is_empty = 0, True
    with LiveLines() as live:
        for lines, unfinished in batches:
            silent_chunks = 0 if lines else silent_chunks + 1
            if lines:
                is_empty = False
                live.clear()
                sys.stdout.buffer.write("".join(lines).encode())
                sys.stdout.buffer.flush()
            elif silent_chunks > 2 and _has_lost_its_reader():
                raise BrokenPipeError
            live.show(unfinished if follow else [])
    if is_empty and job.state is State.FAILED and not (stderr or grep or tail == 0) and sys.stdout.isatty():
        warn(f"{job.ref} wrote nothing to stdout. To see its errors, give --stderr.")


def _has_lost_its_reader() -> bool:
    """Gigabytes of a progress bar make no line, so no failed write would tell."""
    watcher = select.poll()
    watcher.register(sys.stdout, select.POLLERR)
    return any(events & select.POLLERR for _, events in watcher.poll(0))
