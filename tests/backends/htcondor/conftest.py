"""The backend on the real pool, without a daemon."""

import pytest

from tests.backends.htcondor.driver import Pool


@pytest.fixture
async def pool(bed, tmp_path):
    instance = Pool(bed, tmp_path)
    await instance.connect()
    yield instance
    await instance.close()
