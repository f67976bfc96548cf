"""JupyterLab in a job, reached through a port of this machine."""

import os
import re
import sys
import time
import zlib
from contextlib import closing, suppress
from dataclasses import replace
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from msgspec import Struct

from qdeck import controlling, running, serving
from qdeck.refs import as_stored, read_back
from qdeck.session import Session
from qdeck.submitting import JobRequest
from qdeck_daemon.rpc.messages import ReachNotebook, WriteRedirect
from qdeck_store.config.schedulers import NEEDS_URL
from qdeck_store.errors import Refused, Unreachable, UsageError
from qdeck_store.jobfile.building import read_keys
from qdeck_store.records import Job
from qdeck_store.sessions import LOOPBACK, JupyterServer, Serves
from qdeck_store.spec import JobSpec, literal_path
from qdeck_store.states import State

FOLDER = "~/qdeck-notebooks"
_NO_DEFAULTS_FOR = ("array", "throttle", "scratch", "parallel")
_QUICKEST_TURN, _SLOWEST_TURN = 0.3, 5.0
# Seconds for which a running job's node may be out of reach. The likeliest cause is that the job is ending.
_PATIENCE = 15


class Notebook(Struct, frozen=True):
    ref: str
    """The job's REF."""
    url: str
    """The address to open. It holds the token, so it is as private as a password."""
    folder: str | None
    """Where its notebooks are kept on the cluster."""

    def __repr__(self) -> str:
        return f"<Notebook {self.ref}>"


def plan(session: Session, request: JobRequest, cluster: str | None) -> tuple[str, JobSpec]:
    """The job for the project that the current folder is in."""
    if request.keys.keys() & {"command", "script", "native"}:
        raise UsageError("A notebook takes no command or script of its own.")
    unset = read_keys({"unset": request.keys.get("unset")}).get("unset", ())
    keys = {"name": "notebook", **request.keys, "command": ["jupyter", "lab"], "unset": [*unset, *_NO_DEFAULTS_FOR]}
    name, spec = running.in_project(request._replace(keys=keys)).on(session, cluster)
    found, project = session.cluster(name), Path(spec.origin)
    if not spec.workdir and not found.host and found.scheduler not in NEEDS_URL:
        # The job sees the project itself, so nothing has to be brought back.
        spec = replace(spec, workdir=literal_path(str(project)), results=None)
    own = f"{re.sub(r'[^A-Za-z0-9._-]+', '_', project.name)[:40]}-{zlib.crc32(bytes(project)):08x}"
    return name, replace(spec, workdir=spec.workdir or f"{FOLDER}/{own}", serves=Serves.NOTEBOOK)


def find(session: Session, cluster: str, spec: JobSpec) -> Job | None:
    """The same project's, if it waits or runs."""
    jobs = serving.jobs_serving(session, Serves.NOTEBOOK, cluster)
    return next((job for job in jobs if (own := session.reader.spec(job)) and own.origin == spec.origin), None)


def connect(session: Session, job: Job) -> Notebook:
    """Waits for the job, and then for JupyterLab."""
    if not serving.is_serving(session, job, Serves.NOTEBOOK):
        raise UsageError(f"{job.ref} is not a notebook. `qdeck forward` reaches any other server.")
    pause, gives_up_at = _QUICKEST_TURN, None
    while True:
        job = serving.until_running(session, job)
        try:
            server = session.client.call(ReachNotebook(job.uid))
        except (Refused, Unreachable):
            job, server = read_back(session, job), None
            gives_up_at = gives_up_at or time.monotonic() + _PATIENCE
            if job.state is State.RUNNING and time.monotonic() > gives_up_at:
                raise
        if server and _answers(session, job, server):
            url = f"http://{LOOPBACK}:{server.port}/lab?token={server.token}"
            return Notebook(job.ref, url, as_stored(session, job).workdir)
        if pause < _SLOWEST_TURN <= 1.3 * pause:
            session.note(f"{job.ref} is running. Waiting for JupyterLab to start.")
        time.sleep(pause := min(1.3 * pause, _SLOWEST_TURN))


def _answers(session: Session, job: Job, server: JupyterServer) -> bool:
    """It must take the token, and nothing less."""
    statuses = []
    with suppress(OSError, HTTPException):
        for headers in ({"Authorization": f"token {server.token}"}, {}):
            with closing(HTTPConnection(LOOPBACK, server.port, timeout=30)) as connection:
                connection.request("GET", "/api/status", headers=headers)
                statuses.append(connection.getresponse().status)
        if statuses[1] == HTTPStatus.OK:
            controlling.raise_failures(controlling.act(session, "kill", [job]))
            raise Refused(
                f"{job.ref} was killed, as your Jupyter settings let anybody on its node in without the token."
            )
        if statuses[0] != HTTPStatus.OK:
            raise Refused(
                f"JupyterLab did not accept its own token (HTTP status {statuses[0]}). "
                f"`qdeck logs {job.ref} --stderr` may say why."
            )
        return True
    return False


def open_in_browser(session: Session, url: str) -> bool:
    """Through a private page that leads on to the address, which would otherwise be on the browser's command line."""
    import webbrowser

    # Without a desktop, Python would start a text browser in this terminal.
    if sys.platform != "darwin" and not any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))):
        return False
    return webbrowser.open(Path(session.client.call(WriteRedirect(url))).as_uri() if "?" in url else url)
