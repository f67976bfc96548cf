"""Requests about the daemon and its clusters."""

import asyncio
import os
from collections.abc import Awaitable, Callable

from qdeck_backends.interface import KeepsCredentials
from qdeck_backends.registry import backend_class
from qdeck_backends.transport.factory import make_transport
from qdeck_daemon.actions.default_job import check_default_job
from qdeck_daemon.actions.doctor import examine
from qdeck_daemon.detection import detect_schedulers
from qdeck_daemon.fleet import Fleet, Worker
from qdeck_daemon.polling.lookup import look_for
from qdeck_daemon.rpc import messages, wire
from qdeck_daemon.rpc.messages import ClusterErrors, DaemonStatus
from qdeck_daemon.rpc.server.caller import Caller
from qdeck_daemon.rpc.server.services import Handlers, Services
from qdeck_store.answers import Check
from qdeck_store.config import editing as config_editing
from qdeck_store.config import secrets
from qdeck_store.config.loading import parse_cluster
from qdeck_store.config.schedulers import FALLBACK, scheduler_name
from qdeck_store.errors import NeedsLogin, QdeckError, Refused, UsageError
from qdeck_store.forms import Field
from qdeck_store.profile import Ability
from qdeck_store.states import State
from qdeck_store.text.safe import storable

# Flicking between tabs must not become a probe each time.
_SCRATCH_REUSE = 60

handles = Handlers()


@handles(messages.Status)
@handles(messages.Start)
async def status(services: Services, caller: Caller, request: messages.Status | messages.Start) -> DaemonStatus:
    fleet, build = services.fleet, services.installation.build
    return DaemonStatus(
        pid=os.getpid(),
        version=build.version,
        protocol=wire.PROTOCOL,
        started_at=services.started_at,
        clusters=list(fleet.workers),
        build=build,
        shells=services.open_shells,
        connected_jobs=services.sessions.count_jobs(),
        actions=services.actions_under_way(),
        logins=[
            name
            for name, worker in fleet.workers.items()
            if worker.link.transport.needed_answers or name in services.typed_keys
        ],
        first_daemon_host=fleet.first_daemon_host,
        config_error=fleet.config_error,
    )


@handles(messages.Stop)
async def stop(services: Services, caller: Caller, request: messages.Stop) -> None:
    services.stopping.set()


@handles(messages.Watch)
async def watch(services: Services, caller: Caller, request: messages.Watch) -> None:
    with services.fleet.hub.watching(request.clusters) as watcher:
        for worker in services.fleet.workers.values():
            worker.link.schedule_changed.set()
        while True:
            for cluster, what in (await watcher.take()).items():
                await caller.send(wire.Update(notice=wire.Notice(tuple(sorted(what)), cluster)))


@handles(messages.Refresh)
async def refresh(services: Services, caller: Caller, request: messages.Refresh) -> ClusterErrors:
    async def one(worker: Worker) -> str | None:
        if request.only == "unpolled":
            return await worker.poller.first_try()
        if request.only == "scratch":
            return await worker.scratch.measure(unless_within=_SCRATCH_REUSE)
        error = await worker.poller.refresh(capacity=request.only != "jobs", search=request.only is None)
        return error if error or request.only else await worker.scratch.measure()

    return await _ask_each(services, request.cluster, one)


@handles(messages.Freshen)
async def freshen(services: Services, caller: Caller, request: messages.Freshen) -> None:
    pollers = [services.fleet.worker(name).poller for name in request.clusters]
    await asyncio.gather(*(poller.freshen(capacity=request.capacity) for poller in pollers))


@handles(messages.FindJob)
async def find_job(services: Services, caller: Caller, request: messages.FindJob) -> ClusterErrors:
    async def one(worker: Worker) -> str | None:
        return await look_for(
            storable(request.job_id), worker.link, worker.poller, on_any_cluster=request.cluster is None
        )

    return await _ask_each(services, request.cluster, one)


async def _ask_each(
    services: Services, cluster: str | None, ask: Callable[[Worker], Awaitable[str | None]]
) -> ClusterErrors:
    workers = {cluster: services.fleet.worker(cluster)} if cluster else dict(services.fleet.workers)
    return dict(zip(workers, await asyncio.gather(*map(ask, workers.values())), strict=True))


@handles(messages.Login)
async def login(services: Services, caller: Caller, request: messages.Login) -> str:
    worker = services.fleet.worker(request.cluster)
    link = worker.link
    os.environ.update(request.environ)
    await link.transport.login(caller.ask)
    message = f"Logged in to {request.cluster}."
    if link.profile.can(Ability.CREDENTIALS) and isinstance(link.backend, KeepsCredentials):
        message = await link.backend.login(caller.ask)
        if not await secrets.has_keyring():
            services.typed_keys.add(request.cluster)
    if error := await worker.poller.refresh():
        raise NeedsLogin(error) if link.login_needed else QdeckError(f"{message} But polling it fails: {error}")
    return message


