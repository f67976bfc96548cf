"""Where a job's logs are, from the patterns that Slurm keeps."""

import re
from collections.abc import Mapping

_SYMBOL = re.compile(r"%(\d{0,2})(.)")
_NUMBERS = frozenset("Aabjnt")
# What Slurm puts for %a outside an array.
NO_TASK = "4294967294"


def log_path(pattern: str, workdir: str, values: Mapping[str, str | None]) -> str | None:
    """`values` holds the meaning of each letter. None if one is needed that isn't known yet."""
    name = pattern.removeprefix(f"{workdir}/")
    folder = "" if name.startswith("/") and name == pattern else f"{workdir}/"
    if "\\" in name:
        return folder + re.sub(r"\\(.?)", lambda match: match[1], name)
    if "%" not in name:
        return folder + name
    try:
        return folder + _SYMBOL.sub(lambda match: _fill(match, values), name)
    except LookupError:
        return None


def _fill(match: re.Match[str], values: Mapping[str, str | None]) -> str:
    width, letter = match.groups()
    value = values.get(letter, match[0])
    if value is None:
        raise LookupError(letter)
    return value.zfill(min(10, int(width))) if width and letter in _NUMBERS else value


def symbols(
    job_id: str, raw: str | None, name: str | None, user: str | None, host: str | None
) -> dict[str, str | None]:
    """The letters' meanings for a batch script. A task has no raw id while it waits in a range."""
    parent, is_task, task = job_id.partition("_")
    return {
        "%": "%",
        "n": "0",
        "t": "0",
        "s": "batch",
        "j": raw,
        "J": raw,
        "x": name,
        "u": user,
        "N": host,
        "A": parent if is_task else raw,
        "a": task or NO_TASK,
        "b": (task or NO_TASK)[-1],
    }
