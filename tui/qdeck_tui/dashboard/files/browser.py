"""The file browser: one folder on a cluster at a time."""

from collections.abc import Awaitable, Callable
from functools import cache, partial
from pathlib import Path

from textual import events
from textual.app import ComposeResult
from textual.screen import Screen

from qdeck import remote_files
from qdeck.log_text import clean_lines
from qdeck.remote_files import USUAL_DEADLINE, Remote, by_name
from qdeck_store.answers import FileEntry, FolderListing, Progress
from qdeck_store.errors import QdeckError
from qdeck_store.text.safe import printable
from qdeck_store.text.units import KIB, format_size, plural
from qdeck_tui.dashboard.drawing import gauges
from qdeck_tui.dashboard.drawing.canvas import Canvas
from qdeck_tui.dashboard.drawing.spans import Line, Span, end_of, fitted, folded, joined, spread, width_of, wrapped
from qdeck_tui.dashboard.forms.dialog import Confirm
from qdeck_tui.dashboard.forms.job_files import short
from qdeck_tui.dashboard.forms.page import Page
from qdeck_tui.dashboard.keys import ROW_KEYS, KeyBar, key
from qdeck_tui.dashboard.session import DashboardSession
from qdeck_tui.dashboard.threads import background, in_thread, on_loop

# So many names show at once, while the rest of a large folder is still being listed.
_FIRST_NAMES = 500
_PREVIEW_BYTES, _PREVIEW_LINES = 64 * KIB, 1000
_SUFFIXES = {"folder": "/", "link": "@"}


