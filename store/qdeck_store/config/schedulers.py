"""The registry of schedulers: names only, so that reading a config imports no backend."""

from qdeck_store.errors import UsageError, suggestion

ENTRY_POINT_GROUP = "qdeck.backends"

BUILT_IN = {
    "slurm": "qdeck_backends.slurm:SlurmBackend",
    "gridengine": "qdeck_backends.gridengine:GridEngineBackend",
    "htcondor": "qdeck_backends.htcondor:HTCondorBackend",
    "yarn": "qdeck_backends.yarn:YarnBackend",
    "azure-batch": "qdeck_backends.azure_batch:AzureBatchBackend",
    "local": "qdeck_backends.local:LocalBackend",
}
# The scheduler that needs no cluster, and so is there without a config file.
FALLBACK = "local"
# Reached by address, so not worth loading to look for on a host.
NEEDS_URL = ("yarn", "azure-batch")

# How to recognise a file that was written for a scheduler, so that another refuses it instead of running it wrongly.
DIRECTIVE_PREFIXES = ("#SBATCH", "#$", "#PBS", "#BSUB")
# The variables that tell a script which folder it was submitted from.
SUBMIT_FOLDER_VARIABLES = ("SLURM_SUBMIT_DIR", "SGE_O_WORKDIR", "PBS_O_WORKDIR")
DAG_FILE = r"(?m)^(?:JOB|Job|SPLICE|SUBDAG[ \t]+EXTERNAL)[ \t]+[^\s=]+[ \t]+[^\s=]"
FILES_THAT_ARE_NO_SCRIPTS = {
    "an HTCondor DAG": DAG_FILE,
    "an HTCondor submit description": r"(?ims)^executable[ \t]*=.*?^queue\b",
}

COMMON_ALIASES = "`sge`, `uge` and `condor` work too."
_ALIASES = {
    "sge": "gridengine",
    "uge": "gridengine",
    "soge": "gridengine",
    "ogs": "gridengine",
    "grid-engine": "gridengine",
    "condor": "htcondor",
    "ht-condor": "htcondor",
    "hadoop": "yarn",
    "hadoop-yarn": "yarn",
    "azure": "azure-batch",
    "azurebatch": "azure-batch",
}


def installed() -> dict[str, str]:
    """Every scheduler's backend class, those of other packages included."""
    from importlib.metadata import entry_points

    return BUILT_IN | {point.name: point.value for point in entry_points(group=ENTRY_POINT_GROUP)}


def scheduler_name(text: str) -> str:
    """The registered name for a scheduler as someone typed it."""
    name = "-".join(text.lower().replace("_", " ").split())
    name = _ALIASES.get(name, name)
    if name in BUILT_IN or name in (known := installed()):
        return name
    raise UsageError(f"scheduler: {text!r} is not one of {', '.join(known)}{suggestion(name, known)}")
