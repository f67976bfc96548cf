"""Searching a log of any size. Its host leaves out the lines that can't match, and the rest are judged here."""

import math
import re
import time
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Protocol

from qdeck import log_patterns
from qdeck.log_text import HEIGHT, RESET
from qdeck_store.answers import LogChunk
from qdeck_store.log_search import LogExcerpt, LogSearch
from qdeck_store.text.units import MIB

# Is told the offset that a search has come to, a few times a second. If it raises, the search ends on the host too.
Report = Callable[[int], None]

# A log is read in blocks, and a terminal lets go of its finished lines after each.
BLOCK = MIB
_MOST_FOUND = 4 * MIB
_FIRST_BLOCKS, _MOST_BLOCKS = 128, 512
# Each search holds a session, and a site may allow only the one that polls need too.
_LONGEST_SECONDS = 5
_NEAR = 128 * 1024
# A match may lie across the end of a range.
_OVERLAP = 4096
_CHANGES_ROW = re.compile(rb"\x1b(?:\[[0-9\x80-\xff]*[AFsu]|[78M])")
_MAY_CHANGE_ROW = re.compile(rb"\x1b\[?[0-9\x80-\xff]*\Z")
_LONGEST_MOVE = 32


class Source(Protocol):
    def read(self, offset: int, length: int) -> LogChunk: ...

    def search(self, search: LogSearch, report: Report) -> LogExcerpt | None:
        """None if only reading can tell."""


