import keyring
import pytest
from keyring.backends import null

from qdeck_backends.azure_batch import keys as key_store
from qdeck_backends.azure_batch import service as batch_service
from tests.backends.azure_batch.driver import NO_KEYRING, Cloud, keys, make_backend, table
from tests.backends.azure_batch.standin import StandIn


@pytest.fixture(autouse=True)
def _no_real_keyring(monkeypatch):
    monkeypatch.setattr(keyring.core, "_keyring_backend", null.Keyring())
    monkeypatch.setattr(key_store, "_typed", {})
    for name, value in NO_KEYRING.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def service(tmp_path, monkeypatch):
    monkeypatch.setattr(batch_service, "FIRST_PAUSE", 0.01)
    with StandIn(tmp_path / "azure") as running:
        running.account.resize_seconds = 0.05
        yield running


@pytest.fixture
async def connect(tmp_path):
    """Makes a driver for a cluster's config table."""
    backends = []
    (origin := tmp_path / "origin").mkdir()

    def make(settings):
        backends.append(make_backend(settings, tmp_path))
        return Cloud(backends[-1], origin)

    yield make
    for backend in backends:
        await backend.close()


@pytest.fixture
async def cloud(service, connect, monkeypatch):
    """A signed-in backend whose default pool, `work`, is yet to be made."""
    for name, value in keys(service).items():
        monkeypatch.setenv(name, value)
    driver = connect(table(service, pool="work"))
    await driver.backend.survey()
    return driver


@pytest.fixture
def work(service):
    """The default pool: one node of two cores and 8 GiB, with four slots and the share."""
    service.add_pool("work", slots=4)


@pytest.fixture
def signed_in(qdeck, service):
    """The real command, with the stand-in as its cluster `cloud`."""
    qdeck.env |= keys(service)
    qdeck.configure(cloud=table(service, pool="work"))
    qdeck.wait_for_health("cloud")
    return qdeck
