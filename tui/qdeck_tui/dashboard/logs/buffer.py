"""A stretch of a log of any size, read by ranges."""

from bisect import bisect_right
from collections.abc import Awaitable, Callable
from itertools import accumulate

from qdeck.log_text import MOVES_UP, Terminal
from qdeck_store.answers import LogChunk

CHUNK = 128 * 1024
MOST = 8 * CHUNK

Read = Callable[[int, int], Awaitable[LogChunk]]


class LogBuffer:
    """Places are byte offsets, since line numbers would take reading the whole log."""

    def __init__(self, read: Read) -> None:
        self._read = read
        self._data = b""
        self._start = self.size = 0
        self.lines: list[bytes] = []
        self.offsets: list[int] = []

    @property
    def at_start(self) -> bool:
        return self._start == 0

    @property
    def at_end(self) -> bool:
        return self._end >= self.size

    @property
    def _end(self) -> int:
        return self._start + len(self._data)

    def index_of(self, offset: int) -> int:
        return max(0, bisect_right(self.offsets, offset) - 1)

    async def load(self, offset: int) -> None:
        """Start afresh around an offset; -1 is the end."""
        chunk = await self._read(-CHUNK if offset < 0 else max(0, offset - CHUNK // 2), CHUNK)
        self._keep(chunk.data, chunk.offset, chunk.size)

    async def earlier(self) -> None:
        start = max(0, self._start - CHUNK)
        chunk = await self._read(start, self._start - start)
        if chunk.offset + len(chunk.data) != self._start:
            await self.load(-1)
        else:
            self._keep((chunk.data + self._data)[:MOST], chunk.offset, chunk.size)

    async def later(self) -> bool:
        """Says whether anything is new. A log that has shrunk was written afresh, as after a restart."""
        chunk = await self._read(self._end, CHUNK)
        if chunk.size < self._end:
            await self.load(-1)
            return True
        self.take(chunk)
        return bool(chunk.data)

    def take(self, chunk: LogChunk) -> None:
        """Add a chunk that follows what is here; any other takes its place."""
        if chunk.offset != self._end:
            self._keep(chunk.data, chunk.offset, chunk.size)
        elif chunk.data:
            data = (self._data + chunk.data)[-MOST:]
            self._keep(data, self._end + len(chunk.data) - len(data), chunk.size)

    def _keep(self, data: bytes, start: int, size: int) -> None:
        self._data, self._start, self.size = data, start, size
        self.lines = data.removesuffix(b"\n").split(b"\n") if data else []
        self.offsets = list(accumulate((len(line) + 1 for line in self.lines), initial=start))[:-1]
        if start and len(self.lines) > 1 and len(self.lines[0]) < CHUNK // 4:
            # The first line is only the end of one. A long one stays, since a match may be in it.
            del self.lines[0], self.offsets[0]
        if MOVES_UP.search(data):
            self._apply_moves()

    def _apply_moves(self) -> None:
        """Each line as a terminal would leave it, at the offset where the cursor first came to it."""
        terminal, offsets = Terminal(keep_colours=True), self.offsets[:1]
        for index, line in enumerate(self.lines):
            terminal.write(b"\n" + line if index else line)
            offsets += [self.offsets[index]] * (terminal.height - len(offsets))
        self.lines = [line.encode() for line in terminal.unfinished()]
        self.offsets = offsets[: len(self.lines)]
