"""`qdeck forward`."""

import click

from qdeck import forwarding
from qdeck.refs import find_job
from qdeck_tui.commands.names import REF
from qdeck_tui.commands.options import json_option
from qdeck_tui.commands.output import print_json, print_table, say, warn
from qdeck_tui.commands.session import open_session


@click.command()
@click.argument("ref", required=False, type=REF)
@click.argument("ports", required=False, metavar="[[LOCAL:]PORT]")
@click.option(
    "--stop",
    is_flag=True,
    help="Stop the forward. Without a port, stop all of the job's forwards. Without a REF, stop every forward.",
)
@json_option
def forward(ref: str | None, ports: str | None, stop: bool, as_json: bool) -> None:
    """Make a job's port reachable on this machine.

    It prints the address and returns. The daemon keeps the forward until the job ends, and restores it after a lost
    connection. Without a port, this command lists the forwards.

    \b
    Examples:
      qdeck forward hpc:77 6006
      qdeck forward hpc:77 8000:6006
      qdeck forward hpc:77 --stop
    """
    port, local_port = forwarding.read_ports(ports) if ports is not None else (None, None)
    session = open_session()
    job = find_job(session, ref) if ref else None
    if stop:
        rows = forwarding.stop(session, job, port, local_port)
    elif job and port is not None:
        rows = [forwarding.start(session, job, port, local_port)]
    else:
        rows = forwarding.listed(session, job)
    if as_json:
        print_json(rows)
    elif stop:
        for row in rows:
            warn(f"Stopped {row.url}, which led to port {row.port} of {row.ref}.")
    elif port is not None:
        say(rows[0].url)
    else:
        cells = ((row.ref, row.kind, row.port, row.url, row.state, row.problem) for row in rows)
        print_table(("JOB", "KIND", "PORT", "ADDRESS", "STATE", "PROBLEM"), cells, empty="Nothing is forwarded.")
