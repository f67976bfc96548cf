"""Why a job failed, in plain words."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from qdeck_store.db.reader import Reader
from qdeck_store.db.task_facts import manager_of, params_of_tasks
from qdeck_store.insight.shared_values import SweepValues, value_words
from qdeck_store.jobfile.task_ranges import format_tasks
from qdeck_store.records import Job
from qdeck_store.states import Cause
from qdeck_store.text.units import format_duration, format_size

# Linux's numbers: the cluster's, whatever this machine runs.
_SIGNALS = {
    1: "hang-up",
    2: "interrupt",
    4: "illegal instruction",
    6: "abort",
    7: "bus error",
    8: "arithmetic error",
    9: "kill",
    11: "segmentation fault",
    13: "broken pipe",
    15: "terminate",
    24: "CPU time limit",
}
_EXIT_CODES = {126: "the program can't be run", 127: "command not found"}
_LONGEST_LIST = 200
_MOST_EXAMPLES = 3
_HAPPENINGS: dict[str | None, str] = {
    Cause.OUT_OF_MEMORY: "ran out of memory",
    Cause.TIME_LIMIT: "ran out of time",
    Cause.NODE_FAILURE: "lost their node",
    Cause.PREEMPTED: "were preempted",
    Cause.NOT_STARTED: "could not start",
}
# As Python and Java, C++, R and libc, and Rust put it.
_ALLOCATION_FAILED = re.compile(r"MemoryError|std::bad_alloc|[Cc]annot allocate|memory allocation of \d+ bytes failed")
# As PyTorch, CUDA's and ROCm's libraries, CuPy, and TensorFlow and JAX put it.
_GPU_ALLOCATION_FAILED = re.compile(
    r"(?:CUDA|HIP)(?: error:)? out of memory|CUDA_ERROR_OUT_OF_MEMORY|(?:cuda|hip)Error(?:MemoryAllocation|OutOfMemory)"
    r"|CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED|cuda\.(?:memory\.)?OutOfMemoryError"
    r"|GPU_\d+_bfc\)? ran out of memory|OOM when allocating tensor.*GPU|RESOURCE_EXHAUSTED: Out of memory while trying"
)
# slurmstepd's line, with an underscore since Slurm 23.02.
_OOM_KILL = re.compile(r"Detected \d+ oom[-_]kill event")
# As jobscript/sh/activation.sh puts it.
_ENVIRONMENT_FAILED = re.compile(r"^qdeck: (The job's environment could not be set up: .*)", re.MULTILINE)
_WRITE_REFUSED = re.compile(r"permission denied|read-?only|access denied", re.IGNORECASE)


class FailureGroup(Struct, frozen=True):
    """An array's tasks that failed alike."""

    summary: str
    cause: str | None
    size: int
    task_ids: str
    # In a sweep: clauses such as "all 4 with lr=0.001 ran out of memory", and the values of a few tasks that they miss.
    shared: tuple[str, ...] = ()
    examples: tuple[str, ...] = ()
    # What the tasks are called: a DAG's are nodes.
    noun: str = "task"


def failure_sentence(job: Job) -> str:
    match job.cause:
        case Cause.OUT_OF_MEMORY:
            return "Out of memory" + (f" (it asked for {format_size(job.memory)})." if job.memory else ".")
        case Cause.TIME_LIMIT:
            return "Reached its time limit" + (f" of {format_duration(job.time_limit)}." if job.time_limit else ".")
        case Cause.NODE_FAILURE:
            return "Its node failed."
        case Cause.PREEMPTED:
            return "Preempted."
        case Cause.NOT_STARTED:
            return f"Could not start: {job.reason}" if job.reason else "Could not start."
    if job.signal:
        return f"Killed by signal {job.signal}{_in_brackets(_SIGNALS.get(job.signal))}."
    if job.other_exit_code is not None:
        return f"Exit code {exit_codes(job)}: the code is ambiguous, as accounting records both alike."
    if job.exit_code:
        # A shell reports its child's death by signal N as 128 + N.
        meaning = _EXIT_CODES.get(job.exit_code) or _SIGNALS.get(job.exit_code - 128)
        return f"Exit code {job.exit_code}{_in_brackets(meaning)}."
    return job.reason or "The scheduler gives no cause."


def exit_codes(job: Job) -> str | None:
    """The exit code, or both of those that it may have been."""
    return " or ".join(str(code) for code in (job.exit_code, job.other_exit_code) if code is not None) or None


