"""Tasks that share a row with many others get rows of their own as soon as the user names them."""

from collections.abc import Iterable, Sequence

from qdeck.session import Session
from qdeck_store.db.ranges import current_rows, ranges_of
from qdeck_store.ranges import MOST_MADE_SINGLE, IdSet, numbers_of, piece, tasks_in
from qdeck_store.records import Job


def set_apart(session: Session, cluster: str | None, ids: Sequence[str]) -> None:
    """Afterwards no row has both tasks that these ids name and others."""
    named = IdSet(ids)
    array_ids = {tasks.prefix[:-1] for tasks in map(tasks_in, ids) if tasks}
    rows = (row for array_id in array_ids for row in ranges_of(session.reader, array_id, cluster))
    if uids := [row.uid for row in rows if len(named.cut(row)) > 1]:
        from qdeck_daemon.rpc.messages import DivideRanges

        session.client.call(DivideRanges(uids, list(ids)))


def set_apart_refs(session: Session, refs: Iterable[str]) -> None:
    """For those that name one task."""
    for ref in refs:
        cluster, _, job_id = ref.strip().rpartition(":")
        if job_id[-1:].isdecimal():
            set_apart(session, cluster or None, [job_id])


def set_apart_in_filter(session: Session, job_filter: str) -> None:
    """A filter judges rows, so a task that it names must be one."""
    from qdeck_store.db.job_filters import ids_in

    set_apart_refs(session, ids_in(job_filter))


def singly(session: Session, job: Job) -> list[Job]:
    """A row for each task of a range. Any other job is given as it is."""
    if uids := [row.uid for row in current_rows(session.reader, job) if row.task_count]:
        from qdeck_daemon.rpc.messages import DivideRanges

        session.client.call(DivideRanges(uids, [job.id], singly=True))
    return current_rows(session.reader, job)


def give_each_task_a_row(session: Session, array: Job) -> None:
    """For a caller that follows, and may cancel, each task of its array on its own."""
    for row in ranges_of(session.reader, array.id, array.cluster) if array.tasks else ():
        numbers = numbers_of(row)
        for start in range(0, len(numbers), MOST_MADE_SINGLE):
            singly(session, piece(row, numbers[start : start + MOST_MADE_SINGLE]))
