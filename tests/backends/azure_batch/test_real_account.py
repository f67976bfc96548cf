"""The opt-in suite for a real Batch account. It makes one pool of two small nodes, which Azure bills.

QDECK_AZURE_CONFIG names a qdeck config with one Azure Batch cluster, whose keys are in the variables that it names.
The same steps always run on the stand-in, so that the suite itself is known to work.
"""

import os
import secrets
import tomllib
from pathlib import Path

import pytest

from qdeck_backends.transport.base import Window

REAL = os.environ.get("QDECK_AZURE_CONFIG")
PATIENCE = 1200


async def tour(cloud, ssh_from):
    name, size = f"qdeck-test-{secrets.token_hex(3)}", os.environ.get("QDECK_AZURE_VM_SIZE", "Standard_D2s_v5")
    await cloud.backend.survey()
    try:
        await cloud.operate("create", name, vm_size=size, nodes=2, inter_node=True, check="true", ssh_from=ssh_from)
        pool = await cloud.settled(name, PATIENCE)
        assert (pool.slots_free, pool.warnings) == (2, ())
        await exercise_jobs(cloud, name)
        await exercise_actions(cloud, name, bool(ssh_from))
        await cloud.operate("resize", name, nodes=0)
        assert (await cloud.settled(name, PATIENCE)).nodes == 0
    finally:
        if await cloud.pool(name):
            await cloud.operate("delete", name)


async def exercise_jobs(cloud, pool):
    (cloud.origin / "in put").write_text("0123456789")
    script = 'cat "in put"; echo "$1" >"out-$QDECK_TASK_ID"; exit "$QDECK_TASK_ID"'
    job = await cloud.submit("sh", "-c", script, "sh", 'it\'s "$x"', queue=pool, upload="in put", array="0-1")
    tasks = await cloud.tasks(await cloud.reaches(job, timeout=PATIENCE))
    assert [(task.state, task.exit_code) for _, task in sorted(tasks.items())] == [("succeeded", 0), ("failed", 1)]
    assert await cloud.backend.read_log(await cloud.backend.locate_log(tasks["0"], "stdout"), 2, 3) == (b"234", 2, 10)
    assert await cloud.backend.fetch(job, ["out-*"], cloud.origin, lambda progress: None) == ["out-0", "out-1"]
    assert (cloud.origin / "out-1").read_text() == 'it\'s "$x"\n'
    assert (await cloud.backend.measure_scratch([], []))[0].bytes_total
    shards = await cloud.run("printenv", "QDECK_SHARD", queue=pool, parallel="shards", nodes=2)
    assert sorted(shards.split()) == ["0", "1"]


async def exercise_actions(cloud, pool, with_shell):
    job = await cloud.submit("sleep", "3600", queue=pool, hold=True)
    await cloud.reaches(job, "held")
    await cloud.listing()
    assert await cloud.backend.release([job]) == {}
    job = await cloud.reaches(job, "running", timeout=PATIENCE)
    assert (await cloud.listing())[job.id].state == "running"
    if with_shell:
        shell = await cloud.backend.attach(job, Window("xterm", 80, 24))
        await shell.write(b"exit 5\n")
        while await shell.read():
            pass
        assert await shell.wait() == 5
    assert await cloud.backend.kill([job]) == {}
    assert (await cloud.reaches(job, timeout=PATIENCE)).state == "cancelled"


async def test_the_tour_on_the_stand_in(cloud):
    await tour(cloud, "127.0.0.1")


@pytest.mark.skipif(not REAL, reason="QDECK_AZURE_CONFIG is not set")
@pytest.mark.timeout(3 * PATIENCE)
async def test_the_tour_on_a_real_account(connect):
    (settings,) = tomllib.loads(Path(REAL).read_text())["clusters"].values()
    await tour(connect(settings), os.environ.get("QDECK_AZURE_SSH_FROM"))
