"""One sh on the login host that says how long files are, and reads their ends."""

import re
from collections.abc import Sequence

from qdeck_backends.jobscript.library import library
from qdeck_backends.jobscript.quoting import to_bytes
from qdeck_backends.jobscript.record_files import new_separator, split_records
from qdeck_backends.transport.base import ByteStream, Command, Transport
from qdeck_backends.transport.sh_files import sh_argv
from qdeck_store.errors import Unreachable

# The sh ends itself after this many seconds, whatever has become of the link.
LIFETIME = 900
_SIZE = re.compile(rb"^ *(\d{1,19}) (/.*)$", re.MULTILINE)
# With this, the paths of one look fit on a command line.
_LONGEST_PATH = 1000


def can_watch(path: str) -> bool:
    return path.startswith("/") and len(path) <= _LONGEST_PATH and not re.search("[\n\0]", path)


class FileWatch:
    """An answer has no time limit: giving up on a hung mount would only add another process that hangs on it."""

    def __init__(self, stream: ByteStream, separator: str) -> None:
        self._stream, self._separator = stream, separator
        self._watched: Sequence[str] = ()
        self._sizes: dict[str, int] = {}

    @classmethod
    async def start(cls, transport: Transport) -> "FileWatch":
        """Raises NotConnected unless there is a connection with a session to spare."""
        separator = new_separator()
        argv = sh_argv(library("watch"), library("read_records"), separator, str(LIFETIME))
        return cls(await transport.open_stream(Command(argv, scheduler=False, gives_way=True)), separator)

    async def sizes(self, paths: Sequence[str]) -> dict[str, int]:
        """Of those that are files and can be read."""
        lines = [] if paths == self._watched else [*paths, "watch"]
        self._watched = paths
        if (answer := await self._ask([*lines, "look"])) != b"same\n":
            found = {name: int(size) for size, name in _SIZE.findall(answer)}
            self._sizes = {path: found[name] for path in paths if (name := to_bytes(path)) in found}
        return self._sizes

    async def ends(self, paths: Sequence[str], most_bytes: int) -> dict[str, bytes]:
        return split_records(await self._ask([*paths, f"read {most_bytes}"]), paths, self._separator)

    def close(self) -> None:
        self._stream.close()

    async def _ask(self, lines: Sequence[str]) -> bytes:
        await self._stream.write(to_bytes("\n".join([*lines, ""])))
        answer, end = bytearray(), f"\n{self._separator}\n".encode()
        while not answer.endswith(end):
            if not (data := await self._stream.read()):
                raise Unreachable("The watch on jobs' files has ended.")
            answer += data
        return bytes(answer[: -len(end)])
