"""One record that can't be read spoils neither its reply nor any other job's report."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qdeck_backends.gridengine import jobs as qstat
from qdeck_backends.gridengine import outcomes
from qdeck_backends.gridengine.runs import parse_runs
from qdeck_backends.gridengine.settings import Settings
from qdeck_backends.gridengine.site import Site
from qdeck_backends.htcondor.jobs import HISTORY, read_job
from qdeck_backends.htcondor.lister import Unmade
from qdeck_backends.slurm import accounting
from qdeck_backends.slurm import jobs as squeue
from qdeck_backends.slurm.runs import runs_by_job
from qdeck_backends.slurm.tables import AccountingTable
from qdeck_backends.yarn.applications import read_applications
from qdeck_store.bad_records import is_unreadable, without_impossible_values
from qdeck_store.db.unstored import UnstoredJobs
from qdeck_store.errors import BadReply
from qdeck_store.states import State
from qdeck_store.text.times import iso
from tests.backends.gridengine.test_jobs import row
from tests.backends.htcondor.test_parsers import CAPTURES, LISTING, listed

JUNK = st.sampled_from(
    ["", "x", "-1", "9" * 18, "9" * 400, "1e999", "nan", "²", "9-2", "mem=99999999999999999999P", "9999-99-99T99:99"]
).map(str.encode)
SITE = Site(Settings())


def capture(scheduler, name):
    return (Path(__file__).parent / scheduler / "captures" / name).read_bytes()


SQUEUE = squeue.listing(marker="MARK").records(capture("slurm", "squeue-22.05.txt"))
SACCT = AccountingTable("sacct", accounting.FIELDS, marker="MARK").rows(capture("slurm", "sacct-22.05.txt"))


def spoilt(record, separator, place, junk, *, keep):
    fields = record.split(separator)
    fields[keep + place % (len(fields) - keep)] = junk
    return separator.join(fields)


def assert_fit_for_the_store(jobs):
    jobs = without_impossible_values(jobs)
    store = UnstoredJobs([job._replace(uid=uid) for uid, job in enumerate(jobs, 1)])
    for job in store.select_jobs("1"):
        assert all(map(iso, filter(None, (job.submitted_at, job.started_at, job.ended_at))))
    store.close()


def ids(jobs):
    return sorted(job.id for job in jobs)


@given(st.sampled_from(SQUEUE), st.integers(0, 99), JUNK | st.just(b"one\0more"))
def test_a_spoilt_field_of_squeue_leaves_its_jobs_listed(record, place, junk):
    jobs = squeue.parse_record(spoilt(record, b"\0", place, junk, keep=1))
    assert ids(jobs) == ids(squeue.parse_record(record))
    assert_fit_for_the_store(jobs)


@given(st.integers(0, len(SACCT) - 1), st.sampled_from(accounting.FIELDS[1:]), JUNK)
def test_a_spoilt_field_of_sacct_loses_no_job(place, field, junk):
    rows = [each | {field: junk.decode()} if index == place else each for index, each in enumerate(SACCT)]
    before, after = (accounting.parse_jobs(runs_by_job(each), hides_high_codes=True) for each in (SACCT, rows))
    assert after.keys() == before.keys()
    assert_fit_for_the_store([report.job for report in after.values()])


@pytest.mark.parametrize("tasks", ["9-2", "1-5:0", "1-99999999999", "1,x"])
def test_an_absurd_list_of_tasks_is_one_unknown_task_of_its_array(tasks):
    (queued,) = squeue.parse_record(f"7_[{tasks}]".encode() + SQUEUE[0][SQUEUE[0].index(0) :])
    (waiting,) = qstat.parse_record(row(more=f"<tasks>{tasks}</tasks>".encode()), SITE)
    recorded = accounting.parse_jobs(runs_by_job([SACCT[0] | {"JobID": f"7_[{tasks}]"}]), hides_high_codes=True)
    jobs = [queued, waiting, *(report.job for report in recorded.values())]
    assert [(job.id, job.state) for job in jobs] == [("7_?", "unknown"), ("7.?", "unknown"), ("7_?", "ended")]
    assert all(is_unreadable(job) and job.parent_id == "7" for job in jobs)


def test_a_record_that_names_no_job_puts_the_whole_reply_in_doubt():
    for parse in (
        squeue.parse_record,
        lambda text: qstat.parse_record(text, SITE),
        lambda text: read_job(HISTORY, text),
    ):
        with pytest.raises(BadReply):
            parse(b"error: the server is busy")
    with pytest.raises(BadReply):
        read_applications([{"message": "busy"}])


def test_a_row_of_qstat_without_a_state_is_an_unknown_job():
    (job,) = qstat.parse_record(b"<JB_job_number>7</JB_job_number>", SITE)
    assert (job.id, job.state, is_unreadable(job)) == ("7", State.UNKNOWN, True)


@given(st.integers(0, 9999), JUNK)
def test_a_spoilt_line_of_qacct_changes_no_other_jobs_outcome(place, junk):
    whole = capture("gridengine", "qacct.txt")
    lines = whole.split(b"\n")
    named = [at for at, line in enumerate(lines) if b" " in line and not line.startswith((b"jobnumber", b"taskid"))]
    at = named[place % len(named)]
    lines[at] = lines[at].partition(b" ")[0] + b" " + junk
    before, after = (outcomes.finished(parse_runs(text), SITE, 2e9) for text in (whole, b"\n".join(lines)))
    assert len({job.id for job in set(before) ^ set(after)}) <= 1
    assert_fit_for_the_store(after)


def test_a_record_of_qacct_without_an_outcome_is_no_success_and_a_cut_one_is_refused():
    whole = capture("gridengine", "qacct.txt")
    ended = outcomes.finished(parse_runs(whole.replace(b"exit_status ", b"exit_status ?")), SITE, 2e9)
    assert {(job.state, is_unreadable(job)) for job in ended} == {(State.ENDED, True)}
    with pytest.raises(BadReply):
        parse_runs(whole[: whole.rindex(b"exit_status")])


@given(st.sampled_from(CAPTURES["condor_history"].splitlines()), st.integers(0, 99), JUNK | st.just(b"one\tmore"))
def test_a_spoilt_column_of_condor_history_leaves_its_job_named(record, place, junk):
    job = read_job(HISTORY, spoilt(record, b"\t", place, junk, keep=4))
    assert job.id == read_job(HISTORY, record).id
    assert_fit_for_the_store([job])


async def test_a_factory_that_cannot_be_read_is_one_unknown_task_of_its_cluster():
    plain = next(line for line in LISTING.split(b"\n") if line.endswith(b"\t"))
    made, unmade = await listed(plain + b"what is this\n")
    assert (is_unreadable(made), unmade.id, unmade.state) == (False, f"{made.id.partition('.')[0]}.?", "unknown")


def test_what_a_large_factory_has_yet_to_make_is_one_row():
    sample = spoilt(LISTING.split(b"\n")[0], b"\t", 0, b"4000000", keep=2)
    (job,) = Unmade(sample, 5, 0, "2-8000000:2").jobs()
    assert (job.id, job.task_id, job.task_count) == (f"{job.parent_id}.[5-3999999]", "12-8000000:2", 3_999_995)


@pytest.mark.parametrize("change", [{"startedTime": "soon"}, {"name": {}}, {"state": None}])
def test_an_application_with_an_odd_field_is_known_by_its_id(change):
    apps = json.loads(capture("yarn", "applications.json"))["apps"]["app"]
    odd, *others = read_applications([apps[0] | change, *apps[1:]])
    assert (odd.id, bool(odd.problem), others) == (apps[0]["id"], True, read_applications(apps[1:]))
