"""What backends answer, and ask, on demand. These pass through the socket, and are not stored."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Literal

from msgspec import Struct


class LogChunk(Struct, frozen=True):
    data: bytes
    # Where `data` starts, and the whole log's size now.
    offset: int
    size: int


class Rank(Struct, frozen=True, kw_only=True):
    """Where a waiting job stands among the others."""

    priority: float | None = None
    # What the priority is made of, by the scheduler's own figures.
    parts: dict[str, float] = {}
    # 1 for the first of the `waiting` jobs that compete with it.
    place: int | None = None
    waiting: int | None = None
    # Whether only the user's own jobs are counted.
    is_among_own: bool = False


class Explanation(Struct, frozen=True):
    """Why a job waits, in plain words."""

    summary: str
    # The scheduler's own messages.
    details: tuple[str, ...] = ()
    expected_start: float | None = None
    # No node can ever satisfy the request.
    impossible: bool = False
    # Values for `resize`, by key, with which it could start.
    smaller: dict[str, int] = {}
    # A queue in which it could start as it is.
    other_queue: str | None = None
    # Whether it takes whole nodes, however few slots it asks for.
    has_whole_nodes: bool = False
    # Whether one of the user's limits, or a reservation, may be the cause. The daemon then looks up the figures.
    is_limited: bool = False
    # The ids of the jobs that it waits for, and that ended the wrong way.
    failed_dependencies: tuple[str, ...] = ()
    rank: Rank | None = None


class Forecast(Struct, frozen=True, kw_only=True):
    """What a scheduler says of a job that it is only asked about."""

    start: float | None = None
    # False if the start may only allow for waiting jobs that would not in fact go first.
    is_firm: bool = True
    # Whether the job itself asks not to start sooner.
    is_chosen: bool = False
    refusal: str | None = None
    is_lasting: bool = True


class Fit(StrEnum):
    NOW = "fits now"
    WAIT = "would wait"
    UNKNOWN = "unknown"
    NEVER = "never"


class Placement(Struct, frozen=True):
    cluster: str
    """The cluster's name."""
    pool: str
    """The queue's name."""
    fit: Fit
    """How soon the job could start there."""
    why: str
    """The reason."""
    slots_free: int | None
    """How many slots are free there."""
    slots_waiting: int | None
    """How many slots other jobs are waiting for."""
    expected_start: str | None = None
    """When a job that would wait is expected to start."""
    needs_queue: bool = False
    """Whether the job names another queue, and so would have to be changed to go here."""


class Spending(Struct, frozen=True, kw_only=True):
    """What the jobs of one name and one account have had of a cluster. Each task counts as a job."""

    cluster: str
    """The cluster's name."""
    account: str | None
    """The account that paid."""
    name: str | None
    """The jobs' name."""
    jobs: int
    """How many there were. Each task counts as a job."""
    core_hours: float
    """The core-hours that they held."""
    gpu_hours: float
    """The GPU-hours that they held."""
    wasted_core_hours: float | None
    """The core-hours held without computing. It is null if no run's CPU time is known."""
    failed_core_hours: float
    """The core-hours held by jobs that failed, whether they computed or not."""


class Usage(Struct, frozen=True):
    """What a job's latest run has used so far, over all its slots."""

    cpu_time: float | None = None
    peak_memory: int | None = None
    # The highest of all its earlier runs, where the same reply tells that.
    earlier_peak_memory: int | None = None
    # Whether the peak takes in the page cache, which fills any limit without harm.
    includes_cache: bool = False
    # Set where the job was given more slots than it asked for.
    asked_slots: int | None = None
    has_whole_nodes: bool = False


class Leftover(Struct, frozen=True):
    """Something of the user's on scratch; with `error`, a place that couldn't be searched."""

    # None on a shared file system.
    node: str | None
    path: str
    job_id: str | None = None
    # Set where qdeck made the folder for a job that is known to be over. Only such a folder can be removed.
    tag: str | None = None
    size: int | None = None
    # Copying back failed, so this is the only copy of the job's results.
    has_results: bool = False
    error: str | None = None


class Check(Struct, frozen=True):
    """One finding of `doctor`."""

    name: str
    ok: bool
    detail: str
    remedy: str | None = None
    # Changes to the cluster's defaults that would help. None takes a key out, and "" is for the user to fill in.
    defaults: dict[str, str | list[str] | None] | None = None


class Prompt(Struct, frozen=True):
    """A question for the user during a login. The answer to a `confirm` is "yes" or "no"."""

    text: str
    secret: bool = True
    confirm: bool = False
    # Only to be shown, as a server's banner is. Its answer is ignored.
    notice: bool = False


class Progress(Struct, frozen=True):
    label: str
    done: int
    total: int


class ActionResult(Struct, frozen=True):
    """How an action went for one job, with the exit status that a command would give."""

    ref: str
    """The job's REF. After a restart, it is that of the job to follow."""
    status: int
    """The exit status that a command for this job alone would give."""
    message: str
    """What happened."""
    notes: Sequence[str] = ()
    """Sentences on what else you should know, such as which files were left out."""
    other_refs: Sequence[str] = ()
    """The further jobs of a submit that made several."""

    @property
    def refs(self) -> list[str]:
        return [self.ref, *self.other_refs]


class FetchRequest(Struct, frozen=True):
    patterns: Sequence[str]
    # An absolute path on this machine.
    into: str
    # Whether to bring the files that the job didn't make or change, too.
    everything: bool = False
    overwrite: bool = False
    # In place of `patterns`: one file or folder, by its very name, and the name that it gets in `into`.
    source: str | None = None
    new_name: str = "."
    # Whether to pass over caches and environments, and the most bytes to bring.
    only_results: bool = False
    limit: int | None = None


class Fetched(Struct, frozen=True):
    """Files by their names in the job's folder."""

    # Those that are here now, whether or not they had to be copied.
    names: list[str]
    # Those whose place is taken by a file that exists only here.
    kept: list[str]
    # Why each of these did not arrive.
    failed: dict[str, str]
    # What each of these is, if not a file.
    skipped: dict[str, str]
    # How many were passed over as uploads, and how many as written before the job or by a later one.
    inputs: int
    others: int
    # Where the request's `limit` kept anything from being brought: the size of each file that would have been.
    withheld: dict[str, int] = {}


class FileEntry(Struct, frozen=True, array_like=True, gc=False):
    """One name in a folder."""

    name: str
    kind: Literal["file", "folder", "link", "other"]
    # None for a folder that has not been measured.
    size: int | None = None
    modified_at: float | None = None


class FolderListing(Struct, frozen=True):
    # As the cluster would write it.
    path: str
    entries: list[FileEntry]
    # False if `path` is a file, which is then the only entry, or if there is no such path.
    is_folder: bool = True
    # False if a limit on their number, or on the time to measure them, was reached.
    is_complete: bool = True


class FileChange(Struct, frozen=True):
    """How one file differs between two sets of a job's files."""

    name: str
    """The file's name."""
    change: str
    """It was `added`, `removed` or `changed`."""
    patch: str | None = None
    """A unified diff."""
    note: str | None = None
    """Why there is no diff."""


class Clutter(Struct, frozen=True, kw_only=True):
    """Something that qdeck made on a cluster, and that `clean` may remove."""

    cluster: str
    """The cluster's name."""
    kind: Literal["job", "snapshot", "environment"]
    """What the folder holds."""
    path: str
    """Its path."""
    of: str | None = None
    """The REF of a job, or the project of a snapshot."""
    size: int | None = None
    """Its size."""
    kept: str | None = None
    """Why it stays, if it does."""
    removed: bool = False
    """Whether this command removed it."""
