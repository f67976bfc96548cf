"""Changing the config and job files while keeping the user's comments."""

import re
import stat
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Table

from qdeck_store.config.loading import load_config, parse_cluster, parse_config
from qdeck_store.config.tomlfile import key_with_stray_bytes, toml_text
from qdeck_store.errors import UsageError, suggestion
from qdeck_store.files import replace_file
from qdeck_store.forms import Field, Kind, normal_key

_MARK = "qdeck-is-renaming-this"
_SHORT_DEFAULTS = ("queue", "account", "qos")
_CLUSTER_LIST = Field("clusters", Kind.LIST)


def add_clusters(path: Path, tables: Mapping[str, Mapping[str, Any]]) -> None:
    """Append clusters to the config. Use the client's `add_cluster`, which has the backend check its keys too."""
    existing = load_config(path).clusters
    document = _load_document(path)
    for name, table in tables.items():
        if name in existing:
            raise UsageError(f"A cluster named {name!r} is already in {path}.")
        parse_cluster(name, table, path.parent)
        document = _with_cluster(document, name, _without_blanks(table))
    parse_config(document.unwrap(), path.parent)
    save(path, document)


def remove_cluster(path: Path, name: str) -> None:
    config = load_config(path)
    if name not in config.clusters:
        raise UsageError(f"No cluster in {path} is named {name!r}{suggestion(name, config.clusters)}")
    if any(name in rule.clusters for rule in config.alerts):
        raise UsageError(f"An [[alerts]] table in {path} names {name}; take it out of there first.")
    document = _load_document(path)
    clusters: Any = document[_spelling(document, "clusters")]
    kept, before = _closing_comments(clusters[name]), tomlkit.dumps(document)
    del clusters[name]
    if config.default_cluster == name:
        del document[_spelling(document, "default_cluster")]
    text = _with_comments_restored(kept, before, tomlkit.dumps(document))
    if "clusters" not in map(normal_key, tomllib.loads(text)):
        # Or what answers on this machine would take their place.
        text = f"{text.rstrip()}\n\n[clusters]\n".lstrip()
    save(path, tomlkit.parse(text))


def written_defaults(path: Path, name: str) -> dict[str, Any]:
    """With the keys that may stand in the cluster's own table. A cluster that isn't in the config has none."""
    if name not in load_config(path).clusters:
        return {}
    cluster = {normal_key(key): value for key, value in _cluster_table(_load_document(path).unwrap(), name).items()}
    short = {key: cluster[key] for key in _SHORT_DEFAULTS if key in cluster}
    return short | {normal_key(key): value for key, value in cluster.get("defaults", {}).items()}


def set_defaults(path: Path, name: str, values: Mapping[str, Any]) -> None:
    """Write these keys of a cluster's defaults, and remove those that are blank."""
    load_config(path)
    document, filled = _load_document(path), _without_blanks(values)
    cluster = _cluster_table(document, name)
    kept, before = _closing_comments(cluster), tomlkit.dumps(document)
    spelling = _spelling(cluster, "defaults")
    if filled and spelling not in cluster:
        cluster[spelling] = {}
    for key in values:
        if key in _SHORT_DEFAULTS:
            cluster.pop(_spelling(cluster, key), None)
        if key in filled:
            cluster[spelling][_spelling(cluster[spelling], key)] = filled[key]
        elif spelling in cluster:
            cluster[spelling].pop(_spelling(cluster[spelling], key), None)
    text = tomlkit.dumps(document)
    if kept and text.count(f"\n{kept}") == 1:
        head, _, tail = text.partition(f"\n{kept}")
        text = _with_comments_restored(f"\n{kept}", before, f"{head.rstrip()}\n{tail}")
    parse_config(tomllib.loads(text), path.parent)
    save(path, tomlkit.parse(text))


def _cluster_table(document: Mapping[str, Any], name: str) -> Any:
    return document[_spelling(document, "clusters")][name]


