"""What every job on a cluster asks for unless it says otherwise, and what the site demands of one."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from qdeck.session import Session
from qdeck_daemon.rpc.messages import CheckDefaultJob, SetDefaults
from qdeck_store.answers import Check
from qdeck_store.config.editing import written_defaults
from qdeck_store.errors import QdeckError, UsageError
from qdeck_store.forms import parse_values
from qdeck_store.jobfile.building import SHELL_FIELDS, read_keys


def defaults(session: Session, cluster: str) -> dict[str, Any]:
    """As they are written in the config."""
    return written_defaults(session.paths.config, session.cluster(cluster).name)


def set_defaults(session: Session, cluster: str, keys: Mapping[str, Any]) -> str:
    """The keys that `unset` names are taken out, and all others stay. Gives a sentence on what was done."""
    name = session.cluster(cluster).name
    values = {key: value for key, value in keys.items() if key != "unset" and value is not None}
    parse_values(SHELL_FIELDS, values)
    unset = read_keys({"unset": keys.get("unset")}).get("unset", ())
    if "all" in unset:
        raise UsageError("unset: name each default that is to go.")
    session.client.call(SetDefaults(name, dict.fromkeys(unset) | values))
    return f"Saved the defaults of {name} in {session.paths.config}."


def unmet_demand(session: Session, cluster: str) -> Check | None:
    """Why the scheduler would refuse a job that asks for nothing, where defaults would help. Nothing is submitted."""
    with suppress(QdeckError):
        return next((check for check in session.client.call(CheckDefaultJob(cluster)) if check.defaults), None)
    return None
