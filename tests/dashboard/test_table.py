"""Moving, sorting and filtering, and what the rows say."""

import threading
import time

import pytest

from qdeck_daemon.rpc.messages import (
    Refresh,
)
from qdeck_store.db.paging import Query
from qdeck_store.errors import UsageError
from qdeck_store.records import Node, Scratch
from qdeck_store.states import NodeState
from qdeck_store.text.units import GIB

HOSTILE = [
    "a|b",
    "two\nlines",
    "\x1b[31mred\x1b]0;title\x07",
    "café",
    "[bold]x[/]",
    "[@click=app.quit]y",
    "[/",
    "日本語" * 30,
]


def many(site, count):
    site.db.execute("BEGIN")
    uids = [site.job(number, "pending", slots=number % 7) for number in range(1, count + 1)]
    site.db.execute("COMMIT")
    return uids


async def test_only_a_window_is_loaded_and_keys_cross_its_edges(site, dashboard):
    many(site, 3000)
    async with dashboard() as user:
        height = user.home.view.viewport.height
        user.press(*["pagedown"] * 20, "j", "j", "k")
        await user.sees(f"{20 * height + 2:,}/3,000")
        assert user.selected.id == str(3000 - 20 * height - 1)
        assert len(user.home.view.viewport.page.entries) < 200
        user.press("G", "k")
        await user.sees("2,999/3,000")
        assert (user.selected.id, user.listed[-1]) == ("2", "1")
        user.press("g")
        await user.sees(" 1/3,000", "job-3000")


@pytest.fixture
def gate(monkeypatch):
    """While it is shut, the store gives no rows around the cursor, as if there were very many to sort."""
    gate, around = threading.Event(), Query.around
    monkeypatch.setattr(Query, "around", lambda *arguments: gate.wait() and around(*arguments))
    yield gate
    gate.set()


async def test_down_goes_on_through_the_loaded_rows_while_more_are_read(site, dashboard, gate, monkeypatch):
    many(site, 3000)
    async with dashboard() as user:
        viewport = user.home.view.viewport
        gate.set()
        await user.sees("1/3,000")
        await user.until(lambda: not user.home._topics and viewport._counted is viewport.query)
        gate.clear()
        loaded = len(viewport.page.entries)
        user.press(*"j" * (loaded - 1))
        await user.sees(f"{loaded}/3,000")
        # The numbers follow from those that are known.
        monkeypatch.setattr(Query, "position", None)
        gate.set()
        user.press(*"j" * 200)
        await user.sees(f"{loaded + 200}/3,000")
        assert user.selected.id == str(3001 - loaded - 200)


async def test_a_slow_sort_says_that_it_is_under_way(site, dashboard, gate):
    many(site, 3)
    gate.set()
    async with dashboard() as user:
        user.press("j")
        await user.sees("2/3")
        gate.clear()
        user.press(">")
        await user.sees("Reading…")
        gate.set()
        await user.sees("CLUSTER↑")
        await user.sees_no("Reading…")


async def test_the_cursor_stays_with_its_job(site, dashboard):
    uids = many(site, 400)
    async with dashboard() as user:
        user.press("j")
        await user.sees("2/400")
        site.job(401)
        site.notify("jobs")
        await user.sees("job-401", "3/401")
        site.change(uids[-2], state="failed")
        await user.sees("401/401")
        user.press(">", ">")
        await user.sees("ID↑", "399/401")
        assert user.selected.id == "399"


async def test_a_key_pressed_during_a_refresh_is_not_undone(site, dashboard):
    many(site, 3)
    async with dashboard() as user:
        viewport = user.home.view.viewport
        await viewport.settled()
        viewport.refresh()
        viewport.place(2)
        await viewport.settled()
        assert user.selected.id == "1"


async def test_sorting_filtering_and_the_tab_are_remembered(site, dashboard):
    many(site, 30)
    async with dashboard() as user:
        user.type("/slots>=5 job-2")
        user.press("enter", ">", ">", "o")
        await user.until(lambda: user.listed == ["27", "26", "20"])
        user.press("3")
        await user.sees("No pools")
    async with dashboard() as user:
        await user.sees("No pools")
        user.press("1")
        await user.sees("/slots>=5 job-2", "ID↓")
        user.press("escape")
        await user.sees("30 pending")


async def test_a_bad_filter_says_why_and_keeps_the_rows(site, dashboard):
    site.job(1)
    async with dashboard() as user:
        user.type("/slots>x")
        user.press("enter")
        await user.sees("'x' is not a whole number", "job-1")
        user.press("escape", *"/nothing", "enter")
        await user.sees("Nothing matches nothing")


async def test_an_array_unfolds_and_folds(site, dashboard):
    site.array(7, ["failed", "running"])
    async with dashboard() as user:
        user.press("enter", "j", "j")
        await user.until(lambda: user.selected.id == "7_2")
        user.press("h")
        await user.until(lambda: user.listed == ["7"])


async def test_the_mouse_selects_sorts_scrolls_and_changes_tab(site, dashboard):
    many(site, 500)
    async with dashboard() as user:
        table = user.home.view.table
        await user.sees("1/500")
        await user.pilot.click(table, offset=(20, 3))
        await user.sees("3/500")
        await user.pilot.click(table, offset=(table.size.width - 1, table.size.height - 1))
        await user.sees("500/500")
        await user.pilot.click(table, offset=(4, 0))
        await user.sees("CLUSTER↑")
        await user.pilot.click(".pane")
        user.press("g")
        await user.sees(" 1/500")
        await user.pilot.click("#tabs", offset=(18, 0))
        await user.sees("No nodes")


