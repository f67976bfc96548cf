"""Jobs that their own files start and end, and the scheduler's last word. The files and the sh are real."""

import asyncio
import os
import time
from contextlib import suppress

import psutil
import pytest

from qdeck_backends.jobscript import file_watch
from qdeck_backends.jobscript.record_files import read_record_files
from qdeck_backends.jobscript.record_signs import record_or_log, signs_in_record
from qdeck_daemon.alerts import job_events
from qdeck_daemon.polling import doubts, watcher
from qdeck_daemon.polling.follower import Follower
from qdeck_store.db import watching
from qdeck_store.errors import NoAccounting
from qdeck_store.records import Job
from qdeck_store.states import Cause, State
from tests.daemon.scripted import ScriptedBackend
from tests.daemon.test_job_records import until


class TracedBackend(ScriptedBackend):
    def trace_of(self, job, *, has_record):
        return record_or_log(job, has_record=has_record)

    def signs_in(self, data, jobs):
        return signs_in_record(data, jobs)

    async def read_records(self, jobs):
        return await read_record_files(self.transport, jobs)


@pytest.fixture
def backend_class(monkeypatch):
    for name in ("_QUICKEST", "_QUICKEST_FOR_LOGS", "_SLOWEST", "_SLOWEST_WHILE_WATCHED", "_LONGEST_PAUSE"):
        monkeypatch.setattr(watcher, name, 0.02)
    monkeypatch.setattr(watcher, "_OVERDUE", 600)
    monkeypatch.setattr(doubts, "_PAUSES", (600,))
    monkeypatch.setattr(job_events, "QUIET", 0)
    # Here a tag says what kind of submit made the job.
    submits = lambda _, tags: {tag: watching.Submit(True, has_retries="retried" in tag) for tag in tags}  # noqa: E731
    monkeypatch.setattr(watching, "submits", submits)
    return TracedBackend


class Jobs:
    def __init__(self, rig, folder):
        self.rig, self.folder = rig, folder
        (folder / ".qdeck/records").mkdir(parents=True)

    async def queue(self, job_id="7", state=State.PENDING, **facts):
        now = int(time.time())
        usual = {"tag": f"t{job_id}", "workdir": str(self.folder), "submitted_at": now - 60}
        usual |= {"started_at": now - 30, "hosts": "n1"} if state is State.RUNNING else {}
        self.rig.scheduler.put(Job(job_id, state, **usual | facts))
        await self.rig.poll()
        await self.looked()

    def change(self, job_id="7", **facts):
        self.rig.scheduler.put(self.rig.scheduler.queue[job_id]._replace(**facts))

    async def note(self, *lines, job_id="7"):
        job = self.rig.job(job_id)
        name = job.tag + (f".{job.task_id}" if job.task_id else "")
        with (self.folder / ".qdeck/records" / name).open("a") as file:
            file.write("".join(f"{line}\n" for line in lines).replace("NOW", str(int(time.time()))))
        await self.looked()

    async def end(self, code=0, job_id="7"):
        await self.note("start NOW", f"exit {code}", f"final {job_id}", "end NOW", job_id=job_id)

    async def looked(self):
        """Until every file has had a look that began after now."""
        own, now = self.rig.worker.watcher, self.rig.worker.link.clock.now()
        self.rig.worker.link.notify("jobs")
        await asyncio.sleep(0.01)
        await until(
            lambda: (
                not own._store_changed.is_set() and all((each.looked_at or 0) > now for each in own._watched.values())
            )
        )

    def history(self, job_id="7"):
        query = "SELECT new_state FROM state_changes WHERE job_uid = ? ORDER BY rowid"
        return [state for (state,) in self.rig.reader.db.execute(query, (self.rig.job(job_id).uid,))]


@pytest.fixture
def jobs(rig, tmp_path):
    return Jobs(rig, tmp_path / "a 'job' $(x) *\\ é")


def shells():
    found = []
    for child in psutil.process_iter():
        with suppress(psutil.Error):
            if "end_all" in " ".join(child.cmdline()) and child.environ().get("WATCHED_BY") == str(os.getpid()):
                found.append(child)
    return found


