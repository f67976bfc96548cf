"""What a filter means for jobs. Each task of an array is judged on its own, and the array is listed if one matches."""

import json
import re
import time
from collections.abc import Collection, Sequence

from qdeck_store.db import rows
from qdeck_store.db.filters import (
    Condition,
    Matcher,
    Term,
    amount,
    compile_terms,
    join,
    like,
    name_in,
    parse_filter,
    text_in,
    word_of,
)
from qdeck_store.db.reader import Reader
from qdeck_store.errors import UsageError
from qdeck_store.ranges import tasks_in
from qdeck_store.records import Job
from qdeck_store.states import STATE_WORDS
from qdeck_store.text.units import parse_duration, parse_size

ELAPSED = f"coalesce(ended_at, CASE WHEN left_at IS NULL THEN $now + {rows.CLOCK_OFFSET} END) - started_at"

_ITS_TASKS = "SELECT 1 FROM jobs AS task WHERE task.parent_uid = jobs.uid"
# Fields that stay the same while a job waits, runs and ends.
_LASTING_FIELDS = ("cluster", "user", "id", "name", "param.")


def state_is(states: Sequence[str]) -> Condition:
    # The + keeps SQLite on the index that gives the order.
    return Condition(f"+state IN ({rows.placeholders(len(states))})", tuple(states))


def job_state_is(states: Sequence[str]) -> Condition:
    """An array matches if any of its tasks does, so that failed tasks are easy to find."""
    in_tasks = " OR ".join(f"json_extract(tasks, '$.{state}') > 0" for state in states)
    return join("OR", [state_is(states), Condition(f"(tasks IS NOT NULL AND ({in_tasks}))")])


def job_text(operator: str, value: str) -> Condition:
    options = [text_in("name", "id", "user", "queue")(operator, value), like("cluster", value, "{}")]
    if value.lower() in STATE_WORDS:
        options.append(job_state_is(STATE_WORDS[value.lower()]))
    cluster, colon, job_id = value.partition(":")
    if colon:
        options.append(join("AND", [like("cluster", cluster, "{}"), like("id", job_id, "{}%")]))
    return join("OR", options)


def _task_or_array_id(operator: str, value: str) -> Condition:
    array_id = "(SELECT id FROM jobs AS parent WHERE parent.uid = task.parent_uid)"
    return join("OR", [name_in(column)(operator, value) for column in ("id", array_id)])


def _param(operator: str, entry: str) -> Condition:
    """A parameter of a sweep's task. It is text, so `007` isn't `7`. Only `<` and `>` read it as a number."""
    name, _, value = entry.partition("=")
    found = "EXISTS (SELECT 1 FROM json_each(params) WHERE key = ? COLLATE NOCASE AND {})"
    if operator in (":", "="):
        pattern = re.sub(r"[?\[]", r"[\g<0>]", value)
        return Condition(found.format("value GLOB ?"), (name, pattern))
    try:
        number = float(value)
    except ValueError:
        raise UsageError(f"{operator} compares only numbers, and {value!r} is not one.") from None
    is_number = "value GLOB '*[0-9]*' AND value NOT GLOB '*[^0-9.eE+-]*'"
    return Condition(found.format(f"{is_number} AND CAST(value AS REAL) {operator} ?"), (name, number))


JOB_MATCHERS: dict[str, Matcher] = {
    "state": word_of(STATE_WORDS, job_state_is),
    **{name: name_in(name) for name in ("cluster", "id", "user", "queue", "account", "qos", "reservation")},
    **{name: text_in(name) for name in ("name", "reason", "cause", "gpu_type")},
    "host": text_in("hosts"),
    "param.": _param,
    **{name: amount(name) for name in ("slots", "nodes", "gpus")},
    "exit": amount("exit_code", of="The exit code"),
    "memory": amount("memory", parse_size, of="The memory that it asked for, like `8G`"),
    "time": amount(f"({ELAPSED})", parse_duration, of="How long it has run, like `1h`"),
    "limit": amount("time_limit", parse_duration, of="Its time limit"),
    "age": amount(
        f"($now + {rows.CLOCK_OFFSET} - coalesce(submitted_at, started_at))",
        parse_duration,
        of="The time since it was submitted",
    ),
}
# For a query on `jobs AS task`.
TASK_MATCHERS = JOB_MATCHERS | {"state": word_of(STATE_WORDS, state_is), "id": _task_or_array_id}


def task_condition(terms: Sequence[Term]) -> Condition:
    """A range matches only where each of its tasks is sure to, so that no action reaches one that was left out."""
    condition = compile_terms(terms, TASK_MATCHERS, job_text)
    doubts = [_may_tell_apart(term, value) for term in terms if term.field in (None, "id") for value in term.values]
    if not (known := [each for each in doubts if each]):
        return condition
    doubt = join("OR", known)
    return join("AND", [condition, Condition(f"(task_count IS NULL OR {doubt.sql} IS NOT 1)", doubt.parameters)])


