"""Where a job's logs are, from the patterns that Slurm keeps."""

import re
from functools import lru_cache
from typing import NamedTuple

from qdeck_store.ranges import place_for_number

# What Slurm puts for %a outside an array.
_NO_TASK = 4294967294
_SYMBOL = re.compile(r"%(\d{0,2})([%AabJjNnstux])")
_FIELDS = {"A": "{0:0>W}", "a": "{1:0>W}", "b": "{2:0>W}", "j": "{3:0>W}", "J": "{3:0>W}", "x": "{4}", "u": "{5}"}
_FIELDS |= {"N": "{6}", "%": "%", "s": "batch"}
_TASK_FIELD = re.compile(r"\{1:0>(\d+)\}")
# With these, its own names, Slurm takes the folder as it is. With any other, the folder is part of the pattern.
_DEFAULT_NAMES = ("slurm-%j.out", "slurm-%A_%a.out")


class Owner(NamedTuple):
    """Whose logs they are. A task has no raw id while it waits in a range, and no job a host before it starts."""

    raw_id: str | None
    name: str | None
    user: str | None
    host: str | None


def log_path(pattern: str, workdir: str, job_id: str, owner: Owner) -> str | None:
    """None if the pattern needs something that isn't known yet."""
    parent, is_task, task = job_id.partition("_")
    is_range = task.startswith("[")
    job_id = f"{parent}_{place_for_number()}" if is_range else job_id
    name = pattern.removeprefix(f"{workdir}/")
    if name == f"slurm-{owner.raw_id or parent}.out":
        # 22.05 fills in its default, and as if for a plain job.
        return f"{workdir}/slurm-{job_id}.out" if is_task else pattern
    if name in _DEFAULT_NAMES and (own_id := job_id if "%a" in name else owner.raw_id):
        return f"{workdir}/slurm-{own_id}.out"
    template = _template(pattern if pattern.startswith("/") else f"{workdir}/{pattern}")
    if (owner.raw_id is None and "{3" in template) or (owner.host is None and "{6}" in template):
        return None
    if is_range and "{2" in template:
        return None
    if is_range:
        template = _TASK_FIELD.sub(lambda field: place_for_number(int(field[1])), template)
    task = task or str(_NO_TASK)
    return template.format(parent if is_task else owner.raw_id, task, task[-1], *owner)


def literal(folder: str) -> str:
    """A folder as part of a pattern."""
    return folder.replace("%", "%%")


@lru_cache(maxsize=1024)
def _template(pattern: str) -> str:
    """The pattern for str.format. A backslash anywhere turns Slurm's symbols off."""
    text = pattern.replace("{", "{{").replace("}", "}}")
    return re.sub(r"\\(.?)", lambda match: match[1], text) if "\\" in text else _SYMBOL.sub(_field, text)


def _field(match: re.Match[str]) -> str:
    width = max(1, min(10, int(match[1] or 1)))
    return _FIELDS.get(match[2], "0" * width).replace("W", str(width))
