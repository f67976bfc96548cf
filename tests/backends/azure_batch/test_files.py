"""The share: uploads, results, staging, saved logs and usage."""

import os
from unittest.mock import patch

import pytest

from qdeck_backends.azure_batch.share import Share
from qdeck_backends.jobscript.record import parse_record
from qdeck_backends.transfer.local_files import examine
from qdeck_backends.transfer.sending import Conflict, Upload
from qdeck_backends.transfer.storage import NoFolder
from qdeck_store.answers import LogChunk
from qdeck_store.errors import Refused, Unreachable, UsageError
from qdeck_store.text.units import GIB, MIB
from tests.support import transfers

pytestmark = pytest.mark.usefixtures("work")


async def test_files_go_up_and_come_back_whole(cloud, service, tmp_path):
    service.account.page_size = 2
    files = {"in put/it's $a #1%20.txt": b"x", "in put/deep/é": b"", "big": os.urandom(4 * MIB + 1), "c": b"c"}
    for name, content in files.items():
        (cloud.origin / name).parent.mkdir(parents=True, exist_ok=True)
        (cloud.origin / name).write_bytes(content)
    plan, reports = await cloud.plan("cp", "big", "copy.out", upload=["in put", "big", "c"]), []
    job, _ = await cloud.backend.send(plan, await transfers.stage(cloud.backend, plan, reports.append))
    assert reports[-1].done == reports[-1].total == 4 * MIB + 3
    await cloud.reaches(job, "succeeded")

    names = await transfers.fetch(cloud.backend, job, [], tmp_path / "all")
    assert {name: (tmp_path / "all" / name).read_bytes() for name in names} == files | {"copy.out": files["big"]}
    some = await transfers.fetch(cloud.backend, job, ["*.out", "*.txt", "in put/deep"], tmp_path / "some")
    assert some == ["copy.out", "in put/deep/é"]
    (usage,) = await cloud.backend.measure_scratch([], [])
    assert (usage.node, usage.bytes_total, usage.bytes_used // MIB) == (None, 100 * GIB, 8)


async def test_names_that_the_share_would_change_are_refused(cloud):
    unfit = {"a:b", "new\nline", "dot.", "dot./x", "...", "Nul", "makefile", "src", "src/b", "x" * 256}
    fit = {"Makefile", "SRC", "SRC/a", ".hidden", "nullable", "é $#%"}
    assert set((await cloud.backend.storage("job")).check_names(unfit | fit)) == unfit


@pytest.fixture
def folder(service):
    (path := service.account.share_root / "jobs/a b").mkdir(parents=True)
    return path


@pytest.fixture
async def storage(cloud):
    return await cloud.backend.storage("jobs/a b")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return {name: examine(folder / name) for name in files}


def texts(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


async def test_an_upload_has_no_real_name_until_it_is_committed_and_keeps_what_it_replaces(cloud, storage, folder):
    write(folder, {"src/%41 #é": "old", "src/other": "theirs"})
    files = write(cloud.origin, {"src/%41 #é": "new", "fresh %41/deep/file": "1"})
    await storage.upload("t", files, {"empty": cloud.origin}, transfers.quietly)
    assert (sorted(os.listdir(folder)), texts(folder)["src/%41 #é"]) == ([".qdeck", "src"], "old")
    await storage.commit("t")
    kept = {"src/other": "theirs", ".qdeck/replaced/t/src/%41 #é": "old"}
    assert texts(folder) == {"src/%41 #é": "new", "fresh %41/deep/file": "1", **kept}
    assert (folder / "empty").is_dir()
    assert os.listdir(folder / ".qdeck/incoming") == []


async def test_a_commit_that_cannot_move_the_new_file_leaves_the_old_one_its_name(cloud, storage, folder):
    write(folder, {"data": "old"})
    await storage.upload("t", write(cloud.origin, {"data": "new"}), {}, transfers.quietly)
    rename = Share.rename

    async def lose_the_link(share, path, new_path, **options):
        if "/incoming/" in path:
            raise Unreachable("No answer.")
        await rename(share, path, new_path, **options)

    with patch.object(Share, "rename", lose_the_link), pytest.raises(Unreachable):
        await storage.commit("t")
    assert (folder / "data").read_text() == "old"
    await storage.commit("t")
    assert texts(folder) == {"data": "new", ".qdeck/replaced/t/data": "old"}


async def test_a_file_where_the_share_has_a_folder_stops_the_commit_before_anything_moves(cloud, storage, folder):
    write(folder, {"a": "old", "z/result": "theirs"})
    await storage.upload("t", write(cloud.origin, {"a": "new", "z": "file", "b/c": ""}), {}, transfers.quietly)
    with pytest.raises(Refused, match="z is a file here, and a folder in the share"):
        await storage.commit("t")
    await storage.discard("t")
    assert texts(folder) == {"a": "old", "z/result": "theirs"}


async def test_a_result_whose_name_differs_only_in_case_is_not_replaced(cloud, storage, folder):
    write(folder, {"Out/Log": "theirs"})
    upload = Upload(storage, "t", write(cloud.origin, {"out/log": "mine"}), {}, {})
    with pytest.raises(Conflict, match="out/log"):
        await upload.compare(overwrite=False, exact=False)


async def test_a_change_shows_even_if_the_files_time_is_set_back(storage, folder, wait_until):
    write(folder, {"file": "one"})
    before = (await storage.contents(["file", "missing/too"])).files["file"]
    assert await storage.now() >= before.changed_at
    wait_until(lambda: write(folder, {"file": "two"}) and (folder / "file").stat().st_ctime > before.changed_at + 0.01)
    os.utime(folder / "file", (0, 0))
    assert (await storage.contents(["."])).files["file"].changed_at > before.changed_at


async def test_a_missing_folder_is_told_from_an_empty_one(storage):
    with pytest.raises(NoFolder):
        await storage.contents(["."])


async def test_a_locked_file_is_named_and_the_rest_arrives(storage, folder, service, tmp_path):
    write(folder, {"busy": "1", "free": "2"})
    service.account.locked_files.add("busy")
    result = await transfers.download(storage, [], tmp_path / "to")
    assert (texts(tmp_path / "to"), list(result.failed)) == ({"free": "2"}, ["busy"])
    assert "SharingViolation" in result.failed["busy"]


async def test_a_link_comes_back_as_its_data(cloud, tmp_path):
    links = 'ln -s ../data a/near; ln -s "$PWD/a/near" far; ln -s /etc/passwd out; ln -s gone broken; ln -s loop loop'
    job = await cloud.reaches(await cloud.sh(f"mkdir a; echo 1 >data; printf %1067s >same-size; {links}"), "succeeded")
    result = await transfers.download(await cloud.backend.storage(job.workdir), [], tmp_path / "to")
    assert texts(tmp_path / "to") == {"data": "1\n", "a/near": "1\n", "far": "1\n", "same-size": " " * 1067}
    assert sorted(result.skipped) == ["broken", "loop", "out"]


async def test_records_are_read_after_one_listing_of_their_folder(cloud, service):
    job = await cloud.reaches(await cloud.sh('exit "$QDECK_TASK_ID"', array="1-3"))
    tasks = await cloud.tasks(job)
    (service.account.share_root / job.workdir / f".qdeck/records/{job.tag}.2").unlink()
    service.account.requests.clear()
    records = await cloud.backend.read_records(list(tasks.values()))
    assert {name: parse_record(data).runs[-1].exit_code for name, data in records.items()} == {
        f"{job.id}/1": 1,
        f"{job.id}/3": 3,
    }
    assert len(service.account.requests) == 3


async def test_a_windows_task_has_batchs_own_figures_for_a_record(cloud, service):
    service.add_pool("windows", windows=True)
    task = (await cloud.tasks(await cloud.reaches(await cloud.submit("exit", "3", queue="windows"))))["main"]
    (run,) = parse_record((await cloud.backend.read_records([task]))[task.id]).runs
    assert (run.exit_code, run.ended_at) == (3, int(task.ended_at))


async def test_logs_are_read_by_ranges_and_outlive_their_node_and_job(cloud, service):
    job = await cloud.submit("sh", "-c", r"printf '01234\377789'; echo oops >&2", hold=True)
    with pytest.raises(Refused, match="has not started"):
        await cloud.log(job)
    await cloud.backend.release([job])
    job = await cloud.reaches(job)
    location = await cloud.backend.locate_log(job, "stdout")
    for _ in ("from the node", "from the share"):
        assert await cloud.backend.read_log(location, 4, 3) == LogChunk(b"4\xff7", 4, 9)
        assert await cloud.backend.read_log(location, -2, 100) == LogChunk(b"89", 7, 9)
        assert await cloud.backend.read_log(location, 9, 100) == LogChunk(b"", 9, 9)
        await cloud.operate("resize", "work", nodes=0)
        await cloud.settled("work")
    service.account.jobs.clear()
    assert await cloud.log(job._replace(tasks={"succeeded": 1}), "stderr") == "oops\n"


async def test_without_a_share_a_job_runs_in_its_tasks_folder(cloud, service):
    service.add_pool("bare", share=False)
    assert (await cloud.run("pwd", queue="bare")).endswith("/job-1/main/wd\n")


async def test_a_plain_script_file_runs_but_another_schedulers_is_refused(cloud):
    (cloud.origin / "a.sh").write_bytes(b"#!/bin/sh\r\necho plain\r\n")
    (cloud.origin / "b.sh").write_text("#!/bin/sh\n#SBATCH -n 4\n")
    assert await cloud.run(native="a.sh") == "plain\n"
    with pytest.raises(UsageError, match="#SBATCH"):
        await cloud.plan(native="b.sh")


@pytest.mark.parametrize("whole", [True, False])
async def test_a_killed_job_first_copies_its_results_back(cloud, service, whole):
    job = await cloud.sh("echo half >partial; echo ready; exec sleep 600", scratch={"copy_out": ["partial"]})
    await cloud.printed(job, "ready")
    running = (await cloud.backend.look([job]))[0 if whole else 1]
    assert await cloud.backend.kill([running]) == {}
    assert (await cloud.reaches(job)).signal == 15
    assert (service.account.share_root / job.workdir / "partial").read_text() == "half\n"


async def test_a_job_stopped_at_its_limit_resumes_from_its_checkpoint(cloud):
    script = "if [ -e state ]; then cat state; else echo saved >state; exec sleep 600; fi"
    keys = {"time": "30s", "scratch": {"checkpoint": ["state"]}}
    first = await cloud.reaches(await cloud.sh(script, **keys))
    assert first.cause == "time-limit"
    assert await cloud.run("sh", "-c", script, **keys | {"time": "1h"}, workdir=first.workdir) == "saved\n"
