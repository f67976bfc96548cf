"""From a job file, flags or a form to a checked JobSpec. All three use the same keys."""

import os
import re
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from qdeck_store.config.tomlfile import read_toml
from qdeck_store.errors import UsageError, suggestion
from qdeck_store.forms import Field, Kind, normal_key, parse_values
from qdeck_store.jobfile.grids import read_grid
from qdeck_store.jobfile.projects import PROJECT_FILE, USUAL_RESULTS, from_project, with_whole_paths
from qdeck_store.jobfile.sweeps import with_sweep
from qdeck_store.jobfile.task_ranges import format_tasks, parse_tasks
from qdeck_store.spec import ENVIRONMENT_KEYS, SHELL_KEYS, JobSpec, Parallel, Resize, ShellSpec, Staging
from qdeck_store.text.pasted import sh_as_meant
from qdeck_store.text.safe import read_text

JOB_SECTIONS = {
    "What to run": (
        Field("name", help="The job's name.", details="The default is the program's name."),
        Field(
            "command",
            Kind.LIST,
            help="The program and its arguments.",
            details="The words of a list reach the program exactly as they are. One string is a shell line, for bash "
            "if the node has it and otherwise for sh.",
        ),
        Field(
            "script",
            help="A script on this machine, to run in place of a command.",
            details="It is sent with the job, and runs under its `#!` line or `/bin/sh`. Its directives are ignored.",
        ),
        Field(
            "native",
            help="A file written for the scheduler, such as a script with directives.",
            details="Give exactly one of `command`, `script` and `native`.",
        ),
        Field("args", Kind.LIST, label="Arguments", help="An argument for the script."),
    ),
    "What it needs": (
        Field("queue", help="The queue, partition or pool."),
        Field("account", help="The account or project to charge."),
        Field("qos", label="QOS", help="The quality of service."),
        Field(
            "slots",
            Kind.COUNT,
            help="How many cores the job needs, or each task of an array.",
            details="Under MPI, this is the number of ranks. Where a scheduler counts hardware threads, a slot is a "
            "thread.",
        ),
        Field("nodes", Kind.COUNT, help="How many nodes it needs."),
        Field(
            "per_node",
            Kind.COUNT,
            help="How many slots it needs on each node.",
            details="Any two of `slots`, `nodes` and `per_node` give the third.",
        ),
        Field("memory", Kind.SIZE, help="The memory of the job, or of each task of an array, like 8G."),
        Field("time", Kind.TIME_LIMIT, help="The time limit, like 90m or 1-12:00:00."),
        Field(
            "gpus",
            Kind.GPUS,
            label="GPUs",
            help="The GPUs on each node, like 2 or a100:2.",
            details="If you give only a number, a type that the script names is kept.",
        ),
        Field("gpu_type", label="GPU type", help="The type of GPU, where `gpus` names none."),
        Field("disk", Kind.SIZE, help="The room it needs on the node's own disk, like 20G."),
    ),
    "Arrays and sweeps": (
        Field("array", help="The numbers of its tasks, like 1-50, 1-99:2 or 3,7,9."),
        Field(
            "grid", Kind.TABLE, help="Values to sweep, like lr=0.1,0.01 or seed=0..3. The command takes them as {lr}."
        ),
        Field(
            "each",
            label="Each row of",
            help="A CSV file with a task in each row. The command takes a column as {name}.",
        ),
        Field("pack", Kind.COUNT, help="How many short tasks to run in a row, as one of the scheduler's."),
        Field(
            "throttle",
            Kind.COUNT,
            help="How many tasks of the array may run at once.",
            details='You can also write it as in `array = "1-50%4"`.',
        ),
    ),
    "Several nodes": (
        Field(
            "parallel",
            Kind.CHOICE,
            choices=tuple(Parallel),
            help="smp uses one node, mpi starts ranks, and shards runs once on each node.",
        ),
        Field(
            "pe",
            label="Parallel env",
            help="The parallel environment, where the scheduler has them.",
            details="By default, qdeck chooses one.",
        ),
        Field("ports", Kind.COUNT, help="How many free ports to find for each shard.", details="The most is 1,000."),
    ),
    "Files": (
        Field(
            "upload",
            Kind.LIST,
            help="A file or folder to copy from this machine to the job's folder.",
            details="It may be a pattern.",
        ),
        Field("exclude", Kind.LIST, help="What to leave out of uploaded folders, written as in .gitignore."),
        Field("project", help="A folder of which the job gets a snapshot. `qdeck run` finds it by itself."),
        Field("data", Kind.LIST, help="An input that is sent once and shared between jobs, even if git ignores it."),
        Field("writable", Kind.LIST, help="A large file or shared input that the job changes, and so needs a copy of."),
        Field("results", help="A folder on this machine, in which the results arrive when the job ends."),
        Field(
            "workdir",
            help="The job's folder on the cluster.",
            details="It may hold the cluster's variables, as in `$SCRATCH/run1`. A REF such as `hpc:12` stands for "
            "that job's folder.",
        ),
        Field("overwrite", Kind.FLAG, help="Let uploads replace files that changed on the cluster."),
    ),
    "Environment": (
        Field("modules", Kind.LIST, help="An environment module to load."),
        Field("conda", help="The name or path of a conda environment on the cluster."),
        Field("venv", help="The path of a Python environment on the cluster, or `auto` to have it built."),
        Field("container", help="An image to run the command in."),
        Field("setup", Kind.LIST, help="A shell line to run before the command."),
        Field(
            "env",
            Kind.TABLE,
            help="A variable for the job, as NAME=VALUE.",
            details="It is stored with the job, and shows in previews.",
        ),
        Field(
            "pass_env",
            Kind.LIST,
            help="The name of a variable to copy from your shell. Use it for secrets.",
            details="Its value stays out of the store, previews and command lines.",
        ),
    ),
    "When it runs": (
        Field("hold", Kind.FLAG, help="Hold the job until you release it."),
        Field(
            "after",
            Kind.LIST,
            help="A job that must succeed first.",
            details="It must be on the same cluster. If it has been restarted, its latest run counts.",
        ),
        Field(
            "retries",
            Kind.COUNT,
            help="How many times to rerun it if it runs out of memory or time, or loses its node.",
        ),
        Field("fresh", Kind.FLAG, help="Start from the beginning, even if there is a checkpoint."),
    ),
    "Other settings": (
        Field("directives", Kind.LIST, help="An extra directive in the scheduler's own syntax."),
        Field("requirements", help="A constraint on nodes, in the scheduler's own syntax."),
        Field(
            "id_file",
            label="Id file",
            help="A file on this machine that gets the job's REF.",
            details="If the submit makes several jobs, it gets a line for each.",
        ),
        Field("unset", Kind.LIST, help="A key for which to take no default from the cluster's config, or `all`."),
        Field(
            "scratch",
            Kind.TABLE,
            help="Run the job in a private folder on scratch.",
            details="Even an empty table does so.",
        ),
        Field("options", Kind.TABLE, help="A setting that only this scheduler has, as KEY=VALUE."),
    ),
}
JOB_FIELDS = tuple(field for fields in JOB_SECTIONS.values() for field in fields)
# These choose among clusters, so only a file has them.
FILE_FIELDS = (
    Field("cluster", help="The cluster to submit to, unless `-c` names another."),
    Field(
        "clusters",
        Kind.TABLE,
        help="`[clusters.NAME]` holds keys that apply only on that cluster.",
        details="They replace the file's other keys, but `env`, `grid`, `scratch` and `options` are merged entry by "
        "entry.",
    ),
)
STAGING_FIELDS = (
    Field(
        "copy_in",
        Kind.LIST,
        help="Copy this from the job's folder to scratch before the command.",
        details="If a pattern matches nothing, the job fails.",
    ),
    Field(
        "copy_out",
        Kind.LIST,
        help="Copy this back afterwards, whatever the outcome.",
        details="By default, everything that the command made or changed comes back.",
    ),
    Field("checkpoint", Kind.LIST, help="Save this file or folder while the job runs, and restore it on a restart."),
    Field("checkpoint_every", Kind.TIME_LIMIT, help="How often to save checkpoints."),
    Field("resubmit", Kind.COUNT, help="How many times the job may queue itself again near its time limit."),
)
SHELL_FIELDS = tuple(each for each in JOB_FIELDS if each.name in (*SHELL_KEYS, "unset"))
RESIZE_FIELDS = tuple(each for each in JOB_FIELDS if each.name in Resize.__dataclass_fields__)
RESTART_FIELDS = (
    Field("same_code", Kind.FLAG, help="Run exactly the files and script that ran before, not today's."),
    *(each for each in JOB_FIELDS if each.name in ("fresh", "overwrite")),
)

