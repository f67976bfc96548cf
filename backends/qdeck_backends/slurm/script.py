"""Slurm's part of the job script."""

import re
from dataclasses import replace

from qdeck_backends.jobscript import Dialect, job_body, quote, quote_all
from qdeck_backends.jobscript.native import as_script
from qdeck_backends.transport.sh_files import sh_file
from qdeck_store.spec import JobSpec

# The names of modules and toolchains, by the interface that their MPI needs.
_MPI_NAMES = {
    "pmix": r"(?i)open-?mpi|\b(?:g?ompi|foss|hpcx)\b",
    "pmi2": r"(?i)mpich|mvapich|intel-?mpi|oneapi-mpi|\b(?:ii?mpi)\b",
}
_MOST_WORDS = 40
_TASK_VARIABLE = "SLURM_ARRAY_TASK_ID"
_ID_OF_A_TASK = "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
# Any program may call srun. Slurm tells the job's errors of a step that failed, and of a kill before it signals.
_COMPLAINT = r"srun: (error|Job step aborted)|error: \*\*\* (JOB|STEP) "
_HAD_NO_COMPLAINT = (
    '[ ! -f "/proc/$$/fd/2" ] || ! qdeck_shielded tail -c 16777216 "/proc/$$/fd/2" 2>&1 |'
    f" qdeck_shielded env LC_ALL=C grep -Eac {quote(_COMPLAINT)} >/dev/null"
)

_DIALECT = Dialect(
    job_id="$qdeck_slurm_id",
    task_id="$SLURM_ARRAY_TASK_ID",
    slots="$((${SLURM_NTASKS:-1} * ${SLURM_CPUS_PER_TASK:-1}))",
    hosts='scontrol show hostnames "$SLURM_JOB_NODELIST"',
    on_host=(
        'srun --overlap --export=ALL --mpi=none --nodes=1 --ntasks=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}"'
        ' --nodelist="$qdeck_host"'
    ),
    # A start time that is still ahead when the job has stopped takes the place of Slurm's two-minute delay.
    # One task of an array has the array's own number as SLURM_JOB_ID, and that would requeue them all.
    requeue=(
        'trap \'\' TERM\nscontrol requeue "$qdeck_slurm_id" && scontrol update JobId="$qdeck_slurm_id" StartTime=now+5'
    ),
    warning_signals=("USR1",),
    marks=("SLURM_JOB_ID", "SLURMD_NODENAME", "SLURM_CLUSTER_NAME"),
    ends_at='SLURM_TIME_FORMAT=%s squeue --noheader --jobs="$qdeck_slurm_id" --format=%e',
)


def dialect(spec: JobSpec, mpi_launcher: str | None, has_default_mpi: bool) -> Dialect:
    """Without a site default, srun would start each rank alone, so the job works out which interface its MPI needs."""
    srun = "srun --export=ALL --kill-on-bad-exit"
    if not has_default_mpi:
        text = " ".join([*spec.modules, *spec.setup, *spec.command, spec.script or ""])
        suggested = next((name for name, pattern in _MPI_NAMES.items() if re.search(pattern, text)), "")
        words = list(dict.fromkeys(re.findall(r"[\w./+][\w./+-]*", text, re.ASCII)))[:_MOST_WORDS]
        srun += f' --mpi="$(qdeck_mpi_interface {quote_all([suggested, *words])})"'
    is_packed_array = spec.sweep and not spec.sweep.names
    own = replace(_DIALECT, mpi=mpi_launcher or srun, exit_is_final=_exit_is_final(spec))
    return replace(own, task_variable=_TASK_VARIABLE if is_packed_array else None)


def _exit_is_final(spec: JobSpec) -> str | None:
    """Only Slurm knows of a step that failed in a script that went on, and when a burst buffer is staged out."""
    text = "\n".join([spec.script_text, *spec.setup, *spec.directives])
    return None if re.search(r"\bsrun\b|--bb|^#(?:DW|BB)", text, re.MULTILINE) else _HAD_NO_COMPLAINT


def around_native(spec: JobSpec, tag: str, folder: str) -> str:
    """What follows the directives of an sbatch script in a sweep. It starts where Slurm starts it."""
    own = replace(_DIALECT, job_id=_ID_OF_A_TASK, task_variable=_TASK_VARIABLE, exit_is_final=_exit_is_final(spec))
    return job_body(replace(as_script(spec), parallel=None), own, tag=tag, folder=quote(folder), enters_folder=False)


def preamble(is_array: bool, is_mpi: bool = False) -> str:
    job_id = _ID_OF_A_TASK if is_array else "$SLURM_JOB_ID"
    return (
        f"qdeck_slurm_id={job_id}\n"
        + sh_file(__package__, "preamble")
        + (sh_file(__package__, "mpi") if is_mpi else "")
    )
