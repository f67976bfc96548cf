"""DAGs on real DAGMan, through the commands."""

import secrets

import pytest

from qdeck_backends.testing.waiting import wait_until
from tests.backends.wrappers import wrapped
from tests.clusters.htcondor import STRICT_SCHEDD

pytestmark = pytest.mark.clusters("htcondor")

# The bed lies in /tmp, of which a strict DAGMan warns. The others spare it its waits.
CONFIG = "DAGMAN_USE_STRICT = 0\nDAGMAN_USER_LOG_SCAN_INTERVAL = 1\nDAGMAN_MAX_SUBMIT_ATTEMPTS = 1\n"
NODE = """\
executable = /bin/sh
transfer_executable = false
arguments = "-c '$(run:true)'"
transfer_input_files = $(inputs)
output = $(JOB).$(Process).out
error = $(JOB).$(Process).err
should_transfer_files = YES
queue $(jobs:1)
"""
TROUBLED = """\
CONFIG quick.config
JOB first node.sub
VARS first run="cat in.txt >made$(Process).txt" inputs="../data/in.txt" jobs="2"
JOB flaky node.sub
VARS flaky run="test $(try) = 1" try="$(RETRY)"
RETRY flaky 1
JOB forgiven node.sub
VARS forgiven run="exit 5"
SCRIPT POST forgiven /bin/true
JOB checked node.sub
SCRIPT POST checked check.sh
JOB unready node.sub
SCRIPT PRE unready check.sh
JOB last node.sub
VARS last run="cat made0.txt >result.txt" inputs="made0.txt"
SPLICE part part.dag
SUBDAG EXTERNAL inner inner.dag
PARENT first checked CHILD last
"""
INNER = 'CONFIG quick.config\nJOB deep node.sub\nVARS deep run="echo wrong >&2; grep -q yes switch" inputs="switch"\n'


@pytest.fixture(autouse=True)
def _configured(qdeck, bed):
    qdeck.configure(stats=bed.cluster("htcondor"))


def write(folder, files):
    for name, text in {"quick.config": CONFIG, "node.sub": NODE, **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)


def nodes(qdeck, ref):
    rows = qdeck.json("jobs", "--all", "--tasks")
    return {row["task_id"]: row["state"] for row in rows if row["ref"].startswith(f"{ref}.")}


def test_a_dag_fails_as_dagman_says_and_goes_on_from_its_rescue_file(qdeck):
    files = {"my.dag": TROUBLED, "part.dag": "JOB x node.sub\n", "inner.dag": INNER, "../data/in.txt": "data\n"}
    write(qdeck.cwd / "flow", files | {"check.sh": "#!/bin/sh\ngrep -q yes switch\n", "switch": "no\n"})
    ref = qdeck.submit("stats", "flow/my.dag")
    qdeck.run("wait", ref, status=1, timeout=300)
    succeeded = dict.fromkeys(("first.0", "first.1", "flaky", "forgiven", "part+x"), "succeeded")
    failed = dict.fromkeys(("(manager)", "checked", "unready", "inner", "inner+deep"), "failed")
    assert nodes(qdeck, ref) == succeeded | failed
    folder = qdeck.job(ref)["workdir"]
    assert [row["name"] for row in qdeck.json("jobs", "--all") if row["workdir"] == folder] == ["my.dag"]
    why = qdeck.run("why", ref).stdout
    assert why.startswith("4 nodes failed: ")
    for words in ("POST Script failed with status 1. Node checked", "PRE Script failed with status 1. Node unready"):
        assert words in why
    assert "  wrong\n" in why
    assert qdeck.job(f"{ref}.flaky")["attempts"] == 2
    assert qdeck.run("logs", "--stderr", f"{ref}.inner+deep").stdout == "wrong\n"

    (qdeck.cwd / "flow/switch").write_text("yes\n")
    again = qdeck.run("restart", ref).stdout.strip()
    qdeck.run("wait", again, timeout=300)
    assert nodes(qdeck, again) == dict.fromkeys(
        ("(manager)", "checked", "unready", "inner", "inner+deep", "last"), "succeeded"
    )
    qdeck.run("fetch", again, "--to", qdeck.cwd / "got")
    assert [path.read_text() for path in (qdeck.cwd / "got").rglob("result.txt")] == ["data\n"]


