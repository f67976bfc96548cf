"""From a job's spec to the requests that make it."""

import hashlib
import json
import math
import posixpath
import re
from dataclasses import dataclass, field, replace

from qdeck_backends.azure_batch import dependencies, script, sizes, windows, wire
from qdeck_backends.azure_batch.autoscale import Demand
from qdeck_backends.azure_batch.jobs import MAIN_TASK, Notes
from qdeck_backends.azure_batch.logs import SAVED_LOGS
from qdeck_backends.azure_batch.new_pool import MPI_USER
from qdeck_backends.azure_batch.nodes import PoolView
from qdeck_backends.azure_batch.outputs import output_files
from qdeck_backends.azure_batch.script import TaskShape
from qdeck_backends.azure_batch.share import BAD_NAME, one_spelling
from qdeck_backends.azure_batch.wire import Json
from qdeck_backends.interface import Plan
from qdeck_backends.jobscript import needs_warning, refuse_foreign_file, safe_name
from qdeck_backends.jobscript.rows import rows_of_tasks
from qdeck_store.config.loading import ClusterConfig
from qdeck_store.errors import UsageError
from qdeck_store.forms import Field, Kind
from qdeck_store.spec import ENVIRONMENT_KEYS, JobSpec, Parallel
from qdeck_store.text.safe import storable
from qdeck_store.text.units import format_size, plural

SUBMIT_KEYS = (
    "command",
    "script",
    "native",
    "queue",
    "slots",
    "nodes",
    "per_node",
    "memory",
    "time",
    "gpus",
    "gpu_type",
    "args",
    "after",
    "array",
    "throttle",
    "smp",
    "mpi",
    "shards",
    "ports",
    "upload",
    "workdir",
    "hold",
    "env",
    "pass_env",
    "scratch",
    "checkpoint",
    *ENVIRONMENT_KEYS,
)
SUBMIT_OPTIONS = (
    Field("priority", Kind.INTEGER, help="From -1000 to 1000; jobs with a higher one get free slots first."),
    Field("retries", Kind.COUNT, help="How often Batch runs a task again after it fails."),
    Field("container", help="On a pool that runs containers, the image; by default the pool's own."),
    Field("container_options", help="More options for `docker create`, such as --shm-size=8g."),
    Field("mpiexec", help="On Linux, the launcher and its options, in place of mpiexec -n N -host LIST."),
)
_LINUX_KEYS = {"script", "native", "scratch", "shards", "mpiexec", "container", "container_options", *ENVIRONMENT_KEYS}


@dataclass(frozen=True, slots=True)
class Requests:
    job: Json = field(repr=False)
    # What all the tasks share.
    task: Json
    notes: Notes
    # The container for the tasks' `outputFiles`. Its signature is added only as the job is sent.
    container_url: str | None = field(repr=False)
    # Set where the pool is automatic, and the job can start at once.
    demand: Demand | None = None
    # Of a sweep: each task's rows, by its name.
    rows: dict[str, str] = field(default_factory=dict, repr=False)

    def task_named(self, name: str) -> Json:
        task = {"id": name, **self.task, **dependencies.of_task(self.notes, name)}
        if self.notes.on_windows:
            own = {"QDECK_JOB_ID": self.job["id"]}
            if self.notes.array:
                own = {"QDECK_JOB_ID": f"{self.job['id']}/{name}", "QDECK_TASK_ID": name}
            task["environmentSettings"] = wire.pairs(own)
        if name in self.rows:
            task["environmentSettings"] = wire.pairs({script.ROWS_VARIABLE: self.rows[name]})
        if self.container_url:
            task["outputFiles"] = output_files(self.container_url, name)
        return task


