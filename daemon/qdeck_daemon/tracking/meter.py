"""Counting a cluster's scheduler commands, and pacing the ones that nobody asked for."""

import time
from collections import deque
from contextvars import ContextVar

# Set in the tasks that serve a user's request.
on_request: ContextVar[bool] = ContextVar("on_request", default=False)

# With the default intervals: 6 a minute with a dashboard open, and 1.5 without.
COMMANDS_PER_INTERVAL = 3
_WINDOW = 600


class Meter:
    def __init__(self) -> None:
        self._since = time.monotonic()
        self._times: dict[bool, deque[float]] = {False: deque(), True: deque()}
        self._debt = 0.0

    def count_request(self) -> None:
        """A call to a web service, which is counted but sets its own limits."""
        self._times[on_request.get()].append(time.monotonic())

    def count_command(self) -> None:
        self.count_request()
        self._debt += not on_request.get()

    def intervals_to_wait(self) -> float:
        """Call once a poll: more than one if polls have lately cost more than their share."""
        self._debt = max(self._debt - COMMANDS_PER_INTERVAL, -COMMANDS_PER_INTERVAL)
        extra = min(max(self._debt, 0), COMMANDS_PER_INTERVAL / 2)
        self._debt -= extra
        return 1 + extra / COMMANDS_PER_INTERVAL

    def rate(self, *, requested: bool) -> float:
        """Commands a minute over the last ten."""
        now = time.monotonic()
        times = self._times[requested]
        while times and times[0] < now - _WINDOW:
            times.popleft()
        return round(len(times) * 60 / min(max(now - self._since, 60), _WINDOW), 1)
