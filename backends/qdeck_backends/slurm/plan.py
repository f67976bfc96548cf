"""Everything that a submit sends, worked out without asking the cluster."""

import posixpath
import re
from dataclasses import replace
from typing import NamedTuple

from qdeck_backends.interface import Plan
from qdeck_backends.jobscript import quote, quote_all, refuse_for_native, refuse_foreign_file, to_bytes
from qdeck_backends.jobscript.native import header_of
from qdeck_backends.jobscript.reruns import NEW_ENVIRONMENT, whole_array_exports
from qdeck_backends.slurm import jobs
from qdeck_backends.slurm.commands import ENCLOSING_JOB
from qdeck_backends.slurm.directives import amend, options_of, read_directives, with_first_command
from qdeck_backends.slurm.options import MEMORY, Options, as_words
from qdeck_backends.slurm.request import export_option, log_options, overridden, sbatch_options, usual_options
from qdeck_backends.slurm.script import around_native, preamble
from qdeck_backends.slurm.site import Site
from qdeck_backends.slurm.submit_line import STANDARD_INPUT
from qdeck_backends.transport.base import Command
from qdeck_store.config.loading import ClusterConfig
from qdeck_store.errors import UsageError
from qdeck_store.spec import JobSpec, Parallel

# A variable beats a directive, so those that the job has its own value for are removed. The rest may be the site's.
_VARIABLES = {
    "array": "SBATCH_ARRAY_INX",
    "time": "SBATCH_TIMELIMIT",
    **dict.fromkeys(MEMORY, "SBATCH_MEM_PER_"),
    "no-requeue": "SBATCH_REQUEUE",
    "requeue": "SBATCH_NO_REQUEUE",
}
_ARRAY_VARIABLES = {
    "SLURM_ARRAY_TASK_MIN": "first",
    "SLURM_ARRAY_TASK_MAX": "last",
    "SLURM_ARRAY_TASK_STEP": "step",
    "SLURM_ARRAY_TASK_COUNT": "count",
}
_SILENCING = ("wait", "quiet")
_UNSUPPORTED = {
    "test-only": "use --dry-run instead",
    "wrap": "give qdeck the command instead",
}
_BOURNE_SHELL = re.compile(r"#! *\S*/(?:env +)?(?:ba|da|k|z)?sh\s")
# $0 is a copy in Slurm's spool, so scripts find their own folder by asking Slurm for the job's Command.
_ASKS_FOR_ITS_PATH = re.compile(r"scontrol.*Command|squeue.*(?:%o|[Cc]ommand)")


class Submission(NamedTuple):
    # sbatch and its options, without the script.
    command: Command
    script: str
    args: tuple[str, ...]
    # The script's directives, and the options laid over them.
    options: Options
    # Where the script is saved first, if it has to be.
    script_file: str | None
    # The user's own file on the cluster. sbatch is given that if it has the same text, as it would be by hand.
    own_file: str | None
    # Slurm 22.05 fails a job whose logs have no folder.
    log_folders: tuple[str, ...]

    def sending(self, file: str | None) -> Command:
        """The whole command, with the script in this file or else on standard input."""
        if file:
            return replace(self.command, argv=[*self.command.argv, file, *self.args])
        operands = [STANDARD_INPUT, *self.args] if self.args else []
        return replace(self.command, argv=[*self.command.argv, *operands], stdin=to_bytes(self.script))


def with_its_own_folder(spec: JobSpec) -> JobSpec:
    """A script that says where it runs must find its uploads there."""
    if spec.native is None or spec.workdir or not spec.sends_files:
        return spec
    folder = options_of(spec).get("chdir", "")
    return replace(spec, workdir=folder) if folder.startswith("/") else spec


