"""Storing what jobs' own scripts wrote about them, and finding the jobs for which that is still to be read."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping

from qdeck_store.db import rows
from qdeck_store.db.rows import IN_LIST
from qdeck_store.db.writing import jobs
from qdeck_store.db.writing.writer import Transaction
from qdeck_store.insight.failures import task_list
from qdeck_store.records import MAX_WARNINGS, Job, JobRecord
from qdeck_store.runs import Run
from qdeck_store.states import FINAL

_IS_DUE = "json_extract(record, '$.is_due')"
# A key in `meta` for each ended job or array that has warnings which no alert has included.
_UNALERTED = "untold_warnings:"
_BACKLOG = 2000
_TASKS = rows.tasks_of("?1")
_TASK_LABEL = f"coalesce({rows.TASK_LABEL}, jobs.id)"


async def due_uids(db: Transaction, cluster: str) -> list[int]:
    """The plain jobs and tasks whose record is still to be read. It looks at no more of history than was submitted."""
    on_board = f"{rows.ON_BOARD} AND cluster = ?1 AND (tasks NOT NULL OR +state IN {rows.sql_states(FINAL)})"
    submitted_or_on_board = (
        f"SELECT job_uid FROM submissions WHERE cluster = ?1 UNION SELECT uid FROM jobs WHERE {on_board}"
    )
    found = await db.run(
        f"WITH due AS (SELECT uid, tasks FROM jobs WHERE uid IN ({submitted_or_on_board}) AND {_IS_DUE})"
        " SELECT uid FROM due WHERE tasks IS NULL"
        f" UNION ALL SELECT uid FROM jobs WHERE parent_uid IN (SELECT uid FROM due) AND {_IS_DUE}"
        f" UNION ALL SELECT uid FROM jobs WHERE head_uid NOT NULL AND cluster = ?1 AND tasks IS NULL AND {_IS_DUE}",
        cluster,
    )
    return [uid for (uid,) in found]


async def due_tasks(db: Transaction, array_uid: int) -> list[int]:
    return [uid for (uid,) in await db.run(f"SELECT uid FROM jobs WHERE {_TASKS} AND {_IS_DUE}", array_uid)]


async def due_among(db: Transaction, uids: Collection[int]) -> set[int]:
    return {uid for (uid,) in await db.run(f"SELECT uid FROM jobs WHERE uid {IN_LIST} AND {_IS_DUE}", list(uids))}


async def submitted_tags(db: Transaction, tags: Collection[str]) -> dict[str, bool]:
    """Those of the tags that were submitted from this store, each with whether it was a native script."""
    query = f"SELECT tag, json_extract(spec, '$.native') NOT NULL FROM submissions WHERE tag {IN_LIST}"
    return {tag: bool(is_native) for tag, is_native in await db.run(query, list(tags))}


async def save(db: Transaction, records: Mapping[int, JobRecord]) -> bool:
    """Store plain jobs' and tasks' records by uid, and bring their arrays' up to date. True if anything changed."""
    stored = await jobs.by_uid(db, records)
    changed = [job for job in stored if job.record != records[job.uid]]
    await _write(db, [(job, records[job.uid]) for job in changed])
    await sum_up(db, {uid for job in changed for uid in job.counted_in})
    await _settle_exit_codes(db, [job._replace(record=records[job.uid]) for job in stored])
    return bool(changed)


async def sum_up(db: Transaction, array_uids: Collection[int]) -> None:
    """Bring these arrays' records up to date with their tasks'."""
    arrays = await jobs.by_uid(db, array_uids)
    await _write(
        db, [(array, await _record_of_array(db, array)) for array in arrays if not await _has_backlog(db, array)]
    )


async def _settle_exit_codes(db: Transaction, recorded: list[Job]) -> None:
    """Where accounting left two exit codes open, take the one that the job's script noted."""
    settled = [(code, job) for job in recorded if job.other_exit_code and (code := _recorded_exit_code(job))]
    if not settled:
        return
    query = "UPDATE jobs SET exit_code = ?, other_exit_code = NULL WHERE uid = ?"
    await db.run_many(query, [(code, job.uid) for code, job in settled])
    # An array has the exit code of its first task in the same state.
    await db.run(
        "UPDATE jobs SET (exit_code, other_exit_code) = (SELECT exit_code, other_exit_code FROM jobs AS task"
        f" WHERE {rows.tasks_of('jobs.uid')} AND task.state = jobs.state ORDER BY task.uid LIMIT 1)"
        f" WHERE uid {IN_LIST} AND other_exit_code NOT NULL",
        list({uid for _, job in settled for uid in job.counted_in}),
    )


