"""Arrays whose waiting tasks share a row."""

import asyncio
import random
import shutil
import time
from collections import Counter

import pytest

from qdeck_daemon.actions import control
from qdeck_daemon.alerts import job_events
from qdeck_store import ranges
from qdeck_store.actions import ACTIONS
from qdeck_store.bad_records import as_recorded, as_unread_tasks, unreadable
from qdeck_store.db.job_filters import matching
from qdeck_store.db.manifests import find_old_job
from qdeck_store.db.ranges import as_one
from qdeck_store.db.writing import jobs
from qdeck_store.errors import Refused
from qdeck_store.jobfile.task_ranges import parse_runs, tidied
from qdeck_store.ranges import IdSet
from qdeck_store.records import Job
from qdeck_store.states import State
from tests.daemon.scripted import ScriptedBackend
from tests.daemon.test_alerts import alerts_after_a_poll
from tests.store.test_salvage import overwrite, query, root_of, salvaged

PENDING, RUNNING, HELD = State.PENDING, State.RUNNING, State.HELD


class RangeBackend(ScriptedBackend):
    """Like Slurm, it answers for any tasks of a range, and forgets those that are cancelled while they wait."""

    def _matching(self, jobs, among):
        return list(IdSet(job.id for job in jobs).within(among.values()))

    async def kill(self, jobs):
        self._take(jobs)
        return {}

    async def hold(self, jobs):
        self.scheduler.put(*(job._replace(state=HELD) for job in self._take(jobs)))
        return {}

    def _take(self, jobs):
        taken = self._matching(jobs, self.scheduler.queue)
        left = IdSet(job.id for job in taken).outside(self.scheduler.queue.values())
        self.scheduler.queue = {job.id: job for job in left}
        return taken


@pytest.fixture
def backend_class(monkeypatch):
    monkeypatch.setattr(ranges, "MOST_LISTED_SINGLY", 1)
    return RangeBackend


def tasks(text, state, **facts):
    model = Job("", state, "big", parent_id="7", **{"submitted_at": 1000, **facts})
    return [model._replace(**row._asdict()) for row in ranges.task_rows("7_", tidied(parse_runs(text)))]


async def listed(rig, *groups):
    rig.scheduler.queue.clear()
    rig.scheduler.put(*(job for group in groups for job in group))
    assert await rig.poll() is None


def rows(rig):
    return [(task.id, task.state) for task in rig.reader.tasks(rig.job("7").uid)]


async def act(rig, verb, job, filters=()):
    return (await control.act(rig.worker, ACTIONS[verb], [job], lambda _: None, filters))[job.uid]


async def test_millions_of_waiting_tasks_are_one_row_which_those_that_start_leave(rig):
    await listed(rig, tasks("1-4000000", PENDING, slots=2, stdout=f"out.{ranges.place_for_number()}"))
    assert (rig.job("7").state, rig.job("7").tasks) == (PENDING, {"pending": 4_000_000})
    uid = rig.job("7_[1-4000000]").uid
    await listed(rig, tasks("1", RUNNING), tasks("2-4000000", PENDING, reason="JobArrayTaskLimit"))
    assert rows(rig) == [("7_1", RUNNING), ("7_[2-4000000]", PENDING)]
    assert (rig.job("7_1").stdout, rig.job("7_[2-4000000]").uid) == ("out.1", uid)
    assert rig.job("7").tasks == {"running": 1, "pending": 3_999_999}
    async with rig.writer.transaction() as db:
        assert await jobs.waiting_demand(db, "hpc") == [(None, 3_999_999, 7_999_998)]


async def test_tasks_that_left_a_range_unseen_decide_the_outcome(rig, pass_time):
    await listed(rig, tasks("1-9000", PENDING))
    for task in (*tasks("1", State.SUCCEEDED), *tasks("2", State.FAILED)):
        rig.scheduler.accounting[task.id] = task
    await listed(rig, tasks("6-9000", PENDING))
    assert rig.job("7").tasks == {"pending": 8995, "finishing": 3, "failed": 1, "succeeded": 1}
    rig.scheduler.accounting["rest"] = tasks("6-9000", State.CANCELLED)[0]
    pass_time(600)
    await listed(rig)
    assert rig.job("7").state is State.FAILED
    assert rig.job("7").tasks == {"failed": 1, "cancelled": 8995, "ended": 3, "succeeded": 1}


