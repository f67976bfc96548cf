"""Everything that a client can ask of the daemon, each declared once: its name, its arguments and its reply."""

from functools import cache
from typing import Any, ClassVar, Generic, Literal, TypeVar, get_args

from msgspec import Struct

from qdeck_store.activity import Activity, Sample
from qdeck_store.answers import (
    ActionResult,
    Check,
    Clutter,
    Explanation,
    Fetched,
    FetchRequest,
    FileChange,
    FolderListing,
    Leftover,
    LogChunk,
    Placement,
    Rank,
    Spending,
    Usage,
)
from qdeck_store.forms import Field
from qdeck_store.log_search import LogExcerpt, LogSearch
from qdeck_store.manifests import Results
from qdeck_store.profile import TargetKind
from qdeck_store.ranges import TaskRow
from qdeck_store.records import Job
from qdeck_store.sessions import Forward, JupyterServer
from qdeck_store.spec import JobSpec, Resize, Restart, ShellSpec

Reply = TypeVar("Reply")

# Each cluster's error, or None where it answered.
ClusterErrors = dict[str, str | None]


class Request(Struct, Generic[Reply], frozen=True, forbid_unknown_fields=True):
    # It keeps its form in every version, so that any client can replace any daemon.
    is_versionless: ClassVar[bool] = False
    # Neither a new daemon nor a cluster's new name may cut it short.
    is_action: ClassVar[bool] = False
    # If the daemon dies while serving it, nobody knows whether it was carried out.
    changes_jobs: ClassVar[bool] = False

    @classmethod
    def op(cls) -> str:
        """Its name on the socket."""
        return cls.__name__.lower()


class JobChange(Request[Reply], frozen=True):
    is_action = True
    changes_jobs = True


@cache
def reply_type(kind: type) -> Any:
    """The type between the brackets in a request's declaration."""
    return get_args(vars(kind)["__orig_bases__"][0])[0]


class Build(Struct, frozen=True):
    """Which code a daemon or a client runs."""

    folder: str
    digest: str
    version: str
    store_format: int
    written_at: float


class DaemonStatus(Struct, frozen=True):
    """A daemon of an earlier release leaves out the fields that have defaults."""

    pid: int
    version: str
    protocol: int
    started_at: float
    clusters: list[str]
    build: Build | None = None
    shells: int = 0
    actions: int = 0
    # Jobs that have a tunnel or a mirror.
    connected_jobs: int = 0
    # The clusters that would need the user to log in again.
    logins: list[str] | None = None
    first_daemon_host: str | None = None
    config_error: str | None = None


class Status(Request[DaemonStatus], frozen=True):
    is_versionless = True


class Stop(Request[None], frozen=True):
    is_versionless = True


class Start(Request[DaemonStatus], frozen=True):
    """Apply the config as it is now."""


class CheckStore(Request[Check], frozen=True):
    pass


class Watch(Request[None], frozen=True):
    """Never answered. While it is open, the daemon polls at the quicker interval and sends notices, one at once."""

    clusters: list[str] | None = None


class Refresh(Request[ClusterErrors], frozen=True):
    """Poll now."""

    cluster: str | None = None
    only: Literal["jobs", "nodes", "scratch", "unpolled"] | None = None


class Freshen(Request[None], frozen=True):
    """Poll old jobs if the budget allows, and with `capacity` list old nodes in any case."""

    clusters: list[str]
    capacity: bool


class FindJob(Request[ClusterErrors], frozen=True):
    """Search the queue and accounting for a job that the store lacks."""

    cluster: str | None
    job_id: str


class Login(Request[str], frozen=True):
    cluster: str
    environ: dict[str, str]


class Logout(Request[str], frozen=True):
    cluster: str


class Detect(Request[list[str]], frozen=True):
    """Name the schedulers that answer at a config table's `host`, `ssh_config` and `setup`."""

    table: dict[str, Any]
    environ: dict[str, str]


class ConfigFields(Request[list[Field]], frozen=True):
    """List a scheduler's own config keys."""

    scheduler: str


class AddCluster(Request[None], frozen=True):
    """Check a cluster's table, add it to the config file and start polling it."""

    name: str
    table: dict[str, Any]


class RemoveCluster(Request[None], frozen=True):
    name: str


class RenameCluster(Request[str], frozen=True):
    old: str
    new: str


class SetDefaults(Request[None], frozen=True):
    """Change keys of a cluster's defaults in the config file. None takes a key out."""

    cluster: str
    values: dict[str, Any]


class CheckDefaultJob(Request[list[Check]], frozen=True):
    cluster: str


class Doctor(Request[list[Check]], frozen=True):
    is_action = True

    cluster: str
    run_jobs: bool = False


class Preview(Request[str], frozen=True):
    """Give exactly what a submit would send."""

    cluster: str
    spec: JobSpec


