"""One small Protocol for each ability.

Actions get stored jobs: plain ones, single tasks, or whole arrays (`job.tasks` is set). They only send; the daemon
confirms the effect by reading the job back.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

from qdeck_backends.transfer.storage import Storage
from qdeck_backends.transport.base import Ask, ByteStream, Command, Report, Terminal, Window
from qdeck_store.answers import Explanation, Forecast, Leftover, LogChunk, Rank, Usage
from qdeck_store.limits import Demand, Standing
from qdeck_store.log_search import LogExcerpt, LogSearch
from qdeck_store.profile import Operation
from qdeck_store.records import Job, Node, Scratch
from qdeck_store.spec import JobSpec, Resize, ShellSpec

# The scheduler's words for each job id that it refused. A job left out was accepted, as far as the reply tells.
Refusals = dict[str, str]
Stream = Literal["stdout", "stderr"]


@dataclass(frozen=True, slots=True)
class Plan:
    """Exactly what a submit will send."""

    spec: JobSpec
    tag: str
    # The job's folder on the cluster.
    folder: str | None
    # For --dry-run and the form: the script or request, and how it is sent. Without secrets.
    preview: str
    # The backend's own: whatever `stage` and `send` need.
    payload: Any = None
    # Sentences that the user should read before relying on the job.
    notes: tuple[str, ...] = ()
    # Set by the daemon for `stage` if it has made the folder, which spares a round trip.
    has_folder: bool = False


@runtime_checkable
class Submits(Protocol):
    async def plan(self, spec: JobSpec, tag: str) -> Plan:
        """Change nothing. The spec has the config's defaults and only declared keys; UsageError names a bad one."""

    async def stage(self, plan: Plan, report: Report) -> str | None:
        """Do all that comes before the job exists, but for the uploads of a backend that `HasFolders`.

        A receipt is stored and handed back.
        """

    async def send(self, plan: Plan, receipt: str | None) -> list[Job]:
        """Submit, once. Gives the new job, or each task of an array, with what the plan says of it.

        Raise Refused only when the job certainly doesn't exist; after any other error the daemon calls `find`.
        """

    async def find(self, tag: str, receipt: str | None, since: float) -> list[Job]:
        """The job or tasks sent with this tag, queued or finished; empty if there is no trace.

        Where a submit takes several requests, make those that are left. While some remain, this and `send` raise
        OutcomeUnknown with a message for the user, and the daemon calls this again after each poll.
        """


@runtime_checkable
class SubmitsInParts(Protocol):
    """One native file can make several jobs or arrays. `send` and `find` give them all."""

    def part_of(self, spec: JobSpec, made: Sequence[Job]) -> str | None:
        """The `part` under which the spec makes only this job, or these tasks. None if it makes no other."""


@runtime_checkable
class ReadsDirectives(Protocol):
    """Lets a cluster's defaults give way to what a job says in the scheduler's own syntax."""

    def directed(self, spec: JobSpec) -> dict[str, str]:
        """What the spec's `native` file and its `directives` set, with the values as they are written.

        A setting that does the work of a job-file key goes under that key. Any other goes under one spelling of its
        own name, which is no job-file key.
        """


class Objection(NamedTuple):
    """Why a scheduler would refuse a job."""

    words: str
    # The job-file key that would help, and a value for it as the config takes it, if one is known.
    key: str | None = None
    value: str | None = None
    # Whether the trouble is that the key is set at all.
    is_unwanted: bool = False


@runtime_checkable
class TriesSubmits(Protocol):
    async def try_submit(self, plan: Plan) -> Objection | None:
        """Ask whether the job would be accepted, without making it. The plan's folder doesn't exist."""


@runtime_checkable
class StatesDemands(Protocol):
    def demand_of(self, plan: Plan) -> Demand:
        """What the job asks for, where its directives have a say beside its keys."""


@runtime_checkable
class Forecasts(Protocol):
    async def forecast(self, plans: Sequence[Plan]) -> list[Forecast]:
        """Ask whether and when each job would start, without making it. The plans' folders don't exist."""


@runtime_checkable
class ReadsLimits(Protocol):
    async def standing(self) -> Standing:
        """The limits on the user. What the site keeps private is named in its `gaps`."""


@runtime_checkable
class ListsOthers(Protocol):
    async def jobs_of(self, user: str | None, account: str | None) -> list[Job]:
        """The queue's jobs and tasks of this user and this account, whatever `users` says. None stands for any."""


