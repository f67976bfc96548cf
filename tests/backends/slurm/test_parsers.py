"""Parsers, on output captured from Slurm 22.05.8 and 24.11.5, and on public samples.

In the captures, the columns for a job's account, QOS, reservation and dependency were filled in afterwards.
"""

import json
from collections import defaultdict
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from qdeck_backends.slurm import accounting, actions, ids, jobs, site, submit, tables
from qdeck_backends.slurm.details import parse_request
from qdeck_backends.slurm.runs import runs_by_job
from qdeck_backends.slurm.site import Site
from qdeck_backends.slurm.tables import AccountingTable
from qdeck_backends.transport.base import Result
from qdeck_store.errors import BadReply, Refused, Unreachable
from qdeck_store.text.safe import decode
from qdeck_store.text.units import GIB, MIB

RELEASES = pytest.mark.parametrize("release", ["22.05", "24.11"])


def capture(name, release):
    return (Path(__file__).parent / "captures" / f"{name}-{release}.txt").read_bytes()


def listed(output):
    return [job for record in jobs.listing(marker="MARK").records(output) for job in jobs.parse_record(record)]


def by_name(found):
    groups = defaultdict(list)
    for job in sorted(found, key=lambda job: job.id):
        groups[job.name].append(job)
    return groups


@RELEASES
def test_the_listing(release):
    found = by_name(listed(capture("squeue", release)))
    (odd,), (wide,), (exit3,) = found["a|b\nc\x1b[1m\ufffd[bold]"], found["wide"], found["exit3"]
    assert (odd.state, odd.tag, odd.started_at, odd.stderr) == ("held", "t1", None, f"/tmp/slurm-{odd.id}.out")
    assert (wide.state, wide.slots, wide.nodes, wide.memory, wide.time_limit) == ("running", 4, 2, 1200 * MIB, 300)
    assert (wide.ended_at, wide.exit_code, wide.reason, wide.hosts) == (None, None, None, "n[1-2]")
    assert (exit3.gpus, exit3.queue) == (1, "gpu")
    assert [task.task_id for task in found["range"]] == ["1", "3", "5", "7", "9"]
    task = found["range"][1]
    assert (task.slots, task.memory, task.stdout) == (2, GIB, f"/tmp/out-{task.parent_id}_003.range")
    task = found["dropped"][2]
    assert (task.started_at, task.stdout) == (None, f"/tmp/slurm-{task.id}.out")
    assert [(part.task_id, bool(part.stdout)) for part in found["parts"]] == [("0", True), ("1", False)]


@RELEASES
def test_the_queue_and_accounting_give_the_same_endings(release):
    rows = AccountingTable("sacct", accounting.FIELDS, marker="MARK").rows(capture("sacct", release))
    recorded = accounting.parse_jobs(runs_by_job(rows), hides_high_codes=True)
    for found in (listed(capture("squeue", release)), [report.job for report in recorded.values()]):
        endings = {job.name: (job.state, job.exit_code, job.signal, job.cause) for job in found if job.state.is_final}
        assert endings == {
            "exit3": ("failed", 3, None, "exit-code"),
            "signal": ("failed", None, 11, "signal"),
            "unwritable": ("failed", None, None, "not-started"),
            "dropped": ("cancelled", None, None, None),
        }


@given(st.binary().filter(lambda name: b"\0" not in name and b"MARK" not in name), st.integers(1, 300))
def test_any_name_is_one_job_however_the_reply_is_cut(name, chunk_size):
    output = capture("squeue", "24.11").replace(b"~MARKwide~", b"~MARK" + name + b"~")
    table = jobs.listing(marker="MARK")
    records = [each for at in range(0, len(output), chunk_size) for each in table.feed(output[at : at + chunk_size])]
    table.finish()
    assert len(records) == 9
    assert jobs.parse_record(records[-1])[0].name == decode(name)


def test_records_do_not_depend_on_the_marker():
    output = capture("squeue", "22.05")
    assert jobs.listing(marker="other").records(output.replace(b"MARK", b"other")) == (
        jobs.listing(marker="MARK").records(output)
    )


@pytest.mark.parametrize(
    "output",
    [
        b"",
        b"JOBID PARTITION NAME\n",
        capture("squeue", "22.05")[:-9],
        capture("squeue", "22.05").replace(b"~MARK", b"", 1),
    ],
    ids=["nothing", "other columns", "cut short", "a column missing"],
)
def test_a_doubtful_listing_is_an_error_and_never_an_empty_queue(output):
    with pytest.raises(BadReply):
        listed(output)


