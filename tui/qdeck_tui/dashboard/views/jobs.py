"""The Jobs tab: every cluster's live jobs, and those that ended lately."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import ClassVar

from qdeck_store import listings
from qdeck_store.errors import StoreError
from qdeck_store.profile import Ability, Target
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_tui.dashboard.drawing.gauges import plural
from qdeck_tui.dashboard.drawing.sheet import Sheet
from qdeck_tui.dashboard.drawing.spans import Line, Span, fitted
from qdeck_tui.dashboard.jobs import columns, details, offers
from qdeck_tui.dashboard.jobs.insights import Insights
from qdeck_tui.dashboard.keys import hint, key
from qdeck_tui.dashboard.link import background
from qdeck_tui.dashboard.session import Place, Session
from qdeck_tui.dashboard.views.base import Command, View

_MARKED = "uid IN (SELECT value FROM json_each(?))"


class JobsView(View[Job]):
    NAME = "jobs"
    TOPIC = "jobs"
    LISTING = listings.JOBS
    COLUMNS = columns.COLUMNS
    USUAL_COLUMNS: ClassVar[Sequence[str]] = [
        each.name for each in COLUMNS if each.name not in ("priority", "ended", "hosts", "reason")
    ]
    FILTER_EXAMPLE = "solver  state:failed,error  cluster:hpc  -queue:debug  memory>8G"

    BINDINGS = [
        key("enter", "open", "Unfold", "Unfold an array, or show a job's details", action="unfold"),
        key("enter", "open", "Details", "Unfold an array, or show a job's details", action="details", show=False),
        key("left,h", "fold", "Fold the array that this task is in", show=False),
        key("x", "kill", "Kill", "Kill it, or the marked jobs", action="act('kill')"),
        *(
            key("H", "hold", verb.title(), "Hold, release, or clear an error", action=f"act({verb!r})")
            for verb in ("release", "clear", "hold")
        ),
        key("r", "resize", "Resize", "Change its slots, nodes, memory or time"),
        key("R", "restart", "Restart", "Run it again, or just its failed tasks", action="act('restart')"),
        key("l", "logs", "Logs", "Read and follow its output"),
        key("a", "attach", "Attach", "Open a shell where it runs"),
        key("space", "mark", "Mark", "Mark it for a bulk action"),
        key("asterisk,ctrl+a", "mark_all", "Mark every job that the filter shows", show=False),
        key("P", "copy_path", "Copy its folder's path", show=False),
    ]

    def __init__(self, session: Session) -> None:
        self._insights = Insights(session, lambda: self.pane.redraw())
        # One marked job of each kind, which is enough to tell what can be done to them.
        self._kinds: list[Job] = []
        super().__init__(session)

    def name_of(self, record: Job) -> str:
        return record.ref

    def describe(self, record: Job, sheet: Sheet) -> None:
        details.describe(record, self.session, self._insights.about(record), sheet)

    def summary(self, counts: dict[str, int]) -> list[str]:
        return [f"{counts[state]:,} {state}" for state in State if state in counts]

    def nothing_here(self) -> list[Line]:
        real = any(not each.profile.last_resort for each in self.session.clusters.values())
        steps = [
            ("add_cluster", "Add a cluster: give a host, and qdeck finds its scheduler" if not real else ""),
            ("submit", "Submit a job" + " on this machine" * (not real) if self.session.able(Ability.SUBMIT) else ""),
            ("slots", "See what is free" if self.session.clusters else ""),
            ("help", "List the keys"),
        ]
        lines = [[*fitted([Span(hint(self.screen, name), "key bold")], 4), Span(text)] for name, text in steps if text]
        unsure = [name for name in self.session.clusters if self.session.is_stale(name)]
        title = f"No jobs are known, but {', '.join(unsure)} can't be read." if unsure else "No jobs."
        return [[Span(title if real else "Welcome to qdeck.", "bold")], [], *lines]

    def shown(self) -> None:
        super().shown()
        if self.table.marked:
            background(self, self._read_kinds, "kinds")

    def polled(self) -> None:
        self._insights.forget()

    def on_unmount(self) -> None:
        self._insights.forget()

    def shell_here(self) -> Place | None:
        job = self.selected
        return (
            Place(job.cluster, job.uid, f"the job {job.ref}") if job and offers.attachable(self.session, job) else None
        )

    def commands(self) -> Iterator[Command]:
        if job := self.selected:
            yield from self.operation_commands(job.cluster, Target.JOB, job.uid, job.state)
        yield from super().commands()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        job, session = self.selected, self.session
        if action == "act":
            jobs = self._kinds if self.table.marked else [job] if job else []
            return any(offers.applies(session, str(parameters[0]), each) for each in jobs)
        if job is None:
            return action.startswith("sort")
        match action:
            case "unfold":
                return bool(job.tasks)
            case "fold":
                return (job.parent_uid or job.uid) in self.viewport.query.unfolded
            case "resize":
                return not self.table.marked and bool(
                    offers.resizable(session, job) or offers.resizable_by_restart(session, job)
                )
            case "logs":
                return offers.has_logs(session, job)
            case "attach":
                return offers.attachable(session, job)
            case "copy_path":
                return bool(job.workdir)
        return True

    def action_unfold(self) -> None:
        assert self.selected
        query = self.viewport.query
        self.viewport.ask(
            replace(query, unfolded=query.unfolded ^ {self.selected.parent_uid or self.selected.uid}), in_place=True
        )

    def action_fold(self) -> None:
        self.action_unfold()

    async def action_mark(self) -> None:
        assert self.selected
        self._kinds = [*self._kinds[-200:], self.selected] if self.table.marked else [self.selected]
        self.table.marked ^= {self.selected.uid}
        await self.viewport.move(1)

    async def action_mark_all(self) -> None:
        query = self.viewport.query
        with suppress(StoreError):
            self.table.marked = set(await self.session.store.read(lambda reader: query.identities(reader.db)))
        await self._read_kinds()

    async def _read_kinds(self) -> None:
        self._kinds = await self._marked_jobs("GROUP BY cluster, state, tasks")
        self.viewport.place(self.viewport.cursor)

    async def _marked_jobs(self, clause: str) -> list[Job]:
        uids = json.dumps(list(self.table.marked))
        with suppress(StoreError):
            return await self.session.store.read(lambda reader: list(reader.select_jobs(f"{_MARKED} {clause}", [uids])))
        return []

    async def action_act(self, action: str) -> None:
        """The jobs are fixed here, by uid, so that it doesn't matter how the table moves before the answer."""
        from qdeck_tui.dashboard.forms.dialog import Confirm
        from qdeck_tui.dashboard.jobs.acting import carry_out, roll_call

        if action == "restart" and self.selected and not self.table.marked:
            from qdeck_tui.dashboard.forms.resize import RestartForm

            await self.app.push_screen(RestartForm(self.session, self.selected), self.follow)
            return
        chosen = await self._marked_jobs("ORDER BY uid") if self.table.marked else [self.selected]
        jobs = [job for job in chosen if job and offers.applies(self.session, action, job)]

        def go() -> None:
            self.table.marked.clear()
            self.run_worker(carry_out(self, action, jobs))

        if not jobs:
            self.notify(f"There is nothing to {action} among the marked jobs.", severity="warning")
        elif action in ("kill", "restart"):
            what = jobs[0].ref if len(jobs) == 1 else plural(len(jobs), "job")
            await self.app.push_screen(Confirm(f"{action.title()} {what}?", lambda _: roll_call(jobs), go))
        else:
            go()

    async def follow(self, ref: str | None) -> None:
        with suppress(StoreError):
            if ref and (job := self.session.store.glance(lambda reader: reader.find(ref))):
                await self.go_to(job.uid)

    async def action_resize(self) -> None:
        from qdeck_tui.dashboard.forms.resize import ResizeForm

        assert self.selected
        await self.app.push_screen(ResizeForm(self.session, self.selected), self.follow)

    async def action_logs(self) -> None:
        from qdeck_tui.dashboard.logs.screen import LogScreen

        assert self.selected
        await self.app.push_screen(LogScreen(self.session, self.selected))

    def action_attach(self) -> None:
        from qdeck_tui.dashboard.forms.shell import run_shell

        if place := self.shell_here():
            run_shell(self.app, self.session, place)

    def action_copy_path(self) -> None:
        assert self.selected
        self.copy(self.selected.workdir or "")
