"""Fetching a job's results, and comparing its code with the user's."""

from functools import cache
from typing import Any

from qdeck import fetching, provenance
from qdeck_store.answers import Progress
from qdeck_store.records import Job
from qdeck_store.text.units import plural
from qdeck_tui.dashboard.drawing.spans import Line, folded, wrapped
from qdeck_tui.dashboard.forms.job_files import short
from qdeck_tui.dashboard.forms.page import Page
from qdeck_tui.dashboard.threads import on_loop
from qdeck_tui.dashboard.views.base import View

_MOST_LINES = 2000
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
        drawn = [part for line in lines[:_MOST_LINES] for part in folded(line, width, _TONES.get(line[:1], ""))]
        if len(lines) > _MOST_LINES:
            drawn += wrapped(f"… `qdeck diff {job.ref}` prints the rest.", width, "dim")
        return drawn or wrapped("No file differs.", width, "dim")

    await view.app.push_screen(Page(f"From the code of {job.ref} to yours now", draw))