def test_a_record_without_end_is_refused(monkeypatch):
    monkeypatch.setattr(tables, "MAX_RECORD", 100)
    with pytest.raises(BadReply, match="limit"):
        jobs.listing().feed(b"x" * 101)


def test_a_state_from_a_later_release_is_unknown():
    found = by_name(listed(capture("squeue", "24.11").replace(b"RUNNING", b"MIGRATING")))
    assert (found["wide"][0].state, found["wide"][0].native_state) == ("unknown", "MIGRATING")


@RELEASES
def test_a_request(release):
    assert parse_request(capture("scontrol-job", release).decode())[:6] == (4, 1, 0, 1, 300 * MIB, None)


@pytest.mark.parametrize(
    ("status", "stderr", "error"),
    [
        (1, b"sbatch: error: Batch job submission failed: Socket timed out on send/recv operation", Unreachable),
        (1, b"sbatch: error: Unable to contact slurm controller (receive failure)", Unreachable),
        (137, b"Killed", Unreachable),
        (1, b"", Unreachable),
        (1, b"ERROR: the submission timed out", Unreachable),
        (1, b"========\nsbatch: error: Batch job submission failed: Socket timed out\n========\nBye", Unreachable),
        (1, b"Idle logins are timed out.\nsbatch: error: invalid partition specified: x", Refused),
        (1, b"sbatch: error: Unable to contact slurm controller (connect failure)", Refused),
        (127, b"sh: sbatch: not found", Refused),
    ],
)
def test_a_submit_is_refused_only_if_the_job_cannot_exist(status, stderr, error):
    with pytest.raises(error):
        raise submit.refusal(Result(status, b"", stderr))


def test_a_job_id_is_found_among_a_sites_messages():
    assert submit.job_ids_in(Result(0, b"You have 500 hours left\n77;owens\n", b"x")) == [("77", "owens")]


def test_complaints_name_jobs_and_ranges():
    stderr = b"Invalid job id specified for job 98\nslurm_suspend error: x\n1_1,8-9: Job is pending execution\n"
    assert actions.parse_complaints(Result(1, b"", stderr)) == {
        "98": "Invalid job id specified",
        **dict.fromkeys(("1_1", "1_8", "1_9"), "Job is pending execution"),
    }


def sample_cases(samples, name):
    for case in yaml.safe_load((samples / "slurm" / f"{name}_cases.yaml").read_text()):
        reply, expected = map(json.loads, case.values())
        yield Result(reply["exit_code"], reply["stdout"].encode(), reply["stderr"].encode()), expected


def test_sample_replies_of_sbatch(samples):
    cases = [case for case in sample_cases(samples, "submit") if b"allocation" not in case[0].stdout]
    assert "invalid partition" in str(submit.refusal(cases[0][0]))
    assert [submit.job_ids_in(reply)[-1][0] for reply, _ in cases[1:]] == ["24", "15", "24", "15"]


def test_sample_replies_of_scancel(samples):
    named = [list(actions.parse_complaints(reply)) for reply, _ in sample_cases(samples, "cancel")]
    assert named == [[], [], ["1"], [], ["269"], ["2675"]]


def test_sample_partitions(samples):
    text = (samples / "slurm/scontrol_partitions.txt").read_text()
    found = site.parse_partitions(text)
    assert len(found) == text.count("PartitionName=")
    assert found["batch"][1:4] == ("inactive", True, 7 * 86400)
    assert dict(found["systems"].details)["Accounts"].count(",") == 3


@pytest.mark.parametrize(
    ("written", "tasks"), [("2_[1,3-4,1", ["1", "3", "4"]), ("2_[1,3-", ["1"]), ("2_[10", []), ("2_[1,3]", ["1", "3"])]
)
def test_of_a_list_of_tasks_that_was_cut_short_only_the_whole_entries_count(written, tasks):
    assert [each.task_id for each in ids.expand(ids.whole_part(written))] == tasks


def test_the_exit_codes_on_which_a_site_requeues_are_known():
    site = Site({"RequeueExit": "1-3,9", "RequeueExitHold": "(null)"}, {})
    assert [code for code in (None, *range(12)) if site.requeues_on(code)] == [1, 2, 3, 9]
