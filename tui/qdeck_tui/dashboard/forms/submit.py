"""The submit form, with a preview of exactly what would be sent."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.widget import Widget

from qdeck import submitting
from qdeck_store.answers import Placement
from qdeck_store.errors import QdeckError
from qdeck_store.forms import Field
from qdeck_store.jobfile.building import JobFile, read_job_file
from qdeck_store.jobfile.projects import PROJECT_FILE, find_project
from qdeck_store.profile import Ability
from qdeck_store.records import Cluster
from qdeck_store.text.safe import listed
from qdeck_tui.dashboard.drawing.canvas import Canvas
from qdeck_tui.dashboard.drawing.spans import Line, wrapped
from qdeck_tui.dashboard.forms import job_files
from qdeck_tui.dashboard.forms.cluster_fields import cluster_choice, submit_fields
from qdeck_tui.dashboard.forms.draft import Draft
from qdeck_tui.dashboard.forms.form import Form
from qdeck_tui.dashboard.forms.ranking import draw_ranking
from qdeck_tui.dashboard.jobs.acting import show_notes
from qdeck_tui.dashboard.jobs.script import script_lines
from qdeck_tui.dashboard.keys import key
from qdeck_tui.dashboard.session import DashboardSession
from qdeck_tui.dashboard.threads import background, on_loop

_TYPING_PAUSE = 0.25


class SubmitForm(Form[str]):
    """Its result is the new job's REF."""

    BINDINGS = [
        key("enter", "accept_line", "Submit"),
        key("ctrl+s", "accept", "Submit", "Submit from any field, even a list"),
        key("escape", "cancel", "Cancel"),
        key("ctrl+o", "open_file", "Open", "Open a job file or a script"),
        key("f2", "save_file", "Save", "Save a job file, keeping its comments"),
        key("f3", "all_keys", "More", "Show every field"),
        key("f4", "place", "Best fit", "Take the cluster and queue that fit best"),
        key("pagedown", "preview_down", "Preview", "Scroll the preview down", action="preview(1)"),
        key("pageup", "preview_up", "Preview", "Scroll the preview up", action="preview(-1)", show=False),
    ]

    def __init__(
        self, session: DashboardSession, cluster: Cluster, queue: str | None = None, like: JobFile | None = None
    ) -> None:
        self._session, self._cluster = session, cluster
        self._draft = Draft(like)
        self._draft.edits = {"queue": queue} if queue else {}
        if not like and ((project := find_project(Path.cwd())) / PROJECT_FILE).is_file():
            self._draft.edits["project"] = os.path.relpath(project)
        self._all = False
        self._previewed = ("" if like else "Type a command, or open a job file.", "dim")
        self._preview = Canvas(self._draw_preview, classes="text")
        self._scroller = VerticalScroll(self._preview, classes="preview", can_focus=False)
        self._scroller.border_title = " What will be sent "
        self._ranking: list[Placement] = []
        self._where = Canvas(self._draw_ranking, classes="ranking")
        self._where.border_title = " Where it fits "
        super().__init__("Submit a job", self._fields(), self._shown_values(), focus="command")

    def content(self) -> ComposeResult:
        yield Widget(self.grid, self._scroller, classes="halves")
        yield from (self._where, self.message)

    def _fields(self) -> list[Field]:
        fields = submit_fields(self._cluster, self._draft.values(self._cluster.name), everything=self._all)
        return [cluster_choice(self._session.able(Ability.SUBMIT)), *fields]

    def _shown_values(self) -> dict[str, object]:
        return self._draft.values(self._cluster.name) | {"cluster": self._cluster.name}

    def _take_edits(self, *, strict: bool = True) -> None:
        """Unless `strict`, a value that isn't right yet is kept as it was typed."""
        for name, control in self.controls.items():
            if name != "cluster" and (control.edited or name in self._draft.edits):
                self._draft.edits[name] = control.value if strict else control.value_or_text

    async def _rebuild(self, focus: str) -> None:
        await self.set_fields(self._fields(), self._shown_values(), focus)
        self._look_ahead()

    def changed(self, name: str) -> None:
        if name != "cluster":
            self._look_ahead()
            return
        self._take_edits(strict=False)
        self._cluster = self._session.clusters.get(self.controls[name].text, self._cluster)
        # Another cluster has other queues.
        self._draft.edits = {key: value for key, value in self._draft.edits.items() if key not in ("queue", "pe")}
        self.call_later(self._rebuild, name)

    def _look_ahead(self) -> None:
        background(self, self._fetch_preview, "preview")
        background(self, self._rank, "ranking")

    def on_mount(self) -> None:
        if self._draft.file.values:
            background(self, self._fetch_preview, "preview")
        background(self, self._rank, "ranking")

    async def _rank(self) -> None:
        await asyncio.sleep(_TYPING_PAUSE)
        self._take_edits(strict=False)
        specs = {}
        for cluster in self._session.able(Ability.SUBMIT):
            with suppress(QdeckError):
                specs[cluster.name] = self._draft.shape(cluster.name)
        with suppress(QdeckError):
            self._ranking = await self._session.run(submitting.rank_queues, specs, is_draft=True)
        self._where.redraw()
        self.refresh_bindings()

    def _draw_ranking(self, width: int) -> list[Line]:
        queue = self._draft.values(self._cluster.name).get("queue") or self._cluster.profile.default_queue
        return draw_ranking(self._ranking, self._cluster.name, queue, 6 if self.size.height >= 30 else 2)

    async def action_place(self, index: int = 0) -> None:
        await self.take_typing()
        self._take_edits(strict=False)
        placement = self._ranking[index]
        self._cluster = self._session.clusters.get(placement.cluster, self._cluster)
        self._draft.edits["queue"] = placement.pool if "queue" in self._cluster.profile.submit_keys else None
        await self._rebuild("command")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return super().check_action(action, parameters) and (action != "place" or bool(self._ranking))

    async def _fetch_preview(self) -> None:
        await asyncio.sleep(_TYPING_PAUSE)
        try:
            self._take_edits()
            spec = self._draft.spec(self._cluster.name)
            self._previewed = (await self._session.run(submitting.preview, self._cluster.name, spec), "")
        except QdeckError as error:
            self._previewed = (str(error), "warn")
        self._preview.redraw()

    def _draw_preview(self, width: int) -> list[Line]:
        text, tone = self._previewed
        if tone:
            return wrapped(text, width, tone)
        return script_lines(text, width, "qdeck submit --dry-run")

    async def apply(self) -> str:
        self._take_edits()
        cluster = self._cluster.name
        spec = self._draft.spec(cluster)
        self.say(f"Submitting to {cluster}…")
        submitted = await self._session.run(submitting.submit, cluster, spec, on_loop(self.show_progress))
        refs = [job.ref for job in submitted.jobs]
        self.app.notify(f"Submitted {listed(refs)}")
        show_notes(self.app, refs[0], submitted.notes + submitted.rejections)
        return refs[0]

    def action_preview(self, pages: int) -> None:
        self._scroller.scroll_relative(y=pages * (self._scroller.size.height - 1), animate=False)

    async def action_all_keys(self) -> None:
        await self.take_typing()
        self._take_edits(strict=False)
        self._all, before = not self._all, set(self.controls)
        await self._rebuild(next((each.name for each in self._fields() if each.name not in before), "command"))

    async def action_open_file(self) -> None:
        await self.app.push_screen(job_files.OpenForm(self._session.memory, self._open), self._file_chosen)

    def _open(self, path: Path) -> None:
        draft = Draft(read_job_file(path))
        cluster = self._cluster
        if draft.file.cluster and self._session.can(draft.file.cluster, Ability.SUBMIT):
            cluster = self._session.clusters[draft.file.cluster]
        elif draft.file.cluster:
            self.notify(f"The file is meant for {draft.file.cluster}, which takes no jobs here.", severity="warning")
        # A table of the wrong shape is refused now, and not on choosing its cluster.
        for name in self._session.clusters:
            draft.values(name)
        self._draft, self._cluster = draft, cluster

    async def action_save_file(self) -> None:
        await self.take_typing()
        self._take_edits(strict=False)
        name = f"{self._draft.values(self._cluster.name).get('name', 'job')}.toml"
        await self.app.push_screen(job_files.SaveForm(self._draft.file.path, name, self._save), self._file_chosen)

    def _save(self, path: Path) -> None:
        self._draft.save(path, self._cluster.name)
        self.notify(f"Saved {job_files.short(path)}")

    async def _file_chosen(self, path: Path | None) -> None:
        if path:
            job_files.remember(self._session.memory, path)
            self.set_heading(f"Submit {job_files.short(path)}")
            await self._rebuild("name")