class Submit(JobChange[ActionResult], frozen=True):
    """The new job is in the store by the time of the reply."""

    cluster: str
    spec: JobSpec


class Act(JobChange[list[ActionResult]], frozen=True):
    """Kill, hold, release or clear jobs, and read them back. Those that no longer match `filters` are spared."""

    action: str
    uids: list[int]
    filters: tuple[str, ...] = ()
    # By uid, each range's id and task ids as the user saw them. Its row may have lost tasks since.
    ranges: dict[int, TaskRow] = {}


class RestartJobs(JobChange[list[ActionResult]], frozen=True):
    uids: list[int]
    how: Restart
    # The variables of the shell that asks, as those of the first submit were never stored.
    environment: dict[str, str]


class ResizeJob(JobChange[str], frozen=True):
    uid: int
    change: Resize


class PreviewDeletion(Request[list[ActionResult]], frozen=True):
    """Say, for each job, what deleting it would remove, or why it can't be deleted."""

    uids: list[int]


class DeleteJobs(JobChange[list[ActionResult]], frozen=True):
    """Remove finished jobs from their clusters, with their files."""

    uids: list[int]


class OperationCall(Struct, frozen=True):
    """An Operation on a job's uid, or on a pool's or node's name, with its fields as they were typed."""

    cluster: str
    target: TargetKind
    name: str
    subject: str | int
    values: dict[str, Any]


class Operate(JobChange[str], frozen=True):
    call: OperationCall


class WorkAtRisk(Request[str | None], frozen=True):
    """Say what running work an operation would stop at this moment, if any."""

    call: OperationCall


class Look(Request[None], frozen=True):
    """Bring one job up to date in the store."""

    uid: int


class DivideRanges(Request[None], frozen=True):
    """Give the tasks of these rows that the ids name rows apart from the rest, or with `singly` one each."""

    uids: list[int]
    ids: list[str]
    singly: bool = False


class ReadRecords(Request[dict[int, str]], frozen=True):
    """Store what jobs' own scripts wrote about them. The reply has the errors, by uid."""

    uids: list[int]


class ReadLog(Request[LogChunk], frozen=True):
    """A negative offset counts from the end. A reply has at most 4 MiB."""

    uid: int
    stream: Literal["stdout", "stderr"]
    offset: int
    length: int


class SearchLog(Request[LogExcerpt | None], frozen=True):
    """None if the log has no host to search it. Progress comes meanwhile, so that a client can give up."""

    uid: int
    stream: Literal["stdout", "stderr"]
    search: LogSearch


class Explain(Request[Explanation], frozen=True):
    uid: int
    # If no user asked, the question counts towards the polling budget, and may be put off.
    is_unasked: bool = False


class FindRank(Request[Rank | None], frozen=True):
    uid: int


class Recall(Request[JobSpec], frozen=True):
    """Ask the scheduler what a job runs, where qdeck didn't submit it."""

    uid: int


class MeasureUsage(Request[Usage], frozen=True):
    uid: int
    # As in Explain.
    is_unasked: bool = False


class ReadSamples(Request[list[Sample]], frozen=True):
    """Give what a job's own script has noted of its use."""

    uid: int


class Probe(Request[Activity], frozen=True):
    """Say what a running job uses now. The shells on its nodes stay for the next such request."""

    uid: int


class ReadLimits(Request[list[str]], frozen=True):
    """Store the user's limits. The reply says what could not be read."""

    cluster: str
    # In seconds.
    unless_within: float = 0
    # Whether to poll the jobs first, which say who holds each limit.
    with_jobs: bool = True


class Place(Request[list[Placement]], frozen=True):
    """Judge each of a cluster's queues for a job."""

    cluster: str
    spec: JobSpec
    is_draft: bool = False


class AddUpSpending(Request[tuple[list[Spending], str | None]], frozen=True):
    """The reply also says why the sums may be too low."""

    cluster: str
    seconds: float


class ListOthers(Request[list[Job] | None], frozen=True):
    """List a user's or an account's jobs without storing them. The reply is None where the store has everyone's."""

    cluster: str
    user: str | None
    account: str | None


class Fetch(Request[Fetched], frozen=True):
    is_action = True

    uid: int
    wanted: FetchRequest


class TaskFiles(Struct, frozen=True):
    # Each file's size and the time of its last change, by its name in the job's folder.
    files: dict[str, tuple[int, float]]
    # When the first job was submitted to that folder after this one had ended.
    taken_over_at: float | None


class FindTaskFiles(Request[TaskFiles], frozen=True):
    """The files in a job's folder that have one of these very names, or that match one of a few patterns."""

    uid: int
    names: list[str]
    patterns: list[str]


class CopyTaskFiles(Request[dict[str, str]], frozen=True):
    """Copy files from a job's folder into an empty one here. The reply says why each of the others did not come."""

    is_action = True

    uid: int
    names: list[str]
    into: str
    # Whether `clean` may then remove them.
    counts_as_fetched: bool = False


