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
    # Without the lines at its edges, a second part would lose a match that lies across its start.
    second_reads = reads // 2 if search.keeps_edges else 0
    numbers = (search.offset, _READ_SIZE, reads - second_reads, second_reads)
    words = [*map(str, numbers), edge, patterns, str(search.most)]
    result = await transport.run(Command(on_file("search_range", path, *words), timeout=_TIMEOUT, scheduler=False))
    check_readable(result, path)
    head, _, output = result.output(f"Searching {path}").partition(b"\n")
    if not head.strip().isdigit():
        raise BadReply(f"The size of {path} could not be read.")
    size = int(head)
    end = max(search.offset, min(search.offset + search.length, size))
    middle = min(end, search.offset + (reads - second_reads) * _READ_SIZE)
    first, _, second = output.partition(b"\n-\n")
    lines, reach = _parse_lines(first, len(edge), search.offset, middle)
    if middle < min(reach, end):
        later, reach = _parse_lines(second, len(edge), middle, end)
        if lines and later and not lines[-1][1].endswith(b"\n"):
            lines[-1] = (lines[-1][0], lines[-1][1] + later.pop(0)[1])
        lines += later
    if reach > end:
        return LogExcerpt(lines, end, size)
    if len(output) >= search.most:
        return LogExcerpt(lines, reach, size, is_cut_short=True)
    return LogExcerpt([], search.offset, size, problem=one_line(decode(result.stderr)) or "grep stopped early")


def _parse_lines(output: bytes, edge_length: int, start: int, end: int) -> tuple[list[tuple[int, bytes]], int]:
    """What grep printed from `start` to `end`, and where its last whole line ends."""
    lines, reach = [], start
    for printed in output.split(b"\n")[:-1]:
        number, _, line = printed.partition(b":")
        if not number.isdigit():
            break
        offset, line = start - edge_length + int(number), line + b"\n"
        reach = max(reach, offset + len(line))
        if line := line[max(0, start - offset) : max(0, end - offset)]:
            lines.append((max(offset, start), line))
    return lines, reach
