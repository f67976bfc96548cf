"""Rewrite the generated parts of the manual from the declarations in the code: `make docs`.

A page asks for one with `<!-- generated: PART ARGUMENTS -->`, and `<!-- end -->` closes it. Each PART is a function
here. They only lay text out: a description belongs at its declaration.
"""

import ast
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from itertools import pairwise
from pathlib import Path
from pkgutil import resolve_name
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import click
from textual.keys import format_key

from qdeck_backends.registry import backend_class
from qdeck_store.config.schedulers import BUILT_IN
from qdeck_store.forms import Field, Kind
from qdeck_store.jobfile.building import JOB_SECTIONS
from qdeck_store.text.units import exact_duration
from qdeck_tui.commands import group
from qdeck_tui.commands.operations import PoolOperations, nodes, operation_command
from qdeck_tui.commands.submit import FLAG_SECTIONS, TakesCommand, submit
from qdeck_tui.dashboard.keys import bindings_of
from qdeck_tui.dashboard.views.registry import TABS, view_class

DOCS = Path(__file__).parents[1] / "docs"
PARTS: dict[str, Callable[..., str]] = {}

_MARKED = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
_KINDS = {Kind.COUNT: "number", Kind.INTEGER: "number", Kind.GPUS: "number or text", Kind.FLAG: "true or false"}
_KINDS |= {Kind.LINES: "text", Kind.TIME_LIMIT: "time limit"}
_TYPES = {str: "text", int: "number", float: "number", bool: "true or false"}
# An enum with more values than this has a table of its own.
_MOST_VALUES = 7


def part(function: Callable[..., str]) -> Callable[..., str]:
    PARTS[function.__name__] = function
    return function


def _prose(text: str) -> str:
    """Help as Markdown: what a reader would type becomes code, so that no character of it is taken as markup."""
    typed = r"(?<![\w/])(--[a-z][\w=-]*|[^\s(]*[{*$<~][^\s,;]*(?<![.)]))"
    pieces = re.split(r"(`[^`]*`)", " ".join(text.split()))
    return "".join(each if each.startswith("`") else re.sub(typed, r"`\1`", each) for each in pieces)


