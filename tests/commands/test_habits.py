"""Completion, service files, and the examples in the docs."""

import os
import plistlib
import re
import shlex
import shutil
import subprocess
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

from qdeck.service_files import service_file
from qdeck_backends.interface import Context
from qdeck_backends.registry import backend_class
from qdeck_backends.testing.command import EXECUTABLE
from qdeck_backends.testing.terminal import Terminal
from qdeck_backends.transport.factory import make_transport
from qdeck_store.config.loading import parse_config
from qdeck_store.config.paths import Paths
from qdeck_store.forms import parse_values

ROOT = Path(__file__).parents[2]
SHELLS = {
    "bash": (["--norc"], 'eval "$(qdeck completion bash)"'),
    "zsh": (["-f"], 'autoload -U compinit; compinit -u -D; eval "$(qdeck completion zsh)"'),
    "fish": (["--no-config"], "qdeck completion fish | source"),
}


@pytest.mark.parametrize(
    "shell", ["bash", *(pytest.param(s, marks=pytest.mark.clusters("bastion")) for s in ("zsh", "fish"))]
)
def test_tab_completes_commands_and_jobs(qdeck, shell):
    ref = qdeck.submit("local", "--hold", "--name", "found-by-tab", "--", "true")
    flags, setup = SHELLS[shell]
    env = qdeck.env | {"PATH": f"{Path(EXECUTABLE).parent}:{os.environ['PATH']}"}
    terminal = Terminal([shutil.which(shell), *flags], env, qdeck.cwd, (120, 40))
    try:
        terminal.type(f"{setup}; printf 'is%s\\n' ready\n")
        terminal.wait_for("isready")
        terminal.type("qdeck sho\t")
        terminal.wait_for("qdeck show")
        terminal.type("local:\t")
        terminal.wait_for(f"qdeck show {ref}")
        terminal.press("enter")
        terminal.wait_for("found-by-tab")
    finally:
        terminal.close()


def test_the_service_files_start_a_daemon(qdeck, wait_until):
    paths = Paths.under(qdeck.home)
    qdeck.env["XDG_CONFIG_HOME"] = str(qdeck.root)
    written = re.search(r"Wrote (\S+)\.", qdeck.run("daemon", "install").stdout)[1]
    assert Path(written).is_relative_to(qdeck.root)
    argv = shlex.split(re.search("ExecStart=(.*)", service_file(paths, "linux").text)[1])
    assert plistlib.loads(service_file(paths, "darwin").text.encode())["ProgramArguments"] == argv
    with subprocess.Popen(argv, env=qdeck.env, stderr=subprocess.DEVNULL) as daemon:
        wait_until(paths.socket.exists)
        assert qdeck.json("daemon", "status")["pid"] == daemon.pid
        daemon.terminate()
    assert daemon.returncode == 0


def config_examples():
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))):
        for number, block in enumerate(re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL)):
            if re.search(r"^(scheduler =|\[\[alerts|\[dashboard)", block, re.MULTILINE):
                yield pytest.param(block, id=f"{page.stem}-{number}")


@pytest.mark.parametrize("example", list(config_examples()))
def test_the_docs_configs_are_accepted(example, tmp_path):
    config = parse_config(tomllib.loads(example), tmp_path)
    assert config.clusters or config.alerts or config.dashboard
    for cluster in config.clusters.values():
        kind = backend_class(cluster.scheduler)
        cluster = replace(cluster, options=parse_values(kind.config_fields, cluster.options))
        assert kind(Context(cluster, make_transport(cluster), tmp_path)).profile.title