def renamed(path: Path, old: str, new: str) -> tomlkit.TOMLDocument:
    """The config with a cluster's name changed wherever it names the cluster, and nothing else. `save` writes it."""
    config = load_config(path)
    if old not in config.clusters:
        raise UsageError(f"No cluster in {path} is named {old!r}{suggestion(old, config.clusters)}")
    if new in config.clusters:
        raise UsageError(f"A cluster named {new!r} is already in {path}.")
    text = toml_text(path)
    # The same word may be a host, a queue or part of a comment, so each place is tried with a mark in it.
    for place in reversed(list(re.finditer(rf"(?<![\w-]){re.escape(old)}(?![\w-])", text))):
        before, after = text[: place.start()], text[place.end() :]
        if _MARK in _cluster_names(before + _MARK + after):
            text = before + new + after
    document = tomlkit.parse(text)
    if old in parse_config(document.unwrap(), path.parent).clusters:
        raise UsageError(f"The name {old!r} is written with escapes in {path}; write it plainly first.")
    return document


def _cluster_names(text: str) -> list[str]:
    try:
        data = {normal_key(key): value for key, value in tomllib.loads(text).items()}
    except tomllib.TOMLDecodeError:
        return []
    names = [*data.get("clusters", ()), data.get("default_cluster", "")]
    rules = data.get("alerts", [])
    for rule in rules if isinstance(rules, list) else [rules]:
        for key, value in rule.items():
            if normal_key(key) == "clusters":
                names += _CLUSTER_LIST.parse(value) or ()
    return names


def save_job_file(path: Path, values: Mapping[str, Any]) -> None:
    """Write these keys, removing those that are blank, and leave the rest of the file as it is."""
    document = _load_document(path)
    filled = _without_blanks(values)
    # Even an empty [scratch] table asks for staging.
    if values.get("scratch") == {}:
        filled["scratch"] = {}
    for key in values:
        spelling = _spelling(document, key)
        if key not in filled:
            document.pop(spelling, None)
        elif document.get(spelling) != filled[key]:
            document[spelling] = filled[key]
    save(path, document)


def _with_cluster(document: tomlkit.TOMLDocument, name: str, table: dict[str, Any]) -> tomlkit.TOMLDocument:
    """At the file's end where TOML allows, as tomlkit would part the next table from its comment."""
    key = _spelling(document, "clusters")
    text = f"{tomlkit.dumps(document).rstrip()}\n\n{tomlkit.dumps({key: {name: table}})}".lstrip()
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        clusters: Any = document[key]
        clusters[name] = table
        return document
    return tomlkit.parse(text)


def _closing_comments(table: object) -> str:
    """Comments under a table's last key belong to it for tomlkit, but usually introduce what follows."""
    lines = tomlkit.dumps(table).splitlines(keepends=True) if isinstance(table, Table) else []
    count = next((index for index, line in enumerate(reversed(lines)) if line.strip()[:1] not in ("", "#")), len(lines))
    return "".join(lines[len(lines) - count :]).lstrip("\n")


def _with_comments_restored(comments: str, before: str, after: str) -> str:
    if not comments:
        return after
    following = before.partition(comments)[2].partition("\n")[0]
    cut = f"\n{after}".find(f"\n{following}") if following else -1
    return after + comments if cut < 0 else after[:cut] + comments + after[cut:]


def _without_blanks(values: Mapping[str, Any]) -> dict[str, Any]:
    listed = {key: list(value) if isinstance(value, tuple) else value for key, value in values.items()}
    return {key: value for key, value in listed.items() if value not in (None, "", [], {})}


def _spelling(document: Mapping[str, Any], key: str) -> str:
    return next((written for written in document if normal_key(written) == key), key)


def _load_document(path: Path) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(toml_text(path) if path.exists() else "")
    except TOMLKitError as error:
        raise UsageError(f"{path}: {error}.") from None


def save(path: Path, document: tomlkit.TOMLDocument) -> None:
    if key := key_with_stray_bytes(document.unwrap()):
        raise UsageError(f"Can't write {path}: {key} holds bytes that aren't UTF-8, which TOML doesn't allow.")
    target = path.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else 0o600
        replace_file(target, tomlkit.dumps(document).encode(errors="surrogateescape"), mode=mode)
    except OSError as error:
        raise UsageError(f"Can't write {path}: {error.strerror}.") from None
