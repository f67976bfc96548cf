"""Counting a cluster's scheduler commands, and pacing the ones that nobody asked for."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from qdeck_store.config.loading import COMMANDS_OF_A_FULL_POLL, ClusterConfig
from qdeck_store.errors import NotConnected, Unreachable

# Set in the tasks that serve a user's request.
on_request: ContextVar[bool] = ContextVar("on_request", default=False)
_sent_at: ContextVar[list[float] | None] = ContextVar("sent_at", default=None)
_is_unasked: ContextVar[bool] = ContextVar("is_unasked", default=False)

_INTERVALS_COUNTED = 10
_RATE_SPAN = 600
# One wait lasts three intervals at most, or as many as make up for this many commands.
_LONGEST_WAIT, _MOST_MADE_UP = 3, 6
_WAITS_FOR_EXCESS = 20
# Questions that a dashboard asks by itself get one part of the budget in this many.
_PARTS_FOR_UNASKED = 4


class Budget(NamedTuple):
    """So many commands for each interval between two polls."""

    interval: float
    commands: float

    @classmethod
    def of(cls, config: ClusterConfig, *, watched: bool, awaited: bool = False) -> "Budget":
        # Only a poll shows the end of a user's own script, or of a job that got SIGKILL.
        if awaited:
            return cls(config.poll, COMMANDS_OF_A_FULL_POLL)
        if watched:
            return cls(config.poll, config.commands_per_poll)
        return cls(config.idle_poll, config.commands_per_idle_poll)

    @property
    def seconds_per_command(self) -> float:
        return self.interval / self.commands


@contextmanager
def as_one_request() -> Iterator[None]:
    """NotConnected promises that nothing was sent, which a later step of the same submit or action can't."""
    sent_at: list[float] = []
    token = _sent_at.set(sent_at)
    try:
        yield
    except NotConnected as error:
        if sent_at:
            raise Unreachable(str(error)) from error
        raise
    finally:
        _sent_at.reset(token)


class Meter:
    def __init__(self) -> None:
        self._since = time.monotonic()
        # When commands were sent: those that a user asked for, and the others.
        self._requested: deque[float] = deque()
        self._unrequested: deque[float] = deque()
        # How many unrequested commands have been sent beyond their share. Longer waits make up for them.
        self._excess = 0.0
        # How many have been sent since the latest poll began. None during the first, which also reads the set-up.
        self._in_this_poll: int | None = None
        # When the latest unrequested commands were sent.
        self._budgeted: deque[float] = deque(maxlen=100)
        # When the latest question that nobody asked for began, and how many commands it took.
        self._unasked_at, self._unasked_commands = 0.0, 0

    def count_request(self) -> None:
        """A call to a web service, which is counted but sets its own limits."""
        now = time.monotonic()
        times = self._requested if on_request.get() else self._unrequested
        times.append(now)
        if (sent_at := _sent_at.get()) is not None:
            sent_at.append(now)

    def count_command(self) -> None:
        self.count_request()
        if not on_request.get():
            self._excess += 1
            self._budgeted.append(time.monotonic())
            self._unasked_commands += _is_unasked.get()
            if self._in_this_poll is not None:
                self._in_this_poll += 1

    def begin_unasked(self, budget: Budget) -> bool:
        """Charge the rest of this task to the budget. False if such questions have had their part of it."""
        now = time.monotonic()
        if now < self._unasked_at + self._unasked_commands * _PARTS_FOR_UNASKED * budget.seconds_per_command:
            return False
        self._unasked_at, self._unasked_commands = now, 0
        on_request.set(False)
        _is_unasked.set(True)
        return True

    def has_room(self, budget: Budget) -> bool:
        """Whether one more poll now keeps the last few intervals within their share."""
        since = time.monotonic() - _INTERVALS_COUNTED * budget.interval
        return sum(at >= since for at in self._budgeted) < (_INTERVALS_COUNTED - 2) * budget.commands

    def intervals_to_wait(self, budget: Budget) -> float:
        """One, unless polls have cost more than their share. It grows as a poll's later questions go out.

        A wait makes up for all of the latest poll, and for a little of any older excess, such as that of connecting.
        """
        share = budget.commands
        due = min(self._excess, max(self._in_this_poll or 0, share) + max(share / 2, self._excess / _WAITS_FOR_EXCESS))
        return max(1, min(due, max(_LONGEST_WAIT * share, _MOST_MADE_UP)) / share)

    def end_wait(self, seconds: float, budget: Budget) -> None:
        """Call as the next poll starts. A wait that was cut short makes up for only part of the excess."""
        self._excess = max(self._excess - seconds / budget.seconds_per_command, -budget.commands)
        self._in_this_poll = 0

    def rate(self, *, requested: bool) -> float:
        """Commands a minute over the last ten."""
        now = time.monotonic()
        times = self._requested if requested else self._unrequested
        while times and times[0] < now - _RATE_SPAN:
            times.popleft()
        return round(len(times) * 60 / min(max(now - self._since, 60), _RATE_SPAN), 1)
