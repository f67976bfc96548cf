"""The keys for notebooks, forwards and kept shells, in a real terminal with the real daemon."""

import re

import pytest

from qdeck_backends.testing.suite.on_nodes import ECHO_JOB, echoes, is_listening
from qdeck_backends.testing.suite.shells import PROMPT


def test_a_port_is_forwarded_marked_and_stopped(qdeck, wait_until):
    qdeck.submit("local", "--name", "server", "--workdir", "~/w", *ECHO_JOB)
    port = wait_until(lambda: (qdeck.root / "w/pid").exists() and (qdeck.root / "w/port").read_text())
    terminal = qdeck.terminal(size=(80, 24))
    terminal.wait_for("● running")
    terminal.press("w")
    terminal.wait_for("Forward a port of local:1")
    terminal.type(f"{port}\r")
    terminal.wait_for("⇄ server")
    (row,) = qdeck.json("forward")
    assert echoes(row["local_port"])
    terminal.wait_for(row["url"])
    terminal.press("W")
    terminal.wait_gone("⇄")
    assert not is_listening(row["local_port"])


def test_a_kept_shell_is_marked_and_returned_to(qdeck):
    qdeck.run("shell", "--keep", input="true\n")
    qdeck.submitted.append("local:1")
    terminal = qdeck.terminal(size=(120, 30))
    terminal.wait_for("kept shell")
    terminal.press("a")
    terminal.wait_gone("kept shell")
    terminal.wait_for(PROMPT)
    terminal.type("exit 4\r")
    terminal.wait_for("The shell ended with status 4.")
    terminal.wait_gone("⇄")
    terminal.press("i")
    terminal.wait_for("Keep")


@pytest.mark.clusters("workbench")
def test_a_notebook_is_started_and_opened(bed, qdeck, wait_until):
    (qdeck.cwd / "qdeck.toml").write_text(f'venv = "{bed.manifest("workbench")["venv"]}"')
    qdeck.submitted.append("local:1")
    terminal = qdeck.terminal(size=(120, 30), env={"BROWSER": "true"})
    terminal.wait_for("Welcome")
    terminal.press("N")
    terminal.wait_for("JupyterLab, with this project")
    terminal.type("1h\r")
    terminal.wait_for(re.compile(r"Opened http://127\.0\.0\.1:\d+/lab"), timeout=120)
    terminal.wait_for("⇄ notebook")
    assert "token" not in terminal.text


def test_a_local_file_that_cannot_be_read_gives_a_notice(qdeck):
    (qdeck.root / ".ssh/config").mkdir(parents=True)
    qdeck.submit("local", "--", "sleep", "600")
    terminal = qdeck.terminal(size=(120, 24))
    terminal.wait_for("● running")
    terminal.press("V")
    terminal.wait_for("directory.")
    terminal.press("w")
    terminal.wait_for("Forward a port of local:1")
