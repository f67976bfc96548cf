"""Planning, staging and sending a job.

A job's folder is its `workdir` on a file system that the nodes share, or else in HDFS, if there is one.
"""

import asyncio
import ipaddress
import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from msgspec import structs
from yarl import URL

from qdeck_backends.interface import Plan, Refusals
from qdeck_backends.jobscript import job_folder, safe_name
from qdeck_backends.jobscript.folders import storage_on_host
from qdeck_backends.transfer.storage import Storage
from qdeck_backends.transport.base import Command
from qdeck_backends.yarn import script
from qdeck_backends.yarn.actions import not_alone_while_waiting
from qdeck_backends.yarn.applications import UNDECIDED, application_id, tidy
from qdeck_backends.yarn.archives import starting_pieces
from qdeck_backends.yarn.hdfs import hdfs_path, in_hdfs
from qdeck_backends.yarn.jobs import applications_where, jobs_of, kept_entries
from qdeck_backends.yarn.journal import as_task
from qdeck_backends.yarn.kept import Entry
from qdeck_backends.yarn.nodes import gpus
from qdeck_backends.yarn.replies import Json, expecting
from qdeck_backends.yarn.settings import Auth
from qdeck_backends.yarn.site import YarnSite
from qdeck_backends.yarn.storage import HdfsStorage
from qdeck_backends.yarn.tags import JobTags, keep_long_task_list, search_tag
from qdeck_backends.yarn.web import Rejected
from qdeck_store.errors import NotConnected, Refused, Unreachable, UsageError
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec
from qdeck_store.states import State
from qdeck_store.text.typed_json import from_json, to_json
from qdeck_store.text.units import MIB, format_size

HDFS_PORT = 8020
_PLUMBING = ("command", "folder", "hdfs", "stops", "rescue.command", "rescue.memory")
ACCEPTANCE_PAUSES = (0.05, 0.1, 0.25, 0.5, 1, 2)
_LEFT_OUT = (
    "The earlier results of other tasks are too large or too many to unpack for each task, so this one started "
    "without them. They are still in the job's folder."
)


@dataclass(slots=True)
class _Draft:
    request: JobTags
    shape: script.ContainerShape
    body: Json
    job_script: str
    master_plan: dict[str, object]
    variables: dict[str, str]
    token: str | None = field(default=None, repr=False)


class _KeptRequest(NamedTuple):
    draft: _Draft
    secrets: dict[str, str]


async def storage(site: YarnSite, folder: str) -> Storage:
    if in_hdfs(folder):
        return _hdfs_storage(site, folder)
    return await storage_on_host(site.transport, await site.resolved_config(), folder)


async def plan(site: YarnSite, spec: JobSpec, tag: str) -> Plan:
    # The REST API gives a master no label, not even its queue's usual one.
    if label := site.usual_label(spec.queue):
        spec = replace(spec, options={"node_label": label} | spec.options)
    shape = script.shape_of(spec, site.settings)
    folder = await _folder(site, spec, tag)
    request = script.request_of(spec, tag, shape, folder, is_behind_gateway=site.is_behind_gateway)
    draft = _Draft(
        request=request,
        shape=shape,
        body=script.submission(spec, request, spec.queue and site.native_queue(spec.queue), site.settings),
        job_script=script.job_script(spec, request, site.config),
        master_plan=script.master_plan(spec, request, shape, folder),
        variables=script.node_settings(spec, tag, site.settings, folder),
    )
    script.payload(draft.job_script, draft.master_plan, draft.variables, spec.secrets)
    return Plan(spec, tag, folder, _preview(draft, folder), draft)


async def stage(site: YarnSite, plan: Plan) -> str:
    """The receipt is the application's id."""
    draft: _Draft = plan.payload
    reply = await site.manager.call("POST", "apps/new-application")
    with expecting("new application"):
        _check_fit(draft.shape, reply["maximum-resource-capability"])
        app_id = str(reply["application-id"])
    keep_long_task_list(draft.request, site.task_lists)
    if plan.folder and in_hdfs(plan.folder):
        storage = _hdfs_storage(site, plan.folder)
        await storage.make_folder()
        # Reading the indexes is the slow part of `send`, and they are remembered.
        await storage.view()
    draft.token = await _token_if_needed(site)
    return app_id


