"""Parameters that name a cluster or a job. Completing one reads the store alone, and never starts the daemon."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from qdeck_store.config.paths import Paths
from qdeck_store.db.reader import DatabaseError, Reader
from qdeck_store.errors import QdeckError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_MOST_OFFERED = 200


class _Name(click.types.StringParamType):
    def __init__(self, name: str, starting_with: Callable[[Reader, str], list[str]]) -> None:
        self.name = name
        self._starting_with = starting_with

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        # A script's unset variable must not come to mean every cluster, or the default one.
        if not value:
            self.fail(f"it is empty, and so names no {self.name}.", param, ctx)
        return value

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        with suppress(QdeckError, DatabaseError):
            return list(map(CompletionItem, self._starting_with(Reader(Paths.current()), incomplete)))
        return []


def _clusters(reader: Reader, typed: str) -> list[str]:
    return [cluster.name for cluster in reader.clusters() if cluster.name.startswith(typed)]


def _refs(reader: Reader, typed: str) -> list[str]:
    # The shell inserts these unquoted.
    return [ref for ref in reader.refs_starting_with(typed, _MOST_OFFERED) if re.fullmatch(r"[\w:./+-]+", ref)]


CLUSTER = _Name("cluster", _clusters)
REF = _Name("job", _refs)
