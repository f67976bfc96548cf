"""What request handlers work with."""

import asyncio
import time
from dataclasses import dataclass, field

from qdeck_daemon.actions.inquiries import Inquiries
from qdeck_daemon.fleet import Fleet


@dataclass
class Services:
    fleet: Fleet
    inquiries: Inquiries = field(default_factory=Inquiries)
    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    started_at: float = field(default_factory=time.time)
    open_shells: int = 0
    open_requests: int = 0
    last_request_at: float = field(default_factory=time.monotonic)

    def idle_for(self) -> float:
        return 0 if self.open_requests else time.monotonic() - self.last_request_at