async def test_hostile_names_are_one_harmless_row_each_everywhere(site, dashboard):
    for number, name in enumerate(HOSTILE):
        site.job(number, name=name, queue=name, reason=name, workdir=name)
    async with dashboard(size=(200, 50)) as user:
        await user.sees("a|b", "two␊lines", "␛[31mred", "café", "[bold]x[/]", "[@click=app.quit]y")
        assert len(user.listed) == len(HOSTILE)
        user.press("*", "x")
        await user.sees("Kill 8 jobs?", "[bold]x[/]")
        assert "\x1b" not in user.text
        user.press("n", *"/[bold]", "enter", "P")
        await user.sees("Jobs · /[bold]", "to copy [bold]x[/]")
        assert user.app.clipboard == "[bold]x[/]"


async def test_rows_of_a_stale_cluster_stay_marked_and_their_clocks_stop(site, dashboard):
    now = time.time()
    site.job(1, started_at=now - 7200)
    async with dashboard() as user:
        await user.sees("● running", "2h")
        site.cluster(health="stale", error="The controller [is] down.", polled_at=now - 3600)
        await user.sees("◌ running stale", "hpc is stale: The controller [is] down.", "hpc stale 1h")
        await user.sees_no(" 2h")
        site.cluster()
        await user.sees_no("stale")


async def test_data_goes_stale_by_itself_when_polls_stop(site, dashboard):
    site.job(1)
    async with dashboard() as user:
        site.db.execute("UPDATE clusters SET fresh_until = 1")
        await user.sees("◌ running stale", "A poll is overdue.")


async def test_the_map_holds_thousands_of_nodes_and_shows_one_that_is_down(site, dashboard):
    site.db.execute("BEGIN")
    for number in range(3000):
        site.record(Node(f"n{number}", NodeState.DOWN if number == 1234 else NodeState.MIXED, 8, 4, 4))
    site.db.execute("COMMIT")
    async with dashboard(size=(80, 24)) as user:
        user.press("2")
        await user.sees("12,000/24,000", "nodes a cell", "▄✗▄")
        y, line = next((y, line) for y, line in enumerate(user.text.split("\n")) if "▄✗" in line)
        await user.pilot.click(offset=(line.index("✗"), y))
        await user.until(lambda: user.selected.name == "n1234")


async def test_scratch_is_measured_on_opening_and_shows_quota_and_trend(site, dashboard):
    now = time.time()
    site.record(Scratch(None, "/work", 100 * GIB, 70 * GIB, 30 * GIB, now, 1000, 950, 10 * GIB, 2 * GIB))
    site.record(Scratch("n1", "/scratch"))
    for hours in (1, 2):
        free = (30 + 10 * hours) * GIB
        site.insert("scratch_samples", cluster="hpc", node="", path="/work", at=now - 3600 * hours, bytes_free=free)
    async with dashboard(size=(140, 35)) as user:
        user.press("4")
        await user.sees("70%", "2G/10G", "full in about 3h", "95% of its inodes", "not measured")
        user.press("1", "4", "5")
        await user.sees("No job has ended")
        assert site.client.asked(Refresh) == [Refresh(only="scratch")]


async def test_the_config_sets_keys_theme_and_columns(site, dashboard):
    site.job(1, priority=77)
    async with dashboard(theme="Light", keys={"kill": "K", "help": "z"}, columns={"jobs": ["ID", "priority"]}) as user:
        await user.sees("K Kill", "z Help", "PRIORITY", "77")
        assert user.app.theme == "light"
        assert "NAME" not in user.text
        user.press("x", "z")
        await user.sees("Keys", "Kill it")
        user.press("escape", "K")
        await user.sees("Kill hpc:1?")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"theme": "lihgt"}, "did you mean 'light'"),
        ({"keys": {"kil": "K"}}, "did you mean 'kill'"),
        ({"keys": {"kill": ""}}, "empty key"),
        ({"columns": {"jobs": ["nmae"]}}, "did you mean 'name'"),
        ({"colums": {}}, "did you mean 'columns'"),
    ],
)
async def test_a_bad_setting_is_named(dashboard, settings, complaint):
    with pytest.raises(UsageError, match=complaint):
        await dashboard(**settings).__aenter__()


async def test_the_rows_of_an_unfinished_first_listing_are_marked_as_incomplete(site, dashboard):
    site.cluster(health="connecting", polled_at=None)
    site.insert("meta", key="read:hpc", value="20000")
    site.job(1)
    async with dashboard() as user:
        await user.sees("job-1", "The list of jobs on hpc is incomplete: 20,000 read so far.")
        user.press("*")
        await user.sees("Not every job on hpc has been listed yet.")
        for number in range(2, 300):
            site.job(number)
        site.cluster()
        site.notify("jobs")
        await user.sees("job-299", "1/299")
        await user.sees_no("is incomplete")


async def test_a_long_id_keeps_its_end_and_leaves_room_for_the_name(site, dashboard):
    site.job("application_1798213619783_0003", name="a-rather-long-job-name", hosts="n1", slots=2)
    async with dashboard(size=(80, 24)) as user:
        await user.sees("…19783_0003  a-rather-long-job")
