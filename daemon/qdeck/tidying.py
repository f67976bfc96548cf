"""Finding what finished jobs left on scratch, and removing the folders that qdeck made."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict, replace

from qdeck.freshness import polled
from qdeck.session import Session
from qdeck_daemon.rpc.messages import FindLeftovers, RemoveLeftovers
from qdeck_store.answers import Leftover
from qdeck_store.profile import Ability
from qdeck_store.text.units import plural


class LeftoverFields(Struct, frozen=True, kw_only=True):
    cluster: str
    """The cluster's name."""
    node: str | None
    """The node that has it. It is null on a shared file system."""
    path: str
    """Its path."""
    job_id: str | None
    """The id of the job that left it."""
    tag: str | None
    """It is set if qdeck made the folder for a job that has ended. Only such a folder can be removed."""
    size: int | None
    """Its size."""
    has_results: bool
    """Whether it holds the only copy of the job's results."""
    error: str | None
    """Why this place could not be searched."""
    removed: bool = False
    """Whether this command removed it."""


def find_leftovers(session: Session, cluster: str | None = None) -> list[LeftoverFields]:
    names = [name for name, each in polled(session, cluster).items() if cluster or each.profile.can(Ability.LEFTOVERS)]
    return [
        LeftoverFields(cluster=name, **asdict(leftover))
        for name in names
        for leftover in session.client.call(FindLeftovers(name))
    ]


def removable(found: Sequence[LeftoverFields], *, results_too: bool = False) -> list[LeftoverFields]:
    """A folder with the only copy of a job's results goes only if the user said so."""
    return [each for each in found if each.tag and (results_too or not each.has_results)]


def remove_leftovers(
    session: Session, found: Sequence[LeftoverFields], *, results_too: bool = False
) -> tuple[list[LeftoverFields], list[str]]:
    """Gives `found` with `removed` filled in, and a sentence for each folder or place that could not be cleared."""
    by_cluster: dict[str, list[LeftoverFields]] = defaultdict(list)
    for each in (chosen := removable(found, results_too=results_too)):
        by_cluster[each.cluster].append(each)
    if chosen:
        session.confirm(f"Remove {plural(len(chosen), 'folder')} that qdeck made?")
    errors: dict[LeftoverFields, str | None] = {}
    for cluster, own in by_cluster.items():
        leftovers = [Leftover(**{name: getattr(each, name) for name in Leftover.__struct_fields__}) for each in own]
        errors |= zip(own, session.client.call(RemoveLeftovers(cluster, leftovers)), strict=True)
    failures = [error for error in errors.values() if error]
    failures += [
        f"Nothing was removed from {place.path} on {place.node or place.cluster}. {place.error}"
        for place in found
        if place.error
    ]
    return [replace(each, removed=each in errors and errors[each] is None) for each in found], failures
