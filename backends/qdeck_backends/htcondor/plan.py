"""What is sent for a command or script, and for a description of the user's own."""

import glob
import os
import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from qdeck_backends.htcondor import macros, parts, request, script
from qdeck_backends.htcondor.classads import among
from qdeck_backends.htcondor.directives import Description, QueueStatement, read_description, with_arguments
from qdeck_backends.htcondor.event_logs import own_log
from qdeck_backends.htcondor.named_files import NamedFiles, count_jobs, named_files
from qdeck_backends.htcondor.private_folders import private_folder
from qdeck_backends.htcondor.site import Site
from qdeck_backends.interface import Plan
from qdeck_backends.jobscript import job_folder, quote, quote_all, refuse_for_native, safe_name, upload_map
from qdeck_backends.jobscript.rows import rows_of_tasks
from qdeck_backends.jobscript.staging import has_store
from qdeck_store.config.loading import ClusterConfig
from qdeck_store.errors import UsageError
from qdeck_store.jobfile.task_ranges import format_tasks
from qdeck_store.sessions import Serves
from qdeck_store.spec import JobSpec, Staging

# How many jobs wait in the queue at once, of an array too large for one submit.
_MOST_IDLE = 2000
_RESERVED = frozenset(
    {"executable", "arguments", "initialdir", "transfer_output_files"}
    | {"transfer_executable", "preserve_relative_paths", "my.postcmd"}
)
# By default a schedd keeps a spooled job for ten days, whether its results have been fetched or not.
_UNTIL_FETCHED = {"leave_in_queue": "JobStatus == 4 && StageOutFinish =?= undefined", "My.QdeckSpooled": "true"}
_OWN_FOLDER = re.compile(r"qdeck-[0-9a-f]{12}/?$")
_STREAMING = "stream_output = true\nstream_error = true\n"


class Submission(NamedTuple):
    description: str
    # Where condor_submit runs: the job's folder, or one inside it if the description reaches up with `..`.
    cwd: str
    # The sh that readies `cwd`.
    preparation: str
    # Where HTCondor is to log the events of jobs that name no log.
    event_log: str
    # A folder of qdeck's own, and the files to write there.
    private_folder: str | None = None
    own_files: Mapping[str, str] = {}
    is_spooled: bool = False

    @property
    def argv(self) -> list[str]:
        return ["condor_submit", "-terse", *(["-spool"] if self.is_spooled else []), "-"]

    def without_streaming(self) -> "Submission":
        """Only qdeck's own default goes. A directive that asks for streaming comes later, and stays."""
        return self._replace(description=self.description.removeprefix(_STREAMING)) if self.private_folder else self


