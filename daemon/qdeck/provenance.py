"""Which code a job ran, and where its results are."""

from msgspec import Struct

from qdeck.session import Session
from qdeck_store.answers import FileChange
from qdeck_store.db.reader import Reader
from qdeck_store.db.snapshots import results_of
from qdeck_store.manifests import ResultsState
from qdeck_store.records import Job


class Provenance(Struct, frozen=True, kw_only=True):
    project: str | None = None
    """The project that it ran."""
    git_commit: str | None = None
    """The commit that the project was at."""
    git_dirty: bool | None = None
    """Whether the project had uncommitted changes."""
    results: str | None = None
    """The folder on this machine that gets its results, once there is one."""
    results_state: ResultsState | None = None
    """How far the results have come."""
    results_note: str | None = None
    """Which results are not here."""

    @property
    def code(self) -> str | None:
        if self.git_dirty is None:
            return None
        return f"{self.git_commit or 'no commit yet'} ({'dirty' if self.git_dirty else 'clean'})"

    @property
    def whereabouts(self) -> str | None:
        if self.results_state is ResultsState.DUE:
            return "They come when it has ended and its cluster answers."
        folder = self.results if self.results_state is not ResultsState.TOO_LARGE else None
        return "  ".join(filter(None, [folder, self.results_note])) or None


def provenance(reader: Reader, job: Job) -> Provenance:
    if not job.tag:
        return Provenance()
    spec, results = reader.spec(job), results_of(reader, job.tag)
    git = spec.git if spec else None
    return Provenance(
        project=spec.project if spec else None,
        git_commit=git.commit if git else None,
        git_dirty=git.is_dirty if git else None,
        results=results.folder if results else None,
        results_state=results.state if results else None,
        results_note=results.note if results else None,
    )


def diff(session: Session, job: Job, other: Job | None = None) -> list[FileChange]:
    """From the files that the job was sent to the other's, or else to those that it would be sent now."""
    from qdeck_daemon.rpc.messages import Diff

    return session.client.call(Diff(job.uid, other.uid if other else None))


def as_text(changes: list[FileChange]) -> str:
    return "".join(each.patch or f"{each.change.capitalize()}: {each.name} ({each.note})\n" for each in changes)
