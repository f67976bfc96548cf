"""The app, which only wires the parts together."""

import gc
import os
import time
from typing import Any

from textual import events
from textual.app import App
from textual.notifications import SeverityLevel
from textual.screen import Screen

from qdeck_store.config.loading import Config
from qdeck_store.config.paths import Paths
from qdeck_store.errors import QdeckError, UsageError
from qdeck_store.text.safe import printable, printable_lines
from qdeck_tui.dashboard.drawing import look
from qdeck_tui.dashboard.home import Home
from qdeck_tui.dashboard.session import DashboardSession
from qdeck_tui.dashboard.settings import check_name


class Dashboard(App[None]):
    TITLE = "qdeck"
    CSS_PATH = "dashboard.tcss"
    # Home binds the palette's key, so that it can be changed and doesn't work inside forms.
    ENABLE_COMMAND_PALETTE = False

    def __init__(self, session: DashboardSession) -> None:
        # Otherwise Textual answers NO_COLOR with shades of grey.
        super().__init__(ansi_color=True if "NO_COLOR" in os.environ else None)
        self.session = session
        self.animation_level = "none"
        for theme in (look.DARK, look.LIGHT):
            self.register_theme(theme)
        settings = session.settings
        self.keymap = settings.keys
        if settings.theme:
            check_name("theme", settings.theme, self.available_themes)
        if settings.keys or settings.columns:
            from qdeck_tui.dashboard.catalogue import check_settings

            check_settings(settings)
        chosen = settings.theme or session.memory.text("theme")
        self.theme = look.TERMINAL if self.no_color else chosen if chosen in self.available_themes else look.DARK.name
        self.stylesheet.set_variables(self.get_css_variables())
        self._styled_as = self.theme

    def refresh_css(self, animate: bool = True) -> None:
        """Choosing the theme before the start must not make Textual parse every stylesheet twice."""
        if self._styled_as != self.theme:
            self._styled_as = self.theme
            super().refresh_css(animate)

    def get_default_screen(self) -> Screen[None]:
        return Home(self.session)

    def on_mount(self) -> None:
        if self.keymap:
            self.set_keymap(self.keymap)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.MouseDown | events.MouseScrollDown | events.MouseScrollUp):
            self.session.touched_at = time.monotonic()
        await super().on_event(event)

    def on_ready(self) -> None:
        # All that was built for the first screen lives for good, so no collection need stall a key press on it.
        if not gc.isenabled():
            gc.freeze()
            gc.enable()

    def on_unmount(self) -> None:
        self.session.memory.save()
        self.session.store.close()

    async def run_action(self, *arguments: Any, **options: Any) -> bool:
        try:
            return await super().run_action(*arguments, **options)
        except QdeckError as error:
            self.notify(str(error), severity="error")
            return True

    def action_command_palette(self) -> None:
        from qdeck_tui.dashboard.palette import Palette

        self.push_screen(Palette())

    def notify(self, message: str, *, title: str = "", severity: SeverityLevel = "information", **options: Any) -> None:
        """Messages quote clusters, so none is ever markup."""
        timeout = options.get("timeout") or (3 if severity == "information" else 10) + min(len(message), 500) / 25
        text = printable_lines(message[:1500])
        super().notify(text, title=printable(title), severity=severity, timeout=timeout, markup=False)


def run_dashboard(paths: Paths, config: Config) -> int:
    """Open the dashboard, and give its exit status."""
    gc.disable()
    try:
        app = Dashboard(DashboardSession(paths, config))
    except UsageError as error:
        raise UsageError(f"{paths.config}: [dashboard] {error}") from None
    app.run()
    return app.return_code or 0
