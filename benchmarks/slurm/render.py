"""What each command prints. Only the options that qdeck, turm and lazyslurm use are known; any other is an error."""

import argparse
import re
from collections import Counter

from benchmarks.slurm.model import PARTITIONS, iso
from benchmarks.slurm.serve import ARRAY_ID

_LETTERS = {"i": "jobarrayid", "j": "name", "M": "timeused", "P": "partition", "T": "state", "l": "timelimit"}
_LETTERS |= {"D": "numnodes", "C": "numcpus", "m": "minmemory", "b": "tres-per-node", "Z": "workdir"}
_TIMES = ("submittime", "starttime", "endtime")
# Any other field's heading is its name in capitals.
_HEADINGS = {
    "jobarrayid": "JOBID",
    "username": "USER",
    "numcpus": "CPUS",
    "numnodes": "NODES",
    "statecompact": "ST",
    "tres-alloc": "TRES_ALLOC",
    "tres-per-node": "TRES_PER_NODE",
    "tres-per-job": "TRES_PER_JOB",
    "minmemory": "MIN_MEMORY",
    "timeused": "TIME",
    "timelimit": "TIME_LIMIT",
    "submittime": "SUBMIT_TIME",
    "starttime": "START_TIME",
    "endtime": "END_TIME",
    "batchhost": "EXEC_HOST",
    "restartcnt": "RESTART_COUNT",
    "derivedec": "DERIVED_EC",
    "batchflag": "BATCH_FLAG",
    "workdir": "WORK_DIR",
    "arrayjobid": "ARRAY_JOB_ID",
    "arraytaskid": "ARRAY_TASK_ID",
}
_PARTITION = "PartitionName={name} AllowGroups=ALL MaxTime=7-00:00:00 Nodes={nodes} State=UP\n"
_NODE = (
    "NodeName={name} Arch=x86_64 CoresPerSocket=32  CPUAlloc={used} CPUEfctv=64 CPUTot=64 CPULoad={load:.2f}"
    " AvailableFeatures=(null) ActiveFeatures=(null) Gres=(null) GresDrain=N/A GresUsed=gpu:0 NodeAddr={name}"
    " NodeHostName={name} Version=22.05.8 OS=Linux 6.1.0-18-amd64 #1 SMP PREEMPT_DYNAMIC Debian 6.1.76-1 (2024-02-01) "
    " RealMemory=256000 AllocMem={memory_used} FreeMem={memory_free} Sockets=2 Boards=1 State={state} ThreadsPerCore=1"
    " TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A Partitions={partition}  BootTime={booted} SlurmdStartTime={booted}"
    " LastBusyTime={booted} CfgTRES=cpu=64,mem=250G,billing=64 AllocTRES=cpu={used} CapWatts=n/a CurrentWatts=0"
    " AveWatts=0 ExtSensorsJoules=n/s ExtSensorsWatts=0 ExtSensorsTemp=n/s\n"
)


def options_of(words):
    parser = argparse.ArgumentParser()
    for flag in ("--all", "--array", "--me", "--noheader", "--summarize"):
        parser.add_argument(flag, action="store_true")
    for option in ("--Format", "--format", "--states", "--jobs", "--sort", "-u", "-p"):
        parser.add_argument(option)
    return parser.parse_args(words)


def table(options, records, *, epoch_times):
    """Each column is a field and the text that follows it."""
    if options.Format:
        columns = [(name.lower(), suffix) for name, suffix in re.findall(r"([\w-]+):([^,]*)", options.Format)]
    else:
        columns = [(_LETTERS[letter], suffix) for letter, suffix in re.findall(r"%(\w)([^%]*)", options.format)]
    line = "".join(f"%({name})s{suffix.replace('%', '%%')}" for name, suffix in columns) + "\n"
    if not options.noheader:
        yield line % {name: _HEADINGS.get(name, name.upper()) for name, _ in columns}
    times = [] if epoch_times else [name for name, _ in columns if name in _TIMES]
    for record in records:
        yield line % (record | {name: iso(record[name]) for name in times if record[name] != "N/A"})