def _recorded_exit_code(job: Job) -> int | None:
    run = job.record.runs[-1] if job.record and job.record.runs else Run()
    code = run.exit_code if run.signal is None else 128 + run.signal
    return code if code in (job.exit_code, job.other_exit_code) else None


async def _write(db: Transaction, records: list[tuple[Job, JobRecord]]) -> None:
    values = [(rows.record_to_json(record), job.uid) for job, record in records]
    await db.run_many("UPDATE jobs SET record = ? WHERE uid = ?", values)
    unalerted = [
        (f"{_UNALERTED}{job.uid}", job.uid)
        for job, record in records
        if job.state.is_final
        and job.parent_uid is None
        and not job.head_uid
        and set(record.warnings) - set(job.warnings)
    ]
    # An imported job is in the history from the start, and raises no alert.
    await db.run_many("REPLACE INTO meta SELECT ?, uid FROM jobs WHERE uid = ? AND NOT archived", unalerted)


async def _has_backlog(db: Transaction, array: Job) -> bool:
    """Whether many tasks are still to be read. Summing up a huge array after each batch would take quadratic time."""
    unread = f"{_TASKS} AND {_IS_DUE} AND json_extract(record, '$.error') IS NULL"
    return bool(await db.run(f"SELECT 1 FROM jobs WHERE {unread} LIMIT 1 OFFSET ?2", array.uid, _BACKLOG))


async def _record_of_array(db: Transaction, array: Job) -> JobRecord:
    tasks = await db.run(
        f"SELECT {_TASK_LABEL}, {_IS_DUE}, json_extract(record, '$.error'),"
        " json_extract(record, '$.warnings'), json_extract(record, '$.runs[#-1].resumed_from') AS resumed_from"
        f" FROM jobs WHERE {_TASKS}"
        f" AND ({_IS_DUE} OR json_array_length(record, '$.warnings') OR resumed_from NOT NULL) ORDER BY uid",
        array.uid,
    )
    warned: dict[str, list[str]] = defaultdict(list)
    for task_id, _, _, warnings, _ in tasks:
        for warning in json.loads(warnings or "[]"):
            warned[warning].append(task_id)
    is_array = array.has_many_tasks or any(task_id.isdecimal() for task_id, *_ in tasks)
    checkpoints = [checkpoint for *_, checkpoint in tasks if checkpoint]
    return JobRecord(
        runs=(Run(resumed_from=checkpoints[0]),) if checkpoints else (),
        warnings=_grouped(warned) if is_array else tuple(warned),
        is_due=any(is_due for _, is_due, *_ in tasks),
        error=next((error for _, _, error, *_ in tasks if error), None),
    )


async def scheduler_warnings_of_tasks(db: Transaction, array_uids: Collection[int]) -> dict[int, tuple[str, ...]]:
    """For each of these arrays whose tasks have any."""
    found = await db.run(
        f"SELECT arrays.value, {_TASK_LABEL}, warning.value FROM json_each(?) AS arrays CROSS JOIN jobs"
        f" CROSS JOIN json_each(scheduler_warnings) AS warning WHERE {rows.tasks_of('arrays.value')} ORDER BY uid",
        list(array_uids),
    )
    warned: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for array_uid, task_id, warning in found:
        warned[array_uid][warning].append(task_id)
    return {array_uid: _grouped(tasks) for array_uid, tasks in warned.items()}


def _grouped(warned: Mapping[str, list[str]]) -> tuple[str, ...]:
    """Each warning once, after the tasks that gave it, and the commonest first."""
    ordered = sorted(warned, key=lambda warning: len(warned[warning]), reverse=True)
    sentences = [f"{_tasks(warned[warning])}: {warning}" for warning in ordered[:MAX_WARNINGS]]
    if others := list({task: None for warning in ordered[MAX_WARNINGS:] for task in warned[warning]}):
        sentences.append(f"{_tasks(others)}: There are more warnings, which `qdeck show` gives for each task.")
    return tuple(sentences)


def _tasks(ids: list[str]) -> str:
    return f"{'Task' if len(ids) == 1 else 'Tasks'} {task_list(ids)}"


async def mark_warnings_unalerted(db: Transaction, uids: Collection[int]) -> None:
    await db.run_many("REPLACE INTO meta VALUES (?, ?)", [(f"{_UNALERTED}{uid}", uid) for uid in uids])


async def with_unalerted_warnings(db: Transaction) -> list[int]:
    query = "SELECT CAST(value AS INTEGER) FROM meta WHERE key GLOB ?"
    return [uid for (uid,) in await db.run(query, f"{_UNALERTED}*")]


async def mark_warnings_alerted(db: Transaction, uids: Collection[int]) -> None:
    await db.run(f"DELETE FROM meta WHERE key {IN_LIST}", [f"{_UNALERTED}{uid}" for uid in uids])