@runtime_checkable
class Recalls(Protocol):
    async def recall(self, job: Job) -> JobSpec:
        """What a job or array that qdeck didn't submit runs, and what it asked for, as a spec to run it again by.

        It has `native` and `args`, or `command`, and its absolute `workdir`. Raises Refused if these can't be had.
        """


@runtime_checkable
class Kills(Protocol):
    async def kill(self, jobs: Sequence[Job]) -> Refusals: ...


@runtime_checkable
class Holds(Protocol):
    async def hold(self, jobs: Sequence[Job]) -> Refusals:
        """Refuse a running job if holding it would have no effect."""

    async def release(self, jobs: Sequence[Job]) -> Refusals: ...


@runtime_checkable
class Clears(Protocol):
    async def clear(self, jobs: Sequence[Job]) -> Refusals:
        """Let jobs in the `error` state try again."""


@runtime_checkable
class Requeues(Protocol):
    async def requeue(self, jobs: Sequence[Job]) -> Refusals:
        """Start running jobs afresh under their ids. If refused, the daemon resubmits those whose spec it has."""


@runtime_checkable
class Resizes(Protocol):
    async def resize(self, job: Job, change: Resize) -> Resize:
        """Gives the values that the job should now show, after the scheduler's rounding. Raises Refused."""


@runtime_checkable
class OpensShells(Protocol):
    async def open_shell(self, spec: ShellSpec, window: Window) -> Terminal:
        """Returns at once. The terminal waits for the slots; Ctrl-C on it, or closing it, withdraws the request."""

    def lacked_capacity(self, status: int, output: bytes) -> bool:
        """Whether a shell that ended so, with this at the end of its output, never got its slots."""


@runtime_checkable
class FollowsShells(Protocol):
    """Lets the daemon say why a new shell waits, and that one was killed."""

    async def find_shell(self, spec: ShellSpec) -> Job | None:
        """The job of the shell that was opened with this spec's `tag`, if the queue has it."""

    async def why_shell_ended(self, spec: ShellSpec, job: Job | None, status: int, output: bytes) -> str | None:
        """A sentence, if the shell did not end by itself. `output` is the end of what it printed."""


@runtime_checkable
class Attaches(Protocol):
    async def attach(self, job: Job, window: Window) -> Terminal:
        """A shell where a running job or task runs."""


class JobMarks(NamedTuple):
    """How a job's processes are told from others on its node. What runs there gets their variables and folder."""

    # Variables that they all have, with these values.
    variables: Mapping[str, str] = {}
    # Variables that they share with whatever comes into the job, such as the cluster's name.
    shared: Sequence[str] = ()
    # In place of those two: a variable in which whatever comes into the job finds the id of its first process.
    pid_variable: str | None = None
    of_any_user: bool = False
    # Where to start if none of them is found.
    folder: str | None = None
    # Whether the scheduler leaves running what came into a job, when that ends.
    relay_outlives_job: bool = False


@runtime_checkable
class StreamsToJobs(Protocol):
    async def marks_of(self, job: Job) -> JobMarks: ...

    async def ways_into_job(self, job: Job) -> list[Command]:
        """Commands for the login host, best first, that each start /bin/sh on a running job's or task's first node.

        They pass its input and output on byte for byte and without delay, and last until it ends.
        """


@runtime_checkable
class ReachesEveryNode(Protocol):
    async def ways_to_nodes(self, job: Job) -> list[list[Command]]:
        """Like `ways_into_job`, for each node. One command may start a shell on several, which all get its input."""


@runtime_checkable
class DialsNodes(Protocol):
    """In place of `StreamsToJobs`, where there is no login host."""

    async def marks_of(self, job: Job) -> JobMarks: ...

    async def dial_node(self, job: Job) -> ByteStream:
        """/bin/sh on a running job's or task's first node."""


@runtime_checkable
class OpensNodeShells(Protocol):
    async def open_node_shell(self, node: Node, window: Window) -> Terminal: ...


@runtime_checkable
class ReadsLogs(Protocol):
    async def locate_log(self, job: Job, stream: Stream) -> str:
        """Where a job's or task's log is; remembered until its state changes. Raises Refused if it can't be known."""

    async def read_log(self, location: str, offset: int, length: int) -> LogChunk:
        """Up to `length` bytes; a negative offset counts from the end. Raises Refused if there is no such log."""


