"""Commands for the operations that a cluster declares: on pools, on nodes, and `move` and `priority` on jobs."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from qdeck.freshness import polled
from qdeck.refs import find_job
from qdeck_store.config.paths import Paths
from qdeck_store.db.reader import Reader
from qdeck_store.errors import QdeckError, UsageError
from qdeck_store.profile import Operation, TargetKind
from qdeck_tui.commands.field_options import field_options, typed
from qdeck_tui.commands.options import ref_argument, yes_option
from qdeck_tui.commands.output import say
from qdeck_tui.commands.session import open_session


class _Operations(click.Group):
    """Subcommands and their options come from the profile of the cluster named in the arguments."""

    target: TargetKind
    always_listed: dict[str, str]

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.always_listed | self._declared())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.always_listed and cmd_name not in self._declared():
            with suppress(QdeckError):
                polled(open_session())
        declared = self._declared()
        if (title := self.always_listed.get(cmd_name) or getattr(declared.get(cmd_name), "title", None)) is None:
            return None

        @click.command(
            cmd_name, short_help=title, add_help_option=False, context_settings={"ignore_unknown_options": True}
        )
        @click.argument("words", nargs=-1, type=click.UNPROCESSED)
        def dispatch(words: tuple[str, ...]) -> None:
            wants_help = not {"-h", "--help"}.isdisjoint(words)
            blank = Operation(cmd_name, self.target, title) if wants_help else None
            operation = self._find(cmd_name, words, declared, blank)
            command = operation_command(operation, is_declared=operation is not blank)
            with command.make_context(cmd_name, list(words), parent=ctx) as inner:
                command.invoke(inner)

        return dispatch

    def _declared(self) -> dict[str, Any]:
        with suppress(QdeckError):
            operations = (each for cluster in Reader(Paths.current()).clusters() for each in cluster.profile.operations)
            return {each.name: each for each in operations if each.target is self.target}
        return {}

    def _find(self, name: str, words: tuple[str, ...], declared: dict[str, Any], blank: Operation | None) -> Operation:
        session = open_session()
        known = session.clusters()
        named = [word.partition(":")[0] for word in words if ":" in word and not word.startswith("-")]
        if not named:
            if blank:
                return declared.get(name) or blank
            raise UsageError(f"Name the {self.target} as CLUSTER:{self.target.upper()}.")
        chosen = next((each for each in named if each in known), named[0])
        from qdeck.operating import find_operation

        return find_operation(session, chosen, self.target, name)


class PoolOperations(_Operations):
    target = TargetKind.POOL
    always_listed = {"create": "Create a pool.", "resize": "Resize a pool.", "delete": "Delete a pool."}


class _NodeOperations(_Operations):
    target = TargetKind.NODE
    always_listed = {"reboot": "Reboot a node.", "remove": "Remove a node from its pool."}


def operation_command(operation: Operation, *, is_declared: bool = True) -> click.Command:
    subject = "work" if operation.target is TargetKind.POOL else "NODE"
    example = f"qdeck {operation.target}s {operation.name} cloud:{subject} {operation.example}".strip()
    more = "" if is_declared else "Its other flags are listed here once you have added a cloud cluster."
    paragraphs = (operation.help or operation.title, more, f"\b\nExample:\n  {example}")

    @click.command(operation.name, help="\n\n".join(filter(None, paragraphs)))
    @click.argument("ref", metavar=f"CLUSTER:{operation.target.upper()}")
    @click.option(
        "-f", "--file", "settings_file", type=click.Path(path_type=Path), help="A TOML file of these settings."
    )
    @field_options(operation.fields)
    @yes_option
    def run(ref: str, settings_file: Path | None, yes: bool, **flags: Any) -> None:
        from qdeck import operating

        cluster, subject = operating.split_name(ref, operation.target)
        call = operating.checked_call(cluster, operation, subject, typed(flags), settings_file)
        say(operating.operate(open_session(yes=yes), operation, call))

    return run


@click.group(cls=_NodeOperations)
def nodes() -> None:
    """Reboot or remove a node of a cloud pool.

    \b
    Example:
      qdeck nodes reboot cloud:NODE
    """


@click.command()
@ref_argument
@click.option("--queue", required=True, help="The queue to move it to.")
@yes_option
def move(ref: str, queue: str, yes: bool) -> None:
    """Move a waiting job to another queue.

    This works where the scheduler has queues.

    \b
    Example:
      qdeck move hpc:77 --queue short
    """
    _on_job(ref, "move", yes=yes, queue=queue)


@click.command(context_settings={"ignore_unknown_options": True})
@ref_argument
@click.argument("value", required=False, metavar="PRIORITY")
@click.option("--priority", "flag", metavar="N", help="Another way to give the priority.")
def priority(ref: str, value: str | None, flag: str | None) -> None:
    """Change a job's priority.

    Each scheduler has its own scale, which its page in the manual gives. Some let you only lower a priority, with a
    negative number.

    \b
    Example:
      qdeck priority hpc:77 -100
    """
    _on_job(ref, "priority", priority=value or flag)


def _on_job(ref: str, name: str, *, yes: bool = False, **values: Any) -> None:
    from qdeck.operating import operate_on_job

    session = open_session(yes=yes)
    say(operate_on_job(session, find_job(session, ref), name, values))
