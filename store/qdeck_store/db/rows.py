"""Records to rows and back, and the pieces of SQL that many queries share."""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from qdeck_store.records import JOB_FIELDS, Gpus, Job, JobRecord, Node, Pool, Scratch
from qdeck_store.runs import Interruption, PackedRun, Run
from qdeck_store.states import NodeState, State

JOB_COLUMNS = ", ".join(JOB_FIELDS)
NODE_COLUMNS = ", ".join(Node._fields)
POOL_COLUMNS = ", ".join(Pool._fields)
SCRATCH_COLUMNS = ", ".join(Scratch._fields)

# Matches a JSON list given as one parameter, which avoids SQLite's limit on their number.
IN_LIST = "IN (SELECT value FROM json_each(?))"
# A task's place in its array.
TASK_NUMBER = "coalesce(task_number, CAST(task_id AS INTEGER), 0)"
# As `Job.task_label`.
TASK_LABEL = "coalesce(CAST(task_number AS TEXT), task_id)"
# How many tasks a group of rows stands for.
TASK_TOTAL = "sum(coalesce(task_count, 1))"

# Leaves out stand-ins, which may have the same ids as the scheduler's own jobs.
IN_SCHEDULER = "is_owed IS NULL"

# A row is a job, or belongs to it, if one of these columns has that job's uid.
OWNER_COLUMNS = ("uid", "parent_uid", "part_uid", "head_uid")

# Spelt exactly as in the indexes, or SQLite won't use them.
ON_BOARD = "archived = 0 AND parent_uid IS NULL"
ARCHIVED = "archived = 1"
END_TIME = "coalesce(ended_at, left_at)"
HISTORY_TIME = "coalesce(ended_at, left_at, 0)"
# As in the trigger that writes `history_words`, which has the words of the archived jobs in each block of uids.
UIDS_IN_A_BLOCK = 128

# What to add to this machine's time, to compare it with the times in a job's row.
# SQLite asks the first question only once, which spares a look-up for each row where all clocks agree.
CLOCK_OFFSET = (
    "iif(EXISTS (SELECT 1 FROM clusters WHERE clock_offset),"
    " coalesce((SELECT clock_offset FROM clusters WHERE clusters.name = cluster), 0), 0)"
)

_STATES = {state.value: state for state in State}


def job_from_row(row: Sequence[Any]) -> Job:
    """`row` has the values of JOB_COLUMNS."""
    facts = {name: value for name, value in zip(JOB_FIELDS, row) if value is not None}  # noqa: B905
    facts["state"] = _STATES[facts["state"]]
    for name, read in FROM_JSON.items():
        if name in facts:
            facts[name] = read(facts[name])
    return Job(**facts)


def _runs_from_json(text: str) -> tuple[Run, ...]:
    return tuple(map(_run_from_facts, json.loads(text)))


def _run_from_facts(facts: dict[str, Any]) -> Run:
    run = Run(**facts)
    return run._replace(interruption=Interruption(run.interruption)) if run.interruption else run


def runs_to_json(runs: Iterable[Run]) -> str:
    return json.dumps(_facts_of_runs(runs), separators=(",", ":"))


def _facts_of_runs(runs: Iterable[Run]) -> list[dict[str, Any]]:
    return [{key: value for key, value in run._asdict().items() if value is not None} for run in runs]


def _record_from_json(text: str) -> JobRecord:
    facts = json.loads(text)
    runs = tuple(Run(**run) for run in facts.pop("runs", ()))
    packed = tuple(map(PackedRun._make, facts.pop("packed", ())))
    return JobRecord(runs, tuple(facts.pop("warnings", ())), packed=packed, **facts)


def record_to_json(record: JobRecord) -> str:
    """Without what is empty or unknown, as there is one for every task."""
    facts = record._asdict() | {"runs": _facts_of_runs(record.runs)}
    return json.dumps({key: value for key, value in facts.items() if value}, separators=(",", ":"))


def job_columns(jobs: Sequence[Job]) -> dict[str, Sequence[Any]]:
    """The columns in which some of these jobs have a value. sqlite3 binds None, and str's subclasses, slowly."""
    columns: dict[str, Sequence[Any]] = {
        name: values
        for name, values in zip(JOB_FIELDS, zip(*map(msgspec.structs.astuple, jobs), strict=True), strict=True)
        if values[0] is not None or values.count(None) < len(jobs)
    }
    columns["state"] = list(map(str, columns["state"]))
    for name in _TO_JSON.keys() & columns.keys():
        columns[name] = [None if value is None else _TO_JSON[name](value) for value in columns[name]]
    return columns


def node_from_row(row: Sequence[Any]) -> Node:
    node = Node._make(row)
    return node._replace(state=NodeState(node.state), pools=_tuples(node.pools), gpu_types=_gpus(node.gpu_types))


def pool_from_row(row: Sequence[Any]) -> Pool:
    pool = Pool._make(row)
    lists = ("parallel_environments", "warnings", "details", "alerts")
    return pool._replace(gpu_types=_gpus(pool.gpu_types), **{key: _tuples(getattr(pool, key)) for key in lists})


@lru_cache(maxsize=256)
def _tuples(text: str) -> Any:
    return tuple(tuple(item) if isinstance(item, list) else item for item in json.loads(text))


@lru_cache(maxsize=256)
def _gpus(text: str) -> tuple[Gpus, ...]:
    return tuple(map(Gpus._make, json.loads(text)))


def scratch_from_row(row: Sequence[Any]) -> Scratch:
    return Scratch(row[0] or None, *row[1:])


def to_row(record: Node | Pool) -> tuple[Any, ...]:
    return tuple([_json(value) if isinstance(value, tuple) else value for value in record])


_json = lru_cache(maxsize=256)(json.dumps)

# The columns of `jobs` that hold JSON.
FROM_JSON: dict[str, Callable[[str], Any]] = {
    "tasks": json.loads,
    "record": _record_from_json,
    "earlier_runs": _runs_from_json,
    "scheduler_warnings": _tuples,
    "after": _tuples,
    "params": json.loads,
}
_TO_JSON: dict[str, Callable[[Any], str]] = {
    "tasks": json.dumps,
    "record": record_to_json,
    "earlier_runs": runs_to_json,
    "scheduler_warnings": _json,
    "after": _json,
    "params": json.dumps,
}


def placeholders(count: int) -> str:
    return ", ".join("?" * count)


def sql_states(states: Iterable[State]) -> str:
    return "(" + ", ".join(sorted(f"'{State(state)}'" for state in states)) + ")"


def tasks_of(uid: str) -> str:
    """The tasks that an array's row stands for. `uid` is SQL. A first array has the latest attempt of each."""
    return f"(parent_uid = {uid} OR (part_uid = {uid} AND head_uid IS NOT {uid} AND {IN_SCHEDULER}))"


def scheduler_tasks_of(uid: str) -> str:
    """The tasks that the scheduler has in an array."""
    return f"((parent_uid = {uid} AND part_uid IS NULL OR part_uid = {uid}) AND {IN_SCHEDULER})"
