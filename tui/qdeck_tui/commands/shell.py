"""`qdeck shell`, `attach`, `exec` and `ssh`."""

from typing import Any

import click

from qdeck.refs import find_job, with_cluster
from qdeck.session import Session
from qdeck.shells import Place, in_job, on_login_host, open_shell
from qdeck_store.errors import UsageError
from qdeck_store.jobfile.building import SHELL_FIELDS, build_shell
from qdeck_store.records import Job
from qdeck_tui.commands.field_options import field_options, typed
from qdeck_tui.commands.names import CLUSTER, REF
from qdeck_tui.commands.options import cluster_option_for, ref_argument
from qdeck_tui.commands.session import open_session


@click.command()
@click.argument("ref", required=False, type=REF)
@cluster_option_for("Where to start a new interactive job.")
@field_options(SHELL_FIELDS)
@click.option("--node", help="Log in to this node of a cloud pool instead.")
@click.option("--keep", is_flag=True, help="Keep the new shell when the terminal closes; `qdeck attach` returns to it.")
def shell(ref: str | None, cluster: str | None, node: str | None, keep: bool, **flags: Any) -> int:
    """Open a shell in a new job, or in a running one.

    A new shell waits for its slots, and says why it waits. Ctrl-C withdraws the request. A request that no node could
    ever meet is refused. Keys that you type meanwhile are sent once the shell starts.

    The shell ends with your terminal, unless you give --keep. Piped input is run line by line, and the shell then
    exits. The command exits with the shell's status, which is never 0 if the shell was killed.

    \b
    Examples:
      qdeck shell -c hpc --gpus a100:1 --time 2h
      qdeck shell hpc:77
      echo nvidia-smi | qdeck shell -c hpc --gpus 1
    """
    values = typed(flags)
    if (ref or node) and (values or (ref and node)):
        raise UsageError("Give a REF, or --node, or the size of a new shell: only one of them.")
    if keep and (ref or node):
        raise UsageError("Only a new shell can be kept. `qdeck attach REF` returns to one.")
    session = open_session()
    if keep:
        from qdeck import kept_shells

        return _attach(session, kept_shells.submit(session, session.cluster(cluster).name, build_shell(values)))
    if ref:
        place = Place.in_job(find_job(session, with_cluster(ref, cluster)))
    elif node:
        place = Place.on_node(session.cluster(cluster).name, node)
    else:
        place = Place.new_job(session.cluster(cluster).name, values)
    return open_shell(session, place)


@click.command()
@click.argument("ref", required=False, type=REF)
def attach(ref: str | None) -> int:
    """Return to a shell that you started with --keep.

    The shell still has its scrollback. You can leave out REF if you have only one such shell. In any other running job,
    this opens a new shell.

    \b
    Examples:
      qdeck attach
      qdeck attach hpc:77
    """
    from qdeck import kept_shells

    session = open_session()
    return _attach(session, find_job(session, ref) if ref else kept_shells.only_one(session))


def _attach(session: Session, job: Job) -> int:
    from qdeck import kept_shells
    from qdeck.serving import until_running
    from qdeck_tui.commands.interrupting import despite_interrupts

    if job.state.is_waiting and kept_shells.is_kept(session, job):
        despite_interrupts(session, job, lambda: until_running(session, job), f"qdeck attach {job.ref}")
    return kept_shells.attach(session, job)


@click.command(context_settings={"allow_interspersed_args": False})
@ref_argument
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
def exec(ref: str, command: tuple[str, ...]) -> int:
    """Run a command inside a running job.

    The command has the job's GPUs, variables and folder. Its input, output and exit status are passed through. Several
    words reach the program exactly as they are, and a single word is a line for your shell.

    \b
    Examples:
      qdeck exec hpc:77 -- nvidia-smi
      qdeck exec last -- 'ls -l *.ckpt'
    """
    session = open_session()
    return in_job(session, find_job(session, ref), command[1:] if command[:1] == ("--",) else command)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("cluster", required=False, type=CLUSTER)
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
def ssh(cluster: str | None, command: tuple[str, ...]) -> int:
    """Open a shell or run a command on a login node.

    It uses the daemon's connection, so you don't log in again. Several words reach the program exactly as they are, and
    a single word is a line for your shell.

    \b
    Examples:
      qdeck ssh hpc
      qdeck ssh hpc -- 'module avail 2>&1 | grep -i cuda'
    """
    session = open_session()
    return on_login_host(session, session.cluster(cluster).name, command[1:] if command[:1] == ("--",) else command)
