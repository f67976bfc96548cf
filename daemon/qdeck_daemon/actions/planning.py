"""Checking a job against a cluster, and working out all that its submit will send. Nothing here changes anything."""

import asyncio
import os
import posixpath
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from qdeck_backends.interface import HasFolders, Plan, Submits
from qdeck_backends.jobscript import FolderBackend
from qdeck_backends.transfer.selection import Selection, select
from qdeck_backends.transfer.storage import Storage
from qdeck_daemon.actions import following, git_state, job_setup
from qdeck_daemon.actions.folders import is_on_host, on_this_machine
from qdeck_daemon.actions.snapshots import hashes_file
from qdeck_daemon.actions.uploads import Uploads, drop_unfit_names, inputs_digest, listing, read_uploads
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_daemon.sessions import servers
from qdeck_store.config.schedulers import NEEDS_URL
from qdeck_store.db.manifests import copies_in
from qdeck_store.db.waits import Wait
from qdeck_store.errors import UsageError
from qdeck_store.forms import parse_values
from qdeck_store.profile import Ability
from qdeck_store.spec import JobSpec
from qdeck_store.text.safe import printable


@dataclass(slots=True)
class Prepared:
    backend: Submits
    plan: Plan
    # To be recorded, for a restart.
    spec: JobSpec
    uploads: Uploads = field(default_factory=Uploads)
    notes: list[str] = field(default_factory=list)

    # Where a native script starts in a subfolder of its project, and so has that for the plan's: the project's.
    project_folder: str | None = None
    # Where the job is submitted held, for the daemon to release.
    wait: Wait | None = None

    @property
    def folder(self) -> str | None:
        """The one that the files go to."""
        return self.project_folder or self.plan.folder

    @property
    def has_workdir(self) -> bool:
        """Whether the folder was given, and not chosen by qdeck."""
        return bool(self.spec.workdir if self.project_folder else self.plan.spec.workdir)

    async def storage(self) -> Storage | None:
        folder = self.folder
        return await self.backend.storage(folder) if folder and isinstance(self.backend, HasFolders) else None


def new_tag() -> str:
    return f"qdeck-{secrets.token_hex(6)}"


async def preview(link: ClusterLink, spec: JobSpec) -> str:
    prepared, selection = await _plan_with_selection(link, spec, new_tag())
    if selection and _has_checkpoints(spec):
        await _read_files(link, prepared, selection, ())
    files, total = await asyncio.to_thread(listing, selection) if selection else ([], [])
    summary = [*total, *(selection.notes() if selection else ()), *prepared.notes]
    # A form shows the start of a long script, and a terminal its end, so the summary stands at both.
    parts = (_comments(summary), prepared.plan.preview, _comments([*files, *summary] if files else []))
    return "\n".join(filter(None, parts))


def _comments(lines: Sequence[str]) -> str:
    return "".join(f"# {line}\n" for line in lines)


async def prepare(link: ClusterLink, spec: JobSpec, tag: str, restless: Collection[Path] = ()) -> Prepared:
    """The job with its files as they are now."""
    prepared, selection = await _plan_with_selection(link, spec, tag)
    if selection:
        await _read_files(link, prepared, selection, restless)
        prepared.notes += selection.notes()
    return prepared


async def plan(link: ClusterLink, spec: JobSpec, tag: str) -> Prepared:
    """The job without its files."""
    backend: Submits = await link.require(Ability.SUBMIT, Submits)
    profile = link.profile
    recorded = await following.with_earlier_jobs(link, spec)
    spec = await job_setup.as_sent(link, await following.in_named_folder(link, recorded))
    _check_id_file(spec)
    if unknown := spec.keys_beyond(profile.submit_keys):
        raise UsageError(
            f"{link.name} ({profile.title}) can't honour {', '.join(unknown)}. Leave that out for this cluster."
        )
    try:
        options = parse_values(profile.submit_options, spec.options)
    except UsageError as error:
        raise UsageError(f"options for {link.name}: {error}") from None
    start = following.start_of(link, replace(spec, options=options), tag)
    if spec.serves:
        await link.require(Ability.STREAM, object)
    checked = servers.as_sent(start.spec, tag)
    planned = await backend.plan(checked, tag)
    project_folder = None
    if _starts_elsewhere(spec, planned):
        project_folder = planned.folder
        inner = posixpath.join(project_folder or "", spec.subfolder)
        planned = await backend.plan(replace(checked, workdir=inner), tag)
    recorded = replace(recorded, inputs=(), inputs_digest="")
    notes = [*planned.notes, *start.notes]
    return Prepared(backend, planned, recorded, notes=notes, project_folder=project_folder, wait=start.wait)


