"""The scheduler-neutral description of a job, a shell and a change of size."""

import shlex
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from enum import StrEnum
from typing import Any

from qdeck_store.jobfile.task_ranges import parse_tasks
from qdeck_store.sessions import Serves

_NEED_NO_BACKEND = frozenset(
    {"name", "source", "origin", "secrets", "id_file", "options", "parallel"}
    | {"exclude", "overwrite", "fresh", "inputs", "inputs_digest", "restart_of", "job_file", "job_file_checksum"}
    | {"part", "unset", "is_shell_line", "remote_file", "sends_folder", "environment", "whole_array"}
    | {"project", "subfolder", "data", "writable", "results", "git", "venv_recipe", "serves"}
    | {"sweep", "grid", "each", "tasks_folder", "pack", "retries", "part_of", "is_unlisted", "whole_throttle"}
)
ENVIRONMENT_KEYS = ("modules", "conda", "venv", "container", "setup")
AUTO_VENV = "auto"
SHELL_KEYS = (
    "queue",
    "pe",
    "slots",
    "memory",
    "time",
    "gpus",
    "gpu_type",
    "disk",
    "account",
    "qos",
    "requirements",
    "directives",
)


class Parallel(StrEnum):
    SMP = "smp"
    MPI = "mpi"
    SHARDS = "shards"


@dataclass(frozen=True, slots=True)
class Staging:
    """The job file's [scratch] table."""

    copy_in: tuple[str, ...] = ()
    copy_out: tuple[str, ...] = ()
    checkpoint: tuple[str, ...] = ()
    checkpoint_every: int = 1800
    # How often the job may queue itself again on nearing its time limit.
    resubmit: int = 0


@dataclass(frozen=True, slots=True)
class Sweep:
    """The tasks of a sweep, or some of them. A packed array that is no sweep has rows, and no names."""

    names: tuple[str, ...]
    # For each task, a value for each name.
    rows: tuple[tuple[str, ...], ...]
    # Each row's number in the whole sweep, rising. It is the task's QDECK_TASK_ID, whatever the scheduler calls it.
    numbers: tuple[int, ...]

    def params(self) -> dict[int, dict[str, str]]:
        """By each row's number."""
        return {
            number: dict(zip(self.names, row, strict=True)) for number, row in zip(self.numbers, self.rows, strict=True)
        }

    def only(self, numbers: Iterable[int]) -> "Sweep":
        wanted = set(numbers)
        kept = [(row, number) for row, number in zip(self.rows, self.numbers, strict=True) if number in wanted]
        return Sweep(self.names, tuple(row for row, _ in kept), tuple(number for _, number in kept))


@dataclass(frozen=True, slots=True)
class GitState:
    # None before the first commit.
    commit: str | None
    is_dirty: bool


@dataclass(frozen=True, slots=True)
class VenvRecipe:
    """How to build `venv = "auto"`. Its paths are in the job's folder."""

    # A uv.lock or a requirements.txt, and then the other files that decide what is installed.
    files: tuple[str, ...]
    # The folders of the project's own packages. A job imports these from its snapshot.
    packages: tuple[str, ...] = ()
    # Where on the cluster such environments are kept, if its nodes may share a file system.
    root: str | None = None


