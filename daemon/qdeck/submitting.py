"""Submitting a job, previewing it, and ranking the queues for it."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from qdeck.asking import ask_each
from qdeck.freshness import to_list
from qdeck.refs import by_nickname, find_job
from qdeck.session import Session
from qdeck.task_ranges import set_apart_refs
from qdeck_daemon.rpc.client import OnProgress
from qdeck_daemon.rpc.messages import Place, Preview, Submit
from qdeck_store.answers import Fit, Placement
from qdeck_store.errors import QdeckError, Refused, UsageError, suggestion
from qdeck_store.insight.placement import in_order
from qdeck_store.jobfile.building import STAGING_FIELDS, JobFile, read_job_file, remote_file
from qdeck_store.jobfile.projects import LOCAL_PATH_KEYS
from qdeck_store.jobfile.sweeps import TASKS_FOLDER, stray_braces
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec

# In place of a cluster's name: wherever `where` ranks first.
AUTO = "auto"


class JobRequest(NamedTuple):
    """A job file, which may be an empty one, and the keys that are laid over it."""

    file: JobFile
    keys: dict[str, Any]

    @classmethod
    def read(cls, path: Path | None, keys: Mapping[str, Any]) -> "JobRequest":
        """The keys of the [scratch] table may stand among the others."""
        return cls.over(read_job_file(path) if path else JobFile({}, Path.cwd()), keys)

    @classmethod
    def over(cls, file: JobFile, keys: Mapping[str, Any]) -> "JobRequest":
        keys = dict(keys)
        if "command" in keys and "native" in file.values:
            raise UsageError("Give either a script or a command, not both.")
        if staging := {each.name: keys.pop(each.name) for each in STAGING_FIELDS if each.name in keys}:
            keys["scratch"] = {**keys.get("scratch", {}), **staging}
        if file.origin != Path.cwd():
            # Paths in keys start from here, and those in the file from its own folder.
            paths = set(LOCAL_PATH_KEYS) - ({"native"} if _cluster_of(keys) else set())
            keys |= {key: _absolute(keys[key]) for key in paths & keys.keys()}
        return cls(file, keys)

    def on(self, session: Session, cluster: str | None) -> tuple[str, JobSpec]:
        """The cluster that it goes to, and the job as it reads for that cluster."""
        own = _cluster_of(self.keys) or self.file.cluster or _cluster_of(self.file.values)
        if (cluster or own) == AUTO and AUTO not in session.clusters():
            return _best_place(session, self)
        name = session.cluster(cluster or own).name
        spec = self.file.spec_for(name, self.keys)
        if name not in self.file.overrides:
            for table in self.file.overrides.keys() - session.config.clusters.keys():
                if (hint := suggestion(table, [name.lower()])) != ".":
                    session.note(f"[clusters.{table}] is not used, as no cluster has that name{hint}")
        return name, spec


def _cluster_of(keys: Mapping[str, Any]) -> str | None:
    """The cluster in a `native` that is written as CLUSTER:PATH."""
    native = keys.get("native")
    remote = remote_file(native) if isinstance(native, str) else None
    return remote[0] if remote else None


def _absolute(paths: Any) -> Any:
    if isinstance(paths, list | tuple):
        return [_absolute(path) for path in paths]
    return os.path.abspath(os.path.expanduser(paths)) if isinstance(paths, str) else paths


class Submitted(NamedTuple):
    # One job or array, unless a native file made several.
    jobs: list[Job]
    notes: list[str]
    # A service may take an array and refuse some of its tasks.
    rejected: list[Job]

    @property
    def rejections(self) -> list[str]:
        return [f"{task.ref} was rejected: {task.reason}" for task in self.rejected]

    def raise_if_rejected(self) -> None:
        if self.rejected:
            total = f"{len(self.rejected):,} of the tasks were rejected; the others are queued as {self.jobs[0].ref}."
            raise Refused("\n".join([*self.rejections, total]))


def submit(session: Session, cluster: str, spec: JobSpec, progress: OnProgress | None = None) -> Submitted:
    result = session.client.call(Submit(cluster, _with_lasting_refs(session, spec)), progress=progress)
    jobs = [find_job(session, ref) for ref in result.refs]
    notes = [*result.notes, *stray_braces(spec), *_folder_notes(session, spec, jobs[0])]
    return Submitted(jobs, notes, session.reader.rejected_tasks(jobs[0].uid))


def _folder_notes(session: Session, spec: JobSpec, job: Job) -> list[str]:
    """Where a sweep's files go, if that is not the usual place."""
    recorded = session.reader.spec(job) if spec.sweep and spec.sweep.names else None
    if recorded is None or recorded.tasks_folder in (None, TASKS_FOLDER):
        return []
    return [f"Each task's files go to {recorded.tasks_folder}/NUMBER in the job's folder."]


def preview(session: Session, cluster: str, spec: JobSpec) -> str:
    """Exactly what `submit` would send, without secrets."""
    return session.client.call(Preview(cluster, replace(_with_lasting_refs(session, spec), secrets={})))


def _with_lasting_refs(session: Session, spec: JobSpec) -> JobSpec:
    """By the time of a restart, `last` or a name would mean another job."""

    def lasting(ref: str) -> str:
        job = None if session.reader.find(ref) else by_nickname(session, ref)
        return job.ref if job else ref

    set_apart_refs(session, (*spec.after, spec.workdir or ""))
    cluster, colon, _ = (workdir := spec.workdir or "").partition(":")
    if colon and cluster in session.clusters():
        spec = replace(spec, workdir=lasting(workdir))
    return replace(spec, after=tuple(map(lasting, dict.fromkeys(spec.after))))


def where(session: Session, request: JobRequest, cluster: str | None = None) -> list[Placement]:
    """Every queue, the best first. The job needs no command."""
    if not {"command", "script", "native"} & {*request.file.values, *request.keys} and not request.file.path:
        request = request._replace(keys=request.keys | {"command": ["true"]})
    if cluster == AUTO and AUTO not in session.clusters():
        cluster = None
    cluster = cluster or _cluster_of(request.keys) or _cluster_of(request.file.values)
    specs = {name: request.file.spec_for(name, request.keys) for name in to_list(session, cluster, "nodes")}
    return rank_queues(session, specs)


def rank_queues(session: Session, specs: Mapping[str, JobSpec], *, is_draft: bool = False) -> list[Placement]:
    """`specs` has the job as it reads for each cluster. For a draft, no scheduler is asked for a start time."""
    sent = {name: replace(_with_lasting_refs(session, spec), secrets={}) for name, spec in specs.items()}
    found: list[Placement] = []
    for name, reply in ask_each(session, {name: Place(name, spec, is_draft) for name, spec in sent.items()}).items():
        if isinstance(reply, QdeckError):
            reply = [
                Placement(name, each.name, Fit.UNKNOWN, str(reply), None, None) for each in session.reader.pools(name)
            ]
        found += reply
    return in_order(found, session.clusters())


def _best_place(session: Session, request: JobRequest) -> tuple[str, JobSpec]:
    ranking = where(session, request)
    if not ranking or ranking[0].fit is Fit.NEVER or ranking[0].needs_queue:
        reasons = [f"{each.cluster}:{each.pool}: {each.why}" for each in ranking[:10]]
        raise Refused("\n".join(["No queue can run the job as it is.", *reasons]))
    best = ranking[0]
    session.note(f"Chose {best.cluster}:{best.pool} ({best.fit}). {best.why}")
    queue = {"queue": best.pool} if "queue" in session.cluster(best.cluster).profile.submit_keys else {}
    return request._replace(keys=request.keys | queue).on(session, best.cluster)
