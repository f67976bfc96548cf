"""The user's standing: limits from associations and QOS, fair share, reservations, and who may use each partition."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from qdeck_backends.slurm import values
from qdeck_backends.slurm.commands import Tools, slurm
from qdeck_backends.slurm.reservations import SHOW_RESERVATIONS, parse_bookings
from qdeck_backends.slurm.site import Site
from qdeck_backends.transport.base import Result
from qdeck_store.limits import Access, Limit, LimitKind, Per, Resource, Standing
from qdeck_store.text.safe import decode
from qdeck_store.text.units import MIB

Table = dict[str, str]


class _Rule(NamedTuple):
    """One kind of limit, under the names that Slurm's two tools have for it."""

    in_sacctmgr: str | None
    in_cache: str
    per: Per
    # None for a list of TRES.
    resource: Resource | None = None
    in_hours: bool = False
    kind: LimitKind = LimitKind.LIMIT


_RULES = (
    _Rule("MaxTRESPU", "MaxTRESPU", Per.USER),
    _Rule("MaxJobsPU", "MaxJobsPU", Per.USER, Resource.RUNNING_JOBS),
    _Rule("MaxSubmitPU", "MaxSubmitJobsPU", Per.USER, Resource.QUEUED_JOBS),
    _Rule("MaxTRESRunMinsPU", "MaxTRESRunMinsPU", Per.USER, in_hours=True),
    _Rule(None, "MaxJobs", Per.USER, Resource.RUNNING_JOBS),
    _Rule(None, "MaxSubmitJobs", Per.USER, Resource.QUEUED_JOBS),
    _Rule("MaxTRESPA", "MaxTRESPA", Per.ACCOUNT),
    _Rule("MaxJobsPA", "MaxJobsPA", Per.ACCOUNT, Resource.RUNNING_JOBS),
    _Rule("MaxSubmitPA", "MaxSubmitJobsPA", Per.ACCOUNT, Resource.QUEUED_JOBS),
    _Rule("MaxTRESRunMinsPA", "MaxTRESRunMinsPA", Per.ACCOUNT, in_hours=True),
    _Rule("GrpTRES", "GrpTRES", Per.ALL),
    _Rule("GrpJobs", "GrpJobs", Per.ALL, Resource.RUNNING_JOBS),
    _Rule("GrpSubmit", "GrpSubmitJobs", Per.ALL, Resource.QUEUED_JOBS),
    _Rule("GrpTRESRunMins", "GrpTRESRunMins", Per.ALL, in_hours=True),
    _Rule("MaxWall", "MaxWallPJ", Per.JOB, Resource.TIME),
    _Rule("MaxTRES", "MaxTRESPJ", Per.JOB),
    _Rule("MaxTRESMins", "MaxTRESMinsPJ", Per.JOB, in_hours=True),
    _Rule("MaxTRESPerNode", "MaxTRESPN", Per.NODE),
    _Rule("GrpTRESMins", "GrpTRESMins", Per.ALL, in_hours=True, kind=LimitKind.ALLOCATION),
    _Rule("GrpWall", "GrpWall", Per.ALL, Resource.RUNNING_JOBS, in_hours=True, kind=LimitKind.ALLOCATION),
)
_RESOURCES: dict[str, str] = {"cpu": Resource.CPUS, "mem": Resource.MEMORY, "node": Resource.NODES}
# LIMIT or LIMIT(USED), with N for no limit.
_AMOUNT = re.compile(r"(N|\d{1,20})(?:\((\d{1,20}(?:\.\d+)?)\))?")
# Where several set the same limit, Slurm goes by the first of these.
_OVERRIDING_QOS, _PARTITION_QOS, _JOB_QOS, _ASSOCIATION = range(4)


class Cache(NamedTuple):
    """What `scontrol show assoc_mgr` holds for one user."""

    default_account: str | None
    associations: list[Table]
    # By QOS, and then by who is counted: "" for all, "account NAME", or "user NAME".
    usage: dict[str, dict[str, Table]]


async def standing(tools: Tools, site: Site) -> Standing:
    if not site.has_accounting:
        return _with_reservations(Standing(access=_access(site, {})), await tools.run(SHOW_RESERVATIONS), site)
    where = [f"user={site.user}", *([f"cluster={site.name}"] if site.name else [])]
    names = ("own associations", "QOS", "limits' use", "fair share")
    *results, booked = await tools.run_all(
        [
            slurm("sacctmgr", "-P", "show", "assoc", *where, "format=Account,QOS,DefaultQOS"),
            slurm("sacctmgr", "-P", "show", "qos"),
            slurm("scontrol", "show", "assoc_mgr", f"users={site.user}", "flags=users,assoc,qos"),
            slurm("sshare", "-P", "--Users", "--format=Account,NormShares,EffectvUsage,FairShare"),
            SHOW_RESERVATIONS,
        ]
    )
    failed = ((name, each) for name, each in zip(names, results, strict=True) if each.status)
    gaps = tuple(f"Slurm did not give the {name}: {each.complaint}" for name, each in failed)
    own, qos, cache, shares = (decode(each.stdout) for each in results)
    found = parse_standing(site, _rows(own), _rows(qos), parse_cache(cache), _rows(shares))
    return _with_reservations(replace(found, gaps=gaps), booked, site)


