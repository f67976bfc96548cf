"""`qdeck leftovers`."""

import click

from qdeck.tidying import LeftoverFields, find_leftovers, remove_leftovers
from qdeck_tui.commands import cells
from qdeck_tui.commands.options import cluster_option, json_option, yes_option
from qdeck_tui.commands.output import print_json, print_table, warn
from qdeck_tui.commands.session import open_session


@click.command()
@cluster_option
@click.option("--remove", is_flag=True, help="Remove the folders that qdeck made, after asking.")
@click.option("--results-too", is_flag=True, help="Also remove those that hold the only copy of results.")
@yes_option
@json_option
@click.pass_context
def leftovers(
    context: click.Context, cluster: str | None, remove: bool, results_too: bool, yes: bool, as_json: bool
) -> None:
    """List what your finished jobs left on scratch.

    \b
    Examples:
      qdeck leftovers -c hpc
      qdeck leftovers -c hpc --remove
    """
    session = open_session(yes=yes)
    found = find_leftovers(session, cluster)
    if not as_json:
        rows = (
            (
                each.job_id and f"{each.cluster}:{each.job_id}",
                each.node or "(shared)",
                cells.size(each.size),
                _note(each),
                each.path,
            )
            for each in found
        )
        print_table(("JOB", "NODE", "SIZE", "NOTE", "PATH"), rows, empty="Nothing was found.")
    failures: list[str] = []
    if remove:
        found, failures = remove_leftovers(session, found, results_too=results_too)
    if as_json:
        print_json(found)
    for failure in failures:
        warn(failure)
    context.exit(1 if failures else 0)


def _note(leftover: LeftoverFields) -> str:
    if leftover.has_results:
        return "the only copy of results"
    return leftover.error or ("made by qdeck" if leftover.tag else "not qdeck's")
