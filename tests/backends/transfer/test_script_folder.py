"""What goes with a script that gives no `upload`."""

import pytest

from qdeck_backends.transfer import selection
from qdeck_backends.transfer.named_files import folder_to_send
from qdeck_store.errors import UsageError
from qdeck_store.spec import JobSpec


@pytest.fixture
def send(tmp_path):
    """A name that ends in a slash is an empty folder."""

    def send(script, files, **keys):
        for name, text in (files | {"job.sh": script}).items():
            (tmp_path / f"{name}x").parent.mkdir(parents=True, exist_ok=True)
            if not name.endswith("/"):
                (tmp_path / name).write_text(text)
        source = str(tmp_path / "job.sh")
        spec = JobSpec(native=script, source=source, origin=str(tmp_path), upload=(".",), sends_folder=True, **keys)
        return selection.select(spec)

    return send


def test_the_folder_goes_without_what_git_ignores_and_the_user_is_told(send):
    files = {
        ".gitignore": "*.o\n[\n",
        "a.py": "",
        "a.o": "",
        "lib/.gitignore": "!keep.o",
        "lib/keep.o": "",
        "empty/": "",
    }
    found = send("python a.py", files | {".env": "KEY=1"})
    assert set(found.files) == {".gitignore", "a.py", "job.sh", "lib/.gitignore", "lib/keep.o"}
    assert "empty" in found.folders
    assert "5 files" in found.notes()[0]
    assert found.notes()[1] == "Left out of the upload: .env, a.o."


@pytest.mark.parametrize(
    "script",
    [
        "sort data/in-1.txt",
        'sort <"./data/in-${SLURM_ARRAY_TASK_ID}.txt"',
        "run --input=$SLURM_SUBMIT_DIR/data/in-1.txt",
        'cat "$(dirname "$0")"/data/*.txt',
        "cat $HERE/data/in-1.txt",
        "echo $(cat data/in-1.txt)",
        "#SBATCH --input=data/in-%a.txt",
        "bash step.sh",
    ],
)
def test_an_ignored_input_goes_if_the_script_names_it(send, script):
    found = send(script, {".gitignore": "data/", "data/in-1.txt": "", "data/other": "", "step.sh": "wc data/in-1.txt"})
    assert {name for name in found.files if name.startswith("data")} == {"data/in-1.txt"}


@pytest.mark.parametrize("script", ["# reads data", "echo 'data is next'", "cd $SCRATCH/data", "cat ~/data/in", "ls *"])
def test_a_word_that_only_looks_like_an_ignored_folder_sends_nothing(send, script):
    assert set(send(script, {".gitignore": "data", "data/in": ""}).files) == {".gitignore", "job.sh"}


def test_ignored_folders_for_logs_and_results_arrive_empty(send):
    script = "#SBATCH -o logs/%j.out\n#$ -e errors/\nmkdir -p plots\nrun >out/$ID.txt"
    files = dict.fromkeys(("logs/1.out", "errors/1", "plots/1", "out/1.txt", "cache/1"), "")
    found = send(script, files | {".gitignore": "*/"})
    assert (set(found.folders), set(found.files)) == ({"logs", "errors", "plots", "out"}, {".gitignore", "job.sh"})


def test_naming_a_secret_or_an_excluded_file_does_not_send_it(send):
    found = send("source .env; cat big", {".env": "KEY=1", "big": ""}, exclude=("big",))
    assert (set(found.files), found.left_out) == ({"job.sh"}, [".env", "big"])


def test_from_the_home_only_named_files_go(send, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    files = {"list.txt": "", "my input": "", "taxes.pdf": "", ".bashrc": "", "logs/": ""}
    found = send("#SBATCH -o logs/%j\nsource $HOME/.bashrc; cat list.txt", files, args=("my input",))
    assert (set(found.files), set(found.folders)) == ({"job.sh", "list.txt", "my input"}, {"logs"})
    (note,) = found.notes()
    assert "is your home folder, so only the files that the script names" in note


def test_from_a_large_folder_only_named_files_go_however_large_they_are(send, monkeypatch):
    monkeypatch.setattr(selection, "MOST_BYTES", 10)
    files = {"model.bin": "x" * 99, "data/movie.mp4": "x" * 99, "a.py": ""}
    found = send("run model.bin", files)
    assert set(found.files) == {"job.sh", "model.bin"}
    assert "holds more than" in found.summary
    with pytest.raises(UsageError, match="the script names data/"):
        send("run data", files)


def test_data_goes_with_the_folder_however_large_it_is(send, monkeypatch):
    monkeypatch.setattr(selection, "MOST_BYTES", 10)
    found = send("run", {"movies/a.mp4": "x" * 99, "model.bin": "x" * 99, "a.py": ""}, data=("movies", "model.bin"))
    assert set(found.files) == {"job.sh", "a.py", "movies/a.mp4", "model.bin"}
    assert found.data == {"movies/a.mp4", "model.bin"}


def test_data_goes_even_if_git_ignores_its_kind_of_file(send):
    found = send("run", {".gitignore": "*.csv", "tables/a.csv": "", "b.csv": ""}, data=("tables",))
    assert (set(found.files), found.left_out) == ({".gitignore", "job.sh", "tables/a.csv"}, ["b.csv"])


def test_data_goes_from_the_home_although_the_script_does_not_name_it(send, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    found = send("run", {"tables/a.csv": "", "taxes.pdf": ""}, data=("tables",))
    assert set(found.files) == {"job.sh", "tables/a.csv"}


@pytest.mark.parametrize(("upload", "sent"), [("tables", {"tables/a.csv"}), (".", set())])
def test_a_run_from_the_home_takes_a_folder_that_upload_names_but_never_the_home(tmp_path, monkeypatch, upload, sent):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables/a.csv").touch()
    (tmp_path / "taxes.pdf").touch()
    spec = JobSpec(command=("run",), project=str(tmp_path), origin=str(tmp_path), upload=(upload,))
    assert set(selection.select(spec).files) == sent


def test_a_script_that_is_submitted_from_above_takes_the_folder_where_its_files_are(tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "train.py").touch()
    where = {"source": str(tmp_path / "jobs/run.sh"), "origin": str(tmp_path)}
    assert folder_to_send(JobSpec(native="python train.py", **where)) == tmp_path
    assert folder_to_send(JobSpec(native="hostname", **where)) == tmp_path / "jobs"
