"""Asking for a notebook."""

from collections.abc import Mapping
from typing import Any

from qdeck import notebooks, submitting
from qdeck.session import Session
from qdeck_store.forms import Field
from qdeck_store.jobfile.building import JOB_FIELDS
from qdeck_store.records import Cluster, Job
from qdeck_tui.dashboard.forms.cluster_fields import cluster_choice, on_cluster
from qdeck_tui.dashboard.forms.form import Form
from qdeck_tui.dashboard.jobs.acting import show_notes
from qdeck_tui.dashboard.session import DashboardSession
from qdeck_tui.dashboard.threads import on_loop

_ORDER = ("queue", "slots", "memory", "time", "gpus", "account", "modules", "conda", "venv")


class NotebookForm(Form[Job]):
    """Its result is the notebook's job, which may have been there. A blank field takes the project's default."""

    def __init__(self, session: DashboardSession, clusters: list[Cluster], cluster: Cluster) -> None:
        self._session, self._clusters, self._cluster = session, clusters, cluster
        super().__init__("JupyterLab, with this project", self._fields(), {"cluster": cluster.name}, focus="time")

    def _fields(self) -> list[Field]:
        known = {each.name: on_cluster(each, self._cluster) for each in JOB_FIELDS}
        honoured = self._cluster.profile.submit_keys
        return [cluster_choice(self._clusters), *(known[name] for name in _ORDER if name in honoured)]

    def changed(self, name: str) -> None:
        if name == "cluster":
            values = {key: each.value_or_text for key, each in self.controls.items() if key != "queue"}
            self._cluster = self._session.clusters.get(values["cluster"], self._cluster)
            self.call_later(self._rebuild, values)

    async def _rebuild(self, values: Mapping[str, Any]) -> None:
        await self.set_fields(self._fields(), values, "cluster")

    async def apply(self) -> Job:
        keys, progress = self.values(), on_loop(self.show_progress)
        keys.pop("cluster", None)

        def start(session: Session) -> tuple[Job, list[str]]:
            cluster, spec = notebooks.plan(session, submitting.JobRequest.read(None, keys), self._cluster.name)
            if job := notebooks.find(session, cluster, spec):
                return job, ["This project has a notebook there already, so that one is opened."]
            submitted = submitting.submit(session, cluster, spec, progress)
            return submitted.jobs[0], submitted.notes

        self.say(f"Submitting to {self._cluster.name}…")
        job, notes = await self._session.run(start)
        show_notes(self.app, job.ref, notes)
        return job
