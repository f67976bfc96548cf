"""The columns that are asked of a job's ad, and the job that they describe.

Nothing that is asked for ticks, so a running job's record stays the same.
"""

import posixpath
import re
import shlex
from typing import NamedTuple

from qdeck_backends.htcondor.classads import Columns, Row, number, string
from qdeck_backends.htcondor.handle import Handle, handle_of, to_extra
from qdeck_store.bad_records import PARSING_ERRORS, unreadable
from qdeck_store.errors import BadReply
from qdeck_store.records import Job
from qdeck_store.runs import Interruption, Run
from qdeck_store.states import Cause, State
from qdeck_store.text.units import KIB, MIB

# A rerun of some of a description's jobs queues the others too, as no-ops, so that all keep their numbers.
NOT_SKIPPED = "QdeckSkip =!= true"
CPU_TIME = "RemoteUserCpu + RemoteSysCpu"
PEAK_MEMORY = "ResidentSetSize_RAW ?: ResidentSetSize"
OUTPUT_HOLD = 12
OUT_OF_MEMORY_HOLD = 34
# HTCondor has no code of its own for this.
OUT_OF_DISK_HOLD = 1034
OVERTIME_HOLDS = (46, 47)
# Code 34 is for any resource, and the stock policies that stand in for cgroups use 21. The subcode tells which it was.
_LAST_HOLD = "(HoldReasonCode ?: LastHoldReasonCode)"
_LAST_SUBCODE = "(HoldReasonSubCode ?: LastHoldReasonSubCode)"
HOLD_CODE = (
    f"ifThenElse(({_LAST_HOLD} =?= 21 || {_LAST_HOLD} =?= 34) && {_LAST_SUBCODE} =?= 104, {OUT_OF_DISK_HOLD},"
    f" ifThenElse({_LAST_HOLD} =?= 21 && {_LAST_SUBCODE} =?= 102, {OUT_OF_MEMORY_HOLD}, {_LAST_HOLD}))"
)
IN_SPOOL = "Its results are still in the schedd's spool."

# Left to its default, the request follows the memory in use, and is no limit that anyone chose.
_MEMORY = 'stringListIMember("ImageSize", unparse(RequestMemory), " (),") ? undefined : RequestMemory'
_NUMBERS = {
    "cluster": "ClusterId",
    "process": "ProcId",
    "total": "TotalSubmitProcs",
    "task": "QdeckTask",
    "status": "JobStatus",
    "hold_code": f"JobStatus < 3 ? undefined : {HOLD_CODE}",
    "priority": "JobPrio",
    "cpus": "RequestCpus",
    "memory": _MEMORY,
    "gpus": "RequestGPUs",
    "nodes": "MaxHosts",
    "own_limit": "QdeckTimeLimit",
    "limit": "min({AllowedExecuteDuration ?: AllowedJobDuration, AllowedJobDuration ?: AllowedExecuteDuration})",
    "queued": "QDate",
    "started": "JobCurrentStartDate",
    "changed": "EnteredCurrentStatus",
    "starts": "NumJobStarts",
    "staged": "QdeckStaged",
    "interactive": "InteractiveJob",
    "signal": "ExitBySignal ? ExitSignal : undefined",
    "code": "ExitCode",
    "first_started": "JobStartDate",
    "last_started": "JobLastStartDate",
    "is_rerun": "QdeckPicked =!= undefined || QdeckSkip =!= undefined",
    "statement": "QdeckStatement",
    "in_spool": "QdeckTag =!= undefined && StageInStart =!= undefined && StageOutFinish =?= undefined",
    # DAGMan takes only 0 for a node's success, whatever its description says.
    "success_code": "DAGManJobId =?= undefined ? JobSuccessExitCode : undefined",
}
_STRINGS = {
    "owner": "Owner",
    "name": "JobBatchName",
    "program": "Cmd",
    "tag": "QdeckTag",
    "folder": "QdeckFolder",
    "iwd": "Iwd",
    "out": "Out",
    "err": "Err",
    "host": "RemoteHost",
    "last_host": "LastRemoteHost",
    "hold_reason": "HoldReason",
    "remove_reason": "RemoveReason",
    "event_log": "UserLog",
    "dag_log": "DAGManNodesLog",
    "args": "Args",
    "arguments": "Arguments",
    # A schedd points a spooled job at its spool, and keeps what was submitted under these names.
    "submitted_iwd": "SUBMIT_Iwd",
    "submitted_remaps": "SUBMIT_TransferOutputRemaps",
    "account": "AcctGroup",
}
_FACTORY = (
    "ifThenElse((JobMaterializeNextProcId < TotalSubmitProcs) =?= true, strcat(int(JobMaterializeNextProcId),"
    ' " ", int(JobsPresent ?: 0), " ", int(JobMaterializePaused ?: 0), " ",'
    ' QdeckPicked =?= undefined ? unparse(QdeckTasks) : unparse(QdeckPicked)), "")'
)
# A site may wrap the program, so DAGMan is known by how it takes its nodes along when it is removed.
_IS_DAGMAN = '(JobUniverse == 7 && regexp("^DAGManJobId", OtherJobRemoveRequirements)) =?= true'
# Empty for a job that has nothing to do with a DAG, which is thus told without parsing it.
_DAG = (
    f'ifThenElse(DAGManJobId =!= undefined || {_IS_DAGMAN}, strcat(int(DAGManJobId ?: 0), " ", int({_IS_DAGMAN}), " ",'
    ' int(DAG_NodesTotal ?: 0), " ", unparse(DAGNodeName), " ", unparse(DAGParentNodeNames)), "")'
)
# The factory comes last, to be cut off: it changes in every record whenever a process is made.
QUEUE = Columns("condor_q", _NUMBERS, _STRINGS, dag=_DAG, factory=_FACTORY)
_USAGE = {
    "cpu_time": CPU_TIME,
    "peak": PEAK_MEMORY,
    "earlier_cpu_time": f"CumulativeRemoteUserCpu + CumulativeRemoteSysCpu - ({CPU_TIME})",
    "earlier_time": "RemoteWallClockTime - LastRemoteWallClockTime",
}
HISTORY = Columns("condor_history", _NUMBERS | _USAGE, _STRINGS, dag=_DAG)

