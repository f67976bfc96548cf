"""Connecting to a login host."""

import asyncssh

from qdeck_backends.transport.base import Ask
from qdeck_backends.transport.link import Link
from qdeck_backends.transport.ssh.library import LibraryLink
from qdeck_store.answers import Check
from qdeck_store.config import ClusterConfig
from qdeck_store.errors import NotConnected


class SshConnector:
    def __init__(self, config: ClusterConfig) -> None:
        self._config = config

    async def connect(self, ask: Ask | None) -> Link:
        host, path = self._config.host or "", self._config.ssh_config
        try:
            connection = await asyncssh.connect(host, config=[path] if path else (), connect_timeout=30)
        except (asyncssh.Error, OSError) as error:
            raise NotConnected(f"Can't connect to {host}: {error}") from None
        return LibraryLink([connection], host, "over SSH", {})

    def checks(self) -> list[Check]:
        return []
