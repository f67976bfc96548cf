"""Checking a cluster end to end, with a remedy for each failure."""

import asyncio
import time
from dataclasses import replace

from qdeck_backends.transport.base import Report
from qdeck_daemon.actions.control import act
from qdeck_daemon.actions.default_job import check_default_job
from qdeck_daemon.actions.submit import submit
from qdeck_daemon.fleet import Worker
from qdeck_store.actions import ACTIONS
from qdeck_store.answers import Check, Progress
from qdeck_store.config.schedulers import NEEDS_URL
from qdeck_store.errors import QdeckError, UsageError
from qdeck_store.insight.failures import failure_sentence
from qdeck_store.spec import JobSpec, Parallel
from qdeck_store.states import State
from qdeck_store.text.units import format_size

_JOB_PATIENCE = 300
_TRIALS: dict[str, JobSpec] = {
    "independent job": JobSpec(name="qdeck-doctor", command=("hostname",)),
    "array job": JobSpec(name="qdeck-doctor", command=("hostname",), array="1-2"),
    "communicating job": JobSpec(name="qdeck-doctor", command=("hostname",), parallel=Parallel.MPI, slots=2),
}


async def examine(worker: Worker, *, run_jobs: bool, report: Report) -> list[Check]:
    link = worker.link
    uses_shell = link.config.host or link.config.scheduler not in NEEDS_URL
    checks = await link.transport.checks() if uses_shell else []
    if not all(check.ok for check in checks):
        return checks
    error = await worker.poller.refresh()
    remedy = (
        f"Run `qdeck login {link.name}`." if link.login_needed else "See the checks below, and `setup` in the config."
    )
    title = f"{link.profile.title} {link.profile.version or ''}".strip()
    checks.append(Check("listing", not error, error or f"{title} lists its jobs and nodes.", remedy if error else None))
    if link.login_needed:
        return checks
    try:
        checks += await link.backend.checks()
    except QdeckError as failure:
        checks.append(Check("scheduler", False, str(failure), "Check that its commands work in a shell there."))
    if error:
        return checks
    checks += await check_default_job(link)
    # One line for each path: a failed measurement replaces what the backend said of it.
    named = {check.name: check for check in checks}
    for check in await _scratch_checks(worker):
        if check.name not in named or (named[check.name].ok and not check.ok):
            checks = [*(each for each in checks if each.name != check.name), check]
    if run_jobs:
        report(Progress("Running test jobs", 0, len(_TRIALS)))
        checks += await asyncio.gather(*(_trial(worker, name, spec, report) for name, spec in _TRIALS.items()))
    return checks


async def _scratch_checks(worker: Worker) -> list[Check]:
    remedy = "Check that each `scratch` path in the config exists on the nodes."
    if error := await worker.scratch.measure():
        return [Check("scratch", False, error, remedy)]
    disks = worker.link.reader.scratch(worker.link.name)
    checks = []
    for path in dict.fromkeys(disk.path for disk in disks):
        errors = [disk.error for disk in disks if disk.path == path and disk.error]
        free = [disk.bytes_free for disk in disks if disk.path == path and disk.bytes_free is not None]
        detail = f"At least {format_size(min(free))} free." if free else "Its size is not known."
        checks.append(Check(f"scratch {path}", not errors, errors[0] if errors else detail, remedy if errors else None))
    return checks


async def _trial(worker: Worker, name: str, spec: JobSpec, report: Report) -> Check:
    link = worker.link
    if link.config.read_only:
        return Check(name, True, f"Not run: {link.name} is read-only in the config.")
    if missing := spec.keys_beyond(link.profile.submit_keys):
        return Check(name, True, f"Not run: {link.profile.title} has no {', '.join(missing)}.")
    if link.config.scheduler not in NEEDS_URL:
        spec = replace(spec, workdir=f"{link.config.job_root}/doctor")
    try:
        (job,), _ = await submit(worker, spec, lambda _: None)
    except UsageError as error:
        return Check(name, False, str(error), "Change that setting, or name another default queue in the config.")
    except QdeckError as error:
        return Check(
            name, False, str(error), f"Set what the site asks for under [clusters.{link.name}.defaults] in the config."
        )
    deadline = time.monotonic() + _JOB_PATIENCE
    try:
        with link.hub.watching([link.name]):
            link.schedule_changed.set()
            while not job.state.is_final and job.state is not State.ERROR and time.monotonic() < deadline:
                await asyncio.sleep(0.2)
                job = link.reader.job(job.uid) or job
    finally:
        if not job.state.is_final:
            await act(worker, ACTIONS["kill"], [job], report)
    if job.state is State.SUCCEEDED:
        return Check(name, True, f"{job.ref} succeeded.")
    remedy = f"See `qdeck logs --stderr {job.ref}`." if job.started_at else "Try again when the cluster is less busy."
    why = failure_sentence(job) if job.state is State.FAILED else job.reason
    return Check(name, False, f"{job.ref} {job.state.predicate}{': ' + why if why else '.'}", remedy)
