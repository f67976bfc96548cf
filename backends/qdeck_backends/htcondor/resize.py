"""Changing what a waiting job asks for."""

from qdeck_backends.htcondor.actions import edit
from qdeck_backends.htcondor.classads import condor
from qdeck_backends.htcondor.handle import handle_of
from qdeck_backends.htcondor.ids import selection
from qdeck_backends.htcondor.jobs import HELD, IDLE, UNMADE
from qdeck_backends.htcondor.lister import Lister
from qdeck_backends.htcondor.request import mebibytes
from qdeck_backends.transport.base import Transport
from qdeck_store.errors import Refused
from qdeck_store.records import Job
from qdeck_store.spec import Resize
from qdeck_store.text.units import MIB, format_duration


async def resize(transport: Transport, lister: Lister, job: Job, change: Resize) -> Resize:
    """Only waiting jobs are edited: a running one would show the new size without having it."""
    parts = await lister.look([job]) if job.tasks is not None or job.native_state == UNMADE else []
    if any(each.native_state == UNMADE and job.id in (each.id, each.parent_id) for each in parts):
        raise Refused("HTCondor has not made all of these jobs yet, and would give the rest their first size.")
    if (job.nodes or 1) > 1 and (change.slots or change.memory):
        raise Refused("It asks for several machines, and HTCondor counts cores and memory for each; use condor_qedit.")
    if change.time and change.time > (most := handle_of(job).other_limit or change.time):
        raise Refused(f"Its AllowedExecuteDuration stops it at {format_duration(most)}, and that may be the site's.")
    memory = change.memory and mebibytes(change.memory)
    limit = "QdeckTimeLimit" if handle_of(job).has_own_limit else "AllowedExecuteDuration"
    values = {"RequestCpus": change.slots, "RequestMemory": memory, limit: change.time}
    waiting = f"{selection([job.id]).constraint} && (JobStatus == {IDLE} || JobStatus == {HELD})"
    edits = [f"{name}={value}" for name, value in values.items() if value]
    result = await edit(transport, waiting, *edits)
    if result.status != 0:
        raise Refused(f"HTCondor refused the change; the job may have started, or not be yours. {result.complaint}")
    if change.time and not handle_of(job).has_own_limit:
        # Its description may have this limit too, which would still stop it at the old time.
        limited = f"{waiting} && AllowedJobDuration =!= undefined"
        await transport.run(condor("condor_qedit", "-constraint", limited, f"AllowedJobDuration={change.time}"))
    return Resize(slots=change.slots, memory=memory and memory * MIB, time=change.time)
