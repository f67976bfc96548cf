"""docs/tutorial.md, followed as written on the strict Slurm site."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from qdeck_backends.testing.command import EXECUTABLE

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
pytestmark = pytest.mark.clusters("slurm-strict")


@pytest.fixture
def newcomer(qdeck, bed):
    """Has no config, and an `ssh` that knows the tutorial's host."""
    (qdeck.home / "config.toml").unlink()
    hosts = Path(bed.cluster("slurm-strict")["ssh_config"]).read_text()
    (config := qdeck.root / "ssh_config").write_text(hosts.replace("Host lab-other\n", "Host login.example.org\n"))
    (ssh := qdeck.root / "bin/ssh").parent.mkdir()
    ssh.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {config} "$@"\n')
    ssh.chmod(0o755)
    qdeck.env["PATH"] = f"{ssh.parent}:{Path(EXECUTABLE).parent}:{qdeck.env['PATH']}"
    return qdeck


def save_file(folder, block):
    (folder / block.partition("\n")[0].removeprefix("# ")).write_text(block)


def shape(text):
    """The lines, without what differs from one run to the next: paths, amounts and the widths of columns."""
    text = re.sub(r"(?<= )/\S+/", "PATH/", text)
    text = re.sub(r"(?<![\w.])\d[\d.]*[sKM]?|(?<= )-(?= )", "N", text)
    return [" ".join(line.split()) for line in text.splitlines() if line.strip() not in ("", "…")]


def test_the_commands_print_what_the_page_shows(newcomer):
    folder = newcomer.cwd
    for language, block in re.findall(r"```(console|python|toml)\n(.*?)```", PAGE, re.DOTALL):
        if language != "console":
            save_file(folder, block)
            continue
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
            if command.startswith("cd "):
                folder /= command.removeprefix("cd ")
                continue
            done = subprocess.run(
                ["bash", "-c", f"{command} 2>&1"],
                env=newcomer.env,
                cwd=folder,
                capture_output=True,
                text=True,
                timeout=300,
            )
            print(f"$ {command}\n{done.stdout}")
            # On a busy cluster there are more lines, which say why a job waits.
            printed = iter(shape(done.stdout))
            assert [line for line in shape(shown) if line not in printed] == [], command
            assert done.returncode == int(command.startswith("qdeck wait") and "failed" in shown), command


@pytest.mark.long
def test_the_dashboard_alone_gets_from_nothing_to_results(newcomer, wait_until):
    for block in re.findall(r"```(?:python|toml)\n(.*?)```", PAGE, re.DOTALL):
        save_file(newcomer.cwd, block)
    terminal = newcomer.terminal(size=(80, 24))
    terminal.wait_for("Add a cluster")
    terminal.press("A")
    terminal.wait_for("SSH config")
    terminal.type("login.example.org\r")
    terminal.wait_for("Found slurm on login.example.org")
    terminal.press("enter")
    terminal.wait_for(re.compile(r"Defaults of login.*Account +\w+.*Time +1h.*Requirements +cpu", re.DOTALL), 180)
    terminal.press("enter")
    terminal.wait_gone("Defaults of login", 180)
    terminal.press("s")
    terminal.wait_for(re.compile(r"Project +\. "))
    terminal.type("python3 pi.py 1000\r")
    (result,) = wait_until(lambda: list(newcomer.cwd.glob("runs/login-*/result.json")), 240)
    assert result.read_text().startswith('{"pi": ')
    terminal.press("ctrl+p")
    terminal.wait_for("Search for a command")
    terminal.type("check the cluster")
    terminal.wait_for("Check the cluster login")
    terminal.press("enter")
    terminal.wait_for("✓ default job", 180)


def test_a_refusal_leads_to_a_command_that_ends_it(newcomer):
    newcomer.run("clusters", "add", "hpc", "--host", "login.example.org")
    assert "run `qdeck doctor hpc`" in newcomer.run("submit", "--", "true", status=1).stderr
    (command,) = re.findall(r"^ +qdeck (clusters defaults .*)", newcomer.run("doctor", status=1).stdout, re.MULTILINE)
    assert "--time 1h --requirements cpu" in newcomer.run("clusters", "defaults", "hpc", "--account", "owners").stderr
    assert newcomer.run(*command.split()).stderr == ""
    assert newcomer.job(newcomer.submit("hpc", "--hold", "--", "true"))["time_limit"] == 3600
