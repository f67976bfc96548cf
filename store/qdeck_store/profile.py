"""What a cluster can do, as data. Backends declare it, the daemon stores it, and keys and forms follow."""

from dataclasses import dataclass
from enum import StrEnum

from qdeck_store.forms import Field


class Ability(StrEnum):
    SUBMIT = "submit"
    KILL = "kill"
    HOLD = "hold"
    CLEAR = "clear"
    # Running a job again from its recorded spec; the daemon adds it wherever there is SUBMIT.
    RESTART = "restart"
    # Running a job again under its own id, whoever submitted it.
    REQUEUE = "requeue"
    RESIZE = "resize"
    SHELL = "shell"
    ATTACH = "attach"
    # Carrying bytes to and from a process where a job runs.
    STREAM = "stream"
    NODE_SHELL = "node-shell"
    LOGS = "logs"
    FETCH = "fetch"
    SCRATCH = "scratch"
    LEFTOVERS = "leftovers"
    EXPLAIN = "explain"
    USAGE = "usage"
    LIMITS = "limits"
    # Giving back the script and the request of a job, whoever submitted it.
    RECALL = "recall"
    CATCH_UP = "catch-up"
    CREDENTIALS = "credentials"
    # Removing a finished job, and its files, from a cluster that would keep them and bill for them.
    DELETE = "delete"


READING_ABILITIES = frozenset(
    {
        Ability.LOGS,
        Ability.FETCH,
        Ability.SCRATCH,
        Ability.LEFTOVERS,
        Ability.EXPLAIN,
        Ability.USAGE,
        Ability.LIMITS,
        Ability.RECALL,
        Ability.CATCH_UP,
        Ability.CREDENTIALS,
    }
)


class TargetKind(StrEnum):
    JOB = "job"
    POOL = "pool"
    NODE = "node"


@dataclass(frozen=True, slots=True)
class Operation:
    """An action that only some schedulers have, such as moving a job or resizing a pool.

    The pool operations `create`, `resize` and `delete` get the keys `n`, `r` and `x`; all are in the palette.
    """

    name: str
    target: TargetKind
    title: str
    fields: tuple[Field, ...] = ()
    # The target's states in which it applies; empty for all.
    states: tuple[str, ...] = ()
    destructive: bool = False
    # The backend is asked for the `work_at_risk` first, and if there is any, so is the user.
    may_stop_work: bool = False
    # For `--help`: sentences in place of the title, and the flags of an example.
    help: str = ""
    example: str = ""


@dataclass(frozen=True, slots=True)
class Profile:
    title: str = ""
    abilities: tuple[Ability, ...] = ()
    operations: tuple[Operation, ...] = ()
    # The job-file keys that it honours (see JobSpec.keys_in_use); the daemon refuses the others by name.
    submit_keys: tuple[str, ...] = ()
    # The keys of a job's `options` table.
    submit_options: tuple[Field, ...] = ()
    # Which of `spec.SHELL_KEYS` a new shell takes.
    shell_keys: tuple[str, ...] = ()
    # Which of slots, nodes, memory and time can change, before and after the start.
    resize_waiting: tuple[str, ...] = ()
    resize_running: tuple[str, ...] = ()
    # The scheduler's word for a pool.
    queue_word: str = "queue"
    # What the scheduler's tools may add to the id of a job that has no tasks, as in 12.0 for 12.
    lone_job_suffix: str = ""
    # Jobs run on this very machine, so it is never the default target beside a real cluster.
    last_resort: bool = False
    # Whether nodes see no files but those in the service's own storage, and whether some may run Windows.
    has_only_own_storage: bool = False
    has_windows_nodes: bool = False
    # The name of a job's variable that has the folder in which its node keeps the software that it installed.
    software_variable: str = ""
    # The name of the one that has the job's hosts, with commas between, if MPI launchers can't find them by themselves.
    hosts_variable: str = ""

    # Learnt from the cluster.
    version: str | None = None
    user: str | None = None
    queues: tuple[str, ...] = ()
    default_queue: str | None = None
    parallel_environments: tuple[str, ...] = ()
    # The largest N for which the array 1-N is accepted, or wise; 0 where arrays are off, and None with no known limit.
    max_array_size: int | None = None

    def can(self, ability: Ability) -> bool:
        return ability in self.abilities

    def operation(self, target: TargetKind, name: str) -> Operation | None:
        return next((each for each in self.operations if (each.target, each.name) == (target, name)), None)
