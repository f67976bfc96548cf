"""A dialog of Fields. It stays open with the error if what it asks for fails, so nothing typed is lost."""

from collections.abc import Iterable, Mapping
from typing import Any

from textual import events
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Label

from qdeck_store.answers import Progress
from qdeck_store.errors import OutcomeUnknown, QdeckError
from qdeck_store.forms import Field
from qdeck_store.text.safe import printable
from qdeck_tui.dashboard.drawing.canvas import Canvas
from qdeck_tui.dashboard.drawing.gauges import bar
from qdeck_tui.dashboard.drawing.spans import Line, Span, wrapped
from qdeck_tui.dashboard.forms.dialog import Dialog, Result
from qdeck_tui.dashboard.forms.inputs import Choice, Control, Entry, drained, help_for
from qdeck_tui.dashboard.keys import key

_MOST_MESSAGE_LINES = 5


class Form(Dialog[Result]):
    AUTO_FOCUS = ""
    BINDINGS = [
        key("enter", "accept_line", "OK", "Accept the form"),
        key("ctrl+s", "accept", "OK", "Accept it from any field, even a list"),
        key("escape", "cancel", "Cancel"),
        key("tab", "next_field", "Next", "Go to the next field", action="field(1)"),
        key("shift+tab", "previous_field", "Previous", "Go to the previous field", action="field(-1)", show=False),
        key("down", "field_below", "Next", "Go to the field below", action="arrow(1)", show=False),
        key("up", "field_above", "Previous", "Go to the field above", action="arrow(-1)", show=False),
    ]

    def __init__(
        self,
        title: str,
        fields: Iterable[Field],
        values: Mapping[str, Any] | None = None,
        *,
        note: str = "",
        focus: str = "",
    ) -> None:
        super().__init__(title)
        self.note = note
        self.working = False
        self.controls = {each.name: Control(each, (values or {}).get(each.name)) for each in fields}
        self.grid = VerticalScroll(*self._cells(), classes="fields", can_focus=False)
        self.note_lines = Canvas(self._draw_note, classes="text")
        self.message = Canvas(self._draw_message, classes="message")
        self._said: tuple[str, str] | Progress | None = None
        self._first = focus

    async def apply(self) -> Result | None:
        """Do what was asked, raising QdeckError if that fails. None keeps the form open."""
        raise NotImplementedError

    def changed(self, name: str) -> None:
        """The user has edited a field."""

    def content(self) -> ComposeResult:
        yield from (self.note_lines, self.grid, self.message)

    def on_mount(self) -> None:
        self.focus_field(self._first)

    def _cells(self) -> list[Widget]:
        return [
            widget
            for control in self.controls.values()
            for widget in (Label(Content(printable(control.field.title))), control.widget)
        ]

    async def set_fields(self, fields: Iterable[Field], values: Mapping[str, Any], focus: str = "") -> None:
        self.controls = {each.name: Control(each, values.get(each.name)) for each in fields}
        with self.app.batch_update():
            await self.grid.remove_children()
            await self.grid.mount_all(self._cells())
        self.focus_field(focus)
        # The new fields have no places yet, so taking the focus can't scroll to one.
        if self.focused:
            self.call_after_refresh(self.focused.scroll_visible, animate=False)

    def focus_field(self, name: str) -> None:
        if control := self.controls.get(name) or next(iter(self.controls.values()), None):
            self.set_focus(control.widget)

    def values(self) -> dict[str, Any]:
        """Those that aren't blank."""
        return {name: value for name, control in self.controls.items() if (value := control.value) is not None}

    def say(self, text: str, tone: str = "info") -> None:
        self._said = (text, tone) if text else None
        self.message.redraw()

    def show_progress(self, progress: Progress) -> None:
        self._said = progress
        self.message.redraw()

    def _draw_note(self, width: int) -> list[Line]:
        return [*wrapped(self.note, width), []] if self.note else []

    def _draw_message(self, width: int) -> list[Line]:
        if isinstance(self._said, Progress):
            label, done, total = self._said.label, self._said.done, self._said.total
            return [[*bar(done, total, 20, "info"), Span(f" {done / (total or 1):4.0%} {label}", "info")]]
        control = self._focused_control
        text, tone = self._said or (help_for(control.field) if control else "", "dim")
        return wrapped(text, width, tone)[:_MOST_MESSAGE_LINES]

    @property
    def _focused_control(self) -> Control | None:
        return next((each for each in self.controls.values() if each.widget is self.focused), None)

    def on_descendant_focus(self, _: events.DescendantFocus) -> None:
        for label, control in zip(self.grid.children[::2], self.controls.values(), strict=False):
            label.set_class(control.widget.has_focus_within, "-current")
        self.message.redraw()

    def on_input_changed(self, event: Entry.Changed) -> None:
        self._edited(event.control)

    def on_select_changed(self, event: Choice.Changed) -> None:
        self._edited(event.control)

    def _edited(self, widget: Widget) -> None:
        for name, control in self.controls.items():
            if control.widget is widget and control.is_news():
                if not self.working:
                    self.say("")
                self.changed(name)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        choosing = any(isinstance(each.widget, Choice) and each.widget.expanded for each in self.controls.values())
        match action:
            case "accept_line":
                return isinstance(self.focused, Entry)
            case "accept":
                return not choosing
            case "field":
                return len(self.controls) > 1 and not choosing
            case "arrow":
                return isinstance(self.focused, Entry | Choice)
        return not choosing

    def action_field(self, step: int) -> None:
        names, current = list(self.controls), self._focused_control
        if names:
            self.focus_field(names[(names.index(current.field.name) + step) % len(names)] if current else "")

    def action_arrow(self, step: int) -> None:
        self.action_field(step)

    async def action_accept_line(self) -> None:
        await self.action_accept()

    async def take_typing(self) -> None:
        for control in self.controls.values():
            await drained(control.widget)
            self._edited(control.widget)

    async def action_accept(self) -> None:
        if not self.working:
            self.working = True
            await self.take_typing()
            # The app's worker, as the daemon carries on if the form is closed meanwhile.
            self.app.run_worker(self._finish())

    async def _finish(self) -> None:
        app = self.app
        try:
            result = await self.apply()
        except OutcomeUnknown as error:
            # Left open, the form would invite sending it twice.
            app.notify(str(error), severity="warning", timeout=30)
            self.close(None)
        except QdeckError as error:
            if self not in app.screen_stack:
                app.notify(str(error), severity="error")
                return
            self.say(str(error), "bad")
            if (name := str(error).split(" ")[0].rstrip(":")) in self.controls:
                self.focus_field(name)
        else:
            if result is not None:
                self.close(result)
        finally:
            self.working = False

    def close(self, result: Result | None) -> None:
        if self.is_attached and self.is_active:
            self.dismiss(result)
