"""Deleting finished jobs from their cluster, once the user has seen what goes with them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from qdeck import deleting
from qdeck_store.records import Job
from qdeck_tui.dashboard.drawing.spans import wrapped
from qdeck_tui.dashboard.forms.dialog import Confirm
from qdeck_tui.dashboard.jobs.acting import named, tell
from qdeck_tui.dashboard.views.base import View

_MOST_NAMED = 5


async def ask_and_delete(view: View[Any], jobs: Sequence[Job]) -> None:
    with view.working("Looking at the files…"):
        previews = await view.session.run(deleting.preview, jobs)
        results = [each for each in previews if each.status]
        if chosen := [job for job, each in zip(jobs, previews, strict=True) if not each.status]:
            view.show_activity("")
            lines = [f"{each.ref}: {each.message}" for each in previews if not each.status]
            if len(lines) > _MOST_NAMED:
                lines[_MOST_NAMED:] = [f"and {len(lines) - _MOST_NAMED:,} more, with any files never fetched"]
            question = Confirm(f"Delete {named(chosen)} for good?", partial(wrapped, "\n".join(lines)))
            if not await view.app.push_screen_wait(question):
                return
            view.table.marked.clear()
            view.show_activity("Deleting…")
            results += await view.session.run(deleting.delete, chosen)
        tell(view, "deleted", results, "job")
