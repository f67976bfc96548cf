import pytest

from tests.matlab.client import Matlab


@pytest.fixture
def matlab(qdeck, bed):
    session = Matlab(qdeck, bed.manifest("octave"))
    yield session
    session.close()