@pytest.mark.long
def test_a_dag_is_held_released_and_killed_as_a_whole(qdeck, bed):
    dag = 'CONFIG quick.config\nJOB a node.sub\nJOB b node.sub\nVARS b run="echo on; sleep 600"\nPARENT a CHILD b\n'
    write(qdeck.cwd, {"my.dag": dag})
    ref = qdeck.submit("stats", "--hold", "--name", "slow $(x)", "my.dag")
    assert (qdeck.job(ref)["state"], qdeck.job(ref)["name"]) == ("held", "slow $(x)")
    qdeck.run("release", ref)
    wait_until(lambda: nodes(qdeck, ref).get("b") == "running", 120)
    wait_until(lambda: qdeck.run("logs", f"{ref}.b").stdout == "on\n", 60)
    assert qdeck.run("why", ref).stdout == "It runs a DAG of 2 nodes.\n"
    qdeck.run("hold", "--yes", ref)
    assert (nodes(qdeck, ref)["b"], qdeck.job(ref)["state"]) == ("held", "held")
    assert "name one of them" in qdeck.run("resize", ref, "--memory", "1G", status=1).stderr
    qdeck.run("resize", f"{ref}.b", "--memory", "200M")
    qdeck.run("release", ref)
    wait_until(lambda: nodes(qdeck, ref)["b"] == nodes(qdeck, ref)["(manager)"] == "running", 120)
    qdeck.run("kill", "--yes", ref)
    qdeck.wait_for(ref, "cancelled")
    assert nodes(qdeck, ref) == {"(manager)": "cancelled", "a": "succeeded", "b": "cancelled"}
    assert not bed.ssh("htcondor", f"condor_q -constraint 'DAGManJobId == {ref.split(':')[1]}' -af ProcId").stdout


@pytest.mark.long
def test_dags_from_condor_submit_dag_that_ended_unseen(qdeck, bed):
    qdeck.run("refresh")
    qdeck.run("daemon", "stop")
    start = "CONFIG quick.config\n"
    files = {
        "final.dag": start + 'JOB 0 node.sub\nVARS 0 run="exit 3"\nFINAL tidy node.sub\n',
        "absent.dag": start + "JOB a node.sub\nJOB b absent.sub\nPARENT a CHILD b\n",
        "garbled.dag": start + "JOB a node.sub\nPARENT a CHILD nobody\n",
    }
    name = f"dags-{secrets.token_hex(4)}"
    write(qdeck.cwd / name, files)
    bed.ssh("htcondor", f"mkdir {name}")
    for path in (qdeck.cwd / name).iterdir():
        (bed.home() / name / path.name).write_text(path.read_text())
    refs = {}
    for dag in files:
        reply = bed.ssh("htcondor", f"cd {name} && condor_submit_dag -maxjobs 7 {dag}").stdout
        refs[dag] = "stats:" + reply.partition("to cluster ")[2].partition(".")[0]
    ids = " ".join(ref.partition(":")[2] for ref in refs.values())
    wait_until(lambda: not bed.ssh("htcondor", f"condor_q {ids} -af ClusterId").stdout, 180)

    qdeck.run("wait", refs["final.dag"], timeout=300)
    assert nodes(qdeck, refs["final.dag"]) == {"(manager)": "succeeded", "0": "failed", "tidy": "succeeded"}
    qdeck.wait_for(refs["absent.dag"], "failed")
    assert qdeck.json("why", refs["absent.dag"])["summary"] == "Node b failed. Job submit failed."
    qdeck.wait_for(refs["garbled.dag"], "failed")
    assert "nobody" in qdeck.json("why", refs["garbled.dag"])["summary"]

    (bed.home() / name / "absent.sub").write_text(NODE)
    again = qdeck.run("restart", refs["absent.dag"]).stdout.strip()
    qdeck.run("wait", again, timeout=300)
    assert nodes(qdeck, again) == {"(manager)": "succeeded", "b": "succeeded"}
    assert "-MaxJobs 7" in (bed.home() / name / "absent.dag.condor.sub").read_text()


@pytest.mark.long
def test_run_follows_a_dag_and_brings_its_results(qdeck):
    dag = 'CONFIG quick.config\nJOB a node.sub\nVARS a run="echo 42 >answer.txt"\n'
    write(qdeck.cwd / "flow", {"my.dag": dag})
    (qdeck.cwd / "qdeck.toml").write_text("")
    for _ in range(2):
        done = qdeck.run("run", "-c", "stats", "flow/my.dag", timeout=300)
        assert "STARTING UP" not in done.stdout
    assert [path.read_text() for path in qdeck.cwd.rglob("answer.txt")] == ["42\n"] * 2


@pytest.mark.long
def test_a_dag_whose_reply_is_lost_runs_once_and_needs_no_history(qdeck, bed):
    folder = bed.workdir()
    for name, text in {"quick.config": CONFIG, "node.sub": NODE}.items():
        (folder / name).write_text(text)
    (folder / "my.dag").write_text("CONFIG quick.config\nJOB a node.sub\nSCRIPT POST a /bin/false\n")
    cut = 'echo >>calls; real "$@" >/dev/null 2>&1; exit 137'
    setup = wrapped(bed, "htcondor", condor_submit_dag=cut) + "; export _CONDOR_HISTORY="
    qdeck.configure(stats=bed.cluster("htcondor", setup=setup), plain=bed.cluster("htcondor", schedd=STRICT_SCHEDD))
    ref = qdeck.submit("stats", f"stats:{folder}/my.dag")
    qdeck.wait_for(ref, "failed")
    assert qdeck.json("why", ref)["summary"] == "Node a failed. POST Script failed with status 1."
    assert (folder / "calls").read_text() == "\n"
    (folder / "my.dag.rescue001").unlink()
    assert "has run in that folder" in qdeck.run("submit", f"plain:{folder}/my.dag", status=1).stderr
    assert "name its project" in qdeck.run("submit", "--fresh", f"plain:{folder}/my.dag", status=1).stderr


