"""The warning that a job gets before its time limit."""

from qdeck_store.spec import JobSpec


def needs_warning(spec: JobSpec) -> bool:
    """Whether the job has work to do before it is ended, so that the scheduler should signal it first."""
    return spec.scratch is not None


def warning_lead(time_limit: int | None) -> int:
    """How many seconds before its limit a job is stopped, to leave time for copying back."""
    if time_limit is None:
        return 300
    return min(max(time_limit // 10, 10), 300, time_limit // 2)
