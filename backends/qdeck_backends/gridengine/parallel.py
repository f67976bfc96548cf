"""Choosing a parallel environment (PE), which is the only way to say how slots spread over nodes."""

import re
from typing import NamedTuple

from qdeck_backends.gridengine.site import ParallelEnvironment, Site, pe_pattern
from qdeck_store.errors import UsageError
from qdeck_store.spec import Parallel
from qdeck_store.text.units import plural

_USUAL_NAMES = ("smp", "mpi", "threaded", "threads", "openmp", "omp", "shm", "sharedmem", "orte", "openmpi", "mpich")


class Layout(NamedTuple):
    slots: int
    nodes: int | None = None
    kind: Parallel | None = None
    queue: str | None = None


def choose(layout: Layout, named: str | None, site: Site) -> ParallelEnvironment | None:
    """The PE that gives this layout, or None where one slot needs none. Raises UsageError if there is no such PE."""
    if layout.nodes and layout.slots % layout.nodes:
        raise UsageError(f"nodes: {layout.slots} slots don't spread evenly over {layout.nodes} nodes.")
    if named:
        return _checked(named, layout, site)
    if layout.slots == 1 and layout.kind is not Parallel.SHARDS:
        return None
    if layout.nodes is None and layout.kind is not Parallel.MPI:
        layout = layout._replace(nodes=1)
    kind = layout.kind or (Parallel.SMP if layout.nodes == 1 else Parallel.MPI)
    key = f"{kind.value}_pe"
    if configured := getattr(site.settings, key):
        if site.parallel_environments and configured not in site.parallel_environments and not _is_pattern(configured):
            raise UsageError(f"The config's {key} names {configured!r}, which no queue offers.")
        if _gives(pe := site.parallel_environment(configured), layout):
            return pe
    queue = site.queues.get((layout.queue or "").partition("@")[0])
    offered = queue.parallel_environments if queue else tuple(site.parallel_environments)
    if fitting := [pe for pe in map(site.parallel_environment, offered) if _gives(pe, layout)]:
        return min(fitting, key=lambda pe: _rank(pe, layout))
    raise UsageError(_none_fits(layout, offered, key, site))


def name_for_requeues(name: str, site: Site) -> str:
    """How a job that may queue itself again asks for this PE.

    At each requeue, 8.1.9 bars a job for good from all its hosts but the first, so it can run out of hosts and wait
    for ever. It doesn't if the PE was asked for by a pattern. A verifier may go by the PE's name, so it gets that.
    """
    pe = site.parallel_environments.get(name)
    is_barred = pe is not None and pe.tight and pe.rule != "$pe_slots"
    return pe_pattern(name) if is_barred and not site.has_verifier else name


def _checked(name: str, layout: Layout, site: Site) -> ParallelEnvironment:
    """One that no queue offers is left to qsub, because a site's verifier may turn it into another."""
    if not re.fullmatch(r"[!-~]+", name) or name.startswith("-"):
        raise UsageError(f"pe: {name!r} is not a parallel environment's name.")
    pe = site.parallel_environment(name)
    if layout.kind is Parallel.SMP:
        layout = layout._replace(nodes=1)
    if not _gives(pe, layout):
        traits = f"its allocation rule is {pe.rule}" + ("" if pe.tight else ", without control of other nodes")
        raise UsageError(f"pe: {name} can't give {_in_words(layout)}: {traits}.")
    return pe


def _is_pattern(name: str) -> bool:
    return any(character in name for character in "*?[|")


def _gives(pe: ParallelEnvironment, layout: Layout) -> bool:
    if not pe.rule:
        return True
    if layout.kind is Parallel.SHARDS and not pe.tight:
        return False
    if pe.rule.isdigit() and layout.slots % max(1, int(pe.rule)):
        return False
    return layout.nodes is None or pe.nodes(layout.slots) == layout.nodes


def _rank(pe: ParallelEnvironment, layout: Layout) -> tuple[bool, int, int, str]:
    rules = ("$pe_slots",) if layout.nodes == 1 else ("$fill_up", "$round_robin")
    return (
        layout.nodes != 1 and not pe.tight,
        rules.index(pe.rule) if pe.rule in rules else len(rules) + (pe.rule == "$pe_slots"),
        _USUAL_NAMES.index(pe.name) if pe.name in _USUAL_NAMES else len(_USUAL_NAMES),
        pe.name,
    )


def _in_words(layout: Layout) -> str:
    if layout.nodes is None:
        return f"{layout.slots} slots"
    each = layout.slots // layout.nodes
    where = "one node" if layout.nodes == 1 else f"each of {layout.nodes} nodes"
    return f"{plural(each, 'slot')} on {where}"


def _none_fits(layout: Layout, offered: tuple[str, ...], key: str, site: Site) -> str:
    listed = ", ".join(f"{name}: {site.parallel_environment(name).rule}" for name in offered) or "none is known"
    scope = f" of {layout.queue}" if layout.queue else ""
    problem = f"no parallel environment{scope} gives {_in_words(layout)} ({listed})"
    if not layout.nodes or layout.nodes == 1:
        return f"slots: {problem}; name one with pe, or with {key} in the config."
    needed = f"ask the site for one with allocation_rule {layout.slots // layout.nodes} and control_slaves TRUE"
    return f"nodes: {problem}; {'' if layout.kind is Parallel.SHARDS else 'give only slots, or '}{needed}."
