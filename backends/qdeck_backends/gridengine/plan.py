"""Everything that a submit sends, worked out without asking the cluster."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from qdeck_backends.gridengine import directives, script
from qdeck_backends.gridengine.directives import Directives
from qdeck_backends.gridengine.ids import Array, as_tasks, labels, plan_array, task_numbers
from qdeck_backends.gridengine.logs import Outputs, path_of_directive, with_home
from qdeck_backends.gridengine.request import account_options, job_name, request
from qdeck_backends.gridengine.site import Site
from qdeck_backends.jobscript import job_body, quote, refuse_for_native, refuse_foreign_file, safe_name, to_bytes
from qdeck_backends.jobscript.record import record_name
from qdeck_backends.transport.base import Account
from qdeck_store.errors import UsageError
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec
from qdeck_store.states import State
from qdeck_store.text import typed_json

_REPLY = re.compile(r"^(\d+)(?:\.(\d+-\d+:\d+)|\.\D*)?$", re.MULTILINE)
# Grid Engine expands $VARIABLES in a working directory, and keeps it in files of one setting a line.
_AWKWARD_FOLDER = re.compile(r"[^ -~]|[$\\]")


class PlannedJob(NamedTuple):
    """What is known of a job before it has a number."""

    job: Job
    outputs: Outputs | None = None
    indexes: str | None = None

    def jobs(self, reply: str, home: str) -> list[Job]:
        """The job or tasks that `qsub -terse` announced. A site's submit filter may print lines of its own."""
        if not (announced := _REPLY.findall(reply)):
            return []
        number, tasks = announced[-1]
        job = self.job._replace(id=number)
        jobs = as_tasks(job, task_numbers(tasks), self.indexes) if tasks else [job]
        return [self.with_paths(each, home) for each in jobs]

    def with_paths(self, job: Job, home: str) -> Job:
        if self.outputs is None or job.is_unread:
            return job
        stdout, stderr = self.outputs.path(job, "stdout", home), self.outputs.path(job, "stderr", home)
        return job._replace(workdir=self.job.workdir, stdout=stdout, stderr=stderr)

    def to_json(self) -> str:
        return typed_json.to_json(self)

    @classmethod
    def from_json(cls, text: str) -> "PlannedJob":
        return typed_json.from_json(text, cls)


class Places(NamedTuple):
    account: Account
    # The job's folder and its private one, and an sh word for the root of scratch.
    folder: str
    private_folder: str
    scratch: str
    # What runs qdeck's own script.
    shell: str = "/bin/sh"


class Submission(NamedTuple):
    options: list[str]
    text: str
    cwd: str
    # For the private folder.
    files: dict[str, bytes]
    planned: PlannedJob
    # The script's path and its arguments. Without them, qsub reads the text from its standard input.
    operands: tuple[str, ...] = ()
    # A job whose logs have no folder ends in Eqw.
    log_folders: tuple[str, ...] = ()


