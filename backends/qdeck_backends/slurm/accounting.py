"""Finished jobs, as sacct records them."""

import math
import time
from collections import Counter
from collections.abc import Sequence

from qdeck_backends.batching import batches
from qdeck_backends.slurm import ids, values
from qdeck_backends.slurm.jobs import tag_in
from qdeck_backends.slurm.logs import Owner, log_path
from qdeck_backends.slurm.states import Ending, ending, job_state
from qdeck_backends.slurm.tables import Ledger, Row
from qdeck_backends.transport.base import Result, Transport
from qdeck_store.errors import NoAccounting
from qdeck_store.records import Job

FIELDS = (
    *("JobID", "JobIDRaw", "State", "ExitCode", "JobName", "User", "Partition", "ReqCPUS", "AllocCPUS", "ReqTRES"),
    *("AllocTRES", "Timelimit", "Submit", "Start", "End", "NodeList", "Comment", "WorkDir"),
)
_IDS_IN_A_REQUEST = 5000
_TASKS_ASKED_SINGLY = 200


class Accounting:
    def __init__(self, transport: Transport, *, enabled: bool = True, keeps_logs: bool = False) -> None:
        self._transport = transport
        self._enabled = enabled
        self._fields = (*FIELDS, "StdOut", "StdErr") if keeps_logs else FIELDS

    async def rows(self, *ledgers: Ledger) -> list[Row]:
        if not self._enabled:
            raise NoAccounting("This Slurm keeps no accounting.")
        results = await self._transport.run_all([ledger.command for ledger in ledgers]) if ledgers else []
        return [row for ledger, result in zip(ledgers, results, strict=True) for row in ledger.rows(_output(result))]

    async def jobs(self, job_ids: Sequence[str]) -> dict[str, Job]:
        requests = [f"--jobs={','.join(batch)}" for batch in batches(job_ids, _IDS_IN_A_REQUEST)]
        return parse_jobs(await self.rows(*(Ledger("sacct", self._fields, "-X", each) for each in requests)))

    async def outcomes(self, jobs: Sequence[Job]) -> list[Job]:
        counts = Counter(job.parent_id for job in jobs)
        recorded = await self.jobs([_asked_as(job, counts[job.parent_id]) for job in jobs])
        # 24.11 records the parts of a heterogeneous job that never started under their raw ids.
        found = (_outcome(job, recorded.get(job.id) or recorded.get(job.extra or "")) for job in jobs)
        return [job for job in found if job]

    async def ended_since(self, since: float, user: str | None) -> list[Job]:
        whose = f"--user={user}" if user else "--allusers"
        rows = await self.rows(Ledger("sacct", self._fields, "-X", whose, *_ended_after(since)))
        return [job for job in parse_jobs(rows).values() if job.state.is_final]

    async def find(self, tag: str, since: float, user: str) -> list[Job]:
        """Many sites don't record comments, but the command line that set one is always kept."""
        ledger = Ledger("sacct", (*self._fields, "SubmitLine"), "-X", f"--user={user}", *_ended_after(since - 60))
        rows = [row for row in await self.rows(ledger) if tag in row["Comment"] or tag in row["SubmitLine"]]
        return list(parse_jobs(rows).values())


def _asked_as(job: Job, tasks_asked: int) -> str:
    """A task that waited in a range is found only under its array."""
    if job.parent_id is None:
        return job.id
    if "+" in job.id:
        return ids.raw_id(job)
    return job.id if job.extra and tasks_asked <= _TASKS_ASKED_SINGLY else job.parent_id


def _ended_after(since: float) -> list[str]:
    """Relative, so that the cluster's clock doesn't matter. Without states, sacct skips jobs that were always held."""
    seconds = max(1, math.ceil(time.time() - since))
    return [f"--starttime=now-{seconds}", "--endtime=now", "--state=BF,CA,CD,DL,F,NF,OOM,PR,TO"]


def _output(result: Result) -> bytes:
    if result.status == 127 or b"accounting storage is disabled" in result.stderr:
        raise NoAccounting(f"sacct can't be used here: {result.complaint}")
    return result.output("sacct")


def _outcome(job: Job, recorded: Job | None) -> Job | None:
    if recorded is None or not recorded.state.is_final:
        return None
    # An older job with this id, or a run before a requeue, was submitted and over before what was last seen.
    too_old = (recorded.submitted_at or math.inf) < (job.submitted_at or 0) - 1
    if too_old or (recorded.ended_at or math.inf) < (job.started_at or 0) or job.user not in (None, recorded.user):
        return None
    recorded = recorded._replace(id=job.id, parent_id=job.parent_id, task_id=job.task_id)
    if job.started_at is None:
        return recorded
    # Just after the end sacct may name only the first node, and after a resize it gives that as the start.
    return recorded._replace(nodes=job.nodes, hosts=job.hosts, started_at=job.started_at, submitted_at=job.submitted_at)


def parse_jobs(rows: Sequence[Row]) -> dict[str, Job]:
    """The latest record of each job. A task's own record beats a range that still names it."""
    ordered = sorted(rows, key=lambda row: "[" not in row["JobID"])
    return {job.id: job for row in ordered if row["State"] != "RESIZING" for job in _jobs(row)}


def _jobs(row: Row) -> list[Job]:
    state, hosts = job_state(row["State"]), values.text(row["NodeList"])
    end_facts = ending(row["State"], row["ExitCode"], bool(hosts)) if state.is_final else Ending()
    nodes, memory, gpus = values.resources(row["AllocTRES"] or row["ReqTRES"])
    shared = Job(
        "",
        state,
        name=row["JobName"],
        user=row["User"],
        native_state=row["State"].partition(" ")[0],
        queue=row["Partition"],
        slots=values.number(row["AllocCPUS"]) or values.number(row["ReqCPUS"]),
        nodes=nodes,
        memory=memory,
        time_limit=values.time_limit(row["Timelimit"]),
        gpus=gpus,
        submitted_at=values.number(row["Submit"]),
        started_at=values.number(row["Start"]) if hosts else None,
        ended_at=values.number(row["End"]),
        hosts=hosts,
        tag=tag_in(row["Comment"]),
        workdir=row["WorkDir"] or None,
        **end_facts._asdict(),
    )
    return [_with_id(shared, row, each) for each in ids.expand(row["JobID"])]


def _with_id(shared: Job, row: Row, job_id: ids.JobId) -> Job:
    raw = None if "[" in row["JobID"] else row["JobIDRaw"]
    job = shared._replace(**job_id._asdict(), extra=raw if job_id.parent_id else None)
    if not row.get("StdOut"):
        return job
    owner = Owner(raw, job.name, job.user, next(iter(values.hosts(job.hosts)), None))
    stdout, stderr = (
        log_path(row[key] or row["StdOut"], row["WorkDir"], job.id, owner) for key in ("StdOut", "StdErr")
    )
    return job._replace(stdout=stdout, stderr=stderr)