def _rows(text: str) -> list[Table]:
    headings, *lines = text.split("\n")
    return [dict(zip(headings.split("|"), line.split("|"), strict=False)) for line in lines if "|" in line]


def parse_cache(text: str) -> Cache:
    before, _, of_qos = text.partition("\nQOS Records")
    default = re.search(r"\bDefAccount=(\S+)", before)
    records = re.split(r"^(?=ClusterName=)", before, flags=re.MULTILINE)[1:]
    usage: dict[str, dict[str, Table]] = {}
    counted: dict[str, Table] = {}
    table: Table = {}
    section = ""
    for line in of_qos.split("\n"):
        if name := re.match(r"QOS=(.+)\(\d+\)", line):
            counted = usage[name[1]] = {"": (table := {})}
        elif line.strip() in ("Account Limits", "User Limits"):
            section = line.split()[0].lower()
        elif "=" in line:
            table |= _settings(line)
        elif line.strip():
            # A user is NAME(UID), or in older releases only the uid.
            counted[f"{section} {line.strip().rstrip(')').rpartition('(')[2]}"] = table = {}
    return Cache(values.text(default[1]) if default else None, list(map(_settings, records)), usage)


def _settings(text: str) -> Table:
    return dict(reversed(re.findall(r"(?<!\S)(\w+)=(\S*)", text)))


def parse_standing(
    site: Site, own: Sequence[Table], all_qos: Sequence[Table], cache: Cache, shares: Sequence[Table]
) -> Standing:
    accounts = {row["Account"]: _usual_qos(row) for row in own}
    accounts = dict(sorted(accounts.items(), key=lambda each: each[0] != cache.default_account))
    parents = {
        each["Account"]: each["ParentAccount"].partition("(")[0] for each in cache.associations if _is_account(each)
    }
    lineages = {account: _lineage(account, parents) for account in accounts}
    limits: list[Limit] = []
    if site.enforces_limits:
        allowed = {name for row in own for name in row.get("QOS", "").split(",")}
        limits += _of_qos(site, allowed, {row["Name"]: row for row in all_qos}, cache, list(accounts))
        limits += _of_associations(site, cache, lineages)
    if site.has_multifactor_priority:
        limits += filter(None, map(_fair_share, shares))
    return Standing(limits=tuple(limits), access=_access(site, lineages), accounts=accounts)


def _usual_qos(row: Table) -> str | None:
    allowed = row.get("QOS", "").split(",")
    return row.get("Def QOS") or (allowed[0] if len(allowed) == 1 else "normal") or None


def _is_account(association: Table) -> bool:
    return not association.get("UserName") and "ParentAccount" in association


def _lineage(account: str, parents: Mapping[str, str]) -> list[str]:
    found = [account]
    while (parent := parents.get(found[-1])) and parent not in found:
        found.append(parent)
    return found


def _of_qos(
    site: Site, allowed: Collection[str], all_qos: Mapping[str, Table], cache: Cache, accounts: Sequence[str]
) -> Iterator[Limit]:
    own_records = (each["UserName"] for each in cache.associations if _is_own(each, site))
    uid = next(own_records, "").rstrip(")").rpartition("(")[2]
    for name, row in all_qos.items():
        flags, usage = row.get("Flags", ""), cache.usage.get(name, {})
        model = Limit(scope=f"qos {name}", resource="", limit=0, must_cover_job=site.covers_jobs)
        model = replace(model, half_life=None if "NoDecay" in flags else site.half_life)
        models = [replace(model, qos=name, rank=_OVERRIDING_QOS if "OverPartQOS" in flags else _JOB_QOS)]
        models = models if name in allowed else []
        if queues := tuple(each.name for each in site.partitions.values() if each.qos == name and not each.is_hidden):
            models.append(replace(model, scope=f"partition {','.join(queues)}", queues=queues, rank=_PARTITION_QOS))
        for model in models:
            for rule in _RULES:
                set_to = _set_by_qos(rule, row.get(rule.in_sacctmgr or "", ""))
                if rule.per is not Per.ACCOUNT:
                    yield from _limits(model, rule, set_to, usage.get(f"user {uid}" if rule.per is Per.USER else ""))
                    continue
                for account in accounts:
                    of_account = replace(model, scope=f"{model.scope}, account {account}", accounts=(account,))
                    yield from _limits(of_account, rule, set_to, usage.get(f"account {account}"))


def _is_own(association: Table, site: Site) -> bool:
    return association.get("UserName", "").partition("(")[0] == site.user