_FILE_KEYS = [each.name for each in FILE_FIELDS]
_PROGRAM_KEYS = ("command", "script", "native")
_NO_DEFAULT = (*_PROGRAM_KEYS, "args")
# A job's entries for these join its project's, where any other key replaces the project's.
_ADDING_UP = ("upload", "exclude", "data", "writable", "pass_env")
_TABLE_KEYS = ("env", "scratch", "options")
# A line that starts with one of these needs a shell, however plain it looks.
_SHELL_WORDS = {".", "cd", "command", "eval", "exec", "exit", "export", "hash", "set", "type", "ulimit", "umask"}
_SHELL_WORDS |= {"source", "declare", "shopt", "time", "module", "ml", "conda", "mamba", "micromamba"}


class JobFile(NamedTuple):
    """A job as written, before flags and a cluster's overrides are laid over it."""

    values: dict[str, Any]
    # Where its relative paths start.
    origin: Path
    cluster: str | None = None
    overrides: Mapping[str, Any] = {}
    path: Path | None = None
    # The file as it was read, where this has its paths rewritten.
    written: "JobFile | None" = None

    def values_for(self, cluster: str) -> dict[str, Any]:
        return overlay(self.values, self.overrides.get(cluster, {}))

    @property
    def checksum(self) -> int:
        file = self.written or self
        return zlib.crc32(ascii((file.values, file.overrides)).encode())

    def stamped(self, spec: JobSpec) -> JobSpec:
        """The spec, with a note of the file that it came from."""
        return replace(spec, job_file=str(self.path.absolute()), job_file_checksum=self.checksum) if self.path else spec

    def spec_for(self, cluster: str, flags: Mapping[str, Any]) -> JobSpec:
        try:
            return self.stamped(build_job(overlay(self.values_for(cluster), flags), self.origin, cluster))
        except UsageError as error:
            raise UsageError(f"{self.path}: {error}" if self.path else str(error)) from None


