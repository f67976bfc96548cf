"""What the dashboard asks the cluster by itself, and what only on request."""

import time

from qdeck_backends.testing.waiting import eventually
from qdeck_daemon.rpc.messages import Explain, FindRank, Freshen
from qdeck_store.answers import Explanation, Rank
from qdeck_store.errors import PutOff


async def test_a_question_that_no_key_led_to_may_be_put_off_until_one_is_pressed(site, dashboard):
    def explain(request, _):
        if request.is_unasked:
            raise PutOff("No room.")
        return Explanation("Three jobs are ahead of it.")

    site.job(1, "pending", reason="Priority")
    site.client.answers[Explain] = explain
    async with dashboard(size=(200, 50)) as user:
        await eventually_asked(site, Explain)
        await user.sees("Priority")
        await user.sees_no("No room.")
        user.press("k")
        await user.sees("Three jobs are ahead of it.")


async def test_a_place_in_line_is_found_only_on_request(site, dashboard):
    site.job(1, "pending")
    site.client.answers[FindRank] = Rank(place=3, waiting=40)
    async with dashboard(size=(200, 50)) as user:
        await user.sees("Other jobs are ahead of it.")
        assert not site.client.asked(FindRank)
        user.press(":", *"place in line")
        await user.sees("Find the place in line of hpc:1")
        user.press("enter")
        await user.sees("It is number 3 of 40 in line.")


async def test_nodes_are_asked_for_when_their_tab_opens_and_old_ones_are_marked(site, dashboard):
    site.cluster("old", capacity_at=time.time() - 900, capacity_fresh_until=time.time() - 780)
    site.job(1)
    async with dashboard() as user:
        await user.sees("job-1")
        await user.sees_no("Its nodes are shown")
        assert not site.client.asked(Freshen)
        user.press("2")
        await user.sees("old: Its nodes are shown as they were at")
        await eventually_asked(site, Freshen)
        assert "old" in site.client.asked(Freshen)[0].clusters


async def eventually_asked(site, kind):
    async def is_asked():
        return site.client.asked(kind)

    await eventually(is_asked)
