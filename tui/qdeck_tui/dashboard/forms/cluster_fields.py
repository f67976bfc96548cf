"""Job fields with one cluster's own words and choices."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from qdeck_store.forms import Field, Kind
from qdeck_store.jobfile.building import JOB_FIELDS, STAGING_FIELDS
from qdeck_store.records import Cluster
from qdeck_store.spec import Parallel
from qdeck_tui.dashboard.forms.draft import OPTION

_USUAL = (
    "command",
    "name",
    "slots",
    "memory",
    "time",
    "queue",
    "gpus",
    "project",
    "array",
    "grid",
    "parallel",
    "nodes",
    "pe",
    "upload",
)
_FIELDS = {each.name: each for each in (*JOB_FIELDS, *STAGING_FIELDS) if each.name not in ("scratch", "options")}
_FIELDS["command"] = Field("command", help="What to run, as you would type it in a shell.")
_FIELDS["native"] = replace(_FIELDS["native"], help="A script with its directives, here or at CLUSTER:PATH.")
_FIELDS["project"] = replace(
    _FIELDS["project"], help="The folder to send with the job, as `qdeck run` does. Type . for this one."
)
_FIELDS["args"] = replace(_FIELDS["args"], help="The script's arguments.")
_FIELDS["slots"] = replace(_FIELDS["slots"], help="Cores for the job or each task. Using more can get it killed.")
_FIELDS["memory"] = replace(_FIELDS["memory"], help="For the job or each task, like 8G. Using more can get it killed.")
# The key that a cluster must honour for a field to be offered, where that isn't the field's name.
_NEEDS = {
    "copy_in": "scratch",
    "copy_out": "scratch",
    "checkpoint_every": "checkpoint",
    "fresh": "checkpoint",
    "args": "script",
    **dict.fromkeys(("grid", "each", "pack"), "array"),
    **dict.fromkeys(("exclude", "project", "data", "writable", "results"), "upload"),
    "overwrite": "workdir",
}


def cluster_choice(clusters: Iterable[Cluster]) -> Field:
    names = tuple(each.name for each in clusters)
    return Field("cluster", Kind.CHOICE, choices=names, required=True, help="← and → choose; enter lists them.")


def on_cluster(field: Field, cluster: Cluster) -> Field:
    profile = cluster.profile
    match field.name:
        case "queue":
            usual = f" The default is {profile.default_queue}." if profile.default_queue else ""
            field = replace(field, label=profile.queue_word.capitalize(), help=f"Where it waits and runs.{usual}")
            choices = profile.queues
        case "pe":
            choices = profile.parallel_environments
        case "parallel":
            choices = tuple(each.value for each in Parallel if each in profile.submit_keys)
        case _:
            return field
    return replace(field, kind=Kind.CHOICE, choices=choices) if choices else field


def submit_fields(cluster: Cluster, given: Collection[str], *, everything: bool) -> list[Field]:
    """The usual ones that the cluster honours, or all of them; and any that has been given a value."""
    profile = cluster.profile
    honoured = {"name", "id_file", "unset", "retries", *profile.submit_keys}
    if honoured & set(Parallel):
        honoured.add("parallel")
    usual: Sequence[str] = _USUAL
    if scripts := [name for name in ("script", "native") if name in given]:
        usual = [*scripts, "args", *(name for name in _USUAL if name != "command")]
    fields = [
        on_cluster(_FIELDS[name], cluster)
        for name in dict.fromkeys([*usual, *_FIELDS])
        if name in given or (_NEEDS.get(name, name) in honoured and (everything or name in usual))
    ]
    return fields + [
        replace(each, name=OPTION + each.name, label=each.title, default=None, required=False)
        for each in profile.submit_options
        if everything or each.required or OPTION + each.name in given
    ]
