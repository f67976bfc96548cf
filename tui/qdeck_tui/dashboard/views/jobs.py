"""The Jobs tab: every cluster's live jobs, and those that ended lately."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from qdeck import offers
from qdeck.explaining import place_in_line
from qdeck.job_words import rank_words
from qdeck.selection import Selection, jobs_of, read_kinds, read_parts
from qdeck.shells import Place
from qdeck_store.actions import states_of
from qdeck_store.db import datasets
from qdeck_store.errors import QdeckError, StoreError
from qdeck_store.profile import Ability, TargetKind
from qdeck_store.records import Job
from qdeck_store.sessions import Kept, Serves
from qdeck_store.states import State
from qdeck_store.text.units import plural
from qdeck_tui.dashboard.drawing.sheet import Sheet
from qdeck_tui.dashboard.drawing.spans import Line, Span, fitted
from qdeck_tui.dashboard.jobs import columns, details
from qdeck_tui.dashboard.jobs.insights import Insights
from qdeck_tui.dashboard.keys import hint, key
from qdeck_tui.dashboard.session import DashboardSession
from qdeck_tui.dashboard.threads import background
from qdeck_tui.dashboard.views.base import Command, View

_OPEN_HELP = "Unfold or fold an array, or show a job's details"


class JobsView(View[Job]):
    NAME = "jobs"
    TOPIC = "jobs"
    DATASET = datasets.JOBS
    COLUMNS = columns.COLUMNS
    USUAL_COLUMNS: ClassVar[Sequence[str]] = [
        each.name for each in COLUMNS if each.name not in ("priority", "ended", "hosts", "reason", "qos")
    ]
    FILTER_EXAMPLE = "solver  state:failed,error  cluster:hpc  -queue:debug  memory>8G"

    BINDINGS = [
        key("enter", "open", "Unfold", _OPEN_HELP, action="unfold"),
        key("enter", "open", "Fold", _OPEN_HELP, action="fold_again"),
        key("enter", "open", "Details", _OPEN_HELP, action="details", show=False),
        key("left,h", "fold", "Fold the array that this task is in", show=False),
        key("x", "kill", "Kill", "Kill it, or the marked jobs", action="act('kill')"),
        *(
            key("H", "hold", verb.title(), "Hold, release, or clear an error", action=f"act({verb!r})")
            for verb in ("release", "clear", "hold")
        ),
        key("r", "resize", "Resize", "Change its slots, nodes, memory or time"),
        key("R", "restart", "Restart", "Run it again, or just its failed tasks", action="act('restart')"),
        key("D", "delete_job", "Delete", "Delete it, or the marked jobs, from the cloud with their files"),
        key("l", "logs", "Logs", "Read and follow its output"),
        key("t", "job_top", "Top", "Watch its CPU, memory and GPUs", action="top"),
        key("v", "script", "Script", "See what it runs: its script or its command", show=False),
        key("f", "files", "Files", "Browse its folder"),
        key("F", "fetch", "Fetch", "Copy its results to this machine"),
        key("T", "results", "Results", "Tabulate its tasks' parameters and results"),
        key("e", "edit", "Edit", "Open the submit form, filled in from this job", show=False),
        key("equals_sign", "diff", "Compare the code that it ran with yours now", show=False),
        key("a", "attach", "Attach", "Return to its kept shell, or open a shell where it runs"),
        key("b", "browse", "Browser", "Open its notebook, or its forwarded ports, in the browser"),
        key("w", "forward", "Forward a port of its node to this machine", show=False),
        key("W", "stop_forwards", "Stop its forwards", show=False),
        key("V", "code", "Open VS Code inside it", show=False),
        key("space", "mark", "Mark", "Mark it for a bulk action"),
        key("asterisk,ctrl+a", "mark_all", "Mark every job that the filter shows", show=False),
        key("P", "copy_path", "Copy its folder's path", show=False),
    ]

    def __init__(self, session: DashboardSession) -> None:
        self._insights = Insights(session, lambda: self.pane.redraw())
        # One marked job of each kind, which is enough to tell what can be done to them.
        self._kinds: list[Job] = []
        # The same for the array that last had the cursor, with the filter that they were read under.
        self._array_kinds: tuple[Job | None, str, list[Job]] = (None, "", [])
        self._was_incomplete = False
        super().__init__(session)
        self.table.with_columns_for = columns.with_parameters

    def name_of(self, record: Job) -> str:
        return record.ref

    def describe(self, record: Job, sheet: Sheet) -> None:
        details.describe(record, self.session, self._insights.about(record), sheet)

    def summary(self, counts: dict[str, int]) -> list[str]:
        return [f"{counts[state]:,} {state}" for state in State if state in counts]

    def nothing_here(self) -> list[Line]:
        real = any(not each.profile.last_resort for each in self.session.clusters.values())
        submit = "Submit a job" if real else "Submit a job on this machine"
        steps = [
            ("add_cluster", "" if real else "Add a cluster: give a host, and qdeck finds its scheduler"),
            ("submit", submit if self.session.able(Ability.SUBMIT) else ""),
            ("slots", "See what is free" if self.session.clusters else ""),
            ("help", "List the keys"),
        ]
        lines = [[*fitted([Span(hint(self.screen, name), "key bold")], 4), Span(text)] for name, text in steps if text]
        unsure = [name for name in self.session.clusters if self.session.is_stale(name)]
        title = f"No jobs are known, but {', '.join(unsure)} can't be read." if unsure else "No jobs."
        return [[Span(title if real else "Welcome to qdeck.", "bold")], [], *lines]

    def shown(self) -> None:
        # The last of a first listing's rows come together with the news that it is whole.
        self.viewport.stays_on_top = self._was_incomplete or bool(self.session.incomplete)
        self._was_incomplete = bool(self.session.incomplete)
        super().shown()
        if self.table.marked:
            background(self, self._read_kinds, "kinds")

    def ask(self, **changes: Any) -> None:
        super().ask(**changes)
        if self.table.marked:
            background(self, self._read_kinds, "kinds")

    def polled(self) -> None:
        self._insights.forget()

    def on_unmount(self) -> None:
        self._insights.forget()

    def shell_here(self) -> Place | None:
        job = self.selected
        return Place.in_job(job) if job and offers.is_attachable(self.session.clusters.get(job.cluster), job) else None

    def commands(self) -> Iterator[Command]:
        if job := self.selected:
            yield from self.operation_commands(job.cluster, TargetKind.JOB, job.uid, job.state)
            if State.PENDING in states_of(job) and self.session.can(job.cluster, Ability.EXPLAIN):
                yield Command(f"Find the place in line of {job.ref}", partial(self._find_place, job))
        yield from super().commands()

    async def _find_place(self, job: Job) -> None:
        with self.working("Asking for its place in line…", job.ref):
            rank = await self.session.run(place_in_line, job)
            self.notify(rank_words(rank) if rank else "The scheduler gives it no place in line.", title=job.ref)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        job, session = self.selected, self.session
        if action == "act":
            jobs = self._kinds if self.table.marked else self._kinds_of(job) if job else []
            return any(self._is_offered(str(parameters[0]), each) for each in jobs)
        if job is None:
            return action.startswith("sort")
        cluster = session.clusters.get(job.cluster)
        match action:
            case "unfold":
                return bool(job.tasks) and job.uid not in self.viewport.query.unfolded
            case "fold_again":
                return job.uid in self.viewport.query.unfolded
            case "fold":
                return (job.parent_uid or job.uid) in self.viewport.query.unfolded
            case "resize":
                spec = session.spec_of(job)
                sizes = offers.sizes_in_place(cluster, job, spec) or offers.sizes_by_restart(cluster, job, spec)
                return bool(sizes) and not self.table.marked
            case "delete_job":
                jobs = self._kinds if self.table.marked else [job]
                return any(offers.is_deletable(session.clusters.get(each.cluster), each) for each in jobs)
            case "script":
                return offers.has_script(cluster, session.spec_of(job))
            case "browse" | "stop_forwards":
                kept = session.kept.get(job.uid, Kept())
                return bool(kept.forwards) or (action == "browse" and kept.serves is Serves.NOTEBOOK)
            case "diff":
                return bool((spec := session.spec_of(job)) and spec.sends_files)
        return {
            "logs": offers.has_logs(cluster, job),
            "files": offers.can(cluster, Ability.FETCH) and bool(job.workdir or not job.tag),
            "fetch": offers.can(cluster, Ability.FETCH) and offers.has_logs(cluster, job),
            "results": offers.can(cluster, Ability.FETCH) and bool(job.parent_uid or job.tasks) and bool(job.tag),
            "edit": offers.can(cluster, Ability.SUBMIT),
            "attach": offers.is_attachable(cluster, job),
            "forward": offers.is_reachable(cluster, job),
            "top": offers.is_reachable(cluster, job),
            "code": offers.is_reachable(cluster, job),
            "copy_path": bool(job.workdir),
        }.get(action, True)

    def _is_offered(self, verb: str, job: Job) -> bool:
        cluster = self.session.clusters.get(job.cluster)
        if verb == "restart":
            return offers.is_restartable(cluster, job, self.session.spec_of(job))
        return offers.is_offered(cluster, verb, job)

    def action_unfold(self) -> None:
        assert self.selected
        query = self.viewport.query
        self.viewport.ask(
            replace(query, unfolded=query.unfolded ^ {self.selected.parent_uid or self.selected.uid}), in_place=True
        )

    # Three names for one toggle, so that `check_action` can offer each with its own key and label.
    action_fold = action_fold_again = action_unfold

    async def action_mark(self) -> None:
        assert self.selected
        self._kinds = [*(self._kinds[-200:] if self.table.marked else []), *self._kinds_of(self.selected)]
        if self.table.marked.pop(self.selected.uid, None) is None:
            self.table.marked[self.selected.uid] = self.viewport.query.filter
        await self.viewport.move(1)

    async def action_mark_all(self) -> None:
        query = self.viewport.query
        if names := self.session.incomplete:
            self.notify(f"Not every job on {', '.join(names)} has been listed yet.", severity="warning")
            return
        with suppress(StoreError):
            uids = await self.session.store.read(query.identities)
            self.table.marked = dict.fromkeys(uids, query.filter)
        await self._read_kinds()

    def _selection(self) -> Selection:
        """A mark stands for what matched when it was made, and acts only on what the present filter matches too."""
        present = self.viewport.query.filter
        marks = self.table.marked or ({self.selected.uid: present} if self.selected else {})
        selection: Selection = defaultdict(list)
        for uid, earlier in marks.items():
            assert isinstance(uid, int)
            selection[tuple(sorted({earlier, present} - {""}))].append(uid)
        return selection

    async def _read_kinds(self) -> None:
        selection = self._selection()
        with suppress(StoreError):
            # With every mark filtered out the keys stay, so that pressing one says why nothing is done.
            self._kinds = await self.session.store.read(lambda reader: read_kinds(reader, selection)) or self._kinds
        self.viewport.place(self.viewport.cursor)

    def _kinds_of(self, job: Job) -> list[Job]:
        """Under a filter, an array's row stands for its matching tasks."""
        text = self.viewport.query.filter
        if not (job.tasks and text):
            return [job]
        if self._array_kinds[:2] != (job, text):
            with suppress(StoreError):
                kinds = self.session.store.read_now(lambda reader: read_kinds(reader, {(text,): [job.uid]}))
                self._array_kinds = (job, text, kinds)
        return self._array_kinds[2]

    async def action_act(self, action: str) -> None:
        """The jobs are fixed here, by uid, so that it doesn't matter how the table moves before the answer."""
        from qdeck_tui.dashboard.forms.dialog import Confirm
        from qdeck_tui.dashboard.jobs.acting import carry_out, job_lines, named

        selection = self._selection()
        chosen = await self.session.store.read(lambda reader: read_parts(reader, selection))
        is_one_row = action == "restart" and chosen and not self.table.marked
        if is_one_row and (chosen[0].is_every_task or chosen[0].is_every_failed_task):
            from qdeck_tui.dashboard.forms.resize import RestartForm

            await self.app.push_screen(RestartForm(self.session, chosen[0].row), self.follow)
            return
        parts = [
            part._replace(jobs=jobs)
            for part in chosen
            if (jobs := [job for job in part.jobs if self._is_offered(action, job)])
        ]
        hidden = sum(not part.jobs for part in chosen) if self.table.marked else 0
        note = f"The filter leaves out {plural(hidden, 'marked job')}." if hidden else ""

        def go() -> None:
            self.table.marked.clear()
            self.run_worker(carry_out(self, action, parts))

        def question(width: int) -> list[Line]:
            return [*job_lines(action, parts, width), *([[], [Span(note, "dim")]] if note else [])]

        if not parts:
            among = " among the marked jobs" if self.table.marked else ""
            self.notify(f"There is nothing to {action}{among}. {note}".strip(), severity="warning")
        elif action in ("kill", "restart"):
            await self.app.push_screen(Confirm(f"{action.title()} {named(jobs_of(parts))}?", question, go))
        else:
            go()
            if note:
                self.notify(note)

    async def action_delete_job(self) -> None:
        from qdeck_tui.dashboard.jobs.deleting import ask_and_delete

        selection = self._selection()
        chosen = await self.session.store.read(lambda reader: read_parts(reader, selection))
        self.run_worker(ask_and_delete(self, [part.row for part in chosen if part.jobs]))

    async def follow(self, ref: str | None) -> None:
        with suppress(StoreError):
            if ref and (job := self.session.store.read_now(lambda reader: reader.find(ref))):
                await self.go_to(job.uid)

    async def action_resize(self) -> None:
        from qdeck_tui.dashboard.forms.resize import ResizeForm

        assert self.selected
        await self.app.push_screen(ResizeForm(self.session, self.selected), self.follow)

    async def action_logs(self) -> None:
        from qdeck_tui.dashboard.logs.screen import LogScreen

        assert self.selected
        await self.app.push_screen(LogScreen(self.session, self.selected))

    def action_script(self) -> None:
        from qdeck_tui.dashboard.jobs.script import show_script

        assert self.selected
        self.run_worker(show_script(self, self.selected), group="script", exclusive=True)

    async def action_files(self) -> None:
        from qdeck.remote_files import Remote
        from qdeck_tui.dashboard.files.browser import Browser

        assert self.selected
        await self.app.push_screen(Browser(self.session, Remote.of_job(self.selected)))

    def action_fetch(self) -> None:
        from qdeck_tui.dashboard.files.results import fetch_results

        assert self.selected
        self.run_worker(fetch_results(self, self.selected))

    def action_results(self) -> None:
        from qdeck_tui.dashboard.jobs.results_page import show_results

        assert self.selected
        self.run_worker(show_results(self, self.selected), group="results", exclusive=True)

    def action_diff(self) -> None:
        from qdeck_tui.dashboard.files.results import show_diff

        assert self.selected
        self.run_worker(show_diff(self, self.selected), group="diff", exclusive=True)

    def action_edit(self) -> None:
        from qdeck import scripts
        from qdeck_tui.dashboard.forms.submit import SubmitForm

        async def edit(job: Job) -> None:
            try:
                like = await self.session.run(scripts.as_new_job, job)
                form = SubmitForm(self.session, self.session.clusters[job.cluster], like=like)
                await self.app.push_screen(form, self.follow)
            except QdeckError as error:
                self.notify(str(error), severity="error")

        assert self.selected
        self.run_worker(edit(self.selected), group="edit", exclusive=True)

    def action_attach(self) -> None:
        from qdeck.kept_shells import attach
        from qdeck_tui.dashboard.forms.shell import run_in_terminal

        job = self.selected
        assert job
        run_in_terminal(self.app, self.session, Place.in_job(job), lambda session: attach(session, job))

    def action_browse(self) -> None:
        from qdeck_tui.dashboard.jobs.opening import open_in_browser

        assert self.selected
        self.run_worker(open_in_browser(self, self.selected, self.session.kept[self.selected.uid]))

    async def action_forward(self) -> None:
        from qdeck_tui.dashboard.jobs.opening import ForwardForm

        assert self.selected
        await self.app.push_screen(ForwardForm(self.session, self.selected))

    def action_stop_forwards(self) -> None:
        from qdeck_tui.dashboard.jobs.opening import stop_forwards

        assert self.selected
        self.run_worker(stop_forwards(self, self.selected))

    def action_code(self) -> None:
        from qdeck_tui.dashboard.jobs.opening import open_in_code

        assert self.selected
        self.run_worker(open_in_code(self, self.selected))

    async def action_top(self) -> None:
        from qdeck_tui.dashboard.jobs.top import TopPage

        assert self.selected
        await self.app.push_screen(TopPage(self.session, self.selected))

    async def action_copy_path(self) -> None:
        assert self.selected
        await self.copy(self.selected.workdir or "")
