"""What a user's standing means for a job, and what the user's jobs make of each limit."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from qdeck_store.limits import Demand, Limit, LimitKind, Per, Resource, Standing
from qdeck_store.ranges import count_tasks
from qdeck_store.records import Job
from qdeck_store.spec import Resize, given
from qdeck_store.states import State
from qdeck_store.text.safe import listed
from qdeck_store.text.times import format_date, format_moment
from qdeck_store.text.units import MIB, format_duration, plural

# Stands for a job without a time limit.
ENDLESS = 365 * 86400
_FURTHEST_FORECAST = 5 * 365 * 86400
_MOST_JOBS_NAMED = 200
_SIZES: dict[str, str] = {Resource.CPUS: "slots", Resource.NODES: "nodes", Resource.TIME: "time"}


class Obstacle(NamedTuple):
    """What keeps a job from starting."""

    # A clause, without a capital or a full stop.
    words: str
    is_lasting: bool
    # A request that would get past it.
    smaller: Resize | None = None


def with_usual_names(demand: Demand, standing: Standing) -> Demand:
    """With the account and the QOS that the site would give it."""
    account = demand.account or next(iter(standing.accounts), None)
    return replace(demand, account=account, qos=demand.qos or standing.accounts.get(account or ""))


def limits_on(demand: Demand, limits: Iterable[Limit]) -> list[Limit]:
    covering = [each for each in limits if each.is_certain and _covers(each, demand)]
    lowest: dict[str | None, int] = {}
    for each in covering:
        lowest[each.family] = min(each.rank, lowest.get(each.family, each.rank))
    return [each for each in covering if each.family is None or each.rank == lowest[each.family]]


def _covers(limit: Limit, demand: Demand) -> bool:
    if limit.kind is LimitKind.RESERVATION:
        return limit.reservation == demand.reservation
    return (
        limit.kind in (LimitKind.LIMIT, LimitKind.ALLOCATION)
        and (limit.accounts is None or demand.account in limit.accounts)
        and limit.qos in (None, demand.qos)
        and (limit.queues is None or demand.queue in limit.queues)
    )


def _amount(limit: Limit, demand: Demand) -> float | None:
    """What the job would take of it."""
    amount = demand.amount_of(limit.resource)
    if limit.resource == Resource.QUEUED_JOBS and limit.counts_tasks:
        return demand.tasks
    if amount is not None and limit.per is Per.NODE:
        amount = amount / demand.nodes if demand.nodes else None
    if amount is not None and limit.in_hours:
        amount = amount * demand.time / 3600 if demand.time else None
    return amount


def obstacle(demand: Demand, standing: Standing, *, is_queued: bool) -> Obstacle | None:
    """The gravest of those that the site's rules put in a job's way, in one queue."""
    found = [_barred(demand, standing)]
    for limit in limits_on(demand, standing.limits):
        if limit.kind is LimitKind.ALLOCATION:
            found.append(_overdrawn(limit, demand))
        elif limit.kind is LimitKind.LIMIT and not (is_queued and limit.resource == Resource.QUEUED_JOBS):
            found.append(_exceeded(limit, demand))
    lasting = [each for each in found if each and each.is_lasting]
    if not lasting:
        return next(filter(None, found), None)
    sizes = [given(each.smaller) for each in lasting if each.smaller]
    smaller = Resize(**smallest(*sizes)) if len(sizes) == len(lasting) else None
    return Obstacle("; ".join(each.words for each in lasting), is_lasting=True, smaller=smaller)


def smallest(*requests: Mapping[str, int]) -> dict[str, int]:
    """One that is within them all."""
    return {key: min(each[key] for each in requests if key in each) for request in requests for key in request}


def _barred(demand: Demand, standing: Standing) -> Obstacle | None:
    for access in standing.access:
        value = demand.account if access.key == "account" else demand.qos
        if access.queue == demand.queue and value and not access.admits(value):
            others = [each for each in standing.accounts if access.admits(each)] if access.key == "account" else []
            remedy = f", but it takes your account {others[0]}" if others else ""
            what = "account" if access.key == "account" else "QOS"
            return Obstacle(f"{access.queue} is closed to the {what} {value}{remedy}", is_lasting=True)
    return None


def _exceeded(limit: Limit, demand: Demand) -> Obstacle | None:
    amount = _amount(limit, demand)
    if not amount:
        return None
    whose = limit.name.removeprefix(f"{limit.unit} ")
    if amount > limit.limit:
        allowed = f"{limit.scope} allows {limit.figure(limit.limit)} {whose}"
        if demand.has_whole_nodes and limit.resource == Resource.CPUS:
            return Obstacle(f"it takes whole nodes, which is {limit.in_words(amount)}, and {allowed}", is_lasting=True)
        words = f"it asks for {limit.in_words(amount)}, and {allowed}"
        return Obstacle(words, is_lasting=True, smaller=_within(limit, demand, amount))
    if limit.per in (Per.JOB, Per.NODE) or (limit.used or 0) + amount <= limit.limit:
        return None
    taken = f"{limit.figure(limit.used or 0)} of {limit.in_words(limit.limit)}"
    return Obstacle(f"{limit.scope} has a limit on {limit.name}: {taken}{_holders(limit)}", is_lasting=False)


def _holders(limit: Limit) -> str:
    refs = listed([f"{limit.cluster}:{job_id}" for job_id in limit.job_ids], 5)
    if limit.per is Per.USER:
        return f", held by {refs}" if refs else ""
    return f", of which your part is held by {refs}" if refs else ", held by other people's jobs"


def _within(limit: Limit, demand: Demand, amount: float) -> Resize | None:
    share = limit.limit / amount
    if limit.in_hours:
        return Resize(time=seconds) if (seconds := int((demand.time or 0) * share) // 60 * 60) else None
    if limit.resource == Resource.MEMORY:
        return Resize(memory=size) if (size := int((demand.memory or 0) * share) // MIB * MIB) else None
    most = round((demand.amount_of(limit.resource) or 0) * share)
    return Resize(**{_SIZES[limit.resource]: most}) if most and limit.resource in _SIZES else None


def _overdrawn(limit: Limit, demand: Demand) -> Obstacle | None:
    amount, left = _amount(limit, demand) or 0, limit.limit - (limit.used or 0)
    if demand.amount_of(limit.resource) == 0 or (left > 0 and not (limit.must_cover_job and amount > left)):
        return None
    spent = f"{limit.scope} has used {limit.figure(limit.used or 0)} of its {limit.in_words(limit.limit)}"
    if left <= 0:
        return Obstacle(spent, is_lasting=not limit.half_life or not limit.limit)
    smaller = _within(replace(limit, limit=left), demand, amount)
    is_lasting = not limit.half_life or amount > limit.limit
    return Obstacle(f"{spent}, and the job could take {limit.figure(amount)} more", is_lasting, smaller)


def closures_for(demand: Demand, standing: Standing, now: float) -> list[Limit]:
    """The reservations and maintenance whose nodes a job that starts now would still be on, soonest first."""
    limits = limits_on(demand, standing.limits)
    longest = min((each.limit for each in limits if each.resource == Resource.TIME), default=ENDLESS)
    end = now + (demand.time or longest)
    found = (
        each
        for each in (*standing.limits, *standing.closures)
        if each.nodes and each.reservation != demand.reservation
        if (each.starts_at or now) < end and (each.ends_at or end) > now
    )
    return sorted(found, key=lambda each: each.starts_at or 0)


def time_before(closure: Limit, now: float) -> int | None:
    """A time limit with which a job ends before it, with a few minutes in which to act on that."""
    left = (closure.starts_at or 0) - now
    step = 3600 if left > 6 * 3600 else 300
    return max(0, int((left - 120) // step * step)) or None


def closure_words(closure: Limit, now: float) -> str:
    what = "maintenance" if closure.kind is LimitKind.MAINTENANCE else f"the reservation {closure.reservation}"
    until = f" until {format_moment(closure.ends_at)}" if closure.ends_at else ""
    if closure.starts_at is None or closure.starts_at <= now:
        return f"{what} holds the nodes that it needs{until}"
    soon = format_duration(round((closure.starts_at - now) / 60) * 60)
    return f"it would not end before {what}, which begins in {soon} and lasts{until or ' indefinitely'}"


def with_own_use(limits: Sequence[Limit], live: Sequence[Job], cluster: str) -> list[Limit]:
    """Each limit with the user's jobs that count towards it. `live` has plain jobs and tasks."""
    limits = [replace(each, cluster=cluster, position=position) for position, each in enumerate(limits)]
    alike: dict[tuple[Demand, bool], list[Job]] = {}
    for job in live:
        alike.setdefault((Demand.of_job(job), job.state is State.RUNNING), []).append(job)
    counted: dict[int, list[tuple[float, list[Job]]]] = {each.position: [] for each in limits}
    for (demand, is_running), jobs in alike.items():
        shown = [each for each in limits if not each.is_certain and each.queues and _covers(each, demand)]
        for limit in (*limits_on(demand, limits), *shown):
            counts = is_running or limit.per in (Per.JOB, Per.NODE) or limit.resource == Resource.QUEUED_JOBS
            if counts and (amount := _amount(limit, demand)):
                counted[limit.position].append((amount, jobs))
    return [_with_jobs(each, counted[each.position]) for each in limits]


