"""Making Slurm's commands give plain output, and pointing them at one of the clusters that a login host reaches."""

import os
import re
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace

from qdeck_backends.transport.base import Command, Result, Transport
from qdeck_store.errors import UsageError

# A user's own defaults hide jobs, change columns or silently stop a kill.
_USER_DEFAULTS = ("SQUEUE_", "SINFO_", "SACCT_", "SSTAT_", "SCANCEL_", "SCONTROL_", "SLURM_JSON", "SLURM_YAML")
# squeue 22.05 would list a held task in its array's range, with both their reasons. 24.11 has no option for this.
_PLAIN_OUTPUT = {"SLURM_BITSTR_LEN": "0", "SLURM_TIME_FORMAT": "%s", "SQUEUE_ARRAY_UNIQUE": "1"}

# These would send a command to another cluster, or to several, whose job ids overlap.
CLUSTER_VARIABLES = ("SLURM_CLUSTERS", "SBATCH_CLUSTERS")
CLUSTER_NAME = re.compile(r"\w[\w.-]*", re.ASCII)

# Set where the daemon was itself started inside a job.
ENCLOSING_JOB: tuple[str, ...] = (
    "SLURM_JOB",
    "SLURM_ARRAY_",
    "SLURM_STEP",
    "SLURM_NTASKS",
    "SLURM_NPROCS",
    "SLURM_NNODES",
    "SLURM_NODELIST",
    "SLURM_MEM_PER_",
    "SLURM_CPUS_",
    "SLURM_CPU_BIND_",
    "SLURM_TRES_",
    "SLURM_TASKS_",
)
# Outside a step this is the site's own setting. Inside one it is a mask of that step's CPUs.
if "SLURM_STEP_ID" in os.environ:
    ENCLOSING_JOB += ("SLURM_CPU_BIND",)

# sstat has no such option, and always asks the login host's own cluster.
_TAKE_A_CLUSTER = frozenset(
    {"squeue", "sinfo", "sacct", "scontrol", "sbatch", "scancel", "srun", "salloc", "sprio", "sshare"}
)
# With `fed_display`, these show the whole federation unless told not to.
_SHOW_A_FEDERATION = frozenset({"squeue", "sinfo", "sacct"})


def slurm(*argv: str) -> Command:
    return Command(argv, env=_PLAIN_OUTPUT, unset=_USER_DEFAULTS)


def configured_cluster(name: str | None) -> str | None:
    if name is not None and (not CLUSTER_NAME.fullmatch(name) or name.lower() == "all"):
        raise UsageError(f"slurm_cluster: {name!r} is not the name of one Slurm cluster.")
    return name and name.lower()


class Tools:
    """Runs each command on `cluster`; if that is None, on the login host's own."""

    def __init__(
        self, transport: Transport, cluster: str | None = None, *, is_federated: bool = False, users: str = "me"
    ) -> None:
        self.transport = transport
        self.cluster = cluster
        # Whose jobs may be asked about: "me" or "all".
        self.users = users
        self._is_federated = is_federated

    def addressed(self, command: Command) -> Command:
        """A command whose first option names clusters keeps those."""
        program, *words = command.argv
        if program not in _TAKE_A_CLUSTER:
            return command
        if words and words[0].startswith("--clusters="):
            options = []
        elif self.cluster:
            options = [f"--clusters={self.cluster}"]
        else:
            options = ["--local"] if self._is_federated and program in _SHOW_A_FEDERATION else []
        unset = tuple(dict.fromkeys((*command.unset, *CLUSTER_VARIABLES)))
        return replace(command, argv=[program, *options, *words], unset=unset)

    async def run(self, command: Command) -> Result:
        return await self.transport.run(self.addressed(command))

    async def run_all(self, commands: Sequence[Command]) -> list[Result]:
        return await self.transport.run_all(list(map(self.addressed, commands)))

    def stream(self, command: Command) -> AsyncGenerator[bytes, None]:
        return self.transport.stream(self.addressed(command))
