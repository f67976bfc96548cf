"""Running things on compute nodes: shells, and the scratch probe."""

import re
from collections.abc import Sequence
from dataclasses import replace

from qdeck_backends.batch.nodes import PROBE_NAME
from qdeck_backends.slurm import jobs, values
from qdeck_backends.slurm.commands import ENCLOSING_JOB, Tools, slurm
from qdeck_backends.slurm.details import gpus_on_node
from qdeck_backends.slurm.directives import options_of
from qdeck_backends.slurm.ids import raw_id
from qdeck_backends.slurm.options import Options, as_words
from qdeck_backends.slurm.request import overridden, sbatch_options
from qdeck_backends.slurm.steps import SHELL_NAME
from qdeck_backends.transport.base import Command
from qdeck_store.records import Job
from qdeck_store.spec import ShellSpec
from qdeck_store.states import Cause, State
from qdeck_store.text.safe import decode, one_line

_ONE_TASK = ("--nodes=1", "--ntasks=1", "--mpi=none")
# An interactive step holds none of the job's slots, so srun works inside it. It needs no setting from the site.
_INTERACTIVE_STEP = ("srun", "--interactive", "--preserve-env", "--export=ALL", "--mpi=none", "--pty")
# Default directives are written for sbatch, and salloc or srun would refuse or misread these.
_BATCH_ONLY = frozenset(
    {"array", "output", "error", "input", "open-mode", "export", "export-file", "requeue", "no-requeue", "parsable"}
    | {"wait", "wrap", "test-only", "ignore-pbs", "kill-on-invalid-dep", "propagate", "get-user-env", "clusters"}
)
_NOT_FOR_PROBES = frozenset(
    {"exclusive", "mail-type", "mail-user", "nodelist", "exclude", "chdir", "job-name", "begin", "hold", "signal"}
    | {"nodes", "ntasks", "ntasks-per-node", "cpus-per-task", "wait-all-nodes"}
)
NO_CAPACITY = re.compile(
    rb"salloc: error: (?:Unable to allocate resources|Job submit/allocate failed): "
    rb"(?:Requested nodes are busy|Immediate execution impossible"
    rb"|Requested (?:node|partition) configuration|Required node not available|More processors requested"
    rb"|Node count specification invalid|Memory specification can not|Resource temporarily|Connection timed out)"
)
_REFUSED = re.compile(r"^salloc: (?:error: |unrecognized |invalid )", re.MULTILINE)
_STEP_STOPPED = re.compile(
    r"\*\*\* STEP \d+\.interactive ON \S+ CANCELLED AT \S+(?: DUE [Tt][Oo] ([A-Za-z ]+?))?[ ,]+[*S]"
)
_ENDINGS: dict[str | None, str] = {
    Cause.TIME_LIMIT: "reached its time limit",
    Cause.PREEMPTED: "was preempted",
    Cause.NODE_FAILURE: "lost its node",
    Cause.OUT_OF_MEMORY: "ran out of memory",
}
_CAUSES = {"TIME LIMIT": Cause.TIME_LIMIT, "PREEMPTION": Cause.PREEMPTED, "NODE FAILURE": Cause.NODE_FAILURE}


def new_shell(spec: ShellSpec, shell: str, wait: float | None) -> Command:
    """Not a login shell: it has a login's environment already, and a profile may undo what `setup` added to PATH."""
    options = {"job-name": "shell"} | _options(spec)
    if wait:
        options["immediate"] = str(max(1, round(wait)))
    if spec.tag and "comment" in options:
        options["job-name"] += f"-{spec.tag}"
    elif spec.tag:
        options["comment"] = f"shell-{spec.tag}"
    argv = ["salloc", *as_words(options), *_INTERACTIVE_STEP, shell]
    return Command(argv, unset=ENCLOSING_JOB, base_env=spec.environment)


def _options(spec: ShellSpec) -> Options:
    job = spec.as_job()
    own = options_of(job)
    given = sbatch_options(job, own)
    left_out = _BATCH_ONLY | overridden(given, own)
    return {name: value for name, value in (own | given).items() if name not in left_out}


async def find_shell(tools: Tools, tag: str) -> Job | None:
    table = jobs.listing("--me", fields=("JobID", "Name", "Comment"))
    rows = await table.ask(tools)
    found = await jobs.look(tools, [row["JobID"] for row in rows if tag in row["Name"] + row["Comment"]])
    return found[0] if found else None


