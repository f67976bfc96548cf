"""What qdeck notes of the user's jobs that came from plain qsub, since Grid Engine forgets it when they end."""

import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cachetools import LRUCache

from qdeck_backends.gridengine.details import Details
from qdeck_backends.gridengine.ids import split_id
from qdeck_backends.gridengine.logs import Outputs
from qdeck_backends.gridengine.submitted import Submitted
from qdeck_store.errors import QdeckError
from qdeck_store.records import Job
from qdeck_store.text import typed_json

_KEPT_IN_MEMORY = 10_000
_KEPT_SECONDS = 90 * 86400


class Note(NamedTuple):
    name: str
    owner: str
    submitted_at: float | None
    outputs: Outputs
    submitted: Submitted
    # The owner's, which paths may start from.
    home: str

    @classmethod
    def of(cls, job: Details, home: str) -> "Note":
        return cls(job.name, job.owner, job.submitted_at, Outputs.of(job, home), job.submitted, home)

    def is_about(self, job: Job) -> bool:
        """Numbers are used again. A requeue renews the time of submission, so only a job that ended is judged by it."""
        ended_before = job.ended_at and self.submitted_at and job.ended_at < self.submitted_at
        return (job.name, job.user) == (self.name, self.owner) and not ended_before


class PlainJobs:
    """A note for each job's number. The paths also go into the store; the files are for `restart`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._notes: LRUCache[str, Note] = LRUCache(_KEPT_IN_MEMORY)

    def keep(self, number: str, note: Note) -> None:
        if self._notes.get(number) != note:
            self._notes[number] = note
            with suppress(OSError):
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                (self._folder / number).write_text(typed_json.to_json(note), encoding="utf-8")

    def forget(self, number: str) -> None:
        """For a job that has left the queue, so that the next with its number gets nothing of it."""
        self._notes.pop(number, None)

    def with_paths(self, job: Job) -> Job:
        note = self._notes.get(job.parent_id or job.id) if self._notes and not job.tag else None
        if note is None or not note.is_about(job):
            return job
        return job._replace(
            workdir=note.outputs.workdir,
            stdout=note.outputs.path(job, "stdout", note.home),
            stderr=note.outputs.path(job, "stderr", note.home),
            command=note.submitted.command,
            account=note.submitted.account,
            reservation=note.submitted.option("-ar"),
        )

    def saved_note(self, job: Job) -> Note | None:
        """Only for a job that got its folder from that note: an unseen job may have the number of an earlier one."""
        with suppress(OSError, ValueError, QdeckError):
            note = typed_json.from_json((self._folder / split_id(job.id)[0]).read_text(encoding="utf-8"), Note)
            if note.is_about(job) and job.workdir == note.outputs.workdir:
                return note
        return None

    def remove_old_files(self) -> None:
        with suppress(OSError):
            for path in self._folder.iterdir():
                if time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                    path.unlink()
