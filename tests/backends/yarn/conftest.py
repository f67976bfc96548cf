import pytest

from tests.backends.yarn.driver import driving


@pytest.fixture
async def yarn(bed, tmp_path):
    """The real cluster, through its SSH tunnel."""
    async with driving(bed.cluster("yarn"), tmp_path) as driver:
        yield driver
