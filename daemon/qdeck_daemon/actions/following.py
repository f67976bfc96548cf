"""What a job needs to follow others: who is to start it, and where their files are."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from qdeck_backends.interface import HasFolders
from qdeck_backends.interface.defaults import directed_by
from qdeck_daemon.actions import dependencies
from qdeck_daemon.actions.folders import is_on_host
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_store.db.manifests import find_old_job, manifest_of
from qdeck_store.db.waits import Wait
from qdeck_store.errors import Refused, UsageError
from qdeck_store.insight import pipelines
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec, literal_path
from qdeck_store.text.safe import listed, printable

AFTER_FOLDER = "QDECK_AFTER_FOLDER"
_MOST_FOLDERS = 100
_FOLDER_VARIABLE = re.compile(rf"{AFTER_FOLDER}(?:_\d+)?")
# Unlike CLUSTER:/PATH and hdfs://HOST/PATH.
_REF = re.compile(r"([^/:]+):([^/~].*)")


class Start(NamedTuple):
    """How a job is kept from starting too early."""

    # What the backend gets.
    spec: JobSpec
    wait: Wait | None = None
    notes: tuple[str, ...] = ()


def start_of(link: ClusterLink, spec: JobSpec, tag: str) -> Start:
    """The scheduler waits for the earlier jobs where it can, and otherwise the daemon does."""
    reader = link.reader
    awaited = dependencies.unfinished(reader, link.name, dependencies.named_in(reader, link.name, spec.after))
    if not awaited:
        return Start(replace(spec, after=()))
    if "after" not in link.backend.profile.submit_keys:
        because = f"{link.profile.title} can't make one job wait for another"
    elif odd := next((job for job in awaited if dependencies.outgrows_its_id(reader, job)), None):
        because = f"{odd.ref} may go on under other ids"
    else:
        return Start(replace(spec, after=tuple(job.id for job in awaited)))
    for job in awaited:
        if (row := reader.job(job.uid)) is None or row.id != job.id:
            raise Refused(f"after: {job.ref} is now the task's latest run; name that one.")
    if not link.can_hold_submits:
        raise Refused(f"after: {because}, and {link.profile.title} can't hold this job until then.")
    is_held = spec.hold or directed_by(link.backend, spec).get("hold", "false").strip().lower() not in ("false", "no")
    note = (
        f"This needs the daemon, because {because}. The job starts only once the daemon has seen"
        f" {listed([job.ref for job in awaited], 5)} succeed, and not while this machine sleeps."
    )
    return Start(replace(spec, after=(), hold=True), Wait(tag, {job.id: job.uid for job in awaited}, is_held), (note,))


async def with_earlier_jobs(link: ClusterLink, spec: JobSpec) -> JobSpec:
    """The spec to record: with the earlier jobs under their own ids, and with their folders among its variables."""
    if not spec.after:
        return spec
    reader, named = link.reader, dependencies.named_in(link.reader, link.name, spec.after)
    env = {name: value for name, value in spec.env.items() if not _FOLDER_VARIABLE.fullmatch(name)}
    wanted = set(_FOLDER_VARIABLE.findall(spec.script_text + " ".join(spec.args)))
    # A native file gets no variable that it didn't ask for, since that changes how some schedulers start it.
    if "env" in link.profile.submit_keys and (wanted or spec.native is None):
        runs = [pipelines.latest_run(reader, job) for job in named[:_MOST_FOLDERS]]
        folders = [await _folder_of(link, job) if job.cluster == link.name else None for job in runs]
        names = [AFTER_FOLDER, *(f"{AFTER_FOLDER}_{number}" for number in range(1, len(runs) + 1))]
        for name, job, folder in zip(names, [runs[0], *runs], [folders[0], *folders], strict=True):
            if folder and is_on_host(folder):
                env[name] = folder
            elif name in wanted:
                remedy = f"; `--workdir {job.ref}` runs this job in it" if folder else ""
                raise UsageError(
                    f"{name} can't be set, because other jobs have no path to the folder of {job.ref}{remedy}."
                )
    return replace(spec, after=tuple(job.id if job.cluster == link.name else job.ref for job in named), env=env)


async def in_named_folder(link: ClusterLink, spec: JobSpec) -> JobSpec:
    """A `workdir` that is a REF becomes the folder of that job's latest run."""
    reader, match = link.reader, _REF.fullmatch(spec.workdir or "")
    if not (match and reader.knows_cluster(match[1])):
        return spec
    ref = printable(match[0])
    if match[1] != link.name:
        raise UsageError(f"workdir: {ref} is on another cluster.")
    # By the time of a restart the id may be another job's, and the history may have forgotten the one that was meant.
    if again := reader.job(spec.restart_of or spec.part_of or 0):
        owner = pipelines.named_by(reader, again, match[2])
        owner = owner if owner and not spec.part_of else again
    elif (owner := reader.find(match[0]) or find_old_job(reader, match[0])) is None:
        raise UsageError(f"workdir: no job {ref} is known. For a folder of that name, write ./{ref}.")
    if owner is not again:
        owner = pipelines.latest_run(reader, owner)
        _refuse_if_both_could_run(link, owner, spec.after)
    if (folder := await _folder_of(link, owner)) is None:
        raise UsageError(f"workdir: {owner.ref} has no folder, or `qdeck clean` has removed it.")
    return replace(spec, workdir=literal_path(folder))


def _refuse_if_both_could_run(link: ClusterLink, owner: Job, after: Sequence[str]) -> None:
    if owner.state.is_final:
        return
    named = dependencies.named_in(link.reader, link.name, after)
    earlier = dependencies.upstream(link.reader, dependencies.unfinished(link.reader, link.name, named))
    if earlier.isdisjoint({owner.uid, owner.parent_uid}):
        raise Refused(f"workdir: {owner.ref} has not ended, so its files must not change; add `--after {owner.ref}`.")


async def _folder_of(link: ClusterLink, job: Job) -> str | None:
    if manifest := manifest_of(link.reader, job.tag):
        return None if manifest.is_removed else manifest.folder
    if job.workdir or job.state.is_final or not isinstance(link.backend, HasFolders):
        return job.workdir
    return (await link.backend.folders_of([job])).get(job.id)
