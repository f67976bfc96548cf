"""HTCondor's part of the job script. The job's folder is stood in for by job/ in the machine's sandbox."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files

from qdeck_backends.jobscript import Dialect, job_body, quote, scratch_root
from qdeck_backends.jobscript.command import secrets_file
from qdeck_backends.jobscript.environment import environment_file
from qdeck_backends.jobscript.library import library, settings
from qdeck_backends.jobscript.placeholders import Placeholders
from qdeck_backends.jobscript.quoting import QDECK_VARIABLE
from qdeck_backends.jobscript.record import RECORDS
from qdeck_backends.jobscript.staging import CHECKPOINTS, RESCUED, caller, has_store, pattern_words
from qdeck_backends.transport.sh_files import sh_file
from qdeck_store.config.loading import ClusterConfig
from qdeck_store.jobfile.sweeps import for_every_row
from qdeck_store.spec import JobSpec

JOB_SCRIPT, RESULTS_SCRIPT, CHECKPOINTS_SCRIPT, SECRETS = "job.sh", "results.sh", "checkpoints.sh", "secrets.sh"
RECORD_SCRIPT = "record.sh"
ENVIRONMENT = "environment.sh"
INPUTS = "job"
# The exit code by which a job asks to be queued again.
AGAIN = 85
_MOST_NAMED_FILES = 1000
_SET_BY_HTCONDOR = re.compile(r"(?i:_condor_\w+)|\w+_THREADS|\w+_THREAD_LIMIT|GOMAXPROCS|CUBACORES|BATCH_SYSTEM")


def own_files(spec: JobSpec, tag: str, config: ClusterConfig, own: str, more_inputs: Sequence[str]) -> dict[str, str]:
    """The job's script, and the files that go to the machine with it."""
    found = {JOB_SCRIPT: _job_script(spec, tag, config, own, more_inputs), RESULTS_SCRIPT: _whole_file(RESULTS_SCRIPT)}
    found[RECORD_SCRIPT] = _whole_file(RECORD_SCRIPT)
    if has_store(spec):
        found[CHECKPOINTS_SCRIPT] = _whole_file(CHECKPOINTS_SCRIPT)
    if spec.secrets:
        # A file, because anyone may read the environment in a job's ad.
        found[SECRETS] = secrets_file(spec.secrets)
    return found


def files_in_place(spec: JobSpec, tag: str, config: ClusterConfig, own: str, folder: str) -> dict[str, str]:
    """For a job that runs in its own folder, and so needs nothing carried."""
    dialect = replace(_dialect(spec), requeue=f"exit {AGAIN}")
    lines = [f". {quote(f'{own}/{SECRETS}')} || exit"] if spec.secrets else []
    if spec.serves:
        unseen = (
            f"qdeck: The job's environment could not be set up: the machine can't see {folder}, where its files are."
        )
        lines.insert(0, f"[ -d {quote(folder)} ] || {{ echo {quote(unseen)} >&2; exit 78; }}")
    body = job_body(spec, dialect, tag=tag, folder=quote(folder), scratch=scratch_root(config))
    found = {JOB_SCRIPT: _start(spec, own) + "\n".join([*lines, body])}
    return found | ({SECRETS: secrets_file(spec.secrets)} if spec.secrets else {})


def environment(spec: JobSpec, login: Mapping[str, str]) -> str:
    """It stays on the access point, so only a machine that shares its files gets it. A container keeps its own."""
    if any(re.search(r"(?i)container|docker|singularity", each.partition("=")[0]) for each in spec.directives):
        return ""
    return environment_file({name: value for name, value in login.items() if not _SET_BY_HTCONDOR.fullmatch(name)})


def _start(spec: JobSpec, own: str) -> str:
    """The job's id and its task come first among the script's arguments, and then a sweep's rows."""
    rows = ['qdeck_arguments=$(shift 2; echo "$*")'] if spec.sweep else []
    return "\n".join(
        ["#!/bin/sh", settings(environment=f"{own}/{ENVIRONMENT}"), *rows, sh_file(__package__, "preamble")]
    )


