"""Values as table cells. None stays None, which prints as unknown."""

import time
from collections.abc import Callable

from qdeck.job_words import state_note
from qdeck_store.records import Job
from qdeck_store.text.times import epoch, format_to_the_second
from qdeck_store.text.units import format_duration, format_size, plural


def size(value: float | None) -> str | None:
    return None if value is None else format_size(value)


def duration(value: float | None) -> str | None:
    return None if value is None else format_duration(value)


def age(iso_time: str | None) -> str | None:
    moment = epoch(iso_time)
    return None if moment is None else f"{format_duration(time.time() - moment)} ago"


def local_time(moment: float | None) -> str | None:
    return None if moment is None else format_to_the_second(moment)


def share(used: int | None, total: int | None, show: Callable[[int], str] = str) -> str | None:
    if not total:
        return None
    return f"{'?' if used is None else show(used)}/{show(total)}"


def note_with_warnings(job: Job) -> str | None:
    if not job.warnings:
        return state_note(job)
    return f"({plural(len(job.warnings), 'warning')}) {state_note(job) or job.warnings[0]}"
