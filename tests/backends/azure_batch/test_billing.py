"""Seeing what is billed, and deleting what would stay billed."""

import pytest

from qdeck.billing import Bill
from qdeck_backends.testing.waiting import wait_until
from qdeck_store.errors import Refused
from qdeck_store.records import Pool
from tests.backends.azure_batch import driver


def test_a_bill_never_passes_a_part_of_the_cost_for_the_whole():
    priced = Pool(name="a", state="steady", billed_nodes=2, cost_per_hour=0.5)
    unpriced = Pool(name="b", state="steady", billed_nodes=1)
    assert str(Bill.of([Pool(name="c", state="up", nodes=9)])) == ""
    assert str(Bill.of([priced])) == "2 nodes billing, 0.50/h"
    assert str(Bill.of([unpriced])) == "1 node billing"
    assert str(Bill.of([priced, unpriced])) == "3 nodes billing, over 0.50/h"


def test_billed_nodes_are_shown_and_asked_about(qdeck, service):
    qdeck.env |= driver.keys(service)
    qdeck.configure(cloud=driver.table(service, poll="1h", idle_poll="1h", price_per_hour=0.25))
    qdeck.wait_for_health("cloud")
    # No poll sees this pool.
    service.add_pool("work", nodes=2)
    wait_until(lambda: len(service.account.pool("work").nodes) == 2)
    for command in (["logout"], ["clusters", "remove"]):
        assert "Pool work has 2 nodes billing, 0.50/h" in qdeck.run(*command, "cloud", status=2).stderr
    assert qdeck.run("status").stdout == "no jobs | 2 nodes billing, 0.50/h\n"
    qdeck.run("clusters", "remove", "cloud", "--yes")
    assert "billing" not in qdeck.run("status").stdout


def test_delete_asks_first_and_a_folder_goes_with_the_last_job_that_uses_it(signed_in, service, work):
    qdeck, account = signed_in, service.account
    first = qdeck.submit("cloud", "--", "sh", "-c", "echo 1 >fetched; echo 2 >forgotten")
    folder = account.share_root / qdeck.wait_for(first, "succeeded")["workdir"]
    qdeck.run("fetch", first, "fetched")
    assert "1 file never fetched will be lost: forgotten." in qdeck.run("delete", first, status=2).stderr

    second = qdeck.submit("cloud", "--hold", "--workdir", folder.relative_to(account.share_root), "--", "true")
    done = qdeck.run("delete", "--yes", first, second, status=1)
    assert f"stays, because {second} uses it too" in done.stdout
    assert "has not finished" in done.stderr
    qdeck.run("kill", "--yes", second)
    assert "given as a workdir" in qdeck.run("delete", "--yes", second).stdout
    assert (folder / "forgotten").exists()

    qdeck.run("delete", "--yes", first)
    assert not folder.exists()
    wait_until(lambda: not account.jobs)
    assert qdeck.job(first)["state"] == "succeeded"


async def test_deleting_a_job_without_a_folder_names_and_removes_its_saved_files(cloud, service):
    service.add_pool("work", share=False)
    job = await cloud.reaches(await cloud.sh("echo 1 >out"))
    assert await cloud.backend.results_of(job) == {"out": 2}
    await cloud.backend.delete(job, None)
    assert list(service.account.blob_root.iterdir()) == []
    assert await cloud.listing() == {}


def test_delete_names_a_fetched_file_of_a_job_without_a_folder_once_its_copy_has_gone(signed_in, service):
    qdeck = signed_in
    service.add_pool("work", share=False)
    ref = qdeck.submit("cloud", "--", "sh", "-c", "echo 1 >kept; echo 2 >gone")
    qdeck.wait_for(ref, "succeeded")
    qdeck.run("fetch", ref, "--to", "results")
    assert "never fetched" not in qdeck.run("delete", ref, status=2).stderr
    (qdeck.cwd / "results/gone").unlink()
    assert "1 file never fetched will be lost: gone." in qdeck.run("delete", ref, status=2).stderr


@pytest.mark.parametrize(("keys", "left"), [({}, []), ({"workdir": "mine"}, ["data"])])
async def test_a_refused_submit_removes_the_folder_that_was_made_for_it(cloud, service, work, keys, left):
    service.account.job_quota = 0
    (cloud.origin / "data").write_text("x")
    with pytest.raises(Refused, match="QuotaReached"):
        await cloud.submit("true", upload="data", **keys)
    assert [path.name for path in service.account.share_root.rglob("data")] == left
