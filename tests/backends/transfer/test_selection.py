"""Which files an upload takes, and under what names."""

import os

import pytest

from qdeck_backends.transfer.selection import select
from qdeck_store.errors import UsageError
from qdeck_store.spec import JobSpec


@pytest.fixture
def make(tmp_path):
    def make(*names):
        for name in names:
            (tmp_path / "job" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "job" / name).touch()
        return tmp_path / "job"

    return make


@pytest.fixture
def pick(tmp_path):
    def pick(*patterns, **keys):
        upload = tuple(each.format(root=tmp_path) for each in patterns)
        return select(JobSpec(upload=upload, origin=str(tmp_path / "job"), **keys))

    return pick


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["./run", "data/", "run"], {"run": "job/run", "data": "job/data"}),
        (["data/*.csv"], {"data/a.csv": "job/data/a.csv", "data/b.csv": "job/data/b.csv"}),
        (["data/a.csv", "data"], {"data": "job/data"}),
        (["odd[1]"], {"odd[1]": "job/odd[1]"}),
        (["../other/run", "{root}/job/data/a.csv"], {"run": "other/run", "a.csv": "job/data/a.csv"}),
        (["{root}/oth*/*"], {"run": "other/run", "data": "other/data"}),
        (["."], {"run": "job/run", "data": "job/data", "odd[1]": "job/odd[1]"}),
    ],
)
def test_uploads_keep_relative_paths(make, pick, tmp_path, patterns, expected):
    make("run", "data/a.csv", "data/b.csv", "odd[1]", "../other/run", "../other/data/c")
    assert {name: str(path.relative_to(tmp_path)) for name, path in pick(*patterns).inputs.items()} == expected


@pytest.mark.parametrize(
    ("patterns", "problem"),
    [
        (["absent"], "nothing matches 'absent'"),
        ([""], "nothing matches ''"),
        (["*.txt"], "nothing matches"),
        ([".en*"], "sent only when named: .env"),
        (["run", "../other/run"], "both need the name 'run'"),
        (["data/a.csv", "../other/data"], "both need the name 'data'"),
        (["/dev/null"], "neither a file nor a folder"),
    ],
)
def test_bad_uploads_are_named(make, pick, patterns, problem):
    make("run", ".env", "data/a.csv", "../other/run", "../other/data/c")
    with pytest.raises(UsageError, match=problem):
        pick(*patterns)


@pytest.mark.parametrize("pattern", [".", "*", "**", "**/*"])
def test_tools_and_secrets_stay_behind_at_any_depth(make, pick, pattern):
    kept = ["env/gym.py", "src/.gitignore", "src/environment.yml"]
    tools = [".git/HEAD", "src/.git", ".hg/x", ".venv/x", "py/pyvenv.cfg", "conda/conda-meta/x", "src/__pycache__/x"]
    make(*kept, *tools, "target/CACHEDIR.TAG", ".env", "src/.env.local", "prod.env", "a\nb/.env", ".qdeck/records/x")
    selection = pick(pattern)
    assert sorted(selection.files) == kept
    assert len(selection.notes()) == 1 and "\n" not in selection.notes()[0]


def test_what_is_named_is_sent_whatever_the_rules(make, pick):
    make(".env", ".git/HEAD", "build/app", "build/app.o", "build/.env", "notes").joinpath(".qdeckignore").write_text(
        "build/\n*.o\nnotes\n"
    )
    selection = pick(".", ".env", ".git", "build", "notes", exclude=("notes",))
    assert sorted(selection.files) == [".env", ".git/HEAD", ".qdeckignore", "build/app", "notes"]
    assert sorted(selection.left_out) == ["build/.env", "build/app.o"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_ignore_files_work_as_gits_do_however_they_were_saved(make, pick, encoding):
    root = make("a.log", "keep.log", "top", "src/top", "src/b.log", "src/c", "c", "raw/x", ".envrc")
    (root / ".qdeckignore").write_bytes("*.log  \r\n!keep.log\r\n# c\r\n/top\r\n./raw\r\n!.envrc".encode(encoding))
    (root / "src/.qdeckignore").write_text("c\n!b.log\n.qdeckignore\n")
    assert sorted(pick(".").files) == [".envrc", ".qdeckignore", "c", "keep.log", "src/b.log", "src/top"]
    assert sorted(pick("src").files) == ["src/b.log", "src/top"]


@pytest.mark.parametrize("exclude", ["raw", "raw/", "data/raw", "./data/raw/", "**/raw", "{root}/job/data/raw", "x*"])
def test_exclude_is_understood_as_people_type_it(make, pick, tmp_path, exclude):
    make("data/raw/x", "data/y")
    exclude = (exclude.format(root=tmp_path),)
    assert list(pick(".", exclude=exclude).files) == list(pick("data", exclude=exclude).files) == ["data/y"]
    assert list(pick("{root}/job", exclude=exclude).files) == ["job/data/y"]


def test_a_link_is_followed_only_to_what_is_sent_anyway(make, pick):
    root = make("src/a", "src/.env", "lib/b", ".env", "../secret/key")
    links = {"in": "a", "lib": "../lib", "out": "../../secret", "key": "../../secret/key", "hidden": "../.env"}
    for name, target in (links | {"loop": "..", "broken": "no"}).items():
        (root / "src" / name).symlink_to(target)
    selection = pick(".")
    assert sorted(selection.files) == ["lib/b", "src/a", "src/in", "src/lib/b"]
    assert sorted(selection.skipped) == ["src/broken", "src/loop"]
    assert {"src/out", "src/key", "src/hidden"} < set(selection.left_out)
    assert sorted(pick("src").files) == sorted(pick("**/src/*").files) == ["src/a", "src/in"]
    assert sorted(pick("src/out", "src/key").files) == ["src/key", "src/out/key"]


def test_an_odd_file_stops_the_upload_only_if_the_job_needs_it(make, pick):
    root = make("data/a", "target/CACHEDIR.TAG", "target/app")
    os.mkfifo(root / "data/pipe")
    (root / "data/broken").symlink_to("absent")
    assert set(pick(".", command=("cat", "data/a")).skipped) == {"data/pipe", "data/broken"}
    for name in ("data/pipe", "data/broken"):
        with pytest.raises(UsageError, match=f"{name}, which can't be sent"):
            pick(".", command=("sh", "-c", f"wc <./{name}"))
    with pytest.raises(UsageError, match="name target/app in upload"):
        pick(".", command=("./target/app",))
    assert "target/app" in pick(".", "target/app", command=("./target/app",)).files


def test_a_projects_ignore_file_holds_wherever_the_job_starts_from(make, tmp_path):
    root = make(".git/HEAD", "jobs/job.toml", "src/main", "src/a.key", "src/private/b")
    (root / ".qdeckignore").write_text("*.key\nsrc/private/\n")
    (tmp_path / ".qdeckignore").write_text("main\n")
    assert list(select(JobSpec(upload=("../src",), origin=str(root / "jobs"))).files) == ["src/main"]
    assert list(select(JobSpec(upload=(".",), origin=str(root / "src"))).files) == ["main"]


def test_earlier_results_are_said_to_stay_behind_only_if_the_command_names_one(make, pick):
    make("main.py", "runs/.qdeck-results", "runs/hpc-1/model.pt")
    assert pick(".", command=("python", "main.py")).notes() == []
    assert pick(".", command=("cat", "runs/hpc-1/model.pt")).notes() == ["Left out of the upload: runs/."]
