"""The `#$` lines of a script, as far as qdeck must know them. qsub is what acts on them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from qdeck_backends.batch.directives import DirectiveSyntax, split_words
from qdeck_backends.gridengine import values
from qdeck_backends.gridengine.site import MEMORY_NAMES, Site
from qdeck_store.spec import JobSpec

SYNTAX = DirectiveSyntax("#$", "qsub", "-l arch=lx-amd64", accepts=lambda text: text.replace("\t", " ").isprintable())

_BARE = frozenset({"-cwd", "-h", "-V", "-notify", "-terse", "-verify"})
_JOB_FILE_KEYS = {
    "-q": "queue",
    "-P": "account",
    "-A": "account",
    "-N": "name",
    "-t": "array",
    "-tc": "throttle",
    "-h": "hold",
    "-wd": "workdir",
}


@dataclass(slots=True)
class Directives:
    # The last value of each option; empty for one that takes none.
    options: dict[str, str] = field(default_factory=dict)
    requests: dict[str, str] = field(default_factory=dict)
    pe: str | None = None
    slots: int | None = None
    # As written, such as 2-8, of which `slots` is the least.
    slot_range: str = ""
    # From -v. One without a value takes that of qsub's environment.
    variables: dict[str, str | None] = field(default_factory=dict)

    def says_yes(self, option: str) -> bool:
        return self.options.get(option, "").lower().startswith("y")


def read(lines: Iterable[str]) -> Directives:
    words = [word for line in lines for word in split_words(line.removeprefix(SYNTAX.prefix), comments=True)]
    found, hard = Directives(), True
    for word, value, second in zip(words, [*words[1:], ""], [*words[2:], "", ""], strict=False):
        if word == "-clear":
            found, hard = Directives(), True
        elif word in ("-hard", "-soft"):
            hard = word == "-hard"
        elif word == "-pe":
            found.pe, found.slots = value, values.count(second.replace(",", "-").partition("-")[0]) or 1
            found.slot_range = second
        elif word == "-l":
            found.requests |= values.pairs(value) if hard else {}
        elif word == "-v":
            settings = (each.partition("=") for each in value.split(","))
            found.variables |= {name: text if equals else None for name, equals, text in settings}
        elif word.startswith("-") and (hard or word != "-q"):
            found.options[word] = "" if word in _BARE else value
    return found


def lines_of(spec: JobSpec) -> list[str]:
    return SYNTAX.lines_in(spec.native or "") + SYNTAX.as_lines(spec.directives)


def by_job_file_key(written: Directives, site: Site) -> dict[str, str]:
    """See `ReadsDirectives`."""
    keys = {_JOB_FILE_KEYS.get(option, option): value for option, value in written.options.items()}
    keys |= {f"-v {name}": "" for name in written.variables}
    if "workdir" in keys:
        keys["workdir"] = re.sub(r"^\$HOME(?=/|$)", "~", keys["workdir"])
    if written.pe:
        keys |= {"pe": written.pe, "slots": str(written.slots)}
    for typed, value in written.requests.items():
        name = site.resource(typed).name
        if name == "h_rt":
            keys["time"] = value
        elif name == site.memory.name or name in MEMORY_NAMES:
            keys["memory"] = value
        else:
            keys["gpus" if site.gpu and name == site.gpu.name else f"-l {name}"] = value
    return keys
