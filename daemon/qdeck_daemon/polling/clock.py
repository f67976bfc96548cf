"""Keeping a cluster's clock set, through sleeps and changes of this machine's."""

import logging
import time

from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_store.errors import QdeckError

log = logging.getLogger(__name__)

_POLLS_BETWEEN_READINGS = 20
_SMALLEST_JUMP = 2


def has_passed(seconds: float, moment: float) -> bool:
    """By the wall clock, which goes on through a sleep but may be set back."""
    return not 0 <= time.time() - moment < seconds


class ClockKeeper:
    def __init__(self, link: ClusterLink) -> None:
        self._link = link
        self._read_at = float("-inf")
        self._noted_difference = _clock_difference()
        link.clock.offset = link.reader.cluster(link.name).clock_offset

    @property
    def has_jumped(self) -> bool:
        """Whether this machine has slept, or had its clock set, since `note_jump`."""
        return abs(_clock_difference() - self._noted_difference) > _SMALLEST_JUMP

    def note_jump(self) -> None:
        if self.has_jumped:
            self._read_at = float("-inf")
        self._noted_difference = _clock_difference()

    async def read_if_due(self, *, anyway: bool) -> None:
        link = self._link
        self.note_jump()
        if not (anyway or has_passed(_POLLS_BETWEEN_READINGS * link.config.poll, self._read_at)):
            return
        self._read_at, asked_at = time.time(), time.monotonic()
        try:
            reading = await link.backend.read_clock()
        except QdeckError as error:
            log.warning("%s: reading its clock: %s", link.name, error)
            return
        before = link.clock.offset
        link.clock.set(time.time() if reading is None else reading, time.monotonic() - asked_at)
        if link.clock.offset != before:
            log.info("%s: its clock differs from this machine's by %+.0f s", link.name, link.clock.offset)


def _clock_difference() -> float:
    return time.time() - time.monotonic()
