"""qdeck never deletes the only copy of what a command wrote, unless all that it was told to keep came back."""

import os
import subprocess

import pytest

from qdeck_store.spec import Staging

EVERYTHING = Staging()
ODD = 'new\nline %n \\ "it\'s" \udcff*'


def test_without_copy_out_all_that_was_made_or_changed_comes_back(node):
    node.write({"alone": "old", "edited": "old", "disguised": "old", "removed": "old"})
    line = """printf newer >"$QDECK_FOLDER/alone"; printf new >edited; rm removed
        touch -r disguised .times; printf new >disguised; touch -r .times disguised
        mkdir -p empty/inside .hidden "$ODD" .qdeck; mkdir -m 700 private; mkfifo pipe
        printf 1 >.hidden/.dot; printf 2 >"$ODD/$ODD"; printf 3 >./-n; printf 4 >locked; chmod 0 locked
        printf 5 >.qdeck/own"""
    assert node.run(line, scratch=EVERYTHING, inputs=("alone", "edited", "disguised", "removed"), env={"ODD": ODD}) == 0
    expected = {"alone": "newer", "edited": "new", "disguised": "new", "removed": "old", ".times": ""}
    assert node.files() == expected | {".hidden/.dot": "1", f"{ODD}/{ODD}": "2", "-n": "3", "locked": "4"}
    assert (node.folder / "empty/inside").is_dir() and (node.folder / "private").stat().st_mode & 0o777 == 0o700
    assert not (node.folder / ".qdeck/own").exists() and not list(node.folder.rglob(".qdeck-part*"))
    assert (node.err, node.leftovers) == ("", [])


def test_an_input_that_is_changed_through_mmap_comes_back(node):
    node.write({"mapped": "old"})
    # Such a write changes no time, so find is kept from seeing any.
    node.wrap("find", 'for each; do shift; [ "$each" = -cnewer ] && each=-samefile; set -- "$@" "$each"; done')
    assert node.run("printf new >mapped", scratch=EVERYTHING, inputs=("mapped",)) == 0
    assert node.files() == {"mapped": "new"}


@pytest.mark.parametrize("pattern", ["reslut.txt", "input", "made-but-empty"])
def test_when_a_pattern_matches_nothing_that_was_written_everything_is_saved(node, pattern):
    node.write({"input": "in", "settings": "mine"})
    line = (
        "mkdir made-but-empty sub; printf 1 >result.txt; printf 2 >sub/.log; printf 3 >wanted; printf changed >settings"
    )
    assert node.run(line, scratch=Staging(copy_out=("wanted", pattern)), inputs=("input", "settings")) == 0
    files = node.files()
    (beside,) = [name for name in files if name.startswith("qdeck-rescued/")]
    assert (beside.endswith("/settings"), files.pop(beside)) == (True, "changed")
    assert files == {"input": "in", "settings": "mine", "result.txt": "1", "sub/.log": "2", "wanted": "3"}
    (warning,) = node.warnings
    assert f"matches {pattern}, so all that it wrote was saved" in warning and beside.rpartition("/")[0] in warning
    assert node.leftovers == []


def test_two_stars_go_to_any_depth_and_a_star_takes_dot_files(node):
    node.write({".settings": "in", "deep/er/a.dat": "in", ".qdeck/own": "no", "qdeck-checkpoints/x": "no"})
    line = """mkdir -p out/a/.b; for each in out/1 out/a/2 out/a/.b/.3; do printf x >$each.csv; done; : >out/junk
        find . -type f ! -path './out/*' | LC_ALL=C sort"""
    assert node.run(line, scratch=Staging(copy_in=("*", "**/*.dat"), copy_out=("out/**/*.csv",))) == 0
    assert node.out == "./.settings\n./deep/er/a.dat\n"
    assert sorted(name for name in node.files() if "out" in name) == ["out/1.csv", "out/a/.b/.3.csv", "out/a/2.csv"]
    assert node.err == ""


