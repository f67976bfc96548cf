"""Listing what the store holds: jobs, history, nodes, pools, scratch and alerts."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from msgspec import Struct

from qdeck import fields
from qdeck.billing import Bill
from qdeck.fields import Clusters, NodeFields, PoolFields, ScratchFields
from qdeck.freshness import freshened, to_list
from qdeck.session import Session
from qdeck.task_ranges import set_apart_in_filter
from qdeck_store.config.loading import load_config
from qdeck_store.config.paths import Paths
from qdeck_store.db.filters import meant_by
from qdeck_store.db.reader import NoStore, Reader
from qdeck_store.errors import UsageError, suggestion
from qdeck_store.records import Job
from qdeck_store.states import LIVE, STATE_WORDS, Health, State
from qdeck_store.text.safe import printable
from qdeck_store.text.times import format_to_the_second, iso

# A submit that has had no reply for longer than this is called unanswered.
_USUAL_REPLY = 3
_MENTIONED_FOR = 12 * 3600


class JobList(NamedTuple):
    # Read as they are used, since there may be millions.
    jobs: Iterator[Job]
    clusters: Clusters


def jobs(
    session: Session,
    job_filter: str = "",
    cluster: str | None = None,
    *,
    states: Iterable[str] = (),
    with_ended: bool = False,
    tasks: bool = False,
    user: str | None = None,
    account: str | None = None,
) -> JobList:
    """Live jobs, oldest first. A filter, like `states`, chooses among ended ones too.

    With `user` or `account`, the clusters are asked for those people's jobs, which are not stored.
    """
    wanted = parse_states(states)
    if not (wanted or job_filter.strip()):
        wanted = set(State if with_ended else LIVE)
    clusters = to_list(session, cluster)
    if user is None and account is None:
        _note_unanswered_submits(session, clusters)
        if job_filter.strip():
            set_apart_in_filter(session, job_filter)
        return JobList(_select(session.reader, cluster, job_filter, wanted, tasks=tasks), clusters)
    from qdeck.colleagues import jobs_of

    if with_ended:
        session.note("Of other people's jobs, only those that the scheduler still lists are shown.")
    found = jobs_of(
        session, clusters, user, account, lambda reader, name: _select(reader, name, job_filter, wanted, tasks=tasks)
    )
    return JobList(iter(found), clusters)


def _select(reader: Reader, cluster: str | None, job_filter: str, states: set[State], *, tasks: bool) -> Iterator[Job]:
    if not job_filter.strip():
        return reader.jobs(cluster, states, unfold=tasks)
    from qdeck_store.db.datasets import search_jobs

    if states:
        job_filter = f"state:{','.join(states)} {job_filter}"
    return search_jobs(reader, job_filter, cluster=cluster, unfold=tasks)


def parse_states(words: Iterable[str]) -> set[State]:
    names = [name.strip().lower() for word in words for name in word.split(",")]
    for name in names:
        if not name or not meant_by(name, STATE_WORDS):
            raise UsageError(f"{name!r} is not a state{suggestion(name, STATE_WORDS)}")
    return {State(state) for name in names for state in meant_by(name, STATE_WORDS)}


def _note_unanswered_submits(session: Session, clusters: Clusters) -> None:
    """Its absence from the list would tempt the user to submit it twice."""
    now = time.time()
    for cluster, sent_at, name, is_lost in session.reader.unanswered_submits(now - _MENTIONED_FOR, now - _USUAL_REPLY):
        if cluster in clusters:
            which = f"The submit of {printable(name)}" if name else "The submit"
            when = format_to_the_second(sent_at)
            fate = "left no trace there." if is_lost else "has had no reply; qdeck is still looking for it."
            session.note(f"{which} to {cluster} at {when} {fate}")


def history(
    session: Session,
    job_filter: str = "",
    cluster: str | None = None,
    *,
    within: float | None = None,
    limit: int | None = None,
) -> Iterator[Job]:
    """Jobs that have ended, newest first, on a cluster that may since have been removed."""
    from qdeck_store.db.datasets import search_history

    freshened(session, cluster)
    if cluster and not session.reader.knows_cluster(cluster):
        session.cluster(cluster)
    since = time.time() - within if within else 0
    return search_history(session.reader, job_filter, cluster=cluster, since=since, limit=limit)


def nodes(session: Session, cluster: str | None = None) -> list[NodeFields]:
    clusters = to_list(session, cluster, "nodes")
    return [fields.node_fields(node, clusters) for node in session.reader.nodes(cluster)]


def pools(session: Session, cluster: str | None = None) -> list[PoolFields]:
    clusters = to_list(session, cluster, "nodes")
    return [fields.pool_fields(pool, clusters) for pool in session.reader.pools(cluster)]


def scratch(session: Session, cluster: str | None = None) -> list[ScratchFields]:
    from qdeck_store.insight.trends import full_in

    clusters, reader = to_list(session, cluster, "scratch"), session.reader
    return [fields.scratch_fields(disk, full_in(reader, disk), clusters) for disk in reader.scratch(cluster)]


class AlertFields(Struct, frozen=True, kw_only=True):
    id: int
    """The alert's number."""
    at: str | None
    """When it was raised."""
    event: str
    """Its event."""
    summary: str
    """What happened."""
    refs: list[str]
    """The jobs that it is about."""
    cluster: str
    """The cluster's name."""
    delivery_error: str | None
    """Why it could not be delivered."""


