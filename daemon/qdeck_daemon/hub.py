"""Who is watching, and telling them what changed."""

import asyncio
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

EVERYTHING = ("clusters", "jobs", "nodes", "pools", "scratch", "limits", "alerts")


class Watcher:
    """Notices merge while unread, so a stalled window costs no memory."""

    def __init__(self, clusters: Collection[str] | None) -> None:
        self.clusters = clusters
        self._unread: dict[str | None, set[str]] = {}
        self._ready = asyncio.Event()

    def add(self, what: Iterable[str], cluster: str | None) -> None:
        self._unread.setdefault(cluster, set()).update(what)
        self._ready.set()

    async def take(self) -> dict[str | None, set[str]]:
        await self._ready.wait()
        self._ready.clear()
        unread, self._unread = self._unread, {}
        return unread


class Hub:
    def __init__(self) -> None:
        self._watchers: set[Watcher] = set()

    @contextmanager
    def watching(self, clusters: Collection[str] | None) -> Iterator[Watcher]:
        """`clusters` are the ones to poll at the quicker interval; None for all."""
        watcher = Watcher(clusters)
        watcher.add(EVERYTHING, None)
        self._watchers.add(watcher)
        try:
            yield watcher
        finally:
            self._watchers.remove(watcher)

    def is_watched(self, cluster: str) -> bool:
        return any(each.clusters is None or cluster in each.clusters for each in self._watchers)

    def is_awaited(self, cluster: str) -> bool:
        """Whether something waits for a job there, as `run` does. A dashboard names no cluster."""
        return any(cluster in (each.clusters or ()) for each in self._watchers)

    def rename(self, old: str, new: str) -> None:
        for watcher in self._watchers:
            if watcher.clusters is not None:
                watcher.clusters = [new if name == old else name for name in watcher.clusters]

    def notify(self, what: Collection[str], cluster: str | None = None) -> None:
        for watcher in self._watchers:
            watcher.add(what, cluster)
