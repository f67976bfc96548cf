"""`qdeck ls`, `du`, `cat`, `get`, `put`, `rm` and `clean`."""

import codecs
import os
import sys
from collections.abc import Sequence

import click

from qdeck import remote_files
from qdeck.cleaning import Cleaning
from qdeck.remote_files import FileFields
from qdeck_store.text.safe import printable, printable_lines
from qdeck_store.text.times import epoch
from qdeck_store.text.units import format_size, parse_duration, plural
from qdeck_tui.commands import cells
from qdeck_tui.commands.options import cluster_option, json_option, yes_option
from qdeck_tui.commands.output import ProgressBar, print_json, print_table, say, warn
from qdeck_tui.commands.session import open_session

_PATH = "(CLUSTER:PATH | REF/PATH)"
_paths_argument = click.argument("paths", nargs=-1, required=True, metavar=f"{_PATH}...")
# Folders always go whole. It is taken because fingers know it from cp and rm.
_recursive_option = click.option("-r", "-R", "--recursive", is_flag=True, hidden=True, expose_value=False)


@click.command()
@_paths_argument
@click.option("-l", "-a", "-la", "-lh", is_flag=True, hidden=True, expose_value=False)
@json_option
def ls(paths: tuple[str, ...], as_json: bool) -> None:
    """List a folder on a cluster.

    \b
    Examples:
      qdeck ls hpc:projects
      qdeck ls last/out
    """
    session = open_session()
    _print_files([each for path in paths for each in remote_files.ls(session, path)], as_json=as_json)


@click.command()
@_paths_argument
@click.option("--timeout", metavar="TIME", default="60s", show_default=True, help="Stop measuring after this long.")
@json_option
def du(paths: tuple[str, ...], timeout: str, as_json: bool) -> int:
    """Show what fills a folder on a cluster, largest first.

    It exits with 3 if the time ran out before every folder was measured.

    \b
    Example:
      qdeck du hpc:projects
    """
    session, seconds = open_session(), parse_duration(timeout)
    found = [each for path in paths for each in remote_files.ls(session, path, seconds)]
    _print_files(found, as_json=as_json)
    is_partial = any(each.kind == "folder" and each.size is None for each in found)
    if found and not as_json:
        say(f"{'At least ' if is_partial else ''}{format_size(sum(each.size or 0 for each in found))} in all")
    return 3 if is_partial else 0


def _print_files(found: Sequence[FileFields], *, as_json: bool) -> None:
    if as_json:
        print_json(found)
        return
    is_one_folder = len({os.path.dirname(each.path) for each in found}) == 1
    rows = (
        (
            cells.size(each.size),
            cells.local_time(epoch(each.modified_at)),
            (each.name if is_one_folder else each.path) + {"folder": "/", "link": "@"}.get(each.kind, ""),
        )
        for each in found
    )
    print_table(("SIZE", "MODIFIED", "NAME"), rows, empty="The folder is empty.")


@click.command()
@_paths_argument
def cat(paths: tuple[str, ...]) -> None:
    """Print files from a cluster.

    A pipe or a file gets the exact bytes. A terminal shows control characters as text.

    \b
    Example:
      qdeck cat last/result.json
    """
    session = open_session()
    chunks = (chunk for path in paths for chunk in remote_files.cat(session, path))
    if sys.stdout.isatty():
        sys.stdout.writelines(map(printable_lines, codecs.iterdecode(chunks, "utf-8", "replace")))
    else:
        sys.stdout.buffer.writelines(chunks)


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar=f"{_PATH}... [DESTINATION]")
@click.option("--overwrite", is_flag=True, help="Replace files here, even if they are the only copy.")
@_recursive_option
@json_option
def get(paths: tuple[str, ...], overwrite: bool, as_json: bool) -> None:
    """Copy files and folders from a cluster.

    It prints the paths of the copies. It won't replace a file here that differs, unless qdeck copied that file. It
    names such files, and exits with 1.

    \b
    Examples:
      qdeck get hpc:projects/results.csv
      qdeck get 'last/out/*.png' figures/
    """
    *sources, to = paths if len(paths) > 1 else (*paths, ".")
    with ProgressBar() as progress:
        answers = list(remote_files.get(open_session(), sources, to, overwrite=overwrite, progress=progress))
    _print_paths([str(path) for each in answers for path in each.paths], as_json=as_json)
    remote_files.raise_if_incomplete(answers)


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.argument("to", metavar=_PATH)
@click.option("--overwrite", is_flag=True, help="Replace files on the cluster, even if they are the only copy.")
@_recursive_option
@json_option
def put(sources: tuple[str, ...], to: str, overwrite: bool, as_json: bool) -> None:
    """Copy files and folders to a cluster.

    It sends only what differs, and prints the paths of the copies. It won't replace a file that has changed on the
    cluster, or that a live job uses.

    \b
    Example:
      qdeck put genomes/ hpc:data/
    """
    with ProgressBar() as progress:
        paths = remote_files.put(open_session(), sources, to, overwrite=overwrite, progress=progress)
    _print_paths(paths, as_json=as_json)


@click.command()
@_paths_argument
@yes_option
@_recursive_option
@json_option
def rm(paths: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Remove files and folders from a cluster, after asking.

    \b
    Example:
      qdeck rm hpc:data/old
    """
    _print_paths(remote_files.rm(open_session(yes=yes), paths), as_json=as_json)


def _print_paths(paths: Sequence[str], *, as_json: bool) -> None:
    if as_json:
        print_json({"path": path} for path in paths)
    else:
        for path in paths:
            say(printable(path))


@click.command()
@cluster_option
@click.option("--older", metavar="TIME", help="Remove only what has not been used for this long, like 30d.")
@click.option("--unfetched", is_flag=True, help="Also remove the folders of jobs that you never fetched.")
@click.option("--dry-run", is_flag=True, help="List the folders, and remove nothing.")
@yes_option
@json_option
def clean(cluster: str | None, older: str | None, unfetched: bool, dry_run: bool, yes: bool, as_json: bool) -> int:
    """Remove the folders that qdeck made on a cluster.

    It lists qdeck's job folders, snapshots and environments, and asks before it removes them. It never touches what a
    live job uses, or a folder that you gave as a workdir.

    \b
    Examples:
      qdeck clean --dry-run
      qdeck clean -c hpc --older 30d
    """
    session = open_session(yes=yes)
    cleaning = Cleaning(cluster, None if older is None else parse_duration(older), unfetched)
    with ProgressBar() as progress:
        found, failures = cleaning.find(session, progress)
    if not as_json:
        rows = (
            (each.kind, each.of, cells.size(each.size), f"{each.cluster}:{os.path.basename(each.path)}", each.kept)
            for each in found
        )
        print_table(("KIND", "OF", "SIZE", "FOLDER", "KEPT BECAUSE"), rows, empty="There is nothing to clean.")
        sys.stdout.flush()
    if count := sum("never fetched" in (each.kept or "") for each in found):
        warn(f"Results that were never fetched keep {plural(count, 'folder')}; fetch them, or give --unfetched.")
    if not dry_run:
        with ProgressBar() as progress:
            found, more_failures = cleaning.remove(session, found, progress)
        failures += more_failures
        if removed := sum(each.removed for each in found):
            warn(f"Removed {plural(removed, 'folder')}.")
    if as_json:
        print_json(found)
    for failure in failures:
        warn(failure)
    return 1 if failures else 0
