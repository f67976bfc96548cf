"""Catching up on jobs that came and went while the daemon was stopped, asleep or cut off."""

import logging

from qdeck_backends.interface import CatchesUp
from qdeck_daemon.tracking.link import Link
from qdeck_store.errors import NoAccounting, QdeckError
from qdeck_store.writing.writer import Transaction

log = logging.getLogger(__name__)

_REACH = 14 * 86400
# Longer than the budget ever delays a poll.
_INTERVALS_ASLEEP = 3
_SHORTEST_SLEEP = 60
# The question can be a heavy one, so it isn't repeated for ever.
_TRIES = 5


class Gaps:
    """A gap's start is stored with the poll that ends it, so that a failure or restart doesn't forget it."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._key = f"unseen_since:{link.name}"
        self._is_new = True
        self._failures = 0

    async def note(self, db: Transaction, last_poll: float | None, now: float, *, after_failure: bool) -> None:
        config = self._link.config
        is_new, self._is_new = self._is_new, False
        if last_poll is None or not isinstance(self._link.backend, CatchesUp):
            return
        asleep = max(_SHORTEST_SLEEP, _INTERVALS_ASLEEP * config.idle_poll + config.timeout)
        is_gap = is_new or now - last_poll > (config.idle_poll if after_failure else asleep)
        if is_gap and not self._link.reader.meta(self._key):
            await db.set_meta(self._key, str(max(last_poll, now - _REACH)))

    async def catch_up(self) -> None:
        link = self._link
        if not (since := link.reader.meta(self._key)) or not isinstance(link.backend, CatchesUp):
            return
        try:
            await link.ledger.catch_up(await link.backend.ended_since(float(since)))
        except QdeckError as error:
            log.warning("%s: catching up: %s", link.name, error)
            self._failures += 1
            if self._failures < _TRIES and not isinstance(error, NoAccounting):
                return
        self._failures = 0
        async with link.writer.transaction() as db:
            await db.set_meta(self._key, None)
