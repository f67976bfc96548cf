"""Changing a waiting job's request, and taking nodes or time from a running one."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from qdeck_backends.slurm import actions, ids, values
from qdeck_backends.slurm.commands import Tools, slurm
from qdeck_backends.slurm.details import Request, read_request
from qdeck_backends.slurm.jobs import look
from qdeck_store.errors import Refused
from qdeck_store.records import Job
from qdeck_store.spec import Resize
from qdeck_store.states import State
from qdeck_store.text.safe import decode
from qdeck_store.text.units import MIB, format_duration


class Shape(NamedTuple):
    nodes: int
    tasks: int
    cpus_per_task: int

    @property
    def slots(self) -> int:
        return self.tasks * self.cpus_per_task


class Update(NamedTuple):
    # Each is the settings of one `scontrol update`.
    steps: list[list[str]]
    result: Resize
    # How many of the last steps only have Slurm add up the memory again. The job may well start before them.
    recounts: int = 0


async def resize(tools: Tools, job: Job, change: Resize) -> Resize:
    """Goes by the job as it is now, which may have started since the last poll. In an array, waiting tasks change."""
    parts = [each for each in await look(tools, [job.id]) if not each.state.is_final]
    if not parts:
        raise Refused(f"Job {job.id} has already ended.")
    if len(parts) > 1 and "+" in parts[0].id:
        raise Refused(f"Resize the parts of a heterogeneous job one at a time, such as {parts[0].id}.")
    if waiting := [each for each in parts if each.state.is_waiting]:
        update = change_waiting(waiting[0], await read_request(tools, waiting[0]), change)
    elif len(parts) > 1:
        raise Refused("No task of this array is waiting; resize running tasks one at a time.")
    else:
        busy = await _busy_hosts(tools, parts[0]) if change.nodes else []
        update = change_running(parts[0], busy, change, tools.transport.clock.now())
    job_ids = ",".join(ids.compress(each.id for each in waiting or parts))
    for number, settings in enumerate(update.steps):
        result = await actions.update(tools, job_ids, *settings)
        # The last is what 26.05 says of a job that has started.
        is_too_late = any(each in result.stderr for each in (b"no longer pending", b"already finished", b"extern step"))
        if is_too_late and number >= len(update.steps) - update.recounts:
            break
        if result.status != 0:
            done = " ".join(setting for step in update.steps[:number] for setting in step)
            partly = f" It had accepted {done}." if done else ""
            raise Refused(f"Slurm refused {' '.join(settings)}: {result.complaint}.{partly}")
    return update.result


def change_waiting(job: Job, request: Request, change: Resize) -> Update:
    steps, result, _ = _time_step(change)
    recounts = 0
    nodes, slots = job.nodes or 1, job.slots or 1
    if change.slots or change.nodes:
        shape = new_shape(job, request, change)
        steps.append(_shape_settings(job, request, shape, change))
        nodes, slots = shape.nodes, shape.slots
        result = replace(result, slots=slots, nodes=nodes if change.nodes else None)
    # Memory goes last and on its own, because only then does Slurm work out the total anew.
    by_cpu = bool(request.memory_per_cpu) and (not change.memory or request.tasks > 1)
    key, shares = ("MinMemoryCPU", slots) if by_cpu else ("MinMemoryNode", nodes)
    counted_nodes = nodes if _scales(job, change) else job.nodes or 1
    total = change.memory or (request.memory_per_cpu or 0) * slots or (request.memory_per_node or 0) * counted_nodes
    if total and (change.memory or change.slots or change.nodes):
        share = values.megabytes(total, shares)
        if share * MIB == (request.memory_per_cpu if by_cpu else request.memory_per_node):
            # Slurm skips a setting that it already has.
            steps.append([f"{key}={share + 1}"])
            recounts = 2
        steps.append([f"{key}={share}"])
        result = replace(result, memory=share * shares * MIB if change.memory else None)
    return Update(steps, result, recounts)


def new_shape(job: Job, request: Request, change: Resize) -> Shape:
    """Keep the job's kind: one process with threads, one process on each node, or ranks."""
    old_nodes, threads = job.nodes or 1, request.cpus_per_task
    nodes = change.nodes or old_nodes
    tasks = math.ceil(request.tasks / old_nodes) * nodes if _scales(job, change) else request.tasks
    if request.tasks == old_nodes and request.tasks_per_node <= 1:
        slots = change.slots or max(nodes, tasks * threads)
        if slots % nodes == 0:
            return Shape(nodes, nodes, slots // nodes)
        if request.tasks_per_node or slots < nodes:
            raise Refused(f"{slots} slots can't be shared evenly by {nodes} nodes.")
        return Shape(nodes, slots, 1)
    if change.slots and change.slots % threads:
        raise Refused(f"Each of this job's tasks has {threads} slots, so slots must be a multiple of {threads}.")
    tasks = change.slots // threads if change.slots else max(nodes, tasks)
    if per_node := request.tasks_per_node:
        nodes = change.nodes or max(1, tasks // per_node)
        tasks = tasks if change.slots else nodes * per_node
        if tasks != nodes * per_node:
            raise Refused(
                f"This job has {per_node * threads} slots on each node, and only an operator can change that."
            )
    if tasks < nodes:
        raise Refused(f"{tasks} tasks can't cover {nodes} nodes; change slots and nodes together.")
    return Shape(nodes, tasks, threads)


def _scales(job: Job, change: Resize) -> bool:
    """A job on several nodes that gets a new number of them, and nothing else, keeps what each node has."""
    return bool(change.nodes) and not change.slots and (job.nodes or 1) > 1


def _shape_settings(job: Job, request: Request, shape: Shape, change: Resize) -> list[str]:
    """All together, as Slurm derives none of them from the others."""
    settings = [f"NumTasks={shape.tasks}", f"NumCPUs={shape.slots}", f"CPUsPerTask={shape.cpus_per_task}"]
    if change.nodes or shape.nodes != job.nodes:
        settings.append(f"NumNodes={shape.nodes}-{shape.nodes}")
    is_even = request.min_cpus_per_node > request.cpus_per_task
    return [*settings, f"MinCPUsNode={shape.cpus_per_task * (shape.tasks // shape.nodes if is_even else 1)}"]


def change_running(job: Job, busy: Sequence[str], change: Resize, now: float) -> Update:
    """`busy` are the nodes that can't go, because processes of the job run there."""
    if job.state not in (State.RUNNING, State.SUSPENDED):
        raise Refused(f"Job {job.id} is {job.state}, so it can't be resized.")
    if change.slots not in (None, job.slots) or change.memory not in (None, job.memory):
        raise Refused("Slurm can't change a running job's slots or memory; it can only give up nodes or time.")
    steps, result, _ = _time_step(change)
    if result.time and result.time <= (elapsed := job.elapsed(now) or 0):
        raise Refused(f"The job has already run for {format_duration(elapsed)}, so that limit would end it.")
    hosts = values.hosts(job.hosts)
    if change.nodes and change.nodes > len(hosts):
        raise Refused("Slurm can't add nodes to a running job.")
    if change.nodes and change.nodes < len(hosts):
        needed = set(busy) or {hosts[0]}
        if len(needed) > change.nodes:
            raise Refused(f"The job has processes on {len(needed)} nodes, and Slurm would kill those that it loses.")
        kept = sorted(hosts, key=lambda host: host not in needed)[: change.nodes]
        steps.append([f"NodeList={','.join(kept)}"])
    return Update(steps, replace(result, nodes=change.nodes))


def _time_step(change: Resize) -> Update:
    """First and on its own: it is what Slurm most often refuses, and it doesn't undo the rest of a refused update."""
    if not change.time:
        return Update([], Resize())
    limit = values.minutes(change.time)
    return Update([[f"TimeLimit={limit}"]], Resize(time=limit * 60))


async def _busy_hosts(tools: Tools, job: Job) -> list[str]:
    """Not by `squeue --steps`, which fetches the steps of every job."""
    result = await tools.run(slurm("scontrol", "--oneliner", "show", "step", ids.raw_id(job)))
    if b"not found" in result.stdout + result.stderr:
        return []
    steps = re.findall(r"^StepId=(\S+) .*? NodeList=(\S+)", decode(result.output("scontrol")), re.MULTILINE)
    return [host for step, hosts in steps if not step.endswith(".extern") for host in values.hosts(hosts)]
