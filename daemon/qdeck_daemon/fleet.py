"""The set of clusters being polled, kept in step with the config file."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from qdeck_backends.transport.factory import make_transport
from qdeck_daemon import cluster_moves
from qdeck_daemon.detection import detect_schedulers
from qdeck_daemon.failures import as_qdeck_error
from qdeck_daemon.hub import EVERYTHING, Hub
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_daemon.polling.follower import Follower
from qdeck_daemon.polling.job_records import RecordReader
from qdeck_daemon.polling.poller import Poller
from qdeck_daemon.polling.scratch import ScratchWatch
from qdeck_daemon.polling.standing import StandingWatch
from qdeck_daemon.polling.submissions import Submissions
from qdeck_daemon.polling.watcher import Watcher
from qdeck_daemon.submitters import Submitters
from qdeck_store.config import editing as config_editing
from qdeck_store.config.loading import ClusterConfig, Config, load_config
from qdeck_store.config.schedulers import FALLBACK, NEEDS_URL
from qdeck_store.db.clusters import spare_name
from qdeck_store.db.manifests import old_job
from qdeck_store.db.reader import Reader
from qdeck_store.db.writing import clusters
from qdeck_store.db.writing.writer import Writer
from qdeck_store.errors import UsageError
from qdeck_store.records import Job

log = logging.getLogger(__name__)

_DETECTION_TIMEOUT = 15
# Editors remove or empty a file for a moment as they save it.
_TIME_TO_SAVE = 0.5


class Worker:
    """All that runs for one cluster, independently of the others."""

    def __init__(self, link: ClusterLink, fleet: "Fleet") -> None:
        self.link = link
        self._fleet = fleet
        self.submitters = fleet.submitters
        link.transport.check_connection = link.check_identity
        self.submissions = Submissions(link)
        self.scratch = ScratchWatch(link)
        self.standing = StandingWatch(link)
        self.follower = Follower(link)
        self.records = RecordReader(link)
        self.poller = Poller(link, self.submissions, self.scratch, self.records)
        self.watcher = Watcher(link)
        link.spawn(self.poller.run())

    def neighbours(self) -> list["Worker"]:
        """The other clusters that are reached through this one's login host, whose jobs see the same files."""
        on_hosts = [each for each in self._fleet.workers.values() if each.link.config.scheduler not in NEEDS_URL]
        route = self.link.config.route
        return [each for each in on_hosts if self in on_hosts and each is not self and each.link.config.route == route]


