"""Reading and amending a script's #SBATCH lines."""

import re
from collections.abc import Collection, Iterator, Sequence

from qdeck_backends.batch.directives import DirectiveSyntax, split_words
from qdeck_backends.slurm.options import Options, option_at
from qdeck_store.spec import JobSpec

_PREFIX = "#SBATCH"
_SYNTAX = DirectiveSyntax(_PREFIX, "sbatch", "--exclusive")
_WORD = re.compile(r"""#.*|(?:"[^"]*"|'[^']*'|\\.|[^\s#])+""")
_NEXT_COMPONENT = re.compile(rf"{_PREFIX}\s+(?:hetjob|packjob)\b", re.IGNORECASE)


def read_directives(script: str) -> Options:
    """The options that a script sets, by long name; of a heterogeneous job, those of its first part."""
    lines = script.split("\n")
    return {name: value for line in lines[: _header_end(lines)] for name, value, _ in _options(line)}


def options_of(spec: JobSpec) -> Options:
    """What a job's `native` script and its `directives` set."""
    return read_directives(amend(spec.native or "", add=spec.directives))


def amend(script: str, drop: Collection[str] = (), add: Sequence[str] = ()) -> str:
    """The script without some options, and with more directives after its own."""
    lines = script.split("\n")
    end = _header_end(lines)
    for index, line in enumerate(lines[:end]):
        options = list(_options(line))
        if any(name in drop for name, _, _ in options):
            kept = [written for name, _, written in options if name not in drop]
            lines[index] = " ".join([_PREFIX, *kept]) if kept else f"#{line}"
    return "\n".join([*lines[:end], *_SYNTAX.as_lines(add), *lines[end:]])


def with_first_command(script: str, command: str) -> str:
    lines = script.split("\n")
    lines.insert(_header_end(lines), command)
    return "\n".join(lines)


def _header_end(lines: Sequence[str]) -> int:
    """sbatch reads no further than the first command."""
    for index, line in enumerate(lines):
        if _NEXT_COMPONENT.match(line) or line.strip()[:1] not in ("", "#"):
            return index
    return len(lines)


def _options(line: str) -> Iterator[tuple[str, str, str]]:
    """Each option's long name, its value, and both as written."""
    if not line.startswith(_PREFIX):
        return
    words = [word for word in _WORD.findall(line[len(_PREFIX) :]) if not word.startswith("#")]
    start = 0
    while start < len(words):
        name, value, end = option_at(words, start)
        yield name, " ".join(split_words(value)), " ".join(words[start:end])
        start = end
