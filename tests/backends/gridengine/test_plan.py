"""What is sent for a spec, and what is refused beforehand."""

import os
import re
import subprocess
from contextlib import nullcontext
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qdeck_backends.gridengine import ids, plan, resources, script, submit
from qdeck_backends.gridengine.request import job_name, name_problem
from qdeck_backends.gridengine.settings import Settings
from qdeck_backends.gridengine.site import Resource, parse_setup
from qdeck_backends.transport.base import Account, Result
from qdeck_store.errors import Unreachable, UsageError
from qdeck_store.jobfile.task_ranges import format_tasks
from qdeck_store.spec import JobSpec, Parallel, Staging
from qdeck_store.text.units import GIB, MIB

PLACES = plan.Places(Account("ada", "/home/ada", "login", "/bin/sh"), "/home/ada/job", "/home/ada/control", "/scratch")


def built(site, **keys):
    spec = JobSpec(**{"command": () if "native" in keys else ("true",), **keys})
    return plan.build(spec, "t1", site, PLACES, [], ["physics"])


def options(site, **keys):
    return " ".join(built(site, **keys).options) + " "


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"slots": 4, "memory": 8 * GIB, "time": 90}, "-pe smp 4 -hard -l h_vmem=2G,h_rt=90 "),
        ({"slots": 3, "memory": GIB}, "h_vmem=342M "),
        ({"slots": 12, "parallel": Parallel.MPI}, "-pe mpi 12 "),
        ({"slots": 6, "nodes": 3, "parallel": Parallel.MPI}, "-pe mpi2 6 "),
        ({"nodes": 3, "parallel": Parallel.SHARDS}, "-pe pernode 3 "),
        ({"slots": 4, "pe": "mpi*"}, "-pe mpi* 4 "),
        ({"slots": 4, "gpus": 2}, "-l gpu=2 "),
        ({"array": "3-9:2", "throttle": 2}, "-t 3-9:2 -tc 2 "),
        ({"array": "0-9"}, "-t 1-10:1 "),
        ({"account": "physics"}, "-P physics "),
        ({"pe": "omp", "slots": 2}, "-pe omp 2 "),
        ({"queue": "short.q", "scratch": Staging(checkpoint=("s",))}, "-notify -hard -l h_rt=3600,s_rt=3300 -r y "),
        ({"native": "#$ -pe mpi 8 -l mf=1G\n", "slots": 4, "memory": GIB}, "-pe mpi 4 -hard -l mem_free=1G "),
        ({"native": "#$ -pe smp 2\n", "memory": GIB}, "-N job -hard -l h_vmem=512M "),
    ],
)
def test_keys_become_options(site, keys, expected):
    assert expected in options(site, **keys)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"name": "two words"}, "name: .*a space"),
        ({"name": "1st"}, "name: .*digit"),
        ({"name": "café"}, "name: .*'é'"),
        ({"name": "All"}, "name: .*reserved"),
        ({"queue": "shrt.q"}, "queue: .*did you mean 'short.q'"),
        ({"account": "phisics"}, "account: .*did you mean 'physics'"),
        ({"pe": "mpi", "slots": 4, "nodes": 2}, r"pe: mpi can't give 2 slots on each of 2 nodes"),
        ({"slots": 6, "nodes": 2}, "nodes: .*allocation_rule 3"),
        ({"slots": 5, "nodes": 2}, "nodes: .*evenly"),
        ({"nodes": 2, "queue": "short.q", "parallel": Parallel.SHARDS}, "nodes: no parallel environment of short.q"),
        ({"nodes": 2, "gpus": 1}, "gpus: .*first node only"),
        ({"directives": ("-l a=b\nrm x",)}, "directives: "),
        ({"native": "true", "scratch": Staging()}, "scratch: "),
        ({"native": "#SBATCH -n 4\ntrue"}, "native: .*#SBATCH"),
        ({"native": "true", "throttle": 2}, "throttle: "),
        ({"array": ",".join(str(n * n) for n in range(5000))}, "array: .*in parts"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(site, keys, words):
    with pytest.raises(UsageError, match=words):
        built(site, **keys)


def test_a_job_that_may_requeue_on_several_nodes_asks_for_its_pe_by_a_pattern(site, captured):
    again = Staging(checkpoint=("s",), resubmit=1)
    shards = {"nodes": 3, "parallel": Parallel.SHARDS, "time": 600, "scratch": again}
    assert "-pe [p]ernode 3 " in options(site, **shards)
    assert "-pe [m]pi 2-8 " in options(site, directives=("-pe mpi 2-8",), time=600, scratch=again)
    assert "-pe smp 4 " in options(site, slots=4, time=600, scratch=again)
    setup = re.sub(r"jsv_url +none", "jsv_url script:/opt/jsv", captured("qconf-setup.txt").decode())
    verified = replace(site, has_verifier=parse_setup(setup, Settings()).has_verifier)
    assert "-pe pernode 3 " in options(verified, **shards)


def test_the_config_names_the_sites_choices(site):
    named = replace(site, settings=Settings(mpi_pe="mpi2"), memory=Resource("ram", consumable="JOB"))
    assert "-pe mpi2 4 -hard -l ram=1G " in options(named, slots=4, memory=GIB, parallel=Parallel.MPI)


def test_gpus_that_count_for_each_slot(site):
    by_slot = replace(site, gpu=Resource("ngpus", kind="INT", consumable="YES"))
    assert "-l ngpus=2 " in options(by_slot, slots=2, gpus=4)
    with pytest.raises(UsageError, match=r"gpus: .*multiple of 4"):
        built(by_slot, slots=4, gpus=1)
    with pytest.raises(UsageError, match=r"gpus: .*gpu_resource"):
        built(replace(site, gpu=None), gpus=1)


def test_a_native_script_goes_unchanged(site):
    text = "#!/bin/csh\n#$ -N mine -q short.q\necho hi\n"
    submission = plan.build(JobSpec(native=text, account="physics"), "t1", site, PLACES, [], ["physics"])
    assert submission.text == text
    assert {"-N", "-q", "-P", "-o", "-S"} & set(submission.options) == {"-P"}


def test_a_load_value_is_not_divided_among_the_slots(site):
    plain = replace(site, memory=Resource("mem_free", kind="MEMORY"), resources={})
    assert "-l mem_free=8G " in options(plain, slots=4, memory=8192 * MIB)
    assert resources.read({"mem_free": "8G"}, 4, "smp", plain).memory == 8192 * MIB


def test_every_memory_resource_that_would_hold_the_job_back_is_raised(site):
    def requested(other, written=None):
        main = Resource("m_mem_free", kind="MEMORY", consumable="YES")
        both = replace(site, memory=main, resources={main.name: main, other.name: other})
        return resources.memory_requests({"m_mem_free": "1G"} | (written or {}), 8192 * MIB, 2, 1, both)

    limit = Resource("h_vmem", kind="MEMORY", consumable="YES", default="1G")
    assert requested(limit) == {"m_mem_free": "4G", "h_vmem": "4G"}
    assert requested(limit._replace(default="0")) == {"m_mem_free": "4G"}
    assert requested(limit._replace(default="0", requestable="FORCED")) == {"m_mem_free": "4G", "h_vmem": "4G"}
    assert requested(limit, {"h_vmem": "16G"}) == {"m_mem_free": "4G"}


def test_a_receipt_of_the_last_release_is_still_read():
    job = '{"id": "", "state": "held", "name": "a", "slots": 2, "tag": "t1", "workdir": "/w\\udcff"}'
    planned = plan.PlannedJob.from_json(f'[{job}, ["/w", "a.out", null, true], "0,4"]')
    first, second = planned.jobs("31.1-2:1\n", "/home/ada")
    assert (first.state, first.slots, first.workdir, first.stderr) == ("held", 2, "/w\udcff", "/w/a.out")
    assert second.task_id == "4"
    assert plan.PlannedJob.from_json(planned.to_json()) == planned


def test_the_reply_of_qsub_may_hold_a_submit_filters_words(site):
    planned = plan.PlannedJob.from_json(built(site, array="0,4").planned.to_json())
    jobs = planned.jobs("note: 2 hours added\n31.1-2:1\n", "/home/ada")
    assert [(job.id, job.task_id, job.stdout) for job in jobs] == [
        ("31.1", "0", "/home/ada/job/true-31.1.out"),
        ("31.2", "4", "/home/ada/job/true-31.2.out"),
    ]
    assert planned.jobs("Unable to run job: 3 is too many\n", "/home/ada") == []


@pytest.mark.parametrize(
    ("status", "words", "certain"),
    [
        (1, b'Unable to run job: unknown resource "x"', True),
        (1, b"error: commlib error: got select error (Connection refused)", True),
        (1, b"Unable to run job: failed receiving gdi request response for mid=1", False),
        (137, b"", False),
    ],
)
def test_only_a_certain_refusal_is_one(status, words, certain):
    with nullcontext() if certain else pytest.raises(Unreachable):
        assert submit.reason_in("qsub", Result(status, b"", words))


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_refusal_behind_a_banner_has_its_reason(stream):
    banner = "=" * 40 + "\n" + "The qmaster timed out last night.\n" * 50 + "=" * 40 + "\n"
    streams = {"stdout": b"", "stderr": b""} | {stream: f"{banner}Unable to run job: no h_rt\nExiting.\n".encode()}
    assert submit.reason_in("qsub", Result(1, **streams)) == "no h_rt"


@given(st.text(min_size=1))
def test_any_program_gives_an_acceptable_default_name(program):
    assert name_problem(job_name(JobSpec(command=(program,)))) is None


@given(st.integers(MIB, 2**44), st.integers(1, 512))
def test_memory_is_never_less_than_asked_and_barely_more(site, total, slots):
    requests = resources.memory_requests({}, total, slots, 1, site)
    assert total <= resources.read(requests, slots, "smp", site).memory < total + slots * MIB


@given(st.sets(st.integers(0, 30) | st.integers(0, 10**9), min_size=1, max_size=200).map(sorted))
def test_any_indexes_come_back_from_a_listing(indexes):
    array = ids.plan_array(indexes)
    labels = ids.labels("t1", array.indexes)
    assert not any(map(name_problem, labels))
    tag, text = ids.read_labels(["other", *reversed(labels)])
    assert (tag, [ids.index_of(number, text) for number in array.numbers]) == ("t1", indexes)


@pytest.mark.parametrize("indexes", [[0], [0, 1, 2], [2, 4, 6], [1, 2, 3, 10, 20, 30, 31, 9_999_999_999]])
def test_the_script_works_out_the_same_indexes(tmp_path, indexes):
    array = ids.plan_array(indexes)
    lines = script.prelude(JobSpec(native="", array=format_tasks(indexes)), str(tmp_path), array, "")
    for number, index in zip(array.numbers, indexes, strict=True):
        env = {"JOB_ID": "1", "SGE_TASK_ID": str(number), "PATH": os.defpath}
        assert int(subprocess.check_output(["sh", "-c", lines + 'echo "$qdeck_ge_index"'], env=env)) == index
