"""Scratch folders: their figures, quotas and leftovers, for every scheduler that is reached through a shell."""

from qdeck_backends.disks.leftovers import find_leftovers, remove_leftover
from qdeck_backends.disks.scratch import OnNode, check_scratch, measure_here, measure_scratch

__all__ = [
    "OnNode",
    "check_scratch",
    "find_leftovers",
    "measure_here",
    "measure_scratch",
    "remove_leftover",
]