def build(
    spec: JobSpec, tag: str, site: Site, places: Places, after: Sequence[script.Dependency], projects: Sequence[str]
) -> Submission:
    lines = directives.lines_of(spec)
    written = directives.read(lines)
    _refuse_misfits(spec, written, places.folder)
    array = plan_array(spec.task_ids) if spec.array else None
    name = job_name(spec) if spec.name or "-N" not in written.options else None
    asked = request(spec, written, site)
    cwd = places.account.home if _AWKWARD_FOLDER.search(places.folder) else places.folder
    outputs, log_options = _outputs(spec, written, places, cwd, array)
    waits_for = [*dict.fromkeys(each.number for each in after), *labels(tag, array.indexes if array else None)]
    # A default request file or a directive could otherwise keep qsub from answering.
    options = ["-terse", "-sync", "n", "-b", "n"]
    if name:
        options += ["-N", name]
    options += asked.options + _key_options(spec, written, array, projects) + log_options
    options += ["-hold_jid", ",".join(waits_for)]
    files: dict[str, bytes] = {}
    operands: tuple[str, ...] = ()
    if array and array.indexes:
        files["indexes"] = f"{array.indexes}\n".encode()
    if spec.native is not None and not script.needs_wrapper(spec, array):
        text = "\n".join([spec.native.removesuffix("\n"), *directives.SYNTAX.as_lines(spec.directives), ""])
        if spec.args:
            files["script"] = to_bytes(text)
            operands = (posixpath.join(places.private_folder, "script"), *spec.args)
    else:
        options += ["-S", places.shell]
        text = "\n".join([f"#!{places.shell}", *lines, ""])
        # The limit may come from a directive or the queue.
        timed = replace(spec, time=asked.size.time)
        check = script.check_of(after, site) if after else ""
        text += script.prelude(timed, places.private_folder, array, check)
        if check:
            files["predecessors"] = to_bytes(check)
        if spec.native is None:
            dialect = script.dialect(site.settings, is_warned=asked.is_warned)
            if spec.sweep and not spec.sweep.names and not spec.parallel:
                dialect = replace(dialect, task_variable=script.TASK_VARIABLE)
            text += job_body(timed, dialect, tag=tag, folder=quote(places.folder), scratch=places.scratch)
            # For the jobs that will come after it.
            files["record"] = to_bytes(posixpath.join(places.folder, record_name(tag, None)))
        elif spec.sweep:
            text += script.around_native(spec, written, site.settings, tag, places.folder)
            files["record"] = to_bytes(posixpath.join(outputs.workdir, record_name(tag, None)))
        else:
            text += script.native_launcher(spec, written, array)
            files["script"] = to_bytes(spec.native)
    job = Job(
        "",
        State.HELD if spec.hold or "-h" in written.options else State.PENDING,
        name=name or written.options["-N"],
        user=places.account.user,
        queue=(spec.queue or written.options.get("-q", "")).partition("@")[0] or None,
        slots=asked.slots,
        nodes=asked.size.nodes,
        memory=asked.size.memory,
        time_limit=asked.size.time,
        gpus=asked.size.gpus,
        account=spec.account or written.options.get("-P") or written.options.get("-A"),
        reservation=written.options.get("-ar"),
        tag=tag,
        workdir=places.folder if spec.native is None else outputs.workdir,
    )
    planned = PlannedJob(job, outputs, array.indexes if array else None)
    return Submission(options, text, cwd, files, planned, operands, _log_folders(outputs))


def _log_folders(outputs: Outputs) -> tuple[str, ...]:
    """Those inside the job's folder. One elsewhere that is missing is more likely a mistake."""
    parents = {posixpath.dirname(path) for path in (outputs.stdout, outputs.stderr) if path}
    plain = (each for each in parents if re.fullmatch(r"[^/~$][^$]*", each))
    return tuple(sorted(posixpath.join(outputs.workdir, each) for each in plain))


def _key_options(spec: JobSpec, written: Directives, array: Array | None, projects: Sequence[str]) -> list[str]:
    """For the keys that ask for no resource."""
    options = account_options(spec.account, projects)
    if array:
        options += ["-t", array.option]
    if spec.throttle:
        options += ["-tc", str(spec.throttle)]
    if spec.hold:
        options.append("-h")
    if spec.scratch and spec.scratch.checkpoint and "-r" not in written.options:
        options += ["-r", "y"]
    return options


def _refuse_misfits(spec: JobSpec, written: Directives, folder: str) -> None:
    if spec.throttle and not (spec.array or "-t" in written.options):
        raise UsageError("throttle: only an array can be throttled.")
    if spec.native is None:
        if "-t" in written.options:
            raise UsageError("directives: ask for tasks with the key array, not with -t.")
        return
    refuse_for_native(spec, "a qsub script")
    if not directives.SYNTAX.lines_in(spec.native):
        refuse_foreign_file(spec.native, "Grid Engine")
    if _AWKWARD_FOLDER.search(folder):
        raise UsageError(f"workdir: Grid Engine can't start a qsub script in {folder!r}; use plain ASCII without $.")


def _outputs(
    spec: JobSpec, written: Directives, places: Places, cwd: str, array: Array | None
) -> tuple[Outputs, list[str]]:
    """Where the logs go, and the options that send them there."""
    options, workdir = ["-cwd"], cwd
    is_given_beside_workdir = "-wd" in directives.read(directives.SYNTAX.as_lines(spec.directives)).options
    if "-wd" in written.options and (is_given_beside_workdir or not spec.workdir):
        options = []
        workdir = posixpath.normpath(posixpath.join(cwd, with_home(written.options["-wd"], places.account.home)))
    paths = {option: path_of_directive(written.options.get(option)) for option in ("-o", "-e")}
    if spec.native is None:
        stem = f"{safe_name(spec)}-$JOB_ID" + (".$TASK_ID" if array else "")
        stem = stem if cwd == places.folder else posixpath.join(places.private_folder, stem)
        for option, suffix in (("-o", "out"), ("-e", "err")):
            if not paths[option]:
                paths[option] = path = f"{stem}.{suffix}"
                options += [option, path]
        if "-j" not in written.options:
            options += ["-j", "n"]
    return Outputs(workdir, paths["-o"], paths["-e"], written.says_yes("-j")), options
