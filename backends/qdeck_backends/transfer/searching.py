"""Searching a range of a file on a login host, with the host's grep."""

import math

from qdeck_backends.transfer.remote_files import check_readable, on_file
from qdeck_backends.transport.base import Command, Transport
from qdeck_store.errors import BadReply
from qdeck_store.log_search import LogExcerpt, LogSearch
from qdeck_store.text.safe import decode, one_line

_READ_SIZE = 65536
_EDGE = "\x1d"
# The cluster's `timeout` is for a scheduler's answer. This one only ends the wait for a file system that hangs.
_TIMEOUT = 1800


async def search_range(transport: Transport, path: str, search: LogSearch) -> LogExcerpt:
    edge = _EDGE if search.keeps_edges else f"\n{_EDGE}\n"
    patterns = b"\n".join([*search.patterns, _EDGE.encode()]).decode(errors="surrogateescape")
    reads = math.ceil(search.length / _READ_SIZE)
    words = [str(search.offset), str(_READ_SIZE), str(reads), edge, patterns, str(search.most)]
    result = await transport.run(Command(on_file("search_range", path, *words), timeout=_TIMEOUT, scheduler=False))
    check_readable(result, path)
    head, _, output = result.output(f"Searching {path}").partition(b"\n")
    if not head.strip().isdigit():
        raise BadReply(f"The size of {path} could not be read.")
    size = int(head)
    end = max(search.offset, min(search.offset + search.length, size))
    lines, reach = _parse_lines(output, search.offset - len(edge), search.offset, end)
    if reach > end:
        return LogExcerpt(lines, end, size)
    if len(output) >= search.most:
        return LogExcerpt(lines, reach, size, is_cut_short=True)
    return LogExcerpt([], search.offset, size, problem=one_line(decode(result.stderr)) or "grep stopped early")


def _parse_lines(output: bytes, origin: int, start: int, end: int) -> tuple[list[tuple[int, bytes]], int]:
    """What grep printed from `start` to `end`, and where its last whole line ends. It counted from `origin`."""
    lines, reach = [], start
    for printed in output.split(b"\n")[:-1]:
        number, _, line = printed.partition(b":")
        if not number.isdigit():
            break
        offset, line = origin + int(number), line + b"\n"
        reach = max(reach, offset + len(line))
        if line := line[max(0, start - offset) : max(0, end - offset)]:
            lines.append((max(offset, start), line))
    return lines, reach
