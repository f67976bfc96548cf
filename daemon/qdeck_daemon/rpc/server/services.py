"""What request handlers work with, and how each is tied to its request."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from qdeck_daemon import failures
from qdeck_daemon.actions.inquiries import Inquiries
from qdeck_daemon.actions.owed import OwedSubmits
from qdeck_daemon.actions.results import ResultsFetcher
from qdeck_daemon.actions.shells import job_to_reach
from qdeck_daemon.build import Installation
from qdeck_daemon.fleet import Fleet
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_daemon.rpc.messages import Reply, Request
from qdeck_daemon.rpc.server.caller import Caller
from qdeck_daemon.sessions.forwards import Forwards
from qdeck_daemon.sessions.keeper import JobSessions
from qdeck_daemon.sessions.probes import Probes
from qdeck_daemon.sessions.tunnels import Tunnels
from qdeck_store.records import Job


@dataclass
class Services:
    fleet: Fleet
    inquiries: Inquiries = field(default_factory=Inquiries)
    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    started_at: float = field(default_factory=time.time)
    installation: Installation = field(default_factory=Installation)
    open_shells: int = 0
    # Requests that change jobs or copy files.
    open_actions: int = 0
    # Clusters whose keys were typed at a login, with no keyring to keep them.
    typed_keys: set[str] = field(default_factory=set)
    open_requests: int = 0
    last_request_at: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self.sessions = JobSessions(self.fleet)
        self.tunnels = Tunnels()
        self.probes = Probes()
        self.forwards = Forwards(self.fleet, self.tunnels, self.sessions)
        self.results = ResultsFetcher(self.fleet)
        self.owed = OwedSubmits(self.fleet)

    async def place(self, cluster: str, uid: int | None) -> tuple[ClusterLink, Job | None]:
        """A job that a tunnel can reach, or None for the login host."""
        link = self.fleet.worker(cluster).link
        return link, None if uid is None else await job_to_reach(link, self.fleet.job(uid)[1])

    def close_sessions(self) -> None:
        self.sessions.close()
        self.forwards.close()
        self.tunnels.close()
        self.probes.close()

    def idle_for(self) -> float:
        return 0 if self.open_requests or self.sessions.count_jobs() else time.monotonic() - self.last_request_at

    def actions_under_way(self) -> int:
        return self.open_actions or len(failures.unfinished)


Handler = Callable[[Services, Caller, Any], Awaitable[Reply]]


class Handlers:
    """A decorator that notes which request a function serves. mypy checks that it gives that request's reply."""

    def __init__(self) -> None:
        self.by_op: dict[str, tuple[type[Request[Any]], Handler[Any]]] = {}

    def __call__(self, kind: type[Request[Reply]]) -> Callable[[Handler[Reply]], Handler[Reply]]:
        def register(handler: Handler[Reply]) -> Handler[Reply]:
            self.by_op[kind.op()] = (kind, handler)
            return handler

        return register
