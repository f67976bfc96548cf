"""Reading jobs' records from their folders on the login host's file system."""

import posixpath
import secrets
from collections.abc import Sequence

from qdeck_backends.jobscript.library import library
from qdeck_backends.jobscript.record import MAX_RECORD_BYTES, record_name
from qdeck_backends.transport.base import Command, Transport, batches
from qdeck_store.errors import BadReply
from qdeck_store.records import Job

_FILES_IN_A_COMMAND = 250
_UNREADABLE = b"warning Its own record is not a file that you can read, so its warnings are not known.\n"


async def read_record_files(transport: Transport, jobs: Sequence[Job]) -> dict[str, bytes]:
    """`ReadsRecords.read_records` for jobs whose `workdir` is a path on the login host, in one round trip."""
    paths = {
        job.id: posixpath.join(".", job.workdir, record_name(job.tag, job.task_id))
        for job in jobs
        if job.tag and job.workdir
    }
    groups = batches(paths.values(), _FILES_IN_A_COMMAND)
    separator = new_separator()
    start = ["sh", "-c", library("read_records"), "sh", str(MAX_RECORD_BYTES), separator]
    results = await transport.run_all([Command([*start, *group], scheduler=False) for group in groups])
    records: dict[str, bytes] = {}
    for group, result in zip(groups, results, strict=True):
        records |= split_records(result.output("Reading the jobs' records"), group, separator)
    return {job_id: records[path] for job_id, path in paths.items() if path in records}


def new_separator() -> str:
    """A random spelling of /dev/null. Its heading in tail's output ends a record, and no record can imitate it."""
    return "/dev/" + "".join(secrets.choice(("/", "./")) for _ in range(48)) + "null"


def split_records(output: bytes, paths: Sequence[str], separator: str) -> dict[str, bytes]:
    first_line, _, rest = output.partition(b"\n")
    verdicts = first_line.split()
    *parts, _ = rest.split(f"\n==> {separator} <==\n".encode())
    if len(verdicts) != len(paths) or len(parts) != verdicts.count(b"found"):
        raise BadReply("The jobs' records came in a form that qdeck doesn't know.")
    contents = (part.partition(b" <==\n")[2] for part in parts)
    return {
        path: next(contents) if verdict == b"found" else _UNREADABLE
        for path, verdict in zip(paths, verdicts, strict=True)
        if verdict != b"missing"
    }