IDLE, RUNNING, REMOVED, COMPLETED, HELD = 1, 2, 3, 4, 5
_STATES = {
    IDLE: (State.PENDING, "Idle"),
    RUNNING: (State.RUNNING, "Running"),
    REMOVED: (State.CANCELLED, "Removed"),
    COMPLETED: (State.ENDED, "Completed"),
    HELD: (State.ERROR, "Held"),
    6: (State.RUNNING, "Transferring output"),
    7: (State.SUSPENDED, "Suspended"),
}
# By condor_hold, the job's own policy, or `hold = true`; and while its input is spooled. Any other hold is a fault.
_WANTED_HOLDS = {1: State.HELD, 3: State.HELD, 15: State.HELD, 16: State.PENDING}
_STOPPED_FOR_TIME = 124
_NAMING_COLUMNS = 4
UNMADE = "Not materialised"
MOST_PROCESSES = 2**31


class Outcome(NamedTuple):
    state: State
    reason: str | None = None
    cause: Cause | None = None
    exit_code: int | None = None
    signal: int | None = None


class DagFacts(NamedTuple):
    dag: int | None = None
    is_dagman: bool = False
    node: str | None = None
    parents: str | None = None
    # Of DAGMan: how many nodes it has. Its counts of those that are done lag by minutes.
    size: int = 0


_NO_DAG = DagFacts()
_DAG_COLUMN = re.compile(rb'(\d{1,12}) ([01]) (\d{1,12}) ("(?:[^"\\]|\\.)*"|\S*) (.*)')


def dag_facts(column: bytes) -> DagFacts:
    if not column or not (found := _DAG_COLUMN.fullmatch(column)):
        return _NO_DAG
    return DagFacts(int(found[1]) or None, found[2] == b"1", string(found[4]), string(found[5]), int(found[3]))


def read_job(columns: Columns, record: bytes) -> Job:
    try:
        return job_of(columns.row(record))
    except PARSING_ERRORS as error:
        # What names a job is in the first columns, and in those on DAGs near the end.
        fields = record.split(b"\t")
        if len(fields) < _NAMING_COLUMNS or None in map(number, fields[:2]):
            raise BadReply(str(error)) from None
        row = dict.fromkeys(columns.names, b"") | dict(zip(columns.names, fields[:_NAMING_COLUMNS], strict=False))
        named = job_of(row | {"dag": fields[columns.names.index("dag") - len(columns.names)]})
        job = unreadable(named.id, error, named.parent_id, named.task_id)
        return job._replace(extra=named.extra) if handle_of(named).dag or handle_of(named).is_dagman else job


