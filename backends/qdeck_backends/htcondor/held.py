"""Jobs that start held, which is how they wait for others."""

import asyncio
import posixpath
from contextlib import suppress

from qdeck_backends.batch.actions import run_actions
from qdeck_backends.htcondor import actions, script, submit
from qdeck_backends.htcondor.jobs import UNMADE
from qdeck_backends.htcondor.lister import Lister
from qdeck_backends.htcondor.private_folders import private_folder
from qdeck_backends.jobscript import quote, to_bytes
from qdeck_backends.transfer.remote_files import run_or_refuse
from qdeck_backends.transport.base import Command, Transport
from qdeck_store.config.loading import ClusterConfig
from qdeck_store.errors import QdeckError
from qdeck_store.ranges import count_tasks
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec
from qdeck_store.states import State

_PAUSES = (0, 0.5, 1, 2, 4, 8)


async def pause_factory(transport: Transport, lister: Lister, spec: JobSpec, made: list[Job]) -> list[Job]:
    """Of a throttled array only the first jobs start held, so no more may be made in place of one that is removed.

    Those must all exist first, or they would be made after the release, and stay held.
    """
    if not (spec.hold and spec.throttle and count_tasks(made) > spec.throttle):
        return made
    array = [Job(made[0].parent_id or "", State.HELD, tasks={})]
    with suppress(QdeckError):
        for pause in _PAUSES:
            await asyncio.sleep(pause)
            if sum(job.native_state != UNMADE for job in await lister.look(array)) >= spec.throttle:
                await run_actions(transport, actions.build(("condor_hold",), array))
                return await lister.look(array) or made
    return made


async def link_again(transport: Transport, config: ClusterConfig, tag: str, folder: str, spec: JobSpec) -> None:
    """Earlier jobs may have written inputs since. A description names its own, and a job in place has no links."""
    if spec.native is not None:
        return
    inputs = posixpath.join(private_folder(config, (await transport.account()).home, tag), script.INPUTS)
    text = f"[ -d {quote(inputs)} ] || exit 0\n{script.link_script(spec, inputs)}"
    command = Command(["sh", "-s"], stdin=to_bytes(text), cwd=folder, scheduler=False)
    await run_or_refuse(transport, [command], submit.UNPREPARED)