def _starts_elsewhere(spec: JobSpec, planned: Plan) -> bool:
    """qdeck's own script enters the subfolder by itself. For a native one, the scheduler has to."""
    if spec.sweep and spec.sweep.names:
        return False
    is_in_subfolder = bool(spec.subfolder) and spec.native is not None and planned.spec.workdir == spec.workdir
    return is_in_subfolder and is_on_host(planned.folder or "")


async def files_of(link: ClusterLink, spec: JobSpec) -> Uploads:
    """What a job would be sent now."""
    return await read_uploads(await _select(link, spec), None, (), _hashes_file(link, spec))


async def _select(link: ClusterLink, spec: JobSpec) -> Selection:
    """A file that describes the job's environment goes even if git ignores it, and qdeck's own files never do."""
    if not spec.project:
        return await asyncio.to_thread(select, spec)
    own = [link.reader.paths.state, link.reader.paths.config]
    if link.transport.is_local and isinstance(link.backend, FolderBackend):
        own.append(Path(await link.backend.job_root()))
    spec = replace(spec, exclude=(*spec.exclude, *job_setup.patterns_for(own, Path(spec.project))))
    needed = [*(spec.venv_recipe.files if spec.venv_recipe else ()), *filter(None, [spec.container])]
    tracked = await git_state.tracked_though_ignored(Path(spec.origin))
    return await asyncio.to_thread(select, spec, [*tracked, *needed])


def _hashes_file(link: ClusterLink, spec: JobSpec) -> Path | None:
    return hashes_file(link.reader.paths, spec.origin) if spec.project or spec.data else None


async def _plan_with_selection(link: ClusterLink, spec: JobSpec, tag: str) -> tuple[Prepared, Selection | None]:
    await link.require(Ability.SUBMIT, Submits)
    given, spec = spec, await job_setup.as_recorded(link, spec)
    if spec.project and not ("upload" in link.profile.submit_keys and isinstance(link.backend, HasFolders)):
        raise UsageError(
            f"qdeck can't upload files to {link.name} ({link.profile.title}), so it can't run a project there."
        )
    git = asyncio.ensure_future(git_state.read_state(Path(spec.project))) if spec.project else None
    try:
        selection = await _select(link, spec) if spec.sends_files else None
        spec = replace(spec, git=await git) if git else spec
    finally:
        if git:
            git.cancel()
    try:
        prepared = await plan(link, replace(spec, inputs=tuple(selection.inputs) if selection else ()), tag)
    except UsageError as error:
        # A service that is reached by its address may have been given no place for files.
        if given.sends_folder or not spec.sends_folder or link.config.scheduler not in NEEDS_URL:
            raise
        prepared, _ = await _plan_with_selection(link, replace(given, unset=(*given.unset, "upload")), tag)
        prepared.notes.append(f"The script goes without its folder ({str(error).rstrip('.')}).")
        return prepared, None
    if not spec.sends_folder and os.path.abspath(given.origin) != os.path.abspath(spec.origin):
        prepared.notes.append(f"It runs in {printable(spec.origin)}, where the files that the script names are.")
    # A native file may name more files to take along.
    if prepared.plan.spec.upload != spec.upload:
        selection = await asyncio.to_thread(select, prepared.plan.spec)
    if not (selection and (storage := await prepared.storage())):
        return prepared, None
    drop_unfit_names(selection, storage)
    return prepared, selection


async def _read_files(link: ClusterLink, prepared: Prepared, selection: Selection, restless: Collection[Path]) -> None:
    folder = prepared.folder
    assert folder
    notes = _hashes_file(link, prepared.spec)
    prepared.uploads = await read_uploads(selection, on_this_machine(link, folder), restless, notes)
    spec = replace(prepared.plan.spec, inputs=tuple(selection.inputs))
    if _has_checkpoints(spec):
        digest = inputs_digest(prepared.uploads.files, copies_in(link.reader, link.name, folder))
        spec = replace(spec, inputs_digest=digest)
    if spec != prepared.plan.spec and prepared.spec.upload == spec.upload:
        prepared.plan = await prepared.backend.plan(spec, prepared.plan.tag)


def _has_checkpoints(spec: JobSpec) -> bool:
    return bool(spec.scratch and spec.scratch.checkpoint)


def _check_id_file(spec: JobSpec) -> None:
    if spec.id_file and (Path(spec.id_file).is_dir() or not os.access(Path(spec.id_file).parent, os.W_OK)):
        raise UsageError(
            f"id_file: can't write {spec.id_file}. Name a file in a folder that exists and that you can write to."
        )