def _with_jobs(limit: Limit, counted: Sequence[tuple[float, Sequence[Job]]]) -> Limit:
    if limit.per in (Per.JOB, Per.NODE):
        used = max((amount for amount, _ in counted), default=0)
        counted = [(amount, jobs) for amount, jobs in counted if amount == used]
    else:
        used = sum(amount * count_tasks(jobs) for amount, jobs in counted)
    ids = dict.fromkeys(job.parent_id or job.id for _, jobs in counted for job in jobs)
    return replace(limit, used=used if limit.used is None else limit.used, job_ids=tuple(ids)[:_MOST_JOBS_NAMED])


def with_forecast(limit: Limit, own_hours: Sequence[tuple[Demand, float]], span: float, now: float) -> Limit:
    """An allocation with the time when it runs out. `own_hours` is how long the user's jobs ran in the last `span`."""
    if limit.kind is not LimitKind.ALLOCATION:
        return limit
    spent = sum((each.amount_of(limit.resource) or 0) * hours for each, hours in own_hours if _covers(limit, each))
    rate, used = max(limit.rate, spent * 3600 / span), limit.used or 0
    if used >= limit.limit:
        return replace(limit, runs_out_at=now)
    seconds = math.inf
    if rate and not limit.half_life:
        seconds = (limit.limit - used) / rate * 3600
    # Use that fades levels off, and may never reach the limit.
    elif limit.half_life and (level := rate * limit.half_life / 3600 / math.log(2)) > limit.limit:
        seconds = limit.half_life * math.log2((level - used) / (level - limit.limit))
    return replace(limit, runs_out_at=now + seconds if seconds < _FURTHEST_FORECAST else None)


def remark(limit: Limit, now: float) -> str | None:
    """What there is to say beside its figures."""
    parts = []
    if limit.kind is LimitKind.ALLOCATION:
        left = limit.limit - (limit.used or 0)
        parts.append(f"{limit.figure(left)} left." if left > 0 else "It is used up.")
        if limit.runs_out_at and left > 0:
            parts.append(f"At the present rate it runs out on {format_date(limit.runs_out_at)}.")
    if limit.starts_at and limit.ends_at:
        start = f"From {format_moment(limit.starts_at)} until" if limit.starts_at > now else "Until"
        parts.append(f"{start} {format_moment(limit.ends_at)}.")
    return " ".join([*parts, *filter(None, [limit.note])]) or None


def maintenance_notice(limit: Limit, now: float) -> str:
    where = f"{plural(int(limit.limit), 'node')} of {limit.cluster}"
    until = f" until {format_moment(limit.ends_at)}" if limit.ends_at else ""
    if limit.starts_at is None or limit.starts_at <= now:
        return f"Maintenance on {where}{until}."
    return f"Maintenance on {where} from {format_moment(limit.starts_at)}{until}."
