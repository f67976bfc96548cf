"""The user's standing: limits, allocations, fair share, reservations and maintenance."""

import time

from msgspec import Struct

from qdeck import offers
from qdeck.asking import ask_each
from qdeck.freshness import polled
from qdeck.session import Session
from qdeck_daemon.rpc.messages import ReadLimits
from qdeck_store.db.limits import read_at, stored_limits
from qdeck_store.errors import QdeckError
from qdeck_store.insight.standing import remark
from qdeck_store.limits import Limit, LimitKind
from qdeck_store.profile import Ability
from qdeck_store.text.times import iso
from qdeck_store.text.units import format_duration


class LimitFields(Struct, frozen=True, kw_only=True):
    cluster: str
    """The cluster's name."""
    scope: str
    """Who sets it, as in `qos small`."""
    name: str
    """What it limits."""
    limit: float
    """The most that you may use."""
    used: float
    """How much is in use."""
    kind: LimitKind
    """What sort of limit it is."""
    jobs: list[str]
    """Your own jobs that count towards it."""
    runs_out_at: str | None
    """When an allocation will run out at the present rate."""
    starts_at: str | None
    """When a reservation or maintenance starts."""
    ends_at: str | None
    """When it ends."""
    note: str | None
    """Anything else that is known of it."""
    stale: bool
    """Whether this may be out of date."""


def limit_fields(limit: Limit, *, stale: bool) -> LimitFields:
    return LimitFields(
        cluster=limit.cluster,
        scope=limit.scope,
        name=limit.name,
        limit=_plain(limit.limit),
        used=_plain(limit.used or 0),
        kind=limit.kind,
        jobs=refs_of(limit),
        runs_out_at=iso(limit.runs_out_at),
        starts_at=iso(limit.starts_at),
        ends_at=iso(limit.ends_at),
        note=remark(limit, time.time()),
        stale=stale,
    )


def refs_of(limit: Limit) -> list[str]:
    return [f"{limit.cluster}:{job_id}" for job_id in limit.job_ids]


def _plain(amount: float) -> float:
    return int(amount) if amount == int(amount) else round(amount, 6)


def limits(session: Session, cluster: str | None = None, unless_within: float = 0) -> list[tuple[Limit, bool]]:
    """Each with whether it is stale, as are those of a cluster that can't be asked now."""
    names = [name for name, each in polled(session, cluster).items() if offers.can(each, Ability.LIMITS) or each.error]
    replies = ask_each(session, {name: ReadLimits(name, unless_within) for name in names})
    found = []
    for name, reply in replies.items():
        if not isinstance(reply, QdeckError):
            for gap in reply:
                session.note(f"{name}: {gap}")
        elif moment := read_at(session.reader, name):
            session.note(f"The limits of {name} are {format_duration(max(0, time.time() - moment))} old: {reply}")
        elif len(names) == 1:
            raise reply
        else:
            session.note(f"The limits of {name} can't be read: {reply}")
        found += [(each, isinstance(reply, QdeckError)) for each in stored_limits(session.reader, name)]
    return found


def read_if_old(session: Session, cluster: str, seconds: float) -> None:
    """For a caller that only wants to know of coming maintenance."""
    session.client.call(ReadLimits(cluster, seconds, with_jobs=False))
