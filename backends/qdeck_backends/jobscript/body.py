"""The body of a job's script."""

from qdeck_backends.jobscript import command
from qdeck_backends.jobscript.dialect import Dialect
from qdeck_backends.jobscript.folders import TEMPORARY_ROOT
from qdeck_store.spec import JobSpec, Parallel


def needs_warning(spec: JobSpec) -> bool:
    """Whether the job has work to do before it is ended, so that the scheduler should signal it first."""
    return spec.scratch is not None


def warning_lead(time_limit: int | None) -> int:
    """How many seconds before its limit a job is stopped, to leave time for copying back."""
    if time_limit is None:
        return 300
    return min(max(time_limit // 10, 10), 300, time_limit // 2)


def job_body(
    spec: JobSpec, dialect: Dialect, *, tag: str, folder: str | None = None, scratch: str = TEMPORARY_ROOT
) -> str:
    lines = [f"cd {folder} || exit"] if folder else []
    variables = f'export QDECK_JOB_ID="{dialect.job_id}" QDECK_SLOTS="{dialect.slots or spec.slots or 1}"'
    lines.append(variables + (f' QDECK_TASK_ID="{dialect.task_id}"' if spec.array else ""))
    lines += [*command.write_script(spec), *command.exports(spec), "exec " + command.command_line(spec, dialect)]
    return "\n".join(lines) + "\n"
