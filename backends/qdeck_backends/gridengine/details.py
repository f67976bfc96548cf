"""One job in full, from `qstat -xml -j`. The reply holds the job's environment: only these facts leave this module."""

from typing import NamedTuple
from xml.etree.ElementTree import Element

from qdeck_backends.gridengine import values
from qdeck_backends.gridengine.commands import query
from qdeck_backends.gridengine.ids import read_labels, split_id
from qdeck_backends.gridengine.submitted import Submitted, is_marked_as_array, parse_submitted
from qdeck_backends.gridengine.xmltext import holders, parse, texts
from qdeck_backends.transport.base import CommandFailed, Result, Transport
from qdeck_store.errors import BadReply, Refused
from qdeck_store.records import Job

_WHOLE_JOB = "0"


class Task(NamedTuple):
    started_at: float | None
    # cpu in seconds and maxvmem in bytes, among others, summed over the task's processes.
    usage: dict[str, float]
    errors: tuple[str, ...]


class Details(NamedTuple):
    number: str
    name: str
    owner: str
    submitted_at: float | None
    not_before: float | None
    workdir: str | None
    stdout: str | None
    stderr: str | None
    merged: bool
    notifies: bool
    requests: dict[str, str]
    # Whether it has requests besides: for its master or its other processes alone, or in a layout that isn't known.
    has_other_requests: bool
    queues: tuple[str, ...]
    pe: str | None
    slots: int
    # The numbers of the tasks as submitted; a plain job's is 1.
    task_numbers: range
    is_array: bool
    throttle: int | None
    predecessors: tuple[str, ...]
    # Of a job that qdeck submitted: its tag, and the indexes that its tasks' numbers stand for.
    tag: str | None
    indexes: str | None
    # The tasks that have started or failed to; a plain job's is 1.
    tasks: dict[int, Task]
    # What the scheduler says of this job, and of the whole cluster.
    messages: tuple[str, ...]
    cluster_messages: tuple[str, ...]
    submitted: Submitted


async def ask(transport: Transport, *numbers: str) -> dict[str, Details]:
    """The details of those jobs that are still queued, by number."""
    if not numbers:
        return {}
    result = await transport.run(query("qstat", "-xml", "-j", ",".join(numbers)))
    if result.status != 0 and b"<unknown_jobs" not in result.stdout:
        raise CommandFailed("qstat", Result(result.status, b"", result.stderr))
    return parse_details(result.stdout)


async def if_queued(transport: Transport, number: str) -> Details | None:
    return (await ask(transport, number)).get(number)


async def of_queued(transport: Transport, job: Job) -> Details:
    """Of the job, or of a task's array. Raises Refused if it has left."""
    if (found := await if_queued(transport, split_id(job.id)[0])) is None:
        raise Refused(f"{job.ref} is no longer in the queue.")
    return found


def parse_details(data: bytes) -> dict[str, Details]:
    root = parse(data, "qstat -j", "detailed_job_info", "unknown_jobs")
    found = [_details(element, root) for element in holders(root, "JB_job_number")]
    if not found and root.tag != "unknown_jobs":
        raise BadReply("The reply of qstat -j was not recognised.")
    return {details.number: details for details in found}


def _details(job: Element, root: Element) -> Details:
    def first(section: str, tag: str) -> str | None:
        return next(iter(texts(job, section, tag)), None) or None

    hard, soft, queues = _request_lists(job)
    requests = {each.findtext("CE_name", ""): each.findtext("CE_stringval", "") for each in _entries(hard)}
    queue_names = () if queues is None else tuple(each.text or "" for each in queues.iter("QR_name"))
    number = job.findtext("JB_job_number", "")
    low, high, step = (values.count(first("JB_ja_structure", tag)) or 1 for tag in ("RN_min", "RN_max", "RN_step"))
    tag, indexes = read_labels(texts(job, "JB_jid_request_list", "JRE_job_name"))
    return Details(
        number=number,
        name=job.findtext("JB_job_name", ""),
        owner=job.findtext("JB_owner", ""),
        submitted_at=_moment(job.findtext("JB_submission_time")),
        not_before=_moment(job.findtext("JB_execution_time")),
        workdir=job.findtext("JB_cwd") or None,
        stdout=first("JB_stdout_path_list", "PN_path"),
        stderr=first("JB_stderr_path_list", "PN_path"),
        merged=job.findtext("JB_merge_stderr") == "true",
        notifies=job.findtext("JB_notify") == "true",
        requests=requests,
        has_other_requests=len(_entries(job)) > len(requests) + len(_entries(soft)),
        queues=queue_names,
        pe=job.findtext("JB_pe") or None,
        slots=values.count(first("JB_pe_range", "RN_min")) or 1,
        task_numbers=range(low, high + 1, step),
        is_array=is_marked_as_array(job) or high > 1,
        throttle=values.count(job.findtext("JB_ja_task_concurrency")) or None,
        predecessors=tuple(
            texts(job, "JB_jid_predecessor_list", "JRE_job_number")
            + texts(job, "JB_ja_ad_predecessor_list", "JRE_job_number")
        ),
        tag=tag,
        indexes=indexes,
        tasks={values.count(t.findtext("JAT_task_number")) or 1: _task(t) for t in holders(job, "JAT_task_number")},
        messages=tuple(
            message.findtext("MES_message", "")
            for message in holders(root, "MES_job_number_list")
            if number in (each.text for each in message.iterfind("MES_job_number_list//*"))
        ),
        cluster_messages=tuple(
            message.text or ""
            for section in root.iter("SME_global_message_list")
            for message in section.iter("MES_message")
        ),
        submitted=parse_submitted(job, hard, soft, queue_names),
    )


def _request_lists(job: Element) -> tuple[Element | None, Element | None, Element | None]:
    """The hard requests, the soft ones and the queues. Open Cluster Scheduler 9 has a set of them for each scope."""
    holder, prefix = job, "JB"
    for each in holders(job, "JRS_scope"):
        if each.findtext("JRS_scope") == _WHOLE_JOB:
            holder, prefix = each, "JRS"
    return (
        holder.find(f"{prefix}_hard_resource_list"),
        holder.find(f"{prefix}_soft_resource_list"),
        holder.find(f"{prefix}_hard_queue_list"),
    )


def _entries(section: Element | None) -> list[Element]:
    return [] if section is None else list(holders(section, "CE_name"))


def _moment(text: str | None) -> float | None:
    """Open Cluster Scheduler 9 gives dates where the others count from 1970."""
    return values.date(text) if text and "-" in text else values.epoch(text)


def _task(task: Element) -> Task:
    usage: dict[str, float] = {}
    for section in task.iter():
        if section.tag in ("JAT_scaled_usage_list", "PET_scaled_usage"):
            for name, value in zip(section.iter("UA_name"), section.iter("UA_value"), strict=False):
                usage[name.text or ""] = usage.get(name.text or "", 0) + (values.number(value.text) or 0)
    errors = dict.fromkeys(texts(task, "JAT_message_list", "QIM_message"))
    return Task(_moment(task.findtext("JAT_start_time")), usage, tuple(errors))