def why_ended(job: Job | None, status: int, output: bytes) -> str | None:
    """From the job as it is now, or else from Slurm's last words, since a job that is completing shows no cause."""
    text = decode(output).replace("\r", "")
    if "Job aborted due to signal" in text or NO_CAPACITY.search(output):
        return None
    name = f"The shell's job, {job.id}," if job else "The shell's job"
    stopped = _STEP_STOPPED.search(text)
    cause = _CAUSES.get(stopped[1]) if stopped else None
    if "has exceeded its time limit" in text:
        cause = Cause.TIME_LIMIT
    if ending := _ENDINGS.get(cause or (job.cause if job else None)):
        return f"{name} {ending}."
    if stopped or (job and job.state is State.CANCELLED):
        return f"{name} was cancelled."
    if status and job is None and "Granted job allocation" not in text and _REFUSED.search(text):
        reasons = [line.split(": ", 1)[1].removeprefix("error: ") for line in text.split("\n") if _REFUSED.match(line)]
        return f"Slurm refused the shell: {one_line(' '.join(reasons), 400)}"
    last_task = re.findall(r"srun: error: \S+: task 0: (.*)", text)[-1:]
    if status > 128 and last_task and not last_task[0].startswith("Exited"):
        return f"The shell was killed by signal {status - 128}."
    return None


async def attach(tools: Tools, job: Job, shell: str) -> Command:
    options = await _first_node(tools, job)
    if job.workdir:
        options.append(f"--chdir={job.workdir}")
    return _step(job, SHELL_NAME, [*options, "--export=ALL", "--pty", shell])


async def _first_node(tools: Tools, job: Job) -> list[str]:
    """The options for a step there that has the job's GPUs."""
    hosts = values.hosts(job.hosts)
    options = [f"--nodelist={host}" for host in hosts[:1]]
    if len(hosts) > 1:
        # A step asks for the job's --gpus, which are more than any one of its nodes has.
        shown = await tools.run(slurm("scontrol", "--details", "show", "job", raw_id(job)))
        if (gpus := gpus_on_node(decode(shown.output("scontrol")), hosts[0])) is not None:
            options.append(f"--gpus={gpus}" if gpus else "--gres=none")
    return options


def inside(job: Job, command: Command) -> Command:
    """The command as a step of a running job."""
    step = _step(job, PROBE_NAME, ["--gres=none", "--chdir=/", "--quiet", "--export=ALL", *command.argv])
    return replace(step, env=command.env, unset=(*step.unset, *command.unset))


async def streams(tools: Tools, job: Job) -> list[Command]:
    """With the job's GPUs, or else without: before 22.05, steps can't share them.

    Without --unbuffered, Slurm holds output back until a line ends.
    """
    options = ["--chdir=/", "--quiet", "--export=ALL", "--cpu-bind=none", "--unbuffered", "/bin/sh"]
    with_gpus = await _first_node(tools, job)
    choices = [with_gpus, [*with_gpus[:1], "--gres=none"]] if job.gpus else [with_gpus]
    return [_step(job, PROBE_NAME, [*choice, *options]) for choice in choices]


def shells_on_nodes(job: Job) -> list[Command]:
    """One step with a shell on each node, which has the job's GPUs if it can. Slurm passes on whole lines."""
    count = len(values.hosts(job.hosts)) or 1
    shape = [f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1", "--mpi=none", "--cpus-per-task=1"]
    rest = ["--chdir=/", "--quiet", "--export=ALL", "--cpu-bind=none", "--input=all", "--wait=0", "/bin/sh"]
    choices = [rest, ["--gres=none", *rest]] if job.gpus else [rest]
    return [_step(job, PROBE_NAME, choice, shape) for choice in choices]


def step_on_node(job: Job, node: str, command: Command) -> Command:
    """The command on one of a running job's nodes."""
    return _step(job, PROBE_NAME, ["--gres=none", *_on(node), *command.argv])


def job_on_node(node: str, request: ShellSpec, command: Command) -> Command:
    """The command as a small job of its own."""
    options = {name: value for name, value in _options(request).items() if name not in _NOT_FOR_PROBES}
    options |= {"immediate": "10", "job-name": PROBE_NAME}
    return Command(["srun", *_ONE_TASK, *as_words(options), *_on(node), *command.argv], unset=ENCLOSING_JOB)


def _on(node: str) -> list[str]:
    return [f"--nodelist={node}", "--chdir=/", "--quiet", "--export=ALL"]


def _step(job: Job, name: str, rest: Sequence[str], shape: Sequence[str] = _ONE_TASK) -> Command:
    """A step that shares what the job holds, so that it neither waits for the job's own steps nor delays them."""
    options = [f"--jobid={raw_id(job)}", "--overlap", "--mem=0", "--immediate=10", f"--job-name={name}"]
    return Command(["srun", *options, *shape, *rest], unset=ENCLOSING_JOB)
