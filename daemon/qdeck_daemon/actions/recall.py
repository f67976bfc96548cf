"""Getting back the script and the request of a job that qdeck didn't submit."""

from dataclasses import replace

from qdeck_backends.interface import Recalls
from qdeck_daemon.actions.read_back import require_same
from qdeck_daemon.fleet import Worker
from qdeck_store.errors import Refused
from qdeck_store.profile import Ability
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec, literal_path


async def recall(worker: Worker, job: Job) -> JobSpec:
    """A spec that runs the job again as it was submitted: in its own folder, and with none of the config's defaults."""
    link = worker.link
    await link.survey_if_due()
    if not (link.profile.can(Ability.RECALL) and isinstance(link.backend, Recalls)):
        raise Refused(f"{link.profile.title} doesn't tell which script or command a job runs.")
    (job,) = await require_same(worker, [job])
    spec = await link.backend.recall(job)
    return replace(spec, workdir=spec.workdir and literal_path(spec.workdir), unset=("all",))


async def recall_to_restart(worker: Worker, job: Job) -> JobSpec:
    user = worker.link.profile.user
    if job.user and user and job.user != user:
        raise Refused(f"It belongs to {job.user}.")
    return await recall(worker, job)
