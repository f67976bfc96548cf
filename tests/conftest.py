"""Fixtures for the whole suite; docs/contributing/testing.md describes them."""

import fcntl
import gc
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from qdeck_backends.testing import waiting
from qdeck_backends.testing.command import Qdeck
from tests.clusters.service import discover
from tests.support import fork_server
from tests.support.site import Site

# Many machines set this. Each test worker, daemon and local job would then compile all that it imports, every time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

settings.register_profile(
    "quick",
    max_examples=50,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=5000, derandomize=False)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--real-starts", action="store_true", help="start every qdeck command and daemon from nothing")


def pytest_configure(config):
    # So that a run which is told to stop still ends its daemons and restarts what it stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if config.getoption("--real-starts"):
        return
    if not hasattr(config, "workerinput"):
        servers = ExitStack()
        config.add_cleanup(servers.close)
        servers.enter_context(fork_server.running())
    Qdeck.run_process = staticmethod(fork_server.run_command)


def services_of(item):
    """The services that a test's `clusters` marks name."""
    return sorted({name for mark in item.iter_markers("clusters") for name in mark.args})


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep each scheduler's tests on one worker, and let `-m` see every test that uses the bed."""
    other_releases = {name for name, service in discover().items() if service.versions_only}
    for item in items:
        if "bed" in item.fixturenames and not item.get_closest_marker("clusters"):
            item.add_marker(pytest.mark.clusters)
        if other_releases.intersection(services_of(item)):
            item.add_marker(pytest.mark.versions)
        schedulers = [name for name in services_of(item) if name != "sshd"]
        if schedulers and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(schedulers[0]))


def pytest_collection_finish():
    # The modules that were just imported live for the whole run, and walking them is much of a collection's cost.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if not item.get_closest_marker("clusters"):
        return
    site = Site.current()
    if missing := [name for name in services_of(item) or ["sshd"] if not site.is_up(name)]:
        message = f"not up in {site.root}: {', '.join(missing)} (see make test-clusters)"
        if os.environ.get("QDECK_REQUIRE_CLUSTERS") == "1":
            pytest.fail(message, pytrace=False)
        pytest.skip(message)
    # No other test may cause an outage meanwhile. A fixture would claim too late for those of wider scope.
    site.claim(dict.fromkeys(["sshd", *services_of(item)], fcntl.LOCK_SH))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown():
    try:
        return (yield)
    finally:
        Site.current().claim({})


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        # The contract suite's fixtures hold theirs in a `Cluster`.
        held = [getattr(value, "qdeck", value) for value in (getattr(item, "funcargs", None) or {}).values()]
        for qdeck in {each for each in held if isinstance(each, Qdeck)}:
            report.sections.append(("daemon log", qdeck.log_tail()))
    return report


@pytest.fixture(scope="session")
def bed():
    """The running test bed."""
    return Site.current()


@pytest.fixture(scope="session")
def samples():
    """The folder of public scheduler output that QDECK_SAMPLES names."""
    if not os.environ.get("QDECK_SAMPLES"):
        pytest.skip("QDECK_SAMPLES is not set")
    return Path(os.environ["QDECK_SAMPLES"]).resolve(strict=True)


@pytest.fixture(scope="session")
def wait_until():
    return waiting.wait_until


@pytest.fixture
def qdeck(request):
    """The real command in a fresh home, with the cluster `local` until `configure` says otherwise."""
    instance = Qdeck()
    if request.node.get_closest_marker("real_starts"):
        instance.run_process = subprocess.run
    instance.configure(local={"scheduler": "local"})
    yield instance
    instance.close()
