"""How a job was submitted, from its element in `qstat -xml -j`. The values of its variables stay behind."""

import posixpath
import shlex
import zlib
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

from qdeck_backends.gridengine import values
from qdeck_backends.gridengine.xmltext import holders, texts

# Bits of JB_type.
_INTERACTIVE, _BINARY, _ARRAY, _NO_SHELL = 0x1E, 0x40, 0x80, 0x100
_RANGE = ("RN_min", "RN_max", "RN_step")
_MAIL_LETTERS = {0x40000: "a", 0x80000: "b", 0x100000: "e", 0x400000: "s"}
_USUAL_PRIORITY = 1024
_OWN_PREFIX = "__SGE_PREFIX__"
_PATH_OPTIONS = {
    "-S": "JB_shell_list",
    "-i": "JB_stdin_path_list",
    "-o": "JB_stdout_path_list",
    "-e": "JB_stderr_path_list",
}


class Submitted(NamedTuple):
    # Where qsub ran.
    folder: str | None
    # The script's path, or the program of `-b y`. None for a script on standard input, and for a shell.
    program: str | None
    args: tuple[str, ...]
    is_binary: bool
    uses_shell: bool
    is_interactive: bool
    # The names that came from -v or -V, each with the `fingerprint` of its value.
    variables: dict[str, int]
    # Its request, but for its name, folder, holds and variables.
    directives: tuple[str, ...]

    def option(self, name: str) -> str | None:
        return next((shlex.split(each)[1] for each in self.directives if each.startswith(f"{name} ")), None)

    @property
    def account(self) -> str | None:
        """Its project, or else its accounting string."""
        return self.option("-P") or self.option("-A")

    @property
    def command(self) -> str | None:
        if self.program is None:
            return None
        words = [self.program, *self.args]
        # Grid Engine hands the words of `-b y` to a shell, unquoted.
        return " ".join(words) if self.is_binary and self.uses_shell else shlex.join(words)


def fingerprint(value: str) -> int:
    """Enough to tell that two values differ, and too little to guess a secret by."""
    return zlib.crc32(value.encode(errors="replace")) & 0xFFFF


def is_marked_as_array(job: Element) -> bool:
    return bool((values.count(job.findtext("JB_type")) or 0) & _ARRAY) or job.findtext("JB_is_array") == "true"


def parse_submitted(job: Element, hard: Element | None, soft: Element | None, queues: tuple[str, ...]) -> Submitted:
    kind = values.count(job.findtext("JB_type")) or 0
    variables = _pairs(job.find("JB_env_list"), "VA_variable", "VA_value")
    folder = variables.get(f"{_OWN_PREFIX}O_WORKDIR") or variables.get("SGE_O_WORKDIR")
    program = job.findtext("JB_script_file") or None
    if kind & _INTERACTIVE or program == "STDIN":
        program = None
    elif program and folder and not kind & _BINARY:
        program = posixpath.normpath(posixpath.join(folder, program))
    return Submitted(
        folder=folder,
        program=program,
        args=tuple(each.findtext("ST_name", "") for each in job.iterfind("JB_job_args/*")),
        is_binary=bool(kind & _BINARY),
        uses_shell=not kind & _NO_SHELL,
        is_interactive=bool(kind & _INTERACTIVE),
        variables={
            name: fingerprint(value)
            for name, value in variables.items()
            if name != "TERM" and not name.startswith((_OWN_PREFIX, "SGE_O_"))
        },
        directives=tuple(shlex.join(words) for words in (*_requests(job, hard, soft, queues), *_settings(job))),
    )


def _requests(job: Element, hard: Element | None, soft: Element | None, queues: tuple[str, ...]) -> Iterator[list[str]]:
    for scope, section in (("-soft", soft), ("-hard", hard)):
        for name, value in _pairs(section, "CE_name", "CE_stringval").items():
            yield [scope, "-l", f"{name}={value}"]
    if queues:
        yield ["-hard", "-q", ",".join(queues)]
    if pe := job.findtext("JB_pe"):
        bounds = [next(iter(texts(job, "JB_pe_range", tag)), "1") for tag in ("RN_min", "RN_max")]
        yield ["-pe", pe, "-".join(dict.fromkeys(bounds))]


def _settings(job: Element) -> Iterator[list[str]]:
    if is_marked_as_array(job):
        first, last, step = (next(iter(texts(job, "JB_ja_structure", tag)), "1") for tag in _RANGE)
        yield ["-t", f"{first}-{last}:{step}"]
    for option, section_name in _PATH_OPTIONS.items():
        for path in texts(job, section_name, "PN_path")[:1]:
            yield [option, path]
    for option, tag, unset in (
        ("-P", "JB_project", ""),
        ("-A", "JB_account", "sge"),
        ("-ckpt", "JB_checkpoint_name", ""),
        ("-ar", "JB_ar", "0"),
        ("-tc", "JB_ja_task_concurrency", "0"),
    ):
        if (value := job.findtext(tag, "")) not in ("", unset):
            yield [option, value]
    for option, tag in (("-j", "JB_merge_stderr"), ("-R", "JB_reserve")):
        if job.findtext(tag) == "true":
            yield [option, "y"]
    if job.findtext("JB_notify") == "true":
        yield ["-notify"]
    if rerun := {"1": "y", "2": "n"}.get(job.findtext("JB_restart", "")):
        yield ["-r", rerun]
    if (priority := values.count(job.findtext("JB_priority")) or _USUAL_PRIORITY) < _USUAL_PRIORITY:
        yield ["-p", str(priority - _USUAL_PRIORITY)]
    occasions = values.count(job.findtext("JB_mail_options")) or 0
    if letters := "".join(letter for bit, letter in _MAIL_LETTERS.items() if occasions & bit):
        yield ["-m", letters]
        for user, host in _pairs(job.find("JB_mail_list"), "MR_user", "MR_host").items():
            yield ["-M", f"{user}@{host}" if host else user]


def _pairs(section: Element | None, name: str, value: str) -> dict[str, str]:
    entries = [] if section is None else holders(section, name)
    return {each.findtext(name, ""): each.findtext(value, "") for each in entries}
