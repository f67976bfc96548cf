"""The keys `modules`, `conda`, `venv`, `container` and `setup`, as sh."""

import posixpath
import re

from qdeck_backends.jobscript.library import library
from qdeck_backends.jobscript.placeholders import Placeholders
from qdeck_backends.jobscript.quoting import path_word, quote, quote_all
from qdeck_store.errors import UsageError
from qdeck_store.spec import AUTO_VENV, ENVIRONMENT_KEYS, JobSpec

# Most tools of this kind need it, and the job's own script may be run by dash.
BASH = '"$(command -v bash || echo sh)"'
_ARGUMENTS = '"$@"'
# As in activation.sh.
_CONTAINER_MARK = "qdeck-container"


def in_environment(spec: JobSpec, launcher: str | None, line: str) -> str:
    """The words that set the job's environment up, and then become its command. They start in the job's folder."""
    whole_line = f"{launcher} {line}" if launcher else line
    if not (spec.subfolder or any(getattr(spec, key) for key in ENVIRONMENT_KEYS)):
        return whole_line
    steps = [*_tools(spec), *_venv(spec), *_container(spec)]
    steps += [f"qdeck_enter {quote(spec.subfolder)}"] if spec.subfolder else []
    steps += [f"qdeck_run_setup {quote(Placeholders(spec).line(entry))}" for entry in spec.setup]
    if not spec.container:
        return f"{BASH} -c {quote(_script(spec, [*steps, f'exec {_ARGUMENTS}']))} qdeck {whole_line}"
    # The container goes between the launcher and the program.
    steps.append(f"qdeck_container_options={'--nv' if spec.gpus else ''}")
    inside = f"{launcher or ''} {_CONTAINER_MARK} {line}"
    return f"{BASH} -c {quote(_script(spec, [*steps, f'qdeck_exec_in_container {_ARGUMENTS}']))} qdeck {inside}"


def venv_builder(spec: JobSpec) -> str:
    """bash that builds the job's `venv = "auto"` unless that is there, and prints its folder on the last line."""
    return _script(spec, [*_tools(spec), _find_venv(spec, "shared"), 'printf "\\n%s\\n" "${qdeck_venv%/*}"'])


def tool_finders(text: str, *, loads_modules: bool = False) -> list[str]:
    """The code that defines `module` and `conda activate`, where the sh in `text` uses them."""
    needs = {
        "find_module": loads_modules or re.search(r"\b(?:module|ml)\s", text),
        "find_conda": re.search(r"\b(?:conda|micromamba)\s+activate\b", text),
    }
    return [library(name) for name, is_needed in needs.items() if is_needed]


def _script(spec: JobSpec, steps: list[str]) -> str:
    finders = tool_finders(" ".join(spec.setup), loads_modules=bool(spec.modules))
    venv = [library("venv")] if spec.venv == AUTO_VENV else []
    return "\n".join([library("activation"), *finders, *venv, *steps])


def _path(spec: JobSpec, path: str) -> str:
    return path_word(Placeholders(spec).as_variables(path))


def _tools(spec: JobSpec) -> list[str]:
    lines = [f"qdeck_load_module {Placeholders(spec).word(name)}" for name in spec.modules]
    return lines + ([f"qdeck_activate_conda {_path(spec, spec.conda)}"] if spec.conda else [])


def _venv(spec: JobSpec) -> list[str]:
    if spec.venv != AUTO_VENV:
        return [f"qdeck_activate_venv {_path(spec, spec.venv)}"] if spec.venv else []
    packages = spec.venv_recipe.packages if spec.venv_recipe else ()
    imports = [posixpath.normpath(posixpath.join(each, part)) for each in packages for part in (".", "src")]
    return [
        _find_venv(spec, "any"),
        'qdeck_activate_venv "$qdeck_venv"',
        *(f"qdeck_import_from {quote(each)}" for each in imports),
    ]


def _find_venv(spec: JobSpec, where: str) -> str:
    if (recipe := spec.venv_recipe) is None:
        raise UsageError("venv: `auto` needs a uv.lock or a requirements.txt.")
    # The Python that builds it is part of what it is.
    python = ascii((spec.modules, spec.conda))
    return f"qdeck_find_venv {quote_all([where, recipe.root or '', python, str(len(recipe.packages)), *recipe.files])}"


def _container(spec: JobSpec) -> list[str]:
    if not spec.container:
        return []
    for key in ("conda", "venv"):
        if getattr(spec, key):
            raise UsageError(f"{key}: a container brings its own environment; leave one out, as with `--unset {key}`.")
    return [f"qdeck_check_container {path_word(spec.container)}"]
