"""A shell that is a job of its own, and so outlasts the terminal, the link and the daemon."""

import os
import time
from dataclasses import replace
from functools import partial

from qdeck import serving, submitting
from qdeck.refs import read_back
from qdeck.session import Session
from qdeck.shells import Place, open_shell
from qdeck_daemon.rpc.connection import DaemonGone
from qdeck_daemon.rpc.messages import Attach
from qdeck_store.errors import NeedsLogin, Unreachable, UsageError
from qdeck_store.jobfile.building import JOB_FIELDS, settle_shape
from qdeck_store.records import Job
from qdeck_store.sessions import Serves
from qdeck_store.spec import SHELL_KEYS, ShellSpec
from qdeck_store.states import State
from qdeck_store.text.safe import listed

_PAUSE_IN_AN_OUTAGE = 3


def submit(session: Session, cluster: str, shell: ShellSpec) -> Job:
    """Of the cluster's defaults it takes those that any shell takes."""
    unset = (*shell.unset, *(each.name for each in JOB_FIELDS if each.name not in SHELL_KEYS))
    spec = replace(
        shell.as_job(), name="shell", command=("shell",), unset=unset, origin=os.getcwd(), serves=Serves.SHELL
    )
    job = submitting.submit(session, cluster, settle_shape(spec)).jobs[0]
    session.note(f"The shell is {job.ref}. It stays if you close this terminal, and `qdeck attach {job.ref}` returns.")
    return job


def only_one(session: Session) -> Job:
    jobs = serving.jobs_serving(session, Serves.SHELL)
    if not jobs:
        raise UsageError("You have no kept shell; `qdeck shell --keep` starts one.")
    if len(jobs) > 1:
        raise UsageError(f"You have {len(jobs)} kept shells. Name one of them: {listed([job.ref for job in jobs], 5)}.")
    return jobs[0]


def is_kept(session: Session, job: Job) -> bool:
    return serving.is_serving(session, job, Serves.SHELL)


def attach(session: Session, job: Job) -> int:
    """Gives the shell's status, or 0 if it goes on. In any other job it opens a plain shell."""
    if not is_kept(session, job):
        return open_shell(session, Place.in_job(job))
    is_noted = False
    while True:
        job, began = serving.until_running(session, job), time.monotonic()
        try:
            return session.client.shell(partial(Attach, job.uid))
        except (DaemonGone, NeedsLogin) as error:
            raise Unreachable(f"{error} The shell goes on; `qdeck attach {job.ref}` returns to it.") from None
        except Unreachable as error:
            if (job := read_back(session, job)).state is State.RUNNING:
                if not is_noted or time.monotonic() - began > 10 * _PAUSE_IN_AN_OUTAGE:
                    session.note(f"{error} Reconnecting; Ctrl-C leaves the shell as it is.")
                is_noted = True
                time.sleep(_PAUSE_IN_AN_OUTAGE)
