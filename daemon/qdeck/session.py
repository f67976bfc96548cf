"""What every use case works with: the config, the store, the daemon, and ways to reach the user."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Self

from qdeck_store.config.loading import Config, load_config
from qdeck_store.config.paths import Paths
from qdeck_store.db.clusters import recent_notices
from qdeck_store.db.reader import DatabaseError, NoStore, Reader
from qdeck_store.errors import QdeckError, UsageError, suggestion
from qdeck_store.records import Cluster

if TYPE_CHECKING:
    from qdeck_daemon.rpc.client import Client, OnPrompt
    from qdeck_daemon.rpc.messages import DaemonStatus

KEEPS_LAST_CONFIG = "The daemon keeps its last good config."


class Session:
    """For one command, key press or Python call, on one thread. Nothing is opened until it is needed."""

    def __init__(
        self,
        paths: Paths | None = None,
        *,
        note: Callable[[str], None] = lambda _: None,
        confirm: Callable[[str], None] | None = None,
        ask_to_replace: "OnPrompt | None" = None,
        polls_old_data: bool = False,
        is_unasked: bool = False,
        client: "Client | None" = None,
    ) -> None:
        """`note` gets sentences that are no part of an answer. `confirm` raises unless the user says yes."""
        self.paths = paths or Paths.current()
        self.note = note
        self.asks_first = confirm is not None
        self.confirm = confirm or (lambda _: None)
        self.polls_old_data = polls_old_data
        # Whether its questions are a window's own idea, and so count towards the polling budget.
        self.is_unasked = is_unasked
        self._ask_to_replace = ask_to_replace
        self._client = client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Closes the store, and lets only qdeck's own errors out. The session can be entered again."""
        if reader := vars(self).pop("reader", None):
            reader.close()
        if isinstance(error, DatabaseError):
            from qdeck.checking import after_failed_read

            raise after_failed_read(self, error) from error
        if isinstance(error, OSError) and not isinstance(error, QdeckError):
            raise QdeckError(f"{error.filename or 'qdeck'}: {error.strerror or error}.") from error

    @property
    def client(self) -> "Client":
        if self._client is None:
            from qdeck_daemon.rpc.client import Client

            self._client = Client(self.paths, ask_to_replace=self._ask_to_replace)
        return self._client

    @cached_property
    def config(self) -> Config:
        """A broken config is an error, unless a daemon still runs on the last good one."""
        try:
            return load_config(self.paths.config)
        except UsageError as error:
            if not self.paths.daemon_is_running():
                raise
            self.note(f"{error} {KEEPS_LAST_CONFIG}")
            return Config()

    def check_config(self) -> None:
        """For a caller that must report a broken config even if it never uses it."""
        _ = self.config

    @cached_property
    def reader(self) -> Reader:
        """Starts the daemon only if the store is unreadable or doesn't match the config."""
        config, reader = self.config, self._reader_in_step()
        if reader is None:
            if (error := self.start_daemon().config_error) and config.exists:
                self.note(f"{error} {KEEPS_LAST_CONFIG}")
            reader = Reader(self.paths)
        for notice in recent_notices(reader):
            self.note(notice)
        return reader

    def _reader_in_step(self) -> Reader | None:
        try:
            reader = Reader(self.paths)
            if reader.meta("config_signature") == self.paths.config_signature() and not reader.meta("config_error"):
                return reader
            reader.close()
        except (NoStore, DatabaseError):
            pass
        return None

    def start_daemon(self) -> "DaemonStatus":
        """Make sure that the daemon runs, with the config as it is now."""
        from qdeck_daemon.rpc.messages import Start

        return self.client.call(Start())

    def cluster(self, name: str | None) -> Cluster:
        """The named cluster, or the default one."""
        if name and self.config.lists_clusters and name not in self.config.clusters:
            raise UsageError(f"No cluster is named {name!r}{suggestion(name, self.config.clusters)}")
        if name is None and not self.config.lists_clusters:
            # What answers on this machine may have changed since a daemon last looked.
            self.start_daemon()
        return self.reader.cluster(name)

    def clusters(self) -> dict[str, Cluster]:
        return {cluster.name: cluster for cluster in self.reader.clusters()}
