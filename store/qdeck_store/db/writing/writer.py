"""The one writing connection, and its transactions."""

import asyncio
import json
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from itertools import chain
from pathlib import Path
from typing import Any, Self

import aiosqlite

from qdeck_store.db import schema
from qdeck_store.db.rows import OWNER_COLUMNS, placeholders, sql_states
from qdeck_store.db.writing.full_disk import UnwrittenKills, release_reserve
from qdeck_store.db.writing.salvage.replacing import damage_mark, is_under_way, salvage
from qdeck_store.errors import StoreError
from qdeck_store.states import LIVE
from qdeck_store.text.safe import one_line, storable

_ROWS_IN_A_STATEMENT = 50
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_DAMAGE_WITHOUT_A_CODE = ("Could not decode to UTF-8", "unsupported file format")


class Transaction:
    def __init__(self, connection: aiosqlite.Connection) -> None:
        self._connection = connection
        # For what mirrors the store in memory, and so must change only if the store does.
        self.after_commit: list[Callable[[], object]] = []

    async def run(self, sql: str, *parameters: Any) -> list[Any]:
        """A list or set among the parameters is passed as JSON, for IN_LIST."""
        values = [json.dumps(list(each)) if isinstance(each, list | set) else _bindable(each) for each in parameters]
        return list(await self._connection.execute_fetchall(sql, values))

    async def run_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        """`sql` must be safe to repeat, or the rows free of lone surrogates."""
        if not rows:
            return
        try:
            await self._connection.executemany(sql, rows)
        except UnicodeEncodeError:
            await self._connection.executemany(sql, [tuple(map(_bindable, row)) for row in rows])

    async def replace_columns(self, table: str, columns: Mapping[str, Sequence[Any]]) -> None:
        """Write rows given as columns, in order, and many to a statement: starting one costs more than a row does."""
        width, values = len(columns), list(chain.from_iterable(zip(*columns.values(), strict=True)))
        done = 0
        for count in (_ROWS_IN_A_STATEMENT, 1):
            starts = range(done, len(values) - count * width + 1, count * width)
            places = ", ".join([f"({placeholders(width)})"] * count)
            sql = f"REPLACE INTO {table} ({', '.join(columns)}) VALUES {places}"
            await self.run_many(sql, [values[start : start + count * width] for start in starts])
            done += len(starts) * count * width

    async def set_meta(self, key: str, value: str | None) -> None:
        await self.run("REPLACE INTO meta VALUES (?, ?)", key, value)


class Writer:
    def __init__(self, connection: aiosqlite.Connection, path: Path, set_aside: Path | None) -> None:
        self._connection = connection
        self._path = path
        self._lock = asyncio.Lock()
        # Where a damaged store was moved to make way for this one.
        self.set_aside = set_aside
        self.damaged = asyncio.Event()
        self.unwritten_kills = UnwrittenKills(path.parent)

    @classmethod
    async def open(cls, path: Path, backup: Callable[[], Path | None] = lambda: None) -> Self:
        """A damaged store is salvaged first. Only then is `backup` asked for an earlier copy to fill the gaps from."""
        set_aside = None
        release_reserve(path.parent)
        try:
            if is_under_way(path) or (path.exists() and _is_damaged(path)) or not _prepare(path):
                set_aside = salvage(path, backup())
                _prepare(path)
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"Can't open {path}: {error}.") from None
        writing = await aiosqlite.connect(path, isolation_level=None)
        await writing.execute_fetchall(f"PRAGMA journal_size_limit = {16 << 20}")
        return cls(writing, path, set_aside)

    @asynccontextmanager
    async def transaction(self, *, durable: bool = False) -> AsyncIterator[Transaction]:
        """Commits whole or not at all. A `durable` one is on the disk when it returns."""
        async with self._lock:
            transaction = Transaction(self._connection)
            try:
                await transaction.run(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                await transaction.run("BEGIN IMMEDIATE")
                await self._note_unwritten_kills(transaction)
                yield transaction
                await self._commit(transaction.after_commit)
            except BaseException as error:
                await self._connection.rollback()
                if isinstance(error, sqlite3.Error):
                    self.note_failure(error)
                    raise StoreError(f"Can't write the store: {error}.") from error
                raise

    async def _note_unwritten_kills(self, db: Transaction) -> None:
        """Before anything else is written, or a killed job's death could be recorded as a failure."""
        if kills := dict(self.unwritten_kills.times):
            for column in OWNER_COLUMNS:
                query = f"UPDATE jobs SET killed_at = ?2 WHERE {column} = ?1 AND state IN {sql_states(LIVE)}"
                await db.run_many(query, list(kills.items()))
            db.after_commit.append(lambda: self.unwritten_kills.discard(kills))

    def note_failure(self, error: sqlite3.Error) -> None:
        """Mark a damaged store, so that the next start salvages it."""
        if _is_damage(error):
            damage_mark(self._path).touch()
            self.damaged.set()

    async def find_damage(self) -> str | None:
        """Read the whole store, on a connection of its own so that polls go on."""
        try:
            async with aiosqlite.connect(f"{self._path.as_uri()}?mode=ro", uri=True) as connection:
                ((verdict,),) = await connection.execute_fetchall("PRAGMA quick_check(1)")
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if not _is_damage(error):
                raise
            verdict = str(error)
        if verdict == "ok":
            return None
        damage_mark(self._path).touch()
        return f"{self._path} is damaged: {one_line(verdict)}"

    async def _commit(self, callbacks: Iterable[Callable[[], object]]) -> None:
        async def commit() -> None:
            await self._connection.commit()
            for callback in callbacks:
                callback()

        # SQLite's thread commits even if the caller is cancelled, so the callbacks must run then too.
        await asyncio.shield(commit())

    async def close(self) -> None:
        async with self._lock:
            await self._connection.close()


def _bindable(value: Any) -> Any:
    return storable(value) if isinstance(value, str) else value


def _is_damage(error: Exception) -> bool:
    # SQLite quotes a damaged schema in its message, which Python may then fail to decode.
    if isinstance(error, UnicodeDecodeError) or str(error).startswith(_DAMAGE_WITHOUT_A_CODE):
        return True
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE


def _is_damaged(path: Path) -> bool:
    """Opens it read-only, so that a store from a newer version is refused untouched."""
    # SQLite would take an emptied file for a new store, and delete its log.
    if path.stat().st_size == 0:
        return True
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
            schema.stored_version(connection)
            # Reading all of a large store would slow every start; other damage is marked when it is met.
            for (table,) in connection.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall():
                connection.execute(f'SELECT * FROM "{table}" LIMIT 1').fetchall()
    except (sqlite3.Error, UnicodeDecodeError) as error:
        if _is_damage(error):
            return True
        raise
    return damage_mark(path).exists()


def _prepare(path: Path) -> bool:
    """Create the store or bring it up to date. False if that meets damage."""
    path.touch(0o600)
    try:
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            connection.execute("PRAGMA journal_mode = WAL")
            schema.migrate(connection)
    except sqlite3.Error as error:
        if _is_damage(error):
            return False
        # Left by a full disk, it would pass for a store that had been emptied.
        if path.stat().st_size == 0:
            path.unlink()
        raise
    return True
