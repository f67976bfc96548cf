"""What the palette offers for a cluster that takes no jobs: `doctor`'s checks, and the defaults."""

from typing import Any

from textual.app import App

from qdeck import checking, cluster_defaults
from qdeck_store.errors import QdeckError
from qdeck_tui.dashboard.drawing.spans import Line, wrapped
from qdeck_tui.dashboard.forms.defaults import defaults_form
from qdeck_tui.dashboard.forms.page import Page
from qdeck_tui.dashboard.session import DashboardSession
from qdeck_tui.dashboard.threads import background


def check(app: App[Any], session: DashboardSession, cluster: str) -> None:
    """The page opens at once, since the checks can take a minute."""
    said = [("Checking…", "dim")]

    async def run_checks() -> None:
        try:
            found = await session.run(lambda each: [one for some in checking.doctor(each, cluster) for one in some])
        except QdeckError as error:
            said[:] = [(str(error), "bad")]
            return
        said.clear()
        for each in sorted(found, key=lambda each: each.ok):
            said.append((f"{'✓' if each.ok else '✗'} {each.name}: {each.detail}", "" if each.ok else "bad"))
            if each.defaults:
                said.append((f"To set what it demands, choose “Set the defaults of {cluster}” in the palette.", "warn"))
            elif each.remedy:
                said.append((each.remedy, "warn"))

    def draw(width: int) -> list[Line]:
        return [line for text, tone in said for line in wrapped(text, width, tone)]

    app.push_screen(Page(f"Checks of {cluster}", draw))
    background(app, run_checks)


async def edit_defaults(app: App[Any], session: DashboardSession, cluster: str) -> None:
    try:
        demand = await session.run(cluster_defaults.unmet_demand, cluster)
        await app.push_screen(await defaults_form(session, cluster, demand))
    except QdeckError as error:
        app.notify(str(error), severity="error")
