"""From a job file and flags to a spec."""

from dataclasses import replace

import pytest

from qdeck_store.config.editing import save_job_file
from qdeck_store.errors import UsageError
from qdeck_store.jobfile.building import build_spec, read_job_file
from qdeck_store.spec import JobSpec, Parallel, Staging
from qdeck_store.text.typed_json import from_json, to_json
from qdeck_store.text.units import GIB

JOB = """\
name = "pi"  # short
command = ["./calcpi", 1000]
memory = "2G"
time = "1h"
array = "1-50%5"
env = { MODE = "fast", Seed = 7 }

[scratch]
copy_out = "result-*.txt"

[clusters.big]
memory = "8G"
env = { MODE = "exact" }
"""


@pytest.fixture
def job_file(tmp_path):
    path = tmp_path / "job.toml"
    path.write_text(JOB)
    return path


def test_flags_outrank_a_clusters_overrides_which_outrank_the_file(job_file):
    plain = read_job_file(job_file).spec_for("other", {})
    assert (plain.command, plain.memory, plain.time) == (("./calcpi", "1000"), 2 * GIB, 3600)
    assert (plain.array, plain.throttle, plain.scratch.copy_out) == ("1-50", 5, ("result-*.txt",))
    big = read_job_file(job_file).spec_for("big", {"time": "2h", "env": ("EXTRA=a=b",)})
    assert (big.memory, big.time, big.env) == (8 * GIB, 7200, {"MODE": "exact", "Seed": "7", "EXTRA": "a=b"})


def test_a_spec_survives_the_store_without_its_secrets(tmp_path):
    values = {"command": ["a", "\udce9\n"], "pass_env": "KEY", "parallel": "MPI", "scratch": {"checkpoint": "s"}}
    spec = build_spec(values, tmp_path, {"KEY": "hunter2"})
    stored = to_json(spec.without_secrets())
    assert "hunter2" not in stored + repr(spec)
    assert replace(from_json(stored, JobSpec), secrets={"KEY": "hunter2"}) == spec
    assert spec.parallel is Parallel.MPI


def test_a_command_in_one_string_is_a_shell_line(tmp_path):
    assert build_spec({"command": "python train.py --lr=0.1"}, tmp_path).command == ("python", "train.py", "--lr=0.1")
    assert build_spec({"command": "a | b > $OUT"}, tmp_path).command == ("sh", "-c", "a | b > $OUT")
    assert build_spec({"command": "exit 3"}, tmp_path).command == ("sh", "-c", "exit 3")


def test_a_native_script_saved_on_windows(tmp_path):
    (tmp_path / "job.sh").write_bytes(b"\xef\xbb\xbf#!/bin/sh\r\necho caf\xe9\r\n")
    native = read_job_file(tmp_path / "job.sh").spec_for("any", {}).native
    assert native.encode("utf-8", "surrogateescape") == b"#!/bin/sh\necho caf\xe9\n"


@pytest.mark.parametrize(
    ("values", "shape"),
    [
        ({"nodes": 2, "per_node": 4}, (8, 2, 4)),
        ({"slots": 8, "per_node": 4}, (8, 2, 4)),
        ({"slots": 3}, (3, None, None)),
    ],
)
def test_the_shape_is_completed(tmp_path, values, shape):
    spec = build_spec({"command": ["a"], **values}, tmp_path)
    assert (spec.slots, spec.nodes, spec.per_node) == shape


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"memroy": "1G"}, "did you mean 'memory'"),
        ({"scratch": {"copyout": []}}, "did you mean 'copy_out'"),
        ({"scratch": {"copy_out": "../x"}}, "inside the job's folder"),
        ({"copy_out": "x"}, r"copy_out belongs under \[scratch]"),
        ({"scratch": {"time": "1h"}}, "time belongs above"),
        ({"scratch": {"checkpoint_every": "5m"}}, "checkpoint_every: there is nothing to save"),
        ({"memory": 4096}, "memory: .*needs a unit"),
        ({"array": 50}, '"1-50"'),
        ({"slots": 7, "nodes": 2, "per_node": 4}, "not nodes times per_node"),
        ({"slots": 0}, "at least 1"),
        ({"parallel": "smp", "nodes": 2}, "one node"),
        ({"parallel": "shards"}, "how many shards"),
        ({"throttle": 2}, "only an array"),
        ({"env": {"A B": "c"}}, "not a variable name"),
        ({"pass_env": "UNSET_ON_PURPOSE"}, "is not set here"),
        ({"script": "run.sh"}, "can't both be given"),
    ],
)
def test_a_mistake_names_its_key(tmp_path, values, complaint):
    with pytest.raises(UsageError, match=complaint):
        build_spec({"command": ["a"], **values}, tmp_path)


def test_saving_keeps_comments_and_other_keys(job_file):
    save_job_file(job_file, {"name": "pi", "memory": "4G", "time": "", "slots": 2})
    spec = read_job_file(job_file).spec_for("other", {})
    assert (spec.memory, spec.time, spec.slots, spec.array) == (4 * GIB, None, 2, "1-50")
    assert "# short" in job_file.read_text()
    save_job_file(job_file, {"scratch": {}})
    assert read_job_file(job_file).spec_for("other", {}).scratch == Staging()
