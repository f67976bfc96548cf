"""Who is using a job's folder, so that no file changes under a job that is waiting or running."""

import asyncio
import posixpath
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath
from weakref import WeakValueDictionary

from qdeck_backends.interface import HasFolders
from qdeck_backends.transfer.shell_storage import real_paths
from qdeck_daemon.actions.dependencies import predecessors
from qdeck_daemon.fleet import Worker
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_store.db.manifests import manifest_of, unanswered_folders
from qdeck_store.db.sessions import kept_in_live_jobs
from qdeck_store.db.snapshots import snapshot_of
from qdeck_store.db.writing.manifests import add_copies
from qdeck_store.errors import Refused
from qdeck_store.manifests import Copy
from qdeck_store.records import Job
from qdeck_store.sessions import Kept, Serves
from qdeck_store.text.safe import listed, printable, storable

_locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()


class FolderInUse(Refused):
    """An upload would change files under a live job."""


def lock_of(cluster: str, folder: str) -> asyncio.Lock:
    """Held from comparing a folder's files until the job that uses them is on record."""
    return _locks.setdefault((cluster, folder), asyncio.Lock())


def is_on_host(folder: str) -> bool:
    """As opposed to in HDFS or a file share."""
    return folder.startswith("/")


def on_this_machine(link: ClusterLink, folder: str) -> Path | None:
    return Path(folder) if link.transport.is_local and is_on_host(folder) else None


async def refuse_if_in_use(worker: Worker, folder: str, names: Collection[str], leaving: Sequence[Job]) -> None:
    """The jobs in `leaving` will not run once the files have changed."""
    link = worker.link
    assert isinstance(link.backend, HasFolders)
    if error := await worker.poller.refresh(capacity=False):
        raise Refused(
            f"The upload would replace {listed(list(names), 5)}, and a job may be using "
            f"them. qdeck could not list the jobs to check: {error}"
        )
    live = [job for job in _own_live_jobs(link) if not _is_leaving(link, job, {each.uid for each in leaving})]
    folders = await link.backend.folders_of(live)
    users = {job.ref: (job.tag, folders[job.id]) for job in live if job.id in folders}
    users |= {job.ref: (job.tag, job.workdir) for job in await _live_next_door(worker) if job.workdir}
    users |= {f"the submit tagged {tag}": (tag, at) for tag, at in unanswered_folders(link.reader, link.name).items()}
    sent = {user: _sent_namesakes(link, tag, theirs, names) for user, (tag, theirs) in users.items()}
    targets = {name: PurePosixPath(folder, name) for name in names}
    files = [*targets.values(), *(path for paths in sent.values() for path in paths)]
    paths = {folder, *(path for _, path in users.values()), *(str(path.parent) for path in files)}
    on_host = [path for path in paths if is_on_host(path)]
    real = {path: path for path in paths} | (await real_paths(link.transport, on_host) if users and on_host else {})
    for user, (_, theirs) in users.items():
        if used := _used(targets, folder, theirs, sent[user], real):
            remedy = "Wait for it, kill it, or use another workdir."
            raise FolderInUse(f"The upload would change {listed(used, 10)} under {user}, which has not ended. {remedy}")


async def live_folders(worker: Worker, *, but_notebooks: bool = False) -> dict[str, str]:
    """By a fresh poll: each folder that a job of the user's waits or runs in, with that job's name for a message."""
    link = worker.link
    assert isinstance(link.backend, HasFolders)
    if error := await worker.poller.refresh(capacity=False):
        raise Refused(f"Nothing was changed, because qdeck could not check whether a job is using these files: {error}")
    live = [job for job in _own_live_jobs(link) if not _is_leaving(link, job, ())]
    live += await _live_next_door(worker)
    if but_notebooks:
        kept = kept_in_live_jobs(link.reader)
        live = [job for job in live if kept.get(job.parent_uid or job.uid, Kept()).serves is not Serves.NOTEBOOK]
    found = await link.backend.folders_of([job for job in live if job.cluster == link.name])
    users = {at: f"the submit tagged {tag}" for tag, at in unanswered_folders(link.reader, link.name).items()}
    for job in live:
        snapshot = snapshot_of(link.reader, job.tag)
        places = (
            found.get(job.id) if job.cluster == link.name else job.workdir,
            job.stdout,
            job.stderr,
            *((snapshot.folder, snapshot.environment) if snapshot else ()),
        )
        earlier = (manifest_of(link.reader, each.tag) for each in predecessors(link.reader, job).values())
        users |= {manifest.folder: job.ref for manifest in earlier if manifest and manifest.is_own_folder}
        users |= dict.fromkeys(filter(None, places), job.ref)
    on_host = [path for path in users if is_on_host(path)]
    real = await real_paths(link.transport, on_host) if on_host else {}
    return users | {real[path]: users[path] for path in real}


