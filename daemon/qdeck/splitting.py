"""Submitting an array that is larger than its cluster allows, as several jobs in one folder."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from qdeck import controlling, freshness, submitting
from qdeck.session import Session
from qdeck_store.errors import QdeckError, UsageError
from qdeck_store.jobfile.task_ranges import format_tasks, parse_tasks
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec, literal_path

# A task's number in the whole is this plus its QDECK_TASK_ID, which is unset where a cluster has no arrays.
OFFSET_VARIABLE = "QDECK_TASK_OFFSET"


class ArrayPiece(NamedTuple):
    spec: JobSpec
    # By their numbers in the whole.
    tasks: list[int]
    offset: int


def split(spec: JobSpec, largest: int | None) -> list[ArrayPiece]:
    """`largest` is the highest task number that the cluster takes. Tasks count from 1."""
    tasks = parse_tasks(spec.array) if spec.array else []
    if largest is None or not tasks or tasks[-1] <= largest:
        return [ArrayPiece(_offset_by(spec, 0), tasks, 0)]
    groups = [(offset, list(group)) for offset, group in groupby(tasks, lambda task: _offset_of(task, largest))]
    throttles = _throttles(spec.throttle, [len(group) for _, group in groups])
    pieces = []
    for (offset, group), throttle in zip(groups, throttles, strict=True):
        array = format_tasks(task - offset for task in group) if largest else None
        piece = replace(spec, array=array, throttle=throttle if largest else None)
        pieces.append(ArrayPiece(_offset_by(piece, offset), group, offset))
    return pieces


def _offset_of(task: int, largest: int) -> int:
    return (task - 1) // largest * largest if largest else task


def _offset_by(spec: JobSpec, offset: int) -> JobSpec:
    """Always set, so that no job inherits it from another."""
    return replace(spec, env={**spec.env, OFFSET_VARIABLE: str(offset)})


def _throttles(throttle: int | None, sizes: Sequence[int]) -> list[int | None]:
    """Shares that go by size, and add up to no more than the whole's."""
    if throttle is None or throttle >= sum(sizes):
        return [None] * len(sizes)
    if throttle < len(sizes):
        raise UsageError(
            f"throttle: these tasks need {len(sizes)} arrays on this cluster, and each "
            f"must be able to run one. Give at least {len(sizes)}."
        )
    spare = throttle - len(sizes)
    shares = [1 + spare * size // sum(sizes) for size in sizes]
    shares[sizes.index(max(sizes))] += throttle - sum(shares)
    return list(shares)


def submit_in_pieces(session: Session, cluster: str, spec: JobSpec) -> list[tuple[ArrayPiece, Job]]:
    """All or nothing: if one is refused, those before it are killed. Only the first uploads."""
    largest = freshness.polled(session, cluster)[cluster].profile.max_array_size if spec.array else None
    sent: list[tuple[ArrayPiece, Job]] = []
    try:
        for piece in split(spec, largest):
            placed = _beside(piece.spec, sent[0][1]) if sent else piece.spec
            sent.append((piece, submitting.submit(session, cluster, placed).jobs[0]))
    except QdeckError as error:
        if not sent:
            raise
        raise type(error)(f"{error} {_withdraw(session, [job for _, job in sent])}") from None
    return sent


def _beside(spec: JobSpec, first: Job) -> JobSpec:
    if not first.workdir:
        raise UsageError(f"The folder of {first.ref} is not known, so the other tasks can't join it.")
    return replace(spec, workdir=literal_path(first.workdir), upload=())


def _withdraw(session: Session, jobs: Sequence[Job]) -> str:
    try:
        left = [result.ref for result in controlling.act(session, "kill", jobs) if result.status]
    except QdeckError:
        left = [job.ref for job in jobs]
    if left:
        return f"The tasks before these were submitted, and may still run; try `qdeck kill {' '.join(left)}`."
    return f"The tasks before these were submitted, and have been killed: {', '.join(job.ref for job in jobs)}."
