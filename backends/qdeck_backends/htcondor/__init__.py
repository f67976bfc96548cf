"""HTCondor, through its command-line tools."""

from qdeck_backends.htcondor.backend import HTCondorBackend

__all__ = ["HTCondorBackend"]
