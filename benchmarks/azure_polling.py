"""CPU time to poll an Azure Batch job of 10,000 tasks, against the SDK's own models on the same replies.

The stand-in serves from another thread, whose time is not counted.
"""

import asyncio
import os
import statistics
import tempfile
import time

from azure.batch.aio import BatchClient
from azure.core.credentials import AzureNamedKeyCredential

from benchmarks import report
from benchmarks.schedulers import LONG_AGO
from qdeck_backends.azure_batch.jobs import TASK_FIELDS
from tests.backends.azure_batch import driver
from tests.backends.azure_batch.standin import StandIn, scheduler

TASKS = 10_000
RUNS = 3


def add_job(service):
    """Half the tasks have finished, with the fields that real ones have."""
    service.add_job("big", "pool", {str(number): "/bin/true" for number in range(TASKS)})
    node = f"tvmps_{'0' * 64}_d"
    where = {"poolId": "pool", "nodeId": node, "affinityId": f"TVM:{node}", "nodeUrl": f"/pools/pool/nodes/{node}"}
    for number, task in enumerate(service.account.job("big").tasks.values()):
        task.view["stateTransitionTime"] = LONG_AGO
        if number % 2:
            task.view.update(state="completed", nodeInfo=where)
            task.view["executionInfo"].update(startTime=LONG_AGO, endTime=LONG_AGO, exitCode=0, result="success")


async def cpu_time(work):
    started = time.thread_time()
    assert await work >= TASKS
    return time.thread_time() - started


async def poll(backend):
    return sum([len(batch) async for batch in backend.list_records()])


async def read_models(service):
    def facts(task):
        run, node = task.execution_info, task.node_info
        limits = task.required_slots, task.constraints.max_wall_clock_time
        return task.id, task.state, task.creation_time, limits, run.start_time, run.end_time, run.exit_code, node

    async with BatchClient(service.url, AzureNamedKeyCredential(service.account.name, service.account.key)) as client:
        return len([facts(task) async for task in client.list_tasks("big", select=TASK_FIELDS.split(","))])


async def one_run():
    with tempfile.TemporaryDirectory() as folder, StandIn(folder, checked=False) as service:
        os.environ.update(driver.keys(service))
        add_job(service)
        backend = driver.make_backend(driver.table(service))
        models, first = await cpu_time(read_models(service)), await cpu_time(poll(backend))
        for number in range(0, TASKS, 100):
            service.call(scheduler.stop, service.account.job("big").task(str(number)), "terminate")
        later = await cpu_time(poll(backend))
        await backend.close()
        return models, first, later


def run():
    times = [statistics.median(column) for column in zip(*[asyncio.run(one_run()) for _ in range(RUNS)], strict=True)]
    labels = ("The SDK's models", "qdeck, first poll", "qdeck, 1% changed")
    rows = [(label, report.seconds(cpu), f"{cpu / times[0]:.2g}") for label, cpu in zip(labels, times, strict=True)]
    report.table(f"Reading an Azure Batch job of {TASKS:,} tasks", ("", "CPU time", "Ratio"), rows)