@pytest.mark.long
def test_a_dag_can_follow_another_and_runs_whole_once_it_has_succeeded(qdeck):
    dag = "CONFIG quick.config\nJOB a node.sub\nJOB b node.sub\nSCRIPT PRE b /usr/bin/test -e open\nPARENT a CHILD b\n"
    write(qdeck.cwd, {"my.dag": dag, "next.dag": "CONFIG quick.config\nJOB c node.sub\n"})
    ref = qdeck.submit("stats", "my.dag")
    qdeck.wait_for(ref, "failed")
    (qdeck.cwd / "open").touch()
    rest = qdeck.run("restart", "--failed", ref).stdout.strip()
    follower = qdeck.submit("stats", "--after", rest, "next.dag")
    assert qdeck.wait_for(follower, "succeeded")["started_at"] >= qdeck.job(rest)["ended_at"]
    whole = qdeck.run("restart", rest).stdout.strip()
    qdeck.wait_for(whole, "succeeded")
    assert (set(nodes(qdeck, rest)), set(nodes(qdeck, whole))) == ({"(manager)", "b"}, {"(manager)", "a", "b"})


@pytest.mark.long
def test_what_follows_a_failed_dag_runs_after_its_rescue(qdeck):
    dag = "CONFIG quick.config\nJOB a node.sub\nJOB b node.sub\nSCRIPT PRE b /usr/bin/test -e open\nPARENT a CHILD b\n"
    write(qdeck.cwd, {"my.dag": dag})
    ref = qdeck.submit("stats", "my.dag")
    qdeck.wait_for(qdeck.submit("stats", "--after", ref, "--", "true"), "cancelled", timeout=120)
    (qdeck.cwd / "open").touch()
    rest, follower = qdeck.run("restart", "--downstream", ref).stdout.split()
    assert qdeck.wait_for(follower, "succeeded", timeout=120)["started_at"] >= qdeck.job(rest)["ended_at"]


@pytest.mark.long
@pytest.mark.parametrize("submitter", ["qdeck", "condor_submit_dag"])
def test_nodes_that_ran_unseen_join_a_dag_that_still_runs(qdeck, bed, submitter):
    folder = bed.workdir()
    dag = 'CONFIG quick.config\nJOB a node.sub\nJOB b node.sub\nVARS b run="sleep 600"\nPARENT a CHILD b\n'
    for name, text in {"quick.config": CONFIG, "node.sub": NODE, "my.dag": dag}.items():
        (folder / name).write_text(text)
    if submitter == "qdeck":
        cluster = qdeck.submit("stats", "--hold", f"stats:{folder}/my.dag").partition(":")[2]
        qdeck.run("daemon", "stop")
        bed.ssh("htcondor", f"condor_release {cluster}")
    else:
        reply = bed.ssh("htcondor", f"cd {folder} && condor_submit_dag my.dag").stdout
        cluster = reply.partition("to cluster ")[2].partition(".")[0]
    try:
        running = f"condor_q -constraint 'DAGManJobId == {cluster} && JobStatus == 2' -af DAGNodeName"
        wait_until(lambda: bed.ssh("htcondor", running).stdout == "b\n", 120)
        qdeck.run("refresh")
        qdeck.wait_for(ref := f"stats:{cluster}", "running", tasks={"running": 2, "succeeded": 1})
        assert qdeck.job(ref)["name"] == "my.dag"
        assert f"{ref}.a" in qdeck.run("show", f"{ref}.b").stdout
    finally:
        bed.ssh("htcondor", f"condor_rm {cluster}")


def test_a_node_is_judged_as_dagman_does_whatever_its_success_exit_code(qdeck):
    dag = 'CONFIG quick.config\nJOB zero node.sub\nJOB three node.sub\nVARS three run="exit 3"\n'
    write(qdeck.cwd / "flow", {"my.dag": dag, "node.sub": f"success_exit_code = 3\nmax_retries = 0\n{NODE}"})
    ref = qdeck.submit("stats", "flow/my.dag")
    qdeck.run("wait", ref, status=1, timeout=300)
    assert nodes(qdeck, ref) == {"(manager)": "failed", "zero": "succeeded", "three": "failed"}