async def test_a_range_that_vanishes_without_a_record_is_no_success(rig, pass_time):
    await listed(rig, tasks("1", State.SUCCEEDED), tasks("2-9000", PENDING))
    await listed(rig)
    pass_time(600)
    await listed(rig)
    assert (rig.job("7").state, rig.job("7").tasks) == (State.ENDED, {"ended": 8999, "succeeded": 1})


async def test_an_action_on_a_range_reaches_the_tasks_that_have_started_since_it_was_chosen(rig):
    await listed(rig, tasks("1-9000", PENDING))
    chosen = rig.job("7_[1-9000]")
    await listed(rig, tasks("1", RUNNING), tasks("2-9000", PENDING))
    result = await act(rig, "kill", chosen)
    assert (result.ref, result.status, rig.scheduler.queue) == ("hpc:7_[1-9000]", 0, {})
    assert as_one(rig.reader, chosen).tasks == {"cancelled": 9000}


async def test_a_filter_spares_the_tasks_of_a_range_that_have_started_and_says_so(rig):
    await listed(rig, tasks("1-9000", PENDING))
    chosen = rig.job("7_[1-9000]")
    rig.scheduler.queue.clear()
    rig.scheduler.put(*tasks("1", RUNNING), *tasks("2-9000", PENDING))
    result = await act(rig, "kill", chosen, ["state:pending"])
    assert result.message.startswith("Killed. That leaves out 1 task. hpc:7_1: It is running")
    assert rows(rig) == [("7_1", RUNNING), ("7_[2-9000]", State.CANCELLED)]


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        *[(text, True) for text in ("id:7", "id:7_*", "7", "big", "-id:7_4", "-id:8_5", "-id:7_9001", "-8_5")],
        *[(text, False) for text in ("-id:7_5", "id:7_5", "id:7_*9*", "899", "-899", "-7_5", "-hpc:7_5", "1-89")],
    ],
)
async def test_a_range_matches_a_filter_only_if_all_its_tasks_do(rig, text, matches):
    await listed(rig, tasks("1-8999:2", PENDING))
    assert bool(matching(rig.reader, [rig.job("7").uid], [text])) is matches


async def test_a_slow_listing_does_not_undo_what_a_later_look_found_in_a_range(rig):
    await listed(rig, tasks("1-9000", PENDING))
    rig.scheduler.put(*tasks("1-9000", PENDING, reason="Priority"))
    gate = rig.scheduler.gates["list"] = asyncio.Event()
    asked = rig.scheduler.calls["list"]
    poll = asyncio.create_task(rig.poll())
    await rig.scheduler.asked("list", asked + 1)
    await rig.worker.link.tracker.divide([rig.job("7_[1-9000]").uid], IdSet(["7_[5-8]"]), singly=False)
    assert (await act(rig, "hold", rig.job("7_[5-8]"))).status == 0
    gate.set()
    await poll
    assert rows(rig) == [("7_[1-4]", PENDING), ("7_[5-8]", HELD), ("7_[9-9000]", PENDING)]
    assert rig.job("7_[9-9000]").reason == "Priority"


async def test_too_many_tasks_are_not_given_a_row_each(rig):
    await listed(rig, tasks("1-4000000", PENDING))
    with pytest.raises(Refused, match="900,000 tasks"):
        await rig.worker.link.tracker.divide([rig.job("7_[1-4000000]").uid], IdSet(["7_[1-900000]"]), singly=True)
    assert rows(rig) == [("7_[1-4000000]", PENDING)]


async def test_a_new_array_under_the_same_id_is_another_job(rig, pass_time):
    await listed(rig, tasks("1-9000", PENDING))
    old = rig.job("7")
    await listed(rig, tasks("1-5000", PENDING, submitted_at=5000, restarts=0))
    pass_time(600)
    await rig.poll()
    assert (rig.reader.job(old.uid).tasks, rig.job("7").tasks) == ({"ended": 9000}, {"pending": 5000})


