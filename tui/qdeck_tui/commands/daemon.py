"""`qdeck daemon`."""

import os

import click

from qdeck import daemon_control
from qdeck.session import Session
from qdeck_daemon.rpc.connection import daemon_argv
from qdeck_store.config.paths import Paths
from qdeck_tui.commands import cells
from qdeck_tui.commands.options import json_option, yes_option
from qdeck_tui.commands.output import ask_at_terminal, confirm, print_object, say


@click.group()
def daemon() -> None:
    """Start, stop or install the background daemon.

    You rarely need these, because any command that needs the daemon starts it.

    \b
    Example:
      qdeck daemon status
    """


@daemon.command()
def start() -> None:
    """Start the daemon in the background, unless it is running.

    \b
    Example:
      qdeck daemon start
    """
    pid = daemon_control.start_daemon(Session(ask_to_replace=ask_at_terminal))
    say(f"The daemon is running, pid {pid}.")


@daemon.command()
@yes_option
def stop(yes: bool) -> None:
    """Stop the daemon.

    Your jobs keep running, but open shells close.

    \b
    Example:
      qdeck daemon stop
    """
    was_running = daemon_control.stop_daemon(Session(confirm=None if yes else confirm))
    say("Stopped." if was_running else "The daemon is not running.")


@daemon.command()
@json_option
@click.pass_context
def status(context: click.Context, as_json: bool) -> None:
    """Say whether the daemon is running, and where its files are.

    It exits with 1 if the daemon is not running.

    \b
    Example:
      qdeck daemon status
    """
    found = daemon_control.daemon_status(Session())
    if as_json:
        print_object(found)
    else:
        _print_status(found)
    context.exit(0 if found.running else 1)


def _print_status(found: daemon_control.DaemonFields) -> None:
    if found.running:
        say(f"The daemon is running, pid {found.pid}, started {cells.age(found.started_at)}.")
    else:
        say("The daemon is not running.")
    if found.config_error:
        say(f"It keeps its last good config: {found.config_error}")
    if other := found.first_daemon_host:
        say(f"One on {other} came first and sends the alerts; this one stops when it is no longer used.")
    for label in ("config", "store", "socket", "log"):
        say(f"  {label:<7}{getattr(found, label)}")


@daemon.command()
def run() -> None:
    """Run the daemon in the foreground, and show its log.

    \b
    Example:
      qdeck daemon run
    """
    argv = daemon_argv(Paths.current())
    os.execv(argv[0], argv)


@daemon.command()
@click.option("--print", "only_print", is_flag=True, help="Print the file instead of writing it.")
def install(only_print: bool) -> None:
    """Have systemd or launchd start the daemon when you log in.

    \b
    Example:
      qdeck daemon install
    """
    from qdeck.service_files import service_file

    say(service_file(Paths.current()).text.rstrip("\n") if only_print else daemon_control.install_daemon(Session()))