async def send(site: YarnSite, plan: Plan, receipt: str) -> list[Job]:
    draft: _Draft = plan.payload
    job = Job(
        id=receipt,
        state=State.PENDING,
        name=draft.body["application-name"],
        user=site.user,
        queue=site.pool_name(draft.body.get("queue")),
        submitted_at=site.transport.clock.now(),
        workdir=plan.folder,
    )
    job = draft.request.describe(job)
    if plan.spec.hold:
        request = _KeptRequest(replace(draft, token=None), plan.spec.secrets)
        return site.kept.add(job, draft.request.tasks, to_json(request)).jobs()
    try:
        payload = await _payload(site, plan)
    except (Unreachable, UsageError) as error:
        raise Refused(f"The job was not submitted: {error}") from None
    await _post(site, draft, receipt, payload)
    with _after_sending():
        await _check_accepted(site, receipt)
    return [as_task(job, number) for number in plan.spec.task_ids] or [job]


async def send_kept(site: YarnSite, jobs: Sequence[Job]) -> None:
    """One that is refused fails, with the reason."""
    async with site.kept.lock:
        for entry in await kept_entries(site, {application_id(job) for job in jobs}):
            try:
                if not entry.job.state.is_final:
                    await _send_entry(site, entry)
            except (Refused, UsageError) as error:
                site.kept.end(entry, State.FAILED, site.transport.clock.now(), str(error))


async def _send_entry(site: YarnSite, entry: Entry) -> None:
    """With the files that its folder has by now, and a new token."""
    draft, secrets = from_json(site.kept.request(entry.job.id), _KeptRequest)
    draft.token = await _token_if_needed(site)
    spec = JobSpec(array=entry.tasks, secrets=secrets)
    payload = await _payload(site, Plan(spec, draft.request.tag, entry.job.workdir, "", draft))
    site.kept.save(structs.replace(entry, sent_at=entry.sent_at or site.transport.clock.now()))
    try:
        await _post(site, draft, entry.job.id, payload)
    except NotConnected:
        site.kept.save(entry)
        raise
    site.kept.remove(entry.job.id)


async def cancel_kept(site: YarnSite, jobs: Sequence[Job]) -> tuple[list[Job], Refusals]:
    """Gives the jobs that the manager has, and the refusals for the others."""
    named = {job.id for job in jobs}
    async with site.kept.lock:
        kept = {entry.job.id: entry for entry in await kept_entries(site, {application_id(job) for job in jobs})}
        for app_id, entry in kept.items():
            if not entry.job.state.is_final and (app_id in named or all(each.id in named for each in entry.jobs())):
                kept[app_id] = site.kept.end(entry, State.CANCELLED, site.transport.clock.now())
    refusals = {
        job.id: not_alone_while_waiting(job)
        for job in jobs
        if job.parent_id in kept and not kept[job.parent_id].job.state.is_final
    }
    return [job for job in jobs if application_id(job) not in kept], refusals


async def _post(site: YarnSite, draft: _Draft, app_id: str, payload: str) -> None:
    credentials = {"secrets": {"entry": [{"key": "qdeck", "value": payload}]}}
    if draft.token:
        credentials["tokens"] = {"entry": [{"key": "hdfs", "value": draft.token}]}
    context = draft.body["am-container-spec"] | {"credentials": credentials}
    try:
        await site.manager.call("POST", "apps", draft.body | {"application-id": app_id, "am-container-spec": context})
    except Rejected as error:
        with _after_sending():
            if await site.manager.application(app_id):
                raise Unreachable(f"The ResourceManager has the application, but said: {error}") from None
        raise Refused(f"The ResourceManager refused the job: {error}") from None


@contextmanager
def _after_sending() -> Iterator[None]:
    """NotConnected would tell the daemon that nothing was sent, although the application may be running."""
    try:
        yield
    except NotConnected as error:
        raise Unreachable(str(error)) from None


async def find(site: YarnSite, tag: str, receipt: str | None) -> list[Job]:
    if receipt:
        kept = [job for entry in await kept_entries(site, [receipt]) for job in entry.jobs()]
        return kept or await jobs_of(site, await site.applications_by_id([receipt]))
    return await jobs_of(site, await applications_where(site, {"applicationTags": search_tag(tag)}))