@pytest.mark.parametrize("seed", [1, 2])
async def test_the_store_follows_every_task_however_the_scheduler_groups_them(rig, seed):
    chance = random.Random(seed)
    truth = dict.fromkeys(range(1, 121), PENDING)
    for turn in range(25):
        queued = {number: state for number, state in truth.items() if not state.is_final}
        lists = {state: ",".join(str(n) for n in queued if queued[n] is state) for state in set(queued.values())}
        groups = [tasks(text, state, reason=chance.choice(["a", "a", "b"])) for state, text in lists.items()]
        if chance.random() < 0.3 and turn:
            rig.scheduler.queue.clear()
            rig.scheduler.put(*(job for group in groups for job in group))
            await rig.worker.link.tracker.look([chance.choice(rig.reader.tasks(rig.job("7").uid))])
        await listed(rig, *groups)
        stored = list(ranges.each_task(rig.reader.tasks(rig.job("7").uid)))
        assert sorted((int(task.task_id), task.state) for task in stored) == sorted(truth.items())
        assert rig.job("7").tasks == Counter(truth.values())
        first, state = chance.randint(1, 120), chance.choice([PENDING, HELD, RUNNING, State.CANCELLED, State.FAILED])
        for number in queued.keys() & range(first, first + chance.randint(1, 40), chance.choice([1, 1, 2, 3])):
            truth[number] = state
            if state.is_final:
                rig.scheduler.accounting[number] = tasks(str(number), state)[0]
        if chance.random() < 0.15:
            await rig.restart()


async def test_a_list_of_tasks_that_cannot_be_read_shows_on_a_row_of_its_own_until_it_can(rig, pass_time):
    await listed(rig, tasks("1", RUNNING), tasks("2-9000", PENDING))
    rig.scheduler.accounting["7_1"] = tasks("1", State.SUCCEEDED)[0]
    for _ in range(2):
        await listed(rig, [as_unread_tasks(unreadable("7", "9-2 counts downwards."), "_")])
        pass_time(600)
    await rig.worker.link.tracker.look([rig.job("7_[2-9000]"), rig.job("7_?")])
    assert rows(rig) == [("7_?", State.UNKNOWN), ("7_1", State.SUCCEEDED), ("7_[2-9000]", PENDING)]
    assert "9-2 counts downwards" in rig.job("7_?").reason
    assert "act on all of hpc:7" in (await act(rig, "kill", rig.job("7_?"))).message
    await listed(rig, tasks("2-9000", PENDING))
    assert rig.job("7").tasks == {"pending": 8999, "succeeded": 1}


async def test_an_arrays_own_record_that_cannot_be_read_ends_none_of_its_tasks(rig, pass_time):
    await listed(rig, tasks("1", RUNNING))
    for _ in range(2):
        await listed(rig, [unreadable("7", "It has no state.")])
        pass_time(600)
    assert rows(rig) == [("7.?", State.UNKNOWN), ("7_1", RUNNING)]
    await listed(rig, tasks("1", RUNNING))
    assert rows(rig) == [("7_1", RUNNING)]


async def test_a_job_whose_record_cannot_be_read_keeps_its_row_and_its_facts(rig, pass_time):
    job = Job("1", RUNNING, "mine", submitted_at=1000, started_at=1001)
    await listed(rig, [job])
    uid = rig.job("1").uid
    await listed(rig, [unreadable("1", "It has no state."), Job("2", PENDING)])
    assert rig.states() == [("1", State.UNKNOWN), ("2", PENDING)]
    assert (rig.job("1").name, rig.job("1").reason.endswith("It has no state.")) == ("mine", True)
    await listed(rig, [job])
    assert (rig.job("1").uid, rig.job("1").state, rig.job("1").reason) == (uid, RUNNING, None)
    rig.scheduler.accounting["1"] = as_recorded(unreadable("1", "It has no outcome."))
    await listed(rig)
    assert rig.job("1").state is State.FINISHING
    pass_time(600)
    await listed(rig)
    assert (rig.job("1").state, rig.job("1").reason.endswith("It has no outcome.")) == (State.ENDED, True)


@pytest.mark.parametrize(
    "facts", [{"memory": 2**70}, {"slots": 2**62}, {"started_at": 1e18}, {"cpu_time": float("nan")}, {"priority": "x"}]
)
async def test_an_impossible_value_becomes_a_warning_on_its_own_row(rig, facts):
    (name,) = facts
    await listed(rig, [Job("1", RUNNING, **facts), Job("2", RUNNING, slots=4)])
    await rig.worker.link.tracker.look([rig.job("1")])
    assert (rig.job("1").state, getattr(rig.job("1"), name), len(rig.job("1").warnings)) == (RUNNING, None, 1)
    assert (rig.job("2").slots, rig.job("2").warnings) == (4, ())
    rig.scheduler.finish("1", State.FAILED)
    await rig.poll()
    assert (rig.job("1").state, rig.reader.cluster("hpc").error) == (State.FAILED, None)