class Browser(Screen[None]):
    BINDINGS = [
        key("escape,q", "files_close", "Close"),
        key("enter,l,right", "files_open", "Open", "Enter a folder, or preview a file"),
        key("backspace,h,left", "files_up", "Up", "Go to the folder above"),
        key("d", "files_download", "Download", "Copy it into the folder that qdeck was started in"),
        key("x", "files_delete", "Delete", "Remove it from the cluster"),
        key("s", "files_sort", "Sort", "Sort by size, or by name again"),
        key("u", "files_measure", "Measure", "Measure the folders, and sort by size"),
        key("f5", "files_reload", "Reload", "Read the folder again", show=False),
        *ROW_KEYS,
    ]

    def __init__(self, session: DashboardSession, start: Remote) -> None:
        super().__init__()
        self._session, self._folder = session, start
        self._entries: list[FileEntry] = []
        self._largest = 0
        self._cursor = self._top = 0
        # The name to put the cursor on once it has been listed.
        self._wanted: str | None = None
        self._by_size = False
        self._status = Span("")
        self._title = Canvas(self._draw_title, id="files-title")
        self._rows = Canvas(self._draw_rows, id="files")

    def compose(self) -> ComposeResult:
        yield from (self._title, self._rows, KeyBar())

    def on_mount(self) -> None:
        self._enter(self._folder)

    def on_resize(self) -> None:
        self.call_after_refresh(self._show)

    @property
    def _selected(self) -> FileEntry | None:
        return self._entries[self._cursor] if self._entries else None

    def _enter(self, folder: Remote, cursor_on: str | None = None) -> None:
        self._folder, self._entries, self._cursor, self._top, self._wanted = folder, [], 0, 0, cursor_on
        self._in_background("Reading…", self._list, "listing")

    def _in_background(self, label: str, work: Callable[[], Awaitable[str | None]], group: str = "") -> None:
        """`work` may give a warning, to stay in the title."""

        async def run() -> None:
            try:
                self._show(Span(await work() or "", "warn"))
            except QdeckError as error:
                self._show(Span(str(error), "bad") if not self._entries else Span(""))
                if self._entries:
                    self.notify(str(error), severity="error")

        self._show(Span(label, "info"))
        background(self, run, group)

    async def _list(self) -> str | None:
        listing = await self._session.run(remote_files.listing, self._folder, _FIRST_NAMES)
        if self._folder.place.has_variables:
            self._folder = Remote.on_cluster(self._folder.place.cluster, listing.path)
        await self._take(listing)
        if not listing.is_complete:
            self._show(Span("Reading the rest…", "info"))
            await self._take(listing := await self._session.run(remote_files.listing, self._folder))
        return None if listing.is_complete else f"only the first {len(listing.entries):,}"

    async def _take(self, listing: FolderListing) -> None:
        def in_order() -> list[FileEntry]:
            if self._by_size:
                return sorted(listing.entries, key=lambda each: (-(each.size or 0), each.name))
            return sorted(listing.entries, key=lambda each: (each.kind != "folder", by_name(each)))

        entries = await in_thread(in_order)
        name = self._selected.name if self._selected and self._cursor else self._wanted
        self._entries, self._largest = entries, max((each.size or 0 for each in entries), default=0)
        self._cursor = next((index for index, each in enumerate(entries) if each.name == name), 0)
        self._show()

    def _show(self, status: Span | None = None) -> None:
        self._status = self._status if status is None else status
        height = max(1, self._rows.size.height)
        self._top = max(0, min(self._top, self._cursor), self._cursor - height + 1)
        self._rows.redraw()
        self._title.redraw()
        self.refresh_bindings()

    def _draw_title(self, width: int) -> list[Line]:
        status = [self._status] if self._status.text and self._entries else []
        count = f"{self._cursor + 1:,}/{len(self._entries):,}" if self._entries else ""
        right = joined([status, [Span("by size", "dim")] if self._by_size else [], [Span(count, "dim")]])
        return [spread(end_of([Span(self._folder.label, "info bold")], width - width_of(right) - 2), right, width)]

    def _draw_rows(self, width: int) -> list[Line]:
        if not self._entries:
            return [[], *wrapped(self._status.text or "The folder is empty.", width, self._status.tone or "dim")]
        lines = []
        for index, entry in enumerate(self._entries[self._top : self._top + self.size.height], self._top):
            size = fitted(gauges.size(entry.size), 7, right=True)
            meter = gauges.bar(entry.size or 0, self._largest or 1, 10, "key")
            when = Span(f"  {gauges.clock(entry.modified_at) if entry.modified_at else '':>16}", "dim")
            name = Span(entry.name + _SUFFIXES.get(entry.kind, ""), "info bold" if entry.kind == "folder" else "")
            line = [Span("▌" if index == self._cursor else " ", "key"), *fitted([name], width - 38), *size]
            line += [Span("  "), *meter, when]
            lines.append([Span(s.text, f"{s.tone} cursor") for s in line] if index == self._cursor else line)
        return lines

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        match action:
            case "files_open" | "files_download" | "files_sort":
                return self._selected is not None
            case "files_delete":
                cluster = self._session.clusters.get(self._folder.place.cluster)
                return bool(self._selected and cluster and not cluster.read_only)
            case "files_measure":
                return any(each.kind == "folder" for each in self._entries[: None if self._by_size else 1])
            case "files_up":
                return self._folder.place.path.strip("./") != ""
        return True

    def action_files_close(self) -> None:
        self.dismiss()

    def action_step(self, rows: int) -> None:
        self._cursor = max(0, min(self._cursor + rows, len(self._entries) - 1))
        self._show()

    def action_page(self, pages: int) -> None:
        self.action_step(pages * self._rows.size.height)

    def action_end(self, last: bool) -> None:
        self.action_step(len(self._entries) if last else -len(self._entries))

    def on_mouse_scroll_down(self) -> None:
        self.action_step(3)

    def on_mouse_scroll_up(self) -> None:
        self.action_step(-3)

    def on_click(self, event: events.Click) -> None:
        if event.widget is self._rows and self._top + event.y < len(self._entries):
            self.action_step(self._top + event.y - self._cursor)
            if event.chain == 2:
                self.action_files_open()

    def action_files_up(self) -> None:
        self._enter(self._folder.parent(), self._folder.place.path.rstrip("/").rpartition("/")[2])

    def action_files_reload(self) -> None:
        self._enter(self._folder, self._selected.name if self._selected else None)

    def action_files_sort(self) -> None:
        self._by_size, self._cursor, self._wanted = not self._by_size, 0, None
        background(self, partial(self._take, FolderListing("", self._entries)), "sorting")

    def action_files_measure(self) -> None:
        async def measure() -> str | None:
            listing = await self._session.run(remote_files.listing, self._folder, seconds=USUAL_DEADLINE)
            self._by_size, self._cursor, self._wanted = True, 0, None
            await self._take(listing)
            return None if listing.is_complete else f"not all measured in {USUAL_DEADLINE} s"

        self._in_background("Measuring…", measure, "listing")

    def action_files_open(self) -> None:
        assert self._selected
        remote, kind = self._folder.child(self._selected.name), self._selected.kind

        async def look() -> None:
            if kind == "link" and (await self._session.run(remote_files.listing, remote, 1)).is_folder:
                self._enter(remote)
                return
            start = await self._session.run(
                lambda session: b"".join(remote_files.read(session, remote, _PREVIEW_BYTES))
            )
            await self.app.push_screen(Page(remote.label, cache(partial(_preview, start, remote))))

        if kind == "folder":
            self._enter(remote)
        else:
            self._in_background("Reading…", look, "preview")

    def action_files_download(self) -> None:
        assert self._selected
        app, remote, target = self.app, self._folder.child(self._selected.name), Path.cwd() / self._selected.name

        def report(progress: Progress) -> None:
            if self.is_attached:
                self._show(Span(f"Downloading… {progress.done / (progress.total or 1):.0%}", "info"))

        async def download() -> None:
            try:
                is_folder = (await self._session.run(remote_files.listing, remote, 1)).is_folder
                got = await self._session.run(
                    remote_files.get_one, remote, target, is_folder=is_folder, progress=on_loop(report)
                )
                remote_files.raise_if_incomplete([got])
                app.notify(f"Downloaded {plural(len(got.paths), 'file')} to {short(target)}")
            except QdeckError as error:
                app.notify(str(error), title="Not all was downloaded", severity="error")
            if self.is_attached:
                self._show(Span(""))

        # The app's worker, so that closing the browser doesn't lose the outcome.
        app.run_worker(download())

    async def action_files_delete(self) -> None:
        assert self._selected
        entry, folder = self._selected, self._folder
        what = remote_files.what_it_is(FolderListing("", [entry], entry.kind == "folder"))

        async def delete() -> None:
            await self._session.run(remote_files.remove, [folder.child(entry.name)])
            if self._folder == folder:
                self._entries = [each for each in self._entries if each is not entry]
                self.action_step(0)

        question = Confirm(
            f"Remove {printable(entry.name)} for good?",
            partial(wrapped, f"{folder.child(entry.name).label} ({what})"),
            partial(self._in_background, "Removing…", delete),
        )
        await self.app.push_screen(question)


def _preview(start: bytes, remote: Remote, width: int) -> list[Line]:
    if b"\0" in start:
        return wrapped("This is not a text file.", width, "dim")
    lines = [line.removesuffix("\n") for batch in clean_lines([start], keep_colours=False) for line in batch.lines]
    drawn = [part for line in lines[:_PREVIEW_LINES] for part in folded(line, width)]
    if len(start) == _PREVIEW_BYTES or len(lines) > _PREVIEW_LINES:
        shown = f"This is at most its first {format_size(_PREVIEW_BYTES)}; `qdeck cat {remote.label}` prints it all."
        drawn += wrapped(shown, width, "dim")
    return drawn if start else wrapped("The file is empty.", width, "dim")
