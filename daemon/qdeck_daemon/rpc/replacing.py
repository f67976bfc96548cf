"""Stopping a daemon that runs older code than this client, so that the next request starts a new one."""

import fcntl
import time
from collections.abc import Callable

from qdeck_daemon.build import Installation, replaces
from qdeck_daemon.rpc.connection import ask_if_running
from qdeck_daemon.rpc.messages import DaemonStatus, Status, Stop
from qdeck_store.answers import Prompt
from qdeck_store.config.paths import Paths
from qdeck_store.errors import QdeckError
from qdeck_store.text.units import plural

_STOP_TIMEOUT = 30
# How long a submit or a transfer that is under way gets to finish before the user is asked about it.
_TIME_TO_FINISH = 10


def replace_if_older(paths: Paths, ask: Callable[[Prompt], str | None] | None) -> None:
    """Raises if that would cost the user something, and `ask` doesn't get a yes."""
    build = Installation().build
    deadline = time.monotonic() + _TIME_TO_FINISH
    while (running := ask_if_running(paths, Status())) and (running.build is None or replaces(build, running.build)):
        if running.actions and time.monotonic() < deadline:
            time.sleep(0.2)
            continue
        if losses := _losses(paths, running):
            problem = f"The running daemon is from before an upgrade of qdeck, and replacing it ends {losses}."
            if not ask or ask(Prompt(f"{problem} Replace it?", secret=False, confirm=True)) != "yes":
                raise QdeckError(
                    f"{problem} Nothing was done. When you are ready, run `qdeck daemon stop` and try again."
                )
        _stop(paths, running.pid)
        return


def _losses(paths: Paths, running: DaemonStatus) -> str:
    logins = _logins_in_log(paths, running) if running.logins is None else running.logins
    losses = [f"the login to {name}" for name in logins]
    if running.shells:
        losses.append(plural(running.shells, "open shell"))
    if running.connected_jobs:
        losses.append(f"the connections of {plural(running.connected_jobs, 'job')}")
    if running.actions:
        losses.append("an action that is under way")
    return " and ".join(losses)


def _logins_in_log(paths: Paths, running: DaemonStatus) -> list[str]:
    """The first release doesn't report its logins, but it logs asking for one, and the cluster answering again."""
    text = ""
    for path in (*sorted(paths.state.glob(f"{paths.log.name}.?"), reverse=True), paths.log):
        text += path.read_text(errors="replace") if path.exists() else ""
    own = text.rpartition(f"Started, pid {running.pid}\n")[2]
    return [
        name
        for name in running.clusters
        if f"`qdeck login {name}`" in own and f" {name}: answering again" in own.rpartition(f"`qdeck login {name}`")[2]
    ]


def _stop(paths: Paths, pid: int) -> None:
    """Several clients may be here at once, and a late one must not stop the daemon that an early one started."""

    def still_runs() -> bool:
        running = ask_if_running(paths, Status())
        return running is not None and running.pid == pid

    with (paths.state / "replacing.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if still_runs():
            ask_if_running(paths, Stop())
        deadline = time.monotonic() + _STOP_TIMEOUT
        while still_runs():
            if time.monotonic() > deadline:
                raise QdeckError(f"The old daemon has not stopped; see {paths.log}.")
            time.sleep(0.02)