async def test_an_array_with_ranges_gives_one_start_and_one_end_that_counts_every_task(rig, pass_time, monkeypatch):
    monkeypatch.setattr(job_events, "QUIET", 0)
    await listed(rig, tasks("1-9000", PENDING))
    await listed(rig, tasks("1", RUNNING), tasks("2-9000", PENDING))
    assert await alerts_after_a_poll(rig) == [("started", "hpc:7 (big) started.")]
    await act(rig, "kill", rig.job("7_[2-9000]"))
    assert await alerts_after_a_poll(rig) == []
    rig.scheduler.finish("7_1", State.FAILED, exit_code=1)
    pass_time(600)
    summary = "hpc:7 (big) failed: of 9,000 tasks, 1 failed, 8,999 cancelled."
    assert await alerts_after_a_poll(rig) == [("failed", summary)]


async def test_ranges_leave_the_history_with_their_array_and_no_sooner(rig, pass_time):
    async def prune():
        async with rig.writer.transaction() as db:
            await jobs.prune(db, time.time(), keep=86400)

    await listed(rig, tasks("1", RUNNING, workdir="/work"), tasks("2-9000", PENDING, workdir="/work"))
    await act(rig, "kill", rig.job("7_[2-9000]"))
    pass_time(2 * 86400)
    await prune()
    assert rows(rig) == [("7_1", RUNNING), ("7_[2-9000]", State.CANCELLED)]
    rig.scheduler.finish("7_1", State.SUCCEEDED)
    await rig.poll()
    pass_time(2 * 86400)
    await prune()
    assert query(rig.paths.store, "SELECT uid FROM jobs UNION ALL SELECT job_uid FROM state_changes") == []
    assert [find_old_job(rig.reader, ref).id for ref in ("hpc:7_5", "hpc:7_[2-9000]")] == ["7", "7"]


async def stop_with_one_file(rig):
    await rig.stop()
    query(rig.paths.store, "PRAGMA wal_checkpoint(TRUNCATE)")


@pytest.mark.parametrize(
    ("lost", "has_backup"), [(["jobs"], False), (["jobs"], True), (["jobs_by_id", "jobs_by_parent"], True)]
)
async def test_a_salvaged_range_has_each_of_its_tasks_once(rig, tmp_path, pass_time, lost, has_backup):
    await listed(rig, tasks("1-9000", PENDING))
    await stop_with_one_file(rig)
    backup = shutil.copy(rig.paths.store, tmp_path / "backup.db")
    await rig.start()
    await listed(rig, tasks("1,5", RUNNING), tasks("2-4,6-9000", PENDING))
    before = rows(rig)
    await stop_with_one_file(rig)
    query(rig.paths.store, "UPDATE jobs SET state = 'garbage' WHERE id = '7_[6-9000]' AND ?", "jobs" not in lost)
    for page in [root_of(rig.paths.store, name) for name in lost]:
        overwrite(rig.paths.store, page)
    await salvaged(rig.paths, lambda: backup if has_backup else None)
    sql = "SELECT id, task_count FROM jobs WHERE parent_uid ORDER BY id"
    assert query(rig.paths.store, sql) == [("7_1", None), ("7_5", None), ("7_[2-4]", 3), ("7_[6-9000]", 8995)]
    await rig.start()
    assert rows(rig) == before
    await listed(rig, tasks("1-9", State.SUCCEEDED), tasks("10-9000", State.CANCELLED))
    assert rig.job("7").tasks == {"cancelled": 8991, "succeeded": 9}
    assert [task.task_id for task in rig.reader.tasks(rig.job("7").uid)] == ["1", "2-4", "5", "6-9", "10-9000"]


@pytest.mark.parametrize("garbage", ["task_id = 'x'", "task_id = '2-90'", "task_count = 3", "task_count = NULL"])
async def test_a_salvaged_range_goes_by_its_id(rig, garbage):
    await listed(rig, tasks("1", RUNNING), tasks("2-9000", PENDING))
    before = rig.job("7_[2-9000]")
    await rig.stop()
    query(rig.paths.store, f"UPDATE jobs SET {garbage} WHERE task_count")
    await salvaged(rig.paths)
    assert query(rig.paths.store, "SELECT task_id, task_count FROM jobs WHERE task_count") == [("2-9000", 8999)]
    await rig.start()
    assert rig.job("7_[2-9000]") == before
