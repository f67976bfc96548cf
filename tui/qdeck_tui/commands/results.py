"""`qdeck results`."""

import json

import click
from msgspec import to_builtins

from qdeck import tabulating
from qdeck.refs import find_job
from qdeck.result_rows import as_table, for_reading
from qdeck_store.errors import UsageError
from qdeck_tui.commands.options import json_option, ref_argument
from qdeck_tui.commands.output import ProgressBar, print_csv, print_json, print_table
from qdeck_tui.commands.session import open_session


@click.command()
@ref_argument
@click.option(
    "--file",
    metavar="PATH",
    help="The JSON file, relative to where a task starts. {task} stands for its number, and {NAME} for a parameter.",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, safe to open in a spreadsheet.")
@json_option
def results(ref: str, file: str | None, as_csv: bool, as_json: bool) -> None:
    """Show a table of a sweep's parameters and results.

    Each task gets a row with its parameters, state, time and memory. The row also has the values in the task's
    result.json, or else in the only JSON file that it wrote. The files are read on the cluster, so you need not fetch
    them first.

    \b
    Examples:
      qdeck results hpc:77
      qdeck results hpc:77 --file 'out/{task}.json' --csv
    """
    if as_csv and as_json:
        raise UsageError("Give --csv or --json, not both.")
    session = open_session()
    with ProgressBar() as progress:
        found = tabulating.results(session, find_job(session, ref), file, progress)
    if as_json:
        # JSON has no NaN and no Infinity.
        print_json(json.loads(json.dumps(to_builtins(each)), parse_constant=lambda _: None) for each in found)
    elif as_csv:
        print_csv(*as_table(found))
    else:
        print_table(*for_reading(as_table(found)), empty="It has no tasks.", optional=["NOTE"])
