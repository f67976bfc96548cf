"""The command palette, which has every key that applies, and what has no key."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from textual.command import CommandPalette, DiscoveryHit, Hit, Hits, Provider
from textual.content import Content
from textual.worker import WorkerCancelled

from qdeck.shells import Place
from qdeck_store.profile import Ability
from qdeck_store.states import Health
from qdeck_store.text.safe import printable
from qdeck_tui.dashboard import checkup
from qdeck_tui.dashboard.forms.shell import run_in_terminal
from qdeck_tui.dashboard.home import Home
from qdeck_tui.dashboard.keys import key_name, offered
from qdeck_tui.dashboard.table.widget import Table
from qdeck_tui.dashboard.threads import background
from qdeck_tui.dashboard.views.base import Command


class Palette(CommandPalette):
    def __init__(self) -> None:
        super().__init__([Commands], placeholder="Search for a command…")

    async def on_input_submitted(self) -> None:
        """Textual's own handler runs next. It must not choose among the entries for what was typed earlier."""
        for search in [worker for worker in self.workers if worker.node is self]:
            with suppress(WorkerCancelled):
                await search.wait()


class Commands(Provider):
    async def startup(self) -> None:
        assert isinstance(self.screen, Home)
        self._commands = [each._replace(title=printable(each.title)) for each in self._gather(self.screen)]

    def _gather(self, home: Home) -> Iterator[Command]:
        for node, binding in offered(home):
            if binding.id != "palette" and not isinstance(node, Table):
                run = partial(self.app.run_action, binding.action, node)
                yield Command(f"{binding.tooltip}  ({key_name(home, binding)})", run)
        yield from home.view.commands()
        for name, cluster in home.session.clusters.items():
            if cluster.health is not Health.OK or cluster.profile.can(Ability.CREDENTIALS):
                yield Command(f"Log in to {name}", partial(home.action_login, name))
            if cluster.health is not Health.NEEDS_LOGIN and cluster.profile.can(Ability.CREDENTIALS):
                yield Command(f"Log out of {name}", partial(home.log_out, name))
            if cluster.host and not cluster.read_only:
                place = Place.on_login_host(name)
                yield Command(f"Open a shell on {place.label}", partial(run_in_terminal, self.app, home.session, place))
            yield Command(
                f"Check the cluster {name}, as doctor does", partial(checkup.check, self.app, home.session, name)
            )
            if not cluster.read_only:
                edit = partial(checkup.edit_defaults, self.app, home.session, name)
                yield Command(f"Set the defaults of {name}", partial(background, home, edit))
            yield Command(f"Rename the cluster {name}", partial(home.rename_cluster, name))
        for theme in () if self.app.no_color else sorted(self.app.available_themes):
            yield Command(f"Theme: {theme}", partial(self._use_theme, home, theme))

    def _use_theme(self, home: Home, theme: str) -> None:
        self.app.theme = theme
        home.session.memory.keep("theme", theme)

    async def discover(self) -> Hits:
        for title, run in self._commands:
            yield DiscoveryHit(Content(title), run, text=title)

    async def search(self, query: str) -> Hits:
        # Not the matcher's own highlighting, which reads its text as markup.
        words = query.lower().split()
        for title, run in self._commands:
            if all(word in title.lower() for word in words):
                shown = Content(title)
                for word in words:
                    start = title.lower().index(word)
                    shown = shown.stylize("bold underline", start, start + len(word))
                yield Hit(1 / (1 + title.lower().index(words[0]) + len(title) / 100), shown, run, text=title)
