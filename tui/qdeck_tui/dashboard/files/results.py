"""Fetching a job's results, and comparing its code with the user's."""

from functools import cache
from typing import Any

from qdeck import fetching, provenance
from qdeck_store.answers import Progress
from qdeck_store.records import Job
from qdeck_store.text.units import plural
from qdeck_tui.dashboard.drawing.spans import Line, wrapped
from qdeck_tui.dashboard.forms.job_files import short
from qdeck_tui.dashboard.forms.page import Page
from qdeck_tui.dashboard.jobs.script import code_lines
from qdeck_tui.dashboard.threads import on_loop
from qdeck_tui.dashboard.views.base import View

_TONES = {"+": "ok", "-": "bad", "@": "info"}


async def fetch_results(view: View[Any], job: Job) -> None:
    def show(progress: Progress) -> None:
        view.show_activity(f"Fetching {job.ref} {progress.done / (progress.total or 1):.0%}")

    report = on_loop(show)
    with view.working(f"Fetching {job.ref}", job.ref):
        results, notes = await view.session.run_noting(lambda session: fetching.fetch(session, job, progress=report))
        view.notify("\n".join([f"Fetched {plural(len(results.paths), 'file')} to {short(results.into)}", *notes]))
        results.raise_if_incomplete()


async def show_diff(view: View[Any], job: Job) -> None:
    lines = None
    with view.working("Comparing"):
        lines = provenance.as_text(await view.session.run(provenance.diff, job)).splitlines()
    if lines is None:
        return

    @cache
    def draw(width: int) -> list[Line]:
        drawn = code_lines(lines, width, f"qdeck diff {job.ref}", lambda line: _TONES.get(line[:1], ""))
        return drawn or wrapped("No file differs.", width, "dim")

    await view.app.push_screen(Page(f"From the code of {job.ref} to yours now", draw))
