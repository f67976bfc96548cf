"""What a planned job asks for, and when `sbatch --test-only` expects it to start."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from qdeck_backends.jobscript import to_bytes
from qdeck_backends.slurm import submit, values
from qdeck_backends.slurm.actions import got_no_answer
from qdeck_backends.slurm.commands import Tools
from qdeck_backends.slurm.plan import Submission
from qdeck_backends.slurm.site import Site
from qdeck_backends.slurm.tables import Table
from qdeck_backends.transport.base import Command, Result
from qdeck_store.answers import Forecast
from qdeck_store.errors import UsageError
from qdeck_store.jobfile.task_ranges import parse_runs
from qdeck_store.limits import Demand
from qdeck_store.text.safe import decode

_AT_ONCE = 5
_START = re.compile(r"^sbatch: Job \d+ to start at (\d+)", re.MULTILINE)
_VERDICT = re.compile(r"^allocation failure: (.*)", re.MULTILINE)
# These pass with time.
_FOR_NOW = re.compile(r"Submit(?:Job|Limit)|node not available|nodes are busy|temporarily|not available now")


def demand_of(options: Mapping[str, str], site: Site) -> Demand:
    """From sbatch's options, by long name."""

    def count(name: str) -> int | None:
        return values.number(options.get(name, "").partition("-")[0])

    nodes, per_node = count("nodes"), count("ntasks-per-node")
    tasks = count("ntasks") or (nodes or 1) * (per_node or 1)
    if not nodes and per_node:
        nodes = math.ceil(tasks / per_node)
    elif not nodes:
        nodes = 1 if tasks == 1 else None
    gpus, gpu_type = _gpus(options, nodes, tasks)
    slots = max(tasks * (count("cpus-per-task") or 1), (count("cpus-per-gpu") or 0) * gpus * (nodes or 1))
    shares = {"mem": nodes or 1, "mem-per-cpu": slots, "mem-per-gpu": gpus * (nodes or 1)}
    memory = sum((values.size(options.get(name, "").upper().removesuffix("B")) or 0) * n for name, n in shares.items())
    partition = site.partitions.get(options.get("partition") or site.default_partition or "")
    return Demand(
        slots=slots,
        nodes=nodes,
        memory=memory or None,
        time=values.requested_time(options.get("time", "")) or (partition.default_time if partition else None),
        gpus=gpus,
        gpu_type=gpu_type,
        account=(options.get("account") or site.sbatch_default("account") or "").lower() or None,
        qos=(options.get("qos") or site.sbatch_default("qos") or "").lower() or None,
        reservation=options.get("reservation") or site.sbatch_default("reservation"),
        tasks=_tasks(options.get("array", "")),
        has_whole_nodes=site.has_whole_nodes
        or options.get("exclusive") in ("", "exclusive")
        or bool(partition and partition.has_whole_nodes),
        has_dependency=bool(options.get("dependency")),
    )


def _tasks(array: str) -> int:
    with suppress(UsageError):
        return sum(map(len, parse_runs(array.partition("%")[0]))) if array else 1
    return 1


def _gpus(options: Mapping[str, str], nodes: int | None, tasks: int) -> tuple[int, str | None]:
    """How many on each node, and their type."""
    # Where Slurm is free to spread the job, one on a node may do.
    shares = {"gpus-per-node": 1, "gpus": 1 / nodes if nodes else 0, "gpus-per-task": tasks / (nodes or tasks)}
    for name, share in shares.items():
        if written := options.get(name):
            gres = ",".join(f"gpu:{part}" for part in written.split(","))
            asked = values.gpu_count(gres)
            return max(min(asked, 1), int(asked * share)), values.gpu_type(gres)
    return values.gpu_count(options.get("gres", "")), values.gpu_type(options.get("gres", ""))


def trial(submission: Submission) -> Command:
    command = submission.command
    argv, env = [*command.argv, "--test-only"], {**command.env, "SLURM_TIME_FORMAT": "%s"}
    return replace(command, argv=argv, env=env, stdin=to_bytes(submission.script), cwd=None)


def verdict_in(reply: str) -> str:
    """Slurm's own reason for refusing a trial, or nothing."""
    return "".join(_VERDICT.findall(reply))


async def forecast(tools: Tools, site: Site, submissions: Sequence[Submission]) -> list[Forecast]:
    trials = await tools.run_all(list(map(trial, submissions)))
    forecasts = [
        structs.replace(_forecast(result), is_chosen=submission.options.get("begin", "now") != "now")
        for submission, result in zip(submissions, trials, strict=True)
    ]
    soon = tools.transport.clock.now() + _AT_ONCE
    if not any((each.start or 0) > soon and not each.is_chosen for each in forecasts):
        return forecasts
    doubtful = await _with_only_held_back_jobs(tools)
    return [
        structs.replace(each, is_firm=(submission.options.get("partition") or site.default_partition) not in doubtful)
        for submission, each in zip(submissions, forecasts, strict=True)
    ]


async def _with_only_held_back_jobs(tools: Tools) -> set[str]:
    """Slurm puts a job behind the work of all waiting ones, even those that a limit or a dependency holds back.

    This takes every user's jobs, so it is asked only when a later start has to be judged.
    """
    table = Table("squeue", ("Partition", "Reason"), "--all", "--states=PD")
    rows = await table.ask(tools)
    contested = {
        name for row in rows if row["Reason"] in ("Resources", "Priority") for name in row["Partition"].split(",")
    }
    return {name for row in rows for name in row["Partition"].split(",")} - contested


def _forecast(result: Result) -> Forecast:
    text = decode(result.stderr + result.stdout)
    if result.status == 0 or got_no_answer(result):
        start = _START.search(text)
        return Forecast(start=int(start[1]) if start else None)
    reason = str(submit.refusal(result)).removeprefix("Slurm refused the job: ").rstrip(".")
    verdict = verdict_in(text).rstrip(".")
    # A site's plugin may chat about other things.
    reason = reason if verdict in reason else f"{reason}. {verdict}"
    return Forecast(refusal=f"Slurm would refuse it: {reason}.", is_lasting=not _FOR_NOW.search(text))
