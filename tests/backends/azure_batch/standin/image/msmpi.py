"""A model of MS-MPI on Batch: mpiexec starts ranks only on nodes where smpd has been started."""

import os
import subprocess
import sys
import time
from pathlib import Path

MARKS = Path(os.environ["AZ_BATCH_NODE_ROOT_DIR"]).parent


def mpiexec(argv):
    options = {}
    while argv[0].startswith("-"):
        options[argv[0]], argv = argv[1], argv[2:]
    nodes = len(os.environ["AZ_BATCH_HOST_LIST"].split(","))
    deadline = time.monotonic() + 60
    while len(list(MARKS.glob(f"smpd-{os.environ['AZ_BATCH_JOB_ID']}-*"))) < nodes:
        if time.monotonic() > deadline:
            sys.exit("mpiexec cannot connect to smpd")
        time.sleep(0.05)
    size = nodes * int(options["-c"])
    environments = [{**os.environ, "PMI_RANK": str(rank), "PMI_SIZE": str(size)} for rank in range(size)]
    ranks = [subprocess.Popen(argv, env=environment) for environment in environments]
    sys.exit(max(rank.wait() for rank in ranks))


if sys.argv[1] == "smpd":
    (MARKS / f"smpd-{os.environ['AZ_BATCH_JOB_ID']}-{os.environ['AZ_BATCH_NODE_ID']}").touch()
else:
    mpiexec(sys.argv[2:])