class _Host:
    """Asks a log's host for matching lines, and learns how much of the log to ask about at once."""

    def __init__(self, log: Source, patterns: list[bytes], report: Report, *, keeps_edges: bool) -> None:
        self._log = log
        self._patterns = patterns
        self._report = report
        self._keeps_edges = keeps_edges
        self.can_search = bool(patterns)
        self.blocks = _FIRST_BLOCKS

    def search(self, offset: int, length: int) -> LogExcerpt | None:
        started_at = time.monotonic()
        search = LogSearch(self._patterns, offset, length, _MOST_FOUND, self._keeps_edges)
        excerpt = self._log.search(search, self._report)
        seconds = time.monotonic() - started_at
        if excerpt is None:
            self.can_search = False
        elif excerpt.is_cut_short:
            self.blocks = max(1, (excerpt.end - offset) // BLOCK)
        elif seconds > _LONGEST_SECONDS:
            self.blocks = max(1, self.blocks // 2)
        elif 4 * seconds < _LONGEST_SECONDS and 8 * sum(len(line) for _, line in excerpt.lines) < _MOST_FOUND:
            self.blocks = min(4 * self.blocks, _MOST_BLOCKS)
        return excerpt


class Sieve:
    """Gives a log's blocks without the lines that can't show a text, for a terminal to take in place of the whole."""

    def __init__(self, log: Source, text: str, report: Report) -> None:
        self._log = log
        self._report = report
        self._host = _Host(log, log_patterns.sieve(text), report, keeps_edges=True)
        # Once the cursor has gone up, so many further lines may be written over earlier ones.
        self._unsettled_lines = 0
        self._last_bytes = b""

    def chunks(self, offset: int, size: int | None = None) -> Iterator[tuple[bytes, int]]:
        """From `offset` to the log's present end. Each comes with the offset to go on from."""
        while size is None or offset < size:
            self._report(offset)
            if size is not None:
                # The host searches a range's halves side by side, so one that reaches past the end takes longer.
                self._host.blocks = min(self._host.blocks, math.ceil((size - offset) / BLOCK))
            if excerpt := self._sifted(offset):
                yield from ((data, excerpt.end) for data in _blocks(excerpt, offset))
                ends_inside_line = excerpt.lines and sum(_span(excerpt.lines[-1])) == excerpt.end
                self._last_bytes = excerpt.lines[-1][1][-_LONGEST_MOVE:] if ends_inside_line else b""
                end, size_now = excerpt.end, excerpt.size
            else:
                chunk = self._log.read(offset, BLOCK)
                self.pass_whole(chunk.data)
                end, size_now = chunk.offset + len(chunk.data), chunk.size
                yield chunk.data, end
            if end <= offset:
                return
            offset, size = end, size_now if size is None else size

    def pass_whole(self, data: bytes) -> None:
        """Take note of bytes that go to the terminal as they are."""
        joined = self._last_bytes + data
        if any(move.end() > len(self._last_bytes) for move in _CHANGES_ROW.finditer(joined)):
            self._unsettled_lines = HEIGHT + 1
        else:
            self._unsettled_lines = max(0, self._unsettled_lines - data.count(b"\n"))
        self._last_bytes = joined[-_LONGEST_MOVE:]

    def _sifted(self, offset: int) -> LogExcerpt | None:
        """None if the next block is needed whole: the cursor goes to other lines in it, or nearly all of it matches."""
        if self._unsettled_lines or _MAY_CHANGE_ROW.search(self._last_bytes) or not self._host.can_search:
            return None
        while excerpt := self._host.search(offset, self._host.blocks * BLOCK):
            moves = (at + move.start() for at, line in excerpt.lines if (move := _CHANGES_ROW.search(line)))
            first_move = next(moves, None)
            if first_move is None and not excerpt.is_cut_short:
                return excerpt
            blocks = ((excerpt.end if first_move is None else first_move) - offset) // BLOCK
            self._host.blocks = max(1, blocks - excerpt.is_cut_short)
            if blocks <= excerpt.is_cut_short:
                break
        return None


def _span(line: tuple[int, bytes]) -> tuple[int, int]:
    return line[0], len(line[1])


def _blocks(excerpt: LogExcerpt, start: int) -> Iterator[bytes]:
    """The lines in each block that has any, and at least one chunk."""

    def pieces() -> Iterator[tuple[int, bytes]]:
        end = start
        for offset, line in excerpt.lines:
            if offset > end:
                # A line that was left out may have ended a colour.
                yield (offset - start) // BLOCK, RESET.encode()
            end = offset + len(line)
            while line:
                block, used = divmod(offset - start, BLOCK)
                yield block, line[: BLOCK - used]
                offset, line = offset + BLOCK - used, line[BLOCK - used :]

    for _, same_block in groupby(pieces(), lambda piece: piece[0]):
        yield b"".join(data for _, data in same_block)
    yield b""


def find(log: Source, text: str, start: int, *, forward: bool, report: Report) -> int | None:
    """The offset of the nearest match that begins from `start` on, or before it. Capitals make it exact."""
    pattern = log_patterns.as_written(text)
    compiled, host = re.compile(pattern), _Host(log, [pattern], report, keeps_edges=False)
    # The next match is often near, and reading that far is quicker than asking.
    length, is_read, size = _NEAR, True, None
    host.blocks = 16
    while size is None or (start < size if forward else start > 0):
        report(start)
        low, high = (start, start + length) if forward else (max(0, start - length), start)
        excerpt = None if is_read else host.search(low, high - low + _OVERLAP)
        if is_read:
            chunk = log.read(low, high - low + _OVERLAP)
            excerpt = LogExcerpt([(chunk.offset, chunk.data)], high, chunk.size)
        if excerpt:
            size = excerpt.size
            found = _nearest(compiled, excerpt.lines, high, forward)
            if found is not None and (forward or not excerpt.is_cut_short):
                return found
            if not excerpt.is_cut_short:
                start = high if forward else low
            else:
                host.blocks = max(1, min(host.blocks, length // BLOCK // 2))
        is_read = not host.can_search or bool(excerpt and excerpt.is_cut_short and length <= BLOCK)
        length = BLOCK if is_read else host.blocks * BLOCK
    return None


def _nearest(pattern: re.Pattern[bytes], lines: list[tuple[int, bytes]], before: int, forward: bool) -> int | None:
    for offset, line in lines if forward else reversed(lines):
        last = None
        match = pattern.search(line)
        while match and offset + match.start() < before:
            last = offset + match.start()
            match = None if forward else pattern.search(line, match.start() + 1)
        if last is not None:
            return last
    return None
