"""Key bindings, and the bar that offers those which apply."""

from typing import Any

from textual.binding import Binding
from textual.screen import Screen

from qdeck_tui.dashboard.drawing.canvas import Canvas
from qdeck_tui.dashboard.drawing.spans import Line, Span, joined, spread, width_of

# These stay in the bar's right corner, however narrow it is.
_PINNED = ("help", "quit")
_ESSENTIAL = ("login", "back", "submit", "filter", "kill", "logs")
_NAMES = {"escape": "esc", "enter": "enter", "space": "space"}


def key(keys: str, name: str, label: str, help: str = "", *, action: str = "", show: bool = True) -> Binding:
    """`name` is its id in the config, and its action unless one is given.

    With priority, each key has had its effect before the next is read, so typing ahead is safe.
    """
    return Binding(keys, action or name, label, show=show, tooltip=help or label, id=name, priority=True)


def key_name(screen: Screen[Any], binding: Binding) -> str:
    name = _NAMES.get(binding.key) or screen.app.get_key_display(binding)
    return name.upper() if name[1:].isdigit() else name


def hint(screen: Screen[Any], name: str) -> str:
    """The key that a binding has now, for use in a sentence."""
    bound = (each.binding for each in screen.active_bindings.values() if each.binding.id == name)
    return next((key_name(screen, binding) for binding in bound), "^p")


class KeyBar(Canvas):
    def __init__(self) -> None:
        super().__init__(self._offer)

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.redraw())

    def _offer(self, width: int) -> list[Line]:
        offers: dict[str, Line] = {}
        for _, binding, enabled, _ in self.screen.active_bindings.values():
            if binding.show and enabled and binding.id:
                press = f"app.simulate_key({binding.key!r})"
                pressed = Span(key_name(self.screen, binding), "key bold", press)
                offers.setdefault(binding.id, [pressed, Span(f" {binding.description}", "", press)])
        if "accept_line" in offers:
            offers.pop("accept", None)
        right = joined(offers.pop(name, []) for name in _PINNED)
        room, kept = width - width_of(right) + (0 if right else 2), set()
        for name in sorted(offers, key=lambda each: each not in _ESSENTIAL):
            if (needed := width_of(offers[name]) + 2) <= room:
                room -= needed
                kept.add(name)
        return [spread(joined(offer for name, offer in offers.items() if name in kept), right, width)]