def job_of(row: Row) -> Job:
    cluster, process, status = number(row["cluster"]), number(row["process"]), number(row["status"])
    if cluster is None or process is None:
        raise BadReply("HTCondor listed a job without an id.")
    state, native_state = _STATES.get(status or 0, (State.UNKNOWN, f"Status {status}"))
    outcome = _outcome(row, status, state)
    task = number(row["task"])
    is_task = task is not None or process > 0 or (number(row["total"]) or 1) > 1
    started_at = None if outcome.state.is_waiting else number(row["started"]) or None
    starts, own_limit, nodes = number(row["starts"]) or 0, number(row["own_limit"]), number(row["nodes"]) or 1
    cpus, memory, limit = number(row["cpus"]), number(row["memory"]), number(row["limit"])
    iwd, tag = string(row["submitted_iwd"]) or string(row["iwd"]), string(row["tag"])
    host = _host(row, state) if started_at else None
    peak = number(row.get("peak", b""))
    dag = dag_facts(row["dag"])
    if dag.size and state is State.RUNNING:
        outcome = outcome._replace(reason=f"It runs a DAG of {dag.size:,} node{'s' if dag.size > 1 else ''}.")
    handle = Handle(
        has_own_limit=own_limit is not None,
        is_staged=bool(number(row["staged"])),
        event_log=_log(iwd, string(row["event_log"])) or _log(iwd, string(row["dag_log"])),
        processes=number(row["total"]) if is_task and not number(row["is_rerun"]) else None,
        statement=number(row["statement"]),
        other_limit=limit if own_limit is not None else None,
        success_code=_success_code(row),
        is_dagman=dag.is_dagman,
        dag=dag.dag,
        node=dag.node,
        parents=dag.parents,
    )
    return Job(
        id=f"{cluster}.{process}" if is_task else str(cluster),
        state=outcome.state,
        name=string(row["name"]) or posixpath.basename(string(row["program"]) or "") or None,
        user=string(row["owner"]),
        native_state=native_state,
        reason=outcome.reason,
        slots=cpus and cpus * nodes,
        nodes=nodes,
        memory=memory * nodes * MIB if memory else None,
        time_limit=min(filter(None, (own_limit, limit)), default=None),
        gpus=number(row["gpus"]),
        account=string(row["account"]),
        submitted_at=number(row["queued"]),
        started_at=started_at,
        ended_at=number(row["changed"]) if outcome.state.is_final else None,
        exit_code=outcome.exit_code,
        signal=outcome.signal,
        parent_id=str(cluster) if is_task else None,
        task_id=str(process if task is None else task) if is_task else None,
        hosts=host and host.rpartition("@")[2],
        priority=number(row["priority"]),
        restarts=starts if outcome.state.is_waiting else max(0, starts - 1),
        cause=outcome.cause,
        cpu_time=number(row.get("cpu_time", b"")) if started_at else None,
        peak_memory=peak * KIB if peak else None,
        tag=tag,
        command=None if tag else _command(row),
        workdir=string(row["folder"]) or iwd,
        stdout=_log(iwd, _remapped(row, "out")),
        stderr=_log(iwd, _remapped(row, "err")),
        extra=to_extra(handle),
        earlier_runs=_earlier_runs(row, outcome.state, starts),
    )


def _earlier_runs(row: Row, state: State, starts: int) -> tuple[Run, ...] | None:
    """An ad dates the first run, the latest and the one before. It counts a run only once that has reported."""
    if starts == 0 or (starts == 1 and state.is_final):
        return None
    dates = {number(row[name]) for name in ("first_started", "last_started", "started")}
    if not state.is_waiting:
        dates.discard(number(row["started"]))
    runs = [Run(date, interruption=Interruption.REQUEUED) for date in sorted(filter(None, dates))]
    # What the earlier runs used is known only as a sum.
    if len(runs) == 1 and starts == 2 and (elapsed := number(row.get("earlier_time", b""))):
        ended_at = (runs[0].started_at or 0) + elapsed
        runs = [runs[0]._replace(ended_at=ended_at, cpu_time=number(row["earlier_cpu_time"]))]
    return tuple(runs) or None


def _host(row: Row, state: State) -> str | None:
    """RemoteHost becomes LastRemoteHost only a moment after the job has ended."""
    return string(row["host"]) or (string(row["last_host"]) if state.is_final else None)


