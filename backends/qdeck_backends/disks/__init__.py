"""Scratch folders: their figures, quotas and leftovers, for every scheduler that is reached through a shell."""

from qdeck_backends.disks.leftovers import by_first_way_in, find_leftovers, remove_leftover
from qdeck_backends.disks.probe_jobs import PROBE_NAME, without_probes
from qdeck_backends.disks.scratch import OnNode, check_scratch, measure_here, measure_scratch

__all__ = [
    "PROBE_NAME",
    "OnNode",
    "by_first_way_in",
    "check_scratch",
    "find_leftovers",
    "measure_here",
    "measure_scratch",
    "remove_leftover",
    "without_probes",
]
