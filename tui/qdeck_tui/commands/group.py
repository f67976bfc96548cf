"""The subcommands. Each one's module is imported only when it runs."""

from importlib import import_module

import click

from qdeck_store.errors import UsageError, suggestion
from qdeck_tui.commands import open_dashboard

# Each section of the help, with its commands and the modules that hold them.
SECTIONS = {
    "Run jobs": {"run": "run", "submit": "submit", "wait": "wait", "where": "submit"},
    "Look at jobs": {
        "jobs": "jobs",
        "show": "show",
        "logs": "logs",
        "why": "show",
        "top": "top",
        "usage": "usage",
        "results": "results",
        "script": "show",
        "diff": "run",
        "history": "history",
        "alerts": "alerts",
        "status": "status",
    },
    "Change jobs": {
        **dict.fromkeys(("kill", "hold", "release", "clear", "restart", "resize"), "control"),
        **dict.fromkeys(("move", "priority"), "operations"),
        "delete": "control",
    },
    "Work with files": {
        "fetch": "fetch",
        **dict.fromkeys(("ls", "cat", "get", "put", "du", "rm", "clean"), "files"),
        "leftovers": "leftovers",
    },
    "Work on a node": {
        **dict.fromkeys(("shell", "attach", "exec", "ssh"), "shell"),
        "notebook": "notebook",
        "forward": "forward",
        **dict.fromkeys(("code", "ssh-config"), "ssh_config"),
    },
    "Look after clusters": {
        **dict.fromkeys(("slots", "pools"), "capacity"),
        "nodes": "operations",
        "scratch": "capacity",
        "limits": "limits",
        "refresh": "clusters",
    },
    "Set up": {
        "clusters": "clusters",
        "login": "login",
        "logout": "login",
        "doctor": "login",
        "daemon": "daemon",
        "completion": "completion",
    },
    "Connect other tools": {"matlab-plugin": "matlab", "snakemake-profile": "snakemake"},
}
EXIT_STATUSES = {
    0: "It was done.",
    1: "It failed, or was refused.",
    2: "The command or the config is wrong, or there is no such job or cluster.",
    3: "It was sent, but the outcome is not known yet.",
}
# Short names are padded to this, so that the sections' summaries line up.
_NAME_WIDTH = 10
_MODULES = {name: module for section in SECTIONS.values() for name, module in section.items()}
# Other programs start these, so the help leaves them out.
_HIDDEN = {"ssh-proxy": "ssh_config", "snakemake-job": "snakemake"}


class _PipeClosed(Exception):
    pass


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = _MODULES.get(cmd_name) or _HIDDEN.get(cmd_name)
        if module is None and ctx.resilient_parsing:
            return None
        if module is None:
            raise click.UsageError(f"There is no command {cmd_name!r}{suggestion(cmd_name, _MODULES)}", ctx)
        command: click.Command = getattr(import_module(f"{__package__}.{module}"), cmd_name.replace("-", "_"))
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # click would turn it into status 1, which means "failed".
            raise _PipeClosed from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(_NAME_WIDTH), each.get_short_help_str(70)) for name, each in commands.items() if each]
                )
        with formatter.section("Exit status"):
            formatter.write_dl([(str(status), meaning) for status, meaning in EXIT_STATUSES.items()])


@click.group(
    cls=_Commands,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="`qdeck COMMAND --help` gives a command's flags and examples. A REF names a job, as in hpc:77. "
    "`last` is your newest job, and a live job's name works too.",
)
@click.version_option(package_name="qdeck", prog_name="qdeck")
@click.pass_context
def qdeck(context: click.Context) -> None:
    """One dashboard for all your compute clusters. Run `qdeck` alone to open it.

    \b
    Examples:
      qdeck clusters add hpc --host me@login.hpc.example.org
      qdeck run -c hpc --time 1h -- python train.py
      qdeck why last
    """
    if context.invoked_subcommand is None:
        context.exit(open_dashboard())


def run_command() -> int:
    try:
        status = qdeck.main(prog_name="qdeck", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return UsageError.exit_status
    except click.UsageError as error:
        hint = f" See `{error.ctx.command_path} --help`." if error.ctx else ""
        raise UsageError(f"{error.format_message()}{hint}") from None
    except click.Abort:
        raise KeyboardInterrupt from None
    except _PipeClosed:
        raise BrokenPipeError from None
    return status if isinstance(status, int) else 0
