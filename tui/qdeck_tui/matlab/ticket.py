"""What the plugin remembers of a job. It lies in MATLAB's folder for the job, and is deleted with it."""

import json
from pathlib import Path

import msgspec

from qdeck.session import Session
from qdeck.task_ranges import give_each_task_a_row
from qdeck_store.errors import Refused
from qdeck_store.files import replace_file
from qdeck_store.records import Job

TICKET_NAME = "qdeck-ticket.json"


class SentJob(msgspec.Struct):
    """One of the cluster's jobs. A MATLAB job is several if it has more tasks than the cluster's largest array."""

    ref: str
    uid: int
    name: str | None
    # By MATLAB's numbers, which are `offset` higher than the cluster's.
    tasks: list[int]
    offset: int = 0

    def find(self, session: Session) -> Job:
        """Schedulers reuse ids, and a new store reuses uids."""
        if (job := session.reader.job(self.uid)) and job.ref == self.ref:
            return job
        if (job := session.reader.find(self.ref)) and job.name == self.name:
            return job
        raise Refused(f"qdeck no longer knows {self.ref}; its files are in the cluster's job_root.")


class ParallelPool(msgspec.Struct):
    """The MATLAB process that called `parpool`, and where it waits for workers whose connections qdeck carries."""

    client_pid: int
    addresses: list[tuple[str, int]]


class Ticket(msgspec.Struct):
    jobs: list[SentJob]
    is_communicating: bool
    # The digests of the files sent, by their paths in the storage folder; None on a shared file system.
    uploaded: dict[str, str] | None
    pool: ParallelPool | None = None
    # Tasks that MATLAB cancelled or deleted: their outcome doesn't count, and their files are MATLAB's.
    withdrawn: list[int] = []
    is_cancelled: bool = False

    @classmethod
    def read(cls, folder: Path) -> "Ticket":
        try:
            fields = json.loads((folder / TICKET_NAME).read_bytes())
            # The first release had one job, whose fields stood among the ticket's own.
            return msgspec.convert({"jobs": [fields]} | fields, cls)
        except (ValueError, TypeError, msgspec.ValidationError):
            raise Refused(f"{folder / TICKET_NAME} is damaged; find the job with `qdeck jobs --all`.") from None

    def save(self, folder: Path) -> None:
        replace_file(folder / TICKET_NAME, json.dumps(msgspec.to_builtins(self)).encode())

    def rows(self, session: Session) -> dict[int, Job]:
        """For each of MATLAB's tasks, its task on the cluster, or the whole job where that has no such task."""
        rows: dict[int, Job] = {}
        for sent in self.jobs:
            job = sent.find(session)
            give_each_task_a_row(session, job)
            tasks = {row.task_id: row for row in session.reader.tasks(job.uid)}
            rows |= {task: tasks.get(str(task - sent.offset), job) for task in sent.tasks}
        return rows