def _codes(words: Iterable[object]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A column with nothing in it is left out."""
    rows = list(rows)
    kept = [index for index in range(len(headings)) if any(row[index] for row in rows)]
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(line[index].replace("|", "\\|") for index in kept) + " |" for line in lines)


def _blocks(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks))


def command_tree(command: click.Command = group.qdeck, path: str = "qdeck") -> Iterator[tuple[str, click.Command]]:
    """A command and all below it. Those on pools and nodes are the built-in backends', whatever clusters there are."""
    yield path, command
    if isinstance(command, PoolOperations) or command is nodes:
        declared = (each for name in BUILT_IN for each in backend_class(name).profile.operations)
        below = {each.name: operation_command(each) for each in declared if each.target is command.target}
    elif isinstance(command, click.Group):
        context = click.Context(command)
        below = {name: command.get_command(context, name) for name in command.list_commands(context)}
    else:
        below = {}
    for name, each in below.items():
        yield from command_tree(each, f"{path} {name}")


def help_of(command: click.Command) -> tuple[list[str], list[str]]:
    """Its paragraphs, and its examples."""
    text, _, examples = inspect.cleandoc(command.help or "").partition("\b")
    return [_prose(each) for each in text.strip().split("\n\n")], [each.strip() for each in examples.splitlines()[2:]]


def _flags(command: click.Command, is_wanted: Callable[[str], bool]) -> str:
    context = click.Context(command)
    options = [each for each in command.params if isinstance(each, click.Option) and is_wanted(each.name)]
    rows = []
    for option in options:
        if record := option.get_help_record(context):
            default = f" Default: {option.default}." if option.show_default else ""
            rows.append((f"`{record[0]}`", _prose(option.help or "") + default))
    return _table(("Flag", "Meaning"), rows) if rows else ""


def _command(path: str, command: click.Command) -> str:
    (summary, *paragraphs), examples = help_of(command)
    usage = " ".join([path, *command.collect_usage_pieces(click.Context(command))])
    is_job = isinstance(command, TakesCommand)
    shared = {field.name for fields in FLAG_SECTIONS.values() for field in fields if is_job}
    return _blocks(
        [
            f"### {path}",
            summary,
            "\n".join(["```sh", *examples, "```"]),
            *paragraphs,
            f"Usage: `{usage}`",
            _flags(command, lambda name: name not in shared),
            "It also takes all the [flags of a job](#flags-of-a-job)." if is_job else "",
        ]
    )


@part
def command_index() -> str:
    rows = [(title, ", ".join(f"[{each}](#qdeck-{each})" for each in names)) for title, names in group.SECTIONS.items()]
    return _table(("To", "Use"), rows)


@part
def commands() -> str:
    tree = dict(command_tree())
    blocks = []
    for title, names in group.SECTIONS.items():
        blocks.append(f"## {title}")
        for path in (f"qdeck {name}" for name in names):
            blocks += [_command(*each) for each in command_tree(tree[path], path)]
    return _blocks(blocks)


@part
def job_flags() -> str:
    sections = {title: [field.name for field in fields] for title, fields in FLAG_SECTIONS.items()}
    return _blocks(f"### {title}\n\n{_flags(submit, names.__contains__)}" for title, names in sections.items())


@part
def exit_statuses() -> str:
    return _table(("Status", "Meaning"), [(str(status), text) for status, text in group.EXIT_STATUSES.items()])


def _default(field: Field, owner: type | None) -> str:
    declared = getattr(owner, "__dataclass_fields__", {}).get(field.name)
    value = declared.default if declared else field.default
    if not isinstance(value, str | int | float):
        return ""
    if field.kind in (Kind.DURATION, Kind.TIME_LIMIT) and not isinstance(value, str):
        return f"`{exact_duration(int(value))}`"
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def _keys(fields: Iterable[Field], owner: type | None = None) -> str:
    rows = []
    for field in fields:
        if not field.help:
            raise ValueError(f"The key {field.name} has no help.")
        value = _codes(field.choices) if field.kind is Kind.CHOICE else _KINDS.get(field.kind, str(field.kind))
        rows.append((f"`{field.name}`", value, _default(field, owner), _prose(f"{field.help} {field.details}")))
    return _table(("Key", "Value", "Default", "Meaning"), rows)


@part
def keys(fields: str, defaults: str | None = None) -> str:
    """A tuple of Fields, with the defaults of the dataclass that they fill."""
    return _keys(resolve_name(fields), resolve_name(defaults) if defaults else None)


@part
def job_keys() -> str:
    return _blocks(f"### {title}\n\n{_keys(fields)}" for title, fields in JOB_SECTIONS.items())


@part
def scheduler_keys() -> str:
    backends = map(backend_class, BUILT_IN)
    return _blocks(f"### {each.profile.title}\n\n{_keys(each.config_fields)}" for each in backends)


@part
def scheduler_options() -> str:
    profiles = [backend_class(name).profile for name in BUILT_IN]
    rows = [(each.title, f"`{field.name}`", _prose(field.help)) for each in profiles for field in each.submit_options]
    return _table(("Scheduler", "Key", "Meaning"), rows)


def _described(owner: type) -> dict[str, str]:
    """Each of a class's attributes, with the docstring under it. Python itself discards those."""
    (definition,) = ast.parse(inspect.getsource(owner)).body
    found = {}
    for statement, following in pairwise([*definition.body, None]):
        if isinstance(statement, ast.AnnAssign | ast.Assign):
            name = ast.unparse(statement.target if isinstance(statement, ast.AnnAssign) else statement.targets[0])
            if not isinstance(following, ast.Expr):
                raise ValueError(f"{owner.__name__}.{name} needs a docstring on the line below it, for the manual.")
            found[name] = _prose(ast.literal_eval(following.value))
    return found


def _type(hint: Any, within: tuple[Any, ...] = ()) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return " or ".join(_type(each, within) for each in arguments if each is not NoneType)
    if origin is Literal:
        return _codes(arguments)
    if origin is dict:
        return "object"
    if origin:
        return f"list of {_type(arguments[0], within)}".replace("of number", "of numbers")
    if issubclass(hint, Enum):
        return _codes(hint) if len(hint) <= _MOST_VALUES else "text"
    if hint in _TYPES:
        return _TYPES[hint]
    if hint in within:
        return "the same"
    inner = {name: _type(each, (*within, hint)) for name, each in get_type_hints(hint).items()}
    return "{" + ", ".join(f"`{name}`: {text}" if "{" in text else f"`{name}`" for name, text in inner.items()) + "}"


@part
def fields(*records: str) -> str:
    rows = []
    for record in map(resolve_name, records):
        hints = get_type_hints(record)
        rows += [(f"`{name}`", _type(hints[name]), text) for name, text in _described(record).items()]
    return _table(("Field", "Value", "Meaning"), rows)


@part
def values(enum: str, heading: str) -> str:
    owner = resolve_name(enum)
    return _table((heading, "Meaning"), [(f"`{owner[name]}`", text) for name, text in _described(owner).items()])


@part
def filter_fields(tab: str) -> str:
    alike: dict[str, list[str]] = {}
    for name, matcher in view_class(tab).DATASET.fields.items():
        alike.setdefault(matcher.__doc__, []).append(f"{name}NAME" if name.endswith(".") else name)
    return _table(("Field", "What it matches"), [(_codes(names), text) for text, names in alike.items()])


def _key_name(name: str) -> str:
    if len(symbol := format_key(name)) == 1 and symbol.isascii():
        return symbol
    return name.upper() if name[1:].isdigit() else name


@part
def bindings(owner: str, ids: str = "ids") -> str:
    """The keys that a class adds to its bases'. The config can't change those of a form, so these get `no-ids`."""
    found = resolve_name(owner)
    own = {each.id for each in vars(found)["BINDINGS"]}
    rows = [
        (_codes(map(_key_name, each.key.split(","))), each.tooltip, f"`{each.id}`" if ids == "ids" else "")
        for each in bindings_of(found)
        if each.id in own
    ]
    return _table(("Key", "What it does", "Id"), rows)


@part
def columns() -> str:
    return _table(("Tab", "Columns"), [(f"`{tab}`", _codes(c.name for c in view_class(tab).COLUMNS)) for tab in TABS])


def regenerated(text: str) -> str:
    def fill(marked: re.Match[str]) -> str:
        name, *arguments = marked[2].split()
        return f"{marked[1]}\n{PARTS[name](*arguments)}\n\n{marked[3]}"

    return _MARKED.sub(fill, text)


def pages() -> list[Path]:
    return sorted(page for page in DOCS.rglob("*.md") if _MARKED.search(page.read_text()))


if __name__ == "__main__":
    for page in pages():
        page.write_text(regenerated(page.read_text()))
