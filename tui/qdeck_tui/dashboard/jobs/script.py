"""Showing a job's script."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from qdeck import scripts
from qdeck_store.records import Job
from qdeck_tui.dashboard.drawing.spans import Line, folded, wrapped
from qdeck_tui.dashboard.forms.page import Page
from qdeck_tui.dashboard.views.base import View

_MOST_LINES = 2000


def script_lines(text: str, width: int, command: str) -> list[Line]:
    return code_lines(text.rstrip("\n").split("\n"), width, command, _tone_of)


def code_lines(lines: Sequence[str], width: int, command: str, tone_of: Callable[[str], str]) -> list[Line]:
    """`command` is the one that prints a long text in full."""
    drawn = [part for line in lines[:_MOST_LINES] for part in folded(line, width, tone_of(line))]
    if len(lines) > _MOST_LINES:
        drawn += wrapped(f"… `{command}` prints the rest.", width, "dim")
    return drawn


def _tone_of(line: str) -> str:
    """Directives stand out, and comments step back."""
    if re.match(r"#[^\s!]", line):
        return "info"
    return "dim" if line.lstrip().startswith("#") else ""


async def show_script(view: View[Any], job: Job) -> None:
    found = None
    with view.working("Reading the script"):
        found = await view.session.run(scripts.script, job)
    if found is None:
        return

    @cache
    def draw(width: int) -> list[Line]:
        lines = script_lines(found.text, width, f"qdeck script {job.ref}")
        if found.command and found.command.strip() != found.text.strip():
            return [*folded(found.command, width, "bold"), [], *lines]
        return lines

    await view.app.push_screen(Page(f"What {job.ref} runs", draw))
