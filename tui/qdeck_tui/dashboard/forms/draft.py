"""A job as the submit form holds it: a job file, and the user's edits to it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qdeck_store.errors import UsageError
from qdeck_store.forms import Field, Kind, normal_key
from qdeck_store.jobfile.building import JOB_FIELDS, STAGING_FIELDS, JobFile, build_job, read_job_file, remote_file
from qdeck_store.jobfile.grids import read_grid
from qdeck_store.jobfile.projects import LOCAL_PATH_KEYS
from qdeck_store.spec import JobSpec

OPTION = "options."
_STAGING = {each.name for each in STAGING_FIELDS}


class Draft:
    """Its keys are flat: `copy_in` for the [scratch] table's, and `options.KEY` for the [options] table's."""

    def __init__(self, file: JobFile | None = None) -> None:
        self.file = file or JobFile({}, Path.cwd())
        # None removes a key.
        self.edits: dict[str, Any] = {}

    def values(self, cluster: str) -> dict[str, Any]:
        written = _edited(self.file.values_for(cluster), self.edits)
        # An edited grid is text already, and may be only half typed.
        if written.get("grid") and "grid" not in self.edits:
            written["grid"] = read_grid(written["grid"])
        staging, options = _table(written.pop("scratch", {})), _table(written.pop("options", {}))
        return written | staging | {OPTION + key: value for key, value in options.items()}

    def spec(self, cluster: str) -> JobSpec:
        return self.file.stamped(
            build_job(_edited(self.file.values_for(cluster), self.edits), self.file.origin, cluster)
        )

    def shape(self, cluster: str) -> JobSpec:
        """Like `spec`, for judging where it fits: any queue will do, and the command may be still to come."""
        values = _edited(self.file.values_for(cluster), self.edits | {"queue": None})
        unsaid = {} if values.keys() & {"command", "script", "native"} else {"command": "true"}
        return build_job(values | unsaid, self.file.origin, cluster)

    def save(self, path: Path, cluster: str) -> None:
        """An edit of something that the file sets for this cluster alone stays with this cluster."""
        from qdeck_store.config.editing import save_job_file

        if path.suffix.lower() != ".toml":
            raise UsageError("A job file's name ends in .toml.")
        # A file with a half-typed grid could not be opened again.
        read_grid(self.edits.get("grid") or {})
        overrides = dict(self.file.overrides)
        theirs = Draft(JobFile(dict(overrides.get(cluster, {})), self.file.origin)).values(cluster)
        if own := {key: value for key, value in self.edits.items() if key in theirs}:
            overrides[cluster] = _edited(overrides[cluster], own)
        values = _edited(self.file.values, {key: value for key, value in self.edits.items() if key not in own})
        if path.parent != self.file.origin:
            values = self._moved(values, path.parent)
            overrides = {name: self._moved(table, path.parent) for name, table in overrides.items()}
        tables = {key: values.pop(key, None) for key in ("grid", "env", "scratch", "options")}
        blank = {each.name: None for each in JOB_FIELDS if each.name not in tables}
        named = cluster if self.file.cluster else None
        save_job_file(path, {"cluster": named} | blank | values | tables | {"clusters": overrides})
        self.file, self.edits = read_job_file(path), {}

    def _moved(self, values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
        """Relative paths start at the job file's folder, so they change when it does."""

        def move(path: Any) -> Any:
            if isinstance(path, list):
                return [move(each) for each in path]
            if not isinstance(path, str) or path.startswith(("/", "~")) or remote_file(path):
                return path
            moved = os.path.relpath(self.file.origin / path, folder)
            return f"{moved}/" if path.endswith("/") else moved

        return {key: move(value) if normal_key(key) in LOCAL_PATH_KEYS else value for key, value in values.items()}


def _table(value: object) -> dict[str, Any]:
    return {normal_key(key): each for key, each in Field("table", Kind.TABLE).parse(value).items()}


def _edited(written: Mapping[str, Any], edits: Mapping[str, Any]) -> dict[str, Any]:
    values = {normal_key(key): value for key, value in written.items()}
    for key, value in edits.items():
        if table := "scratch" if key in _STAGING else "options" if key.startswith(OPTION) else None:
            entries = _table(values.get(table, {})) | {key.removeprefix(OPTION): value}
            values[table] = {name: each for name, each in entries.items() if each is not None} or None
        else:
            values[key] = value
    return {key: value for key, value in values.items() if value is not None}
