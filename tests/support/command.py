"""The real `qdeck` command, run in a home folder of its own."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import tomlkit

from tests.support.terminal import Terminal
from tests.support.waiting import wait_until

EXECUTABLE = str(Path(sys.executable).with_name("qdeck"))
FINAL_STATES = {"succeeded", "failed", "cancelled", "ended"}
QUICK_POLLS = {"poll": "1s", "idle_poll": "1s"}


class Qdeck:
    """One user's qdeck: a config, a daemon on demand, and `cwd` to keep files in."""

    def __init__(self):
        # Not pytest's tmp_path, which is too long for a socket.
        self.root = Path(tempfile.mkdtemp(prefix="qd-")).resolve()
        self.home, self.cwd = self.root / "home", self.root / "cwd"
        self.home.mkdir(mode=0o700)
        self.cwd.mkdir()
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("QDECK_")}
        self.env = inherited | {"QDECK_HOME": str(self.home), "HOME": str(self.root)}
        self.env["PYTHON_KEYRING_BACKEND"] = "keyring.backends.fail.Keyring"  # never the developer's own
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)  # compiling afresh would double the cost of each command
        self.submitted = []
        self._terminals = []

    def configure(self, settings=None, /, **clusters):
        """Write the config: one table for each keyword, polled every second unless it says otherwise."""
        tables = {name: QUICK_POLLS | table for name, table in clusters.items()}
        draft = self.home / "config.draft"
        draft.write_text(tomlkit.dumps({**(settings or {}), "clusters": tables}))
        draft.replace(self.home / "config.toml")

    def run(self, *arguments, status=0, input="", timeout=180):
        """Run a command, and check its exit status (None: any) and that it shows no traceback."""
        done = subprocess.run(
            [EXECUTABLE, *map(_word, arguments)],
            env=self.env,
            cwd=self.cwd,
            input=os.fsencode(input),
            capture_output=True,
            timeout=timeout,
        )
        # Decoded here because text mode would turn a carriage return into a newline.
        done.stdout, done.stderr = os.fsdecode(done.stdout), os.fsdecode(done.stderr)
        story = f"qdeck {arguments} exited {done.returncode}\nstdout: {done.stdout!r}\nstderr: {done.stderr}"
        assert status in (None, done.returncode), story
        assert "Traceback (most recent call last)" not in done.stderr, story
        return done

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)

    def submit(self, cluster, *arguments):
        """Submit a job, which is killed at teardown, and return its REF."""
        (ref,) = self.run("submit", "-c", cluster, *arguments).stdout.splitlines()
        self.submitted.append(ref)
        return ref

    def job(self, ref):
        return self.json("show", ref)

    def cluster(self, name):
        return next(cluster for cluster in self.json("clusters") if cluster["name"] == name)

    def wait_for(self, ref, *states, timeout=120, **fields):
        """Return the job once it is in one of `states` and has these `fields`. A wrong end fails at once."""
        job = None

        def arrived():
            nonlocal job
            job = self.job(ref)
            if (not states or job["state"] in states) and all(job[key] == fields[key] for key in fields):
                return True
            assert job["state"] not in FINAL_STATES - set(states), f"wanted {states} {fields}, but got {job}"
            return False

        wait_until(arrived, timeout, lambda: f"{states} {fields}; last saw {job} on {self.json('clusters')}")
        return job

    def wait_for_health(self, name, health="ok", timeout=120):
        def arrived():
            cluster = self.cluster(name)
            return cluster["health"] == health and cluster

        return wait_until(arrived, timeout, lambda: f"{health}; last saw {self.cluster(name)}")

    def terminal(self, *arguments, size=(120, 35), env=None):
        """Start `qdeck ARGUMENTS` (with none, the dashboard) in a real terminal."""
        terminal = Terminal([EXECUTABLE, *map(_word, arguments)], self.env | (env or {}), self.cwd, size)
        self._terminals.append(terminal)
        return terminal

    def kill_submitted(self):
        """Close the terminals and kill the live jobs that `submit` made."""
        while self._terminals:
            self._terminals.pop().close()
        refs, self.submitted = self.submitted, []
        if refs and (live := [job["ref"] for job in self.json("jobs") if job["ref"] in refs]):
            self.run("kill", "--yes", *live, status=None)

    def log_tail(self, lines=40):
        logs = sorted(self.home.glob("*.log"))
        return "\n".join(line for log in logs for line in log.read_text(errors="replace").splitlines()[-lines:])

    def close(self):
        try:
            self.kill_submitted()
        finally:
            self._end_processes()
            shutil.rmtree(self.root, ignore_errors=True)

    def _end_processes(self):
        """End the daemon and local jobs: the processes that inherited this instance's own home folder."""
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid != os.getpid() and process.environ().get("QDECK_HOME") == str(self.home):
                    process.kill()


def _word(argument):
    return os.fsdecode(argument) if isinstance(argument, bytes) else str(argument)
