"""A job's priority, which orders only the user's own jobs."""

from collections.abc import Mapping
from typing import Any

from qdeck_backends.batch.operations import priority_operation, read_priority
from qdeck_backends.htcondor.actions import edit
from qdeck_backends.htcondor.classads import Columns, literal, number
from qdeck_backends.htcondor.ids import selection
from qdeck_backends.htcondor.jobs import IDLE, UNMADE
from qdeck_backends.htcondor.lister import Lister
from qdeck_backends.transport.base import Transport
from qdeck_store.answers import Rank
from qdeck_store.errors import Refused
from qdeck_store.records import Job
from qdeck_store.states import State

PRIORITY = priority_operation("Among your own jobs, the higher goes first.", State.PENDING, State.HELD)
_LARGEST = 2**31 - 1
_LINE = Columns("condor_q", {"priority": "JobPrio", "cluster": "ClusterId", "process": "ProcId"}, {})


async def set_priority(transport: Transport, lister: Lister, job: Job, values: Mapping[str, Any]) -> str:
    priority = read_priority(values["priority"], -_LARGEST, _LARGEST, "HTCondor")
    result = await edit(transport, selection([job.id]).constraint, f"JobPrio={priority}")
    parts = await lister.look([job])
    made = [each for each in parts if each.native_state != UNMADE]
    if not made or any(each.priority != priority for each in made):
        raise Refused(f"{job.ref} keeps its priority. HTCondor says: {result.complaint}")
    later = " Those of its jobs that HTCondor has yet to make will have the old one." if len(made) < len(parts) else ""
    return f"{job.ref} now has priority {priority}.{later}"


async def rank(transport: Transport, job: Job) -> Rank | None:
    """Among the user's own idle jobs. Between users, the negotiator goes by their shares."""
    idle = f"JobStatus == {IDLE} && Owner == {literal(job.user or '')}"
    rows = _LINE.rows((await transport.run(_LINE.command("-allusers", "-constraint", idle))).output("condor_q"))
    keys = [(-(number(row["priority"]) or 0), number(row["cluster"]) or 0, number(row["process"]) or 0) for row in rows]
    cluster, _, process = job.id.partition(".")
    for place, (priority, *job_id) in enumerate(sorted(keys), 1):
        if job_id == [int(cluster), int(process or 0)]:
            return Rank(priority=-priority, place=place, waiting=len(keys), is_among_own=True)
    return None