def make_plan(
    spec: JobSpec, tag: str, pool: PoolView, config: ClusterConfig, user: str | None, container_url: str | None
) -> Plan:
    if spec.container:
        image = spec.container.removeprefix("docker://")
        spec = replace(spec, container=None, options={"container": image} | spec.options)
    name = f"{safe_name(spec).replace('.', '_')[:48]}-{hashlib.sha256(tag.encode()).hexdigest()[:6]}"
    shape, folder = _shape(spec, pool), _folder(spec, pool, config, name)
    tasks = len(spec.task_ids) or 1
    notes = Notes(
        tag=tag,
        user=user,
        array=spec.array,
        slots=shape.slots,
        memory=spec.memory,
        gpus=shape.gpus,
        node_gpus=shape.node_gpus,
        throttle=spec.throttle if (spec.throttle or tasks) < tasks else None,
        after=" ".join(spec.after),
        container=_container(spec, shape, pool),
        folder=folder,
        mount=folder and pool.share_mount,
        staged=needs_warning(spec),
        on_windows=pool.is_windows,
        saves_outputs=bool(container_url),
    )
    if pool.is_windows:
        text, line = "", _windows_line(spec, shape, pool, folder, name)
        variables = {"QDECK_SLOTS": str(shape.slots), **spec.env}
    else:
        mounted = folder and f"{pool.share_mount}/{folder}"
        text = script.job_script(_as_script(spec), shape, config, tag, mounted)
        line = _linux_line()
        variables = {script.VARIABLE: script.pack(text, "command" if spec.command else "script")}
    job = {
        "id": name,
        "displayName": storable(spec.name or spec.default_name)[:1024],
        "poolInfo": {"poolId": pool.id},
        "priority": _priority(spec),
        # It can't be turned on later, when another job is to follow this one.
        "usesTaskDependencies": True,
        "commonEnvironmentSettings": wire.pairs(variables | spec.secrets),
        "metadata": notes.entry(),
    }
    if notes.staged:
        job |= _rescue()
    task = script.in_container(
        _task(spec, shape, pool, line), notes.container, spec.options.get("container_options", "")
    )
    demand = Demand(notes.throttle or tasks, shape.required_slots, shape.instances or 1)
    is_ready = pool.policy and not (spec.hold or spec.after)
    rows = {str(number): line for number, line in rows_of_tasks(spec).items()}
    requests = Requests(job, task, notes, container_url, demand if is_ready else None, rows)
    return Plan(spec, tag, folder, _preview(requests, spec, variables, text), requests)


def _linux_line(*arguments: str) -> str:
    run = " ".join(["exec /bin/sh ../qdeck.sh", *arguments])
    return script.command_line([script.unpack(script.VARIABLE, "../qdeck.sh"), run])


def _rescue() -> Json:
    """Batch runs a release task only where a preparation task has run. Scratch is private to the task's user."""
    return {
        "jobPreparationTask": {"commandLine": "/bin/true"},
        "jobReleaseTask": {"commandLine": _linux_line(script.RESCUE), "userIdentity": script.ADMINISTRATOR},
    }


def _priority(spec: JobSpec) -> int:
    if abs(priority := int(spec.options.get("priority", 0))) > 1000:
        raise UsageError("priority: Azure Batch takes from -1000 to 1000.")
    return priority


def _shape(spec: JobSpec, pool: PoolView) -> TaskShape:
    slots, instances = spec.slots or spec.nodes or 1, None
    if spec.parallel is Parallel.SHARDS or (spec.parallel is Parallel.MPI and spec.nodes != 1):
        instances = spec.nodes or slots
        if slots % instances:
            raise UsageError(f"slots: {slots} doesn't divide evenly among {instances} nodes.")
    elif (spec.nodes or 1) > 1:
        raise UsageError('nodes: on Azure Batch a job spans nodes only with parallel = "mpi" or "shards".')
    gpus = _gpus(spec, pool)
    required = _required_slots(slots, instances, spec.memory, gpus, pool)
    return TaskShape(slots, required, instances, gpus, (pool.gpus or 0) if gpus else 0)


