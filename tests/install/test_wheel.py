"""The wheel, built from the sdist and installed outside the checkout, beside a backend from another package."""

import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from qdeck_backends.testing import command

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.clusters("spooler")


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def uv(*words):
    return run(sys.executable, "-m", "uv", "--no-config", *words)


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    place = tmp_path_factory.mktemp("install")
    (plugin := place / "plugin").mkdir()
    for name, text in re.findall(
        r"```\w+\n# (\S+)\n(.*?)```", (ROOT / "docs/contributing/extending.md").read_text(), re.DOTALL
    ):
        (place if name.startswith("test_") else plugin).joinpath(name).write_text(text)
    uv("build", "--python", sys.executable, "--out-dir", place, ROOT)
    (wheel,) = place.glob("*.whl")
    uv("venv", "--python", sys.executable, place / "venv")
    uv("pip", "install", "--python", place / "venv", "-c", ROOT / "constraints.txt", f"{wheel}[contract]", plugin)
    return place


@pytest.fixture
def installed(place, monkeypatch, qdeck):
    monkeypatch.setattr(command, "EXECUTABLE", str(place / "venv/bin/qdeck"))
    return qdeck


def test_it_holds_every_file_of_the_packages_and_nothing_else(place):
    source = {
        str(path.relative_to(package.parent))
        for package in (*ROOT.glob("*/qdeck_*"), ROOT / "daemon/qdeck")
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(*place.glob("*.whl")) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == source
    assert {name.split("/")[0] for name in source} == {
        "qdeck",
        "qdeck_store",
        "qdeck_backends",
        "qdeck_daemon",
        "qdeck_tui",
    }
    (askpass,) = place.glob("venv/lib/*/site-packages/qdeck_backends/transport/ssh/askpass")
    assert askpass.stat().st_mode & 0o100


def test_it_runs_a_job_the_dashboard_and_the_matlab_plugin(installed):
    installed.run("wait", installed.submit("local", "--name", "from-the-wheel", "--", "true"))
    dashboard = installed.terminal()
    dashboard.wait_for(re.compile("from-the-wheel.*succeeded"))
    dashboard.press("q")
    assert dashboard.wait_exit() == 0
    installed.run("matlab-plugin", "plugin")
    assert (installed.cwd / "plugin/independentSubmitFcn.m").exists()


def test_another_packages_backend_is_found_by_its_entry_point(installed):
    installed.env |= {"TS_SOCKET": str(installed.root / "spool"), "TMPDIR": str(installed.root)}
    for words in (["true"], ["sh", "-c", "exit 3"], ["-w", "1"], ["sleep", "600"], ["echo", "later"]):
        subprocess.run(["tsp", *words], env=installed.env, stdout=subprocess.DEVNULL)
    installed.configure(spool={"scheduler": "spooler"})
    installed.wait_for("spool:2", "running")
    jobs = [(job["name"], job["state"], job["exit_code"]) for job in installed.json("jobs", "--all")]
    assert sorted(jobs) == [
        ("echo later", "pending", None),
        ("sh -c exit 3", "failed", 3),
        ("sleep 600", "running", None),
        ("true", "succeeded", 0),
    ]
    assert installed.json("pools")[0]["slots_total"] == 1


def test_the_contract_suite_ships(place):
    chosen = "byte_for_byte or staged_array"
    assert "2 passed" in run(place / "venv/bin/pytest", "test_contract.py", "-k", chosen, cwd=place)