def squeue(queue, words, killed, epoch_times):
    options = options_of(words)
    numbers = queue.listed if options.states == "all" else queue.live
    if options.jobs:
        numbers = [number for number in map(int, options.jobs.split(",")) if number in numbers]
    numbers = reversed(numbers) if options.sort == "-i" else numbers
    jobs = (queue.job(number, "CANCELLED" if number in killed else None) for number in numbers)
    if options.states == "PD":
        jobs = (job for job in jobs if job["state"] == "PENDING" and job["partition"] == options.p)
    return table(options, jobs, epoch_times=epoch_times)


def submitted_tasks(queue, words, sbatch_words, epoch_times):
    """The rest of squeue's reply, once sbatch has been given an array of the form 1-N."""
    options, asked = options_of(words), dict(word.partition("=")[::2] for word in sbatch_words)
    if not asked or (options.jobs and str(ARRAY_ID) not in options.jobs.split(",")):
        return []
    options.noheader = True
    job = queue.job(ARRAY_ID, "PENDING") | {"comment": asked["--comment"], "workdir": asked["--chdir"]}
    job["submittime"] = queue.now
    tasks = range(1, int(asked["--array"].partition("-")[2]) + 1) if options.array else [f"[{asked['--array']}]"]
    records = (job | {"jobarrayid": f"{ARRAY_ID}_{task}", "arraytaskid": str(task).strip("[]")} for task in tasks)
    return table(options, records, epoch_times=epoch_times)


def array_rows(queue, words, lines, epoch_times):
    """The rest of squeue's reply, for lines that each have an id such as `7_[1-9]`, a state and a reason."""
    options = options_of(words)
    options.noheader = True
    records = []
    for listed_id, state, reason in map(str.split, lines):
        array, _, task = listed_id.partition("_")
        job = queue.job(int(array), state) | {
            "jobarrayid": listed_id,
            "arraytaskid": task.strip("[]"),
            "reason": reason,
        }
        if not options.jobs or array in options.jobs.split(","):
            records.append(job | {"submittime": queue.now - 3600})
    return table(options, records, epoch_times=epoch_times)


def sinfo(queue, words, killed, epoch_times):
    """Only the summary that lazyslurm asks for."""
    assert options_of(words).summarize, words
    sizes = Counter(queue.node(index)["partition"] for index in range(queue.nodes))
    return (f"{name}|up|{n}/0/0/{n}|{n * 32}/{n * 32}/0/{n * 64}|7-00:00:00|(null)\n" for name, n in sizes.items())


def _nodes_of(queue, partition):
    numbers = range(PARTITIONS.index(partition) + 1, queue.nodes + 1, len(PARTITIONS))
    return f"n[{','.join(f'{number:04}' for number in numbers)}]" if numbers else "(null)"


def scontrol(queue, words, killed, epoch_times):
    if words[-1] == "config":
        return ["AccountingStorageType   = accounting_storage/slurmdbd\n", "SLURM_VERSION           = 22.05.8\n"]
    if words[-1] in ("federation", "reservation") or "assoc_mgr" in words:
        return []
    if words[-1] == "partition":
        return [_PARTITION.format(name=name, nodes=_nodes_of(queue, name)) for name in PARTITIONS]
    if words[-1] == "node":
        return (_NODE.format_map(queue.node(index)) for index in range(queue.nodes))
    job = queue.job(int(words[-1]))
    return [
        "JobId={jobid} JobName={name}\n   Priority={prioritylong} Nice=0\n"
        "   JobState={state} Reason={reason} Dependency=(null)\n"
        "   Partition={partition}\n   NodeList={nodelist}\n   NumNodes=1 NumCPUs={numcpus} NumTasks=1\n"
        "   Command={command}\n   WorkDir={workdir}\n   StdErr={stderr}\n   StdOut={stdout}\n".format_map(job)
    ]


def nothing(queue, words, killed, epoch_times):
    """Every job shows its outcome in the queue, so accounting has nothing to add. Nor are there any limits."""
    return []


COMMANDS = {"squeue": squeue, "sinfo": sinfo, "scontrol": scontrol}
COMMANDS |= dict.fromkeys(("sacct", "sstat", "sacctmgr", "sshare", "sprio"), nothing)
