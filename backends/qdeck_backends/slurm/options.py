"""sbatch's options: their spellings, which take a value, and which do the work of a job-file key."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

# By long name; an option that has no value has an empty one.
Options = dict[str, str]

MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")
GPU_COUNTS = ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket")

_SHORT = {
    "A": "account",
    "a": "array",
    "B": "extra-node-info",
    "b": "begin",
    "C": "constraint",
    "c": "cpus-per-task",
    "D": "chdir",
    "d": "dependency",
    "e": "error",
    "F": "nodefile",
    "G": "gpus",
    "H": "hold",
    "i": "input",
    "J": "job-name",
    "k": "no-kill",
    "L": "licenses",
    "M": "clusters",
    "m": "distribution",
    "N": "nodes",
    "n": "ntasks",
    "O": "overcommit",
    "o": "output",
    "p": "partition",
    "Q": "quiet",
    "q": "qos",
    "S": "core-spec",
    "s": "oversubscribe",
    "t": "time",
    "v": "verbose",
    "W": "wait",
    "w": "nodelist",
    "x": "exclude",
}
# Any value that one of these has follows an equals sign, so the next word is never theirs.
_FLAGS = frozenset(
    {"contiguous", "exclusive", "get-user-env", "hold", "ignore-pbs", "nice", "no-kill", "no-requeue", "overcommit"}
    | {"oversubscribe", "parsable", "propagate", "quiet", "reboot", "requeue", "spread-job", "stepmgr", "test-only"}
    | {"use-min-nodes", "verbose", "wait", "oom-kill-step", "consolidate-segments", "spread-segments", "x11"}
)
KNOWN = frozenset(
    {*_SHORT.values(), *_FLAGS, *MEMORY, *GPU_COUNTS, "gres", "gres-flags", "comment", "export", "export-file"}
    | {"cpus-per-gpu", "ntasks-per-node", "ntasks-per-core", "ntasks-per-socket", "ntasks-per-gpu", "mincpus", "hint"}
    | {"threads-per-core", "cores-per-socket", "sockets-per-node", "mail-type", "mail-user", "open-mode", "signal"}
    | {"reservation", "time-min", "deadline", "tmp", "wckey", "wrap", "prefer", "switches", "kill-on-invalid-dep"}
    | {"gpu-bind", "mem-bind", "cpu-freq", "gpu-freq", "tres-per-task", "priority", "profile", "wait-all-nodes"}
    | {"cluster-constraint", "container", "network", "acctg-freq", "extra"}
)
_OTHER_NAMES = {"tasks-per-node": "ntasks-per-node", "cluster": "clusters"}
_KEYS = {
    "job-name": "name",
    "partition": "queue",
    "constraint": "requirements",
    "tmp": "disk",
    "chdir": "workdir",
    "ntasks-per-node": "per_node",
    **dict.fromkeys(("ntasks", "cpus-per-task", "cpus-per-gpu", "ntasks-per-gpu"), "slots"),
    **dict.fromkeys(MEMORY, "memory"),
    **dict.fromkeys(GPU_COUNTS, "gpus"),
    # These share a name with a job-file key that means something else, or contradict another option.
    "exclude": "excluded nodes",
    "no-requeue": "requeue",
    "oversubscribe": "exclusive",
}


@lru_cache(maxsize=1024)
def long_name(written: str) -> str:
    """sbatch takes any start of a name that fits only one."""
    fitting = [name for name in KNOWN if name.startswith(written)]
    return _OTHER_NAMES.get(written) or (fitting[0] if len(fitting) == 1 else written)


def option_at(words: Sequence[str], index: int) -> tuple[str, str, int]:
    """The long name and the value of the option that starts at this word, and the index of the word after it."""
    word, following = words[index], words[index + 1 : index + 2]
    if word.startswith("--"):
        written, has_value, value = word[2:].partition("=")
        name = long_name(written)
    else:
        name, value = _SHORT.get(word[1:2], word[:2]), word[2:]
        has_value = value
    if has_value or name in _FLAGS or not following or following[0].startswith("-"):
        return name, value, index + 1
    return name, following[0], index + 2


def as_words(options: Mapping[str, str]) -> list[str]:
    words = []
    for name, value in options.items():
        if name.startswith("-"):
            # A letter that only salloc or a site's plugin knows.
            words.append(name + value)
        else:
            words.append(f"--{name}={value}" if value else f"--{name}")
    return words


def is_gpu(gres: str) -> bool:
    """Whether one item of `--gres` asks for GPUs."""
    return gres.removeprefix("gres/").removeprefix("gres:").partition(":")[0] == "gpu"


def by_job_file_key(options: Mapping[str, str]) -> dict[str, str]:
    """Each option under the key whose work it does, or else under its own name."""
    settings = {_KEYS.get(name, name): value for name, value in options.items()}
    gres = settings.pop("gres", "")
    for part in filter(None, gres.split(",")):
        # A job that asks for a share of a GPU can't have a whole one too.
        is_about_gpus = is_gpu(part) or part.partition(":")[0] in ("shard", "mps")
        settings["gpus" if is_about_gpus else "gres"] = gres
    if "gres/gpu" in options.get("tres-per-task", ""):
        settings["gpus"] = options["tres-per-task"]
    if "%" in options.get("array", ""):
        settings["throttle"] = options["array"].partition("%")[2]
    return settings
