"""What is kept in a network home while the store is on a local disk. Every call blocks: use a thread."""

import json
import os
import shutil
import socket
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from qdeck_store.config.paths import Paths, make_private
from qdeck_store.db.writing.salvage.replacing import damage_mark, is_under_way
from qdeck_store.errors import StoreError
from qdeck_store.files import replace_file, replacing

HEARTBEAT = 30
# Generous, as clocks differ between login nodes and file attributes are cached.
_CLAIM_EXPIRES_AFTER = 5 * HEARTBEAT


class SharedHome:
    def __init__(self, paths: Paths, folder: Path) -> None:
        self._paths = paths
        self._claim = folder / "daemon.json"
        self._backup = folder / "store-backup.db"
        self._submits = folder / "submits"
        # Which backup the local store is, or descends from.
        self._backup_seen = paths.state / "backup-seen"
        self._this_daemon = {"host": socket.gethostname(), "state": str(paths.state)}

    def prepare(self) -> None:
        """Start from the backup if this disk has no store, or another login node has made a later one."""
        make_private(self._claim.parent)
        make_private(self._submits)
        store = self._paths.store
        if is_under_way(store):
            return
        # A home that moved to the network brings its store along.
        source = self._backup if self._backup.exists() else self._claim.with_name(store.name)
        if not source.exists() or (store.exists() and _read(self._backup_seen) == _stamp(source)):
            return
        if store.exists() and (source != self._backup or _last_written(store) > source.stat().st_mtime):
            return
        draft = store.with_name("restoring.db")
        shutil.copyfile(source, draft)
        for suffix in ("-wal", "-shm", ""):
            store.with_name(f"previous-{store.name}{suffix}").unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                os.replace(f"{store}{suffix}", store.with_name(f"previous-{store.name}{suffix}"))
        damage_mark(store).unlink(missing_ok=True)
        # A store that was open or crashed has its latest commits in its log. A backup has none.
        with suppress(FileNotFoundError):
            shutil.copyfile(f"{source}-wal", f"{store}-wal")
        draft.replace(store)
        _write(self._backup_seen, _stamp(source))

    def backup_for_salvage(self) -> Path | None:
        """The backup, if the store descends from it and so gives its jobs the same uids."""
        if not self._backup.exists():
            return None
        if _read(self._backup_seen) == _stamp(self._backup):
            return self._backup
        # It may have what the salvaged store will lack, and the next backup replaces it.
        kept = self._backup.with_stem(f"{self._backup.stem}-{self._backup.stat().st_mtime_ns}")
        shutil.copyfile(self._backup, kept)
        return None

    def claim(self) -> str | None:
        """Say that this daemon looks after the home; if one elsewhere already does, give its host instead."""
        holder = _read(self._claim)
        if holder and holder["who"] != self._this_daemon and time.time() - holder["at"] < _CLAIM_EXPIRES_AFTER:
            return str(holder["who"]["host"])
        _write(self._claim, {"who": self._this_daemon, "at": time.time()})
        return None

    def release(self) -> None:
        if (holder := _read(self._claim)) and holder["who"] == self._this_daemon:
            self._claim.unlink(missing_ok=True)

    def back_up(self) -> None:
        """Also clears the notes of submits that the backup now has the outcome of."""
        # SQLite writes only to the local disk; the network gets a plain copy.
        snapshot = self._paths.store.with_name("snapshot.db")
        snapshot.unlink(missing_ok=True)
        try:
            with closing(sqlite3.connect(f"{self._paths.store.as_uri()}?mode=ro", uri=True)) as store:
                query = "SELECT 1 FROM submissions WHERE tag = ? AND status != 'sending'"
                settled = [
                    note for note in self._submits.glob("*.json") if store.execute(query, (note.stem,)).fetchall()
                ]
                store.execute("VACUUM INTO ?", (str(snapshot),))
            _check(snapshot, self._paths.store)
            with snapshot.open("rb") as source, replacing(self._backup) as copy:
                shutil.copyfileobj(source, copy)
        finally:
            snapshot.unlink(missing_ok=True)
        _write(self._backup_seen, _stamp(self._backup))
        for note in settled:
            note.unlink(missing_ok=True)

    def note_submit(self, tag: str, facts: dict[str, Any]) -> None:
        try:
            _write(self._submits / f"{tag}.json", facts)
        except OSError as error:
            raise StoreError(f"Can't record the submit in {self._submits}: {error.strerror}.") from None

    def withdraw_submit(self, tag: str) -> None:
        with suppress(OSError):
            (self._submits / f"{tag}.json").unlink()

    def noted_submits(self) -> dict[str, dict[str, Any]]:
        return {note.stem: facts for note in self._submits.glob("*.json") if (facts := _read(note))}


def _check(snapshot: Path, store: Path) -> None:
    """SQLite copies some kinds of damage without noticing them."""
    with closing(sqlite3.connect(snapshot)) as db:
        if db.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
            damage_mark(store).touch()
            raise StoreError(f"{store} is damaged, so the last backup stays.")


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


def _last_written(store: Path) -> float:
    parts = [path.stat() for path in (store, Path(f"{store}-wal")) if path.exists()]
    return max((part.st_mtime for part in parts if part.st_size), default=0)


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_text())
    except (OSError, ValueError):
        return None


def _write(path: Path, value: object) -> None:
    replace_file(path, json.dumps(value).encode())
