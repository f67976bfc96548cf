"""Checking a job against a cluster, previewing it and sending it."""

import asyncio
import os
import secrets
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from qdeck_backends.interface import Plan, Submits
from qdeck_backends.transport.base import Report
from qdeck_daemon.failures import to_the_end
from qdeck_daemon.fleet import Worker
from qdeck_daemon.tracking.link import Link
from qdeck_store.errors import OutcomeUnknown, Refused, UsageError
from qdeck_store.forms import parse_values
from qdeck_store.profile import Ability
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec
from qdeck_store.states import State

_CONFIG_DEFAULTS = ("queue", "account", "qos")


async def plan(link: Link, spec: JobSpec) -> tuple[Submits, Plan]:
    backend: Submits = await link.require(Ability.SUBMIT, Submits)
    profile = link.profile
    _check_id_file(spec)
    if unknown := sorted(spec.keys_in_use() - set(profile.submit_keys) - {"command"}):
        raise UsageError(f"{link.name} ({profile.title}) can't honour {', '.join(unknown)}.")
    try:
        options = parse_values(profile.submit_options, spec.options)
    except UsageError as error:
        raise UsageError(f"options for {link.name}: {error}") from None
    spec = replace(spec, options=options, after=_unfinished_ids(link, spec.after), **_defaults(link, spec))
    return backend, await backend.plan(spec, f"qdeck-{secrets.token_hex(6)}")


async def submit(worker: Worker, spec: JobSpec, report: Report) -> Job:
    backend, planned = await plan(worker.link, spec)
    spec = uploading_now(spec)
    receipt = await backend.stage(planned, report)
    return await send(worker, backend, planned, receipt, spec)


def uploading_now(spec: JobSpec) -> JobSpec:
    """The spec to record, for a job that is about to be staged."""
    return replace(spec, uploaded_at=time.time()) if spec.upload else spec


async def send(worker: Worker, backend: Submits, planned: Plan, receipt: str | None, spec: JobSpec) -> Job:
    job = await to_the_end(worker.submissions.send(backend, planned, receipt, spec))
    worker.follower.follow([job])
    if spec.id_file:
        await asyncio.to_thread(_write_id_file, spec.id_file, job.ref)
    return job


def _defaults(link: Link, spec: JobSpec) -> dict[str, Any]:
    """A native file's own directives outrank the config, so only its backend can apply these to one."""
    keys = () if spec.native else (key for key in _CONFIG_DEFAULTS if key in link.profile.submit_keys)
    return {key: getattr(spec, key) or getattr(link.config, key) for key in keys}


def _unfinished_ids(link: Link, refs: tuple[str, ...]) -> tuple[str, ...]:
    """Schedulers forget finished jobs, so those are judged here."""
    ids = []
    for ref in refs:
        job = link.reader.find(ref if ":" in ref else f"{link.name}:{ref}")
        if job is None:
            raise UsageError(f"after: no job {ref} is known; `qdeck refresh` finds new ones.")
        if job.state is State.SUCCEEDED:
            continue
        if job.state.is_final:
            raise Refused(f"after: {job.ref} did not succeed ({job.state}), so this job would never start.")
        if job.cluster != link.name:
            raise UsageError(f"after: {job.ref} is on another cluster; use `qdeck wait` for that.")
        ids.append(job.id)
    return tuple(ids)


def _check_id_file(spec: JobSpec) -> None:
    if spec.id_file and (Path(spec.id_file).is_dir() or not os.access(Path(spec.id_file).parent, os.W_OK)):
        raise UsageError(f"id_file: can't write {spec.id_file}.")


def _write_id_file(path: str, ref: str) -> None:
    try:
        Path(path).write_text(f"{ref}\n")
    except OSError as error:
        raise OutcomeUnknown(f"{ref} was submitted, but {path} can't be written: {error.strerror}.") from None
