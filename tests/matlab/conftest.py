import pytest

from tests.matlab.client import Matlab


@pytest.fixture
def matlab(qdeck):
    session = Matlab(qdeck)
    yield session
    session.close()
