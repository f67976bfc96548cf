"""The detail pane's answers, alerts, and the log viewer."""

import threading
import time

from qdeck_daemon.rpc.messages import (
    Explain,
    MeasureUsage,
    ReadLog,
    ReadRecords,
)
from qdeck_store.answers import Explanation, LogChunk, Usage
from qdeck_store.errors import NotConnected
from qdeck_store.records import JobRecord
from qdeck_store.runs import Interruption, Run
from qdeck_store.text.units import GIB
from qdeck_tui.dashboard.home import Home
from qdeck_tui.dashboard.jobs import insights
from qdeck_tui.dashboard.keys import bindings_of
from qdeck_tui.dashboard.logs import buffer
from qdeck_tui.dashboard.logs.buffer import LogBuffer
from qdeck_tui.dashboard.table.widget import Table
from qdeck_tui.dashboard.views.jobs import JobsView
from qdeck_tui.dashboard.views.registry import TABS


async def test_running_down_the_table_asks_only_about_where_the_cursor_rests(site, dashboard, monkeypatch):
    uids = [site.job(number, "pending") for number in range(60)]
    monkeypatch.setattr(insights, "REST", 3600)
    site.client.answers[Explain] = Explanation("No node has 9 GPUs.", ("[raw]",), impossible=True)
    async with dashboard(size=(200, 50)) as user:
        user.press(*"j" * 50)
        await user.sees("51/60")
        monkeypatch.setattr(insights, "REST", 0)
        user.press("j")
        await user.sees("It can never start", "No node has 9 GPUs.", "[raw]")
        monkeypatch.setattr(insights, "REST", 3600)
        user.press("j")
        await user.sees_no("It can never start")
        user.press("k")
        await user.sees("It can never start")
        assert site.client.asked(Explain) == [Explain(uids[8])]


async def test_the_pane_asks_only_once_the_daemon_is_there(site, dashboard):
    site.job(1, "pending")
    site.job(2, "pending")
    async with dashboard() as user:
        user.home._linked("It is starting.")
        await user.sees("It is starting.")
        site.client.answers[Explain] = NotConnected("The daemon is not running.")
        user.press("j")
        await user.until(lambda: user.selected.id == "1")
        await user.pilot.pause(4 * insights.REST)
        site.client.answers[Explain] = Explanation("Its turn has not come.")
        user.home._linked(None)
        await user.sees("Its turn has not come.")


