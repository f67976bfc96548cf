"""The script that a task runs on a Linux node: the shared body, and around it what Batch lacks."""

from typing import NamedTuple

from qdeck_backends.azure_batch.logs import SAVED_LOGS
from qdeck_backends.jobscript import Dialect, job_body, needs_warning, quote, scratch_root
from qdeck_store.config import ClusterConfig
from qdeck_store.spec import JobSpec, Parallel
from qdeck_store.units import MIB

VARIABLE = "QDECK_BATCH_SCRIPT"
SAVED_BYTES = 64 * MIB

# Batch promises no signal before it ends a task, so a kill first leaves a file in the share.
_WATCH_FOR_STOP = """\
  /bin/sh "$0" run &
  qdeck_body=$!
  while sleep 2; do
    if [ -e "$qdeck_logs/stop" ] || [ -e "$qdeck_logs/$AZ_BATCH_TASK_ID.stop" ]; then kill "$qdeck_body"; break; fi
  done >/dev/null 2>&1 &
  qdeck_watch=$!
  wait "$qdeck_body"
  qdeck_status=$?
  kill "$qdeck_watch" 2>/dev/null"""
_JUST_RUN = """\
  /bin/sh "$0" run
  qdeck_status=$?"""
_SAVE_LOGS = f"""\
  for qdeck_stream in stdout stderr; do
    tail -c {SAVED_BYTES} "$AZ_BATCH_TASK_DIR/$qdeck_stream.txt" >"$qdeck_logs/$AZ_BATCH_TASK_ID.$qdeck_stream"
  done 2>/dev/null
  exit "$qdeck_status\""""
# ssh passes on no variables, and stdin is the shard's, so they go ahead in a file that only the user can read.
_ON_HOST = """\
file=$AZ_BATCH_TASK_DIR/qdeck-env-$$
export -p | ssh -o BatchMode=yes "$1" "umask 077 && cat >'$file'" || exit
exec ssh -o BatchMode=yes "$1" "exec /bin/sh -c '. \\"\\$0\\"; rm -f \\"\\$0\\"; exec $2' '$file'"
"""


class Shape(NamedTuple):
    """How a job lies on the pool."""

    # The job's total, or each task's.
    slots: int
    # What Batch is asked to reserve on a node.
    required_slots: int
    # The nodes of a multi-instance task; None for an ordinary one.
    instances: int | None

    @property
    def per_node(self) -> int:
        return self.slots // (self.instances or 1)


def _dialect(spec: JobSpec, shape: Shape) -> Dialect:
    hosts = f' -host "$(echo "$AZ_BATCH_HOST_LIST" | sed \'s/[^,]*/&:{shape.per_node}/g\')"' if shape.instances else ""
    return Dialect(
        job_id="$AZ_BATCH_JOB_ID/$AZ_BATCH_TASK_ID" if spec.array else "$AZ_BATCH_JOB_ID",
        task_id="$AZ_BATCH_TASK_ID",
        slots=str(shape.slots),
        hosts="echo \"$AZ_BATCH_HOST_LIST\" | tr , '\\n'" if shape.instances else None,
        mpi=f"mpiexec -n {shape.slots}{hosts}",
        on_host=f'/bin/sh -c {quote(_ON_HOST)} qdeck "$qdeck_host"',
    )


def script(spec: JobSpec, shape: Shape, config: ClusterConfig, tag: str, folder: str | None) -> str:
    """`folder` is the job's, from the node's mounts folder; without one the task stays in its own."""
    lines, word = ["#!/bin/sh", f"unset {VARIABLE}"], None
    if folder:
        word = f'"$AZ_BATCH_NODE_MOUNTS_DIR"/{quote(folder)}'
        lines += [
            'if [ "$1" != run ]; then',
            f'  qdeck_logs={word}/{SAVED_LOGS}/"$AZ_BATCH_JOB_ID"',
            '  mkdir -p "$qdeck_logs" && rm -f "$qdeck_logs/$AZ_BATCH_TASK_ID.stop" || exit',
            _WATCH_FOR_STOP if needs_warning(spec) else _JUST_RUN,
            _SAVE_LOGS,
            "fi",
            "shift",
        ]
    if spec.parallel is Parallel.MPI:
        # Open MPI gives ranks on other nodes only the variables that it is told to.
        names = [
            "PATH",
            "QDECK_JOB_ID",
            "QDECK_SLOTS",
            *["QDECK_TASK_ID"] * bool(spec.array),
            *spec.env,
            *spec.pass_env,
        ]
        lines.append(f"export OMPI_MCA_mca_base_env_list={quote(';'.join(names))}")
    if config.setup:
        lines.append(config.setup)
    scratch = scratch_root(config) if config.scratch else '"$AZ_BATCH_TASK_WORKING_DIR"'
    return "\n".join(lines) + "\n" + job_body(spec, _dialect(spec, shape), tag=tag, folder=word, scratch=scratch)