def _required_slots(slots: int, instances: int | None, memory: int | None, gpus: int, pool: PoolView) -> int:
    cores, required = sizes.cores_and_memory(pool.vm_size)[0], slots
    if instances and cores and slots // instances > cores:
        asked = f"{slots // instances} on each node"
        raise UsageError(f"slots: the job asks for {asked}, and the nodes of pool {pool.id} have {cores} cores.")
    # With one slot a node, a task has the whole node and so all its cores.
    if instances or (pool.slots_per_node == 1 and slots <= (cores or slots)):
        required = 1
    if problem := pool.obstacle(required, instances):
        key = "queue" if pool.state == "deleting" else "parallel" if instances else "slots"
        raise UsageError(f"{key}: {problem}.")
    if memory:
        required = max(required, _slots_holding(memory / (instances or 1), pool))
    if gpus:
        # On Windows no script can divide a node's GPUs.
        share = 1 if pool.is_windows else gpus / (pool.gpus or gpus)
        required = max(required, math.ceil(share * pool.slots_per_node))
    return required


def fits(notes: Notes, required_slots: int, instances: int | None, pool: PoolView) -> bool:
    """Whether a task that reserves these slots would get all that it asked for on this pool."""
    try:
        return _required_slots(notes.slots or 1, instances, notes.memory, notes.gpus or 0, pool) <= required_slots
    except UsageError:
        return False


def _gpus(spec: JobSpec, pool: PoolView) -> int:
    if spec.gpu_type and spec.gpus is None:
        raise UsageError("gpu_type: say how many with gpus.")
    if not spec.gpus:
        return 0
    if not pool.gpus:
        advice = "make a pool of a size with GPUs, and give it node_gpus if qdeck doesn't know that size"
        raise UsageError(f"gpus: qdeck knows of none in the {pool.vm_size} nodes of pool {pool.id}; {advice}.")
    if spec.gpus > pool.gpus:
        raise UsageError(f"gpus: the nodes of pool {pool.id} have {plural(pool.gpus, 'GPU')} each.")
    known = sizes.gpu_size(pool.vm_size)
    models = [known.model] if known else pool.vm_size.lower().split("_")
    if spec.gpu_type and spec.gpu_type.lower() not in models:
        has = f"have {known.model} GPUs" if known else f"are {pool.vm_size}"
        raise UsageError(f"gpu_type: the nodes of pool {pool.id} {has}.")
    return spec.gpus


def _container(spec: JobSpec, shape: TaskShape, pool: PoolView) -> str | None:
    image = pool.container_for(spec.options.get("container"))
    if image and (shape.instances or pool.is_windows):
        raise UsageError(f"queue: pool {pool.id} runs containers, which qdeck does only on Linux and on one node.")
    if spec.options.get("container_options") and not image:
        raise UsageError(f"container_options: pool {pool.id} runs no containers.")
    return image


def _slots_holding(memory: float, pool: PoolView) -> int:
    """Batch reserves nothing but slots, so a task takes as many as its share of the node's memory."""
    if not pool.node_memory:
        raise UsageError(f"memory: qdeck doesn't know how much a {pool.vm_size} has; set node_memory in the config.")
    if memory > pool.node_memory:
        raise UsageError(f"memory: the nodes of pool {pool.id} have {format_size(pool.node_memory)} each.")
    return math.ceil(memory * pool.slots_per_node / pool.node_memory)


def _folder(spec: JobSpec, pool: PoolView, config: ClusterConfig, name: str) -> str | None:
    """The job's folder from the share's root, which stands in for both / and ~."""
    if pool.share_mount is None:
        sends = {"upload"} if spec.sends_files else set()
        for key in (spec.keys_in_use() | sends) & {"upload", "workdir", "scratch", "shards"}:
            lack = f"pool {pool.id} doesn't mount it" if pool.settings.share_url else "the config has no share_url"
            raise UsageError(f"{key}: this needs the file share, and {lack}.")
        return None
    given = spec.workdir or f"{config.job_root}/{name}"
    folder = posixpath.normpath(re.sub(r"^~(?=/|$)", "", given).lstrip("/"))
    if folder == "." or ".." in folder.split("/") or BAD_NAME.search(folder):
        raise UsageError(f"{'workdir' if spec.workdir else 'job_root'}: {given!r} can't be a folder in the share.")
    return one_spelling(folder)


