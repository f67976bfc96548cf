"""What a file of a scheduler's own kind can't be combined with."""

import re
from dataclasses import replace

from qdeck_backends.jobscript.command import MPIEXEC_OPTION
from qdeck_store.config.schedulers import DIRECTIVE_PREFIXES, FILES_THAT_ARE_NO_SCRIPTS
from qdeck_store.errors import UsageError
from qdeck_store.spec import ENVIRONMENT_KEYS, JobSpec, Parallel

# Further down, such lines are more likely a here-document's, in a script that submits others.
_HEADER = re.compile(r"(?:[ \t]*(?:#.*)?\n)*")
_DIRECTIVE = re.compile(rf"^({'|'.join(map(re.escape, DIRECTIVE_PREFIXES))})[ \t]+-", re.MULTILINE)


def refuse_for_native(spec: JobSpec, kind: str) -> None:
    """Refuses the keys that only `job_body` carries out, for a script that the scheduler runs itself."""
    launcher = spec.options.get(MPIEXEC_OPTION.name)
    keys = {"scratch": spec.scratch, "parallel": spec.parallel is Parallel.SHARDS, "mpiexec": launcher}
    for key, used in (keys | {key: getattr(spec, key) for key in ENVIRONMENT_KEYS}).items():
        if used:
            raise UsageError(f"{key}: {kind} runs as it is written. To use this key, give the file with --script.")


def as_script(spec: JobSpec) -> JobSpec:
    """A native script for `job_body` to run. The daemon starts it in its subfolder, unless a row has its own."""
    subfolder = spec.subfolder if spec.sweep and spec.sweep.names else ""
    return replace(spec, script=spec.native, native=None, subfolder=subfolder, source=spec.source or spec.remote_file)


def header_of(script: str) -> str:
    """The comments and directives before the first command, without the #! line."""
    header = _HEADER.match(script.partition("\n")[2] if script.startswith("#!") else script)
    return header[0] if header else ""


def refuse_foreign_file(text: str, scheduler: str, *understood: str) -> None:
    """Refuses a file whose directives are all another scheduler's, as it would run without what they ask for."""
    found = _DIRECTIVE.findall(header_of(text))
    if found and set(found).isdisjoint(understood):
        remedy = "To run it without them, give the file with --script, and its resources as flags."
        raise UsageError(f"native: {scheduler} can't honour the file's {found[0]} lines. {remedy}")
    for kind, pattern in FILES_THAT_ARE_NO_SCRIPTS.items():
        if not text.startswith("#!") and re.search(pattern, text):
            raise UsageError(f"native: {scheduler} can't run {kind}; use a TOML job file.")