def read_job_file(path: Path) -> JobFile:
    """A TOML job file; any other file is taken as the scheduler's own kind."""
    path = path.expanduser()
    if remote := remote_file(str(path)):
        if path.suffix.lower() == ".toml":
            raise UsageError(f"{path}: a TOML job file must be on this machine.")
        return JobFile({"native": str(path)}, Path.cwd(), remote[0])
    if path.suffix.lower() != ".toml":
        return JobFile({"native": str(path.absolute())}, Path.cwd())
    values = read_toml(path)
    _keep_grids_as_written(values, read_toml(path, parse_float=str))
    special = {normal_key(key): values.pop(key) for key in list(values) if normal_key(key) in _FILE_KEYS}
    cluster, overrides = special.get("cluster"), special.get("clusters", {})
    if not isinstance(cluster, str | None):
        raise UsageError(
            f"{path}: `cluster` must be the name of a cluster. Settings for one cluster go under [clusters.NAME]."
        )
    if not isinstance(overrides, dict) or not all(isinstance(table, dict) for table in overrides.values()):
        raise UsageError(f"{path}: write each cluster's overrides under [clusters.NAME].")
    return JobFile(values, path.absolute().parent, cluster, overrides, path)


def _keep_grids_as_written(values: dict[str, Any], as_text: Mapping[str, Any]) -> None:
    """So that 1e-3 doesn't become 0.001, or 0.10 lose its zero."""
    for key, value in values.items():
        if isinstance(value, dict) and isinstance(written := as_text.get(key), dict):
            if normal_key(key) == "grid":
                values[key] = written
            else:
                _keep_grids_as_written(value, written)