def _may_tell_apart(term: Term, value: str) -> Condition | None:
    """Holds for a range if the value could match the ids of some of its tasks and not of others."""
    value = value.rpartition(":")[2] if term.field is None else value
    if not re.search(r"[0-9]\**$", value):
        return None
    if term.field and "*" not in value:
        # A task that is named in full has a row of its own, or else is in the range whose ends lie around it.
        if not (task := tasks_in(value)):
            return None
        last = "CAST(substr(id, instr(id, '-') + 1) AS INTEGER)"
        first = "CAST(substr(id, instr(id, '[') + 1) AS INTEGER)"
        step = "max(1, CAST(substr(id, instr(id || ':', ':') + 1) AS INTEGER))"
        number = task.numbers[0]
        inside = f"{number} BETWEEN {first} AND {last} AND ({number} - {first}) % {step} = 0"
        return Condition(f"(instr(id, ?) = 1 AND {inside})", (task.prefix,))
    if term.field is None and not re.fullmatch(r"[0-9_.*-]+", value):
        return None
    # Where it matches something that all the tasks have, their numbers don't matter.
    shared = join("OR", [like(each, value, "{}" if term.field else "%{}%") for each in _shared_columns(term)])
    same_array = like("parent_id", re.split("[_.]", value)[0], "%{}") if re.search("[_.]", value) else Condition("1")
    return Condition(f"({shared.sql} IS NOT 1 AND {same_array.sql})", (*shared.parameters, *same_array.parameters))


def _shared_columns(term: Term) -> tuple[str, ...]:
    return ("parent_id",) if term.field else ("parent_id", "name", "user", "queue")


def applies_to_array_row(term: Term) -> bool:
    """Whether an array's own row must match the term too, which spares reading the tasks of most arrays."""
    return not term.negated and term.field in (None, "state", "cluster", "user")


def job_condition(terms: Sequence[Term]) -> Condition:
    """Holds for a plain job that matches, and for an array in which one task matches every term."""
    own = compile_terms(terms, JOB_MATCHERS, job_text)
    if not terms:
        return own
    array, task = _array_condition(terms), task_condition(terms)
    return Condition(
        f"CASE WHEN tasks IS NULL OR NOT EXISTS ({_ITS_TASKS}) THEN {own.sql}"
        f" WHEN {array.sql} THEN EXISTS ({_ITS_TASKS} AND {task.sql}) END",
        (*own.parameters, *array.parameters, *task.parameters),
    )


def _array_condition(terms: Sequence[Term]) -> Condition:
    return compile_terms([term for term in terms if applies_to_array_row(term)], JOB_MATCHERS, job_text)


def _terms(filters: Collection[str]) -> list[Term]:
    return [term for text in filters for term in parse_filter(text, JOB_MATCHERS)]


def can_stop_matching(filters: Collection[str]) -> bool:
    """Whether a job that matches these filters may not in a moment, as when it starts."""
    return any(
        term.field not in _LASTING_FIELDS if term.field else term.values[0].lower() in STATE_WORDS
        for term in _terms(filters)
    )


def ids_in(text: str) -> list[str]:
    """The words of a filter that may be ids or REFs."""
    return [value for term in _terms([text]) if term.field in (None, "id") for value in term.values]


def matching(reader: Reader, uids: Collection[int], filters: Collection[str]) -> list[Job]:
    """Of the plain jobs and tasks that these uids stand for, those that match every filter."""
    task = compile_terms(_terms(filters), TASK_MATCHERS, job_text)
    clause = f"part_uid {rows.IN_LIST} AND {task.sql}".replace("$now", str(time.time()))
    retried = reader.tasks_of_retries(clause, (json.dumps(list(uids)), *task.parameters))
    found = _select_matching(reader, uids, filters, f"ORDER BY coalesce(parent_uid, uid), {rows.TASK_NUMBER}, uid")
    known = {job.uid for job in found} if retried else set()
    return found + [job for job in retried if job.uid not in known]


def one_of_each_kind(reader: Reader, uids: Collection[int], filters: Collection[str]) -> list[Job]:
    """One matching job for each cluster and state, which is enough to tell what can be done to them all.

    Without filters, an array stands for itself.
    """
    grouping = "GROUP BY cluster, state, tasks"
    if filters:
        return _select_matching(reader, uids, filters, grouping)
    return list(reader.select_jobs(f"uid {rows.IN_LIST} {grouping}", [json.dumps(list(uids))]))


def _select_matching(reader: Reader, uids: Collection[int], filters: Collection[str], clause: str) -> list[Job]:
    terms = _terms(filters)
    array, task = _array_condition(terms), task_condition(terms)
    chosen = "SELECT value FROM json_each(?)"
    query = (
        f"SELECT {rows.JOB_COLUMNS} FROM jobs AS task"
        f" WHERE uid IN ({chosen} UNION ALL SELECT uid FROM jobs WHERE parent_uid IN ({chosen}))"
        f" AND tasks IS NULL AND {task.sql}"
        f" AND (parent_uid IS NULL OR EXISTS (SELECT 1 FROM jobs WHERE uid = task.parent_uid AND {array.sql})) {clause}"
    )
    listed = json.dumps(list(uids))
    parameters = (listed, listed, *task.parameters, *array.parameters)
    found = reader.db.execute(query.replace("$now", str(time.time())), parameters)
    return list(map(rows.job_from_row, found))
