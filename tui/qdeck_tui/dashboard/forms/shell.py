"""Asking for an interactive job, and lending it the terminal."""

import signal
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from textual.app import App, SuspendNotSupported

from qdeck.session import Session
from qdeck.shells import Place, open_shell
from qdeck_store.errors import QdeckError
from qdeck_store.forms import Field, Kind
from qdeck_store.jobfile.building import SHELL_FIELDS
from qdeck_store.profile import Ability
from qdeck_store.records import Cluster
from qdeck_store.sessions import Serves
from qdeck_store.text.safe import printable
from qdeck_tui.dashboard.forms.cluster_fields import cluster_choice, on_cluster
from qdeck_tui.dashboard.forms.form import Form
from qdeck_tui.dashboard.session import DashboardSession

_NEW = "a new interactive job"
# The usual keys come first. A GPU's type is written with the number.
_ORDER = ("queue", "slots", "memory", "time", "gpus", "pe", "account", "qos", "disk", "requirements", "directives")

# Opens a shell in another way than the usual one for its place, and gives its exit status.
Way = Callable[[Session], int]


class ShellForm(Form[Place]):
    def __init__(self, session: DashboardSession, cluster: Cluster, queue: str | None, here: Place | None) -> None:
        self._session, self._cluster, self._here = session, cluster, here
        values = {"where": _NEW, "cluster": cluster.name, "queue": queue}
        super().__init__("Interactive shell", self._fields(_NEW), values, focus="slots")

    def _fields(self, where: str) -> list[Field]:
        places = (_NEW, self._here.label) if self._here else ()
        fields = [Field("where", Kind.CHOICE, choices=places, required=True)] if places else []
        if where == _NEW:
            fields.append(cluster_choice(self._session.able(Ability.SHELL)))
            known = {each.name: on_cluster(each, self._cluster) for each in SHELL_FIELDS}
            known["slots"] = replace(known["slots"], help="How many cores; blank for one.")
            known["memory"] = replace(known["memory"], help="Memory in all, like 8G.")
            honoured = self._cluster.profile.shell_keys
            fields += [known[name] for name in _ORDER if name in honoured]
            if self._session.can(self._cluster.name, Ability.STREAM):
                fields.append(Field("keep", Kind.FLAG, help="Keep the shell when this terminal closes."))
        return fields

    def changed(self, name: str) -> None:
        if name in ("where", "cluster"):
            values = {key: each.value_or_text for key, each in self.controls.items() if key not in ("queue", "pe")}
            self._cluster = self._session.clusters.get(values.get("cluster", ""), self._cluster)
            self.call_later(self._rebuild, values | {"cluster": self._cluster.name}, name)

    async def _rebuild(self, values: Mapping[str, Any], focus: str) -> None:
        await self.set_fields(self._fields(values.get("where", _NEW)), values, focus)

    async def apply(self) -> None:
        values = self.values()
        values.pop("cluster", None)
        keep = bool(values.pop("keep", False))
        if values.pop("where", _NEW) == _NEW or not self._here:
            place = Place.new_job(self._cluster.name, values, keep=keep)
        else:
            place = self._here
        self.say("Opening…")
        # A refusal leaves the form open, to try again with less.
        self.app.notify(_lend_terminal(self.app, self._session, place, None))
        self.close(None)


def run_in_terminal(app: App[Any], session: DashboardSession, place: Place, way: Way | None = None) -> None:
    try:
        app.notify(_lend_terminal(app, session, place, way))
    except QdeckError as error:
        app.notify(str(error), title="No shell", severity="error")


def _lend_terminal(app: App[Any], session: DashboardSession, place: Place, way: Way | None) -> str:
    """Blocks the app for as long as the shell is open, and says how it ended."""
    outcome: str | QdeckError
    kept = session.kept.get(place.where) if isinstance(place.where, int) else None
    is_kept = place.is_kept or bool(way and kept and kept.serves is Serves.SHELL)
    # asyncio's own handler would end the dashboard on a Ctrl-C that only gives up on the shell.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        # An exception that left this block would leave the app suspended.
        with app.suspend():
            try:
                print(f"Opening a shell in {printable(place.label)}. Leave it to return to qdeck.", flush=True)
                with session.for_request(note=lambda note: print(printable(note), flush=True)) as own:
                    status = way(own) if way else open_shell(own, place)
                ending = "You left the shell." if is_kept else "The shell has ended."
                outcome = f"The shell ended with status {status}." if status else ending
            except KeyboardInterrupt:
                outcome = "The shell's job goes on." if is_kept else "Gave up on the shell."
            except QdeckError as error:
                outcome = error
    except SuspendNotSupported:
        outcome = QdeckError("A shell needs a real terminal.")
    finally:
        signal.signal(signal.SIGINT, handler)
    if isinstance(outcome, QdeckError):
        raise outcome
    return outcome
