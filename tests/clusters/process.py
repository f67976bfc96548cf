"""A long-running process of the test bed, which any later process can stop, freeze and start again."""

import json
import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil

from qdeck_backends.testing.waiting import wait_until
from tests.clusters.host import CLEAN_ENV, write


class Process:
    """A command that runs under a subreaper, so that all it starts stays in its tree and ends with it."""

    def __init__(self, root, name):
        self.name = name
        self.log = root / "log" / f"{name}.log"
        self._recipe = root / "processes" / f"{name}.json"
        self._identity = root / "processes" / f"{name}.pid"

    def define(self, argv, env, stop_signal):
        recipe = {"argv": [str(word) for word in argv], "env": CLEAN_ENV | env, "stop_signal": stop_signal}
        write(self._recipe, json.dumps(recipe, indent=1))

    @property
    def pid(self):
        """The subreaper's pid, or None. Its start time is checked, because pids get reused."""
        with suppress(FileNotFoundError):
            pid, started = self._identity.read_text().split()
            if _start_time(pid) == started:
                return int(pid)
        return None

    def start(self):
        if self.pid:
            return
        recipe = json.loads(self._recipe.read_text())
        self.log.parent.mkdir(exist_ok=True)
        streams = [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 1, str(self.log), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ]
        pid = os.posix_spawn(
            "/usr/bin/env",
            ["env", "--chdir=/", "--default-signal", *recipe["argv"]],
            recipe["env"],
            file_actions=streams,
            setsid=True,
        )
        write(self._identity, f"{pid} {_start_time(pid)}\n")

    def stop(self, grace=15):
        """Ask the command to end, and then kill whatever is left of its tree."""
        tree = self._tree()
        if not tree:
            return
        stop_signal = json.loads(self._recipe.read_text())["stop_signal"]
        if grace and stop_signal != signal.SIGKILL:
            _send(tree, signal.SIGCONT)
            _send(tree[:1], stop_signal)
            with suppress(AssertionError):
                wait_until(lambda: not self.pid, grace)
        # Frozen first, so that nothing forks between being listed and being killed.
        while newcomers := [member for member in self._frozen_tree() if member not in tree]:
            tree += newcomers
        _send(reversed(tree), signal.SIGKILL)
        wait_until(lambda: not any(_start_time(member.pid) for member in tree), what=f"{self.name} to end")

    def forget(self):
        self._recipe.unlink()
        self.log.unlink(missing_ok=True)
        self._identity.unlink(missing_ok=True)

    def freeze(self):
        self._frozen_tree()

    def thaw(self):
        _send(self._tree(), signal.SIGCONT)

    def last_words(self):
        lines = self.log.read_text(errors="replace").splitlines() if self.log.exists() else []
        return "\n".join([f"--- {self.log}", *lines[-15:]])

    def _frozen_tree(self):
        _send(self._tree(), signal.SIGSTOP)
        return self._tree()

    def _tree(self):
        with suppress(psutil.NoSuchProcess):
            if pid := self.pid:
                top = psutil.Process(pid)
                return [top, *top.children(recursive=True)]
        return []


def _send(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _start_time(pid):
    """When a live process started, in clock ticks since boot; None for one that has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[0] in "ZX" else fields[19]
