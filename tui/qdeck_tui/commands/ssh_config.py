"""`qdeck ssh-config`, `qdeck code`, and the command that ssh starts."""

import click

from qdeck import ssh_access
from qdeck.refs import find_job
from qdeck.session import Session
from qdeck_tui.commands.options import ref_argument, yes_option
from qdeck_tui.commands.output import print_exactly, warn
from qdeck_tui.commands.session import open_session


@click.command()
@click.option("--install", is_flag=True, help="Have ~/.ssh/config include it, after asking.")
@yes_option
def ssh_config(install: bool, yes: bool) -> None:
    """Let ssh, scp and rsync reach your jobs.

    It prints a block for ~/.ssh/config. With that block, `ssh 77.hpc.qdeck` opens a shell inside the job hpc:77. The
    host hpc.qdeck is the login node, as in `rsync -a data hpc.qdeck:`. Neither asks you to log in again.

    \b
    Example:
      qdeck ssh-config --install
    """
    session = open_session(yes=yes)
    if not install:
        print_exactly(ssh_access.config_block(session))
    elif ssh_access.install(session):
        warn("Installed. Now `ssh CLUSTER.qdeck` reaches a login node, and `ssh ID.CLUSTER.qdeck` a job.")
    else:
        warn("It is installed already, and up to date.")


@click.command()
@click.argument("host")
def ssh_proxy(host: str) -> int:
    """Be an SSH server for HOST. The block of `qdeck ssh-config` starts it."""
    # It can ask nothing, as its input is ssh's.
    return ssh_access.serve(Session(note=warn), host)


@click.command()
@ref_argument
@yes_option
def code(ref: str, yes: bool) -> None:
    """Open VS Code inside a job.

    Give a cluster's name in place of REF to open it on the login node.

    \b
    Examples:
      qdeck code hpc:77
      qdeck code hpc
    """
    session = open_session(yes=yes)
    job = None if ref in session.clusters() else find_job(session, ref)
    warn(f"VS Code is connecting to {ssh_access.open_in_code(session, job, job.cluster if job else ref)}.")