@dataclass(frozen=True, slots=True)
class JobSpec:
    """What to run. Exactly one of `command`, `script` and `native` is set; `build_spec` checks the rest.

    Text may hold lone surrogates for bytes that aren't UTF-8: encode it with `surrogateescape`.
    """

    name: str | None = None
    command: tuple[str, ...] = ()
    # Whether `command` was written as one string. It is then `sh -c LINE`, and bash runs it where there is one.
    is_shell_line: bool = False
    # The text of a script that qdeck runs as it would a command.
    script: str | None = None
    # The text of a file of the scheduler's own kind, whose directives hold unless a key here is set.
    native: str | None = None
    # The file that `script` or `native` was read from.
    source: str | None = None
    # In place of `source`, where the file is on the cluster: CLUSTER:PATH as typed. A backend gets its absolute path,
    # its text in `native`, and a `workdir`.
    remote_file: str | None = None
    # The arguments of `script` or `native`.
    args: tuple[str, ...] = ()
    # The TOML file that the job was read from, and a checksum of the keys that it had.
    job_file: str | None = None
    job_file_checksum: int | None = None
    queue: str | None = None
    account: str | None = None
    qos: str | None = None
    # Slots and memory are totals, for the job or each task; GPUs are per node.
    slots: int | None = None
    nodes: int | None = None
    per_node: int | None = None
    memory: int | None = None
    time: int | None = None
    gpus: int | None = None
    gpu_type: str | None = None
    # Bytes of the node's own disk, for the job or each task.
    disk: int | None = None
    array: str | None = None
    # Where `array` is only the tasks that run again: all of them, as first submitted.
    whole_array: str | None = None
    throttle: int | None = None
    # With a sweep, `array` has the scheduler's tasks, and `rows_by_task` says what each of them runs.
    sweep: Sweep | None = None
    # What `sweep` was made from, as it was written: each name's values, and the path of a CSV file.
    grid: dict[str, str] = field(default_factory=dict)
    each: str | None = None
    # Set by the daemon for a sweep with names: the folder, in the job's, that has a folder for each row's files.
    tasks_folder: str | None = None
    # How many of the sweep's rows each of the scheduler's tasks runs, one after another.
    pack: int | None = None
    # How many more times the daemon may run it after it runs out of memory or time, or loses its node.
    retries: int | None = None
    # Set by the daemon: the uid of the listed job or array for which this one runs, and under which it is shown.
    part_of: int | None = None
    # Whether such a part has no row of its own in lists.
    is_unlisted: bool = False
    # Where `throttle` is this part's share: that of all parts together.
    whole_throttle: int | None = None
    parallel: Parallel | None = None
    pe: str | None = None
    # Paths on this machine, relative to `origin` or absolute.
    upload: tuple[str, ...] = ()
    # The entries of `upload` that are URLs, which the scheduler fetches itself.
    upload_urls: tuple[str, ...] = ()
    # Set by the daemon where `upload` stands for the folder of a script that gave none.
    sends_folder: bool = False
    # What to leave out of uploaded folders, written as in .gitignore.
    exclude: tuple[str, ...] = ()
    # The folder on this machine of which the job gets a snapshot. It is then `origin` too.
    project: str | None = None
    # Where in the job's folder the command starts.
    subfolder: str = ""
    # Like `upload`, for inputs that jobs share.
    data: tuple[str, ...] = ()
    # Patterns for the large files and the data of which the job needs copies of its own.
    writable: tuple[str, ...] = ()
    # The folder on this machine in which the daemon makes one for the job's results.
    results: str | None = None
    modules: tuple[str, ...] = ()
    conda: str | None = None
    venv: str | None = None
    container: str | None = None
    setup: tuple[str, ...] = ()
    # What the job keeps going for the user to come back to. The daemon wraps `command` accordingly.
    serves: Serves | None = None
    # The daemon fills in these two.
    git: GitState | None = None
    venv_recipe: VenvRecipe | None = None
    # Whether uploads may replace files that changed on the cluster.
    overwrite: bool = False
    # Whether the first run ignores any checkpoint.
    fresh: bool = False
    # The daemon fills in these two before a backend plans the job. The first has the files and folders that the
    # uploads become in the job's folder. The second changes with their contents, and is set only with `checkpoint`.
    inputs: tuple[str, ...] = ()
    inputs_digest: str = ""
    workdir: str | None = None
    hold: bool = False
    env: dict[str, str] = field(default_factory=dict)
    # Variables copied from the submitter's environment. Their values are in `secrets`.
    pass_env: tuple[str, ...] = ()
    # Jobs that must succeed first: REFs as typed, which the daemon turns into this cluster's ids.
    after: tuple[str, ...] = ()
    # The uid of the job, or the array, that this runs again.
    restart_of: int | None = None
    # Where `native` makes several jobs: the one that is meant, in the backend's own words.
    part: str | None = None
    directives: tuple[str, ...] = ()
    requirements: str | None = None
    ports: int | None = None
    # A file on this machine that gets the REF, or a line for each, as soon as it is known.
    id_file: str | None = None
    scratch: Staging | None = None
    # Keys of one scheduler alone, declared in its profile's `submit_options`.
    options: dict[str, Any] = field(default_factory=dict)
    # Keys for which the job takes no default from the cluster's config.
    unset: tuple[str, ...] = ()
    # The folder on this machine that relative paths start from.
    origin: str = "."
    # Never stored, previewed, logged or put on a command line.
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    # All the variables of the submitting shell, and as private as `secrets`. A backend gets them only where the
    # cluster has no `host`, and None elsewhere.
    environment: dict[str, str] | None = field(default=None, repr=False, compare=False)

    @property
    def task_ids(self) -> list[int]:
        return parse_tasks(self.array) if self.array else []

    def rows_by_task(self) -> dict[int, tuple[int, ...]]:
        """For each of the scheduler's tasks, the numbers of the sweep's rows that it runs. They are dealt in order."""
        numbers, size = self.sweep.numbers if self.sweep else (), self.pack or 1
        return {task: numbers[index * size : (index + 1) * size] for index, task in enumerate(self.task_ids)}

    @property
    def default_name(self) -> str:
        """What to call the job when it has no name: its program or file."""
        program = self.command[0] if self.command else self.source or self.remote_file or ""
        return program.rpartition("/")[2] or "job"

    @property
    def command_line(self) -> str | None:
        """What the job runs, as one shell-quoted line. None for a script that came from no file."""
        if self.is_shell_line:
            return self.command[-1]
        file = self.source or self.remote_file
        return shlex.join([file, *self.args] if file else self.command) or None

    @property
    def script_text(self) -> str:
        """What the job runs: the text of its script, or else its command."""
        return self.native or self.script or f"{self.command_line}\n"

    @property
    def sends_files(self) -> bool:
        return bool(self.upload or self.project or self.data)

    @property
    def is_recalled(self) -> bool:
        """Whether it runs again a job that qdeck didn't submit."""
        return bool(self.restart_of and "all" in self.unset and not self.source)

    def keys_in_use(self) -> set[str]:
        """The keys that a backend must honour. `parallel` counts as `smp`, `mpi` or `shards`."""
        keys = {each.name for each in fields(self) if getattr(self, each.name)}
        if self.parallel:
            keys.add(self.parallel.value)
        if self.scratch:
            keys |= {key for key in ("checkpoint", "resubmit") if getattr(self.scratch, key)}
        if self.native is None:
            keys.discard("args")
        return keys - _NEED_NO_BACKEND

    def keys_beyond(self, honoured: Iterable[str]) -> list[str]:
        """The keys in use that a backend with these `submit_keys` can't honour. All of them run a `command`."""
        return sorted(self.keys_in_use() - {*honoured, "command"})

    def without_secrets(self) -> "JobSpec":
        return replace(self, secrets={}, environment=None)


