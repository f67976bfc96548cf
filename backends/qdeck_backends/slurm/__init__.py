"""Slurm, through its command-line tools."""

from qdeck_backends.slurm.backend import SlurmBackend

__all__ = ["SlurmBackend"]