def test_the_data_behind_links_comes_back_and_other_links_stay_links(node):
    (node.root / "dataset").mkdir()
    (node.root / "dataset/big").write_text("elsewhere")
    line = """mkdir -p work/dir results "$ROOT/temporary"
        printf 1 >work/file; printf 2 >work/dir/inner; printf 3 >../above
        sleep 0.05; printf 4 >"$ROOT/temporary/file"; ln -s ../file work/dir/chained; ln -s ../../results work/dir/back
        cd results; ln -s ../work/file relative; ln -s "$QDECK_SCRATCH/work/file" absolute; ln -s ../work/dir folder
        ln -s ../../above above; ln -s "$ROOT/temporary" temporary; ln -s "$ROOT/dataset" dataset
        ln -s dataset/big indirect; ln -s nowhere dangling; ln -s loop loop; ln -s . here"""
    assert node.run(line, scratch=Staging(copy_out=("results",))) == 0, node.err
    results = node.folder / "results"
    data = {"relative": "1", "absolute": "1", "folder/inner": "2", "folder/chained": "1", "above": "3"}
    for name, text in (data | {"temporary/file": "4"}).items():
        assert ((results / name).read_text(), (results / name).resolve()) == (text, results / name)
    links = {str(path.relative_to(results)): os.readlink(path) for path in results.rglob("*") if path.is_symlink()}
    assert links == {
        "dataset": f"{node.root}/dataset",
        "indirect": f"{node.root}/dataset/big",
        "dangling": "nowhere",
        "loop": "loop",
        "here": ".",
        "folder/back": "../../results",
    }
    assert (node.err, node.leftovers) == ("", [])


def test_a_full_disk_leaves_the_previous_file_whole_and_the_rest_arrives(node):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "none", node.folder], capture_output=True).returncode:
        pytest.skip("it can't mount a small disk")
    try:
        node.write({"model.bin": "good"})
        assert node.run("head -c 400000 /dev/zero >model.bin; printf 1 >a; printf 2 >z", scratch=EVERYTHING) == 74
        assert node.files() == {"model.bin": "good", "a": "1", "z": "2"}
        assert "model.bin" in node.warnings[0] and "the data is kept" in node.warnings[1]
        assert (node.leftovers[0] / "work/model.bin").stat().st_size == 400000
    finally:
        subprocess.run(["umount", "--lazy", node.folder], check=True)


def test_tasks_that_write_one_name_keep_every_version(node):
    node.write({"out": "an earlier job's"})
    line = 'printf $QDECK_TASK_ID >out; printf same >same; until [ -e "$ROOT/go" ]; do sleep 0.1; done'
    jobs = [node.start(line, scratch=EVERYTHING, array="1-4", task=task) for task in "123"]
    (node.root / "go").touch()
    assert [job.wait(60) for job in jobs] == [0, 0, 0]
    assert node.run(line, scratch=EVERYTHING, array="1-4", task="4") == 0
    assert sorted(node.files().values()) == ["1", "2", "3", "4", "same"]
    assert node.files()["out"] == "4" and "another task" in node.warnings[0]


def test_a_file_that_was_edited_while_the_job_ran_is_kept(node):
    assert node.run('sleep 0.05; printf theirs >"$QDECK_FOLDER/out"; printf ours >out', scratch=EVERYTHING) == 0
    assert sorted(node.files().values()) == ["ours", "theirs"]


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_a_file_that_is_kept_has_its_name_until_the_result_takes_it(node, has_hard_links):
    node.wrap("mv", '[ -e "$QDECK_FOLDER/out" ] || : >"$ROOT/gap"')
    node.wrap("ln", "" if has_hard_links else "exit 1")
    node.write({"out": "old"})
    line = 'until [ "$QDECK_FOLDER/out" -nt began ]; do printf theirs >"$QDECK_FOLDER/out"; done; printf ours >out'
    assert node.run(f": >began; {line}", scratch=Staging(copy_out=("out",))) == 0
    assert sorted(node.files().values()) == ["ours", "theirs"]
    assert not (node.root / "gap").exists()


@pytest.mark.parametrize("line", ["printf 1 >../result", "printf 1 >result; cd ..; mv work moved"])
def test_what_the_command_leaves_beside_its_folder_is_saved(node, line):
    assert node.run(line, scratch=EVERYTHING) == 0
    ((name, text),) = node.files().items()
    assert (name.startswith("qdeck-rescued/"), text, node.leftovers) == (True, "1", [])
    assert "beside its scratch folder" in node.warnings[-1]


def test_a_broken_link_among_the_inputs_is_named_and_stops_nothing(node):
    node.write({"data/a": "1"})
    (node.folder / "data/lock").symlink_to("nowhere")
    os.mkfifo(node.folder / "data/pipe")
    assert (node.run("ls data", scratch=Staging(copy_in=("data",))), node.out) == (0, "a\n")
    assert node.warnings == ["These inputs are broken links, and were left out: data/lock."]


