"""Grid Engine and its descendants: Son of Grid Engine, Open Grid Scheduler, Univa and Altair."""

from qdeck_backends.gridengine.backend import GridEngineBackend

__all__ = ["GridEngineBackend"]
