"""`qdeck leftovers`."""

import click

from qdeck_store.answers import Leftover
from qdeck_store.profile import Ability
from qdeck_tui.commands import cells
from qdeck_tui.commands.options import cluster_option, json_option, yes_option
from qdeck_tui.commands.output import confirm, print_json, print_table, warn
from qdeck_tui.commands.session import Session


@click.command()
@cluster_option
@click.option("--remove", is_flag=True, help="Remove the folders that qdeck made, after asking.")
@click.option("--results-too", is_flag=True, help="Even those that hold the only copy of a job's results.")
@yes_option
@json_option
@click.pass_context
def leftovers(
    context: click.Context, cluster: str | None, remove: bool, results_too: bool, yes: bool, as_json: bool
) -> None:
    """List what your finished jobs left on scratch."""
    session = Session()
    names = [name for name, each in session.polled(cluster).items() if cluster or each.profile.can(Ability.LEFTOVERS)]
    found = [(name, leftover) for name in names for leftover in session.client.find_leftovers(name)]
    if not as_json:
        rows = (
            (
                each.job_id and f"{name}:{each.job_id}",
                each.node or "(shared)",
                cells.size(each.size),
                _note(each),
                each.path,
            )
            for name, each in found
        )
        print_table(("JOB", "NODE", "SIZE", "NOTE", "PATH"), rows, empty="Nothing was found.")
    chosen = [(name, each) for name, each in found if remove and each.tag and (results_too or not each.has_results)]
    errors: dict[tuple[str, Leftover], str | None] = {}
    if chosen:
        confirm(f"Remove {len(chosen):,} folder{'s' * (len(chosen) > 1)} that qdeck made?", yes=yes)
    for name in {name for name, _ in chosen}:
        own = [pair for pair in chosen if pair[0] == name]
        errors |= zip(own, session.client.remove_leftovers(name, [each for _, each in own]), strict=True)
    if as_json:
        print_json(
            {"cluster": name, **each._asdict(), "removed": errors.get((name, each), "") is None} for name, each in found
        )
    failures = [error for error in errors.values() if error]
    failures += [_unsearched(name, each) for name, each in found if remove and each.error]
    for failure in failures:
        warn(failure)
    context.exit(1 if failures else 0)


def _unsearched(cluster: str, place: Leftover) -> str:
    return f"Nothing was removed from {place.path} on {place.node or cluster}. {place.error}"


def _note(leftover: Leftover) -> str:
    if leftover.has_results:
        return "the only copy of results"
    return leftover.error or ("made by qdeck" if leftover.tag else "not qdeck's")