def plan_command(spec: JobSpec, tag: str, config: ClusterConfig, home: str, site: Site) -> Plan:
    if spec.container and "://" in spec.container:
        # A pool's machines fetch and cache such images themselves.
        spec = replace(
            spec,
            container=None,
            directives=(*spec.directives, f"container_image = {macros.text('container', spec.container)}"),
        )
    written = request.settings_in(spec)
    spec = _with_container(spec, written.get("container_image", ""), config)
    folder = checked_folder(job_folder(spec, tag, config, home), spec)
    own = private_folder(config, home, tag)
    if re.search(r"[,$\n\r]", own):
        raise UsageError(f"job_root: HTCondor can't transfer files from {own!r}; choose a plainer path.")
    is_spooled = bool(config.options.get("spool"))
    more_inputs = [*_urls(spec), *filter(None, map(str.strip, written.get("transfer_input_files", "").split(",")))]
    transfers = written.get("should_transfer_files", "no" if config.options.get("shared_files") else "yes").lower()
    # Notebooks that were saved in a sandbox would go with it when the job is removed.
    in_place = transfers in ("no", "false") or spec.serves is Serves.NOTEBOOK
    if in_place and (more_inputs or is_spooled):
        raise UsageError("A job that runs in place can't use `spool`, or have HTCondor fetch files for it.")
    if is_spooled and has_store(spec):
        raise UsageError("checkpoint: with `spool`, a running job can't reach its folder to save there.")
    if in_place:
        files = script.files_in_place(spec, tag, config, own, folder)
        transfer = {"should_transfer_files": "NO"}
        if transfers not in ("no", "false"):
            # Many machines see the folder without having its FileSystemDomain.
            transfer = {"should_transfer_files": "YES", "transfer_output_files": '""'}
    else:
        files = script.own_files(spec, tag, config, own, more_inputs)
        # HTCondor sends the executable of its own accord.
        inputs = [f"{own}/{name}" for name in (script.INPUTS, *files) if name != script.JOB_SCRIPT]
        transfer = {
            "want_io_proxy": "true",
            "should_transfer_files": "YES",
            "transfer_input_files": ", ".join([*inputs, *more_inputs]),
            "transfer_output_files": f"{script.INPUTS}/",
            "My.PostCmd": macros.string("script", script.RESULTS_SCRIPT),
        }
        if spec.workdir and not spec.restart_of:
            transfer["My.QdeckSharesFolder"] = "true"
    job_id = "$(Cluster).$(Process)" if spec.array else "$(Cluster)"
    defaults = {
        "executable": f"{own}/{script.JOB_SCRIPT}",
        "arguments": f"{job_id} $(task){' $(rows)' if spec.sweep else ''}" if spec.array else job_id,
        "output": f"{safe_name(spec)}-{job_id}.out",
        "error": f"{safe_name(spec)}-{job_id}.err",
        "erase_output_and_error_on_restart": "false",
        **(_staged(spec.scratch) if spec.scratch else {}),
        **(_UNTIL_FETCHED if is_spooled else {}),
    }
    named = replace(spec, name=spec.name or re.sub(r"[$\n\r]", "_", spec.default_name))
    requested = transfer | request.requested(named, tag) | request.time_limit(spec.time or 0)
    has_logs_there = transfer["should_transfer_files"] == "YES" and not is_spooled
    streams = config.options.get("stream_logs", True) and site.allows_streaming and has_logs_there
    lines = [*request.lines(defaults), *request.directives(spec, _RESERVED), *request.lines(requested)]
    lines += request.removal_for_retries(spec)
    event_log = own_log(config, home, tag)
    lines += [] if is_spooled else _default_log(event_log)
    description = (_STREAMING if streams else "") + "\n".join([*lines, *_queue(spec, site)]) + "\n"
    links = "" if in_place else script.link_script(spec, f"{own}/{script.INPUTS}")
    submission = Submission(description, folder, links, event_log, own, files, is_spooled)
    return Plan(spec, tag, folder, _preview(submission, spec), submission)


def _with_container(spec: JobSpec, image: str, config: ClusterConfig) -> JobSpec:
    """An image that a directive names on this machine goes to the job's folder, where HTCondor looks for it."""
    is_here = image and not image.startswith("/") and (Path(spec.origin) / image).exists()
    if (
        is_here
        and not spec.project
        and (config.host or spec.upload)
        and not {image, "."} & set(spec.upload)
        and not has_store(spec)
    ):
        return replace(spec, upload=(*spec.upload, image))
    return spec


def _urls(spec: JobSpec) -> list[str]:
    for url in spec.upload_urls:
        if re.search(r"[,\s]", url):
            raise UsageError(f"upload: HTCondor can't take a comma or a space in {url!r}.")
    return [macros.text("upload", url) for url in spec.upload_urls]


def _default_log(path: str) -> list[str]:
    """HTCondor itself looks, since a description may name its log in a branch or in an included file."""
    return ["if ! defined log", "if ! defined UserLog", f"log = {macros.text('job_root', path)}", "endif", "endif"]


def _staged(staging: Staging) -> dict[str, str]:
    lines = {"My.QdeckStaged": "true"}
    if staging.resubmit:
        lines["on_exit_remove"] = f"ExitCode =!= {script.AGAIN} || NumJobCompletions > {staging.resubmit}"
    return lines