def _dialect(spec: JobSpec) -> Dialect:
    return Dialect(
        job_id="$qdeck_id",
        task_id="$qdeck_task",
        rows='echo "$qdeck_arguments"',
        slots=f"${{qdeck_slots:-{spec.slots or 1}}}",
        time_limit="$(qdeck_least_limit)",
        # Only a job that ends by itself gets its files back.
        awaits_limit=False,
    )


def _job_script(spec: JobSpec, tag: str, config: ClusterConfig, own: str, more_inputs: Sequence[str]) -> str:
    dialect = replace(
        _dialect(spec),
        before_exit="qdeck_send_results",
        kill_loses_files=True,
        carry_record=f'sh "$qdeck_sandbox/{RECORD_SCRIPT}" "{RECORDS}/${{qdeck_record##*/}}"',
    )
    if has_store(spec):
        dialect = replace(
            dialect,
            find_checkpoints="qdeck_carry_back find_stores",
            load_checkpoint="qdeck_carry_back load",
            after_save='qdeck_carry keep "$qdeck_changed"',
            requeue=f"qdeck_carry keep notes && qdeck_send_results && exit {AGAIN}",
            before_exit='[ "$qdeck_status" -ne 0 ] || qdeck_carry keep notes\nqdeck_send_results',
        )
    lines = _move_inputs(more_inputs) if more_inputs else []
    lines.append(f"sh ./{RESULTS_SCRIPT} begin")
    lines += [f". ./{SECRETS} && rm -f {SECRETS}"] if spec.secrets else []
    body = job_body(spec, dialect, tag=tag, folder=INPUTS, scratch=scratch_root(config))
    return _start(spec, own) + "\n".join([*lines, library("carry", __package__), body])


def _move_inputs(paths: Sequence[str]) -> list[str]:
    """Hidden ones go by name, since HTCondor keeps hidden files of its own beside them."""
    hidden = [name for name in map(posixpath.basename, paths) if name.startswith(".")]
    return [sh_file(__package__, "more_inputs"), " ".join(["qdeck_move_inputs *", *map(quote, hidden)])]


@cache
def _whole_file(name: str) -> str:
    """With its first line, as HTCondor runs these as programs."""
    return (files(__package__) / "sh" / name).read_text(encoding="utf-8")


def link_script(spec: JobSpec, inputs: str) -> str:
    """The sh, run in the job's folder, that fills `inputs` with links to what the job takes to its machine."""
    copy_in = map(Placeholders(spec).as_variables, spec.scratch.copy_in if spec.scratch else ())
    patterns = [each for pattern in copy_in for each in _for_any_task(pattern)]
    lines = [
        settings(into=inputs, rescued=RESCUED),
        caller("qdeck_uploads", map(quote, spec.inputs)),
        caller("qdeck_words", map(quote, _paths(spec))),
        caller("qdeck_inputs", pattern_words("copy_in", patterns)),
        library("lists"),
        library("links", __package__),
        # Chirp makes no folders.
        f"mkdir -p {RECORDS} 2>/dev/null",
        *([f"mkdir -p {CHECKPOINTS} || exit"] if has_store(spec) else []),
        "qdeck_link_inputs",
    ]
    return "\n".join([*lines, ""])


def _for_any_task(pattern: str) -> list[str]:
    """Patterns that match whatever the variables will hold, with the brackets as wildcards and as their own text."""
    if not QDECK_VARIABLE.search(pattern):
        return [pattern]
    return list(dict.fromkeys(QDECK_VARIABLE.sub("*", each) for each in (pattern, pattern.replace("[", "[[]"))))


def _paths(spec: JobSpec) -> list[str]:
    """The words of a command, or of a shell line in it, that could be files in the job's folder."""
    words = (part for word in spec.command for part in (word, *re.split(r"""[\s=<;|&"']+""", word)))
    filled = for_every_row(spec, list(dict.fromkeys(words))[:_MOST_NAMED_FILES])
    inside = (word for word in filled if 0 < len(word) < 256 and word[0] not in "/-$" and ".." not in word.split("/"))
    return list(dict.fromkeys(map(posixpath.normpath, inside)))
