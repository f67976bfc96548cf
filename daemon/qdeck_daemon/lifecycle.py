"""The daemon's life: open the store, serve and poll until told to stop, then put things away."""

import asyncio
import gc
import logging
import math
import os
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing, suppress

from qdeck_daemon import failures
from qdeck_daemon.alerts.alerter import Alerter
from qdeck_daemon.fleet import Fleet
from qdeck_daemon.home_keeper import HomeKeeper
from qdeck_daemon.rpc.server.listener import Listener
from qdeck_daemon.rpc.server.services import Services
from qdeck_store.config.paths import Paths
from qdeck_store.db.reader import DatabaseError, Reader
from qdeck_store.db.writing import alerts, clusters, jobs
from qdeck_store.db.writing.full_disk import keep_reserve
from qdeck_store.db.writing.shared_home import SharedHome
from qdeck_store.db.writing.writer import Writer
from qdeck_store.errors import StoreError, UsageError

log = logging.getLogger(__name__)

_MAINTENANCE_INTERVAL = 2
_PRUNE_INTERVAL = 900
_COLLECTION_INTERVAL = 60
_GRACE = 5
# A disk that damages every new store must not be filled with them.
_SHORTEST_TIME_BETWEEN_SALVAGES = 600
# Longer than any delivery is tried for.
_ALERT_LIFETIME = 2 * 86400


async def run_daemon(paths: Paths, ready: Callable[[], None], holds_lock: Callable[[], bool]) -> bool:
    """True if it stopped on meeting damage in the store, and should start again to salvage that."""
    home = SharedHome(paths, paths.shared) if paths.shared else None
    if home:
        home.prepare()
    writer = await Writer.open(paths.store, home.backup_for_salvage if home else lambda: None)
    opened_at = time.monotonic()

    def should_salvage() -> bool:
        is_repeat = writer.set_aside and time.monotonic() - opened_at < _SHORTEST_TIME_BETWEEN_SALVAGES
        return writer.damaged.is_set() and not is_repeat

    try:
        was_stopped = await _serve(paths, writer, home, ready, holds_lock)
    except (StoreError, DatabaseError) as error:
        if isinstance(error, DatabaseError):
            writer.note_failure(error)
        if not should_salvage():
            raise
        return True
    return not was_stopped and should_salvage()


async def _serve(
    paths: Paths, writer: Writer, home: SharedHome | None, ready: Callable[[], None], holds_lock: Callable[[], bool]
) -> bool:
    """True if it ended because it was told to, or lost its folder."""
    async with AsyncExitStack() as stack:
        stack.push_async_callback(writer.close)
        fleet = Fleet(writer, stack.enter_context(closing(Reader(paths))))
        stack.push_async_callback(_close_within_grace, fleet.close)
        services = Services(fleet)
        stack.callback(services.close_sessions)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, services.stopping.set)
        if home:
            keeper = HomeKeeper(services, home)
            await keeper.check_in()
            stack.push_async_callback(keeper.leave)
            stack.callback(asyncio.create_task(keeper.run()).cancel)
        await fleet.follow_config()
        if fleet.config_error:
            raise UsageError(fleet.config_error)

        await services.forwards.restore()
        listener = Listener(services, paths.socket)
        await listener.listen()
        alerting = asyncio.create_task(Alerter(fleet, services.tunnels, services.probes).run())
        stack.callback(asyncio.create_task(services.results.run()).cancel)
        stack.callback(asyncio.create_task(services.owed.run()).cancel)
        stack.callback(asyncio.create_task(_collect_garbage()).cancel)
        ready()
        await _maintain(services, listener, holds_lock)
        alerting.cancel()
        listener.close()
        if holds_lock():
            paths.socket.unlink(missing_ok=True)
        if failures.unfinished:
            await asyncio.wait(failures.unfinished, timeout=_GRACE)
    return services.stopping.is_set() or not holds_lock()


async def _maintain(services: Services, listener: Listener, holds_lock: Callable[[], bool]) -> None:
    fleet = services.fleet
    prune_at = 0.0
    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(services.stopping.wait(), _MAINTENANCE_INTERVAL)
        if services.stopping.is_set() or fleet.writer.damaged.is_set():
            return
        # With its store deleted, nobody could read what this daemon writes. The next command starts another.
        if not os.path.lexists(fleet.reader.paths.store) or not holds_lock():
            log.warning("The store or its folder was deleted")
            return
        try:
            await listener.listen()
            await fleet.follow_config()
            if time.monotonic() > prune_at:
                prune_at = time.monotonic() + _PRUNE_INTERVAL
                keep_reserve(fleet.reader.paths.state)
                if await _prune(fleet):
                    prune_at = 0
        except Exception as error:
            log.warning("%s", failures.as_qdeck_error(error, fleet.writer))


async def _collect_garbage() -> None:
    """Python's own full collections are made rare for the polls' sake, so dead cycles would pile up for days."""
    while True:
        await asyncio.sleep(_COLLECTION_INTERVAL)
        _, *collections_since_the_last_full_one = gc.get_count()
        if any(collections_since_the_last_full_one):
            gc.collect()


async def _prune(fleet: Fleet) -> bool:
    now, keep = time.time(), _time_to_keep(fleet)
    async with fleet.writer.transaction() as db:
        if keep < math.inf:
            await clusters.prune_samples(db, now, keep)
            await alerts.prune(db, now - max(keep, _ALERT_LIFETIME))
        more = await jobs.prune(db, now, keep)
    fleet.hub.notify(["jobs"])
    return more


def _time_to_keep(fleet: Fleet) -> float:
    """History is deleted only on the word of a config that was read."""
    if fleet.config_error:
        return math.inf
    if fleet.config.is_blank:
        return max(fleet.config.keep_history, float(fleet.reader.meta("keep_history") or 0))
    return fleet.config.keep_history


async def _close_within_grace(close: Callable[[], Awaitable[None]]) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(close(), _GRACE)
