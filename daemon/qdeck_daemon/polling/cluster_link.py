"""The daemon's link to one cluster: its backend, connection, tracker and background tasks."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from types import UnionType
from typing import Any, TypeVar, cast

from qdeck_backends.interface import Backend, Context
from qdeck_backends.interface.waiting import KeepsBack
from qdeck_backends.registry import backend_class
from qdeck_backends.transport.base import Transport
from qdeck_backends.transport.factory import make_transport
from qdeck_daemon.hub import Hub
from qdeck_daemon.polling.meter import Meter
from qdeck_daemon.polling.tracker import JobTracker
from qdeck_daemon.polling.waits import Waits
from qdeck_store.config.loading import CLUSTER_FIELDS, ClusterConfig
from qdeck_store.db.clusters import Identity, folder_name, identity_of
from qdeck_store.db.reader import Reader
from qdeck_store.db.writing import clusters
from qdeck_store.db.writing.writer import Writer
from qdeck_store.errors import NeedsLogin, NotConnected, Refused, StoreError, Unreachable, UsageError, suggestion
from qdeck_store.forms import Field, parse_values
from qdeck_store.profile import READING_ABILITIES, Ability, Profile
from qdeck_store.records import Job
from qdeck_store.text.typed_json import to_json

log = logging.getLogger(__name__)
T = TypeVar("T")

_SURVEY_INTERVAL = 3600
_WHAT_IT_DOES = {
    Ability.SHELL: "open a shell",
    Ability.ATTACH: "open a shell in a job",
    Ability.STREAM: "carry a connection to a job's node",
    Ability.NODE_SHELL: "open a shell on a node",
    Ability.LOGS: "read logs",
    Ability.FETCH: "fetch results",
    Ability.LEFTOVERS: "search scratch",
    Ability.EXPLAIN: "explain a wait",
    Ability.USAGE: "report what a job used",
}


class ClusterLink:
    def __init__(
        self, config: ClusterConfig, writer: Writer, reader: Reader, hub: Hub, old: "ClusterLink | None" = None
    ) -> None:
        """Does no I/O; raises UsageError if the backend rejects the config. Shares the connection of `old`."""
        self.name = config.name
        self.config = config
        self.writer = writer
        self.reader = reader
        self.hub = hub
        self.meter: Meter = old.meter if old else Meter()
        self.transport: Transport = old.transport if old else make_transport(config, self.meter.count_command)
        self.clock = self.transport.clock
        try:
            self.backend = self._make_backend(config)
        except UsageError as error:
            raise UsageError(f"[clusters.{config.name}] {error}") from None
        self.waits = Waits(self.name, reader, writer)
        self.tracker = JobTracker(self.backend, writer, lambda: self.notify("jobs"), self.waits.as_shown)
        # Set to have the poller work out again when the next poll is due.
        self.schedule_changed = asyncio.Event()
        self.wants_poll = False
        # Whether a job's start and end will be seen in its files, with no need to ask the scheduler.
        self.is_covered: Callable[[Job], bool] = lambda job: False
        self.login_needed: NeedsLogin | None = None
        # Set once the cluster's name is seen to lead to another scheduler. The fleet then replaces this link.
        self.other_scheduler: Identity | None = None
        self._identity = identity_of(reader, config.name)
        self._surveyed_at: float | None = None
        self._surveying = asyncio.Lock()
        self._tasks: set[asyncio.Future[Any]] = set()
        self._closed = asyncio.Event()

    def _make_backend(self, config: ClusterConfig) -> Backend:
        kind = backend_class(config.scheduler)
        checked = replace(config, options=_checked_options(config, kind.config_fields))
        state_dir = self.reader.paths.cluster_state(folder_name(self.reader, config.name))
        return kind(Context(checked, self.transport, state_dir, self.meter.count_request, self.wake))

    def backend_of_own_jobs(self) -> Backend:
        """A second backend that lists only the user's jobs, whatever `users` says. The caller surveys and closes it."""
        return self._make_backend(replace(self.config, users="me"))

    @property
    def profile(self) -> Profile:
        """What this cluster offers, given its config."""
        profile = self.backend.profile
        abilities = list(dict.fromkeys(profile.abilities))
        if Ability.SUBMIT in abilities and Ability.RESTART not in abilities:
            abilities.append(Ability.RESTART)
        if self.can_hold_submits and "after" not in profile.submit_keys:
            profile = replace(profile, submit_keys=(*profile.submit_keys, "after"))
        if self.config.read_only:
            reading = tuple(each for each in abilities if each in READING_ABILITIES)
            return replace(profile, abilities=reading, operations=())
        return replace(profile, abilities=tuple(abilities))

    @property
    def can_hold_submits(self) -> bool:
        profile = self.backend.profile
        return isinstance(self.backend, KeepsBack) or ("hold" in profile.submit_keys and profile.can(Ability.HOLD))

    @property
    def must_wait_for_login(self) -> bool:
        return self.login_needed is not None and not self.login_needed.may_retry

    def wake(self) -> None:
        """Ask for a poll soon, because the backend knows that something has changed."""
        self.wants_poll = True
        self.schedule_changed.set()

    def notify(self, *what: str) -> None:
        self.hub.notify(what, self.name)
        if "jobs" in what:
            self.waits.changed.set()

    def check_writable(self) -> None:
        if self.config.read_only:
            raise Refused(f"{self.name} is read-only in the config.")

    async def require(self, ability: Ability, protocol: type[T] | UnionType) -> T:
        """The backend, ready to be asked for this. `protocol` is the ability's interface, or a union of several."""
        if ability not in READING_ABILITIES:
            self.check_writable()
        await self.survey_if_due()
        if not (self.profile.can(ability) and isinstance(self.backend, protocol)):
            what = _WHAT_IT_DOES.get(ability, f"{ability} jobs")
            raise Refused(f"{self.name} can't {what}: {self.profile.title or self.config.scheduler} has no way to.")
        return cast(T, self.backend)

    async def survey_if_due(self, *, retry_login: bool = False) -> None:
        """Only a poll renews the survey or retries a login, so that a script's loop can't lock the account."""
        self._refuse_other_scheduler()
        if self.login_needed and not retry_login:
            raise NeedsLogin(str(self.login_needed))
        if self._surveyed_at is not None and not retry_login:
            return
        async with self._surveying:
            if self._surveyed_at is not None and time.monotonic() - self._surveyed_at < _SURVEY_INTERVAL:
                return
            if self.login_needed and not retry_login:
                raise NeedsLogin(str(self.login_needed))
            try:
                await self._survey()
            except NeedsLogin as error:
                self.login_needed = error
                raise
            # A full disk must not keep a job from being killed, and each poll writes the profile too.
            with suppress(StoreError):
                async with self.writer.transaction() as db:
                    await clusters.update(db, self.name, profile=to_json(self.profile))
            self._surveyed_at = time.monotonic()

    async def check_identity(self) -> None:
        """After a new connection or an outage, either of which may have put another scheduler behind the name."""
        if self._surveyed_at is not None:
            await self._survey()

    async def _survey(self) -> None:
        self._refuse_other_scheduler()
        await self.backend.survey()
        found = Identity(self.config.scheduler, self.backend.identity)
        if self._identity and not self._identity.may_be(found):
            self.other_scheduler = found
        self._refuse_other_scheduler()
        if found.names or self._identity is None:
            self._identity = found
        if self._identity != identity_of(self.reader, self.name):
            with suppress(StoreError):
                async with self.writer.transaction() as db:
                    await db.set_meta(f"identity:{self.name}", self._identity.to_json())

    def _refuse_other_scheduler(self) -> None:
        if self.other_scheduler:
            raise NotConnected(f"{self.change_of_scheduler} Its earlier jobs are being set apart.")

    @property
    def change_of_scheduler(self) -> str:
        return f"{self.name} leads to another scheduler than before: {self.other_scheduler}, not {self._identity}."

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run in the background until the link closes."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Future[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("%s: a background task failed", self.name, exc_info=error)

    async def unless_closed(self, waiting: Awaitable[T]) -> T:
        wanted, closed = asyncio.ensure_future(waiting), asyncio.ensure_future(self._closed.wait())
        try:
            await asyncio.wait([wanted, closed], return_when=asyncio.FIRST_COMPLETED)
            if not wanted.done():
                raise Unreachable(f"The settings of {self.name} changed meanwhile; try again.")
            return wanted.result()
        finally:
            wanted.cancel()
            closed.cancel()

    async def close(self, *, disconnect: bool = True) -> None:
        self._closed.set()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        try:
            await self.backend.close()
        finally:
            if disconnect:
                await self.transport.close()


def _checked_options(config: ClusterConfig, fields: tuple[Field, ...]) -> dict[str, Any]:
    known = [field.name for field in (*fields, *CLUSTER_FIELDS)]
    for key in config.options:
        if key not in known:
            raise UsageError(f"unknown key {key!r}{suggestion(key, known)}")
    return parse_values(fields, config.options)