@dataclass(frozen=True, slots=True)
class ShellSpec:
    """A new interactive job."""

    queue: str | None = None
    pe: str | None = None
    slots: int | None = None
    memory: int | None = None
    time: int | None = None
    gpus: int | None = None
    gpu_type: str | None = None
    disk: int | None = None
    account: str | None = None
    qos: str | None = None
    requirements: str | None = None
    directives: tuple[str, ...] = ()
    unset: tuple[str, ...] = ()
    # Set by the daemon. The backend marks the shell's job with it, to find that job again.
    tag: str | None = None
    # As in JobSpec.
    environment: dict[str, str] | None = field(default=None, repr=False, compare=False)

    def request(self) -> dict[str, Any]:
        """What it asks of the scheduler, by job-file key."""
        return {key: value for key in SHELL_KEYS if (value := getattr(self, key)) not in (None, ())}

    def as_job(self) -> JobSpec:
        """The same request, for code that builds a job's."""
        return JobSpec(**self.request(), unset=self.unset, environment=self.environment)


@dataclass(frozen=True, slots=True)
class Resize:
    """New totals for a job; None leaves one as it is."""

    slots: int | None = None
    nodes: int | None = None
    memory: int | None = None
    time: int | None = None


@dataclass(frozen=True, slots=True)
class Restart:
    """How to run a job again."""

    change: Resize = Resize()
    # Only an array's failed tasks.
    failed_only: bool = False
    # Only those that failed for this cause, and only those that match these filters.
    cause: str | None = None
    filters: tuple[str, ...] = ()
    # With every job that follows it.
    downstream: bool = False
    # With the files and script that it ran before, in place of today's.
    same_code: bool = False
    fresh: bool = False
    overwrite: bool = False


def given(request: Resize) -> dict[str, Any]:
    """The values that were asked for."""
    return {key: value for key, value in asdict(request).items() if value is not None}


def literal_path(path: str) -> str:
    """The path as a `workdir` in which no variable is filled in."""
    return path.replace("$", "$$")