def _queue(spec: JobSpec, site: Site) -> list[str]:
    if not (tasks := spec.task_ids):
        return ["queue"]
    lines = {"My.QdeckTask": "$(task)"}
    if len(tasks) > site.most_jobs and not spec.throttle:
        if spec.hold:
            raise UsageError(f"hold: an array of more than {site.most_jobs:,} tasks can't start held.")
        lines["max_idle"] = str(_MOST_IDLE)
    if spec.throttle or "max_idle" in lines:
        lines["My.QdeckTasks"] = macros.string("array", spec.array or "")
    if spec.sweep:
        items = (f"{task} {rows}" for task, rows in rows_of_tasks(spec).items())
        return [*request.lines(lines), "queue task, rows from (", *items, ")"]
    return [*request.lines(lines), f"queue task in ({' '.join(map(str, tasks))})"]


def plan_native(spec: JobSpec, tag: str, config: ClusterConfig, home: str) -> Plan:
    assert spec.native is not None
    if spec.sweep:
        raise UsageError("A submit description makes its own jobs, so it can't take grid, each or pack.")
    if spec.pass_env:
        raise UsageError("pass_env: a description's environment is in its job's ad, which every user can read.")
    refuse_for_native(spec, "a submit description")
    description = read_description(with_arguments(spec.native, spec.args))
    is_on_cluster = bool(spec.remote_file or (spec.workdir and not spec.source))
    base, named = _locate(description, spec)
    uploads: list[str]
    if spec.project:
        # Its snapshot has all the files, and `workdir` is the folder in there that it is submitted from.
        origin, uploads = base, []
    elif is_on_cluster:
        # Files of the same names on this machine have nothing to do with it.
        origin, uploads = base, []
        named = named_files(description, Path(os.devnull))
    elif config.host or spec.workdir or spec.upload:
        origin, uploads = named_uploads(named, base, spec, is_sure=not description.has_branches)
    else:
        origin, uploads = base, []
    spec = replace(spec, origin=str(origin), upload=(*uploads, *rebased(spec, origin))) if not spec.project else spec
    folder = job_folder(spec, tag, config, home)
    cwd = checked_folder(posixpath.normpath(posixpath.join(folder, base.relative_to(origin).as_posix())), spec)
    requested = request.requested(spec, tag) | {"My.QdeckFolder": macros.string("workdir", cwd)} | _rerun(spec)
    wanted = parts.narrowed(description, spec.part)
    total = count_jobs(wanted, Path(os.devnull) if is_on_cluster else base) if spec.array else None
    if total is not None and spec.task_ids[-1] >= total:
        raise UsageError(f"array: this picks among the description's own processes, which are 0 to {total - 1}.")
    event_log = own_log(config, home, tag)
    is_spooled = bool(config.options.get("spool"))

    def additions(batch: QueueStatement) -> list[str]:
        own = dict(_UNTIL_FETCHED) if is_spooled else {}
        # A description that names a group for only some of its jobs has taken no default for the others.
        takes_default = "account" not in config.defaults.syntax and {"account", "all"}.isdisjoint(spec.unset)
        if takes_default and "account" not in request.by_job_file_key({**batch.settings, **request.settings_in(spec)}):
            own |= request.accounting(config.account)
        if spec.upload_urls:
            earlier = batch.settings.get("transfer_input_files", "").strip('"')
            own["transfer_input_files"] = ", ".join(filter(None, [earlier, *_urls(spec)]))
        if len(description.batches) > 1:
            own["My.QdeckStatement"] = str(description.batches.index(batch) + 1)
        return [
            *_environment(spec, wanted, batch),
            *request.directives(spec),
            *request.lines(own | requested),
            *request.removal_for_retries(spec),
            *([] if is_spooled else _default_log(event_log)),
        ]

    folders = [each for each in named.folders if each != "."]
    preparation = f"mkdir -p -- {quote_all(folders or ['.'])}\n"
    submission = Submission(wanted.amended(additions), cwd, preparation, event_log, is_spooled=is_spooled)
    return Plan(spec, tag, folder, _preview(submission, spec), submission)


