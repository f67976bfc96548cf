"""Disk figures for scratch folders, for every scheduler that is reached through a shell."""

from qdeck_backends.disks.scratch import OnNode, check_scratch, measure_here, measure_scratch

__all__ = ["OnNode", "check_scratch", "measure_here", "measure_scratch"]
