"""Deleting finished jobs. A folder goes only if qdeck made it, and only with the last job that uses it."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple

from qdeck_backends.interface import Deletes, HasFolders
from qdeck_backends.transfer.storage import NoFolder
from qdeck_backends.transport.base import Report
from qdeck_daemon.actions.control import DONE
from qdeck_daemon.actions.fetch import key_of, still_counts, unfetched_files
from qdeck_daemon.actions.folders import lock_of
from qdeck_daemon.failures import to_the_end
from qdeck_daemon.fleet import Fleet
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_store.answers import ActionResult, Progress
from qdeck_store.db.manifests import copies_in, jobs_working_in, manifest_of, unanswered_folders
from qdeck_store.errors import QdeckError, Refused
from qdeck_store.profile import Ability
from qdeck_store.records import Job
from qdeck_store.text.safe import listed, printable
from qdeck_store.text.units import plural


class FolderFate(NamedTuple):
    # The folder, if it goes with the job.
    removed: str | None = None
    # Otherwise a sentence on why it stays, if the job has one.
    why_kept: str = ""


async def preview(fleet: Fleet, uids: Sequence[int]) -> list[ActionResult]:
    async def describe(link: ClusterLink, backend: Deletes, job: Job) -> str:
        outside = await backend.results_of(job)
        fate = await _folder_fate(link, backend, job, leaving=uids)
        unsaved = _never_fetched(link, job, outside)
        if fate.removed:
            with suppress(NoFolder):
                unsaved += await unfetched_files(link, fate.removed)
        sentences = [f"Its folder {printable(fate.removed)} goes too." if fate.removed else fate.why_kept]
        if unsaved:
            sentences.append(f"{plural(len(unsaved), 'file')} never fetched will be lost: {listed(unsaved, 5)}.")
        return " ".join(filter(None, sentences)) or "Its logs go too."

    return await _for_each(fleet, uids, describe, lambda _: None)


async def delete(fleet: Fleet, uids: Sequence[int], report: Report) -> list[ActionResult]:
    async def remove(link: ClusterLink, backend: Deletes, job: Job) -> str:
        async with lock_of(link.name, job.workdir or job.id):
            fate = await _folder_fate(link, backend, job)
            for part in link.reader.parts(job):
                if await backend.still_has(part):
                    await to_the_end(backend.delete(part, None))
            await to_the_end(backend.delete(job, fate.removed))
        return f"Deleted, with {printable(fate.removed)}." if fate.removed else f"Deleted. {fate.why_kept}".strip()

    return await _for_each(fleet, uids, remove, report)


async def _for_each(
    fleet: Fleet, uids: Sequence[int], act: Callable[[ClusterLink, Deletes, Job], Awaitable[str]], report: Report
) -> list[ActionResult]:
    results: list[ActionResult] = []
    poll_errors: dict[str, str | None] = {}
    for worker, job in [fleet.job(uid) for uid in uids]:
        report(Progress("delete", len(results), len(uids)))
        link = worker.link
        try:
            backend = await link.require(Ability.DELETE, Deletes)
            if job.parent_uid:
                raise Refused(f"Only a whole job can be deleted, such as {link.name}:{job.parent_id}.")
            # The poll records the job's outcome while it can be had, and finds new jobs in its folder.
            if link.name not in poll_errors:
                poll_errors[link.name] = await worker.poller.refresh(capacity=False)
            if problem := poll_errors[link.name]:
                raise Refused(f"Not deleted: {problem}")
            if not (link.reader.job(job.uid) or job).state.is_final:
                raise Refused("It has not finished; wait for it, or kill it.")
            results.append(ActionResult(job.ref, DONE, await act(link, backend, job)))
        except QdeckError as error:
            results.append(ActionResult(job.ref, error.exit_status, str(error)))
    return results


async def _folder_fate(link: ClusterLink, backend: Deletes, job: Job, leaving: Collection[int] = ()) -> FolderFate:
    folder = (await backend.folders_of([job])).get(job.id) if isinstance(backend, HasFolders) else None
    if not folder:
        return FolderFate()
    stays, manifest = f"Its folder {printable(folder)} stays", manifest_of(link.reader, job.tag)
    if manifest:
        is_own = manifest.is_own_folder and manifest.folder == folder
    else:
        # It was submitted from another machine, or by an earlier release.
        is_own = PurePosixPath(folder).name.lower() == job.id.lower()
    if not is_own:
        return FolderFate(why_kept=f"{stays}, because it was given as a workdir.")
    if any(PurePosixPath(each).is_relative_to(folder) for each in unanswered_folders(link.reader, link.name).values()):
        return FolderFate(why_kept=f"{stays}, because a submit that has had no reply may be using it.")
    for other in jobs_working_in(link.reader, link.name, folder):
        is_going = job.uid in (other.uid, other.head_uid) or (other.uid in leaving and other.state.is_final)
        if not is_going and await backend.still_has(other):
            return FolderFate(why_kept=f"{stays}, because {other.ref} uses it too.")
    return FolderFate(removed=folder)


def _never_fetched(link: ClusterLink, job: Job, sizes: dict[str, int]) -> list[str]:
    """Of the files of a job that has no folder."""
    copies = copies_in(link.reader, link.name, key_of(job))
    saved = {(name, copy.size) for name in sizes for copy in copies.get(name, ()) if still_counts(copy)}
    return sorted(name for name, size in sizes.items() if (name, size) not in saved)
