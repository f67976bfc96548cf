"""Command-line options made from form fields, so that flags, files and forms can't drift apart."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import click

from qdeck_store.forms import Field, Kind
from qdeck_tui.commands.options import F

_METAVARS = {
    Kind.COUNT: "N",
    Kind.GPUS: "[TYPE:]N",
    Kind.INTEGER: "N",
    Kind.NUMBER: "X",
    Kind.SIZE: "SIZE",
    Kind.TIME_LIMIT: "TIME",
    Kind.DURATION: "TIME",
    Kind.TABLE: "KEY=VALUE",
}
# Each use of these flags gives one entry.
_SINGULAR = {"directives": "directive", "options": "option"}


def field_options(fields: Iterable[Field]) -> Callable[[F], F]:
    """Values arrive as typed; `forms.parse_values` checks them. A secret is never taken as a flag."""

    def decorate(function: F) -> F:
        for field in reversed([field for field in fields if field.kind is not Kind.SECRET]):
            function = _option(field)(function)
        return function

    return decorate


def typed(values: Mapping[str, Any]) -> dict[str, Any]:
    """Only the options that were given."""
    return {key: value for key, value in values.items() if value is not None and value != ()}


def _option(field: Field) -> Callable[[F], F]:
    flag = "--" + _SINGULAR.get(field.name, field.name).replace("_", "-")
    help_text = field.help or field.title
    if field.default is True:
        help_text += " This is the default."
    elif field.default not in (None, False):
        help_text += f" Default: {field.default}."
    if field.kind is Kind.FLAG:
        return click.option(f"{flag}/--no-{flag[2:]}", field.name, default=None, help=help_text)
    repeats = field.kind in (Kind.LIST, Kind.TABLE)
    choices = "|".join(field.choices) if field.kind is Kind.CHOICE and len(field.choices) <= 4 else "TEXT"
    help_text += " May be repeated." if repeats else ""
    return click.option(flag, field.name, multiple=repeats, metavar=_METAVARS.get(field.kind, choices), help=help_text)
