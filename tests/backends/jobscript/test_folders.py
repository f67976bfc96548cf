"""The job's folder, and what is uploaded to it."""

import pytest

from qdeck_backends.jobscript import job_folder, safe_name, upload_map
from qdeck_store.config import ClusterConfig
from qdeck_store.errors import UsageError
from qdeck_store.spec import JobSpec


@pytest.mark.parametrize(
    ("host", "keys", "expected"),
    [
        ("hpc", {}, "/home/me/qdeck-jobs/pi-t1"),
        ("hpc", {"workdir": "runs/a"}, "/home/me/runs/a"),
        ("hpc", {"workdir": "~"}, "/home/me"),
        ("hpc", {"workdir": "/data/a/"}, "/data/a"),
        (None, {}, "/here"),
        (None, {"upload": ("a",)}, "/home/me/qdeck-jobs/pi-t1"),
        (None, {"workdir": "../runs"}, "/runs"),
        (None, {"workdir": "~/runs"}, "/home/me/runs"),
    ],
)
def test_the_folder(host, keys, expected):
    config = ClusterConfig("c", "slurm", host=host)
    assert job_folder(JobSpec(name="pi", origin="/here", **keys), "t1", config, "/home/me") == expected


@pytest.mark.parametrize(("name", "expected"), [("../a b/%j$X", "a_b_j_X"), ("..", "job"), ("x" * 300, "x" * 60)])
def test_names_are_safe_in_paths(name, expected):
    assert safe_name(JobSpec(name=name)) == expected


@pytest.fixture
def uploads(tmp_path):
    for name in ("job/run", "job/data/a.csv", "job/data/b.csv", "job/odd[1]", "other/run", "other/data/c"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()

    def mapped(*patterns):
        spec = JobSpec(upload=tuple(each.format(root=tmp_path) for each in patterns), origin=str(tmp_path / "job"))
        return {name: str(path.relative_to(tmp_path)) for name, path in upload_map(spec).items()}

    return mapped


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["./run", "data/", "run"], {"run": "job/run", "data": "job/data"}),
        (["data/*.csv"], {"data/a.csv": "job/data/a.csv", "data/b.csv": "job/data/b.csv"}),
        (["data/a.csv", "data"], {"data": "job/data"}),
        (["odd[1]"], {"odd[1]": "job/odd[1]"}),
        (["../other/run", "{root}/job/data/a.csv"], {"run": "other/run", "a.csv": "job/data/a.csv"}),
        (["."], {"run": "job/run", "data": "job/data", "odd[1]": "job/odd[1]"}),
    ],
)
def test_uploads_keep_relative_paths(uploads, patterns, expected):
    assert uploads(*patterns) == expected


@pytest.mark.parametrize(
    ("patterns", "problem"),
    [
        (["absent"], "nothing matches 'absent'"),
        (["*.txt"], "nothing matches"),
        (["run", "../other/run"], "both need the name 'run'"),
        (["data/a.csv", "../other/data"], "both need the name 'data'"),
        (["/dev/null"], "neither a file nor a folder"),
    ],
)
def test_bad_uploads_are_named(uploads, patterns, problem):
    with pytest.raises(UsageError, match=problem):
        uploads(*patterns)
