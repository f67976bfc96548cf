"""Questions that are asked again and again cost the scheduler little."""

from types import SimpleNamespace

import pytest

from qdeck_daemon.actions import inquiries
from qdeck_store.errors import Refused
from qdeck_store.records import Job
from qdeck_store.states import State


async def test_following_the_log_of_a_job_that_waits_for_an_hour(rig, monkeypatch):
    async def locate_log(job, stream):
        await rig.scheduler.answer("locate", None)
        raise Refused("It has no log.")

    async def require(*_):
        return SimpleNamespace(locate_log=locate_log)

    now = 0
    monkeypatch.setattr(inquiries, "time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(rig.worker.link, "require", require)
    rig.scheduler.put(Job("1", State.PENDING))
    await rig.poll()
    asking = inquiries.Inquiries()
    while (now := now + 5) < 3600:
        with pytest.raises(Refused, match="hpc:1 is pending, and has no log yet"):
            await asking.read_log(rig.worker.link, rig.job(1), "stdout", 0, 100)
    assert 12 <= rig.scheduler.calls["look"] <= 20
    assert 12 <= rig.scheduler.calls["locate"] <= 20
