"""An application as the manager lists it, and the job that it stands for."""

import re
from typing import NamedTuple

import msgspec

from qdeck_backends.yarn.addresses import Endpoint
from qdeck_backends.yarn.replies import Json, expecting
from qdeck_backends.yarn.tags import APPLICATION_TYPE
from qdeck_store.bad_records import PARSING_ERRORS
from qdeck_store.records import Job
from qdeck_store.states import Cause, State
from qdeck_store.text.safe import storable
from qdeck_store.text.units import MIB

UNDECIDED = ("NEW", "NEW_SAVING", "SUBMITTED")
WAITING = (*UNDECIDED, "ACCEPTED")
LIVE = (*WAITING, "RUNNING")
FINAL = ("FINISHED", "FAILED", "KILLED")
REASON_LENGTH = 1000
# What a manager that took over puts before the diagnostics, with no separator.
RECOVERED = "Attempt recovered after RM restart"
_OUTCOMES = {"SUCCEEDED": State.SUCCEEDED, "FAILED": State.FAILED, "KILLED": State.CANCELLED}
# ContainerExitStatus, for containers that YARN itself ended.
YARN_CAUSES = {
    -100: Cause.NODE_FAILURE,
    -101: Cause.NODE_FAILURE,
    -102: Cause.PREEMPTED,
    -103: Cause.OUT_OF_MEMORY,
    -104: Cause.OUT_OF_MEMORY,
    -106: Cause.NODE_FAILURE,
    -1000: Cause.NOT_STARTED,
}
_STAMP = re.compile(r"\[(?:\w{3} \w{3} \d\d [\d:]{8} \S+ \d{4}|\d{4}-\d\d-\d\d [\d:.]+)\] ?")
_MASTER_EXIT = re.compile(r"exited with +exitCode: (-?\d+)")
_OWN_WORDS = re.compile(r"^qdeck: (.*)", re.MULTILINE)
_MASTER_LOGS = re.compile(r"https?://([^/]+)(?:/[^?]*)?/node/containerlogs/(container_\w+)")
_QUERY_HOST = re.compile(r"[?&]host=([^&/]+)")
_QUERY_PORT = re.compile(r"[?&]port=(\d+)")


class Application(NamedTuple):
    """The listed facts that don't tick."""

    id: str
    state: str
    final_status: str
    name: str | None
    user: str | None
    queue: str | None
    diagnostics: str
    priority: int | None
    vcores: int
    megabytes: int
    submitted: int
    launched: int
    finished: int
    url: str | None
    # None until it has a master, and empty where a gateway hides the nodes.
    master_logs: str | None
    # The label of its master's nodes; empty for those that have none.
    label: str = ""
    # Only for qdeck's own applications, whose progress moves with each start and end of a task.
    tags: str = ""
    progress: float = 0
    # Why its record can't be read, in which case only its id is known.
    problem: str | None = None

    @property
    def is_final(self) -> bool:
        return self.state in FINAL

    @property
    def has_master(self) -> bool:
        return self.master_logs is not None

    @property
    def master(self) -> tuple[str, str] | None:
        """The ApplicationMaster's container, and its node's web address."""
        match = _MASTER_LOGS.match(self.master_logs or "")
        return (match[2], _named_in_query(match.string) or match[1]) if match else None


def application_id(job: Job) -> str:
    return job.parent_id or job.id


def node_address(listed: str) -> str:
    """A node's host and port, from what the manager or its gateway lists."""
    return _named_in_query(listed) or listed


def _named_in_query(address: str) -> str | None:
    """Knox turns a node's address into one of its own, which names the node in its query."""
    host, port = _QUERY_HOST.search(address), _QUERY_PORT.search(address)
    return f"{host[1]}:{port[1]}" if host and port else None


def read_applications(batch: list[Json], endpoint: Endpoint | None = None) -> list[Application]:
    with expecting("application"):
        return [_read_or_name(app, endpoint) for app in batch]


