"""Adding, renaming and removing clusters, and logging in to them."""

import os
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from qdeck.billing import running_costs
from qdeck.freshness import refresh
from qdeck.session import Session
from qdeck_daemon.rpc import messages
from qdeck_daemon.rpc.client import OnPrompt
from qdeck_store.config.loading import load_config, parse_cluster
from qdeck_store.config.schedulers import FALLBACK
from qdeck_store.db.reader import NoStore, Reader
from qdeck_store.errors import QdeckError, UsageError
from qdeck_store.forms import Field
from qdeck_store.profile import TargetKind
from qdeck_store.text.units import plural

_LOGIN_VARIABLES = ("SSH_AUTH_SOCK", "KRB5CCNAME", "DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "WAYLAND_DISPLAY")


def detect_schedulers(session: Session, table: Mapping[str, Any], ask: OnPrompt | None) -> list[str]:
    """Those that answer at a config table's `host`, `ssh_config` and `setup`. Raises if none does."""
    where = {key: value for key, value in _as_written(table).items() if key in ("host", "ssh_config", "setup")}
    if found := session.client.call(messages.Detect(where, _login_environ()), ask=ask):
        return found
    raise QdeckError(
        f"No scheduler answers on {_place(table)}. If its commands need a module, give a setup line that loads it."
        " You can also name the scheduler yourself."
    )


def scheduler_fields(session: Session, scheduler: str) -> list[Field]:
    """A scheduler's own config keys."""
    return session.client.call(messages.ConfigFields(scheduler))


def add_cluster(session: Session, name: str, table: Mapping[str, Any], ask: OnPrompt | None = None) -> str:
    """Without a `scheduler`, logs in and finds out which one answers. Gives a sentence on what was done."""
    path, table = session.paths.config, _as_written(table)
    if name in load_config(path).clusters:
        raise UsageError(f"A cluster named {name!r} is already in {path}.")
    parse_cluster(name, {"scheduler": FALLBACK} | table, path.parent)
    if "scheduler" not in table:
        found = detect_schedulers(session, table, ask)
        if len(found) > 1:
            raise UsageError(
                f"{', '.join(found[:-1])} and {found[-1]} answer on {_place(table)}; choose with --scheduler."
            )
        table = {"scheduler": found[0]} | table
    session.client.call(messages.AddCluster(name, table))
    return f"Added {name} ({table['scheduler']}) to {path}."


def await_first_poll(session: Session, name: str) -> None:
    if error := refresh(session, name, only="unpolled")[name]:
        session.note(f"It can't be polled yet: {error}")


def _place(table: Mapping[str, Any]) -> str:
    return str(table.get("host", "this machine"))


def _as_written(table: Mapping[str, Any]) -> dict[str, Any]:
    """In the config, a relative path would start from the config's folder."""
    written = dict(table)
    if (path := written.get("ssh_config")) and not str(path).startswith("~"):
        written["ssh_config"] = str(Path(path).absolute())
    return written


def rename_cluster(session: Session, old: str, new: str) -> str:
    return session.client.call(messages.RenameCluster(old, new))


def remove_cluster(session: Session, name: str) -> str:
    costs = _running_costs(session, name)
    if live := _live_jobs(session, name):
        question = f"{name} has {plural(live, 'live job')}, which qdeck would stop watching. Remove it?"
        session.confirm("\n".join([*costs, question]))
    elif costs:
        session.confirm("\n".join([*costs, f"qdeck would stop watching the bill. Remove {name}?"]))
    if session.config.lists_clusters and not session.paths.daemon_is_running():
        # The daemon won't start on a config with a bad cluster, which may be the very one to remove.
        from qdeck_store.config import editing

        editing.remove_cluster(session.paths.config, name)
    else:
        session.client.call(messages.RemoveCluster(name))
    return f"Removed {name} from {session.paths.config}."


def _live_jobs(session: Session, cluster: str) -> int:
    try:
        with closing(Reader(session.paths)) as reader:
            return sum(1 for _ in reader.jobs(cluster))
    except NoStore:
        return 0


def _running_costs(session: Session, name: str) -> list[str]:
    """For a question. A cluster that can make pools is polled first, since they grow by themselves."""
    if not session.asks_first:
        return []
    with suppress(NoStore), closing(Reader(session.paths)) as reader:
        cluster = next((each for each in reader.clusters() if each.name == name), None)
        if cluster and cluster.profile.operation(TargetKind.POOL, "create") and session.paths.daemon_is_running():
            with suppress(QdeckError):
                refresh(session, name)
        return running_costs(reader.pools(name))
    return []


def login(session: Session, cluster: str | None, ask: OnPrompt | None) -> str:
    name = session.cluster(cluster).name
    options = session.config.clusters[name].options if name in session.config.clusters else {}
    variables = [str(value) for key, value in options.items() if key.endswith("_env")]
    return session.client.call(messages.Login(name, _login_environ(*variables)), ask=ask)


def logout(session: Session, cluster: str | None) -> str:
    name = session.cluster(cluster).name
    if costs := _running_costs(session, name):
        session.confirm("\n".join([*costs, f"qdeck could no longer watch the bill, or stop it. Log out of {name}?"]))
    return session.client.call(messages.Logout(name))


def _login_environ(*names: str) -> dict[str, str]:
    """The daemon's environment dates from its start, so a login hands it the caller's."""
    return {name: os.environ[name] for name in (*_LOGIN_VARIABLES, *names) if name in os.environ}
