"""`venv = "auto"`: finding what describes the environment, and having the login host build it."""

import asyncio
import os
import posixpath
import re
from dataclasses import replace
from pathlib import Path

from qdeck_backends.jobscript import FolderBackend
from qdeck_backends.jobscript.activation import venv_builder
from qdeck_backends.transport.base import Command, Report
from qdeck_daemon.actions.folders import lock_of
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_store.answers import Progress
from qdeck_store.config.tomlfile import read_toml
from qdeck_store.errors import Refused, UsageError
from qdeck_store.spec import AUTO_VENV, JobSpec, VenvRecipe
from qdeck_store.text.safe import decode, read_text

# In the `job_root`.
ENVIRONMENTS = ".qdeck-environments"

_LONGEST_BUILD = 3 * 3600
_LINES_SHOWN = 20
_INCLUDED = re.compile(r"^\s*(?:-r|-c|--requirement|--constraint)[\s=]*([^\s#]+)", re.MULTILINE)
_LOCAL = re.compile(r"^\s*(?:(?:-e|--editable)[\s=]+)?(?:file:)?(\.[^\s#\[;]*)", re.MULTILINE)


async def with_recipe(link: ClusterLink, spec: JobSpec) -> JobSpec:
    if spec.venv != AUTO_VENV or spec.native is not None:
        return replace(spec, venv_recipe=None)
    recipe = await asyncio.to_thread(_find_recipe, Path(spec.origin), spec.subfolder)
    if isinstance(link.backend, FolderBackend):
        recipe = replace(recipe, root=posixpath.join(await link.backend.job_root(), ENVIRONMENTS))
    return replace(spec, venv_recipe=recipe)


def _find_recipe(origin: Path, subfolder: str) -> VenvRecipe:
    """The nearest one, from where the job starts upwards."""
    for folder in (Path(subfolder), *Path(subfolder).parents):
        if (origin / folder / "uv.lock").is_file():
            return _from_lock(origin, folder)
        if (origin / folder / "requirements.txt").is_file():
            return _from_requirements(origin, folder)
    raise UsageError(f"venv: `auto` needs a uv.lock or a requirements.txt, and {origin} has neither.")


def _from_lock(origin: Path, folder: Path) -> VenvRecipe:
    listed = read_toml(origin / folder / "uv.lock").get("package", [])
    sources = [each.get("source", {}) for each in listed if isinstance(each, dict)]
    packages = [_inside(folder, each[kind]) for each in sources for kind in ("editable", "directory") if kind in each]
    files = [folder / "uv.lock", folder / ".python-version"]
    return VenvRecipe(tuple(each.as_posix() for each in files if (origin / each).is_file()), tuple(packages))


def _from_requirements(origin: Path, folder: Path) -> VenvRecipe:
    files, packages = [_inside(folder, "requirements.txt")], []
    for name in files:
        text = read_text(origin / name)
        included = (_inside(Path(name).parent, each) for each in _INCLUDED.findall(text) if "://" not in each)
        files += [each for each in included if each not in files]
        packages += [_inside(folder, each) for each in _LOCAL.findall(text)]
    # These say what a package needs, or are the package itself.
    more = (posixpath.normpath(f"{each}/{name}") for each in packages for name in (".", "pyproject.toml", "setup.py"))
    files += [name for name in more if (origin / name).is_file()]
    return VenvRecipe(tuple(files), tuple(each for each in packages if (origin / each).is_dir()))


def _inside(folder: Path, path: str) -> str:
    name = os.path.normpath(folder / path)
    if name.startswith("/") or name.split("/")[0] == "..":
        raise UsageError(f"venv: the environment needs {path}, which is outside the job's folder and so is not sent.")
    return name


async def build(link: ClusterLink, spec: JobSpec, folder: str, report: Report) -> str | None:
    """Gives the environment's folder. Where there is no login host, each node builds its own."""
    if not (spec.venv_recipe and spec.venv_recipe.root):
        return None
    argv = ["bash", "-c", venv_builder(spec)]
    command = Command(argv, cwd=folder, env=spec.env | spec.secrets, timeout=_LONGEST_BUILD, scheduler=False)
    report(Progress("Preparing the Python environment", 0, 2))
    # One at a time, since each holds a session that polling might need.
    async with lock_of(link.name, ENVIRONMENTS):
        result = await link.transport.run(command)
    if result.status:
        result = result._replace(stdout=_masked(result.stdout, spec), stderr=_masked(result.stderr, spec))
        said = decode(result.stderr).strip().splitlines()[-_LINES_SHOWN:]
        lines = [line.removeprefix("qdeck: ") for line in said]
        raise Refused("\n".join([f"Nothing was submitted. {lines[-1] if lines else result.complaint}", *lines[:-1]]))
    return os.fsdecode(result.stdout).splitlines()[-1]


def _masked(output: bytes, spec: JobSpec) -> bytes:
    """Each line of a secret is hidden on its own, since a tool may indent it or quote only a part."""
    lines = {line.strip() for secret in spec.secrets.values() for line in os.fsencode(secret).splitlines()}
    for line in sorted(filter(None, lines), key=len, reverse=True):
        output = output.replace(line, b"***")
    return output
