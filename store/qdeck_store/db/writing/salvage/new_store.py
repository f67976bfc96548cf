"""Building the new store, and saying in words what it has and lacks."""

import sqlite3
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path

from qdeck_store.db import schema
from qdeck_store.db.writing.salvage import mending
from qdeck_store.db.writing.salvage.copying import StoreFile
from qdeck_store.db.writing.salvage.pages import PageReader

# Made afresh from the schema and the jobs.
_DERIVED = {"sqlite_schema", "history_words"}
# Old versions of these would send alerts again, hand out numbers again, or open ports again.
_NOT_FROM_A_BACKUP = {"deliveries", "sqlite_sequence", "forwards"}
# The tables that a user would miss. Polls refill the others, or nothing shows them.
_MISSED = {
    "jobs": "jobs",
    "submissions": "submits and their specs",
    "state_changes": "jobs' changes of state",
    "alerts": "past alerts",
    "deliveries": "alerts not yet delivered",
    "manifests": "lists of uploaded files",
    "copies": "notes of copied files",
    "snapshots": "notes of snapshots",
    "results": "notes of where results go",
    "servers": "notes of notebooks and kept shells",
    "old_jobs": "the folders of jobs older than the history",
    "load_samples": "samples for the load plots",
    "scratch_samples": "samples for the scratch trends",
}


def fill(db: sqlite3.Connection, damaged: Path, backup: Path | None) -> str:
    """Fill an empty database from a damaged one, and the gaps from its `backup`. Gives sentences on how that went."""
    with ExitStack() as files:
        source = StoreFile(PageReader(damaged, files))
        tables = source.tables
        # The rows go in under their own format, so that later migrations treat them as they would any others.
        db.executescript(f"{''.join(schema.MIGRATIONS[: source.version])} PRAGMA user_version = {source.version};")
        db.execute("BEGIN")
        source.copy(db, tables.keys() - _DERIVED)
        db.execute("COMMIT")
        schema.migrate(db)
        db.execute("BEGIN")
        indexed = mending.indexed_jobs(db, source, tables["jobs"]) if "jobs" in source.damaged else {}
        before = db.total_changes
        if backup and source.damaged:
            StoreFile(PageReader(backup, files)).copy(db, source.damaged - _DERIVED - _NOT_FROM_A_BACKUP)
        used_backup = db.total_changes > before
        mending.rebuild_jobs(db, indexed, tables["jobs"])
        mending.mend_ranges(db)
        incomplete = indexed.keys() | source.incomplete["jobs"] | mending.mend_arrays(db)
        # For each table that may lack rows, how many, if that can be told.
        missing = {
            name: None if (had := source.count(tables[name])) is None else had - _count(db, name)
            for name in source.damaged - _DERIVED
        }
    missing = {name: number for name, number in missing.items() if number is None or number > 0}
    mending.fill_in(db, incomplete)
    mending.rebuild_history_words(db)
    mending.never_reuse_numbers(db, counters_lost="sqlite_sequence" in missing)
    if "meta" in missing or source.incomplete["meta"]:
        mending.count_changes_as_alerted(db)
    if "jobs" in missing:
        mending.poll_as_if_first(db)
    db.execute("COMMIT")
    return _summary(db, missing, incomplete, used_backup=used_backup)


def _summary(
    db: sqlite3.Connection, missing: dict[str, int | None], incomplete: Collection[int], *, used_backup: bool
) -> str:
    saved = f"jobs and tasks ({_count(db, 'jobs'):,}), submits and their specs ({_count(db, 'submissions'):,})"
    sentences = [f"Saved{', partly from the backup' if used_backup else ''}: {saved}."]
    if lost := [f"{words} ({number:,})" for name, words in _MISSED.items() if (number := missing.get(name))]:
        sentences.append(f"Lost: {', '.join(lost)}.")
    if doubtful := [words for name, words in _MISSED.items() if name in missing and missing[name] is None]:
        sentences.append(f"Perhaps lost, wholly or in part: {', '.join(doubtful)}.")
    if number := sum(bool(db.execute("SELECT 1 FROM jobs WHERE uid = ?", (uid,)).fetchall()) for uid in incomplete):
        sentences.append(f"Of the saved jobs and tasks, {number:,} may lack some details.")
    if len(sentences) == 1:
        sentences.append("No job or history was lost.")
    if "jobs" in missing:
        sentences.append("Jobs that are still in a queue come back with the next poll.")
    return " ".join(sentences)


def _count(db: sqlite3.Connection, table: str) -> int:
    count: int = db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
    return count
