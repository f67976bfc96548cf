"""What a job runs."""

import shlex
from contextlib import suppress
from dataclasses import replace

from msgspec import Struct

from qdeck.session import Session
from qdeck_store.db.manifests import manifest_of
from qdeck_store.errors import Refused
from qdeck_store.jobfile.building import JobFile
from qdeck_store.jobfile.writing import as_job_file
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec


class Script(Struct, frozen=True, kw_only=True):
    ref: str
    """The job's REF."""
    command: str | None
    """The script's path and arguments, or the command itself."""
    text: str
    """The script as it was submitted, or else the command as one line."""


def script(session: Session, job: Job) -> Script:
    """The store has it for qdeck's own jobs. For any other, the scheduler is asked."""
    spec = session.reader.spec(job)
    if spec is None:
        from qdeck_daemon.rpc.messages import Recall

        try:
            spec = session.client.call(Recall(job.uid))
        except Refused as error:
            known = f" Its command was: {job.command}" if job.command else ""
            raise Refused(f"qdeck didn't submit {job.ref}, and can't get its script. {error}{known}") from None
    return Script(ref=job.ref, command=job.command or spec.command_line, text=spec.script_text)


def as_new_job(session: Session, job: Job) -> JobFile:
    """The keys that would submit this job afresh, as far as they are known."""
    if spec := session.reader.spec(job):
        manifest = manifest_of(session.reader, job.tag)
        # A restart is given the old folder, which the user never asked for.
        spec = replace(spec, workdir=None) if manifest and manifest.is_own_folder else spec
        return as_job_file(spec, job.cluster)
    from qdeck_daemon.rpc.messages import Recall

    try:
        spec = session.client.call(Recall(job.uid))
    except Refused:
        spec = JobSpec(name=job.name, queue=job.queue, slots=job.slots, memory=job.memory, time=job.time_limit)
    path = []
    with suppress(ValueError):
        path = shlex.split(job.command or "")[:1]
    if spec.native is not None and not spec.remote_file and path and path[0].startswith("/"):
        spec = replace(spec, remote_file=path[0])
    return as_job_file(spec, job.cluster)
