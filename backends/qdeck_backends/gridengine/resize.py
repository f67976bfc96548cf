"""Changing what a waiting job asks for."""

from collections.abc import Sequence

from qdeck_backends.gridengine import resources, values
from qdeck_backends.gridengine.details import Details
from qdeck_backends.gridengine.parallel import Layout, choose, name_for_requeues
from qdeck_backends.gridengine.site import Site, plain_pe_name
from qdeck_backends.jobscript import warning_lead
from qdeck_store.errors import Refused
from qdeck_store.records import Job
from qdeck_store.spec import Resize

RUNNING = "Grid Engine can't resize a job that has started; restart it with the new size instead."
_UNREAD = "It has requests in a form that qdeck can't write back, and a resize could lose them; use qalter."


def refuse_unread_requests(job: Details, listed: Sequence[Job]) -> None:
    """`qalter -l` replaces every request, so one that was not read would be lost."""
    lacks_listed = not job.requests and any(each.memory or each.gpus or each.time_limit for each in listed)
    is_writable = all(name and value and "," not in value for name, value in job.requests.items())
    if job.has_other_requests or lacks_listed or not is_writable:
        raise Refused(_UNREAD)


def refuse_too_short(job: Details, change: Resize) -> None:
    """For qdeck's own jobs. A staged job that times itself stops as early as its first limit called for."""
    least = 2 * warning_lead(values.seconds(job.requests.get("h_rt")))
    if job.notifies and "s_rt" not in job.requests and change.time and change.time < least:
        raise Refused(f"This job needs {least} s to allow for copying back; restart it to give it less.")


def alteration(job: Details, change: Resize, site: Site) -> tuple[list[str], Resize]:
    """qalter's options, and what the job will show afterwards."""
    before = resources.read(job.requests, job.slots, job.pe, site)
    slots, pe, options = job.slots, job.pe, []
    if change.slots or change.nodes:
        slots, pe = _layout(job, before.nodes, change, site)
        options += ["-pe", pe, str(slots)] if pe else []
    nodes = site.parallel_environment(pe).nodes(slots) if pe else 1
    # -l replaces the whole list, and the totals must stay as they are when the slots change.
    requests = dict(job.requests)
    if memory := change.memory or (before.memory if (slots, nodes) != (job.slots, before.nodes) else None):
        requests |= resources.memory_requests(requests, memory, slots, nodes, site)
    if before.gpus and (slots, nodes) != (job.slots, before.nodes):
        gpus = resources.gpu_request(before.gpus, slots, nodes, site)
        # As in `gpu=2(affinity=true)`.
        if any("(" in requests[name] for name in gpus):
            raise Refused(_UNREAD)
        requests |= gpus
    if change.time:
        requests |= _time_limits(requests, change.time)
    if requests != job.requests:
        options += resources.option(requests)
    after = resources.read(requests, slots, pe, site)
    shown = Resize(
        change.slots and slots, change.nodes and nodes, change.memory and after.memory, change.time and after.time
    )
    return options, shown


def _layout(job: Details, nodes: int | None, change: Resize, site: Site) -> tuple[int, str | None]:
    slots = change.slots or (job.slots // nodes if nodes else 1) * (change.nodes or 1)
    if change.nodes and not change.slots and nodes is None:
        slots = job.slots
    if job.pe:
        current = site.parallel_environment(job.pe)
        if change.nodes is None or current.nodes(slots) == change.nodes:
            if current.rule.isdigit() and current.nodes(slots) is None:
                raise Refused(f"The job's parallel environment {job.pe} gives slots in multiples of {current.rule}.")
            return slots, job.pe
    queue = job.queues[0] if len(job.queues) == 1 else None
    chosen = choose(Layout(slots, change.nodes, queue=queue), None, site)
    if chosen is None:
        return slots, job.pe
    may_requeue = job.pe is not None and job.pe != plain_pe_name(job.pe)
    return slots, name_for_requeues(chosen.name, site) if may_requeue else chosen.name


def _time_limits(requests: dict[str, str], limit: int) -> dict[str, str]:
    soft, hard = values.seconds(requests.get("s_rt")), values.seconds(requests.get("h_rt"))
    if not soft:
        return {"h_rt": str(limit)}
    if not hard:
        return {"s_rt": str(limit)}
    # The warning keeps its distance from the limit, which is what a staged job's script expects.
    lead = min(max(0, hard - soft), limit // 2)
    return {"h_rt": str(limit), "s_rt": str(limit - lead)}