def test_nothing_is_deleted_when_the_results_cannot_be_listed(node):
    node.wrap("awk", '[ ! -e "$ROOT/broken" ] || exit 2')
    assert node.run('printf 1 >result; touch "$ROOT/broken"', scratch=EVERYTHING) == 74
    assert (node.leftovers[0] / "work/result").exists()


def test_ten_thousand_files_take_few_processes(node):
    node.write({f"in/{number % 10}/{number}": "" for number in range(5000)})
    for tool in ("awk", "cat", "cksum", "cmp", "cp", "find", "ln", "mkdir", "mv", "printf", "realpath", "rm", "stat"):
        node.wrap(tool, 'echo >>"$ROOT/calls"')
    line = "mkdir out; cd out; n=0; while [ $((n += 1)) -le 5000 ]; do : >$n; done"
    assert node.run(line, scratch=Staging(copy_in=("in/**",))) == 0
    assert len(node.files()) == 10_000 and len((node.root / "calls").read_text()) < 400


@pytest.mark.parametrize("copy_in", [(), ("*",)])
def test_a_restarted_task_keeps_the_version_of_another_task(node, copy_in):
    node.write({"input": "in"})
    line, scratch = '[ "$JOB" != 2 ] && printf $TASK >out', Staging(copy_in=copy_in)
    assert [node.run(line, scratch=scratch, array="1-2", task=task) for task in "12"] == [0, 1]
    assert node.run(line, scratch=scratch, array="2", task="2", tag="restart") == 0
    assert sorted(node.files().values()) == ["1", "2", "in"]
    assert node.files()["out"] == "2" and "another task" in node.warnings[0]


def test_a_restarted_task_replaces_its_own_results_and_inputs_without_a_word(node):
    keys = {"scratch": EVERYTHING, "array": "1-2", "task": "2", "inputs": ("table",)}
    line = (
        "case $JOB in 1) printf half >out ;; 2) printf other >log ;; 3) printf whole >out; printf used >table ;; esac"
    )
    node.write({"table": "first"})
    assert [node.run(line, tag=tag, **keys) for tag in ("first", "second")] == [0, 0]
    node.write({"table": "mended"})
    assert node.run(line, tag="third", **keys) == 0
    assert (node.files(), node.warnings) == ({"out": "whole", "log": "other", "table": "used"}, [])


COUNT = 'n=$(($(cat state 2>/dev/null) + 1)); printf $n >state; printf "step $n;" >>steps; [ $n -eq 3 ]'


def test_a_resumed_run_keeps_the_part_of_a_result_that_the_run_before_wrote(node):
    scratch = Staging(checkpoint=("state",))
    assert [node.run(COUNT, scratch=scratch, tag=tag) for tag in "abc"] == [1, 1, 0]
    assert sorted(node.files().values()) == ["3", "step 1;", "step 2;", "step 3;"]
    (warning,) = node.warnings
    assert "add them to checkpoint" in warning and warning.endswith(": steps.")


def test_a_result_that_is_in_the_checkpoint_grows_from_run_to_run(node):
    scratch = Staging(checkpoint=("state", "steps"))
    assert [node.run(COUNT, scratch=scratch, tag=tag) for tag in "abc"] == [1, 1, 0]
    assert (node.files(), node.warnings) == ({"state": "3", "steps": "step 1;step 2;step 3;"}, [])


def test_a_resumed_run_replaces_the_result_of_a_job_that_had_finished(node):
    line = '[ -e state ] || { printf 1 >state; exit 1; }; printf "$JOB" >result'
    scratch = Staging(checkpoint=("state",))
    assert [node.run(line, scratch=scratch, tag=tag) for tag in "abcd"] == [1, 0, 1, 0]
    assert (node.files()["result"], node.warnings) == ("4", [])


@pytest.mark.parametrize("copy_out", [(), ("log",), ("answer",)])
def test_a_typo_in_checkpoint_is_named_and_costs_a_stopped_job_no_file(node, copy_out):
    line = 'printf 1 >log; printf precious >state; touch "$ROOT/ready"; sleep 60'
    job = node.start(line, scratch=Staging(copy_out=copy_out, checkpoint=("sttae",)))
    node.wait_for("ready")
    job.terminate()
    job.wait(60)
    assert node.files() == {"log": "1", "state": "precious"}
    (warning,) = node.warnings
    assert "In checkpoint, nothing that the command wrote matches sttae" in warning