async def refuse_if_under_a_job(worker: Worker, paths: Sequence[str], *, are_edits: bool = False) -> None:
    """For files that are to be replaced or removed. A job that runs in the home doesn't use all that is there.

    A notebook's folder is there to be edited.
    """
    if not paths:
        return
    link, users = worker.link, await live_folders(worker, but_notebooks=are_edits)
    parents = {posixpath.dirname(path) for path in paths if is_on_host(path)}
    home = (await link.transport.account()).home if parents else "/"
    real = await real_paths(link.transport, [*parents, home]) if parents else {}
    homes = map(PurePosixPath, (home, real.get(home, home)))
    broad = {each for path in homes for each in (path, *path.parents)}
    used = {PurePosixPath(storable(path)): user for path, user in users.items()}
    holding = {parent: user for path, user in used.items() for parent in (path, *path.parents)}
    for path in paths:
        parent, name = posixpath.split(path)
        target = PurePosixPath(storable(real.get(parent, parent)), storable(name))
        above = (used[each] for each in target.parents if each in used and each not in broad)
        if user := holding.get(target) or next(above, None):
            raise FolderInUse(f"{printable(path)} is in use by {user}, which has not ended. Wait for it, or kill it.")


async def holding_home(link: ClusterLink, paths: Sequence[str]) -> list[str]:
    if not paths:
        return []
    home = (await link.transport.account()).home
    real = await real_paths(link.transport, {home, *map(posixpath.dirname, paths)})
    resolved = {path: Path(real[posixpath.dirname(path)], posixpath.basename(path)) for path in paths}
    return [
        path for path in paths if Path(home).is_relative_to(path) or Path(real[home]).is_relative_to(resolved[path])
    ]


async def remember_copies(link: ClusterLink, folder: str, made: Mapping[str, Copy]) -> None:
    if made:
        async with link.writer.transaction() as db:
            await add_copies(db, link.name, folder, made)


async def _live_next_door(worker: Worker) -> list[Job]:
    """The live jobs of other clusters on this host. One that doesn't answer is judged by what is known of it."""
    found = []
    for other in worker.neighbours():
        if _own_live_jobs(other.link):
            await other.poller.refresh(capacity=False)
            found += [job for job in _own_live_jobs(other.link) if not _is_leaving(other.link, job, ())]
    # The config may name one scheduler twice.
    own = {(job.id, job.workdir) for job in _own_live_jobs(worker.link)} if found else set()
    return [job for job in found if (job.id, job.workdir) not in own]


def _own_live_jobs(link: ClusterLink) -> list[Job]:
    user = link.profile.user
    return [job for job in link.reader.jobs(link.name) if job.tag or not user or job.user in (None, user)]


def _is_leaving(link: ClusterLink, job: Job, leaving: Collection[int]) -> bool:
    parts = link.reader.tasks_or_itself(job)
    return job.uid in leaving or all(part.left_at or part.uid in leaving for part in parts)


def _sent_namesakes(link: ClusterLink, tag: str | None, folder: str, names: Collection[str]) -> list[PurePosixPath]:
    """The files that a job was sent and that could, by way of links, be the same as those in `names`."""
    manifest, base_names = manifest_of(link.reader, tag), set(map(posixpath.basename, names))
    sent = manifest.files if manifest else {}
    return [PurePosixPath(folder, name) for name in sent if posixpath.basename(name) in base_names]


def _used(
    targets: Mapping[str, PurePosixPath], folder: str, theirs: str, sent: list[PurePosixPath], real: Mapping[str, str]
) -> list[str]:
    """A job uses what it was sent, and all in its folder unless that is further up, as the home is."""

    def resolved(path: PurePosixPath) -> PurePosixPath:
        return PurePosixPath(storable(real[str(path.parent)]), path.name)

    ours, their_folder = PurePosixPath(storable(real[folder])), PurePosixPath(storable(real[theirs]))
    their_files, is_within = set(map(resolved, sent)), their_folder.is_relative_to(ours)
    return [
        name
        for name, path in targets.items()
        if resolved(path) in their_files or (is_within and (ours / name).is_relative_to(their_folder))
    ]
