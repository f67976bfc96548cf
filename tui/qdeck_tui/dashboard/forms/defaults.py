"""A cluster's defaults, filled in with what the site demands."""

from dataclasses import replace
from typing import Any

from qdeck import cluster_defaults
from qdeck_store.answers import Check
from qdeck_store.jobfile.building import SHELL_FIELDS
from qdeck_tui.dashboard.forms.form import Form
from qdeck_tui.dashboard.session import DashboardSession

_USUAL = ("account", "time", "memory", "queue", "qos", "requirements", "directives")
_FIELDS = {each.name: each for each in SHELL_FIELDS if each.name != "unset"}


class DefaultsForm(Form[str]):
    def __init__(self, session: DashboardSession, cluster: str, saved: dict[str, Any], demand: Check | None) -> None:
        self._session, self._cluster, self._saved = session, cluster, saved
        values = saved | ((demand and demand.defaults) or {})
        note = "Every job gets these, unless it says otherwise."
        if demand:
            note = f"{cluster} refuses a job that asks for nothing. Check these values, and press enter. {note}"
        honoured = session.clusters[cluster].profile.submit_keys if cluster in session.clusters else _USUAL
        names = [name for name in _USUAL if name in honoured] + [name for name in _FIELDS if name in values]
        fields = [replace(_FIELDS[name], default=None) for name in dict.fromkeys(names)]
        super().__init__(f"Defaults of {cluster}", fields, values, note=note)

    async def apply(self) -> str:
        values = {key: value for key, value in self.values().items() if value != ""}
        changes = {key: value for key, value in values.items() if value != self._saved.get(key)}
        changes["unset"] = [key for key in self.controls if key in self._saved and key not in values]
        self.say(f"Asking {self._cluster} whether that will do…")
        saved = await self._session.run(cluster_defaults.set_defaults, self._cluster, changes)
        self.app.notify(saved)
        if demand := await self._session.run(cluster_defaults.unmet_demand, self._cluster):
            self.app.notify(demand.detail, title="A job would still be refused", severity="warning", timeout=30)
        return self._cluster


async def defaults_form(session: DashboardSession, cluster: str, demand: Check | None) -> DefaultsForm:
    return DefaultsForm(session, cluster, await session.run(cluster_defaults.defaults, cluster), demand)
