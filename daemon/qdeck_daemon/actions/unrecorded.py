"""Looking at jobs while the store can't be written, so that a full disk doesn't keep a job from being killed."""

from collections.abc import Sequence

from qdeck_daemon.actions.parts import targets_of
from qdeck_daemon.polling import reconcile
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_daemon.polling.packs import in_pack
from qdeck_store.db.ranges import current_rows
from qdeck_store.ranges import IdSet, JobsById, count_by_state
from qdeck_store.records import Job
from qdeck_store.states import LIVE, array_state


async def look_without_recording(link: ClusterLink, jobs: Sequence[Job]) -> list[Job]:
    """The jobs as a look would have stored them, except that one which has left stays `finishing`."""
    asked = {each.uid: each for job in jobs for each in targets_of(link.reader, job, LIVE)}
    reports = JobsById(await link.backend.look_closely(list(asked.values())) if asked else ())
    listed = IdSet(reports.rows)
    now = link.clock.now()
    found = []
    for job in jobs:
        if job.tasks is None and not job.task_count:
            found.append(_updated(link, job, reports, now))
            continue
        rows = current_rows(link.reader, job) if job.task_count else link.reader.tasks(job.uid)
        rows = [each for row in rows for each in (listed.cut(row) if row.task_count else [row])]
        tasks = [_updated(link, reconcile.dated_as(task, job), reports, now) for task in rows]
        counts = count_by_state(tasks)
        if any(task.reason == reconcile.ID_REUSED for task in tasks):
            found.append(reconcile.superseded(job._replace(tasks=None), now))
        else:
            found.append(job._replace(state=array_state(counts), tasks=counts))
    return found


def _updated(link: ClusterLink, job: Job, reports: JobsById, now: float) -> Job:
    if job.is_stand_in:
        pack = link.reader.job(job.pack_uid or 0)
        return in_pack(job, _updated(link, pack, reports, now)) if pack else job
    kills = link.writer.unwritten_kills
    job = job._replace(killed_at=kills.time_of(job.uid) or kills.time_of(job.array_uid) or job.killed_at)
    if (report := reports.get(job.id)) is None:
        return job if job.state.is_final else reconcile.departed(job, now)
    if reconcile.is_same_job(job, report):
        return reconcile.merge(job, report._replace(parent_uid=job.parent_uid), now)
    return job._replace(reason=reconcile.ID_REUSED) if job.state.is_final else reconcile.superseded(job, now)
