"""The part that every scheduler has: listing jobs and capacity."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from qdeck_backends.transport.base import Command, Transport
from qdeck_store.answers import Check
from qdeck_store.config.loading import ClusterConfig
from qdeck_store.errors import BadReply
from qdeck_store.forms import Field
from qdeck_store.profile import Profile
from qdeck_store.records import Job, Node, Pool, Scratch


@dataclass(frozen=True, slots=True)
class Context:
    """What the daemon gives a backend."""

    # Its `options` are already parsed by the backend's `config_fields`.
    config: ClusterConfig
    transport: Transport
    # A private folder for the backend's own files; create it when needed. Its name outlasts a rename.
    state_dir: Path
    # Call once for each request to the scheduler that doesn't go through the transport.
    count_request: Callable[[], None] = lambda: None
    # Ask for a poll soon, on knowing that something changed.
    wake: Callable[[], None] = lambda: None


class Capacity(NamedTuple):
    nodes: Sequence[Node]
    pools: Sequence[Pool]
    # Disk figures that come free with the nodes.
    scratch: Sequence[Scratch] = ()


class Backend(ABC):
    """Builds requests and parses replies for one cluster.

    Any doubt about a reply is an exception (see qdeck_store.errors), never an empty or partial answer. Methods may be
    called concurrently. The constructor does no I/O, and raises UsageError for a config that can't work.
    """

    # The scheduler's own keys in [clusters.NAME].
    config_fields: ClassVar[tuple[Field, ...]] = ()
    # Succeeds on a host where this scheduler answers; None if it can't be detected.
    probe: ClassVar[Command | None] = None
    # How long after a job leaves the queue its outcome may still turn up.
    accounting_lag: ClassVar[float] = 120
    # How long it usually takes. The search for an unknown id goes on for this long.
    accounting_delay: ClassVar[float] = 0
    # Whether an array can gain tasks after its submit, which then have a later `submitted_at` than it has.
    tasks_come_later: ClassVar[bool] = False
    # Whether a job can be given more slots than it asked for, which only `usage` tells.
    rounds_up_slots: ClassVar[bool] = False
    # Whether nodes are listed at every second poll while nobody looks, as they must be if pools bill or raise alerts.
    keeps_nodes_fresh: ClassVar[bool] = False
    # The variables that say which scheduler the commands reach. They keep the daemon's values in a submitter's.
    addressing_variables: ClassVar[tuple[str, ...]] = ()

    # Set on the class; `survey` replaces it on the instance with what it learns.
    profile: Profile
    # Set by `survey`: names for the scheduler that gives out the job ids, the same from each of its login nodes.
    # One that shares none with the last survey's is another scheduler. Empty if there is no telling.
    identity: tuple[str, ...] = ()

    def __init__(self, context: Context) -> None:
        self.context = context
        self.config = context.config
        self.transport = context.transport

    @abstractmethod
    async def survey(self) -> None:
        """Learn the slow-changing set-up. Succeeds once before any other request, and is repeated hourly."""

    @abstractmethod
    def list_records(self) -> AsyncGenerator[Sequence[Hashable], None]:
        """The whole queue, as batches of raw records that stay equal while their jobs don't change.

        Only records that the last poll lacked are parsed, so keep ticking values such as elapsed time out of them.
        A backend with no cheaper form yields Jobs.
        """

    def parse_record(self, record: Any) -> Iterable[Job]:
        """The jobs in one record: one for each task, where it stands for a range of an array's tasks.

        A listing may hold jobs in a final state. It may hold an array's own row too, to give its name and reason.
        """
        return (record,)

    @abstractmethod
    async def look(self, jobs: Sequence[Job]) -> list[Job]:
        """What a listing would say now about these jobs; for an array, all its tasks. Absent ones have left."""

    async def look_closely(self, jobs: Sequence[Job]) -> list[Job]:
        """A `look` just before an action. Add each job's `submitted_at` if a listing can leave it out."""
        return await self.look(jobs)

    def array_size(self, array: Job) -> int | None:
        """How many tasks it has in all, if the scheduler has said. Its outcome then waits for no others."""
        return None

    @abstractmethod
    async def outcomes(self, jobs: Sequence[Job]) -> list[Job]:
        """In one batch, how these jobs and tasks ended, leaving out those not known yet. May raise NoAccounting.

        Beware of an older job with the same id, and of the runs before a requeue.
        """

    @abstractmethod
    async def capacity(self) -> Capacity: ...

    async def read_clock(self) -> float | None:
        """The time by the clock that dates its jobs, without asking the scheduler. None if it is this machine's."""
        if self.transport.is_local:
            return None
        answer = (await self.transport.run(Command(["date", "+%s"], scheduler=False))).output("date")
        if not answer.strip().isdigit():
            raise BadReply("The login host's `date` gave no time.")
        return float(answer)

    async def checks(self) -> list[Check]:
        """For `doctor`: what this scheduler needs beyond a listing, such as its commands and accounting."""
        return []

    async def close(self) -> None:  # noqa: B027
        """Let go of sessions and tasks. The daemon closes the transport."""