class Fleet:
    def __init__(self, writer: Writer, reader: Reader) -> None:
        self.writer = writer
        self.reader = reader
        self.hub = Hub()
        self.submitters = Submitters(reader)
        self.config = Config()
        self.config_error: str | None = None
        self.workers: dict[str, Worker] = {}
        # Set while a daemon on another login node looks after the same home.
        self.first_daemon_host: str | None = None
        self._signature: str | None = None
        self._loading = asyncio.Lock()
        # By its new name, the link of a cluster that is being renamed, which has the connection.
        self._renamed: dict[str, ClusterLink] = {}

    def worker(self, name: str) -> Worker:
        if name not in self.workers:
            if self.config_error:
                raise UsageError(self.config_error)
            raise self.reader.no_such_cluster(name, self.workers)
        return self.workers[name]

    def job(self, uid: int) -> tuple[Worker, Job]:
        if (job := self.reader.job(uid)) is None:
            raise UsageError("That job is no longer in the store.")
        return self.worker(job.cluster), job

    def job_even_if_old(self, uid: int) -> Job:
        """For reaching a job's folder, which outlasts the history."""
        return old_job(self.reader, uid) or self.job(uid)[1]

    async def after_each_change(self, what: str, step: Callable[[], None]) -> None:
        """Runs until it is cancelled. It asks for no quicker polls, and a step that fails is only logged."""
        with self.hub.watching(clusters=()) as watcher:
            while True:
                await watcher.take()
                try:
                    step()
                except Exception as error:
                    log.warning("%s: %s", what, as_qdeck_error(error, self.writer))
                await asyncio.sleep(0.2)

    def link(self, config: ClusterConfig, old: ClusterLink | None = None) -> ClusterLink:
        return ClusterLink(config, self.writer, self.reader, self.hub, old)

    async def follow_config(self) -> None:
        """Apply the config file if it changed. A broken one leaves the last good one running."""
        async with self._loading:
            await self._restart_changed_clusters()
            if (signature := self.reader.paths.config_signature()) == self._signature:
                return
            if self.config.lists_clusters and _is_blank(self.reader.paths.config):
                await asyncio.sleep(_TIME_TO_SAVE)
                signature = self.reader.paths.config_signature()
            try:
                await self._apply(load_config(self.reader.paths.config))
                self.config_error = None
            except UsageError as error:
                log.warning("%s", error)
                self.config_error = str(error)
            async with self.writer.transaction() as db:
                await db.set_meta("config_error", self.config_error)
                await db.set_meta("config_signature", signature)
                if not self.config.is_blank:
                    await db.set_meta("keep_history", str(self.config.keep_history))
            self._signature = signature
            self.hub.notify(EVERYTHING)

    async def reconnect(self, name: str) -> None:
        """Drop a cluster's connection, and start over with it."""
        async with self._loading:
            old = self.worker(name).link
            await old.close()
            self.workers[name] = Worker(self.link(old.config), self)

    async def rename(self, old: str, new: str) -> str | None:
        """Gives the name that a removed cluster called `new` gets instead.

        Saving the config is the step that decides. The store follows, at the next start if this one is cut short.
        """

        async def begin() -> None:
            async with self._loading:
                document = config_editing.renamed(self.reader.paths.config, old, new)
                await cluster_moves.note_rename(self.writer, old, new)
                config_editing.save(self.reader.paths.config, document)
                link = self._renamed[new] = self.workers.pop(old).link
                await link.close(disconnect=False)
                self.hub.rename(old, new)

        displaced = spare_name(self.reader, new) if self.reader.knows_cluster(new) else None
        await asyncio.shield(begin())
        await asyncio.shield(self.follow_config())
        return displaced

    async def _restart_changed_clusters(self) -> None:
        """Start afresh with each cluster whose name has led to another scheduler."""
        for name, worker in list(self.workers.items()):
            if (old := worker.link).other_scheduler:
                await old.close(disconnect=False)
                await cluster_moves.set_apart(old, list(self.workers))
                self.workers[name] = Worker(self.link(old.config, old), self)
                self.hub.notify(EVERYTHING)

    async def close(self) -> None:
        await asyncio.gather(*(worker.link.close() for worker in self.workers.values()), return_exceptions=True)

    async def _apply(self, config: Config) -> None:
        wanted = config.clusters if config.lists_clusters else await _clusters_on_this_machine(self.reader)
        await cluster_moves.finish_rename(self.writer, self.reader, wanted)
        kept = {name: worker for name, worker in self.workers.items() if worker.link.config == wanted.get(name)}
        # A connection may have cost a one-time code and may carry shells, so only a new route ends it.
        current = self._renamed | {name: worker.link for name, worker in self.workers.items()}
        connected = {
            name: link for name, link in current.items() if name in wanted and link.config.route == wanted[name].route
        }
        try:
            config.check_names(wanted)
            links = {
                name: kept[name].link if name in kept else self.link(each, connected.get(name))
                for name, each in wanted.items()
            }
        except UsageError as error:
            raise UsageError(f"{self.reader.paths.config}: {error}") from None
        retired = [worker.link for name, worker in self.workers.items() if name not in kept]
        self.workers, self._renamed = dict(kept), {}
        closing = (link.close(disconnect=link.name not in connected) for link in retired)
        await asyncio.gather(*closing, return_exceptions=True)
        for link in links.values():
            link.transport.reconfigure(link.config)
        for link in retired:
            link.tracker.successor = links[link.name].tracker if link.name in links else None
        async with self.writer.transaction() as db:
            for name in links.keys() - kept.keys():
                await clusters.register(db, links[name].config, links[name].profile)
            await clusters.arrange(db, list(links), config.default_cluster or _obvious_default(links))
        self.workers = {name: kept.get(name) or Worker(link, self) for name, link in links.items()}
        self.config = config
        log.info("Polling: %s", ", ".join(links) or "no cluster")


def _is_blank(path: Path) -> bool:
    try:
        return path.stat().st_size == 0
    except OSError:
        return True


async def _clusters_on_this_machine(reader: Reader) -> dict[str, ClusterConfig]:
    known = [each.name for each in reader.clusters() if each.polled_at and not each.host]
    fallback = ClusterConfig(FALLBACK, FALLBACK)
    transport = make_transport(fallback)
    try:
        found = await detect_schedulers(transport, _DETECTION_TIMEOUT, known)
    finally:
        await transport.close()
    return {name: ClusterConfig(name, name) for name in found} | {FALLBACK: fallback}


def _obvious_default(links: dict[str, ClusterLink]) -> str | None:
    """The cluster that needs no naming. Login nodes aren't for jobs, so this machine comes last."""
    choices = [name for name, link in links.items() if not link.profile.last_resort] or list(links)
    return choices[0] if len(choices) == 1 else None
