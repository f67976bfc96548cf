"""Replies captured from HTCondor 23.9, and damaged ones. The empty columns for groups and GPU names were added."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qdeck_backends.htcondor import nodes as machines
from qdeck_backends.htcondor.accounting import Accounting
from qdeck_backends.htcondor.actions import parse_refusals
from qdeck_backends.htcondor.classads import MAX_RECORD, among, string
from qdeck_backends.htcondor.explain import judge, parse_analysis
from qdeck_backends.htcondor.ids import selection
from qdeck_backends.htcondor.jobs import HISTORY, QUEUE, job_of
from qdeck_backends.htcondor.lister import Lister, parse_record
from qdeck_backends.htcondor.site import parse_site
from qdeck_backends.htcondor.submit import parse_reply
from qdeck_backends.transport.base import CommandFailed, Result
from qdeck_backends.transport.clock import Clock
from qdeck_store.errors import BadReply, NoAccounting, Refused, Unreachable
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text.units import GIB

CAPTURES = {path.stem: path.read_bytes() for path in (Path(__file__).parent / "captures").iterdir()}
LISTING = CAPTURES["condor_q"]
MACHINES = machines.SLOTS.rows(CAPTURES["condor_status"])


class Replay:
    def __init__(self, reply, size=4096):
        self.reply, self.size, self.clock = reply, size, Clock()

    async def stream(self, command):
        for start in range(0, len(self.reply), self.size):
            yield self.reply[start : start + self.size]


async def records(reply, size=4096):
    return [record async for batch in Lister(Replay(reply, size)).records("true") for record in batch]


async def listed(reply):
    return [job for record in await records(reply) for job in parse_record(record)]


async def test_a_listing():
    running, *tasks, stuck = sorted(await listed(LISTING), key=lambda job: float(job.id))
    assert (running.name, running.state, running.hosts, running.user) == ('tab\there "q" é', "running", "ht2", "ann")
    assert (running.slots, running.memory, running.gpus, running.time_limit) == (2, GIB, 1, 3600)
    assert (running.id.isdecimal(), running.parent_id, running.exit_code, running.ended_at) == (True, None, None, None)
    assert running.stdout == f"{running.workdir}/tab_here_q-{running.id}.out"
    assert [(task.task_id, task.state) for task in tasks[:3]] == [("3", "held"), ("5", "held"), ("7", "held")]
    assert [(task.task_id, task.state, task.memory) for task in tasks[3:]] == [
        (f"{n}0", "pending", None) for n in range(1, 6)
    ]
    assert [task.id.partition(".")[2] for task in tasks[3:]] == list("01234")
    assert (stuck.name, stuck.state, stuck.started_at, stuck.stdout) == ("true", "error", None, None)
    assert "/no/such" in stuck.reason


async def test_records_are_the_same_however_they_arrive_and_while_a_factory_moves_on():
    whole = await records(LISTING)
    assert await records(LISTING, 7) == whole
    moved = await records(LISTING.replace(b"\t2 0 0 ", b"\t3 0 0 "))
    assert (moved[:-1], moved[-1].first) == (whole[:-1], 3)
    assert await records(b"") == []


@pytest.mark.parametrize(
    "reply", [LISTING[:-9], b"All queues are empty\n", LISTING.replace(b"\t", b" "), b"x" * (MAX_RECORD + 1)], ids=len
)
async def test_a_doubtful_listing_is_an_error(reply):
    with pytest.raises(BadReply):
        [parse_record(record) for record in await records(reply, 2**22)]


@given(st.data())
def test_a_damaged_record_is_a_job_or_a_bad_reply(data):
    fields = data.draw(st.sampled_from(LISTING.splitlines())).split(b"\t")
    junk = st.sampled_from([b"", b"error", b"-1", b"0", b"9" * 30, b'"', b'"\\"']) | st.binary(max_size=6)
    for at in data.draw(st.sets(st.integers(0, len(fields) - 1), max_size=5)):
        fields[at] = data.draw(junk)
    try:
        assert job_of(QUEUE.row(b"\t".join(fields))).state in State
    except BadReply as error:
        assert str(error).isprintable()


@given(st.text(min_size=1))
def test_unparsed_strings_come_back(text):
    named = {ord("\\"): b"\\\\", ord('"'): b'\\"', ord("\n"): b"\\n", ord("\t"): b"\\t"}
    escaped = (named.get(byte) or (bytes([byte]) if 32 <= byte < 127 else b"\\%03o" % byte) for byte in text.encode())
    assert string(b'"' + b"".join(escaped) + b'"') == text


async def test_outcomes():
    jobs = {job.name: job for job in map(job_of, HISTORY.rows(CAPTURES["condor_history"]))}
    assert {name: (job.state, job.cause, job.exit_code, job.signal) for name, job in jobs.items()} == {
        "fine": ("succeeded", None, 0, None),
        "exit": ("failed", "exit-code", 3, None),
        "crash": ("failed", "signal", None, 11),
        "late": ("failed", "time-limit", None, None),
        "killed": ("cancelled", None, None, None),
    }
    assert (jobs["killed"].started_at, jobs["killed"].cpu_time, jobs["killed"].peak_memory) == (None, None, None)

    closed_shell = HISTORY.rows(CAPTURES["condor_history"])[0] | {"status": b"4", "code": b"255", "interactive": b"1"}
    assert (job_of(closed_shell).state, job_of(closed_shell).exit_code) == ("succeeded", None)

    history, fine = Accounting(Replay(CAPTURES["condor_history"])), jobs["fine"]
    assert await history.outcomes([fine]) == [fine]
    assert await history.outcomes([fine._replace(tag="qdeck-other")]) == []
    assert await history.outcomes([Job(fine.id, State.FINISHING, submitted_at=fine.ended_at + 1)]) == []
    with pytest.raises(NoAccounting):
        await Accounting(None, is_kept=False).outcomes([fine])


@pytest.mark.parametrize("status", [b"3", b"4"], ids=["removed", "completed"])
@pytest.mark.parametrize(
    ("host", "last_host"),
    [(b'"slot1_1@ht2"', b"undefined"), (b'"slot1_1@ht2"', b'"slot1_1@ht1"'), (b"undefined", b'"slot1_1@ht2"')],
    ids=["not released yet", "ran elsewhere before", "released"],
)
def test_a_job_that_has_just_ended_names_the_machine_of_its_last_run(status, host, last_host):
    running = next(row for row in QUEUE.rows(LISTING) if row["status"] == b"2")
    assert job_of(running | {"status": status, "code": b"0", "host": host, "last_host": last_host}).hosts == "ht2"


def slot(**values):
    return MACHINES[0] | {name: str(value).encode() for name, value in values.items()}


def test_slots_are_counted_once():
    nodes, (pool,), disks = machines.capacity(MACHINES)
    assert [node[:7] for node in nodes] == [("ht1", "idle", 8, 0, 8, 0, 0), ("ht2", "mixed", 8, 2, 6, 2, 1)]
    assert (nodes[1].memory_used, pool.slots_total, pool.slots_free) == (GIB, 16, 14)
    assert [(disk.bytes_free, disk.bytes_total) for disk in disks] == [(GIB, None), (2 * GIB, None)]

    static = {"PartitionableSlot": "undefined", "Cpus": 4, "TotalSlotCpus": 4}
    for rows, expected in [
        ([slot(**static), slot(**static, State='"Claimed"')], ("mixed", 8, 4, 4)),
        ([slot(), slot()], ("idle", 8, 0, 8)),
        ([slot(Cpus=5, Memory=0)], ("full", 8, 3, 0)),
        ([slot(Cpus=5, Draining=1)], ("drained", 8, 3, 0)),
        ([slot(Start=0)], ("drained", 8, 0, 0)),
        ([slot(Offline=1)], ("down", 8, 0, 0)),
    ]:
        capacity = machines.capacity(rows)
        assert (capacity.nodes[0][1:5], capacity.scratch[0].bytes_free) == (expected, GIB)


def test_an_analysis_names_the_condition_that_no_machine_meets():
    facts = dict.fromkeys(("LastRejMatchReason", "RequestDisk", "DeferralTime"), b"")
    text, job = CAPTURES["better-analyze"].decode(), Job("1", State.PENDING)
    answer = judge(job, facts, parse_analysis(text), MACHINES)
    assert answer.impossible
    assert answer.summary.endswith('none meets Group == "stats" && Machine == "ht2".')
    assert not judge(job, facts, parse_analysis(text.replace('Group == "stats"', "Memory > 9")), MACHINES).impossible
    assert not judge(job, facts, parse_analysis(text), []).impossible


def test_a_submit_is_refused_only_when_that_is_certain():
    assert parse_reply(Result(0, b"7.0 - 7.49\n8.0 - 8.0\n", b"WARNING: unused")) == 51
    commit = b"\nERROR: Failed to commit job submission into the queue.\n"
    for result, error in [
        (Result(1, b"", commit + b"ERROR: No job may ask for that.\n"), Refused),
        (Result(1, b"", b"ERROR: Can't find address of local schedd\n"), Refused),
        (Result(1, b"", commit), Unreachable),
        (Result(1, b"", commit + b"ERROR: CEDAR:6001:Failed\n"), Unreachable),
        (Result(137, b"", b"Killed"), Unreachable),
        (Result(0, b"Welcome", b""), BadReply),
    ]:
        with pytest.raises(error):
            parse_reply(result)


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_refusal_behind_a_banner_has_its_reason(stream):
    banner = "=" * 40 + "\n" + "SECMAN news: failed to connect? See the wiki.\n" * 50 + "=" * 40 + "\n"
    streams = {"stdout": b"", "stderr": b""} | {stream: f"{banner}Your allocation has expired.\n".encode()}
    with pytest.raises(Refused, match=r"refused the job: Your allocation has expired\.$"):
        parse_reply(Result(1, **streams))


def test_history_is_off_only_where_the_site_says_so():
    version = "$CondorVersion: 23.9.6 2024-08-08 $"
    replies = ("HISTORY = /spool/history\n", "Permission denied\n", "HISTORY = \n # at: <Environment>\n")
    assert [parse_site(version, reply).keeps_history for reply in replies] == [True, True, False]


def test_a_second_run_counts_before_it_has_reported():
    running = next(row for row in QUEUE.rows(LISTING) if row["status"] == b"2")
    job = job_of(running | {"first_started": b"1000", "last_started": b"1000"})
    assert (job.attempts, job.earlier_runs[0].started_at, job_of(running).attempts) == (2, 1000, 1)


def test_refusals_go_by_words_and_not_by_status():
    result = Result(0, b"Job 6.0 released\n", b"Job 5.0 not found\n\nCouldn't find/release all jobs in cluster 98\n")
    assert list(parse_refusals("condor_release", result, ["5.0", "6.0", "98"])) == ["5.0", "98"]
    with pytest.raises(CommandFailed):
        parse_refusals("condor_rm", Result(1, b"", b"CEDAR:6001:Failed to connect to <127.0.0.1:1>"), ["5.0"])


def test_a_site_without_history_or_shells():
    site = parse_site("$CondorVersion: 23.9.6 2024-08-08 $", "Not defined: HISTORY\nENABLE_SSH_TO_JOB = False\n")
    assert (site.version, site.keeps_history, site.allows_shells) == ("23.9.6", False, False)


def holds(constraint, **ad):
    python = re.sub(r"\{(.*?)\}", r"[\1]", constraint).replace("&&", "and").replace("||", "or")
    return eval(python, {"member": lambda value, values: value in values, "false": False}, ad)


@given(st.sets(st.integers(0, 40)), st.sets(st.tuples(st.integers(1, 3), st.integers(0, 20))))
def test_a_constraint_picks_exactly_the_jobs_asked_for(numbers, tasks):
    assert {n for n in range(42) if holds(among("N", numbers), N=n)} == numbers
    constraint, is_exact = selection(["9", *(f"{cluster}.{process}" for cluster, process in tasks)])
    picked = {(c, p) for c in (1, 2, 3, 9) for p in range(21) if holds(constraint, ClusterId=c, ProcId=p)}
    assert (picked, is_exact) == (tasks | {(9, p) for p in range(21)}, True)


def test_a_constraint_for_very_many_jobs_fits_a_command_line():
    constraint, is_exact = selection(f"{n}.1" for n in range(10**6, 10**6 + 200_000, 2))
    assert (len(constraint) < 100, is_exact) == (True, False)


def test_the_analysis_of_release_25():
    facts = {"LastRejMatchReason": b"", "RequestDisk": b"1", "DeferralTime": b""}

    def judged(name):
        return judge(Job("1", State.PENDING), facts, parse_analysis(CAPTURES[name].decode()), MACHINES)

    busy, unmet = judged("better-analyze-25-busy"), judged("better-analyze-25-unmet")
    assert (busy.summary, busy.impossible) == ("The machines that suit it are busy.", False)
    assert "2 meet TARGET.Cpus >= RequestCpus" in busy.details
    assert (unmet.summary, unmet.impossible) == ('No machine in the pool can run it: none meets Arch == "foo".', True)