def build(
    spec: JobSpec, tag: str, folder: str, body: str, config: ClusterConfig, site: Site, shell: str = "/bin/sh"
) -> Plan:
    """`body` runs the command under `shell`; a native script has none, even in a sweep."""
    if spec.native is not None:
        refuse_for_native(spec, "an sbatch script")
        refuse_foreign_file(spec.native, "Slurm", "#SBATCH", "#PBS", "#BSUB")
    # sbatch refuses a script that asks for memory in two ways.
    sets_memory = not read_directives(amend("", add=spec.directives)).keys().isdisjoint(MEMORY)
    script = f"#!{shell}" if spec.native is None else spec.native
    script = amend(script, drop=MEMORY if sets_memory else (), add=spec.directives)
    own = read_directives(script)
    for name, remedy in _UNSUPPORTED.items():
        if name in own:
            raise UsageError(f"The directive --{name} can't be used here: {remedy}.")
    _check_cluster(own.get("clusters"), config, site)
    usual_export = site.sbatch_default("export") if spec.environment is None else spec.environment.get("SBATCH_EXPORT")
    options = usual_options(spec, own) | sbatch_options(spec, own)
    options |= export_option(spec, own.get("export") or usual_export or "ALL")
    dropped = {*overridden(options, own), *_SILENCING, "clusters"}
    script = amend(script, drop=dropped)
    is_array = "array" in options or "array" in own
    whole_array = whole_array_exports(spec, _ARRAY_VARIABLES)
    if spec.sweep and spec.native is not None:
        script = f"#!{shell}\n{header_of(script)}"
    if whole_array and not _BOURNE_SHELL.match(script) and any(name in script for name in _ARRAY_VARIABLES):
        raise UsageError("The script divides its work by the array's size, and is no sh script; restart all its tasks.")
    if spec.native is None:
        script = "\n".join([script, *whole_array, preamble(is_array, spec.parallel is Parallel.MPI) + body])
    elif spec.sweep:
        script = "\n".join([script, *whole_array, around_native(spec, tag, folder)])
    elif spec.array and _BOURNE_SHELL.match(script):
        script = with_first_command(script, "\n".join(["export QDECK_TASK_ID=$SLURM_ARRAY_TASK_ID", *whole_array]))
    if spec.workdir or "chdir" not in own:
        options |= {"chdir": folder} | log_options(spec, own, folder, is_array)
    # Sites give meaning to comments. Where the job has one, the tag goes in the script's file name instead.
    if "comment" not in own:
        options["comment"] = jobs.TAG_PREFIX + tag
    own_file = _own_file(spec, folder, config) if script == spec.native and "comment" not in own else None
    needs_file = "comment" in own or (not own_file and _ASKS_FOR_ITS_PATH.search(spec.native or ""))
    argv = ["sbatch", f"--clusters={site.cluster}"] if site.cluster else ["sbatch"]
    variables = {_VARIABLES.get(name) or f"SBATCH_{name.upper().replace('-', '_')}" for name in (*own, *options)}
    command = Command(
        [*argv, "--parsable", *as_words(options)],
        env=spec.secrets if spec.native is None else spec.env | spec.secrets,
        unset=(*ENCLOSING_JOB, "SBATCH_WAIT", "SBATCH_ARRAY_INX", *sorted(filter(str.isidentifier, variables))),
        # This becomes SLURM_SUBMIT_DIR, which a script's --chdir doesn't change.
        cwd=posixpath.dirname(spec.remote_file) if spec.remote_file and "chdir" in own else folder,
        base_env=spec.environment,
    )
    parents = {posixpath.dirname(own.get(name, "")) for name in ("output", "error")} if "chdir" in options else set()
    submission = Submission(
        command,
        script,
        args=spec.args if spec.native is not None and not spec.sweep else (),
        options={name: value for name, value in own.items() if name not in dropped} | options,
        script_file=f"{folder}/.qdeck-{tag}.sh" if needs_file else None,
        own_file=own_file,
        log_folders=tuple(sorted(f"{folder}/{each}" for each in parents if re.fullmatch(r"[^/~%][^%$\\]*", each))),
    )
    return Plan(spec, tag, folder, _preview(submission), submission, _notes(spec))


def _own_file(spec: JobSpec, folder: str, config: ClusterConfig) -> str | None:
    """Where the cluster should have the script, once the uploads are there."""
    if spec.remote_file or not spec.source:
        return spec.remote_file
    name = posixpath.basename(spec.source)
    if spec.sends_folder or name in spec.inputs:
        return posixpath.join(folder, name)
    return None if config.host else posixpath.abspath(posixpath.join(spec.origin, spec.source))


def _notes(spec: JobSpec) -> tuple[str, ...]:
    if not spec.is_recalled:
        return ()
    split = f"Slurm doesn't record quotes, so the script gets {len(spec.args)} arguments: {quote_all(spec.args)}"
    return (NEW_ENVIRONMENT, split) if len(spec.args) > 1 else (NEW_ENVIRONMENT,)


def _check_cluster(directive: str | None, config: ClusterConfig, site: Site) -> None:
    """qdeck sends a job only to the cluster that it follows, so it refuses one that is meant for another."""
    remedy = "Add a cluster to qdeck's config with `slurm_cluster` set to the one that you mean."
    if directive is not None and not site.is_among(directive):
        raise UsageError(
            f"The directive --clusters={directive} doesn't name {site.name}, which {config.name} is. {remedy}"
        )
    if directive is None and (problem := sent_elsewhere(site)):
        raise UsageError(f"{problem} Set `slurm_cluster` in the config of {config.name} to the one that you mean.")


def sent_elsewhere(site: Site) -> str | None:
    """A sentence, if the user's variables keep plain sbatch from sending a job to this cluster."""
    for name, value in site.variables:
        if not site.is_among(value):
            return f"{name} sends your jobs to {value}, but qdeck follows the Slurm cluster {site.name}."
    return None


def _preview(submission: Submission) -> str:
    file = submission.script_file or submission.own_file
    command = submission.sending(file)
    lines = [f"cd {quote(command.cwd or '.')}"]
    if command.env:
        lines.append(f"# With these variables set: {', '.join(command.env)}")
    lines.append(" \\\n    ".join(map(quote, command.argv)))
    where = "which holds" if file else "with this on its standard input"
    return "\n".join([*lines, f"# {where}:", submission.script])