def _outcome(row: Row, status: int | None, state: State) -> Outcome:
    if status == HELD:
        return _held(row, _WANTED_HOLDS.get(number(row["hold_code"]) or 1, state))
    is_from_history = "peak" in row
    if status == REMOVED:
        removed = _removed(row)
        # Until it lets go of its machine it may be saving a checkpoint, which a restart must wait for.
        is_stopping = string(row["host"]) and not is_from_history
        return removed._replace(state=State.FINISHING) if is_stopping else removed
    if status != COMPLETED:
        return Outcome(state)
    if number(row["in_spool"]):
        lost = Outcome(State.FAILED, "The schedd dropped its results before they were fetched.")
        return lost if is_from_history else Outcome(State.FINISHING, IN_SPOOL)
    if number(row["interactive"]):
        # Its status is that of a placeholder program, which HTCondor kills when the user logs out.
        return Outcome(State.SUCCEEDED, "The shell was closed.")
    if signal := number(row["signal"]):
        return Outcome(State.FAILED, cause=Cause.SIGNAL, signal=signal)
    code = number(row["code"])
    if code is None:
        return Outcome(State.ENDED, "HTCondor recorded no exit status.")
    if code == _success_code(row):
        return Outcome(State.SUCCEEDED, exit_code=code)
    if code == 0:
        reason = f"It ended with exit code 0, but its success_exit_code is {_success_code(row)}."
        return Outcome(State.FAILED, reason, Cause.EXIT_CODE, exit_code=0)
    timed_out = code == _STOPPED_FOR_TIME and number(row["staged"]) and number(row["own_limit"])
    return Outcome(State.FAILED, cause=Cause.TIME_LIMIT if timed_out else Cause.EXIT_CODE, exit_code=code)


def _success_code(row: Row) -> int:
    return number(row["success_code"]) or 0


def _held(row: Row, state: State) -> Outcome:
    """A job that fails before it makes its output files is held for their lack, which is not the cause."""
    reason, signal = string(row["hold_reason"]), number(row["signal"])
    code = None if signal else number(row["code"])
    has_failed = signal or code not in (None, _success_code(row))
    if number(row["hold_code"]) != OUTPUT_HOLD or not has_failed:
        return Outcome(state, reason)
    ending = f"It was killed by signal {signal}" if signal else f"It failed with exit code {code}"
    return Outcome(state, f"{ending}, and so lacks its output. {reason}", exit_code=code, signal=signal)


def _removed(row: Row) -> Outcome:
    """A removal by a policy is a failure; one by a person or by DAGMan is not."""
    reason, last_hold = string(row["remove_reason"]), number(row["hold_code"])
    if not reason or not reason.startswith(("The job attribute ", "The system macro ")):
        by_hand = re.fullmatch(r"via condor_rm \(by user (.+)\)", reason or "")
        return Outcome(State.CANCELLED, f"It was removed by {by_hand[1]}." if by_hand else reason)
    if last_hold == OUT_OF_MEMORY_HOLD:
        return Outcome(State.FAILED, reason, Cause.OUT_OF_MEMORY)
    if last_hold == OUT_OF_DISK_HOLD:
        return Outcome(State.FAILED, f"It used more disk than it asked for. {reason}")
    limit, started, ended = number(row["own_limit"]), number(row["started"]), number(row["changed"])
    is_overdue = limit and started and ended and ended - started >= limit
    if last_hold in OVERTIME_HOLDS or (is_overdue and "QdeckTimeLimit" in reason):
        return Outcome(State.FAILED, "It was removed at its time limit.", Cause.TIME_LIMIT)
    return Outcome(State.FAILED, reason)


def _command(row: Row) -> str | None:
    """Arguments are shown in HTCondor's own quoting, which is nearly sh's."""
    program = string(row["program"])
    return program and f"{shlex.quote(program)} {string(row['arguments']) or string(row['args']) or ''}".rstrip()


def _remapped(row: Row, column: str) -> str | None:
    """A spooled job's log has another name until it is fetched."""
    path, remaps = string(row[column]), string(row["submitted_remaps"])
    found = re.search(rf"(?:^|;){re.escape(path)}=([^;]+)", remaps) if path and remaps else None
    return found[1] if found else path


def _log(iwd: str | None, path: str | None) -> str | None:
    return posixpath.join(iwd, path) if iwd and path and path != "/dev/null" else None
