"""One job in full, from `qstat -xml -j`. The reply holds the job's environment: only these facts leave this module."""

from typing import NamedTuple
from xml.etree.ElementTree import Element

from qdeck_backends.gridengine import values
from qdeck_backends.gridengine.commands import query
from qdeck_backends.gridengine.xmltext import holders, parse, texts
from qdeck_backends.transport.base import CommandFailed, Result, Transport
from qdeck_store.errors import BadReply

_ARRAY_FLAG = 0x80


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
    queues: tuple[str, ...]
    pe: str | None
    slots: int
    task_count: int
    is_array: bool
    throttle: int | None
    predecessors: tuple[str, ...]
    # The tasks that have started or failed to; a plain job's is 1.
    tasks: dict[int, Task]
    # What the scheduler says of this job, and of the whole cluster.
    messages: tuple[str, ...]
    cluster_messages: tuple[str, ...]


async def ask(transport: Transport, *numbers: str) -> dict[str, Details]:
    """The details of those jobs that are still queued, by number."""
    result = await transport.run(query("qstat", "-xml", "-j", ",".join(numbers)))
    if result.status != 0 and b"<unknown_jobs" not in result.stdout:
        raise CommandFailed("qstat", Result(result.status, b"", result.stderr))
    return parse_details(result.stdout)


def parse_details(data: bytes) -> dict[str, Details]:
    root = parse(data, "qstat -j", "detailed_job_info", "unknown_jobs")
    found = [_details(element, root) for element in holders(root, "JB_job_number")]
    if not found and root.tag != "unknown_jobs":
        raise BadReply("The reply of qstat -j was not recognised.")
    return {details.number: details for details in found}


def _details(job: Element, root: Element) -> Details:
    def first(section: str, tag: str) -> str | None:
        return next(iter(texts(job, section, tag)), None) or None

    def requests(section: str) -> dict[str, str]:
        return dict(zip(texts(job, section, "CE_name"), texts(job, section, "CE_stringval"), strict=False))

    number = job.findtext("JB_job_number", "")
    low, high, step = (values.count(first("JB_ja_structure", tag)) or 1 for tag in ("RN_min", "RN_max", "RN_step"))
    flagged = (values.count(job.findtext("JB_type")) or 0) & _ARRAY_FLAG or job.findtext("JB_is_array") == "true"
    return Details(
        number=number,
        name=job.findtext("JB_job_name", ""),
        owner=job.findtext("JB_owner", ""),
        submitted_at=values.epoch(job.findtext("JB_submission_time")),
        not_before=values.epoch(job.findtext("JB_execution_time")),
        workdir=job.findtext("JB_cwd") or None,
        stdout=first("JB_stdout_path_list", "PN_path"),
        stderr=first("JB_stderr_path_list", "PN_path"),
        merged=job.findtext("JB_merge_stderr") == "true",
        notifies=job.findtext("JB_notify") == "true",
        requests=requests("JB_hard_resource_list"),
        queues=tuple(texts(job, "JB_hard_queue_list", "QR_name")),
        pe=job.findtext("JB_pe") or None,
        slots=values.count(first("JB_pe_range", "RN_min")) or 1,
        task_count=len(range(low, high + 1, step)),
        is_array=bool(flagged) or high > 1,
        throttle=values.count(job.findtext("JB_ja_task_concurrency")) or None,
        predecessors=tuple(
            texts(job, "JB_jid_predecessor_list", "JRE_job_number")
            + texts(job, "JB_ja_ad_predecessor_list", "JRE_job_number")
        ),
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
    )


def _task(task: Element) -> Task:
    usage: dict[str, float] = {}
    for section in task.iter():
        if section.tag in ("JAT_scaled_usage_list", "PET_scaled_usage"):
            for name, value in zip(section.iter("UA_name"), section.iter("UA_value"), strict=False):
                usage[name.text or ""] = usage.get(name.text or "", 0) + (values.number(value.text) or 0)
    errors = dict.fromkeys(texts(task, "JAT_message_list", "QIM_message"))
    return Task(values.epoch(task.findtext("JAT_start_time")), usage, tuple(errors))
