"""A program in a real pseudo-terminal, timed by when its output arrives.

Bytes are only stamped with the time as they come. pyte draws them afterwards, while the program is silent, so its
cost is billed to nobody.
"""

import fcntl
import os
import signal
import struct
import subprocess
import termios
import threading
import time
from collections import deque
from contextlib import suppress

import psutil
import pyte

from qdeck_backends.testing.terminal import ALTERNATE_SCREEN, KEYS, UNFINISHED, UNKNOWN_TO_PYTE

COLUMNS, ROWS = 160, 45
_SILENCE = 0.03
# A frame is written in several pieces, and counts as shown when the last has come.
_SAME_FRAME = 0.001


class Recorder:
    """A `reflex` is a pattern of bytes, and a key to send the moment that they first come."""

    def __init__(self, argv, env, reflex=None):
        self._reflex = reflex
        self.screen = pyte.Screen(COLUMNS, ROWS)
        self._stream, self._held = pyte.ByteStream(self.screen), b""
        self._chunks = deque()
        self._heard_at = 0.0
        self._master, slave = os.openpty()
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
        env = {name: value for name, value in env.items() if name not in ("COLUMNS", "LINES", "NO_COLOR")}
        env |= {"TERM": "xterm-256color", "COLORTERM": "truecolor", "LANG": "C.UTF-8"}
        # Popen returns once the program is exec'd, so forking this process is not billed either.
        self._child = subprocess.Popen(argv, env=env, stdin=slave, preexec_fn=lambda: os.login_tty(0))
        self.started_at = time.perf_counter()
        os.close(slave)
        self.process = psutil.Process(self._child.pid)
        threading.Thread(target=self._listen, args=[os.dup(self._master)], daemon=True).start()

    @property
    def lines(self):
        rows = (self.screen.buffer[row] for row in range(ROWS))
        return ["".join([row[column].data for column in range(COLUMNS)]) for row in rows]

    @property
    def text(self):
        return "\n".join(self.lines)

    def send(self, keys):
        """A key's name, or text. Gives the time."""
        sent_at = time.perf_counter()
        os.write(self._master, KEYS.get(keys, keys).encode())
        return sent_at

    def when(self, shown, timeout=120):
        """The time of the first frame from now on after which `shown()` holds."""
        deadline = time.perf_counter() + timeout
        while time.perf_counter() < deadline and self._child.poll() is None:
            time.sleep(_SILENCE / 3)
            now = time.perf_counter()
            # An animation may never fall silent.
            if self._chunks and (now - self._heard_at > _SILENCE or now - self._chunks[0][0] > 1):
                while self._chunks and self._chunks[0][0] < now:
                    at = self._draw_frame()
                    if shown():
                        return at
        raise TimeoutError(f"The screen never showed what was awaited:\n{self.text}")

    def time(self, keys, shown):
        """Seconds from sending `keys` until `shown()` holds."""
        self.catch_up()
        sent_at = self.send(keys)
        return self.when(shown) - sent_at

    def catch_up(self):
        while self._chunks:
            self._draw_frame()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal.SIGKILL)
        self._child.wait()
        os.close(self._master)

    def _listen(self, descriptor):
        with open(descriptor, "rb", buffering=0) as source, suppress(OSError):
            while chunk := source.read(65536):
                self._heard_at = time.perf_counter()
                self._chunks.append((self._heard_at, chunk))
                if self._reflex and self._reflex[0].search(chunk):
                    self.send(self._reflex[1])
                    self._reflex = None

    def _draw_frame(self):
        at, data = self._chunks.popleft()
        while self._chunks and self._chunks[0][0] - at < _SAME_FRAME:
            at, more = self._chunks.popleft()
            data += more
        data = self._held + data
        cut = match.start() if (match := UNFINISHED.search(data)) else len(data)
        data, self._held = data[:cut], data[cut:]
        self._stream.feed(ALTERNATE_SCREEN.sub(b"\x1b[2J\x1b[H", UNKNOWN_TO_PYTE.sub(b"", data)))
        return at
