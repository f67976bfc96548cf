"""The shape of a job's request, which only scontrol gives in full."""

import re
from typing import NamedTuple

from qdeck_backends.slurm import values
from qdeck_backends.slurm.commands import Tools, slurm
from qdeck_backends.slurm.jobs import is_forgotten
from qdeck_backends.slurm.options import Options, is_gpu
from qdeck_store.errors import BadReply, Refused
from qdeck_store.records import Job
from qdeck_store.text.safe import decode

# Free text such as the name is on lines of its own, so only lines that start with these are read.
_LINE = re.compile(
    r"^   ((?:JobState|StartTime|NumNodes|Socks/Node|MinCPUsNode|Features|TresPerNode)=.*)$", re.MULTILINE
)
_OTHER_LINES = re.compile(
    r"^   ((?:Priority|RunTime|Partition|ReqNodeList|Reservation|OverSubscribe|TresPerJob|TresPerTask)=.*)$",
    re.MULTILINE,
)
_SHOWN_OPTIONS = {
    "Partition": "partition",
    "Account": "account",
    "QOS": "qos",
    "TimeLimit": "time",
    "Features": "constraint",
    "Reservation": "reservation",
    "ReqNodeList": "nodelist",
    "ExcNodeList": "exclude",
    "Licenses": "licenses",
    "NumTasks": "ntasks",
    "CPUs/Task": "cpus-per-task",
    "MinMemoryCPU": "mem-per-cpu",
    "MinMemoryNode": "mem",
    "MinTmpDiskNode": "tmp",
}
_NODE_DETAILS = re.compile(r"^ +Nodes=(\S+) CPU_IDs=\S* Mem=\S* GRES=(.*)$", re.MULTILINE)


class Request(NamedTuple):
    tasks: int
    cpus_per_task: int
    # Zero if Slurm is free to spread the tasks.
    tasks_per_node: int
    min_cpus_per_node: int
    # At most one of these two is set.
    memory_per_cpu: int | None
    memory_per_node: int | None
    gpus_per_node: int = 0
    expected_start: float | None = None
    dependency: str | None = None
    features: str | None = None
    has_whole_nodes: bool = False
    priority: int | None = None


async def read_request(tools: Tools, job: Job) -> Request:
    result = await tools.run(slurm("scontrol", "show", "job", job.id))
    if is_forgotten(result):
        raise Refused(f"Job {job.id} has left the queue.")
    return parse_request(decode(result.output("scontrol")))


def parse_request(text: str) -> Request:
    table = dict(re.findall(r"(\S+?)=(\S*)", " ".join(_LINE.findall(text))))
    priority = re.search(r"^   Priority=(\d+) Nice=", text, re.MULTILINE)
    if "NumCPUs" not in table:
        raise BadReply("The reply to `scontrol show job` is not recognised.")
    return Request(
        values.number(table.get("NumTasks", "")) or 1,
        values.number(table.get("CPUs/Task", "")) or 1,
        values.number(table.get("NtasksPerN:B:S:C", "").partition(":")[0]) or 0,
        values.number(table.get("MinCPUsNode", "")) or 1,
        values.size(table.get("MinMemoryCPU", "")),
        values.size(table.get("MinMemoryNode", "")),
        values.gpu_count(table.get("TresPerNode", "")),
        values.number(table.get("StartTime", "")),
        values.text(table.get("Dependency", "")),
        values.text(table.get("Features", "")),
        bool(re.search(r"^   OverSubscribe=NO ", text, re.MULTILINE)),
        int(priority[1]) if priority else None,
    )


def parse_options(text: str) -> Options:
    """sbatch options that ask for what `scontrol show job` shows of one job."""
    first = text.partition("\n\nJobId=")[0]
    table = dict(re.findall(r"(\S+?)=(\S*)", " ".join(_LINE.findall(first) + _OTHER_LINES.findall(first))))
    options = {name: table.get(key, "") for key, name in _SHOWN_OPTIONS.items()}
    options["nodes"] = table.get("NumNodes", "")
    options["ntasks-per-node"] = table.get("NtasksPerN:B:S:C", "").partition(":")[0]
    options["gres"] = ",".join(_gres_in(table.get("TresPerNode", "")))
    for key, name in (("TresPerJob", "gpus"), ("TresPerTask", "gpus-per-task")):
        gpus = [part.partition(":")[2] or "1" for part in _gres_in(table.get(key, "")) if is_gpu(part)]
        options[name] = ",".join(gpus)
    return {name: value for name, value in options.items() if values.text(value) and value != "0"}


def _gres_in(tres: str) -> list[str]:
    return [re.sub("^gres[:/]", "", part).replace("=", ":") for part in tres.split(",") if values.text(part)]


def gpus_on_node(text: str, node: str) -> int | None:
    """From `scontrol --details show job`. None unless the job asked for its GPUs in all, and not for each node."""
    if not re.search(r"^   TresPerJob=\S*gpu", text, re.MULTILINE):
        return None
    gres = next((gres for nodes, gres in _NODE_DETAILS.findall(text) if node in values.hosts(nodes)), "")
    indexes = re.findall(r"\bgpu[^(,]*\(IDX:([\d,-]+)\)", gres)
    return sum(len(values.hosts(f"[{each}]")) for each in indexes) or values.gpu_count(gres)