def _of_associations(site: Site, cache: Cache, lineages: Mapping[str, Sequence[str]]) -> Iterator[Limit]:
    accounts: tuple[str, ...]
    for record in cache.associations:
        account, partition = record.get("Account", ""), record.get("Partition")
        if _is_own(record, site):
            scope, accounts = f"you in account {account}{f' on {partition}' if partition else ''}", (account,)
        elif _is_account(record) and (below := tuple(own for own, line in lineages.items() if account in line)):
            scope, accounts = f"account {account}", below
        else:
            continue
        model = Limit(scope=scope, resource="", limit=0, accounts=accounts, rank=_ASSOCIATION)
        model = replace(model, queues=(partition,) if partition else None)
        model = replace(model, half_life=site.half_life, must_cover_job=site.covers_jobs)
        # A user's own record repeats the limits for each job and each user that it inherits.
        for rule in (each for each in _RULES if each.per is Per.ALL or _is_own(record, site)):
            set_to = {name: most for name, (most, _) in _amounts(rule, record).items() if most is not None}
            yield from _limits(model, rule, set_to, record)


def _limits(model: Limit, rule: _Rule, set_to: Mapping[str, float], usage: Table | None) -> Iterator[Limit]:
    used = _amounts(rule, usage or {})
    running = _amounts(_Rule(None, "GrpJobs" if rule.resource else "GrpTRES", Per.ALL, rule.resource), usage or {})
    for resource, most in set_to.items():
        yield replace(
            model,
            resource=resource,
            limit=most,
            used=used.get(resource, (None, None))[1],
            kind=rule.kind,
            per=rule.per,
            in_hours=rule.in_hours,
            family=f"{rule.kind} {rule.per} {rule.in_hours} {resource}",
            rate=running.get(resource, (None, None))[1] or 0,
        )


def _set_by_qos(rule: _Rule, text: str) -> dict[str, float]:
    """sacctmgr writes times as clocks, and large amounts with units."""
    if rule.resource == Resource.TIME or (rule.resource and rule.in_hours):
        seconds = values.duration(text)
        return {} if seconds is None else {rule.resource: seconds / 3600 if rule.in_hours else seconds}
    found: dict[str, float] = {}
    for name, amount in ({rule.resource: text} if rule.resource else values.tres(text)).items():
        if (number := values.size(amount, MIB if name == "mem" else 1)) is not None:
            found[_resource(name)] = number / 60 if rule.in_hours else number
    return found


def _amounts(rule: _Rule, record: Table) -> dict[str, tuple[float | None, float | None]]:
    """By resource, the limit and its use. The cache counts in minutes and MiB."""
    text = record.get(rule.in_cache, "")
    found: dict[str, tuple[float | None, float | None]] = {}
    for name, amount in ({rule.resource: text} if rule.resource else values.tres(text)).items():
        if match := _AMOUNT.fullmatch(amount):
            scale = (MIB if name == "mem" else 60 if name == Resource.TIME else 1) / (60 if rule.in_hours else 1)
            most, used = (None if each in (None, "N") else float(each) * scale for each in match.groups())
            found[_resource(name)] = (most, used)
    return found


def _resource(tres: str) -> str:
    return _RESOURCES.get(tres) or re.sub(r"^gres/gpu(?=:|$)", Resource.GPUS, tres)


def _fair_share(row: Table) -> Limit | None:
    try:
        share, used, factor = (float(row[key]) for key in ("NormShares", "EffectvUsage", "FairShare"))
    except (KeyError, ValueError):
        return None
    note = f"Your fair-share factor is {factor:.2f}, where 1 is the best."
    scope = f"account {row['Account'].strip()}"
    return Limit(scope=scope, resource=Resource.SHARE, limit=share, used=used, kind=LimitKind.FAIR_SHARE, note=note)


def _access(site: Site, lineages: Mapping[str, Sequence[str]]) -> tuple[Access, ...]:
    """From 23.02, an account in a partition's list stands for those below it too."""

    def with_own(named: tuple[str, ...]) -> tuple[str, ...]:
        below = [own for own, line in lineages.items() if not set(named).isdisjoint(line)]
        return (*named, *below) if site.release >= (23, 2) else named

    return tuple(
        replace(each, allowed=each.allowed and with_own(each.allowed), denied=with_own(each.denied))
        if each.key == "account"
        else each
        for partition in site.partitions.values()
        for each in partition.access
    )


def _with_reservations(found: Standing, result: Result, site: Site) -> Standing:
    gaps = (f"Slurm did not give the reservations: {result.complaint}",) if result.status and result.stderr else ()
    listed, closures = [], []
    for booking in parse_bookings(decode(result.stdout), site.user, site.groups, found.accounts):
        limit = Limit(
            scope=f"reservation {booking.name}",
            resource=Resource.CPUS,
            limit=booking.cpus,
            kind=LimitKind.RESERVATION,
            reservation=booking.name,
            starts_at=booking.starts_at,
            ends_at=booking.ends_at,
            nodes=booking.nodes if booking.has_whole_nodes else (),
        )
        if booking.is_maintenance:
            kind = LimitKind.MAINTENANCE
            listed.append(replace(limit, kind=kind, resource=Resource.NODES, limit=len(booking.nodes), used=0))
        elif booking.is_mine:
            listed.append(replace(limit, note=f"A job needs --reservation={booking.name} to run in it."))
        else:
            closures.append(limit)
    return replace(found, limits=(*found.limits, *listed), closures=tuple(closures), gaps=(*found.gaps, *gaps))