def _read_or_name(app: Json, endpoint: Endpoint | None) -> Application:
    try:
        if endpoint and endpoint.has_path:
            app = app | {"trackingUrl": endpoint.page(app.get("trackingUrl"))}
        return msgspec.convert(tuple(_read(app)), Application)
    except PARSING_ERRORS as error:
        if not app["id"].startswith("application_"):
            raise
        return _read({"id": app["id"], "state": ""})._replace(problem=repr(error))


def _read(app: Json) -> Application:
    get = app.get
    is_own = get("applicationType") == APPLICATION_TYPE
    return Application(
        id=app["id"],
        state=app["state"],
        final_status=get("finalStatus") or "UNDEFINED",
        name=get("name"),
        user=get("user"),
        queue=get("queue"),
        diagnostics=get("diagnostics") or "",
        priority=get("priority"),
        vcores=get("allocatedVCores") or 0,
        megabytes=get("allocatedMB") or 0,
        submitted=get("startedTime") or 0,
        # Before Hadoop 3.1 there is only the submit time, which YARN calls the start.
        launched=get("launchTime", get("startedTime")) or 0,
        finished=get("finishedTime") or 0,
        url=get("trackingUrl"),
        master_logs=get("amContainerLogs"),
        label=get("amNodeLabelExpression") or "",
        tags=(get("applicationTags") or "") if is_own else "",
        progress=app["progress"] if is_own else 0,
    )


def to_job(app: Application) -> Job:
    """The application as one job, going by the manager alone."""
    state = _state(app)
    started = app.launched > 0 and app.state not in WAITING and (app.has_master or not app.is_final)
    master = app.master
    job = Job(
        id=app.id,
        state=state,
        name=app.name and storable(app.name),
        user=app.user,
        native_state=app.final_status if app.state == "FINISHED" else app.state,
        reason=tidy(app.diagnostics) or None,
        queue=app.queue,
        # The manager gives -1 or 0 for an application that holds nothing.
        slots=app.vcores if app.vcores > 0 else None,
        memory=app.megabytes * MIB if app.megabytes > 0 else None,
        submitted_at=app.submitted / 1000 or None,
        started_at=app.launched / 1000 if started else None,
        ended_at=app.finished / 1000 if app.is_final and app.finished > 0 else None,
        hosts=host_of(master[1]) if master and started else None,
        priority=app.priority,
        url=app.url,
    )
    if state is State.CANCELLED and "lifetime" in app.diagnostics:
        return job._replace(state=State.FAILED, cause=Cause.TIME_LIMIT)
    if state is State.FAILED and (match := _MASTER_EXIT.search(app.diagnostics)):
        return with_status(job, int(match[1]))
    return job._replace(cause=Cause.NOT_STARTED) if state is State.FAILED and not started else job


def with_status(job: Job, status: int) -> Job:
    """The job, ended as a container with this exit status did."""
    if status == 0:
        return job._replace(state=State.SUCCEEDED, exit_code=0)
    if status < 0:
        return job._replace(state=State.FAILED, cause=YARN_CAUSES.get(status))
    # A shell stands between YARN and every program, and gives signal N as 128 + N.
    if 128 < status < 160:
        return job._replace(state=State.FAILED, exit_code=status, signal=status - 128, cause=Cause.SIGNAL)
    return job._replace(state=State.FAILED, exit_code=status, cause=Cause.EXIT_CODE)


def tidy(diagnostics: str) -> str:
    """Diagnostics on one line, without time stamps. Where qdeck's scripts gave up, only their words."""
    own = _OWN_WORDS.search(diagnostics)
    text = own[1] if own else _STAMP.sub("", diagnostics[: REASON_LENGTH * 2].removeprefix(RECOVERED))
    return storable(" ".join(text.split())[:REASON_LENGTH])


def host_of(address: str) -> str:
    return address.rpartition(":")[0] or address


def _state(app: Application) -> State:
    if app.state in WAITING:
        return State.PENDING
    if app.state == "FINISHED":
        return _OUTCOMES.get(app.final_status, State.ENDED)
    return State.RUNNING if app.state == "RUNNING" else _OUTCOMES.get(app.state, State.UNKNOWN)
