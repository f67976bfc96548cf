"""Ids, host lists, resources, log patterns, reasons and usage."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qdeck_backends.slurm import ids, values
from qdeck_backends.slurm.explain import plain_reason
from qdeck_backends.slurm.logs import Owner, literal, log_path
from qdeck_backends.slurm.states import job_state
from qdeck_backends.slurm.steps import add_up
from qdeck_store.answers import Usage
from qdeck_store.errors import BadReply
from qdeck_store.text.units import GIB, MIB

JOB_IDS = st.builds("{}_{}".format, st.integers(1, 3), st.integers(0, 150)) | st.from_regex(
    r"[4-9](\+[01])?", fullmatch=True
)


@given(st.sets(JOB_IDS, max_size=200))
def test_compressed_ids_stand_for_exactly_the_same_jobs(job_ids):
    assert sorted(each.id for word in ids.compress(job_ids) for each in ids.expand(word)) == sorted(job_ids)


def test_ranges_with_steps_and_throttles():
    assert [each.id for each in ids.expand("45_[1-5:2,50%3]")] == ["45_1", "45_3", "45_5", "45_50"]
    assert ids.expand("45_[2,5-4000000%3]") == [
        ("45_2", "45", "2", None),
        ("45_[5-4000000]", "45", "5-4000000", 3999996),
    ]
    assert ids.compress(["45_[5-4000000]", "45_4", "46_[1-5:2]"]) == ["45_[4-4000000]", "46_[1,3,5]"]
    assert ids.compress(["45_[1-9]"], longest_run=4) == ["45_[1-4,5-8,9]"]


@pytest.mark.parametrize("text", ["", "7_[1-", "7_[1-3,...]", "7_[1-99999999999]", "x"])
def test_a_cut_or_endless_id_is_refused(text):
    with pytest.raises(BadReply):
        ids.expand(text)


def test_host_lists():
    assert values.hosts("n[08-10,7],r[1-2]-g[1],login") == ["n08", "n09", "n10", "n7", "r1-g1", "r2-g1", "login"]
    with pytest.raises(BadReply):
        values.hosts("a[1-9999]b[1-9999]")


@pytest.mark.parametrize(
    ("gres", "count"),
    [
        ("gpu:a100:2(S:0,1),gpu:v100:1(S:0),shard:8", 3),
        ("gpu:a100:1(IDX:0,3)", 1),
        ("gres:gpu", 1),
        ("gres/gpu:1080:4", 4),
        ("gres/gpu:1g.5gb", 1),
        ("gres/gpu=2", 2),
        ("gpu:0", 0),
        ("gpumem:40G", 0),
        ("(null)", 0),
    ],
)
def test_gpu_counts(gres, count):
    assert values.gpu_count(gres) == count


def test_resources_are_per_job_but_gpus_per_node():
    assert values.resources("cpu=8,mem=1.50G,node=2,gres/gpu=4") == (2, 1536 * MIB, 2)
    assert values.resources("cpu=8,node=1") == (1, None, None)


@given(st.text())
def test_no_text_breaks_a_value(text):
    for parse in (values.number, values.duration, values.size):
        assert (parse(text) or 0) >= 0


@given(st.text(st.characters(exclude_characters="\\"), min_size=1), st.text())
def test_any_folder_and_name_survive_in_a_log_path(folder, name):
    path = log_path(f"/{literal(folder)}/%x-%5j.out", f"/{folder}", "7", Owner("7", name, "me", None))
    assert path == f"/{folder}/{name}-00007.out"


def test_a_log_path_is_unknown_until_its_parts_are():
    waiting = Owner(None, "x", "me", None)
    assert log_path("%j.out", "/w", "7_3", waiting) is None
    assert log_path("%N.out", "/w", "7_3", waiting) is None
    assert log_path("%A.%a.%q", "/w", "7_3", waiting) == "/w/7.3.%q"


@pytest.mark.parametrize(
    ("reason", "state", "words", "impossible"),
    [
        ("None,JobHeldUser", "held", "release it", False),
        ("launch_failed_requeued_held", "error", "failed to launch", False),
        ("ReqNodeNotAvail, Reserved for maintenance", "pending", "shorter time limit", False),
        ("ReqNodeNotAvail, UnavailableNodes:n[1,3]", "pending", "down, drained or reserved", False),
        ("QOSMaxJobsPerUserLimit", "pending", "take your jobs past the job limit of its QOS", False),
        ("AssocGrpGRES", "pending", "GRES limit of your account", False),
        ("AssocGrpCPUMinutesLimit", "pending", "CPU time budget", False),
        ("QOSMaxWallDurationPerJobLimit", "pending", "run time limit that its QOS sets for one job", True),
        ("QOSMaxGRESPerNode", "pending", "more than the GPU or other GRES limit", True),
        ("QOSMaxNodePerJobLimit", "pending", "more than the node limit", True),
        ("QOSMinCpuNotSatisfied", "pending", "less than the CPU minimum", True),
        ("DependencyNeverSatisfied", "pending", "never start", True),
        ("SomethingNew", "pending", "SomethingNew", False),
    ],
)
def test_reasons(reason, state, words, impossible):
    summary, never = plain_reason(reason)
    assert words in summary
    assert (job_state("PENDING", reason), never) == (state, impossible)


def test_peak_memory_adds_only_steps_that_overlap():
    def step(start, end, memory):
        times = {"Start": str(start), "End": str(end), "TotalCPU": "01:00.500"}
        return {"JobID": f"7.{start}", "TRESUsageInTot": f"mem={memory}", **times}

    assert add_up([step(1, 9, "1G"), step(2, 5, "2G"), step(5, 8, 3 * GIB)], []) == Usage(181.5, 4 * GIB)
    running = {"JobID": "7.1", "NTasks": "3", "TRESUsageInTot": "cpu=00:00:07,mem=2048K"}
    running |= {"TRESUsageInMax": "mem=5M", "TRESUsageInMin": "mem=2M"}
    assert add_up([step(1, "Unknown", ""), step(2, 5, "1M")], [running]) == Usage(67.5, 10 * MIB)
    assert add_up([], []) == Usage()