@runtime_checkable
class SearchesLogs(Protocol):
    """Without it, a search reads the whole log."""

    async def search_log(self, location: str, search: LogSearch) -> LogExcerpt | None:
        """The matching lines, found where the log is. None if this log can only be read."""


@runtime_checkable
class HasFolders(Protocol):
    """The daemon does the uploads and `fetch` itself, through the storage, by the same rules on every scheduler."""

    async def storage(self, folder: str) -> Storage:
        """For a plan's `folder` or a job's `workdir`. A dry run asks for it too, so it changes nothing."""

    async def folders_of(self, jobs: Sequence[Job]) -> dict[str, str]:
        """The folder of each job that has one, by the job's id."""


@runtime_checkable
class Fetches(Protocol):
    async def fetch(self, job: Job, patterns: Sequence[str], into: Path, report: Report) -> list[str]:
        """For a job with no folder: copy what matches (all, without patterns) into an empty one; gives the names."""


@runtime_checkable
class Deletes(Protocol):
    """For whole jobs. `results_of` and `delete` look afresh, and raise Refused if the job has not finished."""

    async def still_has(self, job: Job) -> bool:
        """False once it has been deleted."""

    async def results_of(self, job: Job) -> dict[str, int]:
        """The size of each file outside the job's folder that `delete` would remove, by the name that `fetch` gives."""

    async def delete(self, job: Job, folder: str | None) -> None:
        """Remove the job from the scheduler, with those files and, if it is given, this folder."""


@runtime_checkable
class ReadsRecords(Protocol):
    async def read_records(self, jobs: Sequence[Job]) -> dict[str, bytes]:
        """In one batch, the record that qdeck's job script left for each of these jobs and tasks, by id.

        A job that has none is left out. If that can't be told, this raises.
        """


@runtime_checkable
class MeasuresScratch(Protocol):
    async def measure_scratch(self, running: Sequence[Job], nodes: Sequence[Node]) -> list[Scratch]:
        """Probe shared scratch, and a few nodes where these jobs of the user run. Other nodes get no figures."""


@runtime_checkable
class FindsLeftovers(Protocol):
    async def find_leftovers(self, finished: Sequence[Job], running: Sequence[Job]) -> list[Leftover]:
        """What these finished jobs and tasks left on scratch. The user's `running` ones may be the way to a node."""

    async def remove_leftover(self, leftover: Leftover, running: Sequence[Job]) -> None:
        """Remove a folder that qdeck made, and nothing else. Raises Refused."""


@runtime_checkable
class Explains(Protocol):
    async def explain(self, job: Job) -> Explanation:
        """Why a pending, held or stuck job or task waits."""


@runtime_checkable
class Ranks(Protocol):
    async def rank(self, job: Job) -> Rank | None:
        """A pending job's place in line, where that costs too much to be part of every explanation."""


@runtime_checkable
class MeasuresUsage(Protocol):
    async def usage(self, job: Job) -> Usage:
        """What a running or finished job or task has used."""


@runtime_checkable
class CatchesUp(Protocol):
    async def ended_since(self, since: float) -> list[Job]:
        """Finished jobs of the listed users, for those that no poll saw. `since` is by `transport.clock`."""


@runtime_checkable
class CountsCpuTime(Protocol):
    async def ended_with_cpu_time(self, since: float) -> list[Job]:
        """The user's finished jobs, where `ended_since` leaves out their CPU time for its cost."""


@runtime_checkable
class ListsEndedTasks(Protocol):
    async def ended_tasks(self, arrays: Sequence[Job]) -> list[Job]:
        """In one batch, every finished task of these arrays, whether or not a listing ever showed it.

        May raise NoAccounting. Beware of an older array with the same id.
        """


@runtime_checkable
class KeepsCredentials(Protocol):
    async def login(self, ask: Ask) -> str:
        """Ask for keys, check and keep them; gives a sentence on where they are kept."""

    async def logout(self) -> str: ...


@runtime_checkable
class Operates(Protocol):
    async def operate(self, operation: Operation, target: Job | Node | str, values: Mapping[str, Any]) -> str:
        """Carry out a declared operation (a pool is given by name), read it back, and say what happened."""


@runtime_checkable
class WarnsOfStoppedWork(Protocol):
    async def work_at_risk(
        self, operation: Operation, target: Job | Node | str, values: Mapping[str, Any]
    ) -> str | None:
        """For an operation that `may_stop_work`: look afresh, and say what it would stop. None if nothing."""
