"""Which files go to the job's folder, and under what names."""

import glob
import os
from collections.abc import Container
from pathlib import Path, PurePosixPath

from qdeck_store.errors import UsageError
from qdeck_store.spec import JobSpec


def upload_map(spec: JobSpec) -> dict[str, Path]:
    """Files and folders here, by their names in the job's folder. What lies outside `origin` goes by base name."""
    origin = Path(os.path.abspath(spec.origin))
    files: dict[str, Path] = {}
    for pattern in spec.upload:
        for match in _matches(pattern, origin):
            source = Path(os.path.normpath(origin / match))
            kept = not os.path.isabs(match) and source.is_relative_to(origin)
            name = source.relative_to(origin).as_posix() if kept else source.name
            if not name:
                raise UsageError(f"upload: {pattern!r} is the whole file system.")
            for each, path in _entries(source) if name == "." else [(name, source)]:
                _check_readable(path)
                if files.setdefault(each, path) != path:
                    raise _clash(each, files[each], path)
    return {name: path for name, path in files.items() if not _goes_with_a_folder(name, files)}


def needs_sending(spec: JobSpec, name: str, path: Path, present: Container[str]) -> bool:
    """On a restart, a file that is there and hasn't changed here is left alone: the job may have made it a result."""
    if spec.uploaded_at is None or name not in present:
        return True
    try:
        return path.is_file() and max(path.stat().st_ctime, path.lstat().st_ctime) >= spec.uploaded_at
    except OSError:
        return True


def _matches(pattern: str, origin: Path) -> list[str]:
    path = os.path.expanduser(pattern)
    if path and os.path.lexists(origin / path):
        return [path]
    if found := sorted(glob.glob(path, root_dir=origin, recursive=True)):
        return found
    raise UsageError(f"upload: nothing matches {pattern!r}" + ("." if os.path.isabs(path) else f" in {origin}."))


def _entries(folder: Path) -> list[tuple[str, Path]]:
    _check_readable(folder)
    return [(child.name, child) for child in sorted(folder.iterdir())]


def _check_readable(path: Path) -> None:
    if not (os.path.isfile(path) or os.path.isdir(path)):
        raise UsageError(f"upload: {path} is neither a file nor a folder, nor a link to one.")
    if not os.access(path, os.R_OK):
        raise UsageError(f"upload: {path} can't be read.")


def _goes_with_a_folder(name: str, files: dict[str, Path]) -> bool:
    for parent in PurePosixPath(name).parents:
        if folder := files.get(str(parent)):
            if folder / PurePosixPath(name).relative_to(parent) != files[name]:
                raise _clash(str(parent), folder, files[name])
            return True
    return False


def _clash(name: str, first: Path, second: Path) -> UsageError:
    return UsageError(f"upload: {first} and {second} would both need the name {name!r} in the job's folder.")