class FindResultsFolder(Request[str], frozen=True):
    """Make the folder on this machine for the results of a job that has the key `results`."""

    uid: int


class BringResults(Request[Results], frozen=True):
    """Wait until the daemon has done what it can about the results of such a job, which has ended."""

    is_action = True

    uid: int


class Diff(Request[list[FileChange]], frozen=True):
    """Compare the files that a job was sent with another job's, or with those that it would be sent now."""

    uid: int
    other_uid: int | None


class RemotePath(Struct, frozen=True):
    """A path in the folder of the job with this uid. Without one, it starts at the user's home on the cluster."""

    cluster: str
    uid: int | None
    path: str
    # Whether it is from the config, where $NAME stands for one of the cluster's variables.
    has_variables: bool = False


class ListFiles(Request[FolderListing], frozen=True):
    place: RemotePath
    most: int
    # How many seconds may go on measuring the folders in it.
    measure_for: float | None = None


class ReadFile(Request[LogChunk], frozen=True):
    place: RemotePath
    offset: int
    length: int


class GetFiles(Request[Fetched], frozen=True):
    is_action = True

    place: RemotePath
    wanted: FetchRequest


class PutFiles(Request[tuple[list[str], list[str]]], frozen=True):
    """Make `place` a copy of a file or folder of this machine. The reply has the files' paths there, and notes."""

    is_action = True

    source: str
    place: RemotePath
    overwrite: bool


class RemoveFiles(Request[None], frozen=True):
    """They are all on one cluster. None is removed if a live job uses any."""

    is_action = True

    places: list[RemotePath]


class FindClutter(Request[list[Clutter]], frozen=True):
    cluster: str
    # In seconds.
    older: float | None
    unfetched: bool


class RemoveClutter(Request[dict[str, str | None]], frozen=True):
    """The reply says, for each path, why it was not removed."""

    is_action = True

    search: FindClutter
    paths: list[str]


class RunOnHost(Request[int], frozen=True):
    """Run a command on the login host, with the client's input and output. The reply is its exit status."""

    cluster: str
    words: tuple[str, ...]


class RunInJob(Request[int], frozen=True):
    """The same where a job runs."""

    uid: int
    words: tuple[str, ...]


class Attach(Request[int], frozen=True):
    """Join the client's terminal to a job's kept shell. The reply is the shell's status, or 0 if it goes on."""

    uid: int
    term: str
    columns: int
    rows: int


class ServeSsh(Request[int], frozen=True):
    """Be an SSH server on the client's input and output, for the job of this uid or else for the login host."""

    cluster: str
    uid: int | None


class SshHostKey(Request[str], frozen=True):
    """Give that server's public key."""


class StartForward(Request[tuple[Forward, bool]], frozen=True):
    """The reply also says whether a server listens on the node's port."""

    uid: int
    port: int
    # 0 leaves the choice to the daemon.
    local_port: int


class StopForwards(Request[None], frozen=True):
    local_ports: list[int]


class ForwardProblems(Request[dict[int, str]], frozen=True):
    """Say, by local port, why forwards don't work at present."""


class ReachNotebook(Request[JupyterServer | None], frozen=True):
    """Forward the port of a job's JupyterLab, if that has started. The reply has the port on this machine."""

    uid: int


class WriteRedirect(Request[str], frozen=True):
    """Write a private page that leads a browser on to this address, and remove it soon. The reply is its path."""

    url: str


class FolderInJob(Request[str], frozen=True):
    """Say where the job of this uid works, as its node sees that. Without one it is the home on the login host."""

    cluster: str
    uid: int | None


class ExposePorts(Request[str | None], frozen=True):
    """Let a job reach these addresses of this machine while it runs. The reply says why it can't at present."""

    uid: int
    addresses: tuple[tuple[str, int], ...]


class MirrorFiles(Request[str | None], frozen=True):
    """Keep files the same in a folder here and in a job's, while it runs. The reply says why they aren't at present."""

    uid: int
    folder: str
    # Files and folders to mirror, and files among them to leave out.
    names: tuple[str, ...]
    ignored: tuple[str, ...]
    # A JSON file with the hash that each file had when both sides last agreed.
    record: str


class FindLeftovers(Request[list[Leftover]], frozen=True):
    cluster: str


class RemoveLeftovers(Request[list[str | None]], frozen=True):
    """The reply says, for each, why it was not removed."""

    is_action = True

    cluster: str
    leftovers: list[Leftover]


class Shell(Request[int], frozen=True):
    """Open a shell. The reply is its exit status."""

    cluster: str
    # In a new interactive job, in the job of this uid, on the node of this name, or else on the login host.
    where: ShellSpec | int | str | None
    term: str
    columns: int
    rows: int
