"""A page that lists folders on a cluster, and offers to remove some of them."""

from collections.abc import Sequence
from typing import ClassVar, Generic, TypeVar

from qdeck.session import Session
from qdeck_store.errors import QdeckError
from qdeck_tui.dashboard.drawing.spans import Line, wrapped
from qdeck_tui.dashboard.forms.dialog import Confirm
from qdeck_tui.dashboard.forms.page import Page
from qdeck_tui.dashboard.session import DashboardSession
from qdeck_tui.dashboard.threads import background

Folder = TypeVar("Folder")

# In the question.
MOST_NAMED = 10
_MOST_ERRORS = 5


class RemovalPage(Page, Generic[Folder]):
    """A subclass binds a key to `remove`."""

    NOTHING_FOUND: ClassVar[str]

    def __init__(self, title: str, session: DashboardSession, cluster: str) -> None:
        super().__init__(title, self._draw)
        self._session, self.cluster = session, cluster
        self._found: list[Folder] = []
        self._state = ("Looking…", "dim")

    def find_folders(self, session: Session) -> list[Folder]:
        """Runs in a thread."""
        raise NotImplementedError

    def remove_folders(self, session: Session, chosen: Sequence[Folder]) -> list[str]:
        """Runs in a thread, and gives a sentence for each failure."""
        raise NotImplementedError

    def removable(self, found: Sequence[Folder]) -> list[Folder]:
        raise NotImplementedError

    def listing(self, found: Sequence[Folder]) -> list[Line]:
        raise NotImplementedError

    def question(self, chosen: Sequence[Folder]) -> tuple[str, list[Line]]:
        """Its title, and the lines that name the folders."""
        raise NotImplementedError

    def on_mount(self) -> None:
        background(self, self._look)

    async def _look(self) -> None:
        try:
            self._found = await self._session.run(self.find_folders)
            self._state = ("" if self._found else self.NOTHING_FOUND, "ok")
        except QdeckError as error:
            self._found, self._state = [], (str(error), "bad")
        self._text.redraw()
        self.refresh_bindings()

    def _draw(self, width: int) -> list[Line]:
        text, tone = self._state
        return (wrapped(text, width, tone) if text else []) + self.listing(self._found)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action != "remove":
            return super().check_action(action, parameters)
        cluster = self._session.clusters.get(self.cluster)
        return bool(cluster and not cluster.read_only and self.removable(self._found))

    async def action_remove(self) -> None:
        chosen = self.removable(self._found)
        title, lines = self.question(chosen)
        await self.app.push_screen(Confirm(title, lambda _: lines, lambda: self.run_worker(self._remove(chosen))))

    async def _remove(self, chosen: Sequence[Folder]) -> None:
        self._found, self._state = [], ("Removing…", "dim")
        try:
            errors = await self._session.run(self.remove_folders, chosen)
        except QdeckError as error:
            errors = [str(error)]
        if errors:
            self.notify("\n".join(errors[:_MOST_ERRORS]), title="Not all were removed", severity="error")
        await self._look()