async def _payload(site: YarnSite, plan: Plan) -> str:
    """Made last of all, so that a restart gets the files that the run which it stopped has just saved."""
    draft: _Draft = plan.payload
    master_plan = dict(draft.master_plan)
    if draft.request.listens:
        master_plan["key"] = site.masters.make_key(plan.tag)
    if not (plan.folder and in_hdfs(plan.folder)):
        return script.payload(draft.job_script, master_plan, draft.variables, plan.spec.secrets)
    view = await _hdfs_storage(site, plan.folder).view()
    pieces, is_whole = await asyncio.to_thread(starting_pieces, view, map(str, plan.spec.task_ids))
    archives, listed = script.archive_plan(pieces)
    variables = draft.variables | {"left_out": "" if is_whole else _LEFT_OUT}
    return script.payload(draft.job_script, master_plan | archives, variables, plan.spec.secrets, listed)


def _hdfs_storage(site: YarnSite, folder: str) -> HdfsStorage:
    return HdfsStorage(site.hdfs, hdfs_path(folder), site.indexes, site.state_dir)


async def _check_accepted(site: YarnSite, app_id: str) -> None:
    """The scheduler turns an application down, for its queue, only after the manager has taken it."""
    for pause in ACCEPTANCE_PAUSES:
        await asyncio.sleep(pause)
        for app in await site.applications_by_id([app_id]):
            if app.state == "FAILED" and not app.has_master:
                raise Refused(f"The scheduler refused the job: {tidy(app.diagnostics)}")
            if app.state not in UNDECIDED:
                return


async def _folder(site: YarnSite, spec: JobSpec, tag: str) -> str | None:
    if spec.workdir and not in_hdfs(spec.workdir):
        return job_folder(spec, tag, site.config, (await site.transport.account()).home)
    if spec.scratch and spec.scratch.checkpoint:
        raise UsageError("checkpoint: on YARN this needs a workdir on a file system that all nodes mount.")
    if not site.settings.namenodes:
        for key in ("upload", "scratch", "workdir"):
            if getattr(spec, key) or (key == "upload" and spec.sends_files):
                raise UsageError(f"{key}: this needs webhdfs in the config, or a workdir that all nodes mount.")
        return None
    if spec.workdir:
        path = hdfs_path(spec.workdir)
    else:
        root = re.sub(r"^~/*", "", (await site.resolved_config()).job_root)
        path = posixpath.join(await site.hdfs.home(), root, f"{safe_name(spec)}-{tag}")
    return site.file_system() + posixpath.normpath(path)


async def _token_if_needed(site: YarnSite) -> str | None:
    if site.settings.auth is Auth.SIMPLE or not site.settings.namenodes:
        return None
    # Behind a gateway the cluster may have Kerberos or not. Only one that has gives a token.
    if site.settings.auth is Auth.BASIC and not await site.hdfs.token(site.manager_user, None):
        return None
    return await site.hdfs.token(site.manager_user, await _token_service(site))


async def _token_service(site: YarnSite) -> str:
    """The name under which Hadoop's client looks for a token: a name service, or an address as a number."""
    url = URL(site.file_system())
    host = url.host
    if not host:
        raise UsageError('The gateway hides the name of HDFS: set hdfs = "hdfs://HOST:PORT" in the config.')
    if not url.explicit_port and host not in [namenode.host for namenode in site.settings.namenodes]:
        return f"ha-hdfs:{host}"
    try:
        ipaddress.ip_address(host)
    except ValueError:
        result = await site.transport.run(Command(["getent", "ahostsv4", host], scheduler=False))
        host = result.output("getent").decode().partition(" ")[0]
    return f"{host}:{url.explicit_port or HDFS_PORT}"


def _check_fit(shape: script.ContainerShape, largest: Json) -> None:
    """YARN would accept the job, and only then refuse its containers."""
    for key, asked, limit, show in (
        ("slots", shape.vcores, largest["vCores"], str),
        ("memory", shape.megabytes * MIB, largest["memory"] * MIB, format_size),
        ("gpus", shape.gpus, gpus(largest) or 0, str),
    ):
        if asked > limit:
            raise Refused(f"{key}: the cluster's largest container has {show(limit)}, and this needs {show(asked)}.")


def _preview(draft: _Draft, folder: str | None) -> str:
    plan = ", ".join(f"{key}={value}" for key, value in draft.master_plan.items() if key not in _PLUMBING)
    lines = ["# POST /ws/v1/cluster/apps", json.dumps(draft.body, indent=2), f"# The ApplicationMaster's plan: {plan}"]
    lines += [f"# The job's folder: {folder or 'none, only each container'}"]
    return "\n".join([*lines, "# Each task or rank runs:", draft.job_script])
