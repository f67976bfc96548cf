"""Which rows of a query are loaded and in view, and which of them has the cursor."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from qdeck_store.db.paging import Page, PageEntry, Query
from qdeck_store.db.reader import Reader
from qdeck_store.errors import StoreError
from qdeck_tui.dashboard.store import Store

Fetch = Callable[[Reader], Page]

_SLOW = 0.15


class Viewport:
    """Keeps a few pages around the cursor. `changed` is told whether the rows themselves are new."""

    def __init__(self, store: Store, query: Query, changed: Callable[[bool], None]) -> None:
        self.query = query
        self.height = 24
        self.page = Page([])
        self.cursor = self.top = 0
        self.loaded = False
        # While rows pour in above it, a cursor on the first row keeps its place and not its row.
        self.stays_on_top = False
        # Is told when the rows that were asked for are slow to come, and again when they have.
        self.on_delay: Callable[[bool], None] = lambda _: None
        # Counting takes longer than fetching, so these follow the rows.
        self.counts: dict[str, int] | None = None
        self._skipped: int | None = None
        self._store, self._changed = store, changed
        self._loading: asyncio.Task[None] | None = None
        self._counting: asyncio.Task[None] | None = None
        self._outdated = self._asked = False
        # Counting reads every row, so it is not done again just because the cursor has moved on.
        self._counted: Query | None = None

    @property
    def current(self) -> PageEntry | None:
        return self.page.entries[self.cursor] if self.page.entries else None

    @property
    def visible(self) -> list[PageEntry]:
        return self.page.entries[self.top : self.top + self.height]

    @property
    def total(self) -> int | None:
        return None if self.counts is None else sum(self.counts.values())

    @property
    def position(self) -> int | None:
        """The cursor's row number from 1, not counting unfolded rows."""
        if self._skipped is None:
            return None
        return self._skipped + 1 + sum(not each.parent for each in self.page.entries[1 : self.cursor + 1])

    @property
    def _reach(self) -> int:
        return max(80, 3 * self.height)

    def refresh(self) -> None:
        """Read the rows again, in the background."""
        if self._loading and not self._loading.done():
            self._outdated = True
            return
        self.query = replace(self.query, now=int(time.time()))
        self._outdated = False
        self._read_around_cursor()

    def _read_around_cursor(self) -> None:
        """Unless some rows are being read already."""
        if self._loading and not self._loading.done():
            return
        query = self.query
        is_on_top = self.stays_on_top and self.cursor == 0 and self.page.at_start
        anchor, reach = None if is_on_top else self.current, self._reach
        self._load(
            lambda reader: query.around(reader, anchor, reach) if anchor else query.first(reader, reach), asked=False
        )

    def ask(self, query: Query, *, in_place: bool = False) -> None:
        """Sort, filter or unfold. The cursor keeps its row, unless it was resting on the first."""
        # Fewer rows than usual, as a search of history ends once it has them.
        self.query, reach = query, 2 * self.height
        anchor = self.current if in_place or self.cursor or not self.page.at_start else None
        if not in_place:
            self.counts = None

        def fetch(reader: Reader) -> Page:
            keep = anchor and (in_place or query.locate(reader, anchor))
            return query.around(reader, anchor, reach) if anchor and keep else query.first(reader, reach)

        self._load(fetch)

    async def jump(self, find: Callable[[Reader], PageEntry | None]) -> None:
        query, reach, current = self.query, self._reach, self.current
        self._load(lambda reader: query.around(reader, to, reach) if (to := find(reader) or current) else Page([]))
        await self.settled()

    async def jump_to_end(self, *, last: bool) -> None:
        await self.settled(only_asked=True)
        if self.page.at_end if last else self.page.at_start:
            self.place(len(self.page.entries) if last else 0)
            return
        query, reach = self.query, self._reach
        self._load(lambda reader: query.last(reader, reach) if last else query.first(reader, reach))
        await self.settled()

    async def move(self, rows: int, *, scroll: bool = False) -> None:
        """Move by at most a page. With `scroll` the view moves along."""
        await self.settled(only_asked=True)
        # In an order with no index, more rows take long to come, so this waits only for rows that it must show.
        # A read that is under way may have begun too far back.
        for _ in range(2):
            if self._near_edge(self.cursor + rows, self.height if scroll else 0):
                self._read_around_cursor()
                await self.settled()
        self.top += rows if scroll else 0
        self.place(self.cursor + rows)

    def place(self, cursor: int, *, renewed: bool = False) -> None:
        size = len(self.page.entries)
        self.cursor = max(0, min(cursor, size - 1))
        self.top = max(0, self.cursor - self.height + 1, min(self.top, self.cursor, size - self.height))
        self._changed(renewed)
        if self._near_edge(self.cursor, 3 * self.height // 2):
            self._read_around_cursor()

    async def settled(self, *, only_asked: bool = False) -> None:
        """Wait for the rows that were asked for, and unless `only_asked` for a refresh too."""
        while (loading := self._loading) and not loading.done() and (self._asked or not only_asked):
            await asyncio.wait([loading])
            only_asked = True

    def close(self) -> None:
        for task in filter(None, (self._loading, self._counting)):
            task.cancel()

    def _near_edge(self, index: int, margin: int) -> bool:
        page = self.page
        return (index < margin and not page.at_start) or (index + margin >= len(page.entries) and not page.at_end)

    def _load(self, fetch: Fetch, *, asked: bool = True) -> None:
        if asked:
            self.close()
            self._counted = None
        self._asked = asked
        self._loading = asyncio.create_task(self._fetch(fetch, self.current))
        if asked:
            self._outdated = False
            self._tell_if_slow(self._loading)

    def _tell_if_slow(self, loading: asyncio.Task[None]) -> None:
        timer = asyncio.get_running_loop().call_later(_SLOW, self.on_delay, True)

        def done(_: object) -> None:
            timer.cancel()
            self.on_delay(False)

        loading.add_done_callback(done)

    async def _fetch(self, fetch: Fetch, anchor: PageEntry | None) -> None:
        try:
            page = await self._store.read(fetch)
        except StoreError:
            # The rows stay, and the session marks them stale.
            self._loading = None
            if self._outdated:
                self.refresh()
            return
        self._loading = None
        # The cursor may have moved on during a refresh.
        if not self._asked and self.current is not anchor and self.current:
            identities = [entry.identity for entry in page.entries]
            if self.current.identity not in identities:
                self.refresh()
                return
            page = page._replace(cursor=identities.index(self.current.identity))
        # A view of the very top stays there, so that new rows come into sight.
        pinned = self.top == 0 and self.page.at_start and page.at_start
        self.top = 0 if pinned else page.cursor - (self.cursor - self.top)
        self._skipped = self._skipped_before(page)
        self.page, self.loaded = page, True
        if self._counted is not self.query or self._skipped is None:
            if self._counting:
                self._counting.cancel()
            self._counted = None
            self._counting = asyncio.create_task(self._count(self.query, page))
        self.cursor = page.cursor
        if self._outdated:
            self.refresh()
        self.place(page.cursor, renewed=True)

    def _skipped_before(self, page: Page) -> int | None:
        """As far as it is known without counting."""
        if page.at_start:
            return 0
        current, position = self.current, self.position
        if not (self._counted is self.query and current and position and page.entries):
            return None
        if page.entries[page.cursor].identity != current.identity:
            return None
        return position - 1 - sum(not each.parent for each in page.entries[1 : page.cursor + 1])

    async def _count(self, query: Query, page: Page) -> None:
        with suppress(StoreError):
            counts = query.counts_in(page)
            self.counts = await self._store.read(query.counts) if counts is None else counts
            if page.at_end and not page.at_start:
                self._skipped = sum(self.counts.values()) - 1 - sum(not each.parent for each in page.entries[1:])
            elif not page.at_start:
                self._skipped = await self._store.read(lambda reader: query.position(reader, page.entries[0]))
            self._counted = query
            self._changed(False)