def _as_script(spec: JobSpec) -> JobSpec:
    """Batch has no file of its own kind, so a plain script counts as one."""
    if spec.native is None:
        return spec
    if spec.remote_file:
        raise UsageError("Azure Batch has no host to keep a script on; submit one that is on this machine.")
    refuse_foreign_file(spec.native, "Azure Batch")
    return replace(spec, script=spec.native, native=None)


def _windows_line(spec: JobSpec, shape: TaskShape, pool: PoolView, folder: str | None, name: str) -> str:
    for key in sorted(_LINUX_KEYS & {*spec.keys_in_use(), *spec.options}):
        advice = "; upload the file and name it in command" if key in ("script", "native") else ""
        raise UsageError(f"{key}: this needs a Linux pool, and {pool.id} runs Windows{advice}.")
    if spec.sweep:
        raise UsageError(f"grid, each and pack need a Linux pool, and {pool.id} runs Windows; use array.")
    if spec.subfolder:
        raise UsageError(f"Pool {pool.id} runs Windows, where a job starts in the project's own folder; run it there.")
    if spec.command[:2] == ("sh", "-c"):
        raise UsageError(f"command: pool {pool.id} runs Windows, which has no sh; write it as a list of words.")
    ranks = f"-c {shape.per_node}" if shape.instances else f"-n {shape.slots}"
    steps = [windows.command(spec.command, ranks if spec.parallel is Parallel.MPI else None)]
    if folder:
        enter = windows.change_folder(pool.share_mount or "", folder)
        steps = [enter, windows.logged(steps[0], f"{SAVED_LOGS}/{name}")]
    return windows.command_line(steps, "command")


def _task(spec: JobSpec, shape: TaskShape, pool: PoolView, line: str) -> Json:
    limits: Json = {"maxTaskRetryCount": spec.options.get("retries", 0)}
    if spec.time:
        limits["maxWallClockTime"] = wire.format_duration(spec.time)
    task: Json = {"commandLine": line, "requiredSlots": shape.required_slots, "constraints": limits}
    if shape.instances:
        prepare = windows.START_SMPD if pool.is_windows else "/bin/true"
        task["multiInstanceSettings"] = {"numberOfInstances": shape.instances, "coordinationCommandLine": prepare}
        if pool.has_user(MPI_USER):
            task["userIdentity"] = {"username": MPI_USER}
    return task


def _preview(requests: Requests, spec: JobSpec, variables: dict[str, str], text: str) -> str:
    shown = variables | dict.fromkeys(spec.secrets, "(secret)")
    if text:
        shown[script.VARIABLE] = "(the script below, in gzip and base64)"
    job, name = requests.job | {"commonEnvironmentSettings": wire.pairs(shown)}, requests.job["id"]
    first = str(spec.task_ids[0]) if spec.array else MAIN_TASK
    parts = [f"# POST /jobs\n{json.dumps(job, indent=2, ensure_ascii=False)}"]
    if spec.hold:
        parts.append(f"# POST /jobs/{name}/disable")
    each = f", with one like this for each of {spec.array}" if spec.array else ""
    task = json.dumps(requests.task_named(first), indent=2, ensure_ascii=False)
    parts.append(f"# POST /jobs/{name}/addtaskcollection{each}\n{task}")
    parts += [f"# The task that lets it start is added once {each} has succeeded." for each in spec.after]
    parts.append(f"# PATCH /jobs/{name}, so that the job ends with its last task")
    return "\n\n".join([*parts, text]).rstrip("\n") + "\n"