def with_cause_from(job: Job, stderr: str) -> Job:
    """The kernel may kill one process of a job for its memory, and the job then ends with an ordinary exit code."""
    is_unexplained = job.cause in (None, Cause.EXIT_CODE, Cause.SIGNAL)
    return job._replace(cause=Cause.OUT_OF_MEMORY) if is_unexplained and _OOM_KILL.search(stderr) else job


def gpu_memory_hint(job: Job, stderr: str) -> str | None:
    if job.cause == Cause.OUT_OF_MEMORY or not _GPU_ALLOCATION_FAILED.search(stderr):
        return None
    return "The GPU's memory ran out, so `--memory` won't help. It needs smaller batches, or a larger GPU."


def memory_hint(job: Job, stderr: str) -> str | None:
    """Under a limit on address space an allocation just fails, and the scheduler sees an ordinary exit."""
    if job.cause == Cause.OUT_OF_MEMORY or not _ALLOCATION_FAILED.search(stderr):
        return None
    asked = f"; it asked for {format_size(job.memory)}" if job.memory else ""
    return f"Its last words suggest that it ran out of memory{asked}."


def environment_hint(stderr: str) -> str | None:
    found = _ENVIRONMENT_FAILED.findall(stderr)
    return found[-1] if found else None


def read_only_hint(stderr: str, read_only: Iterable[str]) -> str | None:
    """`read_only` names the files that the job may share with others."""
    refusals = " ".join(line for line in stderr.splitlines() if _WRITE_REFUSED.search(line))
    words = set(re.split(r"""[/'"‘’`:\s]+""", refusals))
    for name in read_only if refusals else ():
        base_name = name.rpartition("/")[2]
        if base_name in words or (" " in base_name and base_name in refusals):
            remedy = f"`--writable {shlex.quote(name)}` gives the job a copy that it can change."
            return f"It seems to have written to {name}, which is read-only because jobs share it. {remedy}"
    return None


def failure_groups(reader: Reader, array: Job) -> list[FailureGroup]:
    """The commonest first; empty for a job that is no array."""
    failed = [task for task in reader.failed_tasks(array.uid) if not task.is_manager]
    alike: dict[tuple[str, str | None], list[Job]] = defaultdict(list)
    for task in sorted(failed, key=lambda each: (each.task_number or 0, each.uid)):
        alike[failure_sentence(task), task.cause].append(task)
    sweep = SweepValues(params_of_tasks(reader, array.uid)) if any(task.params for task in failed) else None
    noun = "node" if failed and not sweep and manager_of(reader, array.uid) else "task"
    groups = []
    for (summary, cause), tasks in alike.items():
        labels = task_list([task.task_label or task.id for task in tasks])
        shared, examples = _in_common(sweep, tasks) if sweep else ((), ())
        groups.append(FailureGroup(summary, cause, len(tasks), labels, shared, examples, noun))
    return sorted(groups, key=lambda group: -group.size)


def _in_common(sweep: SweepValues, tasks: Sequence[Job]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    patterns, left = sweep.patterns([task.params or {} for task in tasks])
    shared = []
    for values, size in patterns:
        which = f" with {value_words(values, ' and ')}" if values else ""
        how_many = "both" if size == 2 else f"all {size:,}"
        shared.append(f"{how_many}{which} {_what_happened(tasks[0])}")
    examples = []
    for task in (tasks[at] for at in left[:_MOST_EXAMPLES]):
        params = task.params or {}
        telling = {name: params[name] for name in sweep.varying if name in params}
        examples.append(f"Task {task.task_label}: {value_words(telling or params)}")
    if len(left) > _MOST_EXAMPLES:
        examples.append(f"and {len(left) - _MOST_EXAMPLES:,} more")
    return tuple(shared), tuple(examples)


def _what_happened(task: Job) -> str:
    """Said of several tasks that failed like this one."""
    if task.cause in _HAPPENINGS:
        return _HAPPENINGS[task.cause]
    if task.signal:
        return f"were killed by signal {task.signal}"
    return f"ended with exit code {exit_codes(task)}" if task.exit_code else "failed"


def task_list(ids: list[str]) -> str:
    listed = format_tasks(map(int, ids)) if all(map(str.isdecimal, ids)) else ",".join(ids)
    return listed if len(listed) <= _LONGEST_LIST else listed[:_LONGEST_LIST].rpartition(",")[0] + ",…"


def _in_brackets(meaning: str | None) -> str:
    return f" ({meaning})" if meaning else ""
