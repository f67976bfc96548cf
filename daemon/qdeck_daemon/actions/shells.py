"""Opening shells, and explaining one that found no room."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from qdeck_backends.interface import Attaches, DialsNodes, OpensNodeShells, OpensShells
from qdeck_backends.interface.defaults import shell_with_defaults
from qdeck_backends.transport.base import Command, Terminal, Window
from qdeck_daemon.actions.job_setup import environment_for
from qdeck_daemon.actions.planning import new_tag
from qdeck_daemon.fleet import Worker
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_daemon.polling.doubts import with_hosts
from qdeck_store.config.schedulers import NEEDS_URL
from qdeck_store.db.parts import in_scheduler
from qdeck_store.errors import QdeckError, Refused, UsageError, suggestion
from qdeck_store.profile import Ability
from qdeck_store.records import Job, Node
from qdeck_store.spec import ShellSpec
from qdeck_store.states import State
from qdeck_store.text.units import format_size, plural

_POOLS_NAMED = 4


async def as_sent(link: ClusterLink, spec: ShellSpec) -> ShellSpec:
    """With the cluster's defaults, and a tag by which to find its job."""
    await link.require(Ability.SHELL, OpensShells)
    spec = shell_with_defaults(link.backend, spec)
    # The site's own syntax may be all that carries the time.
    honoured = {*link.profile.shell_keys, *link.config.defaults.syntax}
    if unknown := [key for key in spec.request() if key not in honoured]:
        raise UsageError(f"A shell on {link.name} can't take {', '.join(unknown)}.")
    return replace(spec, tag=new_tag(), environment=environment_for(link, spec.environment))


async def open_new(link: ClusterLink, spec: ShellSpec, window: Window) -> Terminal:
    backend: OpensShells = await link.require(Ability.SHELL, OpensShells)
    return await backend.open_shell(spec, window)


async def open_in_job(link: ClusterLink, job: Job, window: Window) -> Terminal:
    backend: Attaches = await link.require(Ability.ATTACH, Attaches)
    first, *_ = await _parts_to_enter(link, job, may_wait=False)
    return await backend.attach(await with_hosts(link, first), window)


async def job_to_reach(link: ClusterLink, job: Job, *, may_wait: bool = False) -> Job:
    """The job, or its one running task, if a tunnel may go there."""
    await link.require(Ability.STREAM, object)
    first, *others = await _parts_to_enter(link, job, may_wait=may_wait)
    if isinstance(link.backend, DialsNodes) and not (job.has_many_tasks or job.is_stand_in or first.part_uid):
        # It finds a plain job's one task by itself.
        return link.reader.job(job.uid) or job
    if others:
        raise UsageError(f"{job.ref} has several tasks; name one, like {first.ref}.")
    return first


async def _parts_to_enter(link: ClusterLink, job: Job, *, may_wait: bool) -> list[Job]:
    """The user's own running job, or the running tasks of an array."""
    if job.state is not State.RUNNING and not job.state.is_final:
        (job,) = await link.tracker.look([job])
    if job.state is not State.RUNNING and not (may_wait and job.state.is_waiting):
        raise Refused(f"{job.ref} {job.state.predicate}; this needs a running job.")
    if job.user and link.profile.user and job.user != link.profile.user:
        raise Refused(f"{job.ref} belongs to {job.user}.")
    parts = [task for task in link.reader.tasks(job.uid) if task.state is job.state] if job.tasks else [job]
    if not (parts := [part for part in parts if not part.is_owed]):
        raise Refused(f"{job.ref} has not been submitted yet.")
    return list({each.uid: each for each in (in_scheduler(link.reader, part) for part in parts)}.values())


async def open_on_node(link: ClusterLink, name: str, window: Window) -> Terminal:
    backend: OpensNodeShells = await link.require(Ability.NODE_SHELL, OpensNodeShells)
    return await backend.open_node_shell(find_node(link, name), window)


async def open_login(link: ClusterLink, window: Window) -> Terminal:
    return await link.transport.open_terminal(await on_login_host(link, ()), window)


async def on_login_host(link: ClusterLink, words: Sequence[str]) -> Command:
    """With no words it is the user's shell, and a single word is a line for that shell."""
    await check_login_host(link)
    shell = (await link.transport.account()).shell
    argv = words if len(words) > 1 else [shell, "-c", *words] if words else [shell, "-l"]
    return Command(argv, cwd="~")


async def check_login_host(link: ClusterLink) -> None:
    link.check_writable()
    if link.config.scheduler in NEEDS_URL and not link.config.host:
        raise Refused(f"{link.name} has no login host.")
    await link.survey_if_due()


def find_node(link: ClusterLink, name: str) -> Node:
    nodes = {node.name: node for node in link.reader.nodes(link.name)}
    if name not in nodes:
        raise UsageError(f"{link.name} has no node {name!r}{suggestion(name, nodes)}")
    return nodes[name]


async def how_job_ended(link: ClusterLink, job: Job) -> str | None:
    """A sentence if the job, in which a shell has just failed, is running no more."""
    with suppress(QdeckError):
        for each in await link.tracker.look([job]):
            if each.state is not State.RUNNING:
                return f"{each.ref} {each.state.predicate}."
    return None


async def explain_no_room(worker: Worker, spec: ShellSpec) -> Refused:
    link = worker.link
    await worker.poller.refresh()
    nodes = link.reader.nodes(link.name)
    pools = sorted(link.reader.pools(link.name), key=lambda pool: (pool.name != spec.queue, -(pool.slots_free or 0)))
    free = []
    for pool in pools[:_POOLS_NAMED]:
        members = [node for node in nodes if pool.name in node.pools and node.slots_free]
        most = f"at most {max((node.slots_free or 0 for node in members), default=0)} on one node"
        if spec.memory and (memory := [n.memory_total - (n.memory_used or 0) for n in members if n.memory_total]):
            most += f", with at most {format_size(max(memory))} of memory"
        if spec.gpus:
            most += f", with at most {max(((n.gpus_total or 0) - (n.gpus_used or 0) for n in members), default=0)} GPUs"
        if pool.slots_free is not None:
            free.append(f"{pool.name} has {pool.slots_free} of {pool.slots_total} slots free ({most})")
    wanted = plural(spec.slots or 1, "slot") + (f" in {spec.queue}" if spec.queue else "")
    return Refused(
        f"{link.name} has no room now for a shell with {wanted}" + (f": {'; '.join(free)}." if free else ".")
    )
