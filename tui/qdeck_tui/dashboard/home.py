"""The main screen: the bars, the current tab, and the keys that work on every tab."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from textual.app import ComposeResult
from textual.screen import Screen

from qdeck import freshness
from qdeck_daemon.rpc.wire import Notice
from qdeck_store.answers import Prompt
from qdeck_store.db import damage_notices
from qdeck_store.errors import QdeckError
from qdeck_store.profile import Ability
from qdeck_store.records import Job
from qdeck_store.sessions import Kept, Serves
from qdeck_store.states import Health
from qdeck_tui.dashboard import bars
from qdeck_tui.dashboard.alerts import Alerts
from qdeck_tui.dashboard.daemon_watcher import DaemonWatcher
from qdeck_tui.dashboard.drawing.canvas import Canvas
from qdeck_tui.dashboard.drawing.spans import Line, Span, cropped, joined, spread, width_of, wrapped
from qdeck_tui.dashboard.keys import KeyBar, hint, key
from qdeck_tui.dashboard.session import DashboardSession, preferred
from qdeck_tui.dashboard.threads import background, in_thread
from qdeck_tui.dashboard.views.base import View
from qdeck_tui.dashboard.views.registry import TABS, view_class

if TYPE_CHECKING:
    from qdeck_tui.dashboard.forms.filter import FilterBar
    from qdeck_tui.dashboard.forms.page import Page

# Notices that come in a burst share one redraw.
_GATHER = 0.03
_WIDE = 160
_HOURLY = 3600


class Home(Screen[None]):
    AUTO_FOCUS = "Table"
    HORIZONTAL_BREAKPOINTS = [(_WIDE, "-wide")]
    BINDINGS = [
        key("L", "login", "Log in", "Log in to a cluster that needs it"),
        key("s", "submit", "Submit", "Submit a job"),
        key("slash", "filter", "Filter", "Filter the rows"),
        key("i", "shell", "Shell", "Open an interactive shell"),
        key("N", "notebook", "Notebook", "Start JupyterLab in a job, with this project", show=False),
        key("escape", "back", "Clear", "Clear the marks, then the filter"),
        key("f5", "poll", "Poll", "Poll every cluster now"),
        key("A", "add_cluster", "Add a cluster", show=False),
        key("C", "clusters", "Clusters", "Show each cluster's health and polling rate", show=False),
        key("O", "colleagues", "Colleagues", "List a colleague's or an account's jobs", show=False),
        key("U", "spending", "Usage", "Add up your core-hours and GPU-hours", show=False),
        key("exclamation_mark", "alerts", "Alerts", "List the alerts", show=False),
        key("p", "pane", "Show or hide the detail pane", show=False),
        *(key(str(n), tab, f"{tab.title()} tab", action=f"show({tab!r})", show=False) for n, tab in enumerate(TABS, 1)),
        key("tab", "next_tab", "Next tab", action="turn(1)", show=False),
        key("shift+tab", "previous_tab", "Previous tab", action="turn(-1)", show=False),
        key("ctrl+p,colon", "palette", "Palette", "Search every command", action="app.command_palette"),
        key("question_mark", "help", "Help", "List the keys"),
        key("q,ctrl+c", "quit", "Quit", "Quit; the daemon keeps watching", action="app.quit"),
    ]

    def __init__(self, session: DashboardSession) -> None:
        super().__init__()
        self.session = session
        tab = session.memory.text("tab")
        self.view: View[Any] = view_class(tab if tab in TABS else TABS[0])(session)
        self._views = {self.view.NAME: self.view}
        self._tabs = Canvas(lambda width: bars.tab_bar(TABS, self.view.NAME, self._status(), width), id="tabs")
        self._strip = Canvas(self._draw_strip, id="strip")
        self._keys = KeyBar()
        self._filter_bar: FilterBar | None = None
        self._alerts = Alerts(session, self.notify)
        self._watcher: DaemonWatcher | None = None
        self._topics: set[str] = set()
        self._limits_asked_at: dict[str, float] = {}
        self._nodes_due_at = 0.0
        self._told: set[Path] = set()
        # Left to the first resize, this would cost a second layout.
        self.set_class(self.app.size.width >= _WIDE, "-wide")
        self.set_class(session.memory.text("pane") == "hidden", "-no-pane")

    def compose(self) -> ComposeResult:
        yield from (self._tabs, self._strip, self.view, self._keys)

    async def on_mount(self) -> None:
        self.view.opened()
        await self.view.viewport.settled()
        self.call_after_refresh(self._connect)
        self.set_interval(1, lambda: self.view.tick())
        # The daemon tells of changes. This is for the ages, and for a daemon that has frozen.
        self.set_interval(bars.AGE_STEP, self._read_clusters)

    def _connect(self) -> None:
        self.session.client.ask_to_replace = self._ask_to_replace
        self._watcher = DaemonWatcher(self.session.client, self._noticed, self._linked)

    def _ask_to_replace(self, prompt: Prompt) -> str | None:
        """Called in a thread. It asks once, as the watcher keeps trying."""
        from qdeck_tui.dashboard.forms.login import asker

        self.session.client.ask_to_replace = None
        return asker(self.app, "qdeck was upgraded")(prompt)

    def on_screen_suspend(self) -> None:
        # A dialog shows the notices itself, and they would show through it too.
        self.query("ToastRack").set(display=False)

    def on_unmount(self) -> None:
        if self._watcher:
            self._watcher.close()

    def _linked(self, error: str | None) -> None:
        self.session.connected, self.session.link_error = error is None, error
        self.session.store.close()
        if not error:
            self.call_later(self._tell_of_damage)
            self.call_later(self._nodes_came_into_view)
        self._noticed(Notice(("clusters", "alerts", "limits", self.view.TOPIC)))

    def _tell_of_damage(self) -> None:
        """On a page that waits for a key, since nobody may be watching."""
        notices = {
            path: text for path, text in damage_notices.unseen(self.session.paths).items() if path not in self._told
        }
        if notices:
            from qdeck_tui.dashboard.forms.page import Page

            self._told.update(notices)
            page = Page("The store was damaged", partial(wrapped, "\n\n".join(notices.values())))
            self.app.push_screen(page, lambda _: damage_notices.mark_seen(notices))

    def _noticed(self, notice: Notice) -> None:
        if not self._topics:
            asyncio.get_running_loop().call_later(_GATHER, self.call_later, self._catch_up)
        self._topics.update(notice.what or ["clusters"])

    def _catch_up(self) -> None:
        topics, self._topics = self._topics, set()
        self._read_clusters()
        self.view.tick()
        for notice in self.session.new_notices() if "clusters" in topics else ():
            self.notify(notice, title="Another scheduler", severity="warning", timeout=60)
        if topics & {"pools", "clusters"}:
            self.session.read_bill()
            self._strip.redraw()
        if "limits" in topics:
            self.session.read_limits()
            self._strip.redraw()
        if "jobs" in topics and self.session.read_kept():
            self.view.standing_changed()
            self._keys.redraw()
        if self.view.TOPIC in topics:
            self.view.shown()
        if "alerts" in topics:
            self._alerts.update()
            self._strip.redraw()

    def _read_clusters(self) -> None:
        if self.session.read_clusters():
            self.view.standing_changed()
            self._keys.redraw()
        self._strip.redraw()
        self._look_for_maintenance()
        self._list_nodes_if_shown(intervals=2)

    def _list_nodes_if_shown(self, intervals: float) -> None:
        """The daemon lists nodes often only for those who ask."""
        now = time.monotonic()
        if self.view.TOPIC in bars.NODE_TOPICS and self.session.connected and now >= self._nodes_due_at:
            self._nodes_due_at = now + bars.AGE_STEP - 1
            background(self, partial(in_thread, self._ask_for_nodes, intervals))

    def _ask_for_nodes(self, intervals: float) -> None:
        with suppress(QdeckError), self.session.for_background() as session:
            freshness.list_old_nodes(session, intervals)

    def _nodes_came_into_view(self) -> None:
        self._nodes_due_at = 0
        self._list_nodes_if_shown(intervals=1)

    def _look_for_maintenance(self) -> None:
        """Once an hour for each cluster, whether or not that works."""
        now = time.time()
        for cluster in self.session.able(Ability.LIMITS) if self.session.connected else ():
            if cluster.health is Health.OK and now - self._limits_asked_at.get(cluster.name, 0) >= _HOURLY:
                self._limits_asked_at[cluster.name] = now
                background(self, partial(in_thread, self._ask_for_limits, cluster.name))

    def _ask_for_limits(self, cluster: str) -> None:
        from qdeck.standing import read_if_old

        with suppress(QdeckError), self.session.for_background() as session:
            read_if_old(session, cluster, _HOURLY - 60)

    def _draw_strip(self, width: int) -> list[Line]:
        marked = len(self.view.table.marked)
        notes = [
            self.session.activity,
            (f"{marked:,} marked" if marked else "", "mark bold"),
            (str(self.session.bill), "warn"),
        ]
        badge = self._alerts.badge()
        right = cropped(joined([Span(text, tone)] for text, tone in notes if text), 2 * width // 3 - width_of(badge))
        right = joined([right, badge])
        health = bars.cluster_strip(self.session, width - width_of(right))
        problems = bars.problems(self.session, hint(self, "login"), self.view.TOPIC)
        return [
            spread(health, right, width),
            *problems,
            *bars.incomplete(self.session),
            *bars.maintenance(self.session),
        ]

    def _status(self) -> Line:
        position, total = self.view.viewport.position, self.view.viewport.total
        return [Span(f"{position:,}/{total:,}", "dim")] if position and total else []

    def on_view_moved(self) -> None:
        for bar in (self._tabs, self._strip, self._keys):
            bar.redraw()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if self._filter_bar and self.focused is self._filter_bar:
            return False
        match action:
            case "submit":
                return bool(self.session.able(Ability.SUBMIT))
            case "shell":
                return bool(self.session.able(Ability.SHELL) or self.view.shell_here())
            case "notebook":
                return bool(self.session.able(Ability.STREAM))
            case "login":
                return bool(self.session.needing_login())
            case "back":
                return bool(self.view.table.marked or self.view.viewport.query.filter)
        return True

    @property
    def _near(self) -> str | None:
        return record.cluster if (record := self.view.selected) else None

    async def action_show(self, tab: str) -> None:
        if tab == self.view.NAME:
            return
        self.session.memory.keep("tab", tab)
        if tab not in self._views:
            self._views[tab] = view_class(tab)(self.session)
            self._views[tab].display = False
            await self.mount(self._views[tab], after=self._strip)
        view = self._views[tab]
        view.opened()
        await view.viewport.settled()
        self.view.display, view.display, self.view = False, True, view
        self.set_focus(view.table)
        self._nodes_came_into_view()
        self.on_view_moved()

    async def action_turn(self, step: int) -> None:
        await self.action_show(TABS[(TABS.index(self.view.NAME) + step) % len(TABS)])

    async def action_filter(self) -> None:
        from qdeck_tui.dashboard.forms.filter import FilterBar

        if not self._filter_bar:
            self._filter_bar = FilterBar()
            await self.mount(self._filter_bar, before=self._keys)
        self._filter_bar.open(self.view)

    def action_back(self) -> None:
        if self.view.table.marked:
            self.view.table.marked.clear()
            self.view.viewport.place(self.view.viewport.cursor)
        else:
            self.view.ask(filter="")

    def action_pane(self) -> None:
        self.toggle_class("-no-pane")
        self.session.memory.keep("pane", "hidden" if self.has_class("-no-pane") else "")

    def action_poll(self) -> None:
        background(self, self._poll, "poll")

    async def _poll(self) -> None:
        self.view.show_activity("Polling…")
        try:
            errors = await self.session.run(freshness.refresh)
        except QdeckError as error:
            errors = {"daemon": str(error)}
        self.view.show_activity("")
        self.view.polled()
        if failures := [f"{name}: {error}" for name, error in errors.items() if error]:
            self.notify("\n".join(failures[:5]), title="The poll failed", severity="error")

    async def action_submit(self) -> None:
        from qdeck_tui.dashboard.forms.submit import SubmitForm

        cluster = preferred(self.session.able(Ability.SUBMIT), self._near if self.view.NAME != "jobs" else None)
        queue = self.view.queue_here() if cluster.name == self._near else None
        await self.app.push_screen(SubmitForm(self.session, cluster, queue), self._submitted)

    async def _submitted(self, ref: str | None) -> None:
        if ref:
            await self.action_show("jobs")
            await self.view.follow(ref)

    async def action_shell(self) -> None:
        from qdeck_tui.dashboard.forms.shell import ShellForm, run_in_terminal

        here = self.view.shell_here()
        if here and not self.session.can(here.cluster, Ability.SHELL):
            run_in_terminal(self.app, self.session, here)
            return
        cluster = preferred(self.session.able(Ability.SHELL), self._near)
        queue = self.view.queue_here() if cluster.name == self._near else None
        await self.app.push_screen(ShellForm(self.session, cluster, queue, here))

    async def action_notebook(self) -> None:
        from qdeck_tui.dashboard.forms.notebook import NotebookForm
        from qdeck_tui.dashboard.jobs.opening import open_in_browser

        def when_ready(job: Job | None) -> None:
            if job:
                self.run_worker(open_in_browser(self.view, job, Kept(Serves.NOTEBOOK)))

        clusters = self.session.able(Ability.STREAM)
        await self.app.push_screen(NotebookForm(self.session, clusters, preferred(clusters, self._near)), when_ready)

    async def action_login(self, name: str = "") -> None:
        from qdeck_tui.dashboard.forms.login import log_in

        log_in(self.app, self.session, name or preferred(self.session.needing_login(), self._near).name)

    def log_out(self, name: str) -> None:
        from qdeck_tui.dashboard.forms.login import log_out

        log_out(self.app, self.session, name)

    async def action_add_cluster(self) -> None:
        from qdeck_tui.dashboard.forms.cluster import AddClusterForm

        await self.app.push_screen(AddClusterForm(self.session))

    async def rename_cluster(self, name: str) -> None:
        from qdeck_tui.dashboard.forms.cluster import RenameClusterForm

        await self.app.push_screen(RenameClusterForm(self.session, name))

    async def action_clusters(self) -> None:
        from qdeck_tui.dashboard.pages import clusters_page

        await self.app.push_screen(clusters_page(self.session))

    async def action_colleagues(self) -> None:
        from qdeck_tui.dashboard.forms.reports import ColleaguesForm

        await self.app.push_screen(ColleaguesForm(self.session), self._show_page)

    async def action_spending(self) -> None:
        from qdeck_tui.dashboard.forms.reports import SpendingForm

        await self.app.push_screen(SpendingForm(self.session), self._show_page)

    async def _show_page(self, page: "Page | None") -> None:
        if page:
            await self.app.push_screen(page)

    async def action_alerts(self) -> None:
        await self.app.push_screen(self._alerts.page())
        self._strip.redraw()

    async def action_help(self) -> None:
        from qdeck_tui.dashboard.pages import help_page

        await self.app.push_screen(help_page(self, self.view))
