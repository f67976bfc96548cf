"""Copying a job's results to this machine."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from qdeck.refs import find_job, read_back
from qdeck.session import Session
from qdeck_daemon.rpc.client import OnProgress
from qdeck_daemon.rpc.messages import Fetch, FindResultsFolder
from qdeck_store.answers import Fetched, FetchRequest
from qdeck_store.db.manifests import find_old_job
from qdeck_store.db.parts import parts_elsewhere
from qdeck_store.db.snapshots import results_of
from qdeck_store.errors import Refused, UsageError
from qdeck_store.records import Job
from qdeck_store.text.safe import listed, printable
from qdeck_store.text.units import plural


class Results(NamedTuple):
    into: Path
    fetched: Fetched

    @property
    def paths(self) -> list[Path]:
        return [self.into / name for name in self.fetched.names]

    def problems(self, remedy: str = "Fetch into another folder with --to") -> list[str]:
        lines = [f"{name} was not fetched: {why}." for name, why in self.fetched.failed.items()]
        for name in self.fetched.kept:
            lines.append(f"{self.into / name} was kept: it differs from the cluster's, and may be the only copy.")
        if self.fetched.kept:
            lines.append(f"{remedy}, or give --overwrite to replace what was kept.")
        return list(map(printable, lines))

    def raise_if_incomplete(self) -> None:
        if lines := self.problems():
            raise Refused("\n".join(lines))


def job_to_fetch(session: Session, ref: str) -> Job:
    """A job's folder outlasts its place in the history."""
    try:
        return find_job(session, ref)
    except UsageError:
        if job := find_old_job(session.reader, ref):
            return job
        raise


def copy_files(session: Session, job: Job, wanted: FetchRequest, progress: OnProgress | None = None) -> Fetched:
    """For a caller that judges the outcome for itself."""
    return session.client.call(Fetch(job.uid, wanted), progress=progress)


def fetch(
    session: Session,
    job: Job,
    patterns: Sequence[str] = (),
    into: Path | None = None,
    *,
    everything: bool = False,
    overwrite: bool = False,
    progress: OnProgress | None = None,
) -> Results:
    """Raises if there is nothing to fetch. The caller names what came, and then calls `raise_if_incomplete`."""
    job = job if job.state.is_final else read_back(session, job)
    if into is None and results_of(session.reader, job.tag):
        into = Path(whole := session.client.call(FindResultsFolder(job.uid)))
    else:
        into = into or Path(re.sub(r"[^\w.-]", "-", job.ref))
        whole = str(into.resolve())
    fetched = copy_files(session, job, FetchRequest(patterns, whole, everything, overwrite), progress)
    note_skipped(session, fetched)
    if not (fetched.names or fetched.kept or fetched.failed):
        raise Refused(_why_nothing(job, fetched, has_patterns=bool(patterns)))
    if not job.state.is_final:
        session.note(f"{job.ref} is still {job.state}, so these may not be all.")
    if fetched.others:
        others = plural(fetched.others, "file")
        session.note(
            f"Passed over {others} last written before {job.ref} ran, or by a later job. Give --all to get everything."
        )
    if parts_elsewhere(session.reader, job):
        session.note(f"Some tasks of {job.ref} ran again in another folder. Their files are under retry-ID.")
    if restarts := [each for each in session.reader.restarts_of(job.parent_uid or job.uid) if not each.head_uid]:
        session.note(f"{job.ref} was restarted; fetch {restarts[-1].ref} for what the new run wrote.")
    return Results(into, fetched)


def note_skipped(session: Session, fetched: Fetched) -> None:
    if fetched.skipped:
        session.note(f"Skipped: {listed([f'{name} ({what})' for name, what in fetched.skipped.items()], 20)}.")


def _why_nothing(job: Job, fetched: Fetched, *, has_patterns: bool) -> str:
    if fetched.inputs or fetched.others:
        which = "that match" if has_patterns else "in its folder"
        return f"{job.ref} has made or changed none of the files {which}; --all fetches them anyway."
    return f"Nothing in the folder of {job.ref} matches." if has_patterns else f"{job.ref} has left no files."
