"""Themes, and the styles that tones have in them."""

from typing import Any

from rich.segment import Segment
from rich.style import Style
from textual.app import App
from textual.color import Color
from textual.strip import Strip
from textual.theme import Theme

from qdeck_tui.dashboard.drawing.spans import Line, width_of

DARK = Theme(
    "dark",
    primary="#6cb6ff",
    secondary="#5fd0c5",
    accent="#c9a2ff",
    success="#7bd88f",
    warning="#f0c674",
    error="#ff7b86",
    foreground="#d5dbe5",
    background="#12161d",
    surface="#1a202a",
    panel="#262e3b",
)
LIGHT = Theme(
    "light",
    primary="#0b62c4",
    secondary="#0b7c78",
    accent="#7b3fc4",
    success="#1a7f37",
    warning="#9a6200",
    error="#c8222e",
    foreground="#20262e",
    background="#fcfcfa",
    surface="#f1f2f0",
    panel="#dfe3e6",
    dark=False,
)
# Uses the terminal's own colours, and is the one for NO_COLOR.
TERMINAL = "ansi-dark"

_ROLES = {"ok": "success", "warn": "warning", "bad": "error", "key": "primary", "info": "secondary", "mark": "accent"}
_GROUNDS = ("cursor", "chip", "found")
_ANSI = {"ok": "green", "warn": "yellow", "bad": "red", "key": "blue", "info": "cyan", "mark": "magenta"}


class Painter:
    """Tones: ok, warn, bad, key, info, mark, dim, faint, bold; and the grounds cursor, chip and found."""

    def __init__(self, theme: Theme) -> None:
        self._tones = _ansi_tones() if theme.ansi else _theme_tones(theme)
        self._tones["bold"] = Style(bold=True)
        self._ansi = theme.ansi
        self._styles: dict[tuple[Style, str], dict[str, Style]] = {}

    def style(self, tone: str, ground: Style) -> Style:
        words = tone.split()
        if self._ansi and "cursor" in words:
            # Reversed colours would turn the row into a patchwork.
            words = ["cursor"]
        return Style.chain(ground, *(self._tones[word] for word in words))

    def strip(self, line: Line, width: int, ground: Style, tone: str = "") -> Strip:
        """`tone` is added to that of every span."""
        # Textual's work grows with the number of segments, so padding joins the text before it.
        texts: list[str] = []
        tones: list[str] = []
        for span in line:
            if tones and (
                span.tone == tones[-1] or (not span.tone and not span.text.strip() and tones[-1] not in _GROUNDS)
            ):
                texts[-1] += span.text
            elif span.text:
                texts.append(span.text)
                tones.append(span.tone)
        styles = self._styles.setdefault((ground, tone), {})
        for each in {"", *tones} - styles.keys():
            styles[each] = self.style(f"{each} {tone}", ground)
        segments = [Segment(text, styles[each]) for text, each in zip(texts, tones, strict=True)]
        return Strip(segments, width_of(line)).adjust_cell_length(width, styles[""])


_painters: dict[str, Painter] = {}


def painter_of(app: App[Any]) -> Painter:
    if app.theme not in _painters:
        _painters[app.theme] = Painter(app.current_theme)
    return _painters[app.theme]


def _theme_tones(theme: Theme) -> dict[str, Style]:
    ground = Color.parse(theme.background or ("#121212" if theme.dark else "#efefef"))
    ink = Color.parse(theme.foreground) if theme.foreground else ground.inverse
    colours = {tone: Color.parse(getattr(theme, role) or theme.primary) for tone, role in _ROLES.items()}
    colours |= {"dim": ground.blend(ink, 0.62), "faint": ground.blend(ink, 0.3)}
    return {
        **{tone: Style(color=colour.rich_color) for tone, colour in colours.items()},
        "cursor": Style(bgcolor=ground.blend(colours["key"], 0.22 if theme.dark else 0.15).rich_color),
        "chip": Style(color=ground.rich_color, bgcolor=colours["key"].rich_color, bold=True),
        "found": Style(color=ground.rich_color, bgcolor=colours["warn"].rich_color),
    }


def _ansi_tones() -> dict[str, Style]:
    return {
        **{tone: Style(color=name) for tone, name in _ANSI.items()},
        **dict.fromkeys(("dim", "faint"), Style(dim=True)),
        **dict.fromkeys(_GROUNDS, Style(reverse=True)),
    }
