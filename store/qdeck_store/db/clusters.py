"""What the store remembers of a cluster apart from its name: its scheduler's identity, and its folders' name."""

import json
import time
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from qdeck_store.db.reader import Reader

# As long as the jobs that were set apart would have stayed on the Jobs tab.
_NOTICE_TIME = 12 * 3600
_LONGEST_STEM = 55


class Identity(NamedTuple):
    scheduler: str
    # As in `Backend.identity`.
    names: tuple[str, ...]

    def __str__(self) -> str:
        return " ".join([self.scheduler, *self.names[:1]])

    def may_be(self, other: "Identity") -> bool:
        can_tell = bool(self.names and other.names)
        return self.scheduler == other.scheduler and not (can_tell and set(self.names).isdisjoint(other.names))

    def to_json(self) -> str:
        return json.dumps(self)


def identity_of(reader: Reader, cluster: str) -> Identity | None:
    if not (text := reader.meta(f"identity:{cluster}")):
        return None
    scheduler, names = json.loads(text)
    return Identity(scheduler, tuple(names))


def set_apart_as(reader: Reader, identity: Identity) -> str | None:
    """The name under which this scheduler's jobs were set apart, when a cluster stopped leading to it."""
    for (name,) in reader.db.execute("SELECT name FROM clusters WHERE NOT configured").fetchall():
        known = identity_of(reader, name)
        if reader.meta(f"set_apart:{name}") and known and known.may_be(identity):
            return str(name)
    return None


def spare_name(reader: Reader, cluster: str) -> str:
    return next(name for name in _numbered(f"{cluster[:_LONGEST_STEM]}-old", "") if not reader.knows_cluster(name))


def folder_name(reader: Reader, cluster: str) -> str:
    """What a backend's own folders are named after. It outlasts a rename, because running jobs hold their paths."""
    if kept := reader.meta(f"folder:{cluster}"):
        return kept
    taken = {name for (name,) in reader.db.execute("SELECT value FROM meta WHERE key GLOB 'folder:*'").fetchall()}
    # No cluster's name has a dot.
    return next(name for name in _numbered(cluster, ".") if name not in taken)


def _numbered(stem: str, separator: str) -> Iterator[str]:
    yield stem
    for number in count(2):
        yield f"{stem}{separator}{number}"


def recent_notices(reader: Reader) -> list[str]:
    """A sentence for each cluster that has lately turned out to lead to another scheduler."""
    query = "SELECT value FROM clusters JOIN meta ON key = 'notice:' || name WHERE configured AND value NOT NULL"
    notices = (json.loads(text) for (text,) in reader.db.execute(query).fetchall())
    return [sentence for at, sentence in notices if time.time() - at < _NOTICE_TIME]


def partly_listed(reader: Reader) -> dict[str, int]:
    """The clusters whose first listing has begun and not ended, with how many jobs it had come to."""
    query = "SELECT name, value FROM clusters JOIN meta ON key = 'read:' || name WHERE configured AND polled_at IS NULL"
    return {name: int(count) for name, count in reader.db.execute(query).fetchall()}
