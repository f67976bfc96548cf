"""From the keys `grid`, `each` and `pack` to the rows of a sweep."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from qdeck_store.errors import UsageError
from qdeck_store.jobfile.grids import MAX_ROWS, grid_values
from qdeck_store.jobfile.sheets import read_sheet
from qdeck_store.spec import JobSpec, Sweep
from qdeck_store.text.safe import has_stray_bytes, listed, one_line
from qdeck_store.text.units import KIB, MIB, format_size

# The rows of a pack, with its warnings, must fit the part of a record that is read.
MAX_PACK = 500
# All the rows go to the daemon in one message, and a task's may go to its node in one variable.
MAX_SWEEP_BYTES = 16 * MIB
MAX_TASK_BYTES = 100 * KIB
TASKS_FOLDER = "tasks"

_IN_BRACES = re.compile(r"(?<![$%])\{([^\W\d][\w-]{0,40})\}")
_SAME_FOR_ALL = ("name", "queue", "account", "qos", "workdir", "container", "results", "id_file", "requirements")
_SAME_LISTS_FOR_ALL = ("upload", "data", "directives")


def variable_of(name: str) -> str:
    """The variable in which a task finds a parameter."""
    return "QDECK_PARAM_" + re.sub(r"[^A-Z0-9]", "_", name.upper())


def placeholder_pattern(names: Iterable[str]) -> re.Pattern[str]:
    """Finds each `{name}`. After a dollar sign, it is a shell's variable."""
    return re.compile(r"(?<!\$)\{(" + ("|".join(map(re.escape, names)) or "(?!)") + r")\}")


def for_every_row(spec: JobSpec, texts: Iterable[str]) -> list[str]:
    """What these texts become in the job's tasks, each once."""
    if not spec.sweep:
        return list(texts)
    names, pattern = spec.sweep.names, placeholder_pattern(spec.sweep.names)
    filled: list[str] = []
    for text in texts:
        parts = pattern.split(text)
        columns = [names.index(name) for name in parts[1::2]]
        for row in spec.sweep.rows if columns else [()]:
            parts[1::2] = [row[column] for column in columns]
            filled.append("".join(parts))
    return list(dict.fromkeys(filled))


def stray_braces(spec: JobSpec) -> list[str]:
    """Sentences on braces that were probably meant for a parameter, as the job leaves one of those unused."""
    names = spec.sweep.names if spec.sweep else ()
    text = "\n".join([*spec.command, *spec.args, *spec.env.values()])
    mentions = "\n".join([text, spec.script_text, *spec.setup])
    unused = [name for name in names if f"{{{name}}}" not in mentions and variable_of(name) not in mentions]
    strays = [word for word in dict.fromkeys(_IN_BRACES.findall(text)) if word not in names] if unused else []
    return [f"{{{word}}} stays as it is, because the parameters are {listed(names, 10)}." for word in strays[:3]]


def row_folder(spec: JobSpec, number: int) -> str:
    """Where a row's files are, from the job's folder. It is empty where the tasks share that, as a plain array's do."""
    return f"{spec.tasks_folder or TASKS_FOLDER}/{number}" if spec.sweep and spec.sweep.names else ""


def with_sweep(spec: JobSpec) -> JobSpec:
    """The job with the rows that its keys ask for, and an array that runs them."""
    if spec.pack is not None and not 1 <= spec.pack <= MAX_PACK:
        raise UsageError(f"pack: give a number from 1 to {MAX_PACK}.")
    pack = spec.pack if spec.pack != 1 else None
    if spec.grid or spec.each:
        if spec.array:
            raise UsageError(
                "array: a sweep makes its own array, with a task for each row. To run each row "
                "several times, add a parameter such as seed=1..5 to `grid`."
            )
        sweep = _product(spec)
        _refuse_misplaced(spec, sweep.names)
    elif spec.pack and not spec.array:
        raise UsageError("pack: only the tasks of `array`, `grid` or `each` can be packed.")
    elif pack:
        sweep = Sweep((), ((),) * len(numbers := tuple(spec.task_ids)), numbers)
    else:
        return replace(spec, pack=None)
    tasks = math.ceil(len(sweep.rows) / (pack or 1))
    return replace(spec, sweep=sweep, pack=pack, array=f"1-{tasks}" if tasks > 1 else "1")


def _product(spec: JobSpec) -> Sweep:
    """The file's rows change slowest, and the grid's last name fastest."""
    names: tuple[str, ...] = ()
    factors: list[Sequence[tuple[str, ...]]] = []
    if spec.each:
        sheet = read_sheet(Path(spec.each))
        _check_names(names := sheet.names, f"each: {spec.each}: line {sheet.header_line}")
        factors.append(sheet.rows)
    _check_names(names := (*names, *spec.grid), "grid")
    for name, text in spec.grid.items():
        if "\0" in text or has_stray_bytes(name + text):
            raise UsageError(f"grid: {one_line(name)}: a value holds a NUL character, or bytes that aren't UTF-8.")
        factors.append([(value,) for value in grid_values(name, text)])
        if (count := math.prod(map(len, factors))) > MAX_ROWS:
            raise UsageError(f"grid: it makes {count:,} rows or more, and the limit is {MAX_ROWS:,}.")
    count = math.prod(map(len, factors))
    size = sum(_size(factor) * (count // len(factor)) for factor in factors)
    if size > MAX_SWEEP_BYTES:
        raise UsageError(f"The sweep's values come to more than the limit of {format_size(MAX_SWEEP_BYTES)}.")
    rows, *others = factors
    for factor in others:
        rows = [row + more for row in rows for more in factor]
    return Sweep(names, tuple(rows), tuple(range(1, count + 1)))


def _size(rows: Iterable[tuple[str, ...]]) -> int:
    """With the quotes and commas that they are sent in."""
    return len('","'.join(itertools.chain.from_iterable(rows)).encode()) + 3


def _check_names(names: Sequence[str], place: str) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if not name or re.search(r"[{}]", name) or not name.isprintable():
            raise UsageError(
                f"{place}: {one_line(name, 40)!r} can't be a name; it needs one line of text, with no braces."
            )
        if (variable := variable_of(name)) in seen:
            both = f"{seen[variable]} and {name} would both be {variable}"
            raise UsageError(f"{place}: {f'{name} is there twice' if seen[variable] == name else both}; rename one.")
        seen[variable] = name


def _refuse_misplaced(spec: JobSpec, names: Sequence[str]) -> None:
    pattern = placeholder_pattern(names)
    texts = {key: getattr(spec, key) or "" for key in _SAME_FOR_ALL}
    texts |= {key: " ".join(getattr(spec, key)) for key in _SAME_LISTS_FOR_ALL}
    for key, text in texts.items():
        if found := pattern.search(text):
            raise UsageError(f"{key}: this is the same for all the tasks of a sweep, so it can't hold {found[0]}.")
