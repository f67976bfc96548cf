"""Putting a job's files in its folder, and sending it."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from qdeck_backends.interface import TriesSubmits
from qdeck_backends.interface.defaults import defaults_for
from qdeck_backends.transfer.local_files import FileChanged
from qdeck_backends.transfer.sending import Upload
from qdeck_backends.transfer.snapshots import SNAPSHOTS, Snapshots, Tree
from qdeck_backends.transfer.storage import Storage
from qdeck_backends.transport.base import Report
from qdeck_daemon.actions import folders, planning, snapshots, splitting, venvs
from qdeck_daemon.actions.control import DONE
from qdeck_daemon.actions.planning import Prepared
from qdeck_daemon.failures import to_the_end
from qdeck_daemon.fleet import Worker
from qdeck_store.answers import ActionResult
from qdeck_store.db.manifests import copies_in
from qdeck_store.db.writing.manifests import save_manifest
from qdeck_store.db.writing.sessions import save_server
from qdeck_store.db.writing.snapshots import save_results, save_snapshot
from qdeck_store.errors import OutcomeUnknown, QdeckError, Refused
from qdeck_store.manifests import Manifest, Results, Snapshot
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec
from qdeck_store.text.safe import listed

# An upload that takes longer than this leaves time for another job to be submitted to the folder.
_LONG_UPLOAD = 10
_MOST_TRIES = 10


class Submitted(NamedTuple):
    # Mostly one. A native file may make several jobs or arrays.
    jobs: list[Job]
    notes: tuple[str, ...]

    def result(self, action: str) -> ActionResult:
        """`action` is the start of a sentence that the REFs end."""
        first, *others = refs = [job.ref for job in self.jobs]
        return ActionResult(first, DONE, f"{action} {listed(refs)}.", self.notes, others)


class Predecessor(NamedTuple):
    """The job that a restart takes over from, in the same folder."""

    manifest: Manifest | None
    # The job or its tasks, where they have to leave the queue first, and the way to make them.
    jobs_to_stop: Sequence[Job] = ()
    stop: Callable[[], Awaitable[None]] | None = None
    # Jobs that wait for it, and so will never start, as they are about to be restarted too.
    followers: Sequence[Job] = ()
    # Whether the daemon submits it by itself.
    is_owed: bool = False


async def submit(worker: Worker, spec: JobSpec, report: Report) -> Submitted:
    tag = planning.new_tag()
    spec = await fitted(worker, spec)

    async def attempt(restless: Collection[Path]) -> Submitted:
        return await launch(worker, await planning.prepare(worker.link, spec, tag, restless), report)

    return await despite_edits(attempt)


async def fitted(worker: Worker, spec: JobSpec) -> JobSpec:
    if not spec.sweep:
        return spec
    await worker.link.survey_if_due()
    return splitting.first_part(spec, worker.link.profile.max_array_size)


async def despite_edits(attempt: Callable[[Collection[Path]], Awaitable[Submitted]]) -> Submitted:
    """Start over when a file is edited during its upload. `attempt` is told which files did that twice."""
    edits: Counter[Path] = Counter()
    while True:
        try:
            return await attempt([path for path, count in edits.items() if count > 1])
        except FileChanged as error:
            edits[error.path] += 1
            if edits.total() >= _MOST_TRIES:
                raise


async def launch(worker: Worker, prepared: Prepared, report: Report, before: Predecessor | None = None) -> Submitted:
    """A client that hangs up during the upload leaves everything as it was. After that, the submit is seen through."""
    launching = _Launch(worker, prepared, await prepared.storage(), report, before)
    async with AsyncExitStack() as held:
        await launching.send_files(held)
        return await to_the_end(launching.finish(held.pop_all()))


class _Launch:
    def __init__(
        self, worker: Worker, prepared: Prepared, storage: Storage | None, report: Report, before: Predecessor | None
    ) -> None:
        self._worker, self._link = worker, worker.link
        self._prepared, self._plan, self._folder = prepared, prepared.plan, prepared.folder or ""
        self._storage, self._report, self._before = storage, report, before
        self._upload: Upload | None = None
        self._snapshot = Snapshot(self._plan.tag, self._folder, prepared.spec.origin)

    async def send_files(self, held: AsyncExitStack) -> None:
        uploads = self._prepared.uploads
        spec, has_files = self._prepared.spec, bool(uploads.files or uploads.folders)
        if not (self._storage and (has_files or self._is_new_folder())):
            return
        await held.enter_async_context(folders.lock_of(self._link.name, self._folder))
        is_snapshot = bool(spec.project or spec.data) and self._is_new_folder()
        if is_snapshot and (store := snapshots.store_of(self._link, self._storage, spec.origin)):
            await self._make_snapshot(store)
            return
        if not has_files:
            return
        copies = copies_in(self._link.reader, self._link.name, self._folder)
        self._upload = upload = Upload(self._storage, self._plan.tag, uploads.files, uploads.folders, copies)
        await upload.compare(overwrite=self._plan.spec.overwrite, exact=uploads.is_exact)
        await self._refuse_if_in_use(upload)
        held.push_async_callback(upload.discard)
        began = time.time()
        await upload.send(self._report)
        if time.time() - began > _LONG_UPLOAD:
            await self._refuse_if_in_use(upload)

    async def _make_snapshot(self, store: Snapshots) -> None:
        uploads, link = self._prepared.uploads, self._link
        tree = Tree.of(uploads.files, uploads.folders, uploads.data, self._prepared.spec.writable)
        async with folders.lock_of(link.name, SNAPSHOTS):
            made = await store.make(self._plan.tag, tree, self._report)
            self._snapshot = self._snapshot._replace(store=store.folder, made_at=made.at, parts=made.parts)
            await self._remember_manifest(None)
        self._plan = replace(self._plan, has_folder=self._plan.folder == self._folder)
        await self._build_environment()

    async def _build_environment(self) -> None:
        if environment := await venvs.build(self._link, self._plan.spec, self._folder, self._report):
            self._snapshot = self._snapshot._replace(environment=environment)
            async with self._link.writer.transaction() as db:
                await save_snapshot(db, self._link.name, self._snapshot)

    async def finish(self, held: AsyncExitStack) -> Submitted:
        stop = self._before.stop if self._before else None
        async with held:
            # Otherwise the old job is stopped last, so that a failure on the way costs it nothing.
            if stop and self._upload and self._upload.replacing:
                await stop()
                stop = None
            if self._upload:
                await self._upload.commit()
            now = await self._remember_copies()
            receipt = await self._prepared.backend.stage(self._plan, self._report)
            if not self._snapshot.store:
                await self._build_environment()
                await self._remember_manifest(now)
            if stop:
                await stop()
            made = await self._send_within_limits(receipt)
        self._worker.follower.follow(made)
        if id_file := self._prepared.spec.id_file:
            await asyncio.to_thread(_write_id_file, id_file, [job.ref for job in made])
        return Submitted(made, self._notes())

    async def _send_within_limits(self, receipt: str | None) -> list[Job]:
        """The limits are read only once a sweep has been refused, so that others cost the scheduler nothing more."""
        prepared = self._prepared
        try:
            return await self._send(receipt)
        except Refused:
            # The daemon's own submits have read the limits already.
            if not prepared.spec.sweep or (self._before and self._before.is_owed):
                raise
            room = await splitting.room_for(self._worker, prepared.spec, is_doubted=True)
            if not room or room >= len(prepared.spec.task_ids):
                raise
        largest = self._link.profile.max_array_size
        prepared.spec = splitting.first_part(prepared.spec, largest, room)
        self._plan = await prepared.backend.plan(splitting.first_part(self._plan.spec, largest, room), self._plan.tag)
        return await self._send(await prepared.backend.stage(self._plan, self._report))

    async def _send(self, receipt: str | None) -> list[Job]:
        prepared = self._prepared
        if prepared.spec.retries or prepared.spec.sweep:
            self._worker.submitters.remember(self._plan.tag, prepared.spec)
        if prepared.wait:
            await self._link.waits.save(prepared.wait)
        try:
            return await self._worker.submissions.send(prepared.backend, self._plan, receipt, prepared.spec)
        except Refused as error:
            if not (hint := self._hint_about_defaults()):
                raise
            raise Refused(f"{str(error).rstrip('.')}. {hint}") from None

    def _hint_about_defaults(self) -> str | None:
        link, spec = self._link, self._prepared.spec
        if link.config.defaults.keys or link.config.defaults.queues:
            taken = ", ".join(defaults_for(link.backend, spec))
            return taken and f"The job took {taken} from the cluster's defaults. To leave one out, give `--unset KEY`."
        if isinstance(link.backend, TriesSubmits) and not (self._before or spec.native or spec.remote_file):
            return f"To see whether the site demands something of every job, run `qdeck doctor {link.name}`."
        return None

    async def _refuse_if_in_use(self, upload: Upload) -> None:
        if upload.replacing:
            leaving = [*self._before.jobs_to_stop, *self._before.followers] if self._before else []
            await folders.refuse_if_in_use(self._worker, self._folder, upload.replacing, leaving)

    async def _remember_copies(self) -> float | None:
        """Gives the storage's clock, where that was needed and could be read."""
        now = None
        if self._storage and (self._upload or not self._is_new_folder()):
            with suppress(QdeckError):
                now = await self._storage.now()
        if self._upload:
            await folders.remember_copies(self._link, self._folder, self._upload.copies_made(now))
        return now

    def _is_new_folder(self) -> bool:
        is_in_place = not self._plan.spec.sends_files and folders.on_this_machine(self._link, self._folder)
        return not (self._prepared.has_workdir or is_in_place)

    def _adds_to_an_array(self) -> bool:
        """Its results then come with that array's."""
        head = self._link.reader.job(self._prepared.spec.part_of or 0)
        return bool(head and head.tasks)

    async def _remember_manifest(self, now: float | None) -> None:
        if (root := self._prepared.spec.results) and not self._adds_to_an_array():
            async with self._link.writer.transaction() as db:
                await save_results(db, self._plan.tag, Results(root))
        if serves := self._prepared.spec.serves:
            async with self._link.writer.transaction() as db:
                await save_server(db, self._plan.tag, serves)
        if not self._storage:
            return
        is_own_folder, since = self._is_new_folder(), None if self._is_new_folder() else now
        if self._before and not is_own_folder:
            # What the earlier run wrote counts as this one's too.
            earlier = self._before.manifest
            is_own_folder, since = (earlier.is_own_folder, earlier.since) if earlier else (False, None)
        versions, spec = self._prepared.uploads.versions, self._plan.spec
        files = {n: each for n, each in versions.items() if not (self._upload and self._upload.is_stale_result(n))}
        manifest = Manifest(self._folder, is_own_folder, since, files, spec.inputs, spec.inputs_digest)
        async with self._link.writer.transaction() as db:
            await save_manifest(db, self._link.name, self._plan.tag, manifest, now)
            if spec.project or self._snapshot.store:
                await save_snapshot(db, self._link.name, self._snapshot)

    def _notes(self) -> tuple[str, ...]:
        notes = self._prepared.notes
        if self._upload and self._upload.newer_there:
            return (*notes, f"Not sent, as the cluster has newer versions: {listed(self._upload.newer_there, 20)}.")
        return tuple(notes)


def _write_id_file(path: str, refs: list[str]) -> None:
    try:
        Path(path).write_text("".join(f"{ref}\n" for ref in refs))
    except OSError as error:
        raise OutcomeUnknown(f"{listed(refs)} was submitted, but {path} can't be written: {error.strerror}.") from None
