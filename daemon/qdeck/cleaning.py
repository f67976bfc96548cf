"""Removing qdeck's own folders from clusters."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from qdeck.freshness import polled
from qdeck.session import Session
from qdeck_daemon.rpc.client import OnProgress
from qdeck_daemon.rpc.messages import FindClutter, RemoveClutter
from qdeck_store.answers import Clutter
from qdeck_store.errors import QdeckError
from qdeck_store.profile import Ability
from qdeck_store.text.safe import printable
from qdeck_store.text.units import format_size, plural


class Cleaning(NamedTuple):
    """`older` is in seconds. With `unfetched`, results that exist only on the cluster go too."""

    cluster: str | None = None
    older: float | None = None
    unfetched: bool = False

    def find(self, session: Session, progress: OnProgress | None = None) -> tuple[list[Clutter], list[str]]:
        """Also gives a sentence for each cluster that could not be searched."""
        found: list[Clutter] = []
        failures = []
        for name, cluster in polled(session, self.cluster).items():
            try:
                if self.cluster or (cluster.profile.can(Ability.FETCH) and not cluster.read_only):
                    found += session.client.call(FindClutter(name, self.older, self.unfetched), progress=progress)
            except QdeckError as error:
                if self.cluster:
                    raise
                failures.append(f"{name}: {error}")
        return found, failures

    def remove(
        self, session: Session, found: Sequence[Clutter], progress: OnProgress | None = None
    ) -> tuple[list[Clutter], list[str]]:
        """Asks first. Gives `found` as it is afterwards, and a sentence for each that could not be removed."""
        chosen = removable(found)
        if chosen:
            session.confirm(question(chosen))
        errors: dict[tuple[str, str], str | None] = {}
        for name in dict.fromkeys(each.cluster for each in chosen):
            paths = [each.path for each in chosen if each.cluster == name]
            request = RemoveClutter(FindClutter(name, self.older, self.unfetched), paths)
            errors |= {(name, path): why for path, why in session.client.call(request, progress=progress).items()}
        failures = [f"{name}:{printable(path)} was not removed: {why}" for (name, path), why in errors.items() if why]
        gone = {place for place, why in errors.items() if why is None}
        return [replace(each, removed=(each.cluster, each.path) in gone) for each in found], failures


def removable(found: Sequence[Clutter]) -> list[Clutter]:
    return [each for each in found if not each.kept]


def question(chosen: Sequence[Clutter]) -> str:
    size = format_size(sum(each.size or 0 for each in chosen))
    at_least = "at least " if any(each.size is None for each in chosen) else ""
    return f"Remove {plural(len(chosen), 'folder')} of {at_least}{size}?"
