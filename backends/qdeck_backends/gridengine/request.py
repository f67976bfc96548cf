"""A job's or shell's keys as qsub options."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from qdeck_backends.gridengine import resources, values
from qdeck_backends.gridengine.directives import Directives
from qdeck_backends.gridengine.parallel import Layout, choose, name_for_requeues
from qdeck_backends.gridengine.site import Site
from qdeck_backends.jobscript import needs_warning, safe_name, warning_lead
from qdeck_store.errors import UsageError, suggestion
from qdeck_store.spec import JobSpec, Parallel

MAX_NAME = 511
_RESERVED_NAMES = ("none", "all", "template")


class Request(NamedTuple):
    options: list[str]
    slots: int
    # What the options and the directives come to.
    size: resources.Size
    is_warned: bool


def request(spec: JobSpec, directives: Directives, site: Site) -> Request:
    """Only keys that are set become options, since an option overrides its directive."""
    options = ["-q", checked_queue(spec.queue, site)] if spec.queue else []
    queue = spec.queue or directives.options.get("-q")
    slots, pe = directives.slots or 1, directives.pe
    resubmits = bool(spec.scratch and spec.scratch.resubmit)
    if spec.slots or spec.nodes or spec.pe or spec.parallel:
        slots = spec.slots or directives.slots or spec.nodes or 1
        if chosen := choose(Layout(slots, spec.nodes, spec.parallel, queue), spec.pe or pe, site):
            pe = chosen.name
            options += ["-pe", name_for_requeues(pe, site) if resubmits else pe, str(slots)]
    elif pe and resubmits:
        options += ["-pe", name_for_requeues(pe, site), directives.slot_range]
    nodes = (site.parallel_environment(pe).nodes(slots) or spec.nodes) if pe else 1
    written = {site.resource(name).name: value for name, value in directives.requests.items()}
    requests: dict[str, str] = {}
    if spec.memory:
        requests |= resources.memory_requests(written, spec.memory, slots, nodes, site)
    if spec.gpus:
        requests |= resources.gpu_request(spec.gpus, slots, nodes, site)
    if spec.time:
        requests["h_rt"] = str(spec.time)
    if needs_warning(spec):
        options.append("-notify")
        if limit := spec.time or values.seconds(written.get("h_rt")) or _queue_limit(queue, site):
            requests["h_rt"] = str(limit)
            # At s_rt 8.1.9 signals a job's `qrsh -inherit` processes too, and then kills it for their failure.
            if spec.parallel not in (Parallel.MPI, Parallel.SHARDS):
                requests["s_rt"] = str(limit - warning_lead(limit))
    # A default request file may end in -soft.
    options += ["-hard", *resources.option(requests)] if requests else []
    return Request(options, slots, resources.read(written | requests, slots, pe, site), "s_rt" in requests)


def _queue_limit(name: str | None, site: Site) -> int | None:
    """The limit that a job gets without asking, if that is certain."""
    queues = [site.queues[name]] if name in site.queues else site.queues.values()
    limits = {queue.time_limit for queue in queues}
    return limits.pop() if len(limits) == 1 else None


def checked_queue(name: str, site: Site) -> str:
    """Lists and patterns are left to Grid Engine."""
    if not re.fullmatch(r"[!-~]+", name) or name.startswith("-"):
        raise UsageError(f"queue: {name!r} is not a queue's name.")
    plain = name.partition("@")[0]
    if site.queues and plain not in site.queues and re.fullmatch(r"[\w.-]+", plain):
        raise UsageError(f"queue: {plain!r} is not one of {', '.join(site.queues)}{suggestion(plain, site.queues)}")
    return name


def job_name(spec: JobSpec) -> str:
    """The name asked for, checked here because qsub's complaints mislead; or an acceptable default."""
    if spec.name is None:
        name = safe_name(spec)
        return f"job-{name}" if name_problem(name) else name
    if problem := name_problem(spec.name):
        raise UsageError(f"name: Grid Engine refuses {spec.name[:60]!r}, because {problem}.")
    return spec.name


def name_problem(name: str) -> str | None:
    if not 0 < len(name) <= MAX_NAME:
        return f"a name has 1 to {MAX_NAME} characters"
    if bad := re.search(r"[^!-~]|[/:@\\*?]", name):
        what = "a space" if bad[0] == " " else repr(bad[0])
        return f"a name can't hold {what} (only printable ASCII, without spaces or / : @ \\ * ?)"
    if name[0].isdigit():
        return "a name can't start with a digit"
    return "it is a reserved word" if name.lower() in _RESERVED_NAMES else None


def account_options(account: str | None, projects: Sequence[str]) -> list[str]:
    """A project where the site has any. -A takes any text, so it would hide a project's mistyped name."""
    if not account:
        return []
    if not re.fullmatch(r"[!-~]+", account):
        raise UsageError(f"account: {account!r} is not the name of a project or an account.")
    if projects and account not in projects:
        raise UsageError(
            f"account: this site has no project {account!r}{suggestion(account, projects)}"
            f" For an accounting string, use the directive '-A {account}'."
        )
    return ["-P" if projects else "-A", account]
