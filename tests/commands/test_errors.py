"""Mistakes get one clear sentence and the right exit status."""

import pytest


def complaint(qdeck, *arguments, status=2, **how):
    done = qdeck.run(*arguments, status=status, **how)
    assert done.stdout == ""
    (line,) = [line for line in done.stderr.splitlines() if line.startswith("qdeck: ")]
    return line


def test_bad_usage(qdeck):
    for arguments, expected in {
        ("jobs", "-c", "locl"): "did you mean 'local'",
        ("jobs", "--state", "runing"): "did you mean 'running'",
        ("jbos",): "jobs",
        ("show", "local:999"): "No job local:999 is known",
        ("kill", "nowhere:1"): "No cluster is named 'nowhere'",
        ("clean", "-c", "", "--yes"): "it is empty, and so names no cluster",
        ("kill", "-c", "", "--filter", "x", "--yes"): "names no cluster",
        ("submit", "-c", "", "--", "true"): "names no cluster",
        ("kill", "--filter", "state:live name:", "--yes"): "'name:' has no value",
        ("restart", "local:1", "--filter", "param.lr=", "--yes"): "has no value",
        ("logout", ""): "names no cluster",
        ("forward", "", "--stop"): "it is empty, and so names no job",
        ("submit",): "Give a job file",
        ("submit", "sleep", "5"): "put `--` before",
        ("submit", "missing.toml"): "Can't read missing.toml",
        ("submit", "--memory", "8", "--", "true"): "memory: '8' needs a unit",
        ("submit", "--upload", "missing", "--", "true"): "missing",
        ("resize", "local:1"): "Say what to change",
        ("wait", "local:1", "--timeout", "soon"): "not a duration",
        (): "needs a terminal",
    }.items():
        assert expected in complaint(qdeck, *arguments)


@pytest.mark.parametrize(
    ("config", "expected"),
    [("[clusters.a\n", "line 1"), ('[clusters.a]\nscheduler = "local"\nscrach = "/tmp"\n', "did you mean 'scratch'")],
)
def test_a_bad_config_with_no_daemon(qdeck, config, expected):
    (qdeck.home / "config.toml").write_text(config)
    for command in (("jobs",), ("jobs",), ("daemon", "start")):
        line = complaint(qdeck, *command)
        assert "config.toml" in line and expected in line


def test_a_kill_asks_first(qdeck):
    ref = qdeck.submit("local", "--hold", "--name", "precious", "--", "true")
    assert "--yes" in complaint(qdeck, "kill", ref)
    assert "precious" in qdeck.run("kill", ref, input="n\n", status=1).stderr
    assert qdeck.job(ref)["state"] == "held"
    qdeck.run("kill", ref, input="y\n")
    assert "already left the queue (cancelled)" in complaint(qdeck, "kill", "--yes", ref, status=1)


def test_what_a_cluster_lacks_is_refused(qdeck):
    assert "has no 'create'" in complaint(qdeck, "pools", "create", "local:p", "--nodes", "1", status=1)


def test_several_clusters_need_naming(qdeck):
    qdeck.configure(a={"scheduler": "local"}, b={"scheduler": "local"})
    assert "Name a cluster with -c: a, b" in complaint(qdeck, "submit", "--", "true")
    for name in "ab":
        qdeck.submit(name, "--hold", "--", "true")
    assert "say a:1 or b:1" in complaint(qdeck, "show", "1")
