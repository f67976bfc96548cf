"""Hadoop YARN, through its REST APIs."""

from qdeck_backends.yarn.backend import YarnBackend

__all__ = ["YarnBackend"]
