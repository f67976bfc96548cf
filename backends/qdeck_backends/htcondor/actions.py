"""Removing, holding, releasing, editing and vacating jobs."""

import re
from collections.abc import Mapping, Sequence
from functools import partial

from qdeck_backends.batch.actions import Action, run_actions
from qdeck_backends.htcondor.classads import condor
from qdeck_backends.htcondor.dag_nodes import all_jobs_of, is_dag
from qdeck_backends.htcondor.ids import native_id
from qdeck_backends.htcondor.jobs import HELD, UNMADE
from qdeck_backends.interface import Refusals
from qdeck_backends.transport.base import CommandFailed, Result, Transport, batches
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text.safe import decode, one_line

_BATCH = 500
_STATUS_TESTS = {"condor_hold": f"JobStatus != {HELD}", "condor_release": f"JobStatus == {HELD}"}
_NO_ANSWER = re.compile(rb"CEDAR:|SECMAN:|AUTHENTICATE:|Can't find address|Failed to connect|Can't connect")
_SUBJECT = re.compile(r"\b(?:job|cluster|ClusterId ==) (\d+(?:\.\d+)?)", re.IGNORECASE)


def build(words: Sequence[str], jobs: Sequence[Job]) -> list[Action]:
    # DAGMan takes its nodes along when it is removed, but a hold would leave them running.
    dags = {job.id: job for job in jobs if words[0] in _STATUS_TESTS and is_dag(job)}
    by_id = {native_id(job): job for job in jobs if job.id not in dags}
    found = [Action(condor(*words, *ids), partial(_read_reply, words[0], ids, by_id)) for ids in batches(by_id, _BATCH)]
    for dag in dags:
        constraint = f"{all_jobs_of([dag])} && {_STATUS_TESTS[words[0]]}"
        found.append(Action(condor(*words, "-constraint", constraint), partial(_read_reply, words[0], [dag], dags)))
    return found


def _read_reply(program: str, ids: Sequence[str], by_id: Mapping[str, Job], result: Result) -> Refusals:
    refusals = {}
    for each, words in parse_refusals(program, result, ids).items():
        job = by_id[each]
        if job.native_state == UNMADE and job.parent_id:
            refusals[job.id] = not_made(job)
        else:
            refusals[job.id] = words
    return refusals


def not_made(job: Job) -> str:
    return f"HTCondor has not made {'these jobs' if job.task_count else 'this job'} yet; act on all of {job.parent_id}."


def parse_refusals(program: str, result: Result, ids: Sequence[str]) -> Refusals:
    """Successes go to stdout and failures to stderr. The exit status tells only of the last job."""
    if _NO_ANSWER.search(result.stderr) or result.status > 1:
        raise CommandFailed(program, result)
    lines = decode(result.stderr).splitlines()
    named = {each: one_line(line) + "." for line in lines for each in _SUBJECT.findall(line) if each in ids}
    return named if named or result.status == 0 or result.stdout.strip() else dict.fromkeys(ids, result.complaint)


async def edit(transport: Transport, constraint: str, *settings: str) -> Result:
    """Sets attributes in the ads of the matching jobs. Raises CommandFailed if the schedd was not heard from."""
    result = await transport.run(condor("condor_qedit", "-constraint", constraint, *settings))
    if _NO_ANSWER.search(result.stderr):
        raise CommandFailed("condor_qedit", result)
    return result


async def requeue(transport: Transport, jobs: Sequence[Job]) -> Refusals:
    if dags := [job for job in jobs if is_dag(job) or job.is_manager]:
        return {job.id: "A DAG can't start over under its own id." for job in dags}
    if idle := [job for job in jobs if job.state not in (State.RUNNING, State.SUSPENDED)]:
        return {job.id: "HTCondor can start over only a job that is running." for job in idle}
    return await run_actions(transport, build(("condor_vacate_job",), jobs))
