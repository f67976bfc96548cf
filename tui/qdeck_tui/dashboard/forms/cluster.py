"""Adding a cluster, and renaming one."""

import re
from dataclasses import replace
from typing import Any

from qdeck import cluster_defaults, cluster_setup
from qdeck_store.config.loading import CLUSTER_FIELDS
from qdeck_store.config.schedulers import installed
from qdeck_store.errors import UsageError
from qdeck_store.forms import Field, Kind
from qdeck_tui.dashboard.forms.defaults import defaults_form
from qdeck_tui.dashboard.forms.form import Form
from qdeck_tui.dashboard.forms.login import asker
from qdeck_tui.dashboard.session import DashboardSession

_COMMON = {each.name: each for each in CLUSTER_FIELDS}
_WHERE = [_COMMON["host"], _COMMON["ssh_config"], replace(_COMMON["setup"], kind=Kind.TEXT)]
_SETTINGS = [_COMMON[name] for name in ("queue", "account", "users", "scratch", "read_only")]
_DETECT = "find out"
_NAME = Field("name", help="What to call it here, as in the REF name:1234.", required=True)


class AddClusterForm(Form[str]):
    """Say where it is, let the daemon find its scheduler, then settle the rest."""

    def __init__(self, session: DashboardSession) -> None:
        self._session = session
        self._scheduler = Field(
            "scheduler",
            Kind.CHOICE,
            choices=(_DETECT, *installed()),
            default=_DETECT,
            help="qdeck can find it over SSH.",
        )
        self._settled: str | None = None
        note = "Give the host as you would to ssh. For a service with a URL, choose its scheduler instead."
        super().__init__("Add a cluster", [_WHERE[0], self._scheduler, *_WHERE[1:]], note=note)

    async def apply(self) -> str | None:
        values = self.values()
        if self._settled is None or values.get("scheduler") != self._settled:
            await self._settle(values)
            return None
        if not (name := values.pop("name", None)):
            raise UsageError("name: give the cluster a name.")
        self.say(f"Adding {name}…")
        self.app.notify(await self._session.run(cluster_setup.add_cluster, name, values))
        self.say(f"Asking {name} what it demands of a job…")
        demand = await self._session.run(cluster_defaults.unmet_demand, name)
        if demand and self.is_attached and self.is_active:
            self._session.read_clusters()
            await self.app.switch_screen(await defaults_form(self._session, name, demand))
        return str(name)

    async def _settle(self, values: dict[str, Any]) -> None:
        place = values.get("host", "this machine")
        self.note = "Check the settings, and press enter to add it."
        if values["scheduler"] == _DETECT:
            self.say(f"Looking for a scheduler on {place}…")
            ask = asker(self.app, f"Log in to {place}")
            found = await self._session.run(cluster_setup.detect_schedulers, values, ask)
            values["scheduler"], self.note = found[0], f"Found {' and '.join(found)} on {place}. {self.note}"
        own = await self._session.run(cluster_setup.scheduler_fields, values["scheduler"])
        if not self.is_attached:
            return
        self._settled = values["scheduler"]
        values.setdefault("name", _name_for(values.get("host") or values["scheduler"]))
        scheduler = replace(self._scheduler, help="")
        # Defaults stay out of the config file, so that it holds only what the user chose.
        own = sorted((replace(each, default=None) for each in own), key=lambda each: not each.required)
        required = sum(each.required for each in own)
        fields = [_NAME, scheduler, *own[:required], *_WHERE, *_SETTINGS, *own[required:]]
        await self.set_fields(fields, values, "name")
        self.note_lines.redraw()
        self.say("")


class RenameClusterForm(Form[str]):
    def __init__(self, session: DashboardSession, name: str) -> None:
        self._session = session
        self._old = name
        note = "Its jobs, history and connection stay, and the config file is changed to match."
        super().__init__(f"Rename {name}", [replace(_NAME, label="New name")], note=note)

    async def apply(self) -> str:
        if not (name := self.values().get("name")):
            raise UsageError("name: give the cluster a name.")
        self.app.notify(await self._session.run(cluster_setup.rename_cluster, self._old, name))
        return str(name)


def _name_for(host: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "-", host.rpartition("@")[2].partition(".")[0])