def has_been_edited(spec: JobSpec) -> bool:
    """Whether the job's TOML file says something else by now."""
    if not (spec.job_file and os.path.exists(spec.job_file)):
        return False
    try:
        return read_job_file(Path(spec.job_file)).checksum != spec.job_file_checksum
    except UsageError:
        return True


def overlay(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    """`top` laid over `base`; tables are merged key by key."""
    top = {normal_key(key): value for key, value in top.items() if value is not None}
    replaced = set(top) | set(_PROGRAM_KEYS if top.keys() & set(_PROGRAM_KEYS) else ())
    if "command" in top:
        replaced.add("args")
    for key, value in base.items():
        if (name := normal_key(key)) in _TABLE_KEYS and name in top:
            table = Field(name, Kind.TABLE)
            top[name] = table.parse(value) | table.parse(top[name])
        elif name == "grid" and top.get(name):
            top[name] = read_grid(value) | read_grid(top[name])
    return {key: value for key, value in base.items() if normal_key(key) not in replaced} | top


def read_project_file(project: Path) -> JobFile:
    path = project / PROJECT_FILE
    return read_job_file(path) if path.is_file() else JobFile({}, project)


def build_job(written: Mapping[str, Any], origin: Path, cluster: str) -> JobSpec:
    """Like `build_spec`. A job that has a `project` takes that project's defaults, and starts in `origin`."""
    written = {normal_key(key): value for key, value in written.items()} if "project" in written else written
    if not written.get("project"):
        return build_spec(written, origin)
    written = with_whole_paths(written, origin)
    project = Path(Field("project").parse(written["project"]))
    if not project.is_dir():
        raise UsageError(f"project: {project} is not a folder.")
    unset = read_keys({"unset": written.get("unset")}).get("unset", ())
    defaults = {} if "all" in unset else _project_defaults(project, cluster)
    is_native = "native" in written or ("native" in defaults and written.keys().isdisjoint(_PROGRAM_KEYS))
    # A script of the scheduler's own kind sets up its own environment.
    passed_over = {*unset, "project", *((*ENVIRONMENT_KEYS, "scratch", "parallel") if is_native else ())}
    defaults = {key: value for key, value in defaults.items() if key not in passed_over}
    added = {
        field.name: tuple(dict.fromkeys([*field.parse(defaults[field.name]), *field.parse(written[field.name])]))
        for field in JOB_FIELDS
        if field.name in _ADDING_UP and defaults.get(field.name) and written.get(field.name)
    }
    spec = build_spec(overlay(defaults, written) | added, origin)
    start = Path(os.path.abspath(origin))
    return replace(
        spec,
        origin=str(project),
        subfolder=start.relative_to(project).as_posix() if project in start.parents else "",
        upload=tuple(from_project(path, str(project)) for path in spec.upload),
        data=tuple(from_project(path, str(project)) for path in spec.data),
        results=spec.results or (None if "results" in unset else str(project / USUAL_RESULTS)),
    )


def _project_defaults(project: Path, cluster: str) -> dict[str, Any]:
    file = read_project_file(project)
    try:
        read_keys(values := file.values_for(cluster))
    except UsageError as error:
        raise UsageError(f"{file.path}: {error}") from None
    return with_whole_paths({normal_key(key): value for key, value in values.items()}, project)


def build_spec(written: Mapping[str, Any], origin: Path, environ: Mapping[str, str] = os.environ) -> JobSpec:
    """Check a job's keys, reading the files and variables that they name."""
    values = read_keys(written)
    line = next((value for key, value in written.items() if normal_key(key) == "command"), None)
    if isinstance(line, str) and "command" in values:
        values |= _command_line(sh_as_meant(line))
    _read_program(values, origin)
    if "throttle" in values and not values.keys() & {"array", "grid", "each", "native", "remote_file"}:
        raise UsageError("throttle: only an array can be throttled.")
    for key in values.keys() & {"id_file", "results", "each"}:
        values[key] = os.path.join(origin, os.path.expanduser(values[key]))
    spec = JobSpec(**values, origin=str(origin))
    return with_secrets(with_sweep(settle_shape(spec)), environ)


def build_shell(written: Mapping[str, Any]) -> ShellSpec:
    """Check a new shell's keys."""
    values = parse_values(SHELL_FIELDS, written)
    _split_gpus(values)
    _tidy_unset(values)
    if values.get("slots") == 0:
        raise UsageError("slots: must be at least 1.")
    return ShellSpec(**values, environment=dict(os.environ))


def read_keys(written: Mapping[str, Any]) -> dict[str, Any]:
    """A job's keys as the values of a JobSpec's fields, each checked on its own."""
    _refuse_misplaced(written, STAGING_FIELDS, "under [scratch]")
    grids = {key: read_grid(value) for key, value in written.items() if normal_key(key) == "grid" and value}
    values = parse_values(JOB_FIELDS, {**written, **grids})
    for key, value in written.items():
        if normal_key(key) == "array" and isinstance(value, int):
            raise UsageError(f'array: write "1-{value}" for that many tasks, or "{value}" for that one.')
    _tidy_array(values)
    _split_gpus(values)
    if urls := tuple(each for each in values.get("upload", ()) if re.match(r"[A-Za-z][\w+.-]*://", each)):
        values |= {"upload": tuple(each for each in values["upload"] if each not in urls), "upload_urls": urls}
    _tidy_unset(values)
    if "modules" in values:
        values["modules"] = tuple(word for entry in values["modules"] for word in entry.replace(",", " ").split())
    if "setup" in values:
        values["setup"] = tuple(sh_as_meant(entry.replace("\r\n", "\n")) for entry in values["setup"])
    if "env" in values:
        values["env"] = {name: _env_value(name, value) for name, value in values["env"].items()}
    if "scratch" in values:
        values["scratch"] = _staging(values["scratch"])
    if "parallel" in values:
        values["parallel"] = Parallel(values["parallel"])
    return values


def with_secrets(spec: JobSpec, environ: Mapping[str, str]) -> JobSpec:
    """The spec with all that it takes from the submitting shell."""
    for name in spec.pass_env:
        _env_value(name, "")
        if name not in environ:
            raise UsageError(f"pass_env: {name} is not set here. The job takes it from this shell, so set it first.")
    return replace(spec, secrets={name: environ[name] for name in spec.pass_env}, environment=dict(environ))


def remote_file(written: str) -> tuple[str, str] | None:
    """The cluster and the path in `hpc:proj/run.sbatch`, unless a file here has that name."""
    match = re.fullmatch(r"([A-Za-z0-9_-]+):(.+)", written, re.DOTALL)
    return (match[1], match[2]) if match and not os.path.lexists(written) else None


def settle_shape(spec: JobSpec) -> JobSpec:
    """Fill in whichever of slots, nodes and per_node follows from the others, and refuse contradictions."""
    for key in ("slots", "nodes", "per_node", "throttle"):
        if getattr(spec, key) == 0:
            raise UsageError(f"{key}: must be at least 1.")
    slots, nodes, per_node = spec.slots, spec.nodes, spec.per_node
    if per_node:
        nodes = nodes or max(1, (slots or 0) // per_node)
        if slots not in (None, nodes * per_node):
            raise UsageError(f"slots: {slots} is not nodes times per_node ({nodes} x {per_node}).")
        slots = nodes * per_node
    if slots and nodes and slots < nodes:
        raise UsageError(
            f"slots: {slots} is too few for {nodes} nodes. It is the job's total, and each node needs at least one."
        )
    if spec.parallel is Parallel.SMP and (nodes or 1) > 1:
        raise UsageError("nodes: an smp job runs on one node; use mpi or shards for more.")
    if spec.parallel is Parallel.SHARDS and not nodes:
        raise UsageError("nodes: say how many shards to start, one on each node.")
    if spec.ports and spec.parallel is not Parallel.SHARDS:
        raise UsageError('ports: only a job with parallel = "shards" gets ports.')
    return replace(spec, slots=slots, nodes=nodes, per_node=per_node)


def _command_line(line: str) -> dict[str, Any]:
    """A command written as one string is a shell line."""
    is_plain = re.fullmatch(r" *[\w./+-]+(?: +[\w@%+=:,./-]+)* *", line)
    if is_plain and line.split()[0] not in _SHELL_WORDS:
        return {"command": tuple(line.split())}
    return {"command": ("sh", "-c", line), "is_shell_line": True}


def _read_program(values: dict[str, Any], origin: Path) -> None:
    named = [key for key in _PROGRAM_KEYS if values.get(key)]
    if len(named) != 1:
        raise UsageError(f"{' and '.join(named)} can't both be given." if named else "Give a command or a script.")
    if named == ["command"]:
        if not values["command"][0]:
            raise UsageError("command: the program's name is empty.")
        if values.get("args"):
            raise UsageError("args: this key is only for a script. Put a command's arguments in `command`.")
        return
    if named == ["native"] and not (origin / values["native"]).exists() and remote_file(values["native"]):
        values["remote_file"] = values.pop("native")
        return
    path = origin / Path(values[named[0]]).expanduser()
    values |= {named[0]: read_text(path), "source": str(path)}
    if not values[named[0]].strip():
        raise UsageError(f"{path} is empty.")


def _tidy_array(values: dict[str, Any]) -> None:
    if "array" not in values:
        return
    tasks, percent, throttle = values["array"].partition("%")
    try:
        values["array"] = format_tasks(parse_tasks(tasks))
    except UsageError as error:
        raise UsageError(f"array: {error}") from None
    if percent:
        values.setdefault("throttle", Field("throttle", Kind.COUNT).parse(throttle))


def _split_gpus(values: dict[str, Any]) -> None:
    if isinstance(values.get("gpus"), str):
        values["gpu_type"], _, count = values["gpus"].rpartition(":")
        values["gpus"] = int(count)
    if not re.fullmatch(r"\w[\w.+ -]*", values.get("gpu_type", "any"), re.ASCII):
        raise UsageError(f"gpus: {values['gpu_type']!r} is not the name of a type of GPU.")


def _tidy_unset(values: dict[str, Any]) -> None:
    """A flag that is switched off, and a list that is given empty, take no default either."""
    known = ["all", *(each.name for each in JOB_FIELDS)]
    unset = [normal_key(key) for entry in values.pop("unset", ()) for key in entry.split(",")]
    for key in unset:
        if key not in known:
            raise UsageError(f"unset: there is no key {key!r}{suggestion(key, known)}")
    unset += [key for key, value in values.items() if (value is False or value == ()) and key not in _NO_DEFAULT]
    if unset:
        values["unset"] = tuple(dict.fromkeys(unset))


def _env_value(name: str, value: object) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise UsageError(f"env: {name!r} is not a variable name.")
    text: str = Field(f"env.{name}").parse(str(value).lower() if isinstance(value, bool) else value)
    return text


def _refuse_misplaced(table: Mapping[str, Any], others: tuple[Field, ...], place: str) -> None:
    if misplaced := set(map(normal_key, table)) & {each.name for each in others}:
        raise UsageError(f"{min(misplaced)} belongs {place}.")


def _staging(table: Mapping[str, Any]) -> Staging:
    _refuse_misplaced(table, JOB_FIELDS, "above the [scratch] line, which takes in every key after it")
    try:
        staging = Staging(**parse_values(STAGING_FIELDS, table))
    except UsageError as error:
        raise UsageError(f"[scratch] {error}") from None
    if staging.checkpoint_every != Staging().checkpoint_every and not staging.checkpoint:
        raise UsageError(
            "[scratch] checkpoint_every: there is nothing to save. Name the files with the key `checkpoint`."
        )
    for key in ("copy_in", "copy_out", "checkpoint"):
        for path in getattr(staging, key):
            if not path or path.startswith(("/", "~/")) or ".." in path.split("/"):
                raise UsageError(f"[scratch] {key}: {path!r} must be a path inside the job's folder.")
    return staging