async def test_a_job_starts_and_ends_with_no_question_and_the_poll_adds_its_usage(rig, jobs):
    await jobs.queue()
    calls = rig.scheduler.calls.copy()
    await jobs.note("start NOW")
    assert rig.job("7").state is State.RUNNING
    await jobs.note("exit 3", "final 7", "end NOW")
    assert (rig.job("7").state, rig.job("7").exit_code, rig.job("7").cause) == (State.FAILED, 3, Cause.EXIT_CODE)
    assert rig.scheduler.calls == calls
    rig.scheduler.finish("7", State.FAILED, exit_code=3, other_exit_code=131, cpu_time=5, cause=Cause.OUT_OF_MEMORY)
    await rig.poll()
    job = rig.job("7")
    assert (job.cpu_time, job.cause, job.other_exit_code) == (5, Cause.OUT_OF_MEMORY, None)
    assert not watching.is_unconfirmed(job)
    assert jobs.history() == ["pending", "running", "failed"]


async def test_listings_that_are_behind_flip_nothing(rig, jobs):
    await jobs.queue()
    rig.scheduler.gates["list"] = gate = asyncio.Event()
    jobs.change(reason="Resources")
    poll = asyncio.create_task(rig.poll())
    await rig.scheduler.asked("list", rig.scheduler.calls["list"] + 1)
    await jobs.end()
    gate.set()
    await poll
    for state in (State.RUNNING, State.FINISHING):
        jobs.change(state=state, started_at=int(time.time()) - 1, hosts="n1")
        await rig.poll()
    del rig.scheduler.queue["7"]
    await rig.poll()
    assert jobs.history() == ["pending", "succeeded"]
    assert rig.job("7").hosts == "n1" and watching.is_unconfirmed(rig.job("7"))


@pytest.mark.parametrize("is_task", [False, True])
async def test_the_scheduler_wins_also_after_a_restart_of_the_daemon(rig, jobs, is_task):
    job_id, place = ("7_1", {"parent_id": "7", "task_id": "1"}) if is_task else ("7", {})
    await jobs.queue(job_id, State.RUNNING, **place)
    await jobs.end(job_id=job_id)
    assert rig.job("7").state is State.SUCCEEDED
    rig.scheduler.finish(job_id, State.FAILED, cause=Cause.NODE_FAILURE)
    await rig.restart()
    assert (rig.job("7").state, rig.job("7").cause) == (State.FAILED, Cause.NODE_FAILURE)
    assert watching.unconfirmed_in(rig.reader, rig.job("7")) == []


async def test_a_job_that_goes_on_running_or_is_requeued_is_not_ended_again_by_the_same_record(rig, jobs, pass_time):
    for job_id in "78":
        await jobs.queue(job_id, State.RUNNING)
        await jobs.end(job_id=job_id)
    jobs.change("8", state=State.PENDING, restarts=1, started_at=None)
    await rig.poll()
    pass_time(200)
    await rig.poll()
    await jobs.looked()
    await rig.restart()
    await jobs.looked()
    assert jobs.history("7") == ["running", "succeeded", "running"]
    assert jobs.history("8") == ["running", "succeeded", "pending"]
    assert rig.job("8").exit_code is None and len(rig.job("8").earlier_runs) == 1


@pytest.mark.parametrize(
    ("ending", "facts"),
    [
        (["exit 0"], {}),
        (["signal 15"], {}),
        (["exit 0", "final 6"], {}),
        (["exit 137", "final 7"], {}),
        (["exit 124", "final 7"], {}),
        (["exit 1", "final 7"], {"tag": "retried"}),
        (["exit 1", "final 7"], {"nodes": 2}),
        (["exit 0", "final 7"], {"time_limit": 30}),
    ],
)
async def test_an_end_that_is_in_doubt_is_finishing_until_the_scheduler_says(rig, jobs, ending, facts):
    await jobs.queue(state=State.RUNNING, **facts)
    await jobs.note("start NOW", *ending, "end NOW")
    await rig.poll()
    assert jobs.history() == ["running", "finishing"]
    assert list(rig.worker.watcher._doubts._doubts) == [rig.job("7").uid]
    rig.scheduler.finish("7", State.FAILED, cause=Cause.TIME_LIMIT)
    await rig.poll()
    assert jobs.history() == ["running", "finishing", "failed"]


async def test_a_later_run_has_the_scheduler_asked_but_only_so_often(rig, jobs, monkeypatch):
    monkeypatch.setattr(doubts, "_PAUSES", (0.01,))
    await jobs.queue(restarts=1)
    for _ in range(doubts._MOST_LOOKS + 2):
        await jobs.end()
        await until(lambda: rig.worker.watcher._doubts._task.done())
    assert jobs.history() == ["pending"]
    assert rig.scheduler.calls["look"] == doubts._MOST_LOOKS


