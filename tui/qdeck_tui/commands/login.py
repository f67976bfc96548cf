"""`qdeck login`, `logout` and `doctor`."""

from collections.abc import Sequence
from textwrap import indent

import click

from qdeck import checking, cluster_setup
from qdeck_store.config.paths import Paths
from qdeck_store.db import damage_notices
from qdeck_tui.commands.names import CLUSTER
from qdeck_tui.commands.options import json_option, yes_option
from qdeck_tui.commands.output import ProgressBar, ask, print_json, say
from qdeck_tui.commands.session import open_session

cluster_argument = click.argument("cluster", required=False, type=CLUSTER)


@click.command()
@cluster_argument
def login(cluster: str | None) -> None:
    """Log in to a cluster that asks for a password or code.

    You answer once, and the daemon then keeps the connection open. For a cloud account, run it again to replace the
    stored keys.

    \b
    Example:
      qdeck login hpc
    """
    say(cluster_setup.login(open_session(), cluster, ask))


@click.command()
@cluster_argument
@yes_option
def logout(cluster: str | None, yes: bool) -> None:
    """Close a cluster's connection, or remove its stored keys.

    It asks first if the cluster has nodes that are being billed.

    \b
    Example:
      qdeck logout hpc
    """
    say(cluster_setup.logout(open_session(yes=yes), cluster))


@click.command()
@cluster_argument
@click.option("--run-jobs", is_flag=True, help="Also run an independent, an array and a communicating job.")
@json_option
@click.pass_context
def doctor(context: click.Context, cluster: str | None, run_jobs: bool, as_json: bool) -> None:
    """Check that qdeck can work with a cluster.

    It checks the store, the login, the scheduler's commands, accounting and scratch. Each failure comes with its
    remedy. It exits with 1 if any check failed.

    \b
    Examples:
      qdeck doctor
      qdeck doctor hpc --run-jobs
    """
    session = open_session()
    findings: list[checking.CheckFields] = []
    progress = ProgressBar()
    for checks in checking.doctor(session, cluster, run_jobs=run_jobs, progress=progress):
        progress.clear()
        findings += checks
        if not as_json:
            _print(checks, session.paths)
    if as_json:
        print_json(findings)
    context.exit(0 if all(check.ok for check in findings) else 1)


def _print(checks: Sequence[checking.CheckFields], paths: Paths) -> None:
    if cluster := checks[0].cluster:
        say(f"\n{cluster}")
    for check in checks:
        say(f"  {'ok  ' if check.ok else 'FAIL'}  {check.name}: {check.detail}")
        if check.remedy:
            say(indent(check.remedy, " " * 8))
    if not cluster:
        notices = damage_notices.unseen(paths)
        for notice in notices.values():
            say(f"        {notice}")
        damage_notices.mark_seen(notices)
