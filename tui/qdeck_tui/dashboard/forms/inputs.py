"""One control for each kind of Field, and the way between values and what is typed."""

import asyncio
import shlex
from collections.abc import Mapping
from typing import Any

from textual import events
from textual.binding import Binding
from textual.content import Content
from textual.suggester import SuggestFromList
from textual.widget import Widget
from textual.widgets import Input, Select, TextArea

from qdeck_store.errors import UsageError
from qdeck_store.forms import Field, Kind
from qdeck_store.text.safe import printable, printable_lines

_MOST_SUGGESTIONS = 6


class Entry(Input):
    def __init__(self, value: str = "", **options: Any) -> None:
        super().__init__(value, compact=True, **options)
        self.cursor_blink = False

    def on_key(self, event: events.Key) -> None:
        # As bindings these would wait their turn at the app, and fall behind what is typed after them.
        edit = {"backspace": self.action_delete_left, "ctrl+u": self.action_delete_left_all}.get(event.key)
        if edit:
            event.stop()
            edit()

    def validate_value(self, value: str) -> str:
        return printable(value)


class Choice(Select[str]):
    BINDINGS = [Binding("right", "turn(1)", show=False), Binding("left", "turn(-1)", show=False)]

    def __init__(self, labels: Mapping[str, str], value: str) -> None:
        options = [(Content(printable(label)), each) for each, label in labels.items()]
        super().__init__(options, value=value, allow_blank=False, compact=True)
        self._choices = list(labels)

    def action_turn(self, step: int) -> None:
        self.value = self._choices[(self._choices.index(str(self.value)) + step) % len(self._choices)]


class Control:
    """A field's widget. What the user hasn't touched keeps its value exactly, whatever it holds."""

    def __init__(self, field: Field, value: object = None) -> None:
        self.field = field
        self.initial = field.default if value is None else value
        self.widget = _widget(field, typed(field, self.initial))
        self.widget.add_class("control")
        self._shown = self._seen = _shown(field, typed(field, self.initial))

    def is_news(self) -> bool:
        """Whether the text has changed since the last call; widgets also announce their first value."""
        seen, self._seen = self._seen, self.text
        return seen != self._seen

    @property
    def text(self) -> str:
        if isinstance(self.widget, Choice):
            return self.widget.value if isinstance(self.widget.value, str) else self._shown
        return self.widget.text if isinstance(self.widget, TextArea) else self.widget.value

    @property
    def edited(self) -> bool:
        return self.text != self._shown

    @property
    def value(self) -> Any:
        """As a file would hold it; None if it is blank."""
        if not self.edited:
            return self.initial
        text, kind = self.text.strip(), self.field.kind
        if not text:
            return None
        if kind in (Kind.LIST, Kind.TABLE):
            try:
                words = shlex.split(text)
            except ValueError as error:
                raise UsageError(f"{self.field.name}: {str(error).lower()}.") from None
            return self.field.parse(words) if kind is Kind.TABLE else words
        if kind in (Kind.COUNT, Kind.GPUS, Kind.INTEGER, Kind.NUMBER, Kind.FLAG):
            return self.field.parse(text)
        return self.text if kind is Kind.SECRET else text

    @property
    def value_or_text(self) -> Any:
        """For filling the field in again: what isn't right yet stays as it was typed."""
        try:
            return self.value
        except UsageError:
            return self.text


def typed(field: Field, value: object) -> str:
    """A value as someone would type it."""
    if field.kind is Kind.FLAG:
        return "yes" if str(value).lower() in ("true", "yes", "on", "1") else "no"
    if isinstance(value, Mapping):
        return shlex.join(f"{name}={each}" for name, each in value.items())
    if isinstance(value, list | tuple):
        return "\n".join(map(str, value)) if field.kind is Kind.LINES else shlex.join(map(str, value))
    if value is None:
        return ""
    return shlex.quote(str(value)) if field.kind is Kind.LIST else str(value)


def help_for(field: Field) -> str:
    words = field.help
    if field.kind in (Kind.LIST, Kind.TABLE):
        words += " Put spaces between several."
    if field.choices and field.kind is not Kind.CHOICE:
        more = ", …" if len(field.choices) > _MOST_SUGGESTIONS else "."
        words += f" Such as {', '.join(field.choices[:_MOST_SUGGESTIONS])}{more}"
    return words.strip()


def _shown(field: Field, text: str) -> str:
    if field.kind in (Kind.CHOICE, Kind.FLAG):
        return text
    return printable_lines(text) if field.kind is Kind.LINES else printable(text)


def _widget(field: Field, text: str) -> Entry | Choice | TextArea:
    if field.kind is Kind.FLAG:
        return Choice({"no": "no", "yes": "yes"}, text)
    if field.kind is Kind.CHOICE:
        blank = {} if text and (field.required or field.default) else {"": "choose…" if field.required else "default"}
        return Choice(blank | {each: each for each in (*field.choices, text) if each}, text)
    if field.kind is Kind.LINES:
        area = TextArea(_shown(field, text), compact=True, highlight_cursor_line=False)
        area.cursor_blink = False
        return area
    suggester = SuggestFromList(map(printable, field.choices), case_sensitive=False) if field.choices else None
    return Entry(_shown(field, text), password=field.kind is Kind.SECRET, suggester=suggester)


async def drained(widget: Widget) -> None:
    """Wait until a widget has taken in the keys that were sent to it."""
    done = asyncio.Event()
    if widget.call_later(done.set):
        await done.wait()
