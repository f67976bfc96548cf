"""What every part of one running dashboard shares."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Concatenate, ParamSpec, TypeVar

from qdeck import freshness, offers
from qdeck.billing import Bill
from qdeck.provenance import Provenance, provenance
from qdeck.session import Session
from qdeck_daemon.rpc.client import Client
from qdeck_store.config.loading import Config
from qdeck_store.config.paths import Paths
from qdeck_store.db.clusters import partly_listed, recent_notices
from qdeck_store.db.limits import coming_maintenance, read_at
from qdeck_store.db.sessions import kept_in_live_jobs
from qdeck_store.errors import Refused, StoreError, os_error_sentence
from qdeck_store.limits import Limit
from qdeck_store.profile import Ability, Operation, TargetKind
from qdeck_store.records import Cluster, Job, Node, Pool, Scratch
from qdeck_store.sessions import Kept
from qdeck_store.spec import JobSpec
from qdeck_store.states import Health
from qdeck_tui.dashboard.settings import Memory, Settings
from qdeck_tui.dashboard.store import Store
from qdeck_tui.dashboard.threads import in_thread

P = ParamSpec("P")
T = TypeVar("T")


class DashboardSession:
    def __init__(self, paths: Paths, config: Config, client: Client | None = None) -> None:
        self.paths = paths
        self.settings = Settings.parse(config.dashboard)
        self.client = client or Client(paths)
        self._passive_client = client or Client(paths, starts_daemon=False)
        self.store = Store(paths)
        self.memory = Memory(paths.state / "dashboard.json")
        self.clusters: dict[str, Cluster] = {}
        # The clusters whose first listing has not ended, with how many jobs it has come to.
        self.incomplete: dict[str, int] = {}
        self.config_error: str | None = None
        self.bill = Bill()
        self.maintenance: list[Limit] = []
        self.limits_read_at: dict[str, float | None] = {}
        # The live jobs that have a notebook, a kept shell or a forward, by uid.
        self.kept: dict[int, Kept] = {}
        self.connected = False
        # Why there is no connection to the daemon, once that is known.
        self.link_error: str | None = None
        # What is being done to each job, by uid, until the daemon has confirmed it.
        self.busy: dict[int, str] = {}
        # A few words on what the user is waiting for, and their tone.
        self.activity = ("", "")
        # When a key was last pressed or the mouse used, by the monotonic clock.
        self.touched_at = float("-inf")
        self._told: set[str] = set()
        self.read_clusters()
        self.read_kept()

    def for_request(
        self, *, note: Callable[[str], None] = lambda _: None, confirm: Callable[[str], None] | None = None
    ) -> Session:
        """For a use case that the user asked for."""
        return Session(self.paths, note=note, confirm=confirm, client=self.client)

    def for_background(self, *, is_unasked: bool = False) -> Session:
        """For questions that nobody pressed a key for, which must not undo `qdeck daemon stop`."""
        return Session(self.paths, client=self._passive_client, is_unasked=is_unasked)

    async def run(self, use_case: Callable[Concatenate[Session, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Carry out one of `qdeck`'s use cases in a thread."""
        answer, _ = await self.run_noting(lambda session: use_case(session, *args, **kwargs))
        return answer

    async def run_noting(self, use_case: Callable[[Session], T]) -> tuple[T, list[str]]:
        """Like `run`, and also gives what it had to say beside its answer."""
        notes: list[str] = []

        def call() -> T:
            try:
                with self.for_request(note=notes.append) as session:
                    return use_case(session)
            except OSError as error:
                # A local file that can't be read is worth a notice, and not the end of the dashboard.
                raise Refused(os_error_sentence(error)) from error

        return await in_thread(call), notes

    def read_clusters(self) -> bool:
        """Says whether anything changed that rows and keys depend on."""
        before = self._standing()
        try:
            self.clusters = {each.name: each for each in self.store.read_now(lambda reader: reader.clusters())}
        except StoreError as error:
            for name, cluster in self.clusters.items():
                self.clusters[name] = cluster._replace(
                    health=Health.STALE, error=str(error), capacity_error=str(error), scratch_error=str(error)
                )
        with suppress(StoreError):
            self.config_error = self.store.read_now(lambda reader: reader.meta("config_error"))
            self.incomplete = self.store.read_now(partly_listed)
        return before != self._standing()

    def read_kept(self) -> bool:
        """Says whether it changed."""
        before = self.kept
        with suppress(StoreError):
            self.kept = self.store.read_now(kept_in_live_jobs)
        return before != self.kept

    def read_bill(self) -> None:
        with suppress(StoreError):
            pools = self.store.read_now(lambda reader: reader.pools())
            self.bill = Bill.of(pool for pool in pools if pool.cluster in self.clusters)

    def read_limits(self) -> None:
        with suppress(StoreError):
            found = self.store.read_now(lambda reader: coming_maintenance(reader, time.time()))
            self.maintenance = [each for each in found if each.cluster in self.clusters]
            self.limits_read_at = self.store.read_now(
                lambda reader: {name: read_at(reader, name) for name in self.clusters}
            )

    def new_notices(self) -> list[str]:
        """What this window has not yet said about clusters that lead to another scheduler."""
        with suppress(StoreError):
            new = [notice for notice in self.store.read_now(recent_notices) if notice not in self._told]
            self._told.update(new)
            return new
        return []

    def _standing(self) -> list[object]:
        return [
            (each.name, each.health, each.read_only, each.profile, each.capacity_error, each.scratch_error)
            for each in self.clusters.values()
        ]

    def is_stale(self, name: str) -> bool:
        return freshness.is_stale(name, self.clusters)

    def as_of(self, name: str, now: float) -> float:
        """The latest time that a cluster's jobs speak for, by its own clock."""
        return self.clusters[name].as_of(now) if name in self.clusters else now

    def on_its_clock(self, name: str, moment: float) -> float:
        """A time of this machine's, to compare with the times of a cluster's jobs."""
        return moment + self.clusters[name].clock_offset if name in self.clusters else moment

    def why_stale(self, row: Job | Node | Pool | Scratch) -> str | None:
        return freshness.why_stale(row, self.clusters)

    def can(self, name: str, ability: Ability) -> bool:
        return offers.can(self.clusters.get(name), ability)

    def able(self, ability: Ability) -> list[Cluster]:
        return [cluster for name, cluster in self.clusters.items() if self.can(name, ability)]

    def operations(self, name: str, target: TargetKind, state: str | None = None) -> dict[str, Operation]:
        return offers.operations(self.clusters.get(name), target, state)

    def spec_of(self, job: Job) -> JobSpec | None:
        with suppress(StoreError):
            return self.store.read_now(lambda reader: reader.spec(job))
        return None

    def provenance_of(self, job: Job) -> Provenance:
        with suppress(StoreError):
            return self.store.read_now(lambda reader: provenance(reader, job))
        return Provenance()

    def needing_login(self) -> list[Cluster]:
        return [cluster for cluster in self.clusters.values() if cluster.health is Health.NEEDS_LOGIN]


def preferred(clusters: list[Cluster], near: str | None = None) -> Cluster:
    """The cluster that a form opens on: the one under the cursor, else the default."""
    return min(clusters, key=lambda each: (each.name != near, not each.is_default, each.profile.last_resort))