def _environment(spec: JobSpec, description: Description, batch: QueueStatement) -> list[str]:
    """The lines that add `env` to the description's own environment, which must not be lost on the way."""
    if not spec.env:
        return []
    own = batch.settings.get("environment") or batch.settings.get("env", "")
    if own and description.has_branches:
        raise UsageError("env: the description's environment may depend on an `if`, so set the variables there.")
    lines = request.lines({"environment": macros.environment(spec.env, own)})
    if description.includes and not own and batch is description.batches[0]:
        return [
            "if defined environment",
            "error : An included file sets the environment, so qdeck can't add to it.",
            "endif",
            *lines,
        ]
    return lines


def _locate(description: Description, spec: JobSpec) -> tuple[Path, NamedFiles]:
    """Paths start from the current folder, as for condor_submit, unless the files are beside the description."""
    bases = dict.fromkeys(Path(os.path.abspath(each)) for each in (spec.origin, Path(spec.source or ".").parent))
    if spec.project:
        bases = {Path(spec.origin, spec.subfolder): None}
    readings = [(base, named_files(description, base)) for base in bases]
    return max(readings, key=lambda each: sum(os.path.exists(each[0] / path) for path in each[1].inputs))


def named_uploads(named: NamedFiles, base: Path, spec: JobSpec, *, is_sure: bool) -> tuple[Path, list[str]]:
    """The folder that holds all the named files, and their paths from it. With `workdir`, some may be there already."""
    matches = [path for pattern in named.patterns for path in sorted(glob.glob(pattern, root_dir=base))]
    # A restart names the job's own folder, which must keep its layout.
    reaches_up = not spec.workdir or bool(_OWN_FOLDER.search(spec.workdir))
    paths = []
    for name in (*named.inputs, *matches):
        path = Path(os.path.normpath(base / name))
        if not path.exists() and is_sure and not spec.workdir:
            raise UsageError(
                f"The description names {name}, which is not in {base}; if it is on the cluster, give workdir."
            )
        if path.exists() and (path.is_relative_to(base) or reaches_up):
            paths.append(path)
    origin = Path(os.path.commonpath([base, *paths]))
    return origin, [path.relative_to(origin).as_posix() for path in dict.fromkeys(paths)]


def rebased(spec: JobSpec, origin: Path) -> list[str]:
    if origin == Path(spec.origin):
        return list(spec.upload)
    paths = upload_map(spec).values()
    return [path.relative_to(origin).as_posix() if path.is_relative_to(origin) else str(path) for path in paths]


def _rerun(spec: JobSpec) -> dict[str, str]:
    """`array` picks among a description's own jobs."""
    if not spec.array:
        return {}
    return {
        "My.QdeckSkip": f"!{among('ProcId', spec.task_ids)}",
        # For a factory, whose processes can't be asked until they are made.
        "My.QdeckPicked": macros.string("array", format_tasks(spec.task_ids)),
        "noop_job": "QdeckSkip",
        "skip_filechecks": "true",
    }


def checked_folder(folder: str, spec: JobSpec) -> str:
    """A job factory expands even plain macros in its folder, and 23.9 takes a last backslash for a slash."""
    if re.search(r"\$\$\(|[\n\r]|[\\ ]$", folder) or (spec.throttle and re.search(r"\$\w*\(", folder)):
        raise UsageError(f"workdir: HTCondor can't work in {folder!r}.")
    return folder


def _preview(submission: Submission, spec: JobSpec) -> str:
    sections = [
        f"cd {quote(submission.cwd)}",
        f"{quote_all(submission.argv)}\n# with this on its standard input:",
        submission.description,
    ]
    for name, text in submission.own_files.items():
        shown = f"# The values of {', '.join(spec.secrets)}\n" if name == script.SECRETS else text
        sections += [f"# {submission.private_folder}/{name} holds:", shown]
    return "\n".join([*sections, "# Before the submit, this runs in the same folder:", submission.preparation])
