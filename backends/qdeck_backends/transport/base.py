"""What every transport offers. Only a transport runs, quotes and times out."""

from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from qdeck_backends.transport.clock import Clock
from qdeck_store.answers import Check, Progress, Prompt
from qdeck_store.config.loading import ClusterConfig
from qdeck_store.errors import Unreachable
from qdeck_store.text.safe import decode, one_line

Ask = Callable[[Prompt], Awaitable[str]]
Report = Callable[[Progress], None]
# Is given a program's standard error as it comes.
OnErrors = Callable[[bytes], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class Command:
    """A program to run after the cluster's `setup`. Every word reaches it byte for byte (surrogateescape)."""

    argv: Sequence[str]
    # Never put on a command line, so it may hold secrets.
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    # Variables whose names start with one of these are removed before `env` is applied.
    unset: Sequence[str] = ()
    stdin: bytes = field(default=b"", repr=False)
    cwd: str | None = None
    # None means the cluster's `timeout`.
    timeout: float | None = None
    # Whether it asks the scheduler. If so it counts towards the polling rate, and also gets the login shell's exported
    # functions, umask and limits.
    scheduler: bool = True
    # The whole environment to start from, in place of the daemon's and the login shell's: that of the shell that
    # submits. `setup`, `unset` and `env` apply on top of it.
    base_env: Mapping[str, str] | None = field(default=None, repr=False)
    # For a stream that can be done without. It makes no connection, and is closed when its session is needed.
    gives_way: bool = False


class Result(NamedTuple):
    status: int
    stdout: bytes
    stderr: bytes

    @property
    def complaint(self) -> str:
        return one_line(decode(self.stderr.strip() or self.stdout)) or f"exit status {self.status}"

    def output(self, program: str) -> bytes:
        """Stdout, if the command succeeded."""
        if self.status != 0:
            raise CommandFailed(program, self)
        return self.stdout


class CommandFailed(Unreachable):
    def __init__(self, program: str, result: Result) -> None:
        super().__init__(f"{program} failed: {result.complaint}")
        self.result = result


class Account(NamedTuple):
    user: str
    home: str
    hostname: str
    shell: str


class Window(NamedTuple):
    term: str
    columns: int
    rows: int


class Terminal(Protocol):
    """A program on a real PTY."""

    async def read(self) -> bytes:
        """The next output; empty at the end."""

    async def write(self, data: bytes) -> None: ...

    def resize(self, columns: int, rows: int) -> None: ...

    async def wait(self) -> int:
        """The exit status, 128 + N for signal N. Raises Unreachable if the link went first."""

    async def close(self) -> None:
        """Hang up, ending the program."""


class ByteStream(Protocol):
    """A program's input and output, byte for byte, for as long as it runs."""

    async def read(self) -> bytes:
        """The next output; empty at the end."""

    async def write(self, data: bytes) -> None:
        """Waits while the program is behind with its reading."""

    def end_input(self) -> None: ...

    async def wait(self) -> Result:
        """The exit status and the last of stderr. Raises Unreachable if the connection went first."""

    def close(self) -> None:
        """The program must end by itself when its input does."""


class Transport(Protocol):
    """One cluster's login host. It connects on first use, and again after a loss.

    NotConnected (NeedsLogin among them) means that nothing was sent. Any other Unreachable means a timeout, a lost
    link or a truncated reply, and that the command may have run.
    """

    # The daemon keeps it set, from the backend's `read_clock`.
    clock: Clock
    # The daemon's, run before any other command on each new connection, which may have reached another cluster.
    check_connection: Callable[[], Awaitable[None]] | None

    @property
    def is_local(self) -> bool: ...

    @property
    def needed_answers(self) -> bool:
        """Whether the present connection cost the user a password or a code."""

    def reconfigure(self, config: ClusterConfig) -> None:
        """Take new settings for the same host, and keep the connection."""

    async def login(self, ask: Ask) -> None:
        """Connect now if not connected, putting any questions to the user."""

    async def account(self) -> Account: ...

    async def run(self, command: Command) -> Result:
        """Run to the end. A non-zero status is no error here; a missing program gives 127."""

    async def run_all(self, commands: Sequence[Command]) -> list[Result]:
        """Run in order, in one round trip."""

    def stream(self, command: Command) -> AsyncGenerator[bytes, None]:
        """Stdout in chunks. Ends in CommandFailed on a non-zero status."""

    async def open_terminal(self, command: Command, window: Window) -> Terminal: ...

    async def open_stream(self, command: Command, on_errors: OnErrors | None = None) -> ByteStream:
        """Like a terminal, it holds a session of its own, and never the last one that commands could use."""

    async def send(self, command: Command, chunks: AsyncIterable[bytes]) -> Result:
        """Run a command that reads any amount of input. Its timeout is for a stall, not for the whole."""

    async def receive(self, command: Command, write: Callable[[bytes], Awaitable[None]]) -> Result:
        """Run a command whose stdout, of any size, goes to `write`. Its timeout is for a stall."""

    async def forward(self, host: str, port: int) -> tuple[str, int]:
        """An address on this machine that reaches host:port as the login host sees it, while connected."""

    async def checks(self) -> list[Check]:
        """For `doctor`: how it connects, and what is wrong."""

    async def close(self) -> None: ...


def exit_status(returncode: int) -> int:
    """As a shell gives it. Python and asyncssh give -N for a death by signal N."""
    return 128 - returncode if returncode < 0 else returncode


def batches(words: Iterable[str], size: int) -> list[list[str]]:
    """Ids in lists of up to `size`, one for each command or request, in order and without repeats."""
    unique = list(dict.fromkeys(words))
    return [unique[at : at + size] for at in range(0, len(unique), size)]
