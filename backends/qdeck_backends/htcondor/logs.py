"""The log of a running job that doesn't stream it, and so has it only on its machine."""

import posixpath

from qdeck_backends.htcondor.classads import Columns, condor, number
from qdeck_backends.htcondor.ids import native_id
from qdeck_backends.htcondor.shells import in_job
from qdeck_backends.interface import Stream
from qdeck_backends.transfer.remote_files import parse_range, range_command, read_range
from qdeck_backends.transfer.storage import range_within
from qdeck_backends.transport.base import Transport
from qdeck_store.answers import LogChunk
from qdeck_store.errors import Refused
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text.typed_json import from_json, to_json
from qdeck_store.text.units import MIB, format_size

TAIL_SIZE = MIB
# condor_tail waits without end for a job that isn't running.
_TAIL_TIMEOUT = 20
_IS_REMOTE = Columns(
    "condor_q",
    {
        stream: f'JobStatus == 2 && {streamed} =!= true && ShouldTransferFiles =!= "NO" && JobUniverse == 5'
        for stream, streamed in (("stdout", "StreamOut"), ("stderr", "StreamErr"))
    },
    {},
)


async def locate(transport: Transport, job: Job, stream: Stream) -> str:
    """An absolute path, or a JSON list that `read` knows."""
    path = job.stdout if stream == "stdout" else job.stderr
    if path is None:
        raise Refused(f"{job.ref} has no {'output' if stream == 'stdout' else 'error'} file, so its {stream} is lost.")
    if job.state is State.RUNNING and await _is_remote(transport, native_id(job), stream):
        return to_json([native_id(job), stream, path])
    return path


async def read(transport: Transport, location: str, offset: int, length: int) -> LogChunk:
    if location.startswith("/"):
        return await read_range(transport, location, offset, length)
    job_id, stream, path = from_json(location, list[str])
    if not await _is_remote(transport, job_id, stream):
        return await read_range(transport, path, offset, length)
    options = ["-no-stdout", "-stderr"] if stream == "stderr" else []
    tail = await transport.run(
        condor("condor_tail", "-maxbytes", str(TAIL_SIZE), *options, job_id, timeout=_TAIL_TIMEOUT)
    )
    if tail.status != 0:
        return await read_range(transport, path, offset, length)
    if (size := len(tail.stdout)) < TAIL_SIZE:
        start, length = range_within(size, offset, length)
        return LogChunk(tail.stdout[start : start + length], start, size)
    # condor_tail gives neither the size nor a range.
    for name in (f"_condor_{stream}", posixpath.basename(path), path):
        result = await transport.run(in_job(job_id, range_command(name, offset, length)))
        if result.status == 0:
            return parse_range(result, name)
    raise Refused(f"Past {format_size(TAIL_SIZE)}, this log needs condor_ssh_to_job, which failed: {result.complaint}")


async def _is_remote(transport: Transport, job_id: str, stream: str) -> bool:
    result = await transport.run(_IS_REMOTE.command("-allusers", job_id))
    return any(number(row[stream]) for row in _IS_REMOTE.rows(result.output("condor_q")))
