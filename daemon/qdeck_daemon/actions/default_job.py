"""Whether the scheduler would take a job that asks for nothing, and which defaults to set if not."""

import shlex
from dataclasses import replace

from qdeck_backends.interface import Objection, TriesSubmits
from qdeck_daemon.actions import planning
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_store.answers import Check
from qdeck_store.errors import QdeckError, UsageError
from qdeck_store.jobfile.building import read_keys
from qdeck_store.profile import Ability
from qdeck_store.spec import JobSpec

_NAME = "default job"
_JOB = JobSpec(name="qdeck-doctor", command=("hostname",))
# A scheduler names one fault at a time.
_MOST_ROUNDS = 6

_Changes = dict[str, str | list[str] | None]


async def check_default_job(link: ClusterLink) -> list[Check]:
    if not link.profile.can(Ability.SUBMIT):
        return []
    table = f"[clusters.{link.name}.defaults]"
    try:
        if not isinstance(link.backend, TriesSubmits):
            if link.config.defaults.keys:
                await planning.plan(link, _JOB, planning.new_tag())
            return []
        if (first := await _objection(link, link.backend, _JOB)) is None:
            return [Check(_NAME, True, f"{link.profile.title} would accept a job that asks for nothing itself.")]
        changes, last = await _changes(link, link.backend, first)
        if not changes:
            return [Check(_NAME, False, first.words, f"Put what the site asks for under {table} in the config.")]
        remedy = f"Set defaults that suit your work, such as these:\n  {_command(link.name, changes)}"
        if last and last is not first:
            remedy += f"\nAfter that, the scheduler says: {last.words}"
        return [Check(_NAME, False, first.words, remedy, changes)]
    except UsageError as error:
        return [Check(_NAME, False, str(error), f"Correct that in the config; the defaults are under {table}.")]
    except QdeckError as error:
        return [Check(_NAME, False, str(error), "Check that the scheduler's commands work in a shell there.")]


async def _objection(link: ClusterLink, backend: TriesSubmits, spec: JobSpec) -> Objection | None:
    return await backend.try_submit((await planning.plan(link, spec, planning.new_tag())).plan)


async def _changes(link: ClusterLink, backend: TriesSubmits, first: Objection) -> tuple[_Changes, Objection | None]:
    """Tries each suggestion in turn, so that one check gives them all. Also gives the objection that remains."""
    spec = _JOB
    changes: _Changes = {}
    objection: Objection | None = first
    for _ in range(_MOST_ROUNDS):
        if objection is None or objection.key is None or objection.key in spec.unset:
            break
        key, value = objection.key, objection.value
        if objection.is_unwanted:
            changes[key] = None
            spec = replace(spec, unset=(*spec.unset, key))
        elif value is None:
            changes[key] = ""
            break
        elif key == "directives" and value not in spec.directives:
            spec = replace(spec, directives=(*spec.directives, value))
            changes[key] = [*link.config.defaults.keys.get(key, ()), *spec.directives]
        elif key not in changes:
            spec = replace(spec, **read_keys({key: value}))
            changes[key] = value
        else:
            break
        try:
            objection = await _objection(link, backend, spec)
        except UsageError as error:
            objection = Objection(str(error))
    return changes, objection


def _command(cluster: str, changes: _Changes) -> str:
    words = ["qdeck", "clusters", "defaults", cluster]
    for key, value in changes.items():
        if value is None:
            words += ["--unset", key]
        elif isinstance(value, list):
            words += [word for directive in value for word in ("--directive", directive)]
        else:
            words += [f"--{key}", value or key.upper()]
    return shlex.join(words)
