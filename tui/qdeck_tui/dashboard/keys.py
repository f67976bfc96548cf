"""Key bindings, and the bar that offers those which apply."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from textual.binding import Binding
from textual.dom import DOMNode
from textual.screen import Screen

from qdeck_tui.dashboard.drawing.canvas import Canvas
from qdeck_tui.dashboard.drawing.spans import Line, Span, joined, spread, width_of

# These stay in the bar's right corner, however narrow it is.
_PINNED = ("help", "quit")
_ESSENTIAL = ("login", "back", "submit", "filter", "kill", "logs", "cancel")
_DIVIDER = " │ "
_NAMES = {"escape": "esc", "enter": "enter", "space": "space"}


def key(keys: str, name: str, label: str, help: str = "", *, action: str = "", show: bool = True) -> Binding:
    """`name` is its id in the config, and its action unless one is given.

    With priority, each key has had its effect before the next is read, so typing ahead is safe.
    """
    return Binding(keys, action or name, label, show=show, tooltip=help or label, id=name, priority=True)


# For any list of rows with a cursor.
ROW_KEYS = (
    key("j,down", "down", "Down", action="step(1)", show=False),
    key("k,up", "up", "Up", action="step(-1)", show=False),
    key("pagedown,ctrl+f", "page_down", "Page down", action="page(1)", show=False),
    key("pageup,ctrl+b", "page_up", "Page up", action="page(-1)", show=False),
    key("g,home", "first", "First row", action="end(False)", show=False),
    key("G,end", "last", "Last row", action="end(True)", show=False),
)


def key_name(screen: Screen[Any], binding: Binding) -> str:
    name = _NAMES.get(binding.key) or screen.app.get_key_display(binding)
    return name.upper() if name[1:].isdigit() else name


@cache
def bindings_of(owner: type) -> list[Binding]:
    """The named bindings of a class and then its bases, one for each name."""
    named: dict[str, Binding] = {}
    for each in owner.__mro__:
        for binding in vars(each).get("BINDINGS", ()):
            if isinstance(binding, Binding) and binding.id:
                named.setdefault(binding.id, binding)
    return list(named.values())


def offered(screen: Screen[Any]) -> Iterator[tuple[DOMNode, Binding]]:
    """The named bindings that apply now, in the order of their declaration, each with its main key."""
    active = screen.active_bindings
    for node in dict.fromkeys(each.node for each in active.values()):
        for declared in bindings_of(type(node)):
            own = [each.binding for each in active.values() if each.node is node and each.binding.id == declared.id]
            if own:
                yield node, min(own, key=lambda binding: binding.key != declared.key.partition(",")[0])


def hint(owner: DOMNode, name: str) -> str:
    """The key that a binding has now, for use in a sentence."""
    keys = getattr(owner.app, "keymap", {}).get(name)
    declared = next(each for each in bindings_of(type(owner)) if each.id == name)
    return key_name(owner.screen, declared.with_key((keys or declared.key).partition(",")[0].strip()))


class KeyBar(Canvas):
    def __init__(self) -> None:
        super().__init__(self._offer)

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.redraw())

    def _offer(self, width: int) -> list[Line]:
        # A terminal that loses the focus takes it from the table too, but its keys still apply.
        if self._lines and not self.app.app_focus:
            return self._lines
        offers: dict[str, Line] = {}
        # The keys for the selected row stand apart from those that work anywhere.
        for_row = set()
        for node, binding in offered(self.screen):
            # Where two keys do the same, as enter and ^s in a form, the first speaks for both.
            if binding.show and not any(line[1].text[1:] == binding.description for line in offers.values()):
                press = f"app.simulate_key({binding.key!r})"
                name = Span(key_name(self.screen, binding), "key bold", press)
                offers[str(binding.id)] = [name, Span(f" {binding.description}", "", press)]
                if node not in (self.screen, self.app):
                    for_row.add(str(binding.id))
        right = joined(offers.pop(each, []) for each in _PINNED)
        room, kept = width - width_of(right) + (0 if right else 2), set()
        room -= len(_DIVIDER) - 2 if for_row else 0
        for each in sorted(offers, key=lambda each: each not in _ESSENTIAL):
            if (needed := width_of(offers[each]) + 2) <= room:
                room -= needed
                kept.add(each)
        groups = [joined(offers[each] for each in offers if each in ids) for ids in (kept & for_row, kept - for_row)]
        return [spread(joined(groups, _DIVIDER), right, width)]