def alerts(session: Session, limit: int) -> list[AlertFields]:
    """The newest alerts, oldest first."""
    from qdeck_store.db.alerts import delivery_errors, recent_alerts

    errors = delivery_errors(session.reader)
    return [
        AlertFields(
            id=alert.id,
            at=iso(alert.at),
            event=alert.event,
            summary=alert.summary,
            refs=list(alert.refs),
            cluster=alert.cluster,
            delivery_error=errors.get(alert.id),
        )
        for alert in recent_alerts(session.reader, limit=limit)
    ]


class Overview(Struct, frozen=True):
    """As text, it is the line that `qdeck status` prints."""

    jobs: dict[State, int]
    """How many jobs are in each live state, and how many have failed lately."""
    clusters: dict[str, Health]
    """The health of each cluster that is not `ok`."""
    started: bool = True
    """False until a daemon has made the store."""
    billed_nodes: int = 0
    """How many cloud nodes cost money now."""
    cost_per_hour: float | None = None
    """What those with a known price cost together."""
    unpriced_nodes: int = 0
    """How many have no known price."""

    def __str__(self) -> str:
        counts = ", ".join(f"{self.jobs[state]:,} {state}" for state in State if state in self.jobs) or "no jobs"
        unwell = [f"{name} {health}" for name, health in self.clusters.items()]
        bill = str(Bill(self.billed_nodes, self.cost_per_hour, self.unpriced_nodes))
        return " | ".join(filter(None, [counts, bill, *unwell])) if self.started else "not started"


def overview(paths: Paths) -> Overview:
    """Never starts the daemon or waits for a cluster."""
    try:
        reader = Reader(paths)
    except NoStore:
        return Overview({}, {}, started=False)
    with closing(reader):
        clusters = _still_configured(reader)
        counts: Counter[State] = Counter()
        for (cluster, state), count in reader.count_on_board(LIVE | {State.FAILED}).items():
            if cluster in clusters:
                counts[state] += count
        bill = Bill.of(pool for pool in reader.pools() if pool.cluster in clusters)
    return Overview(
        dict(counts),
        {name: each.health for name, each in clusters.items() if each.health is not Health.OK},
        billed_nodes=bill.nodes,
        cost_per_hour=bill.cost_per_hour,
        unpriced_nodes=bill.unpriced_nodes,
    )


def _still_configured(reader: Reader) -> Clusters:
    """With the daemon down, the store may have clusters that have since been taken out of the config."""
    stored = {cluster.name: cluster for cluster in reader.clusters()}
    if reader.meta("config_signature") != reader.paths.config_signature():
        with suppress(UsageError):
            if (config := load_config(reader.paths.config)).lists_clusters:
                return {name: cluster for name, cluster in stored.items() if name in config.clusters}
    return stored
