"""The lines that start the user's own program."""

import posixpath
import re
from collections.abc import Callable, Mapping

from qdeck_backends.jobscript.activation import BASH, in_environment, tool_finders
from qdeck_backends.jobscript.dialect import Dialect
from qdeck_backends.jobscript.library import function, library
from qdeck_backends.jobscript.placeholders import Placeholders
from qdeck_backends.jobscript.quoting import digest, quote, quote_all
from qdeck_store.errors import UsageError
from qdeck_store.forms import Field
from qdeck_store.spec import JobSpec, Parallel

MPIEXEC_OPTION = Field("mpiexec", help="The sh words that start this job's MPI ranks, in place of the cluster's.")
_ITS_ARGUMENTS = '"$@"'


def exports(spec: JobSpec) -> list[str]:
    """Python holds its output back when that goes to a file, so a project's would not show as it comes."""
    is_followed = spec.project and spec.native is None
    return _exports("env", {"PYTHONUNBUFFERED": "1"} | spec.env if is_followed else spec.env, Placeholders(spec).word)


def secrets_file(secrets: Mapping[str, str]) -> str:
    """For the job to source, where the scheduler would show its variables to other users."""
    return "".join(f"{line}\n" for line in _exports("pass_env", secrets))


def _exports(key: str, variables: Mapping[str, str], as_word: Callable[[str], str] = quote) -> list[str]:
    for name in variables:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise UsageError(f"{key}: {name!r} is not a variable's name; use letters, digits and _.")
    return [f"export {name}={as_word(value)}" for name, value in variables.items()]


def script_printer(spec: JobSpec) -> list[str]:
    """The function that holds the text of `script`."""
    return [] if spec.script is None else [function("qdeck_print_script", f"printf %s {quote(spec.script)}")]


def write_script(spec: JobSpec) -> list[str]:
    """Lines that put `script` in the current folder. Its name follows from its text, so that tasks can share it."""
    if spec.script is None:
        return []
    name = re.sub(r"[^A-Za-z0-9._-]+", "_", posixpath.basename(spec.source or "script"))[-60:]
    return [
        f'qdeck_script="$PWD/.qdeck/{digest(spec.script)}/{name}"',
        library("write_script"),
    ]


def command_line(spec: JobSpec, dialect: Dialect) -> str:
    placeholders = Placeholders(spec)
    if spec.script is not None:
        line = " ".join([quote_all(_interpreter(spec.script)), '"$qdeck_script"', *map(placeholders.word, spec.args)])
    elif not spec.command:
        raise UsageError("command: the job has nothing to run.")
    elif spec.is_shell_line:
        # A container's image may lack the node's bash.
        shell = f"/bin/sh -c {quote(f'exec {BASH} ' + _ITS_ARGUMENTS)} sh" if spec.container else BASH
        own_line = placeholders.line(spec.command[-1])
        code = "\n".join([*tool_finders(own_line), own_line])
        line = f"{shell} -c {quote(code)}"
    elif spec.command[0].startswith("-"):
        # bash's exec would take such a name for an option of its own.
        line = f"env -- {placeholders.words(spec.command)}"
    else:
        line = placeholders.words(spec.command)
    launcher = spec.options.get(MPIEXEC_OPTION.name) or dialect.mpi
    return in_environment(spec, launcher if spec.parallel is Parallel.MPI else None, line)


def _interpreter(script: str) -> list[str]:
    """The #! line as the kernel splits it. Naming it spares the file an execute bit, which some mounts forbid."""
    first = script.partition("\n")[0]
    return (first[2:].strip().split(None, 1) if first.startswith("#!") else []) or ["/bin/sh"]
