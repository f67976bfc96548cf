"""Running a DAG file through condor_submit_dag, in the file's own folder."""

import glob
import os
import posixpath
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from qdeck_backends.batch.replies import last_words
from qdeck_backends.htcondor import macros, request, submit
from qdeck_backends.htcondor.dag_file import DagFiles, dag_files
from qdeck_backends.htcondor.plan import checked_folder, named_uploads, rebased
from qdeck_backends.interface import Plan
from qdeck_backends.jobscript import job_folder, quote, quote_all, refuse_for_native
from qdeck_backends.transfer.remote_files import run_or_refuse
from qdeck_backends.transport.base import Command, Result, Transport
from qdeck_backends.transport.sh_files import sh_argv, sh_file
from qdeck_store.config.loading import ClusterConfig
from qdeck_store.errors import BadReply, Refused, UsageError
from qdeck_store.spec import JobSpec
from qdeck_store.text.safe import decode, listed, one_line, printable

# Each node's description has its own say on these, so the config's defaults for them are passed over.
KEYS_OF_NODES = ("slots", "memory", "time", "gpus", "gpu_type", "disk", "requirements")
_REFUSED_KEYS = ("array", "sweep", "pack", "retries", "pass_env", "upload_urls")
# With these it would submit nothing, or submit where qdeck doesn't look. An option may be shortened.
_REFUSED_OPTIONS = re.compile(r"--?(?:no_s\w*|r|re[mote]*|schedd.*|h|help|vers\w*)", re.IGNORECASE)
_SUBMITTED = re.compile(rb"submitted to cluster \d+")
_SUBMIT_FAILED = re.compile(rb"ERROR: condor_submit failed.*")


class DagSubmission(NamedTuple):
    options: tuple[str, ...]
    file: str
    cwd: str
    # Empty folders here, which its nodes need there.
    folders: tuple[str, ...]
    # Whether its folder is new, so that any lock file in there is only a copy.
    is_copy: bool


def plan_dag(spec: JobSpec, tag: str, config: ClusterConfig, home: str) -> Plan:
    _check(spec, config)
    notes: list[str] = []
    folders: tuple[str, ...] = ()
    if spec.remote_file:
        folder = cwd = job_folder(spec, tag, config, home)
        file = posixpath.relpath(spec.remote_file, cwd)
    else:
        base, file = Path(os.path.abspath(spec.source or "")).parent, os.path.basename(spec.source or "")
        found = dag_files(spec.native or "", base)
        spec = _with_uploads(spec, config, base, file, found)
        folder = job_folder(spec, tag, config, home)
        # In a project, the daemon may have put the subfolder that it was submitted from into `workdir`.
        is_in_subfolder = spec.subfolder and spec.workdir and folder.endswith(f"/{spec.subfolder}")
        start = Path(spec.origin, spec.subfolder if is_in_subfolder else "")
        cwd = posixpath.normpath(posixpath.join(folder, os.path.relpath(base, start)))
        folders = tuple(each for each in found.named.folders if each != "." and (base / each).is_dir())
        if found.missing and not spec.workdir:
            notes.append(
                f"The DAG names files that are not here, so a node must make them: {listed([*found.missing], 5)}."
            )
        rescues = sorted(glob.glob(_rescue_pattern(file), root_dir=base))
        if rescues and not (spec.fresh or spec.restart_of or spec.args):
            notes.append(f"It skips the nodes that {printable(rescues[-1])} marks as done; --fresh runs them all.")
    if re.search(r"""[\s"'$,\\]""", file):
        raise UsageError(f"native: condor_submit_dag can't take a DAG file named {file!r}; give it a plainer name.")
    is_copy = spec.sends_files and not spec.workdir
    options = _options(spec, tag, checked_folder(cwd, spec), is_copy=is_copy)
    submission = DagSubmission(options, f"./{file}" if file.startswith("-") else file, cwd, folders, is_copy)
    preview = f"cd {quote(cwd)}\n{quote_all(['condor_submit_dag', *options, submission.file])}\n"
    return Plan(spec, tag, folder, preview, submission, notes=tuple(notes))


def _rescue_pattern(file: str) -> str:
    return f"{glob.escape(file)}.rescue[0-9][0-9][0-9]"


