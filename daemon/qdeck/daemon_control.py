"""Starting, stopping and installing the daemon."""

from msgspec import Struct, to_builtins

from qdeck.session import KEEPS_LAST_CONFIG, Session
from qdeck_store.errors import UsageError
from qdeck_store.text.times import iso
from qdeck_store.text.units import plural


class DaemonFields(Struct, frozen=True, kw_only=True):
    running: bool
    """Whether the daemon is running."""
    pid: int | None = None
    """Its process id."""
    version: str | None = None
    """Its version of qdeck."""
    build: dict[str, str | float] | None = None
    """The installation that it runs from."""
    protocol: int | None = None
    """The version of the protocol that it speaks."""
    started_at: str | None = None
    """When it started."""
    clusters: list[str] | None = None
    """The clusters that it watches."""
    shells: int | None = None
    """How many shells are open."""
    actions: int | None = None
    """How many actions are under way."""
    connected_jobs: int | None = None
    """How many jobs it has a connection to."""
    logins: list[str] | None = None
    """The clusters to which you would have to log in again if it stopped."""
    first_daemon_host: str | None = None
    """The login node of another daemon that shares this home and sends the alerts."""
    config_error: str | None = None
    """Why the config file can't be used."""
    config: str
    """The path of the config file."""
    store: str
    """The path of the store."""
    socket: str
    """The path of the socket."""
    log: str
    """The path of the log."""


def daemon_status(session: Session) -> DaemonFields:
    paths, status = session.paths, session.client.status()
    facts = to_builtins(status) | {"started_at": iso(status.started_at)} if status else {}
    return DaemonFields(
        running=status is not None,
        config=str(paths.config),
        store=str(paths.store),
        socket=str(paths.socket),
        log=str(paths.log),
        **facts,
    )


def start_daemon(session: Session) -> int:
    """Gives its pid."""
    status = session.start_daemon()
    if status.config_error:
        raise UsageError(f"{status.config_error} {KEEPS_LAST_CONFIG}")
    return status.pid


def stop_daemon(session: Session) -> bool:
    """Says whether it was running."""
    status = session.client.status()
    losses = []
    if status and status.shells:
        losses.append(plural(status.shells, "open shell"))
    if status and status.connected_jobs:
        losses.append(f"the connections of {plural(status.connected_jobs, 'job')}")
    if losses:
        session.confirm(f"Stopping the daemon closes {' and '.join(losses)}. Stop it?")
    session.client.stop()
    return status is not None


def install_daemon(session: Session) -> str:
    """Have it start at login. Gives sentences on how to switch that on."""
    from qdeck.service_files import service_file

    service = service_file(session.paths)
    try:
        service.path.parent.mkdir(parents=True, exist_ok=True)
        service.path.write_text(service.text)
    except OSError as error:
        raise UsageError(f"Can't write {service.path}: {error.strerror}.") from None
    return f"Wrote {service.path}. To start it now and at each login:\n  qdeck daemon stop\n  {service.enable}"
