"""`run` in the cases that are the same on every backend. The contract suite has the others."""

import subprocess
from pathlib import Path

import pytest

from qdeck_backends.testing.suite.runs import ref_of
from qdeck_backends.testing.suite.transfers import texts, write


def git(qdeck, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return subprocess.check_output(["git", *identity, *words], cwd=qdeck.cwd, env=qdeck.env, text=True).strip()


def sent(qdeck, *options):
    lines = qdeck.run("run", *options, "--", "find", ".", "-type", "f").stdout.split()
    return {line[2:] for line in lines if not line.startswith(("./.qdeck", "./find-"))}


def held(qdeck, *words):
    return qdeck.run("run", "--detach", "--hold", *words).stdout.strip()


def test_all_work_goes_but_for_secrets_what_git_ignores_and_earlier_results(qdeck):
    git(qdeck, "init")
    write(qdeck.cwd, old="", build__forced="", build__junk="", private="", **{".env": "", ".gitignore": "build/\n"})
    git(qdeck, "add", "--force", "old", "build/forced", ".gitignore")
    git(qdeck, "commit", "-m", "Start")
    (qdeck.cwd / ".git/info/exclude").write_text("private\n")
    (qdeck.cwd / ".env").rename(qdeck.cwd / "build/.env")
    assert sent(qdeck) == {"old", "build/forced", ".gitignore"}
    assert (qdeck.job("last")["git_commit"], qdeck.job("last")["git_dirty"]) == (git(qdeck, "rev-parse", "HEAD"), False)
    assert git(qdeck, "status", "--porcelain") == ""

    write(qdeck.cwd, new="", **{".env": "TOKEN=1"})
    assert sent(qdeck, "--upload", "build/junk") == {"old", "new", "build/forced", "build/junk", ".gitignore"}
    assert "(dirty)" in qdeck.run("show", "last").stdout


def test_a_folder_of_the_users_own_called_runs_is_sent_without_the_results_in_it(qdeck):
    write(qdeck.cwd, runs__plan="")
    assert sent(qdeck) == sent(qdeck) == {"runs/plan"}
    assert (qdeck.cwd / "runs/local-1/find-1.out").exists()


def test_the_home_folder_is_never_sent_whole(qdeck):
    qdeck.cwd = qdeck.root
    write(qdeck.root, **{".ssh__key": "secret", ".git__HEAD": "", "script.sh": "find . -name key"})
    done = qdeck.run("run", "--", "sh", "script.sh")
    assert done.stdout == "" and "is your home folder" in done.stderr


def test_flags_outrank_the_projects_defaults_whose_paths_start_at_its_root(qdeck):
    write(qdeck.cwd, a__b__x="", **{"qdeck.toml": 'name = "usual"\nresults = "out"\nenv = {A = "1", B = "2"}\n'})
    project, qdeck.cwd = qdeck.cwd, qdeck.cwd / "a/b"
    assert (
        qdeck.run("run", "--env", "B=3", "--", "sh", "-c", "echo $A $B ${PWD##*/} >made; cat made").stdout == "1 3 b\n"
    )
    assert qdeck.job("last")["name"] == "usual" and (project / "out/local-1/a/b/made").exists()
    (project / "qdeck.toml").write_text("memroy = '1G'")
    assert "qdeck.toml: unknown key 'memroy'" in qdeck.run("run", "--", "true", status=2).stderr


def test_a_waiting_job_keeps_its_snapshot_and_a_restart_takes_the_edit_or_not(qdeck):
    write(qdeck.cwd, code="one\n")
    ref = held(qdeck, "--", "sh", "-c", "cat code; echo spoilt >code")
    write(qdeck.cwd, code="two\n")
    qdeck.run("release", ref)
    qdeck.run("wait", ref)
    assert qdeck.run("logs", ref).stdout == "one\n"
    again = qdeck.run("restart", ref, "--same-code").stdout.strip()
    qdeck.run("wait", again)
    assert qdeck.run("logs", again).stdout == "one\n"


def test_results_come_although_the_daemon_was_down_when_the_job_ended(qdeck, wait_until):
    line = f"until [ -e {qdeck.root}/go ]; do sleep 0.1; done; echo done >out; mkdir __pycache__; : >__pycache__/x"
    ref = qdeck.run("run", "--detach", "--", "sh", "-c", f"{line}; touch {qdeck.root}/over").stdout.strip()
    qdeck.wait_for(ref, "running")
    qdeck.run("daemon", "stop")
    (qdeck.root / "go").touch()
    wait_until((qdeck.root / "over").exists)
    qdeck.run("daemon", "start")
    qdeck.wait_for(ref, "succeeded", results_state="here")
    assert set(texts(qdeck.cwd / "runs/local-1")) == {"out", "sh-1.out", "sh-1.err"}


def test_a_cache_that_may_hold_work_is_named_and_never_cleaned_unasked(qdeck):
    done = qdeck.run("run", "--", "sh", "-c", "mkdir .cache __pycache__; echo x | tee .cache/model __pycache__/a")
    assert ".cache" in done.stderr and "__pycache__" not in done.stderr
    assert ".cache/model" in qdeck.run("clean", "--yes").stdout
    qdeck.run("fetch", ref_of(done), "--all", "--to", "all")
    assert (qdeck.cwd / "all/.cache/model").read_text() == "x\n"


def test_clean_keeps_results_whose_copy_here_has_gone(qdeck):
    qdeck.run("run", "--", "sh", "-c", "echo only >result")
    (qdeck.cwd / "runs/local-1/result").unlink()
    assert "never fetched: result" in qdeck.run("clean", "--yes").stdout
    qdeck.run("fetch", "local:1")
    assert (qdeck.cwd / "runs/local-1/result").read_text() == "only\n"


def test_two_clusters_with_one_job_root_take_a_project_at_once(qdeck):
    qdeck.configure(one={"scheduler": "local"}, two={"scheduler": "local"})
    (qdeck.cwd / "large").write_bytes(bytes(9_000_000))
    runs = [qdeck.terminal("run", "-c", name, "--", "wc", "-c", "large") for name in ("one", "two")]
    assert [(each.wait_exit(), "9000000 large" in each.text) for each in runs] == [(0, True)] * 2


def test_results_over_the_limit_are_listed_and_left_to_the_user(qdeck):
    done = qdeck.run("run", "--", "sh", "-c", "truncate -s 20G huge; echo small >small")
    assert "huge (20G)" in done.stderr and "qdeck fetch local:1" in done.stderr
    assert not (qdeck.cwd / "runs/local-1/huge").exists()
    qdeck.run("fetch", "last", "small")
    assert (qdeck.cwd / "runs/local-1/small").read_text() == "small\n"
    assert qdeck.job("last")["results_state"] == "too-large"


def test_a_result_that_cannot_come_makes_a_failure_of_a_success(qdeck):
    (qdeck.cwd / "runs").write_text("not a folder")
    assert "could not be brought" in qdeck.run("run", "--", "true", status=1).stderr


@pytest.mark.parametrize(("answer", "state"), [("d", "running"), ("k", "cancelled")])
def test_ctrl_c_asks_whether_to_detach_or_kill(qdeck, answer, state):
    terminal = qdeck.terminal("run", "--", "sh", "-c", "echo begun; sleep 600")
    terminal.wait_for("begun")
    terminal.type(b"\x03")
    terminal.wait_for("[d]etach")
    terminal.type(f"{answer}\n")
    assert terminal.wait_exit() != 0
    assert qdeck.job("last")["state"] == state and terminal.text.count("begun") == 1


def test_it_says_why_the_job_waits_and_follows_it_through_a_restart_of_the_daemon(qdeck):
    terminal = qdeck.terminal("run", "--hold", "--name", "patient", "--", "sh", "-c", "echo begun; kill -9 $$")
    terminal.wait_for("local:1 is held")
    qdeck.run("daemon", "stop")
    qdeck.run("release", "patient")
    assert terminal.wait_exit() == 137 and "begun" in terminal.text


def test_a_name_is_a_ref_only_while_one_live_job_has_it(qdeck):
    first = held(qdeck, "--name", "twin", "--", "true")
    assert qdeck.job("twin")["ref"] == qdeck.job("local:last")["ref"] == first
    second = held(qdeck, "--name", "twin", "--after", "last", "--", "true")
    assert f"{first}, {second}" in qdeck.run("kill", "twin", status=2).stderr.replace(" and ", ", ")
    held(qdeck, "--name", "77", "--", "true")
    assert "No job 77" in qdeck.run("kill", "77", status=2).stderr


def test_a_filter_kills_only_the_jobs_and_tasks_that_match_after_asking(qdeck):
    spared, array = (
        held(qdeck, "--name", "keep", "--", "true"),
        held(qdeck, "--array", "1-3", "--name", "x", "--", "true"),
    )
    qdeck.run("kill", "--filter", "name:x", status=1, input="n\n")
    qdeck.run("kill", "--filter", " ", "--yes", status=2)
    qdeck.run("kill", "--filter", "id:2_2", "--yes")
    assert qdeck.job(array)["tasks"] == {"held": 2, "cancelled": 1}
    qdeck.run("kill", "--filter", "name:x state:held", input="y\n")
    assert [job["ref"] for job in qdeck.json("jobs")] == [spared]


def test_clean_spares_live_jobs_unfetched_results_and_the_users_own_folders(qdeck):
    write(qdeck.cwd, code="")
    qdeck.run("run", "--", "echo", "fetched")
    unfetched = qdeck.submit("local", "--upload", "code", "--", "sh", "-c", "echo only copy >result")
    given = qdeck.submit("local", "--upload", "code", "--workdir", "~/qdeck-jobs/mine", "--", "true")
    qdeck.run("wait", unfetched, given)
    live = held(qdeck, "--", "true")
    folders = {ref: Path(qdeck.job(ref)["workdir"]) for ref in ("local:1", unfetched, given, live)}

    def left():
        return {ref for ref, folder in folders.items() if folder.exists()}

    qdeck.run("clean", input="n\n", status=1)
    qdeck.run("clean", "--older", "1d", "--unfetched", "--yes")
    # As from a script whose variable is unset.
    qdeck.run("clean", "--older", "", "--unfetched", "--yes", status=2)
    assert left() == set(folders)
    assert "never fetched" in qdeck.run("clean", input="y\n").stdout
    assert left() == {unfetched, given, live}
    qdeck.run("clean", "--unfetched", "--yes")
    assert left() == {given, live}

    qdeck.run("kill", live, "--yes")
    qdeck.run("clean", "--yes")
    assert not list((qdeck.root / "qdeck-jobs/.qdeck-snapshots").iterdir())
    again = qdeck.run("restart", "local:1").stdout.strip()
    qdeck.run("wait", again)
    assert (Path(qdeck.job(again)["workdir"]) / "code").exists()


@pytest.mark.clusters("slurm")
def test_a_write_to_a_shared_file_is_explained_and_the_advice_works(qdeck, bed):
    qdeck.configure(hpc=bed.cluster("slurm"))
    (qdeck.cwd / "model.bin").write_bytes(bytes(3 * 2**20))
    line = ["--", "sh", "-c", "echo more >>model.bin"]
    failed = ref_of(qdeck.run("run", *line, status=2))
    assert "`--writable model.bin`" in qdeck.run("why", failed).stdout
    qdeck.run("run", "--writable", "model.bin", *line)
    assert qdeck.run("run", "--", "wc", "-c", "model.bin").stdout == f"{3 * 2**20} model.bin\n"


NATIVE = {
    "slurm": "#!/bin/sh\n#SBATCH -o logs/%j.out\nsh step.sh\n",
    "gridengine": "#!/bin/sh\n#$ -cwd\nsh step.sh\n",
    "htcondor": "executable = step.sh\noutput = out\nshould_transfer_files = YES\nqueue\n",
}


@pytest.mark.parametrize("service", [pytest.param(name, marks=pytest.mark.clusters(name)) for name in NATIVE])
def test_a_script_of_the_schedulers_own_kind_runs_in_its_subfolder_of_the_snapshot(qdeck, bed, service):
    qdeck.configure(hpc=bed.cluster(service))
    write(qdeck.cwd, sub__job=NATIVE[service], **{"sub__step.sh": "#!/bin/sh\necho hello | tee made\n"})
    (qdeck.cwd / "qdeck.toml").write_text('venv = "auto"')
    project, qdeck.cwd = qdeck.cwd, qdeck.cwd / "sub"
    assert qdeck.run("run", "job").stdout == "hello\n"
    assert [path.read_text() for path in project.glob("runs/*/sub/made")] == ["hello\n"]
    assert not list(project.glob("runs/*/sub/step.sh"))


@pytest.mark.clusters("gridengine")
def test_it_says_when_a_job_gets_stuck_after_it_has_written_output(qdeck, bed):
    qdeck.configure(hpc=bed.cluster("gridengine"))
    write(qdeck.cwd, **{"job.sh": "#!/bin/sh\n#$ -cwd\necho begun\nexit 100\n"})
    with qdeck.terminal("run", "-c", "hpc", "job.sh") as terminal:
        terminal.wait_for("begun")
        terminal.wait_for("is stuck in error", 120)
        qdeck.run("kill", "--yes", "last")
        assert terminal.wait_exit() != 0
