"""The test bed's real schedulers, for the parts that need them."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.site import Site


def real_slurm(part):
    return real_schedulers(part, "slurm")


@contextmanager
def real_schedulers(part, *services):
    """The test bed that is up, or else one for this part alone."""
    is_up = all(map(Site().is_up, services))
    if is_up or os.geteuid() != 0:
        if not is_up:
            print(f"\n{part} is skipped: it needs the test bed, which only root can start.")
        yield Site() if is_up else None
        return
    root = tempfile.mkdtemp(prefix="qdeck-bed-")
    command, env = [sys.executable, "-m", "tests.clusters"], os.environ | {"QDECK_TESTBED": root}
    try:
        subprocess.run([*command, "up", *services], env=env, check=True, capture_output=True)
        yield Site(Path(root))
    finally:
        subprocess.run([*command, "down"], env=env, capture_output=True)