def _check(spec: JobSpec, config: ClusterConfig) -> None:
    refuse_for_native(spec, "a DAG")
    if not (spec.source or spec.remote_file):
        raise UsageError("native: a DAG must be a file, beside the files that it names.")
    if spec.project and spec.source and not Path(os.path.abspath(spec.source)).is_relative_to(spec.project):
        raise UsageError(f"native: {printable(spec.source)} is outside the project, so it would not be sent.")
    if config.options.get("spool"):
        raise UsageError("A DAG can't be spooled, as DAGMan must see its files; use a cluster without `spool`.")
    for key in KEYS_OF_NODES:
        if getattr(spec, key) is not None:
            raise UsageError(f"{key}: each node of a DAG asks for its own; set it in the node's submit description.")
    for key in _REFUSED_KEYS:
        if getattr(spec, key):
            raise UsageError(f"{key}: a DAG makes its own jobs, so it can't take this.")
    for word in spec.args:
        if _REFUSED_OPTIONS.fullmatch(word):
            raise UsageError(f"args: qdeck couldn't follow a DAG that is submitted with {word}.")


def _with_uploads(spec: JobSpec, config: ClusterConfig, base: Path, file: str, found: DagFiles) -> JobSpec:
    if spec.project:
        return spec
    if not (config.host or spec.workdir or spec.upload):
        return replace(spec, origin=str(base))
    found.named.add_input(file)
    found.named.patterns[_rescue_pattern(file)] = None
    if spec.sends_folder:
        found.named.inputs[os.path.relpath(spec.origin, base)] = None
    origin, uploads = named_uploads(found.named, base, spec, is_sure=False)
    # The folder itself is among the job's own uploads, which have rules of their own.
    uploads = [each for each in uploads if not (spec.sends_folder and origin / each == Path(spec.origin))]
    return replace(spec, origin=str(origin), upload=(*uploads, *rebased(spec, origin)))


def _options(spec: JobSpec, tag: str, cwd: str, *, is_copy: bool) -> tuple[str, ...]:
    settings = request.requested(replace(spec, name=None, throttle=None), tag)
    settings["My.QdeckFolder"] = macros.string("workdir", cwd)
    if spec.name:
        settings["My.JobBatchName"] = macros.string("name", spec.name)
    options = [word for line in (*request.directives(spec), *request.lines(settings)) for word in ("-append", line)]
    options += ["-maxjobs", str(spec.throttle)] if spec.throttle else []
    options += ["-include_env", ",".join(spec.env)] if spec.env else []
    # Otherwise condor_submit_dag refuses a folder that has the files of an earlier run.
    options += ["-update_submit"] if is_copy or spec.project or spec.restart_of else []
    return (*options, *(["-force"] if spec.fresh else []), *spec.args)


async def prepare(transport: Transport, spec: JobSpec, dag: DagSubmission) -> None:
    script = sh_file(__package__, "dag_folder")
    occasion = "copy" if dag.is_copy else "restart" if spec.restart_of else "in-place"
    commands = [
        Command(["mkdir", "-p", "--", dag.cwd], scheduler=False),
        Command(sh_argv(script, dag.file, occasion, *dag.folders), cwd=dag.cwd, scheduler=False),
    ]
    await run_or_refuse(transport, commands, "Can't prepare the DAG's folder")


async def send(transport: Transport, spec: JobSpec, dag: DagSubmission) -> None:
    argv = ["condor_submit_dag", *dag.options, dag.file]
    check_reply(await transport.run(Command(argv, env=spec.env, cwd=dag.cwd, base_env=spec.environment)))


def check_reply(result: Result) -> None:
    if _SUBMITTED.search(result.stdout):
        return
    if result.status == 0:
        raise BadReply(f"condor_submit_dag gave no job id: {last_words(result, submit.ERROR_PREFIX)}")
    if b"already exist" in result.stderr + result.stdout:
        raise Refused(
            "This DAG has run in that folder before, or still does. `qdeck restart` goes on from there, "
            "and --fresh starts over."
        )
    if _SUBMIT_FAILED.search(result.stderr + result.stdout):
        # Only condor_submit's own words tell a refusal from a lost answer.
        if not (words := _SUBMIT_FAILED.sub(b"", result.stderr).strip()):
            raise BadReply("condor_submit failed, and didn't say why.")
        submit.parse_reply(result._replace(stdout=b"", stderr=words))
    if result.status > 127:
        raise BadReply(f"condor_submit_dag was cut short: {result.complaint}")
    raise Refused(f"HTCondor refused the DAG: {one_line(decode(result.stderr or result.stdout[:200]))}")