@handles(messages.Logout)
async def logout(services: Services, caller: Caller, request: messages.Logout) -> str:
    worker = services.fleet.worker(request.cluster)
    link = worker.link
    if link.profile.can(Ability.CREDENTIALS) and isinstance(link.backend, KeepsCredentials):
        message = await link.backend.logout()
        services.typed_keys.discard(request.cluster)
        await worker.poller.refresh(capacity=False)
        return message
    if link.transport.is_local:
        raise Refused(f"{request.cluster} needs no login.")
    await services.fleet.reconnect(request.cluster)
    return f"Closed the connection to {request.cluster}; qdeck connects again only if that needs no answer from you."


@handles(messages.Detect)
async def detect(services: Services, caller: Caller, request: messages.Detect) -> list[str]:
    os.environ.update(request.environ)
    config = parse_cluster("new", {**request.table, "scheduler": FALLBACK}, services.fleet.reader.paths.config.parent)
    transport = make_transport(config)
    try:
        await transport.login(caller.ask)
        await transport.account()
        return await detect_schedulers(transport, min(config.timeout, 20))
    finally:
        await transport.close()


@handles(messages.ConfigFields)
async def config_fields(services: Services, caller: Caller, request: messages.ConfigFields) -> list[Field]:
    return list(backend_class(scheduler_name(request.scheduler)).config_fields)


@handles(messages.AddCluster)
async def add_cluster(services: Services, caller: Caller, request: messages.AddCluster) -> None:
    fleet = services.fleet
    path = fleet.reader.paths.config
    await fleet.link(parse_cluster(request.name, request.table, path.parent)).close()
    # A config's first cluster replaces those found on this machine, so the ones in use go into it.
    named = {fleet.config.default_cluster, *(each for rule in fleet.config.alerts for each in rule.clusters)}
    in_use = {
        each: {"scheduler": each}
        for each in (() if fleet.config.lists_clusters else fleet.workers)
        if each in named or any(True for _ in fleet.reader.jobs(each, list(State)))
    }
    config_editing.add_clusters(path, in_use | {request.name: request.table})
    await fleet.follow_config()


@handles(messages.RemoveCluster)
async def remove_cluster(services: Services, caller: Caller, request: messages.RemoveCluster) -> None:
    fleet = services.fleet
    _list_clusters_in_config(fleet, request.name)
    config_editing.remove_cluster(fleet.reader.paths.config, request.name)
    await fleet.follow_config()


@handles(messages.RenameCluster)
async def rename_cluster(services: Services, caller: Caller, request: messages.RenameCluster) -> str:
    fleet, old, new = services.fleet, request.old, request.new
    fleet.worker(old)
    parse_cluster(new, {"scheduler": FALLBACK}, fleet.reader.paths.config.parent)
    if fleet.config_error:
        raise UsageError(fleet.config_error)
    if services.actions_under_way():
        raise Refused("A submit, an action or a transfer is under way; rename the cluster once it has finished.")
    _list_clusters_in_config(fleet, old)
    displaced = await fleet.rename(old, new)
    if old in services.typed_keys:
        services.typed_keys.remove(old)
        services.typed_keys.add(new)
    note = f" The history of the removed cluster {new} is kept under the name {displaced}." if displaced else ""
    return f"Renamed {old} to {new}.{note}"


@handles(messages.SetDefaults)
async def set_defaults(services: Services, caller: Caller, request: messages.SetDefaults) -> None:
    fleet = services.fleet
    profile = fleet.worker(request.cluster).link.profile
    for key, value in request.values.items():
        if value and key not in {*profile.submit_keys, "gpu_type"}:
            raise UsageError(f"{key}: {request.cluster} has no such setting.")
    _list_clusters_in_config(fleet, request.cluster)
    config_editing.set_defaults(fleet.reader.paths.config, request.cluster, request.values)
    await fleet.follow_config()


@handles(messages.CheckDefaultJob)
async def default_job(services: Services, caller: Caller, request: messages.CheckDefaultJob) -> list[Check]:
    worker = services.fleet.worker(request.cluster)
    if worker.link.config.read_only or await worker.poller.first_try():
        return []
    return await check_default_job(worker.link)


def _list_clusters_in_config(fleet: Fleet, to_change: str) -> None:
    """Those that were found on this machine are in no config, so there is nothing to edit yet."""
    if not fleet.config.lists_clusters:
        fleet.worker(to_change)
        config_editing.add_clusters(fleet.reader.paths.config, {each: {"scheduler": each} for each in fleet.workers})


@handles(messages.CheckStore)
async def check_store(services: Services, caller: Caller, request: messages.CheckStore) -> Check:
    fleet = services.fleet
    if damage := await fleet.writer.find_damage():
        return Check("store", False, damage, "What could be read has been moved into a new one.")
    earlier = fleet.reader.meta("set_aside")
    return Check("store", True, str(fleet.reader.paths.store), earlier and f"A damaged one is kept as {earlier}.")


@handles(messages.Doctor)
async def doctor(services: Services, caller: Caller, request: messages.Doctor) -> list[Check]:
    return await examine(services.fleet.worker(request.cluster), run_jobs=request.run_jobs, report=caller.report)
