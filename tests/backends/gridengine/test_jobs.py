"""Cutting and reading listings."""

import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qdeck_backends.gridengine.jobs import Lister, RecordSplitter, parse_record
from qdeck_backends.gridengine.plain_jobs import PlainJobs
from qdeck_backends.gridengine.site import Site
from qdeck_backends.transport.base import Account, Result
from qdeck_store.errors import BadReply
from qdeck_store.states import State
from qdeck_store.text.safe import decode
from qdeck_store.text.units import MIB

NO_SITE = Site()


def records_of(*chunks):
    splitter = RecordSplitter()
    records = [record for chunk in chunks for record in splitter.feed(chunk)]
    splitter.finish()
    return records


def jobs_of(data, site=NO_SITE):
    return {job.id: job for record in records_of(data) for job in parse_record(record, site)}


def document(*rows):
    jobs = b"".join(b'<job_list state="pending">' + row + b"</job_list>" for row in rows)
    return b"<?xml version='1.0'?>\n<job_info><queue_info></queue_info><job_info>" + jobs + b"</job_info></job_info>\n"


def row(state=b"qw", more=b""):
    return b"<JB_job_number>7</JB_job_number><state>" + state + b"</state><slots>1</slots>" + more


def test_a_captured_listing(captured, site):
    jobs = jobs_of(captured("qstat.xml"), site)
    wide = jobs["67"]
    assert (wide.state, wide.name, wide.user, wide.queue, wide.hosts) == (State.RUNNING, "wide", "ada", "all.q", "ge2")
    assert (wide.slots, wide.nodes, wide.memory, wide.time_limit) == (4, 2, 400 * MIB, 300)
    assert (wide.submitted_at, wide.started_at) == (None, 1798201494)
    assert (jobs["68"].gpus, jobs["68"].time_limit, jobs["68"].memory) == (1, 3600, None)
    assert [(job.task_id, job.state) for job in jobs.values() if job.parent_id == "69"] == [
        ("1", State.RUNNING),
        *((task, State.PENDING) for task in "3579"),
    ]
    assert (jobs["70"].name, jobs["70"].submitted_at) == ("a<b&[bold]|", 1798201497)
    assert (jobs["66"].state, jobs["71"].state) == (State.ERROR, State.HELD)
    assert [(jobs[f"72.{task}"].task_id, jobs[f"72.{task}"].tag) for task in (1, 2, 3)] == [(i, "t1") for i in "056"]


@given(cuts=st.lists(st.integers(0, 5000)))
def test_chunks_may_end_anywhere(captured, cuts):
    data = captured("qstat.xml")
    assert records_of(*(data[a:b] for a, b in pairwise([0, *sorted(cuts), len(data)]))) == records_of(data)


def test_no_truncated_listing_passes(captured):
    data = captured("qstat.xml").rstrip()
    for length in [*range(0, len(data), 37), *range(len(data) - 40, len(data))]:
        with pytest.raises(BadReply):
            records_of(data[:length])


def test_ticking_values_do_not_change_a_record():
    tags = (b"JAT_prio", b"JAT_ntix", b"cpu_usage", b"mem_usage", b"io_usage", b"tickets", b"ftickets", b"JAT_share")
    first, second = (b"".join(b"<%s>%d</%s>" % (tag, value, tag) for tag in tags) for value in (1, 2))
    assert records_of(document(row(more=first))) == records_of(document(row(more=second)))
    assert records_of(document(row(b"qw"))) != records_of(document(row(b"hqw")))


@given(st.binary(min_size=1).filter(lambda name: b"%lt;" not in name))
def test_any_name_is_one_row(name):
    written = name.replace(b"&", b"&amp;").replace(b"<", b"%lt;").replace(b">", b"&gt;")
    (job,) = jobs_of(document(row(more=b"<JB_name>" + written + b"</JB_name>"))).values()
    assert (job.id, job.state, job.name) == ("7", State.PENDING, decode(name))


@given(start=st.integers(0, 4400), length=st.integers(0, 30), junk=st.binary(max_size=8))
def test_damage_gives_jobs_or_a_bad_reply(captured, site, start, length, junk):
    data = captured("qstat.xml")
    try:
        jobs = jobs_of(data[:start] + junk + data[start + length :], site)
    except BadReply:
        return
    assert len({job.parent_id or job.id for job in jobs.values()}) == 7


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b'<!DOCTYPE x [<!ENTITY a "b">]>' + document(row()), "entities"),
        (b'<!DOCTYPE x [<!ENTITY a "b">]>' + document(), "entities"),
        (b"<job_info>" + b"<a>" * 10_000, "nested"),
        (b"<job_info><job_list>" + b"x" * 5 * MIB, "larger than"),
        (b"error: commlib error", "not recognised"),
        (b"<job_info></job_info>", "not recognised"),
        (document(b"<state>r</state>"), "without a number"),
    ],
    ids=range(7),
)
def test_bad_replies_are_refused(data, words):
    with pytest.raises(BadReply, match=words):
        jobs_of(data)


@pytest.mark.parametrize(
    ("state", "spellings"),
    [
        (State.PENDING, "qw Rq"),
        (State.HELD, "hqw hRq hRwq"),
        (State.RUNNING, "r t Rr Rt hr"),
        (State.FINISHING, "dr dt dS"),
        (State.SUSPENDED, "s S T ts Rs"),
        (State.ERROR, "Eqw Ehqw ERq"),
        (State.UNKNOWN, "z"),
    ],
)
def test_states(state, spellings):
    assert {jobs_of(document(row(each.encode())))["7"].state for each in spellings.split()} == {state}


class Replay:
    def __init__(self, captured):
        self.captured = captured
        self.asked = []

    async def stream(self, command):
        self.asked.append(states := command.argv[command.argv.index("-s") + 1])
        yield self.captured("qstat.xml") if states == "a" else document()

    async def account(self):
        return Account("ada", "/home/ada", "login", "/bin/sh")

    async def run(self, command):
        self.asked.append("-j")
        return Result(0, self.captured("qstat-j.xml"), b"")


async def test_what_a_listing_leaves_out_is_asked_once_and_sparingly(captured, monkeypatch, tmp_path):
    transport, clock = Replay(captured), [0]
    monkeypatch.setattr("qdeck_backends.gridengine.jobs.monotonic", lambda: clock[0])
    lister = Lister(transport, 30, PlainJobs(tmp_path))
    for clock[0] in range(0, 150, 30):
        records = [record async for batch in lister.everything("ada") for record in batch]
    assert transport.asked == ["a", "huho", "a", "a", "-j", "a", "a"]
    jobs = {job.id: job for record in records for job in parse_record(record, NO_SITE)}
    assert (jobs["71"].state, jobs["71"].reason) == (State.PENDING, "waiting for job 70")
    assert re.search("working directory /nowhere", jobs["66"].reason)
