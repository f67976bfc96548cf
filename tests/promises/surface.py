"""The names that scripts, configs and other packages are written against, as this version has them."""

import inspect
import re
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import Protocol

import click

from qdeck_backends.registry import backend_class
from qdeck_backends.testing import Qdeck
from qdeck_backends.testing.waiting import wait_until
from qdeck_store.config import alert_rules, loading, schedulers
from qdeck_store.jobfile import building
from qdeck_store.states import Cause, Health, NodeState, State
from qdeck_tui.commands.group import qdeck as root_command
from qdeck_tui.dashboard import settings
from qdeck_tui.dashboard.catalogue import binding_ids
from qdeck_tui.dashboard.views.registry import TABS, view_class

PROMISED = Path(__file__).with_name("promised.toml")
DOCS = Path(__file__).parents[2] / "docs"
# The modules whose names each page may show.
PUBLIC_MODULES = {
    "reference/python.md": ["qdeck"],
    "contributing/extending.md": [
        "qdeck_backends.interface",
        "qdeck_backends.jobscript",
        "qdeck_backends.testing",
        "qdeck_backends.transfer.storage",
        "qdeck_backends.transport.base",
        "qdeck_store.errors",
        "qdeck_store.profile",
        "qdeck_store.records",
        "qdeck_store.runs",
        "qdeck_store.states",
    ],
}


def current():
    """{section: {group: names}}"""
    sections = {"commands": _flags(root_command, "qdeck"), "keys": _keys(), "json": _json(), "python": _python()}
    return {name: {group: sorted(set(map(str, each))) for group, each in found} for name, found in sections.items()}


def _flags(command, path):
    yield path, [flag for each in command.params if isinstance(each, click.Option) for flag in each.opts]
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from _flags(command.get_command(context, name), f"{path} {name}")


def _keys():
    tables = {
        "config": loading.TOP_FIELDS,
        "cluster": loading.CLUSTER_FIELDS,
        "alerts": alert_rules.FIELDS,
        "dashboard": settings.FIELDS,
        "job": building.JOB_FIELDS,
        "job scratch": building.STAGING_FIELDS,
    }
    for scheduler in schedulers.BUILT_IN:
        backend = backend_class(scheduler)
        tables[f"{scheduler} cluster"] = backend.config_fields
        tables[f"{scheduler} job options"] = backend.profile.submit_options
        tables |= {f"{scheduler} {each.target} {each.name}": each.fields for each in backend.profile.operations}
        yield f"{scheduler} job keys", backend.profile.submit_keys
        yield f"{scheduler} abilities", backend.profile.abilities
    yield from ((name, [field.name for field in fields]) for name, fields in tables.items())
    yield from ((f"{each.__name__} values", each) for each in (alert_rules.Event, Cause, Health, NodeState, State))
    yield "dashboard keys", binding_ids()
    yield from ((f"{tab} columns", [column.name for column in view_class(tab).COLUMNS]) for tab in TABS)


def _json():
    with closing(Qdeck()) as qdeck:
        qdeck.configure(local={"scheduler": "local", "scratch": [str(qdeck.cwd)]})
        ref = qdeck.submit("local", "--", "sh", "-c", "echo out; exit 1")
        qdeck.run("wait", ref, status=1)
        qdeck.run("refresh")
        commands = [[name, ref] for name in ("show", "why", "usage", "logs")]
        commands += [[name] for name in ("history", "clusters", "slots", "pools", "scratch", "status", "where")]
        commands += [["jobs", "--all"], ["doctor", "local"], ["daemon status"], ["alerts"]]
        for name, *rest in commands:
            printed = wait_until(lambda name=name, rest=rest: qdeck.json(*name.split(), *rest))
            yield name, printed if isinstance(printed, dict) else printed[0]


def _python():
    """The names that a page shows as code. A Protocol's name stands for all its methods."""
    for page, modules in PUBLIC_MODULES.items():
        code = re.findall(r"```.*?```|`[^`]+`", (DOCS / page).read_text(), re.DOTALL)
        shown = set(re.findall(r"\b[A-Za-z]\w*", " ".join(code)))
        for module in map(import_module, modules):
            own = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
            names = shown.intersection(getattr(module, "__all__", own))
            yield module.__name__, names
            for name in names:
                if inspect.isclass(value := getattr(module, name)) and (members := _members(value, shown)):
                    yield f"{module.__name__}.{name}", members


def _members(cls, shown):
    ours = [each for each in cls.__mro__ if each.__module__.startswith("qdeck")]
    members = {name for each in ours for name in (*vars(each), *inspect.get_annotations(each))}
    if Protocol in cls.__bases__:
        return {name for name in members if not name.startswith("_")}
    return members & shown