@pytest.mark.parametrize("is_seen_first", [True, False])
async def test_without_accounting_the_record_stands(rig, jobs, is_seen_first):
    await jobs.queue(state=State.RUNNING)
    if not is_seen_first:
        await rig.stop()
        (jobs.folder / ".qdeck/records/t7").write_text("start 10\nexit 0\nfinal 7\nend 20\n")
    else:
        await jobs.end()
    rig.scheduler.faults["outcomes"] = NoAccounting("There is none.")
    del rig.scheduler.queue["7"]
    await (rig.poll() if is_seen_first else rig.start())
    assert (rig.job("7").state, rig.job("7").exit_code) == (State.SUCCEEDED, 0)
    assert "ended" not in jobs.history() and not watching.is_unconfirmed(rig.job("7"))


async def test_only_a_new_log_with_the_jobs_id_in_its_name_is_a_start(rig, jobs):
    logs = {"7": jobs.folder / "slurm-7.out", "8": jobs.folder / "out.log", "9": jobs.folder / "slurm-9.out"}
    logs["9"].touch()
    for job_id, log in logs.items():
        await jobs.queue(job_id, tag=None, stdout=str(log))
    for log in logs.values():
        log.write_text("x")
    await jobs.looked()
    assert [rig.job(job_id).state for job_id in logs] == [State.RUNNING, State.PENDING, State.PENDING]
    jobs.change(state=State.RUNNING, started_at=int(time.time()) - 4, hosts="n1")
    await rig.poll()
    assert jobs.history() == ["pending", "running"] and rig.job("7").earlier_runs is None


async def test_an_array_of_many_tasks_is_watched_in_turns(rig, jobs, monkeypatch):
    monkeypatch.setattr(watcher, "_FILES_IN_A_TURN", 3)
    for task in range(11):
        await jobs.queue(f"7_{task}", State.RUNNING, parent_id="7", task_id=str(task), tag="t")
    for task in range(11):
        assert rig.job("7").state is State.RUNNING
        await jobs.end(job_id=f"7_{task}")
    assert rig.job("7").tasks == {"succeeded": 11}
    assert len(watching.unconfirmed_in(rig.reader, rig.job("7"))) == 11


async def test_the_follower_looks_only_at_jobs_whose_end_no_file_will_show(rig, jobs):
    await jobs.queue("7")
    await jobs.queue("8", tag=None, stdout=str(jobs.folder / "8.out"))
    for job_id, looks in (("7", 0), ("8", 1)):
        follower = Follower(rig.worker.link)
        follower._ages = {rig.job(job_id).uid: 0}
        await follower._look()
        assert rig.scheduler.calls["look"] == looks


async def test_a_watch_that_is_killed_or_out_of_time_is_replaced_and_none_stays(rig, jobs, monkeypatch):
    monkeypatch.setenv("WATCHED_BY", str(os.getpid()))
    await rig.restart()
    await jobs.queue()
    first = shells()
    monkeypatch.setattr(file_watch, "LIFETIME", 1)
    os.killpg(next(shell for shell in first if shell.parent() not in first).ppid(), 9)
    await until(lambda: set(shells()) - set(first))
    second = shells()
    monkeypatch.setattr(file_watch, "LIFETIME", 900)
    await until(lambda: set(shells()).isdisjoint([*first, *second]))
    await jobs.end()
    assert rig.job("7").state is State.SUCCEEDED
    await until(lambda: not shells())


async def test_a_hung_look_delays_no_poll_starts_no_other_and_ends_with_the_daemon(rig, jobs, monkeypatch, tmp_path):
    (tmp_path / "wc").write_text(f"#!/bin/sh\necho $$ >>{tmp_path}/hung\nexec sleep 600\n")
    (tmp_path / "wc").chmod(0o755)
    monkeypatch.setenv("WATCHED_BY", str(os.getpid()))
    await rig.restart(f'[clusters.hpc]\nscheduler = "slurm"\npoll = "1h"\nsetup = "PATH={tmp_path}:$PATH"\n')
    await jobs.queue()
    (jobs.folder / ".qdeck/records/t7").touch()
    await until(lambda: (tmp_path / "hung").exists() and (tmp_path / "hung").read_text())
    jobs.change(state=State.RUNNING)
    assert await rig.poll() is None and rig.job("7").state is State.RUNNING
    (hung,) = map(psutil.Process, map(int, (tmp_path / "hung").read_text().split()))
    rig.scheduler.queue.clear()
    await rig.restart()
    await until(lambda: not shells() and (not hung.is_running() or hung.status() == psutil.STATUS_ZOMBIE))
