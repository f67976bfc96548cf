"""The script that a task runs on a Linux node: the shared body, and around it what Batch lacks.

Batch splits a command line itself, by rules that it doesn't document. So scripts travel packed in variables,
and command lines hold only plain words.
"""

import base64
import gzip
from typing import NamedTuple

from qdeck_backends.azure_batch.logs import SAVED_LOGS
from qdeck_backends.azure_batch.stopping import LONGEST_PAUSE
from qdeck_backends.azure_batch.wire import Json
from qdeck_backends.jobscript import (
    SCRATCH_MARKER,
    SCRATCH_PREFIX,
    Dialect,
    job_body,
    needs_warning,
    quote,
    rows,
    scratch_root,
)
from qdeck_backends.jobscript.library import library, settings
from qdeck_backends.jobscript.record import RECORDS
from qdeck_store.config.loading import ClusterConfig
from qdeck_store.errors import UsageError
from qdeck_store.spec import JobSpec, Parallel
from qdeck_store.text.units import KIB, format_size

VARIABLE = "QDECK_BATCH_SCRIPT"
# Each task of a sweep has its own.
ROWS_VARIABLE = "QDECK_BATCH_ROWS"
# The argument with which the job's release task runs the script.
RESCUE = "rescue"
# In the job's folder: what the release task found on scratch.
RESCUED = "qdeck-rescued"
ADMINISTRATOR: Json = {"autoUser": {"scope": "pool", "elevationLevel": "admin"}}

_SHELL = "/bin/sh"
# Linux allows a variable 128 KiB.
MAX_PACKED = 120 * KIB


class TaskShape(NamedTuple):
    """How a job lies on the pool."""

    # The job's total, or each task's.
    slots: int
    # What Batch is asked to reserve on a node.
    required_slots: int
    # The nodes of a multi-instance task; None for an ordinary one.
    instances: int | None
    # Of each node: the task's, and all that it has.
    gpus: int = 0
    node_gpus: int = 0

    @property
    def per_node(self) -> int:
        return self.slots // (self.instances or 1)


def _dialect(spec: JobSpec, shape: TaskShape) -> Dialect:
    hosts = f' -host "$(echo "$AZ_BATCH_HOST_LIST" | sed \'s/[^,]*/&:{shape.per_node}/g\')"' if shape.instances else ""
    return Dialect(
        job_id="$AZ_BATCH_JOB_ID/$AZ_BATCH_TASK_ID" if spec.array else "$AZ_BATCH_JOB_ID",
        task_id="$AZ_BATCH_TASK_ID",
        rows=f'echo "${ROWS_VARIABLE}"',
        slots=str(shape.slots),
        hosts="echo \"$AZ_BATCH_HOST_LIST\" | tr , '\\n'" if shape.instances else None,
        mpi=f"mpiexec -n {shape.slots}{hosts}",
        on_host=f'/bin/sh -c {quote(library("on_host", __package__))} qdeck "$qdeck_host"',
    )


def job_script(spec: JobSpec, shape: TaskShape, config: ClusterConfig, tag: str, folder: str | None) -> str:
    """`folder` is the job's, from the node's mounts folder; without one the task stays in its own."""
    lines, word = ["#!/bin/sh", f"unset {VARIABLE}"], None
    scratch = scratch_root(config) if config.scratch else '"$AZ_BATCH_TASK_WORKING_DIR"'
    if folder:
        word = f'"$AZ_BATCH_NODE_MOUNTS_DIR"/{quote(folder)}'
        lines += _outside_body(spec, tag, word, scratch)
    if spec.parallel is Parallel.MPI:
        # Open MPI gives ranks on other nodes only the variables that it is told to.
        names = [
            "PATH",
            "QDECK_JOB_ID",
            "QDECK_SLOTS",
            *(["QDECK_TASK_ID"] if spec.array else []),
            *(["QDECK_FOLDER", *rows.variables(spec)] if spec.sweep else []),
            *spec.env,
            *spec.pass_env,
        ]
        lines.append(f"export OMPI_MCA_mca_base_env_list={quote(';'.join(names))}")
    if 0 < shape.gpus < shape.node_gpus and not shape.instances:
        lines += [settings(gpus=shape.gpus, node_gpus=shape.node_gpus), library("gpus", __package__)]
    if config.setup:
        lines.append(config.setup)
    return "\n".join(lines) + "\n" + job_body(spec, _dialect(spec, shape), tag=tag, folder=word, scratch=scratch)


def _outside_body(spec: JobSpec, tag: str, folder: str, scratch: str) -> list[str]:
    """Batch starts the script without arguments, and it starts itself again with `run`. The paths are sh words."""
    lines = ['if [ "$1" != run ]; then', f'qdeck_logs={folder}/{SAVED_LOGS}/"$AZ_BATCH_JOB_ID"']
    if needs_warning(spec):
        names = settings(tag=tag, prefix=SCRATCH_PREFIX, marker=SCRATCH_MARKER, rescued=RESCUED, records=RECORDS)
        places = f"qdeck_folder={folder} qdeck_root={scratch}"
        lines += [f'if [ "$1" = {RESCUE} ]; then', places, names, library("rescue", __package__), "fi"]
    lines += [settings(is_staged=needs_warning(spec), longest_pause=LONGEST_PAUSE), library("wrapper", __package__)]
    return [*lines, "fi", "shift"]


def pack(script: str, key: str) -> str:
    packed = base64.b64encode(gzip.compress(script.encode("utf-8", "surrogateescape"), mtime=0)).decode()
    if len(packed) > MAX_PACKED:
        raise UsageError(f"{key}: even compressed it is over {format_size(MAX_PACKED)}; put the bulk in a file.")
    return packed


def unpack(variable: str, file: str) -> str:
    return f"printenv {variable} | base64 -d | gunzip > {file}"


def command_line(steps: list[str]) -> str:
    """Runs steps that hold no double quote, backslash or dollar sign, until one fails."""
    return f'{_SHELL} -c "{" && ".join(steps)}"'


def in_container(task: Json, image: str | None, options: str = "") -> Json:
    """For a task from `command_line`. That becomes the arguments of the entry point, so the image's own is replaced."""
    if image is None:
        return task
    container = {"imageName": image, "containerRunOptions": f"--rm --entrypoint {_SHELL} {options}".rstrip()}
    return task | {"commandLine": task["commandLine"].removeprefix(f"{_SHELL} "), "containerSettings": container}


def own_task(name: str, line: str, container: str | None) -> Json:
    """A task that does a small thing for qdeck."""
    return in_container({"id": name, "commandLine": command_line([line])}, container)
