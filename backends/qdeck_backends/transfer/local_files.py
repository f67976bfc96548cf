"""Files on this machine, and their hashes."""

import hashlib
import json
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from qdeck_store.errors import Refused
from qdeck_store.files import replace_file
from qdeck_store.manifests import Version
from qdeck_store.text.units import KIB, MIB

# Smaller files are quicker to read again than to remember.
_SMALLEST_REMEMBERED = 256 * KIB
# A file that changed this recently could change again without its times showing it.
_SETTLING_SECONDS = 2


class FileChanged(Refused):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} changed while it was being uploaded. Try again once it has stopped changing.")
        self.path = path


class LocalFile(NamedTuple):
    """A file as it was when it was hashed."""

    path: Path
    size: int
    hash: str
    mode: int
    modified_at: float

    @property
    def version(self) -> Version:
        return Version(self.size, self.hash, bool(self.mode & stat.S_IXUSR))

    def chunks(self, size: int = MIB) -> Iterator[bytes]:
        """Exactly the bytes that were hashed, or else FileChanged at the end. A file that only grew is fine."""
        digest = hashlib.sha256()
        try:
            for chunk in _read(self.path, self.size, size):
                digest.update(chunk)
                yield chunk
        except OSError:
            raise FileChanged(self.path) from None
        if digest.hexdigest() != self.hash:
            raise FileChanged(self.path)


def examine(path: Path) -> LocalFile:
    """Raises OSError."""
    status = path.stat()
    if status.st_size >= _SMALLEST_REMEMBERED and time.time() - status.st_ctime > _SETTLING_SECONDS:
        size, digest = _remembered_hash(path, status.st_size, (status.st_ino, status.st_mtime_ns, status.st_ctime_ns))
    else:
        size, digest = _hash(path, status.st_size)
    return LocalFile(path, size, digest, status.st_mode & 0o777, status.st_mtime)


class KnownHashes:
    """The hashes of one project's files, kept in a file so that even a new daemon reads only what has changed."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._known: dict[str, list[str]] = read_notes(file) or {}
        self._seen: dict[str, list[str]] = {}

    def examine(self, path: Path) -> LocalFile:
        """Raises OSError."""
        looked_at, status, key = time.time(), path.stat(), str(path)
        identity = f"{status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"
        if (known := self._known.get(key)) and known[0] == identity:
            file = LocalFile(path, status.st_size, known[1], status.st_mode & 0o777, status.st_mtime)
        else:
            file = examine(path)
        if looked_at - status.st_ctime > _SETTLING_SECONDS:
            self._seen[key] = [identity, file.hash]
        return file

    def save(self) -> None:
        if self._seen != self._known:
            write_notes(self._file, self._seen)


def read_notes(file: Path) -> Any:
    """Notes only save work, so none at all is as good as damaged ones."""
    with suppress(OSError, ValueError):
        return json.loads(file.read_bytes())
    return None


def write_notes(file: Path, notes: object) -> None:
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        replace_file(file, json.dumps(notes).encode())


def _hash(path: Path, most: int) -> tuple[int, str]:
    size, digest = 0, hashlib.sha256()
    for chunk in _read(path, most, MIB):
        size += len(chunk)
        digest.update(chunk)
    return size, digest.hexdigest()


@lru_cache(maxsize=20_000)
def _remembered_hash(path: Path, size: int, identity: tuple[int, ...]) -> tuple[int, str]:
    return _hash(path, size)


def _read(path: Path, most: int, chunk_size: int) -> Iterator[bytes]:
    # Without O_NONBLOCK, a pipe that took the file's place would hang the transfer.
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
        while most and (chunk := file.read(min(most, chunk_size))):
            most -= len(chunk)
            yield chunk
