"""The stand-in must agree with the SDKs and with the recorded service."""

import asyncio
import json
from urllib.parse import urlsplit

import pytest
from azure.batch import models
from azure.batch.aio import BatchClient
from azure.core.credentials import AzureNamedKeyCredential
from azure.core.exceptions import HttpResponseError
from azure.storage.fileshare.aio import ShareClient

from tests.backends.azure_batch.standin import openapi
from tests.backends.azure_batch.standin.state import new_key


def sdk(service, key=None):
    return BatchClient(service.url, AzureNamedKeyCredential(service.account.name, key or service.account.key))


async def test_the_sdk_runs_tasks_and_pages_through_them(service):
    service.account.page_size = 2
    service.add_pool("p", slots=2)
    async with sdk(service) as client:
        await client.create_job(models.BatchJobCreateOptions(id="j", pool_info={"poolId": "p"}))
        tasks = [
            models.BatchTaskCreateOptions(id=f"t{n}", command_line=f"/bin/sh -c 'echo {n}; exit {n}'") for n in range(5)
        ]
        await client.create_task_collection("j", models.BatchTaskGroup(task_values=tasks))
        while (await client.get_job_task_counts("j")).task_counts.completed < 5:
            await asyncio.sleep(0.05)
        assert [task.execution_info.exit_code async for task in client.list_tasks("j")] == [0, 1, 2, 3, 4]
        assert [chunk async for chunk in await client.download_task_file("j", "t3", "stdout.txt")] == [b"3\n"]


async def test_another_key_is_refused(service):
    async with sdk(service, new_key()) as client:
        with pytest.raises(HttpResponseError) as refusal:
            await client.get_pool("p")
    assert (refusal.value.status_code, refusal.value.error.code) == (403, "AuthenticationFailed")


async def test_the_storage_sdk_round_trips_a_file(service):
    account = service.account
    credential = AzureNamedKeyCredential(account.storage_name, account.storage_key)
    async with ShareClient.from_share_url(service.share_url, credential=credential) as share:
        folder = await share.create_directory("a b")
        await folder.upload_file("é $x%20+.txt", b"data")
        assert [entry.name async for entry in folder.list_directories_and_files()] == ["é $x%20+.txt"]
        download = await share.get_file_client("a b/é $x%20+.txt").download_file(offset=1, length=2)
        assert await download.readall() == b"at"
        assert await share.get_share_stats() == 4


def test_the_description_check_finds_departures(samples):
    check = openapi.load(samples).problems
    assert check("POST", "/pools/p/resize", {}, {"targetDedicatedNodes": 1}, 202, None) == []
    assert "targetNodes" in check("POST", "/pools/p/resize", {}, {"targetNodes": 1}, 202, None)[0]
    assert "status 200" in check("POST", "/pools/p/resize", {}, {}, 200, None)[0]
    assert "unknown field size" in check("GET", "/pools", {"$select": "id,size"}, None, 200, {"value": []})[0]
    assert "sleeping" in check("GET", "/jobs/j", {}, None, 200, {"state": "sleeping"})[0]


def test_the_description_check_accepts_the_real_service(samples):
    exchanges = json.loads((samples / "azure-batch/recorded/compute_nodes.json").read_text())
    for exchange in (exchange for exchange in exchanges if exchange["method"] == "GET"):
        path = urlsplit(exchange["uri"]).path
        assert openapi.load(samples).problems("GET", path, {}, None, 200, exchange["body"]) == []