async def test_a_failure_shows_its_cause_its_last_words_and_a_better_size(site, dashboard):
    uid = site.job(1, "failed", cause="time-limit", time_limit=600, started_at=1, ended_at=601, slots=2, memory=GIB)
    site.client.logs[uid, "stderr"] = b"10%\r90%\n\x1b[31mCANCELLED\x1b[0m\n"
    site.client.answers[MeasureUsage] = Usage(600, GIB // 2)
    async with dashboard(size=(200, 50)) as user:
        await user.sees("Reached its time limit of 10m.", "│ 90%", "│ CANCELLED", "50% of 2 slots", "ask for time 20m")


async def test_a_running_job_warns_near_its_limits(site, dashboard):
    site.job(1, started_at=time.time() - 3400, time_limit=3600, memory=GIB)
    site.client.answers[MeasureUsage] = Usage(None, GIB - 1000)
    async with dashboard() as user:
        await user.sees("Near its time limit", "Near its memory limit")


async def test_a_success_with_warnings_does_not_look_clean(site, dashboard):
    site.job(1, "succeeded", record=JobRecord((Run(resumed_from="ckpt/3"),), ("[red]Nothing matched.",)))
    async with dashboard(size=(200, 50)) as user:
        await user.sees("! succeeded", "1 warning", "! [red]Nothing matched.", "from ckpt/3")


async def test_a_running_job_s_record_is_asked_for_and_a_failure_to_read_it_is_shown(site, dashboard):
    uid = site.job(1, tag="t", workdir="/w", started_at=1)
    site.client.answers[ReadRecords] = {uid: "Gone."}
    async with dashboard(size=(200, 50)) as user:
        await user.sees("Its own record can't be read", "Gone.")


async def test_old_alerts_are_counted_and_new_ones_pop_up(site, dashboard):
    def alert(summary):
        site.insert("alerts", at=time.time(), event="failed", summary=summary, refs="[]", cluster="hpc")
        site.notify("alerts")

    alert("From before.")
    async with dashboard() as user:
        await user.sees("1 alert")
        alert("[red]Just now.")
        await user.sees("[red]Just now.", "2 alerts")
        assert "From before." not in user.text
        user.press("!")
        await user.sees("From before.")
        user.press("escape")
        await user.is_home()
        await user.sees_no("2 alerts")


async def test_the_smallest_screen_shows_usage_and_every_tab_beside_alerts(site, dashboard):
    site.job(1, started_at=time.time() - 100, time_limit=3600, slots=2, memory=GIB, queue="main", user="me", hosts="n1")
    site.client.answers[MeasureUsage] = Usage(100, GIB // 2)
    async with dashboard(size=(80, 24)) as user:
        await user.sees("of 2 slots", "50% of 1G", "d shows more")
        for number in range(12):
            site.insert(
                "alerts", at=time.time(), event="failed", summary=f"Bad news {number}.", refs="[]", cluster="hpc"
            )
        site.notify("alerts")
        await user.sees("Bad news 11.", "12 alerts", "6 Limits", "50% of 1G")
        await user.until(lambda: user.app.screen.query("Toast").last().region.bottom <= user.home.view.pane.region.y)


async def test_the_help_has_every_key_in_full(site, dashboard):
    async with dashboard(size=(200, 50)) as user:
        user.press("?")
        named = [each for owner in (JobsView, Home, Table) for each in bindings_of(owner) if each.id not in TABS]
        await user.sees("1 to 6", *(each.tooltip for each in named))


async def test_the_viewer_follows_and_keeps_only_colours(site, dashboard):
    uid = site.job(1)
    site.client.logs = {
        (uid, "stdout"): b"\x1b[31mred\x1b[0m [b]\x1b[2J\x1b]52;c;eA==\x07\n1%\r2%",
        (uid, "stderr"): b"oh",
    }
    async with dashboard() as user:
        user.press("l")
        await user.sees("red [b] ", "2%", "following")
        assert "1%" not in user.text
        assert user.app.screen.query_one("LogLines").render_line(0)._segments[0].style.color.number == 1
        site.client.logs[uid, "stdout"] += b"\r100%\ndone\n"
        await user.sees("100%", "done")
        assert "2%" not in user.text
        user.press("e")
        await user.sees("stderr", "oh")


async def test_a_large_log_is_read_by_ranges_and_searched(site, dashboard):
    uid = site.job(1, "failed", cpu_time=1)
    site.client.logs[uid, "stdout"] = b"".join(b"line %d of it\n" % number for number in range(400_000))
    async with dashboard() as user:
        user.press("l")
        await user.sees("line 399999 ")
        assert sum(each.length for each in site.client.asked(ReadLog) if each.stream == "stdout") == buffer.CHUNK
        user.press("/", *"line 1234", "enter")
        await user.sees("line 123499 ")
        user.press("g")
        await user.sees("line 0 ")
        user.press("n")
        await user.sees("line 1234 ")
        user.press("N")
        await user.sees("no match above")
        user.press("G")
        await user.sees("line 399999 ")
        user.press("pageup")
        await user.sees("line 399940 ")


async def test_a_search_that_is_typed_before_the_log_has_come_starts_from_its_end(site, dashboard):
    site.client.logs[site.job(1), "stdout"] = b"the needle\n" + b"hay\n" * 100
    read, may_follow = site.client.answers[ReadLog], threading.Event()

    def hold_the_first_read(request, caller):
        if request.offset == -buffer.CHUNK:
            may_follow.wait()
        elif request.offset >= 0:
            may_follow.set()
        return read(request, caller)

    site.client.answers[ReadLog] = hold_the_first_read
    async with dashboard() as user:
        user.press("l", "/", *"needle", "enter")
        await user.sees("the needle")


async def test_an_arrays_log_is_that_of_a_failed_task(site, dashboard):
    uid = site.array(7, ["succeeded", "failed", "running"])
    site.client.logs = {(uid + number, "stdout"): b"from task %d" % number for number in (1, 2, 3)}
    async with dashboard() as user:
        user.press("l")
        await user.sees("from task 2")
        user.press("]")
        await user.sees("hpc:7_3", "from task 3")


def buffer_of(log):
    async def read(offset, length):
        start = max(0, len(log) + offset) if offset < 0 else offset
        return LogChunk(bytes(log[start : start + length]), start, len(log))

    return LogBuffer(read)


async def test_paging_through_a_log_takes_bounded_memory_and_a_rewritten_log_is_noticed():
    log = bytearray(b"".join(b"%099d\n" % number for number in range(30_000)))
    stretch = buffer_of(log)
    await stretch.load(-1)
    while not stretch.at_start:
        await stretch.earlier()
        assert sum(map(len, stretch.lines)) <= buffer.MOST
        assert int(stretch.lines[0]) * 100 == stretch.offsets[0]
    while await stretch.later():
        assert sum(map(len, stretch.lines)) <= buffer.MOST
    assert int(stretch.lines[-1]) == 29_999
    log[:] = b"again\n"
    await stretch.later()
    assert stretch.lines == [b"again"]


async def test_a_job_that_was_preempted_shows_its_runs_and_the_highest_peak(site, dashboard):
    first = Run(100, 700, interruption=Interruption.PREEMPTED, peak_memory=GIB // 2)
    light = {"started_at": 800, "ended_at": 900, "cpu_time": 1, "peak_memory": GIB // 64, "memory": GIB}
    site.job(1, "succeeded", earlier_runs=(first,), **light)
    async with dashboard(size=(200, 50)) as user:
        await user.sees("2; it was preempted once", "preempted, ran for 10m", "512M at the peak, 50% of 1G")
