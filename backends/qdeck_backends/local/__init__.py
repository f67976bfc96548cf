"""A small queue that runs jobs on this machine."""

from qdeck_backends.local.backend import LocalBackend

__all__ = ["LocalBackend"]
