"""Having old data polled before it is shown, and saying how old it is when that can't be done."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

from qdeck.session import Session
from qdeck_store.config.loading import ClusterConfig
from qdeck_store.db.clusters import partly_listed
from qdeck_store.db.reader import DAEMON_DOWN
from qdeck_store.errors import OutcomeUnknown, QdeckError
from qdeck_store.records import Cluster, Job, Node, Pool, Scratch
from qdeck_store.states import Health
from qdeck_store.text.units import format_duration

Topic = Literal["jobs", "nodes", "scratch"]

_SLOW_POLL = 30
# Even a frozen daemon delays a listing no longer than this.
_FRESHEN_TIMEOUT = 6


def refresh(
    session: Session, cluster: str | None = None, only: Literal["jobs", "scratch", "unpolled"] | None = None
) -> dict[str, str | None]:
    """Poll now. Gives each cluster's error, or None."""
    from qdeck_daemon.rpc.messages import Refresh

    return session.client.call(Refresh(cluster, only))


def polled(session: Session, name: str | None = None) -> dict[str, Cluster]:
    """One cluster or all, waiting for the first poll of any that has had none."""

    def chosen() -> dict[str, Cluster]:
        return session.clusters() if name is None else {name: session.cluster(name)}

    if any(each.polled_at is None and each.error in (None, DAEMON_DOWN) for each in chosen().values()):
        refresh(session, name, only="unpolled")
    return chosen()


def require_whole_lists(session: Session, name: str | None) -> None:
    """For choosing among all the jobs. Waits for a first listing that is under way, and raises if one broke off."""

    def incomplete() -> list[str]:
        return [each for each in partly_listed(session.reader) if name in (None, each)]

    if incomplete():
        polled(session, name)
    if names := ", ".join(incomplete()):
        raise OutcomeUnknown(f"Not every job on {names} has been listed yet; name jobs by id, or run `qdeck refresh`.")


def to_list(session: Session, name: str | None, topic: Topic = "jobs") -> dict[str, Cluster]:
    """The clusters whose data is about to be listed: `polled`, and then `freshened`."""
    polled(session, name)
    return freshened(session, name, topic)


def freshened(session: Session, name: str | None, topic: Topic = "jobs") -> dict[str, Cluster]:
    """Has old data polled, if the session does that, and notes whose data is still old."""

    def chosen() -> list[Cluster]:
        return [each for each in session.reader.clusters() if name in (None, each.name)]

    clusters = chosen()
    old = [each.name for each in clusters if _is_worth_polling(session, each, topic)]
    # Nothing else keeps nodes fresh, so they are listed for a script too, unless that would start the daemon.
    if old and (session.polls_old_data or (topic == "nodes" and session.paths.daemon_is_running())):
        from qdeck_daemon.rpc.messages import Freshen

        with suppress(QdeckError, TimeoutError):
            session.client.call(Freshen(old, capacity=topic == "nodes"), timeout=_FRESHEN_TIMEOUT)
        clusters = chosen()
    for cluster in clusters:
        if note := _age_note(session, cluster, topic):
            session.note(note)
    return {cluster.name: cluster for cluster in clusters}


def list_old_nodes(session: Session, intervals: float) -> None:
    """For a window that shows nodes: has those listed again that are older than so many `poll` intervals."""
    from qdeck_daemon.rpc.messages import Freshen

    old = [each.name for each in session.reader.clusters() if _is_worth_polling(session, each, "nodes", intervals)]
    if old:
        session.client.call(Freshen(old, capacity=True))


def is_stale(name: str, clusters: Mapping[str, Cluster]) -> bool:
    """Whether a cluster's jobs may have changed unseen."""
    return name not in clusters or clusters[name].health is not Health.OK


def as_of(name: str, clusters: Mapping[str, Cluster]) -> float:
    """The latest time that a cluster's jobs speak for, by its own clock."""
    return clusters[name].as_of(time.time()) if name in clusters else time.time()


def why_stale(row: Job | Node | Pool | Scratch, clusters: Mapping[str, Cluster]) -> str | None:
    """Jobs, nodes and scratch each go stale on their own."""
    if (cluster := clusters.get(row.cluster)) is None:
        return "Its cluster is not configured."
    if isinstance(row, Job):
        return None if cluster.health is Health.OK else cluster.error or cluster.health
    return cluster.scratch_error if isinstance(row, Scratch) else cluster.capacity_error


def outage_note(cluster: Cluster, *, is_incomplete: bool = False) -> str:
    cause = f": {cluster.error}" if cluster.error else "."
    remedy = ""
    if cluster.health is Health.NEEDS_LOGIN and "qdeck login" not in cause:
        remedy = f" Run `qdeck login {cluster.name}`."
    elif cluster.error == DAEMON_DOWN:
        remedy = " `qdeck refresh` starts it."
    subject = f"Data from {cluster.name} {_age(cluster.polled_at)}"
    if is_incomplete:
        subject = f"The list of jobs on {cluster.name} is incomplete"
    return f"{subject} ({cluster.health}){cause}{remedy}"


def _settings(session: Session, cluster: Cluster) -> ClusterConfig:
    return session.config.clusters.get(cluster.name) or ClusterConfig(cluster.name, cluster.scheduler)


def _read_at(cluster: Cluster, topic: Topic) -> float | None:
    return cluster.capacity_at if topic == "nodes" else cluster.polled_at


def _is_worth_polling(session: Session, cluster: Cluster, topic: Topic, intervals: float = 1) -> bool:
    # Each scratch row gives its own age, and measuring may start processes on nodes.
    if topic == "scratch" or cluster.health is Health.NEEDS_LOGIN:
        return False
    return not 0 <= time.time() - (_read_at(cluster, topic) or 0) <= intervals * _settings(session, cluster).poll


def _age_note(session: Session, cluster: Cluster, topic: Topic) -> str | None:
    error = {"jobs": None, "nodes": cluster.capacity_error, "scratch": cluster.scratch_error}[topic]
    if cluster.health is not Health.OK and (error or topic == "jobs"):
        return outage_note(cluster, is_incomplete=topic == "jobs" and cluster.name in partly_listed(session.reader))
    if topic == "scratch":
        return f"Scratch on {cluster.name} is stale. {error}" if error else None
    read_at = _read_at(cluster, topic)
    subject = f"{'Node data' if topic == 'nodes' else 'Data'} from {cluster.name} {_age(read_at)}"
    if error:
        return f"{subject} (stale). {error}"
    settings = _settings(session, cluster)
    # Where the daemon never polls more slowly than `poll`, data can't be much fresher than it is.
    usual = settings.poll if settings.idle_poll > settings.poll else 2 * settings.poll + _SLOW_POLL
    if time.time() - (read_at or 0) > usual:
        return f"{subject}; `qdeck refresh` polls now."
    if topic == "jobs" and cluster.accounting_error:
        return f"Outcomes from {cluster.name} may be missing. {cluster.accounting_error}"
    return None


def _age(read_at: float | None) -> str:
    return f"is {format_duration(max(0, time.time() - read_at))} old" if read_at else "has not come yet"
