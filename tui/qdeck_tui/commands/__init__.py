"""The `qdeck` command. Each subcommand's module is imported only when it runs."""

import gc
import io
import os
import sqlite3
import sys
from importlib import import_module

import click

from qdeck_store.errors import QdeckError, StoreError, UsageError, suggestion
from qdeck_tui.commands.output import warn

# Each section of the help, with its commands and the modules that hold them.
_SECTIONS = {
    "Look": {
        "jobs": "jobs",
        "show": "show",
        "logs": "logs",
        "why": "show",
        "usage": "show",
        "history": "history",
        "slots": "capacity",
        "pools": "capacity",
        "scratch": "capacity",
        "leftovers": "leftovers",
        "alerts": "alerts",
        "status": "clusters",
        "refresh": "clusters",
    },
    "Run": {"submit": "submit", "where": "submit", "wait": "wait", "fetch": "logs", "shell": "shell"},
    "Change": {
        **dict.fromkeys(("kill", "hold", "release", "clear", "restart", "resize"), "control"),
        **dict.fromkeys(("move", "priority", "nodes"), "operations"),
    },
    "Set up": {
        "clusters": "clusters",
        "login": "login",
        "logout": "login",
        "doctor": "login",
        "daemon": "daemon",
        "completion": "completion",
        "matlab-plugin": "matlab",
    },
}
_MODULES = {name: module for section in _SECTIONS.values() for name, module in section.items()}
_INTERRUPTED, _PIPE_CLOSED = 130, 141


class _PipeClosed(Exception):
    pass


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES and ctx.resilient_parsing:
            return None
        if cmd_name not in _MODULES:
            raise click.UsageError(f"There is no command {cmd_name!r}{suggestion(cmd_name, _MODULES)}", ctx)
        command: click.Command = getattr(import_module(f"{__name__}.{_MODULES[cmd_name]}"), cmd_name.replace("-", "_"))
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # click would turn it into status 1, which means "failed".
            raise _PipeClosed from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            with formatter.section(title):
                formatter.write_dl([(name, each.get_short_help_str(70)) for name, each in commands.items() if each])


@click.group(
    cls=_Commands,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="A REF is CLUSTER:ID, or a bare id where only one cluster has it. "
    "Exit status: 0 done, 1 failed, 2 bad usage or config, 3 outcome not yet known.",
)
@click.version_option(package_name="qdeck", prog_name="qdeck")
@click.pass_context
def qdeck(context: click.Context) -> None:
    """One dashboard for all your compute clusters. With no command, opens it."""
    if context.invoked_subcommand is not None:
        return
    from qdeck_store.paths import Paths
    from qdeck_tui.commands.session import usable_config

    paths = Paths.current()
    config = usable_config(paths)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError("The dashboard needs a terminal; in a pipe or script, use `qdeck jobs`.")
    # Nothing made while importing is garbage; the dashboard collects again after its first frame.
    gc.disable()
    from qdeck_tui.dashboard.app import run_dashboard

    context.exit(run_dashboard(paths, config))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The locale may lack a letter in a job's name.
        sys.stdout.reconfigure(errors="replace")
    try:
        status = qdeck.main(prog_name="qdeck", standalone_mode=False)
        sys.stdout.flush()
    except click.UsageError as error:
        hint = f" See `{error.ctx.command_path} --help`." if error.ctx else ""
        if isinstance(error, click.exceptions.NoArgsIsHelpError):
            error.show()
        else:
            warn(f"{error.format_message()}{hint}")
        status = UsageError.exit_status
    except QdeckError as error:
        warn(str(error))
        status = error.exit_status
    except sqlite3.Error as error:
        warn(f"Can't read the store: {error}. `qdeck doctor` checks it.")
        status = StoreError.exit_status
    except (click.Abort, KeyboardInterrupt):
        status = _INTERRUPTED
    except (BrokenPipeError, _PipeClosed):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = _PIPE_CLOSED
    except OSError as error:
        # Such as a full disk behind stdout, where flushing it at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        warn(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
        status = QdeckError.exit_status
    sys.exit(status if isinstance(status, int) else 0)
