"""Bringing a job's results to this machine by itself, once the job has ended and its cluster answers."""

import asyncio
import logging
import os
import re
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

from qdeck_backends.transfer.exclusions import RESULTS_MARKER
from qdeck_backends.transport.base import Report
from qdeck_daemon.actions.fetch import fetch
from qdeck_daemon.actions.folders import lock_of
from qdeck_daemon.fleet import Fleet
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_store.answers import Fetched, FetchRequest, Progress
from qdeck_store.db.snapshots import is_results_folder, jobs_with_results_due, results_of
from qdeck_store.db.writing.snapshots import save_results
from qdeck_store.errors import Refused, UsageError
from qdeck_store.manifests import Results, ResultsState
from qdeck_store.records import Job
from qdeck_store.text.safe import listed
from qdeck_store.text.units import MIB, format_size, plural

log = logging.getLogger(__name__)

MOST_BROUGHT = 500 * MIB
_PAUSE_AFTER_FAILURE = 10


class ResultsFetcher:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._under_way: dict[int, asyncio.Task[Results]] = {}
        self._reports: dict[int, list[Report]] = {}
        self._failed_at: dict[int, float] = {}

    async def run(self) -> None:
        try:
            await self._fleet.after_each_change("Results", self._start_those_due)
        finally:
            for task in self._under_way.values():
                task.cancel()

    async def bring(self, job: Job, report: Report) -> Results:
        """For a client that waits. It goes on if the client leaves."""
        self._reports.setdefault(job.uid, []).append(report)
        return await asyncio.shield(self._start(job))

    def _start_those_due(self) -> None:
        fleet = self._fleet
        self._failed_at = {
            uid: at for uid, at in self._failed_at.items() if time.monotonic() - at < _PAUSE_AFTER_FAILURE
        }
        for job in fleet.reader.jobs_by_uid(set(jobs_with_results_due(fleet.reader)) - self._failed_at.keys()):
            worker = fleet.workers.get(job.cluster)
            if worker and worker.poller.is_recent and not _has_live_sibling(worker.link, job):
                self._start(job)

    def _start(self, job: Job) -> asyncio.Task[Results]:
        def report(progress: Progress) -> None:
            for each in self._reports.get(job.uid, ()):
                each(progress)

        def finish(task: asyncio.Task[Results]) -> None:
            del self._under_way[job.uid]
            self._reports.pop(job.uid, None)
            if not task.cancelled() and (error := task.exception()):
                log.info("%s: its results will be tried again: %s", job.ref, error)
                self._failed_at[job.uid] = time.monotonic()

        if job.uid not in self._under_way:
            link = self._fleet.worker(job.cluster).link
            self._under_way[job.uid] = asyncio.create_task(_bring(link, job, report))
            self._under_way[job.uid].add_done_callback(finish)
        return self._under_way[job.uid]


def _has_live_sibling(link: ClusterLink, job: Job) -> bool:
    """One native file may have made several jobs, which share a folder."""
    spec = link.reader.spec(job)
    return bool(spec and spec.part) and any(other.tag == job.tag for other in link.reader.jobs(link.name))


async def _bring(link: ClusterLink, job: Job, report: Report) -> Results:
    results = _results_of(link, job)
    if results.state is not ResultsState.DUE:
        return results
    try:
        folder = await results_folder(link, job)
        fetched = await fetch(link, job, FetchRequest((), folder, limit=MOST_BROUGHT), report)
    except (Refused, UsageError) as error:
        return await _save(link, job, ResultsState.INCOMPLETE, f"Its results could not be brought: {error}")
    return await note_fetched(link, job, fetched)


async def note_fetched(link: ClusterLink, job: Job, fetched: Fetched) -> Results:
    """After a fetch of all the results of a job that has ended, into its own folder for them."""
    if sizes := fetched.withheld:
        names = [f"{name} ({format_size(sizes[name])})" for name in sorted(sizes, key=lambda name: -sizes[name])]
        amount = f"{format_size(sum(sizes.values()))} in {plural(len(sizes), 'file')}"
        note = f"Its results are {amount}, which is over {format_size(MOST_BROUGHT)}, so they stay on the cluster"
        remedy = f"`qdeck fetch {job.ref}` brings them all, and a pattern after that brings some."
        return await _save(link, job, ResultsState.TOO_LARGE, f"{note}: {listed(names, 10)}. {remedy}")
    problems = [f"{name} ({why})" for name, why in fetched.failed.items()]
    problems += [f"{name} (a different file is here)" for name in fetched.kept]
    if problems:
        return await _save(link, job, ResultsState.INCOMPLETE, f"These results did not come: {listed(problems, 10)}.")
    skipped = [f"{name} ({what})" for name, what in fetched.skipped.items()]
    return await _save(link, job, ResultsState.HERE, f"Skipped: {listed(skipped, 10)}." if skipped else None)


async def _save(link: ClusterLink, job: Job, state: ResultsState, note: str | None) -> Results:
    results = _results_of(link, job)._replace(state=state, note=note)
    async with link.writer.transaction() as db:
        await save_results(db, job.tag or "", results)
    link.notify("jobs")
    return results


def _results_of(link: ClusterLink, job: Job) -> Results:
    if results := results_of(link.reader, job.tag):
        return results
    raise UsageError(f"{job.ref} has no folder for its results.")


async def results_folder(link: ClusterLink, job: Job) -> str:
    """Chosen once. A scheduler may give an id out again, and that job then gets another folder."""
    async with lock_of("", _results_of(link, job).root):
        results = _results_of(link, job)
        name = re.sub(r"[^\w.-]", "-", f"{job.cluster}-{job.parent_id or job.id}")
        choices = (os.path.join(results.root, name if number == 1 else f"{name}.{number}") for number in count(1))
        folder = results.folder or next(
            each for each in choices if not (os.path.lexists(each) or is_results_folder(link.reader, each))
        )
        if results.folder is None:
            async with link.writer.transaction() as db:
                await save_results(db, job.tag or "", results._replace(folder=folder))
        spec = link.reader.spec(job)
        _make_folder(Path(folder), Path(spec.origin) if spec else None)
    return folder


def _make_folder(folder: Path, origin: Path | None) -> None:
    """The marks that keep results out of git and of uploads go into the topmost folder that is qdeck's own."""
    root = folder.parent
    if origin and root.is_relative_to(origin) and not origin.is_dir():
        raise Refused(
            f"{origin} is gone, so the results can't go there. Use `qdeck fetch --to FOLDER` to put them elsewhere."
        )
    marked = root if (root / RESULTS_MARKER).exists() or not root.exists() else folder
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (marked / RESULTS_MARKER).touch()
        with suppress(FileExistsError), (marked / ".gitignore").open("x") as file:
            file.write("*\n")
    except OSError as error:
        raise Refused(f"Can't write to {folder}: {error.strerror}.") from None
