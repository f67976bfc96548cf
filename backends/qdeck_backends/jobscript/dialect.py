"""What a job script needs to know about its scheduler."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Dialect:
    """Pieces of sh. An expression is put between double quotes; a prefix goes before a command's words."""

    # Expression: the job's id as the scheduler's tools print it, with the task where it is one.
    job_id: str
    # Expression: the index that the user asked for. Read in arrays only.
    task_id: str = ""
    # A command that prints this task's line of a sweep, as rows.py writes it. Left out, the table in the job's folder.
    rows: str | None = None
    # The scheduler's own variable for a task's number, where the command of a sweep is to find its row's there too.
    task_variable: str | None = None
    # Expression: the slots granted. Left out, the slots asked for.
    slots: str | None = None
    # A command that prints each of the job's hosts once, a line each. Left out, a job has one host.
    hosts: str | None = None
    # Prefix: starts one rank for each slot.
    mpi: str | None = None
    # Prefix: runs a program on $qdeck_host, the host numbered $qdeck_index from 0. It must pass on the environment,
    # standard input and the exit status.
    on_host: str | None = None
    # Whether the first host is the script's own, and its shard is started without `on_host`.
    starts_first_shard_itself: bool = False
    # Expression, in place of `on_host` where the scheduler starts the script on every node: this node's number.
    shard: str | None = None
    # Lines that queue the job again, run last of all. They may exit; if they succeed, the script exits with 124.
    requeue: str | None = None
    # Expression: the time limit in seconds, which a resize may have changed. Empty, it is the one asked for.
    time_limit: str = ""
    # Sent `warning_lead` seconds before the time limit. Left out, the script times itself.
    warning_signals: tuple[str, ...] = ()
    # A command that prints when the job's time is up, in Unix seconds. It is run on a warning that comes unexpectedly.
    ends_at: str | None = None
    # Whether the warning signals also announce a suspension, so that one far from the limit only saves a checkpoint.
    warns_of_suspension: bool = False
    # Expression: not empty if this run gets no warning, and is killed when one is due. It then times itself.
    dies_at_warning: str = ""
    # Whether a job that has cleaned up waits to be ended at its limit. If not, it exits with 124 at once.
    awaits_limit: bool = True
    # Sent when the job is killed, some seconds before SIGKILL.
    stop_signals: tuple[str, ...] = ("TERM",)
    # Lines run when the store $qdeck_saves has changed, where it must be carried off the node. $qdeck_changed is
    # `notes`, or `sets` after a save. If they fail, so has the save.
    after_save: str | None = None
    # Lines that see, and may change, $qdeck_status before the script exits with it.
    before_exit: str | None = None
    # A command that succeeds if the scheduler takes $qdeck_status for the outcome of a job that had no signal. The
    # job then ends in qdeck as soon as its record does. Left out, the scheduler is asked.
    exit_is_final: str | None = None
    # Expression, where the scheduler starts the script for each MPI rank: this one's number, from 0.
    rank: str = ""
    # Lines that get each addition to $qdeck_record on standard input, where it must be carried off the node.
    carry_record: str | None = None
    # Whether a kill may lose the files that the job has written, so that a packed row is no success until the end.
    kill_loses_files: bool = False
    # Whether the job notes what it uses, each minute.
    keeps_samples: bool = True
    # Variables whose values tell the job's processes on a node, where the script doesn't start them all.
    marks: tuple[str, ...] = ()
    # Where checkpoints are carried off the node: lines that bring back the notes of every store named $qdeck_saves
    # or $qdeck_saves+NUMBER, and lines that bring back the sets of $qdeck_saves and print where those were.
    find_checkpoints: str | None = None
    load_checkpoint: str | None = None
