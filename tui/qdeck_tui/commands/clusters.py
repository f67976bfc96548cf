"""`qdeck clusters` and `refresh`."""

from typing import Any

import click

from qdeck import freshness
from qdeck.fields import cluster_fields
from qdeck.session import Session
from qdeck_store.config.loading import CLUSTER_FIELDS
from qdeck_store.forms import Field, Kind
from qdeck_store.jobfile.building import SHELL_FIELDS
from qdeck_tui.commands import cells
from qdeck_tui.commands.field_options import field_options, typed
from qdeck_tui.commands.names import CLUSTER
from qdeck_tui.commands.options import cluster_option, json_option, yes_option
from qdeck_tui.commands.output import ask, print_json, print_table, say, warn
from qdeck_tui.commands.session import open_session

_ADD_FIELDS = (
    *CLUSTER_FIELDS,
    Field("url", Kind.LIST, help="The service's address, for schedulers that have one."),
    Field("set", Kind.TABLE, help="Any other config key."),
)
_DEFAULTS_FIELDS = (
    *(each for each in SHELL_FIELDS if each.name != "unset"),
    Field("unset", Kind.LIST, help="A default to take out."),
)


@click.group(invoke_without_command=True)
@cluster_option
@json_option
@click.pass_context
def clusters(context: click.Context, cluster: str | None, as_json: bool) -> None:
    """List, add, rename or remove clusters.

    The list shows each cluster's health, the age of its data, and how many scheduler commands qdeck runs there in a
    minute.

    \b
    Examples:
      qdeck clusters
      qdeck clusters add hpc --host me@login.hpc.example.org
    """
    if context.invoked_subcommand:
        return
    found = [cluster_fields(each) for each in freshness.polled(open_session(), cluster).values()]
    if as_json:
        print_json(found)
        return
    table = (
        (
            f"{each.name} (read-only)" if each.read_only else each.name,
            each.scheduler,
            each.host,
            each.health,
            cells.age(each.polled_at),
            each.poll_rate,
            each.error,
        )
        for each in found
    )
    headings = ("CLUSTER", "SCHEDULER", "HOST", "HEALTH", "POLLED", "CALLS/MIN", "ERROR")
    print_table(headings, table, empty="No cluster is configured; add one with `qdeck clusters add`.")


@clusters.command()
@click.argument("name")
@field_options(_ADD_FIELDS)
def add(name: str, **flags: Any) -> None:
    """Add a cluster to the config file.

    If you leave out --scheduler, qdeck logs in to the host and finds out which scheduler answers there.

    \b
    Examples:
      qdeck clusters add hpc --host me@login.hpc.example.org
      qdeck clusters add brain --host brain --setup 'module load sge'
    """
    from qdeck import cluster_setup

    given = typed(flags)
    table = Field("set", Kind.TABLE).parse(given.pop("set", ())) | given
    if isinstance(table.get("url"), tuple) and len(table["url"]) == 1:
        table["url"] = table["url"][0]
    session = open_session()
    say(cluster_setup.add_cluster(session, name, table, ask))
    cluster_setup.await_first_poll(session, name)
    _tell_of_demands(session, name)


def _tell_of_demands(session: Session, name: str) -> None:
    from qdeck.cluster_defaults import unmet_demand

    if demand := unmet_demand(session, name):
        warn(f"{name} would refuse a job that asks for nothing. {demand.remedy}")


@clusters.command()
@click.argument("name", type=CLUSTER)
@field_options(_DEFAULTS_FIELDS)
def defaults(name: str, **flags: Any) -> None:
    """Set what every job on a cluster asks for, such as an account.

    A job's own flags, file and directives override these. With no flags, it prints the present defaults.

    \b
    Examples:
      qdeck clusters defaults hpc --account physics --time 1h
      qdeck clusters defaults hpc --unset time
    """
    import tomlkit

    from qdeck import cluster_defaults

    session = open_session()
    if given := typed(flags):
        say(cluster_defaults.set_defaults(session, name, given))
        _tell_of_demands(session, name)
    elif saved := cluster_defaults.defaults(session, name):
        say(tomlkit.dumps(saved).rstrip())
    else:
        warn(f"{name} has no defaults.")


@clusters.command()
@click.argument("old", type=CLUSTER)
@click.argument("new")
def rename(old: str, new: str) -> None:
    """Give a cluster another name.

    Its jobs, history and connection stay. Its REFs then start with the new name.

    \b
    Example:
      qdeck clusters rename brain neuro
    """
    from qdeck.cluster_setup import rename_cluster

    say(rename_cluster(open_session(), old, new))


@clusters.command()
@click.argument("name", type=CLUSTER)
@yes_option
def remove(name: str, yes: bool) -> None:
    """Remove a cluster from the config file.

    Its jobs keep running, and its history stays. qdeck asks first if the cluster has live jobs, or nodes that are being
    billed.

    \b
    Example:
      qdeck clusters remove neuro
    """
    from qdeck.cluster_setup import remove_cluster

    say(remove_cluster(open_session(yes=yes), name))


@click.command()
@click.argument("name", required=False, metavar="[CLUSTER]", type=CLUSTER)
@cluster_option
@json_option
@click.pass_context
def refresh(context: click.Context, name: str | None, cluster: str | None, as_json: bool) -> None:
    """Ask the clusters for jobs, nodes and disks now.

    It waits for the answers. It exits with 1 if a cluster gave none.

    \b
    Example:
      qdeck refresh hpc
    """
    session = open_session()
    name = name or cluster
    errors = freshness.refresh(session, session.cluster(name).name if name else None)
    polled = [each for each in session.reader.clusters() if each.name in errors]
    if as_json:
        print_json(map(cluster_fields, polled))
    for each in polled:
        if error := errors[each.name] or each.error:
            warn(f"{each.name}: {error}")
    context.exit(1 if any(errors.values()) else 0)
